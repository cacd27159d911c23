//! Matrix multiplication, which takes nearly all of a model's time.

pub mod balanced;
mod block;
mod factors;

use self::block::{Block, UNROLL};
pub use self::factors::{Cell, Left, Packing, Right};
use super::simd::{Isa, IsaTask, Line, Vector, prefetch};

/// Writes `left * right` to `out`, row after row, or adds it if `accumulate`.
pub fn multiply<V: Vector>(left: Left, right: Right, out: &mut [Line], accumulate: bool) {
    // Each step loads one number for each row and one vector for each line, to do rows x lines
    // multiply-adds. The sums must leave registers for those loads, and need to be at least eight
    // to hide the multiply-add's latency. More than eight rows run out of address registers.
    match (V::REGISTERS, right.width) {
        (32, _) if right.is_balanced => {
            in_blocks::<V, { balanced::GROUP }, { balanced::WIDTH }, true>(
                left, right, out, accumulate,
            );
        }
        (32, 4) => in_blocks::<V, 6, 4, false>(left, right, out, accumulate),
        (32, 3) => in_blocks::<V, 8, 3, false>(left, right, out, accumulate),
        (32, 2) => in_blocks::<V, 8, 2, false>(left, right, out, accumulate),
        (32, _) => in_blocks::<V, 8, 1, false>(left, right, out, accumulate),
        (8, _) => in_blocks::<V, 6, 1, false>(left, right, out, accumulate),
        _ => in_blocks::<V, 2, 1, false>(left, right, out, accumulate),
    }
}

/// As [`multiply`], for factors in which each float stands for a pair of bfloat16 along the depth.
pub fn multiply_pairs(left: Left, right: Right, out: &mut [Line], accumulate: bool) {
    struct Product<'a>(Left<'a>, Right<'a>, &'a mut [Line], bool);
    impl IsaTask for Product<'_> {
        type Output = ();
        fn run<V: Vector>(self) {
            multiply::<V>(self.0, self.1, self.2, self.3);
        }
    }
    Isa::run_on_pairs(Product(left, right, out, accumulate));
}

fn in_blocks<V: Vector, const ROWS: usize, const WIDTH: usize, const BALANCED: bool>(
    left: Left,
    right: Right,
    out: &mut [Line],
    accumulate: bool,
) {
    assert!(right.width == WIDTH && left.rows > 0 && out.len() >= left.rows * right.panels * WIDTH);
    assert!(right.is_balanced == BALANCED && left.terms.is_empty() != BALANCED);
    if BALANCED {
        let rows = left.rows.next_multiple_of(ROWS);
        let end = (rows - ROWS) * left.row_stride + ROWS * right.depth;
        assert!(
            ROWS == balanced::GROUP && rows <= ROWS * left.terms.len() && end <= left.values.len()
        );
    } else {
        let last = (left.rows - 1) * left.row_stride + (right.depth - 1) * left.depth_stride;
        assert!(last < left.values.len());
    }
    // Each case has constant strides, which compile to immediate offsets.
    if (left.depth_stride, right.depth_stride) == (1, WIDTH) {
        V::enter(
            #[inline(always)]
            || {
                let (left, right) =
                    (Left { depth_stride: 1, ..left }, Right { depth_stride: WIDTH, ..right });
                // SAFETY: by the assertions above.
                unsafe { in_chunks::<V, ROWS, WIDTH, BALANCED>(left, right, out, accumulate) }
            },
        );
    } else {
        assert!(left.row_stride == 1 && !BALANCED);
        V::enter(
            #[inline(always)]
            // SAFETY: by the assertions above.
            || unsafe {
                in_chunks::<V, ROWS, WIDTH, false>(
                    Left { row_stride: 1, ..left },
                    right,
                    out,
                    accumulate,
                )
            },
        );
    }
}

/// # Safety
/// `left`, its terms if it is `BALANCED`, and `out` must hold all their rows,
/// and `right` must be `WIDTH` wide.
#[inline(always)]
unsafe fn in_chunks<V: Vector, const ROWS: usize, const WIDTH: usize, const BALANCED: bool>(
    left: Left,
    right: Right,
    out: &mut [Line],
    accumulate: bool,
) {
    let chunks = right.depth.div_ceil(right.chunk);
    // The fetching of the next chunk is spread evenly over the passes through this one.
    let ahead_stride = (UNROLL * size_of::<Line>()).div_ceil(left.rows.div_ceil(ROWS)).min(64);
    let head = if BALANCED { balanced::HEAD } else { 0 };
    let passes = right.panels * chunks * left.rows.div_ceil(ROWS);
    let mut left_ahead = left.ahead.chunks(left.ahead.len().div_ceil(passes).max(1));
    for panel in 0..right.panels {
        for chunk in 0..chunks {
            let start = panel * right.panel_stride + chunk * right.chunk_stride;
            let next = match (chunk + 1 < chunks, panel + 1 < right.panels) {
                (true, _) => start + right.chunk_stride,
                (false, true) => (panel + 1) * right.panel_stride,
                (false, false) => right.next,
            };
            let first = chunk * right.chunk;
            let depth = right.chunk.min(right.depth - first);
            let extent = (head + depth - 1) * right.depth_stride + WIDTH;
            let mut block = Block::<WIDTH> {
                left: left.columns_from(first).values.as_ptr(),
                row_stride: left.row_stride,
                left_stride: left.depth_stride,
                terms: left.terms.as_ptr(),
                right: right.lines[start..][..extent].as_ptr(),
                right_stride: right.depth_stride,
                depth,
                out: out[panel * WIDTH..].as_mut_ptr(),
                out_stride: right.panels * WIDTH,
                accumulate: accumulate || chunk > 0,
                ahead: right.lines.as_ptr().wrapping_add(next).cast(),
                ahead_stride,
            };
            let mut rows = left.rows;
            while rows > 0 {
                for line in left_ahead.next().unwrap_or_default() {
                    prefetch(line);
                }
                // SAFETY: the caller's promise and the slicing above cover `left.rows` rows of this
                // chunk and panel, and no call takes more rows than are left.
                rows -= unsafe {
                    match rows {
                        5.. if BALANCED => block.run_balanced::<V, ROWS>(rows),
                        _ if BALANCED => block.run_balanced::<V, 4>(rows),
                        // Two blocks of four keep the units busier than six and two.
                        8 if ROWS == 6 => block.run::<V, 4>(),
                        _ if rows >= ROWS => block.run::<V, ROWS>(),
                        4.. if ROWS > 4 => block.run::<V, 4>(),
                        2.. if ROWS > 2 => block.run::<V, 2>(),
                        _ => block.run::<V, 1>(),
                    }
                };
            }
        }
    }
}
