//! The same elements in C order, under another shape.
//!
//! The axes of the two shapes fall into groups with equal products. A block is cut into pieces that
//! are one run in each group, and those again until they are boxes of the new shape.
//!
//! Blocks that come out of a transposition would fall into ever more and smaller pieces as the array
//! grows. Those are first gathered into slabs, each of which is a single piece.

use std::{ops::Range, sync::OnceLock};

use splashdown_base::{Error, Result};

use crate::region::{Block, Grid, Region, boxes_of, contiguous_strides};
use crate::source::reorder::{Order, Tiler};
use crate::source::{ArraySource, BlockSink, LazyArray, PlainBytes, ReadPlan, SharedSink, sink_fn};

/// Passing on a smaller piece than this costs more than gathering its bytes does.
const MIN_PIECE_BYTES: usize = 32 << 10;
const SLAB_BYTES: usize = 4 << 20;

impl LazyArray {
    /// The same elements in C order, under `shape`, as with `numpy.reshape`.
    pub fn reshape(&self, shape: &[usize]) -> Result<LazyArray> {
        if *self.shape == *shape {
            return Ok(self.clone());
        }
        if crate::limits::array_bytes(self.dtype, shape)? != self.bytes() {
            return Err(Error::invalid(format!(
                "{:?} cannot be reshaped to {shape:?}",
                self.shape
            )));
        }
        let groups = if self.bytes() == 0 { Vec::new() } else { groups(&self.shape, shape) };
        LazyArray::new(
            self.dtype,
            shape,
            Reshape { original: self.clone(), shape: shape.to_vec(), groups },
        )
    }
}

struct Reshape {
    original: LazyArray,
    shape: Vec<usize>,
    groups: Vec<Group>,
}

/// Axes of the old shape and of the new one that hold the same elements.
struct Group {
    old: Range<usize>,
    new: Range<usize>,
}

/// The smallest groups. An axis of length one is a group of its own, unless it lies within one.
fn groups(old: &[usize], new: &[usize]) -> Vec<Group> {
    let (mut groups, mut from, mut to) = (Vec::new(), 0, 0);
    while from < old.len() || to < new.len() {
        let mut group = match (old.get(from), new.get(to)) {
            (Some(1), _) => Group { old: from..from + 1, new: to..to },
            (_, Some(1)) => Group { old: from..from, new: to..to + 1 },
            _ => Group { old: from..from + 1, new: to..to + 1 },
        };
        loop {
            let product = |dims: &[usize]| dims.iter().product::<usize>();
            match product(&old[group.old.clone()]).cmp(&product(&new[group.new.clone()])) {
                std::cmp::Ordering::Less => group.old.end += 1,
                std::cmp::Ordering::Greater => group.new.end += 1,
                std::cmp::Ordering::Equal => break,
            }
        }
        (from, to) = (group.old.end, group.new.end);
        groups.push(group);
    }
    groups
}

/// A box of a group's axes that is one run of its C order, and that run.
type Run = (Region, Range<usize>);

fn on_axes(region: &Region, axes: &Range<usize>) -> Region {
    Region::from_ranges(region.ranges().take(axes.end).skip(axes.start))
}

/// The runs that make up the box `region` of `shape`.
fn runs_of(region: Region, shape: &[usize]) -> Vec<Run> {
    let outer = region.shape.iter().zip(shape).rposition(|(dim, whole)| dim != whole).unwrap_or(0);
    let cell = [&vec![1; outer], &region.shape[outer..]].concat();
    let (rows, whole) = (Grid { bounds: region, cell }, Region::whole(shape));
    let run = |row: Region| (row.clone(), row.span_in(&whole));
    (0..rows.len()).map(|row| run(rows.full_cell(row))).collect()
}

/// Visits each way to pick one run of every group: as a box of all axes, and as a box with one
/// axis for each group. Both have the same C order.
fn for_each_combination(
    groups: &[Vec<Run>],
    mut visit: impl FnMut(&Region, &Region) -> Result<()>,
) -> Result<()> {
    let counts: Vec<usize> = groups.iter().map(Vec::len).collect();
    let picks = Grid { bounds: Region::whole(&counts), cell: vec![1; counts.len()] };
    (0..picks.len()).try_for_each(|pick| {
        let position = picks.position(pick);
        let picked = || groups.iter().zip(&position).map(|(runs, &index)| &runs[index]);
        let whole = Region::from_ranges(picked().flat_map(|(region, _)| region.ranges()));
        visit(&whole, &Region::from_ranges(picked().map(|(_, run)| run.clone())))
    })
}

