//! The VAE of FLUX.2, FLUX.1, SD3, SDXL and SD, as in diffusers' `AutoencoderKL`.

use serde_json::json;
use splashdown_base::vae_settings::{USUAL_ACTIVATIONS, USUAL_GROUPS};
use splashdown_kernels::{Padding, Value, Window};
use splashdown_mapping::ImageVaeSizes;

use super::blocks::{Blocks, MAX_LEVELS, group_mismatch};
use super::{Past, VaeNet, VaeSizes, layers::Scope};
use crate::{Result, config::Config, settings::Values, weights::Leaves};

pub struct ImageVae {
    blocks: Blocks,
    sizes: ImageVaeSizes,
}

impl VaeNet for ImageVae {
    fn encode<'g>(&self, root: &Scope<'g>, _: &mut Past<'g, '_>, pixels: Value<'g>) -> Value<'g> {
        let at = root.at("encoder");
        let blocks = self.blocks;
        let sizes = &self.sizes;
        let mut x = at.at("conv_in").conv(pixels, Window::Same, sizes.widths[0]);
        for (level, &width) in sizes.widths.iter().enumerate() {
            let at = at.at("down_blocks").at(level);
            for index in 0..sizes.resnets {
                x = blocks.resnet(&at.at("resnets").at(index), x, None, width);
            }
            if level + 1 < sizes.widths.len() {
                x = at.at("downsamplers.0").conv(x, Window::Down(Padding::After), width);
            }
        }
        x = blocks.middle(&at.at("mid_block"), x, None);
        x = blocks.stage(&at, ["conv_norm_out", "conv_out"], x, 2 * sizes.latent_channels);
        if sizes.has_quant_conv {
            x = root.at("quant_conv").conv(x, Window::Point, 2 * sizes.latent_channels);
        }
        x
    }

    fn decode<'g>(&self, root: &Scope<'g>, _: &mut Past<'g, '_>, mut x: Value<'g>) -> Value<'g> {
        let at = root.at("decoder");
        let blocks = self.blocks;
        let sizes = &self.sizes;
        if sizes.has_post_quant_conv {
            x = root.at("post_quant_conv").conv(x, Window::Point, sizes.latent_channels);
        }
        x = at.at("conv_in").conv(x, Window::Same, sizes.decoder_widths[sizes.widths.len() - 1]);
        x = blocks.middle(&at.at("mid_block"), x, None);
        for (level, &width) in sizes.decoder_widths.iter().rev().enumerate() {
            let at = at.at("up_blocks").at(level);
            for index in 0..=sizes.resnets {
                x = blocks.resnet(&at.at("resnets").at(index), x, None, width);
            }
            if level + 1 < sizes.widths.len() {
                x = at.at("upsamplers.0").conv(x, Window::Up, width);
            }
        }
        blocks.stage(&at, ["conv_norm_out", "conv_out"], x, sizes.pixel_channels)
    }

    fn sizes(&self) -> VaeSizes {
        let ImageVaeSizes { pixel_channels, latent_channels, ref widths, .. } = self.sizes;
        let scale = 1 << (widths.len() - 1);
        VaeSizes { pixel_channels, latent_channels, scale, time_scale: 1, patch: 1, clamps: false }
    }

    fn statistics(&self) -> Option<[&'static str; 2]> {
        self.sizes.has_statistics.then_some(ImageVaeSizes::STATISTICS)
    }

    fn settings(&self) -> String {
        format!("{} {:e}", self.blocks.groups, self.blocks.epsilon)
    }
}

impl ImageVae {
    /// The norms' groups come from the settings, or else from diffusers' `config.json`.
    pub fn infer(leaves: &Leaves, config: Option<Config>, settings: &Values) -> Result<Self> {
        let mut groups = USUAL_GROUPS as usize;
        if let Some(mut config) = config {
            config.allow("act_fn", &USUAL_ACTIVATIONS.map(|name| json!(name)))?;
            groups = config.take("norm_num_groups", groups)?;
        }
        let groups = settings.groups.map_or(groups.max(1), |groups| groups.get());
        let sizes = ImageVaeSizes::infer(&leaves.shapes(), groups);
        let levels = sizes.widths.len();
        if !(1..=MAX_LEVELS).contains(&levels) {
            return Err(leaves.error(format!("the image VAE cannot have {levels} levels")));
        }
        if let Some(cause) =
            group_mismatch(groups, &[&sizes.widths[..], &sizes.decoder_widths].concat())
        {
            return Err(leaves.error(cause));
        }
        Ok(Self { blocks: Blocks::plain(groups, settings.epsilon), sizes })
    }
}
