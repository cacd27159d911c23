//! Zarr arrays as Orbax writes them: a regular grid of chunks in a key-value store.

mod fill_value;
mod schema;
pub(crate) mod write;

use std::sync::Arc;

use splashdown_array::{
    ArraySource, BlockEmitter, Chunk, Decode, Grid, LazyArray, ReadPlan, Region, SharedSink,
    check_length,
};
use splashdown_base::{Error, Result, optional};
use splashdown_storage::Blob;

use crate::kvstore::KvStore;
pub(crate) use schema::Metadata;
use schema::Shards;

/// The key of `file` in the array called `name`.
pub(crate) fn key(name: &str, file: &str) -> String {
    let slash = if name.is_empty() || name.ends_with('/') { "" } else { "/" };
    [name, slash, file].concat()
}

/// What all arrays with the same metadata in one store have in common.
pub(crate) struct Layout {
    pub store: Arc<KvStore>,
    pub metadata: Metadata,
    /// Whether a chunk that is missing was lost, and not left out.
    pub all_stored: bool,
}

/// The array called `name`, and whether some of its chunks are not stored and read as the fill value.
pub(crate) fn array(layout: &Arc<Layout>, name: &Arc<str>) -> Result<(LazyArray, bool)> {
    let source = Zarr { layout: layout.clone(), name: name.clone() };
    let metadata = &layout.metadata;
    let omits_chunks = source.omits_chunks()?;
    let array = LazyArray::new(metadata.dtype, &metadata.chunks.bounds.shape, source)?;
    Ok((if metadata.big_endian { array.swap_bytes() } else { array }, omits_chunks))
}

struct Zarr {
    layout: Arc<Layout>,
    name: Arc<str>,
}

impl Zarr {
    fn key_of(&self, chunk: usize) -> String {
        key(&self.name, &self.layout.metadata.chunk_name(chunk))
    }

    /// The element that stands for a chunk that is not stored. Without a fill value, no release
    /// of TensorStore leaves a chunk out.
    fn fill(&self, missing: impl FnOnce() -> Error) -> Result<&[u8]> {
        match self.layout.metadata.fill.as_ref().filter(|_| !self.layout.all_stored) {
            Some(fill) => fill.as_deref().map_err(Error::clone),
            None => Err(missing()),
        }
    }

    /// Whether a chunk will read as the fill value. It is found out on opening, so that every
    /// reader can say so. Damage that shows here is left for the read to report.
    fn omits_chunks(&self) -> Result<bool> {
        if self.layout.all_stored || self.layout.metadata.fill.is_none() {
            return Ok(false);
        }
        for chunk in 0..self.layout.metadata.chunks.len() {
            match self.is_omitted(chunk) {
                Err(error) if error.is_damaged_or_unsupported() => {}
                Ok(false) => {}
                found => return found,
            }
        }
        Ok(false)
    }

    fn is_omitted(&self, chunk: usize) -> Result<bool> {
        let Metadata { chunks, shards, .. } = &self.layout.metadata;
        let Some(blob) = self.layout.store.get(&self.key_of(chunk))? else { return Ok(true) };
        if optional(blob.len())?.is_none() {
            return Ok(true);
        }
        // A shard of a single chunk is left out whole, so its index need not be read.
        let Some(shards) = shards.as_ref().filter(|shards| shards.inner != chunks.cell) else {
            return Ok(false);
        };
        let inner = Grid { bounds: chunks.full_cell(chunk), cell: shards.inner.clone() };
        let mut places = read_index(&blob, shards, inner.len())?.into_iter().enumerate();
        Ok(places.any(|(cell, at)| at.is_none() && inner.full_cell(cell).overlaps(&chunks.bounds)))
    }

    fn decode_stored(
        &self,
        region: &Region,
        blob: &Blob,
        emitter: &mut BlockEmitter,
    ) -> Result<()> {
        let Some(shards) = &self.layout.metadata.shards else {
            return emitter.emit_stored(region, blob, self.layout.metadata.encoding);
        };
        let inner = Grid { bounds: region.clone(), cell: shards.inner.clone() };
        for (cell, place) in read_index(blob, shards, inner.len())?.into_iter().enumerate() {
            let region = inner.full_cell(cell);
            match place {
                Some(range) => emitter.emit_stored(
                    &region,
                    &blob.slice(range),
                    self.layout.metadata.encoding,
                )?,
                None if !region.overlaps(&self.layout.metadata.chunks.bounds) => {}
                None => {
                    let missing = || Error::damaged("a shard lacks one of its chunks");
                    emitter.emit_fill(&region, self.fill(missing)?)?;
                }
            }
        }
        Ok(())
    }
}

