//! How a run's steps are laid out, and making a new step like them, so that the script that wrote
//! the run can read it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use splashdown_array::{Key, Leaf, Tree};
use splashdown_base::options::ITEM;
use splashdown_base::{Error, Result, some_of};
use splashdown_storage::Blob;

use crate::context::extras::ASSETS;
use crate::names::{COMMIT_MARK, METRICS_ITEM, ORBAX_MARK};
use crate::orbax;
use crate::writer::{Carried, WriteOptions};

const JSON_HANDLER: &str =
    "orbax.checkpoint._src.handlers.json_checkpoint_handler.JsonCheckpointHandler";
const GRAIN_HANDLER: &str = "grain._src.python.checkpoint.handler.CheckpointHandler";
/// The module of the handlers of Orbax's newer interface.
const V1_HANDLERS: &str = "orbax.checkpoint.experimental.v1._src.handlers";

const NEW_FOLDER: &str = "save to a new folder";

/// What a step is.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum Form {
    /// A folder with a folder for each item, as a `CheckpointManager` writes.
    #[default]
    Items,
    /// A folder that is one tree, as a checkpointer or Flax's `save_checkpoint` writes.
    Tree,
    /// One file from `flax.serialization`.
    Msgpack,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum ItemKind {
    Tree,
    Json,
    /// Only its own handler knows its files, as with Grain's iterators.
    Other,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Item {
    pub kind: ItemKind,
    /// The class that saved it, if the step records that.
    pub handler: Option<String>,
    /// What the one file of a JSON item is called.
    pub file: Option<String>,
    /// Whether it is known to have the files of a Grain iterator.
    pub is_iterator: bool,
}

impl Item {
    pub fn of(kind: ItemKind) -> Item {
        Item { kind, handler: None, file: None, is_iterator: false }
    }

    pub fn saved_by(handler: String) -> Item {
        let kind = match &handler {
            handler if orbax::saves_trees(handler) => ItemKind::Tree,
            handler if orbax::saves_json(handler) => ItemKind::Json,
            _ => ItemKind::Other,
        };
        Item { handler: Some(handler), ..Item::of(kind) }
    }

    /// Releases of Orbax keep one class in different modules.
    fn class(&self) -> Option<&str> {
        self.handler.as_ref()?.rsplit('.').next()
    }

    fn can_stand_for(&self, other: &Item) -> bool {
        let is_alike = self.class() == other.class() || (self.is_iterator && other.is_iterator);
        self.kind == other.kind && (self.kind != ItemKind::Other || is_alike)
    }

    fn describe(&self) -> String {
        match self.kind {
            ItemKind::Tree => "a tree".into(),
            ItemKind::Json => "JSON".into(),
            ItemKind::Other if self.handler.is_none() => "an iterator".into(),
            ItemKind::Other => format!("saved by {}", self.class().unwrap_or_default()),
        }
    }
}

/// How a run's steps are laid out. By default it is that of a run without steps, which takes any
/// items.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Layout {
    pub(crate) form: Form,
    /// A bare tree has the name `""`.
    pub(super) items: BTreeMap<String, Item>,
    /// Whether Orbax's newer interface wrote the run.
    pub(crate) is_v1: bool,
    /// The name of the step whose items a new one must have too.
    pub(super) step: Option<String>,
}

impl Layout {
    pub(super) fn without_required_items(self) -> Layout {
        Layout { step: None, ..self }
    }

    /// Whether a step is one file, which one process writes from whole arrays.
    pub fn is_file(&self) -> bool {
        self.form == Form::Msgpack
    }

