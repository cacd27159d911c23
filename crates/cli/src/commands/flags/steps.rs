//! The flags that choose several steps of a run.

use splashdown_checkpoint::runs::Steps;

#[derive(clap::Args)]
pub struct StepFlags {
    /// Only these steps of a run, such as 100,200 or 1000..5000, which includes both ends
    #[arg(long, value_name = "LIST")]
    steps: Option<Steps>,
    /// Only the last N finished steps of a run
    #[arg(long, value_name = "N")]
    last: Option<usize>,
}

impl StepFlags {
    /// The chosen steps, if any flag is set.
    pub fn steps(&self) -> Option<Steps> {
        Steps::chosen(self.steps.clone(), self.last)
    }
}
