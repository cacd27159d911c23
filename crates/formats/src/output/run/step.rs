//! One save in a run's folder: what it holds, and how it is removed.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::PathBuf;
use std::sync::OnceLock;

use splashdown_base::json::to_python;
use splashdown_base::{Error, Result, optional, text};

use splashdown_storage::Folder;
use splashdown_storage::staging::{self, Role};

use super::layout::{Form, Item, ItemKind, Layout};
use super::links;
use crate::context::extras::{ASSETS, if_given, read_json_item};
use crate::info::Format;
use crate::locate::steps::{self, Save};
use crate::names::{
    COMMIT_MARK, MANIFEST, METADATA, METRICS_ITEM, MSGPACK, ORBAX_MARK, SAVE_METADATA, UNFINISHED,
};
use crate::options::OpenOptions;
use crate::output::{guard::holds_a_file, inventory};
use crate::{locate, msgpack, orbax, registry};

/// Enough of a file's start to tell its format.
const HEAD_BYTES: u64 = 512;

/// The texts of small files, by their names.
pub type Texts = BTreeMap<String, String>;

/// One save in a run's folder.
pub struct Step {
    pub(super) save: Save,
    name: String,
    /// `None` if neither Orbax nor Flax wrote it.
    form: Option<Form>,
    /// A bare tree has the name `""`.
    items: BTreeMap<String, Item>,
    /// They are read once, since each save of a run ranks all its steps.
    metrics: OnceLock<Option<String>>,
    /// These two take a listing at every depth, so they too are read once.
    contents: OnceLock<Vec<Content>>,
    linked: OnceLock<HashSet<PathBuf>>,
}

/// Something in a step of which a run keeps the last copy.
pub(super) enum Content {
    /// An item, or any other folder at the top.
    Folder(String),
    /// A file that the save did not write, by its path.
    File(String),
}

impl Step {
    /// `None` if `save` only has the name of a step.
    pub(super) fn of(save: Save) -> Result<Option<Step>> {
        let name = save.location.name();
        let (prefix, _) = steps::prefix_and_digits(&name);
        let is_usual = prefix.is_empty() || super::ends_in_step_word(prefix);
        let Some((folder, commit)) = save.folder.as_deref() else {
            let form = msgpack::starts(&save.location.head(HEAD_BYTES)?).then_some(Form::Msgpack);
            let step = Step::new(save, form, BTreeMap::new());
            return Ok((form.is_some() || is_usual).then_some(step));
        };
        let handlers = commit.metadata.handlers().into_iter();
        let mut items: BTreeMap<_, _> =
            handlers.map(|(name, handler)| (name, Item::saved_by(handler))).collect();
        if items.is_empty() {
            items = find_items(folder)?;
        }
        let has_marks = folder.has_file(SAVE_METADATA)? || folder.has_file(ORBAX_MARK)?;
        let form = match items.get("") {
            Some(item) => (item.kind == ItemKind::Tree).then_some(Form::Tree),
            None if has_marks || items.values().any(|item| item.kind == ItemKind::Tree) => {
                Some(Form::Items)
            }
            // A save that died at its start leaves only folders.
            None if !save.is_finished && !holds_a_file(folder)? => Some(Form::Items),
            None if save.is_finished && is_usual && holds_weights(folder, 1)? => None,
            None => return Ok(None),
        };
        Ok(Some(Step::new(save, form, items)))
    }

    fn new(save: Save, form: Option<Form>, items: BTreeMap<String, Item>) -> Step {
        Step {
            name: save.location.name(),
            save,
            form,
            items,
            metrics: OnceLock::new(),
            contents: OnceLock::new(),
            linked: OnceLock::new(),
        }
    }

    /// The number of the step.
    pub fn number(&self) -> u64 {
        self.save.number
    }

