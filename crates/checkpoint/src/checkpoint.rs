//! A tree of leaves, whatever its format.

use std::{fmt, sync::Arc};

use splashdown_array::Tree;
use splashdown_base::model_files::CONFIG_FILE;
use splashdown_formats::beside::files_beside;
use splashdown_formats::extras::ASSETS;
use splashdown_formats::names::SAVE_METADATA;
use splashdown_formats::{Origin, UnmatchedOption};
use splashdown_storage::{Blob, Folder, Location};

use crate::model_config::ModelConfig;
use crate::{Error, ErrorKind, Info, Kind, Leaf, OpenOptions, Result, Sharding};

/// A list of leaves in the natural order of their paths. Cloning it is cheap.
#[derive(Clone)]
pub struct Checkpoint {
    tree: Tree,
    origin: Arc<Origin>,
}

impl Checkpoint {
    /// Opens the checkpoint at a path or URL, reading only its metadata.
    ///
    /// `location` may be an Orbax tree, step or manager's root, a file of any known format, or a
    /// model's folder. Damage to single leaves does not fail here: see [`Checkpoint::check`].
    pub fn open(location: &str) -> Result<Checkpoint> {
        Checkpoint::open_with(location, &OpenOptions::new())
    }

    /// As [`Checkpoint::open`], for one step, one item or some of the leaves.
    pub fn open_with(location: &str, options: &OpenOptions) -> Result<Checkpoint> {
        Checkpoint::open_strictly(&Location::parse(location)?, options)
    }

    /// As [`Checkpoint::open_with`], if `location` is a local file that is opened in a moment. A caller
    /// that `reads_now`, and keeps no leaf for later, has a small file read once and whole.
    #[doc(hidden)]
    pub fn open_if_quick(
        location: &str,
        options: &OpenOptions,
        reads_now: bool,
    ) -> Option<Result<Checkpoint>> {
        let file = splashdown_formats::quick_to_open(location)?;
        if reads_now {
            file.hold();
        }
        Some(Checkpoint::open_strictly(&file, options))
    }

    /// As [`Checkpoint::open_with`], for a place whose version may be fixed already.
    pub(crate) fn open_strictly(location: &Location, options: &OpenOptions) -> Result<Checkpoint> {
        let (checkpoint, unmatched) = Checkpoint::open_at(location, options)?;
        checkpoint.require_matched(&unmatched)
    }

    /// Opens a checkpoint as if the options for which it has nothing were not set, apart from an
    /// inclusion, and returns those too.
    pub(crate) fn open_leniently(
        location: &str,
        options: &OpenOptions,
    ) -> Result<(Checkpoint, Vec<UnmatchedOption>)> {
        Checkpoint::open_at(&Location::parse(location)?, options)
    }

    /// As [`Checkpoint::open_leniently`], for a place whose version may be fixed already.
    pub(crate) fn open_at(
        location: &Location,
        options: &OpenOptions,
    ) -> Result<(Checkpoint, Vec<UnmatchedOption>)> {
        let (tree, origin, unmatched) = splashdown_formats::open(location, options)?;
        Ok((Checkpoint { tree, origin: Arc::new(origin) }, unmatched))
    }

    /// Fails for the first of `unmatched` that matters, and warns of the others.
    pub(crate) fn require_matched(mut self, unmatched: &[UnmatchedOption]) -> Result<Checkpoint> {
        for unmatched in unmatched {
            if !matches!(unmatched, UnmatchedOption::Exclude(_)) {
                return Err(
                    Error::new(ErrorKind::NoSuchKey, unmatched).in_file(&self.info().location)
                );
            }
            Arc::make_mut(&mut self.origin).info.warnings.push(unmatched.to_string());
        }
        Ok(self)
    }

    /// A checkpoint of leaves from memory or from other checkpoints. Fails if two share a path.
    pub fn from_leaves(leaves: Vec<Leaf>) -> Result<Checkpoint> {
        Ok(Checkpoint { tree: Tree::new(leaves)?, origin: Arc::default() })
    }

    /// What stands for a checkpoint that `damage` keeps from opening.
    pub(crate) fn unopened(damage: Error) -> Checkpoint {
        let mut origin = Origin::default();
        origin.info.problems.push(damage);
        let tree = Tree::new(Vec::new()).expect("an empty tree breaks no rule");
        Checkpoint { tree, origin: Arc::new(origin) }
    }

