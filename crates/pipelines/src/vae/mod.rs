//! Either VAE, as a stage that frames stream through.

mod decode;
mod decode_record;
mod encode;
mod export;
mod normalize;
mod roundtrip;

use std::{
    path::Path,
    sync::{Arc, OnceLock},
};

use splashdown_base::options::ANY_VAE;
use splashdown_base::{Unit, context};
use splashdown_checkpoint::Checkpoint;
use splashdown_models::{
    self as models, Array, Clip, EncoderDigest, Kind, Options, Posterior, Shape, Vae,
};
use splashdown_storage::Location;

pub(crate) use self::normalize::Scaling;
pub use self::roundtrip::{Fidelity, Measured};
pub use self::{decode::Decoding, encode::Encoding, export::ForeignBackend, normalize::Normalize};
use crate::error::{At, Result, ensure};
use crate::media::{Extent, Format, Stream, arrays::InputSpec, files, pixels};
use crate::opening::warn_of_hardware;

/// A VAE that pads and normalises, and streams files through itself a few frames at a time.
/// Clones share the model.
#[derive(Clone, Debug)]
pub struct VaePipeline {
    model: Arc<Vae>,
    checkpoint: Checkpoint,
    options: Options,
    fingerprint: Arc<OnceLock<String>>,
    encoder_digest: Arc<OnceLock<EncoderDigest>>,
    any_vae: bool,
    channels_last: bool,
    single_frames: bool,
    foreign: Option<ForeignBackend>,
}

/// How a job writes its output, which may be a file for each file of a folder.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct FolderOptions<'a> {
    /// The outputs' extension, or `frames` for folders of pictures. By default it is `npy` for
    /// latents, `png` for pictures and `frames` for clips.
    pub format: Option<&'a str>,
    /// Whether outputs that are there already are replaced. Otherwise a folder job keeps its own,
    /// and any other is refused.
    pub force: bool,
}

impl<'a> FolderOptions<'a> {
    /// Options with this `format` and `force`.
    pub fn new(format: Option<&'a str>, force: bool) -> Self {
        Self { format, force }
    }
}

impl VaePipeline {
    /// Loads the model as [`Vae::load`] does.
    pub fn load(checkpoint: &Checkpoint, options: &Options) -> Result<Self> {
        warn_of_hardware(options);
        let model = Vae::load(checkpoint, options)?;
        Ok(Self {
            single_frames: model.is_for_stills(),
            model: model.into(),
            checkpoint: checkpoint.clone(),
            options: options.clone(),
            fingerprint: Arc::default(),
            encoder_digest: Arc::default(),
            any_vae: false,
            channels_last: false,
            foreign: None,
        })
    }

    /// Sets whether the array files that it reads and writes have the channels as their last axis.
    pub fn channels_last(self, channels_last: bool) -> Self {
        Self { channels_last, ..self }
    }

    /// With `true`, the video VAE takes each picture and each frame of a file as a clip by itself.
    /// Qwen-Image's does so anyway, if a `config.json` tells it from Wan's.
    pub fn single_frames(self, single_frames: bool) -> Self {
        Self { single_frames: single_frames || self.model.is_for_stills(), ..self }
    }

    /// With `true`, latents are decoded even if their note names another encoder.
    pub fn any_vae(self, any_vae: bool) -> Self {
        Self { any_vae, ..self }
    }

    /// The underlying model, which works on arrays.
    pub fn model(&self) -> &Vae {
        &self.model
    }

    /// For a single picture, reloads the image VAE to drop each weight after use, which saves
    /// memory. A model that others share keeps its weights for them, unless memory is limited.
    fn low_memory_for(mut self, frames: Extent) -> Result<Self> {
        let is_limited = self.options.max_memory.is_some() || context::memory().limit().is_some();
        let is_shared = Arc::strong_count(&self.model) > 1;
        if self.is_video() || frames.total() > 1 || (is_shared && !is_limited) {
            return Ok(self);
        }
        self.options.once = true;
        Ok(Self { model: Vae::load(&self.checkpoint, &self.options)?.into(), ..self })
    }

