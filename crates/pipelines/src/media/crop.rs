//! The centre crop of ADM and DiT, as Pillow 13 computes it, to the bit.
//!
//! Their loaders resize with Pillow, which rounds its weights to fixed point and its pixels to bytes
//! after each axis. A VAE magnifies a difference of one level, so the same arithmetic is done here.

use std::ops::Range;

use image::{DynamicImage, RgbImage};

/// The fraction bits of a weight. With 8 for a pixel and 2 for overshoot, a sum fits 32.
const FRACTION_BITS: u32 = 22;

#[derive(Clone, Copy)]
enum Filter {
    Box,
    Bicubic,
}

impl Filter {
    /// The filter's radius, in pixels of the coarser picture.
    fn support(self) -> f64 {
        match self {
            Self::Box => 0.5,
            Self::Bicubic => 2.0,
        }
    }

    fn weight(self, x: f64) -> f64 {
        match (self, x.abs()) {
            (Self::Box, _) => f64::from(x > -0.5 && x <= 0.5),
            // This is Keys' cubic with a = -1/2.
            (Self::Bicubic, x @ ..1.0) => (1.5 * x - 2.5) * x * x + 1.0,
            (Self::Bicubic, x @ ..2.0) => -0.5 * (((x - 5.0) * x + 8.0) * x - 4.0),
            (Self::Bicubic, _) => 0.0,
        }
    }
}

/// Halves the picture with a box filter while it covers twice the size, scales it with a bicubic one
/// until it just covers the size, and cuts out the middle.
pub fn centre_crop(mut picture: RgbImage, [height, width]: [usize; 2]) -> RgbImage {
    let sides = |picture: &RgbImage| [picture.height() as usize, picture.width() as usize];
    if sides(&picture) == [height, width] {
        return picture;
    }
    while let [down, across] = sides(&picture)
        && down >= 2 * height
        && across >= 2 * width
    {
        let halves = [down / 2, across / 2];
        picture = resized(&picture, Filter::Box, halves, halves.map(|side| 0..side));
    }
    let [down, across] = sides(&picture).map(|side| side as f64);
    let scale = (height as f64 / down).max(width as f64 / across);
    let [down, across] = [down, across].map(|side| (side * scale).round_ties_even() as usize);
    let middle = |side: usize, kept: usize| (side - kept) / 2..(side - kept) / 2 + kept;
    resized(
        &picture,
        Filter::Bicubic,
        [down, across],
        [middle(down, height), middle(across, width)],
    )
}

/// The largest middle part of a picture that has the proportions of the size.
pub fn middle(picture: &DynamicImage, [height, width]: [usize; 2]) -> DynamicImage {
    let across = picture.width() as usize;
    let down = picture.height() as usize;
    let kept_width = (down * width).div_ceil(height).min(across);
    let kept_height = (across * height).div_ceil(width).min(down);
    let [x, y, width, height] =
        [(across - kept_width) / 2, (down - kept_height) / 2, kept_width, kept_height]
            .map(|side| side as u32);
    picture.crop_imm(x, y, width, height)
}

/// Scales the picture to the size in one step. Each halving would round up, and brighten it a little.
pub fn scaled(picture: &RgbImage, size: [usize; 2]) -> RgbImage {
    resized(picture, Filter::Bicubic, size, size.map(|side| 0..side))
}

/// The pixels along an axis that one new pixel is made of.
struct Taps {
    first: usize,
    weights: Vec<i32>,
}

impl Taps {
    /// Whether the new pixel is the mean of two, as nearly all are when a picture is halved. That needs
    /// no multiplication.
    fn is_mean(&self) -> bool {
        self.weights == [1 << (FRACTION_BITS - 1); 2]
    }
}

fn mean(a: u8, b: u8) -> u8 {
    (u16::from(a) + u16::from(b)).div_ceil(2) as u8
}

/// The taps for the `kept` pixels of an axis that is resized from length `from` to length `to`.
fn taps(filter: Filter, from: usize, to: usize, kept: Range<usize>) -> Vec<Taps> {
    let scale = from as f64 / to as f64;
    let support = filter.support() * scale.max(1.0);
    let step = scale.max(1.0).recip();
    let of_pixel = |at: usize| {
        let centre = (at as f64 + 0.5) * scale;
        let [first, end] = [-support, support].map(|reach| (centre + reach + 0.5) as usize);
        let weight = |tap: usize| filter.weight((tap as f64 - centre + 0.5) * step);
        let total: f64 = (first..end.min(from)).map(weight).sum();
        let fixed = |tap| (weight(tap) / total * f64::from(1 << FRACTION_BITS)).round() as i32;
        Taps { first, weights: (first..end.min(from)).map(fixed).collect() }
    };
    kept.map(of_pixel).collect()
}

