//! Runs either VAE. The image VAE is the case that carries nothing from one frame to the next.

mod clip;

use std::fmt;

use splashdown_checkpoint::Checkpoint;
use splashdown_kernels::{Array, Reuse, Shape};
use splashdown_mapping::VaeConfig;
use splashdown_mapping::flax_vae;

pub use self::clip::Clip;
use crate::{
    Error, Kind, LatentScale, Normalization, Options, Result, Settings,
    config::{Config, refusal},
    detect,
    error::require,
    nets::{self, Half, VaeNet, VaeSizes},
    runtime::{Runtime, check_finite, check_shape},
    weights::Leaves,
};

/// Turns pixels into latents and back: the image VAE or the video VAE.
///
/// To the image VAE, the pictures of an [`Array`] are a batch. To the video VAE they are the frames
/// of one clip, so in `T, C, H, W` order.
pub struct Vae {
    net: Box<dyn VaeNet>,
    runtime: Runtime,
    leaves: Leaves,
    /// What `config.json` says about the latents, or why it says nothing usable. Raw latents need
    /// no scale, so the reason is only reported when the scale is asked for.
    latent_scale: std::result::Result<LatentScale, String>,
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
        let leaves = Leaves::find(
            &checkpoint.with_leaves(flax_vae(std::sync::Arc::new(checkpoint.clone()))?)?,
            kind,
        )?;
        let found = VaeConfig::find(checkpoint, &leaves.prefix);
        let found = found.map_err(|error| refusal(checkpoint, error))?;
        let as_config =
            |found: &VaeConfig| Config::new(checkpoint, &found.file, found.options.clone());
        let net = nets::load_vae(&leaves, found.as_ref().map(as_config), &settings)?;

        let channels = net.sizes().latent_channels;
        let latent_scale = match &found {
            Some(found) => (found.check_describes(family, channels))
                .map_err(|error| refusal(checkpoint, error))
                .and_then(|()| LatentScale::from_config(as_config(found), family, channels)),
            None => Err(leaves.error("no config.json beside it gives the scale of its latents")),
        };
        let latent_scale = latent_scale.map_err(|error| error.to_string());
        let once = options.once && kind == Kind::ImageVae;
        let reuse = if once { Reuse::Nothing } else { Reuse::Weights };
        Ok(Self {
            net,
            runtime: Runtime::new(leaves.clone(), reuse, options)?,
            leaves,
            latent_scale,
        })
    }

    /// The shift and scale that diffusers' `config.json` beside the checkpoint gives the latents.
    /// Fails if there is no such file, or if it does not describe this model.
    pub fn latent_scale(&self) -> Result<LatentScale> {
        self.latent_scale.clone().map_err(Error::Model)
    }

    /// Sixteen hexadecimal digits that stand for the weights and the settings, whatever format and
    /// naming they are stored in. It reads every weight.
    pub fn fingerprint(&self) -> Result<String> {
        self.leaves.fingerprint(&self.net.settings())
    }

    /// [`Kind::ImageVae`] or [`Kind::VideoVae`].
    pub fn kind(&self) -> Kind {
        self.leaves.kind
    }

    /// Pixels along a side for each position of a latent: 8 in the published models.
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

    /// Channels in a latent: 16 for FLUX, SD3 and Wan 2.1, and 4 for SD and SDXL.
    pub fn latent_channels(&self) -> usize {
        self.net.sizes().latent_channels
    }

    /// Fails if this model's latents cannot be those of the normalisation's pipeline.
    pub fn check_normalization(&self, normalization: Normalization) -> Result<()> {
        let (kind, wanted, found) = (self.kind(), normalization.channels(), self.latent_channels());
        require!(
            (normalization == Normalization::Wan) == (kind == Kind::VideoVae),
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
        let (clip, frames) = (self.encoder(shape)?, shape.pictures);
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
        self.whole(clip, pixels, latents)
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
        self.whole(clip, latents, pixels)
    }

    /// Begins to [`encode`](Self::encode) a few frames at a time, in memory that does not grow with
    /// their number. `shape` is that of the whole clip. Its length is only used to tell now whether
    /// memory will do, so any large number may stand for an unknown one.
    pub fn encoder(&self, shape: Shape) -> Result<Clip<'_>> {
        check_shape("pixels", shape, self.pixel_channels(), self.scale())?;
        Clip::begin(self, Half::Encoder, shape, self.time_scale())
    }

    /// Begins to [`decode`](Self::decode) latents of this shape, as for [`encoder`](Self::encoder).
    pub fn decoder(&self, shape: Shape) -> Result<Clip<'_>> {
        check_shape("latents", shape, self.latent_channels(), 1)?;
        Clip::begin(self, Half::Decoder, shape, 1)
    }

    /// The time spent in each operator since the last call, if [`Options::profile`] was set.
    pub fn profile(&self) -> Option<String> {
        self.runtime.backend.profile()
    }

    /// Pushes all of `input` through `clip`, which yields an array of the shape `result`.
    fn whole(&self, mut clip: Clip, input: &Array, result: Shape) -> Result<Array> {
        check_finite(clip.half.input(), input.values())?;
        let (mut values, mut frames) = (self.runtime.room_for(result)?, input.pictures());
        while frames.len() > 0 {
            let chunk = Shape { pictures: clip.frames_wanted(), ..input.shape() };
            let next: Vec<_> = frames.by_ref().take(chunk.pictures).collect();
            values.extend(clip.push(&Array::new(chunk, next.concat())?)?.values());
        }
        Ok(Array::new(result, values)?)
    }
}

impl fmt::Debug for Vae {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        (f.debug_struct("Vae").field("kind", &self.kind()).field("sizes", &self.net.sizes()))
            .finish_non_exhaustive()
    }
}
