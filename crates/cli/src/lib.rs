//! The `splashdown` command line, as a function that the binary and the Python wheel both call.

mod commands;
mod ui;

use std::{ffi::OsString, io::Write};

use clap::Parser;
use splashdown_base::redact;

use crate::commands::{Cli, Outcome};
use crate::ui::terminal;

/// Runs a command line, whose first word is the program's name, and returns its exit status.
pub fn main(args: impl IntoIterator<Item = impl Into<OsString> + Clone>) -> u8 {
    let cli = match Cli::try_parse_from(args) {
        Ok(cli) => cli,
        Err(usage) => {
            // The message may quote a misplaced argument, such as a URL with a secret in it.
            let text = usage.render().ansi().to_string();
            let _ = if usage.use_stderr() {
                write!(anstream::stderr(), "{}", redact::urls_in(&text))
            } else {
                usage.print()
            };
            return if usage.use_stderr() { 2 } else { 0 };
        }
    };
    ui::memory::exit_when_denied();
    match cli.run() {
        Ok(Outcome::Done) => 0,
        Ok(Outcome::Findings) => 1,
        Err(error) => {
            terminal::error(format_args!("{error:#}"));
            2
        }
    }
}
