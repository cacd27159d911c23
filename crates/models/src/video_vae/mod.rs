//! Streams clips through the video VAE.

mod history;
mod net;

use splashdown_checkpoint::{Checkpoint, internal::flax_vae};
use splashdown_kernels::{Array, Graph, Reuse, Shape, Tensor, Value};

use self::{history::History, net::Net};
use crate::{
    Kind, Options, Result,
    error::require,
    layers::Scope,
    runtime::{Runtime, check_finite, check_shape},
    weights::Leaves,
};

/// Turns clips into latents and back, in memory that does not grow with their length.
pub struct VideoVae {
    net: Net,
    runtime: Runtime,
}

/// One clip on its way through the encoder or the decoder.
///
/// Its frames go in and come out as the pictures of an [`Array`], so in `T, C, H, W` order.
pub struct Clip<'a> {
    vae: &'a VideoVae,
    half: Half,
    what: &'static str,
    /// Of each chunk but the first, which is one frame.
    chunk: Shape,
    past: History,
    /// The history's frames. They are gone if a chunk has failed.
    frames: Option<Vec<Tensor>>,
}

type Half = for<'g> fn(&Net, &Scope<'g>, &mut History, Value<'g>) -> Value<'g>;

/// The graph of a clip's next chunk, with the history's frames among its inputs and outputs.
fn next_graph(net: &Net, half: Half, chunk: Shape, past: &mut History) -> Graph {
    let graph = Graph::new();
    let input =
        graph.input(if past.is_first_chunk() { Shape { pictures: 1, ..chunk } } else { chunk });
    graph.output(half(net, &Scope::root(&graph), past, input));
    past.advance();
    graph
}

impl VideoVae {
    /// Checks every leaf's name and shape. Weights are read when they are first needed, so decoding
    /// never reads the encoder's.
    pub fn load(checkpoint: &Checkpoint, options: &Options) -> Result<Self> {
        let leaves = Leaves::find(&flax_vae(checkpoint)?, Kind::VideoVae)?;
        let net = Net::infer(&leaves)?;
        let side = net.scales()[0];
        let weights = |half, chunk: [usize; 4]| {
            next_graph(&net, half, chunk.into(), &mut History::default()).weights()
        };
        let encoder = weights(Net::encode, [1, net.pixel_channels, side, side]);
        leaves.check(&[encoder, weights(Net::decode, [1, net.latent_channels, 1, 1])].concat())?;
        Ok(Self { net, runtime: Runtime::new(leaves, Reuse::Weights, options)? })
    }

    /// Pixels along a side for each position of a latent: 8 in the published model.
    pub fn scale(&self) -> usize {
        self.net.scales()[0]
    }

    /// Frames for each latent frame after the first: 4 in the published model.
    pub fn time_scale(&self) -> usize {
        self.net.scales()[1]
    }

    /// Channels in a frame.
    pub fn pixel_channels(&self) -> usize {
        self.net.pixel_channels
    }

    /// Channels in a latent.
    pub fn latent_channels(&self) -> usize {
        self.net.latent_channels
    }

    /// Begins to encode a clip of pixels in [-1, 1] to the raw posterior mean. `shape` is that of
    /// the whole clip, and its sides must be multiples of the scale. The number of frames is only
    /// used to tell now whether memory will do, so any large number may stand for an unknown one.
    pub fn encoder(&self, shape: Shape) -> Result<Clip<'_>> {
        check_shape("pixels", shape, self.pixel_channels(), self.scale())?;
        self.clip(Net::encode, "pixels", shape, self.time_scale())
    }

    /// Begins to decode raw latents of this shape, as for [`encoder`](Self::encoder).
    pub fn decoder(&self, shape: Shape) -> Result<Clip<'_>> {
        check_shape("latents", shape, self.latent_channels(), 1)?;
        self.clip(Net::decode, "latents", shape, 1)
    }

    /// The time spent in each operator since the last call, if [`Options::profile`] was set.
    pub fn profile(&self) -> Option<String> {
        self.runtime.backend.profile()
    }

    fn clip(
        &self,
        half: Half,
        what: &'static str,
        shape: Shape,
        frames: usize,
    ) -> Result<Clip<'_>> {
        let (chunk, mut past) = (Shape { pictures: frames, ..shape }, History::default());
        // The history is full by the fourth chunk, and no later one takes more memory.
        for _ in 0..=shape.pictures.saturating_sub(1).div_ceil(frames).min(3) {
            self.runtime.backend.check(&next_graph(&self.net, half, chunk, &mut past))?;
        }
        Ok(Clip {
            vae: self,
            half,
            what,
            chunk,
            past: History::default(),
            frames: Some(Vec::new()),
        })
    }
}

impl Clip<'_> {
    /// How many frames the next [`push`](Self::push) takes: one at first, and from then on
    /// [`VideoVae::time_scale`] when encoding and one when decoding.
    pub fn frames_wanted(&self) -> usize {
        if self.past.is_first_chunk() { 1 } else { self.chunk.pictures }
    }

    /// Takes the clip's next frames, and gives the frames that they yield.
    pub fn push(&mut self, frames: &Array) -> Result<Array> {
        let (wanted, found) =
            (Shape { pictures: self.frames_wanted(), ..self.chunk }, frames.shape());
        require!(found == wanted, "the clip's next {} must be {wanted}, not {found}", self.what);
        check_finite(self.what, frames.values())?;
        require!(self.frames.is_some(), "the clip cannot go on after a failure");
        let VideoVae { net, runtime } = self.vae;
        let graph = next_graph(net, self.half, self.chunk, &mut self.past);
        let mut inputs = self.frames.take().unwrap_or_default();
        inputs.insert(0, runtime.backend.upload(frames)?);
        let mut outputs = runtime.backend.run(&graph, inputs)?;
        let result = outputs.pop().expect("the result is the last output");
        self.frames = Some(outputs);
        runtime.download(&result)
    }
}
