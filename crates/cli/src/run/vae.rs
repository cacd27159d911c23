//! Either VAE, as a stage that frames stream through.

use anyhow::{Result, bail};
use splashdown_checkpoint::{Checkpoint, ErrorKind, download};
use splashdown_models::{Clip, ImageVae, Kind, Normalization, Shape, VideoVae, detect};

use super::flags::{self, Running, SettingFlags};
use crate::media::{Extent, Stream, arrays::Wanted};
use crate::progress;
use crate::selection::Selection;

#[derive(clap::Args)]
pub struct VaeFlags {
    #[command(flatten)]
    running: Running,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    settings: SettingFlags<true>,
}

pub enum Vae {
    Image(ImageVae),
    Video(VideoVae),
}

impl VaeFlags {
    /// Of a whole pipeline, only the part called `vae` is opened, or downloaded.
    pub fn open(&self, model: &str) -> Result<Checkpoint> {
        let given = &self.selection;
        let only_vae = Selection { item: Some("vae".into()), ..given.clone() };
        if given.item.is_none() && model.starts_with("hf://") {
            let is_cached = || download(model, &given.options(), &|_, _| false).is_ok();
            match only_vae.open_cached(model) {
                Err(error) if error.kind() == ErrorKind::NoSuchKey || is_cached() => {}
                opened => return Ok(opened?),
            }
        }
        let whole = given.open_cached(model)?;
        let is_pipeline = given.item.is_none() && whole.info().items.iter().any(|it| it == "vae");
        Ok(if is_pipeline { only_vae.open_cached(model)? } else { whole })
    }

    /// With `once`, an image VAE keeps no weights for a second picture.
    pub fn load(&self, checkpoint: &Checkpoint, once: bool) -> Result<Vae> {
        let mut options = self.running.options(&self.settings.0);
        options.once = once;
        let location = &checkpoint.info().location;
        Ok(match detect(checkpoint) {
            Some(Kind::ImageVae) => Vae::Image(ImageVae::load(checkpoint, &options)?),
            Some(Kind::VideoVae) => Vae::Video(VideoVae::load(checkpoint, &options)?),
            Some(other) => bail!("{location}: this is the {other}, not a VAE; `sample` runs it"),
            None => bail!("{location}: its leaves are not those of the image VAE or the video VAE"),
        })
    }

    /// `vae`, or one that takes less memory if `frames` will be all that it ever sees.
    pub fn only_for(&self, frames: &Stream, checkpoint: &Checkpoint, vae: Vae) -> Result<Vae> {
        let once = matches!(vae, Vae::Image(_)) && frames.extent.total() == 1;
        if once { self.load(checkpoint, true) } else { Ok(vae) }
    }
}

impl Vae {
    pub fn is_video(&self) -> bool {
        matches!(self, Self::Video(_))
    }

    pub fn pixels(&self) -> Wanted {
        let channels = match self {
            Self::Image(vae) => vae.pixel_channels(),
            Self::Video(vae) => vae.pixel_channels(),
        };
        Wanted { what: "pixels", channels, is_video: self.is_video() }
    }

    pub fn latents(&self) -> Wanted {
        let channels = match self {
            Self::Image(vae) => vae.latent_channels(),
            Self::Video(vae) => vae.latent_channels(),
        };
        Wanted { what: "latents", channels, is_video: self.is_video() }
    }

    /// Pixels along a side for each position of a latent, and frames for each after its first.
    fn scales(&self) -> [usize; 2] {
        match self {
            Self::Image(vae) => [vae.scale(), 1],
            Self::Video(vae) => [vae.scale(), vae.time_scale()],
        }
    }

    /// The smallest latents that cover these pixels.
    pub fn latents_for(&self, pixels: Extent) -> Extent {
        let [side, time] = self.scales();
        Extent {
            frames: pixels.frames.map(|frames| 1 + (frames - 1).div_ceil(time)),
            channels: self.latents().channels,
            height: pixels.height.div_ceil(side),
            width: pixels.width.div_ceil(side),
            ..pixels
        }
    }

    pub fn pixels_for(&self, latents: Extent) -> Extent {
        let [side, time] = self.scales();
        Extent {
            frames: latents.frames.map(|frames| 1 + (frames - 1) * time),
            channels: self.pixels().channels,
            height: latents.height * side,
            width: latents.width * side,
            ..latents
        }
    }

    /// The frames as this model sees them: as clips, or each by itself.
    pub fn suit<'a>(&self, frames: Stream<'a>) -> Stream<'a> {
        if self.is_video() { frames.into_clips() } else { frames.into_pictures() }
    }

    pub fn check(&self, normalization: Normalization) -> Result<()> {
        let (channels, is_wan) = (self.latents().channels, normalization == Normalization::Wan);
        if is_wan != self.is_video() {
            let kind = if self.is_video() { Kind::VideoVae } else { Kind::ImageVae };
            bail!("the {normalization} normalisation is not for the {kind}");
        }
        if normalization.channels() != channels {
            let wanted = normalization.channels();
            bail!(
                "{normalization} latents have {wanted} channels, and this model's have {channels}"
            );
        }
        Ok(())
    }

    /// Pads the pixels as far as the model needs, and encodes them.
    pub fn encode<'a>(&'a self, pixels: Stream<'a>) -> Result<Stream<'a>> {
        let extent = self.latents_for(pixels.extent);
        let pixels = pixels.refit(self.pixels_for(extent));
        match self {
            Self::Image(vae) => Ok(pixels.map(extent, |frame| Ok(vae.encode(&frame)?))),
            Self::Video(vae) => clip_by_clip(pixels, extent, |shape| vae.encoder(shape)),
        }
    }

    /// Decodes as much of the latents as `trimmed` calls for.
    pub fn decode<'a>(&'a self, latents: Stream<'a>, trimmed: Extent) -> Result<Stream<'a>> {
        let needed = Extent { frames: self.latents_for(trimmed).frames, ..latents.extent };
        let (latents, extent) = (latents.refit(needed), self.pixels_for(needed));
        let pixels = match self {
            Self::Image(vae) => latents.map(extent, |frame| Ok(vae.decode(&frame)?)),
            Self::Video(vae) => clip_by_clip(latents, extent, |shape| vae.decoder(shape))?,
        };
        Ok(pixels.refit(trimmed))
    }

    pub fn print_profile(&self) {
        flags::print_profile(match self {
            Self::Image(vae) => vae.profile(),
            Self::Video(vae) => vae.profile(),
        });
    }
}

/// The first clip is begun at once, so that a size that cannot fit is refused before any work.
fn clip_by_clip<'a>(
    mut input: Stream<'a>,
    extent: Extent,
    begin: impl Fn(Shape) -> splashdown_models::Result<Clip<'a>> + 'a,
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

/// The same frames, with a bar that counts them.
pub fn with_progress<'a>(label: &str, frames: Stream<'a>) -> Stream<'a> {
    let (bar, extent) = (progress::steps(label, frames.extent.total() as u64), frames.extent);
    bar.tick();
    frames.map(extent, move |frame| {
        bar.inc(1);
        Ok(frame)
    })
}
