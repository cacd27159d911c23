//! Streams frames through one half of a VAE.

use std::fmt;

use sha2::{Digest, Sha256};
use splashdown_kernels::{Array, Graph, Shape, Tensor};

use super::{Posterior, Vae, posterior};
use crate::nets::{Half, History};
use crate::random::{Purpose, stream};
use crate::{Kind, Result, error::require, runtime::check_finite};

/// After the first frame and this many chunks, a clip's graphs repeat, even if it is taken in pairs.
/// So only these need a memory check.
const CHUNKS_TO_FILL: usize = 4;
/// Small pictures go through the image VAE together up to this many pixels, and share the work on its
/// weights. More would only push the tensors out of the caches.
const PIXELS_PER_BATCH: usize = 1 << 15;

/// A clip that is streamed through the encoder or the decoder. For the image VAE it is a batch.
///
/// Its frames go in and come out as the pictures of an [`Array`], so in `T, C, H, W` order.
pub struct Clip<'a> {
    vae: &'a Vae,
    pub(super) half: Half,
    /// The shape of each chunk but the first, which is always one frame.
    chunk: Shape,
    /// How many frames of the shape that it was begun with are still to come.
    left: usize,
    is_batched: bool,
    past: History,
    /// The history's frames, or `None` after a chunk has failed.
    frames: Option<Vec<Tensor>>,
    posterior: Posterior,
    seed: u64,
    /// A digest of the pixels so far, which a sample's noise is drawn from.
    seen: Sha256,
    clamps: bool,
}

impl<'a> Clip<'a> {
    /// Fails if a clip of this shape, taken `chunk_len` frames at a time, would not fit in memory.
    pub(super) fn begin(vae: &'a Vae, half: Half, shape: Shape, chunk_len: usize) -> Result<Self> {
        check_all(vae, &first_graphs(vae, half, shape, chunk_len).0)?;
        Ok(Self {
            vae,
            half,
            chunk: Shape { pictures: chunk_len, ..shape },
            left: shape.pictures,
            is_batched: false,
            past: History::default(),
            frames: Some(Vec::new()),
            posterior: Posterior::Mean,
            seed: 0,
            seen: Sha256::new(),
            clamps: vae.net.sizes().clamps,
        })
    }

    /// Chooses what an encoder returns instead of the posterior's mean. A sample's noise depends on
    /// the `seed` and on the picture or clip itself, and not on its place in a batch.
    pub fn posterior(self, posterior: Posterior, seed: u64) -> Self {
        Self { posterior, seed, ..self }
    }

    /// Stops the video VAE's decoder from clamping its pixels to [-1, 1].
    pub fn unclamped(self) -> Self {
        Self { clamps: false, ..self }
    }

    /// Takes more at a time, of a clip that is just as long as it was begun with. The image VAE takes
    /// as many small pictures as fit in memory, which changes no result. The video VAE takes two chunks,
    /// which changes the last bits, and so does not depend on the memory.
    #[doc(hidden)]
    pub fn batched(self) -> Self {
        if self.vae.kind() != Kind::ImageVae {
            return Self {
                chunk: Shape { pictures: 2 * self.chunk.pictures, ..self.chunk },
                is_batched: true,
                ..self
            };
        }
        let scale = match self.half {
            Half::Encoder => 1,
            Half::Decoder => self.vae.scale(),
        };
        let most = (PIXELS_PER_BATCH / self.chunk.area() / scale.pow(2)).max(1);
        let even = self.left.div_ceil(self.left.div_ceil(most).max(1));
        let fits = |&chunk: &Shape| {
            let graph = next_graph(self.vae, self.half, chunk, &mut History::of_stills());
            self.vae.runtime.backend.check(&graph).is_ok()
        };
        let counts = std::iter::successors(Some(even), |count| Some(count / 2));
        let shapes = counts.take_while(|&count| count > 1);
        match shapes.map(|pictures| Shape { pictures, ..self.chunk }).find(fits) {
            Some(chunk) => Self { chunk, past: History::of_stills(), is_batched: true, ..self },
            None => self,
        }
    }

    /// How many frames the next [`push`](Self::push) takes: one at first, and from then on
    /// [`Vae::time_scale`] when encoding and one when decoding.
    pub fn frames_wanted(&self) -> usize {
        self.past.next_frames(self.chunk).pictures
    }

