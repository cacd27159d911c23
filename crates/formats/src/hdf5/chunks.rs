//! A dataset that is stored in chunks, each of which went through a pipeline of filters.

use std::collections::HashMap;

use hdf5_reader::btree_v1::{self, BTreeV1Key};
use hdf5_reader::chunk_index::{self, ChunkEntry};
use hdf5_reader::error::{Error as Fault, Result as Parsed};
use hdf5_reader::messages::{filter_pipeline::FilterDescription, layout::ChunkIndexing};
use hdf5_reader::{FilterRegistry, extensible_array, fixed_array};
use splashdown_array::{
    ArraySource, BlockEmitter, Chunk, Codec, Decode, Grid, ReadPlan, Region, SharedSink, limits,
};
use splashdown_base::{Error, Result};
use splashdown_storage::Blob;

use super::input::{Input, explain};

/// A chunk with filters is decoded whole.
pub(super) const MAX_CHUNK_BYTES: u64 = 256 << 20;
/// The number of the filter that h5py brings along.
pub(super) const LZF: u16 = 32000;
/// The most that a filter adds to a chunk besides a share of its length: a checksum or a header.
const FILTER_BYTES: usize = 64;

/// What a dataset's header says of its chunks.
pub(super) struct Index<'a> {
    pub address: u64,
    /// `None` is the B-tree that all older files have.
    pub kind: Option<&'a ChunkIndexing>,
    pub chunk_shape: &'a [u32],
    pub shape: &'a [u64],
    /// The shape to which the dataset may grow.
    pub max_shape: &'a [u64],
    pub item_size: usize,
}

impl Index<'_> {
    fn entries(&self, input: &Input) -> Parsed<Vec<ChunkEntry>> {
        let Index { address, chunk_shape: cell, shape, max_shape, .. } = *self;
        let file = input.hdf5.storage();
        let (offset, length) = input.widths();
        let rank = shape.len();
        match self.kind {
            _ if input.is_undefined(address) => Ok(Vec::new()),
            None => {
                let axes = Some(rank as u32);
                let leaves = btree_v1::collect_btree_v1_leaves_storage(
                    file, address, offset, length, axes, cell, None,
                )?;
                let entry = |(key, address)| match key {
                    BTreeV1Key::RawData { chunk_size, filter_mask, offsets } => {
                        Ok(ChunkEntry { address, size: chunk_size.into(), filter_mask, offsets })
                    }
                    _ => Err(Fault::InvalidBTreeSignature),
                };
                leaves.into_iter().map(entry).collect()
            }
            Some(&ChunkIndexing::SingleChunk { filtered_size, filters }) => {
                Ok(vec![chunk_index::single_chunk_entry(address, filtered_size, filters, rank)])
            }
            // These two have a place for each chunk that the dataset may ever have.
            Some(ChunkIndexing::Implicit) => chunk_index::collect_implicit_chunk_entries(
                address,
                max_shape,
                cell,
                self.item_size,
                None,
                input.size,
            ),
            Some(ChunkIndexing::FixedArray { .. }) => {
                fixed_array::collect_fixed_array_chunk_entries_storage(
                    file, address, offset, length, max_shape, cell, None,
                )
            }
            Some(ChunkIndexing::ExtensibleArray { .. }) => {
                extensible_array::collect_extensible_array_chunk_entries_storage(
                    file,
                    address,
                    offset,
                    length,
                    shape,
                    Some(max_shape),
                    cell,
                    None,
                )
            }
            Some(ChunkIndexing::BTreeV2) => chunk_index::collect_v2_chunk_entries_storage(
                file,
                address,
                offset,
                length,
                rank as u32,
                cell,
                None,
            ),
        }
    }
}

pub(super) struct Chunks {
    grid: Grid,
    /// By each stored chunk's first position: its bytes, and a bit for each filter that it skipped.
    stored: HashMap<Vec<usize>, (Blob, u32)>,
    filters: Vec<FilterDescription>,
    /// The size of an element in the file, which for text is several of the array's.
    stored_item_size: usize,
    fill: Vec<u8>,
}

