//! Measuring each leaf at each step of a run.

mod findings;
mod measure;
mod unstack;

use std::{collections::VecDeque, fmt, sync::Arc};

use splashdown_base::context;
use splashdown_base::options::{STEP, STEPS};
use splashdown_formats::{SavedStep, UnmatchedOption, is_in_flux};
use splashdown_storage::Location;

use super::Steps;
use crate::{Checkpoint, Error, ErrorKind, OpenOptions, Reader, Result};
use findings::AnomalyDetector;
pub use findings::{Findings, Jump};
use measure::OpenStep;
pub use unstack::Unstack;

/// How many steps are read side by side. The last of them is read again with the next ones, so more
/// would save little, and each takes a thread.
const STEPS_AT_ONCE: usize = 8;

/// What to measure. By default: every array and scalar, at every step.
#[derive(Clone, Debug, Default)]
pub struct WalkOptions {
    open: OpenOptions,
    steps: Steps,
    unstack: Vec<Unstack>,
}

impl WalkOptions {
    /// Returns the default options, which the type's documentation describes.
    pub fn new() -> Self {
        Self::default()
    }

    /// Which item and which leaves of each step.
    pub fn open(self, open: OpenOptions) -> Self {
        Self { open, ..self }
    }

    /// Which steps.
    pub fn steps(self, steps: Steps) -> Self {
        Self { steps, ..self }
    }

    /// Measures the layers of some stacked leaves one by one. The first that matches a leaf applies.
    pub fn unstack(mut self, unstack: Unstack) -> Self {
        self.unstack.push(unstack);
        self
    }
}

/// What was measured at one step.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StepMeasures {
    /// The step's number.
    pub step: u64,
    /// Whether its save finished. If not, it is not read.
    pub is_finished: bool,
    /// The step that changes are measured from: the last one before it that could be opened.
    pub previous: Option<u64>,
    /// The arrays and scalars that could be read.
    pub leaves: Vec<LeafMeasures>,
    /// Why the step, or a leaf of it, could not be read.
    pub damage: Vec<Error>,
}

/// One leaf, or one layer of a stacked leaf, at one step.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LeafMeasures {
    /// The leaf's name; for a layer, with its index in brackets.
    pub name: Arc<str>,
    /// Its position in [`Walk::names`], which is the same at every step.
    pub row: usize,
    /// The L2 norm. It is NaN or infinite if a value is.
    pub norm: f64,
    /// The largest magnitude among the finite values; zero if there is none.
    pub max_abs: f64,
    /// `‖now - before‖ / ‖before‖`; `None` unless the previous step has it, sound and of this shape.
    pub change: Option<f64>,
    /// How many values are NaN or infinite.
    pub not_finite: u64,
    /// Whether the change is sudden; see [`Jump`].
    pub is_jump: bool,
}

/// Goes through a run from its first step to its last. It keeps only a few steps at a time.
pub struct Walk {
    options: WalkOptions,
    count: usize,
    ahead: VecDeque<SavedStep>,
    /// The last step that could be opened.
    previous: Option<OpenStep>,
    measured: VecDeque<StepMeasures>,
    detector: AnomalyDetector,
    /// The first step that can be opened.
    first: Checkpoint,
    root: Location,
}

impl Walk {
    /// Lists the steps of the run at a path or URL. Fails if none of them can be opened.
    pub fn open(run: &str, options: &WalkOptions) -> Result<Walk> {
        if options.open.step.is_some() {
            return Err(Error::invalid(format!(
                "{STEP} opens one step; {STEPS} chooses those to measure"
            )));
        }
        let root = Location::parse(run)?;
        let steps = options.steps.find(&root)?;
        let first = first_with_all_options(&steps, &options.open, &root)?;
        unstack::check(&options.unstack, &first)?;
        Ok(Walk {
            options: options.clone(),
            count: steps.len(),
            ahead: steps.into(),
            previous: None,
            measured: VecDeque::new(),
            detector: AnomalyDetector::default(),
            first,
            root,
        })
    }

    /// How many steps the walk has in all, without those that it has found deleted.
    pub fn step_count(&self) -> usize {
        self.count
    }

    /// What the user should know about the first step, such as that an exclusion matches nothing.
    pub fn warnings(&self) -> &[String] {
        &self.first.info().warnings
    }

    /// The next step, or `None` after the last. Damage is in the result and does not end the walk.
    /// A step that the run deletes before it is read is passed over, with a note.
    pub fn next_step(&mut self, reader: &Reader) -> Result<Option<StepMeasures>> {
        while self.measured.is_empty() && !self.ahead.is_empty() {
            self.read_ahead(reader)?;
        }
        Ok(self.measured.pop_front())
    }

