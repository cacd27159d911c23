//! A manager's steps, and choosing one.

use std::{collections::HashSet, sync::Arc};

use splashdown_base::json::parse_json;
use splashdown_base::{Error, ErrorKind, Result, optional, parallel, some_of};

use splashdown_storage::{Entry, Folder, Location};

use super::hub_layout;
use crate::context::OpenContext;
use crate::context::extras::if_given;
use crate::names::{COMMIT_MARK, ORBAX_MARK, ROOT_METADATA, SAVE_METADATA, UNFINISHED};
use crate::orbax::{Commit, SaveMetadata, commit};

/// One save in a manager's root.
pub struct SavedStep {
    /// Its number.
    pub step: u64,
    /// Its folder or file.
    pub location: Location,
    /// Whether it was committed.
    pub is_finished: bool,
}

/// The saves in `root` in ascending order, of which there are none unless it is a manager's root.
/// `None` if its server lists no folders.
pub fn list_steps(root: &Location) -> Result<Option<Vec<SavedStep>>> {
    if root.is_file()? {
        return Ok(Some(Vec::new()));
    }
    let folder = Folder::open(root)?;
    if !folder.is_listed() {
        return Ok(None);
    }
    if !has_steps(&folder) || folder.has_file(SAVE_METADATA)? || super::holds_tree(&folder)? {
        return Ok(Some(Vec::new()));
    }
    let saved = |Save { number, location, is_finished, .. }| SavedStep {
        step: number,
        location,
        is_finished,
    };
    Ok(Some(saves(&folder)?.into_iter().map(saved).collect()))
}

/// An entry of a run's root that is named as a step is.
#[derive(Clone)]
pub(crate) struct Save {
    pub number: u64,
    pub location: Location,
    /// The folder's listing and commit state; `None` if the save is a single file.
    pub folder: Option<Arc<(Folder, Commit)>>,
    pub is_finished: bool,
}

/// The saves in `root`, in ascending order. Whatever reads, adds or removes steps lists them here.
pub(crate) fn saves(root: &Folder) -> Result<Vec<Save>> {
    saves_knowing(root, |_| None)
}

/// As [`saves`], without looking into an entry whose save is `known` by its name.
pub(crate) fn saves_knowing<'a>(
    root: &Folder,
    known: impl Fn(&str) -> Option<&'a Save>,
) -> Result<Vec<Save>> {
    /// How often the root is listed if an entry vanishes each time.
    const LISTINGS: usize = 8;
    let (mut saves, mut is_current) = saves_in_listing(root, &known)?;
    // A save that has vanished has been renamed as it finished, or has made way for a later one.
    for _ in 1..LISTINGS {
        if is_current {
            break;
        }
        let Some(root) = optional(Folder::open(&root.location.reopened()))? else { break };
        (saves, is_current) = saves_in_listing(&root, &known)?;
    }
    Ok(saves)
}

/// The saves in this listing of `root`, and whether all that it names are still there.
fn saves_in_listing<'a>(
    root: &Folder,
    known: impl Fn(&str) -> Option<&'a Save>,
) -> Result<(Vec<Save>, bool)> {
    let mut saves = Vec::new();
    let mut unknown = Vec::new();
    for (number, entry) in candidates(root) {
        match known(&entry.name) {
            Some(save) => saves.push(save.clone()),
            None => unknown.push((number, entry)),
        }
    }
    let looked = parallel::map(&unknown, root.location.threads(), |&(number, entry)| {
        let location = root.location.join(&entry.name);
        let open = || Folder::open(&location).and_then(|folder| Ok((commit(&folder)?, folder)));
        let opened = entry.is_folder.then(open).transpose()?;
        let folder = opened.map(|(commit, folder)| Arc::new((folder, commit)));
        Ok(Save { number, location, folder, is_finished: true })
    });
    // The job that saves here may remove a step at any time.
    let mut is_current = true;
    for save in looked {
        match save {
            Ok(save) => saves.push(save),
            Err::<_, Error>(error) if error.is_change() || error.kind() == ErrorKind::NotFound => {
                is_current = false;
            }
            Err(failure) => return Err(failure),
        }
    }
    saves.sort_by_key(|save| save.number);

    // A killed save lacks the marker files that are written last. So may a run that was copied from
    // a disk, so a marker is required only if other saves have it.
    let has = |folder: &Folder, mark: &str| folder.files().any(|name| name == mark);
    let prefix_of = |folder: &Folder| prefix_and_digits(&folder.location.name()).0.to_owned();
    let folders = saves.iter().flat_map(|save| save.folder.as_deref()).map(|(folder, _)| folder);
    let is_on_google = is_on_google(&root.location);
    let marked = folders.filter(|it| is_on_google && has(it, COMMIT_MARK));
    let marked_prefixes: HashSet<_> = marked.map(prefix_of).collect();
    let mut needs_some_mark = false;
    for save in &mut saves {
        let Some((folder, commit)) = save.folder.as_deref() else { continue };
        let needs_commit_mark = is_on_google && marked_prefixes.contains(&prefix_of(folder));
        let lacks_mark = !has(folder, COMMIT_MARK)
            && (needs_commit_mark || (needs_some_mark && !has(folder, SAVE_METADATA)));
        save.is_finished = commit.finished && (!lacks_mark || hub_layout::holds_weights(folder));
        needs_some_mark |= has(folder, ORBAX_MARK);
    }
    Ok((saves, is_current))
}

