//! A leaf as a Zarr array: its metadata and the keys of its chunks.

pub(crate) mod chunking;
pub(crate) mod chunks;
pub(crate) mod deferred;
mod encode;
pub(crate) mod shards;

use std::{ops::RangeInclusive, sync::Arc};

use splashdown_array::{DType, Grid, Leaf, Region};
use splashdown_base::{Error, Result};

use super::{key, schema};
use crate::names::{V2_FILE, V3_FILE};
use crate::writer::Compression;
use shards::Shards;

/// The sizes of chunk that are stored in planes. In a smaller one the planes' headers cost more than
/// they save. A larger one is compressed as it streams by, which Blosc's offsets do not allow. The
/// limit is twice the default size, since a shard's chunks are larger if nothing smaller divides it.
const PLANE_CHUNK_BYTES: RangeInclusive<usize> = 4 << 10..=8 << 20;
/// A zstd frame up to this size is made at once.
const HELD_FRAME_BYTES: usize = 4 << 20;

pub(crate) struct ZarrArray {
    pub leaf: Leaf,
    pub dtype: DType,
    /// Arrays of one shape share it.
    pub grid: Arc<Grid>,
    /// Set if processes write the shards that they hold, instead of reading the leaf.
    pub shards: Option<Box<Shards>>,
    compression: Compression,
    zarr3: bool,
}

impl ZarrArray {
    pub fn new(
        leaf: &Leaf,
        grid: Arc<Grid>,
        zarr3: bool,
        compression: Compression,
    ) -> Result<ZarrArray> {
        let dtype = leaf.array()?.dtype;
        if [DType::U2, DType::U4, DType::F8E4M3].contains(&dtype) {
            let cause =
                format!("Orbax cannot restore {dtype}; leave the leaf out, or write safetensors");
            return Err(Error::unsupported(cause).in_leaf(leaf.name()));
        }
        let mut array =
            ZarrArray { leaf: leaf.clone(), dtype, grid, shards: None, compression, zarr3 };
        if compression == Compression::Planes && !PLANE_CHUNK_BYTES.contains(&array.chunk_bytes()) {
            array.compression = Compression::Zstd;
        }
        Ok(array)
    }

    /// The same array, of which this process holds other shards.
    pub fn with_shards(&self, shards: Shards) -> ZarrArray {
        let shards = Some(Box::new(shards));
        ZarrArray { leaf: self.leaf.clone(), grid: self.grid.clone(), shards, ..*self }
    }

    pub fn chunk_bytes(&self) -> usize {
        self.grid.cell.iter().product::<usize>() * self.dtype.size()
    }

    /// Whether a chunk is gathered whole and then encoded. Otherwise it streams.
    fn has_held_chunks(&self) -> bool {
        self.compression == Compression::Planes || self.chunk_bytes() <= HELD_FRAME_BYTES
    }

    /// The key and the JSON of the metadata.
    pub fn metadata(&self) -> (String, Vec<u8>) {
        let name = self.leaf.name();
        if self.zarr3 {
            (key(name, V3_FILE), schema::write_v3(self.dtype, &self.grid, self.compression))
        } else {
            (key(name, V2_FILE), schema::write_v2(self.dtype, &self.grid, self.compression))
        }
    }

    /// The key of the chunk whose first element is at `start`.
    pub fn chunk_key(&self, start: &[usize]) -> String {
        let position = start.iter().zip(&self.grid.cell).map(|(at, dim)| (at / dim).to_string());
        let name = match (self.zarr3, start.len()) {
            (true, _) => position.fold("c".to_owned(), |name, index| name + "/" + &index),
            (false, 0) => "0".to_owned(),
            (false, _) => position.collect::<Vec<_>>().join("."),
        };
        key(self.leaf.name(), &name)
    }

    /// The array as boxes of whole chunks, each within `bytes` if one chunk is.
    pub fn split(&self, bytes: u64) -> impl Iterator<Item = Region> {
        let counts = Region::whole(&self.grid.counts().collect::<Vec<_>>());
        let chunks = Grid::slabs(counts, self.chunk_bytes(), bytes as usize).cell;
        let cell = chunks.iter().zip(&self.grid.cell).map(|(count, dim)| count * dim).collect();
        let boxes = Grid { bounds: self.grid.bounds.clone(), cell };
        (0..boxes.len()).map(move |index| boxes.clipped_cell(index))
    }
}

/// Whole chunks of an array, which one part writes.
pub(crate) type Share<'a> = (&'a ZarrArray, Region);
