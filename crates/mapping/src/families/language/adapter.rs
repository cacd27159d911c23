//! A trainer's LoRA factors as those of a model in transformers.

use std::collections::HashMap;

use splashdown_array::DType;
use splashdown_base::model_files::CONFIG_FILE;
use splashdown_base::options::{CONFIG, EXCLUDE};
use splashdown_base::{Error, Result};

use super::{Model, isolate, maxtext, vision};
use crate::equations::{Direction, Pair, Sizes};
use crate::lora::{self, Adapter, Factors};
use crate::rules::state::{ModelOptions, State};
use crate::trainers::Trainer;

/// The factors of one weight of transformers, with their scale.
pub(super) struct Translated {
    pub pair: Pair,
    pub scale: f64,
}

/// Takes the factors out of `state`, and sends them through the equations of their weights.
pub(super) fn translate(state: &mut State, sizes: &mut Sizes) -> Result<Vec<Translated>> {
    let all = Factors::in_state(state)?;
    let mut matrices = sizes.matrices()?;
    // An embedding is looked up and not multiplied, so its factors have other roles.
    matrices.retain(|name, _| sizes.table.right_name(lora::EMBEDDING).as_ref() != Some(name));
    let mut found = Vec::new();
    let leaves = state.leaves.iter().filter(|it| lora::is_factor(it.leaf.name()));
    let leaves: HashMap<_, _> = leaves.map(|it| (it.leaf.name(), it)).collect();
    for factors in &all {
        let known = factors.weight_names.iter().find_map(|name| matrices.get_key_value(name));
        if let Some((weight, matrix)) = known {
            let [a, b] = [&factors.a, &factors.b].map(|it| leaves[it.name()].clone());
            found.push((matrix, Pair { weight: weight.clone(), a, b }, factors.scale));
        } else if factors.b.read_f32()?.iter().any(|&value| value != 0.0) {
            let cause = "the family has no matrix for this factor, and training has changed it";
            let hint = format!("{EXCLUDE} leaves it out");
            return Err(Error::unsupported(cause).in_leaf(factors.b.name()).hint(hint));
        }
    }
    state.take(lora::is_factor);
    while found.iter().any(|(matrix, pair, _)| sizes.learn(matrix, pair)) {}
    let mut translated = Vec::new();
    for (matrix, pair, scale) in found {
        let pairs = sizes.factors(matrix, &pair)?;
        translated.extend(pairs.into_iter().map(|pair| Translated { pair, scale }));
    }
    Ok(translated)
}

/// Translates the factors in `state`, whose model is known only from its configuration.
pub(super) fn translate_alone(state: &mut State, model: &Model) -> Result<Vec<Translated>> {
    maxtext::to_plain(state, model)?;
    let table = model.table();
    let mut sizes = model.stated_sizes(&table)?;
    let translated = translate(state, &mut sizes).map_err(|error| model.blame(error))?;
    model.check_run(&sizes)?;
    Ok(translated)
}

/// The model that the factors in `state` belong to, which only a configuration can tell.
pub(super) fn base_model(state: &mut State, trainer: &'static Trainer) -> Result<Model> {
    let model = Model::chosen(state, trainer)?.filter(|it| it.config_file.is_some());
    model.ok_or_else(|| {
        Error::invalid(format!("factors do not show the model's sizes; give its {CONFIG}"))
    })
}

/// Adds the product of each pair of factors to its weight in `state`.
pub(super) fn merge(translated: Vec<Translated>, state: &mut State) -> Result<bool> {
    let settle = |Translated { pair: Pair { weight, a, b }, scale }| {
        let b = b.rounded(DType::F32, state)?;
        Ok(Factors::of_torch(weight, a.settled(state)?.leaf, b.leaf, scale))
    };
    let all = translated.into_iter().map(settle).collect::<Result<Vec<_>>>()?;
    lora::merge_all(&all, state)
}

/// Merges a trainer's `adapter` into the model of transformers in `state`. Returns `false`, and
/// does nothing, if they are not of those kinds.
pub(crate) fn merge_into_transformers(
    adapter: &Adapter,
    options: &ModelOptions,
    state: &mut State,
) -> Result<bool> {
    let mut tuned = State::new(adapter.source.clone());
    if !super::is_of_transformers(state) || super::trainer_of(&tuned).is_none() {
        return Ok(false);
    }
    tuned.separate_keys()?;
    tuned.options = options.clone();
    let trainer = isolate(&mut tuned)?;
    let mut base = state.clone();
    base.options = options.clone();
    let mut model = base_model(&mut base, trainer)?;
    // The configuration lies with the base model, and says nothing of how the adapter's run went.
    model.is_imported = false;
    let has_tower = vision::has_tower(state);
    let of_tower = if has_tower { vision::take_factors(&mut tuned, &model)? } else { Vec::new() };
    let translated = translate_alone(&mut tuned, &model)?;
    if tuned.views().into_iter().any(lora::is_weight) {
        if !has_tower {
            tuned.take(vision::is_in_tower);
        }
        refuse_other_base(tuned, &mut model, state)?;
    }
    if options.config.is_some() {
        state.account.files.entry(CONFIG_FILE.into()).or_insert(model.given_text);
    }
    lora::merge_all(&of_tower, state)?;
    merge(translated, state)
}

/// Fails unless the whole weights in `tuned` are those of the base model in `state`.
fn refuse_other_base(mut tuned: State, model: &mut Model, state: &mut State) -> Result<()> {
    let tower = vision::convert(&mut tuned, model, Direction::Forward)?;
    let table = model.table();
    let sizes = model.sizes(&table, &tuned, Direction::Forward)?;
    sizes.apply(&mut tuned, Direction::Forward).map_err(|error| model.blame(error))?;
    tuned.leaves.extend(tower.into_iter().flat_map(|tower| tower.named_as_in(state)));
    let (weights, _) = tuned.finish()?;
    lora::refuse_trained(&weights.iter().collect::<Vec<_>>(), state)
}
