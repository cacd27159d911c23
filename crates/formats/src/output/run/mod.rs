//! The folder of a training run, as a program that adds and removes its steps sees it.
//!
//! This is stricter than opening a step. An entry counts only if it is a save and is named as the
//! run's steps are, because whatever counts may be deleted.

mod layout;
mod links;
mod retention;
mod step;

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use serde_json::value::RawValue;
use splashdown_base::json::{parse_json, to_python};
use splashdown_base::options::FORCE;
use splashdown_base::{Error, ErrorKind, Result, optional, parallel, some_of};
use splashdown_storage::staging::{self, StagedFile};
use splashdown_storage::{Folder, Location};

use crate::locate::steps;
use crate::names::ROOT_METADATA;
use crate::orbax::SaveMetadata;
pub(crate) use layout::Form;
pub use layout::Layout;
pub use retention::Retention;
pub use step::Step;

/// What people put before a step's number.
const STEP_WORDS: [&str; 8] =
    ["checkpoint", "ckpt", "step", "epoch", "iter", "model", "params", "state"];

/// A run's root, as it was when it was listed.
pub struct RunFolder {
    root: Location,
    /// In ascending order, with the unfinished ones.
    steps: Vec<Arc<Step>>,
    /// The finished saves among its entries, of any prefix, by name.
    known: Known,
}

type Known = HashMap<String, Arc<Step>>;

impl RunFolder {
    /// Lists `root`, which need not exist yet. Fails if it holds steps that cannot be put in order,
    /// as a run that seems to have none would be started again.
    pub fn open(root: &str) -> Result<RunFolder> {
        if root.is_empty() {
            return Err(Error::invalid("the run's folder has no name"));
        }
        RunFolder::list(Location::parse(root)?, &Known::new(), |_| true)
    }

    /// Lists the root again. So that a long run costs no more than a short one, it looks only into
    /// the entries that are new or were unfinished, the latest step, and the steps in `wanted`.
    pub fn reopen(&self, wanted: &[u64]) -> Result<RunFolder> {
        let wanted: HashSet<u64> = wanted.iter().copied().collect();
        RunFolder::list(self.root.reopened(), &self.known, |number| wanted.contains(&number))
    }

    fn list(root: Location, known: &Known, is_wanted: impl Fn(u64) -> bool) -> Result<RunFolder> {
        let Some(folder) = optional(Folder::open(&root))? else {
            return Ok(RunFolder { root, steps: Vec::new(), known: Known::new() });
        };
        let mut latest = HashMap::new();
        for step in folder.entries().iter().filter_map(|entry| known.get(&entry.name)) {
            let highest = latest.entry(step.prefix()).or_insert(0);
            *highest = step.number().max(*highest);
        }
        let trusted = |name: &str| {
            let step = known.get(name)?;
            (!is_wanted(step.number()) && step.number() != latest[step.prefix()]).then_some(step)
        };
        let saves = saves_in(&folder, trusted).map_err(|error| error.in_file(&root))?;
        let settled = saves.iter().filter(|step| step.is_finished() && !step.is_damaged());
        let known = settled.map(|step| (step.name().to_owned(), step.clone())).collect();
        let steps = steps_among(saves, &folder).map_err(|error| error.in_file(&root))?;
        Ok(RunFolder { root, steps, known })
    }

