//! Pictures, videos and latents in files. Each is read and written as a [`Stream`] of frames.

pub mod arrays;
pub mod crop;
mod ffmpeg;
pub mod files;
mod grid;
pub mod jpeg;
pub mod latents;
mod levels;
pub mod numbers;
pub mod pictures;
pub mod pixels;
mod provenance;
mod stream;
mod tokens;
mod webp;

pub use files::Format;
pub use levels::Levels;
pub use provenance::Provenance;
pub use stream::{Extent, PictureStream, Stream};
