//! Matching a checkpoint's leaves with those that a program expects, and reading parts of them.

use std::{
    collections::{HashMap, HashSet},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use splashdown_array::cast;
use splashdown_base::text::Mismatches;
use splashdown_formats::Glob;

use crate::{Checkpoint, DType, Error, ErrorKind, Key, Kind, Leaf, Reader, Region, Result};

/// Flax NNX ends the path of each variable in this key, which other savers leave out.
const NNX_ENDING: &str = ".value";

/// A leaf that a program wants from a checkpoint.
#[derive(Clone, Debug)]
pub struct Expected {
    name: String,
    /// `None` for a string.
    array: Option<(DType, Vec<usize>)>,
    generator: Option<String>,
    /// The leaf's name in the checkpoint, if that is another.
    saved_name: Option<String>,
    is_optional: bool,
    may_grow: bool,
}

impl Expected {
    /// An array or a scalar. One that is stored with another dtype is cast.
    pub fn array(name: impl Into<String>, dtype: DType, shape: &[usize]) -> Expected {
        Expected { array: Some((dtype, shape.to_vec())), ..Expected::string(name) }
    }

    /// PRNG keys of `generator`, whose `uint32` data has `shape`.
    pub fn prng_key(name: impl Into<String>, generator: &str, shape: &[usize]) -> Expected {
        Expected { generator: Some(generator.into()), ..Expected::array(name, DType::U32, shape) }
    }

    /// A string.
    pub fn string(name: impl Into<String>) -> Expected {
        Expected {
            name: name.into(),
            array: None,
            generator: None,
            saved_name: None,
            is_optional: false,
            may_grow: false,
        }
    }

    /// Takes the leaf that the checkpoint calls `name`, as where it has positions for names.
    pub fn saved_as(self, name: impl Into<Option<String>>) -> Expected {
        Expected { saved_name: name.into(), ..self }
    }

    /// Whether the checkpoint may have no value for it. It is then listed in [`Selected::absent`].
    pub fn optional(self, is_optional: bool) -> Expected {
        Expected { is_optional, ..self }
    }

    /// Lets those of `expected` that match `glob` be saved with shorter axes, as an embedding is
    /// whose vocabulary has grown since. Fails if it matches none.
    pub fn allow_growth(expected: &mut [Expected], glob: &str) -> Result<()> {
        let pattern = Glob::new(glob);
        let mut matching = expected.iter_mut().filter(|it| pattern.matches(&it.name)).peekable();
        if matching.peek().is_none() {
            let cause = format!("no leaf that could grow has a name that matches `{glob}`");
            return Err(Error::new(ErrorKind::NoSuchKey, cause));
        }
        matching.for_each(|it| it.may_grow = it.generator.is_none());
        Ok(())
    }

    fn name_in_checkpoint(&self) -> &str {
        self.saved_name.as_ref().unwrap_or(&self.name)
    }

    /// The leaf as messages call it.
    fn label(&self) -> String {
        match &self.saved_name {
            Some(saved) => format!("{saved}, for {},", self.name),
            None => self.name.clone(),
        }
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
        let has_grown = self.may_grow
            && array.shape.len() == shape.len()
            && array.shape.iter().zip(shape).all(|(saved, wanted)| saved <= wanted);
        if *array.shape != **shape && !has_grown {
            return Err(format!("has the shape {:?}, not {shape:?}", array.shape));
        }
        let cast = cast::converted(array, dtype, overflows.clone());
        let cast =
            cast.ok_or_else(|| format!("is {}, which is not cast to {dtype}", array.dtype))?;
        Ok(leaf.clone().with_array(cast))
    }
}

impl Checkpoint {
    /// Reads each leaf's sharding as Orbax records it, in JSON, by the leaf's name.
    #[doc(hidden)]
    pub fn sharding_entries(&self) -> Result<HashMap<String, String>> {
        self.origin().sharding_entries()
    }
}

/// The leaves that [`select`] found.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Selected {
    /// For each expected leaf, a lazy view with its dtype and shape. One that has grown has its
    /// saved shape, and one that is absent is a placeholder.
    pub leaves: Vec<Leaf>,
    /// The positions of the optional leaves for which the checkpoint has no value.
    pub absent: Vec<usize>,
    /// The names of the checkpoint's leaves that are not expected.
    pub unused: Vec<String>,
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
/// One error lists the leaves that are missing or do not fit, and, unless `partial` is set, the
/// leaves of the checkpoint that are not expected. Optional leaves count as missing if none at all
/// is found. Floats are rounded to an expected type of float. A value that is cast to an integer has
/// to fit it exactly, or else reading fails.
pub fn select(checkpoint: &Checkpoint, expected: &[Expected], partial: bool) -> Result<Selected> {
    checkpoint.info().problems.first().cloned().map_or(Ok(()), Err)?;
    let names: HashSet<&str> = expected.iter().map(Expected::name_in_checkpoint).collect();
    let find = |wanted: &Expected| {
        let name = wanted.name_in_checkpoint();
        let other = || {
            let other =
                name.strip_suffix(NNX_ENDING).map_or(format!("{name}{NNX_ENDING}"), Into::into);
            checkpoint.get(&other).filter(|leaf| !names.contains(leaf.name()))
        };
        let found = checkpoint.get(name).or_else(other);
        found.filter(|leaf| has_value(leaf) || !wanted.is_optional)
    };
    let found: Vec<_> = expected.iter().map(find).collect();
    // Otherwise a wrong checkpoint or prefix would pass for a model that is all new.
    let is_any_found = found.iter().any(Option::is_some);

    let mut used = HashSet::new();
    let mut mismatches = Mismatches::default();
    let mut selected = Selected::default();
    for (at, (wanted, found)) in expected.iter().zip(found).enumerate() {
        let overflows = Arc::default();
        selected.overflows.push(Arc::clone(&overflows));
        let Some(found) = found else {
            if wanted.is_optional && is_any_found {
                check_not_lost(checkpoint, &wanted.name)?;
                selected.absent.push(at);
                selected
                    .leaves
                    .push(Leaf::without_data(Key::split(&wanted.name), Kind::Placeholder)?);
            } else {
                mismatches.missing.push(wanted.name.clone());
            }
            continue;
        };
        // Two paths may share the name, and neither must pass for the other.
        let leaf = checkpoint.leaf(found.name())?;
        leaf.fault().map_or(Ok(()), Err)?;
        used.insert(leaf.name());
        match wanted.fit(leaf, &overflows) {
            Ok(leaf) => selected.leaves.push(leaf),
            Err(how) => mismatches.misshapen.push(format!("{} {how}", wanted.label())),
        }
    }
    let saved = checkpoint.leaves().iter().filter(|leaf| has_value(leaf)).map(Leaf::name);
    selected.unused = saved.filter(|name| !used.contains(name)).map(Into::into).collect();
    if !partial || !is_any_found && !mismatches.missing.is_empty() {
        mismatches.extra.clone_from(&selected.unused);
    }
    let checked = mismatches.check("its leaves are not those that are expected:");
    checked.map(|()| selected).map_err(|error| error.in_file(&checkpoint.info().location))
}

fn has_value(leaf: &Leaf) -> bool {
    leaf.kind().has_data() || matches!(leaf.kind(), Kind::String(_))
}

/// Fails if the leaf `name` is absent because a branch above it is damaged or gone. It must not be
/// taken for one that was added after the save.
fn check_not_lost(checkpoint: &Checkpoint, name: &str) -> Result<()> {
    for (dot, _) in name.match_indices('.').chain([(name.len(), "")]) {
        let branch = &name[..dot];
        let lost = checkpoint.origin().lost_items.iter().find(|(item, _)| item == branch);
        let damage = checkpoint.get(branch).and_then(Leaf::fault);
        damage.or(lost.map(|(_, error)| error.clone())).map_or(Ok(()), Err)?;
    }
    Ok(())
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
