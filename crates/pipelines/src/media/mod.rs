//! Pictures, videos and latents in files. Each is read and written as a [`Stream`] of frames.

pub mod arrays;
pub mod crop;
mod ffmpeg;
pub mod files;
mod grid;
pub mod latents;
pub mod pictures;
pub mod pixels;
mod provenance;
mod stream;

pub use files::Format;
pub use provenance::Provenance;
pub use stream::{Extent, Stream};
