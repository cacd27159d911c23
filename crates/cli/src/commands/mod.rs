//! A module for each command. It declares the flags, calls a library, and prints the result.

mod average;
mod convert;
mod dataset;
mod decode;
#[cfg(feature = "gpu")]
mod devices;
mod diff;
mod encode;
mod families;
mod flags;
mod history;
mod info;
mod ls;
mod manuals;
mod predict;
mod roundtrip;
mod sample;
mod show;
mod stats;
mod train;
mod verify;

use clap::{Parser, Subcommand};
use splashdown_base::context;
use splashdown_checkpoint::runs::Restarts;
use splashdown_pipelines::Tally;

use crate::ui::progress;

/// Inspect, check, convert and run JAX checkpoints without JAX.
#[derive(Parser)]
#[command(name = "splashdown", version)]
#[command(after_help = "Exit status: 0 done; 1 damage or a difference was found; 2 failed.")]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
    /// How many requests to a bucket or a server run at once [default: 32]
    #[arg(long, global = true, value_name = "N", help_heading = "Resources")]
    #[arg(value_parser = clap::value_parser!(u64).range(context::CONNECTION_COUNTS))]
    connections: Option<u64>,
    /// Stay within this much memory, such as 256MiB; it costs time, not accuracy
    #[arg(long, global = true, value_name = "SIZE", help_heading = "Resources")]
    #[arg(value_parser = splashdown_array::parse::parse_size)]
    max_memory: Option<u64>,
}

#[derive(Subcommand)]
enum Command {
    Ls(ls::Args),
    Info(info::Args),
    Show(show::Args),
    Stats(stats::Args),
    Verify(verify::Args),
    Diff(diff::Args),
    History(history::Args),
    Convert(convert::Args),
    Average(average::Args),
    Families(families::Args),
    Encode(encode::Args),
    Decode(decode::Args),
    Roundtrip(roundtrip::Args),
    Dataset(dataset::Args),
    Predict(predict::Args),
    Sample(sample::Args),
    Train(Box<train::Args>),
    #[cfg(feature = "gpu")]
    Devices(devices::Args),
    Completions(manuals::Completions),
    Man(manuals::Man),
}

/// How a command that did its job ended.
#[derive(Clone, Copy, PartialEq)]
pub enum Outcome {
    Done,
    /// The command found damage or a difference, or left something out.
    Findings,
}

impl From<Tally> for Outcome {
    fn from(tally: Tally) -> Self {
        if tally.failed > 0 { Outcome::Findings } else { Outcome::Done }
    }
}

impl Cli {
    pub fn run(self) -> anyhow::Result<Outcome> {
        let context = progress::context()
            .connections(self.connections.map(|count| count as usize))
            .max_process_memory(self.max_memory);
        context.run(|| {
            let mut restarts = Restarts::new(self.command.sources());
            loop {
                match self.command.run() {
                    Err(error) if of_checkpoint(&error).is_some_and(|it| restarts.follows(it)) => {}
                    ended => return ended,
                }
            }
        })
    }
}

fn of_checkpoint(error: &anyhow::Error) -> Option<&splashdown_checkpoint::Error> {
    let of_job = || error.downcast_ref::<splashdown_pipelines::Error>()?.of_checkpoint();
    error.downcast_ref().or_else(of_job)
}

impl Command {
    /// The locations that may be runs, whose steps come and go while the command reads them.
    fn sources(&self) -> Vec<&String> {
        match self {
            Command::Ls(args) => vec![&args.path],
            Command::Info(args) => vec![&args.path],
            Command::Show(args) => vec![&args.path],
            Command::Stats(args) => vec![&args.path],
            Command::Verify(args) => vec![&args.path],
            Command::Diff(args) => vec![&args.a, &args.b],
            Command::Convert(args) => vec![&args.source],
            Command::History(args) => vec![&args.run],
            Command::Average(args) => args.sources.iter().collect(),
            Command::Encode(args) => vec![&args.model],
            Command::Decode(args) => vec![&args.model],
            Command::Roundtrip(args) => vec![&args.model],
            Command::Dataset(args) => vec![&args.model],
            Command::Predict(args) => vec![&args.model],
            Command::Sample(args) => args.vae.iter().chain([&args.model]).collect(),
            Command::Train(args) => args.init.iter().chain(&args.vae).collect(),
            _ => Vec::new(),
        }
    }

    fn run(&self) -> anyhow::Result<Outcome> {
        match self {
            Command::Ls(args) => ls::run(args),
            Command::Info(args) => info::run(args),
            Command::Show(args) => show::run(args),
            Command::Stats(args) => stats::run(args),
            Command::Verify(args) => verify::run(args),
            Command::Diff(args) => diff::run(args),
            Command::Convert(args) => convert::run(args),
            Command::Families(args) => families::run(args),
            Command::History(args) => history::run(args),
            Command::Average(args) => average::run(args),
            Command::Encode(args) => encode::run(args),
            Command::Decode(args) => decode::run(args),
            Command::Roundtrip(args) => roundtrip::run(args),
            Command::Dataset(args) => dataset::run(args),
            Command::Predict(args) => predict::run(args),
            Command::Sample(args) => sample::run(args),
            Command::Train(args) => train::run(args),
            #[cfg(feature = "gpu")]
            Command::Devices(args) => devices::run(args),
            Command::Completions(args) => manuals::completions(args),
            Command::Man(args) => manuals::man(args),
        }
    }
}