    /// Records the JSON `custom_metadata` for the run as a whole, unless it has some. Returns what
    /// it has then, as Python writes JSON.
    pub fn describe(&self, custom_metadata: &str) -> Result<String> {
        let file = self.root.reopened().join(ROOT_METADATA);
        if let Some(json) = file.read_if_there()? {
            let old = parse_json::<SaveMetadata>(&json, &file)?.custom_metadata;
            return Ok(to_python(old.map_or("{}".into(), |json| json.to_string())));
        }
        parse_json::<Box<RawValue>>(custom_metadata.as_bytes(), "custom_metadata")
            .map_err(Error::invalid)?;
        let json = format!(r#"{{"custom_metadata": {custom_metadata}}}"#).into_bytes();
        if file.is_remote() {
            file.create(json)?;
        } else {
            let path = PathBuf::from(file.to_string());
            let made = path.parent().map_or(Ok(()), std::fs::create_dir_all);
            made.map_err(|error| Error::from(error).in_file(&self.root))?;
            let staged = StagedFile::create(&path, false)?;
            staged.write_at(0, &json)?;
            staged.commit()?;
        }
        Ok(custom_metadata.into())
    }

    /// The finished steps, in ascending order.
    pub fn steps(&self) -> impl DoubleEndedIterator<Item = &Step> {
        self.steps.iter().map(Arc::as_ref).filter(|step| step.is_finished())
    }

    /// The finished step `number`, or else the latest.
    pub fn step(&self, number: Option<u64>) -> Result<&Step> {
        let found = self.steps().rfind(|step| number.is_none_or(|number| step.number() == number));
        found.ok_or_else(|| {
            let known = some_of(self.steps().rev().map(Step::number));
            let cause = match number {
                Some(number) if !known.is_empty() => {
                    format!("it has no step {number}; its steps, latest first, are {known}")
                }
                _ => "it has no finished step".to_owned(),
            };
            Error::new(ErrorKind::NoSuchKey, cause).in_file(&self.root)
        })
    }

    /// The name of step `number`, with the prefix and the leading zeros of the others.
    pub fn name_for(&self, number: u64) -> String {
        if let Ok(step) = self.step(Some(number)) {
            return step.name().into();
        }
        let prefix = self.steps.first().map(|step| step.prefix()).unwrap_or_default();
        let mut digits = self.steps.iter().rev().map(|it| steps::prefix_and_digits(it.name()).1);
        let width = digits.find(|digits| digits.starts_with('0')).map(str::len);
        format!("{prefix}{number:0width$}", width = width.unwrap_or(0))
    }

    /// How step `number` has to be laid out for the run's own script to read it: as the latest one.
    /// A step that is replaced counts only if it is the only one.
    pub fn layout_for(&self, number: u64) -> Result<Layout> {
        match self.steps().rfind(|step| step.number() != number) {
            Some(step) => step.layout(),
            None => match self.steps().next() {
                Some(replaced) => replaced.layout().map(Layout::without_required_items),
                None => Ok(Layout::default()),
            },
        }
    }

    /// Fails unless a training loop may save step `number` next. A restart resumes from the highest
    /// step, so a new step below that one would never be used.
    pub fn check_next(&self, number: u64, replace: bool) -> Result<()> {
        let later = some_of(self.steps().map(Step::number).filter(|step| *step > number));
        let exists = self.step(Some(number)).is_ok();
        let error = if exists && !replace {
            Error::new(ErrorKind::Exists, format!("step {number} is saved already"))
                .hint(format!("go on from the step after it, or pass {FORCE} to replace it"))
        } else if !exists && !later.is_empty() {
            Error::invalid(format!("step {number} would come before the saved steps {later}"))
                .hint("to go back, move those out of the folder, or save to a new one")
        } else {
            return Ok(());
        };
        Err(error.in_file(&self.root))
    }

    /// Prepares for a save of step `number`, and returns whether that has to replace one that never
    /// finished.
    pub fn make_room(&self, number: u64) -> Result<bool> {
        // Without the folder, the save would be staged above it, where nothing would sweep up after
        // a killed job.
        if !self.root.is_remote() {
            let made = std::fs::create_dir_all(self.root.to_string());
            made.map_err(|error| Error::from(error).in_file(&self.root))?;
        }
        let name = self.name_for(number);
        match self.steps.iter().find(|step| !step.is_finished() && step.name() == name) {
            Some(step) if step.is_marked_unfinished() => Ok(true),
            // Without its marks, a writer would not know the folder for a checkpoint's.
            Some(step) => step.remove().map(|()| true),
            None => Ok(false),
        }
    }

    /// Now that step `saved` is committed, removes the expired steps that `may_remove` allows, and
    /// what unfinished saves of the steps up to it have left.
    pub fn retire(
        &self,
        retention: &Retention,
        saved: u64,
        may_remove: impl Fn(&Step) -> bool,
    ) -> Result<()> {
        let steps: Vec<_> = self.steps().collect();
        let verdict = retention.judge(&steps, saved, &may_remove)?;
        if !verdict.expired.is_empty() {
            // What is remembered of a step may be out of date, so nothing is removed on its word.
            // Among fewer steps, none expires that would stay among all.
            let involved = verdict.expired.iter().chain(&verdict.successors);
            let mut involved: Vec<_> = involved.map(|step| step.number()).collect();
            involved.sort_unstable();
            let fresh = self.reopen(&involved)?;
            let is_fresh = |step: &&Step| {
                step.number() > saved || involved.binary_search(&step.number()).is_ok()
            };
            let steps: Vec<_> = fresh.steps().filter(is_fresh).collect();
            retention
                .judge(&steps, saved, may_remove)?
                .expired
                .into_iter()
                .try_for_each(Step::remove)?;
        }
        let is_earlier = |name: &str| steps::number_of(name).is_some_and(|step| step <= saved);
        staging::sweep_folder(&self.root, is_earlier);
        let left = self.steps.iter().filter(|step| step.is_marked_unfinished());
        left.filter(|step| step.number() <= saved).try_for_each(|step| step.remove())
    }
}

/// The entries of `root` that are saves, in ascending order. The `trusted` ones are not read again.
fn saves_in<'a>(
    root: &Folder,
    trusted: impl Fn(&str) -> Option<&'a Arc<Step>>,
) -> Result<Vec<Arc<Step>>> {
    if !root.is_listed() {
        return Err(Error::invalid("its steps cannot be listed"));
    }
    steps::check_is_root(root)?;
    let mut found = Vec::new();
    let mut unknown = Vec::new();
    for save in steps::saves_knowing(root, |name| trusted(name).map(|step| &step.save))? {
        // A later save's marks can show that an earlier one never finished.
        match trusted(&save.location.name()).filter(|_| save.is_finished) {
            Some(step) => found.push(step.clone()),
            None => unknown.push(save),
        }
    }
    let threads = root.location.threads();
    for step in parallel::map(&unknown, threads, |save| optional(Step::of(save.clone()))) {
        found.extend(step?.flatten().map(Arc::new));
    }
    found.sort_by(|a, b| (a.number(), a.name()).cmp(&(b.number(), b.name())));
    Ok(found)
}

