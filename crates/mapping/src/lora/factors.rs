//! Finding the factors in an adapter, and their scale, whichever library saved them.

use std::collections::HashMap;

use splashdown_array::Leaf;
use splashdown_base::options::LORA_SCALE;
use splashdown_base::{Error, Result};

use super::peft_config::PeftConfig;
use crate::rules::source::Source;
use crate::rules::state::State;
use crate::trainers::{Trainer, is_of_optimizer, without_spelling};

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
const NAMINGS: [(&str, &str, &[&str], Layout); 6] = [
    ("lora_A.weight", "lora_B.weight", &["weight"], Layout::Torch),
    ("lora_embedding_A", "lora_embedding_B", &["weight"], Layout::TorchTransposed),
    // qwix, the gemma library, and the feed-forward layers of openpi.
    ("_lora_a", "_lora_b", &[""], Layout::Jax),
    // `gemma.peft` around a layer of Linen.
    ("lora.a", "lora.b", &["kernel"], Layout::Jax),
    // `nnx.LoRALinear`.
    ("lora.lora_a", "lora.lora_b", &["kernel"], Layout::Jax),
    // `nnx.LoRA` around a layer, and the einsums of openpi.
    ("lora_a", "lora_b", &["base_module.kernel", "kernel", "w"], Layout::Jax),
];

#[derive(Clone)]
pub(crate) struct Factors {
    pub a: Leaf,
    pub b: Leaf,
    pub(super) layout: Layout,
    pub scale: f64,
    /// Whether each head uses the sum of `b` over all heads.
    pub(super) sums_over_heads: bool,
    /// The names that their weight may have, the likeliest first.
    pub weight_names: Vec<String>,
    /// The values of the weight, if PEFT saved them too.
    pub(super) saved_weight: Option<Leaf>,
}

/// Whether a leaf is a LoRA factor. The optimiser's moments repeat the names, and do not count.
pub(crate) fn is_factor(name: &str) -> bool {
    if !name.contains("lora") || is_of_optimizer(name) {
        return false;
    }
    let name = without_spelling(name);
    NAMINGS.iter().any(|(a, b, ..)| name.ends_with(a) || name.ends_with(b))
}

/// `name` as `trainer` would have it in its equations, if the trainer is known.
pub(super) fn plain_name(trainer: Option<&Trainer>, name: &str) -> String {
    trainer.map_or_else(|| without_spelling(name), |trainer| trainer.plain_name(name))
}

impl Factors {
    /// The factors `A` and `B` of a weight `[out, in]`.
    pub fn of_torch(weight: String, a: Leaf, b: Leaf, scale: f64) -> Factors {
        Factors {
            a,
            b,
            layout: Layout::Torch,
            scale,
            sums_over_heads: false,
            weight_names: vec![weight],
            saved_weight: None,
        }
    }

    /// The pairs among the leaves of `state`, with the scale that its options give.
    pub fn in_state(state: &mut State) -> Result<Vec<Factors>> {
        let factors = state.take(is_factor).into_iter().map(|it| it.settled(state));
        let factors = factors.collect::<Result<Vec<_>>>()?;
        state.leaves.extend(factors);
        let scale = state.options.lora_scale.take();
        Factors::among(state.views(), state.source(), scale)
    }

    /// Finds every pair among `leaves`, which are from `source`. `scale` overrides any recorded one.
    pub fn among(
        leaves: Vec<&Leaf>,
        source: &dyn Source,
        scale: Option<f64>,
    ) -> Result<Vec<Factors>> {
        super::refuse_quantised_base(source)?;
        let peft = PeftConfig::beside(source)?;
        let (factors, others): (Vec<_>, Vec<_>) =
            leaves.into_iter().partition(|it| is_factor(it.name()));
        let trainer = Trainer::of(factors.iter().map(|it| it.name()));
        let names: Vec<_> = factors.iter().map(|it| plain_name(trainer, it.name())).collect();
        let mut unpaired: HashMap<_, _> = names.iter().cloned().zip(factors.clone()).collect();
        let others = others.into_iter().filter(|it| peft.is_some() && it.kind().has_data());
        let mut saved: HashMap<_, _> = others.map(|it| (it.name(), it)).collect();
        // MaxText records this with a step.
        let alpha = source.custom_metadata()["lora"]["lora_alpha"].as_f64();
        let mut all = Vec::new();
        for (name, a) in names.iter().zip(factors) {
            let Some(&(end, b_end, endings, mut layout)) =
                NAMINGS.iter().find(|it| name.ends_with(it.0))
            else {
                continue;
            };
            let stem = &name[..name.len() - end.len()];
            let Some(b) = unpaired.remove(&format!("{stem}{b_end}")) else { continue };
            unpaired.remove(name);
            let shape = &a.array()?.shape;
            let rank = if layout == Layout::Jax { shape.last() } else { shape.first() };
            let rank = rank.map_or(1.0, |&rank| rank as f64);
            if layout == Layout::Torch && peft.as_ref().is_some_and(|it| it.fan_in_fan_out) {
                layout = Layout::TorchTransposed;
            }
            let recorded =
                peft.as_ref().map_or(alpha.map(|it| it / rank), |it| it.scale(stem, rank));
            let scale = scale.or(recorded).or(trainer.and_then(|it| it.lora_scale));
            let scale = scale.ok_or_else(|| {
                Error::invalid("its LoRA factors do not record their scale").hint(format!(
                    "give {LORA_SCALE}: alpha over the rank, which is 1 for nnx.LoRA"
                ))
            })?;
            all.push(Factors {
                a: a.clone(),
                b: b.clone(),
                layout,
                scale: if trainer.is_none_or(|it| it.scales(name)) { scale } else { 1.0 },
                sums_over_heads: trainer.is_some_and(|it| it.sums_over_heads(name)),
                weight_names: endings.iter().map(|ending| format!("{stem}{ending}")).collect(),
                saved_weight: saved.remove(&*format!("{stem}base_layer.weight")).cloned(),
            });
        }
        // PEFT saves only what it changed, so each of its tensors matters.
        if let Some(other) = saved.into_keys().min() {
            let cause = "it is no LoRA factor; DoRA, biases and whole modules are not supported";
            return Err(Error::unsupported(cause).in_leaf(other));
        }
        if let Some(lone) = unpaired.into_keys().min() {
            return Err(Error::invalid("its other factor is missing").in_leaf(&lone));
        }
        if all.is_empty() {
            return Err(Error::invalid("it holds no LoRA factors"));
        }
        Ok(all)
    }
}
