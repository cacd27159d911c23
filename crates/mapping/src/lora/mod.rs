//! LoRA: adds the product of two low-rank factors to a weight while the weight is read.

mod einsum;
mod embedding;
mod factors;
mod merge;
mod peft_config;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use splashdown_array::Leaf;
use splashdown_base::options::{EXCLUDE, INCLUDE, LORA, PRESET};
use splashdown_base::{Error, Result, some_of};

use crate::rules::compare::same_values;
use crate::rules::source::Source;
use crate::rules::state::State;
use crate::trainers::{Trainer, is_of_optimizer, without_spelling};
pub(crate) use embedding::{EMBEDDING, HEAD, TIED};
pub(crate) use factors::{Factors, is_factor};
pub(crate) use peft_config::PEFT_CONFIG;

/// Why a factor is not in the result.
pub(crate) const MERGED: &str = "merged into its weight";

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
fn core_name(trainer: Option<&Trainer>, name: &str) -> String {
    const WRAPPERS: [&str; 8] = [
        "base_model.",
        "model.",
        "language_model.",
        "params.",
        "lora_params.",
        "model_params.",
        "items.",
        "base.",
    ];
    let mut name = &*factors::plain_name(trainer, name);
    while let Some(inner) = WRAPPERS.iter().find_map(|wrapper| name.strip_prefix(wrapper)) {
        name = inner;
    }
    name.to_owned()
}

/// The positions of a model's leaves, by their core names.
struct Positions {
    trainer: Option<&'static Trainer>,
    by_name: HashMap<String, Vec<usize>>,
}

impl Positions {
    fn of(state: &State) -> Positions {
        let trainer = Trainer::of(state.names());
        let mut by_name: HashMap<String, Vec<usize>> = HashMap::new();
        for (at, name) in state.names().enumerate() {
            by_name.entry(core_name(trainer, name)).or_default().push(at);
        }
        Positions { trainer, by_name }
    }

    fn find(&self, name: &str) -> Option<&Vec<usize>> {
        self.by_name.get(&core_name(self.trainer, name))
    }

    fn of_weight(&self, factors: &Factors) -> Option<&Vec<usize>> {
        factors.weight_names.iter().find_map(|name| self.find(name))
    }
}

/// Fails if `state` is an adapter alone, which it is if it has fewer weights than pairs of factors.
pub(crate) fn refuse_without_base(state: &State) -> Result<()> {
    let pairs = state.names().filter(|name| is_factor(name)).count() / 2;
    if state.views().into_iter().filter(|leaf| is_weight(leaf)).count() >= pairs {
        return Ok(());
    }
    Err(Error::invalid("it holds LoRA factors without the weights that they adapt")
        .hint(format!("give the base model as the source, and this adapter as {LORA}")))
}

/// Fails if `source` shows that its factors were trained on weights that qwix had quantised.
fn refuse_quantised_base(source: &dyn Source) -> Result<()> {
    let is_quantised = |leaf: &&Leaf| without_spelling(leaf.name()).ends_with(".qvalue");
    let Some(leaf) = source.leaves().iter().find(is_quantised) else { return Ok(()) };
    let cause =
        "the factors were trained on quantised weights, and give other logits on plain ones";
    Err(Error::unsupported(cause).in_leaf(leaf.name()).hint(format!(
        "to use them all the same, first convert it with {}",
        INCLUDE.with("*lora*")
    )))
}

/// Fails if `state` has factors, since a model that is converted without them is another model.
pub(crate) fn refuse_factors(state: &State) -> Result<()> {
    refuse_without_base(state)?;
    let factors: Vec<_> = state.names().filter(|name| is_factor(name)).collect();
    if factors.is_empty() {
        return Ok(());
    }
    Err(Error::invalid(format!("it holds LoRA factors, such as {}", factors[0])).hint(format!(
        "{LORA} with this checkpoint merges them, {} makes an adapter of them, and \
         {} leaves them out",
        PRESET.with("peft"),
        EXCLUDE.with("*lora*")
    )))
}

