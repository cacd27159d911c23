//! A manager's steps, and whether a save finished.

use serde_json::Value;

use super::Opening;
use crate::error::some_of;
use crate::filenames::{COMMIT_MARK, SAVE_METADATA, UNFINISHED};
use crate::storage::{Entry, Folder, Place};
use crate::{Error, ErrorKind, Result, parallel};

pub(crate) struct Commit {
    pub finished: bool,
    pub time_ns: Option<u64>,
    /// The items that a step was saved with, each with whether it is a tree.
    pub items: Vec<(String, bool)>,
}

/// The save's metadata. It is not needed to read any value, so damage to it is passed over.
fn metadata(folder: &Folder) -> Result<Value> {
    match folder.read(SAVE_METADATA) {
        Err(error) if !error.is_in_data() => Err(error),
        read => {
            let json = read.ok().flatten().and_then(|json| serde_json::from_slice(&json).ok());
            Ok(json.unwrap_or_default())
        }
    }
}

pub(crate) fn commit(folder: &Folder) -> Result<Commit> {
    let metadata = metadata(folder)?;
    let time = metadata.get("commit_timestamp_nsecs");
    // Where renaming is not atomic, a save has its final name from the start.
    let pending = time.is_some_and(Value::is_null) && !folder.has_file(COMMIT_MARK)?;
    let finished = !pending && !folder.place.name().contains(UNFINISHED);
    Ok(Commit { finished, time_ns: time.and_then(Value::as_u64), items: saved_items(&metadata) })
}

fn saved_items(metadata: &Value) -> Vec<(String, bool)> {
    let is_tree = |handler: &Value| {
        let class = handler.as_str().and_then(|handler| handler.rsplit('.').next());
        class.is_some_and(|class| class.contains("PyTree") || class.starts_with("Standard"))
    };
    let handlers = metadata["item_handlers"].as_object().into_iter().flatten();
    handlers.map(|(name, handler)| (name.clone(), is_tree(handler))).collect()
}

/// The name that a folder has once its save has finished.
pub(super) fn final_name(name: &str) -> &str {
    name.split_once(UNFINISHED).map_or(name, |(name, _)| name)
}

/// A step's name up to and with its last underscore, and the rest.
fn prefix_and_digits(name: &str) -> (&str, &str) {
    let name = final_name(name);
    name.split_at(name.rfind('_').map_or(0, |underscore| underscore + 1))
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

/// What the manager of `root` would call the folder of a new `step`: as its latest save, with the
/// same prefix and any leading zeros.
pub(crate) fn name_for(root: &Folder, step: u64) -> Result<String> {
    if root.has_file(SAVE_METADATA)? || super::orbax::is_tree(root)? {
        let cause = "it is one checkpoint, and a step goes in a folder of several";
        return Err(Error::invalid(cause).in_file(&root.place));
    }
    let steps = candidates(root);
    let is_save = |entry: &&Entry| {
        let folder = Folder::open(&root.place.join(&entry.name));
        folder.and_then(|folder| folder.has_file(SAVE_METADATA)) == Ok(true)
    };
    let entries = || steps.iter().rev().map(|(_, entry)| *entry).filter(|entry| entry.is_folder);
    let prefix = entries().find(is_save).map_or("", |latest| prefix_and_digits(&latest.name).0);
    let mut names = entries().map(|entry| prefix_and_digits(&entry.name));
    let padded = names.find(|(theirs, digits)| *theirs == prefix && digits.starts_with('0'));
    Ok(format!("{prefix}{step:0width$}", width = padded.map_or(0, |(_, digits)| digits.len())))
}

pub(super) fn has_steps(folder: &Folder) -> bool {
    !candidates(folder).is_empty() && !is_pipeline(folder)
}

/// Whether it is a diffusers pipeline, whose `text_encoder_2` is not a step.
pub(super) fn is_pipeline(folder: &Folder) -> bool {
    folder.files().any(|name| name == "model_index.json")
}

/// The step to open, if `root` is a manager's root.
pub(super) fn choose(root: &Folder, opening: &mut Opening) -> Result<Option<Place>> {
    let wanted = opening.options.step;
    if !root.is_listed() {
        opening.origin.info.step = wanted;
        return Ok(wanted.map(|step| root.place.join(&step.to_string())));
    }
    if !has_steps(root) {
        return Ok(None);
    }
    let steps = candidates(root);
    let finished =
        parallel::map(&steps, root.place.threads(), |(_, entry)| match entry.is_folder {
            true => Ok(commit(&Folder::open(&root.place.join(&entry.name))?)?.finished),
            false => Ok(true),
        });
    let finished = finished.into_iter().collect::<Result<Vec<bool>>>()?;
    let with_state = |state: bool| {
        let steps = steps.iter().zip(&finished).filter(move |(_, finished)| **finished == state);
        steps.map(|((step, entry), _)| (*step, entry.name.as_str())).collect::<Vec<_>>()
    };
    let (finished, unfinished) = (with_state(true), with_state(false));
    let info = &mut opening.origin.info;
    info.steps = finished.iter().map(|(step, _)| *step).collect();
    info.steps.dedup();
    info.unfinished = unfinished.iter().map(|(_, name)| name.to_string()).collect();

    let latest = finished.last().or(unfinished.last()).map(|(step, _)| *step);
    let step = wanted.or(latest).expect("there is a step");
    let named = |steps: &[(u64, &str)]| -> Vec<Place> {
        let same = steps.iter().filter(|(number, _)| *number == step);
        same.map(|(_, name)| root.place.join(name)).collect()
    };
    info.step = Some(step);
    if let Some((_, name)) =
        unfinished.last().filter(|(later, _)| wanted.is_none() && *later > step)
    {
        info.warnings.push(format!("opened step {step}, as the save of {name} never finished"));
    }
    match (&named(&finished)[..], &named(&unfinished)[..]) {
        ([only], _) | ([], [.., only]) => Ok(Some(only.clone())),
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
