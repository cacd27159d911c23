//! LoRA: adding the product of two thin factors to a weight, as that is read.

mod factors;
mod merge;

use std::{collections::HashMap, sync::Arc};

use splashdown_storage::{Error, Result, some_of};

use crate::rules::source::Source;
use crate::rules::state::State;
pub(crate) use factors::{Factors, PEFT_CONFIG, is_factor, recorded_alpha};

/// A checkpoint of factors to merge.
#[derive(Clone)]
pub struct Adapter {
    /// The checkpoint that holds them, perhaps among other leaves.
    pub source: Arc<dyn Source + Send + Sync>,
    /// Where it is, for messages.
    pub name: String,
}

impl std::fmt::Debug for Adapter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Adapter").field("name", &self.name).finish_non_exhaustive()
    }
}

/// A weight's name without the wrappers that each library puts around a model.
fn bare(name: &str) -> &str {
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
    Err(Error::invalid(format!("it holds LoRA factors, such as {}", factors[0])).hint(
        "--lora with this checkpoint merges them, --preset peft makes an adapter of them, and \
         --exclude '*lora_*' leaves them out",
    ))
}

impl Adapter {
    /// Merges the factors into their weights, with `scale` in place of any that is recorded.
    /// Returns `false`, and does nothing, if no weight is among the leaves under its present name.
    pub(crate) fn merge(&self, scale: Option<f64>, state: &mut State) -> Result<bool> {
        let all = Factors::all(&*self.source, scale)?;
        let mut positions: HashMap<&str, Vec<usize>> = HashMap::new();
        for (at, name) in state.names().enumerate() {
            positions.entry(bare(name)).or_default().push(at);
        }
        let find =
            |it: &Factors| it.weight_names().iter().find_map(|name| positions.get(bare(name)));
        let found: Vec<Option<Vec<usize>>> = all.iter().map(|it| find(it).cloned()).collect();
        if found.iter().all(Option::is_none) {
            return Ok(false);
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
            state.leaves[at] =
                merge::merged(weight, factors, state).map_err(|e| e.in_leaf(&name))?;
        }
        // A checkpoint may be its own adapter.
        let used: Vec<_> = all.iter().flat_map(|it| [it.a.name(), it.b.name()]).collect();
        state.leave_out("merged into its weight", |leaf| {
            is_factor(leaf.name()) && used.contains(&leaf.name())
        });
        Ok(true)
    }
}