impl Reshape {
    /// The smallest box of the original that holds `region`.
    fn cover(&self, region: &Region) -> Region {
        Region::from_ranges(self.groups.iter().flat_map(|Group { old, new }| {
            let span = on_axes(region, new).span_in(&Region::whole(&self.shape[new.clone()]));
            let dims = &self.original.shape[old.clone()];
            dims.iter().zip(contiguous_strides(dims, 1)).map(move |(&dim, stride)| {
                let (first, last) = (span.start / stride, (span.end - 1) / stride);
                if first / dim == last / dim { first % dim..last % dim + 1 } else { 0..dim }
            })
        }))
    }

    /// Where `region` of the original lies, if the shapes differ only in axes of length one.
    fn with_new_axes(&self, region: &Region) -> Region {
        let mut moved = Region::whole(&self.shape);
        for Group { old, new } in &self.groups {
            for (old, new) in old.clone().zip(new.clone()) {
                moved.start[new] = region.start[old];
                moved.shape[new] = region.shape[old];
            }
        }
        moved
    }

    /// Whether reshaping `block` directly would give pieces too small to be efficient.
    fn would_fragment(&self, block: Block) -> bool {
        let runs = |Group { old, .. }: &Group| {
            let dims = &block.region.shape[old.clone()];
            let whole = &self.original.shape[old.clone()];
            let outer = dims.iter().zip(whole).rposition(|(dim, whole)| dim != whole).unwrap_or(0);
            dims[..outer].iter().product::<usize>()
        };
        block.bytes.len() / self.groups.iter().map(runs).product::<usize>() < MIN_PIECE_BYTES
    }

    /// Reshapes a block of the original, and gives `sink` the part of it that lies in `wanted`.
    fn emit(&self, block: Block, wanted: &Region, sink: &SharedSink) -> Result<()> {
        let runs = |Group { old, .. }: &Group| {
            runs_of(on_axes(block.region, old), &self.original.shape[old.clone()])
        };
        for_each_combination(&self.groups.iter().map(runs).collect::<Vec<_>>(), |old, flat| {
            block.with_part(old, |part| self.emit_runs(Block::new(flat, part.bytes), wanted, sink))
        })
    }

    /// As `emit`, for a block in which each group of axes is flattened to one contiguous run.
    fn emit_runs(&self, flat: Block, wanted: &Region, sink: &SharedSink) -> Result<()> {
        let runs = flat.region.ranges().zip(&self.groups);
        let boxes = runs.map(|(run, group)| boxes_of(run, &self.shape[group.new.clone()]));
        for_each_combination(&boxes.collect::<Vec<_>>(), |new, part| {
            flat.with_part(part, |part| put_within(Block::new(new, part.bytes), wanted, sink))
        })
    }
}

fn put_within(block: Block, wanted: &Region, sink: &SharedSink) -> Result<()> {
    let part = block.region.intersect(wanted);
    part.map_or(Ok(()), |part| block.with_part(&part, |part| sink.put(part)))
}

impl ArraySource for Reshape {
    fn plan<'a>(
        &'a self,
        region: &Region,
        sink: SharedSink<'a>,
        plan: &mut ReadPlan<'a>,
    ) -> Result<()> {
        if self.groups.iter().all(|it| it.old.len() < 2 && it.new.len() < 2) {
            let moved = sink_fn(move |block| {
                sink.put(Block { region: &self.with_new_axes(block.region), ..block })
            });
            return self.original.source.plan(&self.cover(region), moved, plan);
        }
        let wanted = region.clone();
        let reshaped = sink_fn(move |block| self.emit(block, &wanted, &sink));
        let cover = self.cover(region);
        if self.original.source.is_sequential() || self.groups.iter().all(|it| it.old.len() < 2) {
            return self.original.source.plan(&cover, reshaped, plan);
        }
        let slabs = Grid::slabs(cover.clone(), self.original.dtype.size(), SLAB_BYTES);
        let tiler = Tiler::new(slabs, Order::Any, plan.pool(), reshaped.clone());
        let gathers = OnceLock::new();
        // A slab needs all of its elements, so the first block decides for the others.
        let either =
            sink_fn(move |block| match gathers.get_or_init(|| self.would_fragment(block)) {
                true => tiler.put(block),
                false => reshaped.put(block),
            });
        self.original.source.plan(&cover, either, plan)
    }

    fn plain_bytes(&self) -> Option<PlainBytes<'_>> {
        self.original.source.plain_bytes()
    }

    fn is_sequential(&self) -> bool {
        self.original.source.is_sequential()
    }
}
