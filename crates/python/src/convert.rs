//! `convert`, whole or in parts.

use std::sync::{Arc, Mutex};

use pyo3::{exceptions::PyValueError, prelude::*};
use splashdown_checkpoint::Error;
use splashdown_checkpoint::write::{self, ConvertOptions};

use crate::calls::{blocking, reading};
use crate::checks::Damage;
use crate::options::{Reshaping, Selection, Writing};
use crate::reshaped::Reshaped;
use crate::runs::Averaging;

/// `splashdown._convert.Request`
#[derive(FromPyObject)]
pub struct Request {
    source: String,
    destination: String,
    selection: Selection,
    salvage: bool,
    reshaping: Reshaping,
    like: Option<String>,
    as_step: Option<u64>,
    writing: Writing,
}

impl Request {
    fn options(&self) -> Result<ConvertOptions, Error> {
        let options = ConvertOptions::new()
            .open(self.selection.options().salvage(self.salvage))
            .rules(self.reshaping.0.rules()?)
            .into_step(self.as_step)
            .write(self.writing.options()?);
        Ok(match &self.like {
            Some(target) => options.like(target),
            None => options,
        })
    }
}

#[pyclass(frozen)]
pub struct Conversion {
    plan: Arc<write::Conversion>,
    /// The parts that are with workers.
    job: Mutex<Option<write::Job>>,
}

impl Conversion {
    fn replace_job(&self, job: Option<write::Job>) -> Option<write::Job> {
        std::mem::replace(&mut self.job.lock().expect("nothing panics with the lock"), job)
    }
}

#[pymethods]
impl Conversion {
    #[new]
    fn new(py: Python, request: Request) -> PyResult<Self> {
        let plan = blocking(py, move |reader| {
            let Request { source, destination, .. } = &request;
            write::Conversion::plan(source, destination, &request.options()?, reader)
        })?;
        Ok(Conversion { plan: Arc::new(plan), job: Mutex::new(None) })
    }

    /// The conversion of an average, whose sources take the place of the request's.
    #[staticmethod]
    fn of_average(py: Python, averaging: Averaging, request: Request) -> PyResult<Self> {
        let plan = blocking(py, move |_| {
            write::Conversion::plan_average(
                &averaging.average()?,
                &request.destination,
                &request.options()?,
            )
        })?;
        Ok(Conversion { plan: Arc::new(plan), job: Mutex::new(None) })
    }

    fn not_finite(&self) -> Vec<&str> {
        self.plan.not_finite()
    }

    fn result(&self) -> Reshaped {
        Reshaped(self.plan.result().clone())
    }

    fn warnings(&self) -> &[String] {
        self.plan.warnings()
    }

    fn damage(&self) -> Vec<Damage> {
        self.plan.damage().iter().map(Damage::from).collect()
    }

    fn run(&self, py: Python) -> PyResult<()> {
        let plan = self.plan.clone();
        let label = if plan.shares().is_empty() { "converting" } else { "averaging" };
        let leaves = plan.result().checkpoint.leaves().to_vec();
        reading(py, label, leaves, move |_, reader| plan.run(reader))
    }

    /// Starts a job, and returns its ticket and its number of parts.
    fn share(&self, py: Python, part_bytes: u64) -> PyResult<(String, usize)> {
        let plan = self.plan.clone();
        let job = blocking(py, move |_| plan.share(part_bytes))?;
        let shared = (job.ticket(), job.parts());
        self.replace_job(Some(job));
        Ok(shared)
    }

    fn commit(&self, py: Python, receipts: Vec<String>) -> PyResult<()> {
        let job = self.replace_job(None).ok_or_else(|| PyValueError::new_err("there is no job"))?;
        blocking(py, move |_| job.commit(&receipts))
    }

    /// Removes what the workers of an uncommitted job have written.
    fn abandon(&self, py: Python) {
        py.detach(|| drop(self.replace_job(None)));
    }
}

/// Writes one part of a job, and returns its receipt.
#[pyfunction]
pub fn convert_part(
    py: Python,
    request: Request,
    ticket: String,
    part: usize,
    threads: Option<usize>,
) -> PyResult<String> {
    blocking(py, move |reader| {
        splashdown_base::context::memory().share_out()?;
        let reader = threads.map_or_else(|| reader.clone(), |count| reader.clone().threads(count));
        let Request { source, destination, .. } = &request;
        write::Conversion::run_part(
            source,
            destination,
            &request.options()?,
            &ticket,
            part,
            &reader,
        )
    })
}