    /// This checkpoint with other leaves, such as views of some of its own.
    pub fn with_leaves(&self, leaves: Vec<Leaf>) -> Result<Checkpoint> {
        Ok(Checkpoint { tree: Tree::new(leaves)?, origin: self.origin.clone() })
    }

    /// The leaves, in the natural order of their paths.
    pub fn leaves(&self) -> &[Leaf] {
        self.tree.leaves()
    }

    /// The first leaf called `name`, if there is one.
    pub fn get(&self, name: &str) -> Option<&Leaf> {
        self.tree.get(name)
    }

    /// The leaf called `name`. Fails, suggesting similar names, if there is none; and if there are
    /// several, as with the paths `[a, b]` and `[a.b]`.
    pub fn leaf(&self, name: &str) -> Result<&Leaf> {
        self.tree.leaf(name)
    }

    /// The format, the steps, the items and so on.
    pub fn info(&self) -> &Info {
        &self.origin.info
    }

    pub(crate) fn tree(&self) -> &Tree {
        &self.tree
    }

    /// Fails if the path or URL `destination` is, holds or lies inside this checkpoint.
    #[doc(hidden)]
    pub fn check_apart(&self, destination: &str) -> Result<()> {
        splashdown_formats::check_apart(destination, &self.origin)
    }

    pub(crate) fn origin(&self) -> &Origin {
        &self.origin
    }

    /// This checkpoint as one that [`Checkpoint::check`] passes, and the problems that it had.
    pub(crate) fn without_problems(mut self) -> (Checkpoint, Vec<Error>) {
        let problems = std::mem::take(&mut Arc::make_mut(&mut self.origin).info.problems);
        (self, problems)
    }

    /// Fails with the first damage that shows without reading any data.
    pub fn check(&self) -> Result<()> {
        let fault = || self.leaves().iter().find_map(Leaf::fault);
        self.info().problems.first().cloned().or_else(fault).map_or(Ok(()), Err)
    }

    /// Reads a small file that lies beside the leaves, such as `config.json`; `None` if there is
    /// none. It is sought inside a single file that we wrote, in the tree's folder, and then in
    /// each above it up to the opened location. A `config.json` that describes these weights is
    /// also found just above an Orbax tree, as `vae/config.json` is for `vae/state`.
    pub fn read_beside(&self, name: &str) -> Result<Option<Vec<u8>>> {
        if let Some(text) = self.origin.carried.get(name) {
            return Ok(Some(text.clone().into_bytes()));
        }
        let read = |folder: &Location| folder.join_untrusted(name)?.read_if_there();
        let found = self.origin.folders.iter().rev().find_map(|folder| read(folder).transpose());
        if found.is_some() || name != CONFIG_FILE {
            return found.transpose();
        }
        for folder in self.folders_above()? {
            let config = match read(&folder) {
                // The right to read a checkpoint does not include the folder above it.
                Err(error)
                    if error.kind() == ErrorKind::Denied || error.is_damaged_or_unsupported() =>
                {
                    None
                }
                config => config?,
            };
            if let Some(config) = config {
                let is_ours = ModelConfig::parse(&config).describes(self.leaves(), false);
                return Ok(is_ours.then_some(config));
            }
        }
        Ok(None)
    }

    /// Whether it is a single file that carries `name`, and another file of that name lies beside it.
    #[doc(hidden)]
    pub fn overrides_file_beside(&self, name: &str) -> Result<bool> {
        let Some((carried, folder)) = self.origin.carried.get(name).zip(self.folder()) else {
            return Ok(false);
        };
        Ok(folder.join(name).read_if_there()?.is_some_and(|beside| beside != carried.as_bytes()))
    }

    /// The folder above the opened one, if that holds an Orbax tree. Above a step's item, the run's
    /// folder counts too.
    pub(crate) fn folders_above(&self) -> Result<Vec<Location>> {
        let (Some(opened), Some(tree)) =
            (self.origin.folders.first(), self.origin.orbax_trees.first())
        else {
            return Ok(Vec::new());
        };
        // What lies beside a whole run is a project's, and may describe any of its runs.
        let parent = opened.parent().filter(|_| self.info().step.is_none());
        let Some(parent) = parent else { return Ok(Vec::new()) };
        let is_step = opened == tree && parent.join(SAVE_METADATA).is_file()?;
        let run = parent.parent().filter(|_| is_step);
        Ok([parent].into_iter().chain(run).collect())
    }

