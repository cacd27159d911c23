//! The layers of the video VAE, which carry frames from one chunk to the next.

use splashdown_kernels::{Activation, Conv, Graph, Value, Window};

use crate::nets::{
    Past,
    derived::{PRESENT, Shortcut},
    layers::Scope,
};

pub fn point<'g>(at: &Scope<'g>, x: Value<'g>, width: usize) -> Value<'g> {
    x.conv(at.kernel(Window::Point, &[1, 1, 1], x.shape().channels, width))
}

/// A 3x3x3 convolution of what `prepare` makes of `x` with its earlier frames in front. It yields as
/// many frames as `x` has.
pub fn causal<'g>(
    at: &Scope<'g>,
    past: &mut Past<'g, '_>,
    x: Value<'g>,
    prepare: impl FnOnce(Value<'g>) -> Value<'g>,
    width: usize,
) -> Value<'g> {
    let seen = prepare(past.before(x, 2));
    let inputs = x.shape().channels;
    if past.history.is_stills() {
        let kernel = at.weight(&format!("kernel{PRESENT}"), &[3, 3, inputs, width]);
        return seen.conv(Conv::new(Window::Same, kernel).bias(at.weight("bias", &[width])));
    }
    seen.conv(at.kernel(Window::Same, &[3, 3, 3], inputs, width).causal(x.shape().pictures, 1))
}

/// A norm, SiLU and a causal convolution. The norm works on each position by itself, so the history
/// can hold frames from before it. That lets the back end fuse all three, with no tensor between them.
pub fn stage<'g>(
    at: &Scope<'g>,
    [norm, conv]: [usize; 2],
    past: &mut Past<'g, '_>,
    x: Value<'g>,
    width: usize,
) -> Value<'g> {
    let gamma = at.at(norm).weight("gamma", &[x.shape().channels, 1, 1, 1]);
    causal(&at.at(conv), past, x, |seen| seen.rms_norm(gamma).activate(Activation::Silu), width)
}

pub fn residual<'g>(
    at: &Scope<'g>,
    past: &mut Past<'g, '_>,
    x: Value<'g>,
    width: usize,
) -> Value<'g> {
    let h = stage(&at.at("residual"), [0, 2], past, x, width);
    let h = stage(&at.at("residual"), [3, 6], past, h, width);
    h + if x.shape().channels == width { x } else { point(&at.at("shortcut"), x, width) }
}

pub fn middle<'g>(at: &Scope<'g>, past: &mut Past<'g, '_>, x: Value<'g>) -> Value<'g> {
    let width = x.shape().channels;
    let x = residual(&at.at(0), past, x, width);
    let h = x.rms_norm(at.at("1.norm").weight("gamma", &[width, 1, 1]));
    let h = at.at("1.to_qkv").conv(h, Window::Point, 3 * width);
    let [q, k, v] = [0, 1, 2].map(|third| h.channels(third * width..(third + 1) * width));
    let x = at.at("1.proj").conv(q.attend(k, v), Window::Point, width) + x;
    residual(&at.at(2), past, x, width)
}

/// The clip's first frame passes untouched. Each later pair, with the frame before it, makes one.
pub fn halve_frames<'g>(at: &Scope<'g>, past: &mut Past<'g, '_>, x: Value<'g>) -> Value<'g> {
    let (frames, width) = (x.shape().pictures, x.shape().channels);
    let conv = at.kernel(Window::Point, &[3, 1, 1], width, width);
    let seen = past.before(x, 1);
    if past.history.is_first_chunk() { x } else { seen.conv(conv.causal(frames / 2, 2)) }
}

/// The clip's first frame passes untouched, and is left out of the history. Each later one makes
/// two frames, from the two halves of the convolution's channels.
pub fn double_frames<'g>(at: &Scope<'g>, past: &mut Past<'g, '_>, x: Value<'g>) -> Value<'g> {
    let (frames, width) = (x.shape().pictures, x.shape().channels);
    let conv = at.kernel(Window::Point, &[3, 1, 1], width, 2 * width);
    if past.history.is_first_chunk() {
        past.keep_nothing();
        return x;
    }
    let both = past.before(x, 2).conv(conv.causal(frames, 1));
    let halves = [both.channels(0..width), both.channels(width..2 * width)];
    let picks: Vec<_> = (0..2 * frames).map(|frame| (halves[frame % 2], frame / 2)).collect();
    at.graph.pictures(&picks)
}

/// Adds to `x` the average of the level's `input` over each box. A clip's first frame is the last
/// of a box whose others are zeros.
pub fn add_averaged<'g>(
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
pub fn add_repeated<'g>(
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