/// Whether a leaf of an adapter is a whole weight, and no factor, counter or moment.
pub(crate) fn is_weight(leaf: &Leaf) -> bool {
    let is_float = leaf.dtype().is_some_and(|dtype| dtype.is_float());
    let has_axes = leaf.shape().is_some_and(|shape| !shape.is_empty());
    // A scalar `alpha` beside the factors is their module's own scale.
    is_float
        && (has_axes || leaf.name().ends_with(".alpha"))
        && !is_factor(leaf.name())
        && !is_of_optimizer(leaf.name())
}

/// Fails unless the model in `state` has each of an adapter's whole `weights`, since merging only
/// the factors would lose the training of that weight.
pub(crate) fn refuse_trained(weights: &[&Leaf], state: &mut State) -> Result<()> {
    let positions = Positions::of(state);
    for weight in weights {
        if let Some(at) = positions.find(weight.name())
            && same_values(weight, &state.leaves[at[0]].clone().settled(state)?.leaf)?
        {
            continue;
        }
        let cause = "it is no LoRA factor, and the model does not have these values";
        return Err(Error::invalid(cause).in_leaf(weight.name()).hint(format!(
            "if the adapter holds the whole model, give it as the source too; to merge its \
             factors alone, first convert it with {}",
            INCLUDE.with("*lora*")
        )));
    }
    Ok(())
}

/// Merges `all` into their weights. Returns `false`, and does nothing, if no weight is among the
/// leaves under its present name.
pub(crate) fn merge_all(all: &[Factors], state: &mut State) -> Result<bool> {
    embedding::untie(all, state)?;
    let positions = Positions::of(state);
    if all.iter().all(|factors| positions.of_weight(factors).is_none()) {
        return Ok(false);
    }
    for factors in all {
        let found = positions.of_weight(factors);
        let Some(&[at]) = found.map(Vec::as_slice) else {
            let names = found.into_iter().flatten().map(|&at| state.leaves[at].leaf.name());
            let which = found.map_or("none".into(), |_| some_of(names));
            let cause = format!("it needs exactly one weight in the model, and there is {which}");
            return Err(Error::invalid(cause).in_leaf(factors.a.name()));
        };
        let weight = embedding::as_saved(state.leaves[at].clone(), factors)?;
        let name = weight.leaf.name().to_owned();
        state.leaves[at] = einsum::merged(weight, factors, state).map_err(|e| e.in_leaf(&name))?;
    }
    // A checkpoint may be its own adapter.
    let used = all.iter().flat_map(|it| [&it.a, &it.b]);
    let used: HashSet<_> = used.map(|it| core_name(positions.trainer, it.name())).collect();
    state.leave_out(MERGED, |leaf| {
        is_factor(leaf.name()) && used.contains(&core_name(positions.trainer, leaf.name()))
    });
    Ok(true)
}

impl Adapter {
    /// As [`merge_all`] for the adapter's factors, with `scale` in place of any that is recorded.
    pub(crate) fn merge(&self, scale: Option<f64>, state: &mut State) -> Result<bool> {
        let leaves = self.source.leaves();
        let all = Factors::among(leaves.iter().collect(), &*self.source, scale)?;
        let positions = Positions::of(state);
        let is_own_adapter = state.source().leaves().iter().any(|it| it.name() == all[0].a.name());
        if !is_own_adapter && all.iter().any(|factors| positions.of_weight(factors).is_some()) {
            let saved = all.iter().filter_map(|it| Some(it.saved_weight.as_ref()?.name()));
            let saved: HashSet<_> = saved.collect();
            let whole = leaves.iter().filter(|it| is_weight(it) && !saved.contains(it.name()));
            refuse_trained(&whole.collect::<Vec<_>>(), state)?;
        }
        merge_all(&all, state)
    }
}
