//! The VAE of Wan 2.1, Wan 2.2 and Qwen-Image, a chunk of frames or two at a time.
//!
//! Where a chunk has been halved in time, two of them fill a tile of Winograd's that is twice as long,
//! and need one transform of each kernel. The other levels hold most of the memory and would gain
//! nothing, so they take the chunks in turn.

mod layers;

use std::fmt;

use splashdown_kernels::{Padding, Value, Window};
use splashdown_mapping::{WanLayer as Layer, WanLevel as Level, WanVaeSizes};

use self::layers::{
    add_averaged, add_repeated, causal, double_frames, halve_frames, middle, point, residual, stage,
};
use super::derived::Shortcut;
use super::{Past, VaeNet, VaeSizes, blocks::MAX_LEVELS, layers::Scope};
use crate::{Result, config::Config, weights::Leaves};

pub struct WanVae {
    sizes: WanVaeSizes,
    patch: usize,
}

impl VaeNet for WanVae {
    fn encode<'g>(&self, root: &Scope<'g>, past: &mut Past<'g, '_>, x: Value<'g>) -> Value<'g> {
        let at = root.at("encoder");
        let sizes = &self.sizes;
        let chunks = chunks_in(x, self.sizes().time_scale, past);
        let halving = sizes.down.iter().position(|level| level.resampling() == Some(true));
        let (fine, coarse) = sizes.down.split_at(halving.map_or(0, |level| level + 1));
        let x = past.chunk_by_chunk(chunks, [x], |past, [x]| {
            let x = causal(&at.at("conv1"), past, x, |seen| seen, sizes.encoder_width);
            fine.iter().fold(x, |x, level| self.down(root, past, level, x))
        });
        let x = coarse.iter().fold(x, |x, level| self.down(root, past, level, x));
        let x = middle(&at.at("middle"), past, x);
        let x = stage(&at.at("head"), [0, 2], past, x, 2 * sizes.latent_channels);
        point(&root.at("conv1"), x, 2 * sizes.latent_channels)
    }

    fn decode<'g>(&self, root: &Scope<'g>, past: &mut Past<'g, '_>, x: Value<'g>) -> Value<'g> {
        let at = root.at("decoder");
        let sizes = &self.sizes;
        let chunks = chunks_in(x, 1, past);
        let x = point(&root.at("conv2"), x, sizes.latent_channels);
        let x = causal(&at.at("conv1"), past, x, |seen| seen, sizes.decoder_width);
        let x = middle(&at.at("middle"), past, x);
        let head = |past: &mut _, x| stage(&at.at("head"), [0, 2], past, x, sizes.pixel_channels);
        let up = |past: &mut _, x, level| {
            let h = residuals(root, past, level, x);
            self.upsample(root, past, level, [h, x])
        };
        let doubling = sizes.up.iter().rposition(|level| level.resampling() == Some(true));
        let (coarse, rest) = sizes.up.split_at(doubling.unwrap_or(0));
        let x = coarse.iter().fold(x, |x, level| up(past, x, level));
        let Some((level, fine)) = rest.split_first() else { return head(past, x) };
        let h = residuals(root, past, level, x);
        past.chunk_by_chunk(chunks, [h, x], |past, parts| {
            let x = self.upsample(root, past, level, parts);
            let x = fine.iter().fold(x, |x, level| up(past, x, level));
            head(past, x)
        })
    }

    fn sizes(&self) -> VaeSizes {
        let (Resamplers { all, in_time }, patch) =
            (Resamplers::among(&self.sizes.down), self.patch);
        VaeSizes {
            pixel_channels: self.sizes.pixel_channels / patch / patch,
            latent_channels: self.sizes.latent_channels,
            scale: patch << all,
            time_scale: 1 << in_time,
            patch,
            clamps: true,
        }
    }

    fn fixed_kernels(&self) -> Vec<Shortcut> {
        let mut all = Vec::new();
        let sizes = &self.sizes;
        for (levels, window, mut width) in [
            (&sizes.down, Shortcut::DOWN, sizes.encoder_width),
            (&sizes.up, Shortcut::UP, sizes.decoder_width),
        ] {
            for level in levels {
                all.extend(self.shortcuts(level, window, width));
                width = level_width(level);
            }
        }
        all
    }

    fn settings(&self) -> String {
        if self.patch > 1 { format!("patches of {}", self.patch) } else { String::new() }
    }
}