/// The folder of the latest finished step that corresponds to `prefix` in `destination`, which is
/// a step that is being saved, or an item of one. `None` if there is none or it cannot be read.
pub(crate) fn counterpart_in_latest(destination: &str, prefix: &str) -> Option<Folder> {
    let destination = Location::parse(destination).ok()?;
    // Orbax saves each item in a folder of its own, inside the step's unfinished one.
    let (step, item) = match destination.parent().filter(|it| it.name().contains(UNFINISHED)) {
        Some(step) => (step, final_name(&destination.name()).to_owned()),
        None => (destination, prefix.trim_end_matches('/').to_owned()),
    };
    let root = Folder::open(&step.parent()?).ok()?;
    let name = step.name();
    let is_of_run = |entry: &&Entry| prefix_and_digits(&entry.name).0 == prefix_and_digits(&name).0;
    let others = candidates(&root).into_iter().rev().map(|(_, entry)| entry).filter(is_of_run);
    let mut folders = others.filter_map(|it| Folder::open(&root.location.join(&it.name)).ok());
    let latest = folders.find(|folder| commit(folder).is_ok_and(|commit| commit.finished))?;
    if item.is_empty() { Some(latest) } else { Folder::open(&latest.location.join(&item)).ok() }
}

/// On Google Cloud Storage, Orbax writes a step under its final name, and commits it with a mark.
fn is_on_google(location: &Location) -> bool {
    location.is_remote() && location.to_string().starts_with("gs://")
}

/// Whether `folder`, which was opened by its own name, is or lies in a step that its run shows to
/// be unfinished.
pub(crate) fn is_in_unfinished_step(folder: &Folder) -> Result<bool> {
    if !is_on_google(&folder.location)
        || !folder.is_listed()
        || folder.has_file(COMMIT_MARK)?
        || commit(folder)?.metadata.committed_ns().is_some()
    {
        return Ok(false);
    }
    let mut places =
        [Some(folder.location.clone()), folder.location.parent()].into_iter().flatten();
    let step = places.find(|place| {
        let name = place.name();
        number_of(&name).is_some() && is_usual_prefix(prefix_and_digits(&name).0)
    });
    let Some((root, step)) = step.and_then(|step| Some((step.parent()?, step))) else {
        return Ok(false);
    };
    let is_it = |save: &Save| save.location.name() == step.name();
    Ok(saves(&Folder::open(&root)?)?.iter().any(|save| is_it(save) && !save.is_finished))
}

/// Records what the user gave the manager of `root` to keep.
fn note_root_metadata(root: &Folder, context: &mut OpenContext) -> Result<()> {
    if !root.has_folder("metadata") {
        return Ok(());
    }
    let file = root.location.join(ROOT_METADATA);
    let parse = |json: Vec<u8>| parse_json::<SaveMetadata>(&json, &file);
    match file.read().and_then(|json| json.map(parse).transpose()) {
        Ok(read) => {
            context.origin.extras.root_metadata =
                if_given(read.and_then(|read| read.custom_metadata))
        }
        Err(error) => context.damage_beside(None, error)?,
    }
    Ok(())
}

/// The name that a folder has once its save has finished.
pub(crate) fn final_name(name: &str) -> &str {
    name.split_once(UNFINISHED).map_or(name, |(name, _)| name)
}

/// What the libraries put before a step's number by default.
const USUAL_PREFIXES: [&str; 5] = ["", "checkpoint_", "ckpt_", "step_", LEVANTER_PREFIX];
const LEVANTER_PREFIX: &str = "step-";

pub(crate) fn is_usual_prefix(prefix: &str) -> bool {
    USUAL_PREFIXES.contains(&prefix)
}

/// A step's name up to and with its last underscore, and the rest.
pub(crate) fn prefix_and_digits(name: &str) -> (&str, &str) {
    let name = final_name(name);
    let otherwise = if name.starts_with(LEVANTER_PREFIX) { LEVANTER_PREFIX.len() } else { 0 };
    name.split_at(name.rfind('_').map_or(otherwise, |underscore| underscore + 1))
}

/// The steps among a folder's entries, in ascending order: `N` or `PREFIX_N`. Flax saves files.
fn candidates(folder: &Folder) -> Vec<(u64, &Entry)> {
    let steps = folder.entries().iter().filter_map(|entry| {
        let (prefix, digits) = prefix_and_digits(&entry.name);
        let is_step = digits.bytes().all(|digit| digit.is_ascii_digit())
            && (entry.is_folder || !["", "process_"].contains(&prefix))
            && !prefix.starts_with("ocdbt.")
            && !prefix.starts_with('.');
        Some((digits.parse().ok().filter(|_| is_step)?, entry))
    });
    let mut steps: Vec<_> = steps.collect();
    steps.sort_by_key(|(step, _)| *step);
    steps
}

