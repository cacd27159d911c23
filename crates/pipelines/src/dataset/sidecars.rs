//! Finds the caption, the class and the JSON of a picture, in the files around it.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    fs,
    path::Path,
};

use splashdown_base::text;

use super::MAX_CLASSES;
use super::metadata::{Metadata, Table};
use super::source::{Place, Source, stamped};
use super::walk::{extension, file_of, folder_of, joined, stem};
use crate::error::{Result, bail, invalid};

/// The names of a folder that holds the captions of the pictures beside it.
const CAPTION_FOLDERS: [&str; 6] = ["captions", "caption", "texts", "text", "txt", "prompts"];
/// The names of a folder that holds pictures of any class.
pub const PICTURE_FOLDERS: [&str; 8] =
    ["images", "imgs", "img", "image", "pictures", "photos", "videos", "clips"];
/// At most this many unused files are tracked, which bounds the memory.
const MAX_UNUSED_TRACKED: usize = 10_000;

/// The kind of a file that is named after a picture, with or without the picture's extension.
#[derive(Clone, Copy, PartialEq)]
pub enum Sidecar {
    Caption,
    Label,
    About,
}

impl Sidecar {
    pub fn of(name: &str) -> Option<Self> {
        match &*extension(name) {
            "txt" | "caption" => Some(Self::Caption),
            "cls" => Some(Self::Label),
            "json" => Some(Self::About),
            _ => None,
        }
    }
}

pub fn parse_label(bytes: &[u8]) -> Result<usize> {
    let text = text::decode(bytes).map_err(|why| invalid!("its class: {why}"))?;
    let label = text.trim().parse().ok().filter(|&label| label < MAX_CLASSES);
    label.ok_or_else(|| invalid!("its class {text:?} is not a number below {MAX_CLASSES}"))
}

pub fn is_caption_folder(folder: &str) -> bool {
    CAPTION_FOLDERS.contains(&&*file_of(folder).to_lowercase())
}

/// The files other than pictures that the walk found, so that only kinds that exist are looked up.
#[derive(Default)]
pub struct Sidecars {
    /// The sidecars' extensions with their dots, as they are spelt. `.txt` is the last.
    endings: BTreeSet<String>,
    /// The folder of captions in each folder that has one.
    caption_folders: HashMap<String, String>,
    /// Sidecars and tables that no picture has taken yet.
    unused: BTreeSet<String>,
    /// The [`lowercase_file_name`] of each unused caption file, without its extension.
    caption_names: HashSet<String>,
    /// For some of those names, a picture of that name which has no caption.
    uncaptioned: HashMap<String, String>,
    pub metadata: Metadata,
}

impl Sidecars {
    pub fn see_folder(&mut self, folder: &str) {
        if is_caption_folder(folder) {
            self.caption_folders.insert(folder_of(folder).to_owned(), folder.to_owned());
        }
    }

    /// Records a file, and returns whether it may be a sidecar or a table.
    pub fn see_file(&mut self, root: &Path, name: &str) -> Result<bool> {
        if self.metadata.read(root, name)? {
            return Ok(true);
        }
        let kind = Sidecar::of(name);
        self.endings.extend(kind.map(|_| name[stem(name).len()..].to_owned()));
        let is_tracked =
            (kind.is_some() || Table::may_be(name)) && self.unused.len() < MAX_UNUSED_TRACKED;
        if is_tracked {
            self.unused.insert(name.to_owned());
            self.caption_names
                .extend((kind == Some(Sidecar::Caption)).then(|| lowercase_file_name(stem(name))));
        }
        Ok(is_tracked || kind.is_some())
    }

    pub fn has(&self, kind: Sidecar) -> bool {
        self.endings.iter().any(|ending| Sidecar::of(ending) == Some(kind))
    }

    /// Sets the sidecars, the metadata row and the stamp of a source that is not in a tar file.
    pub fn attach(&mut self, root: &Path, source: &mut Source) {
        let mut stamp = fs::metadata(root.join(&source.name)).iter().fold(0, stamped);
        let names = self.names_of_captions(&source.name);
        let mut find = |kind, names: &[String]| {
            let endings = || self.endings.iter().rev().filter(|it| Sidecar::of(it) == Some(kind));
            let bases = names.iter().flat_map(|name| [name, stem(name)]);
            let mut files = bases.flat_map(|base| endings().map(move |it| format!("{base}{it}")));
            // A link that leads nowhere is taken too, so that its picture is reported.
            let file = files.find(|file| root.join(file).symlink_metadata().is_ok())?;
            stamp = fs::metadata(root.join(&file)).iter().fold(stamp, stamped);
            self.unused.remove(&file);
            Some(Place { file, range: None })
        };
        source.caption = find(Sidecar::Caption, &names);
        source.about = find(Sidecar::About, &names[..1]);
        if let Some(place) = find(Sidecar::Label, &names[..1]) {
            source.set_label(place.read(root, 64).and_then(|bytes| parse_label(&bytes)));
        }
        source.stamp = stamp;
        self.metadata.attach(source);

        if !source.has_caption() {
            for name in [&source.name, stem(&source.name)].map(lowercase_file_name) {
                if self.caption_names.contains(&name) {
                    self.uncaptioned.insert(name, source.name.clone());
                }
            }
        }
    }

    /// The picture's name, and then its name in each folder of captions that mirrors one above it.
    fn names_of_captions(&self, name: &str) -> Vec<String> {
        let mut names = vec![name.to_owned()];
        let mut folder = name;
        while !folder.is_empty() {
            folder = folder_of(folder);
            let Some(captions) = self.caption_folders.get(folder) else { continue };
            let inside = name[folder.len()..].trim_start_matches('/');
            names.push(joined(captions, inside));
            if let Some((top, rest)) = inside.split_once('/')
                && PICTURE_FOLDERS.contains(&&*top.to_lowercase())
            {
                names.push(joined(captions, rest));
            }
        }
        names
    }

    pub fn unused(&self) -> impl Iterator<Item = &str> {
        self.unused.iter().map(String::as_str)
    }

    /// Fails if a caption file that no picture took has the name of a picture without a caption.
    pub fn check_captions(&self) -> Result<()> {
        for file in self.unused().filter(|file| Sidecar::of(file) == Some(Sidecar::Caption)) {
            if let Some(picture) = self.uncaptioned.get(&lowercase_file_name(stem(file))) {
                bail!(
                    "{file} may be the caption of {picture}, but lies elsewhere or is spelt \
                     otherwise; put the captions beside their pictures, or move them out of the data"
                );
            }
        }
        Ok(())
    }
}

fn lowercase_file_name(name: &str) -> String {
    file_of(name).to_lowercase()
}
