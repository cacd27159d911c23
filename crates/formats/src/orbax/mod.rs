//! Orbax. A tree is a description of its leaves, and a key-value store of Zarr arrays.

mod array_metadatas;
mod arrays;
mod description;
mod detect;
mod metadata_alone;
mod named;
mod read;
mod recover;
mod resolve;
mod save;
mod schema;
mod sharding;
mod strings;
pub(crate) mod write;

pub(crate) use arrays::{StoredArray, open_arrays};
pub(crate) use detect::is_tree;
pub(crate) use metadata_alone::open_metadata_file;
pub use named::ArrayStore;
pub use read::check_side_files;
pub(crate) use read::open;
pub use save::saves_trees;
pub(crate) use save::{Commit, SaveMetadata, commit, saves_json};
pub use sharding::shardings;
