//! Shards that are brought into main memory only when their turn comes, a piece at a time.

use std::sync::Arc;

use splashdown_array::{Grid, Reader, Region};
use splashdown_base::{Error, Result, context};

use super::shards::{Bytes, Shards};
use super::{ZarrArray, chunks};
use crate::kvstore::write::KvStoreWriter;

/// A shard that lies elsewhere than in main memory, such as on an accelerator.
pub trait DeferredShard: Send + Sync {
    /// How many bytes may be fetched as one batch, from this shard and others together. One batch
    /// is fetched while another is written. A batch has at least one chunk.
    fn batch_bytes(&self) -> usize;

    /// Starts to copy a `region` of the shard, which is one contiguous run of it. Each element is
    /// asked for once.
    fn fetch(&self, region: &Region) -> Result<Transfer>;
}

/// Waits for a copy, and gives its C-order, little-endian bytes.
pub type Transfer = Box<dyn FnOnce() -> Result<Arc<dyn AsRef<[u8]> + Send + Sync>>>;

/// Whole chunks of one shard.
struct Piece<'a> {
    array: &'a ZarrArray,
    source: &'a dyn DeferredShard,
    shard_start: &'a [usize],
    /// Its place in the shard.
    region: Region,
}

impl Piece<'_> {
    fn bytes(&self) -> usize {
        self.region.len() * self.array.dtype.size()
    }

    /// The array as if this piece were its only shard.
    fn alone(&self, bytes: Bytes) -> Result<ZarrArray> {
        let (needed, found) = (self.bytes(), (*bytes).as_ref().len());
        if needed != found {
            let cause = format!("a piece of a shard takes {needed} bytes, but there are {found}");
            return Err(Error::invalid(cause).in_leaf(self.array.leaf.name()));
        }
        let mut shards = Shards::new(self.region.shape.clone(), None);
        shards.owned.push((self.region.offset_by(self.shard_start), bytes));
        Ok(self.array.with_shards(shards))
    }
}

/// Writes the deferred shards of `arrays`, with two batches in memory at most.
pub(crate) fn write(arrays: &[ZarrArray], store: &KvStoreWriter, reader: &Reader) -> Result<()> {
    let fetch = |batch: &Vec<Piece>| -> Result<Vec<Transfer>> {
        context::check()?;
        batch.iter().map(|piece| piece.source.fetch(&piece.region)).collect()
    };
    let batches = batches(arrays);
    let mut coming = batches.first().map_or(Ok(Vec::new()), fetch)?;
    for (index, batch) in batches.iter().enumerate() {
        let arrived = batch.iter().zip(coming).map(|(piece, transfer)| piece.alone(transfer()?));
        let arrived = arrived.collect::<Result<Vec<_>>>()?;
        coming = batches.get(index + 1).map_or(Ok(Vec::new()), fetch)?;
        chunks::write_shards(&arrived, store, reader)?;
    }
    Ok(())
}

fn batches(arrays: &[ZarrArray]) -> Vec<Vec<Piece<'_>>> {
    let mut batches: Vec<Vec<Piece>> = Vec::new();
    let mut room = 0usize;
    for piece in arrays.iter().flat_map(pieces) {
        match batches.last_mut().filter(|_| piece.bytes() <= room) {
            Some(batch) => {
                room -= piece.bytes();
                batch.push(piece);
            }
            None => {
                room = piece.source.batch_bytes().saturating_sub(piece.bytes());
                batches.push(vec![piece]);
            }
        }
    }
    batches
}

fn pieces(array: &ZarrArray) -> impl Iterator<Item = Piece<'_>> {
    let deferred = array.shards.iter().flat_map(|shards| &shards.deferred);
    deferred.flat_map(move |(shard, source)| {
        let chunks = Grid { bounds: Region::whole(&shard.shape), cell: array.grid.cell.clone() };
        let counts = Region::whole(&chunks.counts().collect::<Vec<_>>());
        let per_piece = Grid::slabs(counts, array.chunk_bytes(), source.batch_bytes()).cell;
        let cell = per_piece.iter().zip(&chunks.cell).map(|(count, dim)| count * dim).collect();
        let pieces = Grid { bounds: chunks.bounds, cell };
        (0..pieces.len()).map(move |index| Piece {
            array,
            source: &**source,
            shard_start: &shard.start,
            region: pieces.clipped_cell(index),
        })
    })
}
