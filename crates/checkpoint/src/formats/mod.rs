//! The formats, and telling which one lies at a location.

mod advice;
mod archive;
pub(crate) mod extras;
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
pub(crate) mod shards;
pub(crate) mod steps;
mod store;
mod torch;
pub(crate) mod zarr;

use crate::checkpoint::Origin;
use crate::options::{Selector, UnmatchedOption};
use crate::storage::{Folder, Location};
use crate::{Error, Leaf, OpenOptions, Result};

/// What formats share while a checkpoint is opened.
pub(crate) struct OpenContext<'a> {
    options: &'a OpenOptions,
    selector: &'a Selector,
    origin: Origin,
    /// What will be put before the names of the leaves now being opened: an item's name and a dot.
    prefix: String,
    /// The item whose tree is being opened; empty outside a step.
    item: String,
    /// Set on entering a save that never finished.
    unfinished: Option<Error>,
    found_item: bool,
    /// Whether a shard is being opened, which must not be an index itself.
    in_index: bool,
}

/// The selected leaves at `location`, where they came from, and the options that found nothing.
pub(crate) fn open(
    location: &Location,
    options: &OpenOptions,
) -> Result<(Vec<Leaf>, Origin, Vec<UnmatchedOption>)> {
    let selector = options.selector();
    let mut context = OpenContext::new(options, &selector);
    context.origin.info.location = location.to_string();
    let mut leaves =
        layout::open(location, &mut context).map_err(|error| error.in_file(location))?;
    context.origin.item_was_chosen = context.found_item;
    leaves.retain(|leaf| selector.keeps(leaf.name()));
    let step =
        options.step.filter(|_| context.origin.info.step.is_none()).map(UnmatchedOption::Step);
    let item = options.item.clone().filter(|_| !context.found_item).map(UnmatchedOption::Item);
    Ok((leaves, context.origin, step.into_iter().chain(item).chain(selector.unmatched()).collect()))
}

impl<'a> OpenContext<'a> {
    fn new(options: &'a OpenOptions, selector: &'a Selector) -> Self {
        OpenContext {
            options,
            selector,
            origin: Origin::default(),
            prefix: String::new(),
            item: String::new(),
            unfinished: None,
            found_item: false,
            in_index: false,
        }
    }

    /// Whether a leaf is selected. Formats may use it to save work; the others are dropped anyway.
    fn keeps(&self, name: &str) -> bool {
        self.selector.keeps(&format!("{}{name}", self.prefix))
    }

    /// Records that all from `folder` on belongs to a save that never finished.
    fn enter_unfinished(&mut self, folder: &Location) -> Result<()> {
        let cause = "the save never finished; `convert --salvage` saves the leaves that are whole";
        let error = self.unfinished.get_or_insert(Error::damaged(cause).in_file(folder)).clone();
        self.problem(error)
    }

    /// Records the folder and the metadata of the Orbax tree that is being opened.
    fn note_tree(&mut self, folder: &Folder, custom_metadata: Option<extras::Json>) {
        let (extras, item) = (&mut self.origin.extras, &self.item);
        extras.trees.insert(item.clone(), folder.clone());
        extras
            .tree_metadata
            .extend(extras::if_given(custom_metadata).map(|json| (item.clone(), json)));
    }

    /// Records the folder of the weights that are being opened, if it is a model's. The other files
    /// in a folder such as `Downloads` have nothing to do with them.
    fn note_model_folder(&mut self, folder: &Folder) -> Result<()> {
        if folder.has_file(crate::filenames::CONFIG_FILE)? {
            self.origin.extras.trees.insert(self.item.clone(), folder.clone());
        }
        Ok(())
    }

    /// Records damage to what lies beside the leaves, with its item if it has one. The leaves can
    /// still be read, so only `verify` fails for it, and every other reader warns.
    fn damage_beside(&mut self, item: Option<&str>, error: Error) -> Result<()> {
        if !error.is_in_data() {
            return Err(error);
        }
        self.origin.info.warnings.push(error.to_string());
        self.origin.damage_beside.push((item.map(str::to_owned), error));
        Ok(())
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
