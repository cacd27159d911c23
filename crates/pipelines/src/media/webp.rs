//! Decodes a still WebP with libwebp, which gives the pixels of the `image` crate in half the time.

use image::{DynamicImage, RgbImage, RgbaImage};
use libwebp_sys::{WebPDecodeRGBAInto, WebPDecodeRGBInto};

use crate::error::{CUT_OFF, Result, ensure};

/// The picture in `file`, whose header gives this size.
pub fn decode(file: &[u8], (width, height): (u32, u32), has_alpha: bool) -> Result<DynamicImage> {
    let decode = if has_alpha { WebPDecodeRGBAInto } else { WebPDecodeRGBInto };
    let row_bytes = width as usize * if has_alpha { 4 } else { 3 };
    let mut bytes = vec![0; row_bytes * height as usize];
    // SAFETY: each pointer comes with its buffer's length, and libwebp fails unless the picture fits.
    let decoded = unsafe {
        decode(file.as_ptr(), file.len(), bytes.as_mut_ptr(), bytes.len(), row_bytes as i32)
    };
    ensure!(!decoded.is_null(), "{CUT_OFF} or damaged");
    let picture = match has_alpha {
        true => RgbaImage::from_raw(width, height, bytes).map(DynamicImage::from),
        false => RgbImage::from_raw(width, height, bytes).map(DynamicImage::from),
    };
    Ok(picture.expect("there are bytes for each pixel"))
}
