//! What a VAE's network provides, and the graphs that are built from that.

use splashdown_kernels::{Graph, Shape, Value, Weight};

use super::{History, Past, derived::Shortcut, layers::Scope, patches};

/// Both halves of a VAE. A network that works on single pictures leaves the history alone.
pub trait VaeNet: Send + Sync {
    fn sizes(&self) -> VaeSizes;

    /// Encodes pixels into the posterior's mean and log variance, concatenated along the channels.
    fn encode<'g>(&self, root: &Scope<'g>, past: &mut Past<'g, '_>, x: Value<'g>) -> Value<'g>;

    fn decode<'g>(&self, root: &Scope<'g>, past: &mut Past<'g, '_>, x: Value<'g>) -> Value<'g>;

    /// The leaves that hold the mean and the variance of the latents, if there are such.
    fn statistics(&self) -> Option<[&'static str; 2]> {
        None
    }

    /// The kernels that the graphs name and that no checkpoint holds.
    fn fixed_kernels(&self) -> Vec<Shortcut> {
        Vec::new()
    }

    /// The settings that affect the results, as text for the model's fingerprint. Stored latents
    /// record the fingerprint, so the text must stay the same in every release.
    fn settings(&self) -> String {
        String::new()
    }
}

/// How a VAE's latents compare with its pixels.
#[derive(Clone, Copy, Debug)]
pub struct VaeSizes {
    pub pixel_channels: usize,
    pub latent_channels: usize,
    pub scale: usize,
    pub time_scale: usize,
    /// The side of the patches of pixels that the graphs take as the channels of one position.
    pub patch: usize,
    /// Whether diffusers clamps the decoded pixels to [-1, 1].
    pub clamps: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Half {
    Encoder,
    Decoder,
}

impl Half {
    /// The name of this half's input in messages.
    pub fn input(self) -> &'static str {
        match self {
            Self::Encoder => "pixels",
            Self::Decoder => "latents",
        }
    }
}

impl dyn VaeNet {
    /// The graph of a clip's next frames, with those of the history among its inputs and outputs.
    pub fn next_graph(&self, half: Half, chunk: Shape, past: &mut History) -> Graph {
        let graph = Graph::new();
        let shape = match half {
            Half::Encoder => patches::shape(past.next_frames(chunk), self.sizes().patch),
            Half::Decoder => past.next_frames(chunk),
        };
        let root = Scope::root(&graph);
        let x = graph.input(shape);
        graph.output(past.advance(&graph, |past| match half {
            Half::Encoder => self.encode(&root, past, x),
            Half::Decoder => self.decode(&root, past, x),
        }));
        graph
    }

    /// The stored weights that a half uses, found by building its graph for the smallest input.
    pub fn weights_of(&self, half: Half) -> Vec<Weight> {
        let VaeSizes { pixel_channels, latent_channels, scale, .. } = self.sizes();
        let shape = match half {
            Half::Encoder => [1, pixel_channels, scale, scale],
            Half::Decoder => [1, latent_channels, 1, 1],
        };
        let mut weights = self.next_graph(half, shape.into(), &mut History::default()).weights();
        let fixed: Vec<_> = self.fixed_kernels().iter().map(Shortcut::name).collect();
        weights.retain(|weight| !fixed.contains(&weight.name));
        weights
    }

    pub fn weights(&self) -> Vec<Weight> {
        let mut all = [self.weights_of(Half::Encoder), self.weights_of(Half::Decoder)].concat();
        let latent_channels = self.sizes().latent_channels;
        // FLUX.2 has statistics for each channel at each position of a 2x2 patch.
        let statistic = |name| Graph::new().weight(name, &[4 * latent_channels]);
        all.extend(self.statistics().into_iter().flatten().map(statistic));
        all
    }
}
