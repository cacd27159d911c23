//! The parts that tensors and work are cut into.

use std::ops::Range;

use splashdown_kernels::Shape;

/// Cuts fall at multiples of this many rows, which is the height of a Winograd tile. So a tile is
/// the same, and gives the same bits, however the work is cut.
pub const ROW_UNIT: usize = 4;

/// The same whole rows of some pictures.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Block {
    pub pictures: Range<usize>,
    pub rows: Range<usize>,
}

impl Block {
    pub fn whole(shape: Shape) -> Self {
        Self { pictures: 0..shape.pictures, rows: 0..shape.height }
    }

    /// Rows in all the pictures together.
    pub fn lines(&self) -> usize {
        self.pictures.len() * self.rows.len()
    }

    pub fn contains(&self, other: &Self) -> bool {
        let (pictures, rows) = (&self.pictures, &self.rows);
        overlap(pictures, &other.pictures) == other.pictures
            && overlap(rows, &other.rows) == other.rows
    }

    /// The fewest blocks whose numbers of pictures and rows `fits`, or else the smallest. Rows are
    /// cut before pictures, which keeps together the frames that a causal convolution shares.
    pub fn split(&self, fits: impl Fn(usize, usize) -> bool) -> Vec<Self> {
        let height = self.rows.len();
        let pictures = most(self.pictures.len(), |pictures| fits(pictures, height.min(ROW_UNIT)));
        let units =
            most(height.div_ceil(ROW_UNIT), |units| fits(pictures, height.min(units * ROW_UNIT)));
        let bands = |pictures: Range<usize>| {
            let band = move |rows| Self { pictures: pictures.clone(), rows };
            runs(&self.rows, units, ROW_UNIT).map(band)
        };
        runs(&self.pictures, pictures, 1).flat_map(bands).collect()
    }
}

pub fn overlap(a: &Range<usize>, b: &Range<usize>) -> Range<usize> {
    a.start.max(b.start)..a.end.min(b.end)
}

/// Cuts a range into runs of about one length, each of at most `longest` units.
pub fn runs(
    range: &Range<usize>,
    longest: usize,
    unit: usize,
) -> impl Iterator<Item = Range<usize>> + use<> {
    let (units, end) = (range.len().div_ceil(unit), range.end);
    let length = units.div_ceil(units.div_ceil(longest)) * unit;
    range.clone().step_by(length).map(move |start| start..end.min(start + length))
}

/// The largest count up to `limit` that fits, or else 1.
pub fn most(limit: usize, fits: impl Fn(usize) -> bool) -> usize {
    let (mut low, mut high) = (1, limit);
    while low < high {
        let middle = (low + high).div_ceil(2);
        (low, high) = if fits(middle) { (middle, high) } else { (low, middle - 1) };
    }
    low
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_split_covers_each_row_once_with_blocks_that_fit() {
        for (pictures, height, limit) in
            (1..6).flat_map(|p| (1..30).flat_map(move |h| (4..40).map(move |limit| (p, h, limit))))
        {
            let mut covered = vec![0; pictures * height];
            let whole = Block { pictures: 0..pictures, rows: 0..height };
            for block in whole.split(|pictures, rows| pictures * rows <= limit) {
                assert!(block.lines() <= limit && block.rows.start % ROW_UNIT == 0, "{block:?}");
                for picture in block.pictures {
                    block.rows.clone().for_each(|row| covered[picture * height + row] += 1);
                }
            }
            assert!(covered.iter().all(|&times| times == 1), "{whole:?} within {limit}");
        }
    }
}
