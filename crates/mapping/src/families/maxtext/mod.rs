//! Language models between MaxText and transformers.
//!
//! Each family is a TOML file here, whose equations have transformers on the left and MaxText's
//! unscanned, unfused weights on the right. `layout` undoes and redoes MaxText's other layouts,
//! which are the same for every family. `settings` says how MaxText must be set up to compute what
//! a `config.json` describes, and refuses one that it cannot compute.

mod family;
mod fields;
mod fp8;
mod layout;
mod model;
mod peft;
mod rope;
mod settings;
mod tied;
mod vocabulary;

use serde_json::{Value, json};
use splashdown_array::{Key, commonest_float};
use splashdown_base::json::to_python;
use splashdown_base::model_files::{CONFIG_FILE, TRANSFORMERS_STEM};
use splashdown_base::options::{CONFIG, MODEL, NO_SCAN, PRESET};
use splashdown_base::{Error, Result, some_of};

use super::{before, only_prefix};
use crate::equations::{Direction, Sizes};
use crate::lora;
use crate::rules::account::StepLayout;
use crate::rules::state::State;
use family::Family;
pub use family::{family_file, family_models};
use model::Model;
pub(super) use peft::to_peft;
use settings::{Settings, missing_window};

/// The class with which MaxText saves its one item.
const HANDLER: &str = "orbax.checkpoint.experimental.v1._src.handlers.pytree_handler.PyTreeHandler";

pub(super) fn to_transformers(state: &mut State) -> Result<()> {
    lora::refuse_factors(state)?;
    isolate(state, layout::EMBEDDING)?;
    if state.options.unscanned {
        return Err(Error::invalid(format!(
            "{NO_SCAN} is for {}; the source's layout is found",
            PRESET.with("maxtext")
        )));
    }
    let Some(mut model) = Model::chosen(state)? else { return Err(unnamed(state)) };
    let family = model.family.clone();
    // The base model's quantisation does not apply to the plain weights that are written here.
    model.config.remove(fp8::QUANTISATION);
    layout::to_plain(state, &family)?;
    vocabulary::unpad(state, &mut model)?;
    tied::match_logits(state, &mut model)?;
    let sizes = model.sizes(&family.table, state, Direction::Forward)?;
    sizes.apply(state, Direction::Forward).map_err(|error| model.blame(error))?;
    model.complete(&sizes);
    model.check_run(&sizes)?;
    if !model.is_imported && missing_window(&family, &model.config).is_some() {
        model.config.remove("layer_types");
        model.config.insert("sliding_window".into(), Value::Null);
        state.account.notes.push("sliding_window is null, as MaxText runs these layers".into());
    }
    state.notes_rounding = true;
    add_config(state, &mut model);
    state.account.stem = Some(TRANSFORMERS_STEM);
    Ok(())
}

pub(super) fn to_maxtext(state: &mut State) -> Result<()> {
    lora::refuse_factors(state)?;
    let scanned = !std::mem::take(&mut state.options.unscanned);
    let unnamed =
        || Error::invalid(format!("there is no {CONFIG_FILE} beside it; give {CONFIG} or {MODEL}"));
    let mut model = Model::chosen(state)?.ok_or_else(unnamed)?;
    let family = model.family.clone();
    fp8::dequantise(state, &mut model.config)?;
    text_model(state)?;
    tied::embed_with_head(state, &model);
    tied::keep_trained_head(state, &mut model)?;
    let sizes = model.sizes(&family.table, state, Direction::Inverse)?;
    sizes.apply(state, Direction::Inverse).map_err(|error| model.blame(error))?;
    model.complete(&sizes);
    state.notes_rounding = true;
    let mut settings = model.settings()?;
    if let Some(rows) = vocabulary::pad(state, &family)? {
        settings.set("vocab_size", rows);
    }
    let mut metadata = json!({"scan_layers": scanned});
    let is_tied = state.shape(layout::HEAD).is_err();
    settings.set("logits_via_embedding", is_tied);
    if is_tied {
        settings.set(tied::NORMALIZE, family.scales_embedding());
    }
    if is_tied && !family.scales_embedding() && family.normalized_logits != Some(false) {
        // This differs from MaxText's default, so a conversion back needs a record of it.
        metadata[tied::NORMALIZE] = false.into();
    }
    note_required_settings(state, &model, &settings, &sizes)?;
    state.map(|tracked| {
        let name = tracked.leaf.name().to_owned();
        let is_apart = family.router_bias && name.ends_with(layout::ROUTER_BIAS);
        Ok(if is_apart {
            tracked.renamed(&[layout::BIAS_COLLECTION, &name].concat())
        } else {
            tracked
        })
    })?;
    let stacked = if scanned { layout::scan(state, family.block)? } else { Vec::new() };
    // MaxText takes the weights from its train state's `params`, which holds Flax collections.
    let whole = |name: &str| {
        let collection = if name.starts_with(layout::BIAS_COLLECTION) { "" } else { "params." };
        format!("params.{collection}{name}")
    };
    for tracked in &mut state.leaves {
        tracked.leaf = tracked.leaf.clone().with_path(Key::split(&whole(tracked.leaf.name())));
    }
    add_config(state, &mut model);
    state.account.step = Some(StepLayout {
        item: "items",
        handler: HANDLER,
        metadata,
        stacked: stacked
            .iter()
            .map(|name| (whole(name), layout::default_scan_axis(name)))
            .collect(),
    });
    Ok(())
}

