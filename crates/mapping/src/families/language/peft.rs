//! A trainer's LoRA factors as an adapter that PEFT loads.

use std::collections::BTreeMap;

use serde_json::json;
use splashdown_array::Key;
use splashdown_base::model_files::ADAPTER_STEM;
use splashdown_base::{Error, Result};

use super::adapter::{self, Translated};
use super::isolate;
use crate::lora;
use crate::rules::state::State;

pub(crate) fn to_peft(state: &mut State) -> Result<()> {
    state.leave_out("not a LoRA factor", |leaf| !lora::is_factor(leaf.name()));
    if state.leaves.is_empty() {
        return Err(Error::invalid("it holds no LoRA factors"));
    }
    let trainer = isolate(state)?;
    let model = adapter::base_model(state, trainer)?;
    // PEFT takes the tokenizer from the base model.
    state.account.tokenizer_from = None;
    let translated = adapter::translate_alone(state, &model)?;

    let rank_of = |it: &Translated| it.pair.a.leaf.shape().map_or(0, |shape| shape[0]);
    let first = translated.first().ok_or_else(|| Error::invalid("no factor has been trained"))?;
    let (rank, scale) = (rank_of(first), first.scale);
    if let Some(other) = translated.iter().find(|it| rank_of(it) != rank) {
        let cause = format!("its factors have rank {}, and others {rank}", rank_of(other));
        return Err(Error::unsupported(cause).in_leaf(&other.pair.weight));
    }
    let mut modules = Vec::new();
    for Translated { pair, .. } in translated {
        let mut module = pair.weight.trim_end_matches(".weight").to_owned();
        if let Some(inner) = module.strip_prefix("model.").filter(|_| model.is_multimodal) {
            module = format!("model.language_model.{inner}");
        }
        for (mut factor, name) in [(pair.a, "lora_A"), (pair.b, "lora_B")] {
            let name = format!("base_model.model.{module}.{name}.weight");
            factor.leaf = factor.leaf.with_path(Key::split(&name));
            state.leaves.push(factor);
        }
        modules.push(module);
    }
    let layers = model.config.get("num_hidden_layers").and_then(|it| it.as_u64());
    let config = json!({
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": model.config.get("_name_or_path"),
        "r": rank,
        "lora_alpha": scale * rank as f64,
        "target_modules": targets(&modules, layers.filter(|_| !model.is_multimodal)),
        "bias": "none",
        "inference_mode": true,
    });
    state.account.files.insert(lora::PEFT_CONFIG.into(), format!("{config:#}\n"));
    state.account.stem = Some(ADAPTER_STEM);
    Ok(())
}

/// The names by which PEFT finds `modules` and no others. Their last keys will do if each of those
/// is adapted in all `layers`.
fn targets(modules: &[String], layers: Option<u64>) -> Vec<&str> {
    let mut counts = BTreeMap::new();
    for last in modules.iter().filter_map(|module| module.rsplit('.').next()) {
        *counts.entry(last).or_insert(0) += 1;
    }
    if counts.values().all(|&count| Some(count) == layers) {
        counts.into_keys().collect()
    } else {
        modules.iter().map(String::as_str).collect()
    }
}
