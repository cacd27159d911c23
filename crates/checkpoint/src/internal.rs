//! What splashdown's other crates share with this one. It is no part of the API, and may change in
//! any release.

pub use crate::diff::open_pair;
pub use crate::download::is_downloaded;
pub use crate::filenames::SETTINGS_FILE;
pub use crate::formats::npy::npy_header;
pub use crate::json::{to_python, to_strict};
pub use crate::rules::presets::{
    ImageVaeSizes, Shapes, Vae, VaeConfig, WanLayer, WanVaeSizes, config_file, flax_parameter,
    flax_vae, latents, object_beside,
};
pub use crate::spelling::{parse_dtype, parse_size, parse_slice};
pub use crate::storage::staging::{Staged, StagedFile};
pub use crate::write::output::check_apart;
