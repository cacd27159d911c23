//! The vision tower of a multimodal model, which has equations and a configuration of its own.

use serde::Deserialize;
use serde_json::{Map, Value};
use splashdown_base::{Error, Result};

use super::Model;
use crate::equations::{Direction, Sizes, Table, TableFields};
use crate::lora::TIED;
use crate::rules::source::parse_object;
use crate::rules::state::{State, TrackedLeaf};

/// What the names of a tower start with in MaxText, and in transformers after any `model.`.
const IN_MAXTEXT: &str = "vision_encoder.";
const IN_TRANSFORMERS: [&str; 3] = ["vision_tower.", "multi_modal_projector.", "visual."];
const VISION_CONFIG: &str = "vision_config";

/// The table `vision` of a family's file.
#[derive(Clone, Default)]
pub(crate) struct Tower {
    table: Table,
    /// What stands for the text model's `model.` in the names of the whole model.
    text_model: String,
    /// The whole model's `config.json`, without the text model's and without sizes.
    config: Map<String, Value>,
    /// Whether transformers has no class for the text model alone.
    is_required: bool,
}

#[derive(Deserialize)]
struct Fields {
    text_model: Option<String>,
    required: Option<bool>,
    #[serde(default)]
    config: Map<String, Value>,
    #[serde(flatten)]
    table: toml::Table,
}

impl Tower {
    /// This tower with the `fields` of a file on top.
    pub fn with(mut self, fields: toml::Table) -> Result<Tower> {
        let explain = |error: toml::de::Error| Error::invalid(error.message());
        let fields = Fields::deserialize(fields).map_err(explain)?;
        self.config.extend(fields.config);
        Ok(Tower {
            table: self.table.with(TableFields::deserialize(fields.table).map_err(explain)?)?,
            text_model: fields.text_model.unwrap_or(self.text_model),
            is_required: fields.required.unwrap_or(self.is_required),
            config: self.config,
        })
    }
}

/// A model's tower after its conversion, which waits for that of the text model.
pub(super) struct Converted {
    leaves: Vec<TrackedLeaf>,
    /// The whole model's `config.json`.
    config: Map<String, Value>,
    /// What the text model's names are to start with, if they change.
    text_model: Option<String>,
}

/// Takes the tower out of `state` and converts it, if the family has one and `state` holds it.
pub(super) fn convert(
    state: &mut State,
    model: &mut Model,
    direction: Direction,
) -> Result<Option<Converted>> {
    // A model's name may give settings of its tower.
    let named = model.config.remove(VISION_CONFIG);
    let Some(tower) = model.family.tower.clone().filter(|_| model.is_of_maxtext()) else {
        return Ok(None);
    };
    let is_in_tower = |name: &str| {
        let inner = name.trim_start_matches("model.");
        name.starts_with(IN_MAXTEXT) || IN_TRANSFORMERS.iter().any(|it| inner.starts_with(it))
    };
    let leaves = state.take(is_in_tower);
    if leaves.is_empty() && !tower.is_required {
        return Ok(None);
    }
    let mut config = tower.config.clone();
    let mut vision =
        config.get(VISION_CONFIG).and_then(Value::as_object).cloned().unwrap_or_default();
    if model.is_multimodal {
        config = parse_object(model.given_text.as_bytes(), VISION_CONFIG)?;
    }
    let given = config.get(VISION_CONFIG).filter(|_| model.is_multimodal).cloned().or(named);
    vision.extend(given.and_then(|it| it.as_object().cloned()).unwrap_or_default());

    let text = std::mem::replace(&mut state.leaves, leaves);
    let sizes = sized(&tower.table, &vision, state, direction)?;
    sizes
        .apply(state, direction)
        .map_err(|error| model.blame(error.in_file("its vision tower")))?;
    for (key, &number) in sizes.settings.iter().filter(|(key, _)| tower.table.uses_setting(key)) {
        vision.entry(key).or_insert((number as u64).into());
    }
    config.insert(VISION_CONFIG.into(), vision.into());
    let leaves = std::mem::replace(&mut state.leaves, text);
    let text_model = (direction == Direction::Forward).then_some(tower.text_model);
    Ok(Some(Converted { leaves, config, text_model }))
}

/// The tower's sizes, once its leaves have the names of the published files. The releases of
/// transformers differ in a leading `model.` and in SigLIP's `vision_model.`.
fn sized<'a>(
    table: &'a Table,
    config: &Map<String, Value>,
    state: &mut State,
    direction: Direction,
) -> Result<Sizes<'a>> {
    state.map(|tracked| {
        let name = tracked.leaf.name();
        let bare =
            name.strip_prefix("model.").filter(|it| !it.starts_with("visual.")).unwrap_or(name);
        let name = bare
            .replace("vision_model.", "")
            .replace("vision_tower.", "vision_tower.vision_model.");
        Ok(tracked.renamed(&name))
    })?;
    Ok(Sizes::find(table, config, &state.views(), direction))
}

impl Converted {
    /// Puts the tower beside the text model in `state`, and that model's configuration into the whole.
    pub fn rejoin(mut self, state: &mut State, model: &mut Model) -> Result<()> {
        if let Some(prefix) = &self.text_model {
            state.map(|tracked| {
                let name = tracked.leaf.name();
                let inner = name.strip_prefix("model.").map(|rest| format!("{prefix}{rest}"));
                let name = inner.unwrap_or_else(|| name.to_owned());
                Ok(tracked.renamed(&name))
            })?;
        }
        state.leaves.append(&mut self.leaves);
        let mut text = std::mem::take(&mut model.config);
        text.remove("architectures");
        self.config.remove(super::quantised::QUANTISATION);
        self.config.extend(text.get(TIED).map(|tied| (TIED.to_owned(), tied.clone())));
        self.config.insert("text_config".into(), text.into());
        model.config = self.config;
        Ok(())
    }
}
