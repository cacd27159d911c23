//! Pixels in any of their forms: a picture, a video, a folder of frames or an array.

use std::{
    fs::{self, File},
    io::{BufWriter, Write},
    path::Path,
};

use splashdown_storage::staging::StagedFile;
use walkdir::WalkDir;

use super::arrays::{self, InputSpec};
use super::{Format, PictureStream, Stream, ffmpeg, files, grid::Grid, numbers, pictures};
use crate::error::{At, Result, bail, ensure};
use crate::output;

/// The frame rate of a clip whose source gives none. Wan generates at this rate.
const USUAL_RATE: f64 = 16.0;

/// Opens pixels of any form. When this returns, the number of frames is known and the first is sound.
pub fn read(path: &Path, spec: InputSpec) -> Result<Stream<'static>> {
    let format = Format::of(path);
    let name = path.display();
    if format.is_array() {
        let file = arrays::open(path)?;
        let read = || -> Result<_> {
            let leaf = arrays::choose(&file, &["pixels", "images"])?;
            let stream = arrays::frames(leaf, spec)?;
            let levels = arrays::survey(leaf, spec.what)?;
            // A UNet's noisy pictures may be on any scale.
            if spec.what == "pixels" {
                levels.check_pixels()?;
            }
            Ok(stream)
        };
        return read().at(&name);
    }
    numbers::check_channels(spec.channels)?;
    Ok(read_pictures(path)?.into_frames(spec.channels))
}

/// As [`read`], for any form but an array.
pub fn read_pictures(path: &Path) -> Result<PictureStream> {
    fs::metadata(path).at(path.display())?;
    match Format::of(path) {
        Format::Folder => read_frames(path),
        Format::Video(_) => ffmpeg::read(path),
        _ => read_picture(path),
    }
}

fn read_picture(path: &Path) -> Result<PictureStream> {
    let mut count = 0;
    let mut seconds = 0.0;
    let mut size = (0, 0);
    let animation = || pictures::animation(path).map(|frames| frames.into_iter().flatten());
    for frame in animation()? {
        let frame = frame.at(path.display())?;
        seconds += std::time::Duration::from(frame.delay()).as_secs_f64();
        count += 1;
        size = frame.buffer().dimensions();
    }
    if count <= 1 {
        let picture = pictures::read(path)?;
        let size = (picture.width(), picture.height());
        let pictures = Box::new([Ok(picture)].into_iter());
        return Ok(PictureStream { frames: None, size, rate: None, pictures });
    }
    let pictures = Box::new(animation()?.map(|frame| Ok(frame?.into_buffer().into())));
    let rate = (seconds > 0.0).then(|| count as f64 / seconds);
    Ok(PictureStream { frames: Some(count), size, rate, pictures })
}

/// Every frame is decoded once beforehand, so that a bad one wastes none of a model's work.
fn read_frames(folder: &Path) -> Result<PictureStream> {
    let (frames, others): (Vec<_>, Vec<_>) =
        files::list(folder)?.into_iter().partition(|path| Format::of(path).is_picture());
    ensure!(!frames.is_empty(), "{}: it holds no pictures", folder.display());
    files::note_skipped(&others, "not a still picture");
    let size = |path: &Path| pictures::read(path).map(|found| (found.width(), found.height()));
    let (width, height) = size(&frames[0])?;
    for path in &frames[1..] {
        let (across, down) = size(path)?;
        if (across, down) != (width, height) {
            let path = path.display();
            let first = files::name(&frames[0]);
            bail!("{path}: it is {across}x{down}, but {first} is {width}x{height}");
        }
    }
    Ok(PictureStream {
        frames: Some(frames.len()),
        size: (width, height),
        rate: None,
        pictures: Box::new(frames.into_iter().map(|path| pictures::read(&path))),
    })
}

/// Writes whatever the name calls for. Several pictures in one PNG or JPEG make a grid of
/// `columns`. A name that cannot be written fails before the first frame is asked for.
pub fn write(stream: Stream, path: &Path, columns: Option<usize>, replace: bool) -> Result<()> {
    let format = Format::of(path);
    let extent = stream.extent;
    let name = path.display();
    if format != Format::Npy {
        numbers::check_channels(extent.channels)?;
    }
    let several_clips = extent.batch > 1 && extent.length() > 1;
    ensure!(!(format.is_moving() && several_clips), "{name}: write {extent} to a folder or .npy");
    let rate = stream.rate.unwrap_or(USUAL_RATE);
    match format {
        Format::Npy => {
            let file = StagedFile::create(path, replace)?;
            arrays::write_npy(stream, &file)?;
            Ok(file.commit()?)
        }
        Format::Png | Format::Jpeg => {
            let grid = Grid::plan(extent, columns, format).at(&name)?;
            output::fill_file(path, replace, |out| {
                let written = pictures::encode(&grid.draw(stream)?, format, out);
                written.at(&name)
            })
        }
        Format::Gif => pictures::write_gif(stream, path, rate, replace),
        Format::Video(container) if container != "avi" => {
            ffmpeg::write(stream, path, container, rate, replace)
        }
        Format::Folder => write_frames(stream, path, replace),
        _ => bail!("{name}: pixels are written to .png, .jpg, .gif, .mp4, .webm, .npy or a folder"),
    }
}

/// Writes `00000.png` and so on, in a subfolder for each clip if there are several. With `replace`,
/// the folder may hold older frames, which go only once all the new ones are written.
pub fn write_frames(mut stream: Stream, folder: &Path, replace: bool) -> Result<()> {
    let extent = stream.extent;
    numbers::check_channels(extent.channels)?;
    let check_old = if replace { check_only_frames } else { output::check_free };
    output::fill_folder(folder, check_old, |staged| {
        for index in 0..extent.total() {
            let path = staged.join(match (extent.batch, extent.length()) {
                (2.., length @ 2..) => format!("{:05}/{:05}.png", index / length, index % length),
                _ => format!("{index:05}.png"),
            });
            let picture = numbers::from_frame(&stream.frame()?)?;
            let write = || -> Result<()> {
                fs::create_dir_all(path.parent().expect("it lies in the folder"))?;
                let mut out = BufWriter::new(File::create(&path)?);
                pictures::encode(&picture, Format::Png, &mut out)?;
                Ok(out.flush()?)
            };
            write().at(folder.display())?;
        }
        Ok(())
    })
}

/// Fails if the folder holds anything that [`write_frames`] did not write, hidden or not.
fn check_only_frames(folder: &Path) -> Result<()> {
    let is_number = |name: &str| name.len() >= 5 && name.bytes().all(|byte| byte.is_ascii_digit());
    for entry in WalkDir::new(folder).min_depth(1) {
        let entry = entry.map_err(std::io::Error::from)?;
        let name = files::name(entry.path());
        let kind = entry.file_type();
        let is_clip = kind.is_dir() && is_number(&name);
        let is_frame = kind.is_file() && name.strip_suffix(".png").is_some_and(is_number);
        // macOS leaves this file in any folder that was looked at.
        let is_ours = is_clip || is_frame || name == ".DS_Store";
        ensure!(
            is_ours,
            "{}: it is not a frame, so its folder is not replaced",
            entry.path().display()
        );
    }
    Ok(())
}
