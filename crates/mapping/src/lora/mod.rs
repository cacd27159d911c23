//! LoRA: adds the product of two low-rank factors to a weight while the weight is read.

mod factors;
mod merge;
mod peft_config;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use splashdown_array::Leaf;
use splashdown_base::model_files::CONFIG_FILE;
use splashdown_base::options::{EXCLUDE, INCLUDE, LORA, PRESET};
use splashdown_base::{Error, Result, some_of};

use crate::rules::compare::same_values;
use crate::rules::source::{Source, object_beside};
use crate::rules::state::State;
use factors::is_of_optimizer;
pub(crate) use factors::{Factors, is_factor, recorded_alpha};
pub(crate) use peft_config::PEFT_CONFIG;

/// A checkpoint of factors to merge.
#[derive(Clone)]
pub struct Adapter {
    /// The checkpoint that holds the factors, perhaps among other leaves.
    pub source: Arc<dyn Source + Send + Sync>,
    /// The checkpoint's location, for messages.
    pub name: String,
}

impl std::fmt::Debug for Adapter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Adapter").field("name", &self.name).finish_non_exhaustive()
    }
}

/// A weight's name without the wrappers that each library puts around a model.
fn core_name(name: &str) -> &str {
    const WRAPPERS: [&str; 6] =
        ["base_model.", "model.", "params.", "lora_params.", "items.", "base."];
    let mut name = name.strip_suffix(".value").unwrap_or(name);
    while let Some(inner) = WRAPPERS.iter().find_map(|wrapper| name.strip_prefix(wrapper)) {
        name = inner;
    }
    name
}

/// Fails if `state` has factors, since a model that is converted without them is another model.
pub(crate) fn refuse_factors(state: &State) -> Result<()> {
    let factors: Vec<_> = state.names().filter(|name| is_factor(name)).collect();
    if factors.is_empty() {
        return Ok(());
    }
    Err(Error::invalid(format!("it holds LoRA factors, such as {}", factors[0])).hint(format!(
        "{LORA} with this checkpoint merges them, {} makes an adapter of them, and \
         {} leaves them out",
        PRESET.with("peft"),
        EXCLUDE.with("*lora_*")
    )))
}

/// Whether a leaf of an adapter is a whole weight, and no factor, counter or moment.
fn is_weight(leaf: &Leaf) -> bool {
    let is_float = leaf.dtype().is_some_and(|dtype| dtype.is_float());
    let has_axes = leaf.shape().is_some_and(|shape| !shape.is_empty());
    // A scalar `alpha` beside the factors is their module's own scale.
    is_float
        && (has_axes || leaf.name().ends_with(".alpha"))
        && !is_factor(leaf.name())
        && !is_of_optimizer(leaf.name())
}

/// Fails unless the model's leaf at `position` equals the adapter's `weight`, since merging only
/// the factors would lose the training of that weight.
fn refuse_trained(weight: &Leaf, position: Option<usize>, state: &mut State) -> Result<()> {
    if let Some(at) = position
        && same_values(weight, &state.leaves[at].clone().settled(state)?.leaf)?
    {
        return Ok(());
    }
    let cause = "it is no LoRA factor, and the model does not have these values";
    Err(Error::invalid(cause).in_leaf(weight.name()).hint(format!(
        "if the adapter holds the whole model, give it as the source too; to merge its factors \
         alone, first convert it with {}",
        INCLUDE.with("*lora_*")
    )))
}

/// Fails if `name` is an embedding that gives the logits too. PEFT adapts only its use for inputs.
fn refuse_tied_embedding(name: &str, state: &State) -> Result<()> {
    if !name.ends_with("embed_tokens.weight") || state.names().any(|it| it.contains("lm_head.")) {
        return Ok(());
    }
    let config = object_beside(state.source(), CONFIG_FILE)?.unwrap_or_default();
    // transformers' classes without a head have names such as `LlamaModel`.
    let class = config.get("architectures").and_then(|classes| classes[0].as_str());
    if class.is_some_and(|class| class.ends_with("Model"))
        || config.get("tie_word_embeddings").is_some_and(|tied| *tied == false)
    {
        return Ok(());
    }
    let cause = "it is the head too, which its factors must not change";
    Err(Error::unsupported(cause).in_leaf(name).hint("load the adapter with PEFT"))
}

impl Adapter {
    /// Merges the factors into their weights, with `scale` in place of any that is recorded.
    /// Returns `false`, and does nothing, if no weight is among the leaves under its present name.
    pub(crate) fn merge(&self, scale: Option<f64>, state: &mut State) -> Result<bool> {
        let all = Factors::all(&*self.source, scale)?;
        let mut positions: HashMap<&str, Vec<usize>> = HashMap::new();
        for (at, name) in state.names().enumerate() {
            positions.entry(core_name(name)).or_default().push(at);
        }
        let find =
            |it: &Factors| it.weight_names().iter().find_map(|name| positions.get(core_name(name)));
        let found: Vec<Option<Vec<usize>>> = all.iter().map(|it| find(it).cloned()).collect();
        if found.iter().all(Option::is_none) {
            return Ok(false);
        }
        let is_own_adapter = state.source().leaves().iter().any(|it| it.name() == all[0].a.name());
        let whole_weights =
            self.source.leaves().iter().filter(|it| !is_own_adapter && is_weight(it));
        let whole_weights: Vec<_> = whole_weights
            .map(|it| (it, positions.get(core_name(it.name())).map(|at| at[0])))
            .collect();
        for (weight, position) in whole_weights {
            refuse_trained(weight, position, state)?;
        }
        for (factors, found) in all.iter().zip(found) {
            let [at] = found.as_deref().unwrap_or_default()[..] else {
                let names = found.iter().flatten().map(|&at| state.leaves[at].leaf.name());
                let which = found.as_ref().map_or("none".into(), |_| some_of(names));
                let cause =
                    format!("it needs exactly one weight in the model, and there is {which}");
                return Err(Error::invalid(cause).in_leaf(factors.a.name()));
            };
            let weight = state.leaves[at].clone();
            let name = weight.leaf.name().to_owned();
            refuse_tied_embedding(&name, state)?;
            state.leaves[at] =
                merge::merged(weight, factors, state).map_err(|e| e.in_leaf(&name))?;
        }
        // A checkpoint may be its own adapter.
        let used: HashSet<_> = all.iter().flat_map(|it| [it.a.name(), it.b.name()]).collect();
        state.leave_out("merged into its weight", |leaf| used.contains(leaf.name()));
        Ok(true)
    }
}
