//! What MaxText needs besides its equations, which have its unscanned, unfused weights.
//!
//! `layout` undoes and redoes its other layouts, which are the same for every family. `settings`
//! says how it must be set up to compute what a `config.json` describes, and refuses one that it
//! cannot compute.

mod layout;
mod nested;
mod rope;
mod settings;
mod tied;

use serde_json::{Value, json};
use splashdown_array::Key;
use splashdown_base::Result;

use super::{Family, Model, add_config, import, vocabulary};
use crate::equations::Sizes;
use crate::rules::account::StepLayout;
use crate::rules::spelling::NNX_ENDING;
use crate::rules::state::State;
use crate::trainers::MAXTEXT;
pub(super) use layout::{DEFAULT_SCAN_AXIS, EMBEDDING, part, to_plain};
pub(super) use settings::Settings;
use settings::missing_window;
pub(super) use tied::match_logits;

pub(crate) fn to_maxtext(state: &mut State) -> Result<()> {
    let mut model = import::described(state, MAXTEXT)?;
    let family = model.family.clone();
    let scanned = !std::mem::take(&mut state.options.unscanned) && !family.never_scans;
    let (sizes, tower) = import::apply(state, &mut model, &family.table)?;
    let mut settings = model.settings()?;
    if let Some(rows) = vocabulary::pad(state, &model)? {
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
    if family.never_scans {
        settings.set("scan_layers", false);
    }
    note_required_settings(state, &model, &settings, &sizes)?;
    if let Some(tower) = tower {
        state
            .account
            .notes
            .push("MaxText needs use_multimodal=true to run the vision tower".into());
        tower.rejoin(state, &mut model)?;
    }
    state.map(|tracked| {
        let name = tracked.leaf.name().to_owned();
        let is_apart = family.router_bias && name.ends_with(layout::ROUTER_BIAS);
        Ok(if is_apart {
            tracked.renamed(&[layout::BIAS_COLLECTION, &name].concat())
        } else {
            tracked
        })
    })?;
    let stacked = if scanned { layout::scan(state, &family)? } else { Vec::new() };
    // MaxText takes the weights from its train state's `params`, which holds Flax collections.
    let whole = |name: &str| {
        let collection = if name.starts_with(layout::BIAS_COLLECTION) { "" } else { "params." };
        format!("params.{collection}{name}")
    };
    for tracked in &mut state.leaves {
        tracked.leaf = tracked.leaf.clone().with_path(Key::split(&whole(tracked.leaf.name())));
    }
    add_config(state, &mut model);
    let stacked = stacked.iter().map(|name| (whole(name), layout::default_scan_axis(name)));
    let stacked = stacked.collect();
    state.account.step =
        model.trainer.step_layout().map(|it| StepLayout { metadata, stacked, ..it });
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

/// Takes out of the configuration a window that the run's layers cannot have had.
pub(super) fn match_window(state: &mut State, model: &mut Model) {
    let was_run = model.is_of_maxtext() && !model.is_imported;
    if was_run && missing_window(&model.family, &model.config).is_some() {
        model.config.remove("layer_types");
        model.config.insert("sliding_window".into(), Value::Null);
        state.account.notes.push("sliding_window is null, as MaxText runs these layers".into());
    }
}

/// Whether `name` lies in a collection beside the weights, which repeats the names of their layers.
pub(super) fn is_apart(name: &str) -> bool {
    name.contains("nnx_aux") || name.contains(layout::BIAS_COLLECTION)
}

/// Moves the routers' biases into their collection under the model's `root`. A converted checkpoint
/// has them in one place, a train state in another, and the state of an NNX model among the weights.
pub(super) fn gather_router_biases(state: &mut State, root: &str) -> Result<()> {
    let places = root.strip_suffix("params.params.").map(|above| {
        [format!("{above}params.{}", layout::BIAS_COLLECTION), format!("{above}nnx_aux.model.")]
    });
    let in_nnx = format!(".DeepSeekMoeBlock_0.MoeBlock_0{}{NNX_ENDING}", layout::ROUTER_BIAS);
    state.map(|tracked| {
        let name = tracked.leaf.name();
        let apart = places.iter().flatten().find_map(|place| name.strip_prefix(place));
        let apart = apart.filter(|inner| inner.ends_with(layout::ROUTER_BIAS));
        match apart.or(name.strip_prefix(root).filter(|inner| inner.ends_with(&in_nnx))) {
            Some(inner) => {
                let name = [root, layout::BIAS_COLLECTION, inner].concat();
                Ok(tracked.renamed(&name))
            }
            None => Ok(tracked),
        }
    })
}
