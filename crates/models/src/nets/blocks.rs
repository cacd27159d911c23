//! The blocks that the image VAE and diffusers' `UNet2DModel` are both made of.

use splashdown_kernels::{Activation::Silu, Value, Window};

use super::layers::Scope;

/// More levels than any real model has. Each one doubles the scale between pixels and the deepest
/// level, so this limit keeps that number from overflowing.
pub const MOST_LEVELS: usize = 12;

/// What the blocks' weights do not record.
#[derive(Clone, Copy)]
pub struct Blocks {
    pub groups: usize,
    pub epsilon: f32,
}

impl Blocks {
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
        let mut h = self.stage(at, ["norm1", "conv1"], x, width);
        if let Some(time) = time {
            h = h + at.at("time_emb_proj").dense(time, width);
        }
        self.stage(at, ["norm2", "conv2"], h, width) + at.at("conv_shortcut").shortcut(x, width)
    }

    pub fn attention<'g>(self, at: &Scope<'g>, x: Value<'g>) -> Value<'g> {
        let project = |name, x| at.at(name).conv(x, Window::Point, x.shape().channels);
        let h = at.at("group_norm").group_norm(x, self.groups, self.epsilon);
        project("to_out.0", project("to_q", h).attend(project("to_k", h), project("to_v", h))) + x
    }

    pub fn middle<'g>(self, at: &Scope<'g>, x: Value<'g>, time: Option<Value<'g>>) -> Value<'g> {
        let width = x.shape().channels;
        let h = self.resnet(&at.at("resnets.0"), x, time, width);
        self.resnet(&at.at("resnets.1"), self.attention(&at.at("attentions.0"), h), time, width)
    }
}

/// Why norms of `groups` groups cannot run on these widths, if they cannot.
pub fn ungroupable(groups: usize, widths: &[usize]) -> Option<String> {
    let width = widths.iter().find(|width| !width.is_multiple_of(groups))?;
    Some(format!("{width} channels do not fall into {groups} groups: see the setting `groups`"))
}
