//! The `splashdown` command line, as a function that the binary and the Python wheel both call.

mod commands;
mod ui;

use std::ffi::OsString;

use clap::Parser;

use crate::commands::{Cli, Outcome};
use crate::ui::terminal;

/// Runs a command line, whose first word is the program's name, and returns its exit status.
pub fn main(args: impl IntoIterator<Item = impl Into<OsString> + Clone>) -> u8 {
    let cli = match Cli::try_parse_from(args) {
        Ok(cli) => cli,
        Err(usage) => {
            let _closed_pipe = usage.print();
            return if usage.use_stderr() { 2 } else { 0 };
        }
    };
    match cli.run() {
        Ok(Outcome::Done) => 0,
        Ok(Outcome::Findings) => 1,
        Err(error) => {
            terminal::error(format_args!("{error:#}"));
            2
        }
    }
}
