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
use crate::tree::Selection;

#[expect(clippy::large_enum_variant, reason = "there is one for each model, behind an `Arc`")]
enum Net {
    Vae(Vae),
    Denoiser(Denoiser),
}

#[pyclass(frozen)]
pub struct Model {
    net: Arc<Net>,
    kind: Kind,
    stop: Arc<AtomicBool>,
}

/// A shape, and its numbers as bytes.
type Input = ([usize; 4], Bytes);
type Output<'py> = ([usize; 4], Bound<'py, PyByteArray>);

fn array((shape, bytes): Input) -> Result<Array> {
    Ok(Array::new(shape, bytemuck::pod_collect_to_vec(bytes.as_ref()))?)
}

fn load(checkpoint: &Checkpoint, options: &Options) -> Result<(Net, Kind)> {
    let location = &checkpoint.info().location;
    let unknown = || Error::Model(format!("{location}: its leaves are those of no known model"));
    let kind = detect(checkpoint).ok_or_else(unknown)?;
    let net = match kind {
        Kind::ImageVae | Kind::VideoVae => Net::Vae(Vae::load(checkpoint, options)?),
        _ => Net::Denoiser(Denoiser::load(checkpoint, options)?),
    };
    Ok((net, kind))
}

fn warn_of_software(py: Python) -> PyResult<()> {
    if let Ok(Adapter { kind: AdapterKind::Software, name, .. }) = py.detach(Adapter::preferred) {
        let warning = format!("{name} is a software adapter: the CPU is many times faster");
        py.import("warnings")?.call_method1("warn", (warning,))?;
    }
    Ok(())
}

fn normalization(vae: &Vae, name: Option<String>) -> Result<Option<Normalization>> {
    let named = name.map(|name| name.parse()).transpose()?;
    named.map_or(Ok(()), |named| vae.check_normalization(named))?;
    Ok(named)
}

impl Net {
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
        arithmetic: (String, String),
        threads: Option<NonZero<usize>>,
        max_memory: Option<usize>,
        settings: Vec<(String, String)>,
    ) -> PyResult<Model> {
        let (mut options, stop) = (Options::default(), Arc::<AtomicBool>::default());
        let (device, precision) = arithmetic;
        options.device = device.parse().map_err(model_exception)?;
        options.precision = precision.parse().map_err(model_exception)?;
        if options.device == Device::Gpu {
            warn_of_software(py)?;
        }
        (options.threads, options.max_memory) = (threads, max_memory);
        options.interrupt = Some(stop.clone());
        for (name, value) in &settings {
            options.settings.set(name, value).map_err(model_exception)?;
        }
        let (stopped, selection) = (stop.clone(), selection.options());
        let loaded = until_signal(py, &stop, move || {
            let local = download(&location, &selection, &|_, _| !stopped.load(Relaxed))?;
            load(&Checkpoint::open_with(&local, &selection)?, &options)
        });
        let (net, kind) = loaded?.map_err(model_exception)?;
        Ok(Model { net: Arc::new(net), kind, stop })
    }

    #[getter]
    fn kind(&self) -> &str {
        self.kind.name()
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
        x: Input,
        norm: Option<String>,
    ) -> PyResult<Output<'py>> {
        self.run(py, |net| {
            let (vae, pixels) = (net.vae()?, array(x)?);
            let normalization = normalization(vae, norm)?;
            let mut latents = vae.encode(&pixels)?;
            normalization.map(|normalization| normalization.apply(&mut latents)).transpose()?;
            Ok(latents)
        })
    }

    fn decode<'py>(
        &self,
        py: Python<'py>,
        z: Input,
        norm: Option<String>,
    ) -> PyResult<Output<'py>> {
        self.run(py, |net| {
            let (vae, mut latents) = (net.vae()?, array(z)?);
            let normalization = normalization(vae, norm)?;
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
