//! The writing side of a step: bias, addition and a group norm's sums, a row at a time.

use std::{ops::Range, sync::Arc};

use super::{
    memory::{Buffer, Pool},
    moments::Tally,
    simd::{Line, Vector, lines_for, prefetch, with_known_lines},
    tensor::{CpuTensor, picture_lines},
};
use crate::Shape;

/// A tensor that many threads are writing, each in its own places.
pub struct Sink {
    pub shape: Shape,
    /// The rows to compute.
    pub rows: Range<usize>,
    /// The rows that the buffers hold.
    held: Range<usize>,
    buffers: Vec<Buffer>,
    /// A pointer to each buffer, taken while the sink had exclusive access.
    starts: Vec<*mut Line>,
    bias: Vec<Line>,
    addends: Vec<Addend>,
    measured: bool,
}

// SAFETY: the pointers lead into buffers that the sink owns, and only `write` uses them, whose
// callers promise to keep apart.
unsafe impl Sync for Sink {}

enum Addend {
    Nothing,
    /// What the buffer holds already: the addend had no other reader, so it is overwritten.
    InPlace,
    /// A picture that starts at this row.
    Picture(Arc<Buffer>, usize),
    /// The same vector at each position.
    Vector(Arc<Buffer>),
}

pub struct Target {
    pub shape: Shape,
    pub rows: Range<usize>,
    pub held: Range<usize>,
    /// The tensor as earlier bands left it.
    pub begun: Option<CpuTensor>,
    pub addend: Option<CpuTensor>,
    pub measured: bool,
}

impl Target {
    pub fn whole(shape: Shape, addend: Option<CpuTensor>) -> Self {
        let rows = 0..shape.height;
        Self { shape, held: rows.clone(), rows, begun: None, addend, measured: false }
    }
}

impl Sink {
    pub fn new(pool: &Arc<Pool>, target: Target, bias: Option<Vec<Line>>) -> Self {
        let Target { shape, rows, held, begun, addend, measured } = target;
        let mut addends: Vec<_> = match addend {
            None => (0..shape.pictures).map(|_| Addend::Nothing).collect(),
            Some(vectors) if vectors.shape != shape => {
                vectors.pictures.into_iter().map(Addend::Vector).collect()
            }
            Some(CpuTensor { rows, pictures, .. }) => {
                pictures.into_iter().map(|picture| Addend::Picture(picture, rows.start)).collect()
            }
        };
        let lines = picture_lines(shape, held.len());
        let own = |picture| Arc::into_inner(picture).expect("nothing else holds the picture");
        let reuse_or_take = |addend: &mut Addend| match std::mem::replace(addend, Addend::InPlace) {
            Addend::Picture(picture, top)
                if Arc::strong_count(&picture) == 1
                    && (top, picture.len()) == (held.start, lines)
                    && rows == held =>
            {
                own(picture)
            }
            other => {
                *addend = other;
                pool.take(lines)
            }
        };
        let mut buffers: Vec<Buffer> = match begun {
            Some(begun) => begun.pictures.into_iter().map(own).collect(),
            None => addends.iter_mut().map(reuse_or_take).collect(),
        };
        let bias = bias.unwrap_or_else(|| vec![Line::default(); lines_for(shape.channels)]);
        // `write` relies on both to stay inside the buffers.
        assert!(buffers.iter().all(|buffer| buffer.len() == lines));
        assert_eq!(bias.len(), lines_for(shape.channels));
        let starts = buffers.iter_mut().map(|buffer| buffer.as_mut_ptr()).collect();
        Self { shape, rows, held, buffers, starts, bias, addends, measured }
    }

    /// Somewhere to keep the sums of one patch, if they are wanted.
    pub fn tally(&self, picture: usize, lines: Range<usize>) -> Option<Tally> {
        self.measured.then(|| Tally::new(picture, lines))
    }

    /// Finishes and stores `values`: these `lines` of the positions from `(y, x)` on. Whatever lies
    /// outside the picture or the rows to compute is dropped.
    ///
    /// # Safety
    /// No other thread may write the same lines of the same positions.
    pub unsafe fn write<V: Vector>(
        &self,
        (picture, y, x): (usize, usize, usize),
        lines: Range<usize>,
        values: &mut [Line],
        tally: &mut Option<Tally>,
    ) {
        let (stride, width) = (self.bias.len(), lines.len());
        let count = (values.len() / width).min(self.shape.width - x);
        if !self.rows.contains(&y) {
            return;
        }
        assert!(self.held.contains(&y) && x < self.shape.width);
        let (values, bias) = (&mut values[..count * width], &self.bias[lines.clone()]);
        let place = |top: usize| ((y - top) * self.shape.width + x) * stride + lines.start;
        let out = self.starts[picture].wrapping_add(place(self.held.start));
        let extent = (count - 1) * stride + width;
        let addend = match &self.addends[picture] {
            Addend::Nothing => None,
            Addend::InPlace => Some((out.cast_const(), stride)),
            Addend::Picture(buffer, top) => {
                Some((buffer[place(*top)..][..extent].as_ptr(), stride))
            }
            Addend::Vector(buffer) => Some((buffer[lines.clone()].as_ptr(), 0)),
        };
        let below = self.shape.width * stride;
        V::enter(
            #[inline(always)]
            move || {
                with_known_lines(
                    width,
                    #[inline(always)]
                    |width| {
                        for column in 0..count {
                            let values = &mut values[column * width..][..width];
                            for i in 0..width {
                                let mut sum = V::load(&values[i]) + V::load(&bias[i]);
                                if let Some((addend, stride)) = addend {
                                    let addend = addend.wrapping_add(column * stride + i);
                                    prefetch(addend.wrapping_add(below));
                                    // SAFETY: the line lies in a slice taken above, or else it is the very
                                    // one that is about to be written.
                                    sum = sum + V::load(unsafe { &*addend });
                                }
                                values[i] = sum.line();
                                let out = out.wrapping_add(column * stride + i);
                                prefetch(out.wrapping_add(below));
                                // SAFETY: the row, the column and the line were checked to lie in the
                                // buffer, and the caller promises that they are this thread's alone.
                                unsafe { out.write(sum.line()) };
                            }
                        }
                        if let Some(tally) = tally {
                            tally.add::<V>(values);
                        }
                    },
                )
            },
        );
    }

    pub fn finish(self) -> CpuTensor {
        let pictures = self.buffers.into_iter().map(Arc::new).collect();
        CpuTensor { shape: self.shape, rows: self.held, pictures }
    }
}
