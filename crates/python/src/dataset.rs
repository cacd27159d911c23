//! A data set of latents, made here or by tasks that run elsewhere.

use std::{
    num::NonZero,
    path::PathBuf,
    sync::{Mutex, MutexGuard, PoisonError},
};

use pyo3::{exceptions::PyValueError, prelude::*};
use splashdown_pipelines::{self as pipelines, DatasetOptions, DatasetSummary};

use crate::calls::context;
use crate::exceptions::model_exception;
use crate::model::{Model, normalize};

/// What `splashdown._dataset.plan` gives.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Request {
    data: PathBuf,
    output: PathBuf,
    size: [usize; 2],
    class_depth: Option<usize>,
    flip: bool,
    frames: Option<NonZero<usize>>,
    samples_per_shard: Option<NonZero<usize>>,
    format: String,
    dtype: String,
    channels_last: bool,
    normalize: Option<String>,
    force: bool,
}

/// The samples, the shards, the classes, and each skipped file with its cause.
type Summary = (usize, Vec<String>, Vec<String>, Vec<(String, String)>);

fn plain(summary: DatasetSummary) -> Summary {
    let skipped = summary.skipped.into_iter().map(|it| (it.source, it.cause)).collect();
    (summary.samples, summary.shards, summary.classes, skipped)
}

/// It holds the lock of the data set's folder until it is run, finished or abandoned.
#[pyclass(frozen)]
pub struct DatasetJob {
    job: Mutex<Option<pipelines::DatasetJob>>,
    vae: Py<Model>,
    #[pyo3(get)]
    pending: Vec<usize>,
}

impl DatasetJob {
    fn job(&self) -> MutexGuard<'_, Option<pipelines::DatasetJob>> {
        self.job.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn ended() -> PyErr {
    PyValueError::new_err("the job has ended")
}

#[pymethods]
impl DatasetJob {
    #[new]
    fn new(vae: Py<Model>, request: Request, py: Python) -> PyResult<Self> {
        let job = vae.get().call(py, move |net| {
            let mut options = DatasetOptions::new(request.size);
            options.flip = request.flip;
            options.frames = request.frames;
            options.samples_per_shard =
                request.samples_per_shard.unwrap_or(options.samples_per_shard);
            options.format = request.format.parse()?;
            options.dtype = request.dtype.parse()?;
            options.channels_last = request.channels_last;
            options.class_depth = request.class_depth;
            let normalize = normalize(&request.normalize)?;
            pipelines::DatasetJob::plan(
                net.vae()?,
                &request.data,
                &request.output,
                options,
                normalize,
                request.force,
            )
        })?;
        Ok(Self { pending: job.pending().to_vec(), job: Mutex::new(Some(job)), vae })
    }

    /// The task of one shard, for `Model.write_shard`.
    fn task(&self, index: usize) -> PyResult<String> {
        let job = self.job();
        let job = job.as_ref().ok_or_else(ended)?;
        let task = context().run(|| job.task(index)).map_err(model_exception)?;
        Ok(serde_json::to_string(&task).map_err(std::io::Error::from)?)
    }

    fn run(&self, py: Python) -> PyResult<Summary> {
        let job = self.job().take().ok_or_else(ended)?;
        self.vae.get().call(py, |net| job.run(net.vae()?)).map(plain)
    }

    fn finish(&self, py: Python) -> PyResult<Summary> {
        let job = self.job().take().ok_or_else(ended)?;
        self.vae.get().call(py, |_| job.finish()).map(plain)
    }

    fn abandon(&self) {
        self.job().take();
    }
}
