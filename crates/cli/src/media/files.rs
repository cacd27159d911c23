//! What a file's name says that it holds, and the files in a folder.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use splashdown_checkpoint::Key;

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
    /// With ffmpeg's name for the container.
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
    let entries: std::io::Result<Vec<_>> = entries();
    let mut paths = entries.with_context(|| folder.display().to_string())?;
    paths.retain(|path| !name(path).starts_with('.') && name(path) != "__MACOSX");
    paths.sort_by_cached_key(|path| Key::Name(name(path)));
    Ok(paths)
}

/// All that lies in and below a folder, where a subfolder that `is_whole` is not entered.
/// A link that leads back to a folder above it is passed over.
pub fn walk(folder: &Path, is_whole: &dyn Fn(&Path) -> bool) -> Result<Vec<PathBuf>> {
    let (mut found, mut pending) = (Vec::new(), vec![folder.to_owned()]);
    while let Some(path) = pending.pop() {
        if path != folder && (!path.is_dir() || is_whole(&path)) {
            found.push(path);
        } else if !path.ancestors().skip(1).any(|above| is_loop(above, &path, folder)) {
            pending.extend(list(&path)?.into_iter().rev());
        }
    }
    Ok(found)
}

fn is_loop(above: &Path, path: &Path, root: &Path) -> bool {
    above.starts_with(root) && is_same(above, path)
}

pub fn name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// Whether both paths lead to one thing that exists.
pub fn is_same(a: &Path, b: &Path) -> bool {
    a.canonicalize().is_ok_and(|a| b.canonicalize().is_ok_and(|b| a == b))
}

/// An output replaces whatever file has its name, but never one of these.
pub fn refuse_inputs<'a>(output: &Path, inputs: impl IntoIterator<Item = &'a Path>) -> Result<()> {
    let is_input = inputs.into_iter().any(|input| is_same(input, output));
    ensure!(!is_input, "{}: the output would replace an input", output.display());
    Ok(())
}

/// Tells the user of files that were passed over, and `why`.
pub fn note_skipped(paths: &[PathBuf], why: &str) {
    let Some(first) = paths.first() else { return };
    let more =
        if paths.len() > 1 { format!(" and {} more", paths.len() - 1) } else { String::new() };
    crate::terminal::note(format_args!("skipped {}{more}: {why}", first.display()));
}