/// The step that `name` ends in.
pub(crate) fn number_of(name: &str) -> Option<u64> {
    prefix_and_digits(name).1.parse().ok()
}

/// Fails if `folder` is a checkpoint itself, and so cannot take steps.
pub(crate) fn check_is_root(folder: &Folder) -> Result<()> {
    if folder.has_file(SAVE_METADATA)? || crate::orbax::is_tree(folder)? {
        let cause = "it is one checkpoint, and a step goes in a folder of several";
        return Err(Error::invalid(cause).in_file(&folder.location));
    }
    Ok(())
}

pub(crate) fn has_steps(folder: &Folder) -> bool {
    (!candidates(folder).is_empty() || highest_fractional(folder).is_some()) && !is_pipeline(folder)
}

/// Whether `root` has a step after the one called `name`.
pub(crate) fn has_later_step(root: &Folder, name: &str) -> bool {
    candidates(root).last().map(|(latest, _)| *latest) > number_of(name)
}

/// Whether `folder` has steps that cannot be layers, as `Dense_0` and `Dense_1` could.
pub(crate) fn has_usual_steps(folder: &Folder) -> bool {
    candidates(folder).iter().any(|(_, entry)| is_usual_prefix(prefix_and_digits(&entry.name).0))
}

/// Flax takes any number for a step, such as a metric, and restores the highest. Returns that step
/// if it is fractional or negative.
pub(crate) fn highest_fractional(folder: &Folder) -> Option<&Entry> {
    let steps = folder.entries().iter().filter_map(|entry| {
        let (prefix, digits) = prefix_and_digits(&entry.name);
        // Folders such as `lr_0.1` and `lr_0.3` are runs, not steps.
        let is_step = !prefix.is_empty()
            && !prefix.starts_with('.')
            && !entry.name.contains(UNFINISHED)
            && (!entry.is_folder || is_usual_prefix(prefix));
        let step = digits.parse::<f64>().ok().filter(|step| is_step && step.is_finite())?;
        Some((step, digits, entry))
    });
    let (step, digits, entry) = steps.max_by(|a, b| a.0.total_cmp(&b.0))?;
    let is_passed = candidates(folder).last().is_some_and(|(whole, _)| *whole as f64 >= step);
    (digits.parse::<u64>().is_err() && !is_passed).then_some(entry)
}

/// Whether it is a diffusers pipeline, whose `text_encoder_2` is not a step.
pub(crate) fn is_pipeline(folder: &Folder) -> bool {
    folder.files().any(|name| name == "model_index.json")
}

/// The step to open, if `root` is a manager's root.
pub(crate) fn choose(root: &Folder, context: &mut OpenContext) -> Result<Option<Location>> {
    let wanted = context.options.step;
    if !root.is_listed() {
        context.origin.info.step = wanted;
        return Ok(wanted.map(|step| root.location.join(&step.to_string())));
    }
    if !has_steps(root) {
        return Ok(None);
    }
    let steps = saves(root)?;
    if let Some(entry) = highest_fractional(root).filter(|_| wanted.is_none() || steps.is_empty()) {
        let warning =
            format!("opened {}, whose step is the highest; pass another by its name", entry.name);
        context.origin.info.warnings.push(warning);
        return Ok(Some(root.location.join(&entry.name)));
    }
    note_root_metadata(root, context)?;
    let with_state = |state: bool| {
        let steps = steps.iter().filter(move |save| save.is_finished == state);
        steps.map(|save| (save.number, save.location.name())).collect::<Vec<_>>()
    };
    let (finished, unfinished) = (with_state(true), with_state(false));
    let info = &mut context.origin.info;
    info.steps = finished.iter().map(|(step, _)| *step).collect();
    info.steps.dedup();
    info.unfinished = unfinished.iter().map(|(_, name)| name.clone()).collect();

    let latest = finished.last().or(unfinished.last()).map(|(step, _)| *step);
    let Some(step) = wanted.or(latest) else { return Ok(None) };
    let named = |steps: &[(u64, String)]| -> Vec<Location> {
        let same = steps.iter().filter(|(number, _)| *number == step);
        same.map(|(_, name)| root.location.join(name)).collect()
    };
    info.step = Some(step);
    if let Some((_, name)) =
        unfinished.last().filter(|(later, _)| wanted.is_none() && *later > step)
    {
        info.warnings.push(format!("opened step {step}, as the save of {name} never finished"));
    }
    match (&named(&finished)[..], &named(&unfinished)[..]) {
        ([only], _) => Ok(Some(only.clone())),
        ([], [.., only]) => context.enter_unfinished(only).map(|()| Some(only.clone())),
        ([], []) => {
            let steps = some_of(info.steps.iter().rev());
            let cause = format!("it has no step {step}; its steps, latest first, are {steps}");
            Err(Error::new(ErrorKind::NoSuchKey, cause))
        }
        (several, _) => Err(Error::invalid(format!(
            "step {step} is ambiguous; pass one of: {}",
            some_of(several)
        ))),
    }
}
