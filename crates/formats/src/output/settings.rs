//! Refusing an output from which a VAE would later run with other settings than its own.

use splashdown_base::vae_settings::{is_encoder_or_decoder, unusual_options};
use splashdown_base::{Error, Result, some_of};
use splashdown_storage::Location;

use crate::writer::WriteOptions;

/// For a format that has no place for the files of `options`. Fails if the leaves with these `names`
/// are of a VAE that needs one of them, unless the file beside `location` says the same.
pub fn check_settings_lie_beside<'a>(
    location: &str,
    mut names: impl Iterator<Item = &'a str>,
    options: &WriteOptions,
) -> Result<()> {
    if options.files.is_empty() || !names.any(is_encoder_or_decoder) {
        return Ok(());
    }
    for (name, text) in &options.files {
        let needed = unusual_options(name, text.as_bytes());
        if needed.is_empty() {
            continue;
        }
        let folder = Location::parse(location)?.parent();
        let beside = folder.map(|folder| folder.join(name).read_if_there()).transpose()?.flatten();
        if beside.is_none_or(|beside| unusual_options(name, &beside) != needed) {
            let needed = some_of(needed.iter().map(|(key, value)| format!("`{key}` {value}")));
            let cause =
                format!("this format has no place for the VAE's {name}, which gives {needed}");
            let hint =
                format!("write Orbax, safetensors or .npz, or first put that {name} beside it");
            return Err(Error::invalid(cause).hint(hint).in_file(location));
        }
    }
    Ok(())
}
