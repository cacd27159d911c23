//! The names of the two VAEs in Flax, in diffusers and in their original files.

use std::{collections::BTreeSet, sync::Arc};

use splashdown_array::Leaf;
use splashdown_base::Result;

use super::wan_vae::Numbering;
use super::{before, indices, namings};
use crate::rules::source::Source;
use crate::rules::state::State;

/// A part of a layer's name in Flax, in diffusers, and in other files. `^` is the name's start.
/// Rows apply downwards on the way from Flax, and upwards on the way back.
type NameRow = (&'static str, &'static str, &'static [&'static str]);

/// The third column is the naming of FLUX's `ae.safetensors` and of LDM.
#[rustfmt::skip]
const IMAGE: &[NameRow] = &[
    (".down_blocks.", ".down_blocks.", &[".down."]),
    (".up_blocks.", ".up_blocks.", &[".up."]),
    (".resnets.", ".resnets.", &[".block."]),
    (".downsamplers.0.", ".downsamplers.0.conv.", &[".downsample.conv."]),
    (".upsamplers.0.", ".upsamplers.0.conv.", &[".upsample.conv."]),
    (".mid_block.resnets.0.", ".mid_block.resnets.0.", &[".mid.block_1."]),
    (".mid_block.resnets.1.", ".mid_block.resnets.1.", &[".mid.block_2."]),
    (".mid_block.attentions.0.", ".mid_block.attentions.0.", &[".mid.attn_1."]),
    (".group_norm.", ".group_norm.", &[".norm."]),
    (".to_q.", ".to_q.", &[".q."]),
    (".to_k.", ".to_k.", &[".k."]),
    (".to_v.", ".to_v.", &[".v."]),
    (".to_out.0.", ".to_out.0.", &[".proj_out."]),
    (".conv_shortcut.", ".conv_shortcut.", &[".nin_shortcut."]),
    (".conv_norm_out.", ".conv_norm_out.", &[".norm_out."]),
];

/// Wan's own file has Flax's names, except for the resamplers.
#[rustfmt::skip]
const VIDEO: &[NameRow] = &[
    ("^conv1.", "^quant_conv.", &[]),
    ("^conv2.", "^post_quant_conv.", &[]),
    ("coder.conv1.", "coder.conv_in.", &[]),
    (".head.0.", ".norm_out.", &[]),
    (".head.2.", ".conv_out.", &[]),
    (".middle.0.", ".mid_block.resnets.0.", &[]),
    (".middle.1.", ".mid_block.attentions.0.", &[]),
    (".middle.2.", ".mid_block.resnets.1.", &[]),
    (".downsamples.", ".down_blocks.", &[]),
    (".residual.0.", ".norm1.", &[]),
    (".residual.2.", ".conv1.", &[]),
    (".residual.3.", ".norm2.", &[]),
    (".residual.6.", ".conv2.", &[]),
    (".shortcut.", ".conv_shortcut.", &[]),
    (".conv.", ".resample.1.", &[".resample.1."]),
];

/// The layers of an attention block, as old releases of diffusers and as newer ones name them.
const OLD_ATTENTION: [(&str, &str); 4] = [
    (".query.", ".to_q."),
    (".key.", ".to_k."),
    (".value.", ".to_v."),
    (".proj_attn.", ".to_out.0."),
];

/// What the names of a VAE's leaves start with, in any naming.
const TOP_LAYERS: [&str; 7] =
    ["encoder.", "decoder.", "quant_conv.", "post_quant_conv.", "conv1.", "conv2.", "bn."];

/// The class of an image VAE whose weights include the statistics of its latents.
pub(super) const FLUX2_CLASS: &str = "AutoencoderKLFlux2";

/// One of the two VAEs whose namings are known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Vae {
    /// The VAE of FLUX.2, FLUX.1, SD3, SDXL and SD: diffusers' `AutoencoderKL`.
    Image,
    /// The VAE of Wan 2.1, Wan 2.2 and Qwen-Image: diffusers' `AutoencoderKLWan`.
    Video,
}

