//! What the files in a model's folder are called.

/// The file in which a model's settings lie beside its weights. A conversion carries it along.
pub const SETTINGS_FILE: &str = "splashdown.json";
/// The file in which transformers and diffusers keep a model's configuration.
pub const CONFIG_FILE: &str = "config.json";
/// What transformers calls a file of weights, up to its ending or a shard's number.
pub const TRANSFORMERS_STEM: &str = "model";
/// What diffusers calls it.
pub const DIFFUSERS_STEM: &str = "diffusion_pytorch_model";
