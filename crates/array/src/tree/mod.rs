//! Leaves, and the tree that their paths make.

mod key;
mod kind;
mod leaf;
mod path;

use std::sync::{Arc, OnceLock};

use splashdown_base::{Error, ErrorKind, Result, some_of};

use crate::limits;
pub use key::{Key, KeyRef, join};
pub use kind::{Container, Kind};
pub use leaf::Leaf;
pub use path::Path;

/// A list of leaves in the natural order of their paths. Cloning it is cheap.
#[derive(Clone)]
pub struct Tree {
    leaves: Arc<Vec<Leaf>>,
    /// The positions of the leaves, sorted by name.
    by_name: Arc<OnceLock<Vec<usize>>>,
}

impl Tree {
    /// Sorts `leaves`. Fails if two share a path, or if the tree is beyond the limits.
    pub fn new(mut leaves: Vec<Leaf>) -> Result<Tree> {
        limits::check_leaves(leaves.len())?;
        leaves.iter().try_for_each(|leaf| limits::check_depth(leaf.keys().depth()))?;
        leaves.sort_by(|a, b| a.keys().compare(b.keys()));
        if move_out_from_under_leaves(&mut leaves) {
            leaves.sort_by(|a, b| a.keys().compare(b.keys()));
        }
        if let Some(pair) =
            leaves.windows(2).find(|pair| pair[1].keys().starts_with(pair[0].keys()))
        {
            return Err(Error::invalid("another leaf has the same path").in_leaf(pair[0].name()));
        }
        Ok(Tree { leaves: Arc::new(leaves), by_name: Arc::default() })
    }

    /// The leaves, in the natural order of their paths.
    pub fn leaves(&self) -> &[Leaf] {
        &self.leaves
    }

    /// The first leaf called `name`, if there is one.
    pub fn get(&self, name: &str) -> Option<&Leaf> {
        self.find(name).map(|(first, _)| &self.leaves[first])
    }

    /// The one leaf called `name`. Fails, suggesting similar names, if there is none.
    pub fn leaf(&self, name: &str) -> Result<&Leaf> {
        match self.find(name) {
            Some((first, last)) if first == last => Ok(&self.leaves[first]),
            Some(_) => Err(Error::invalid("several paths share this name").in_leaf(name)),
            None => Err(self.no_such_leaf(name)),
        }
    }

    fn no_such_leaf(&self, name: &str) -> Error {
        let shared = |leaf: &Leaf| {
            if leaf.name().contains(name) {
                usize::MAX
            } else {
                leaf.name().bytes().zip(name.bytes()).take_while(|(a, b)| a == b).count()
            }
        };
        let error = Error::new(ErrorKind::NoSuchKey, format!("there is no leaf `{name}`"));
        let Some(best) = self.leaves().iter().map(shared).max() else { return error };
        let near = self.leaves().iter().filter(|leaf| shared(leaf) == best);
        error.hint(format!("the nearest: {}", some_of(near.map(Leaf::name))))
    }

    fn find(&self, name: &str) -> Option<(usize, usize)> {
        let name_at = |&at: &usize| self.leaves[at].name();
        let sorted = self.by_name.get_or_init(|| {
            let mut positions: Vec<usize> = (0..self.leaves.len()).collect();
            positions.sort_by_key(name_at);
            positions
        });
        let rest = &sorted[sorted.partition_point(|at| name_at(at) < name)..];
        let mut named = rest.iter().copied().take_while(|at| name_at(at) == name);
        named.next().map(|first| (first, named.last().unwrap_or(first)))
    }
}

/// A flat format may hold both `a` and `a.b`, but in a tree nothing lies below a leaf. So the
/// second gets the single key `a.b`, which leaves its name as it was. Returns whether any path
/// changed.
fn move_out_from_under_leaves(sorted: &mut [Leaf]) -> bool {
    let (mut above, mut changed) = (0, false);
    for index in 1..sorted.len() {
        let (parent, path) = (sorted[above].keys(), sorted[index].keys());
        if !path.starts_with(parent) || parent.depth() == 0 || parent.depth() == path.depth() {
            above = index;
            continue;
        }
        let (kept, joined) = path.keys().split_at(parent.depth() - 1);
        let path = [kept, &[Key::Name(join(joined))]].concat();
        sorted[index] = sorted[index].clone().with_path(path);
        changed = true;
    }
    changed
}
