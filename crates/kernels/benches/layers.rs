//! Times the layers that the models spend their time in, and prints the back end's own profile.
//!
//!     cargo bench -p splashdown-kernels -- [--bf16] [--one-thread] [part of a layer's name]...

use std::{collections::HashMap, num::NonZero, sync::Arc, time::Instant};

use splashdown_kernels::{
    Activation, Array, Backend, Conv, Cpu, CpuOptions, Graph, Padding, Result, Reuse, Value, Window,
};

enum Layer {
    /// Group norm, SiLU and a convolution to this many channels.
    Image(Window, usize),
    /// RMS norm, SiLU and a causal 3x3x3 convolution, after two frames of history.
    Video,
    Attention,
}

const LAYERS: [(&str, Layer, [usize; 4]); 21] = [
    ("image-512", Layer::Image(Window::Same, 512), [1, 512, 128, 128]),
    ("image-256", Layer::Image(Window::Same, 256), [1, 256, 256, 256]),
    ("image-128", Layer::Image(Window::Same, 128), [1, 128, 512, 512]),
    ("image-latent", Layer::Image(Window::Same, 512), [1, 512, 64, 64]),
    ("image-in", Layer::Image(Window::Same, 128), [1, 3, 512, 512]),
    ("image-out", Layer::Image(Window::Same, 3), [1, 128, 512, 512]),
    ("image-up", Layer::Image(Window::Up, 256), [1, 256, 256, 256]),
    ("image-down", Layer::Image(Window::Down(Padding::After), 128), [1, 128, 512, 512]),
    ("image-point", Layer::Image(Window::Point, 256), [1, 512, 256, 256]),
    ("image-attention", Layer::Attention, [1, 512, 64, 64]),
    ("video-96", Layer::Video, [6, 96, 256, 256]),
    ("video-192", Layer::Video, [6, 192, 128, 128]),
    ("video-384", Layer::Video, [4, 384, 64, 64]),
    ("video-latent", Layer::Video, [3, 384, 32, 32]),
    ("unet-32", Layer::Image(Window::Same, 32), [16, 32, 64, 64]),
    ("unet-64", Layer::Image(Window::Same, 64), [16, 64, 32, 32]),
    ("unet-128", Layer::Image(Window::Same, 128), [16, 128, 16, 16]),
    ("ddpm-32", Layer::Image(Window::Same, 128), [8, 128, 32, 32]),
    ("ddpm-16", Layer::Image(Window::Same, 256), [8, 256, 16, 16]),
    ("ddpm-8", Layer::Image(Window::Same, 256), [8, 256, 8, 8]),
    ("ddpm-4", Layer::Image(Window::Same, 256), [8, 256, 4, 4]),
];

fn build<'g>(graph: &'g Graph, name: &str, layer: &Layer, x: Value<'g>) -> Value<'g> {
    let (pictures, channels) = (x.shape().pictures, x.shape().channels);
    let weight = |part: &str, shape: &[usize]| graph.weight(format!("{name}.{part}"), shape);
    match *layer {
        Layer::Image(window, out) => {
            let size = if window == Window::Point { 1 } else { 3 };
            let groups = channels.min(32);
            let x = x.group_norm(
                groups,
                1e-6,
                weight("scale", &[channels]),
                weight("bias", &[channels]),
            );
            let kernel = weight("kernel", &[size, size, channels, out]);
            x.activate(Activation::Silu).conv(Conv::new(window, kernel))
        }
        Layer::Video => {
            let conv = Conv::new(Window::Same, weight("kernel", &[3, 3, 3, channels, channels]));
            let x = x.rms_norm(weight("gamma", &[channels])).activate(Activation::Silu);
            x.conv(conv.causal(pictures - 2, 1))
        }
        Layer::Attention => x.attend(x, x),
    }
}

fn main() -> Result<()> {
    let filters: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let has_flag = |flag| std::env::args().any(|word| word == flag);
    let mut rng = fastrand::Rng::with_seed(0);
    let mut numbers = |count| (0..count).map(|_| rng.f32() - 0.5).collect::<Vec<_>>();
    for (name, layer, shape) in &LAYERS {
        if !filters.is_empty() && !filters.iter().any(|filter| name.contains(filter)) {
            continue;
        }
        let graph = Graph::new();
        graph.output(build(&graph, name, layer, graph.input(*shape)));
        let weights =
            graph.weights().into_iter().map(|w| (w.name.clone(), numbers(w.size()).into()));
        let mut options = CpuOptions::default();
        options.profile = true;
        // As in the models, only the denoisers keep their transformed kernels.
        let is_vae = name.starts_with("image") || name.starts_with("video");
        options.reuse = if is_vae { Reuse::Weights } else { Reuse::Kernels };
        options.bfloat16 = has_flag("--bf16");
        options.threads = has_flag("--one-thread").then_some(NonZero::<usize>::MIN);
        let cpu = Cpu::new(Arc::new(weights.collect::<HashMap<_, _>>()), options)?;
        let x = cpu.upload(&Array::new(*shape, numbers(shape.iter().product()))?)?;
        // The first run pays for fresh pages, and for the transform of a kernel that is kept.
        cpu.run(&graph, vec![x.clone()])?;
        cpu.profile();
        // The machine may be busy, so the quickest run counts.
        let (begun, mut runs) = (Instant::now(), Vec::new());
        while begun.elapsed().as_secs_f32() < 0.5 {
            let start = Instant::now();
            cpu.run(&graph, vec![x.clone()])?;
            runs.push((start.elapsed(), cpu.profile().unwrap_or_default()));
        }
        let (_, profile) = runs.into_iter().min().unwrap_or_default();
        println!("{name:<16}{}", profile.lines().nth(2).unwrap_or_default());
    }
    Ok(())
}
