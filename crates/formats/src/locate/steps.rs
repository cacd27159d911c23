//! A manager's steps, and choosing one.

use splashdown_storage::json::parse_json;
use splashdown_storage::{Entry, Error, ErrorKind, Folder, Location, Result, parallel, some_of};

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
    let steps = candidates(&folder);
    let saved = |(&(step, entry), is_finished): (&(u64, &Entry), bool)| SavedStep {
        step,
        location: root.join(&entry.name),
        is_finished,
    };
    Ok(Some(steps.iter().zip(are_finished(&folder, &steps)?).map(saved).collect()))
}

/// Whether each of the `steps` in `root` is finished.
fn are_finished(root: &Folder, steps: &[(u64, &Entry)]) -> Result<Vec<bool>> {
    let looked = parallel::map(steps, root.location.threads(), |(_, entry)| {
        let folder = entry.is_folder.then(|| Folder::open(&root.location.join(&entry.name)));
        folder.map(|folder| folder.and_then(|folder| Ok((commit(&folder)?, folder)))).transpose()
    });
    let (mut finished, mut earlier) = (Vec::new(), EarlierSteps::default());
    for step in looked {
        finished.push(match step? {
            Some((commit, folder)) => earlier.is_finished(&commit, &folder)?,
            None => true,
        });
    }
    Ok(finished)
}

/// What the steps so far, in ascending order, show about those that follow.
#[derive(Default)]
pub(crate) struct EarlierSteps {
    used_newer_interface: bool,
}

impl EarlierSteps {
    /// Whether the next step, in `folder`, is finished.
    pub fn is_finished(&mut self, commit: &Commit, folder: &Folder) -> Result<bool> {
        // A save that was killed early has none of its marks yet. Only the saves before it show
        // that it would have had them.
        let has_marks = folder.has_file(SAVE_METADATA)? || folder.has_file(COMMIT_MARK)?;
        let finished = commit.finished && (has_marks || !self.used_newer_interface);
        self.used_newer_interface |= folder.has_file(ORBAX_MARK)?;
        Ok(finished)
    }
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

/// A step's name up to and with its last underscore, and the rest.
pub(crate) fn prefix_and_digits(name: &str) -> (&str, &str) {
    let name = final_name(name);
    let otherwise = if name.starts_with(LEVANTER_PREFIX) { LEVANTER_PREFIX.len() } else { 0 };
    name.split_at(name.rfind('_').map_or(otherwise, |underscore| underscore + 1))
}

/// The steps among a folder's entries, in ascending order: `N` or `PREFIX_N`. Flax saves files.
pub(crate) fn candidates(folder: &Folder) -> Vec<(u64, &Entry)> {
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
    check_is_root(root)?;
    let steps = candidates(root);
    let is_save = |entry: &&Entry| {
        let folder = Folder::open(&root.location.join(&entry.name));
        folder.and_then(|folder| folder.has_file(SAVE_METADATA)) == Ok(true)
    };
    let entries = || steps.iter().rev().map(|(_, entry)| *entry).filter(|entry| entry.is_folder);
    let prefix = entries().find(is_save).map_or("", |latest| prefix_and_digits(&latest.name).0);
    Ok(name_like(entries().map(|entry| entry.name.as_str()), prefix, step))
}

/// The name of `step` with `prefix`, and with leading zeros if one of `others` has them.
pub(crate) fn name_like<'a>(
    others: impl Iterator<Item = &'a str>,
    prefix: &str,
    step: u64,
) -> String {
    let mut names = others.map(prefix_and_digits);
    let padded = names.find(|(theirs, digits)| *theirs == prefix && digits.starts_with('0'));
    format!("{prefix}{step:0width$}", width = padded.map_or(0, |(_, digits)| digits.len()))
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

/// Whether `folder` has steps that cannot be layers, as `Dense_0` and `Dense_1` could.
pub(crate) fn has_usual_steps(folder: &Folder) -> bool {
    let is_usual =
        |(_, entry): &(u64, &Entry)| USUAL_PREFIXES.contains(&prefix_and_digits(&entry.name).0);
    candidates(folder).iter().any(is_usual)
}

/// Flax takes any number for a step, such as a metric, and restores the highest. This is that
/// one, if it is not a whole number from zero up.
fn highest_fractional(folder: &Folder) -> Option<&Entry> {
    let steps = folder.entries().iter().filter_map(|entry| {
        let (prefix, digits) = prefix_and_digits(&entry.name);
        // Folders such as `lr_0.1` and `lr_0.3` are runs, not steps.
        let is_step = !prefix.is_empty()
            && !prefix.starts_with('.')
            && !entry.name.contains(UNFINISHED)
            && (!entry.is_folder || USUAL_PREFIXES.contains(&prefix));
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
    let steps = candidates(root);
    if let Some(entry) = highest_fractional(root).filter(|_| wanted.is_none() || steps.is_empty()) {
        let warning =
            format!("opened {}, whose step is the highest; pass another by its name", entry.name);
        context.origin.info.warnings.push(warning);
        return Ok(Some(root.location.join(&entry.name)));
    }
    let finished = are_finished(root, &steps)?;
    note_root_metadata(root, context)?;
    let with_state = |state: bool| {
        let steps = steps.iter().zip(&finished).filter(move |(_, finished)| **finished == state);
        steps.map(|((step, entry), _)| (*step, entry.name.as_str())).collect::<Vec<_>>()
    };
    let (finished, unfinished) = (with_state(true), with_state(false));
    let info = &mut context.origin.info;
    info.steps = finished.iter().map(|(step, _)| *step).collect();
    info.steps.dedup();
    info.unfinished = unfinished.iter().map(|(_, name)| name.to_string()).collect();

    let latest = finished.last().or(unfinished.last()).map(|(step, _)| *step);
    let step = wanted.or(latest).expect("there is a step");
    let named = |steps: &[(u64, &str)]| -> Vec<Location> {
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
