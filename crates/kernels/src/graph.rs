//! The operators that models are written in.

use std::{
    cell::{Ref, RefCell},
    ops::{Add, Range},
};

use crate::Shape;

/// A forward pass, recorded and not yet run.
///
/// Operators panic on operands whose shapes do not fit: that is a mistake in a model's code, which
/// must check what a user gives it before it builds a graph.
#[derive(Default)]
pub struct Graph {
    pub(crate) nodes: RefCell<Vec<Node>>,
    pub(crate) outputs: RefCell<Vec<usize>>,
    weights: RefCell<Vec<Weight>>,
    /// Bytes of the memory limit that are set aside for what other graphs keep, their weights included.
    #[doc(hidden)]
    pub beside: usize,
    /// Bytes of the caller's own arrays, which count against the memory limit too.
    #[doc(hidden)]
    pub held: usize,
    /// Says that no run will follow this graph's, so that the back end need keep nothing for one.
    #[doc(hidden)]
    pub is_last: bool,
}

/// An operator, applied to the nodes with these indices.
#[doc(hidden)]
pub struct Node {
    pub op: Op,
    pub operands: Vec<usize>,
    pub shape: Shape,
}

#[doc(hidden)]
pub enum Op {
    Input,
    Conv(Conv),
    Norm(Norm),
    Activate(Activation),
    Add,
    Concat,
    /// Some channels of each operand, side by side.
    Channels(Vec<Range<usize>>),
    /// For each picture of the result: which operand, and which of its pictures.
    Pictures(Vec<(usize, usize)>),
    Attention,
    Modulate,
}

/// A parameter of a model, by name.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Weight {
    /// What to ask a [`Weights`](crate::Weights) source for.
    pub name: String,
    /// The shape that it must have.
    pub shape: Vec<usize>,
}

impl Weight {
    /// How many numbers it holds.
    pub fn size(&self) -> usize {
        self.shape.iter().product()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.size() * size_of::<f32>()
    }
}

/// A function of one number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Activation {
    /// `x * sigmoid(x)`.
    Silu,
    /// GELU in its tanh form.
    Gelu,
    /// `max(x, 0)`.
    Relu,
    /// `x` held to [-1, 1].
    Clamp,
}

/// Where the zeros go around a picture that a convolution halves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Padding {
    /// Below and to the right only, which is what Flax's `SAME` means on even sizes.
    After,
    /// On every side.
    Around,
}

/// How a convolution moves over a picture.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Window {
    /// 1x1, or a dense layer.
    Point,
    /// 3x3, with a zero on every side.
    Same,
    /// 3x3 with stride 2, on even sizes.
    Down(Padding),
    /// Each pixel repeated 2x2, then [`Window::Same`].
    Up,
    /// The transpose of [`Window::Down`], with the kernel unflipped as in Flax's `ConvTranspose`.
    Transposed(Padding),
}

impl Window {
    pub(crate) fn kernel_size(self) -> usize {
        match self {
            Self::Point => 1,
            Self::Same | Self::Down(_) | Self::Up | Self::Transposed(_) => 3,
        }
    }

    fn resized(self, size: usize) -> usize {
        match self {
            Self::Point | Self::Same => size,
            Self::Down(_) => {
                assert!(size.is_multiple_of(2), "cannot halve {size}");
                size / 2
            }
            Self::Up | Self::Transposed(_) => size * 2,
        }
    }
}

/// A convolution (without a flip) whose kernel is laid out as `(*window, in, out)`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Conv {
    #[doc(hidden)]
    pub window: Window,
    #[doc(hidden)]
    pub kernel: Weight,
    #[doc(hidden)]
    pub bias: Option<Weight>,
    #[doc(hidden)]
    pub time: Option<Time>,
}

/// A window three frames long, which moves along a tensor's pictures.
#[derive(Clone, Copy, Debug)]
#[doc(hidden)]
pub struct Time {
    pub stride: usize,
    pub frames: usize,
}