    /// Where the model can be opened again, from any working folder.
    pub(crate) fn location(&self) -> String {
        let location = &self.checkpoint.info().location;
        let whole = std::path::absolute(location).ok().filter(|_| !Location::is_url(location));
        whole.map_or_else(|| location.clone(), |path| path.display().to_string())
    }

    pub(crate) fn options(&self) -> &Options {
        &self.options
    }

    /// The model's fingerprint, which is worked out once since that reads every weight.
    pub(crate) fn fingerprint(&self) -> Result<String> {
        cached(&self.fingerprint, || self.model.fingerprint())
    }

    pub(crate) fn encoder_digest(&self) -> Result<EncoderDigest> {
        cached(&self.encoder_digest, || self.model.encoder_digest())
    }

    /// Fails if some latents record an `encoder` other than this model's. The first release recorded
    /// only the `fingerprint` of the whole VAE, which must then be the same.
    pub(crate) fn check_encoder(
        &self,
        encoder: Option<&EncoderDigest>,
        fingerprint: Option<&str>,
    ) -> Result<()> {
        let name = &self.checkpoint.info().location;
        match (encoder, fingerprint) {
            _ if self.any_vae => {}
            (Some(encoder), _) => {
                ensure!(
                    self.encoder_digest()?.matches(encoder),
                    "the latents were made by another encoder than that of {name}: give the VAE \
                     that made them, or {ANY_VAE} if the two share their latents"
                );
            }
            (None, Some(fingerprint)) => {
                ensure!(
                    self.fingerprint()? == fingerprint,
                    "the latents were made with other weights than those of {name}: give the VAE \
                     that made them, or {ANY_VAE} if only its decoder differs"
                );
            }
            (None, None) => {}
        }
        Ok(())
    }

    pub(crate) fn scaling(&self, asked: Option<Normalize>) -> Result<Option<Scaling>> {
        asked.map_or(Ok(None), |asked| Scaling::resolve(asked, &self.model))
    }

    pub(crate) fn refuse_model(&self, output: &Path) -> Result<()> {
        files::refuse_inputs(output, [Path::new(&self.checkpoint.info().location)])
    }

    /// The extent of an array that holds `batch` pictures, or the frames of `batch` clips in turn.
    fn extent_of(&self, array: &Array, batch: usize, spec: InputSpec) -> Result<Extent> {
        let (shape, InputSpec { what, channels, .. }) = (array.shape(), spec);
        let found = shape.channels;
        ensure!(
            found == channels,
            "the model takes {what} of {channels} channels, and these have {found}"
        );
        let frames = self.is_video().then(|| shape.pictures / batch.max(1));
        let extent = Extent { batch, frames, ..Extent::pictures(shape) };
        ensure!(extent.total() == shape.pictures, "{shape} is not a batch of {batch}");
        Ok(extent)
    }

    /// Whether the frames of a video, or the pictures of a folder, go through the model as one clip.
    pub(crate) fn takes_clips(&self) -> bool {
        !self.single_frames
    }

