//! The architecture of Wan's video VAE, which is diffusers' `AutoencoderKLWan`.

use serde_json::{Value, json};
use splashdown_base::{Error, Result};

use super::indices;
use super::shapes::Shapes;
use super::vae::{WeightNames, numbered};

/// The video VAE's sizes, as its weights show them. The size of a missing weight is guessed, so
/// that the weights can still be compared with a whole model and the missing ones named.
#[derive(Clone, Debug)]
pub struct WanVaeSizes {
    /// The channels that the encoder takes: those of a frame, times the pixels in a patch.
    pub pixel_channels: usize,
    /// The channels of a latent.
    pub latent_channels: usize,
    /// The channels after the encoder's first convolution.
    pub encoder_width: usize,
    /// The channels after the decoder's first convolution.
    pub decoder_width: usize,
    /// The encoder's levels, which come before its middle block.
    pub down: Vec<WanLevel>,
    /// The decoder's levels, which come after its middle block.
    pub up: Vec<WanLevel>,
    /// Whether a shortcut without weights goes around each level, as in Wan 2.2.
    pub is_residual: bool,
}

/// The layers that work at one size, each with its name. The last of them may change the size.
#[derive(Clone, Debug, Default)]
pub struct WanLevel(pub Vec<(String, WanLayer)>);

/// One layer of a level.
#[derive(Clone, Copy, Debug)]
pub enum WanLayer {
    /// A residual block.
    Residual {
        /// The layer's output channels.
        width: usize,
    },
    /// Halves or doubles the height and the width.
    Resample {
        /// The layer's output channels.
        width: usize,
        /// Whether the layer also halves or doubles the number of frames.
        in_time: bool,
    },
}

impl WanLayer {
    fn infer(shapes: &Shapes, name: &str) -> Self {
        let part = |part: &str| format!("{name}.{part}");
        let in_time = shapes.has(&part("time_conv"));
        match shapes.outputs(&part("conv")) {
            None if !in_time => {
                Self::Residual { width: shapes.outputs(&part("residual")).unwrap_or(1) }
            }
            width => Self::Resample { width: width.unwrap_or(1), in_time },
        }
    }

    /// The layer's output channels.
    pub fn width(self) -> usize {
        let (Self::Residual { width } | Self::Resample { width, .. }) = self;
        width
    }

    /// For a layer that resamples, whether it does so in time too.
    fn resampling(self) -> Option<bool> {
        match self {
            Self::Residual { .. } => None,
            Self::Resample { in_time, .. } => Some(in_time),
        }
    }
}

impl WanLevel {
    /// For a level that ends by resampling, whether it does so in time too.
    pub fn resampling(&self) -> Option<bool> {
        self.0.last()?.1.resampling()
    }

    fn resnets(&self) -> usize {
        self.0.iter().filter(|(_, layer)| layer.resampling().is_none()).count()
    }
}

impl WanVaeSizes {
    /// Reads the sizes off the weights.
    pub fn infer(shapes: &Shapes) -> Self {
        let is_residual = shapes.has("encoder.downsamples.0.downsamples")
            || shapes.has("decoder.upsamples.0.upsamples");
        let items = |list: String| (0..shapes.count(&list)).map(move |at| format!("{list}.{at}"));
        let levels = |half: &str, list: &str| {
            // Wan 2.1 has all its layers in one list, and Wan 2.2 has a list for each level.
            let mut names: Vec<_> = items(format!("{half}.{list}")).collect();
            if is_residual {
                names = names.iter().flat_map(|level| items(format!("{level}.{list}"))).collect();
            }
            let layer = |name: &String| (name.clone(), WanLayer::infer(shapes, name));
            let layers: Vec<_> = names.iter().map(layer).collect();
            let levels = layers.split_inclusive(|(_, layer)| layer.resampling().is_some());
            levels.map(|layers| WanLevel(layers.to_vec())).collect()
        };
        let pixels = shapes.inputs("encoder.conv1").or(shapes.outputs("decoder.head"));
        let latents = shapes.outputs("conv2").or(shapes.inputs("decoder.conv1"));
        Self {
            pixel_channels: pixels.unwrap_or(3),
            latent_channels: latents.unwrap_or(16),
            encoder_width: shapes.outputs("encoder.conv1").unwrap_or(1),
            decoder_width: shapes.outputs("decoder.conv1").unwrap_or(1),
            down: levels("encoder", "downsamples"),
            up: levels("decoder", "upsamples"),
            is_residual,
        }
    }

    /// The patch size to assume if no `config.json` gives one. Wan 2.2 takes twelve channels, which
    /// are a patch of 2x2 RGB pixels.
    pub fn usual_patch(&self) -> usize {
        if self.is_residual && self.pixel_channels == 12 { 2 } else { 1 }
    }

