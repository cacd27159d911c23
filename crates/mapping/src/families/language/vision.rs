//! The vision tower of a multimodal model, which has equations and a configuration of its own.

use std::collections::{BTreeMap, HashMap};

use serde::Deserialize;
use serde_json::{Map, Value};
use splashdown_base::{Error, Result};

use super::{Family, Model};
use crate::equations::{Direction, Sizes, Table, TableFields};
use crate::lora::{self, Factors, TIED};
use crate::rules::source::parse_object;
use crate::rules::state::{State, TrackedLeaf};

/// What the names of a tower start with: in the trainers, and in transformers after any `model.`.
const ENCODERS: [&str; 3] = ["vision_encoder.", "vision_tower.", "visual."];
/// The same for the projection into the text model, where it lies apart from the rest.
const PROJECTIONS: [&str; 3] = ["embedder.mm_", "multi_modal_projector.", "embed_vision."];
const VISION_CONFIG: &str = "vision_config";

/// The table `vision` of a family's file, or of a trainer in it.
#[derive(Clone, Default)]
pub(crate) struct Tower {
    table: Table,
    /// What stands for the text model's `model.` in the names of the whole model.
    text_model: String,
    /// The whole model's `config.json`, without the text model's and without sizes.
    config: Map<String, Value>,
    /// The fields of the tower's configuration that the trainers have only one value for.
    fixed: Map<String, Value>,
    /// The fields that the text model's configuration needs to take pictures as the trainers do.
    text_config: Map<String, Value>,
    /// Whether transformers has no class for the text model alone.
    pub is_required: bool,
}

#[derive(Deserialize)]
struct Fields {
    base: Option<String>,
    #[serde(default)]
    rename: BTreeMap<String, String>,
    text_model: Option<String>,
    required: Option<bool>,
    #[serde(default)]
    config: Map<String, Value>,
    #[serde(default)]
    fixed: Map<String, Value>,
    #[serde(default)]
    text_config: Map<String, Value>,
    #[serde(flatten)]
    table: toml::Table,
}

impl Tower {
    /// This tower, or that of the family which they name, with the `fields` of a file on top.
    pub fn with(mut self, fields: toml::Table) -> Result<Tower> {
        let explain = |error: toml::de::Error| Error::invalid(error.message());
        let fields = Fields::deserialize(fields).map_err(explain)?;
        if let Some(name) = &fields.base {
            let lacking = || Error::invalid(format!("the family {name} has no vision tower"));
            self = Family::named(name)?.maxtext.tower.ok_or_else(lacking)?;
        }
        for (from, to) in &fields.rename {
            self.table.rename_right(from, to)?;
        }
        self.config.extend(fields.config);
        self.fixed.extend(fields.fixed);
        self.text_config.extend(fields.text_config);
        Ok(Tower {
            table: self.table.with(TableFields::deserialize(fields.table).map_err(explain)?)?,
            text_model: fields.text_model.unwrap_or(self.text_model),
            is_required: fields.required.unwrap_or(self.is_required),
            ..self
        })
    }