    /// The name of its folder or file in the root.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub(super) fn prefix(&self) -> &str {
        steps::prefix_and_digits(&self.name).0
    }

    pub(super) fn is_finished(&self) -> bool {
        self.save.is_finished
    }

    /// Whether it says of itself that it never finished, where others only lack a mark.
    pub(super) fn is_marked_unfinished(&self) -> bool {
        self.save.folder.as_deref().is_some_and(|(_, commit)| !commit.finished)
    }

    /// Whether Orbax or Flax wrote it.
    pub(super) fn is_understood(&self) -> bool {
        self.form.is_some()
    }

    /// Whether its metadata cannot be read, so that nobody knows which items it has.
    pub(super) fn is_damaged(&self) -> bool {
        self.save.folder.as_deref().is_some_and(|(_, commit)| commit.damage.is_some())
    }

    /// Whether it is a file, or a folder of safetensors.
    pub(super) fn holds_model(&self) -> bool {
        self.folder().is_none_or(|folder| folder.files().any(|name| name.ends_with(".safetensors")))
    }

    fn folder(&self) -> Option<&Folder> {
        self.save.folder.as_deref().map(|(folder, _)| folder)
    }

    /// Whether it is a folder with the file `name`.
    pub fn has_file(&self, name: &str) -> bool {
        self.folder().is_some_and(|folder| folder.files().any(|file| file == name))
    }

    fn items_of(&self, kind: ItemKind) -> Vec<String> {
        let items = self.items.iter().filter(|(name, item)| item.kind == kind && !name.is_empty());
        items.map(|(name, _)| name.clone()).collect()
    }

    /// The names of the items that are trees. A bare tree has none.
    pub fn trees(&self) -> Vec<String> {
        self.items_of(ItemKind::Tree)
    }

    /// Reads the items that are JSON, the metrics among them. The texts are as Python writes JSON,
    /// with bare `NaN` and `Infinity`.
    pub fn json_items(&self) -> Result<BTreeMap<String, String>> {
        let names = self.items_of(ItemKind::Json).into_iter().filter(|name| name != METRICS_ITEM);
        let items = names.map(|name| self.read_json(&name).map(|json| (name, json)));
        items.chain(self.metrics()?.map(|json| Ok((METRICS_ITEM.into(), json)))).collect()
    }

    fn read_json(&self, item: &str) -> Result<String> {
        Ok(to_python(read_json_item(&self.save.location.join_untrusted(item)?)?.to_string()))
    }

    /// The metrics, which a step without an item for them may have in its own metadata.
    pub(super) fn metrics(&self) -> Result<Option<String>> {
        if let Some(known) = self.metrics.get() {
            return Ok(known.clone());
        }
        let read = self.read_metrics()?;
        Ok(self.metrics.get_or_init(|| read).clone())
    }

    fn read_metrics(&self) -> Result<Option<String>> {
        if self.items.get(METRICS_ITEM).is_some_and(|item| item.kind == ItemKind::Json) {
            return self.read_json(METRICS_ITEM).map(Some);
        }
        let own =
            self.save.folder.as_deref().and_then(|(_, commit)| commit.metadata.metrics.clone());
        Ok(if_given(own).map(|json| to_python(json.to_string())))
    }

    /// What the program gave Orbax to keep with the step, as Python writes JSON.
    pub fn custom_metadata(&self) -> Result<Option<String>> {
        let Some((_, commit)) = self.save.folder.as_deref() else { return Ok(None) };
        commit.damage.clone().map_or(Ok(()), Err)?;
        let json = if_given(commit.metadata.custom_metadata.clone());
        Ok(json.map(|json| to_python(json.to_string())))
    }

    /// Reads the states of its Grain iterators for `process` of `count`, each as the texts of its
    /// files by their names. If another number of processes saved one, all its files are given,
    /// from which an elastic iterator can take its share.
    pub fn iterators(&self, process: usize, count: usize) -> Result<BTreeMap<String, Texts>> {
        let own = format!("process_{process}-of-{count}.json");
        let mut iterators = BTreeMap::new();
        for (name, folder) in self.iterator_folders()? {
            let has_own = folder.has_file(&own)?;
            let wanted = |file: &&str| if has_own { *file == own } else { file.ends_with(".json") };
            let read = |file: &str| {
                let location = folder.location.join(file);
                let bytes = location.read()?.ok_or_else(|| location.missing())?;
                let text = text::decode(&bytes).map_err(|error| error.in_file(&location))?;
                Ok((file.to_owned(), text.to_string()))
            };
            let files = folder.files().filter(wanted).map(read).collect::<Result<_>>()?;
            iterators.insert(name.to_owned(), files);
        }
        Ok(iterators)
    }

    /// Whether [`Step::iterators`] finds any.
    pub fn has_iterators(&self) -> Result<bool> {
        Ok(!self.iterator_folders()?.is_empty())
    }

    /// The items that Grain's iterators saved. Programs wrap those in handlers of many names, so
    /// they are known by their files.
    fn iterator_folders(&self) -> Result<Vec<(&str, Folder)>> {
        let mut found = Vec::new();
        let step = self.folder().filter(|_| self.form == Some(Form::Items));
        for name in step.into_iter().flat_map(Folder::folders) {
            if self.items.get(name).is_none_or(|item| item.kind == ItemKind::Other) {
                let folder = optional(Folder::open(&self.save.location.join(name)))?;
                found.extend(
                    folder.filter(|it| it.files().any(is_iterator_state)).map(|it| (name, it)),
                );
            }
        }
        Ok(found)
    }

    /// Its items, and whatever else was put into its folder, at any depth.
    pub(super) fn contents(&self) -> Result<&[Content]> {
        if let Some(known) = self.contents.get() {
            return Ok(known);
        }
        let listed = self.folder().map(|_| optional(self.list_contents())).transpose()?;
        Ok(self.contents.get_or_init(|| listed.flatten().unwrap_or_default()))
    }

    fn list_contents(&self) -> Result<Vec<Content>> {
        let folder = Folder::open(&self.save.location.reopened())?;
        let is_item = |name: &&str| match self.form {
            Some(Form::Tree) => *name == ASSETS,
            _ => !name.starts_with('.') && *name != METRICS_ITEM,
        };
        let mut contents: Vec<_> =
            folder.folders().filter(is_item).map(|name| Content::Folder(name.into())).collect();
        let files = folder.location.files_below()?;
        let roles = inventory::roles(&folder, &files, &BTreeSet::new())?;
        let added = files.into_iter().filter(|path| !self.has_written(path, roles.get(path)));
        contents.extend(added.map(Content::File));
        Ok(contents)
    }

    /// Whether the file at `path`, which has `role`, is known to come from the save itself.
    fn has_written(&self, path: &str, role: Option<&Role>) -> bool {
        if staging::is_bookkeeping(path) || path.rsplit('/').next() == Some(".DS_Store") {
            return true;
        }
        let Some((top, inner)) = path.split_once('/') else {
            // A model's weights and settings have roles too, but no save of a step needs them here.
            let is_of_tree = [COMMIT_MARK, ORBAX_MARK, MANIFEST, MSGPACK].contains(&path);
            return role.is_some() && (is_of_tree || path.starts_with('_'));
        };
        let is_json = ["metadata", METRICS_ITEM, COMMIT_MARK].contains(&inner)
            || (inner == "data.json" && self.has_file(ORBAX_MARK));
        match self.items.get(top).map(|item| item.kind) {
            Some(ItemKind::Json) => is_json,
            // Every file of such an item counts as a detail, since only its handler knows them.
            Some(ItemKind::Other) => {
                is_iterator_file(inner) || role.is_some_and(|role| *role != Role::Detail)
            }
            None if top == METRICS_ITEM && is_json => true,
            Some(ItemKind::Tree) | None => role.is_some(),
        }
    }

    /// Whether it has a copy of `content`. What cannot be looked for counts as absent.
    pub(super) fn holds(&self, content: &Content) -> bool {
        let Some(folder) = self.folder().filter(|_| !self.is_damaged()) else { return false };
        match content {
            Content::Folder(name) => folder.has_folder(name),
            Content::File(path) => {
                let top = path.split('/').next();
                folder.entries().iter().any(|entry| Some(&*entry.name) == top)
                    && folder.location.reopened().join(path).is_file().unwrap_or(false)
            }
        }
    }

    /// Whether a symbolic link in one of the `others` leads into it, or through it.
    pub(super) fn is_linked_from<'a>(&self, mut others: impl Iterator<Item = &'a Step>) -> bool {
        let path = |step: &Step| PathBuf::from(step.save.location.to_string());
        let entry = (!self.save.location.is_remote()).then(|| links::real_entry(&path(self)));
        entry.flatten().is_some_and(|entry| {
            others.any(|other| {
                other.linked.get_or_init(|| links::entries_passed(&path(other))).contains(&entry)
            })
        })
    }

    /// What a new step needs in order to be like this one. Fails if we cannot write such a step.
    pub(super) fn layout(&self) -> Result<Layout> {
        let location = &self.save.location;
        // T5X and Levanter also keep arrays as Zarr, without these files.
        let is_in_doubt = self.form == Some(Form::Tree)
            && !self.has_file(METADATA)
            && !self.has_file(SAVE_METADATA);
        let is_foreign = is_in_doubt
            && locate::open(location, &OpenOptions::new())?.1.info.format != Format::Orbax;
        let Some(form) = self.form.filter(|_| !is_foreign) else {
            let cause =
                "this step is neither Orbax nor Flax's msgpack, so no step like it can be added";
            return Err(Error::invalid(cause).hint("save to a new folder").in_file(location));
        };
        let mut items = self.items.clone();
        for (name, item) in items.iter_mut().filter(|(_, item)| item.kind == ItemKind::Json) {
            let folder = optional(Folder::open(&location.join_untrusted(name)?))?;
            let mut files = folder.iter().flat_map(Folder::files);
            item.file = files.find(|it| *it != COMMIT_MARK && !it.starts_with('.')).map(Into::into);
        }
        for (name, _) in self.iterator_folders()? {
            items.entry(name.into()).and_modify(|item| item.is_iterator = true);
        }
        Ok(Layout { form, items, is_v1: self.has_file(ORBAX_MARK), step: Some(self.name.clone()) })
    }

    /// Deletes the step. At no moment does a part of it pass for a finished one.
    pub fn remove(&self) -> Result<()> {
        let location = &self.save.location;
        if self.save.folder.is_some() {
            let marker = (SAVE_METADATA, &br#"{"commit_timestamp_nsecs": null}"#[..]);
            return staging::remove_folder(location, UNFINISHED, marker, COMMIT_MARK);
        }
        let removed = if location.is_remote() {
            location.delete()
        } else {
            std::fs::remove_file(location.to_string()).map_err(Error::from)
        };
        optional(removed).map(drop).map_err(|error| error.in_file(location))
    }
}

