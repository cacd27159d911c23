//! Reorders data: blocks go in in any order, and complete tiles come out.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, OnceLock},
};

use splashdown_base::Result;
use splashdown_base::parallel::lock;

use crate::pool::{Log, TilePool};
use crate::region::{Block, Grid, Region, with_buffer};
use crate::source::{BlockSink, SharedSink, sink_fn};

/// Passing on a smaller piece than this costs more than gathering its bytes does.
pub(crate) const MIN_PIECE_BYTES: usize = 8 << 10;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Order {
    /// A tile is sent on as soon as it is complete.
    Any,
    /// Tiles are sent on one at a time, in the grid's order.
    Ascending,
}

enum Content {
    InMemory(Vec<u8>),
    Spilled(Log),
}

struct Tile {
    region: Region,
    item_size: usize,
    /// How many elements have yet to come.
    missing: usize,
    content: Content,
}

impl Tile {
    fn new(region: Region, item_size: usize, pool: &TilePool) -> Tile {
        let buffer = pool.take(region.len() * item_size);
        let content = buffer.map_or_else(|| Content::Spilled(pool.spill.log()), Content::InMemory);
        Tile { missing: region.len(), region, item_size, content }
    }

    fn add(&mut self, block: Block, pool: &TilePool) -> Result<()> {
        let part = block.region.intersect(&self.region).expect("the block touches the tile");
        self.missing -= part.len();
        match &mut self.content {
            Content::InMemory(bytes) => block.copy_into(&self.region, bytes),
            Content::Spilled(log) => {
                block.with_part(&part, |part| pool.spill.append(log, 0, part))?
            }
        }
        Ok(())
    }

    /// Sends the complete tile to `sink`, and gives its memory back to the pool. If it was spilled,
    /// it is put together in `shared`, or else in a buffer of this thread's.
    fn flush(
        &mut self,
        pool: &TilePool,
        sink: &SharedSink,
        shared: Option<&Mutex<Vec<u8>>>,
    ) -> Result<()> {
        let region = &self.region;
        match std::mem::replace(&mut self.content, Content::InMemory(Vec::new())) {
            Content::InMemory(bytes) => {
                sink.put(Block { region, bytes: &bytes })?;
                pool.give_back(bytes);
                Ok(())
            }
            Content::Spilled(log) => {
                let length = region.len() * self.item_size;
                let send = |bytes: &mut [u8]| {
                    let paste = |_, part: Block| part.copy_into(region, bytes);
                    pool.spill.replay(log, region.shape.len(), paste)?;
                    sink.put(Block { region, bytes })
                };
                let Some(shared) = shared else { return with_buffer(length, send) };
                let mut bytes = lock(shared);
                bytes.resize(length, 0);
                send(&mut bytes)
            }
        }
    }
}

/// Gathers the blocks of one array into the cells of a grid.
pub(crate) struct Tiler<'a> {
    grid: Grid,
    order: Order,
    pool: Arc<TilePool>,
    sink: SharedSink<'a>,
    waiting: Mutex<HashMap<usize, Arc<Mutex<Tile>>>>,
    /// In ascending order, the number of the next tile to send. Its lock is held while tiles are
    /// sent, so fast decoders wait for a slow sink and do not fill the memory.
    next: Mutex<usize>,
    /// The one buffer for spilled tiles that are too large for each thread to have its own.
    shared: Option<Mutex<Vec<u8>>>,
}

/// A [`Tiler`] as a sink, whose work stays in proportion to the data for a huge array too.
///
/// A transposed block has a piece for every tile, so the pieces get smaller and more as the array
/// grows. Such blocks are gathered into groups of tiles, as large as memory allows, which are then
/// cut up.
pub(crate) fn tiled<'a>(
    grid: Grid,
    item_size: usize,
    order: Order,
    pool: Arc<TilePool>,
    sink: SharedSink<'a>,
) -> SharedSink<'a> {
    let group_bytes = pool.bytes / 4;
    let tile_bytes = grid.cell.iter().fold(item_size, |bytes, &dim| bytes.saturating_mul(dim));
    if grid.bounds.len() * item_size <= pool.bytes || tile_bytes > group_bytes / 2 {
        return Arc::new(Tiler::new(grid, order, pool, sink));
    }
    let groups = grid.resized(item_size, group_bytes);
    let tiles = Arc::new(Tiler::new(grid, order, pool.clone(), sink));
    let groups =
        Tiler { shared: Some(Mutex::default()), ..Tiler::new(groups, order, pool, tiles.clone()) };
    let is_scattered = OnceLock::new();
    // A group needs all of its elements, so the first block decides for the others.
    sink_fn(move |block| {
        let decide = || {
            let touched = groups.grid.cells_in(block.region).len();
            let piece = block.bytes.len() / tiles.grid.cells_in(block.region).len();
            touched >= 8 && piece < MIN_PIECE_BYTES.min(tile_bytes / 8)
        };
        if *is_scattered.get_or_init(decide) { groups.put(block) } else { tiles.put(block) }
    })
}

impl<'a> Tiler<'a> {
    pub fn new(grid: Grid, order: Order, pool: Arc<TilePool>, sink: SharedSink<'a>) -> Self {
        Tiler {
            grid,
            order,
            pool,
            sink,
            waiting: Mutex::default(),
            next: Mutex::new(0),
            shared: None,
        }
    }

    /// Adds the block's part to a waiting tile. Returns the tile if that made it whole.
    fn hold(&self, cell: usize, region: Region, block: Block) -> Result<Option<Arc<Mutex<Tile>>>> {
        let new = || Arc::new(Mutex::new(Tile::new(region, block.item_size(), &self.pool)));
        let tile = lock(&self.waiting).entry(cell).or_insert_with(new).clone();
        let mut filling = lock(&tile);
        filling.add(block, &self.pool)?;
        let is_whole = filling.missing == 0;
        drop(filling);
        Ok(is_whole.then_some(tile))
    }

    fn put_any(&self, cell: usize, region: Region, block: Block) -> Result<()> {
        if block.region.contains(&region) {
            return block.with_part(&region, |tile| self.sink.put(tile));
        }
        let Some(tile) = self.hold(cell, region, block)? else { return Ok(()) };
        lock(&self.waiting).remove(&cell);
        lock(&tile).flush(&self.pool, &self.sink, self.shared.as_ref())
    }

    fn put_ascending(&self, cell: usize, region: Region, block: Block) -> Result<()> {
        if block.region.contains(&region) {
            let mut next = lock(&self.next);
            if *next == cell {
                block.with_part(&region, |tile| self.sink.put(tile))?;
                *next += 1;
                return self.release(&mut next);
            }
        }
        match self.hold(cell, region, block)? {
            Some(_) => self.release(&mut lock(&self.next)),
            None => Ok(()),
        }
    }

    /// Sends tiles in order from `next` on, until one is not complete yet.
    fn release(&self, next: &mut usize) -> Result<()> {
        loop {
            let tile = lock(&self.waiting).get(next).cloned();
            let Some(tile) = tile.filter(|tile| lock(tile).missing == 0) else { return Ok(()) };
            lock(&self.waiting).remove(next);
            lock(&tile).flush(&self.pool, &self.sink, self.shared.as_ref())?;
            *next += 1;
        }
    }
}

impl BlockSink for Tiler<'_> {
    fn put(&self, block: Block) -> Result<()> {
        self.grid.cells_in(block.region).into_iter().try_for_each(|cell| {
            let region = self.grid.clipped_cell(cell);
            match self.order {
                Order::Any => self.put_any(cell, region, block),
                Order::Ascending => self.put_ascending(cell, region, block),
            }
        })
    }
}
