//! The frames that causal convolutions carry from one chunk to the next.

use splashdown_kernels::{Graph, Shape, Value};

/// Each convolution, in the order that they run, finds its earlier frames as the graph's next
/// input and leaves its latest as the next output.
#[derive(Default)]
pub struct History {
    /// The shape of the frames that each convolution kept from the previous chunk.
    earlier: Vec<Option<Shape>>,
    kept: Vec<Option<Shape>>,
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

    /// Returns `x` with this convolution's earlier frames in front, and saves the last `keep` of all
    /// those frames for the next chunk.
    pub fn before<'g>(&mut self, graph: &'g Graph, x: Value<'g>, keep: usize) -> Value<'g> {
        if self.is_stills {
            return x;
        }
        let earlier = self.earlier.get(self.kept.len()).copied().flatten();
        let values = earlier.map(|shape| graph.input(shape)).into_iter().chain([x]);
        let frames =
            |value: Value<'g>| (0..value.shape().pictures).map(move |frame| (value, frame));
        let frames: Vec<_> = values.flat_map(frames).collect();
        let latest = graph.pictures(&frames[frames.len().saturating_sub(keep)..]);
        graph.output(latest);
        self.kept.push(Some(latest.shape()));
        graph.pictures(&frames)
    }

    /// Holds the place of a convolution that this chunk does not reach.
    pub fn keep_nothing(&mut self) {
        self.kept.push(None);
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

    pub fn advance(&mut self) {
        self.earlier = std::mem::take(&mut self.kept);
    }
}
