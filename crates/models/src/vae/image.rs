//! The VAE of FLUX, SD3, SDXL and SD, as in diffusers' `AutoencoderKL`.

use serde_json::json;
use splashdown_kernels::{Padding, Value, Window};

use super::Sizes;
use crate::{
    Result,
    blocks::{Blocks, MOST_LEVELS, ungroupable},
    config::Config,
    layers::Scope,
    settings::Values,
    weights::Leaves,
};

pub struct Net {
    blocks: Blocks,
    /// Of each level, from the pixels down.
    widths: Vec<usize>,
    /// In each level of the encoder. The decoder has one more.
    resnets: usize,
    pixel_channels: usize,
    latent_channels: usize,
    /// SD and SDXL have a 1x1 convolution on each side of the latents.
    has_quant_conv: bool,
    has_post_quant_conv: bool,
}

impl Net {
    pub fn encode<'g>(&self, root: &Scope<'g>, pixels: Value<'g>) -> Value<'g> {
        let (at, blocks) = (root.at("encoder"), self.blocks);
        let mut x = at.at("conv_in").conv(pixels, Window::Same, self.widths[0]);
        for (level, &width) in self.widths.iter().enumerate() {
            let at = at.at("down_blocks").at(level);
            for index in 0..self.resnets {
                x = blocks.resnet(&at.at("resnets").at(index), x, None, width);
            }
            if level + 1 < self.widths.len() {
                x = at.at("downsamplers.0").conv(x, Window::Down(Padding::After), width);
            }
        }
        x = blocks.middle(&at.at("mid_block"), x, None);
        x = blocks.stage(&at, ["conv_norm_out", "conv_out"], x, 2 * self.latent_channels);
        if self.has_quant_conv {
            x = root.at("quant_conv").conv(x, Window::Point, 2 * self.latent_channels);
        }
        // The posterior's mean. The other half is its log variance.
        x.channels(0..self.latent_channels)
    }

    pub fn decode<'g>(&self, root: &Scope<'g>, mut x: Value<'g>) -> Value<'g> {
        let (at, blocks) = (root.at("decoder"), self.blocks);
        if self.has_post_quant_conv {
            x = root.at("post_quant_conv").conv(x, Window::Point, self.latent_channels);
        }
        x = at.at("conv_in").conv(x, Window::Same, self.widths[self.widths.len() - 1]);
        x = blocks.middle(&at.at("mid_block"), x, None);
        for (level, &width) in self.widths.iter().rev().enumerate() {
            let at = at.at("up_blocks").at(level);
            for index in 0..=self.resnets {
                x = blocks.resnet(&at.at("resnets").at(index), x, None, width);
            }
            if level + 1 < self.widths.len() {
                x = at.at("upsamplers.0").conv(x, Window::Up, width);
            }
        }
        blocks.stage(&at, ["conv_norm_out", "conv_out"], x, self.pixel_channels)
    }

    pub fn infer(leaves: &Leaves, blocks: Blocks) -> Result<Self> {
        let levels = leaves.count("encoder.down_blocks").max(leaves.count("decoder.up_blocks"));
        let down = |level: usize| format!("encoder.down_blocks.{level}.resnets");
        let up = |level: usize| format!("decoder.up_blocks.{}.resnets", levels - 1 - level);
        let width = |level| leaves.outputs(&up(level)).or(leaves.outputs(&down(level)));
        let resnets =
            |level| leaves.count(&down(level)).max(leaves.count(&up(level)).saturating_sub(1));
        let latents = leaves.outputs("encoder.conv_out").map(|both| both.div_ceil(2));
        let net = Self {
            blocks,
            widths: (0..levels).map(|level| width(level).unwrap_or(blocks.groups)).collect(),
            resnets: (0..levels).map(resnets).max().unwrap_or(0).max(1),
            pixel_channels: leaves
                .outputs("decoder.conv_out")
                .or(leaves.inputs("encoder.conv_in"))
                .unwrap_or(3),
            latent_channels: leaves.inputs("decoder.conv_in").or(latents).unwrap_or(16),
            has_quant_conv: leaves.has("quant_conv"),
            has_post_quant_conv: leaves.has("post_quant_conv"),
        };
        if !(1..=MOST_LEVELS).contains(&levels) {
            return Err(leaves.error(format!("the image VAE cannot have {levels} levels")));
        }
        if let Some(cause) = ungroupable(blocks.groups, &net.widths) {
            return Err(leaves.error(cause));
        }
        Ok(net)
    }

    pub(super) fn sizes(&self) -> Sizes {
        let Self { pixel_channels, latent_channels, .. } = *self;
        Sizes {
            pixel_channels,
            latent_channels,
            scale: 1 << (self.widths.len() - 1),
            time_scale: 1,
        }
    }
}

/// From the settings, or else from diffusers' `config.json`.
pub fn blocks(config: Option<Config>, settings: &Values) -> Result<Blocks> {
    let mut groups = 32;
    if let Some(mut config) = config {
        config.allow("act_fn", &[json!("silu"), json!("swish")])?;
        groups = config.take("norm_num_groups", groups)?;
    }
    let groups = settings.groups.map_or(groups.max(1), |groups| groups.get());
    Ok(Blocks { groups, epsilon: settings.epsilon })
}
