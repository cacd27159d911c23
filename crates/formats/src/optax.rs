//! What is known of the shape of optax's states, which no format records in full.
//!
//! A state is tuples and wrappers around named tuples, whose fields are counters or trees like the
//! parameters. Orbax saves an empty named tuple as `None`, where Flax's msgpack needs an empty dict.
//! Flax saves a tuple as a dict of positions, where Orbax needs a list.

use std::collections::HashSet;

use splashdown_array::{Key, Kind, Leaf, join};

/// The attribute in which NNX's `Optimizer` keeps optax's state.
const NNX_STATE: &str = "opt_state";

/// The states of the optimizers in one tree.
pub struct Optimizers {
    /// The path of each.
    roots: HashSet<Vec<Key>>,
    /// Every ending of the name of a `None` outside them. Their copies of the parameters have it too.
    absent_parameters: HashSet<String>,
}

fn position(key: &Key) -> Option<usize> {
    key.text().parse().ok().filter(|index: &usize| index.to_string() == key.text())
}

fn names_optimizer(key: &Key) -> bool {
    let name = key.text().to_ascii_lowercase();
    name.split('_').any(|word| ["opt", "optim", "optimizer", "optimiser", "optax"].contains(&word))
}

/// How many keys of `path` lead to an optimizer's state. It shows by its name, or by a counter
/// right inside a tuple.
fn root_length(path: &[Key]) -> Option<usize> {
    if let Some(first) = path.iter().position(names_optimizer) {
        return Some(first + 1);
    }
    let [above @ .., index, Key::Name(field)] = path else { return None };
    let is_random_state = above.iter().any(|key| key.text() == "rngs");
    if field != "count" || position(index).is_none() || is_random_state {
        return None;
    }
    let is_inner = |key: &&Key| position(key).is_some() || key.text().starts_with("inner_");
    Some(above.len() - above.iter().rev().take_while(is_inner).count())
}

/// Where the tuples and wrappers that start at `start` end in `path`, and the depth of each
/// position in a tuple among them.
fn wrappers(path: &[Key], start: usize) -> (usize, Vec<usize>) {
    let (mut depth, mut positions) = (start, Vec::new());
    while let Some(key) = path.get(depth) {
        depth += match key.text() {
            _ if position(key).is_some() => {
                positions.push(depth);
                1
            }
            // The next key is a label, of which each has a state.
            name if name.ends_with("_states") => 2,
            name if name.ends_with("_state") => 1,
            _ => break,
        };
    }
    (depth.min(path.len()), positions)
}

impl Optimizers {
    /// Finds the optimizers among `leaves`.
    pub fn find(leaves: &[Leaf]) -> Optimizers {
        let mut found = Optimizers { roots: HashSet::new(), absent_parameters: HashSet::new() };
        for leaf in leaves {
            let path = leaf.keys().to_keys();
            let Some(length) = root_length(&path) else { continue };
            found.roots.insert(path[..length].to_vec());
            // A dict may hold the states of several models.
            found.roots.extend(root_length(&path[length..]).map(|it| path[..length + it].to_vec()));
        }
        for leaf in leaves.iter().filter(|leaf| *leaf.kind() == Kind::None) {
            let path = leaf.path();
            if found.starts(path).next().is_none() {
                found.absent_parameters.extend((0..path.len()).map(|at| join(&path[at..])));
            }
        }
        found
    }

    /// The depths at which optimizers' states start in `path`, the outermost first.
    fn starts(&self, path: &[Key]) -> impl Iterator<Item = usize> {
        (0..=path.len()).filter(|&depth| self.roots.contains(&path[..depth]))
    }

    /// Whether a `None` at `path` stands for optax's `EmptyState` or `MaskedNode`.
    pub fn has_empty_state_at(&self, path: &[Key]) -> bool {
        let Some(start) = self.starts(path).last() else { return false };
        let (end, _) = wrappers(path, start);
        let is_masked = path[..end].iter().any(|key| key.text() == "inner_state");
        match &path[end..] {
            [] => true,
            [_, parameter @ ..] => is_masked && !self.absent_parameters.contains(&join(parameter)),
        }
    }

    /// `leaves` from Flax's msgpack, with each tuple of an optimizer's state as a list again.
    pub fn with_tuples(leaves: &[Leaf]) -> Vec<Leaf> {
        let optimizers = Optimizers::find(leaves);
        let of_nnx = optimizers.roots_of_nnx(leaves);
        let restore = |leaf: &Leaf| {
            let mut path = leaf.keys().to_keys().into_owned();
            let starts: Vec<_> = optimizers.starts(&path).collect();
            if starts.is_empty() || starts.iter().any(|&it| of_nnx.contains(&path[..it])) {
                return leaf.clone();
            }
            let positions: Vec<_> = starts.iter().flat_map(|&it| wrappers(&path, it).1).collect();
            for depth in positions {
                path[depth] = Key::Index(position(&path[depth]).expect("it was found to be one"));
            }
            leaf.clone().with_path(path)
        };
        leaves.iter().map(restore).collect()
    }

    /// The optimizers of NNX, whose tuples are dicts in Orbax too. Each has only a `step` beside
    /// its `opt_state`, and its tuples skip their empty states.
    fn roots_of_nnx(&self, leaves: &[Leaf]) -> HashSet<Vec<Key>> {
        let mut with_step = HashSet::new();
        let mut with_more = HashSet::new();
        let is_named = |root: &&Vec<Key>| root.last().is_some_and(|key| key.text() == NNX_STATE);
        let owners: HashSet<_> =
            self.roots.iter().filter(is_named).map(|root| &root[..root.len() - 1]).collect();
        for leaf in leaves {
            let path = leaf.keys().to_keys();
            let is_empty_entry =
                !leaf.kind().has_data() && path.last().and_then(position).is_some();
            for owner in (0..path.len()).filter_map(|depth| owners.get(&path[..depth])) {
                match &*path[owner.len()].text() {
                    "step" => with_step.insert(*owner),
                    NNX_STATE if !is_empty_entry => false,
                    _ => with_more.insert(*owner),
                };
            }
        }
        with_step.difference(&with_more).map(|it| [it, &[NNX_STATE.into()][..]].concat()).collect()
    }
}
