//! A region with its bytes, and copying between regions.

use super::{Region, for_each_offset, strides};
use crate::view::gather;

/// Some elements of an array, with their bytes.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Block<'a> {
    /// Which elements. Never empty.
    pub region: &'a Region,
    /// Their bytes, in the region's C order.
    pub bytes: &'a [u8],
}

impl Block<'_> {
    /// The bytes that an element takes.
    pub(crate) fn item(&self) -> usize {
        self.bytes.len() / self.region.len()
    }

    /// Copies the elements that lie in `target` to their places in `out`, which holds `target`.
    pub(crate) fn copy_into(&self, target: &Region, out: &mut [u8]) {
        let Some(common) = self.region.intersect(target) else { return };
        let item = self.item();
        // Trailing axes that both sides have whole, and the one before them, make one run.
        let whole = |&axis: &usize| {
            common.shape[axis] == self.region.shape[axis]
                && common.shape[axis] == target.shape[axis]
        };
        let outer = (0..common.shape.len()).rev().find(|axis| !whole(axis)).unwrap_or(0);
        let run = common.shape[outer..].iter().product::<usize>() * item;
        let (from, to) = (strides(&self.region.shape, item), strides(&target.shape, item));
        let source = &self.bytes[common.span_in(self.region).start * item..];
        let out = &mut out[common.span_in(target).start * item..];
        for_each_offset(&common.shape[..outer], &from, &to, &mut |from, to| {
            out[to..to + run].copy_from_slice(&source[from..from + run]);
        });
    }

    /// Calls `take` with the part of this block in `part`, which it contains, copying only if
    /// that is not one run.
    pub(crate) fn with_part<T>(&self, part: &Region, take: impl FnOnce(Block) -> T) -> T {
        let (span, item) = (part.span_in(self.region), self.item());
        if span.len() == part.len() {
            return take(Block {
                region: part,
                bytes: &self.bytes[span.start * item..span.end * item],
            });
        }
        let (source, steps) = (&self.bytes[span.start * item..], strides(&self.region.shape, 1));
        gather(source, item, &part.shape, &steps, |bytes| take(Block { region: part, bytes }))
    }
}
