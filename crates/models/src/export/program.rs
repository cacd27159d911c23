//! A graph as JSON, which `python/splashdown/jax/_operators.py` turns into `jax.lax`.
//!
//! A node has an `id`, an `op`, the ids of its `operands`, and the operator's own fields. Pictures
//! have their channels last there, and no node depends on the sizes of the pictures.

use std::ops::Range;

use serde_json::{Value as Json, json};
use splashdown_kernels::plan::{Node, Norm, Op};
use splashdown_kernels::{Conv, Graph, Padding, Weight, Window};

use crate::nets::{PRESENT, Shortcut};

/// The inputs, the nodes that the outputs depend on, and the outputs. The `fixed` kernels are mostly
/// zeros, so their convolutions are given as the rearrangements that they stand for.
pub fn program(graph: &Graph, fixed: &[Shortcut]) -> Json {
    let nodes = graph.nodes();
    let outputs = graph.outputs();
    let mut is_needed = vec![false; nodes.len()];
    outputs.iter().for_each(|&id| is_needed[id] = true);
    let mut listed = Vec::new();
    for (id, node) in nodes.iter().enumerate().rev() {
        if !is_needed[id] || matches!(node.op, Op::Input) {
            continue;
        }
        let (mut fields, operands) = match heads_joined_by(node, &nodes) {
            Some(whole) => (json!({"op": "attention", "heads": node.operands.len()}), whole),
            None => (operator(&node.op, fixed), node.operands.clone()),
        };
        operands.iter().for_each(|&operand| is_needed[operand] = true);
        fields["id"] = json!(id);
        fields["operands"] = json!(operands);
        listed.push(fields);
    }
    listed.reverse();
    let inputs: Vec<_> = (0..nodes.len()).filter(|&id| matches!(nodes[id].op, Op::Input)).collect();
    json!({"inputs": inputs, "nodes": listed, "outputs": outputs})
}

fn operator(op: &Op, fixed: &[Shortcut]) -> Json {
    match op {
        Op::Input => unreachable!("inputs are listed apart"),
        Op::Conv(conv) => match fixed.iter().find(|it| it.name() == conv.kernel.name) {
            Some(shortcut) => rearrangement(shortcut),
            None => convolution(conv),
        },
        Op::Norm(Norm::Group { groups, epsilon, scale, bias }) => json!({
            "op": "group_norm",
            "groups": groups,
            "epsilon": epsilon,
            "weights": {"scale": weight(scale), "bias": weight(bias)},
        }),
        Op::Norm(Norm::Rms { gamma }) => {
            json!({"op": "rms_norm", "weights": {"gamma": weight(gamma)}})
        }
        Op::Activate(activation) => {
            json!({"op": "activate", "function": format!("{activation:?}").to_lowercase()})
        }
        Op::Add => json!({"op": "add"}),
        Op::Concat => json!({"op": "concat"}),
        Op::Channels(ranges) => {
            let ranges: Vec<_> = ranges.iter().map(|range| [range.start, range.end]).collect();
            json!({"op": "channels", "ranges": ranges})
        }
        Op::Pictures(picks) => json!({"op": "pictures", "picks": picks}),
        Op::Attention => json!({"op": "attention", "heads": 1}),
        Op::Modulate => json!({"op": "modulate"}),
    }
}

/// A window is a stride and zeros on each side, after the pixels are repeated or spread out.
fn convolution(conv: &Conv) -> Json {
    let mut fields = match conv.window {
        Window::Point => json!({"taps": 1, "padding": [0, 0]}),
        Window::Same => json!({}),
        Window::Down(Padding::After) => json!({"stride": 2, "padding": [0, 1]}),
        Window::Down(Padding::Around) => json!({"stride": 2}),
        Window::Up => json!({"repeat": 2}),
        Window::Transposed(Padding::After) => json!({"spread": 2, "padding": [2, 1]}),
        Window::Transposed(Padding::Around) => json!({"spread": 2, "padding": [1, 2]}),
        other => unreachable!("no model has the window {other:?}"),
    };
    fields["op"] = json!("conv");
    fields["weights"] = json!({"kernel": weight(&conv.kernel)});
    if let Some(bias) = &conv.bias {
        fields["weights"]["bias"] = weight(bias);
    }
    if let Some(time) = conv.time {
        fields["time"] = json!({"frames": time.frames, "stride": time.stride});
    }
    fields
}

fn rearrangement(shortcut: &Shortcut) -> Json {
    let Shortcut { window, outputs, frames, frame, .. } = *shortcut;
    json!({
        "op": if window == Shortcut::UP { "repeat_box" } else { "average_box" },
        "side": shortcut.side(),
        "frames": frames,
        "frame": frame,
        "outputs": outputs,
    })
}

/// The stored weight, the shape to read it in, and whether only its last tap in time is meant.
fn weight(weight: &Weight) -> Json {
    let whole = weight.name.strip_suffix(PRESENT);
    json!({"name": whole.unwrap_or(&weight.name), "shape": weight.shape, "last": whole.is_some()})
}

/// The whole queries, keys and values, if `node` joins attention heads that each take their share of
/// those. A graph has a few nodes for each head, and a hundred heads would take long to compile.
fn heads_joined_by(node: &Node, nodes: &[Node]) -> Option<Vec<usize>> {
    let Op::Channels(ranges) = &node.op else { return None };
    let width = node.shape.channels / ranges.len();
    let source = |id: usize, share: &Range<usize>| match (&nodes[id].op, &nodes[id].operands[..]) {
        (Op::Channels(taken), &[whole]) if taken[0] == *share => {
            (nodes[whole].shape == node.shape).then_some(whole)
        }
        _ => None,
    };
    let mut sources = node.operands.iter().enumerate().map(|(index, &head)| {
        let Node { op: Op::Attention, operands, .. } = &nodes[head] else { return None };
        let share = index * width..(index + 1) * width;
        operands.iter().map(|&id| source(id, &share)).collect::<Option<Vec<_>>>()
    });
    let first = sources.next()??;
    sources.all(|other| other.as_ref() == Some(&first)).then_some(first)
}
