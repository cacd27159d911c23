//! Fuses a graph's operators into the few steps that touch memory.
//!
//! A concatenation, a norm and an activation store nothing: they become a [`View`], which the next
//! step applies as it reads. An addition is done by the convolution before it, as that writes.
//!
//! This module is public only for splashdown's other back ends, which pin this crate's exact
//! version. It is no part of the promised API, and may change in any release.

use std::{collections::HashSet, ops::Range};

use crate::{Activation, Conv, Error, Graph, Result, Shape, Tensor, Weight, Window};
pub use crate::{
    backend::{Sealed, check_weight, copy_weight},
    graph::{Node, Norm, Op, Time},
};

/// A view may join channels only at a multiple of this, the widest vector that a back end uses.
const CHANNEL_ALIGNMENT: usize = 16;

/// A stored tensor, numbered by the step that makes it.
pub type Slot = usize;

/// A graph as the back ends run it: steps in order, each of which stores one tensor.
pub struct Plan {
    pub steps: Vec<Step>,
    pub outputs: Vec<Slot>,
    /// See [`Graph::beside`].
    pub beside: usize,
    /// See [`Graph::held`].
    pub held: usize,
    /// See [`Graph::is_last`].
    pub is_last: bool,
}

/// One pass over memory, and the shape of the tensor that it stores.
#[derive(Clone)]
pub struct Step {
    pub work: Work,
    pub shape: Shape,
    /// Whether a group norm will want the result's mean and variance.
    pub measured: bool,
}

/// What a step computes. Matches over it name every variant, so that the compiler lists all the
/// places that a new operator must be added to.
#[derive(Clone)]
#[expect(clippy::large_enum_variant, reason = "nearly every step is of the large kind")]
pub enum Work {
    /// The graph's next input.
    Input,
    /// `conv(view) + addend`, with either part optional.
    Apply { view: View, conv: Option<Conv>, addend: Option<Slot> },
    /// These channels of each slot, side by side.
    Channels(Vec<(Slot, Range<usize>)>),
    /// One picture of each slot.
    Pictures(Vec<(Slot, usize)>),
    /// Queries, keys and values.
    Attention([Slot; 3]),
    /// Pictures, and for each a vector of scales and shifts.
    Modulate([Slot; 2]),
}

/// `activation(norm(concat(parts)))`.
#[derive(Clone)]
pub struct View {
    pub parts: Vec<Slot>,
    pub norm: Option<Norm>,
    pub activation: Option<Activation>,
}

/// The shape of tensors whose channels are side by side.
pub fn joined(parts: impl IntoIterator<Item = Shape>) -> Shape {
    let join = |a: Shape, b: Shape| Shape { channels: a.channels + b.channels, ..a };
    parts.into_iter().reduce(join).expect("a view has a part")
}

impl Step {
    /// The operations in this many rows of each picture, by the operator's definition.
    pub fn flops(&self, rows: usize) -> f64 {
        let Shape { pictures, channels, width, .. } = self.shape;
        let multiplications = match &self.work {
            Work::Apply { conv: Some(Conv { window, kernel, .. }), .. } => match window {
                // A transposed convolution applies its kernel once for each input, not output.
                Window::Transposed(_) => kernel.size() as f64 / 4.0,
                Window::Point | Window::Same | Window::Down(_) | Window::Up => kernel.size() as f64,
            },
            Work::Attention(_) => 2.0 * (self.shape.area() * channels) as f64,
            Work::Apply { conv: None, .. }
            | Work::Input
            | Work::Channels(_)
            | Work::Modulate(_)
            | Work::Pictures(_) => 0.0,
        };
        2.0 * (pictures * rows * width) as f64 * multiplications
    }

    /// A profile's name for steps of this kind and size. `conv` says how a convolution is computed,
    /// and how many channels it reads.
    pub fn label(&self, conv: Option<(String, usize)>) -> String {
        let kind = match (conv, &self.work) {
            (Some((method, inputs)), _) => format!("{method} {inputs}->"),
            (None, Work::Attention(_)) => "attention ".into(),
            (None, Work::Modulate(_)) => "modulate ".into(),
            (None, Work::Input | Work::Apply { .. } | Work::Channels(_) | Work::Pictures(_)) => {
                "copy ".into()
            }
        };
        let [pictures, channels, height, width] = self.shape.dims();
        format!("{kind}{channels}, {pictures}x{height}x{width}")
    }
}

impl Work {
    pub fn is_input(&self) -> bool {
        matches!(self, Self::Input)
    }

