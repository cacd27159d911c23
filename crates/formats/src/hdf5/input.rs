//! The file as the library reads it, and the library's errors as ours.

use std::{io, sync::Arc};

use hdf5_reader::error::Error as Fault;
use hdf5_reader::storage::{BlockCacheStorage, RangeRequestStorage};
use hdf5_reader::{FilterRegistry, Hdf5File, OpenOptions};
use splashdown_array::limits;
use splashdown_base::{Error, Result};
use splashdown_storage::{Blob, Location};

use super::chunks::{LZF, MAX_CHUNK_BYTES, decode_lzf};

/// Metadata lies scattered between the arrays, so it is fetched in blocks, of which some are kept.
const LOCAL_BLOCK_BYTES: usize = 8 << 10;
const REMOTE_BLOCK_BYTES: usize = 64 << 10;
const KEPT_BLOCKS: usize = 256;

/// An open file.
pub(super) struct Input {
    pub hdf5: Hdf5File,
    pub file: Location,
    pub size: u64,
}

impl Input {
    pub fn open(file: &Location) -> Result<Input> {
        let size = file.size()?;
        let source = file.clone();
        let ranges = RangeRequestStorage::new(size, move |start, length| {
            let part = Blob::Part(source.clone(), start..start + length as u64);
            Ok(part.read().map_err(io::Error::from)?)
        });
        let block = if file.is_remote() { REMOTE_BLOCK_BYTES } else { LOCAL_BLOCK_BYTES };
        let blocks = BlockCacheStorage::new(Arc::new(ranges), block, KEPT_BLOCKS);
        // The library decodes only the datasets of text itself.
        let mut filters = FilterRegistry::new();
        filters.register(LZF, Box::new(|_, bytes, _| decode_lzf(bytes, MAX_CHUNK_BYTES as usize)));
        let options = OpenOptions::default()
            .with_filter_registry(filters)
            .with_max_chunk_bytes(MAX_CHUNK_BYTES as usize)
            .with_max_read_bytes(limits::METADATA_BYTES as usize);
        let hdf5 =
            Hdf5File::from_storage_with_options(Arc::new(blocks), options).map_err(explain)?;
        Ok(Input { hdf5, file: file.clone(), size })
    }

    /// How many bytes an address and a length take in this file.
    pub fn widths(&self) -> (u8, u8) {
        (self.hdf5.superblock().offset_size, self.hdf5.superblock().length_size)
    }

    /// Whether `address` stands for something that was never written.
    pub fn is_undefined(&self, address: u64) -> bool {
        hdf5_reader::io::Cursor::is_undefined_offset(address, self.widths().0)
    }

    /// The `length` bytes at `address`, which counts from the end of the file's user block.
    pub fn part(&self, address: u64, length: u64) -> Result<Blob> {
        let start = address.saturating_add(self.hdf5.superblock().base_address);
        match start.saturating_add(length) {
            end if end > self.size => Err(self.file.cut_off(end)),
            end => Ok(Blob::Part(self.file.clone(), start..end)),
        }
    }
}

/// A version that the library does not know counts as damage, since it knows all that HDF5 defines.
pub(super) fn explain(fault: Fault) -> Error {
    match fault {
        Fault::Context { source, .. } => explain(*source),
        Fault::Io(error) => error.into(),
        Fault::UnsupportedLayoutClass(3) => Error::unsupported("the dataset lies in other files"),
        Fault::UnsupportedSuperblockVersion(_)
        | Fault::UnsupportedDatatypeClass(_)
        | Fault::UnsupportedLinkType(_)
        | Fault::UnsupportedFilter(_)
        | Fault::UnsupportedEncoding(_)
        | Fault::ResourceLimit(_) => {
            Error::unsupported(format!("its HDF5 cannot be read ({fault})"))
        }
        _ => Error::damaged(format!("its HDF5 is cut off or corrupt ({fault})")),
    }
}
