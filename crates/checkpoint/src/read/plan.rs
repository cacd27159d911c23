//! Which stored pieces a read needs, and who wants what of each.

use std::collections::{HashMap, hash_map::Entry};

use super::{Outlet, Reader};
use crate::array::{Array, Fill, Sink, Tap};
use crate::storage::Blob;
use crate::{Block, Error, Leaf, Region, Result};

/// A part of a stored array that one thread decodes in one pass.
#[derive(Clone)]
pub(crate) struct Piece {
    /// The elements that it holds, any overhang included.
    pub region: Region,
    /// The bytes that an element takes.
    pub item: usize,
    /// Where it lies; `None` if it is not stored.
    pub blob: Option<Blob>,
}

impl Piece {
    pub fn bytes(&self) -> u64 {
        (self.region.len() * self.item) as u64
    }
}

/// A format's way to decode the pieces of one array.
pub(crate) trait Decode: Sync {
    /// Pours the piece's elements into `outlet`.
    fn decode(&self, piece: &Piece, outlet: &mut Outlet) -> Result<()>;

    /// Checks what can be checked, without decoding, of a piece that has a file to itself. `size`
    /// is `None` if that file does not exist.
    fn check_file(&self, _piece: &Piece, size: Option<u64>) -> Result<()> {
        size.map(drop).ok_or_else(|| Error::damaged("the file is missing"))
    }
}

/// One leaf's claim on a part of a piece.
pub(super) struct Want<'a> {
    pub leaf: usize,
    pub region: Region,
    pub sink: Tap<'a>,
}

pub(super) struct Job<'a> {
    pub decoder: &'a dyn Decode,
    pub piece: Piece,
    pub wants: Vec<Want<'a>>,
}

impl Job<'_> {
    /// `error` with the file of the piece.
    pub fn blame(&self, error: Error) -> Error {
        self.piece.blob.iter().fold(error, |error, blob| blob.blame(error))
    }
}

#[derive(Default)]
pub(crate) struct Plan<'a> {
    jobs: Vec<Job<'a>>,
    /// The job for each piece, by its decoder's address and its number.
    known: HashMap<(usize, usize), usize>,
    /// The leaf that is being planned.
    leaf: usize,
}

/// A plan is run once it has this many pieces, so that its own size does not grow with the read.
const ROUND_PIECES: usize = 1 << 15;

impl<'a> Plan<'a> {
    /// Plans the reading of `leaves`, and gives `run` the plan: in several rounds, if it is large.
    pub(super) fn in_rounds(
        reader: &Reader<'a>,
        leaves: &'a [Leaf],
        mut sink: impl FnMut(usize, &'a Array) -> Tap<'a>,
        mut run: impl FnMut(Vec<Job<'a>>) -> Result<()>,
    ) -> Result<()> {
        let mut plan = Plan::default();
        for (index, leaf) in leaves.iter().enumerate() {
            if leaf.bytes() == 0 && leaf.fault().is_none() {
                continue;
            }
            plan.leaf = index;
            let planned = leaf.array().and_then(|array| {
                let mut sink = sink(index, array);
                if let Some(progress) = reader.progress {
                    sink =
                        std::sync::Arc::new(Counted { sink, item: array.dtype.size(), progress });
                }
                array.source.plan(&array.region(), sink, &mut plan)
            });
            planned.or_else(|error| reader.fail(leaves, index, error))?;
            if plan.jobs.len() >= ROUND_PIECES {
                run(std::mem::take(&mut plan).jobs)?;
            }
        }
        drop(plan.known);
        run(plan.jobs)
    }

    /// Sends `sink` what `region` has in common with the piece numbered `number` of `decoder`.
    /// `locate` is called the first time that the piece is wanted, and should do no I/O.
    pub fn add(
        &mut self,
        decoder: &'a dyn Decode,
        number: usize,
        region: &Region,
        sink: &Tap<'a>,
        locate: impl FnOnce() -> Result<Piece>,
    ) -> Result<()> {
        let job = match self.known.entry((std::ptr::from_ref(decoder).addr(), number)) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(unknown) => {
                self.jobs.push(Job { decoder, piece: locate()?, wants: Vec::with_capacity(1) });
                *unknown.insert(self.jobs.len() - 1)
            }
        };
        let job = &mut self.jobs[job];
        if let Some(region) = job.piece.region.intersect(region) {
            job.wants.push(Want { leaf: self.leaf, region, sink: sink.clone() });
        }
        Ok(())
    }
}

/// Reports the bytes that pass to `progress`.
struct Counted<'a> {
    sink: Tap<'a>,
    item: usize,
    progress: &'a (dyn Fn(u64) -> bool + Sync),
}

impl Counted<'_> {
    fn count(&self, region: &Region) -> Result<()> {
        let go_on = (self.progress)((region.len() * self.item) as u64);
        go_on.then_some(()).ok_or_else(Error::interrupted)
    }
}

impl Sink for Counted<'_> {
    fn put(&self, block: Block) -> Result<()> {
        self.sink.put(block).and_then(|()| self.count(block.region))
    }

    fn lend(&self, region: &Region, fill: Fill) -> Option<Result<()>> {
        Some(self.sink.lend(region, fill)?.and_then(|()| self.count(region)))
    }
}