    pub fn operands(&self) -> Vec<Slot> {
        match self {
            Self::Input => Vec::new(),
            Self::Apply { view, addend, .. } => view.parts.iter().chain(addend).copied().collect(),
            Self::Channels(parts) => parts.iter().map(|part| part.0).collect(),
            Self::Pictures(picks) => picks.iter().map(|pick| pick.0).collect(),
            Self::Attention(slots) => slots.to_vec(),
            Self::Modulate(slots) => slots.to_vec(),
        }
    }

    /// The operands that are read through a view.
    pub fn viewed(&self) -> &[Slot] {
        match self {
            Self::Apply { view, .. } => &view.parts,
            Self::Input
            | Self::Channels(_)
            | Self::Pictures(_)
            | Self::Attention(_)
            | Self::Modulate(_) => &[],
        }
    }

    pub fn conv(&self) -> Option<&Conv> {
        match self {
            Self::Apply { conv, .. } => conv.as_ref(),
            Self::Input
            | Self::Channels(_)
            | Self::Pictures(_)
            | Self::Attention(_)
            | Self::Modulate(_) => None,
        }
    }

    pub fn weights(&self) -> Vec<&Weight> {
        let (view, conv) = match self {
            Self::Apply { view, conv, .. } => (view, conv),
            Self::Input
            | Self::Channels(_)
            | Self::Pictures(_)
            | Self::Attention(_)
            | Self::Modulate(_) => {
                return Vec::new();
            }
        };
        let of_norm = match &view.norm {
            Some(Norm::Group { scale, bias, .. }) => vec![scale, bias],
            Some(Norm::Rms { gamma }) => vec![gamma],
            None => Vec::new(),
        };
        let of_conv = conv.iter().flat_map(|conv| [&conv.kernel].into_iter().chain(&conv.bias));
        of_norm.into_iter().chain(of_conv).collect()
    }

    /// Whether one picture of the result can depend on another picture of an operand.
    fn mixes_pictures(&self) -> bool {
        match self {
            Self::Apply { conv, .. } => conv.as_ref().is_some_and(|conv| conv.time.is_some()),
            Self::Pictures(_) => true,
            Self::Input | Self::Channels(_) | Self::Attention(_) | Self::Modulate(_) => false,
        }
    }

    pub fn weight_bytes(&self) -> usize {
        self.weights().iter().map(|weight| weight.bytes()).sum()
    }
}

impl Plan {
    pub fn new(graph: &Graph) -> Self {
        let (nodes, outputs) = (graph.nodes.borrow(), graph.outputs.borrow());
        let readers = count_readers(&nodes, &outputs);
        let mut waits = vec![false; nodes.len()];
        for (index, node) in nodes.iter().enumerate() {
            if matches!(node.op, Op::Add) && readers[index] > 0 {
                let first = node.operands[0];
                waits[first] = matches!(nodes[first].op, Op::Conv(_)) && readers[first] == 1;
            }
        }
        let mut fuser = Fuser { nodes: &nodes, waits, views: Vec::new(), steps: Vec::new() };
        for (index, node) in nodes.iter().enumerate() {
            let wanted = readers[index] > 0 || matches!(node.op, Op::Input);
            let view = (wanted && !fuser.waits[index]).then(|| fuser.fuse(node));
            fuser.views.push(view);
        }
        let outputs = outputs.iter().map(|&node| fuser.stored(node)).collect();
        let Graph { beside, held, is_last, .. } = *graph;
        Self { steps: fuser.steps, outputs, beside, held, is_last }
    }

    /// The weights of all the steps, in the order that they are needed.
    pub fn weights(&self) -> Vec<&Weight> {
        self.steps.iter().flat_map(|step| step.work.weights()).collect()
    }

    /// A weight that several steps use counts once.
    pub fn weight_bytes(&self) -> usize {
        HashSet::<_>::from_iter(self.weights()).iter().map(|weight| weight.bytes()).sum()
    }

    /// The step's convolution, if it has one, and the shape of what that reads.
    pub fn conv_of<'a>(&self, step: &'a Step) -> Option<(&'a Conv, Shape)> {
        let parts = step.work.viewed().iter().map(|&part| self.steps[part].shape);
        step.work.conv().map(|conv| (conv, joined(parts)))
    }

    /// Whether it hands frames on to a clip's next run, as outputs beside its result.
    pub fn has_history(&self) -> bool {
        self.outputs.len() > 1
    }

    /// Whether every step has the same pictures, and none has an effect on another.
    pub fn keeps_pictures_apart(&self) -> bool {
        self.steps.iter().all(|step| {
            step.shape.pictures == self.steps[0].shape.pictures && !step.work.mixes_pictures()
        })
    }

    /// A plan that keeps its pictures apart, for another number of them.
    pub fn for_pictures(&self, pictures: usize) -> Self {
        let mut steps = self.steps.clone();
        steps.iter_mut().for_each(|step| step.shape.pictures = pictures);
        Self { steps, outputs: self.outputs.clone(), ..*self }
    }

    pub fn check_inputs(&self, inputs: &[Tensor]) -> Result<()> {
        let declared = self.steps.iter().filter(|step| step.work.is_input());
        let declared: Vec<_> = declared.map(|step| step.shape.dims()).collect();
        let given: Vec<_> = inputs.iter().map(|input| input.shape().dims()).collect();
        if declared != given {
            return Err(Error::Shape(format!("the graph takes {declared:?}, not {given:?}")));
        }
        Ok(())
    }
}

