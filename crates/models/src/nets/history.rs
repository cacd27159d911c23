//! The frames that causal convolutions carry from one chunk to the next.

use splashdown_kernels::{Graph, Shape, Value};

/// What a clip's graphs have kept. Each convolution, in the order that they run, finds its earlier
/// frames as a graph's next input and leaves its latest as the next output.
#[derive(Default)]
pub struct History {
    /// The shape of the frames that each convolution kept from the previous chunk.
    earlier: Vec<Option<Shape>>,
    is_stills: bool,
}

impl History {
    /// The history of a batch of pictures, each of which is a clip of one frame. It keeps nothing.
    pub fn of_stills() -> Self {
        Self { is_stills: true, ..Self::default() }
    }

    pub fn is_stills(&self) -> bool {
        self.is_stills
    }

    /// The shape of the frames that each convolution has kept for the next chunk, if it has any.
    pub fn shapes(&self) -> &[Option<Shape>] {
        &self.earlier
    }

    pub fn is_first_chunk(&self) -> bool {
        self.earlier.is_empty()
    }

    /// The shape of the next chunk. The first is one frame, and each later one is `chunk`.
    pub fn next_frames(&self, chunk: Shape) -> Shape {
        if self.is_first_chunk() && !self.is_stills {
            Shape { pictures: 1, ..chunk }
        } else {
            chunk
        }
    }

    /// An upper bound on the kept frames' bytes. Back ends pad channels to at most a multiple of
    /// 16.
    pub fn bytes(&self) -> usize {
        let bytes = |shape: &Shape| {
            let padded = Shape { channels: shape.channels.next_multiple_of(16), ..*shape };
            padded.dims().into_iter().fold(size_of::<f32>(), usize::saturating_mul)
        };
        self.earlier.iter().flatten().map(bytes).fold(0, usize::saturating_add)
    }

    /// Lets `build` add a chunk's layers to `graph`, and makes the frames that they keep its outputs.
    pub fn advance<'g, R>(
        &mut self,
        graph: &'g Graph,
        build: impl FnOnce(&mut Past<'g, '_>) -> R,
    ) -> R {
        let mut past = Past { graph, history: self, frames: Vec::new(), next: 0 };
        let result = build(&mut past);
        let kept = past.frames;
        kept.iter().flatten().for_each(|&frames| graph.output(frames));
        self.earlier = kept.iter().map(|frames| frames.map(|frames| frames.shape())).collect();
        result
    }
}

/// The history within a graph that is being built.
pub struct Past<'g, 'h> {
    graph: &'g Graph,
    pub history: &'h History,
    /// The latest frames of each convolution that has run.
    frames: Vec<Option<Value<'g>>>,
    /// The place of the convolution that comes next.
    next: usize,
}

impl<'g> Past<'g, '_> {
    /// Returns `x` with this convolution's earlier frames in front, and saves the last `keep` of all
    /// those frames for the next chunk.
    pub fn before(&mut self, x: Value<'g>, keep: usize) -> Value<'g> {
        if self.history.is_stills {
            return x;
        }
        if self.next == self.frames.len() {
            let earlier = self.history.earlier.get(self.next).copied().flatten();
            self.frames.push(earlier.map(|shape| self.graph.input(shape)));
        }
        let all: Vec<_> = self.frames[self.next].into_iter().chain([x]).flat_map(frames).collect();
        self.frames[self.next] = Some(self.graph.pictures(&all[all.len().saturating_sub(keep)..]));
        self.next += 1;
        self.graph.pictures(&all)
    }

    /// Holds the place of a convolution that the first chunk does not reach.
    pub fn keep_nothing(&mut self) {
        self.frames.push(None);
        self.next += 1;
    }

    /// Runs `layers` on one chunk after another, of `values` that hold several, and joins the results.
    /// That takes the memory of a single chunk.
    pub fn chunk_by_chunk<const N: usize>(
        &mut self,
        chunks: usize,
        values: [Value<'g>; N],
        layers: impl Fn(&mut Self, [Value<'g>; N]) -> Value<'g>,
    ) -> Value<'g> {
        if chunks == 1 {
            return layers(self, values);
        }
        let (graph, first) = (self.graph, self.next);
        let part = |chunk: usize| {
            values.map(|value| {
                let length = value.shape().pictures / chunks;
                graph.pictures(&frames(value)[chunk * length..][..length])
            })
        };
        // Parts and results are regrouped before they wait, which lets a back end move them to disk.
        let parts: Vec<_> = (0..chunks).map(part).collect();
        let mut results = Vec::new();
        for part in parts {
            self.next = first;
            let result = layers(self, part);
            results.extend(frames(graph.pictures(&frames(result))));
        }
        graph.pictures(&results)
    }
}

fn frames(value: Value<'_>) -> Vec<(Value<'_>, usize)> {
    (0..value.shape().pictures).map(|frame| (value, frame)).collect()
}
