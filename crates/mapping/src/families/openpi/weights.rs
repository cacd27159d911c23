//! A policy's weights under the names of openpi's PyTorch model, whichever library saved them.

use serde_json::Map;
use splashdown_base::options::{CONFIG, ITEM};
use splashdown_base::{Error, Result};

use super::robot::Settings;
use crate::equations::{Direction, Sizes, Table};
use crate::families::{before, dims, only_prefix};
use crate::lora::{self, Factors};
use crate::rules::state::State;
use crate::trainers::Trainer;

const ROOT: &str = "paligemma_with_expert.";
const EMBEDDING: &str = "paligemma_with_expert.paligemma.model.language_model.embed_tokens.weight";
/// This head is tied to the embedding.
const HEAD: &str = "paligemma_with_expert.paligemma.lm_head.weight";
const PATCHES: &str = "paligemma_with_expert.paligemma.model.vision_tower.vision_model.embeddings.patch_embedding.weight";
const ACTIONS_IN: &str = "action_in_proj.weight";
/// The width and the number of heads of the vision tower that openpi has, SigLIP So400m.
const VISION_WIDTH: usize = 1152;
const VISION_HEADS: usize = 16;

/// What the weights tell of a policy.
pub(super) struct Policy {
    pub is_pi05: bool,
    /// The width to which states and actions are padded.
    pub padded_dim: usize,
    pub width: usize,
    pub expert_width: usize,
}

fn table() -> Result<Table> {
    Ok(Table::parse(include_bytes!("weights.toml"), "openpi")?.0)
}

/// Leaves in `state` only the policy's weights, with the embedding and without its tied head.
pub(super) fn read(state: &mut State, settings: &Settings) -> Result<Policy> {
    lora::refuse_without_base(state)?;
    match Trainer::of(state.names()).filter(|trainer| trainer.name == "openpi") {
        Some(trainer) => from_jax(state, trainer)?,
        None if state.names().any(|name| name.ends_with("ema_params")) => {
            let cause = "the run keeps no moving average, so its weights are in the item `params`, \
                         and `train_state` has none";
            return Err(Error::invalid(cause).hint(format!("give the step, without {ITEM}")));
        }
        None => from_pytorch(state)?,
    }
    let [expert_width, padded_dim] = dims(state, ACTIONS_IN)?;
    let [_, width] = dims(state, EMBEDDING)?;
    let is_pi05 = state.shape("time_mlp_in.weight").is_ok();
    settings.check_kind(is_pi05)?;
    Ok(Policy { is_pi05, padded_dim, width, expert_width })
}

fn from_jax(state: &mut State, trainer: &Trainer) -> Result<()> {
    // openpi serves a step's item `params`, which is the moving average if the run keeps one.
    const SERVED: &str = "params.params.";
    let roots = || state.names().filter_map(|name| trainer.root(name));
    let has_served = roots().any(|root| root == SERVED);
    let root = only_prefix(roots().filter(|it| !has_served || *it == SERVED), "an openpi policy")?;
    state.descend(&root, "not a weight of the policy that openpi serves")?;
    state.map(|tracked| {
        let name = trainer.plain_name(tracked.leaf.name());
        Ok(tracked.renamed(&name))
    })?;
    if !state.names().any(|name| name.contains("_einsum_1.")) {
        return Err(Error::unsupported("it has no action expert; pi0-FAST has no PyTorch model"));
    }
    if state.names().any(lora::is_factor) {
        lora::merge_all(&Factors::in_state(state)?, state)?;
    }
    // Frozen weights are bfloat16, and rounding a merge to that would lose much of the training.
    state.leaves.iter_mut().for_each(|tracked| tracked.narrow = None);
    table()?.apply(&Map::new(), state, Direction::Forward)
}

fn from_pytorch(state: &mut State) -> Result<()> {
    lora::refuse_factors(state)?;
    let root =
        only_prefix(state.names().filter_map(|name| before(name, ROOT)), "an openpi policy")?;
    state.descend(&root, "not a weight of the policy")?;
    let has_embedding = state.shape(EMBEDDING).is_ok();
    state.leave_out("never read by the model", |leaf| leaf.name() == HEAD && has_embedding);
    state.map(|tracked| {
        // LeRobot has the tower without its `vision_model`.
        let name = match tracked.leaf.name() {
            HEAD => EMBEDDING.to_owned(),
            name if name.contains(".vision_model.") => name.to_owned(),
            name => name.replace(".vision_tower.", ".vision_tower.vision_model."),
        };
        Ok(tracked.renamed(&name))
    })?;
    // Any number of heads in the tower gives these shapes.
    let table = table()?;
    let sizes = inverse_sizes(&table, state, 1);
    sizes.check(&state.views(), Direction::Inverse)?;
    sizes.remove_constants(state, Direction::Inverse)?;
    sizes.add_constants(state, Direction::Forward)
}

/// PyTorch merges the heads into one axis. Its model always has a single head of keys.
fn inverse_sizes<'a>(table: &'a Table, state: &State, vision_heads: usize) -> Sizes<'a> {
    let known = [("num_kv_heads", 1), ("vision_heads", vision_heads)];
    let known = known.into_iter().map(|(key, value)| (key.to_owned(), value.into())).collect();
    Sizes::find(table, &known, &state.views(), Direction::Inverse)
}

pub(super) fn to_jax(state: &mut State, settings: &Settings) -> Result<()> {
    let [width, ..] = dims::<4>(state, PATCHES)?;
    let usual = (width == VISION_WIDTH).then_some(VISION_HEADS);
    let vision_heads = settings.vision_heads.or(usual).ok_or_else(|| {
        Error::invalid("its vision tower is not openpi's, and the shapes do not tell its heads")
            .hint(format!("give a {CONFIG} with vision_heads"))
    })?;
    inverse_sizes(&table()?, state, vision_heads).apply(state, Direction::Inverse)
}

/// Stores the embedding under the name of its tied head, which is the only form that both of
/// PyTorch's loaders take without complaint.
pub(super) fn embedding_as_head(state: &mut State) -> Result<()> {
    state.map(|it| Ok(if it.leaf.name() == EMBEDDING { it.renamed(HEAD) } else { it }))
}
