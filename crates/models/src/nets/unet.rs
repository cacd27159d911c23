//! The class-conditional Flax UNet.

use std::num::NonZero;

use splashdown_kernels::{Activation, Conv, Padding, Value, Weight, Window};

use super::layers::{Scope, TimeFeatures};
use super::{DenoiserNet, blocks::group_mismatch};
use crate::{Error, Result, Settings, settings::Values, weights::Leaves};

/// The UNet's sizes, which the shapes of its weights record.
#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    pub channels: usize,
    /// Rows in the embedding, the null class among them.
    pub classes: usize,
    pub widths: [usize; 3],
    pub class_width: usize,
    pub time_width: usize,
    pub cond_width: usize,
}

impl Sizes {
    /// The sizes of these leaves, once they are known to be all that the UNet needs and no more.
    pub fn of(leaves: &Leaves) -> Result<Self> {
        // No setting changes the weights' shapes, and a single group suits any width.
        let one = NonZero::new(1);
        let settings = Values { groups: one, input_groups: one, ..Values::default() };
        Ok(Unet::infer(leaves, settings)?.sizes)
    }

    /// The sizes of the published model, with any number of channels and classes.
    pub fn usual(channels: usize, classes: usize) -> Self {
        Self {
            channels,
            classes,
            widths: [32, 64, 128],
            class_width: 64,
            time_width: 64,
            cond_width: 128,
        }
    }
}

#[derive(Clone)]
pub struct Unet {
    pub sizes: Sizes,
    settings: Values,
}

impl DenoiserNet for Unet {
    fn channels(&self) -> usize {
        self.sizes.channels
    }

    fn classes(&self) -> usize {
        self.sizes.classes
    }

    /// The height and the width are halved twice.
    fn scale(&self) -> usize {
        4
    }

    fn time_features(&self) -> TimeFeatures {
        let Values { time_scale: scale, max_period, frequency_shift, sin_first, .. } =
            self.settings;
        TimeFeatures { width: self.sizes.time_width, scale, max_period, frequency_shift, sin_first }
    }

    fn forward<'g>(
        &self,
        at: &Scope<'g>,
        x: Value<'g>,
        time: Value<'g>,
        class: Option<Value<'g>>,
    ) -> Value<'g> {
        let class = class.expect("the embedding has at least one row");
        let Self { sizes, settings } = self;
        let [fine, coarse, deep] = sizes.widths;
        let activation = Activation::from(settings.activation);
        let join = |a: Value<'g>, b, in_order| if in_order { a.concat(b) } else { b.concat(a) };

        let table = at.at("class_emb").weight("embedding", &[sizes.classes, sizes.class_width]);
        let cond = join(time, class.conv(Conv::new(Window::Point, table)), settings.time_first);
        let cond = at.at("cond_proj1").dense(cond, sizes.cond_width).activate(activation);
        let cond = at.at("cond_proj2").dense(cond, sizes.cond_width);
        let cond = if settings.activate_cond { cond.activate(activation) } else { cond };

        let groups = self.groups();
        let block = |name, x, groups, width| self.block(&at.at(name), x, cond, groups, width);
        let down = Window::Down(settings.stride_padding.into());
        let up = |name, x, skip, width| {
            join(
                skip,
                at.at(name).conv(x, Window::Transposed(Padding::After), width),
                settings.skip_first,
            )
        };
        let a = block("down1_block1", x, self.input_groups(), fine);
        let a = block("down1_block2", a, groups, fine);
        let b = block("down2_block1", at.at("down2_stride").conv(a, down, coarse), groups, coarse);
        let h = block("down3_block1", at.at("down3_stride").conv(b, down, deep), groups, deep);
        let h = block("up1_block1", up("up1_transpose", h, b, coarse), groups, coarse);
        let h = block("up2_block1", up("up2_transpose", h, a, fine), groups, fine);
        at.at("out_conv").conv(self.norm(&at.at("out_gn"), h, groups), Window::Same, sizes.channels)
    }
}

impl Unet {
    fn block<'g>(
        &self,
        at: &Scope<'g>,
        x: Value<'g>,
        cond: Value<'g>,
        groups: usize,
        width: usize,
    ) -> Value<'g> {
        let h = at.at("conv1").conv(self.norm(&at.at("gn1"), x, groups), Window::Same, width);
        let h = h + at.at("cond_proj").dense(cond, width);
        let h =
            at.at("conv2").conv(self.norm(&at.at("gn2"), h, self.groups()), Window::Same, width);
        h + at.at("skip_conv").shortcut(x, width)
    }

    fn norm<'g>(&self, at: &Scope<'g>, x: Value<'g>, groups: usize) -> Value<'g> {
        at.group_norm(x, groups, self.settings.epsilon).activate(self.settings.activation.into())
    }

    fn groups(&self) -> usize {
        self.settings.groups.map_or(8, NonZero::get)
    }

    fn input_groups(&self) -> usize {
        self.settings
            .input_groups
            .map_or(self.groups().max(3).min(self.sizes.channels), NonZero::get)
    }

    /// A value for every setting, so that a saved model does not depend on a later release's defaults.
    pub fn settings(&self) -> Settings {
        let [groups, input_groups] = [self.groups(), self.input_groups()].map(NonZero::new);
        Settings::of(&Values { groups, input_groups, ..self.settings.clone() })
    }

    pub fn new(sizes: Sizes, settings: Values) -> Result<Self> {
        let unet = Self { sizes, settings };
        let of_input = group_mismatch(unet.input_groups(), &[sizes.channels]);
        let of_input = of_input.map(|cause| cause.replace("`groups`", "`input_groups`"));
        of_input
            .or(group_mismatch(unet.groups(), &sizes.widths))
            .map_or(Ok(unet), |cause| Err(Error::Input(cause)))
    }

    pub fn infer(leaves: &Leaves, settings: Values) -> Result<Self> {
        let shapes = leaves.shapes();
        let outputs = |layer, usual| shapes.outputs(layer).unwrap_or(usual);
        let class_width = outputs("class_emb", 64);
        let joined = shapes.inputs("cond_proj1").unwrap_or(128);
        let sizes = Sizes {
            channels: outputs("out_conv", 3),
            classes: shapes.inputs("class_emb").unwrap_or(1),
            widths: [
                outputs("down1_block2", 32),
                outputs("down2_block1", 64),
                outputs("down3_block1", 128),
            ],
            class_width,
            time_width: joined.saturating_sub(class_width).max(4).next_multiple_of(2),
            cond_width: outputs("cond_proj2", 128),
        };
        let unet = Self::new(sizes, settings)?;
        leaves.check(&unet.weights())?;
        Ok(unet)
    }

    pub fn weights(&self) -> Vec<Weight> {
        <dyn DenoiserNet>::weights(self)
    }
}
