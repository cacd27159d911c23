//! Finding the factors in an adapter, and their scale, whichever library saved them.

use std::collections::HashMap;

use splashdown_array::Leaf;
use splashdown_base::options::LORA_SCALE;
use splashdown_base::{Error, Result};

use super::peft_config::PeftConfig;
use crate::rules::source::Source;

/// How a library lays out a weight's factors.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Layout {
    /// `a` is `[in, rank]` and `b` is `[rank, out]`, for a weight `[in, out]`.
    Jax,
    /// `A` is `[rank, in]` and `B` is `[out, rank]`, for a weight `[out, in]`.
    Torch,
    /// The same factors for a weight `[in, out]`, as an embedding is.
    TorchTransposed,
}

/// The endings of the two factors' names, and those that their weight's name may have instead.
const NAMINGS: [(&str, &str, &[&str], Layout); 5] = [
    ("lora_A.weight", "lora_B.weight", &["weight"], Layout::Torch),
    ("lora_embedding_A", "lora_embedding_B", &["weight"], Layout::TorchTransposed),
    // qwix, and the feed-forward layers of openpi.
    ("_lora_a", "_lora_b", &[""], Layout::Jax),
    // `nnx.LoRALinear`.
    ("lora.lora_a", "lora.lora_b", &["kernel"], Layout::Jax),
    // `nnx.LoRA` around a layer, and the einsums of openpi.
    ("lora_a", "lora_b", &["base_module.kernel", "kernel", "w"], Layout::Jax),
];

pub(crate) struct Factors {
    pub a: Leaf,
    pub b: Leaf,
    pub(super) layout: Layout,
    pub(super) scale: f64,
    /// The common prefix of the two factors' names.
    pub(super) stem: String,
    endings: &'static [&'static str],
}

fn without_value(name: &str) -> &str {
    name.strip_suffix(".value").unwrap_or(name)
}

/// Whether a leaf is a LoRA factor. The optimiser's moments repeat the names, and do not count.
pub(crate) fn is_factor(name: &str) -> bool {
    let ends = |(a, b, ..): &(&str, &str, _, _)| {
        [a, b].iter().any(|end| without_value(name).ends_with(**end))
    };
    NAMINGS.iter().any(ends) && !is_of_optimizer(name)
}

pub(super) fn is_of_optimizer(name: &str) -> bool {
    name.contains("opt_state") || name.contains("optimizer")
}

/// The alpha that MaxText recorded with a step.
pub(crate) fn recorded_alpha(source: &dyn Source) -> Option<f64> {
    source.custom_metadata()["lora"]["lora_alpha"].as_f64()
}

impl Factors {
    /// Finds every pair of factors in `source`. `scale` overrides any recorded scale.
    pub fn all(source: &dyn Source, scale: Option<f64>) -> Result<Vec<Factors>> {
        let peft = PeftConfig::beside(source)?;
        let (factors, others): (Vec<_>, Vec<_>) =
            source.leaves().iter().partition(|it| is_factor(it.name()));
        // PEFT saves only what it changed, so each of its tensors matters.
        if let Some(other) = others.iter().find(|leaf| peft.is_some() && leaf.kind().has_data()) {
            let cause = "it is no LoRA factor; DoRA, biases and whole modules are not supported";
            return Err(Error::unsupported(cause).in_leaf(other.name()));
        }
        let mut unpaired: HashMap<_, _> =
            factors.iter().map(|it| (without_value(it.name()), *it)).collect();
        let mut all = Vec::new();
        let alpha = recorded_alpha(source);
        for a in &factors {
            let name = without_value(a.name());
            let Some(&(end, b_end, endings, mut layout)) =
                NAMINGS.iter().find(|it| name.ends_with(it.0))
            else {
                continue;
            };
            let stem = name[..name.len() - end.len()].to_owned();
            let Some(b) = unpaired.remove(format!("{stem}{b_end}").as_str()) else { continue };
            unpaired.remove(name);
            let shape = &a.array()?.shape;
            let rank = if layout == Layout::Jax { shape.last() } else { shape.first() };
            let rank = rank.map_or(1.0, |&rank| rank as f64);
            if layout == Layout::Torch && peft.as_ref().is_some_and(|it| it.fan_in_fan_out) {
                layout = Layout::TorchTransposed;
            }
            let recorded =
                peft.as_ref().map_or(alpha.map(|it| it / rank), |it| it.scale(&stem, rank));
            let scale = scale.or(recorded).ok_or_else(|| {
                Error::invalid("the adapter does not record its scale").hint(format!(
                    "give {LORA_SCALE}: alpha over the rank, which is 1 for nnx.LoRA and for \
                     openpi's own configurations"
                ))
            })?;
            all.push(Factors { a: (*a).clone(), b: b.clone(), layout, scale, stem, endings });
        }
        if let Some(lone) = unpaired.into_keys().min() {
            return Err(Error::invalid("its other factor is missing").in_leaf(lone));
        }
        if all.is_empty() {
            return Err(Error::invalid("it holds no LoRA factors"));
        }
        Ok(all)
    }

    pub(super) fn weight_names(&self) -> Vec<String> {
        self.endings.iter().map(|ending| format!("{}{ending}", self.stem)).collect()
    }
}
