//! Writing one file that is a sequence of fixed bytes and of leaves' data, in one pass.

use std::ops::Range;

use splashdown_array::{Leaf, Reader};
use splashdown_base::{Result, some_of};
use splashdown_storage::staging::{Output, gaps_in};

use super::{FormatWriter, WriteOptions};

#[derive(Default)]
pub(crate) struct Sequence {
    leaves: Vec<Leaf>,
    /// The pieces of each leaf, in the order of its bytes.
    pieces: Vec<Vec<Piece>>,
    /// The fixed bytes after the last piece, and where they start.
    tail: Vec<u8>,
    tail_offset: u64,
    warnings: Vec<String>,
}

/// Turns the bytes of a scalar into those that the format stores.
type Encode = fn(&[u8]) -> Vec<u8>;

/// Some of a leaf's bytes, with the fixed bytes before them. The two are written together, so that
/// an upload holds only the parts that are being filled.
struct Piece {
    offset: u64,
    prefix: Vec<u8>,
    range: Range<u64>,
    /// How a scalar's bytes are encoded. The length must not change.
    encode: Option<Encode>,
}

impl Sequence {
    /// An empty file of `format`, which has no place for the small files that `options` carry.
    pub fn new(format: &str, options: &WriteOptions) -> Sequence {
        let files = some_of(options.files.keys());
        let warning = (!files.is_empty()).then(|| format!("{format} has no place for {files}"));
        Sequence { warnings: warning.into_iter().collect(), ..Sequence::default() }
    }

    pub fn bytes(&mut self, bytes: &[u8]) {
        self.tail.extend(bytes);
    }

    /// Adds `range` of the leaf's C-order bytes. A leaf's ranges are added in order from zero.
    pub fn data(&mut self, leaf: &Leaf, range: Range<u64>) {
        self.add(leaf, range, None);
    }

    /// Adds what `encode` makes of the bytes of a leaf of one element.
    pub fn scalar(&mut self, leaf: &Leaf, encode: Encode) {
        self.add(leaf, 0..leaf.bytes(), Some(encode));
    }

    fn add(&mut self, leaf: &Leaf, range: Range<u64>, encode: Option<Encode>) {
        if range.is_empty() {
            return;
        }
        if range.start == 0 {
            self.leaves.push(leaf.clone());
            self.pieces.push(Vec::new());
        }
        let (offset, prefix) = (self.tail_offset, std::mem::take(&mut self.tail));
        self.tail_offset += prefix.len() as u64 + (range.end - range.start);
        let pieces = self.pieces.last_mut().expect("a leaf starts at zero");
        pieces.push(Piece { offset, prefix, range, encode });
    }

    pub fn warn(&mut self, warning: String) {
        self.warnings.push(warning);
    }
}

impl FormatWriter for Sequence {
    fn parts(&self, _: u64) -> usize {
        1
    }

    fn write(&self, _: Range<usize>, _: u64, output: &Output, reader: &Reader) -> Result<()> {
        let file = output.create_sized("", self.tail_offset + self.tail.len() as u64)?;
        let gaps = |Piece { offset, prefix, range, .. }: &Piece| {
            let start = offset + prefix.len() as u64;
            gaps_in(output.kept(""), start..start + (range.end - range.start))
        };
        // A prefix goes with the first bytes of its piece, unless an earlier run has written those.
        for piece in self.pieces.iter().flatten() {
            if gaps(piece).first().is_none_or(|gap| gap.start > 0) {
                file.write_at(piece.offset, &piece.prefix)?;
            }
        }
        let missing = |leaf: usize| {
            let mut missing: Vec<Range<u64>> = Vec::new();
            for piece in &self.pieces[leaf] {
                for gap in gaps(piece) {
                    let gap = piece.range.start + gap.start..piece.range.start + gap.end;
                    let before = missing.pop_if(|before| before.end == gap.start);
                    missing.push(before.map_or(gap.start, |before| before.start)..gap.end);
                }
            }
            missing
        };
        reader.runs_within(&self.leaves, missing, |leaf, offset, run| {
            for Piece { offset: place, prefix, range, encode } in &self.pieces[leaf] {
                let start = range.start.max(offset);
                let end = range.end.min(offset + run.len() as u64);
                if start >= end {
                    continue;
                }
                if start == range.start {
                    file.write_at(*place, prefix)?;
                }
                let bytes = &run[(start - offset) as usize..(end - offset) as usize];
                let at = place + prefix.len() as u64 + (start - range.start);
                file.write_piece(
                    at,
                    encode.map(|encode| encode(bytes)).as_deref().unwrap_or(bytes),
                )?;
            }
            Ok(())
        })?;
        file.write_at(self.tail_offset, &self.tail)?;
        file.finish()
    }

    fn warnings(&self) -> Vec<String> {
        self.warnings.clone()
    }
}
