//! OCDBT, the key-value format in which TensorStore packs an Orbax checkpoint into a few files.
//!
//! A database is a manifest that points at a B-tree. Small values lie in the tree's nodes; large
//! ones are byte ranges of data files. [`Database::open`] reads the tree through [`Files`] and
//! checks every checksum. It never reads a large value: [`Database::get`] says where one lies.
//!
//! ```
//! use splashdown_ocdbt::{Database, Files, MANIFEST, Value};
//! use std::{fs, io, ops::Range};
//!
//! struct Folder(std::path::PathBuf);
//!
//! impl Files for Folder {
//!     fn read(&self, path: &str, range: Range<u64>) -> io::Result<Vec<u8>> {
//!         let file = fs::read(self.0.join(path))?;
//!         let bytes = file.get(range.start as usize..range.end as usize);
//!         bytes.map(<[u8]>::to_vec).ok_or(io::ErrorKind::UnexpectedEof.into())
//!     }
//! }
//!
//! # let checkpoint = concat!(env!("CARGO_MANIFEST_DIR"), "/../../fixtures/orbax/tiny");
//! let folder = Folder(checkpoint.into());
//! let database = Database::open(&fs::read(folder.0.join(MANIFEST))?, &folder)?;
//! let value = database.get(b"params.embed/.zarray").map_err(Clone::clone)?;
//! assert!(matches!(value, Some(Value::Inline(json)) if json.starts_with(b"{")));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod database;
mod manifest;
mod node;
mod wire;
pub mod write;

use std::{io, ops::Range, sync::Arc};

pub use database::Database;
pub use node::{Inline, Value};

/// The name of the manifest in a database's folder.
pub const MANIFEST: &str = "manifest.ocdbt";

/// The most bytes that a manifest or a node may take, stored or decoded. Orbax stops at 10^8.
const MAX_NODE_BYTES: usize = 1 << 30;

/// The most bytes that all nodes of a tree may take together, stored and decoded.
const MAX_TREE_BYTES: usize = 8 << 30;

/// The files of a database. Paths are relative to its folder and never leave it.
pub trait Files {
    /// Reads exactly `range` of the file at `path`.
    fn read(&self, path: &str, range: Range<u64>) -> io::Result<Vec<u8>>;

    /// Reads several ranges. Override it where requests are slow and can overlap.
    fn read_many(&self, ranges: &[(&str, Range<u64>)]) -> Vec<io::Result<Vec<u8>>> {
        ranges.iter().map(|(path, range)| self.read(path, range.clone())).collect()
    }
}

/// Why a database, or a part of one, cannot be read.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// [`Files`] failed.
    #[error("{path}: {cause}")]
    #[non_exhaustive]
    Read {
        /// The file, relative to the database's folder.
        path: String,
        /// What [`Files`] returned.
        cause: Arc<io::Error>,
    },
    /// The bytes are not what the format allows.
    #[error("{path}: {cause}")]
    #[non_exhaustive]
    Corrupt {
        /// The file, relative to the database's folder.
        path: String,
        /// What is wrong with it.
        cause: String,
    },
    /// The database may be sound, but it uses a feature that this crate lacks.
    #[error("{MANIFEST}: {0}")]
    Unsupported(&'static str),
}
