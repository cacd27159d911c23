//! Restoring and saving arrays that are spread over devices and processes, as a training loop does.
//!
//! To restore, [`select`] finds the leaves that a program expects, and [`read_regions`] decodes the
//! regions that this process needs into its own buffers. To save, each process describes all
//! leaves as [`ShardedLeaf`]s, adds the shards that it owns, and calls [`save`] or
//! [`Manager::save`]. The processes agree through a [`Rendezvous`] that the program provides. The
//! files are plain Orbax.
//!
//! ```
//! use splashdown_checkpoint::sharded::{self, Expected, SaveOptions, ShardedLeaf};
//! use splashdown_checkpoint::{Checkpoint, DType, Key, Reader, Region};
//!
//! # let folder = tempfile::tempdir()?;
//! # let location = &format!("{}/state", folder.path().display());
//! let mut rows = ShardedLeaf::new(Key::split("table"), DType::U8, &[2, 2], &[1, 2], None)?;
//! rows.add_shard(&[0, 0], [1, 2])?;
//! rows.add_shard(&[1, 0], [3, 4])?;
//! sharded::save(&[rows], location, &SaveOptions::new(), &Reader::new())?;
//!
//! let expected = [Expected::array("table", DType::U8, &[2, 2])];
//! let table = &sharded::select(&Checkpoint::open(location)?, &expected, false)?.leaves[0];
//! let (mut left, mut right) = ([0; 2], [0; 2]);
//! let columns = vec![
//!     (table, Region::from_ranges([0..2, 0..1]), &mut left[..]),
//!     (table, Region::from_ranges([0..2, 1..2]), &mut right[..]),
//! ];
//! sharded::read_regions(columns, &Reader::new())?;
//! assert_eq!((left, right), ([1, 3], [2, 4]));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod agree;
mod manager;
mod restore;
mod save;

pub use agree::{Processes, Rendezvous};
pub use manager::{Items, Manager};
pub use restore::{Expected, Selected, read_regions, select};
pub use save::{SaveOptions, save};
#[doc(hidden)]
pub use splashdown_formats::{ArrayStore, Part};
pub use splashdown_formats::{DeferredShard, Retention, ShardedLeaf, Transfer};