impl ArraySource for Zarr {
    fn plan<'a>(
        &'a self,
        region: &Region,
        sink: SharedSink<'a>,
        plan: &mut ReadPlan<'a>,
    ) -> Result<()> {
        let Metadata { chunks, dtype, .. } = &self.layout.metadata;
        if plan.defer_slice(self, chunks, dtype.size(), region, &sink) {
            return Ok(());
        }
        chunks.cells_in(region).into_iter().try_for_each(|chunk| {
            plan.add(self, chunk, region, &sink, || {
                let key = self.key_of(chunk);
                let blob = self.layout.store.get(&key)?;
                if blob.is_none() {
                    self.fill(|| Error::damaged(format!("the chunk {key} is not in the index")))?;
                }
                Ok(Chunk { region: chunks.full_cell(chunk), item_size: dtype.size(), blob })
            })
        })
    }

    fn is_sequential(&self) -> bool {
        let Metadata { chunks, shards, .. } = &self.layout.metadata;
        let cell = shards.as_ref().map_or(&chunks.cell, |shards| &shards.inner);
        let dims = cell.iter().zip(&chunks.bounds.shape).map(|(cell, dim)| *cell.min(dim));
        let first = Region::whole(&dims.collect::<Vec<_>>());
        first.is_empty() || first.span_in(&chunks.bounds).len() == first.len()
    }

    fn chunk_shape(&self) -> Option<&[usize]> {
        Some(&self.layout.metadata.chunks.cell)
    }
}

impl Decode for Zarr {
    fn is_raw(&self) -> bool {
        self.layout.metadata.encoding.is_raw() && self.layout.metadata.shards.is_none()
    }

    fn decode(&self, Chunk { region, blob, .. }: &Chunk, emitter: &mut BlockEmitter) -> Result<()> {
        if let Some(blob) = blob {
            match self.decode_stored(region, blob, emitter) {
                Err(error) if blob.is_absent(&error) => {}
                decoded => return decoded,
            }
        }
        emitter.emit_fill(region, self.fill(missing_file)?)
    }

    fn check_file(&self, chunk: &Chunk, size: Option<u64>) -> Result<()> {
        match (size.zip(chunk.blob.as_ref()), &self.layout.metadata.shards) {
            (None, _) => self.fill(missing_file).map(drop),
            (Some((_, shard)), Some(shards)) => {
                let inner = Grid { bounds: chunk.region.clone(), cell: shards.inner.clone() };
                read_index(shard, shards, inner.len()).map(drop)
            }
            (Some((size, _)), None) if self.layout.metadata.encoding.is_raw() => {
                check_length(size, chunk.bytes())
            }
            (Some(_), None) => Ok(()),
        }
    }
}

fn missing_file() -> Error {
    Error::damaged("the chunk's file is missing")
}

/// Where each of the `count` chunks in a shard lies, if it is stored.
fn read_index(
    shard: &Blob,
    layout: &Shards,
    count: usize,
) -> Result<Vec<Option<std::ops::Range<u64>>>> {
    let (size, table_bytes) = (shard.len()?, 16 * count);
    let index_bytes = (table_bytes + if layout.index_has_checksum { 4 } else { 0 }) as u64;
    let cut_off = || Error::damaged(format!("a shard is cut off at {size} bytes"));
    let rest = size.checked_sub(index_bytes).ok_or_else(cut_off)?;
    let index = shard.slice(if layout.index_first { 0..index_bytes } else { rest..size }).read()?;
    let (table, checksum) = index.split_at(table_bytes);
    if layout.index_has_checksum && crc32c::crc32c(table).to_le_bytes() != checksum {
        return Err(Error::damaged("a shard is cut off or corrupt: its index fails its checksum"));
    }
    let words: Vec<u64> = table.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect();
    let place = |&[offset, length]: &[u64; 2]| match offset.checked_add(length) {
        None if (offset, length) == (u64::MAX, u64::MAX) => Ok(None),
        Some(end) if end <= size => Ok(Some(offset..end)),
        _ => Err(Error::damaged("a shard's index points outside the shard")),
    };
    words.as_chunks().0.iter().map(place).collect()
}
