//! Finds the pictures and videos of the data, in folders and in WebDataset's tar files.

use std::{
    fs::{self, File, Metadata},
    io::{self, BufReader, Read},
    path::Path,
    time::UNIX_EPOCH,
};

use crc32c::crc32c_append;
use walkdir::WalkDir;

use super::source::{Place, Source};
use crate::error::{At, CUT_OFF, Result, ensure, invalid};
use crate::media::{Format, files, pictures};

/// What a caption's name ends in, after that of its picture with or without the extension.
const CAPTIONS: [&str; 3] = ["txt", "TXT", "caption"];
/// Pictures that cannot be decoded here. They are reported, since passing over them would lose data.
const OTHER_PICTURES: [&str; 11] =
    ["tif", "tiff", "heic", "heif", "avif", "jxl", "jp2", "ppm", "pgm", "exr", "tga"];
/// More classes than any data set has. A larger label is probably something else, such as an ID.
pub const MOST_CLASSES: usize = 100_000;

pub enum Found {
    Source(Box<Source>),
    /// A file that is neither data nor a caption.
    Stray(String),
}

/// Calls `visit` with all that lies in or below `data`, in the file system's order and so with
/// nothing held in memory. Names start from `root`, and the folder `output` is left out.
pub fn walk(
    root: &Path,
    data: &Path,
    output: &Path,
    mut visit: impl FnMut(Found) -> Result<()>,
) -> Result<()> {
    let is_wanted = |entry: &walkdir::DirEntry| {
        let is_output = || entry.file_type().is_dir() && files::is_same(entry.path(), output);
        entry.depth() == 0 || !(files::is_hidden(entry.path()) || is_output())
    };
    for entry in WalkDir::new(data).follow_links(true).into_iter().filter_entry(is_wanted) {
        let path = match entry {
            Ok(entry) if entry.file_type().is_dir() => continue,
            Ok(entry) => entry.into_path(),
            Err(error) if error.loop_ancestor().is_some() => continue,
            // A broken link is listed like a file, so that the job reports it and goes on.
            Err(error) => match error.path().filter(|path| path.is_symlink() && !path.exists()) {
                Some(link) if files::is_hidden(link) => continue,
                Some(link) => link.to_owned(),
                None => return Err(invalid!("{error}")),
            },
        };
        let inside = path.strip_prefix(root).expect("it was found there");
        let name = inside.to_string_lossy().replace(std::path::MAIN_SEPARATOR, "/");
        let lower = name.to_lowercase();
        if lower.ends_with(".tar") {
            if let Err(cause) = walk_tar(&path, &name, &mut visit)? {
                visit(Found::Source(faulty(name, cause).into()))?;
            }
        } else if lower.ends_with(".tar.gz") || lower.ends_with(".tgz") {
            visit(Found::Source(
                faulty(name, "a compressed tar file must be unpacked to .tar").into(),
            ))?;
        } else if is_media(&name) {
            let source = match inside.to_str() {
                Some(_) => of_file(root, name),
                None => faulty(name, "its name is not UTF-8"),
            };
            visit(Found::Source(source.into()))?;
        } else if !CAPTIONS.contains(&&*extension(&name)) {
            visit(Found::Stray(name))?;
        }
    }
    Ok(())
}

fn extension(name: &str) -> String {
    name.rsplit_once('.').map_or("", |(_, extension)| extension).to_lowercase()
}

fn is_media(name: &str) -> bool {
    let format = Format::of_extension(Path::new(name));
    format.is_picture() || format.is_moving() || OTHER_PICTURES.contains(&&*extension(name))
}

fn faulty(name: String, cause: impl ToString) -> Source {
    Source { name, fault: Some(cause.to_string()), ..Source::default() }
}

fn stamped(stamp: u32, file: &Metadata) -> u32 {
    let age = file.modified().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    // Machines that share a disk may not agree on a date's fraction of a second.
    let words = [file.len(), age.unwrap_or_default().as_secs()].map(u64::to_le_bytes);
    crc32c_append(stamp, words.as_flattened())
}

