//! Either VAE, as a stage that frames stream through.

use anyhow::Result;
use splashdown_checkpoint::{Checkpoint, ErrorKind, download};
use splashdown_models::{self as models, Clip, Kind, Normalization, Shape};

use super::flags::{self, Running, SettingFlags};
use crate::media::{Extent, Stream, arrays::Wanted};
use crate::progress;
use crate::selection::Selection;

#[derive(clap::Args)]
#[command(mut_arg("groups", |groups| groups.help(
    "Groups in the image VAE's group norms [default: 32, or what config.json says]"
)))]
pub struct VaeFlags {
    #[command(flatten)]
    running: Running,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    settings: SettingFlags<true>,
}

pub struct Vae(models::Vae);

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

    pub fn load(&self, checkpoint: &Checkpoint) -> Result<Vae> {
        Ok(Vae(models::Vae::load(checkpoint, &self.running.options(&self.settings.0))?))
    }

    /// `vae`, or one that takes less memory if `frames` will be all that it ever sees.
    pub fn only_for(&self, frames: &Stream, checkpoint: &Checkpoint, vae: Vae) -> Result<Vae> {
        if vae.is_video() || frames.extent.total() > 1 {
            return Ok(vae);
        }
        let mut options = self.running.options(&self.settings.0);
        options.once = true;
        Ok(Vae(models::Vae::load(checkpoint, &options)?))
    }
}

impl Vae {
    pub fn is_video(&self) -> bool {
        self.0.kind() == Kind::VideoVae
    }

    pub fn pixels(&self) -> Wanted {
        Wanted { what: "pixels", channels: self.0.pixel_channels(), is_video: self.is_video() }
    }

    pub fn latents(&self) -> Wanted {
        Wanted { what: "latents", channels: self.0.latent_channels(), is_video: self.is_video() }
    }

    /// The smallest latents that cover these pixels.
    pub fn latents_for(&self, pixels: Extent) -> Extent {
        let (side, time) = (self.0.scale(), self.0.time_scale());
        Extent {
            frames: pixels.frames.map(|frames| 1 + (frames - 1).div_ceil(time)),
            channels: self.latents().channels,
            height: pixels.height.div_ceil(side),
            width: pixels.width.div_ceil(side),
            ..pixels
        }
    }

    pub fn pixels_for(&self, latents: Extent) -> Extent {
        let (side, time) = (self.0.scale(), self.0.time_scale());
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

    pub fn check(&self, normalization: Option<Normalization>) -> Result<()> {
        Ok(normalization.map_or(Ok(()), |named| self.0.check_normalization(named))?)
    }

    /// Pads the pixels as far as the model needs, and encodes them.
    pub fn encode<'a>(&'a self, pixels: Stream<'a>) -> Result<Stream<'a>> {
        let extent = self.latents_for(pixels.extent);
        clip_by_clip(pixels.refit(self.pixels_for(extent)), extent, |shape| self.0.encoder(shape))
    }

    /// Decodes as much of the latents as `trimmed` calls for.
    pub fn decode<'a>(&'a self, latents: Stream<'a>, trimmed: Extent) -> Result<Stream<'a>> {
        let needed = Extent { frames: self.latents_for(trimmed).frames, ..latents.extent };
        let (latents, extent) = (latents.refit(needed), self.pixels_for(needed));
        Ok(clip_by_clip(latents, extent, |shape| self.0.decoder(shape))?.refit(trimmed))
    }

    pub fn print_profile(&self) {
        flags::print_profile(self.0.profile());
    }
}

/// The first clip is begun at once, so that a size that cannot fit is refused before any work.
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

/// The same frames, with a bar that counts them.
pub fn with_progress<'a>(label: &str, frames: Stream<'a>) -> Stream<'a> {
    let (bar, extent) = (progress::steps(label, frames.extent.total() as u64), frames.extent);
    bar.tick();
    frames.map(extent, move |frame| {
        bar.inc(1);
        Ok(frame)
    })
}
