//! What splashdown's other crates share with this one. It is no part of the API, and may change in
//! any release.

pub use splashdown_array::parse::{parse_dtype, parse_size, parse_slice};
pub use splashdown_formats::{npy_header, writable_formats};
pub use splashdown_mapping::{
    ImageVaeSizes, Shapes, Vae, VaeConfig, WanLayer, WanVaeSizes, config_file, flax_parameter,
    latents, object_beside,
};
pub use splashdown_storage::json::{to_python, to_strict};
pub use splashdown_storage::model_files::SETTINGS_FILE;
pub use splashdown_storage::staging::{Staged, StagedFile};

pub use crate::download::is_downloaded;
pub use crate::inspect::diff::open_pair;
use crate::{Checkpoint, Result};

pub fn flax_vae(checkpoint: &Checkpoint) -> Result<Checkpoint> {
    checkpoint.with_leaves(splashdown_mapping::flax_vae(std::sync::Arc::new(checkpoint.clone()))?)
}

pub fn check_apart(destination: &str, source: &Checkpoint) -> Result<()> {
    source.check_apart(destination)
}