    /// This checkpoint as `encode` would have written it with names, if it is a latent's `.npy`
    /// file. Its note lies after the array, and would otherwise be lost.
    pub(crate) fn with_latent_note(self) -> Result<Checkpoint> {
        let ([latent], Some(note)) = (self.leaves(), &self.origin.latent_note) else {
            return Ok(self);
        };
        let note = Leaf::without_data(vec!["splashdown".into()], Kind::String(note.clone()))?;
        self.with_leaves(vec![latent.clone().with_path(vec!["latent".into()]), note])
    }

    /// The folder that was opened, or that holds the file that was. Unlike [`Info::location`], it
    /// still has any login.
    #[doc(hidden)]
    pub fn folder(&self) -> Option<&Location> {
        self.origin.folders.first()
    }

    /// The note that `encode` left after the array of a `.npy` file.
    #[doc(hidden)]
    pub fn latent_note(&self) -> Option<&str> {
        self.origin.latent_note.as_deref()
    }

    /// What the checkpoint holds besides its leaves, as JSON with the numbers that are not finite
    /// still to be spelled.
    #[doc(hidden)]
    pub fn extras(&self) -> Result<String> {
        self.origin.extras.to_json()
    }

    /// The families of language models whose weights in a trainer have these names and shapes. There
    /// may be several, since a checkpoint does not record how its model computes.
    pub fn families(&self) -> Vec<String> {
        splashdown_mapping::fitting_families(Arc::new(self.clone()))
    }

    /// Reads how the arrays of an Orbax checkpoint lay on devices, the commonest way first.
    pub fn shardings(&self) -> Result<Vec<Sharding>> {
        splashdown_formats::shardings(&self.origin.orbax_trees)
    }
}

impl fmt::Debug for Checkpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (location, leaves) = (&self.info().location, self.leaves().len());
        f.debug_struct("Checkpoint").field("location", location).field("leaves", &leaves).finish()
    }
}

impl splashdown_mapping::Source for Checkpoint {
    fn leaves(&self) -> &[Leaf] {
        self.leaves()
    }

    fn aliases(&self) -> &[(String, String)] {
        &self.origin.aliases
    }

    fn items(&self) -> &[String] {
        &self.info().items
    }

    fn read_beside(&self, name: &str) -> Result<Option<Vec<u8>>> {
        self.read_beside(name)
    }

    fn open_beside(&self, name: &str) -> Result<Vec<Leaf>> {
        let absent = || Error::new(ErrorKind::NotFound, "no such file").in_file(name);
        let file = self.origin.folders.last().ok_or_else(absent)?.join_untrusted(name)?;
        Ok(Checkpoint::open_strictly(&file, &OpenOptions::new())?.leaves().to_vec())
    }

    fn assets(&self) -> Result<Vec<(String, Blob)>> {
        // openpi has them beside the items of a step, whichever of those was opened.
        let is_item = |tree: &&Location| ["params", "train_state"].contains(&&*tree.name());
        let step = self.origin.orbax_trees.iter().find(is_item).and_then(Location::parent);
        let mut assets = Vec::new();
        for folder in step.iter().chain(self.origin.folders.last()) {
            let files = files_beside(&Folder::open(folder)?)?.known.into_iter();
            let files = files.filter(|(path, _)| path.split('/').next() == Some(ASSETS));
            assets.extend(files.map(|(path, file)| (path, Blob::File(file))));
        }
        Ok(assets)
    }

    fn holds(&self, name: &str) -> Result<bool> {
        match self.origin.folders.last() {
            _ if self.origin.carried.contains_key(name) => Ok(true),
            Some(folder) => Ok(folder.join_untrusted(name)?.read_if_there()?.is_some()),
            None => Ok(false),
        }
    }

    fn stores_floats_as_arrays(&self) -> bool {
        self.info().format == crate::Format::Npz && !self.origin.has_notes
    }

    fn custom_metadata(&self) -> serde_json::Value {
        let json = self.origin.extras.custom_metadata.as_ref();
        json.and_then(|json| serde_json::from_str(json.get()).ok()).unwrap_or_default()
    }
}
