//! Pixels in any of their forms: a picture, a video, a folder of frames or an array.

use std::{
    fs::{self, File},
    io::{BufWriter, Write},
    path::Path,
};

use anyhow::{Context, Result, bail, ensure};
use splashdown_checkpoint::internal::StagedFile;

use super::arrays::{self, Wanted};
use super::{Extent, Format, Stream, ffmpeg, files, grid::Grid, pictures};
use crate::{output, terminal};

/// Frames a second where nothing says: Wan's.
const USUAL_RATE: f64 = 16.0;
/// Pixels may stray outside [-1, 1], but this far they are on another scale.
const FAR_OUTSIDE: f64 = 8.0;

/// The number of frames is known, and the first one is sound, by the time this returns.
pub fn read(path: &Path, wanted: Wanted) -> Result<Stream<'static>> {
    let (format, name) = (Format::of(path), path.display());
    if format.is_array() {
        let file = arrays::open(path)?;
        let read = || {
            let leaf = arrays::choose(&file, &["pixels", "images"])?;
            let stream = arrays::frames(leaf, wanted)?;
            let largest = arrays::survey(leaf, wanted.what)?;
            if largest > FAR_OUTSIDE {
                terminal::warn(format_args!("{name}: pixels lie in [-1, 1], not up to {largest}"));
            }
            anyhow::Ok(stream)
        };
        return read().with_context(|| name.to_string());
    }
    fs::metadata(path).with_context(|| name.to_string())?;
    pictures::check_channels(wanted.channels)?;
    match format {
        Format::Folder => read_frames(path, wanted.channels),
        Format::Video(_) => ffmpeg::read(path, wanted.channels),
        _ => read_picture(path, wanted.channels),
    }
}

fn read_picture(path: &Path, channels: usize) -> Result<Stream<'static>> {
    let (mut count, mut seconds, mut size) = (0, 0.0, (0, 0));
    for frame in pictures::animation(path)?.into_iter().flatten() {
        let frame = frame.map_err(|error| pictures::in_file(error.into(), path))?;
        seconds += std::time::Duration::from(frame.delay()).as_secs_f64();
        (count, size) = (count + 1, frame.buffer().dimensions());
    }
    if count <= 1 {
        let frame = pictures::to_frame(pictures::read(path)?, channels)?;
        return Ok(Stream::new(Extent::pictures(frame.shape()), [Ok(frame)].into_iter()));
    }
    let (width, height) = (size.0 as usize, size.1 as usize);
    let frames = pictures::animation(path)?.into_iter().flatten();
    let frames = frames.map(move |frame| pictures::to_frame(frame?.into_buffer().into(), channels));
    let extent = Extent { batch: 1, frames: Some(count), channels, height, width };
    Ok(Stream::new(extent, frames).at_rate((seconds > 0.0).then(|| count as f64 / seconds)))
}

/// Every frame is decoded once beforehand, so that a bad one wastes none of a model's work.
fn read_frames(folder: &Path, channels: usize) -> Result<Stream<'static>> {
    let (frames, others): (Vec<_>, Vec<_>) =
        files::list(folder)?.into_iter().partition(|path| Format::of(path).is_picture());
    ensure!(!frames.is_empty(), "{}: it holds no pictures", folder.display());
    files::note_skipped(&others, "not a still picture");
    let size = |path: &Path| pictures::read(path).map(|found| (found.width(), found.height()));
    let (width, height) = size(&frames[0])?;
    for path in &frames[1..] {
        let (across, down) = size(path)?;
        if (across, down) != (width, height) {
            let (path, first) = (path.display(), files::name(&frames[0]));
            bail!("{path}: it is {across}x{down}, but {first} is {width}x{height}");
        }
    }
    let (width, height) = (width as usize, height as usize);
    let extent = Extent { batch: 1, frames: Some(frames.len()), channels, height, width };
    let read = move |path: std::path::PathBuf| pictures::to_frame(pictures::read(&path)?, channels);
    Ok(Stream::new(extent, frames.into_iter().map(read)))
}

/// Writes whatever the name calls for. Several pictures in one PNG or JPEG make a grid of
/// `columns`. A name that cannot be written fails before the first frame is asked for.
pub fn write(stream: Stream, path: &Path, columns: Option<usize>) -> Result<()> {
    let (format, extent, name) = (Format::of(path), stream.extent, path.display());
    if format != Format::Npy {
        pictures::check_channels(extent.channels)?;
    }
    let several_clips = extent.batch > 1 && extent.length() > 1;
    ensure!(!(format.is_moving() && several_clips), "{name}: write {extent} to a folder or .npy");
    let rate = stream.rate.unwrap_or(USUAL_RATE);
    match format {
        Format::Npy => {
            let file = StagedFile::create(path, true)?;
            arrays::write_npy(stream, &file, "")?;
            Ok(file.commit()?)
        }
        Format::Png | Format::Jpeg => {
            let grid = Grid::plan(extent, columns, format).with_context(|| name.to_string())?;
            output::fill_file(path, |out| {
                let written = pictures::encode(&grid.draw(stream)?, format, out);
                written.map_err(|error| pictures::in_file(error, path))
            })
        }
        Format::Gif => pictures::write_gif(stream, path, rate),
        Format::Video(container) if container != "avi" => {
            ffmpeg::write(stream, path, container, rate)
        }
        Format::Folder => write_frames(stream, path),
        _ => bail!("{name}: pixels are written to .png, .jpg, .gif, .mp4, .webm, .npy or a folder"),
    }
}

/// As `00000.png` and so on, in a subfolder for each clip if there are several.
pub fn write_frames(mut stream: Stream, folder: &Path) -> Result<()> {
    let extent = stream.extent;
    pictures::check_channels(extent.channels)?;
    output::fill_folder(folder, |staged| {
        for index in 0..extent.total() {
            let path = staged.join(match (extent.batch, extent.length()) {
                (2.., length @ 2..) => format!("{:05}/{:05}.png", index / length, index % length),
                _ => format!("{index:05}.png"),
            });
            let picture = pictures::from_frame(&stream.frame()?)?;
            let write = || {
                fs::create_dir_all(path.parent().expect("it lies in the folder"))?;
                let mut out = BufWriter::new(File::create(&path)?);
                pictures::encode(&picture, Format::Png, &mut out)?;
                Ok(out.flush()?)
            };
            write().map_err(|error| pictures::in_file(error, folder))?;
        }
        Ok(())
    })
}

/// Removes what [`write_frames`] wrote, unless the folder holds anything else.
pub fn remove_frames(folder: &Path) -> Result<()> {
    let is_number = |name: &str| name.len() >= 5 && name.bytes().all(|byte| byte.is_ascii_digit());
    let is_frame = |path: &Path| files::name(path).strip_suffix(".png").is_some_and(is_number);
    let is_other_folder = |path: &Path| !is_number(&files::name(path));
    if let Some(other) = files::walk(folder, &is_other_folder)?.iter().find(|at| !is_frame(at)) {
        bail!("{}: it is not a frame, so its folder is not replaced", other.display());
    }
    fs::remove_dir_all(folder).with_context(|| format!("cannot remove {}", folder.display()))
}
