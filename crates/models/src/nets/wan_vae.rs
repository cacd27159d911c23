//! The VAE of Wan 2.1, one chunk of frames at a time.

use std::fmt;

use serde_json::json;
use splashdown_kernels::{Activation, Padding, Value, Window};
use splashdown_mapping::WanLayer as Layer;
use splashdown_mapping::WanVaeSizes;

use super::{History, VaeNet, VaeSizes, blocks::MOST_LEVELS, layers::Scope};
use crate::{Result, config::Config, weights::Leaves};

pub struct WanVae(WanVaeSizes);

impl VaeNet for WanVae {
    fn encode<'g>(&self, root: &Scope<'g>, past: &mut History, x: Value<'g>) -> Value<'g> {
        let (at, Self(sizes)) = (root.at("encoder"), self);
        let mut x = causal(&at.at("conv1"), past.before(root.graph, x, 2), x, sizes.encoder_width);
        for (index, layer) in sizes.down.iter().enumerate() {
            let at = at.at("downsamples").at(index);
            x = match *layer {
                Layer::Residual { width } => residual(&at, past, x, width),
                Layer::Resample { width, in_time } => {
                    let x = at.at("conv").conv(x, Window::Down(Padding::After), width);
                    if in_time { halve_frames(&at.at("time_conv"), past, x) } else { x }
                }
            };
        }
        let x = middle(&at.at("middle"), past, x);
        let x = stage(&at.at("head"), [0, 2], past, x, 2 * sizes.latent_channels);
        // The first half of the channels is the posterior's mean, and the second its log variance.
        point(&root.at("conv1"), x, 2 * sizes.latent_channels).channels(0..sizes.latent_channels)
    }

    fn decode<'g>(&self, root: &Scope<'g>, past: &mut History, x: Value<'g>) -> Value<'g> {
        let (at, Self(sizes)) = (root.at("decoder"), self);
        let x = point(&root.at("conv2"), x, sizes.latent_channels);
        let x = causal(&at.at("conv1"), past.before(root.graph, x, 2), x, sizes.decoder_width);
        let mut x = middle(&at.at("middle"), past, x);
        for (index, layer) in sizes.up.iter().enumerate() {
            let at = at.at("upsamples").at(index);
            x = match *layer {
                Layer::Residual { width } => residual(&at, past, x, width),
                Layer::Resample { width, in_time } => {
                    let x = if in_time { double_frames(&at.at("time_conv"), past, x) } else { x };
                    at.at("conv").conv(x, Window::Up, width)
                }
            };
        }
        stage(&at.at("head"), [0, 2], past, x, sizes.pixel_channels).activate(Activation::Clamp)
    }

    fn sizes(&self) -> VaeSizes {
        let WanVaeSizes { pixel_channels, latent_channels, ref down, .. } = self.0;
        let Resamplers { all, in_time } = Resamplers::among(down);
        VaeSizes { pixel_channels, latent_channels, scale: 1 << all, time_scale: 1 << in_time }
    }
}

impl WanVae {
    pub fn infer(leaves: &Leaves, config: Option<Config>) -> Result<Self> {
        if let Some(mut config) = config {
            config.allow("patch_size", &[json!(null), json!(1)])?;
            config.allow("is_residual", &[json!(false)])?;
        }
        let sizes = WanVaeSizes::infer(&leaves.shapes());
        let (down, up) = (Resamplers::among(&sizes.down), Resamplers::among(&sizes.up));
        if down != up || down.all > MOST_LEVELS {
            return Err(leaves.error(format!("the encoder has {down}, and the decoder {up}")));
        }
        Ok(Self(sizes))
    }
}

/// How many layers resample, and how many of those do so in time too.
#[derive(PartialEq)]
struct Resamplers {
    all: usize,
    in_time: usize,
}

