//! Which model a checkpoint is: its family and its `config.json`, from what the user gave.

use std::sync::Arc;

use serde_json::{Map, Value};
use splashdown_base::model_files::CONFIG_FILE;
use splashdown_base::options::{CONFIG, FAMILY, MODEL};
use splashdown_base::{Error, Result, text};

use super::Family;
use super::family::none_as_null;
use super::fields::{Fields, PATTERN};
use super::maxtext::Settings;
use super::variant::Variant;
use crate::equations::{Direction, Sizes, Table};
use crate::lora;
use crate::rules::source::{parse_object, read_given};
use crate::rules::state::State;
use crate::trainers::{MAXTEXT, Trainer};

pub(crate) struct Model {
    pub family: Family,
    pub trainer: &'static Trainer,
    /// The family as the trainer has it.
    pub variant: Variant,
    pub config: Map<String, Value>,
    /// The file that the configuration came from, unless it is made from a model's name.
    pub config_file: Option<String>,
    /// All of that file.
    pub given_text: String,
    /// Whether that file describes a larger model, of which `config` is the text model.
    pub is_multimodal: bool,
    /// MaxText's name for the model, if the user gave one.
    pub name: Option<String>,
    /// Whether the source is weights with a configuration in their own folder, as we write them.
    /// MaxText's own saves have no configuration.
    pub is_imported: bool,
    /// Whether the user chose the configuration.
    has_given_config: bool,
    /// Whether the user chose the family.
    has_given_family: bool,
}

impl Model {
    /// Fails if `trainer` does not have this family.
    pub fn new(
        family: Family,
        trainer: &'static Trainer,
        mut config: Map<String, Value>,
    ) -> Result<Model> {
        let own = (trainer.name == MAXTEXT).then_some(&family.maxtext);
        let variant = own.or(family.variants.get(&trainer.name)).cloned().ok_or_else(|| {
            let (title, name) = (&trainer.title, &family.name);
            Error::unsupported(format!("the family {name} has no equations for {title}"))
        })?;
        let pattern = Fields::new(&family, &config).and_then(|it| it.own_period());
        config.extend(pattern.map(|period| (PATTERN.to_owned(), period.into())));
        Ok(Model {
            family,
            trainer,
            variant,
            config,
            config_file: None,
            given_text: String::new(),
            is_multimodal: false,
            name: None,
            is_imported: false,
            has_given_config: false,
            has_given_family: false,
        })
    }

    /// Finds the model that the options name, or else the one in the source's `config.json`.
    pub fn chosen(state: &mut State, trainer: &'static Trainer) -> Result<Option<Model>> {
        let name = state.options.model.take();
        let has_given_config = state.options.config.is_some();
        let has_given_family = state.options.family.is_some();
        let was_trained = state.source().leaves().iter().any(|it| it.name().contains("opt_state"));
        let is_imported = !was_trained && state.source().holds(CONFIG_FILE)?;
        let file = match state.options.config.take() {
            Some(location) => {
                let (file, bytes) = read_given(&location)?;
                state.account.tokenizer_from = file.parent();
                Some((bytes, file.to_string()))
            }
            None => state.config_text()?.map(|bytes| (bytes, CONFIG_FILE.to_owned())),
        };
        let (mut found, mut given_text, mut is_multimodal) = (None, String::new(), false);
        if let Some((bytes, file)) = file {
            let config = parse_object(&bytes, &file)?;
            given_text = text::decode(&bytes)?.into_owned();
            is_multimodal = config.contains_key("text_config");
            found = Some((text_config(config), file));
        }
        let family = match (state.options.family.take(), &name, &found) {
            (Some(family), ..) => Family::open(&family)?,
            (None, name, Some((config, file))) => {
                described(config, name.as_deref()).map_err(|e| e.in_file(file))?
            }
            (None, Some(name), None) => Family::of_model(name)?,
            (None, None, None) => return Ok(None),
        };
        let is_foreign =
            |it: &&String| family.released.contains_key(*it) && !family.models.contains_key(*it);
        if let Some(name) = name.as_ref().filter(is_foreign).filter(|_| trainer.name == MAXTEXT) {
            return Err(Error::invalid(format!(
                "MaxText has no model `{name}`; give only {CONFIG}"
            )));
        }
        let (config, config_file) = found.unzip();
        let config = config.or_else(|| family.config_of(name.as_ref()?)).ok_or_else(|| {
            let models = family.models.keys().cloned().collect::<Vec<_>>().join(", ");
            Error::invalid(format!("give {CONFIG}, or a {MODEL} of {}: {models}", family.name))
        })?;
        Ok(Some(Model {
            config_file,
            given_text,
            is_multimodal,
            name,
            is_imported,
            has_given_config,
            has_given_family,
            ..Model::new(family, trainer, config)?
        }))
    }

