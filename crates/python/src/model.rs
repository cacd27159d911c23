//! The models, on float32 arrays of four axes and on files.

use std::{
    ffi::OsString,
    num::NonZero,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use pyo3::{prelude::*, types::PyByteArray};
use splashdown_base::{Audience, context};
use splashdown_checkpoint::Checkpoint;
use splashdown_models::{Array, Error as ModelError, Options, Sampling, detect};
use splashdown_pipelines::{
    Decoding, DenoiserPipeline, Encoding, Error, FolderOptions, Normalize, Result, ShardTask,
    Tally, VaePipeline, open_vae,
};

use crate::buffer::Bytes;
use crate::calls::Call;
use crate::options::Selection;

pub enum Net {
    Vae(VaePipeline),
    Denoiser(DenoiserPipeline),
}

#[pyclass(frozen)]
#[derive(Clone)]
pub struct Model {
    checkpoint: Checkpoint,
    net: Arc<Net>,
    stop: Arc<AtomicBool>,
    /// Who may read its files, and so what any later call writes.
    audience: Audience,
    /// For a manager's root, the step that was loaded.
    #[pyo3(get)]
    step: Option<u64>,
}

/// A shape, and its numbers as bytes.
type Input = ([usize; 4], Bytes);
type Output<'py> = ([usize; 4], Bound<'py, PyByteArray>);
/// The mean PSNR, the pooled one, each picture's with its file and place, and how many files failed.
type Psnr = (f64, f64, Vec<(OsString, usize, f64)>, usize);

fn array((shape, bytes): Input) -> Result<Array> {
    Ok(Array::new(shape, bytemuck::pod_collect_to_vec(bytes.as_ref()))?)
}

pub fn normalize(name: &Option<String>) -> Result<Option<Normalize>> {
    name.as_deref().map(str::parse).transpose()
}

fn counts(tally: Tally) -> [usize; 3] {
    [tally.written, tally.already_done, tally.failed]
}

impl Net {
    fn load(checkpoint: &Checkpoint, options: &Options, single_frames: bool) -> Result<Net> {
        let Some(kind) = detect(checkpoint) else {
            let location = &checkpoint.info().location;
            let cause = format!("{location}: its leaves are those of no known model");
            return Err(ModelError::Model(cause).into());
        };
        if kind.is_vae() {
            Ok(Net::Vae(VaePipeline::load(checkpoint, options)?.single_frames(single_frames)))
        } else {
            DenoiserPipeline::load(checkpoint, options).map(Net::Denoiser)
        }
    }

    pub fn denoiser(&self) -> Result<&DenoiserPipeline> {
        let Net::Denoiser(denoiser) = self else {
            return Err(Error::Input("the model is a VAE, which encodes and decodes".into()));
        };
        Ok(denoiser)
    }

    pub fn vae(&self) -> Result<&VaePipeline> {
        let Net::Vae(vae) = self else {
            return Err(Error::Input("the model is a UNet, which predicts and samples".into()));
        };
        Ok(vae)
    }
}

impl Model {
    pub fn checkpoint(&self) -> &Checkpoint {
        &self.checkpoint
    }

    pub fn net(&self) -> &Net {
        &self.net
    }

    /// A model that is made from this one, and is cancelled together with it.
    pub fn with_net(&self, net: Net) -> Model {
        Model { net: net.into(), ..self.clone() }
    }

    pub fn call<T: Send + 'static>(
        &self,
        py: Python,
        work: impl FnOnce(&Net) -> Result<T> + Send + 'static,
    ) -> PyResult<T> {
        let net = self.net.clone();
        let audience = self.audience;
        Call::cancelled_by(&self.stop).run(py, move |_| context::made_from(audience, || work(&net)))
    }

    fn compute<'py>(
        &self,
        py: Python<'py>,
        work: impl FnOnce(&Net) -> Result<Array> + Send + 'static,
    ) -> PyResult<Output<'py>> {
        let array = self.call(py, work)?;
        Ok((array.shape().dims(), PyByteArray::new(py, bytemuck::cast_slice(array.values()))))
    }
}

