//! Files and folders, wherever they lie: on a disk, in a bucket, on a web server or on the Hub.
//!
//! A [`Location`] names a file or a folder. A [`Folder`] is one that has been listed, and a
//! [`Blob`] is a stretch of bytes that has not been read yet. Everything that comes from one parsed
//! location is read in one version. Output goes through [`staging`], which publishes it whole or
//! not at all. Nothing here knows a checkpoint's format.
//!
//! This crate is a part of splashdown and may change in any release. Programs should depend on
//! `splashdown-checkpoint`, which re-exports what is stable.

#[cfg(not(all(target_endian = "little", target_pointer_width = "64")))]
compile_error!("splashdown needs a little-endian, 64-bit target");

mod backend;
mod file_system;
#[cfg(feature = "remote")]
pub mod hub_cache;
mod huge_pages;
mod location;
pub mod staging;

pub use backend::Entry;
pub use huge_pages::{HUGE_PAGE_BYTES, advise_huge_pages};
pub use location::{Blob, Cursor, DirectFile, Folder, Location, close_kept_file};
pub use location::{Content, SHARE_WORTH_CHECKING};
pub use location::{ReadAhead, Wanted};
pub use location::{Request, read_parts, share_requests};