impl Vae {
    /// The prefix that the VAE lies under, if `name` is a leaf that only this VAE has.
    pub fn prefix_in(self, name: &str) -> Option<&str> {
        let markers: &[&str] = match self {
            Vae::Image => &[
                "conv_norm_out.",
                "down_blocks.0.resnets.0.norm1.bias",
                "mid_block.attentions.0.group_norm.",
                "mid.attn_1.",
            ],
            Vae::Video => {
                &["middle.1.to_qkv.", "middle.0.residual.", "mid_block.attentions.0.to_qkv."]
            }
        };
        ["encoder.", "decoder."].into_iter().find_map(|half| {
            let prefix = before(name, half)?;
            let inside = &name[prefix.len() + half.len()..];
            markers.iter().any(|marker| inside.starts_with(marker)).then_some(prefix)
        })
    }

    /// diffusers' classes that have this architecture, the usual one first.
    pub(super) fn classes(self, has_statistics: bool) -> &'static [&'static str] {
        match self {
            Vae::Image if has_statistics => &[FLUX2_CLASS],
            Vae::Image => &["AutoencoderKL", "FlaxAutoencoderKL"],
            Vae::Video => &["AutoencoderKLWan", "AutoencoderKLQwenImage"],
        }
    }

    fn table(self) -> &'static [NameRow] {
        if self == Vae::Image { IMAGE } else { VIDEO }
    }
}

/// The names that a VAE's weights must have in Flax, without NNX's `.value`.
#[derive(Default)]
pub(super) struct WeightNames(pub BTreeSet<String>);

impl WeightNames {
    pub fn conv(&mut self, layer: &str) {
        self.0.extend([format!("{layer}.kernel"), format!("{layer}.bias")]);
    }

    pub fn convs(&mut self, at: &str, layers: &[&str]) {
        self.add(at, layers, &["kernel", "bias"]);
    }

    pub fn group_norms(&mut self, at: &str, layers: &[&str]) {
        self.add(at, layers, &["scale", "bias"]);
    }

    pub fn rms_norms(&mut self, at: &str, layers: &[&str]) {
        self.add(at, layers, &["gamma"]);
    }

    fn add(&mut self, at: &str, layers: &[&str], parameters: &[&str]) {
        for layer in layers {
            self.0.extend(parameters.iter().map(|parameter| format!("{at}.{layer}.{parameter}")));
        }
    }
}

/// A lazy view in which each VAE in `checkpoint` has the names and layouts of Flax NNX, under
/// whatever prefix it had. It may come from diffusers, FLUX's `ae.safetensors`, LDM, Wan's `.pth`
/// or one of the `namings`.
/// All other leaves, and all types, stay as they are.
pub fn flax_vae(checkpoint: Arc<dyn Source>) -> Result<Vec<Leaf>> {
    let mut state = State::new(checkpoint);
    for (vae, prefix) in find(&state) {
        into_flax(&mut state, vae, &prefix)?;
    }
    Ok(state.finish()?.0)
}

/// Each VAE among the leaves, with its prefix.
pub(super) fn find(state: &State) -> BTreeSet<(Vae, String)> {
    let found = |vae: Vae| {
        state.names().filter_map(move |name| Some((vae, vae.prefix_in(name)?.to_owned())))
    };
    found(Vae::Image).chain(found(Vae::Video)).collect()
}

pub(super) fn is_weight(name: &str) -> bool {
    TOP_LAYERS.iter().any(|top| name.starts_with(top)) && !name.contains(".rngs.")
}

/// Splits a name into `^layer.` and the parameter, and drops NNX's `.value`.
fn split_parameter(name: &str) -> (String, &str) {
    let name = name.strip_suffix(".value").unwrap_or(name);
    let (layer, parameter) = name.rsplit_once('.').unwrap_or(("", name));
    (format!("^{layer}."), parameter)
}

/// The number that follows `start` in `layer`, and what follows the number's dot.
pub(super) fn numbered<'a>(layer: &'a str, start: &str) -> Option<(usize, &'a str)> {
    let (number, rest) = layer.strip_prefix(start)?.split_once('.')?;
    Some((number.parse::<u16>().ok()?.into(), rest))
}