impl Conv {
    /// A convolution of each picture by itself.
    pub fn new(window: Window, kernel: Weight) -> Self {
        Self { window, kernel, bias: None, time: None }
    }

    /// Adds a number to each output channel.
    pub fn bias(self, bias: Weight) -> Self {
        Self { bias: Some(bias), ..self }
    }

    /// Makes the window three pictures long, and yields `frames` pictures `stride` apart. The last
    /// window ends at the input's last picture. Pictures before its first count as zeros.
    pub fn causal(self, frames: usize, stride: usize) -> Self {
        Self { time: Some(Time { stride, frames }), ..self }
    }

    pub(crate) fn time_taps(&self) -> usize {
        if self.time.is_some() { 3 } else { 1 }
    }
}

/// A norm, with its weights.
#[derive(Clone, Debug)]
#[doc(hidden)]
pub enum Norm {
    Group { groups: usize, epsilon: f32, scale: Weight, bias: Weight },
    Rms { gamma: Weight },
}

/// A tensor that a [`Graph`] will compute. `a + b` adds two of one shape, or adds to each of `a`'s
/// pictures the matching vector of `b`.
#[derive(Clone, Copy)]
pub struct Value<'g> {
    graph: &'g Graph,
    node: usize,
}

impl Graph {
    /// An empty graph.
    pub fn new() -> Self {
        Self::default()
    }

