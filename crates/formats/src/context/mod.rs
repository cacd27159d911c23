//! What the formats share while a checkpoint is opened, and what they find out about it.

pub mod extras;
mod order;
mod origin;
mod unpacking;

use splashdown_array::Key;
use splashdown_base::model_files::{ADAPTER_CONFIG_FILE, CONFIG_FILE, goes_with_weights};
use splashdown_base::options::CONVERT_SALVAGE;
use splashdown_base::{Error, Result};

use splashdown_storage::{Blob, Cursor, Folder, Location};

use crate::options::{OpenOptions, Selector};
pub use origin::Origin;
use unpacking::Unpacking;

pub(crate) struct OpenContext<'a> {
    pub options: &'a OpenOptions,
    pub selector: &'a Selector,
    pub origin: Origin,
    /// What will be put before the names of the leaves now being opened: an item's name and a dot.
    pub prefix: String,
    /// The item whose tree is being opened; empty outside a step.
    pub item: String,
    /// Set on entering a save that never finished.
    pub unfinished: Option<Error>,
    pub found_item: bool,
    /// Whether a shard is being opened, which must not be an index itself.
    pub in_index: bool,
    pub unpacking: Unpacking,
    /// The leaves of the file just opened that are plain bytes, by their paths.
    pub untyped_bytes: Vec<(Vec<Key>, Blob)>,
}

/// The damage of a save in `folder` that never finished.
pub(crate) fn never_finished(folder: &Location) -> Error {
    let cause =
        format!("the save never finished; {CONVERT_SALVAGE} saves the leaves that are whole");
    Error::damaged(cause).in_file(folder)
}

impl<'a> OpenContext<'a> {
    pub fn new(options: &'a OpenOptions, selector: &'a Selector) -> Self {
        OpenContext {
            options,
            selector,
            origin: Origin::default(),
            prefix: String::new(),
            item: String::new(),
            unfinished: None,
            found_item: false,
            in_index: false,
            unpacking: Unpacking::default(),
            untyped_bytes: Vec::new(),
        }
    }

    /// Whether a leaf is selected. Formats may use it to save work; the others are dropped anyway.
    pub fn keeps(&self, name: &str) -> bool {
        self.selector.keeps(&format!("{}{name}", self.prefix))
    }

    /// Records that all from `folder` on belongs to a save that never finished.
    pub fn enter_unfinished(&mut self, folder: &Location) -> Result<()> {
        let error = self.unfinished.get_or_insert(never_finished(folder)).clone();
        self.problem(error)
    }

    /// Records the folder and the metadata of the Orbax tree that is being opened.
    pub fn note_tree(&mut self, folder: &Folder, custom_metadata: Option<extras::Json>) {
        let (extras, item) = (&mut self.origin.extras, &self.item);
        extras.trees.insert(item.clone(), folder.clone());
        extras
            .tree_metadata
            .extend(extras::if_given(custom_metadata).map(|json| (item.clone(), json)));
    }

    /// Records the folder of the weights that are being opened, if it is a model's. The other files
    /// in a folder such as `Downloads` have nothing to do with them.
    pub fn note_model_folder(&mut self, folder: &Folder) -> Result<()> {
        let is_tokenizer = |name: &str| name.starts_with("tekken") || name.starts_with("tokenizer");
        let marks_model = |name: &str| {
            name == ADAPTER_CONFIG_FILE || (is_tokenizer(name) && goes_with_weights(name))
        };
        if folder.has_file(CONFIG_FILE)? || folder.files().any(marks_model) {
            self.origin.extras.trees.insert(self.item.clone(), folder.clone());
        }
        Ok(())
    }

    /// Records damage to what lies beside the leaves, with its item if it has one. The leaves can
    /// still be read, so only `verify` fails for it, and every other reader warns.
    pub fn damage_beside(&mut self, item: Option<&str>, error: Error) -> Result<()> {
        if !error.is_damaged_or_unsupported() {
            return Err(error);
        }
        self.origin.info.warnings.push(error.to_string());
        self.origin.damage_beside.push((item.map(str::to_owned), error));
        Ok(())
    }

    /// Warns of any bytes that are left in `input` after `what`.
    pub fn note_unread(&mut self, input: &Cursor, what: &str) {
        let (file, count) = (&input.file, input.size.saturating_sub(input.position));
        if count > 0 {
            self.origin.info.warnings.push(format!("{file}: {count} bytes follow {what}"));
        }
    }

    /// Records damage that need not stop the opening. Any other failure does.
    pub fn problem(&mut self, error: Error) -> Result<()> {
        if !error.is_damaged_or_unsupported() {
            return Err(error);
        }
        if !self.origin.info.problems.contains(&error) {
            self.origin.info.problems.push(error);
        }
        Ok(())
    }
}
