//! Works out which folders of the data are its classes, and refuses where that cannot be known.

use std::collections::{BTreeMap, BTreeSet};

use splashdown_base::options::CLASS_DEPTH;
use splashdown_checkpoint::Key;

use super::sidecars::{PICTURE_FOLDERS, is_caption_folder};
use super::walk::{file_of, folder_of};
use crate::error::{Result, bail, ensure};

/// A summary of each folder's contents, by the folder's path in the data.
#[derive(Default)]
pub struct Folders(BTreeMap<String, Folder>);

#[derive(Default)]
struct Folder {
    /// The number of pictures directly in the folder. `pictures` counts its subfolders too.
    own_pictures: usize,
    pictures: usize,
    /// The name of one picture directly in the folder, for messages.
    example: String,
    /// Whether the folder or a subfolder holds a file of an unknown kind.
    has_others: bool,
    /// Whether the folder is, or holds, the output of a job.
    has_output: bool,
    /// Whether the folder exists on the disk, and not only in a tar file.
    is_on_disk: bool,
}

/// How many folders deep a folder lies. The top is at 0.
fn depth_of(folder: &str) -> usize {
    if folder.is_empty() { 0 } else { folder.split('/').count() }
}

/// The name of the folder at this depth that `folder` is or lies in.
pub fn class_of(folder: &str, depth: usize) -> Option<&str> {
    folder.split('/').nth(depth.checked_sub(1)?).filter(|name| !name.is_empty())
}

impl Folders {
    /// Changes a folder, and each one above it.
    fn change(&mut self, mut name: &str, change: impl Fn(&mut Folder)) {
        loop {
            change(self.0.entry(name.to_owned()).or_default());
            if name.is_empty() {
                return;
            }
            name = folder_of(name);
        }
    }

    pub fn add_folder(&mut self, name: &str) {
        self.change(name, |folder| folder.is_on_disk = true);
    }

    pub fn add_packed_folder(&mut self, name: &str) {
        self.change(name, |_| {});
    }

    pub fn add_output(&mut self, name: &str) {
        self.change(name, |folder| folder.has_output = true);
    }

    pub fn add_other(&mut self, name: &str) {
        // Windows leaves these in a folder that is otherwise empty.
        if !["thumbs.db", "desktop.ini"].contains(&&*file_of(name).to_lowercase()) {
            self.change(folder_of(name), |folder| folder.has_others = true);
        }
    }

    pub fn add_picture(&mut self, folder: &str, name: &str) {
        self.change(folder, |folder| folder.pictures += 1);
        let folder = self.0.get_mut(folder).expect("it was just added");
        folder.own_pictures += 1;
        if folder.example.is_empty() {
            folder.example = name.to_owned();
        }
    }

    fn at(&self, depth: usize) -> impl Iterator<Item = (&str, &Folder)> {
        let all = self.0.iter().map(|(name, folder)| (&**name, folder));
        all.filter(move |(name, _)| depth_of(name) == depth)
    }

    fn with_pictures(&self, depth: usize) -> Vec<(&str, &Folder)> {
        self.at(depth).filter(|(_, folder)| folder.pictures > 0).collect()
    }

    /// The folders without pictures that lie beside one with some, and may therefore be classes.
    fn without_pictures(&self, depth: usize) -> impl Iterator<Item = (&str, &Folder)> {
        let parents: BTreeSet<_> =
            self.with_pictures(depth).into_iter().map(|(name, _)| folder_of(name)).collect();
        self.at(depth).filter(move |(name, folder)| {
            let is_explained = folder.has_output || is_caption_folder(name);
            folder.pictures == 0 && !is_explained && parents.contains(folder_of(name))
        })
    }

    /// The names of the classes at this depth, in natural order. An empty folder is one too, or the
    /// labels of those after it would shift. The `earlier` classes of a job that is resumed stand
    /// if every picture is in one of them.
    pub fn classes(&self, depth: usize, earlier: &[String]) -> Vec<String> {
        let name = |(name, _): (&str, &Folder)| class_of(name, depth).map(Key::from);
        let mut names: BTreeSet<_> =
            self.with_pictures(depth).into_iter().filter_map(name).collect();
        let known: BTreeSet<_> = earlier.iter().map(|name| Key::from(&**name)).collect();
        if !names.is_empty() && names.is_subset(&known) {
            return earlier.to_vec();
        }
        names.extend(self.without_pictures(depth).filter(|it| !it.1.has_others).filter_map(name));
        names.iter().map(Key::to_string).collect()
    }

