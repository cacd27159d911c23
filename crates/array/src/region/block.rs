//! A region with its bytes, and copying between regions.

use super::strided::{self, Axis};
use super::{Region, contiguous_strides, gather};

/// Some elements of an array, with their bytes.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Block<'a> {
    /// Which elements. Never empty.
    pub region: &'a Region,
    /// Their bytes, in the region's C order.
    pub bytes: &'a [u8],
}

impl<'a> Block<'a> {
    #[doc(hidden)]
    pub fn new(region: &'a Region, bytes: &'a [u8]) -> Self {
        Block { region, bytes }
    }

    /// The size of one element in bytes.
    #[doc(hidden)]
    pub fn item_size(&self) -> usize {
        self.bytes.len() / self.region.len()
    }

    /// Copies the elements that lie in `target` to their places in `out`, which holds `target`.
    #[doc(hidden)]
    pub fn copy_into(&self, target: &Region, out: &mut [u8]) {
        self.copy_into_by(&contiguous_strides(&self.region.shape, 1), target, out);
    }

    /// As [`copy_into`](Self::copy_into), for a block whose axes step through its bytes by `strides`
    /// elements.
    pub(crate) fn copy_into_by(&self, strides: &[usize], target: &Region, out: &mut [u8]) {
        let Some(common) = self.region.intersect(target) else { return };
        let item_size = self.item_size();
        let corner = common.start.iter().zip(&self.region.start).map(|(at, start)| at - start);
        let first: usize = corner.zip(strides).map(|(at, stride)| at * stride).sum();
        let axes =
            common.shape.iter().zip(strides).zip(contiguous_strides(&target.shape, item_size));
        strided::copy(
            &self.bytes[first * item_size..],
            &mut out[common.span_in(target).start * item_size..],
            item_size,
            axes.map(|((&len, &from), to)| Axis { len, from: (from * item_size) as isize, to }),
        );
    }

    /// Calls `take` with the part of this block in `part`, which it contains, copying only if
    /// that is not one run.
    pub(crate) fn with_part<T>(&self, part: &Region, take: impl FnOnce(Block) -> T) -> T {
        let (span, item_size) = (part.span_in(self.region), self.item_size());
        if span.len() == part.len() {
            return take(Block {
                region: part,
                bytes: &self.bytes[span.start * item_size..span.end * item_size],
            });
        }
        let source = &self.bytes[span.start * item_size..];
        let strides = contiguous_strides(&self.region.shape, 1);
        gather(source, item_size, &part.shape, &strides, |bytes| {
            take(Block { region: part, bytes })
        })
    }
}