    /// The names of the leaves and layers so far, in the order in which they first appeared.
    pub fn names(&self) -> Vec<&str> {
        self.detector.names()
    }

    /// What stands out. It is complete once [`Walk::next_step`] has given `None`.
    pub fn findings(&self) -> Findings {
        self.detector.findings()
    }

    /// Fails if writing the path `destination` would touch a step that is still to be read.
    #[doc(hidden)]
    pub fn check_apart(&self, destination: &str) -> Result<()> {
        let mut origin = self.first.origin().clone();
        origin.files.extend(self.ahead.iter().map(|it| it.location.clone()));
        splashdown_formats::check_apart(destination, &origin)
    }

    fn read_ahead(&mut self, reader: &Reader) -> Result<()> {
        let is_continued = self.previous.is_some();
        let (mut open_steps, mut saves) = (Vec::from_iter(self.previous.take()), Vec::new());
        while open_steps.len() < STEPS_AT_ONCE
            && let Some(save) = self.ahead.pop_front()
        {
            let opened = save.is_finished.then(|| open_leniently(&save, &self.options.open));
            let mut measures = StepMeasures {
                step: save.step,
                is_finished: save.is_finished,
                previous: None,
                leaves: Vec::new(),
                damage: Vec::new(),
            };
            let mut position = None;
            match opened {
                Some(Ok(checkpoint)) => {
                    measures.previous = open_steps.last().map(|before| before.step);
                    position = Some(open_steps.len());
                    open_steps.push(OpenStep::new(save.step, checkpoint));
                }
                Some(Err(error)) if is_failure(&error) => return Err(error),
                Some(Err(error)) if error.kind() == ErrorKind::NoSuchKey => {
                    context::note(format_args!("step {}: {}", save.step, error.cause()));
                }
                Some(Err(error)) => measures.damage.push(error),
                None => {}
            }
            saves.push((save, measures, position));
        }
        let mut rows = measure::all(&mut open_steps, is_continued, &self.options.unstack, reader)?;
        for (save, mut measures, position) in saves {
            let rows = position.map(|at| {
                measures.damage.append(&mut open_steps[at].damage);
                std::mem::take(&mut rows[at])
            });
            if measures.damage.iter().any(Error::is_change)
                || (!measures.damage.is_empty() && is_in_flux(&save.location)?)
            {
                context::note(format_args!("step {} was deleted before it was read", save.step));
                self.count -= 1;
                if self.count == 0 {
                    return Err(Error::changed().in_file(&save.location));
                }
                continue;
            }
            self.detector.add(&mut measures, rows.unwrap_or_default());
            self.measured.push_back(measures);
        }
        self.previous = open_steps.pop();
        Ok(())
    }
}

/// Whether `error` says nothing of a step, so that the walk cannot go on.
fn is_failure(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Io | ErrorKind::Denied | ErrorKind::Interrupted)
        && !error.is_change()
}

/// The first of `steps` that opens, and has all that `options` name.
fn first_with_all_options(
    steps: &[SavedStep],
    options: &OpenOptions,
    root: &Location,
) -> Result<Checkpoint> {
    let mut first_error: Option<Error> = None;
    for save in steps.iter().filter(|it| it.is_finished) {
        match open_step(save, options) {
            Ok(checkpoint) => return Ok(checkpoint),
            Err(error) if is_failure(&error) => return Err(error),
            Err(error) => drop(first_error.get_or_insert(error)),
        }
    }
    Err(first_error.unwrap_or_else(|| Error::damaged("no save in it has finished").in_file(root)))
}

/// Opens a step with those of the included leaves that it has, as others may come later in a run.
fn open_leniently(save: &SavedStep, options: &OpenOptions) -> Result<Checkpoint> {
    let (checkpoint, mut unmatched) = open_at(save, options)?;
    let is_glob = |it: &mut UnmatchedOption| matches!(it, UnmatchedOption::Include(_));
    for glob in unmatched.extract_if(.., is_glob) {
        context::note(format_args!("step {}: {glob}", save.step));
    }
    checkpoint.require_matched(&unmatched)
}

fn open_at(save: &SavedStep, options: &OpenOptions) -> Result<(Checkpoint, Vec<UnmatchedOption>)> {
    match Checkpoint::open_at(&save.location, options) {
        Err(error) if !is_failure(&error) && is_in_flux(&save.location)? => {
            Err(Error::changed().in_file(&save.location))
        }
        opened => opened,
    }
}

impl fmt::Debug for Walk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Walk").field("run", &self.root.to_string()).finish_non_exhaustive()
    }
}

pub(super) fn open_step(save: &SavedStep, options: &OpenOptions) -> Result<Checkpoint> {
    let (checkpoint, unmatched) = open_at(save, options)?;
    checkpoint.require_matched(&unmatched)
}