impl Resamplers {
    fn among(layers: &[Layer]) -> Self {
        let count = |is: fn(&&Layer) -> bool| layers.iter().filter(is).count();
        Self {
            all: count(|layer| matches!(layer, Layer::Resample { .. })),
            in_time: count(|layer| matches!(layer, Layer::Resample { in_time: true, .. })),
        }
    }
}

impl fmt::Display for Resamplers {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} samplers ({} in time)", self.all, self.in_time)
    }
}

fn point<'g>(at: &Scope<'g>, x: Value<'g>, width: usize) -> Value<'g> {
    x.conv(at.kernel(Window::Point, &[1, 1, 1], x.shape().channels, width))
}

/// A 3x3x3 convolution of `seen`, which is `chunk` with its earlier frames in front. It yields as many
/// frames as `chunk` has.
fn causal<'g>(at: &Scope<'g>, seen: Value<'g>, chunk: Value<'g>, width: usize) -> Value<'g> {
    let conv = at.kernel(Window::Same, &[3, 3, 3], seen.shape().channels, width);
    seen.conv(conv.causal(chunk.shape().pictures, 1))
}

/// A norm, SiLU and a causal convolution. The norm works on each position by itself, so the history
/// can hold frames from before it. That lets the back end fuse all three, with no tensor between them.
fn stage<'g>(
    at: &Scope<'g>,
    [norm, conv]: [usize; 2],
    past: &mut History,
    x: Value<'g>,
    width: usize,
) -> Value<'g> {
    let gamma = at.at(norm).weight("gamma", &[x.shape().channels, 1, 1, 1]);
    let seen = past.before(at.graph, x, 2).rms_norm(gamma).activate(Activation::Silu);
    causal(&at.at(conv), seen, x, width)
}

fn residual<'g>(at: &Scope<'g>, past: &mut History, x: Value<'g>, width: usize) -> Value<'g> {
    let h = stage(&at.at("residual"), [0, 2], past, x, width);
    let h = stage(&at.at("residual"), [3, 6], past, h, width);
    h + if x.shape().channels == width { x } else { point(&at.at("shortcut"), x, width) }
}

fn middle<'g>(at: &Scope<'g>, past: &mut History, x: Value<'g>) -> Value<'g> {
    let width = x.shape().channels;
    let x = residual(&at.at(0), past, x, width);
    let h = x.rms_norm(at.at("1.norm").weight("gamma", &[width, 1, 1]));
    let h = at.at("1.to_qkv").conv(h, Window::Point, 3 * width);
    let [q, k, v] = [0, 1, 2].map(|third| h.channels(third * width..(third + 1) * width));
    let x = at.at("1.proj").conv(q.attend(k, v), Window::Point, width) + x;
    residual(&at.at(2), past, x, width)
}

/// The clip's first frame passes untouched. Each later pair, with the frame before it, makes one.
fn halve_frames<'g>(at: &Scope<'g>, past: &mut History, x: Value<'g>) -> Value<'g> {
    let (frames, width) = (x.shape().pictures, x.shape().channels);
    let conv = at.kernel(Window::Point, &[3, 1, 1], width, width);
    let seen = past.before(at.graph, x, 1);
    if past.is_first_chunk() { x } else { seen.conv(conv.causal(frames / 2, 2)) }
}

/// The clip's first frame passes untouched, and is left out of the history. Each later one makes
/// two frames, from the two halves of the convolution's channels.
fn double_frames<'g>(at: &Scope<'g>, past: &mut History, x: Value<'g>) -> Value<'g> {
    let (frames, width) = (x.shape().pictures, x.shape().channels);
    let conv = at.kernel(Window::Point, &[3, 1, 1], width, 2 * width);
    if past.is_first_chunk() {
        past.keep_nothing();
        return x;
    }
    let both = past.before(at.graph, x, 2).conv(conv.causal(frames, 1));
    let halves = [both.channels(0..width), both.channels(width..2 * width)];
    let picks: Vec<_> = (0..2 * frames).map(|frame| (halves[frame % 2], frame / 2)).collect();
    at.graph.pictures(&picks)
}
