//! The blocks that the image VAE and diffusers' `UNet2DModel` are both made of.

use splashdown_kernels::{Activation::Silu, Value, Window};

use super::{folded, layers::Scope};

/// More levels than any real model has. Each one doubles the scale between pixels and the deepest
/// level, so this limit keeps that number from overflowing.
pub const MAX_LEVELS: usize = 12;

/// The settings of the blocks, which their weights do not record.
#[derive(Clone, Copy)]
pub struct Blocks {
    pub groups: usize,
    pub epsilon: f32,
    /// The channels of an attention head. Without it, one head has them all.
    pub head_width: Option<usize>,
    /// Whether the time scales and shifts a block's second norm, instead of being added before it.
    pub scale_shift: bool,
    /// The groups of the norm before the middle block's attention, if it has a norm.
    pub middle_groups: Option<usize>,
}

impl Blocks {
    /// Blocks as the image VAE has them.
    pub fn plain(groups: usize, epsilon: f32) -> Self {
        let middle_groups = Some(groups);
        Self { groups, epsilon, head_width: None, scale_shift: false, middle_groups }
    }

    /// A group norm, SiLU and a 3x3 convolution, with the `names` of the norm and the convolution.
    pub fn stage<'g>(
        self,
        at: &Scope<'g>,
        names: [&str; 2],
        x: Value<'g>,
        width: usize,
    ) -> Value<'g> {
        let h = at.at(names[0]).group_norm(x, self.groups, self.epsilon).activate(Silu);
        at.at(names[1]).conv(h, Window::Same, width)
    }

    pub fn resnet<'g>(
        self,
        at: &Scope<'g>,
        x: Value<'g>,
        time: Option<Value<'g>>,
        width: usize,
    ) -> Value<'g> {
        let h = self.stage(at, ["norm1", "conv1"], x, width);
        let project = |time, width| at.at("time_emb_proj").dense(time, width);
        let h = match time {
            Some(time) if self.scale_shift => {
                let h = at.at("norm2").group_norm(h, self.groups, self.epsilon);
                let h = h.modulate(project(time, 2 * width)).activate(Silu);
                at.at("conv2").conv(h, Window::Same, width)
            }
            Some(time) => self.stage(at, ["norm2", "conv2"], h + project(time, width), width),
            None => self.stage(at, ["norm2", "conv2"], h, width),
        };
        h + at.at("conv_shortcut").shortcut(x, width)
    }

    /// Applies a group norm, if `groups` is given, and then attention.
    pub fn attention<'g>(self, at: &Scope<'g>, x: Value<'g>, groups: Option<usize>) -> Value<'g> {
        let width = x.shape().channels;
        let project = |name, x| at.at(name).conv(x, Window::Point, width);
        let h = groups.map_or(x, |groups| at.at("group_norm").group_norm(x, groups, self.epsilon));
        let head_width = self.head_width.filter(|&head_width| head_width < width);
        if at.folds && head_width.is_none() {
            return folded::attend(at, h) + x;
        }
        let [q, k, v] = ["to_q", "to_k", "to_v"].map(|name| project(name, h));
        let Some(head_width) = head_width else {
            return project("to_out.0", q.attend(k, v)) + x;
        };
        let head = |start| {
            let [q, k, v] = [q, k, v].map(|all| all.channels(start..start + head_width));
            q.attend(k, v)
        };
        let heads: Vec<_> = (0..width).step_by(head_width).map(head).collect();
        project("to_out.0", at.graph.side_by_side(&heads)) + x
    }

    pub fn middle<'g>(self, at: &Scope<'g>, x: Value<'g>, time: Option<Value<'g>>) -> Value<'g> {
        let width = x.shape().channels;
        let h = self.resnet(&at.at("resnets.0"), x, time, width);
        let h = self.attention(&at.at("attentions.0"), h, self.middle_groups);
        self.resnet(&at.at("resnets.1"), h, time, width)
    }
}

/// The error message if one of `widths` is not a multiple of `groups`.
pub fn group_mismatch(groups: usize, widths: &[usize]) -> Option<String> {
    let width = widths.iter().find(|width| !width.is_multiple_of(groups))?;
    Some(format!("{width} channels do not fall into {groups} groups: see the setting `groups`"))
}
