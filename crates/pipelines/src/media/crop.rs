//! The centre crop of ADM and DiT, as Pillow 13 computes it, to the bit.
//!
//! Their loaders resize with Pillow, which rounds its weights to fixed point and its pixels to bytes
//! after each axis. A VAE magnifies a difference of one level, so the same arithmetic is done here.

use std::ops::Range;

use image::{DynamicImage, ImageBuffer, Pixel, RgbImage};
use splashdown_array::{gather, vectorized};

/// The fraction bits of a weight. With 8 for a pixel and 2 for overshoot, a sum fits 32.
const FRACTION_BITS: u32 = 22;
/// A sum starts at this, so that dropping its fraction rounds it.
const HALF: i32 = 1 << (FRACTION_BITS - 1);

type Picture<P> = ImageBuffer<P, Vec<u8>>;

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
/// until it just covers the size, and cuts out the middle. Each channel is scaled by itself, and the
/// result is RGB unless the picture is grey or RGBA, of 8 bits.
pub fn centre_crop(picture: DynamicImage, size: [usize; 2]) -> DynamicImage {
    match picture {
        DynamicImage::ImageLuma8(grey) => cropped(grey, size).into(),
        DynamicImage::ImageRgba8(rgba) => cropped(rgba, size).into(),
        other => cropped(other.into_rgb8(), size).into(),
    }
}

fn cropped<P: Pixel<Subpixel = u8>>(
    mut picture: Picture<P>,
    [height, width]: [usize; 2],
) -> Picture<P> {
    let sides = |picture: &Picture<P>| [picture.height() as usize, picture.width() as usize];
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
        self.weights == [HALF; 2]
    }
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
fn resized<P: Pixel<Subpixel = u8>>(
    picture: &Picture<P>,
    filter: Filter,
    [height, width]: [usize; 2],
    [rows, columns]: [Range<usize>; 2],
) -> Picture<P> {
    /// This many new rows are made at a time, so that the pixels which they need stay cached.
    const STRIP: usize = 32;
    let (down, across) = (picture.height() as usize, picture.width() as usize);
    // Pillow resizes the rows first, unless the height shrinks by over twice as much as the width.
    let is_height_first = down.saturating_sub(height) > 2 * across.saturating_sub(width);
    let rows = taps(filter, down, height, rows);
    let columns = taps(filter, across, width, columns);
    let channels = usize::from(P::CHANNEL_COUNT);
    let [old_length, new_length] = [channels * across, channels * columns.len()];
    let mut bytes = Vec::with_capacity(rows.len() * new_length);
    let mut between = Vec::new();
    for strip in rows.chunks(STRIP) {
        let needed = span(strip);
        let old = &picture.as_raw()[needed.start * old_length..needed.end * old_length];
        between.clear();
        if is_height_first {
            mix_rows(old, old_length, strip, &mut between);
            mix_columns(&between, old_length, channels, &columns, &mut bytes);
        } else {
            mix_columns(old, old_length, channels, &columns, &mut between);
            mix_rows(&between, new_length, strip, &mut bytes);
        }
    }
    Picture::from_raw(columns.len() as u32, rows.len() as u32, bytes).expect("each row is whole")
}

/// The old pixels that some neighbouring new ones are made of.
fn span(taps: &[Taps]) -> Range<usize> {
    let last = &taps[taps.len() - 1];
    taps[0].first..last.first + last.weights.len()
}

/// Adds a row to `out` for each of `taps`. `old` holds the rows of their span, of `length` bytes each.
fn mix_rows(old: &[u8], length: usize, taps: &[Taps], out: &mut Vec<u8>) {
    let start = out.len();
    out.resize(start + taps.len() * length, 0);
    let mut sums = vec![0; length];
    vectorized(
        #[inline(always)]
        || {
            for (of_row, out) in taps.iter().zip(out[start..].chunks_mut(length)) {
                let old = &old[(of_row.first - taps[0].first) * length..];
                if of_row.is_mean() {
                    for ((out, &a), &b) in out.iter_mut().zip(old).zip(&old[length..]) {
                        *out = ((u16::from(a) + u16::from(b) + 1) >> 1) as u8;
                    }
                    continue;
                }
                sums.fill(HALF);
                for (row, &weight) in old.chunks(length).zip(&of_row.weights) {
                    for (sum, &level) in sums.iter_mut().zip(row) {
                        *sum += i32::from(level) * weight;
                    }
                }
                for (out, &sum) in out.iter_mut().zip(&sums) {
                    *out = (sum >> FRACTION_BITS).clamp(0, 255) as u8;
                }
            }
        },
    );
}

/// Adds each row of `old` to `out`, with a pixel for each of `taps`. The bytes are transposed
/// meanwhile, since only a loop over a whole column vectorises.
fn mix_columns(old: &[u8], length: usize, channels: usize, taps: &[Taps], out: &mut Vec<u8>) {
    let rows = old.len() / length;
    let needed = span(taps);
    let mut columns = Vec::new();
    gather(
        &old[channels * needed.start..],
        1,
        &[channels * needed.len(), rows],
        &[1, length],
        |old| {
            mix_rows(old, channels * rows, taps, &mut columns);
        },
    );
    gather(&columns, 1, &[rows, channels * taps.len()], &[1, rows], |new| {
        out.extend_from_slice(new)
    });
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
                let crop = cropped(RgbImage::from_pixel(across, down, colour), [height, width]);
                assert_eq!(crop, RgbImage::from_pixel(width as u32, height as u32, colour));
            }
        }
    }

    #[test]
    fn grey_is_scaled_as_each_channel_of_a_colour_is() {
        let level = |x: u32, y: u32| (x * x + 31 * y) as u8;
        for (across, down) in [(301, 150), (40, 333), (9, 7)] {
            let grey = image::GrayImage::from_fn(across, down, |x, y| [level(x, y)].into());
            let colour = RgbImage::from_fn(across, down, |x, y| Rgb([1, level(x, y), 200]));
            let green: Vec<u8> = cropped(colour, [36, 16]).pixels().map(|it| it[1]).collect();
            assert_eq!(cropped(grey, [36, 16]).into_raw(), green);
        }
    }

    #[test]
    fn a_picture_of_the_right_height_is_only_cut() {
        let ramp = |left| move |x: u32, y: u32| Rgb([(x + left) as u8, y as u8, 9]);
        let crop = cropped(RgbImage::from_fn(13, 4, ramp(0)), [4, 4]);
        assert_eq!(crop, RgbImage::from_fn(4, 4, ramp(4)));
    }
}
