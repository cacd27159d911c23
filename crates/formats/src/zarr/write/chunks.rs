//! Cutting leaves into chunks and compressing them.

use std::{ops::Range, sync::Mutex};

use splashdown_array::{Block, Grid, Reader, Region, boxes_of, contiguous_strides};
use splashdown_base::Result;
use splashdown_base::parallel::{self, lock};
use zstd::stream::raw::{Encoder, InBuffer, Operation, OutBuffer};

use super::encode::{ChunkEncoder, zstd_parameters};
use super::{Share, ZarrArray};
use crate::kvstore::write::{DataFile, KvStoreWriter};

/// How many streamed chunks share one pass over the source. In the worst case all are under way at
/// once, each with an encoder and a file, or a part to upload.
const OPEN_STREAMS: usize = 48;
const OPEN_UPLOADS: usize = 12;

pub(crate) fn write(shares: &[Share], store: &KvStoreWriter, reader: &Reader) -> Result<()> {
    let missing;
    let shares = if store.is_resumed() {
        missing = shares.iter().flat_map(|share| missing_of(share, store)).collect::<Vec<_>>();
        reader.skip(bytes_in(shares) - bytes_in(&missing))?;
        &missing
    } else {
        shares
    };
    let (held, streamed): (Vec<_>, Vec<_>) =
        shares.iter().partition(|(array, _)| array.has_held_chunks());
    write_held(&held, store, reader)?;
    let chunks = streamed.into_iter().flat_map(|(array, region)| {
        array.grid.cells_in(region).into_iter().map(|cell| (*array, array.grid.clipped_cell(cell)))
    });
    let together = if store.output.is_remote() { OPEN_UPLOADS } else { OPEN_STREAMS };
    chunks
        .collect::<Vec<_>>()
        .chunks(together)
        .try_for_each(|chunks| write_streamed(chunks, store, reader))
}

fn bytes_in(shares: &[Share]) -> u64 {
    shares.iter().map(|(array, region)| (region.len() * array.dtype.size()) as u64).sum()
}

/// The chunks of a share that an earlier run has not written, in as few boxes as they make.
fn missing_of<'a>((array, region): &Share<'a>, store: &KvStoreWriter) -> Vec<Share<'a>> {
    let grid = &array.grid;
    let mut cells = grid.cells_in(region);
    cells.retain(|&cell| !store.has(&array.chunk_key(&grid.full_cell(cell).start)));
    let counts: Vec<usize> = grid.counts().collect();
    let runs = cells.chunk_by(|a, b| a + 1 == *b).map(|run| run[0]..run[0] + run.len());
    let elements = |(_, cells): (Region, Range<usize>)| {
        let [first, last] = [cells.start, cells.end - 1].map(|cell| grid.clipped_cell(cell));
        (
            *array,
            Region::from_ranges(first.ranges().zip(last.ranges()).map(|(a, b)| a.start..b.end)),
        )
    };
    runs.flat_map(|run| boxes_of(run, &counts)).map(elements).collect()
}

fn write_held(shares: &[&Share], store: &KvStoreWriter, reader: &Reader) -> Result<()> {
    let leaves = shares.iter().map(|(array, region)| array.leaf.slice(region));
    let idle: Mutex<Vec<ChunkEncoder>> = Mutex::default();
    let cell = |index: usize| shares[index].0.grid.cell.clone();
    reader.tiles(&leaves.collect::<Result<Vec<_>>>()?, cell, |index, tile| {
        let (array, share) = shares[index];
        let mut encoder = lock(&idle).pop().unwrap_or_default();
        let key = array.chunk_key(&tile.region.offset_by(&share.start).start);
        if tile.region.shape == array.grid.cell {
            put_held(key, tile.bytes, array, &mut encoder, store)?;
        } else {
            put_held(key, &padded(tile, array), array, &mut encoder, store)?;
        }
        lock(&idle).push(encoder);
        Ok(())
    })
}

/// Writes the shards of `arrays` that this process holds, straight from their memory.
pub(crate) fn write_shards(
    arrays: &[ZarrArray],
    store: &KvStoreWriter,
    reader: &Reader,
) -> Result<()> {
    let mut chunks = Vec::new();
    for array in arrays {
        let Some(shards) = &array.shards else { continue };
        let own = shards.chunks(&array.grid, array.dtype.size());
        chunks.extend(own.into_iter().map(|(start, bytes)| (array, start, bytes)));
    }
    parallel::for_each(chunks.len(), reader.local_threads(), |encoder: &mut ChunkEncoder, index| {
        splashdown_base::context::check()?;
        let (array, start, bytes) = &chunks[index];
        let (key, size) = (array.chunk_key(start), bytes.len());
        if array.has_held_chunks() || store.is_frozen(array.leaf.name()) {
            return put_held(key, bytes, array, encoder, store);
        }
        let mut stream = Stream::new(store.begin_value(&key, size as u64)?, size, array)?;
        stream.write_at(0, bytes)?;
        store.end_value(key, stream.finish(size)?)
    })
}

