//! Reading arrays in step whose bytes lie in local files as they are. Any part of them can be read
//! at any time, so one thread reads the same piece of each, and none has to wait in a tile.

use std::ops::Range;

use splashdown_base::{Result, parallel};
use splashdown_storage::{DirectFile, Location};

use super::Reader;
use crate::region::{Grid, Region};
use crate::source::{LazyArray, PlainBytes};
use crate::tree::Leaf;

/// The pieces of all the inputs together, which stay in the processor's cache until they are used.
const PIECE_BYTES: usize = 512 << 10;
/// A thread takes this many pieces in a row, so that the system reads ahead for it.
const PIECES_IN_A_ROW: usize = 32;
const BYTES_FOR_A_THREAD: u64 = 8 << 20;
/// Each thread holds a file open for each input.
const MAX_INPUTS: usize = 4;

/// Some of the pieces of one leaf.
struct Task<'a> {
    leaf: usize,
    inputs: &'a [LazyArray],
    pieces: Range<usize>,
}

/// What a thread keeps for one input from piece to piece.
#[derive(Default)]
struct Input<'a> {
    file: Option<(&'a Location, DirectFile)>,
    /// Words, so that the bytes are aligned for any number.
    buffer: Vec<u64>,
    length: usize,
}

/// As [`Reader::in_step`], for the leaves whose `inputs` are all plain. Returns for each leaf
/// whether it is one of those.
pub(super) fn read(
    reader: &Reader,
    leaves: &[Leaf],
    inputs: &[Result<Vec<LazyArray>>],
    take: &(impl Fn(usize, &Region, &[&[u8]]) -> Result<()> + Sync),
) -> Result<Vec<bool>> {
    let mut done = vec![false; leaves.len()];
    let mut tasks = Vec::new();
    let mut bytes = 0u64;
    // An observer wants the events that only a plan gives.
    for (leaf, inputs) in inputs.iter().enumerate().filter(|_| reader.observer.is_none()) {
        let Ok(inputs) = inputs else { continue };
        let suits = |input: &LazyArray| input.shape == inputs[0].shape && place(input).is_some();
        if inputs.len() <= MAX_INPUTS && inputs.iter().all(suits) {
            done[leaf] = true;
            bytes = inputs.iter().map(LazyArray::bytes).fold(bytes, u64::saturating_add);
            let count = pieces(inputs).len();
            let task =
                |first| Task { leaf, inputs, pieces: first..count.min(first + PIECES_IN_A_ROW) };
            tasks.extend((0..count).step_by(PIECES_IN_A_ROW).map(task));
        }
    }
    let threads = reader.local_threads().min(bytes.div_ceil(BYTES_FOR_A_THREAD) as usize);
    parallel::for_each(tasks.len(), threads, |held: &mut Vec<Input>, index| {
        let Task { leaf, inputs, pieces: ref numbers } = tasks[index];
        held.resize_with(inputs.len(), Input::default);
        let grid = pieces(inputs);
        let read = numbers.clone().try_for_each(|number| {
            let region = grid.clipped_cell(number);
            for (input, array) in held.iter_mut().zip(inputs) {
                input.read(&leaves[leaf], array, &region, &grid.bounds)?;
            }
            take(leaf, &region, &held.iter().map(Input::bytes).collect::<Vec<_>>())
        });
        read.or_else(|error| reader.fail(leaves, leaf, error))
    })?;
    Ok(done)
}

fn place(array: &LazyArray) -> Option<(&Location, u64)> {
    match array.source.plain_bytes()? {
        PlainBytes::File(file, offset) if file.is_quick() => Some((file, offset)),
        _ => None,
    }
}

fn pieces(inputs: &[LazyArray]) -> Grid {
    let item_size = inputs.iter().map(|input| input.dtype.size()).sum();
    Grid::slabs(inputs[0].region(), item_size, PIECE_BYTES)
}

impl<'a> Input<'a> {
    fn read(
        &mut self,
        leaf: &Leaf,
        array: &'a LazyArray,
        region: &Region,
        whole: &Region,
    ) -> Result<()> {
        let (location, offset) = place(array).expect("the array is plain");
        if self.file.as_ref().is_none_or(|(open, _)| *open != location) {
            self.file = location.open_directly().map(|file| (location, file));
        }
        self.length = region.len() * array.dtype.size();
        self.buffer.resize(self.buffer.len().max(self.length.div_ceil(8)), 0);
        let out = &mut bytemuck::cast_slice_mut(&mut self.buffer)[..self.length];
        let offset = offset + (region.span_in(whole).start * array.dtype.size()) as u64;
        match &self.file {
            Some((_, file)) if file.read_at(offset, out).is_some() && location.is_as_opened() => {
                Ok(())
            }
            // A plan explains the failure, or reads what has to be unpacked or checked first.
            _ => Reader::new()
                .threads(1)
                .fill(&[leaf.clone().with_array(array.slice(region)?)], vec![out]),
        }
    }

    fn bytes(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.buffer)[..self.length]
    }
}