    /// Fails unless a training loop can add a step with these `trees`, `json` items and `iterators`.
    /// It chooses which trees and JSON to save. It must go on saving each iterator, and has no way
    /// to save any other item with a handler of its own.
    pub fn check<'a>(
        &self,
        trees: impl Iterator<Item = &'a String>,
        json: impl Iterator<Item = &'a String>,
        iterators: impl Iterator<Item = &'a String>,
    ) -> Result<()> {
        let trees = trees.map(|name| (name.clone(), Item::of(ItemKind::Tree)));
        let json = json.map(|name| (name.clone(), Item::of(ItemKind::Json)));
        let iterator = Item { is_iterator: true, ..Item::of(ItemKind::Other) };
        let iterators = iterators.map(|name| (name.clone(), iterator.clone()));
        let mut items: BTreeMap<_, _> = trees.chain(json).chain(iterators).collect();
        if self.form == Form::Items {
            let hint = |name: &str, old: &Item| match old.is_iterator {
                true => format!("give its Grain iterator, as in `iterators={{{name:?}: ...}}`"),
                false => NEW_FOLDER.into(),
            };
            return self.check_items(&items, |item| item.kind == ItemKind::Other, hint);
        }
        // A bare tree's own metadata has a place for them.
        if self.form == Form::Tree {
            items.remove(METRICS_ITEM);
        }
        items.retain(|name, item| name != "default" || item.kind != ItemKind::Tree);
        self.check_nothing_beside(items.keys(), NEW_FOLDER)
    }

    fn check_items(
        &self,
        new: &BTreeMap<String, Item>,
        is_required: impl Fn(&Item) -> bool,
        hint: impl Fn(&str, &Item) -> String,
    ) -> Result<()> {
        let Some(step) = &self.step else { return Ok(()) };
        for (name, old) in self.items.iter().filter(|(name, _)| *name != METRICS_ITEM) {
            let instead = match new.get(name) {
                None if is_required(old) => "would lack it".into(),
                Some(new) if !new.can_stand_for(old) => {
                    format!("would have it as {}", new.describe())
                }
                _ => continue,
            };
            return Err(Error::invalid(format!(
                "in {step} the item `{name}` is {}, and the new step {instead}, so the run's own \
                 script could not resume",
                old.describe()
            ))
            .hint(hint(name, old)));
        }
        Ok(())
    }

    fn check_nothing_beside(
        &self,
        beside: impl IntoIterator<Item = impl std::fmt::Display>,
        hint: &str,
    ) -> Result<()> {
        let beside = some_of(beside);
        if beside.is_empty() {
            return Ok(());
        }
        let form = if self.is_file() { "msgpack files" } else { "bare trees" };
        let cause = format!("the run's steps are {form}, which have no place for: {beside}");
        Err(Error::invalid(cause).hint(hint))
    }

    /// The class that the run's script expects for the tree `name`, if that is not the usual one.
    pub(crate) fn tree_handler(&self, name: &str) -> Option<String> {
        let known = self.items.get(name).filter(|item| item.kind == ItemKind::Tree);
        let v1 = || self.is_v1.then(|| format!("{V1_HANDLERS}.pytree_handler.PyTreeHandler"));
        known.and_then(|item| item.handler.clone()).or_else(v1)
    }

    /// The class that the run's script expects for the JSON item `name`, and the name of its file.
    pub(crate) fn json_handler(&self, name: &str) -> (String, String) {
        let (handler, file) = match (self.is_v1, name == METRICS_ITEM) {
            (true, true) => (format!("{V1_HANDLERS}.json_handler.MetricsHandler"), METRICS_ITEM),
            (true, false) => (format!("{V1_HANDLERS}.json_handler.JsonHandler"), "data.json"),
            (false, true) => (JSON_HANDLER.into(), METRICS_ITEM),
            (false, false) => (JSON_HANDLER.into(), "metadata"),
        };
        let known = self.items.get(name).filter(|item| item.kind == ItemKind::Json);
        let handler = known.and_then(|item| item.handler.clone()).unwrap_or(handler);
        (handler, known.and_then(|item| item.file.clone()).unwrap_or(file.into()))
    }

    /// The class that the run's script expects for the Grain iterator `name`.
    pub(crate) fn iterator_handler(&self, name: &str) -> String {
        let known = self.items.get(name).and_then(|item| item.handler.clone());
        known.unwrap_or_else(|| match self.is_v1 {
            true => format!(
                "{V1_HANDLERS}.stateful_checkpointable_handler.StatefulCheckpointableHandler"
            ),
            false => GRAIN_HANDLER.into(),
        })
    }

    /// The `trees` of a converted step under the run's names, with `options` changed to match. A
    /// tree that stands alone gets the name `""`. Fails unless the step has all the run's items.
    pub(crate) fn fit(
        &self,
        trees: &[(&str, &Tree)],
        options: &mut WriteOptions,
    ) -> Result<Vec<(String, Tree)>> {
        let carried = &mut options.carried;
        let trees = self.name_trees(trees, carried)?;
        if self.step.is_some() || !self.items.is_empty() {
            carried.files.remove(ORBAX_MARK);
            carried.files.extend(self.is_v1.then(|| (ORBAX_MARK.into(), Blob::memory([]))));
        }
        if self.form != Form::Items {
            self.check_stands_alone(&trees, carried)?;
            carried.handlers.extend(self.tree_handler("").map(|class| (String::new(), class)));
            return Ok(trees);
        }

        let mut new = BTreeMap::new();
        // Old releases of Orbax do not record the handlers of the items that are copied.
        for (name, _) in carried.files.keys().filter_map(|path| path.split_once('/')) {
            new.insert(name.to_owned(), Item::of(ItemKind::Json));
        }
        new.extend(trees.iter().map(|(name, _)| (name.clone(), Item::of(ItemKind::Tree))));
        for (folder, handler) in &carried.handlers {
            new.insert(folder.trim_end_matches('/').into(), Item::saved_by(handler.clone()));
        }
        self.check_items(&new, |_| true, |_, _| NEW_FOLDER.into())?;
        for (name, item) in &new {
            let folder = format!("{name}/");
            match item.kind {
                ItemKind::Tree => {
                    carried.handlers.extend(self.tree_handler(name).map(|it| (folder, it)))
                }
                ItemKind::Json if self.items.contains_key(name) => {
                    let (handler, file) = self.json_handler(name);
                    let is_content =
                        |path: &&String| path.starts_with(&folder) && !path.ends_with(COMMIT_MARK);
                    let old = carried.files.keys().find(is_content).cloned();
                    let content = old.and_then(|path| carried.files.remove(&path));
                    carried.files.extend(content.map(|blob| (format!("{folder}{file}"), blob)));
                    carried.handlers.insert(folder, handler);
                }
                _ => {}
            }
        }
        Ok(trees)
    }

    /// A single tree takes the name of the run's single tree. If the run has several, and they are
    /// the first keys of its paths, it is split into those.
    fn name_trees(
        &self,
        trees: &[(&str, &Tree)],
        carried: &mut Carried,
    ) -> Result<Vec<(String, Tree)>> {
        let wanted = self.items.iter().filter(|(_, item)| item.kind == ItemKind::Tree);
        let wanted: Vec<&str> = wanted.map(|(name, _)| name.as_str()).collect();
        let is_key = |tree: &Tree, name: &str| {
            tree.leaves()
                .iter()
                .any(|leaf| matches!(leaf.path(), [Key::Name(key), ..] if key == name))
        };
        match (trees, &wanted[..]) {
            ([(old, tree)], _) if self.form != Form::Items => {
                move_item(carried, old, "");
                Ok(vec![(String::new(), (*tree).clone())])
            }
            // A step that replaces the only one may have other names.
            ([(old, tree)], [name]) if self.step.is_some() || *old == "default" => {
                move_item(carried, old, &format!("{name}/"));
                Ok(vec![(name.to_string(), (*tree).clone())])
            }
            ([(old, tree)], [_, _, ..]) if wanted.iter().all(|name| is_key(tree, name)) => {
                move_item(carried, old, "");
                carried.handlers.remove("");
                let metadata = carried.tree_metadata.remove("");
                carried.custom_metadata = carried.custom_metadata.take().or(metadata);
                let item = |leaves: &[Leaf]| {
                    let inner =
                        leaves.iter().map(|it| it.clone().with_path(it.path()[1..].to_vec()));
                    Ok((leaves[0].path()[0].to_string(), Tree::new(inner.collect())?))
                };
                tree.leaves().chunk_by(|a, b| a.path()[0] == b.path()[0]).map(item).collect()
            }
            _ => Ok(trees.iter().map(|(name, tree)| (name.to_string(), (*tree).clone())).collect()),
        }
    }

    fn check_stands_alone(&self, trees: &[(String, Tree)], carried: &Carried) -> Result<()> {
        let folders = carried.files.keys().filter_map(|path| Some(path.split_once('/')?.0));
        let items = trees.iter().map(|(name, _)| name.as_str()).chain(folders);
        let mut items: Vec<_> = items.filter(|name| !["", ASSETS].contains(name)).collect();
        items.dedup();
        self.check_nothing_beside(items, &format!("{ITEM} chooses one tree"))?;
        if !self.is_file() {
            return Ok(());
        }
        let has_metadata = carried.custom_metadata.is_some()
            || carried.metrics.is_some()
            || !carried.tree_metadata.is_empty();
        let beside = carried.files.keys().map(String::as_str);
        let beside = beside.chain(has_metadata.then_some("the save's metadata"));
        self.check_nothing_beside(beside, "convert it to a .msgpack file first")
    }
}

/// Moves what goes with the item `name` to `folder`, which is empty or ends in a slash.
fn move_item(carried: &mut Carried, name: &str, folder: &str) {
    fn rename<T>(map: &mut BTreeMap<String, T>, from: &str, to: &str) {
        let moved = |(path, value): (String, T)| match path.strip_prefix(from) {
            Some(rest) => (format!("{to}{rest}"), value),
            None => (path, value),
        };
        *map = std::mem::take(map).into_iter().map(moved).collect();
    }
    let from = format!("{name}/");
    rename(&mut carried.handlers, &from, folder);
    rename(&mut carried.tree_metadata, &from, folder);
    rename(&mut carried.files, &from, folder);
}
