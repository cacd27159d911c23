//! The ways in which libraries spell one name.

use std::collections::{HashMap, HashSet};

use splashdown_base::Result;

use super::state::{State, TrackedLeaf};

/// The last key of each variable in a state of Flax NNX, and of a partitioned one in Linen.
pub(crate) const NNX_ENDING: &str = ".value";

/// `name` with dots between its keys, where a flattened tree has slashes or commas.
pub(crate) fn with_dots(name: &str) -> String {
    name.trim_start_matches('/').replace(", ", ".").replace(['/', ','], ".")
}

/// The other names that the same weight may have, the likeliest first.
pub(crate) fn other_spellings(name: &str) -> [String; 4] {
    let dotted = with_dots(name);
    let bare = |name: &str| name.strip_suffix(NNX_ENDING).unwrap_or(name).to_owned();
    [dotted.clone(), bare(name), bare(&dotted), dotted + NNX_ENDING]
}

impl State {
    /// Puts dots between the keys of every name, which is how presets know them.
    pub fn separate_keys(&mut self) -> Result<()> {
        self.map(|tracked| {
            let name = with_dots(tracked.leaf.name());
            Ok(tracked.renamed(&name))
        })
    }

    /// Adds a leaf for each further name of a tied weight that the source stores once.
    pub fn add_aliases(&mut self) {
        let aliases = self.source().aliases().to_vec();
        if aliases.is_empty() {
            return;
        }
        let by_name: HashMap<_, _> = self.leaves.iter().map(|it| (it.leaf.name(), it)).collect();
        let copies = aliases.iter().filter_map(|(alias, stored)| {
            let copy = (*by_name.get(&**stored)?).clone().renamed(alias);
            Some(TrackedLeaf { is_part: true, ..copy })
        });
        let copies: Vec<_> = copies.collect();
        self.leaves.extend(copies);
    }

    /// Leaves out each name of a tied weight that is not wanted, if another of its names is.
    pub fn drop_unwanted_aliases(&mut self, is_wanted: impl Fn(&str) -> bool) {
        let tied: HashSet<_> = self.source().aliases().iter().map(|(_, it)| it.clone()).collect();
        let is_tied =
            |it: &TrackedLeaf| matches!(&it.history.sources[..], [it] if tied.contains(it));
        let wanted = self.leaves.iter().filter(|it| is_tied(it) && is_wanted(it.leaf.name()));
        let used: HashSet<_> = wanted.map(|it| it.history.sources.clone()).collect();
        self.leaves.retain(|it| !used.contains(&it.history.sources) || is_wanted(it.leaf.name()));
    }
}
