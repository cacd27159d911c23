//! Runs either VAE. The image VAE is treated as a video VAE with no state between frames.

mod clip;
mod export;
pub(crate) mod posterior;

use std::{fmt, sync::Arc};

use splashdown_checkpoint::Checkpoint;
use splashdown_kernels::{Array, Graph, Reuse, Shape, Tensor, Weights};
use splashdown_mapping::{VaeConfig, flax_vae};

pub use self::{clip::Clip, posterior::Posterior};
use crate::{
    EncoderDigest, Error, Kind, LatentScale, Normalization, Options, Result, Settings,
    config::{Config, model_error},
    detect,
    digest::Samples,
    error::require,
    nets::{self, Derived, Half, History, VaeNet, VaeSizes, patches},
    runtime::{Runtime, check_finite, check_shape},
    weights::Leaves,
};

/// What FLUX.2 adds to the variance of its latents, unless `config.json` says otherwise.
const BATCH_NORM_EPSILON: f32 = 1e-4;

/// Turns pixels into latents and back: the image VAE or the video VAE.
///
/// To the image VAE, the pictures of an [`Array`] are a batch. To the video VAE they are the frames
/// of one clip, so in `T, C, H, W` order.
pub struct Vae {
    net: Arc<dyn VaeNet>,
    runtime: Runtime,
    leaves: Leaves,
    samples: Samples,
    /// For the encoder and for the decoder, the bytes that are held elsewhere while it runs.
    beside: [usize; 2],
    /// What `config.json` says about the latents, or why it says nothing usable. Raw latents need
    /// no scale, so the reason is only reported when the scale is asked for.
    latent_scale: std::result::Result<LatentScale, String>,
    is_for_stills: bool,
}

impl Vae {
    /// Checks every leaf's name and shape. Weights are read when they are first needed, so decoding
    /// never reads the encoder's.
    pub fn load(checkpoint: &Checkpoint, options: &Options) -> Result<Self> {
        let refuse = |cause| Err(Error::Model(format!("{}: {cause}", checkpoint.info().location)));
        let Some(kind) = detect(checkpoint) else {
            return refuse("its leaves are not those of either VAE".into());
        };
        let Some(family) = kind.vae_family() else {
            return refuse(format!("this is the {kind}, not a VAE"));
        };
        options.settings.check_for(kind)?;
        let settings = Settings::beside(checkpoint)?.overridden_by(&options.settings);
        let leaves =
            Leaves::find(&checkpoint.with_leaves(flax_vae(Arc::new(checkpoint.clone()))?)?, kind)?;
        let found = VaeConfig::find(checkpoint, &leaves.prefix);
        let found = found.map_err(|error| model_error(checkpoint, error))?;
        let as_config =
            |found: &VaeConfig| Config::new(checkpoint, &found.file, found.options.clone());
        let net = nets::load_vae(&leaves, found.as_ref().map(as_config), &settings)?;

        let channels = net.sizes().latent_channels;
        let statistics = net.statistics();
        let described = found.as_ref().map(|found| {
            let checked = found.check_describes(family, channels, statistics.is_some());
            checked.map(|()| as_config(found)).map_err(|error| model_error(checkpoint, error))
        });
        let latent_scale = described.transpose().and_then(|config| match (statistics, config) {
            (Some(names), config) => batch_norm(&leaves, names, config),
            (None, Some(config)) => LatentScale::from_config(config, family, channels),
            // All video VAE pipelines with this many channels use the same normalisation.
            (None, None) if kind == Kind::VideoVae && channels == 16 => {
                Ok(Normalization::Wan.into())
            }
            (None, None) if kind == Kind::VideoVae && channels == 48 => {
                Ok(Normalization::Wan22.into())
            }
            (None, None) => {
                Err(leaves.error("no config.json beside it gives the scale of its latents"))
            }
        });
        let once = options.once && kind == Kind::ImageVae;
        let reuse = if once { Reuse::Nothing } else { Reuse::Weights };
        let samples = Samples::default();
        let weights = Derived {
            leaves: leaves.clone(),
            fixed: net.fixed_kernels(),
            samples: samples.clone(),
        };
        let is_qwen = found.is_some_and(|found| found.class() == Some("AutoencoderKLQwenImage"));
        Ok(Self {
            net: net.into(),
            runtime: Runtime::new(weights, reuse, options)?,
            leaves,
            samples,
            beside: [0; 2],
            latent_scale: latent_scale.map_err(|error| error.to_string()),
            is_for_stills: kind == Kind::ImageVae || is_qwen,
        })
    }

    /// The shift and scale of the latents: the statistics among FLUX.2's weights, or else what
    /// diffusers' `config.json` beside the checkpoint gives. Without that file the video VAE has
    /// Wan's, and the image VAE fails. So does a file that does not describe this model.
    pub fn latent_scale(&self) -> Result<LatentScale> {
        self.latent_scale.clone().map_err(Error::Model)
    }

