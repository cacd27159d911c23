//! `convert`, whole or in parts.

use std::sync::{Arc, Mutex};

use pyo3::{exceptions::PyValueError, prelude::*};
use splashdown_checkpoint::internal::{self, parse_dtype};
use splashdown_checkpoint::rules::Rules;
use splashdown_checkpoint::write::{self, ConvertOptions, WriteOptions};
use splashdown_checkpoint::{Error, ErrorKind, Format};

use crate::calls::{blocking, exception};
use crate::checks::{Damage, damage};
use crate::tree::Selection;

/// `splashdown._convert.Request`
#[derive(FromPyObject)]
pub struct Request {
    source: String,
    destination: String,
    selection: Selection,
    /// The content and the name of each file.
    rule_files: Vec<(Vec<u8>, String)>,
    rule: Vec<String>,
    preset: Option<String>,
    rename: Vec<(String, String)>,
    dtype: Option<String>,
    like: Option<String>,
    to: Option<String>,
    max_shard_size: Option<String>,
    zarr: Option<u8>,
    ocdbt: bool,
    chunk_size: Option<String>,
    chunk_axis: Vec<String>,
    as_step: Option<u64>,
    force: bool,
}

impl Request {
    fn rules(&self) -> Result<Rules, Error> {
        let rules = self
            .rule_files
            .iter()
            .try_fold(Rules::new(), |rules, (toml, name)| rules.toml(toml, name))?;
        let rules = self.rule.iter().try_fold(rules, |rules, fields| rules.rule(fields))?;
        let rules = self.preset.iter().try_fold(rules, |rules, name| rules.preset(name))?;
        let rules =
            self.rename.iter().try_fold(rules, |rules, (from, to)| rules.rename(from, to))?;
        self.dtype.iter().try_fold(rules, |rules, name| rules.cast(parse_dtype(name)?))
    }

    fn write_options(&self) -> Result<WriteOptions, Error> {
        let format = |name: &String| {
            let known = [Format::Orbax, Format::Safetensors, Format::Npz];
            let cause = || format!("`to` is orbax, safetensors or npz, not {name}");
            known
                .into_iter()
                .find(|format| format.to_string() == *name)
                .ok_or_else(|| Error::new(ErrorKind::Invalid, cause()))
        };
        let size = |text: &Option<String>| text.as_deref().map(internal::parse_size).transpose();
        let options = (WriteOptions::new().format(self.to.as_ref().map(format).transpose()?))
            .replace(self.force)
            .max_shard_bytes(size(&self.max_shard_size)?)
            .zarr(self.zarr)
            .ocdbt(self.ocdbt)
            .chunk_bytes(size(&self.chunk_size)?);
        self.chunk_axis.iter().try_fold(options, |options, cut| Ok(options.cut(cut.parse()?)))
    }

    fn options(&self, salvage: bool) -> Result<ConvertOptions, Error> {
        let options = ConvertOptions::new()
            .open(self.selection.options().salvage(salvage))
            .rules(self.rules()?)
            .into_step(self.as_step)
            .write(self.write_options()?);
        Ok(self.like.iter().fold(options, ConvertOptions::like))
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
    fn new(py: Python, request: Request, salvage: bool) -> PyResult<Self> {
        let plan = blocking(py, move |reader| {
            write::Conversion::plan(
                &request.source,
                &request.destination,
                &request.options(salvage)?,
                reader,
            )
        })?;
        Ok(Conversion { plan: Arc::new(plan), job: Mutex::new(None) })
    }

    /// Each leaf of the result, with the names of its sources.
    fn leaves(&self) -> Vec<(&str, Vec<String>)> {
        let result = self.plan.result();
        let sources = |name| result.history(name).map(|history| history.sources.clone());
        let names = result.checkpoint.leaves().iter().map(|leaf| leaf.name());
        names.map(|name| (name, sources(name).unwrap_or_default())).collect()
    }

    fn left_out(&self) -> Vec<(&str, &str)> {
        self.plan.result().left_out.iter().map(|leaf| (&*leaf.name, &*leaf.reason)).collect()
    }

    fn notes(&self) -> &[String] {
        &self.plan.result().notes
    }

    fn warnings(&self) -> &[String] {
        self.plan.warnings()
    }

    fn damage(&self) -> Vec<Damage> {
        self.plan.damage().iter().map(damage).collect()
    }

    fn overflows(&self) -> Vec<(&str, u64)> {
        self.plan.result().overflows()
    }

    fn run(&self, py: Python) -> PyResult<()> {
        let plan = self.plan.clone();
        blocking(py, move |reader| plan.run(reader))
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
        let reader =
            threads.into_iter().fold(reader.clone(), |reader, count| reader.threads(count));
        let (source, destination) = (&request.source, &request.destination);
        write::Conversion::run_part(
            source,
            destination,
            &request.options(false)?,
            &ticket,
            part,
            &reader,
        )
    })
}

#[pyfunction]
pub fn parse_size(text: &str) -> PyResult<u64> {
    internal::parse_size(text).map_err(exception)
}
