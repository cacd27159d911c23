//! Choosing the shape of each array's chunks.

use splashdown_array::{Grid, Leaf, Region, limits};
use splashdown_base::options::CHUNK_SIZE;
use splashdown_base::{Error, Result};

use crate::options::Glob;
use crate::writer::{Cut, OrbaxOptions};

/// Small enough for every thread to hold one, and for a restore to read little that it does not
/// need; large enough for a terabyte to have an index of a few MB.
const DEFAULT_CHUNK_BYTES: u64 = 4 << 20;

pub(crate) struct Chunking<'a> {
    bytes: usize,
    /// Each with whether it has cut an array.
    cuts: Vec<(&'a Cut, Glob, bool)>,
}

impl<'a> Chunking<'a> {
    pub fn new(options: &'a OrbaxOptions) -> Self {
        let cuts = options.cuts.iter().map(|cut| (cut, Glob::new(&cut.glob), false)).collect();
        Chunking { bytes: options.chunk_bytes.unwrap_or(DEFAULT_CHUNK_BYTES) as usize, cuts }
    }

    /// The leaf is cut as asked, and each of its parts into slabs within the size.
    pub fn grid(&mut self, leaf: &Leaf) -> Result<Grid> {
        let array = leaf.array()?;
        let mut part = array.shape.to_vec();
        for (cut, glob, used) in &mut self.cuts {
            let Ok(axis) = array.axis(cut.axis) else { continue };
            if glob.matches(leaf.name()) && array.shape[axis].is_multiple_of(cut.parts) {
                (part[axis], *used) = (array.shape[axis] / cut.parts, true);
            }
        }
        let largest = Grid::slabs(Region::whole(&part), array.dtype.size(), self.bytes).cell;
        let cell = part.iter().zip(largest).map(|(&dim, most)| even_share(dim, most)).collect();
        within_limit(leaf, cell)
            .map_err(|error| error.hint(format!("choose a larger {CHUNK_SIZE}")))
    }

    /// Each shard is cut into equal slabs, so that no chunk has two writers.
    pub fn grid_of_shards(&self, leaf: &Leaf, shard: &[usize]) -> Result<Grid> {
        let largest =
            Grid::slabs(Region::whole(shard), leaf.array()?.dtype.size(), self.bytes).cell;
        within_limit(
            leaf,
            shard.iter().zip(largest).map(|(&dim, most)| divisor(dim, most)).collect(),
        )
    }

    pub fn check_all_used(&self) -> Result<()> {
        match self.cuts.iter().find(|(_, _, used)| !used) {
            Some((Cut { glob, axis, parts }, ..)) => Err(Error::invalid(format!(
                "no array that matches `{glob}` has an axis {axis} that falls into {parts} equal parts"
            ))),
            None => Ok(()),
        }
    }
}

fn within_limit(leaf: &Leaf, cell: Vec<usize>) -> Result<Grid> {
    let grid = Grid { bounds: leaf.array()?.region(), cell };
    if grid.len() as u64 > limits::CHUNKS {
        let cause = format!("it would have {} chunks; the limit is {}", grid.len(), limits::CHUNKS);
        return Err(Error::invalid(cause).in_leaf(leaf.name()));
    }
    Ok(grid)
}

/// The length of a chunk that divides an axis of length `dim`. It is at most `most`, unless that
/// would make it tiny. Then it is as little above `most` as it can be.
fn divisor(dim: usize, most: usize) -> usize {
    let fewest = dim.div_ceil(most).max(1);
    let mut counts = (fewest..=8 * fewest).chain((1..fewest).rev());
    (dim / counts.find(|&count| dim.is_multiple_of(count)).expect("one divides all")).max(1)
}

/// The length of a chunk on an axis of length `dim`, at most `most`. It divides `dim` unless that
/// would make it tiny. Then the last chunk overhangs as little as it can.
fn even_share(dim: usize, most: usize) -> usize {
    if dim <= most {
        return dim.max(1);
    }
    let fewest = dim.div_ceil(most);
    let exact = (fewest..=8 * fewest).find(|&count| dim.is_multiple_of(count));
    dim.div_ceil(exact.unwrap_or(fewest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shards_chunks_always_divide_it() {
        let cases = [(0, 1, 1), (7, 9, 7), (7, 1, 1), (4096, 1000, 512), (50257, 1365, 1733)];
        for (dim, most, side) in cases.into_iter().chain([(1_000_003, 1000, 1_000_003)]) {
            assert_eq!(divisor(dim, most), side, "{dim} in {most}");
        }
    }

    #[test]
    fn sides_divide_where_they_can() {
        let cases = [
            (0, 1, 1),
            (7, 9, 7),
            (4096, 1000, 512),
            (1000, 300, 250),
            (50257, 1365, 1359),
            (7, 1, 1),
        ];
        for (dim, most, share) in cases {
            assert_eq!(even_share(dim, most), share, "{dim} in {most}");
        }
    }
}
