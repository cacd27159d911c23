//! Writing any checkpoint in another format.

mod safetensors;
mod staged;

pub use safetensors::safetensors;
pub use staged::StagedFile;