/// How often each node is read on the way to an output.
fn count_readers(nodes: &[Node], outputs: &[usize]) -> Vec<usize> {
    let mut readers = vec![0; nodes.len()];
    outputs.iter().for_each(|&node| readers[node] += 1);
    for (index, node) in nodes.iter().enumerate().rev() {
        if readers[index] > 0 {
            node.operands.iter().for_each(|&operand| readers[operand] += 1);
        }
    }
    readers
}

struct Fuser<'a> {
    nodes: &'a [Node],
    /// Which nodes are convolutions that are deferred, to be fused with the addition after them.
    waits: Vec<bool>,
    views: Vec<Option<View>>,
    steps: Vec<Step>,
}

impl Fuser<'_> {
    fn fuse(&mut self, node: &Node) -> View {
        let operands = &node.operands;
        let work = match &node.op {
            Op::Input => Work::Input,
            Op::Norm(norm) => {
                let parts = match norm {
                    Norm::Group { .. } => {
                        let parts = self.parts(operands[0]);
                        parts.iter().for_each(|&part| self.steps[part].measured = true);
                        parts
                    }
                    Norm::Rms { .. } => vec![self.stored(operands[0])],
                };
                return View { parts, norm: Some(norm.clone()), activation: None };
            }
            Op::Activate(activation) => {
                if self.view(operands[0]).activation.is_some() {
                    self.stored(operands[0]);
                }
                return View { activation: Some(*activation), ..self.view(operands[0]) };
            }
            Op::Concat => {
                let parts = [self.parts(operands[0]), self.parts(operands[1])].concat();
                if self.nodes[operands[0]].shape.channels.is_multiple_of(CHANNEL_ALIGNMENT) {
                    return View { parts, norm: None, activation: None };
                }
                let whole = |part: Slot| (part, 0..self.steps[part].shape.channels);
                Work::Channels(parts.into_iter().map(whole).collect())
            }
            Op::Conv(_) => self.apply(node, None),
            Op::Add => {
                let addend = Some(self.stored(operands[1]));
                if self.waits[operands[0]] {
                    self.apply(&self.nodes[operands[0]], addend)
                } else {
                    Work::Apply { view: self.view(operands[0]), conv: None, addend }
                }
            }
            Op::Channels(ranges) => Work::Channels(
                operands.iter().map(|&operand| self.stored(operand)).zip(ranges.clone()).collect(),
            ),
            Op::Pictures(picks) => Work::Pictures(
                picks.iter().map(|&(from, index)| (self.stored(operands[from]), index)).collect(),
            ),
            Op::Modulate => Work::Modulate([0, 1].map(|i| self.stored(operands[i]))),
            Op::Attention => Work::Attention([0, 1, 2].map(|i| self.stored(operands[i]))),
        };
        self.push(work, node.shape)
    }

    fn apply(&self, node: &Node, addend: Option<Slot>) -> Work {
        let Op::Conv(conv) = &node.op else { unreachable!("only convolutions wait") };
        Work::Apply { view: self.view(node.operands[0]), conv: Some(conv.clone()), addend }
    }

    fn view(&self, node: usize) -> View {
        self.views[node].clone().expect("operands come before their readers")
    }

    /// Slots that hold the node's value side by side, with nothing left to apply.
    fn parts(&mut self, node: usize) -> Vec<Slot> {
        match self.view(node) {
            View { parts, norm: None, activation: None } => parts,
            _ => vec![self.stored(node)],
        }
    }

    /// One slot that holds the node's value, with nothing left to apply.
    fn stored(&mut self, node: usize) -> Slot {
        let view = self.view(node);
        if view.parts.len() > 1 || view.norm.is_some() || view.activation.is_some() {
            let work = Work::Apply { view, conv: None, addend: None };
            self.views[node] = Some(self.push(work, self.nodes[node].shape));
        }
        self.view(node).parts[0]
    }

    fn push(&mut self, work: Work, shape: Shape) -> View {
        self.steps.push(Step { work, shape, measured: false });
        View { parts: vec![self.steps.len() - 1], norm: None, activation: None }
    }
}