    /// Declares the next input.
    pub fn input(&self, shape: impl Into<Shape>) -> Value<'_> {
        self.push(Op::Input, &[], shape.into())
    }

    /// Declares the next output.
    pub fn output(&self, value: Value) {
        self.outputs.borrow_mut().push(self.node_of(&value));
    }

    /// Declares a weight.
    pub fn weight(&self, name: impl Into<String>, shape: &[usize]) -> Weight {
        let weight = Weight { name: name.into(), shape: shape.to_vec() };
        self.weights.borrow_mut().push(weight.clone());
        weight
    }

    /// The weights declared so far.
    pub fn weights(&self) -> Vec<Weight> {
        self.weights.borrow().clone()
    }

    /// The nodes, each after its operands.
    #[doc(hidden)]
    pub fn nodes(&self) -> Ref<'_, Vec<Node>> {
        self.nodes.borrow()
    }

    /// The indices of the outputs among the nodes.
    #[doc(hidden)]
    pub fn outputs(&self) -> Vec<usize> {
        self.outputs.borrow().clone()
    }

    /// A new run of pictures, each picked from a value by its index. Nothing is copied.
    pub fn pictures<'g>(&'g self, picks: &[(Value<'g>, usize)]) -> Value<'g> {
        let shape = Shape { pictures: picks.len(), ..picks[0].0.shape() };
        for (value, index) in picks {
            assert!(*index < value.shape().pictures);
            assert_eq!(Shape { pictures: picks.len(), ..value.shape() }, shape);
        }
        let values: Vec<_> = picks.iter().map(|pick| pick.0).collect();
        let order = picks.iter().map(|pick| pick.1).enumerate().collect();
        self.push(Op::Pictures(order), &values, shape)
    }

    /// The channels of all the values in turn. For many narrow values, this copies less than
    /// [`Value::concat`] does, since it copies each once.
    pub fn side_by_side<'g>(&'g self, values: &[Value<'g>]) -> Value<'g> {
        let ranges: Vec<_> = values.iter().map(|value| 0..value.shape().channels).collect();
        let shape = Shape { channels: ranges.iter().map(Range::len).sum(), ..values[0].shape() };
        for value in values {
            assert_eq!(Shape { channels: shape.channels, ..value.shape() }, shape);
        }
        self.push(Op::Channels(ranges), values, shape)
    }

    fn node_of(&self, value: &Value) -> usize {
        assert!(std::ptr::eq(value.graph, self), "the value belongs to another graph");
        value.node
    }

    fn push(&self, op: Op, operands: &[Value], shape: Shape) -> Value<'_> {
        assert!(!shape.dims().contains(&0), "a value of shape {shape} is empty");
        let operands = operands.iter().map(|value| self.node_of(value)).collect();
        let mut nodes = self.nodes.borrow_mut();
        nodes.push(Node { op, operands, shape });
        Value { graph: self, node: nodes.len() - 1 }
    }
}

impl Value<'_> {
    /// The value's size.
    pub fn shape(self) -> Shape {
        self.graph.nodes.borrow()[self.node].shape
    }

    /// Applies a convolution.
    pub fn conv(self, conv: Conv) -> Self {
        let input = self.shape();
        let channels = *conv.kernel.shape.last().expect("a kernel has an output axis");
        let taps = conv.time_taps() * conv.window.kernel_size().pow(2);
        assert_eq!(conv.kernel.size(), taps * input.channels * channels, "{:?}", conv.kernel);
        assert!(conv.bias.as_ref().is_none_or(|bias| bias.size() == channels));
        let pictures = conv.time.map_or(input.pictures, |Time { frames, stride }| {
            assert!(frames > 0 && stride > 0 && (frames - 1) * stride < input.pictures);
            frames
        });
        let [height, width] = [input.height, input.width].map(|size| conv.window.resized(size));
        self.graph.push(Op::Conv(conv), &[self], Shape { pictures, channels, height, width })
    }

    /// Normalises each run of adjacent channels over a whole picture, with the biased variance.
    pub fn group_norm(self, groups: usize, epsilon: f32, scale: Weight, bias: Weight) -> Self {
        let channels = self.shape().channels;
        assert!(channels.is_multiple_of(groups), "{channels} channels in {groups} groups");
        assert_eq!([scale.size(), bias.size()], [channels; 2]);
        self.unary(Op::Norm(Norm::Group { groups, epsilon, scale, bias }))
    }

    /// At each position, `x / max(|x|, 1e-12) * sqrt(channels) * gamma`.
    pub fn rms_norm(self, gamma: Weight) -> Self {
        assert_eq!(gamma.size(), self.shape().channels);
        self.unary(Op::Norm(Norm::Rms { gamma }))
    }

    /// Applies a function to each number.
    pub fn activate(self, activation: Activation) -> Self {
        self.unary(Op::Activate(activation))
    }

    /// This value's channels, then `other`'s.
    pub fn concat(self, other: Self) -> Self {
        let (first, second) = (self.shape(), other.shape());
        assert_eq!(first, Shape { channels: first.channels, ..second });
        let shape = Shape { channels: first.channels + second.channels, ..first };
        self.graph.push(Op::Concat, &[self, other], shape)
    }

    /// Some of the channels.
    pub fn channels(self, range: Range<usize>) -> Self {
        assert!(range.end <= self.shape().channels);
        let shape = Shape { channels: range.len(), ..self.shape() };
        self.graph.push(Op::Channels(vec![range]), &[self], shape)
    }

    /// With this value as the queries, `softmax(q k^T / sqrt(channels)) v` over the positions of
    /// each picture: one head, as wide as the channels.
    pub fn attend(self, keys: Self, values: Self) -> Self {
        assert_eq!([keys.shape(), values.shape()], [self.shape(); 2]);
        self.graph.push(Op::Attention, &[self, keys, values], self.shape())
    }

    /// `x * (1 + scale) + shift`, where each picture has a vector of scales followed by shifts.
    pub fn modulate(self, vectors: Self) -> Self {
        let shape = self.shape();
        assert_eq!(vectors.shape().dims(), [shape.pictures, 2 * shape.channels, 1, 1]);
        self.graph.push(Op::Modulate, &[self, vectors], shape)
    }

    fn unary(self, op: Op) -> Self {
        self.graph.push(op, &[self], self.shape())
    }
}

impl Add for Value<'_> {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let (shape, addend) = (self.shape(), other.shape());
        let vectors = Shape { height: 1, width: 1, ..shape };
        assert!(addend == shape || addend == vectors, "cannot add {addend} to {shape}");
        self.graph.push(Op::Add, &[self, other], shape)
    }
}