    pub fn is_of_maxtext(&self) -> bool {
        self.trainer.name == MAXTEXT
    }

    /// The trainer's equations.
    pub fn table(&self) -> Arc<Table> {
        self.variant.table.clone()
    }

    /// The settings with which MaxText computes this model. Fails if there are none.
    pub fn settings(&self) -> Result<Settings> {
        Settings::of(&self.family, &self.config).map_err(|error| {
            let hint =
                format!("give as {CONFIG} a copy that describes the model as MaxText runs it");
            error.hint(hint).in_file(self.config_file.as_deref().unwrap_or(&self.family.name))
        })
    }

    /// The settings that MaxText's `name` gives a model of these `sizes`.
    pub fn settings_of(&self, name: &str, sizes: &Sizes) -> Result<Settings> {
        let is_own = self.family.models.contains_key(name);
        let family = if is_own { self.family.clone() } else { Family::of_model(name)? };
        let mut config = family.config_of(name).unwrap_or_default();
        for value in config.values_mut() {
            if let Some(formula) = formula(value) {
                *value = sizes.evaluate(&formula.parse()?, &[]).map(f64::floor).ok().into();
            }
        }
        for key in ["hidden_size", "num_attention_heads", "head_dim", "num_kv_shared_layers"] {
            config.extend(self.config.get(key).map(|size| (key.to_owned(), size.clone())));
        }
        Settings::of(&family, &config)
    }

    /// Fails if the run that saved the weights cannot have computed as the configuration says, or
    /// if its name would have made it compute otherwise.
    pub fn check_run(&self, sizes: &Sizes) -> Result<()> {
        if !self.is_of_maxtext() {
            return self.check_fixed(sizes);
        }
        let is_own = self.is_imported && !self.has_given_config;
        let Some(file) = self.config_file.as_ref().filter(|_| !is_own) else { return Ok(()) };
        let settings = self.settings()?;
        let name = self.name.as_deref().or_else(|| self.lookalike(file));
        let Some(name) = name.filter(|_| !self.has_given_family) else { return Ok(()) };
        let overrides = settings.beyond(&self.settings_of(name, sizes)?).join(" ");
        if overrides.is_empty() {
            return Ok(());
        }
        let cause = format!(
            "it needs {overrides}, which MaxText's {name} lacks, and a checkpoint does not record \
             what its run had"
        );
        let otherwise = match self.has_given_config {
            true => format!("give its {MODEL} without {CONFIG}"),
            false => format!("move this file, which lies beside the run, and give its {MODEL}"),
        };
        Err(Error::invalid(cause).in_file(file).hint(format!(
            "if the run overrode these, add {}; if not, {otherwise}",
            FAMILY.with(&self.family.name)
        )))
    }