    /// The weights that a model of these sizes has.
    pub(super) fn weights(&self) -> WeightNames {
        let mut names = WeightNames::default();
        names.conv("conv1");
        names.conv("conv2");
        for (half, levels, mut channels) in
            [("encoder", &self.down, self.encoder_width), ("decoder", &self.up, self.decoder_width)]
        {
            names.convs(half, &["conv1", "middle.1.to_qkv", "middle.1.proj", "head.2"]);
            names.rms_norms(half, &["middle.1.norm", "head.0"]);
            add_residual(&mut names, &format!("{half}.middle.0"), false);
            add_residual(&mut names, &format!("{half}.middle.2"), false);
            for (at, layer) in levels.iter().flat_map(|level| &level.0) {
                match layer.resampling() {
                    None => add_residual(&mut names, at, layer.width() != channels),
                    Some(false) => names.convs(at, &["conv"]),
                    Some(true) => names.convs(at, &["conv", "time_conv"]),
                }
                channels = layer.width();
            }
        }
        names
    }

    pub(super) fn numbering(&self) -> Numbering {
        let resnets = self.down.first().map_or(0, WanLevel::resnets);
        Numbering { resnets, is_residual: self.is_residual }
    }

    /// The sizes as options of diffusers' `config.json`, which can only describe regular levels.
    pub(super) fn options(&self) -> Result<Value> {
        let base = self.encoder_width;
        let resnets = self.numbering().resnets;
        let in_time: Vec<_> = self.down.iter().filter_map(WanLevel::resampling).collect();
        let is_regular = resnets > 0
            && [self.down.len(), self.up.len()] == [in_time.len() + 1; 2]
            && self.down.iter().all(|level| level.resnets() == resnets)
            && self.up.iter().all(|level| level.resnets() == resnets + 1)
            && self.up.iter().rev().filter_map(WanLevel::resampling).eq(in_time.iter().copied());
        if !is_regular {
            return Err(Error::invalid(
                "diffusers has no video VAE whose levels differ like these",
            ));
        }
        let multiple = |level: &WanLevel| match level.0[0].1.width() {
            width if width.is_multiple_of(base) => Ok(width / base),
            width => Err(Error::invalid(format!(
                "diffusers has no width of {width} above one of {base}"
            ))),
        };
        let multiples = self.down.iter().map(multiple).collect::<Result<Vec<_>>>()?;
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
        if self.is_residual {
            options["is_residual"] = true.into();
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

/// How the layers of the levels are numbered. Flax counts a level's resampler among its blocks,
/// where diffusers gives it a name. Only Wan 2.1's encoder is one list in both.
#[derive(Clone, Copy)]
pub(super) struct Numbering {
    /// The residual blocks in each level of the encoder. Those of the decoder have one more.
    resnets: usize,
    is_residual: bool,
}

impl Numbering {
    pub fn in_diffusers<'a>(names: impl Iterator<Item = &'a str> + Clone) -> Self {
        let last = |list| indices(names.clone(), list).pop_last();
        let of_encoder = last("encoder.down_blocks.0.resnets").map(|last| last + 1);
        Self {
            resnets: last("decoder.up_blocks.0.resnets").or(of_encoder).unwrap_or(0),
            is_residual: of_encoder.is_some() || names.clone().any(|it| it.contains(".upsampler.")),
        }
    }

    /// For the encoder and the decoder: the word in their lists' names, a level's blocks, and
    /// diffusers' name for its resampler.
    fn halves(self) -> impl Iterator<Item = (&'static str, &'static str, usize, &'static str)> {
        let upsampler = if self.is_residual { "upsampler." } else { "upsamplers.0." };
        let encoder = self.is_residual.then_some(("encoder", "down", self.resnets, "downsampler."));
        encoder.into_iter().chain([("decoder", "up", self.resnets + 1, upsampler)])
    }

    /// Renumbers a `layer` of diffusers for Flax. Returns `None` if it is in no level.
    pub fn to_flax(self, layer: &str) -> Option<String> {
        self.halves().find_map(|(half, way, resnets, resampler)| {
            let (level, rest) = numbered(layer, &format!("^{half}.{way}_blocks."))?;
            let resampler = || Some((resnets, rest.strip_prefix(resampler)?));
            let (index, rest) = numbered(rest, "resnets.").or_else(resampler)?;
            Some(if self.is_residual {
                format!("^{half}.{way}samples.{level}.{way}samples.{index}.{rest}")
            } else {
                format!("^{half}.{way}samples.{}.{rest}", level * (resnets + 1) + index)
            })
        })
    }

    /// The inverse of [`to_flax`](Self::to_flax).
    pub fn to_diffusers(self, layer: &str) -> Option<String> {
        self.halves().find_map(|(half, way, resnets, resampler)| {
            let (number, rest) = numbered(layer, &format!("^{half}.{way}samples."))?;
            let (level, (index, rest)) = if self.is_residual {
                (number, numbered(rest, &format!("{way}samples."))?)
            } else {
                (number / (resnets + 1), (number % (resnets + 1), rest))
            };
            let block = if index < resnets { &format!("resnets.{index}.") } else { resampler };
            Some(format!("^{half}.{way}_blocks.{level}.{block}{rest}"))
        })
    }
}