fn is_iterator_state(file: &str) -> bool {
    let numbers = file.strip_prefix("process_").and_then(|it| it.strip_suffix(".json"));
    numbers.is_some_and(|numbers| numbers.contains("-of-"))
}

/// Whether Grain gives a file this name. Which of them there are depends on the number of processes.
fn is_iterator_file(name: &str) -> bool {
    let numbered = name.strip_suffix(".json").unwrap_or_default();
    let without_numbers = numbered.replace(|it: char| it.is_ascii_digit(), "");
    ["process_-of-", "shard_state_"].contains(&&*without_numbers)
}

/// The items of a step that does not record them, as those of Orbax before 0.6 do not.
fn find_items(step: &Folder) -> Result<BTreeMap<String, Item>> {
    let mut items = BTreeMap::new();
    if orbax::is_tree(step)? {
        items.insert(String::new(), Item::of(ItemKind::Tree));
        return Ok(items);
    }
    for name in step.folders().filter(|name| !name.starts_with('.')) {
        let folder = Folder::open(&step.location.join(name))?;
        if orbax::is_tree(&folder)? {
            items.insert(name.into(), Item::of(ItemKind::Tree));
        } else if folder.files().any(|file| ["metadata", METRICS_ITEM].contains(&file)) {
            items.insert(name.into(), Item::of(ItemKind::Json));
        }
    }
    Ok(items)
}

/// Whether there are weights of any format in `folder`, or up to `depth` folders below it.
fn holds_weights(folder: &Folder, depth: usize) -> Result<bool> {
    if folder.files().any(has_ending_of_weights) || locate::holds_tree(folder)? {
        return Ok(true);
    }
    for name in folder.folders().take(if depth == 0 { 0 } else { locate::LOOK_INTO }) {
        if holds_weights(&Folder::open(&folder.location.join(name))?, depth - 1)? {
            return Ok(true);
        }
    }
    Ok(false)
}

pub(super) fn has_ending_of_weights(name: &str) -> bool {
    let mut endings = registry::FORMATS.iter().flat_map(|row| [row.endings, row.shared_endings]);
    endings.any(|endings| endings.contains(&registry::ending(name).as_str()))
}
