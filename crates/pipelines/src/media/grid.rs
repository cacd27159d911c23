//! Many pictures laid out as one.

use image::DynamicImage;
use splashdown_models::Shape;

use super::{Extent, Format, Stream, numbers};
use crate::error::{Result, invalid};

/// White pixels between neighbours.
const GAP: usize = 2;
/// A grid is held in memory whole, and few programs would open a larger one.
const MAX_BYTES: usize = 1 << 30;

pub struct Grid {
    columns: usize,
    shape: Shape,
}

impl Grid {
    /// Plans rows of `columns` pictures, or else about a square. Fails if the format or the
    /// memory would not hold it.
    pub fn plan(extent: Extent, columns: Option<usize>, format: Format) -> Result<Self> {
        let count = extent.total();
        let columns = columns.unwrap_or((count - 1).isqrt() + 1).min(count);
        let longest = if format == Format::Jpeg { u16::MAX.into() } else { usize::MAX };
        let side = |cells: usize, cell: usize| {
            Some(cells.checked_mul(cell.checked_add(GAP)?)? - GAP).filter(|&side| side <= longest)
        };
        let sides = side(count.div_ceil(columns), extent.height).zip(side(columns, extent.width));
        let shape = sides.map(|(height, width)| Shape { height, width, ..extent.shape(1) });
        let bytes = |shape: &Shape| shape.dims().into_iter().fold(1, usize::saturating_mul);
        let shape = shape.filter(|shape| count == 1 || bytes(shape) <= MAX_BYTES);
        let too_large = || invalid!("it cannot hold {extent}: write to a folder or to .npy");
        Ok(Self { columns, shape: shape.ok_or_else(too_large)? })
    }

    pub fn draw(self, mut stream: Stream) -> Result<DynamicImage> {
        let (Self { columns, shape }, extent) = (self, stream.extent);
        let first = numbers::from_frame(&stream.frame()?)?;
        if extent.total() == 1 {
            return Ok(first);
        }
        let mut grid = numbers::from_bytes(shape, vec![u8::MAX; shape.channels * shape.area()])?;
        image::imageops::replace(&mut grid, &first, 0, 0);
        for index in 1..extent.total() {
            let x = index % columns * (extent.width + GAP);
            let y = index / columns * (extent.height + GAP);
            let picture = numbers::from_frame(&stream.frame()?)?;
            image::imageops::replace(&mut grid, &picture, x as i64, y as i64);
        }
        Ok(grid)
    }
}
