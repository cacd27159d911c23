//! `convert`, whole or in parts.

use std::sync::{Arc, Mutex};

use pyo3::{exceptions::PyValueError, prelude::*};
use splashdown_checkpoint::write::{self, ConvertOptions};
use splashdown_checkpoint::{Error, is_quick_to_open};

use crate::calls::{are_at_hand, blocking, blocking_unless, reading_unless};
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
    /// Whether it goes from one small file to a local disk, and has no rule that could read another.
    fn is_brief(&self) -> bool {
        let rules = &self.reshaping.0;
        let reads_more = self.like.is_some()
            || self.as_step.is_some()
            || self.salvage
            || rules.preset.is_some()
            || rules.lora.is_some()
            || rules.config.is_some()
            || rules.family.is_some()
            || !rules.files.is_empty()
            || !rules.rule.is_empty();
        !reads_more && !self.destination.contains("://") && is_quick_to_open(&self.source)
    }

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
    /// See [`Request::is_brief`].
    is_brief: bool,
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
        let is_brief = request.is_brief();
        let plan = blocking_unless(py, is_brief, move |reader| {
            let Request { source, destination, .. } = &request;
            write::Conversion::plan(source, destination, &request.options()?, reader)
        })?;
        Ok(Conversion { plan: Arc::new(plan), is_brief, job: Mutex::new(None) })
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
        Ok(Conversion { plan: Arc::new(plan), is_brief: false, job: Mutex::new(None) })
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
        reading_unless(
            py,
            self.is_brief && are_at_hand(&leaves),
            label,
            leaves,
            move |_, reader| plan.run(reader),
        )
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