fn of_file(root: &Path, name: String) -> Source {
    let whole = |file: String| Place { file, range: None };
    let stem = name.rsplit_once('.').map_or(&*name, |(stem, _)| stem);
    let captions = [stem, &name].into_iter().flat_map(|at| CAPTIONS.map(|it| format!("{at}.{it}")));
    let caption =
        captions.into_iter().find_map(|file| Some((fs::metadata(root.join(&file)).ok()?, file)));
    let own = fs::metadata(root.join(&name));
    let stamp = own.iter().chain(caption.iter().map(|(file, _)| file)).fold(0, stamped);
    let (media, caption) = (whole(name.clone()), caption.map(|(_, file)| whole(file)));
    Source { name, media, caption, stamp, ..Source::default() }
}

/// Visits each sample of a tar file, which is a run of members whose names agree up to the first
/// dot. The outer error is the visitor's, and the inner one is the file's.
fn walk_tar(
    path: &Path,
    file: &str,
    visit: &mut impl FnMut(Found) -> Result<()>,
) -> Result<Result<()>> {
    let mut visited = Ok(());
    let read = samples_of_tar(path, file, &mut |mut sample| {
        if sample.media.range.is_none() {
            sample.fault =
                Some(format!("the sample has no video and no {} picture", pictures::FORMATS));
        }
        visited = visit(Found::Source(sample.into()));
        visited.is_ok()
    });
    visited.map(|()| read)
}

/// Stops early if `take` answers false.
fn samples_of_tar(path: &Path, file: &str, take: &mut dyn FnMut(Source) -> bool) -> Result<()> {
    const BLOCK_BYTES: u64 = 512;
    let found = fs::metadata(path)?;
    ensure!(found.is_file(), "it is not a plain file");
    let mut archive = tar::Archive::new(BufReader::new(File::open(path)?));
    let (mut current, mut end): (Option<(String, Source)>, _) = (None, 0);
    for member in archive.entries_with_seek()? {
        let member = member.at("it is cut off, or no tar file")?;
        let name = String::from_utf8_lossy(&member.path_bytes()).into_owned();
        let (name, start) = (name.trim_start_matches("./"), member.raw_file_position());
        end = start.saturating_add(member.size());
        ensure!(end <= found.len(), "{CUT_OFF}");
        let is_hidden = Path::new(name).iter().any(|part| files::is_hidden(Path::new(part)));
        let base = name.rfind('/').map_or(0, |slash| slash + 1);
        let Some(dot) =
            name[base..].find('.').filter(|_| !is_hidden && !member.header().entry_type().is_dir())
        else {
            continue;
        };
        let key = &name[..base + dot];
        if let Some((_, whole)) = current.take_if(|(last, _)| last != key)
            && !take(whole)
        {
            return Ok(());
        }
        let begin = || Source {
            name: format!("{file}/{key}"),
            stamp: stamped(0, &found),
            ..Source::default()
        };
        let (_, sample) = current.get_or_insert_with(|| (key.to_owned(), begin()));
        let place = Place { file: file.to_owned(), range: Some(start..end) };
        match &*extension(name) {
            "txt" | "caption" => sample.caption = Some(place),
            "json" => sample.about = Some(place),
            "cls" => {
                let text = io::read_to_string(member.take(64)).unwrap_or_default();
                sample.label = text.trim().parse().ok().filter(|&label| label < MOST_CLASSES);
                if sample.label.is_none() {
                    sample.fault =
                        Some(format!("its class {text:?} is not a number below {MOST_CLASSES}"));
                }
            }
            _ if is_media(name) && sample.media.range.is_none() => {
                (sample.name, sample.media) = (format!("{file}/{name}"), place);
            }
            _ => {}
        }
    }
    // Only the empty block at the end shows that no member was lost after the last one here.
    ensure!(found.len() >= end.next_multiple_of(BLOCK_BYTES) + BLOCK_BYTES, "{CUT_OFF}");
    if let Some((_, last)) = current {
        take(last);
    }
    Ok(())
}
