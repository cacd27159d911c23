//! A training run.

use std::{num::NonZero, path::PathBuf, time::Duration};

use pyo3::prelude::*;
use splashdown_pipelines::{Error, RunConfig, Training, TrainingRequest};

use crate::calls::Call;
use crate::model::Running;
use crate::options::Selection;

/// `splashdown._train.Request`
#[derive(FromPyObject)]
pub struct Request {
    data: PathBuf,
    output: PathBuf,
    resume: bool,
    init: Option<(String, Selection)>,
    vae: Option<String>,
    class_depth: Option<usize>,
    running: Running,
    /// The fields of the recipe that were given, as a JSON object.
    recipe: String,
    save_every: Option<NonZero<u64>>,
    preview_every: Option<u64>,
    keep: Option<NonZero<usize>>,
}

impl Request {
    fn adjusted(&self, config: &RunConfig) -> serde_json::Result<RunConfig> {
        let (mut config, mut recipe) = (config.clone(), serde_json::to_value(&config.recipe)?);
        for (name, value) in serde_json::from_str::<serde_json::Map<_, _>>(&self.recipe)? {
            recipe[name] = value;
        }
        config.recipe = serde_json::from_value(recipe)?;
        config.save_every = self.save_every.unwrap_or(config.save_every);
        config.preview_every = self.preview_every.or(config.preview_every);
        config.keep = self.keep.unwrap_or(config.keep);
        Ok(config)
    }
}

/// Returns the step that the run ends on.
#[pyfunction]
pub fn train(request: Request, py: Python) -> PyResult<u64> {
    // A run that is stopped has a step to save, however long that takes.
    let call = Call { patience: Duration::MAX, ..Call::new() };
    call.run(py, move |relay| {
        request
            .adjusted(&RunConfig::default())
            .map_err(|why| Error::Input(format!("an option of `train`: {why}")))?;
        let mut run = TrainingRequest::new(&request.data, &request.output);
        run.resume = request.resume;
        run.vae = request.vae.as_deref();
        run.init = request.init.as_ref().map(|(location, part)| (&**location, part.options()));
        run.pictures = request.running.pictures.as_deref();
        run.class_depth = request.class_depth;
        run.options = request.running.options()?;
        let adjust = |config: &mut RunConfig| {
            *config = request.adjusted(config).expect("it was tried above")
        };
        Training::prepare(&run, adjust)?.run(|step, metrics| relay.stepped(step, metrics))
    })
}