    /// Pixels of any form, as this model sees them. An array keeps the clips that its shape gives it.
    pub(crate) fn read_pixels(&self, path: &Path) -> Result<Stream<'static>> {
        let pixels = pixels::read(path, self.pixels())?;
        self.check_axes(pixels.extent).at(path.display())?;
        let is_clip = self.takes_clips() || Format::of(path).is_array();
        Ok(self.group_frames(if is_clip { pixels } else { pixels.into_pictures() }))
    }

    /// With the channels last, a clip that lacks its batch axis has the shape of a batch of pictures.
    fn check_axes(&self, Extent { batch, frames, .. }: Extent) -> Result<()> {
        ensure!(
            !(self.channels_last && self.takes_clips() && frames.is_none() && batch > 1),
            "the array may be one clip or {batch} pictures: save it as N,T,H,W,C"
        );
        Ok(())
    }

    pub(crate) fn is_video(&self) -> bool {
        self.model.kind() == Kind::VideoVae
    }

    fn pixels(&self) -> InputSpec {
        InputSpec {
            what: "pixels",
            channels: self.model.pixel_channels(),
            is_video: self.is_video(),
            channels_last: self.channels_last,
        }
    }

    fn latents(&self) -> InputSpec {
        InputSpec { what: "latents", channels: self.model.latent_channels(), ..self.pixels() }
    }

    /// The smallest latents that cover these pixels.
    fn latents_for(&self, pixels: Extent) -> Extent {
        let side = self.model.scale();
        let time = self.model.time_scale();
        Extent {
            frames: pixels.frames.map(|frames| 1 + (frames - 1).div_ceil(time)),
            channels: self.latents().channels,
            height: pixels.height.div_ceil(side),
            width: pixels.width.div_ceil(side),
            ..pixels
        }
    }

    pub(crate) fn pixels_for(&self, latents: Extent) -> Extent {
        let side = self.model.scale();
        let time = self.model.time_scale();
        Extent {
            frames: latents.frames.map(|frames| 1 + (frames - 1) * time),
            channels: self.pixels().channels,
            height: latents.height * side,
            width: latents.width * side,
            ..latents
        }
    }

    /// Groups the frames as clips for the video VAE, or as single pictures for the image VAE.
    pub(crate) fn group_frames<'a>(&self, frames: Stream<'a>) -> Stream<'a> {
        if self.is_video() { frames.into_clips() } else { frames.into_pictures() }
    }

    /// Pads the pixels as far as the model needs, and encodes them.
    pub(crate) fn encode_stream<'a>(
        &'a self,
        pixels: Stream<'a>,
        posterior: Posterior,
        seed: u64,
    ) -> Result<Stream<'a>> {
        let mut extent = self.latents_for(pixels.extent);
        let padded = pixels.refit(self.pixels_for(extent));
        if posterior == Posterior::Moments {
            extent.channels *= 2;
        }
        clip_by_clip(padded, extent, move |shape| {
            Ok(self.model.encoder(shape)?.posterior(posterior, seed))
        })
    }

    /// Decodes as much of the latents as `trimmed` calls for.
    pub(crate) fn decode_stream<'a>(
        &'a self,
        latents: Stream<'a>,
        trimmed: Extent,
        unclamped: bool,
    ) -> Result<Stream<'a>> {
        let needed = Extent { frames: self.latents_for(trimmed).frames, ..latents.extent };
        let latents = latents.refit(needed);
        let extent = self.pixels_for(needed);
        let begin = move |shape| {
            self.model.decoder(shape).map(|clip| if unclamped { clip.unclamped() } else { clip })
        };
        Ok(clip_by_clip(latents, extent, begin)?.refit(trimmed))
    }
}

fn cached<T: Clone>(cell: &OnceLock<T>, compute: impl FnOnce() -> models::Result<T>) -> Result<T> {
    let value = cell.get().cloned().map_or_else(compute, Ok)?;
    Ok(cell.get_or_init(|| value).clone())
}

/// Runs each clip through a half of the model. The first clip is begun at once,
/// so that a size that cannot fit is refused before any work.
fn clip_by_clip<'a>(
    mut input: Stream<'a>,
    extent: Extent,
    begin: impl Fn(Shape) -> models::Result<Clip<'a>> + 'a,
) -> Result<Stream<'a>> {
    // To the image VAE, all the pictures are one clip.
    let shape = input.extent.shape(input.extent.frames.unwrap_or(input.extent.batch));
    let rate = input.rate;
    let mut clip = begin(shape)?.batched();
    let mut left = shape.pictures;
    let next = move || {
        if left == 0 {
            clip = begin(shape)?.batched();
            left = shape.pictures;
        }
        left -= clip.frames_wanted();
        Ok(clip.push(&input.take(clip.frames_wanted())?)?)
    };
    Ok(Stream::in_chunks(extent, next).at_rate(rate))
}

/// Reports progress as each frame is read from the stream.
fn with_progress<'a>(label: &str, frames: Stream<'a>) -> Stream<'a> {
    let progress = context::start(label, Unit::Steps);
    let extent = frames.extent;
    let mut done = 0;
    progress.set(done, extent.total() as u64);
    frames.map(extent, move |frame| {
        done += 1;
        progress.set(done, extent.total() as u64);
        Ok(frame)
    })
}