/// Those of the saves in `root` that are the steps of its run.
fn steps_among(mut steps: Vec<Arc<Step>>, root: &Folder) -> Result<Vec<Arc<Step>>> {
    // Beside real steps, a numbered folder of arrays or pickles is the output of an evaluation.
    if steps.iter().any(|step| step.is_finished() && step.is_understood()) {
        steps.retain(|step| step.is_understood() || step.holds_model());
    }
    let prefix = prefix_of(&steps)?;
    steps.retain(|step| step.prefix() == prefix);

    let fractional = steps::highest_fractional(root).map(|entry| entry.name.as_str());
    let fractional = fractional.filter(|name| steps::prefix_and_digits(name).0 == prefix);
    let has_finished = steps.iter().any(|step| step.is_finished());
    let unread = root.entries().iter().filter(|_| !has_finished);
    let mut unread = unread.filter(|entry| looks_like_step(&entry.name, entry.is_folder));
    if let Some(name) = fractional.or(unread.next().map(|entry| entry.name.as_str())) {
        let cause = format!("it holds {name}, and only steps named N or PREFIX_N can be continued");
        return Err(Error::invalid(cause).hint("restore it by its name, and save to a new folder"));
    }
    Ok(steps)
}

/// What the run's steps have before their numbers. Beside a usual name, one such as `best_100` is
/// somebody's copy.
fn prefix_of(steps: &[Arc<Step>]) -> Result<String> {
    let has_finished = steps.iter().any(|step| step.is_finished());
    let telling = steps.iter().filter(|step| step.is_finished() || !has_finished);
    let mut prefixes: Vec<_> = telling.map(|step| step.prefix()).collect();
    prefixes.sort();
    prefixes.dedup();
    if prefixes.iter().any(|prefix| steps::is_usual_prefix(prefix)) {
        prefixes.retain(|prefix| steps::is_usual_prefix(prefix));
    }
    if prefixes.len() > 1 && !prefixes[0].is_empty() {
        let names = some_of(prefixes.iter().map(|prefix| format!("{prefix}N")));
        return Err(Error::invalid(format!("it holds the steps of several runs: {names}")));
    }
    Ok(prefixes.into_iter().next().unwrap_or_default().into())
}

/// Whether `name` is like `checkpoint-500`, `checkpoint_0.5` or `ckpt_100.msgpack`.
fn looks_like_step(name: &str, is_folder: bool) -> bool {
    let stem = match name.rsplit_once('.') {
        Some((stem, _)) if !is_folder && step::has_ending_of_weights(name) => stem,
        _ if steps::number_of(name).is_some() => return false,
        _ => name,
    };
    let prefix = stem.trim_end_matches(|it: char| it.is_ascii_digit() || it == '.');
    let is_plain_file = prefix.is_empty() && stem != name;
    stem.ends_with(|it: char| it.is_ascii_digit())
        && !name.starts_with('.')
        && (is_plain_file || ends_in_step_word(prefix))
}

fn ends_in_step_word(prefix: &str) -> bool {
    STEP_WORDS.iter().any(|word| prefix.trim_end_matches(['-', '_', '=']).ends_with(word))
}
