//! What a checkpoint cannot record about its model.

mod values;

use serde::Deserialize;
use serde_json::{Map, Value as Json, json};
use splashdown_checkpoint::Checkpoint;
use splashdown_storage::versioned;

pub(crate) use self::values::{BetaSchedule, NullClass, NullWord, Objective, Values, Variance};
use crate::{Error, Kind, Result, config::Config, error::require};

/// The version of the settings file. Every later release must go on reading this one.
const FORMAT_VERSION: u64 = 1;

/// Values for any of the settings in [`Settings::ALL`]. The others keep their defaults.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings {
    given: Map<String, Json>,
}

/// One thing that can be set.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Setting {
    /// Its field in the settings file.
    pub name: &'static str,
    /// What a UNet assumes if it is not given, in words.
    pub default: &'static str,
    /// What it means, and which values it takes.
    pub help: &'static str,
    /// The models that have it.
    pub models: &'static [Kind],
}

impl Settings {
    /// The file that holds settings, in a checkpoint's folder or beside its file.
    pub const FILE: &str = splashdown_storage::model_files::SETTINGS_FILE;

    /// Reads the settings file beside a checkpoint. Without such a file, no setting is given.
    pub fn beside(checkpoint: &Checkpoint) -> Result<Self> {
        let Some(mut config) = Config::beside(checkpoint, Self::FILE)? else {
            return Ok(Self::default());
        };
        let version = config.take("format_version", FORMAT_VERSION)?;
        versioned::check(version, FORMAT_VERSION).map_err(|cause| config.error(cause))?;
        let mut settings = Self::default();
        for (name, value) in config.take_the_rest() {
            settings.put(&name, value).map_err(|cause| config.error(cause))?;
        }
        Ok(settings)
    }

    /// Gives a setting a value, written as on a command line: `4`, `false`, `gelu`, `32x32`.
    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        self.put(name, serde_json::from_str(value).unwrap_or_else(|_| json!(value)))
    }

    /// A setting's value in its usual spelling, or `None` if it was not given and its default is assumed.
    pub fn get(&self, name: &str) -> Option<String> {
        self.given
            .get(name)
            .map(|value| value.as_str().map_or_else(|| value.to_string(), str::to_owned))
    }

    /// The height and the width in the setting `size`, if it was given.
    pub fn size(&self) -> Option<[usize; 2]> {
        self.given.contains_key("size").then(|| self.values().size.0)
    }

    /// These settings, except where `other` has a value.
    pub fn overridden_by(mut self, other: &Self) -> Self {
        self.given.extend(other.given.clone());
        self
    }

    /// The text of a settings file.
    pub fn to_json(&self) -> String {
        let mut fields = self.given.clone();
        fields.insert("format_version".into(), json!(FORMAT_VERSION));
        format!("{:#}\n", Json::Object(fields))
    }

    /// Fails if a setting was given that this model does not have, and so would ignore.
    pub(crate) fn check_for(&self, kind: Kind) -> Result<()> {
        for Setting { name, models, .. } in Self::ALL {
            let suits = models.contains(&kind) || !self.given.contains_key(*name);
            require!(suits, "the {kind} has no setting `{name}`");
        }
        Ok(())
    }

    pub(crate) fn put(&mut self, name: &str, value: Json) -> Result<()> {
        require!(
            Self::ALL.iter().any(|setting| setting.name == name),
            "there is no setting `{name}`"
        );
        let refused = |cause: String| Error::Input(format!("`{name}` cannot be {value}: {cause}"));
        let alone = Values::deserialize(json!({ name: value }));
        let alone = alone.map_err(|cause| refused(cause.to_string()))?;
        alone.check().map_err(refused)?;
        // Each value is kept in one spelling: `32` as `32x32`, and `epsilon` as `noise`.
        self.given.extend(Self::of(&alone).given.remove_entry(name));
        Ok(())
    }

    /// Settings in which every one of `values` counts as given.
    pub(crate) fn of(values: &Values) -> Self {
        // The values go through text, because widening a float32 would turn 1e-6 into 9.99999997e-7.
        let text = serde_json::to_string(values).expect("values are plain data");
        Self { given: serde_json::from_str(&text).expect("values are an object") }
    }

    pub(crate) fn values(&self) -> Values {
        Values::deserialize(Json::Object(self.given.clone()))
            .expect("each value was checked when set")
    }
}