impl Chunks {
    /// The array of `shape` whose chunks are in `index`. If it has more axes than the dataset,
    /// those run through one element.
    pub fn new(
        input: &Input,
        index: &Index,
        shape: &[usize],
        filters: Vec<FilterDescription>,
        fill: Vec<u8>,
    ) -> Result<Chunks> {
        let rank = index.shape.len();
        let is_too_large = index.shape.iter().zip(index.max_shape).any(|(dim, most)| dim > most);
        if index.chunk_shape.len() != rank
            || rank == 0
            || index.chunk_shape.contains(&0)
            || is_too_large
        {
            return Err(Error::damaged("the dataset's chunks do not suit its shape"));
        }
        let mut cell: Vec<usize> = index.chunk_shape.iter().map(|&dim| dim as usize).collect();
        let bytes =
            cell.iter().fold(index.item_size as u64, |all, &dim| all.saturating_mul(dim as u64));
        if bytes > MAX_CHUNK_BYTES && !filters.is_empty() {
            let limit = MAX_CHUNK_BYTES >> 20;
            return Err(Error::unsupported(format!(
                "its chunks are over the limit of {limit} MiB"
            )));
        }
        cell.extend(&shape[rank..]);
        limits::array_bytes(splashdown_array::DType::U8, &cell)?;
        let grid = Grid { bounds: Region::whole(shape), cell };
        if grid.len() as u64 > limits::CHUNKS {
            let limit = limits::CHUNKS;
            return Err(Error::unsupported(format!("it has over the limit of {limit} chunks")));
        }
        let mut stored = HashMap::new();
        for ChunkEntry { address, size, filter_mask, offsets } in
            index.entries(input).map_err(explain)?
        {
            let mut start: Vec<usize> = offsets.iter().take(rank).map(|&at| at as usize).collect();
            start.resize(shape.len(), 0);
            let is_on_grid = start.iter().zip(&grid.cell).all(|(at, dim)| at % dim == 0);
            // A dataset that was shrunk may still have chunks beyond its end.
            let is_inside = start.iter().zip(shape).all(|(at, dim)| at < dim);
            let blob = input.part(address, if filters.is_empty() { bytes } else { size })?;
            if !is_on_grid || (is_inside && stored.insert(start, (blob, filter_mask)).is_some()) {
                return Err(Error::damaged("the index of the dataset's chunks is corrupt"));
            }
        }
        Ok(Chunks { grid, stored, filters, stored_item_size: index.item_size, fill })
    }

    /// The array of `shape` that was declared and never written.
    pub fn unwritten(shape: &[usize], fill: Vec<u8>) -> Chunks {
        let grid = Grid {
            bounds: Region::whole(shape),
            cell: shape.iter().map(|&dim| dim.max(1)).collect(),
        };
        Chunks { grid, stored: HashMap::new(), filters: Vec::new(), stored_item_size: 0, fill }
    }

    /// Whether some of its chunks read as the fill value.
    pub fn has_gaps(&self) -> bool {
        self.stored.len() < self.grid.len()
    }

    fn unfilter(&self, blob: &Blob, skipped: u32, length: usize) -> Result<Vec<u8>> {
        let library = FilterRegistry::new();
        let limit = length + length / 8 + FILTER_BYTES * self.filters.len();
        let mut bytes = blob.read()?;
        for (position, filter) in self.filters.iter().enumerate().rev() {
            let decoded = match filter.id {
                _ if skipped.unbounded_shr(position as u32) & 1 == 1 => continue,
                LZF => decode_lzf(&bytes, limit),
                _ => library.apply_with_limit(filter, &bytes, self.stored_item_size, Some(limit)),
            };
            bytes = decoded.map_err(explain)?;
        }
        Ok(bytes)
    }
}

/// LZF does not record the decoded length, so there has to be a `limit` to it.
pub(super) fn decode_lzf(bytes: &[u8], limit: usize) -> Parsed<Vec<u8>> {
    /// Three bytes stand for at most 264.
    const BEST_RATIO: usize = 88;
    lzf::decompress(bytes, limit.min(bytes.len() * BEST_RATIO))
        .map_err(|cause| Fault::DecompressionError(cause.to_string()))
}

impl ArraySource for Chunks {
    fn plan<'a>(
        &'a self,
        region: &Region,
        sink: SharedSink<'a>,
        plan: &mut ReadPlan<'a>,
    ) -> Result<()> {
        self.grid.cells_in(region).into_iter().try_for_each(|cell| {
            plan.add(self, cell, region, &sink, || {
                let region = self.grid.full_cell(cell);
                let blob = self.stored.get(&region.start[..]).map(|(blob, _)| blob.clone());
                Ok(Chunk { region, item_size: self.fill.len(), blob })
            })
        })
    }

    fn chunk_shape(&self) -> Option<&[usize]> {
        Some(&self.grid.cell)
    }
}

impl Decode for Chunks {
    fn is_raw(&self) -> bool {
        self.filters.is_empty()
    }

    fn decode(&self, chunk: &Chunk, emitter: &mut BlockEmitter) -> Result<()> {
        let Some(blob) = &chunk.blob else { return emitter.emit_fill(&chunk.region, &self.fill) };
        if self.filters.is_empty() {
            return emitter.emit_stored(&chunk.region, blob, Codec::Raw);
        }
        let (_, skipped) = self.stored[&chunk.region.start[..]];
        let bytes = self.unfilter(blob, skipped, chunk.bytes() as usize)?;
        emitter.emit_stored(&chunk.region, &Blob::memory(bytes), Codec::Raw)
    }
}