fn put_held(
    key: String,
    chunk: &[u8],
    array: &ZarrArray,
    encoder: &mut ChunkEncoder,
    store: &KvStoreWriter,
) -> Result<()> {
    if store.is_frozen(array.leaf.name()) {
        return store
            .put_frozen(key, &array.metadata().1, chunk, move || encoder.encode(chunk, array));
    }
    store.put_chunk(key, encoder.encode(chunk, array)?)
}

/// A chunk that overhangs the array's edge is stored at full size.
fn padded(tile: Block, array: &ZarrArray) -> Vec<u8> {
    let mut bytes = vec![0; array.chunk_bytes()];
    let chunk = Region { start: tile.region.start.clone(), shape: array.grid.cell.clone() };
    tile.copy_into(&chunk, &mut bytes);
    bytes
}

/// Writes `chunks`, each a share of exactly one.
fn write_streamed(chunks: &[Share], store: &KvStoreWriter, reader: &Reader) -> Result<()> {
    let leaves = chunks.iter().map(|(array, region)| array.leaf.slice(region));
    let leaves = leaves.collect::<Result<Vec<_>>>()?;
    let streams: Vec<Mutex<Option<Stream>>> = chunks.iter().map(|_| Mutex::default()).collect();
    reader.in_order(&leaves, |index, offset, bytes| {
        let ((array, region), mut slot) = (&chunks[index], lock(&streams[index]));
        let (key, size) = (array.chunk_key(&region.start), array.chunk_bytes());
        let mut stream = slot
            .take()
            .map_or_else(|| Stream::new(store.begin_value(&key, size as u64)?, size, array), Ok)?;
        stream.write_run(offset as usize, bytes, &region.shape, array)?;
        if offset + (bytes.len() as u64) < leaves[index].bytes() {
            *slot = Some(stream);
            return Ok(());
        }
        store.end_value(key, stream.finish(size)?)
    })
}

/// One zstd frame on its way into a file.
struct Stream {
    encoder: Encoder<'static>,
    buffer: Vec<u8>,
    file: DataFile,
    /// How many bytes have gone in.
    length: usize,
}

impl Stream {
    fn new(file: DataFile, size: usize, array: &ZarrArray) -> Result<Stream> {
        let mut encoder = Encoder::new(0)?;
        for parameter in zstd_parameters(array.compression) {
            encoder.set_parameter(parameter)?;
        }
        encoder.set_pledged_src_size(Some(size as u64))?;
        Ok(Stream { encoder, buffer: vec![0; 256 << 10], file, length: 0 })
    }

    /// Adds the run at `offset` of a chunk's elements, whose `shape` lacks any overhang.
    fn write_run(
        &mut self,
        mut offset: usize,
        mut run: &[u8],
        shape: &[usize],
        array: &ZarrArray,
    ) -> Result<()> {
        let (cell, item_size) = (&array.grid.cell, array.dtype.size());
        // From the last axis that overhangs on, the elements are contiguous in the padded chunk
        // too. Call that a row: padding lies only between rows.
        let axis = shape.iter().zip(cell).rposition(|(dim, cell)| dim != cell).unwrap_or(0);
        let rows = Grid { bounds: Region::whole(&shape[..axis]), cell: vec![1; axis] };
        let (row, strides) = (
            shape[axis..].iter().product::<usize>() * item_size,
            contiguous_strides(cell, item_size),
        );
        while !run.is_empty() {
            let piece;
            (piece, run) = run.split_at(run.len().min(row - offset % row));
            let start = rows
                .position(offset / row)
                .into_iter()
                .zip(&strides)
                .map(|(at, stride)| at * stride);
            self.write_at(start.sum::<usize>() + offset % row, piece)?;
            offset += piece.len();
        }
        Ok(())
    }

    /// Adds zeros up to `offset`, and then `bytes`.
    fn write_at(&mut self, offset: usize, bytes: &[u8]) -> Result<()> {
        static ZEROS: [u8; 4096] = [0; 4096];
        while self.length < offset {
            self.write_at(self.length, &ZEROS[..ZEROS.len().min(offset - self.length)])?;
        }
        let mut input = InBuffer::around(bytes);
        while input.pos() < bytes.len() {
            let mut output = OutBuffer::around(&mut self.buffer[..]);
            self.encoder.run(&mut input, &mut output)?;
            self.file.append(output.as_slice())?;
        }
        self.length += bytes.len();
        Ok(())
    }

    fn finish(mut self, size: usize) -> Result<DataFile> {
        self.write_at(size, &[])?;
        loop {
            let mut output = OutBuffer::around(&mut self.buffer[..]);
            let left = self.encoder.finish(&mut output, true)?;
            self.file.append(output.as_slice())?;
            if left == 0 {
                return Ok(self.file);
            }
        }
    }
}
