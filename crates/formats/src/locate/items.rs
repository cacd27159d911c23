//! A folder of several trees: a step with its items, or a pipeline with its models.

use std::collections::BTreeMap;

use splashdown_array::{Key, Kind, Leaf};
use splashdown_base::{Error, ErrorKind, Result, optional, parallel, some_of};
use splashdown_storage::Folder;

use super::advice::nothing_in;
use super::{LOOK_INTO, enter, holds_tree, hub_layout, open_tree, steps};
use crate::context::{OpenContext, extras};
use crate::names::{METADATA, SAVE_METADATA, UNFINISHED};
use crate::{orbax, stores};

/// The class that saved each item of a step.
type Handlers = BTreeMap<String, String>;

/// These items are probed if a step cannot be listed and its metadata names none.
const USUAL_ITEMS: [&str; 3] = ["default", "state", "params"];

/// A part of a bundle has a few trees. A folder with more folders is something else.
const MAX_FOLDERS_IN_PART: usize = 8;

/// One of a folder's trees.
struct Item {
    name: String,
    folder: Folder,
    /// In a bundle, the folder around the tree, which has the model's `config.json`.
    part: Option<Folder>,
}

pub(crate) fn open(folder: &Folder, context: &mut OpenContext) -> Result<Vec<Leaf>> {
    let is_step = folder.has_file(SAVE_METADATA)? || context.unfinished.is_some();
    let mut saved = context.origin.extras.handlers.clone();
    saved.remove("");
    let mut trees = find_trees(folder, is_step, &saved, context)?;
    if trees.is_empty()
        && folder.is_listed()
        && let Some(leaves) =
            stores::list_pax_metadata(&stores::find_pax_metadata(folder), context)?
    {
        return Ok(leaves);
    }
    context.origin.info.items = trees.iter().map(|item| item.name.clone()).collect();
    note_lost_items(folder, &saved, context);
    if context.options.item.is_none() {
        let is_step = is_step || context.origin.info.step.is_some();
        context.origin.extras.step = is_step.then(|| folder.clone());
        read_json_items(folder, &saved, context)?;
    }

    let has_weight_files =
        !hub_layout::candidates(folder).is_empty() && context.options.item.is_none();
    if has_weight_files && !steps::is_pipeline(folder) && !is_step {
        return Err(nothing_in(folder));
    }
    if let Some(item) = &context.options.item {
        trees.retain(|tree| tree.name == *item);
        context.found_item = true;
    }
    match &trees[..] {
        [] if !is_step && context.options.item.is_none() => {
            hub_layout::open_sole_candidate(folder, context)?
                .ok_or_else(|| no_tree(folder, context))
        }
        [] => Err(no_tree(folder, context)),
        // A lone tree's leaves get no prefix. If other items were lost they keep theirs, so that a
        // name does not depend on the damage.
        [Item { name, folder, part }] if context.origin.lost_items.is_empty() => {
            context.item.clone_from(name);
            context.origin.folders.extend(part.iter().map(|part| part.location.clone()));
            enter(folder, context)?;
            Ok(open_tree(folder, context)?.unwrap_or_default())
        }
        several => open_each(several, context),
    }
}

/// The items that hold trees, by name. The names of the others go in the info.
fn find_trees(
    folder: &Folder,
    is_step: bool,
    saved: &Handlers,
    context: &mut OpenContext,
) -> Result<Vec<Item>> {
    let wanted = context.options.item.as_deref();
    let mut names: Vec<&str> = match (folder.is_listed(), saved.is_empty()) {
        (true, _) => folder.folders().collect(),
        (false, true) => USUAL_ITEMS.into(),
        (false, false) => saved.keys().map(String::as_str).collect(),
    };
    names.extend(wanted.filter(|item| !folder.is_listed() && !names.contains(item)));
    // In a folder that is no step, an unfinished save is a leftover, and is ignored.
    names.retain(|name| !name.starts_with('.') && (is_step || !name.contains(UNFINISHED)));
    if names.len() > LOOK_INTO && !is_step {
        names.retain(|name| wanted == Some(name));
    }
    let looked = parallel::map(&names, folder.location.threads(), |name| {
        let item = optional(Folder::open(&folder.location.join_untrusted(name)?))?;
        let Some(item) = item else { return Ok(None) };
        let is_tree = holds_tree(&item)?;
        // A refusal to list the item, as when credentials have just expired, does not show it lost.
        if !is_tree && folder.is_listed() && !item.is_listed() {
            optional(item.location.join(METADATA).size())?;
        }
        Ok(Some((is_tree, item)))
    });
    let looked = looked.into_iter().collect::<Result<Vec<_>>>()?;
    // A folder of runs is no bundle, since its latest steps do not belong together.
    let is_run = |(is_tree, folder): &(bool, Folder)| !is_tree && steps::has_steps(folder);
    let may_be_bundle =
        !is_step && context.origin.info.step.is_none() && !looked.iter().flatten().any(is_run);
    let mut trees = Vec::new();
    for (name, item) in names.into_iter().zip(looked) {
        let name = steps::final_name(name).to_owned();
        let found = match item {
            Some((true, folder)) => vec![Item { name: name.clone(), folder, part: None }],
            Some((false, part)) if may_be_bundle => trees_in_part(&name, &part)?,
            _ => Vec::new(),
        };
        context.origin.info.other_items.extend(found.is_empty().then_some(name));
        trees.extend(found);
    }
    Ok(trees)
}

