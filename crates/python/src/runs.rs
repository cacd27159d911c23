//! `history`, what `average` adds to a conversion, and starting any call on a run again.

use std::sync::{Arc, Mutex};

use pyo3::prelude::*;
use splashdown_base::{Unit, context, parallel::lock};
use splashdown_checkpoint::runs::{
    self, Average, LeafMeasures, Restarts, StepMeasures, Walk, WalkOptions, Weights,
};
use splashdown_checkpoint::{Reader, Result};

use crate::calls::blocking;
use crate::checks::Damage;
use crate::exceptions::LAST_ERROR;
use crate::options::Selection;

#[pyclass(frozen, name = "Restarts")]
pub struct PyRestarts(Arc<Mutex<Restarts>>);

#[pymethods]
impl PyRestarts {
    #[new]
    fn new(sources: Vec<String>) -> Self {
        PyRestarts(Arc::new(Restarts::new(sources).into()))
    }

    /// Whether to run the call again after the exception that it has just raised.
    fn follows_last_error(&self, py: Python) -> PyResult<bool> {
        let Some(error) = LAST_ERROR.take() else { return Ok(false) };
        let restarts = self.0.clone();
        blocking(py, move |_| Ok(lock(&restarts).follows(&error)))
    }
}

/// `splashdown._runs.Steps`
#[derive(FromPyObject)]
pub struct Steps {
    listed: Option<String>,
    last: Option<usize>,
}

impl Steps {
    fn chosen(&self) -> Result<Option<runs::Steps>> {
        let listed = self.listed.as_deref().map(str::parse).transpose()?;
        Ok(runs::Steps::chosen(listed, self.last))
    }
}

/// `splashdown._runs.Averaging`
#[derive(FromPyObject)]
pub struct Averaging {
    sources: Vec<String>,
    steps: Steps,
    weights: Option<Vec<f64>>,
    decay: Option<f64>,
}

impl Averaging {
    pub fn average(&self) -> Result<Average> {
        let weights = self.weights.clone().map(Weights::Given).or(self.decay.map(Weights::Decay));
        Ok(Average::new(&self.sources)
            .steps(self.steps.chosen()?)
            .weights(weights.unwrap_or_default()))
    }
}

#[derive(IntoPyObject)]
struct Step {
    step: u64,
    finished: bool,
    previous: Option<u64>,
    damage: Vec<Damage>,
    /// Each leaf's position among the names, and then the other fields of `LeafMeasures`.
    leaves: Vec<(usize, f64, f64, Option<f64>, u64, bool)>,
}

impl From<StepMeasures> for Step {
    fn from(step: StepMeasures) -> Step {
        let leaf =
            |it: &LeafMeasures| (it.row, it.norm, it.max_abs, it.change, it.not_finite, it.is_jump);
        Step {
            step: step.step,
            finished: step.is_finished,
            previous: step.previous,
            damage: step.damage.iter().map(Damage::from).collect(),
            leaves: step.leaves.iter().map(leaf).collect(),
        }
    }
}

#[derive(IntoPyObject)]
pub struct History {
    warnings: Vec<String>,
    names: Vec<String>,
    steps: Vec<Step>,
    first_not_finite: Option<(u64, Vec<String>)>,
    jumps: Vec<(u64, String, f64, f64)>,
    frozen: Vec<String>,
    unfinished: Vec<u64>,
    damaged: Vec<u64>,
}

#[pyfunction]
pub fn history(
    py: Python,
    run: String,
    selection: Selection,
    steps: Steps,
    unstack: Vec<String>,
) -> PyResult<History> {
    blocking(py, move |_| {
        let mut options = WalkOptions::new().open(selection.options());
        for text in &unstack {
            options = options.unstack(text.parse()?);
        }
        let options = options.steps(steps.chosen()?.unwrap_or_default());
        let mut restarts = Restarts::new([&run]);
        loop {
            match Walk::open(&run, &options).and_then(measure) {
                Err(error) if restarts.follows(&error) => {}
                ended => return ended,
            }
        }
    })
}

fn measure(mut walk: Walk) -> Result<History> {
    context::memory().share_out()?;
    let progress = context::start("measuring", Unit::Steps);
    let total = walk.step_count() as u64;
    let mut steps = Vec::new();
    while let Some(step) = walk.next_step(&Reader::new())? {
        steps.push(step.into());
        progress.set(steps.len() as u64, total);
    }
    let found = walk.findings();
    Ok(History {
        warnings: walk.warnings().to_vec(),
        names: walk.names().into_iter().map(Into::into).collect(),
        steps,
        first_not_finite: found.first_not_finite,
        jumps: found.jumps.into_iter().map(|it| (it.step, it.name, it.change, it.usual)).collect(),
        frozen: found.frozen,
        unfinished: found.unfinished,
        damaged: found.damaged,
    })
}
