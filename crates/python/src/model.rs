//! The models, on float32 arrays of four axes.

use std::{
    num::NonZero,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use pyo3::{prelude::*, types::PyByteArray};
use splashdown_checkpoint::{Checkpoint, download};
use splashdown_models::{
    Adapter, AdapterKind, Array, Denoiser, Device, Error, Kind, Normalization, Options, Result,
    Sampling, Vae, detect,
};

use crate::buffer::Bytes;
use crate::calls::{model_exception, until_signal};
use crate::options::Selection;

#[expect(clippy::large_enum_variant, reason = "there is one for each model, behind an `Arc`")]
enum Net {
    Vae(Vae),
    Denoiser(Denoiser),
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
type Output<'py> = ([usize; 4], Bound<'py, PyByteArray>);

fn array((shape, bytes): Input) -> Result<Array> {
    Ok(Array::new(shape, bytemuck::pod_collect_to_vec(bytes.as_ref()))?)
}

fn software_warning() -> Option<String> {
    let Adapter { kind, name, .. } = Adapter::preferred().ok()?;
    let warning = || format!("{name} is a software adapter: the CPU is many times faster");
    matches!(kind, AdapterKind::Software).then(warning)
}

fn normalization(vae: &Vae, name: Option<String>) -> Result<Option<Normalization>> {
    let named = name.map(|name| name.parse()).transpose()?;
    named.map_or(Ok(()), |named| vae.check_normalization(named))?;
    Ok(named)
}

impl Net {
    fn load(checkpoint: &Checkpoint, options: &Options) -> Result<Net> {
        let location = &checkpoint.info().location;
        match detect(checkpoint) {
            Some(Kind::ImageVae | Kind::VideoVae) => Vae::load(checkpoint, options).map(Net::Vae),
            Some(_) => Denoiser::load(checkpoint, options).map(Net::Denoiser),
            None => {
                Err(Error::Model(format!("{location}: its leaves are those of no known model")))
            }
        }
    }

    fn denoiser(&self) -> Result<&Denoiser> {
        let Net::Denoiser(denoiser) = self else {
            return Err(Error::Input("the model is a VAE, which encodes and decodes".into()));
        };
        Ok(denoiser)
    }

    fn vae(&self) -> Result<&Vae> {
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
        work: impl FnOnce(&Net) -> Result<Array> + Send + 'static,
    ) -> PyResult<Output<'py>> {
        let net = self.net.clone();
        self.stop.store(false, Relaxed);
        let array = until_signal(py, &self.stop, move || work(&net))?.map_err(model_exception)?;
        Ok((array.shape().dims(), PyByteArray::new(py, bytemuck::cast_slice(array.values()))))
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
struct Wish {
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
            let (mut options, selection) = (running.options()?, selection.options());
            options.interrupt = Some(stop.clone());
            let local = download(&location, &selection, &|_, _| !stop.load(Relaxed))?;
            let checkpoint = Checkpoint::open_with(&local, &selection)?;
            let net = Arc::new(Net::load(&checkpoint, &options)?);
            let mut warnings = checkpoint.info().warnings.clone();
            if options.device == Device::Gpu {
                warnings.extend(software_warning());
            }
            Ok(Model { net, stop, step: checkpoint.info().step, warnings })
        };
        until_signal(py, &interrupt, load)?.map_err(model_exception)
    }

    #[getter]
    fn kind(&self) -> &str {
        match &*self.net {
            Net::Vae(vae) => vae.kind().name(),
            Net::Denoiser(denoiser) => denoiser.kind().name(),
        }
    }

    /// A VAE's frames for each latent frame after the first, and its pixels along a latent's side.
    fn scales(&self) -> PyResult<(usize, usize)> {
        let vae = self.net.vae().map_err(model_exception)?;
        Ok((vae.time_scale(), vae.scale()))
    }

    /// Encodes a batch of pictures, or the frames of one clip.
    fn encode<'py>(
        &self,
        py: Python<'py>,
        pixels: Input,
        normalize: Option<String>,
    ) -> PyResult<Output<'py>> {
        self.run(py, |net| {
            let (vae, pixels) = (net.vae()?, array(pixels)?);
            let normalization = normalization(vae, normalize)?;
            let mut latents = vae.encode(&pixels)?;
            normalization.map(|normalization| normalization.apply(&mut latents)).transpose()?;
            Ok(latents)
        })
    }

    fn decode<'py>(
        &self,
        py: Python<'py>,
        latents: Input,
        normalize: Option<String>,
    ) -> PyResult<Output<'py>> {
        self.run(py, |net| {
            let (vae, mut latents) = (net.vae()?, array(latents)?);
            let normalization = normalization(vae, normalize)?;
            normalization.map(|normalization| normalization.undo(&mut latents)).transpose()?;
            vae.decode(&latents)
        })
    }

    fn predict<'py>(
        &self,
        py: Python<'py>,
        noisy: Input,
        times: Vec<f32>,
        labels: Vec<usize>,
    ) -> PyResult<Output<'py>> {
        self.run(py, move |net| net.denoiser()?.predict(&array(noisy)?, &times, &labels))
    }

    fn sample<'py>(&self, py: Python<'py>, wish: Wish) -> PyResult<Output<'py>> {
        self.run(py, move |net| {
            let (model, mut sampling) = (net.denoiser()?, Sampling::default());
            (sampling.count, sampling.guidance) = (wish.count, wish.guidance);
            (sampling.steps, sampling.seed) = (wish.steps, wish.seed);
            sampling.classes =
                wish.classes.iter().map(|c| model.class(c)).collect::<Result<_>>()?;
            sampling.sampler = wish.sampler.map(|name| name.parse()).transpose()?;
            sampling.noise = wish.noise.map(array).transpose()?;
            model.sample(&sampling, |_, _| ())
        })
    }
}
