//! The formats, and telling which one lies at a location.

mod advice;
mod archive;
mod file;
mod items;
mod layout;
mod msgpack;
mod nested;
pub(crate) mod notes;
pub(crate) mod npy;
pub(crate) mod npz;
pub(crate) mod orbax;
pub(crate) mod safetensors;
mod shards;
pub(crate) mod steps;
mod store;
mod torch;
pub(crate) mod zarr;

use crate::checkpoint::Origin;
use crate::options::{Selector, Unmet};
use crate::storage::Place;
use crate::{Error, Leaf, OpenOptions, Result};

/// What formats share while a checkpoint is opened.
pub(crate) struct Opening<'a> {
    options: &'a OpenOptions,
    selector: &'a Selector,
    origin: Origin,
    /// What will be put before the names of the leaves now being opened: an item's name and a dot.
    prefix: String,
    /// Set on entering a save that never finished.
    unfinished: Option<Error>,
    found_item: bool,
    /// Whether a shard is being opened, which must not be an index itself.
    in_index: bool,
}

/// The selected leaves at `place`, where they came from, and the options that found nothing.
pub(crate) fn open(
    place: &Place,
    options: &OpenOptions,
) -> Result<(Vec<Leaf>, Origin, Vec<Unmet>)> {
    let selector = options.selector();
    let mut opening = Opening::new(options, &selector);
    opening.origin.info.location = place.to_string();
    let mut leaves = layout::open(place, &mut opening).map_err(|error| error.in_file(place))?;
    leaves.retain(|leaf| selector.keeps(leaf.name()));
    let step = options.step.filter(|_| opening.origin.info.step.is_none()).map(Unmet::Step);
    let item = options.item.clone().filter(|_| !opening.found_item).map(Unmet::Item);
    Ok((leaves, opening.origin, step.into_iter().chain(item).chain(selector.unmet()).collect()))
}

impl<'a> Opening<'a> {
    fn new(options: &'a OpenOptions, selector: &'a Selector) -> Self {
        Opening {
            options,
            selector,
            origin: Origin::default(),
            prefix: String::new(),
            unfinished: None,
            found_item: false,
            in_index: false,
        }
    }

    /// Whether a leaf is selected. Formats may use it to save work; the others are dropped anyway.
    fn keeps(&self, name: &str) -> bool {
        self.selector.keeps(&format!("{}{name}", self.prefix))
    }

    /// Records damage that need not stop the opening. Any other failure does.
    fn problem(&mut self, error: Error) -> Result<()> {
        if !error.is_in_data() {
            return Err(error);
        }
        if !self.origin.info.problems.contains(&error) {
            self.origin.info.problems.push(error);
        }
        Ok(())
    }
}
