//! A family as one trainer has it.

use std::{collections::BTreeMap, sync::Arc};

use serde::Deserialize;
use serde_json::{Map, Value};
use splashdown_base::{Error, Result};

use super::vision::Tower;
use crate::equations::{Expression, Table, TableFields};

#[derive(Clone, Default)]
pub(crate) struct Variant {
    pub table: Arc<Table>,
    pub tower: Option<Tower>,
    /// The fields of a `config.json` that the trainer has only one value for, or a list of some.
    pub fixed: Map<String, Value>,
    /// A switch between two layouts that have the same names, so that only shapes can tell it.
    pub either: Option<String>,
    /// The switches that choose among the layouts of the output, each as a formula of the sizes.
    pub written: BTreeMap<String, Expression>,
}

#[derive(Deserialize)]
struct Fields {
    vision: Option<toml::Table>,
    fixed: Option<Map<String, Value>>,
    either: Option<String>,
    #[serde(default)]
    written: BTreeMap<String, String>,
    #[serde(flatten)]
    table: toml::Table,
}

impl Variant {
    /// This variant with the `fields` of a file. Another trainer's starts with the sizes, the
    /// ignored names and the tower of `maxtext`. Only a table `vision` gives it a tower.
    pub fn with(mut self, fields: toml::Table, maxtext: Option<&Variant>) -> Result<Variant> {
        let explain = |error: toml::de::Error| Error::invalid(error.message());
        let fields = Fields::deserialize(fields).map_err(explain)?;
        let mut table = Arc::unwrap_or_clone(self.table);
        if let Some(maxtext) = maxtext {
            table.sizes.extend(maxtext.table.sizes.clone());
            table.ignored.extend(maxtext.table.ignored.clone());
        }
        let tower = self.tower.or_else(|| maxtext?.tower.clone());
        for (key, formula) in fields.written {
            self.written.insert(key, formula.parse()?);
        }
        Ok(Variant {
            table: table.with(TableFields::deserialize(fields.table).map_err(explain)?)?.into(),
            tower: fields.vision.map(|own| tower.unwrap_or_default().with(own)).transpose()?,
            fixed: fields.fixed.unwrap_or(self.fixed),
            either: fields.either.or(self.either),
            written: self.written,
        })
    }
}