pub(super) fn into_flax(state: &mut State, vae: Vae, prefix: &str) -> Result<()> {
    let others = state.take(|name| !name.strip_prefix(prefix).is_some_and(is_weight));
    state.descend(prefix, "")?;
    namings::apply(state)?;

    let top_level = indices(state.names(), "decoder.up").pop_last().unwrap_or(0);
    let numbering = Numbering::in_diffusers(state.names());
    // The video VAE's `conv1` names a different layer in diffusers than in other files.
    let from_diffusers =
        vae == Vae::Image || state.names().any(|name| name.contains("coder.mid_block."));
    let flax_layer = |mut layer: String| {
        // The original decoder numbers its levels in reverse, starting at the pixels.
        if let Some((level, rest)) = numbered(&layer, "^decoder.up.") {
            layer = format!("^decoder.up.{}.{rest}", top_level - level);
        }
        if vae == Vae::Video {
            layer = numbering.to_flax(&layer).unwrap_or(layer);
        }
        for (flax, diffusers, others) in vae.table().iter().rev() {
            let namings = others.iter().chain(from_diffusers.then_some(diffusers));
            layer = namings.fold(layer, |layer, other| layer.replace(other, flax));
        }
        layer
    };
    state.map(|mut tracked| {
        let name = tracked.leaf.name().to_owned();
        let (layer, parameter) = split_parameter(&name);
        let renamed;
        (renamed, tracked.leaf) =
            flax_parameter(&format!("{}{parameter}", &flax_layer(layer)[1..]), &tracked.leaf)?;
        if parameter == "weight" && renamed.ends_with(".kernel") {
            tracked.history.steps.push("to Flax's layout".into());
        }
        // Linen has dense layers in attention, where NNX has 1x1 convolutions.
        if let (Some(&[inputs, outputs]), "kernel") = (tracked.leaf.shape(), parameter) {
            let kernel = tracked.leaf.array()?.reshape(&[1, 1, inputs, outputs])?;
            tracked = tracked.with_view(kernel)?;
        }
        Ok(tracked.renamed(&format!("{prefix}{renamed}.value")))
    })?;
    state.leaves.extend(others);
    Ok(())
}

/// A parameter of a diffusers model, with the name and the layout that it has in Flax.
pub fn flax_parameter(name: &str, leaf: &Leaf) -> Result<(String, Leaf)> {
    let name =
        OLD_ATTENTION.iter().fold(name.to_owned(), |name, (old, new)| name.replace(old, new));
    let Some(layer) = name.strip_suffix(".weight") else { return Ok((name, leaf.clone())) };
    // PyTorch and Flax lay out an embedding alike, so it is not transposed.
    if layer == "class_embedding" {
        return Ok((format!("{layer}.embedding"), leaf.clone()));
    }
    let (leaf, parameter) = flax_weight(leaf)?;
    Ok((format!("{layer}.{parameter}"), leaf))
}

/// PyTorch's `weight` of a norm or a layer in Flax's layout, with its name there. A matrix becomes
/// a 1x1 convolution, which is what the Flax VAE has in its attention.
fn flax_weight(leaf: &Leaf) -> Result<(Leaf, &'static str)> {
    let array = match leaf.array() {
        Ok(array) if array.shape.len() >= 2 => array,
        // If the shape is unknown, only the name tells a kernel from a norm's scale.
        Err(_) if !leaf.name().contains("norm") => return Ok((leaf.clone(), "kernel")),
        _ => return Ok((leaf.clone(), "scale")),
    };
    let axes: Vec<usize> = (2..array.shape.len()).chain([1, 0]).collect();
    let mut kernel = array.transpose(&axes)?;
    if let [inputs, outputs] = *kernel.shape {
        kernel = kernel.reshape(&[1, 1, inputs, outputs])?;
    }
    Ok((leaf.clone().with_array(kernel), "kernel"))
}

/// Gives the layers of a Flax VAE without a prefix their names in diffusers. The video VAE has a
/// `numbering`.
pub(super) fn rename_for_diffusers(
    state: &mut State,
    vae: Vae,
    numbering: Option<Numbering>,
) -> Result<()> {
    state.map(|tracked| {
        let (layer, parameter) = split_parameter(tracked.leaf.name());
        let layer = numbering.and_then(|it| it.to_diffusers(&layer)).unwrap_or(layer);
        let rows = vae.table().iter();
        let layer = rows.fold(layer, |layer, (flax, diffusers, _)| layer.replace(flax, diffusers));
        let name = format!("{}{parameter}", &layer[1..]);
        Ok(tracked.renamed(&name))
    })
}
