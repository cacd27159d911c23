//! The flags that choose a part of a checkpoint, wherever one is named.

use splashdown_checkpoint::arguments::SelectionArgs;
use splashdown_checkpoint::{Checkpoint, DType, OpenOptions, Result};

use crate::ui::terminal;

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Selection")]
pub struct Selection {
    /// The step of a manager's root [default: the latest finished one]
    #[arg(long, value_name = "N")]
    pub step: Option<u64>,
    /// The item of a step that holds several trees
    #[arg(long, value_name = "NAME")]
    pub item: Option<String>,
    /// Keep only leaves or branches with matching names; `*` also matches dots
    #[arg(long, value_name = "GLOB")]
    pub include: Vec<String>,
    /// Leave out leaves or branches with matching names
    #[arg(long, value_name = "GLOB")]
    pub exclude: Vec<String>,
    /// The type of the arrays that NumPy saved without one, such as float8_e4m3fn
    #[arg(long, value_name = "DTYPE", value_parser = splashdown_array::parse::parse_dtype)]
    pub void_dtype: Option<DType>,
}

impl Selection {
    pub fn options(&self) -> OpenOptions {
        let Selection { step, item, include, exclude, void_dtype } = self.clone();
        SelectionArgs { step, item, include, exclude, void_dtype }.options()
    }

    /// Opens the selected part of the checkpoint at `location`, and prints its warnings.
    pub fn open(&self, location: &str) -> Result<Checkpoint> {
        open(location, &self.options())
    }

    /// Opens the two sides of a comparison, and prints their warnings.
    pub fn open_pair(&self, locations: [&str; 2]) -> Result<[Checkpoint; 2]> {
        Ok(splashdown_checkpoint::open_pair(locations, &self.options())?.map(with_warnings))
    }
}

pub fn open(location: &str, options: &OpenOptions) -> Result<Checkpoint> {
    Checkpoint::open_with(location, options).map(with_warnings)
}

fn with_warnings(checkpoint: Checkpoint) -> Checkpoint {
    checkpoint.info().warnings.iter().for_each(terminal::warn);
    checkpoint
}

/// Says what opening found wrong, for a command that carries on regardless.
pub fn warn_of_damage(checkpoint: &Checkpoint) {
    if checkpoint.info().data_absent {
        let has_shapes = checkpoint.leaves().iter().any(|leaf| leaf.shape().is_some());
        let shapes = if has_shapes { "" } else { ", and shapes are those of one shard" };
        terminal::warn(format_args!("the data is absent: only metadata is here{shapes}"));
    } else if let Err(damage) = checkpoint.check() {
        terminal::warn(format_args!("{damage}; `splashdown verify` lists all that is wrong"));
    }
}