    /// Whether the model is meant for still pictures. Qwen-Image's is, although it is a video VAE.
    pub fn is_for_stills(&self) -> bool {
        self.is_for_stills
    }

    /// Whether the model's pipeline turns each 2x2 patch of latents into channels, as FLUX.2 does.
    #[doc(hidden)]
    pub fn has_square_latents(&self) -> bool {
        self.net.statistics().is_some()
    }

    /// A hash of the weights and the settings in sixteen hexadecimal digits, which is the same for
    /// every format and naming. It reads every weight.
    pub fn fingerprint(&self) -> Result<String> {
        self.leaves.fingerprint(&self.net.settings())
    }

    /// A digest of the encoder alone, since only the encoder decides what latents mean. It costs
    /// least once something has been encoded.
    pub fn encoder_digest(&self) -> Result<EncoderDigest> {
        let weights = self.net.weights_of(Half::Encoder);
        EncoderDigest::of(&weights, &self.leaves, &self.samples, &self.net.settings())
    }

    /// [`Kind::ImageVae`] or [`Kind::VideoVae`].
    pub fn kind(&self) -> Kind {
        self.leaves.kind
    }

    /// Pixels along a side for each position of a latent: 16 in Wan 2.2, and 8 in the others.
    pub fn scale(&self) -> usize {
        self.net.sizes().scale
    }

    /// Frames for each latent frame after the first: 4 in Wan 2.1, and 1 in the image VAE.
    pub fn time_scale(&self) -> usize {
        self.net.sizes().time_scale
    }

    /// Channels in a picture.
    pub fn pixel_channels(&self) -> usize {
        self.net.sizes().pixel_channels
    }

    /// Channels in a latent: from 4 in SD and SDXL to 48 in Wan 2.2.
    pub fn latent_channels(&self) -> usize {
        self.net.sizes().latent_channels
    }

    /// Fails if this model's latents cannot be those of the normalisation's pipeline.
    pub fn check_normalization(&self, normalization: Normalization) -> Result<()> {
        let kind = self.kind();
        let wanted = normalization.channels();
        let found = self.latent_channels();
        require!(
            matches!(normalization, Normalization::Wan | Normalization::Wan22)
                == (kind == Kind::VideoVae),
            "the {normalization} normalisation is not for the {kind}"
        );
        require!(
            wanted == found,
            "{normalization} latents have {wanted} channels, and this model's have {found}"
        );
        Ok(())
    }

    /// The raw posterior mean of pixels in [-1, 1]. Their sides must be multiples of the scale, and
    /// their number one more than a multiple of the time scale.
    pub fn encode(&self, pixels: &Array) -> Result<Array> {
        let (shape, VaeSizes { scale, time_scale, .. }) = (pixels.shape(), self.net.sizes());
        let clip = self.encoder(shape)?;
        let frames = shape.pictures;
        require!(
            (frames - 1).is_multiple_of(time_scale),
            "a clip must have {time_scale}k + 1 frames, and this has {frames}"
        );
        let latents = Shape {
            pictures: 1 + (frames - 1) / time_scale,
            channels: self.latent_channels(),
            height: shape.height / scale,
            width: shape.width / scale,
        };
        self.run_whole_clip(clip, pixels, latents)
    }

    /// The posterior's [moments](Posterior::Moments) for a batch of pictures, all in one pass. To the
    /// video VAE, each is a clip of one frame.
    #[doc(hidden)]
    pub fn moments_of_stills(&self, pixels: &Array) -> Result<Array> {
        let graph = self.graph_of_stills(pixels.shape())?;
        check_finite("pixels", pixels.values())?;
        let outputs =
            self.runtime.backend.run(&graph, vec![self.upload(Half::Encoder, pixels)?])?;
        self.download(Half::Encoder, &outputs[0])
    }

    /// Fails if [`moments_of_stills`](Self::moments_of_stills) would refuse this shape.
    #[doc(hidden)]
    pub fn check_stills(&self, shape: Shape) -> Result<()> {
        Ok(self.runtime.backend.check(&self.graph_of_stills(shape)?)?)
    }

    fn graph_of_stills(&self, shape: Shape) -> Result<Graph> {
        check_shape("pixels", shape, self.pixel_channels(), self.scale())?;
        Ok(self.net.next_graph(Half::Encoder, shape, &mut History::of_stills()))
    }

    /// The pixels for raw latents. The image VAE does not clamp them, so they may stray a little
    /// outside [-1, 1].
    pub fn decode(&self, latents: &Array) -> Result<Array> {
        let (shape, VaeSizes { scale, time_scale, .. }) = (latents.shape(), self.net.sizes());
        let clip = self.decoder(shape)?;
        let pixels = Shape {
            pictures: 1 + (shape.pictures - 1) * time_scale,
            channels: self.pixel_channels(),
            height: shape.height * scale,
            width: shape.width * scale,
        };
        self.run_whole_clip(clip, latents, pixels)
    }

