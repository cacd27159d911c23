//! Choosing the format from the destination's name and the options.

use splashdown_base::options::TO;
use splashdown_base::{Error, Result, some_of};

use crate::info::Format;
use crate::registry::{self, ending, named_format, writable_formats};
use crate::writer::{OrbaxOptions, WriteOptions};

/// A destination with one of these endings is meant to be a file of a format that we cannot write,
/// and not an Orbax folder of that name.
const FOREIGN_ENDINGS: &[&str] =
    &["bin", "gguf", "h5", "keras", "npy", "onnx", "pkl", "pt", "pth", "safetensor", "zip"];

/// The format to write at `location`, and whether it is a folder.
pub fn choose_format(location: &str, options: &WriteOptions) -> Result<(Format, bool)> {
    let refuse = |cause: String| Err(Error::invalid(cause).in_file(location));
    let named = named_format(location);
    let format = options.format.or(named).unwrap_or(Format::Orbax);
    let is_folder = named.is_none() && registry::writer(format, true).is_some();
    let is_plain = |name: &&String| {
        !name.is_empty() && !name.contains(['/', '\\', '\0']) && !name.starts_with('.')
    };
    if !writable_formats().any(|writable| writable == format) {
        refuse(format!("{format} cannot be written; {} can", some_of(writable_formats())))
    } else if let Some(named) = named.filter(|&named| named != format) {
        refuse(format!("its name says {named}, but {format} was asked for"))
    } else if options.format.is_none() && FOREIGN_ENDINGS.contains(&ending(location).as_str()) {
        refuse(format!(
            "that format cannot be written; end the name in .safetensors, .npz, .msgpack or \
             .eqx, or pass {} for a folder of this name",
            TO.with("orbax")
        ))
    } else if format != Format::Orbax && options.orbax != OrbaxOptions::default() {
        refuse(format!("Zarr, OCDBT, chunks and compression are options of Orbax, not of {format}"))
    } else if options.max_shard_bytes.is_some() && (format != Format::Safetensors || !is_folder) {
        refuse(format!(
            "shards go in a folder of safetensors: name a folder, and pass {}",
            TO.with("safetensors")
        ))
    } else if let Some(name) = options.files.keys().find(|name| !is_plain(name)) {
        refuse(format!("{name:?} cannot be the name of a file in it"))
    } else {
        Ok((format, is_folder))
    }
}
