//! Which model a checkpoint is: its family and its `config.json`, from what the user gave.

use serde_json::{Map, Value};
use splashdown_storage::model_files::CONFIG_FILE;
use splashdown_storage::{Error, ErrorKind, Location, Result};

use super::Family;
use crate::equations::{Direction, Sizes, Table};
use crate::rules::source::{object_beside, parse_object};
use crate::rules::state::State;

pub(super) struct Model {
    pub family: Family,
    pub config: Map<String, Value>,
    /// The file that the configuration came from, unless it is made from a model's name.
    pub config_file: Option<String>,
}

impl Model {
    /// The model that the options name, or else that a `config.json` beside the source does.
    pub fn chosen(state: &mut State) -> Result<Option<Model>> {
        let name = state.options.model.take();
        let given = match state.options.config.take() {
            Some(location) => Some(read_config(&location, state)?),
            None => {
                object_beside(state.source(), CONFIG_FILE)?.map(|it| (it, CONFIG_FILE.to_owned()))
            }
        };
        let given = given.map(|(config, file)| (text_config(config), file));
        let family = match (state.options.family.take(), &name, &given) {
            (Some(family), ..) => Family::open(&family)?,
            (None, name, Some((config, file))) => {
                described(config, name.as_deref()).map_err(|e| e.in_file(file))?
            }
            (None, Some(name), None) => Family::of_model(name)?,
            (None, None, None) => return Ok(None),
        };
        if let Some((config, file)) = given {
            return Ok(Some(Model { family, config, config_file: Some(file) }));
        }
        let Some(settings) = name.as_ref().and_then(|name| family.models.get(name)) else {
            let models = family.models.keys().cloned().collect::<Vec<_>>().join(", ");
            return Err(Error::invalid(format!(
                "give --config, or a --model of {}: {models}",
                family.name
            )));
        };
        let model_type = family.identify.iter().filter(|(key, _)| *key == "model_type");
        let all = model_type.chain(&family.config).chain(settings);
        let config = all.map(|(key, value)| (key.clone(), none_as_null(value))).collect();
        Ok(Some(Model { family, config, config_file: None }))
    }

    /// The sizes of `table` for this model, whose leaves are in `state`.
    pub fn sizes<'a>(
        &mut self,
        table: &'a Table,
        state: &State,
        direction: Direction,
    ) -> Result<Sizes<'a>> {
        let mut sizes = Sizes::find(table, &self.config, &state.views(), direction);
        // A configuration that was given may leave out a setting whose default is such a formula.
        for (key, value) in self.family.config.iter().chain(&self.config.clone()) {
            let Some(formula) = value.as_str().and_then(|text| text.strip_prefix('=')) else {
                continue;
            };
            // If a size is unknown, leaves are missing, and checking them will say which.
            if !self.config.get(key).is_some_and(Value::is_number)
                && let Ok(number) = sizes.evaluate(&formula.parse()?, &[])
            {
                sizes.settings.insert(key.clone(), number);
            }
        }
        Ok(sizes)
    }

    /// Adds to the configuration what the leaves have shown.
    pub fn complete(&mut self, sizes: &Sizes) {
        for (key, &number) in &sizes.settings {
            if !self.config.get(key).is_some_and(Value::is_number) {
                let whole = number.fract() == 0.0;
                self.config.insert(
                    key.clone(),
                    if whole { (number as i64).into() } else { number.into() },
                );
            }
        }
        for (key, &switch) in &sizes.switches {
            // A size that doubles as a switch, such as a rank, is turned off by null.
            let value = if sizes.table.uses_setting(key) { Value::Null } else { switch.into() };
            self.config.entry(key).or_insert(value);
        }
        if let Some(classes) = self.family.config.get("architectures") {
            self.config.entry("architectures").or_insert(classes.clone());
        }
    }

    /// `error` with what the leaves were held against.
    pub fn blame(&self, error: Error) -> Error {
        let sized = self.config_file.as_ref().map(|file| format!(" as {file} sizes it"));
        error.in_file(format!("the family {}{}", self.family.name, sized.unwrap_or_default()))
    }
}

/// TOML has no null, so a family's file writes Python's word for it.
fn none_as_null(value: &Value) -> Value {
    if *value == "None" { Value::Null } else { value.clone() }
}

/// The configuration at `location`, and its file's name. The tokenizer beside it will go along.
fn read_config(location: &str, state: &mut State) -> Result<(Map<String, Value>, String)> {
    let named = Location::parse(location)?;
    let is_file = named.is_file()?;
    let file = if is_file { named.clone() } else { named.join(CONFIG_FILE) };
    let absent = || Error::new(ErrorKind::NotFound, "no such file").in_file(&file);
    let config = parse_object(&file.read()?.ok_or_else(absent)?, &file.to_string())?;
    state.account.tokenizer_from = if is_file { named.parent() } else { Some(named) };
    Ok((config, file.to_string()))
}

/// The settings of the text model, if `config` is a multimodal one's.
fn text_config(mut config: Map<String, Value>) -> Map<String, Value> {
    let Some(Value::Object(mut text)) = config.remove("text_config") else { return config };
    for key in ["eos_token_id", "dtype", "torch_dtype", "quantization_config"] {
        if let Some(value) = config.remove(key) {
            text.entry(key).or_insert(value);
        }
    }
    text
}

/// The family that `config` describes. It must be that of MaxText's `model`, if one is named.
fn described(config: &Map<String, Value>, model: Option<&str>) -> Result<Family> {
    let fitting = Family::built_in().filter(|family| family.difference(config).is_none());
    let family = fitting.max_by_key(|family| family.identify.len()).ok_or_else(|| {
        let model_type = config.get("model_type").unwrap_or(&Value::Null);
        Error::unsupported(format!("no built-in family has the model_type {model_type}"))
            .hint("--family takes a file of your own")
    })?;
    let named = model.map(Family::of_model).transpose()?.filter(|named| named.name != family.name);
    match named.zip(model) {
        None => Ok(family),
        Some((named, model)) => Err(Error::invalid(format!(
            "it describes the family {}, and {model} is of the family {}",
            family.name, named.name
        ))),
    }
}