    /// Fails if the configuration has a value for a field that the trainer cannot run.
    fn check_fixed(&self, sizes: &Sizes) -> Result<()> {
        let fields = Fields::new(&self.family, &self.config);
        let Some(fields) = fields.filter(|_| !self.has_given_family) else { return Ok(()) };
        let mut differing = Vec::new();
        for (key, allowed) in &self.variant.fixed {
            let allowed = allowed.as_array().map_or(std::slice::from_ref(allowed), Vec::as_slice);
            let value = |it: &Value| match formula(it) {
                Some(formula) => Ok(Value::from(sizes.evaluate(&formula.parse()?, &[])?)),
                None => Ok(none_as_null(it)),
            };
            let allowed = allowed.iter().map(value).collect::<Result<Vec<_>>>()?;
            let is_allowed = |found: &Value| {
                allowed
                    .iter()
                    .any(|it| found == it || found.is_number() && found.as_f64() == it.as_f64())
            };
            if key == PATTERN && fields.get("layer_types").is_array() {
                let period = allowed.first().and_then(Value::as_u64).unwrap_or(1);
                if !fields.has_period(period as usize) {
                    differing.push(format!(
                        "full attention in the last of every {period} layers, and not these layer_types"
                    ));
                }
            } else if let Some(found) = fields.find_all(key).iter().find(|it| !is_allowed(it)) {
                let allowed: Vec<_> = allowed.iter().map(Value::to_string).collect();
                differing.push(format!("{key} = {}, and not {found}", allowed.join(" or ")));
            }
        }
        if differing.is_empty() {
            return Ok(());
        }
        let title = &self.trainer.title;
        let cause = format!(
            "{title} runs this family with {}, whatever its configuration says",
            differing.join("; and with ")
        );
        let file = self.config_file.as_ref().or(self.name.as_ref()).unwrap_or(&self.family.name);
        Err(Error::invalid(cause).in_file(file).hint(format!(
            "give as {CONFIG} a copy with what was run; if your release of {title} does follow \
             the configuration, add {}",
            FAMILY.with(&self.family.name)
        )))
    }

    /// The name under which MaxText runs this released model with other settings, if there is one.
    fn lookalike(&self, file: &str) -> Option<&str> {
        let letters = |text: &str| text.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
        let origin = self.config.get("_name_or_path").and_then(Value::as_str).unwrap_or(file);
        let resembles = |(name, sizes): &(&String, &Map<String, Value>)| {
            sizes.iter().all(|(key, size)| self.config.get(key) == Some(size))
                || letters(origin).contains(&letters(name))
        };
        let found = self.family.lookalikes.iter().find(resembles).filter(|_| !self.is_imported);
        found.map(|(name, _)| name.as_str())
    }