/// Tells the user the `settings` that MaxText needs, apart from those that the model's name gives.
fn note_required_settings(
    state: &mut State,
    model: &Model,
    settings: &Settings,
    sizes: &Sizes,
) -> Result<()> {
    let named = model.name.as_ref().map(|name| model.settings_of(name, sizes)).transpose()?;
    let needed = settings.beyond(&named.unwrap_or_default()).join(" ");
    let notes = &mut state.account.notes;
    notes.push(format!("MaxText needs override_model_config=true {needed}"));
    notes.extend(model.family.load_with.iter().map(|more| format!("MaxText needs {more}")));
    if let Some(window) = missing_window(&model.family, &model.config) {
        notes.push(format!(
            "MaxText needs a max_target_length of {window} or less, as it has no sliding_window here"
        ));
    }
    Ok(())
}

/// Keeps only a train state's weights, and strips their prefix, which `marker` locates.
fn isolate(state: &mut State, marker: &str) -> Result<()> {
    // The optimiser's moments repeat the weights' names, so they are not searched.
    let others = ["opt_state", "nnx_aux", layout::BIAS_COLLECTION];
    let weights = state.names().filter(|name| !others.iter().any(|other| name.contains(other)));
    let prefix = only_prefix(weights.filter_map(|name| before(name, marker)), "a MaxText model")?;
    if let Some(root) = prefix.strip_suffix("params.params.") {
        // A converted checkpoint has the routers' biases in one place, and a train state in another.
        let places =
            [format!("{root}params.{}", layout::BIAS_COLLECTION), format!("{root}nnx_aux.model.")];
        state.map(|tracked| {
            let name = tracked.leaf.name();
            let inner = places.iter().find_map(|place| name.strip_prefix(place));
            match inner.filter(|inner| inner.ends_with(layout::ROUTER_BIAS)) {
                Some(inner) => {
                    let name = [&prefix, layout::BIAS_COLLECTION, inner].concat();
                    Ok(tracked.renamed(&name))
                }
                None => Ok(tracked),
            }
        })?;
    }
    state.descend(&prefix, "not a weight of the model")?;
    state.account.used_metadata = true;
    state.map(|tracked| {
        let name = tracked.leaf.name();
        let name = name.strip_suffix(".value").unwrap_or(name).to_owned();
        Ok(tracked.renamed(&name))
    })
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

fn add_config(state: &mut State, model: &mut Model) {
    let sized = state.leaves.iter().filter_map(|it| Some((it.dtype()?, it.leaf.elements())));
    if let Some(dtype) = commonest_float(sized) {
        let key = if model.config.contains_key("torch_dtype") { "torch_dtype" } else { "dtype" };
        model.config.insert(key.into(), dtype.name().into());
    }
    let config = Value::Object(model.config.clone());
    state.account.files.insert(CONFIG_FILE.into(), to_python(format!("{config:#}\n")));
}

/// The families whose names and shapes match the weights. A checkpoint records no more.
fn fitting(state: &State) -> Vec<Family> {
    let fits = |family: &Family| {
        let mut state = state.clone();
        // If both axes fit, the shapes are the same on either.
        state.options.scan_axis = Some(layout::DEFAULT_SCAN_AXIS);
        layout::to_plain(&mut state, family)?;
        let leaves = state.views();
        let nothing = serde_json::Map::new();
        Sizes::find(&family.table, &nothing, &leaves, Direction::Forward)
            .check(&leaves, Direction::Forward)
    };
    Family::built_in().filter(|family| fits(family).is_ok()).collect()
}

pub(crate) fn fitting_names(mut state: State) -> Vec<String> {
    state.take(lora::is_factor);
    if state.separate_keys().and_then(|()| isolate(&mut state, layout::EMBEDDING)).is_err() {
        return Vec::new();
    }
    fitting(&state).into_iter().map(|family| family.name).collect()
}

/// The error for a checkpoint whose model neither a file nor an option identifies.
fn unnamed(state: &State) -> Error {
    let candidates = fitting(state);
    let models = |it: &Family| format!("{}: {}", it.name, some_of(it.models.keys()));
    let fit = if candidates.is_empty() { "It fits no built-in family." } else { "It fits:" };
    let cause = format!(
        "a checkpoint does not record which model it is, and models that list alike \
                 compute differently; give {MODEL} or {CONFIG}."
    );
    Error::invalid(format!("{cause} {fit}")).listing(candidates.iter().map(models))
}
