//! The `splashdown` command line, as a function that the binary and the Python wheel both call.

mod convert;
#[cfg(feature = "gpu")]
mod devices;
mod diff;
mod info;
mod interrupt;
mod json;
mod ls;
mod manuals;
mod observer;
mod output;
mod progress;
mod rules;
mod run;
mod selection;
mod show;
mod stats;
mod table;
mod terminal;
mod train;
mod units;
mod verify;

use std::ffi::OsString;

use clap::{Parser, Subcommand};

/// Inspect, check, convert and run JAX checkpoints without JAX.
#[derive(Parser)]
#[command(name = "splashdown", version)]
#[command(after_help = "Exit status: 0 done; 1 damage or a difference was found; 2 failed.")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Ls(ls::Args),
    Info(info::Args),
    Show(show::Args),
    Stats(stats::Args),
    Verify(verify::Args),
    Diff(diff::Args),
    Convert(convert::Args),
    #[command(flatten)]
    Run(run::Command),
    Train(Box<train::Args>),
    #[cfg(feature = "gpu")]
    Devices(devices::Args),
    Completions(manuals::Completions),
    Man(manuals::Man),
}

/// How a command that did its job ended.
#[derive(Clone, Copy, PartialEq)]
enum Outcome {
    Done,
    /// It found damage or a difference, or left something behind.
    Findings,
}

/// Runs the command that `args`, the program's name first, spell, and returns its exit status.
pub fn main(args: impl IntoIterator<Item = impl Into<OsString> + Clone>) -> u8 {
    let cli = match Cli::try_parse_from(args) {
        Ok(cli) => cli,
        Err(usage) => {
            let _closed_pipe = usage.print();
            return if usage.use_stderr() { 2 } else { 0 };
        }
    };
    let outcome = match cli.command {
        Command::Ls(args) => ls::run(&args),
        Command::Info(args) => info::run(&args),
        Command::Show(args) => show::run(&args),
        Command::Stats(args) => stats::run(&args),
        Command::Verify(args) => verify::run(&args),
        Command::Diff(args) => diff::run(&args),
        Command::Convert(args) => convert::run(&args),
        Command::Run(command) => run::run(command),
        Command::Train(args) => train::run(&args),
        #[cfg(feature = "gpu")]
        Command::Devices(args) => devices::run(&args),
        Command::Completions(args) => manuals::completions(&args),
        Command::Man(args) => manuals::man(&args),
    };
    match outcome {
        Ok(Outcome::Done) => 0,
        Ok(Outcome::Findings) => 1,
        Err(error) => {
            terminal::error(format_args!("{error:#}"));
            2
        }
    }
}