/// Some rows and columns of the picture at another size. Only the pixels that they need are touched.
fn resized(
    picture: &RgbImage,
    filter: Filter,
    [height, width]: [usize; 2],
    [rows, columns]: [Range<usize>; 2],
) -> RgbImage {
    const HALF: i32 = 1 << (FRACTION_BITS - 1);
    let level = |sum: i32| (sum >> FRACTION_BITS).clamp(0, 255) as u8;
    // Pillow resizes the rows first, unless the height shrinks by over twice as much as the width.
    let shrinking = |from: u32, to: usize| (from as usize).saturating_sub(to);
    if shrinking(picture.height(), height) > 2 * shrinking(picture.width(), width) {
        return transposed(&resized(
            &transposed(picture),
            filter,
            [width, height],
            [columns, rows],
        ));
    }
    let rows = taps(filter, picture.height() as usize, height, rows);
    let columns = taps(filter, picture.width() as usize, width, columns);

    let length = 3 * columns.len();
    let are_neighbours = |a: &Taps, b: &Taps| a.is_mean() && b.is_mean() && b.first == a.first + 2;
    let runs: Vec<_> =
        columns.chunk_by(are_neighbours).map(|run| (run, run[0].is_mean())).collect();
    let narrowed = |row: usize, out: &mut Vec<u8>| {
        let row = &picture.as_raw()[3 * row * picture.width() as usize..];
        for &(run, are_means) in &runs {
            let Taps { first, weights } = &run[0];
            let pixels = &row[3 * first..];
            if are_means {
                let halved = |pair: &[u8; 6]| [0, 1, 2].map(|at| mean(pair[at], pair[at + 3]));
                out.extend(pixels.as_chunks().0[..run.len()].iter().flat_map(halved));
                continue;
            }
            let add = |sums: [i32; 3], (pixel, weight): (&[u8; 3], &i32)| {
                [0, 1, 2].map(|colour| sums[colour] + i32::from(pixel[colour]) * weight)
            };
            out.extend(pixels.as_chunks().0.iter().zip(weights).fold([HALF; 3], add).map(level));
        }
    };
    // Only the narrowed rows from `top` on that the next new row needs are held, so they stay cached.
    let (mut narrow, mut top) = (Vec::new(), rows[0].first);
    let mut bytes = Vec::with_capacity(rows.len() * length);
    for taps @ Taps { first, weights } in &rows {
        narrow.drain(..narrow.len().min((first - top) * length));
        top = *first;
        for row in top + narrow.len() / length..top + weights.len() {
            narrowed(row, &mut narrow);
        }
        if taps.is_mean() {
            bytes.extend(narrow[..length].iter().zip(&narrow[length..]).map(|(&a, &b)| mean(a, b)));
            continue;
        }
        let mut sums = vec![HALF; length];
        for (row, weight) in narrow.chunks(length).zip(weights) {
            sums.iter_mut().zip(row).for_each(|(sum, &old)| *sum += i32::from(old) * weight);
        }
        bytes.extend(sums.into_iter().map(level));
    }
    RgbImage::from_raw(columns.len() as u32, rows.len() as u32, bytes).expect("each row is whole")
}

fn transposed(picture: &RgbImage) -> RgbImage {
    RgbImage::from_fn(picture.height(), picture.width(), |x, y| picture[(y, x)])
}

#[cfg(test)]
mod tests {
    use image::Rgb;

    use super::*;

    #[test]
    fn any_picture_of_one_colour_fills_any_size_with_it() {
        let sides = [1, 2, 7, 16, 33, 500];
        let colour = Rgb([0, 77, 255]);
        for (across, down) in sides.into_iter().flat_map(|a| sides.map(|b| (a, b))) {
            for [height, width] in [[16, 16], [8, 24], [1, 3]] {
                let crop = centre_crop(RgbImage::from_pixel(across, down, colour), [height, width]);
                assert_eq!(crop, RgbImage::from_pixel(width as u32, height as u32, colour));
            }
        }
    }

    #[test]
    fn a_picture_of_the_right_height_is_only_cut() {
        let ramp = |left| move |x: u32, y: u32| Rgb([(x + left) as u8, y as u8, 9]);
        let crop = centre_crop(RgbImage::from_fn(13, 4, ramp(0)), [4, 4]);
        assert_eq!(crop, RgbImage::from_fn(4, 4, ramp(4)));
    }
}