    /// The sizes of `table` for this model, whose leaves are in `state`.
    pub fn sizes<'a>(
        &self,
        table: &'a Table,
        state: &State,
        direction: Direction,
    ) -> Result<Sizes<'a>> {
        let mut leaves = state.views();
        leaves.retain(|leaf| !lora::is_factor(leaf.name()));
        let find = |switches: &[(&String, bool)]| {
            let mut config = self.config.clone();
            config.extend(switches.iter().map(|&(key, switch)| (key.clone(), switch.into())));
            Sizes::find(table, &config, &leaves, direction)
        };
        let is_open = |key: &&String| !self.config.contains_key(*key);
        // The switches in MaxText's equations are those of transformers, and any others the trainer's.
        let is_written = (direction == Direction::Forward) == self.is_of_maxtext();
        let mut switches = Vec::new();
        if is_written && !self.variant.written.is_empty() {
            switches.extend(self.variant.written.keys().filter(is_open).map(|key| (key, false)));
            let sizes = find(&switches);
            for (key, switch) in &mut switches {
                // If a size is unknown, leaves are missing, and checking them will say which.
                *switch =
                    sizes.evaluate(&self.variant.written[*key], &[]).is_ok_and(|it| it != 0.0);
            }
        } else if let Some(key) = self.variant.either.as_ref().filter(is_open) {
            let fits = |switch| find(&[(key, switch)]).check(&leaves, direction).is_ok();
            let [on, off] = [true, false].map(fits);
            if on && off {
                return Err(Error::invalid(format!("the shapes fit `{key}` either way"))
                    .hint(format!("set it to true or false in a {CONFIG}")));
            }
            switches.push((key, !off));
        }
        self.add_formulas(find(&switches))
    }

    /// The sizes that the configuration gives by itself, with the defaults of transformers.
    pub fn stated_sizes<'a>(&self, table: &'a Table) -> Result<Sizes<'a>> {
        let mut config = self.config.clone();
        if let Some(fields) = Fields::new(&self.family, &self.config) {
            config.extend(fields.with_defaults().map(|key| (key.clone(), fields.get(key))));
        }
        self.add_formulas(Sizes::find(table, &config, &[], Direction::Forward))
    }

    fn add_formulas<'a>(&self, mut sizes: Sizes<'a>) -> Result<Sizes<'a>> {
        // A configuration that was given may leave out a setting that has a default.
        for (key, value) in self.family.config.iter().chain(&self.config) {
            let Some(formula) = formula(value) else {
                continue;
            };
            let stated =
                Fields::new(&self.family, &self.config).and_then(|it| it.get(key).as_f64());
            let stated = stated.or_else(|| self.config.get(key)?.as_f64());
            // If a size is unknown, leaves are missing, and checking them will say which.
            if let Some(number) = stated.or(sizes.evaluate(&formula.parse()?, &[]).ok()) {
                sizes.settings.entry(key.clone()).or_insert(number);
            }
        }
        Ok(sizes)
    }

    /// Adds the sizes and switches that the leaves' shapes imply to the configuration.
    pub fn complete(&mut self, sizes: &Sizes) -> Result<()> {
        let is_open = |value: &Value| value.is_null() || value.is_string();
        for (key, &number) in &sizes.settings {
            let fields = Fields::new(&self.family, &self.config);
            let value = match number {
                _ if !self.config.get(key).is_none_or(is_open) => continue,
                _ if fields.is_some_and(|it| it.get(key).is_boolean()) => (number != 0.0).into(),
                _ if number.fract() == 0.0 => (number as i64).into(),
                _ => number.into(),
            };
            self.config.insert(key.clone(), value);
        }
        // A switch that only this trainer has, or that starts with `_`, is no setting of transformers.
        let is_setting = |key: &str| self.family.table.mentions(key) && !key.starts_with('_');
        self.config.retain(|key, _| is_setting(key) || !sizes.switches.contains_key(key));
        for (key, &switch) in sizes.switches.iter().filter(|(key, _)| is_setting(key)) {
            // A size that doubles as a switch, such as a rank, is turned off by null.
            let value = if sizes.table.uses_setting(key) { Value::Null } else { switch.into() };
            self.config.entry(key).or_insert(value);
        }
        if let Some(classes) = self.family.config.get("architectures") {
            self.config.entry("architectures").or_insert(classes.clone());
        }
        let types =
            Fields::new(&self.family, &self.config).map(|it| it.layer_types()).transpose()?;
        if let Some(types) = types.flatten() {
            self.config.entry("layer_types").or_insert(types);
        }
        Ok(())
    }

    /// Adds to `error` the family and the configuration that the leaves were checked against.
    pub fn blame(&self, error: Error) -> Error {
        let sized = self.config_file.as_ref().map(|file| format!(" as {file} sizes it"));
        error.in_file(format!("the family {}{}", self.family.name, sized.unwrap_or_default()))
    }
}

/// The formula that `value` stands for, if it is text that starts with `=`.
fn formula(value: &Value) -> Option<&str> {
    value.as_str()?.strip_prefix('=')
}

/// The settings of the text model, if `config` is a multimodal one's.
fn text_config(mut config: Map<String, Value>) -> Map<String, Value> {
    let Some(Value::Object(mut text)) = config.remove("text_config") else { return config };
    for key in ["eos_token_id", "dtype", "torch_dtype", "quantization_config", lora::TIED] {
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
            .hint(format!("{FAMILY} takes a file of your own"))
    })?;
    let named = model.map(Family::of_model).transpose()?.filter(|named| named.name != family.name);
    match named.zip(model) {
        None => Ok(family),
        Some((named, model)) => Err(Error::invalid(format!(
            "it describes the family {}, and {model} is of the family {}",
            family.name, named.name
        ))
        .hint(format!("give only the one that describes the run, or choose with {FAMILY}"))),
    }
}
