//! Any Flax model as the state dict of its twin in PyTorch.

use std::collections::{BTreeMap, HashMap, HashSet};

use splashdown_array::{DType, Key, Kind, Leaf};
use splashdown_base::options::INCLUDE;
use splashdown_base::text::and_more;
use splashdown_base::{Error, Result};

use super::run;
use crate::rules::spelling::NNX_ENDING;
use crate::rules::state::{Collection, State, TrackedLeaf};

/// The collections of Linen whose variables a state dict has. The first two show that it is Linen.
const COLLECTIONS: [&str; 5] = ["params", "batch_stats", "constants", "consts", "buffers"];
/// What lies beside those in a train state, or after a model has run, and is no part of a state dict.
const TRANSIENT: [&str; 5] = [OPTIMIZER, "step", "cache", "intermediates", "perturbations"];
const OPTIMIZER: &str = "opt_state";

pub(super) fn apply(state: &mut State) -> Result<()> {
    let before: HashSet<String> = state.names().map(str::to_owned).collect();
    leave_out_random_state(state);
    state.map(|tracked| {
        let name = tracked.leaf.name().to_owned();
        Ok(tracked.renamed(name.strip_suffix(NNX_ENDING).unwrap_or(&name)))
    })?;
    merge_collections(state)?;
    name_statistics(state)?;
    lay_out(state)?;
    if state.names().all(|name| before.contains(name)) {
        return Err(Error::invalid("no leaf has one of Flax's names, such as `kernel`"));
    }
    Ok(())
}

/// Renames and transposes the kernels, scales and embeddings.
pub(super) fn lay_out(state: &mut State) -> Result<()> {
    run(state, "torch", include_str!("torch.toml"))
}

fn leave_out_random_state(state: &mut State) {
    state.leave_out("random state, which PyTorch keeps outside a model", |leaf| {
        matches!(leaf.kind(), Kind::PrngKey(_)) || leaf.name().split('.').any(|key| key == "rngs")
    });
}

/// Takes the keys of Linen's collections out of the names, so that each layer's variables meet.
fn merge_collections(state: &mut State) -> Result<()> {
    let mut plan = Merging::default();
    plan.visit("", "", state.names().map(|name| (name, name)).collect());
    let Merging { names, transient, collections, notes } = plan;
    state.leave_out("not a part of a state dict", |leaf| transient.contains(leaf.name()));
    state.account.notes.extend(notes);
    state.removed_collections.extend(collections);
    state.map(|tracked| {
        Ok(match names.get(tracked.leaf.name()) {
            Some(name) => tracked.renamed(name),
            None => tracked,
        })
    })
}

/// What becomes of the leaves in and beside Linen's collections.
#[derive(Default)]
struct Merging {
    /// The new name of each leaf in a collection.
    names: HashMap<String, String>,
    transient: HashSet<String>,
    collections: Vec<Collection>,
    notes: Vec<String>,
}

/// A leaf's whole name, and what is left of it below some branch.
type Below<'a> = (&'a str, &'a str);

impl Merging {
    /// Looks for collections in the branch that is now called `root`, from which the keys `removed`
    /// have just been taken.
    fn visit(&mut self, root: &str, removed: &str, leaves: Vec<Below>) {
        let is_linen = |key: &str| COLLECTIONS[..2].contains(&key);
        if !leaves.iter().any(|(_, rest)| rest.rsplit('.').skip(1).any(is_linen)) {
            return;
        }
        let mut branches: BTreeMap<&str, Vec<Below>> = BTreeMap::new();
        for &(name, rest) in &leaves {
            let (key, rest) = rest.split_once('.').unwrap_or((rest, ""));
            branches.entry(key).or_default().push((name, rest));
        }
        let is_collection = |key: &str, leaves: &[Below]| {
            COLLECTIONS.contains(&key) && leaves.iter().all(|(_, rest)| !rest.is_empty())
        };
        let is_weight =
            |(_, rest): &Below| matches!(rest.rsplit('.').next(), Some("kernel" | "embedding"));
        // Trees from other libraries have a `params` too, but not Flax's names in it.
        let is_flax = |(_, rest): &Below| {
            matches!(rest.rsplit('.').next(), Some("kernel" | "embedding" | "scale" | "var"))
        };
        let has_collections = branches.iter().any(|(key, leaves)| {
            is_linen(key) && is_collection(key, leaves) && leaves.iter().any(is_flax)
        });
        // Weights beside `params` are another copy of the model, or `params` is one of its layers.
        let rival = branches.iter().find(|(key, leaves)| {
            **key != OPTIMIZER && !is_collection(key, leaves) && leaves.iter().any(is_weight)
        });
        let merges = has_collections && rival.is_none();
        if let Some((rival, _)) = rival.filter(|_| has_collections) {
            self.notes.push(format!(
                "`{root}{rival}` has weights too, so the collections beside it keep their names; \
                 {INCLUDE} chooses one model"
            ));
        }
        for (key, leaves) in branches {
            if merges && TRANSIENT.contains(&key) {
                self.transient.extend(leaves.iter().map(|(name, _)| name.to_string()));
            } else if merges && is_collection(key, &leaves) {
                let moved = |(name, rest): &Below| (name.to_string(), format!("{root}{rest}"));
                self.names.extend(leaves.iter().map(moved));
                let keys = format!("{removed}{key}.");
                self.visit(root, &keys, leaves);
                self.collections.push(Collection { root: root.into(), keys });
            } else {
                self.visit(&format!("{root}{key}."), "", leaves);
            }
        }
    }
}

/// Gives each BatchNorm's `mean` and `var` PyTorch's names, and adds the counter that it has there.
fn name_statistics(state: &mut State) -> Result<()> {
    fn layer_of<'a>(leaf: &'a Leaf, statistic: &str) -> Option<&'a str> {
        let layer = leaf.name().strip_suffix(statistic).filter(|_| leaf.kind().has_data())?;
        (layer.is_empty() || layer.ends_with('.')).then_some(layer)
    }
    let leaves = state.views();
    let with_variance: HashSet<_> = leaves.iter().filter_map(|it| layer_of(it, "var")).collect();
    let layers = leaves.iter().filter_map(|leaf| layer_of(leaf, "mean"));
    let layers: Vec<_> =
        layers.filter(|it| with_variance.contains(it)).map(str::to_owned).collect();
    let Some(first) = layers.first() else { return Ok(()) };
    let others = and_more(layers.len() - 1);
    state.account.notes.push(format!("{first}mean{others}: taken for a BatchNorm's running mean"));
    let renames = layers.iter().flat_map(|layer| {
        ["mean", "var"].map(|it| (format!("{layer}{it}"), format!("{layer}running_{it}")))
    });
    let renames: HashMap<_, _> = renames.collect();
    state.map(|tracked| {
        Ok(match renames.get(tracked.leaf.name()) {
            Some(name) => tracked.renamed(name),
            None => tracked,
        })
    })?;
    for layer in layers {
        let path = Key::split(&format!("{layer}num_batches_tracked"));
        state.leaves.push(TrackedLeaf::added(Leaf::from_bytes(path, DType::I64, &[], [0; 8])?));
    }
    Ok(())
}
