//! A tree of leaves, whatever its format.

use std::{
    collections::{BTreeMap, HashMap},
    fmt,
    sync::{Arc, OnceLock},
};

use crate::error::some_of;
use crate::key::join;
use crate::options::UnmatchedOption;
use crate::storage::Location;
use crate::{Error, ErrorKind, Info, Key, Leaf, OpenOptions, Result, Sharding, formats};

/// A list of leaves in the natural order of their paths. Cloning it is cheap.
#[derive(Clone)]
pub struct Checkpoint {
    tree: Arc<Tree>,
    origin: Arc<Origin>,
}

struct Tree {
    leaves: Vec<Leaf>,
    /// The first and the last leaf of each name.
    by_name: OnceLock<HashMap<String, (usize, usize)>>,
}

/// Where the leaves came from.
#[derive(Clone, Default)]
pub(crate) struct Origin {
    pub info: Info,
    /// The folders from the location down to the leaves.
    pub folders: Vec<Location>,
    /// The folders of the Orbax trees that are open.
    pub orbax_trees: Vec<Location>,
    /// The files of the other formats that are open.
    pub files: Vec<Location>,
    /// The trees that the step was saved with and that are not there, each with its error.
    pub lost_items: Vec<(String, Error)>,
    /// The small files that a single file carries inside, by name.
    pub carried: BTreeMap<String, String>,
    /// Whether a file has our notes, which means that we wrote it.
    pub has_notes: bool,
    /// Whether only one item was asked for, so that the others are not missed.
    pub item_was_chosen: bool,
    pub extras: formats::extras::Extras,
    /// Damage to a JSON item, with its name, or to the save's own metadata.
    pub damage_beside: Vec<(Option<String>, Error)>,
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
        let (checkpoint, unmatched) = Checkpoint::open_leniently(location, options)?;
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
        let (leaves, origin, unmatched) = formats::open(location, options)?;
        let tree = Tree::new(leaves).map_err(|error| error.in_file(location))?;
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

    /// This checkpoint with other leaves, such as views of some of its own.
    pub fn with_leaves(&self, leaves: Vec<Leaf>) -> Result<Checkpoint> {
        Ok(Checkpoint { tree: Tree::new(leaves)?, origin: self.origin.clone() })
    }

    /// The leaves, in the natural order of their paths.
    pub fn leaves(&self) -> &[Leaf] {
        &self.tree.leaves
    }

    /// The first leaf called `name`, if there is one.
    pub fn get(&self, name: &str) -> Option<&Leaf> {
        self.tree.find(name).map(|(first, _)| &self.leaves()[first])
    }

    /// The leaf called `name`. Fails, suggesting similar names, if there is none; and if there are
    /// several, as with the paths `[a, b]` and `[a.b]`.
    pub fn leaf(&self, name: &str) -> Result<&Leaf> {
        match self.tree.find(name) {
            Some((first, last)) if first == last => Ok(&self.leaves()[first]),
            Some(_) => Err(Error::invalid("several paths share this name").in_leaf(name)),
            None => Err(self.no_such_leaf(name)),
        }
    }

    fn no_such_leaf(&self, name: &str) -> Error {
        let shared = |leaf: &Leaf| match leaf.name().contains(name) {
            true => usize::MAX,
            false => leaf.name().bytes().zip(name.bytes()).take_while(|(a, b)| a == b).count(),
        };
        let error = Error::new(ErrorKind::NoSuchKey, format!("there is no leaf `{name}`"));
        let Some(best) = self.leaves().iter().map(shared).max() else { return error };
        let near = self.leaves().iter().filter(|leaf| shared(leaf) == best);
        error.hint(format!("the nearest: {}", some_of(near.map(Leaf::name))))
    }

    /// The format, the steps, the items and so on.
    pub fn info(&self) -> &Info {
        &self.origin.info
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
    /// each above it up to the opened location.
    pub fn read_beside(&self, name: &str) -> Result<Option<Vec<u8>>> {
        if let Some(text) = self.origin.carried.get(name) {
            return Ok(Some(text.clone().into_bytes()));
        }
        let read = |folder: &Location| folder.join_untrusted(name)?.read_if_there();
        self.origin.folders.iter().rev().find_map(|folder| read(folder).transpose()).transpose()
    }

    /// What the checkpoint holds besides its leaves, as JSON with the numbers that are not finite
    /// still to be spelled.
    #[doc(hidden)]
    pub fn extras(&self) -> Result<String> {
        self.origin.extras.to_json()
    }

    /// Reads how the arrays of an Orbax checkpoint lay on devices, the commonest way first.
    pub fn shardings(&self) -> Result<Vec<Sharding>> {
        formats::orbax::shardings(&self.origin.orbax_trees)
    }
}

impl fmt::Debug for Checkpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (location, leaves) = (&self.info().location, self.leaves().len());
        f.debug_struct("Checkpoint").field("location", location).field("leaves", &leaves).finish()
    }
}

impl Tree {
    fn new(mut leaves: Vec<Leaf>) -> Result<Arc<Tree>> {
        crate::limits::check_leaves(leaves.len())?;
        leaves.iter().try_for_each(|leaf| crate::limits::check_depth(leaf.path().len()))?;
        leaves.sort_by(|a, b| a.path().cmp(b.path()));
        if move_out_from_under_leaves(&mut leaves) {
            leaves.sort_by(|a, b| a.path().cmp(b.path()));
        }
        if let Some(pair) =
            leaves.windows(2).find(|pair| pair[1].path().starts_with(pair[0].path()))
        {
            return Err(Error::invalid("another leaf has the same path").in_leaf(pair[0].name()));
        }
        Ok(Arc::new(Tree { leaves, by_name: OnceLock::new() }))
    }

    fn find(&self, name: &str) -> Option<(usize, usize)> {
        let index = || {
            let mut by_name = HashMap::with_capacity(self.leaves.len());
            for (at, leaf) in self.leaves.iter().enumerate() {
                by_name.entry(leaf.name().to_owned()).or_insert((at, at)).1 = at;
            }
            by_name
        };
        self.by_name.get_or_init(index).get(name).copied()
    }
}

/// A flat format may hold both `a` and `a.b`, but in a tree nothing lies below a leaf. So the
/// second gets the one key `a.b`, which keeps its name. Returns whether any path changed.
fn move_out_from_under_leaves(sorted: &mut [Leaf]) -> bool {
    let (mut above, mut changed) = (0, false);
    for index in 1..sorted.len() {
        let (parent, path) = (sorted[above].path(), sorted[index].path());
        if parent.is_empty() || path.len() == parent.len() || !path.starts_with(parent) {
            above = index;
            continue;
        }
        let (kept, joined) = path.split_at(parent.len() - 1);
        let path = [kept, &[Key::Name(join(joined))]].concat();
        sorted[index] = sorted[index].clone().with_path(path);
        changed = true;
    }
    changed
}
