//! The pi0 and pi0.5 policies of openpi: between its JAX model, its PyTorch model and LeRobot.
//!
//! `weights` gives any of the three the names of the PyTorch model, from which each preset goes on.
//! `robot` has what a checkpoint does not record, `statistics` the normalisation of states and
//! actions, and `lerobot` the files that LeRobot wants beside the weights. `recorded` reads those.

mod lerobot;
mod recorded;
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
    let mut settings = Settings::given(state)?;
    let policy = weights::read(state, &settings)?;
    settings.add_recorded(recorded::settings(state)?, policy.is_pi05)?;
    add_assets(state, &settings, policy.is_pi05)?;
    finish_pytorch(state)
}

pub(super) fn to_lerobot(state: &mut State) -> Result<()> {
    let mut settings = Settings::given(state)?;
    let policy = weights::read(state, &settings)?;
    let recorded = recorded::settings(state)?;
    settings.keep_normalisation(&recorded);
    settings.add_recorded(recorded, policy.is_pi05)?;
    let robot = settings.robot(&policy)?;
    let statistics = match lerobot::read_statistics(state.source(), robot.uses_quantiles)? {
        // LeRobot reads no assets, so none are made if nothing says where they would lie.
        Some(found) if settings.asset_id.is_none() => {
            state.account.attached.extend(state.source().assets()?);
            found
        }
        _ => {
            add_assets(state, &settings, policy.is_pi05)?;
            Statistics::among(&state.account.attached, &settings)?
        }
    };
    lerobot::add_files(state, &policy, &robot, &statistics)?;
    finish_pytorch(state)
}

pub(super) fn to_jax(state: &mut State) -> Result<()> {
    let mut settings = Settings::given(state)?;
    let policy = weights::read(state, &settings)?;
    settings.add_recorded(recorded::settings(state)?, policy.is_pi05)?;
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
    // This comes first, since a processor that normalises otherwise is refused with assets too.
    let of_processor = lerobot::read_statistics(state.source(), settings.uses_quantiles(is_pi05))?;
    state.account.attached.extend(state.source().assets()?);
    if state.account.attached.keys().any(|path| path.ends_with(statistics::FILE)) {
        return Ok(());
    }
    match of_processor {
        Some(found) => drop(state.account.attached.insert(settings.asset_path()?, found.to_json())),
        None => context::warn(format!(
            "the source has no assets/ with a {}, without which the policy cannot be served",
            statistics::FILE
        )),
    }
    Ok(())
}
