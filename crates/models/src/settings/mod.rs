//! What a checkpoint cannot record about its model.

mod latent_space;
mod values;

use serde::Deserialize;
use serde_json::{Map, Value as Json, json};
use splashdown_base::{json::parse_json, versioned};
use splashdown_checkpoint::Checkpoint;
use splashdown_storage::Location;

pub use self::latent_space::LatentSpace;
pub(crate) use self::values::{BetaSchedule, NullClass, NullWord, Objective, Values, Variance};
use crate::{Error, Kind, Result, config::Config, error::require};

/// The version of the settings file. Later releases must still read it.
const FORMAT_VERSION: u64 = 1;

/// This bounds the search for settings, since each step of a long run may cost a request.
const MOST_STEPS_SOUGHT: usize = 32;

/// Values for any of the settings in [`Settings::ALL`]. The class-conditional UNet finds most of
/// the others from its weights, and the rest keep their defaults.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings {
    given: Map<String, Json>,
    latents: Option<LatentSpace>,
}

/// The description of one setting.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Setting {
    /// The setting's field in the settings file.
    pub name: &'static str,
    /// The value that a new UNet gets if none is given, in words.
    pub default: &'static str,
    /// What the setting means, and which values it takes.
    pub help: &'static str,
    /// The models that have the setting.
    pub models: &'static [Kind],
}

impl Settings {
    /// The file that holds settings, in a checkpoint's folder or beside its file.
    pub const FILE: &str = splashdown_base::model_files::SETTINGS_FILE;

    /// Reads the settings file beside a checkpoint. A step that another program added to a run has
    /// none, and takes the run's. Without any such file, no setting is given.
    pub fn beside(checkpoint: &Checkpoint) -> Result<Self> {
        let own = Config::beside(checkpoint, Self::FILE)?;
        if checkpoint.overrides_file_beside(Self::FILE)? {
            splashdown_base::context::warn(format!(
                "{}: it carries settings of its own, so the {} beside it is not used",
                checkpoint.info().location,
                Self::FILE
            ));
        }
        let Some(mut config) = own.map_or_else(|| of_the_run(checkpoint), |own| Ok(Some(own)))?
        else {
            return Ok(Self::default());
        };
        let version = config.take("format_version", FORMAT_VERSION)?;
        versioned::check(version, FORMAT_VERSION).map_err(|cause| config.error(cause))?;
        let mut settings = Self { latents: config.take("latents", None)?, ..Self::default() };
        for (name, value) in config.take_the_rest() {
            settings.put(&name, value).map_err(|cause| config.error(cause))?;
        }
        Ok(settings)
    }

    /// Gives a setting a value, written as on a command line: `4`, `false`, `gelu`, `32x32`.
    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        self.put(name, serde_json::from_str(value).unwrap_or_else(|_| json!(value)))
    }

    /// A setting's value in its usual spelling, or `None` if it was not given.
    pub fn get(&self, name: &str) -> Option<String> {
        self.given
            .get(name)
            .map(|value| value.as_str().map_or_else(|| value.to_string(), str::to_owned))
    }

    /// The height and the width in the setting `size`, if it was given.
    pub fn size(&self) -> Option<[usize; 2]> {
        self.given.contains_key("size").then(|| self.values().size.0)
    }

    /// What the model draws, if that is latents instead of pixels.
    #[doc(hidden)]
    pub fn latents(&self) -> Option<&LatentSpace> {
        self.latents.as_ref()
    }

    /// These settings, for a model that draws these latents.
    #[doc(hidden)]
    pub fn with_latents(self, latents: Option<LatentSpace>) -> Self {
        Self { latents, ..self }
    }

    /// The height and the width that a network works on. For latents that is less than `size`, and
    /// must be a multiple of `unit`.
    pub(crate) fn drawn_size(&self, unit: usize) -> Result<[usize; 2]> {
        let size @ [height, width] = self.values().size.0;
        let Some(LatentSpace { scale, .. }) = self.latents else { return Ok(size) };
        let unit = scale.get().saturating_mul(unit);
        require!(
            size.iter().all(|side| side.is_multiple_of(unit)),
            "the UNet takes this VAE's latents only of pictures whose sides are multiples of {unit}, not of {width}x{height}"
        );
        Ok(size.map(|side| side / scale))
    }

    /// These settings, except where `other` has a value.
    pub fn overridden_by(mut self, other: &Self) -> Self {
        self.given.extend(other.given.clone());
        self.latents = other.latents.clone().or(self.latents);
        self
    }

    /// Those of these settings that have one of the `names`.
    pub(crate) fn only(&self, names: &[&str]) -> Self {
        let mut given = self.given.clone();
        given.retain(|name, _| names.contains(&name.as_str()));
        Self { given, latents: None }
    }

    /// These settings, except for those with one of the `names`.
    pub(crate) fn without(mut self, names: &[&str]) -> Self {
        self.given.retain(|name, _| !names.contains(&name.as_str()));
        self
    }

    /// The text of a settings file.
    pub fn to_json(&self) -> String {
        let mut fields = self.given.clone();
        fields.insert("format_version".into(), json!(FORMAT_VERSION));
        fields.extend(self.latents.as_ref().map(|latents| ("latents".into(), json!(latents))));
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
        Self { given: serde_json::from_str(&text).expect("values are an object"), latents: None }
    }

    pub(crate) fn values(&self) -> Values {
        Values::deserialize(Json::Object(self.given.clone()))
            .expect("each value was checked when set")
    }
}

/// The settings of the run that a step belongs to: those of its nearest step that has any or, if the
/// step was opened by its own folder, those at the top of the run.
fn of_the_run(checkpoint: &Checkpoint) -> Result<Option<Config>> {
    let info = checkpoint.info();
    let file = Settings::FILE;
    let mut steps = info.steps.clone();
    steps.sort_by_key(|&other| info.step.map(|step| (other > step, other.abs_diff(step))));
    for step in steps.iter().take(MOST_STEPS_SOUGHT) {
        if let Some(config) = Config::beside(checkpoint, &format!("{step}/{file}"))? {
            return Ok(Some(config));
        }
    }
    // The location is that of a step, or of an item in one.
    let Some(location) = checkpoint.folder() else { return Ok(None) };
    let is_step = |folder: &Location| folder.name().parse::<u64>().is_ok();
    let step = [Some(location.clone()), location.parent()].into_iter().flatten().find(is_step);
    let Some(top) = step.and_then(|step| step.parent()).map(|run| run.join(file)) else {
        return Ok(None);
    };
    // The user named only the step, and may have no right to read what is above it.
    let Ok(Some(text)) = top.read_if_there() else { return Ok(None) };
    Ok(Some(Config::new(checkpoint, file, parse_json(&text, &top)?)))
}
