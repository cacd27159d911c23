//! Whether an input has changed since an output was made from it.

use std::{
    fs, io,
    path::{Path, PathBuf},
    time::Duration,
};

use crate::error::{At, Result, ensure};
use crate::media::{Format, files::list};

/// A checksum of a file's content, or of the pictures in a folder of frames.
pub fn checksum(path: &Path) -> Result<u32> {
    let mut files = if path.is_dir() { list(path)? } else { vec![path.to_owned()] };
    files.retain(|file| file == path || Format::of(file).is_picture());
    let mut sum = crc32c::Crc32cWriter::new(io::sink());
    for file in files {
        let name = file.display();
        // Opening a pipe would wait for ever.
        ensure!(fs::metadata(&file).at(&name)?.is_file(), "{name}: it is not a file");
        fs::File::open(&file).and_then(|mut content| io::copy(&mut content, &mut sum)).at(name)?;
    }
    Ok(sum.crc32c())
}

/// Whether `input`, or a frame in it, was written after `output`. This stands in for the
/// [`checksum`] that the first release did not record.
pub fn is_newer(input: &Path, output: &Path) -> bool {
    // Files that were copied together get about the same time, in any order.
    const MARGIN: Duration = Duration::from_secs(1);
    let time = |path: &Path| fs::metadata(path).and_then(|found| found.modified()).ok();
    let frames = list(input).unwrap_or_default();
    let latest = frames.iter().map(PathBuf::as_path).chain([input]).filter_map(time).max();
    latest > time(output).map(|written| written + MARGIN)
}