/// `splashdown._model.Running`
#[derive(FromPyObject)]
pub struct Running {
    device: String,
    precision: String,
    threads: Option<NonZero<usize>>,
    max_memory: Option<usize>,
    /// Each name, with its value as JSON.
    settings: Vec<(String, String)>,
    single_frames: bool,
    pub pictures: Option<PathBuf>,
}

impl Running {
    pub fn options(&self) -> Result<Options> {
        let mut options = Options::default();
        options.device = self.device.parse()?;
        options.precision = self.precision.parse()?;
        options.threads = self.threads;
        options.max_memory = self.max_memory;
        for (name, value) in &self.settings {
            options.settings.set(name, value)?;
        }
        Ok(options)
    }
}

/// A class, by its label or by its name.
#[derive(FromPyObject)]
enum Class {
    Label(usize),
    Name(String),
}

/// The arguments of `sample`.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct SampleArgs {
    count: usize,
    classes: Vec<Class>,
    guidance: Option<f32>,
    sampler: Option<String>,
    steps: Option<usize>,
    seed: u64,
    noise: Option<Input>,
    normalize: Option<String>,
    any_vae: bool,
}

/// `splashdown._model.Encoding`
#[derive(FromPyObject)]
struct EncodeArgs {
    normalize: Option<String>,
    posterior: String,
    seed: u64,
}

impl EncodeArgs {
    fn encoding(&self) -> Result<Encoding> {
        let mut encoding = Encoding::default();
        encoding.normalize = normalize(&self.normalize)?;
        encoding.posterior = self.posterior.parse()?;
        encoding.seed = self.seed;
        Ok(encoding)
    }
}

/// `splashdown._model.Decoding`
#[derive(FromPyObject)]
struct DecodeArgs {
    normalize: Option<String>,
    clamp: bool,
    size: Option<[NonZero<usize>; 2]>,
    frames: Option<NonZero<usize>>,
    fps: Option<f64>,
    leaf: Option<String>,
    any_vae: bool,
}

impl DecodeArgs {
    fn decoding(self) -> Result<Decoding> {
        let mut decoding = Decoding::default();
        decoding.normalize = normalize(&self.normalize)?;
        decoding.unclamped = !self.clamp;
        decoding.size = self.size.map(|sides| sides.map(NonZero::get));
        decoding.frames = self.frames;
        decoding.fps = self.fps;
        decoding.leaf = self.leaf;
        Ok(decoding)
    }
}

/// `splashdown._model.Files`
#[derive(FromPyObject)]
struct Files {
    source: PathBuf,
    destination: PathBuf,
    format: Option<String>,
    force: bool,
    channels_last: bool,
}

impl Files {
    fn folder(&self) -> FolderOptions<'_> {
        FolderOptions::new(self.format.as_deref(), self.force)
    }
}

#[pymethods]
impl Model {
    #[new]
    fn new(
        location: String,
        selection: Selection,
        running: Running,
        py: Python,
    ) -> PyResult<Model> {
        let stop = Arc::<AtomicBool>::default();
        Call::cancelled_by(&stop).run(py, move |_| {
            let mut options = running.options()?;
            let checkpoint = open_vae(&location, &selection.options())?;
            let read = |path| DenoiserPipeline::read_own_pictures(&checkpoint, path);
            options.pictures = running.pictures.as_deref().map(read).transpose()?;
            let net = Net::load(&checkpoint, &options, running.single_frames)?.into();
            Ok(Model {
                net,
                stop,
                audience: context::audience(),
                step: checkpoint.info().step,
                checkpoint,
            })
        })
    }

    #[getter]
    fn kind(&self) -> &str {
        match &*self.net {
            Net::Vae(vae) => vae.model().kind().name(),
            Net::Denoiser(denoiser) => denoiser.model().kind().name(),
        }
    }

    /// A UNet's settings, as the text of a settings file.
    #[getter]
    fn settings(&self) -> Option<String> {
        self.net.denoiser().ok().map(|denoiser| denoiser.model().settings().to_json())
    }

