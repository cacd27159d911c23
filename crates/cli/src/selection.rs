//! The flags that choose a part of a checkpoint, wherever one is named.

use splashdown_checkpoint::{Checkpoint, OpenOptions, Result, download};

use crate::{progress, terminal};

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
}

impl Selection {
    pub fn options(&self) -> OpenOptions {
        let options = OpenOptions::new().step(self.step);
        let options = self.item.iter().fold(options, OpenOptions::item);
        let options = self.include.iter().fold(options, OpenOptions::include);
        self.exclude.iter().fold(options, OpenOptions::exclude)
    }

    /// Opens the selected part of the checkpoint at `location`, and prints its warnings.
    pub fn open(&self, location: &str) -> Result<Checkpoint> {
        open(location, &self.options())
    }

    /// As [`Selection::open`], but a model on the Hub is first downloaded, once, into the cache.
    pub fn open_cached(&self, location: &str) -> Result<Checkpoint> {
        let bar = std::sync::OnceLock::new();
        let local = download(location, &self.options(), &|done, total| {
            bar.get_or_init(|| progress::bytes("downloading", total)).set_position(done);
            true
        })?;
        drop(bar);
        self.open(&local)
    }

    /// Opens two checkpoints. A step or an item is asked only of a side that has any, so that a
    /// manager's root can be compared with a file; one side at least has to.
    pub fn open_pair(&self, locations: [&str; 2]) -> Result<[Checkpoint; 2]> {
        if self.step.is_none() && self.item.is_none() {
            return Ok([self.open(locations[0])?, self.open(locations[1])?]);
        }
        let suited = |location| {
            let whole = Checkpoint::open(location)?;
            let step = self.step.filter(|_| whole.info().step.is_some());
            let item = self.item.clone().filter(|_| !whole.info().items.is_empty());
            Result::<_>::Ok(Selection { step, item, ..self.clone() })
        };
        let (mut a, b) = (suited(locations[0])?, suited(locations[1])?);
        a.step = a.step.or(self.step.filter(|_| b.step.is_none()));
        a.item = a.item.or(self.item.clone().filter(|_| b.item.is_none()));
        Ok([a.open(locations[0])?, b.open(locations[1])?])
    }
}

/// Opens a checkpoint and prints its warnings.
pub fn open(location: &str, options: &OpenOptions) -> Result<Checkpoint> {
    let checkpoint = Checkpoint::open_with(location, options)?;
    checkpoint.info().warnings.iter().for_each(terminal::warn);
    Ok(checkpoint)
}
