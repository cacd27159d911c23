//! What rules are applied to, and the files beside it.

use serde_json::{Map, Value};
use splashdown_array::Leaf;
use splashdown_base::json::parse_json;
use splashdown_base::model_files::CONFIG_FILE;
use splashdown_base::{Error, ErrorKind, Result};
use splashdown_storage::{Blob, Location};

/// A checkpoint that rules can be applied to.
pub trait Source {
    /// The leaves, in the natural order of their paths.
    fn leaves(&self) -> &[Leaf];

    /// Each further name of a tied weight, with the name of the leaf that holds it.
    fn aliases(&self) -> &[(String, String)];

    /// The items of the step, or the models of the pipeline.
    fn items(&self) -> &[String];

    /// A small file that lies beside the leaves, such as `config.json`, if there is one.
    fn read_beside(&self, name: &str) -> Result<Option<Vec<u8>>>;

    /// The leaves of another checkpoint, which is the file `name` beside these.
    fn open_beside(&self, name: &str) -> Result<Vec<Leaf>>;

    /// The files in the `assets` folder of the model or of its step, by their paths from there.
    fn assets(&self) -> Result<Vec<(String, Blob)>>;

    /// Whether a small file is in the leaves' own folder or file, and not only in a folder above.
    fn holds(&self, name: &str) -> Result<bool>;

    /// The `custom_metadata` of an Orbax save; null if there is none.
    fn custom_metadata(&self) -> Value;

    /// Whether its format stores a Python float as a `float64` array without axes, as `.npz` does.
    fn stores_floats_as_arrays(&self) -> bool;
}

/// The JSON object in the file `name` beside the source, if there is such a file.
pub fn object_beside(source: &dyn Source, name: &str) -> Result<Option<Map<String, Value>>> {
    source.read_beside(name)?.map(|bytes| parse_object(&bytes, name)).transpose()
}

/// The place and the content of the configuration that the user gave, as a file or as its folder.
pub(crate) fn read_given(location: &str) -> Result<(Location, Vec<u8>)> {
    let named = Location::parse(location)?;
    let file = if named.is_file()? { named } else { named.join(CONFIG_FILE) };
    let absent = || Error::new(ErrorKind::NotFound, "no such file").in_file(&file);
    let bytes = file.read()?.ok_or_else(absent)?;
    Ok((file, bytes))
}

/// The JSON object in `file`, which a person may have edited.
pub(crate) fn parse_object(bytes: &[u8], file: &str) -> Result<Map<String, Value>> {
    // Python writes `-Infinity`, which is no JSON, into the configuration of a DPM-Solver.
    parse_json(bytes, file).map_err(|error| Error::invalid(error.cause()).in_file(file))
}

/// Whether a field turns something on, which null, `false` and an empty list or object do not.
pub(crate) fn is_set(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => false,
        Value::Array(items) => !items.is_empty(),
        Value::Object(fields) => !fields.is_empty(),
        _ => true,
    }
}
