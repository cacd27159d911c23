//! Reading many thin slices of one array together.
//!
//! Unstacking an array across its chunks asks each chunk for a few bytes of each part, which would
//! cost parts times chunks small steps. So such a request is put off until its plan is complete.
//! Those that touch the same chunks are then read as one region, in tiles large enough that each
//! slice gets a fair piece of each.

use std::{collections::HashMap, sync::Arc};

use splashdown_base::Result;

use super::plan::{ReadPlan, ZipInput};
use super::{ArraySource, BLOCK_BYTES, SharedSink, sink_fn};
use crate::region::{Grid, Region};
use crate::source::reorder::{MIN_PIECE_BYTES, Order, Tiler};

/// Fewer slices than this, or slices of fewer blocks, are not worth gathering for.
const MIN_COUNT: usize = 8;
/// Slices of this many chunks are put off whatever their pieces, since the plan might otherwise be
/// run between two of them, and decode the chunks for each.
const MANY_CHUNKS: usize = 1 << 12;

/// The slices that have been put off.
#[derive(Default)]
pub(super) struct Deferred<'a> {
    groups: Vec<Slices<'a>>,
    /// The position of each group, by its array's address and the region that its chunks cover.
    known: HashMap<(usize, Vec<usize>, Vec<usize>), usize>,
}

/// Slices of one array that all touch the same chunks.
pub(crate) struct Slices<'a> {
    /// The position of the first leaf that wants one. A damaged chunk is reported for it.
    pub leaf: usize,
    pub(super) zipped: Option<ZipInput>,
    source: &'a dyn ArraySource,
    chunk: Vec<usize>,
    item_size: usize,
    has_small_pieces: bool,
    parts: Vec<(Region, SharedSink<'a>)>,
}

impl<'a> Deferred<'a> {
    pub fn take(&mut self) -> Vec<Slices<'a>> {
        std::mem::take(self).groups
    }
}

impl<'a> ReadPlan<'a> {
    /// Puts `region` of `source`, which is stored in `chunks`, off if it is a thin slice of many of
    /// them, and returns whether it did. `source` is then asked to plan again later.
    pub fn defer_slice(
        &mut self,
        source: &'a dyn ArraySource,
        chunks: &Grid,
        item_size: usize,
        region: &Region,
        sink: &SharedSink<'a>,
    ) -> bool {
        let Some(deferred) = self.deferred.as_mut().filter(|_| *region != chunks.bounds) else {
            return false;
        };
        let cover = chunks.cover(region);
        let chunk_len: usize = chunks.cell.iter().product();
        let count = cover.len().div_ceil(chunk_len);
        // A chunk is decoded in blocks, and only those from a slice's first to its last concern it.
        let blocks = count.max(region.span_in(&cover).len() * item_size / BLOCK_BYTES);
        let has_small_pieces = region.len() * item_size / blocks < MIN_PIECE_BYTES;
        let is_costly = (has_small_pieces && blocks >= MIN_COUNT) || count >= MANY_CHUNKS;
        if !is_costly || 2 * region.len() > cover.len() {
            return false;
        }
        let key = (std::ptr::from_ref(source).addr(), cover.start, cover.shape);
        let group = *deferred.known.entry(key).or_insert_with(|| {
            deferred.groups.push(Slices {
                leaf: self.leaf,
                zipped: self.zipped,
                source,
                chunk: chunks.cell.clone(),
                item_size,
                has_small_pieces,
                parts: Vec::new(),
            });
            deferred.groups.len() - 1
        });
        deferred.groups[group].parts.push((region.clone(), sink.clone()));
        true
    }
}

impl<'a> Slices<'a> {
    pub(super) fn plan(self, plan: &mut ReadPlan<'a>) -> Result<()> {
        let regions = || self.parts.iter().map(|(region, _)| region);
        let hull = regions().fold(self.parts[0].0.clone(), |hull, region| hull.hull(region));
        let is_dense = 4 * regions().map(Region::len).sum::<usize>() >= hull.len();
        if !self.has_small_pieces || !is_dense || self.parts.len() < MIN_COUNT {
            let mut parts = self.parts.into_iter();
            return parts.try_for_each(|(region, sink)| self.source.plan(&region, sink, plan));
        }
        let pool = plan.pool();
        let bytes = (2 * MIN_PIECE_BYTES * self.parts.len()).min(pool.bytes / 8).max(BLOCK_BYTES);
        let tiles = match self.source.is_sequential() {
            true => Grid::slabs(hull.clone(), self.item_size, bytes),
            false => Grid { bounds: hull.clone(), cell: self.chunk }.resized(self.item_size, bytes),
        };
        let parts = self.parts;
        let shared = sink_fn(move |tile| {
            parts.iter().try_for_each(|(region, sink)| match region.intersect(tile.region) {
                Some(part) => tile.with_part(&part, |part| sink.put(part)),
                None => Ok(()),
            })
        });
        self.source.plan(&hull, Arc::new(Tiler::new(tiles, Order::Any, pool, shared)), plan)
    }
}
