//! The pi0 and pi0.5 policies of openpi: between its JAX model, its PyTorch model and LeRobot.
//!
//! `weights` gives any of the three the names of the PyTorch model, from which each preset goes on.
//! `robot` has what a checkpoint does not record, `statistics` the normalisation of states and
//! actions, and `lerobot` the files that LeRobot wants beside the weights.

mod lerobot;
mod robot;
mod statistics;
mod weights;

use splashdown_array::Key;
use splashdown_base::model_files::TRANSFORMERS_STEM;
use splashdown_base::{Result, context};

use crate::rules::account::StepLayout;
use crate::rules::state::State;
use crate::trainers::Trainer;
use robot::Settings;
use statistics::Statistics;

pub(super) fn to_pytorch(state: &mut State) -> Result<()> {
    let settings = Settings::given(state)?;
    let policy = weights::read(state, &settings)?;
    add_assets(state, &settings, policy.is_pi05)?;
    finish_pytorch(state)
}

pub(super) fn to_lerobot(state: &mut State) -> Result<()> {
    let settings = Settings::given(state)?;
    let policy = weights::read(state, &settings)?;
    let robot = settings.robot(&policy)?;
    add_assets(state, &settings, policy.is_pi05)?;
    let statistics = Statistics::among(&state.account.attached, &settings)?;
    lerobot::add_files(state, &policy, &robot, &statistics)?;
    finish_pytorch(state)
}

pub(super) fn to_jax(state: &mut State) -> Result<()> {
    let settings = Settings::given(state)?;
    let policy = weights::read(state, &settings)?;
    add_assets(state, &settings, policy.is_pi05)?;
    weights::to_jax(state, &settings)?;
    let mut stacked = Vec::new();
    for tracked in &mut state.leaves {
        let name = format!("params.{}", tracked.leaf.name());
        tracked.leaf = tracked.leaf.clone().with_path(Key::split(&name));
        if name.contains(".layers.") || name.contains(".encoderblock.") {
            stacked.push((name, 0));
        }
    }
    let step = Trainer::named("openpi").and_then(Trainer::step_layout);
    state.account.step = step.map(|step| StepLayout { stacked, ..step });
    Ok(())
}

fn finish_pytorch(state: &mut State) -> Result<()> {
    state.account.stem = Some(TRANSFORMERS_STEM);
    // Both loaders open only `model.safetensors`. Without it LeRobot returns random weights.
    state.account.is_one_file = true;
    weights::embedding_as_head(state)
}

/// Adds the source's `assets/`, or makes them from the statistics of LeRobot's processor.
fn add_assets(state: &mut State, settings: &Settings, is_pi05: bool) -> Result<()> {
    state.account.attached.extend(state.source().assets()?);
    if state.account.attached.keys().any(|path| path.ends_with(statistics::FILE)) {
        return Ok(());
    }
    match lerobot::read_statistics(state.source(), settings.uses_quantiles(is_pi05))? {
        Some(found) => drop(state.account.attached.insert(settings.asset_path()?, found.to_json())),
        None => context::warn(format!(
            "the source has no assets/ with a {}, without which the policy cannot be served",
            statistics::FILE
        )),
    }
    Ok(())
}
