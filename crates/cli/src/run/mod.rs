//! The commands that run a model.

mod decode;
mod describe;
mod encode;
pub mod flags;
mod predict;
mod roundtrip;
mod sample;

pub use describe::{Model, describe};

use splashdown_pipelines::Tally;

use crate::Outcome;

impl From<Tally> for Outcome {
    fn from(tally: Tally) -> Self {
        if tally.failed > 0 { Outcome::Findings } else { Outcome::Done }
    }
}

#[derive(clap::Subcommand)]
pub enum Command {
    Encode(encode::Args),
    Decode(decode::Args),
    Roundtrip(roundtrip::Args),
    Predict(predict::Args),
    Sample(sample::Args),
}

pub fn run(command: Command) -> anyhow::Result<Outcome> {
    match command {
        Command::Encode(args) => encode::run(&args),
        Command::Decode(args) => decode::run(&args),
        Command::Roundtrip(args) => roundtrip::run(&args),
        Command::Predict(args) => predict::run(&args),
        Command::Sample(args) => sample::run(&args),
    }
}
