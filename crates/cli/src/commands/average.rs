//! `average`: the weighted mean of several checkpoints, or of a run's steps.

use anyhow::Result;
use splashdown_checkpoint::runs::{Average, Weights};
use splashdown_checkpoint::write::Conversion;

use super::Outcome;
use super::convert::{ConvertFlags, execute};
use super::flags::steps::StepFlags;
use crate::ui::{terminal, units};

/// Average several checkpoints, or some steps of a run
#[derive(clap::Args)]
#[command(after_help = "Examples:
  splashdown average run/checkpoints --last 5 --item params -o mean.safetensors
  splashdown average run/checkpoints --steps 8000.. --decay 0.8 --preset gemma -o model
  splashdown average base.safetensors tuned --weights 0.3,0.7 -o merged.safetensors")]
pub struct Args {
    /// Checkpoints of any formats with the same leaves, or one run
    #[arg(required = true)]
    pub(super) sources: Vec<String>,
    /// A .safetensors or .npz file, or a folder; also on s3:// or gs://
    #[arg(short, long, value_name = "DESTINATION")]
    output: String,
    #[command(flatten)]
    steps: StepFlags,
    /// A weight for each source or step; they are divided by their sum [default: equal]
    #[arg(long, value_name = "W,W,...", value_delimiter = ',', allow_hyphen_values = true)]
    #[arg(value_parser = |text: &str| text.trim().parse::<f64>())]
    weights: Vec<f64>,
    /// Let each source count X times as much as the next one
    #[arg(long, value_name = "X", conflicts_with = "weights")]
    decay: Option<f64>,
    #[command(flatten)]
    flags: ConvertFlags,
}

pub fn run(args: &Args) -> Result<Outcome> {
    let weights = match args.decay {
        Some(decay) => Weights::Decay(decay),
        None if args.weights.is_empty() => Weights::Equal,
        None => Weights::Given(args.weights.clone()),
    };
    let average = Average::new(&args.sources).steps(args.steps.steps()).weights(weights);
    let conversion = Conversion::plan_average(&average, &args.output, &args.flags.options(false)?)?;
    for (source, share) in conversion.shares() {
        terminal::note(format_args!("{share:.4} × {source}"));
    }
    let outcome = execute(&conversion, &args.flags, "averaging")?;
    let hit = conversion.not_finite();
    if let Some(first) = hit.first() {
        terminal::warn(format_args!(
            "the average has NaN or Inf in {}, such as `{first}`; `splashdown history` finds where they began",
            units::leaves(hit.len())
        ));
    }
    Ok(outcome)
}
