//! The models, on float32 arrays of four axes.

use std::{
    num::NonZero,
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use pyo3::{prelude::*, types::PyByteArray};
use splashdown_checkpoint::Checkpoint;
use splashdown_models::{Array, Error as ModelError, Options, Sampling, detect};
use splashdown_pipelines::{DenoiserPipeline, Error, Observer, Result, VaePipeline, open_vae};

use crate::buffer::Bytes;
use crate::calls::{model_exception, until_signal};
use crate::options::Selection;

enum Net {
    Vae(VaePipeline),
    Denoiser(DenoiserPipeline),
}

#[pyclass(frozen)]
pub struct Model {
    net: Arc<Net>,
    stop: Arc<AtomicBool>,
    /// For a manager's root, the step that was loaded.
    #[pyo3(get)]
    step: Option<u64>,
    #[pyo3(get)]
    warnings: Vec<String>,
}

/// A shape, and its numbers as bytes.
type Input = ([usize; 4], Bytes);
/// A shape, its numbers as bytes, and the warnings that came up while they were computed.
type Output<'py> = ([usize; 4], Bound<'py, PyByteArray>, Vec<String>);

fn array((shape, bytes): Input) -> Result<Array> {
    Ok(Array::new(shape, bytemuck::pod_collect_to_vec(bytes.as_ref()))?)
}

/// Keeps a job's warnings until it returns to the thread that called it, where Python can show them
/// at the user's own line.
struct Warnings {
    heard: Mutex<Vec<String>>,
    stop: Arc<AtomicBool>,
}

impl Warnings {
    fn new(stop: &Arc<AtomicBool>) -> Self {
        Self { heard: Mutex::default(), stop: stop.clone() }
    }

    fn into_heard(self) -> Vec<String> {
        self.heard.into_inner().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Observer for Warnings {
    fn warn(&self, message: &str) {
        self.heard.lock().unwrap_or_else(PoisonError::into_inner).push(message.into());
    }

    fn should_stop(&self) -> bool {
        self.stop.load(Relaxed)
    }
}

impl Net {
    fn load(checkpoint: &Checkpoint, options: &Options, observer: &Warnings) -> Result<Net> {
        let Some(kind) = detect(checkpoint) else {
            let location = &checkpoint.info().location;
            let cause = format!("{location}: its leaves are those of no known model");
            return Err(ModelError::Model(cause).into());
        };
        if kind.is_vae() {
            VaePipeline::load(checkpoint, options, observer).map(Net::Vae)
        } else {
            DenoiserPipeline::load(checkpoint, options, observer).map(Net::Denoiser)
        }
    }

    fn denoiser(&self) -> Result<&DenoiserPipeline> {
        let Net::Denoiser(denoiser) = self else {
            return Err(Error::Input("the model is a VAE, which encodes and decodes".into()));
        };
        Ok(denoiser)
    }

    fn vae(&self) -> Result<&VaePipeline> {
        let Net::Vae(vae) = self else {
            return Err(Error::Input("the model is a UNet, which predicts and samples".into()));
        };
        Ok(vae)
    }
}

impl Model {
    fn run<'py>(
        &self,
        py: Python<'py>,
        work: impl FnOnce(&Net, &Warnings) -> Result<Array> + Send + 'static,
    ) -> PyResult<Output<'py>> {
        let (net, warnings) = (self.net.clone(), Warnings::new(&self.stop));
        self.stop.store(false, Relaxed);
        let work = move || (work(&net, &warnings), warnings.into_heard());
        let (array, heard) = until_signal(py, &self.stop, work)?;
        let array = array.map_err(model_exception)?;
        let bytes = PyByteArray::new(py, bytemuck::cast_slice(array.values()));
        Ok((array.shape().dims(), bytes, heard))
    }
}

/// `splashdown._model.Running`
#[derive(FromPyObject)]
struct Running {
    device: String,
    precision: String,
    threads: Option<NonZero<usize>>,
    max_memory: Option<usize>,
    /// Each name, with its value as JSON.
    settings: Vec<(String, String)>,
}

impl Running {
    fn options(&self) -> Result<Options> {
        let mut options = Options::default();
        (options.device, options.precision) = (self.device.parse()?, self.precision.parse()?);
        (options.threads, options.max_memory) = (self.threads, self.max_memory);
        for (name, value) in &self.settings {
            options.settings.set(name, value)?;
        }
        Ok(options)
    }
}

/// The arguments of `sample`.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct SampleArgs {
    count: usize,
    classes: Vec<String>,
    guidance: Option<f32>,
    sampler: Option<String>,
    steps: Option<usize>,
    seed: u64,
    noise: Option<Input>,
}

#[pymethods]
impl Model {
    #[new]
    fn new(
        py: Python,
        location: String,
        selection: Selection,
        running: Running,
    ) -> PyResult<Model> {
        let interrupt = Arc::<AtomicBool>::default();
        let stop = interrupt.clone();
        let load = move || {
            let (mut options, warnings) = (running.options()?, Warnings::new(&stop));
            options.interrupt = Some(stop.clone());
            let checkpoint = open_vae(&location, &selection.options(), &warnings)?;
            let net = Arc::new(Net::load(&checkpoint, &options, &warnings)?);
            Ok(Model { net, stop, step: checkpoint.info().step, warnings: warnings.into_heard() })
        };
        until_signal(py, &interrupt, load)?.map_err(model_exception)
    }

    #[getter]
    fn kind(&self) -> &str {
        match &*self.net {
            Net::Vae(vae) => vae.model().kind().name(),
            Net::Denoiser(denoiser) => denoiser.model().kind().name(),
        }
    }

    /// Encodes `batch` pictures, or `batch` clips whose frames follow one another.
    fn encode<'py>(
        &self,
        py: Python<'py>,
        pixels: Input,
        batch: usize,
        normalize: Option<String>,
    ) -> PyResult<Output<'py>> {
        self.run(py, move |net, warnings| {
            let normalize = normalize.map(|name| name.parse()).transpose()?;
            net.vae()?.encode(&array(pixels)?, batch, normalize, warnings)
        })
    }

    fn decode<'py>(
        &self,
        py: Python<'py>,
        latents: Input,
        batch: usize,
        normalize: Option<String>,
    ) -> PyResult<Output<'py>> {
        self.run(py, move |net, warnings| {
            let normalize = normalize.map(|name| name.parse()).transpose()?;
            net.vae()?.decode(array(latents)?, batch, normalize, warnings)
        })
    }

    fn predict<'py>(
        &self,
        py: Python<'py>,
        noisy: Input,
        times: Vec<f32>,
        labels: Vec<usize>,
    ) -> PyResult<Output<'py>> {
        self.run(py, move |net, warnings| {
            net.denoiser()?.predict(&array(noisy)?, &times, &labels, warnings)
        })
    }

    fn sample<'py>(&self, py: Python<'py>, args: SampleArgs) -> PyResult<Output<'py>> {
        self.run(py, move |net, warnings| {
            let (unet, mut sampling) = (net.denoiser()?, Sampling::default());
            (sampling.count, sampling.guidance) = (args.count, args.guidance);
            (sampling.steps, sampling.seed) = (args.steps, args.seed);
            sampling.classes =
                args.classes.iter().map(|c| unet.model().class(c)).collect::<Result<_, _>>()?;
            sampling.sampler = args.sampler.map(|name| name.parse()).transpose()?;
            sampling.noise = args.noise.map(array).transpose()?;
            unet.sample(&sampling, warnings)
        })
    }
}
