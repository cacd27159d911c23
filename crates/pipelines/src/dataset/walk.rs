//! Goes through the data's folders, and tells what each file is.

use std::path::Path;

use super::archive;
use super::source::{Place, Source};
use crate::error::Result;
use crate::lock;
use crate::media::{Format, files, pictures};
use crate::shards::manifest::Skipped;

/// Pictures that cannot be decoded here. They are reported, since passing over them would lose data.
const OTHER_PICTURES: [&str; 11] =
    ["tif", "tiff", "heic", "heif", "avif", "jxl", "jp2", "ppm", "pgm", "exr", "tga"];
/// More formats that cannot be decoded. These get no sample number, since that would renumber the
/// samples of a data set that is resumed.
const OTHER_MEDIA: [&str; 18] = [
    "dng", "cr2", "cr3", "nef", "arw", "psd", "svg", "dcm", "pbm", "pnm", "hdr", "qoi", "mpg",
    "mpeg", "wmv", "flv", "3gp", "ogv",
];

/// What a job can use of the data.
#[derive(Clone, Copy, PartialEq)]
pub enum Wanted {
    /// Picture files and their classes.
    Pictures,
    /// Also videos, captions and tar files.
    Everything,
}

/// One thing in the data. Names have `/` between their parts.
pub enum Found {
    /// A source, and the folder that it lies in. A tar file counts as unpacked where it lies.
    Source(Box<Source>, String),
    /// A picture or a video that cannot be a sample.
    LeftOut(Skipped),
    Folder(String),
    /// A folder in a tar file.
    PackedFolder(String),
    /// The folder of a run or of a data set, whose pictures and tar files are not data.
    Output(String),
    Other(String),
}

/// Calls `visit` with all that lies in or below `data`, in the file system's order and so with
/// nothing held in memory. Names start from `root`.
pub fn walk(
    root: &Path,
    data: &Path,
    wanted: Wanted,
    visit: &mut dyn FnMut(Found) -> Result<()>,
) -> Result<()> {
    let is_output = |folder: &Path| folder != data && folder.join(lock::FILE).exists();
    for entry in files::entries(data, &is_output) {
        let (path, is_folder) = entry?;
        let inside = path.strip_prefix(root).expect("it was found there");
        let name = inside.to_string_lossy().replace(std::path::MAIN_SEPARATOR, "/");
        let ending = extension(&name);
        let source = |source: Source| Found::Source(source.into(), folder_of(&name).to_owned());
        let is_video = matches!(Format::of_extension(&path), Format::Video(_));
        let is_tar = ending == "tar";
        let is_compressed = ending == "tgz" || name.to_lowercase().ends_with(".tar.gz");
        if is_folder {
            visit(if is_output(&path) { Found::Output(name) } else { Found::Folder(name) })?;
        } else if wanted == Wanted::Pictures && (is_video || is_tar || is_compressed) {
            visit(left_out(name, "only `dataset` takes videos and tar files"))?;
        } else if is_tar {
            let (members, fault) = archive::members(&path);
            archive::samples(&name, members).into_iter().try_for_each(&mut *visit)?;
            if let Some(fault) = fault {
                visit(source(Source::faulty(name.clone(), fault)))?;
            }
        } else if is_compressed {
            let cause = "a compressed tar file must be unpacked to .tar";
            visit(source(Source::faulty(name.clone(), cause)))?;
        } else if OTHER_MEDIA.contains(&&*ending) {
            visit(left_out(name, &format!("a .{ending} file cannot be decoded; convert it")))?;
        } else if is_media(&name) || has_pictures_content(&path, &name) {
            let mut found = Source::of(Place { file: name.clone(), range: None }, name.clone());
            found.fault = inside.to_str().is_none().then(|| "its name is not UTF-8".to_owned());
            visit(source(found))?;
        } else if path.extension().is_none() && !path.exists() {
            // The broken link may have been a class folder, so it keeps its label.
            visit(Found::Folder(name.clone()))?;
            visit(left_out(name, "it is a link that leads nowhere"))?;
        } else {
            visit(Found::Other(name))?;
        }
    }
    Ok(())
}

pub fn left_out(source: String, cause: &str) -> Found {
    Found::LeftOut(Skipped { source, cause: cause.to_owned() })
}

/// The folder of a name, which is empty at the top.
pub fn folder_of(name: &str) -> &str {
    name.rsplit_once('/').map_or("", |(folder, _)| folder)
}

pub fn file_of(name: &str) -> &str {
    name.rsplit_once('/').map_or(name, |(_, file)| file)
}

pub fn joined(folder: &str, name: &str) -> String {
    if folder.is_empty() { name.to_owned() } else { format!("{folder}/{name}") }
}

pub fn stem(name: &str) -> &str {
    name.rfind('.').filter(|&dot| !name[dot..].contains('/')).map_or(name, |dot| &name[..dot])
}

/// The last extension, in lower case.
pub fn extension(name: &str) -> String {
    name[stem(name).len()..].trim_start_matches('.').to_lowercase()
}

pub fn is_media(name: &str) -> bool {
    let format = Format::of_extension(Path::new(name));
    format.is_picture() || format.is_moving() || OTHER_PICTURES.contains(&&*extension(name))
}

/// Pictures from the web often have no extension, or one such as `.jpg_large`.
fn has_pictures_content(path: &Path, name: &str) -> bool {
    super::sidecars::Sidecar::of(name).is_none() && path.is_file() && pictures::header(path).is_ok()
}
