//! What a VAE's weights do not record, and what is assumed where no file says it.

use serde_json::{Map, Value};

use crate::json::parse_json;
use crate::model_files::{CONFIG_FILE, SETTINGS_FILE};

/// The groups of the image VAE's norms.
pub const USUAL_GROUPS: u64 = 32;
/// What those norms add to the variance.
pub const USUAL_EPSILON: f64 = 1e-6;
/// diffusers' names for the activation.
pub const USUAL_ACTIVATIONS: [&str; 2] = ["silu", "swish"];

/// The keys that only a VAE's `config.json` has.
pub const VAE_KEYS: [&str; 5] =
    ["scaling_factor", "shift_factor", "latents_mean", "latent_channels", "z_dim"];

/// Whether a leaf of this name may be a VAE's.
pub fn is_encoder_or_decoder(leaf: &str) -> bool {
    leaf.contains("encoder") || leaf.contains("decoder")
}

/// The options in the file `name` that make a VAE compute otherwise than it does without the file.
pub fn unusual_options(name: &str, content: &[u8]) -> Map<String, Value> {
    let mut options: Map<String, Value> = parse_json(content, name).unwrap_or_default();
    let is_config = name == CONFIG_FILE && VAE_KEYS.iter().any(|key| options.contains_key(*key));
    let is_settings = name == SETTINGS_FILE;
    options.retain(|key, value| match key.as_str() {
        "norm_num_groups" => is_config && value.as_u64().is_some_and(|it| it != USUAL_GROUPS),
        "act_fn" => is_config && value.as_str().is_some_and(|it| !USUAL_ACTIVATIONS.contains(&it)),
        "groups" => is_settings && value.as_u64().is_some_and(|it| it != USUAL_GROUPS),
        "epsilon" => {
            is_settings && value.as_f64().is_some_and(|it| it as f32 != USUAL_EPSILON as f32)
        }
        _ => false,
    });
    options
}