    /// Encodes `batch` pictures, or `batch` clips whose frames follow one another.
    fn encode<'py>(
        &self,
        pixels: Input,
        batch: usize,
        args: EncodeArgs,
        py: Python<'py>,
    ) -> PyResult<Output<'py>> {
        self.compute(py, move |net| net.vae()?.encode(&array(pixels)?, batch, args.encoding()?))
    }

    fn decode<'py>(
        &self,
        latents: Input,
        batch: usize,
        args: DecodeArgs,
        py: Python<'py>,
    ) -> PyResult<Output<'py>> {
        self.compute(py, move |net| net.vae()?.decode(array(latents)?, batch, &args.decoding()?))
    }

    fn encode_files(&self, files: Files, args: EncodeArgs, py: Python) -> PyResult<[usize; 3]> {
        self.call(py, move |net| {
            let vae = net.vae()?.clone().channels_last(files.channels_last);
            vae.encode_files(&files.source, &files.destination, args.encoding()?, files.folder())
                .map(counts)
        })
    }

    fn decode_files(&self, files: Files, args: DecodeArgs, py: Python) -> PyResult<[usize; 3]> {
        self.call(py, move |net| {
            let vae = net.vae()?.clone().channels_last(files.channels_last);
            vae.any_vae(args.any_vae)
                .decode_files(&files.source, &files.destination, &args.decoding()?, files.folder())
                .map(counts)
        })
    }

    fn roundtrip(
        &self,
        source: PathBuf,
        destination: Option<PathBuf>,
        force: bool,
        channels_last: bool,
        py: Python,
    ) -> PyResult<Psnr> {
        self.call(py, move |net| {
            let vae = net.vae()?.clone().channels_last(channels_last);
            let fidelity = vae.roundtrip(&source, destination.as_deref(), force)?;
            let each = fidelity.pictures.iter();
            let each = each.map(|it| (it.file.clone().into_os_string(), it.index, it.psnr()));
            Ok((fidelity.psnr(), fidelity.pooled_psnr(), each.collect(), fidelity.failed))
        })
    }

    /// Runs what `DatasetJob.task` gave, perhaps in another process.
    fn write_shard(&self, task: String, py: Python) -> PyResult<()> {
        self.call(py, move |net| {
            let task: ShardTask = serde_json::from_str(&task).map_err(std::io::Error::from)?;
            task.run(net.vae()?)
        })
    }

    fn predict<'py>(
        &self,
        noisy: Input,
        times: Vec<f32>,
        labels: Vec<usize>,
        py: Python<'py>,
    ) -> PyResult<Output<'py>> {
        self.compute(py, move |net| net.denoiser()?.predict(&array(noisy)?, &times, &labels))
    }

    fn sample<'py>(
        &self,
        args: SampleArgs,
        vae: Option<&Model>,
        py: Python<'py>,
    ) -> PyResult<Output<'py>> {
        // The VAE has a flag of its own, which an interrupted call of its own may have left raised.
        let vae = vae.inspect(|vae| vae.stop.store(false, Relaxed)).map(|vae| vae.net.clone());
        self.compute(py, move |net| {
            let mut unet = net.denoiser()?.clone();
            let mut sampling = Sampling::default();
            if let Some(vae) = vae {
                let vae = vae.vae()?.clone().any_vae(args.any_vae);
                unet = unet.with_vae(vae, normalize(&args.normalize)?)?;
            }
            sampling.count = args.count;
            sampling.guidance = args.guidance;
            sampling.steps = args.steps;
            sampling.seed = args.seed;
            for class in args.classes {
                sampling.classes.push(match class {
                    Class::Label(label) => label,
                    Class::Name(name) => unet.model().class(&name)?,
                });
            }
            sampling.sampler = args.sampler.map(|name| name.parse()).transpose()?;
            sampling.noise = args.noise.map(array).transpose()?;
            unet.sample(&sampling)
        })
    }
}