    /// Fails if transformers would see pictures otherwise than the trainer. Adds what `model` lacks.
    fn reconcile(&self, vision: &Map<String, Value>, model: &mut Model) -> Result<()> {
        let of_tower = self.fixed.iter().map(|(key, only)| (key, only, vision.get(key)));
        // In a whole model's configuration, a field of the text model that is absent is null.
        let absent = model.is_multimodal.then_some(&Value::Null);
        let of_text = self.text_config.iter();
        let of_text = of_text.map(|(key, only)| (key, only, model.config.get(key).or(absent)));
        for (key, only, found) in of_tower.chain(of_text) {
            if let Some(found) = found.filter(|found| *found != only) {
                let title = &model.trainer.title;
                let cause = format!("{title} takes pictures with {key} = {only}, and not {found}");
                return Err(model.blame(Error::unsupported(cause)));
            }
        }
        model.config.extend(self.text_config.clone());
        Ok(())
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

fn starts_with_any(name: &str, prefixes: [&str; 3]) -> bool {
    prefixes.iter().any(|prefix| name.trim_start_matches("model.").starts_with(prefix))
}

pub(super) fn is_in_tower(name: &str) -> bool {
    starts_with_any(name, ENCODERS) || starts_with_any(name, PROJECTIONS)
}

pub(super) fn has_tower(state: &State) -> bool {
    state.names().any(|name| starts_with_any(name, ENCODERS))
}

/// Takes the tower out of `state` and converts it, if the trainer has one and `state` holds it.
pub(super) fn convert(
    state: &mut State,
    model: &mut Model,
    direction: Direction,
) -> Result<Option<Converted>> {
    // A model's name may give settings of its tower.
    let named = model.config.remove(VISION_CONFIG);
    let Some(tower) = model.variant.tower.clone() else {
        let table = model.table();
        let sizes = Sizes::find(&table, &Map::new(), &[], direction);
        let reason = format!("a vision tower, which has no equations for {}", model.trainer.title);
        state.leave_out(&reason, |leaf| is_in_tower(leaf.name()) && sizes.ignores(leaf.name()));
        return Ok(None);
    };
    if !has_tower(state) && !tower.is_required {
        state.leave_out("of no use without the vision tower", |leaf| is_in_tower(leaf.name()));
        return Ok(None);
    }
    merge_factors(state)?;
    let leaves = state.take(is_in_tower);
    let mut config = tower.config.clone();
    let mut vision =
        config.get(VISION_CONFIG).and_then(Value::as_object).cloned().unwrap_or_default();
    if model.is_multimodal {
        config = parse_object(model.given_text.as_bytes(), VISION_CONFIG)?;
    }
    let given = config.get(VISION_CONFIG).filter(|_| model.is_multimodal).cloned().or(named);
    vision.extend(given.and_then(|it| it.as_object().cloned()).unwrap_or_default());
    tower.reconcile(&vision, model)?;

    let text = std::mem::replace(&mut state.leaves, leaves);
    tower.table.respell(state, direction, spellings)?;
    let sizes = Sizes::find(&tower.table, &vision, &state.views(), direction);
    sizes
        .apply(state, direction)
        .map_err(|error| model.blame(error.in_file("its vision tower")))?;
    for (key, &number) in sizes.settings.iter().filter(|(key, _)| tower.table.uses_setting(key)) {
        vision.entry(key).or_insert((number as u64).into());
    }
    vision.extend(sizes.switches.iter().map(|(key, &switch)| (key.clone(), switch.into())));
    config.insert(VISION_CONFIG.into(), vision.into());
    let leaves = std::mem::replace(&mut state.leaves, text);
    let text_model = (direction == Direction::Forward).then_some(tower.text_model);
    Ok(Some(Converted { leaves, config, text_model }))
}

/// Merges the tower's LoRA factors while its weights still have the trainer's layout.
fn merge_factors(state: &mut State) -> Result<()> {
    if !state.names().any(|name| is_in_tower(name) && lora::is_factor(name)) {
        return Ok(());
    }
    let scale = state.options.lora_scale;
    let mut all = Factors::in_state(state)?;
    all.retain(|factors| is_in_tower(factors.a.name()));
    lora::merge_all(&all, state)?;
    // The factors of the text model need the scale too.
    state.options.lora_scale = scale.filter(|_| state.names().any(lora::is_factor));
    Ok(())
}

/// Takes out of `state` the factors of each of the tower's weights that transformers lays out as the
/// trainer does, such as Gemma 3's projection. They get that weight's name in transformers.
pub(super) fn take_factors(state: &mut State, model: &Model) -> Result<Vec<Factors>> {
    let equations = model.variant.tower.iter().flat_map(|tower| tower.table.equations());
    let alike = equations.filter(|it| it.left.dims == it.right.dims && it.arithmetic.is_none());
    let names: HashMap<_, _> =
        alike.map(|it| (it.right.name.to_string(), it.left.name.to_string())).collect();
    let mut taken = Vec::new();
    for mut factors in Factors::in_state(&mut state.clone())? {
        if let Some(name) = factors.weight_names.iter().find_map(|name| names.get(name)) {
            factors.weight_names = vec![name.clone()];
            state.take(|name| name == factors.a.name() || name == factors.b.name());
            taken.push(factors);
        }
    }
    Ok(taken)
}

/// The releases of transformers differ in a leading `model.` and in SigLIP's `vision_model.`.
fn spellings(name: &str) -> [String; 2] {
    let bare = name.trim_start_matches("model.").replace("vision_model.", "");
    [format!("model.{bare}"), bare.replace("vision_tower.", "vision_tower.vision_model.")]
}

impl Converted {
    /// The tower's leaves, under the names that `other` has for them.
    pub fn named_as_in(self, other: &State) -> impl Iterator<Item = TrackedLeaf> {
        let names: HashMap<_, _> = other.names().map(|name| (spellings(name), name)).collect();
        self.leaves.into_iter().map(move |tracked| {
            match names.get(&spellings(tracked.leaf.name())) {
                Some(name) => tracked.renamed(name),
                None => tracked,
            }
        })
    }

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
        self.config.remove("audio_config");
        self.config.extend(text.get(TIED).map(|tied| (TIED.to_owned(), tied.clone())));
        self.config.insert("text_config".into(), text.into());
        model.config = self.config;
        Ok(())
    }
}
