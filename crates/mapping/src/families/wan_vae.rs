//! The architecture of Wan 2.1's video VAE, which is diffusers' `AutoencoderKLWan`.

use serde_json::{Value, json};
use splashdown_storage::{Error, Result};

use super::shapes::Shapes;
use super::vae::WeightNames;

/// What the video VAE's weights record about it. Where a weight is missing, a size is a guess, so
/// that the weights can still be compared with a whole model and the missing ones named.
#[derive(Clone, Debug)]
pub struct WanVaeSizes {
    /// The channels of a frame.
    pub pixel_channels: usize,
    /// The channels of a latent.
    pub latent_channels: usize,
    /// The channels after the encoder's first convolution.
    pub encoder_width: usize,
    /// The channels after the decoder's first convolution.
    pub decoder_width: usize,
    /// The encoder's layers before its middle block.
    pub down: Vec<WanLayer>,
    /// The decoder's layers after its middle block.
    pub up: Vec<WanLayer>,
}

/// One layer in the encoder's or the decoder's list.
#[derive(Clone, Copy, Debug)]
pub enum WanLayer {
    /// A residual block.
    Residual {
        /// The channels that it yields.
        width: usize,
    },
    /// Halves or doubles the height and the width.
    Resample {
        /// The channels that it yields.
        width: usize,
        /// Whether it halves or doubles the frames too.
        in_time: bool,
    },
}

impl WanLayer {
    fn width(self) -> usize {
        let (Self::Residual { width } | Self::Resample { width, .. }) = self;
        width
    }

    /// For a layer that resamples, whether it does so in time too.
    pub fn resampling(&self) -> Option<bool> {
        match *self {
            Self::Residual { .. } => None,
            Self::Resample { in_time, .. } => Some(in_time),
        }
    }
}

impl WanVaeSizes {
    /// Reads the sizes off the weights.
    pub fn infer(shapes: &Shapes) -> Self {
        let layer = |list: &str, index| {
            let part = |name: &str| format!("{list}.{index}.{name}");
            let in_time = shapes.has(&part("time_conv"));
            match shapes.outputs(&part("conv")) {
                None if !in_time => {
                    WanLayer::Residual { width: shapes.outputs(&part("residual")).unwrap_or(1) }
                }
                width => WanLayer::Resample { width: width.unwrap_or(1), in_time },
            }
        };
        let layers = |list| (0..shapes.count(list)).map(|index| layer(list, index)).collect();
        let pixels = shapes.inputs("encoder.conv1").or(shapes.outputs("decoder.head"));
        let latents = shapes.outputs("conv2").or(shapes.inputs("decoder.conv1"));
        Self {
            pixel_channels: pixels.unwrap_or(3),
            latent_channels: latents.unwrap_or(16),
            encoder_width: shapes.outputs("encoder.conv1").unwrap_or(1),
            decoder_width: shapes.outputs("decoder.conv1").unwrap_or(1),
            down: layers("encoder.downsamples"),
            up: layers("decoder.upsamples"),
        }
    }

    /// The weights that a model of these sizes has.
    pub(super) fn weights(&self) -> WeightNames {
        let mut names = WeightNames::default();
        names.conv("conv1");
        names.conv("conv2");
        for (half, list, layers, mut channels) in [
            ("encoder", "downsamples", &self.down, self.encoder_width),
            ("decoder", "upsamples", &self.up, self.decoder_width),
        ] {
            names.convs(half, &["conv1", "middle.1.to_qkv", "middle.1.proj", "head.2"]);
            names.rms_norms(half, &["middle.1.norm", "head.0"]);
            add_residual(&mut names, &format!("{half}.middle.0"), false);
            add_residual(&mut names, &format!("{half}.middle.2"), false);
            for (index, layer) in layers.iter().enumerate() {
                let at = format!("{half}.{list}.{index}");
                match layer.resampling() {
                    None => add_residual(&mut names, &at, layer.width() != channels),
                    Some(false) => names.convs(&at, &["conv"]),
                    Some(true) => names.convs(&at, &["conv", "time_conv"]),
                }
                channels = layer.width();
            }
        }
        names
    }

    /// The residual blocks in the encoder's first level. Those of the decoder have one more.
    pub(super) fn resnets(&self) -> usize {
        self.down.iter().take_while(|layer| layer.resampling().is_none()).count()
    }

    /// The sizes as options of diffusers' `config.json`, which can only describe regular levels.
    pub(super) fn options(&self) -> Result<Value> {
        let (base, resnets, resamples) =
            (self.encoder_width, self.resnets(), |layer: &WanLayer| layer.resampling().is_some());
        let in_time: Vec<_> = self.down.iter().filter_map(WanLayer::resampling).collect();
        let is_regular = resnets > 0
            && self.down.split(resamples).all(|level| level.len() == resnets)
            && self.up.split(resamples).all(|level| level.len() == resnets + 1)
            && self.up.iter().rev().filter_map(WanLayer::resampling).eq(in_time.iter().copied());
        if !is_regular {
            return Err(Error::invalid(
                "diffusers has no video VAE whose levels differ like these",
            ));
        }
        let multiple = |level: &[WanLayer]| match level[0].width() {
            width if width.is_multiple_of(base) => Ok(width / base),
            width => Err(Error::invalid(format!(
                "diffusers has no width of {width} above one of {base}"
            ))),
        };
        let multiples = self.down.split(resamples).map(multiple).collect::<Result<Vec<_>>>()?;
        let mut options = json!({
            "base_dim": base,
            "dim_mult": multiples,
            "num_res_blocks": resnets,
            "attn_scales": [],
            "temperal_downsample": in_time,
            "in_channels": self.pixel_channels,
            "out_channels": self.pixel_channels,
            "z_dim": self.latent_channels,
        });
        let decoder_base = self.decoder_width / multiples[multiples.len() - 1];
        if decoder_base != base {
            options["decoder_base_dim"] = decoder_base.into();
        }
        Ok(options)
    }
}

fn add_residual(names: &mut WeightNames, at: &str, changes_width: bool) {
    names.rms_norms(at, &["residual.0", "residual.3"]);
    names.convs(at, &["residual.2", "residual.6"]);
    if changes_width {
        names.convs(at, &["shortcut"]);
    }
}