    /// Takes the clip's next frames, and gives the frames that they yield.
    pub fn push(&mut self, frames: &Array) -> Result<Array> {
        let what = self.half.input();
        let wanted = self.past.next_frames(self.chunk);
        let found = frames.shape();
        require!(found == wanted, "the clip's next {what} must be {wanted}, not {found}");
        check_finite(what, frames.values())?;
        require!(self.frames.is_some(), "the clip cannot go on after a failure");
        let graph = next_graph(self.vae, self.half, self.chunk, &mut self.past);
        let mut inputs = self.frames.take().unwrap_or_default();
        inputs.insert(0, self.vae.upload(self.half, frames)?);
        let mut outputs = self.vae.runtime.backend.run(&graph, inputs)?;
        self.left = self.left.saturating_sub(found.pictures);
        if self.is_batched {
            self.chunk.pictures = self.chunk.pictures.min(self.left).max(1);
        }
        let result = outputs.pop().expect("the result is the last output");
        self.frames = Some(outputs);
        let result = self.vae.download(self.half, &result)?;
        Ok(match self.half {
            Half::Encoder => self.latents(result, frames)?,
            Half::Decoder => self.pixels(result),
        })
    }

    fn latents(&mut self, moments: Array, pixels: &Array) -> Result<Array> {
        Ok(match self.posterior {
            Posterior::Mean => posterior::mean(&moments),
            Posterior::Moments => moments,
            Posterior::Sample => {
                let one = Shape { pictures: 1, ..moments.shape() };
                let each = pixels.values().chunks(pixels.values().len() / moments.shape().pictures);
                let mut values = Vec::new();
                for (moments, pixels) in moments.pictures().zip(each) {
                    if self.vae.kind() == Kind::ImageVae {
                        self.seen = Sha256::new();
                    }
                    values
                        .extend(self.sample(&Array::new(one, moments.to_vec())?, pixels).values());
                }
                Array::new(Shape { channels: one.channels / 2, ..moments.shape() }, values)?
            }
        })
    }

    fn sample(&mut self, moments: &Array, pixels: &[f32]) -> Array {
        self.seen.update(bytemuck::cast_slice(pixels));
        let digest = self.seen.clone().finalize();
        let index = u64::from_le_bytes(*digest.first_chunk().expect("it has 32 bytes"));
        posterior::sample(moments, &mut stream(self.seed, Purpose::Posterior, index))
    }

    fn pixels(&self, mut decoded: Array) -> Array {
        if self.clamps {
            decoded.values_mut().iter_mut().for_each(|value| *value = value.clamp(-1.0, 1.0));
        }
        decoded
    }
}

/// The graph of a clip's next frames, with the memory that is taken beside it.
fn next_graph(vae: &Vae, half: Half, chunk: Shape, past: &mut History) -> Graph {
    let frames = past.next_frames(chunk);
    let mut graph = vae.net.next_graph(half, chunk, past);
    graph.beside = vae.beside[half as usize];
    if vae.kind() == Kind::VideoVae {
        let for_each_position = match half {
            Half::Encoder => 1,
            Half::Decoder => vae.time_scale() * vae.scale().pow(2),
        };
        // The pixels are held as patches, as a chunk, and as the single frames that are read or written.
        let factors = [3, frames.pictures, frames.area(), for_each_position, vae.pixel_channels()];
        graph.held = factors.into_iter().fold(size_of::<f32>(), usize::saturating_mul);
    }
    graph
}

/// The graphs of a clip's first chunks, and the bytes of the history and the weights after them.
pub(super) fn first_graphs(
    vae: &Vae,
    half: Half,
    shape: Shape,
    chunk_len: usize,
) -> (Vec<Graph>, usize) {
    let later = if vae.kind() == Kind::ImageVae { 0 } else { shape.pictures.saturating_sub(1) };
    let chunks = later.div_ceil(chunk_len).min(CHUNKS_TO_FILL);
    let (mut graphs, mut past) = (Vec::new(), History::default());
    // A video may be taken in pairs of chunks or in single ones, and either must fit.
    for together in (1..=chunks.clamp(1, 2)).rev() {
        let chunk = Shape { pictures: together * chunk_len, ..shape };
        let count = 1 + chunks / together;
        past = History::default();
        graphs.extend((0..count).map(|_| next_graph(vae, half, chunk, &mut past)));
    }
    let weights: usize = graphs
        .last()
        .iter()
        .flat_map(|graph| graph.weights())
        .map(|weight| weight.size() * size_of::<f32>())
        .sum();
    (graphs, past.bytes().saturating_add(weights))
}

/// Fails if any of `graphs` cannot run. If memory is short, the error gives the largest need.
pub(super) fn check_all(vae: &Vae, graphs: &[Graph]) -> Result<()> {
    let needed = |error: &splashdown_kernels::Error| match error {
        splashdown_kernels::Error::Memory { needed, .. } => *needed,
        _ => usize::MAX,
    };
    let refusals = graphs.iter().filter_map(|graph| vae.runtime.backend.check(graph).err());
    refusals.max_by_key(needed).map_or(Ok(()), |error| Err(error.into()))
}

impl fmt::Debug for Clip<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        (f.debug_struct("Clip").field("half", &self.half).field("chunk", &self.chunk))
            .finish_non_exhaustive()
    }
}