impl WanVae {
    pub fn infer(leaves: &Leaves, config: Option<Config>) -> Result<Self> {
        let sizes = WanVaeSizes::infer(&leaves.shapes());
        let mut patch = sizes.usual_patch();
        if let Some(mut config) = config {
            patch = config.take("patch_size", Some(patch as u8))?.unwrap_or(1).into();
            if patch == 0 || !sizes.pixel_channels.is_multiple_of(patch * patch) {
                let channels = sizes.pixel_channels;
                let cause =
                    format!("`patch_size` is {patch}, and the weights take {channels} channels");
                return Err(config.error(cause));
            }
            if config.take("is_residual", sizes.is_residual)? != sizes.is_residual {
                return Err(config.error("`is_residual` does not agree with the weights' names"));
            }
        }
        let (down, up) = (Resamplers::among(&sizes.down), Resamplers::among(&sizes.up));
        if down != up || down.all > MAX_LEVELS {
            return Err(leaves.error(format!("the encoder has {down}, and the decoder {up}")));
        }
        let model = Self { sizes, patch };
        match model.fixed_kernels().iter().find(|shortcut| !shortcut.is_even()) {
            Some(Shortcut { inputs, outputs, .. }) => Err(leaves.error(format!(
                "no shortcut goes around a level of {inputs} to {outputs} channels"
            ))),
            None => Ok(model),
        }
    }

    /// A level of the encoder.
    fn down<'g>(
        &self,
        root: &Scope<'g>,
        past: &mut Past<'g, '_>,
        level: &Level,
        input: Value<'g>,
    ) -> Value<'g> {
        let mut x = residuals(root, past, level, input);
        if let Some((name, Layer::Resample { width, in_time })) = level.0.last() {
            x = root.at(name).at("conv").conv(x, Window::Down(Padding::After), *width);
            if *in_time {
                x = halve_frames(&root.at(name).at("time_conv"), past, x);
            }
        }
        let shortcuts = self.shortcuts(level, Shortcut::DOWN, input.shape().channels);
        add_averaged(root.graph, x, input, &shortcuts)
    }

    /// The end of a level of the decoder, whose residual blocks have made `x` of its `input`.
    fn upsample<'g>(
        &self,
        root: &Scope<'g>,
        past: &mut Past<'g, '_>,
        level: &Level,
        [mut x, input]: [Value<'g>; 2],
    ) -> Value<'g> {
        if let Some((name, Layer::Resample { width, in_time })) = level.0.last() {
            if *in_time {
                x = double_frames(&root.at(name).at("time_conv"), past, x);
            }
            x = root.at(name).at("conv").conv(x, Window::Up, *width);
        }
        let shortcuts = self.shortcuts(level, Shortcut::UP, input.shape().channels);
        add_repeated(root.graph, x, input, &shortcuts)
    }

    /// The shortcut around a level that takes so many `inputs`, with a part for each frame of its box.
    /// Wan 2.1 has none, and neither has the last level of a decoder.
    fn shortcuts(&self, level: &Level, resampling: Window, inputs: usize) -> Vec<Shortcut> {
        let (window, frames) = match level.resampling() {
            _ if !self.sizes.is_residual => return Vec::new(),
            None if resampling == Shortcut::UP => return Vec::new(),
            None => (Window::Point, 1),
            Some(in_time) => (resampling, 1 + usize::from(in_time)),
        };
        let outputs = level_width(level);
        (0..frames).map(|frame| Shortcut { window, inputs, outputs, frames, frame }).collect()
    }
}

/// How many chunks of this `length` the input `x` holds.
fn chunks_in(x: Value, length: usize, past: &Past) -> usize {
    if past.history.is_first_chunk() { 1 } else { x.shape().pictures / length }
}

/// A level's residual blocks, which come before any resampling.
fn residuals<'g>(
    root: &Scope<'g>,
    past: &mut Past<'g, '_>,
    level: &Level,
    x: Value<'g>,
) -> Value<'g> {
    level.0.iter().fold(x, |x, (name, layer)| match *layer {
        Layer::Residual { width } => residual(&root.at(name), past, x, width),
        Layer::Resample { .. } => x,
    })
}

fn level_width(level: &Level) -> usize {
    level.0.last().expect("a level has a layer").1.width()
}

/// How many levels resample, and how many of those do so in time too.
#[derive(PartialEq)]
struct Resamplers {
    all: usize,
    in_time: usize,
}

impl Resamplers {
    fn among(levels: &[Level]) -> Self {
        let resamplers = || levels.iter().filter_map(Level::resampling);
        Self { all: resamplers().count(), in_time: resamplers().filter(|&it| it).count() }
    }
}

impl fmt::Display for Resamplers {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} samplers ({} in time)", self.all, self.in_time)
    }
}
