//! The architecture of the image VAE, which is diffusers' `AutoencoderKL`.

use serde_json::{Value, json};

use super::shapes::Shapes;
use super::vae::WeightNames;

/// The image VAE's sizes, as its weights show them. The size of a missing weight is guessed, so
/// that the weights can still be compared with a whole model and the missing ones named.
#[derive(Clone, Debug)]
pub struct ImageVaeSizes {
    /// The channels of each level, from the pixels down.
    pub widths: Vec<usize>,
    /// The channels of each level of the decoder, which FLUX.2's distilled VAE makes narrower.
    pub decoder_widths: Vec<usize>,
    /// The residual blocks in each level of the encoder. The decoder has one more.
    pub resnets: usize,
    /// The channels of a picture.
    pub pixel_channels: usize,
    /// The channels of a latent.
    pub latent_channels: usize,
    /// Whether a 1x1 convolution follows the encoder, as in SD and SDXL.
    pub has_quant_conv: bool,
    /// Whether a 1x1 convolution precedes the decoder, as in SD and SDXL.
    pub has_post_quant_conv: bool,
    /// Whether the mean and the variance of the latents are among the weights, as in FLUX.2.
    pub has_statistics: bool,
    has_attention: bool,
}

impl ImageVaeSizes {
    /// The names of the latents' mean and variance.
    pub const STATISTICS: [&str; 2] = ["bn.running_mean", "bn.running_var"];

    /// Reads the sizes off the weights. A level without any gets `missing_width` channels.
    pub fn infer(shapes: &Shapes, missing_width: usize) -> Self {
        let levels = shapes.count("encoder.down_blocks").max(shapes.count("decoder.up_blocks"));
        let down = |level: usize| format!("encoder.down_blocks.{level}.resnets");
        let up = |level: usize| format!("decoder.up_blocks.{}.resnets", levels - 1 - level);
        let has_statistics = shapes.has("bn");
        let decoder_width = |level| shapes.outputs(&up(level)).or(shapes.outputs(&down(level)));
        // Only FLUX.2's encoder and decoder may differ in width. Elsewhere that is an error.
        let width = |level| {
            shapes.outputs(&down(level)).filter(|_| has_statistics).or(decoder_width(level))
        };
        let resnets =
            |level| shapes.count(&down(level)).max(shapes.count(&up(level)).saturating_sub(1));
        let pixels = shapes.outputs("decoder.conv_out").or(shapes.inputs("encoder.conv_in"));
        let latents = shapes.outputs("encoder.conv_out").map(|both| both.div_ceil(2));
        let attends = |half| shapes.has(&format!("{half}.mid_block.attentions"));
        Self {
            widths: (0..levels).map(|level| width(level).unwrap_or(missing_width)).collect(),
            decoder_widths: (0..levels)
                .map(|level| decoder_width(level).unwrap_or(missing_width))
                .collect(),
            has_statistics,
            resnets: (0..levels).map(resnets).max().unwrap_or(0).max(1),
            pixel_channels: pixels.unwrap_or(3),
            latent_channels: shapes.inputs("decoder.conv_in").or(latents).unwrap_or(16),
            has_quant_conv: shapes.has("quant_conv"),
            has_post_quant_conv: shapes.has("post_quant_conv"),
            has_attention: attends("encoder") || attends("decoder"),
        }
    }

    /// The weights that a model of these sizes has.
    pub(super) fn weights(&self) -> WeightNames {
        let mut names = WeightNames::default();
        let fine_first = self.widths.clone();
        let coarse_first = self.decoder_widths.iter().rev().copied();
        for (half, list, resampler, widths, resnets) in [
            ("encoder", "down_blocks", "downsamplers", fine_first, self.resnets),
            ("decoder", "up_blocks", "upsamplers", coarse_first.collect(), self.resnets + 1),
        ] {
            names.convs(half, &["conv_in", "conv_out"]);
            names.group_norms(half, &["conv_norm_out"]);
            self.add_middle(&mut names, &format!("{half}.mid_block"));
            for (level, width) in widths.iter().enumerate() {
                let at = format!("{half}.{list}.{level}");
                for index in 0..resnets {
                    let changes_width = index == 0 && level > 0 && widths[level - 1] != *width;
                    add_resnet(&mut names, &format!("{at}.resnets.{index}"), changes_width);
                }
                if level + 1 < widths.len() {
                    names.conv(&format!("{at}.{resampler}.0"));
                }
            }
        }
        if self.has_quant_conv {
            names.conv("quant_conv");
        }
        if self.has_post_quant_conv {
            names.conv("post_quant_conv");
        }
        if self.has_statistics {
            names.0.extend(Self::STATISTICS.map(String::from));
        }
        names
    }

    fn add_middle(&self, names: &mut WeightNames, at: &str) {
        add_resnet(names, &format!("{at}.resnets.0"), false);
        add_resnet(names, &format!("{at}.resnets.1"), false);
        if self.has_attention {
            let at = format!("{at}.attentions.0");
            names.group_norms(&at, &["group_norm"]);
            names.convs(&at, &["to_q", "to_k", "to_v", "to_out.0"]);
        }
    }

    /// The sizes as options of diffusers' `config.json`.
    pub(super) fn options(&self) -> Value {
        let levels = self.widths.len();
        let mut options = json!({
            "block_out_channels": self.widths,
            "down_block_types": vec!["DownEncoderBlock2D"; levels],
            "up_block_types": vec!["UpDecoderBlock2D"; levels],
            "layers_per_block": self.resnets,
            "in_channels": self.pixel_channels,
            "out_channels": self.pixel_channels,
            "latent_channels": self.latent_channels,
            "mid_block_add_attention": self.has_attention,
            "use_quant_conv": self.has_quant_conv,
            "use_post_quant_conv": self.has_post_quant_conv,
        });
        if self.decoder_widths != self.widths {
            options["decoder_block_out_channels"] = json!(self.decoder_widths);
        }
        options
    }
}

fn add_resnet(names: &mut WeightNames, at: &str, changes_width: bool) {
    names.group_norms(at, &["norm1", "norm2"]);
    names.convs(at, &["conv1", "conv2"]);
    if changes_width {
        names.convs(at, &["conv_shortcut"]);
    }
}
