//! A picture's pixels as numbers in [-1, 1], and back.

use image::{DynamicImage, RgbImage};
use splashdown_array::vectorized;
use splashdown_models::{Array, Shape};

use crate::error::{Result, bail, ensure};

/// Converts the picture to a frame of `channels` channels. Transparent pixels are composited onto
/// white, unless there is an alpha channel.
pub fn to_frame(picture: DynamicImage, channels: usize) -> Result<Array> {
    check_channels(channels)?;
    let height = picture.height() as usize;
    let width = picture.width() as usize;
    let mut values = vec![0.0; channels * height * width];
    // A byte is widened as `into_rgba16` would do it, which is slow.
    let wide = |byte: u8| u16::from(byte) * 257;
    match &picture {
        DynamicImage::ImageLuma8(pixels) => {
            fill_planes(pixels, &mut values, |[y]| [wide(y), wide(y), wide(y), u16::MAX]);
        }
        DynamicImage::ImageRgb8(pixels) => {
            fill_planes(pixels, &mut values, |[r, g, b]| [wide(r), wide(g), wide(b), u16::MAX]);
        }
        DynamicImage::ImageRgba8(pixels) => {
            fill_planes(pixels, &mut values, |[r, g, b, a]| [wide(r), wide(g), wide(b), wide(a)]);
        }
        _ => fill_planes(&picture.into_rgba16(), &mut values, |rgba| rgba),
    }
    Ok(Array::new([1, channels, height, width], values)?)
}

/// Fills one, three or four `planes` from pixels of `N` samples, which `rgba` gives 16 bits of each.
fn fill_planes<T: Copy, const N: usize>(
    samples: &[T],
    planes: &mut [f32],
    rgba: impl Fn([T; N]) -> [u16; 4],
) {
    let pixels = samples.as_chunks().0;
    let level = |pixel, at: usize| f32::from(rgba(pixel)[at]) / f32::from(u16::MAX);
    let on_white = |pixel, at| level(pixel, at) * level(pixel, 3) + (1.0 - level(pixel, 3));
    match &mut planes.chunks_mut(pixels.len().max(1)).collect::<Vec<_>>()[..] {
        // These are the weights of Rec. 601, which Pillow uses too.
        [grey] => fill_plane(pixels, grey, |it| {
            0.299 * on_white(it, 0) + 0.587 * on_white(it, 1) + 0.114 * on_white(it, 2)
        }),
        [red, green, blue] => {
            fill_plane(pixels, red, |it| on_white(it, 0));
            fill_plane(pixels, green, |it| on_white(it, 1));
            fill_plane(pixels, blue, |it| on_white(it, 2));
        }
        planes => {
            for (at, plane) in planes.iter_mut().enumerate() {
                fill_plane(pixels, plane, |it| level(it, at));
            }
        }
    }
}

fn fill_plane<P: Copy>(pixels: &[P], plane: &mut [f32], level: impl Fn(P) -> f32) {
    vectorized(
        #[inline(always)]
        || {
            for (value, &pixel) in plane.iter_mut().zip(pixels) {
                *value = 2.0 * level(pixel) - 1.0;
            }
        },
    );
}

/// The nearest picture of 8 bits a channel.
pub fn from_frame(frame: &Array) -> Result<DynamicImage> {
    let shape = frame.shape();
    check_channels(shape.channels)?;
    let bytes = match shape.channels {
        1 => interleaved::<1>(frame.values()),
        3 => interleaved::<3>(frame.values()),
        _ => interleaved::<4>(frame.values()),
    };
    from_bytes(shape, bytes)
}

/// The bytes of the pixels whose `values` lie in `N` planes.
fn interleaved<const N: usize>(values: &[f32]) -> Vec<u8> {
    let mut pixels = vec![[0; N]; values.len() / N];
    vectorized(
        #[inline(always)]
        || {
            let area = pixels.len();
            let planes: [_; N] = std::array::from_fn(|channel| &values[channel * area..][..area]);
            for (at, pixel) in pixels.iter_mut().enumerate() {
                for (byte, plane) in pixel.iter_mut().zip(planes) {
                    *byte = nearest_byte(plane[at]);
                }
            }
        },
    );
    pixels.into_flattened()
}

