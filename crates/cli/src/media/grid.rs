//! Many pictures laid out as one.

use anyhow::{Context, Result};
use image::DynamicImage;

use super::{Stream, pictures};

/// White pixels between neighbours.
const GAP: usize = 2;

/// In rows of `columns` pictures, or else about as wide as high.
pub fn draw(mut stream: Stream, columns: Option<usize>) -> Result<DynamicImage> {
    let (extent, count) = (stream.extent, stream.extent.total());
    let first = pictures::from_frame(&stream.frame()?)?;
    if count == 1 {
        return Ok(first);
    }
    let columns = columns.unwrap_or((count - 1).isqrt() + 1).min(count);
    let (across, down) = (extent.width + GAP, extent.height + GAP);
    let side = |cells: usize, step: usize| u32::try_from(cells * step - GAP).ok();
    let sides = side(columns, across).zip(side(count.div_ceil(columns), down));
    let (width, height) = sides.with_context(|| format!("{extent} are too many for a grid"))?;
    let mut grid = DynamicImage::new(width, height, first.color());
    grid.invert();
    image::imageops::replace(&mut grid, &first, 0, 0);
    for index in 1..count {
        let (x, y) = (index % columns * across, index / columns * down);
        let picture = pictures::from_frame(&stream.frame()?)?;
        image::imageops::replace(&mut grid, &picture, x as i64, y as i64);
    }
    Ok(grid)
}
