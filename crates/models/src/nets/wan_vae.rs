//! The VAE of Wan 2.1, Wan 2.2 and Qwen-Image, one chunk of frames at a time.

use std::fmt;

use splashdown_kernels::{Activation, Conv, Graph, Padding, Value, Window};
use splashdown_mapping::{WanLayer as Layer, WanLevel as Level, WanVaeSizes};

use super::derived::{PRESENT, Shortcut};
use super::{History, VaeNet, VaeSizes, blocks::MAX_LEVELS, layers::Scope};
use crate::{Result, config::Config, weights::Leaves};

pub struct WanVae {
    sizes: WanVaeSizes,
    patch: usize,
}

impl VaeNet for WanVae {
    fn encode<'g>(&self, root: &Scope<'g>, past: &mut History, x: Value<'g>) -> Value<'g> {
        let at = root.at("encoder");
        let sizes = &self.sizes;
        let mut x = causal(&at.at("conv1"), past, x, |seen| seen, sizes.encoder_width);
        for level in &sizes.down {
            let input = x;
            for (name, layer) in &level.0 {
                let at = root.at(name);
                x = match *layer {
                    Layer::Residual { width } => residual(&at, past, x, width),
                    Layer::Resample { width, in_time } => {
                        let x = at.at("conv").conv(x, Window::Down(Padding::After), width);
                        if in_time { halve_frames(&at.at("time_conv"), past, x) } else { x }
                    }
                };
            }
            let shortcuts = self.shortcuts(level, Shortcut::DOWN, input.shape().channels);
            x = add_averaged(root.graph, x, input, &shortcuts);
        }
        let x = middle(&at.at("middle"), past, x);
        let x = stage(&at.at("head"), [0, 2], past, x, 2 * sizes.latent_channels);
        point(&root.at("conv1"), x, 2 * sizes.latent_channels)
    }

    fn decode<'g>(&self, root: &Scope<'g>, past: &mut History, x: Value<'g>) -> Value<'g> {
        let at = root.at("decoder");
        let sizes = &self.sizes;
        let x = point(&root.at("conv2"), x, sizes.latent_channels);
        let x = causal(&at.at("conv1"), past, x, |seen| seen, sizes.decoder_width);
        let mut x = middle(&at.at("middle"), past, x);
        for level in &sizes.up {
            let input = x;
            for (name, layer) in &level.0 {
                let at = root.at(name);
                x = match *layer {
                    Layer::Residual { width } => residual(&at, past, x, width),
                    Layer::Resample { width, in_time } => {
                        let x =
                            if in_time { double_frames(&at.at("time_conv"), past, x) } else { x };
                        at.at("conv").conv(x, Window::Up, width)
                    }
                };
            }
            let shortcuts = self.shortcuts(level, Shortcut::UP, input.shape().channels);
            x = add_repeated(root.graph, x, input, &shortcuts);
        }
        stage(&at.at("head"), [0, 2], past, x, sizes.pixel_channels)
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

fn level_width(level: &Level) -> usize {
    level.0.last().expect("a level has a layer").1.width()
}

/// Adds to `x` the average of the level's `input` over each box. A clip's first frame is the last
/// of a box whose others are zeros.
fn add_averaged<'g>(
    graph: &'g Graph,
    x: Value<'g>,
    input: Value<'g>,
    parts: &[Shortcut],
) -> Value<'g> {
    let frames = x.shape().pictures;
    if frames == input.shape().pictures {
        return parts.last().map_or(x, |last| input.conv(last.conv(graph)) + x);
    }
    parts.iter().fold(x, |sum, part| {
        let picks: Vec<_> = (0..frames).map(|at| (input, at * part.frames + part.frame)).collect();
        graph.pictures(&picks).conv(part.conv(graph)) + sum
    })
}

/// Adds to `x` the level's `input`, repeated over each box. A clip's first frame gives only the
/// last frame of its box.
fn add_repeated<'g>(
    graph: &'g Graph,
    x: Value<'g>,
    input: Value<'g>,
    parts: &[Shortcut],
) -> Value<'g> {
    let frames = x.shape().pictures;
    if parts.is_empty() || frames == input.shape().pictures {
        return parts.last().map_or(x, |last| input.conv(last.conv(graph)) + x);
    }
    let repeated: Vec<_> = parts.iter().map(|part| input.conv(part.conv(graph))).collect();
    let picks: Vec<_> =
        (0..frames).map(|at| (repeated[at % repeated.len()], at / repeated.len())).collect();
    x + graph.pictures(&picks)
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

fn point<'g>(at: &Scope<'g>, x: Value<'g>, width: usize) -> Value<'g> {
    x.conv(at.kernel(Window::Point, &[1, 1, 1], x.shape().channels, width))
}

/// A 3x3x3 convolution of what `prepare` makes of `x` with its earlier frames in front. It yields as
/// many frames as `x` has.
fn causal<'g>(
    at: &Scope<'g>,
    past: &mut History,
    x: Value<'g>,
    prepare: impl FnOnce(Value<'g>) -> Value<'g>,
    width: usize,
) -> Value<'g> {
    let seen = prepare(past.before(at.graph, x, 2));
    let inputs = x.shape().channels;
    if past.is_stills() {
        let kernel = at.weight(&format!("kernel{PRESENT}"), &[3, 3, inputs, width]);
        return seen.conv(Conv::new(Window::Same, kernel).bias(at.weight("bias", &[width])));
    }
    seen.conv(at.kernel(Window::Same, &[3, 3, 3], inputs, width).causal(x.shape().pictures, 1))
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
    causal(&at.at(conv), past, x, |seen| seen.rms_norm(gamma).activate(Activation::Silu), width)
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
