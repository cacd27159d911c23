//! What a file's name says that it holds, and the files in a folder.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use splashdown_base::context;
use splashdown_base::text::and_more;

use splashdown_checkpoint::Key;
use walkdir::WalkDir;

use crate::error::{At, Result, ensure};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Npy,
    Safetensors,
    /// ComfyUI's `.latent`.
    Comfy,
    /// Arrays that we read and do not write.
    OtherArrays,
    Png,
    Jpeg,
    /// Pictures that we read and do not write.
    OtherPicture,
    Gif,
    /// A video file, with ffmpeg's name for its container.
    Video(&'static str),
    Folder,
    Unknown,
}

impl Format {
    /// A path with no extension is a folder, unless a file is there.
    pub fn of(path: &Path) -> Self {
        let is_bare = path.extension().is_none() && !path.exists();
        if is_bare || path.is_dir() || path.to_string_lossy().ends_with(std::path::is_separator) {
            return Self::Folder;
        }
        Self::of_extension(path)
    }

    /// What a file of this name holds, whatever is on the disk.
    pub fn of_extension(path: &Path) -> Self {
        match &*path.extension().unwrap_or_default().to_string_lossy().to_lowercase() {
            "npy" => Self::Npy,
            "safetensors" => Self::Safetensors,
            "latent" => Self::Comfy,
            "npz" | "pt" | "pth" => Self::OtherArrays,
            "png" | "apng" => Self::Png,
            "jpg" | "jpeg" | "jfif" => Self::Jpeg,
            "webp" | "bmp" => Self::OtherPicture,
            "gif" => Self::Gif,
            "mp4" | "m4v" => Self::Video("mp4"),
            "mov" => Self::Video("mov"),
            "webm" => Self::Video("webm"),
            "mkv" => Self::Video("matroska"),
            "avi" => Self::Video("avi"),
            _ => Self::Unknown,
        }
    }

    pub fn is_array(self) -> bool {
        matches!(self, Self::Npy | Self::Safetensors | Self::Comfy | Self::OtherArrays)
    }

    pub fn is_picture(self) -> bool {
        matches!(self, Self::Png | Self::Jpeg | Self::OtherPicture)
    }

    pub fn is_moving(self) -> bool {
        matches!(self, Self::Gif | Self::Video(_))
    }
}

/// What a folder holds, but for hidden files, in natural order: `2.png` comes before `10.png`.
pub fn list(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = || fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect();
    let entries: io::Result<Vec<_>> = entries();
    let mut paths = entries.at(folder.display())?;
    paths.retain(|path| !is_hidden(path));
    paths.sort_by_cached_key(|path| Key::Name(name(path)));
    Ok(paths)
}

/// `top` and all that lies below it but is not hidden, in the file system's order, each with whether
/// it is a folder. A folder that `is_whole` is not entered, nor a link back to a folder above it.
pub fn entries(
    top: &Path,
    is_whole: &dyn Fn(&Path) -> bool,
) -> impl Iterator<Item = Result<(PathBuf, bool)>> {
    let is_shown = |entry: &walkdir::DirEntry| entry.depth() == 0 || !is_hidden(entry.path());
    let mut entries = WalkDir::new(top).follow_links(true).into_iter().filter_entry(is_shown);
    std::iter::from_fn(move || {
        loop {
            match entries.next()? {
                Ok(entry) => {
                    let is_folder = entry.file_type().is_dir();
                    if is_folder && entry.depth() > 0 && is_whole(entry.path()) {
                        entries.skip_current_dir();
                    }
                    return Some(Ok((entry.into_path(), is_folder)));
                }
                Err(error) if error.loop_ancestor().is_some() => {}
                // A broken link is listed like a file, so that the job reports it and goes on.
                Err(error) => match error.path().filter(|path| path.is_symlink() && !path.exists())
                {
                    Some(link) if is_hidden(link) => {}
                    Some(link) => return Some(Ok((link.to_owned(), false))),
                    None => return Some(Err(io::Error::from(error).into())),
                },
            }
        }
    })
}

/// The files below `folder`, and the subfolders that `is_whole` accepts, in natural order.
pub fn walk(folder: &Path, is_whole: &dyn Fn(&Path) -> bool) -> Result<Vec<PathBuf>> {
    let mut found = entries(folder, is_whole).skip(1).collect::<Result<Vec<_>>>()?;
    found.retain(|(path, is_folder)| !is_folder || is_whole(path));
    found.sort_by_cached_key(|(path, _)| natural_order(path));
    Ok(found.into_iter().map(|(path, _)| path).collect())
}

pub fn natural_order(path: &Path) -> Vec<Key> {
    path.iter().map(|part| Key::Name(part.to_string_lossy().into_owned())).collect()
}

pub fn is_hidden(path: &Path) -> bool {
    name(path).starts_with('.') || name(path) == "__MACOSX"
}

pub fn name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// Whether both paths resolve to the same existing file or folder.
pub fn is_same(a: &Path, b: &Path) -> bool {
    a.canonicalize().is_ok_and(|a| b.canonicalize().is_ok_and(|b| a == b))
}

/// Fails if writing `output` would replace one of the `inputs`, which not even `--force` may do.
pub fn refuse_inputs<'a>(output: &Path, inputs: impl IntoIterator<Item = &'a Path>) -> Result<()> {
    let Ok(real) = output.canonicalize() else { return Ok(()) };
    let is_inside = |input: &Path| input.canonicalize().is_ok_and(|input| input.starts_with(&real));
    let is_input = inputs.into_iter().any(is_inside);
    ensure!(!is_input, "{}: the output would replace an input", output.display());
    Ok(())
}

/// As [`refuse_inputs`], for pixels, which may be the frames in a folder.
pub fn refuse_pixels(output: &Path, pixels: &Path) -> Result<()> {
    let frames = if pixels.is_dir() { list(pixels)? } else { Vec::new() };
    let frames = frames.iter().filter(|path| Format::of(path).is_picture());
    refuse_inputs(output, frames.map(PathBuf::as_path).chain([pixels]))
}

/// Tells the user of files that were passed over, and `why`.
pub fn note_skipped(paths: &[PathBuf], why: &str) {
    let Some(first) = paths.first() else { return };
    let more = and_more(paths.len() - 1);
    context::note(format!("skipped {}{more}: {why}", first.display()));
}
