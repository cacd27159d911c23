//! Either VAE, as a stage that frames stream through.

mod decode;
mod decode_record;
mod encode;
mod normalize;
mod roundtrip;

use std::path::Path;

use splashdown_checkpoint::Checkpoint;
use splashdown_models::{self as models, Array, Clip, Kind, Options, Shape, Vae};

use self::normalize::Scaling;
pub use self::{decode::Decoding, normalize::Normalize};
use crate::error::{Result, ensure};
use crate::media::{Extent, Stream, arrays::InputSpec, files};
use crate::observer::{Observer, Unit};
use crate::opening::warn_of_hardware;

/// A VAE that pads and normalises, and streams files through itself a few frames at a time.
#[derive(Debug)]
pub struct VaePipeline {
    model: Vae,
    checkpoint: Checkpoint,
    options: Options,
}

/// How a job turns each file of a folder into a file in another.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct FolderOptions<'a> {
    /// The outputs' extension, or `frames` for folders of pictures. By default it is `npy` for
    /// latents, `png` for pictures and `frames` for clips.
    pub format: Option<&'a str>,
    /// Whether outputs that are there already are done again, instead of being kept.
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
    pub fn load(
        checkpoint: &Checkpoint,
        options: &Options,
        observer: &dyn Observer,
    ) -> Result<Self> {
        warn_of_hardware(options, observer);
        let model = Vae::load(checkpoint, options)?;
        Ok(Self { model, checkpoint: checkpoint.clone(), options: options.clone() })
    }

    /// The model itself.
    pub fn model(&self) -> &Vae {
        &self.model
    }

    /// This pipeline, or one that takes less memory if it will only ever see one picture.
    fn only_for(self, frames: Extent) -> Result<Self> {
        if self.is_video() || frames.total() > 1 {
            return Ok(self);
        }
        let Self { checkpoint, mut options, .. } = self;
        options.once = true;
        Ok(Self { model: Vae::load(&checkpoint, &options)?, checkpoint, options })
    }

    fn scaling(
        &self,
        asked: Option<Normalize>,
        observer: &dyn Observer,
    ) -> Result<Option<Scaling>> {
        asked.map(|asked| Scaling::resolve(asked, &self.model, observer)).transpose()
    }

    fn refuse_model(&self, output: &Path) -> Result<()> {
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

    fn is_video(&self) -> bool {
        self.model.kind() == Kind::VideoVae
    }

    fn pixels(&self) -> InputSpec {
        InputSpec {
            what: "pixels",
            channels: self.model.pixel_channels(),
            is_video: self.is_video(),
        }
    }

    fn latents(&self) -> InputSpec {
        InputSpec {
            what: "latents",
            channels: self.model.latent_channels(),
            is_video: self.is_video(),
        }
    }

    /// The smallest latents that cover these pixels.
    fn latents_for(&self, pixels: Extent) -> Extent {
        let (side, time) = (self.model.scale(), self.model.time_scale());
        Extent {
            frames: pixels.frames.map(|frames| 1 + (frames - 1).div_ceil(time)),
            channels: self.latents().channels,
            height: pixels.height.div_ceil(side),
            width: pixels.width.div_ceil(side),
            ..pixels
        }
    }

    fn pixels_for(&self, latents: Extent) -> Extent {
        let (side, time) = (self.model.scale(), self.model.time_scale());
        Extent {
            frames: latents.frames.map(|frames| 1 + (frames - 1) * time),
            channels: self.pixels().channels,
            height: latents.height * side,
            width: latents.width * side,
            ..latents
        }
    }

    /// The frames as this model sees them: as clips, or each by itself.
    fn suit<'a>(&self, frames: Stream<'a>) -> Stream<'a> {
        if self.is_video() { frames.into_clips() } else { frames.into_pictures() }
    }

    /// Pads the pixels as far as the model needs, and encodes them.
    fn encode_stream<'a>(&'a self, pixels: Stream<'a>) -> Result<Stream<'a>> {
        let extent = self.latents_for(pixels.extent);
        clip_by_clip(pixels.refit(self.pixels_for(extent)), extent, |shape| {
            self.model.encoder(shape)
        })
    }

    /// Decodes as much of the latents as `trimmed` calls for.
    fn decode_stream<'a>(&'a self, latents: Stream<'a>, trimmed: Extent) -> Result<Stream<'a>> {
        let needed = Extent { frames: self.latents_for(trimmed).frames, ..latents.extent };
        let (latents, extent) = (latents.refit(needed), self.pixels_for(needed));
        Ok(clip_by_clip(latents, extent, |shape| self.model.decoder(shape))?.refit(trimmed))
    }
}

/// Runs each clip through a half of the model. The first clip is begun at once,
/// so that a size that cannot fit is refused before any work.
fn clip_by_clip<'a>(
    mut input: Stream<'a>,
    extent: Extent,
    begin: impl Fn(Shape) -> models::Result<Clip<'a>> + 'a,
) -> Result<Stream<'a>> {
    let (shape, rate) = (input.extent.shape(input.extent.length()), input.rate);
    let (mut clip, mut left) = (begin(shape)?, shape.pictures);
    let next = move || {
        if left == 0 {
            (clip, left) = (begin(shape)?, shape.pictures);
        }
        left -= clip.frames_wanted();
        Ok(clip.push(&input.take(clip.frames_wanted())?)?)
    };
    Ok(Stream::in_chunks(extent, next).at_rate(rate))
}

/// The same frames, which the observer counts as they pass.
fn with_progress<'a>(label: &str, frames: Stream<'a>, observer: &dyn Observer) -> Stream<'a> {
    let (progress, extent, mut done) = (observer.start(label, Unit::Steps), frames.extent, 0);
    progress.set(done, extent.total() as u64);
    frames.map(extent, move |frame| {
        done += 1;
        progress.set(done, extent.total() as u64);
        Ok(frame)
    })
}
