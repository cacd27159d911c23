//! Reads and writes picture files.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader, Cursor, Seek, Write},
    path::Path,
    sync::{Mutex, MutexGuard},
};

use image::{
    AnimationDecoder, Delay, DynamicImage, Frame, Frames, ImageDecoder, ImageFormat, ImageReader,
    Limits,
    codecs::{
        gif::{GifDecoder, GifEncoder, Repeat},
        png::{CompressionType, FilterType, PngDecoder, PngEncoder},
        webp::WebPDecoder,
    },
    metadata::Orientation,
};
use splashdown_base::{context, parallel::lock};

use super::{Format, Stream, numbers, webp};
use crate::error::{At, CUT_OFF, Result, bail, ensure, invalid};
use crate::output;

pub const FORMATS: &str = "PNG, JPEG, GIF, WebP or BMP";
const JPEG_QUALITY: u8 = 95;
/// How much the GIF's palette search skips, from 1 to 30. Its author recommends 10.
const GIF_SPEED: i32 = 10;

/// Tells the format from the content, because many files called `.jpg` are really PNGs.
fn reader(path: &Path) -> Result<ImageReader<BufReader<File>>> {
    reader_of(BufReader::new(File::open(path)?))
}

fn reader_of<R: BufRead + Seek>(content: R) -> Result<ImageReader<R>> {
    let reader = ImageReader::new(content).with_guessed_format()?;
    match reader.format() {
        Some(format) if format.reading_enabled() => Ok(reader),
        _ => bail!("it is not a {FORMATS} picture"),
    }
}

fn orientation(decoder: &mut impl ImageDecoder) -> Orientation {
    let exif = decoder.exif_metadata().ok().flatten().unwrap_or_default();
    // Pillow leaves JPEG's label before the data of an animated WebP.
    let exif = exif.strip_prefix(b"Exif\0\0").unwrap_or(&exif);
    Orientation::from_exif_chunk(exif).unwrap_or(Orientation::NoTransforms)
}

pub struct Header {
    /// The height and the width, once it is turned as its EXIF data says.
    pub size: [usize; 2],
    pub has_colour: bool,
}

pub fn header(path: &Path) -> Result<Header> {
    use Orientation::{Rotate90, Rotate90FlipH, Rotate270, Rotate270FlipH};
    let mut decoder = reader(path)?.into_decoder()?;
    let (width, height) = match (decoder.dimensions(), orientation(&mut decoder)) {
        ((across, down), Rotate90 | Rotate270 | Rotate90FlipH | Rotate270FlipH) => (down, across),
        (stored, _) => stored,
    };
    let has_colour = decoder.color_type().has_color();
    Ok(Header { size: [height as usize, width as usize], has_colour })
}

/// The picture, or an animation's first frame, turned as its EXIF data says.
pub fn read(path: &Path) -> Result<DynamicImage> {
    // The format is detected first, so that a large file of another kind is never read whole.
    let read = |_| {
        let bytes = fs::read(path)?;
        let _turn = make_room(&bytes, Purpose::Frame)?;
        decode(&bytes)
    };
    reader(path).and_then(read).at(path.display())
}

/// What becomes of a picture once it is decoded.
#[derive(PartialEq)]
pub enum Purpose {
    /// It is turned into numbers at its full size.
    Frame,
    /// It is scaled down first.
    Thumbnail,
}

/// Under a memory limit, fails unless the picture in `bytes` can be decoded within it. Large
/// pictures then take turns, and this one's lasts until the result is dropped.
pub fn make_room(bytes: &[u8], purpose: Purpose) -> Result<Option<MutexGuard<'static, ()>>> {
    /// A pixel's bytes as 16-bit RGBA and as floats, on its way to a frame or onto white.
    const AS_NUMBERS: u64 = 24;
    /// Those of a progressive JPEG's coefficients, or of the copies that turning and scaling make.
    const AS_COPIES: u64 = 6;
    const SMALL_BYTES: u64 = 2 << 20;
    static TURN: Mutex<()> = Mutex::new(());
    if context::memory().limit().is_none() {
        return Ok(None);
    }
    // Decoding it explains a bad header better.
    let Ok(Ok(decoder)) = reader_of(Cursor::new(bytes)).map(ImageReader::into_decoder) else {
        return Ok(None);
    };
    if Limits::default().reserve(decoder.total_bytes()).is_err() {
        return Ok(None);
    }
    let (width, height) = decoder.dimensions();
    let has_numbers = purpose == Purpose::Frame || decoder.color_type().has_alpha();
    let more =
        u64::from(width) * u64::from(height) * if has_numbers { AS_NUMBERS } else { AS_COPIES };
    // The decoder may copy the file.
    let needed = 2 * bytes.len() as u64 + decoder.total_bytes() + more;
    if needed <= SMALL_BYTES {
        return Ok(None);
    }
    // This is the job's error and not the picture's, which must not be skipped as a broken one is.
    context::check_memory_for(needed).map_err(splashdown_models::Error::Checkpoint)?;
    Ok(Some(lock(&TURN)))
}

/// As [`read`], for a file's content.
pub fn decode(bytes: &[u8]) -> Result<DynamicImage> {
    let reader = reader_of(Cursor::new(bytes))?;
    let format = reader.format();
    ensure!(format != Some(ImageFormat::Jpeg) || is_whole_jpeg(bytes), "{CUT_OFF}");
    let mut decoder = reader.into_decoder()?;
    Limits::default().reserve(decoder.total_bytes())?;
    let orientation = orientation(&mut decoder);
    let mut picture = match format {
        Some(ImageFormat::WebP) if !WebPDecoder::new(Cursor::new(bytes))?.has_animation() => {
            webp::decode(bytes, decoder.dimensions(), decoder.color_type().has_alpha())?
        }
        _ => DynamicImage::from_decoder(decoder)?,
    };
    picture.apply_orientation(orientation);
    ensure!(picture.width() > 0 && picture.height() > 0, "the picture is empty");
    Ok(picture)
}

