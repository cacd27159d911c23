//! Matching a checkpoint's leaves with those that a program expects, and reading parts of them.

use std::{
    collections::HashSet,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use splashdown_array::cast;

use crate::{Checkpoint, DType, Error, ErrorKind, Kind, Leaf, Reader, Region, Result};

/// Flax NNX ends the path of each variable in this key, which other savers leave out.
const NNX_ENDING: &str = ".value";

/// A leaf that a program wants from a checkpoint.
#[derive(Clone, Debug)]
pub struct Expected {
    name: String,
    /// `None` for a string.
    array: Option<(DType, Vec<usize>)>,
    generator: Option<String>,
}

impl Expected {
    /// An array or a scalar. One that is stored with another dtype is cast.
    pub fn array(name: impl Into<String>, dtype: DType, shape: &[usize]) -> Expected {
        Expected { name: name.into(), array: Some((dtype, shape.to_vec())), generator: None }
    }

    /// PRNG keys of `generator`, whose `uint32` data has `shape`.
    pub fn prng_key(name: impl Into<String>, generator: &str, shape: &[usize]) -> Expected {
        Expected { generator: Some(generator.into()), ..Expected::array(name, DType::U32, shape) }
    }

    /// A string.
    pub fn string(name: impl Into<String>) -> Expected {
        Expected { name: name.into(), array: None, generator: None }
    }

    /// `leaf` with the expected dtype, or else how it differs.
    fn fit(&self, leaf: &Leaf, overflows: &Arc<AtomicU64>) -> Result<Leaf, String> {
        let kind = leaf.kind();
        let (dtype, shape, array) = match (&self.array, leaf.array()) {
            (Some((dtype, shape)), Ok(array)) => (*dtype, shape, array),
            (None, _) if matches!(kind, Kind::String(_)) => return Ok(leaf.clone()),
            (None, _) => return Err(format!("is of the kind `{}`, not a string", kind.name())),
            (Some(_), Err(_)) => return Err(format!("is of the kind `{}`", kind.name())),
        };
        if let (Kind::PrngKey(saved), Some(wanted)) = (kind, &self.generator)
            && saved != wanted
        {
            return Err(format!("holds keys of {saved}, not of {wanted}"));
        }
        if *array.shape != **shape {
            return Err(format!("has the shape {:?}, not {shape:?}", array.shape));
        }
        let cast = cast::converted(array, dtype, overflows.clone());
        let cast =
            cast.ok_or_else(|| format!("is {}, which is not cast to {dtype}", array.dtype))?;
        Ok(leaf.clone().with_array(cast))
    }
}

/// The leaves that [`select`] found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Selected {
    /// For each expected leaf, a lazy view with its dtype and shape.
    pub leaves: Vec<Leaf>,
    overflows: Vec<Arc<AtomicU64>>,
}

impl Selected {
    /// The leaves in which a cast has made finite values infinite, each with their number. It
    /// counts what has been read so far.
    pub fn overflows(&self) -> Vec<(&str, u64)> {
        let counts = self.overflows.iter().map(|count| count.load(Relaxed));
        self.leaves.iter().map(Leaf::name).zip(counts).filter(|(_, count)| *count > 0).collect()
    }
}

/// Finds each expected leaf by its name, with or without the `.value` in which Flax NNX ends it.
///
/// One error lists every leaf that is missing or does not fit, and, unless `partial` is set, every
/// leaf of the checkpoint that is not expected. Floats are rounded to an expected type of float. A
/// value that is cast to an integer has to fit it exactly, or else reading fails.
pub fn select(checkpoint: &Checkpoint, expected: &[Expected], partial: bool) -> Result<Selected> {
    checkpoint.info().problems.first().cloned().map_or(Ok(()), Err)?;
    let names: HashSet<&str> = expected.iter().map(|it| it.name.as_str()).collect();
    let (mut used, mut mismatches) = (HashSet::new(), Vec::new());
    let mut selected = Selected { leaves: Vec::new(), overflows: Vec::new() };
    for wanted in expected {
        let name = &wanted.name;
        let other = || {
            let other =
                name.strip_suffix(NNX_ENDING).map_or(format!("{name}{NNX_ENDING}"), Into::into);
            checkpoint.get(&other).filter(|leaf| !names.contains(leaf.name()))
        };
        let Some(found) = checkpoint.get(name).or_else(other) else {
            mismatches.push(format!("missing: `{name}`"));
            continue;
        };
        // Two paths may share the name, and neither must pass for the other.
        let leaf = checkpoint.leaf(found.name())?;
        leaf.fault().map_or(Ok(()), Err)?;
        used.insert(leaf.name());
        let overflows = Arc::default();
        match wanted.fit(leaf, &overflows) {
            Ok(leaf) => selected.leaves.push(leaf),
            Err(how) => mismatches.push(format!("misshapen: the saved `{name}` {how}")),
        }
        selected.overflows.push(overflows);
    }
    let has_value = |leaf: &&Leaf| leaf.kind().has_data() || matches!(leaf.kind(), Kind::String(_));
    let unused = checkpoint.leaves().iter().filter(has_value).map(Leaf::name);
    let unused = unused.filter(|name| !partial && !used.contains(name));
    mismatches.extend(unused.map(|name| format!("unused: `{name}`")));
    if mismatches.is_empty() {
        return Ok(selected);
    }
    let error = Error::new(ErrorKind::Invalid, "its leaves are not those that are expected:");
    Err(error.listing(mismatches).in_file(&checkpoint.info().location))
}

/// Decodes each region of a leaf into its buffer, in C order.
///
/// Only the chunks that the regions touch are read. Each is decoded once, if the regions of one
/// leaf are given one after another.
pub fn read_regions(regions: Vec<(&Leaf, Region, &mut [u8])>, reader: &Reader) -> Result<()> {
    let slices = regions.iter().map(|(leaf, region, _)| leaf.slice(region));
    let slices = slices.collect::<Result<Vec<_>>>()?;
    reader.fill(&slices, regions.into_iter().map(|(_, _, buffer)| buffer).collect())
}
