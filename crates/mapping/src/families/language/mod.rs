//! Language models between their trainers and transformers.
//!
//! Each family is a TOML file in `files/`. It says what the model is, and has a table of equations
//! for each trainer, with transformers on the left. The trainer is found from the leaves, and the
//! family from a configuration or a model's name. `adapter` sends LoRA factors through the same
//! equations, `import` goes from transformers to a trainer, and `maxtext` has what only that one needs.

mod adapter;
mod family;
mod fields;
mod import;
mod maxtext;
mod model;
mod peft;
mod quantised;
mod variant;
mod vision;
mod vocabulary;

use serde_json::Value;
use splashdown_array::commonest_float;
use splashdown_base::json::to_python;
use splashdown_base::model_files::{CONFIG_FILE, TRANSFORMERS_STEM};
use splashdown_base::options::{CONFIG, MODEL, NO_SCAN, PRESET, TO};
use splashdown_base::{Error, Result, context, some_of};

use super::only_prefix;
use crate::equations::Direction;
use crate::lora::{self, HEAD, TIED};
use crate::rules::account::LeftOut;
use crate::rules::state::State;
use crate::trainers::Trainer;
pub(crate) use adapter::merge_into_transformers;
use family::Family;
pub use family::{family_file, family_models};
pub(super) use import::{to_gemma, to_tunix};
pub(super) use maxtext::to_maxtext;
use model::Model;
pub(super) use peft::to_peft;

pub(super) fn to_transformers(state: &mut State) -> Result<()> {
    lora::refuse_without_base(state)?;
    let trainer = isolate(state)?;
    let model = identified(state, trainer)?.ok_or_else(|| unnamed(state, trainer))?;
    export(state, model)
}

/// As [`to_transformers`], but a Gemma of unknown settings gives its weights and no configuration.
pub(super) fn from_gemma(state: &mut State) -> Result<()> {
    lora::refuse_without_base(state)?;
    let trainer = isolate(state)?;
    if let Some(model) = identified(state, trainer)? {
        return export(state, model);
    }
    let found = fitting(state, trainer).into_iter().find(|it| !it.family.released.is_empty());
    let mut model =
        found.filter(|it| !it.is_of_maxtext()).ok_or_else(|| unnamed(state, trainer))?;
    // No settings are written, so none can contradict the trainer's.
    model.variant.fixed.clear();
    export(state, model)?;
    state.account.files.remove(CONFIG_FILE);
    context::warn(format!(
        "no {CONFIG_FILE} is written, as the sizes are those of no released Gemma, and a checkpoint \
         does not record its window, RoPE or soft caps; give {CONFIG}, or the {MODEL} that has them"
    ));
    Ok(())
}

/// Turns the weights in `state`, and any LoRA factors among them, into a model of transformers.
fn export(state: &mut State, mut model: Model) -> Result<()> {
    if state.options.unscanned {
        return Err(Error::invalid(format!(
            "{NO_SCAN} is for {}; the source's layout is found",
            PRESET.with("maxtext")
        )));
    }
    // The base model's quantisation does not apply to the plain weights that are written here.
    model.config.remove(quantised::QUANTISATION);
    maxtext::to_plain(state, &model)?;
    vocabulary::unpad(state, &mut model)?;
    let tower = vision::convert(state, &mut model, Direction::Forward)?;
    let table = model.table();
    if table.right_name(HEAD).is_some_and(|head| state.shape(&head).is_ok()) {
        model.config.insert(TIED.into(), false.into());
    }
    maxtext::match_logits(state, &model)?;
    let sizes = model.sizes(&table, state, Direction::Forward)?;
    let is_ignored = |name: &str| lora::is_factor(name) && sizes.ignores(name);
    state.leave_out("not a weight of the model", |leaf| is_ignored(leaf.name()));
    let factors = state.leaves.iter().filter(|it| lora::is_factor(it.leaf.name()));
    let mut merged: Vec<_> = factors.flat_map(|it| it.history.sources.clone()).collect();
    merged.dedup();
    let translated =
        if merged.is_empty() { Vec::new() } else { adapter::translate(state, &mut sizes.clone())? };
    sizes.apply(state, Direction::Forward).map_err(|error| model.blame(error))?;
    adapter::merge(translated, state)?;
    state.account.left_out.extend(merged.iter().map(|name| LeftOut::new(name, lora::MERGED)));
    model.complete(&sizes)?;
    model.check_run(&sizes)?;
    maxtext::match_window(state, &mut model);
    tower.map(|tower| tower.rejoin(state, &mut model)).transpose()?;
    state.notes_rounding = true;
    add_config(state, &mut model);
    state.account.stem = Some(TRANSFORMERS_STEM);
    Ok(())
}

/// The trainer of language models that saved the leaves.
fn trainer_of(state: &State) -> Option<&'static Trainer> {
    let is_known = |trainer: &&Trainer| family::TRAINERS.contains(&&*trainer.name);
    Trainer::of(state.names()).filter(is_known)
}

fn is_of_transformers(state: &State) -> bool {
    state.names().any(|name| name.ends_with("embed_tokens.weight"))
}

