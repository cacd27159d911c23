//! Reading the elements of a leaf at every combination of some positions on each axis.

mod cache;
mod copy;
mod direct;
mod positions;
#[cfg(test)]
mod tests;

use std::sync::Mutex;

use splashdown_base::{Error, Result, parallel::lock};
use splashdown_storage::DirectFile;

use super::{Reader, rounds, schedule};
use crate::region::{Block, Grid, Region};
use crate::source::{LazyArray, PlainBytes, sink_fn};
use crate::tree::Leaf;
pub use cache::ChunkCache;
use copy::{Axis, split_run};
pub use positions::Positions;

/// Where the size of the chunks is not known, picks that lie this near one another share a box.
const GAP_BYTES: usize = 1 << 20;
/// A larger box is decoded in place, by several threads.
const LARGE_BYTES: usize = 32 << 20;
/// A [brief](Reader::brief) gather touches at most this many pages of a file.
const BRIEF_PAGES: usize = 1 << 10;

impl Reader<'_> {
    /// Fills `out` with the elements of `leaf` at every combination of `positions`, in C order.
    /// `cache` keeps the chunks of which only a little is needed, for the next call.
    #[doc(hidden)]
    pub fn gather(
        &self,
        leaf: &Leaf,
        positions: &[Positions],
        cache: &ChunkCache,
        out: &mut [u8],
    ) -> Result<()> {
        let array = leaf.array()?;
        if !suits(array, positions, out) {
            return Err(Error::invalid("the index does not suit its shape").in_leaf(leaf.name()));
        }
        if out.is_empty() {
            return Ok(());
        }
        let span = |it: &Positions| it.span(&(0..it.count()));
        if out.len() > LARGE_BYTES && positions.iter().all(|it| it.step() == Some(1)) {
            return self
                .fill(&[leaf.slice(&Region::from_ranges(positions.iter().map(span)))?], vec![out]);
        }
        if read_plain(array, positions, out, self.is_brief).is_some() {
            return Ok(());
        }
        let wanted = out.len() as u64;
        let out = Mutex::new(out);
        let leaves = std::slice::from_ref(leaf);
        let sink = sink_fn(|block| {
            paste(block, positions, &out);
            Ok(())
        });
        rounds::plan(
            self,
            leaves,
            &self.pool(),
            |_, array, plan| {
                boxes(array, positions)
                    .try_for_each(|it| array.source.plan(&it, sink.clone(), plan))
            },
            |tasks| cache.run(tasks, wanted, |tasks| schedule::run(self, leaves, tasks)),
        )
    }
}

impl Leaf {
    /// As [`Leaf::gather_at_once`], for all of a small array.
    #[doc(hidden)]
    pub fn read_at_once(&self, out: &mut [u8]) -> bool {
        match self.plain_bytes().filter(|_| out.len() as u64 == self.bytes()) {
            Some(PlainBytes::Memory(bytes)) => {
                out.copy_from_slice(&bytes[..out.len()]);
                true
            }
            Some(PlainBytes::File(file, offset)) => file.read_next_of_many(offset, out).is_some(),
            None => false,
        }
    }

    /// As [`Reader::gather`], for a program that reads thousands of rows a second. It only reads a
    /// little of a sound array that lies in memory or in a local file as it is, and returns whether
    /// it did.
    #[doc(hidden)]
    pub fn gather_at_once(&self, positions: &[Positions], out: &mut [u8]) -> bool {
        self.array().is_ok_and(|array| {
            suits(array, positions, out)
                && !out.is_empty()
                && read_plain(array, positions, out, true).is_some()
        })
    }
}

fn suits(array: &LazyArray, positions: &[Positions], out: &[u8]) -> bool {
    let mut counts = positions.iter().map(Positions::count);
    positions.len() == array.shape.len()
        && positions.iter().zip(&*array.shape).all(|(positions, &dim)| positions.lie_below(dim))
        && counts.try_fold(array.dtype.size(), usize::checked_mul) == Some(out.len())
}

/// The axes of a copy from the C-order bytes of the box with the given `ranges`, and the offset of
/// their first pick in those bytes. `None` if nothing in the box is picked.
fn axes_in(
    ranges: impl DoubleEndedIterator<Item = std::ops::Range<usize>> + ExactSizeIterator,
    positions: &[Positions],
    item_size: usize,
) -> Option<(Vec<Axis<'_>>, usize)> {
    let mut axes = Vec::with_capacity(positions.len());
    let mut offset = 0;
    let mut source_stride = item_size;
    let mut out_stride = item_size;
    for (positions, range) in positions.iter().zip(ranges).rev() {
        let picks = Some(positions.within(range.clone())).filter(|picks| !picks.is_empty())?;
        let axis = Axis { positions, picks, source_stride, out_stride };
        offset += (axis.first_position() - range.start) * source_stride;
        axes.push(axis);
        source_stride *= range.len();
        out_stride *= positions.count();
    }
    axes.reverse();
    Some((axes, offset))
}

/// Gathers without a plan, if the array's bytes lie in memory or in a sound local file as they are.
fn read_plain(
    array: &LazyArray,
    positions: &[Positions],
    out: &mut [u8],
    is_brief: bool,
) -> Option<()> {
    let bytes = array.source.plain_bytes()?;
    let item_size = array.dtype.size();
    let (axes, first) = axes_in(array.shape.iter().map(|&dim| 0..dim), positions, item_size)?;
    let (axes, run) = split_run(&axes, item_size);
    let spanned = axes.iter().map(Axis::reach).sum::<usize>() + run.bytes;
    let pages = (spanned >> 12).min(out.len() / run.bytes + (out.len() >> 12));
    (!is_brief || pages <= BRIEF_PAGES).then_some(())?;
    let out = &mut out[run.out_offset..];
    match bytes {
        PlainBytes::Memory(bytes) => {
            copy::copy(axes, run.bytes, &bytes[first..], out);
            Some(())
        }
        PlainBytes::File(file, offset) => {
            let read =
                |file: &DirectFile| direct::read(file, offset + first as u64, axes, run.bytes, out);
            if is_brief { file.read_one_of_many(read) } else { file.read_directly(read) }
        }
    }
}

/// Boxes that cover the picks, and touch no chunk that holds none.
fn boxes(array: &LazyArray, positions: &[Positions]) -> impl Iterator<Item = Region> + use<> {
    let slabs = || Grid::slabs(array.region(), array.dtype.size(), GAP_BYTES).cell;
    let gaps = array.source.chunk_shape().map_or_else(slabs, <[usize]>::to_vec);
    let spans = |(positions, gap): (&Positions, usize)| -> Vec<_> {
        positions.groups(gap, usize::MAX).map(|picks| positions.span(&picks)).collect()
    };
    let spans: Vec<_> = positions.iter().zip(gaps).map(spans).collect();
    let counts: Vec<_> = spans.iter().map(Vec::len).collect();
    let grid = Grid { bounds: Region::whole(&counts), cell: vec![1; counts.len()] };
    (0..grid.len()).map(move |cell| {
        Region::from_ranges(
            grid.position(cell).into_iter().zip(&spans).map(|(at, it)| it[at].clone()),
        )
    })
}

fn paste(block: Block, positions: &[Positions], out: &Mutex<&mut [u8]>) {
    if let Some((axes, first)) = axes_in(block.region.ranges(), positions, block.item_size()) {
        let (axes, run) = split_run(&axes, block.item_size());
        copy::copy(axes, run.bytes, &block.bytes[first..], &mut lock(out)[run.out_offset..]);
    }
}
