//! A model of transformers in a trainer's names and layouts.

use splashdown_array::Key;
use splashdown_base::model_files::CONFIG_FILE;
use splashdown_base::options::{CONFIG, MODEL, PRESET};
use splashdown_base::{Error, Result};

use super::{Model, add_config, quantised, vision, vocabulary};
use crate::equations::{Direction, Sizes, Table};
use crate::lora::{self, EMBEDDING, HEAD, TIED};
use crate::rules::compare::same_values;
use crate::rules::state::State;
use crate::trainers::Trainer;

pub(crate) fn to_tunix(state: &mut State) -> Result<()> {
    to_trainer(state, "tunix")
}

pub(crate) fn to_gemma(state: &mut State) -> Result<()> {
    to_trainer(state, "gemma")
}

/// The whole conversion, for a trainer that has only the one layout of its equations.
fn to_trainer(state: &mut State, trainer: &str) -> Result<()> {
    let mut model = described(state, trainer)?;
    let table = model.table();
    let (sizes, tower) = apply(state, &mut model, &table)?;
    model.check_run(&sizes)?;
    let title = &model.trainer.title;
    if let Some(rows) = vocabulary::pad(state, &model)? {
        state.account.notes.push(format!("{title} needs num_embed={rows}"));
    }
    if let Some(key) = &model.variant.either {
        let switch = sizes.switches[key];
        let note = format!("{key} is {switch}; if your model differs, set it in a {CONFIG}");
        state.account.notes.push(note);
    }
    tower.map(|tower| tower.rejoin(state, &mut model)).transpose()?;
    for tracked in &mut state.leaves {
        let name = [tracked.leaf.name(), &model.trainer.ending].concat();
        tracked.leaf = tracked.leaf.clone().with_path(Key::split(&name));
    }
    add_config(state, &mut model);
    state.account.step = model.trainer.step_layout();
    Ok(())
}

/// The model of transformers in `state`, as the trainer of this name has it.
pub(super) fn described(state: &mut State, trainer: &str) -> Result<Model> {
    lora::refuse_without_base(state)?;
    if let Some(other) = super::trainer_of(state).filter(|_| !super::is_of_transformers(state)) {
        let cause =
            format!("it is a model of {}, and this preset takes one of transformers", other.title);
        let hint = format!("first convert it with {}", PRESET.with("transformers"));
        return Err(Error::invalid(cause).hint(hint));
    }
    lora::refuse_factors(state)?;
    let trainer = Trainer::named(trainer).expect("it is built in");
    Model::chosen(state, trainer)?.ok_or_else(|| {
        Error::invalid(format!("there is no {CONFIG_FILE} beside it; give {CONFIG} or {MODEL}"))
    })
}

/// Applies the model's `table` from left to right. Returns its sizes, and any converted tower.
pub(super) fn apply<'a>(
    state: &mut State,
    model: &mut Model,
    table: &'a Table,
) -> Result<(Sizes<'a>, Option<vision::Converted>)> {
    quantised::dequantise(state, &mut model.config)?;
    let tower = vision::convert(state, model, Direction::Inverse)?;
    text_model(state)?;
    embed_with_head(state, model);
    keep_trained_head(state, model)?;
    let sizes = model.sizes(table, state, Direction::Inverse)?;
    sizes.apply(state, Direction::Inverse).map_err(|error| model.blame(error))?;
    model.complete(&sizes)?;
    state.notes_rounding = true;
    Ok((sizes, tower))
}

/// Gives the text model inside a multimodal one the names that it would have by itself.
fn text_model(state: &mut State) -> Result<()> {
    const INNER: [(&str, &str); 2] = [("language_model.", ""), ("model.language_model.", "model.")];
    state.map(|tracked| {
        let name = tracked.leaf.name().to_owned();
        let own =
            INNER.iter().find_map(|(from, to)| Some(format!("{to}{}", name.strip_prefix(from)?)));
        Ok(tracked.renamed(&own.unwrap_or(name)))
    })
}

/// Takes the head of a tied model for its embedding if only the head was saved, as transformers does.
fn embed_with_head(state: &mut State, model: &Model) {
    let can_untie = model.family.table.mentions(TIED);
    let is_tied = model.config.get(TIED).map_or(!can_untie, |tied| *tied == true);
    if is_tied && !state.names().any(|name| name == EMBEDDING) {
        let head = state.take(|name| name == HEAD);
        state.leaves.extend(head.into_iter().map(|head| head.renamed(EMBEDDING)));
    }
}

/// Unties a model of transformers whose head differs from its embedding, as transformers does.
fn keep_trained_head(state: &State, model: &mut Model) -> Result<()> {
    let find = |name| state.leaves.iter().find(|tracked| tracked.leaf.name() == name);
    let (Some(head), Some(embedding)) = (find(HEAD), find(EMBEDDING)) else {
        return Ok(());
    };
    let can_untie = model.family.table.mentions(TIED);
    let is_untied = can_untie && model.config.get(TIED).is_none_or(|tied| *tied == false);
    let is_alias = head.history.sources == embedding.history.sources
        && head.history.steps == embedding.history.steps;
    if is_untied || is_alias || same_values(&head.leaf, &embedding.leaf)? {
        return Ok(());
    }
    if !can_untie {
        let title = &model.trainer.title;
        let cause =
            format!("it differs from the embedding, and in {title} this family has no head");
        return Err(Error::unsupported(cause).in_leaf(head.leaf.name()));
    }
    model.config.insert(TIED.into(), false.into());
    Ok(())
}
