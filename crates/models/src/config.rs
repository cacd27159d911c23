//! The JSON files beside a model: diffusers' and our own.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use splashdown_checkpoint::{Checkpoint, ErrorKind};
use splashdown_mapping::object_beside;

use crate::{Error, Result};

/// Turns an invalid file beside the weights into an error about the model as a whole.
pub fn model_error(checkpoint: &Checkpoint, error: splashdown_checkpoint::Error) -> Error {
    match error.kind() {
        ErrorKind::Invalid => Error::Model(format!("{}: {error}", checkpoint.info().location)),
        _ => error.into(),
    }
}

/// A JSON file's options. Each is removed as it is read, so those that remain are unknown.
#[derive(Clone)]
pub struct Config {
    file: String,
    options: Map<String, Value>,
}

impl Config {
    pub fn beside(checkpoint: &Checkpoint, name: &str) -> Result<Option<Self>> {
        let options =
            object_beside(checkpoint, name).map_err(|error| model_error(checkpoint, error))?;
        Ok(options.map(|options| Self::new(checkpoint, name, options)))
    }

    pub fn new(checkpoint: &Checkpoint, name: &str, options: Map<String, Value>) -> Self {
        Self { file: format!("{}: {name}", checkpoint.info().location), options }
    }

    pub fn error(&self, cause: impl std::fmt::Display) -> Error {
        Error::Model(format!("{}: {cause}", self.file))
    }

    pub fn take<T: DeserializeOwned>(&mut self, option: &str, default: T) -> Result<T> {
        let Some(value) = self.options.remove(option) else { return Ok(default) };
        T::deserialize(&value).map_err(|_| self.unimplemented(option, value))
    }

    /// Refuses an option unless it is absent or has one of the values that we implement.
    pub fn allow(&mut self, option: &str, implemented: &[Value]) -> Result<()> {
        let same = |a: &Value, b: &Value| a == b || (a.is_number() && a.as_f64() == b.as_f64());
        match self.options.remove(option) {
            Some(value) if !implemented.iter().any(|known| same(known, &value)) => {
                Err(self.unimplemented(option, value))
            }
            _ => Ok(()),
        }
    }

    /// Refuses any unread option, except the `harmless` ones and diffusers' own, which start with
    /// `_`.
    pub fn finish(&self, harmless: &[&str]) -> Result<()> {
        let matters = |option: &str| !option.starts_with('_') && !harmless.contains(&option);
        match self.options.iter().find(|(option, value)| matters(option) && !value.is_null()) {
            Some((option, value)) => Err(self.unimplemented(option, value)),
            None => Ok(()),
        }
    }

    pub fn unimplemented(&self, option: &str, value: impl std::fmt::Display) -> Error {
        self.error(format!("`{option}` is {value}, which is not implemented"))
    }

    pub fn take_the_rest(&mut self) -> Map<String, Value> {
        std::mem::take(&mut self.options)
    }
}