/// Whether the marker that ends the picture is there. This is checked here because the decoder fills
/// a missing part with grey, and reports no error.
/// Segments are skipped whole, as one may hold a thumbnail with an end of its own.
fn is_whole_jpeg(mut bytes: &[u8]) -> bool {
    loop {
        bytes = match bytes {
            [0xFF, 0xD9, ..] => return true,
            // These are an escaped byte, padding, and the markers that have no segment to skip.
            [0xFF, 0x00 | 0x01 | 0xD0..=0xD8 | 0xFF, ..] => &bytes[1..],
            [0xFF, _, high, low, ..] => {
                let length = usize::from(u16::from_be_bytes([*high, *low]));
                bytes.get(2 + length..).unwrap_or_default()
            }
            [_, rest @ ..] => &rest[memchr::memchr(0xFF, rest).unwrap_or(rest.len())..],
            [] => return false,
        };
    }
}

/// The frames of a GIF, or of an animated PNG or WebP, turned as its EXIF data says. `None` for any
/// other picture.
pub fn animation(path: &Path) -> Result<Option<Frames<'static>>> {
    let open = || -> Result<_> {
        let reader = reader(path)?;
        Ok(match reader.format() {
            Some(ImageFormat::Gif) => {
                let mut decoder = GifDecoder::new(reader.into_inner())?;
                decoder.set_limits(Limits::default())?;
                Some(decoder.into_frames())
            }
            Some(ImageFormat::Png) => {
                let mut decoder = PngDecoder::with_limits(reader.into_inner(), Limits::default())?;
                if !decoder.is_apng()? {
                    return Ok(None);
                }
                Some(turned(orientation(&mut decoder), decoder.apng()?.into_frames()))
            }
            Some(ImageFormat::WebP) => {
                let mut decoder = WebPDecoder::new(reader.into_inner())?;
                Limits::default().reserve(decoder.total_bytes())?;
                decoder
                    .has_animation()
                    .then(|| turned(orientation(&mut decoder), decoder.into_frames()))
            }
            _ => None,
        })
    };
    open().at(path.display())
}

fn turned(orientation: Orientation, frames: Frames<'static>) -> Frames<'static> {
    let turn = move |frame: Frame| {
        let delay = frame.delay();
        let mut picture = DynamicImage::from(frame.into_buffer());
        picture.apply_orientation(orientation);
        Frame::from_parts(picture.into_rgba8(), 0, 0, delay)
    };
    Frames::new(Box::new(frames.map(move |frame| frame.map(turn))))
}

/// Writes the picture as a JPEG if `format` says so, and otherwise as a PNG.
pub fn encode(picture: &DynamicImage, format: Format, out: &mut impl Write) -> Result<()> {
    if format == Format::Jpeg {
        return encode_jpeg(picture, out);
    }
    let encoder = PngEncoder::new_with_quality(out, CompressionType::Default, FilterType::Adaptive);
    Ok(picture.write_with_encoder(encoder)?)
}

/// Colours keep their full resolution, and an alpha channel is dropped.
fn encode_jpeg(picture: &DynamicImage, out: &mut impl Write) -> Result<()> {
    use jpeg_encoder::{ColorType, Encoder, EncodingError, SamplingFactor};
    let colour = match picture {
        DynamicImage::ImageLuma8(_) => ColorType::Luma,
        DynamicImage::ImageRgb8(_) => ColorType::Rgb,
        _ => ColorType::Rgba,
    };
    let side = |pixels: u32| pixels.try_into().map_err(|_| invalid!("it is too large for a JPEG"));
    let mut encoder = Encoder::new(out, JPEG_QUALITY);
    encoder.set_sampling_factor(SamplingFactor::R_4_4_4);
    let (width, height) = (side(picture.width())?, side(picture.height())?);
    encoder.encode(picture.as_bytes(), width, height, colour).map_err(|error| match error {
        EncodingError::IoError(cause) => cause.into(),
        other => invalid!("{other}"),
    })
}

pub fn write_gif(mut stream: Stream, path: &Path, rate: f64, replace: bool) -> Result<()> {
    let extent = stream.extent;
    let fits = u16::try_from(extent.width.max(extent.height));
    ensure!(fits.is_ok(), "{}: a GIF cannot hold {extent}", path.display());
    // A GIF counts hundredths of a second. Rounding each frame's end keeps the clip's length.
    let end = |frames: usize| (100.0 * frames as f64 / rate).round() as u32;
    output::fill_file(path, replace, |out| {
        let mut encoder = GifEncoder::new_with_speed(out, GIF_SPEED);
        encoder.set_repeat(Repeat::Infinite)?;
        for index in 0..extent.total() {
            // Viewers replace a delay of under two hundredths with a much longer one.
            let hundredths = (end(index + 1) - end(index)).clamp(2, u16::MAX.into());
            let delay = Delay::from_numer_denom_ms(10 * hundredths, 1);
            let picture = numbers::from_frame(&stream.frame()?)?.into_rgba8();
            let written = encoder.encode_frame(Frame::from_parts(picture, 0, 0, delay));
            written.at(path.display())?;
        }
        Ok(())
    })
}