/// NaN becomes zero. A plain cast would clamp too, but does not vectorise.
#[inline(always)]
fn nearest_byte(value: f32) -> u8 {
    let level = value * 127.5 + 128.0;
    let clamped = if level > 0.0 { level.min(255.0) } else { 0.0 };
    // SAFETY: it lies in [0, 255].
    unsafe { clamped.to_int_unchecked::<i32>() as u8 }
}

/// Composites the picture onto white, in 8-bit colour, if it has an alpha channel.
pub fn on_white(picture: DynamicImage) -> Result<DynamicImage> {
    let mixed = |colour: u8, alpha: u8| {
        let ink = u16::from(u8::MAX - colour) * u16::from(alpha);
        u8::MAX - ((ink + 127) / 255) as u8
    };
    let (width, height) = (picture.width(), picture.height());
    let bytes = match picture {
        DynamicImage::ImageLumaA8(pixels) => recoloured(&pixels, |[y, a]| [mixed(y, a); 3]),
        DynamicImage::ImageRgba8(pixels) => {
            recoloured(&pixels, |[r, g, b, a]| [mixed(r, a), mixed(g, a), mixed(b, a)])
        }
        deep if deep.has_alpha() => return from_frame(&to_frame(deep, 3)?),
        opaque => return Ok(opaque),
    };
    Ok(RgbImage::from_raw(width, height, bytes).expect("there is a colour for each pixel").into())
}

fn recoloured<const N: usize>(bytes: &[u8], colour: impl Fn([u8; N]) -> [u8; 3]) -> Vec<u8> {
    let mut colours = vec![[0; 3]; bytes.len() / N];
    vectorized(
        #[inline(always)]
        || {
            for (out, &pixel) in colours.iter_mut().zip(bytes.as_chunks().0) {
                *out = colour(pixel);
            }
        },
    );
    colours.into_flattened()
}

/// The picture of this shape whose bytes are in `H, W, C` order.
pub fn from_bytes(shape: Shape, bytes: Vec<u8>) -> Result<DynamicImage> {
    let (Ok(width), Ok(height)) = (shape.width.try_into(), shape.height.try_into()) else {
        bail!("no picture can have the shape {shape}");
    };
    let picture = match shape.channels {
        1 => image::GrayImage::from_raw(width, height, bytes).map(DynamicImage::from),
        3 => image::RgbImage::from_raw(width, height, bytes).map(DynamicImage::from),
        _ => image::RgbaImage::from_raw(width, height, bytes).map(DynamicImage::from),
    };
    Ok(picture.expect("there is a byte for each value"))
}

pub fn check_channels(channels: usize) -> Result<()> {
    let is_known = matches!(channels, 1 | 3 | 4);
    ensure!(is_known, "no picture has the model's {channels} channels: use a .npy file");
    Ok(())
}

#[cfg(test)]
mod tests {
    use image::RgbaImage;

    use super::*;

    #[test]
    fn every_colour_and_alpha_of_8_bits_gives_what_the_same_of_16_bits_gives() {
        let pixel = |x: u32, y: u32| [x as u8, !x as u8, (x * 7) as u8, y as u8].into();
        let rgba = DynamicImage::from(RgbaImage::from_fn(256, 256, pixel));
        let others = [rgba.to_rgb8().into(), rgba.to_luma8().into(), rgba.to_luma_alpha8().into()];
        for picture in others.into_iter().chain([rgba]) {
            let deep = DynamicImage::from(picture.to_rgba16());
            for channels in [1, 3, 4] {
                let frames = [&picture, &deep].map(|it| to_frame(it.clone(), channels).unwrap());
                assert!(frames[0].values() == frames[1].values(), "{:?}", picture.color());
            }
            let [found, wanted] = [picture, deep].map(|it| on_white(it).unwrap().into_rgb8());
            assert!(found == wanted);
        }
    }

    #[test]
    fn numbers_round_to_the_nearest_byte_and_are_clamped() {
        let values = [f32::NEG_INFINITY, -1.01, -0.995, -0.001, 0.001, 0.995, 1.0, 9e9, f32::NAN];
        assert_eq!(values.map(nearest_byte), [0, 0, 1, 127, 128, 254, 255, 255, 0]);
    }
}
