//! Where the blocks of a zip's inputs wait until each input has given its part of a tile.

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering},
    },
};

use splashdown_base::Result;
use splashdown_base::parallel::lock;

use super::Zip;
use crate::pool::{Log, TilePool};
use crate::region::{Block, Region, with_buffer};
use crate::source::{BlockSink, Fill};

type Take<'a> = Box<dyn Fn(&Region, &[&[u8]]) -> Result<()> + Send + Sync + 'a>;

/// The state of a read of one region of a zip.
pub(super) struct Join<'a> {
    zip: &'a Zip,
    wanted: Region,
    pool: Arc<TilePool>,
    take: Take<'a>,
    /// The unfinished tiles, by their first index.
    waiting: Mutex<HashMap<Vec<usize>, Arc<Tile>>>,
}

struct Tile {
    /// How many elements have yet to come, of all inputs together.
    missing: AtomicUsize,
    content: Content,
}

enum Content {
    /// A buffer for each input, so that their threads never wait for one another here.
    InMemory(Vec<Mutex<Vec<u8>>>),
    Spilled(Mutex<Log>),
}

impl<'a> Join<'a> {
    pub fn new(zip: &'a Zip, wanted: Region, pool: Arc<TilePool>, take: Take<'a>) -> Self {
        Join { zip, wanted, pool, take, waiting: Mutex::default() }
    }

    /// The wanted part of each tile that `region` touches, and what the two have in common.
    fn parts_of(&self, region: &Region) -> Vec<(Region, Region)> {
        let common = |a: &Region, b| a.intersect(b).expect("the tile has wanted elements");
        let cut = |tile: Region| (common(&tile, &self.wanted), common(&tile, region));
        self.zip.tiles_in(region).into_iter().map(cut).collect()
    }

    /// The bytes that each input has in `tile`.
    fn lengths(&self, tile: &Region) -> impl Iterator<Item = usize> {
        self.zip.inputs.iter().map(|input| tile.len() * input.dtype.size())
    }

    fn open(&self, tile: &Region) -> Tile {
        let inputs = self.zip.inputs.len();
        let buffers: Vec<_> = self.lengths(tile).map_while(|bytes| self.pool.take(bytes)).collect();
        let content = if buffers.len() == inputs {
            Content::InMemory(buffers.into_iter().map(Mutex::new).collect())
        } else {
            buffers.into_iter().for_each(|buffer| self.pool.give_back(buffer));
            Content::Spilled(Mutex::new(self.pool.spill.log()))
        };
        Tile { missing: AtomicUsize::new(inputs * tile.len()), content }
    }

    /// Calls `write` to add an input's `part` to `tile`, and sends the tile on once it is full.
    fn add(
        &self,
        tile: &Region,
        part: &Region,
        write: impl FnOnce(&Content) -> Result<()>,
    ) -> Result<()> {
        let open = || Arc::new(self.open(tile));
        let held = lock(&self.waiting).entry(tile.start.clone()).or_insert_with(open).clone();
        write(&held.content)?;
        if held.missing.fetch_sub(part.len(), Ordering::AcqRel) > part.len() {
            return Ok(());
        }
        lock(&self.waiting).remove(&tile.start);
        match &held.content {
            Content::InMemory(buffers) => {
                let buffers: Vec<_> =
                    buffers.iter().map(|it| std::mem::take(&mut *lock(it))).collect();
                let taken =
                    (self.take)(tile, &buffers.iter().map(Vec::as_slice).collect::<Vec<_>>());
                buffers.into_iter().for_each(|buffer| self.pool.give_back(buffer));
                taken
            }
            Content::Spilled(log) => self.replay(tile, std::mem::take(&mut lock(log))),
        }
    }

    fn replay(&self, tile: &Region, log: Log) -> Result<()> {
        with_buffer(self.lengths(tile).sum(), |mut rest| {
            let cut = |length| rest.split_off_mut(..length).expect("the buffer has room for all");
            let mut inputs: Vec<&mut [u8]> = self.lengths(tile).map(cut).collect();
            let paste = |input: usize, part: Block| part.copy_into(tile, inputs[input]);
            self.pool.spill.replay(log, tile.shape.len(), paste)?;
            (self.take)(tile, &inputs.iter().map(|bytes| &**bytes).collect::<Vec<_>>())
        })
    }
}

pub(super) struct Input<'a> {
    pub join: Arc<Join<'a>>,
    pub index: usize,
}

impl Input<'_> {
    fn spill(&self, log: &Mutex<Log>, part: Block) -> Result<()> {
        self.join.pool.spill.append(&mut lock(log), self.index, part)
    }
}

impl BlockSink for Input<'_> {
    fn put(&self, block: Block) -> Result<()> {
        self.join.parts_of(block.region).iter().try_for_each(|(tile, part)| {
            self.join.add(tile, part, |content| match content {
                Content::InMemory(buffers) => {
                    block.copy_into(tile, &mut lock(&buffers[self.index]));
                    Ok(())
                }
                Content::Spilled(log) => block.with_part(part, |part| self.spill(log, part)),
            })
        })
    }

    fn write_in_place(&self, region: &Region, fill: Fill) -> Option<Result<()>> {
        let parts = self.join.parts_of(region);
        let are_runs =
            parts.iter().all(|(tile, part)| part.is_run_in(tile) && part.is_run_in(region));
        if !are_runs || !parts.is_sorted_by_key(|(_, part)| &part.start) {
            return None;
        }
        let item_size = self.join.zip.inputs[self.index].dtype.size();
        Some(parts.iter().try_for_each(|(tile, part)| {
            let (start, length) = (part.span_in(tile).start * item_size, part.len() * item_size);
            self.join.add(tile, part, |content| match content {
                Content::InMemory(buffers) => {
                    fill(&mut lock(&buffers[self.index])[start..][..length])
                }
                Content::Spilled(log) => with_buffer(length, |bytes| {
                    fill(bytes)?;
                    self.spill(log, Block { region: part, bytes })
                }),
            })
        }))
    }
}