/// The trees in one part of a bundle, such as `vae/state`. A lone one has the part's `name`.
fn trees_in_part(name: &str, part: &Folder) -> Result<Vec<Item>> {
    let inner = part.folders().filter(|name| !name.starts_with('.') && !name.contains(UNFINISHED));
    let inner: Vec<_> = inner.collect();
    let mut trees = Vec::new();
    if inner.len() > MAX_FOLDERS_IN_PART || !orbax::commit(part)?.finished {
        return Ok(trees);
    }
    for inner in inner {
        // The part may be a folder of logs, of which not all can be read.
        let Ok(folder) = Folder::open(&part.location.join(inner)) else { continue };
        if orbax::is_tree(&folder)? {
            let name = format!("{name}/{inner}");
            trees.push(Item { name, folder, part: Some(part.clone()) });
        }
    }
    if let [only] = &mut trees[..] {
        only.name = name.into();
    }
    Ok(trees)
}

/// Records the trees that the step was saved with and now lacks. People copy a single item on
/// purpose, so this does not stop the others from opening.
fn note_lost_items(step: &Folder, saved: &Handlers, context: &mut OpenContext) {
    let origin = &mut context.origin;
    for (name, handler) in saved {
        let is_wanted = context.options.item.as_ref().is_none_or(|wanted| wanted == name);
        if orbax::saves_trees(handler) && is_wanted && !origin.info.items.contains(name) {
            origin.info.other_items.retain(|other| other != name);
            origin.info.warnings.push(format!("the step's item `{name}` is missing"));
            let lost = Error::damaged("the step was saved with this item, which is missing");
            origin.lost_items.push((name.clone(), lost.in_file(step.location.join(name))));
        }
    }
}

fn read_json_items(step: &Folder, saved: &Handlers, context: &mut OpenContext) -> Result<()> {
    if context.unfinished.is_some() {
        return Ok(());
    }
    for (name, _) in saved.iter().filter(|(_, handler)| orbax::saves_json(handler)) {
        match step.location.join_untrusted(name).and_then(|item| extras::read_json_item(&item)) {
            Ok(json) => drop(context.origin.extras.json_items.insert(name.clone(), json)),
            Err(error) => context.damage_beside(Some(name), error)?,
        }
    }
    Ok(())
}

fn no_tree(folder: &Folder, context: &OpenContext) -> Error {
    let (origin, items) = (&context.origin, some_of(&context.origin.info.items));
    match (&context.options.item, origin.lost_items.first()) {
        (_, Some((_, lost))) => lost.clone(),
        (Some(item), _) if !origin.info.items.is_empty() => {
            let cause = format!("it has no tree called `{item}`; its trees are {items}");
            Error::new(ErrorKind::NoSuchKey, cause).in_file(&folder.location)
        }
        _ if context.unfinished.is_some() => {
            Error::damaged("the save never finished, and holds no tree").in_file(&folder.location)
        }
        _ => nothing_in(folder),
    }
}

/// The leaves of all `trees`, each under its item's name.
fn open_each(trees: &[Item], context: &mut OpenContext) -> Result<Vec<Leaf>> {
    let mut leaves = Vec::new();
    for Item { name, folder: item, part } in trees {
        (context.prefix, context.item) = (format!("{name}."), name.clone());
        enter(item, context)?;
        // Files such as `config.json` in one item's folder do not describe the other items, so they
        // are not looked for there.
        context.origin.folders.pop();
        let opened = match open_tree(item, context) {
            // An item that does not open stands as one damaged leaf, so that the others are saved.
            Err(fault) if fault.is_damaged_or_unsupported() && context.selector.keeps(name) => {
                vec![Leaf::stored(Vec::new(), Kind::Array, Err(fault))]
            }
            Err(fault) => context.problem(fault).map(|()| Vec::new())?,
            Ok(leaves) => leaves.unwrap_or_default(),
        };
        if let Some(part) = part.as_ref().filter(|part| part.location.name() == *name) {
            context.note_model_folder(part)?;
        }
        for leaf in opened {
            let path = [&[Key::from(name.as_str())], leaf.path()].concat();
            leaves.push(leaf.with_path(path));
        }
    }
    Ok(leaves)
}