    /// Begins to [`encode`](Self::encode) a few frames at a time, in memory that does not grow with
    /// their number. `shape` is that of the whole clip. Its length is only used to tell now whether
    /// memory will do, so any large number may stand for an unknown one. A video's latents differ from
    /// `encode`'s in the last bits, since that works on twice as many frames at a time.
    pub fn encoder(&self, shape: Shape) -> Result<Clip<'_>> {
        check_shape("pixels", shape, self.pixel_channels(), self.scale())?;
        Clip::begin(self, Half::Encoder, shape, self.time_scale())
    }

    /// Begins to [`decode`](Self::decode) latents of this shape, as for [`encoder`](Self::encoder).
    pub fn decoder(&self, shape: Shape) -> Result<Clip<'_>> {
        check_shape("latents", shape, self.latent_channels(), 1)?;
        Clip::begin(self, Half::Decoder, shape, 1)
    }

    /// This model with memory reserved for streaming pixels of `shape` through both halves at once.
    /// Fails, saying how much that needs, if there is too little.
    #[doc(hidden)]
    pub fn with_halves_together(&self, shape: Shape) -> Result<Self> {
        let VaeSizes { scale, time_scale, latent_channels: channels, .. } = self.net.sizes();
        check_shape("pixels", shape, self.pixel_channels(), scale)?;
        let pictures = 1 + shape.pictures.saturating_sub(1) / time_scale;
        let latents =
            Shape { pictures, channels, height: shape.height / scale, width: shape.width / scale };
        let halves = |vae: &Vae| {
            [(Half::Decoder, latents, 1), (Half::Encoder, shape, time_scale)]
                .map(|(half, shape, chunk_len)| clip::first_graphs(vae, half, shape, chunk_len))
        };
        // While one half runs, the other holds two copies of a pair of chunks.
        let frames = 4
            * time_scale.min(shape.pictures)
            * shape.channels
            * shape.height
            * shape.width
            * size_of::<f32>();
        let beside =
            halves(self).map(|(_, held)| held.saturating_add(frames).min(isize::MAX as usize / 2));
        let vae = Self {
            net: self.net.clone(),
            runtime: self.runtime.clone(),
            leaves: self.leaves.clone(),
            samples: self.samples.clone(),
            latent_scale: self.latent_scale.clone(),
            beside,
            ..*self
        };
        let graphs: Vec<_> = halves(&vae).into_iter().flat_map(|(graphs, _)| graphs).collect();
        clip::check_all(&vae, &graphs)?;
        Ok(vae)
    }

    /// The time spent in each operator since the last call, if [`Options::profile`] was set.
    pub fn profile(&self) -> Option<String> {
        self.runtime.backend.profile()
    }

    /// Uploads the input of a half, after turning patches of pixels into channels.
    fn upload(&self, half: Half, input: &Array) -> Result<Tensor> {
        Ok(match (half, self.net.sizes().patch) {
            (Half::Encoder, side @ 2..) => {
                self.runtime.backend.upload(&patches::from_pixels(input, side))?
            }
            _ => self.runtime.backend.upload(input)?,
        })
    }

    /// Downloads the output of a half, as moments or as pixels.
    fn download(&self, half: Half, output: &Tensor) -> Result<Array> {
        let output = self.runtime.download(output)?;
        Ok(match (half, self.net.sizes().patch) {
            (Half::Encoder, _) => posterior::moments(output),
            (Half::Decoder, side @ 2..) => patches::to_pixels(&output, side),
            (Half::Decoder, _) => output,
        })
    }

    /// Pushes all of `input` through `clip`, which yields an array of the shape `result`.
    fn run_whole_clip(&self, clip: Clip, input: &Array, result: Shape) -> Result<Array> {
        let mut clip = clip.batched();
        check_finite(clip.half.input(), input.values())?;
        let mut values = self.runtime.allocate_result(result)?;
        let mut frames = input.pictures();
        while frames.len() > 0 {
            let chunk = Shape { pictures: clip.frames_wanted(), ..input.shape() };
            let next: Vec<_> = frames.by_ref().take(chunk.pictures).collect();
            values.extend(clip.push(&Array::new(chunk, next.concat())?)?.values());
        }
        Ok(Array::new(result, values)?)
    }
}

/// The shift and scale in the leaves with these `names`, which are a mean and a variance.
fn batch_norm(leaves: &Leaves, names: [&str; 2], config: Option<Config>) -> Result<LatentScale> {
    let epsilon = config.map(|mut config| config.take("batch_norm_eps", BATCH_NORM_EPSILON));
    let (mean, variance) = (leaves.read(names[0])?, leaves.read(names[1])?);
    let epsilon = epsilon.transpose()?.unwrap_or(BATCH_NORM_EPSILON);
    LatentScale::from_statistics(&mean, &variance, epsilon).map_err(|cause| leaves.error(cause))
}

impl fmt::Debug for Vae {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        (f.debug_struct("Vae").field("kind", &self.kind()).field("sizes", &self.net.sizes()))
            .finish_non_exhaustive()
    }
}