    /// How deep the class folders lie: where the folders of pictures first branch.
    pub fn class_depth(&self, has_captions: bool) -> Result<usize> {
        let mut depth = 1;
        let mut parent = self.0.get("");
        while let Some(above) = parent {
            let classes = self.with_pictures(depth);
            match classes[..] {
                [(_, only)] if above.own_pictures == 0 => parent = Some(only),
                [] => break,
                // One folder tells no classes apart, so nothing is lost by taking every picture.
                [(_, only)] if has_captions || above.own_pictures >= only.pictures => break,
                _ => return self.check(depth, above, &classes).map(|()| depth),
            }
            depth += 1;
        }
        // All the pictures are of one class, which is named if they lie in a folder.
        let is_named = matches!(self.with_pictures(1)[..], [(_, only)] if only.is_on_disk);
        Ok(usize::from(is_named && depth > 1))
    }

    /// Fails unless these folders, which lie in `parent`, can be nothing but classes.
    fn check(&self, depth: usize, parent: &Folder, classes: &[(&str, &Folder)]) -> Result<()> {
        let as_classes = format!("{} takes", CLASS_DEPTH.with(depth));
        let deeper = CLASS_DEPTH.with(depth + 1);
        let no_classes =
            format!("{} takes every picture, and no folder for a class", CLASS_DEPTH.with(0));
        let first = classes[0].0;
        ensure!(
            parent.own_pictures == 0,
            "{} lies beside folders such as {first}, in no class; move it. Or {as_classes} the \
             folders for classes and skips the pictures beside them, and {no_classes}",
            parent.example
        );
        let names: Vec<_> = classes.iter().map(|(name, _)| *name).collect();
        if let Some(train) = training_split(&names) {
            bail!(
                "its folders seem to be splits, not classes; name one of them, such as {train}. \
                 Or {as_classes} them for classes, {deeper} the folders in them, and \
                 {no_classes}",
            );
        }
        let is_general =
            |name: &&str| PICTURE_FOLDERS[..3].contains(&&*file_of(name).to_lowercase());
        if let Some(name) = names.iter().copied().find(is_general) {
            bail!(
                "{name} does not seem to be a class, but other folders of pictures lie beside it; \
                 name one of them. Or {as_classes} them for classes, and {no_classes}"
            );
        }
        let inner = self.with_pictures(depth + 1);
        ensure!(
            inner.len() <= classes.len() || classes.iter().any(|it| it.1.own_pictures > 0),
            "its folders hold only more folders, so either may be the classes: {as_classes} those \
             such as {first}, {deeper} those such as {}, and {no_classes}",
            inner[0].0
        );
        let last = names.iter().map(|&name| Key::from(name)).max();
        let shifts =
            |(name, folder): &(&str, &Folder)| folder.has_others && Some(Key::from(*name)) < last;
        if let Some((name, _)) = self.without_pictures(depth).find(shifts) {
            bail!(
                "{name} holds files but no pictures, and the labels depend on whether it is a \
                 class; if it is one, empty it. If not, {as_classes} the other folders"
            );
        }
        Ok(())
    }
}

/// The folder to train on, if these are splits. One name proves nothing, since a train is a class too.
fn training_split<'a>(folders: &[&'a str]) -> Option<&'a str> {
    const TRAINING: [&str; 3] = ["train", "training", "trainval"];
    const HELD_OUT: [&str; 8] =
        ["val", "valid", "validation", "test", "testing", "dev", "eval", "evaluation"];
    let named = |words: &[&str]| -> Vec<&'a str> {
        let has_word = |folder: &&str| {
            let name = file_of(folder).to_lowercase();
            name.split(|it: char| !it.is_alphabetic()).any(|word| words.contains(&word))
        };
        folders.iter().copied().filter(has_word).collect()
    };
    let (training, held_out) = (named(&TRAINING), named(&HELD_OUT));
    let splits = training.len() + held_out.len();
    let are_splits = !held_out.is_empty() && splits >= 2 && 2 * splits >= folders.len();
    are_splits.then(|| training.first().unwrap_or(&held_out[0])).copied()
}