/// Finds the trainer, keeps only the model of its train state, and gives that the equations' names.
fn isolate(state: &mut State) -> Result<&'static Trainer> {
    let trainer = trainer_of(state).ok_or_else(|| {
        if is_of_transformers(state) {
            let hint = format!("give {} in place of the preset", TO.with("safetensors"));
            return Error::invalid("it is a model of transformers already").hint(hint);
        }
        Error::invalid("the leaves are not those of MaxText, Tunix or the gemma library")
    })?;
    let roots = state.names().filter(|name| !maxtext::is_apart(name));
    let model = format!("a model of {}", trainer.title);
    let root = only_prefix(roots.filter_map(|name| trainer.root(name)), &model)?;
    maxtext::gather_router_biases(state, &root)?;
    state.map(|tracked| {
        let name = trainer.plain_name(tracked.leaf.name());
        Ok(tracked.renamed(&name))
    })?;
    let reason = "not a weight of the model";
    state.descend(&root, reason)?;
    // The whole state of an NNX model has its random streams too.
    state.leave_out(reason, |leaf| {
        !leaf.kind().has_data() || leaf.name().split('.').any(|key| key == "rngs")
    });
    state.account.used_metadata = true;
    Ok(trainer)
}

/// The model that the user named, or else the released one that has the sizes of the weights.
fn identified(state: &mut State, trainer: &'static Trainer) -> Result<Option<Model>> {
    let chosen = Model::chosen(state, trainer)?;
    if chosen.is_some() || trainer.name == crate::trainers::MAXTEXT {
        return Ok(chosen);
    }
    for mut model in fitting(state, trainer) {
        let table = model.table();
        let sizes = model.sizes(&table, state, Direction::Forward)?;
        if let Some((name, config)) = model.family.released_with(&sizes.settings) {
            state
                .account
                .notes
                .push(format!("{CONFIG_FILE} is that of {name}, which has these sizes"));
            model.config = config;
            return Ok(Some(model));
        }
    }
    Ok(None)
}

fn add_config(state: &mut State, model: &mut Model) {
    let sized = state.leaves.iter().filter_map(|it| Some((it.dtype()?, it.leaf.elements())));
    if let Some(dtype) = commonest_float(sized) {
        let key = if model.config.contains_key("torch_dtype") { "torch_dtype" } else { "dtype" };
        model.config.insert(key.into(), dtype.name().into());
    }
    let config = Value::Object(model.config.clone());
    state.account.files.insert(CONFIG_FILE.into(), to_python(format!("{config:#}\n")));
}

/// Tries each family on the names and shapes of the weights. A checkpoint records no more.
fn tried(state: &State, trainer: &'static Trainer) -> impl Iterator<Item = Result<Model>> {
    let models = Family::built_in().flat_map(move |family| {
        // A model's name may give sizes that no shape does.
        let mut configs: Vec<_> =
            family.models.keys().flat_map(|it| family.config_of(it)).collect();
        configs
            .iter_mut()
            .for_each(|config| config.retain(|key, _| family.table.uses_setting(key)));
        configs.dedup();
        configs.into_iter().flat_map(move |config| Model::new(family.clone(), trainer, config))
    });
    let has_tower = vision::has_tower(state);
    let needs_tower = |model: &Model| model.variant.tower.as_ref().is_some_and(|it| it.is_required);
    models.filter(move |model| has_tower || !needs_tower(model)).map(|model| {
        let mut state = state.clone();
        state.take(lora::is_factor);
        if model.variant.tower.is_some() {
            state.take(vision::is_in_tower);
        }
        // If both axes fit, the shapes are the same on either.
        state.options.scan_axis = Some(maxtext::DEFAULT_SCAN_AXIS);
        maxtext::to_plain(&mut state, &model)?;
        let table = model.table();
        let sizes = model.sizes(&table, &state, Direction::Forward)?;
        sizes.cut_joined(&mut state, Direction::Forward)?;
        sizes.check(&state.views(), Direction::Forward).map_err(|error| model.blame(error))?;
        Ok(model)
    })
}

fn fitting(state: &State, trainer: &'static Trainer) -> Vec<Model> {
    tried(state, trainer).flatten().collect()
}

pub(crate) fn fitting_names(mut state: State) -> Vec<String> {
    let Ok(trainer) = state.separate_keys().and_then(|()| isolate(&mut state)) else {
        return Vec::new();
    };
    fitting(&state, trainer).into_iter().map(|model| model.family.name).collect()
}

/// The error for a checkpoint whose model neither a file nor an option identifies.
fn unnamed(state: &State, trainer: &'static Trainer) -> Error {
    let candidates = fitting(state, trainer);
    if candidates.is_empty() {
        let errors = tried(state, trainer).filter_map(Result::err);
        let nearest = errors.min_by_key(|error| error.to_string().len());
        let nearest = nearest.expect("each trainer has a family");
        return nearest.hint(format!("no other built-in family fits; give {MODEL} or {CONFIG}"));
    }
    let models = |it: &Model| format!("{}: {}", it.family.name, some_of(it.family.models.keys()));
    Error::invalid(format!(
        "a checkpoint does not record which model it is, and models that list alike compute \
         differently; give {MODEL} or {CONFIG}. It fits:"
    ))
    .listing(candidates.iter().map(models))
}
