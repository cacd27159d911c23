//! Whole files that a pickle holds as bytes, such as Equinox's in a `BytesIO`.

use std::collections::HashMap;
use std::ops::Range;

use splashdown_array::{Kind, Leaf, join};
use splashdown_base::{Error, ErrorKind, Result};
use splashdown_storage::{Blob, Content, Location};

use super::file;
use crate::context::OpenContext;

/// No file that holds an array is shorter.
const LEAST_BYTES: u64 = 48;
/// A pickle can refer to the same bytes many times, so a small one could fill any memory.
const MAX_REPEATED_LEAVES: usize = 1 << 20;

/// Replaces each of the `leaves` just opened whose bytes are a file of arrays by that file's leaves.
pub(super) fn open_all(leaves: Vec<Leaf>, context: &mut OpenContext) -> Result<Vec<Leaf>> {
    let mut opened: HashMap<_, Vec<Leaf>> = HashMap::new();
    let mut replacements = HashMap::new();
    let mut repeated = 0;
    for (path, bytes) in std::mem::take(&mut context.untyped_bytes) {
        let Blob::Part(file, range) = bytes else { continue };
        if range.end - range.start < LEAST_BYTES {
            continue;
        }
        let place = (file.to_string(), range.clone());
        match opened.get(&place) {
            Some(inner) => repeated += inner.len(),
            None => drop(opened.insert(place.clone(), open(&file, range, &join(&path), context)?)),
        }
        if repeated > MAX_REPEATED_LEAVES {
            return Err(Error::unsupported("its tree repeats itself past the limit for its size"));
        }
        let below = |leaf: &Leaf| leaf.clone().with_path([&path, leaf.path()].concat());
        let inner: Vec<_> = opened[&place].iter().map(below).collect();
        replacements.extend((!inner.is_empty()).then_some((path, inner)));
    }
    if replacements.is_empty() {
        return Ok(leaves);
    }
    let replaced = |leaf: Leaf| replacements.remove(leaf.path()).unwrap_or(vec![leaf]);
    Ok(leaves.into_iter().flat_map(replaced).collect())
}

/// The leaves of the file in `range` of `outer`; none unless it is a file with arrays.
fn open(
    outer: &Location,
    range: Range<u64>,
    name: &str,
    context: &mut OpenContext,
) -> Result<Vec<Leaf>> {
    let file = outer.archive([(String::new(), Content::Stored(range))]);
    let mut alone = OpenContext {
        prefix: format!("{}{name}.", context.prefix),
        // An index in a pickle must not lead to the files beside it.
        in_index: true,
        unpacking: context.unpacking.clone(),
        ..OpenContext::new(context.options, context.selector)
    };
    let opened = file::open(&file, &mut alone);
    context.unpacking = alone.unpacking;
    let leaves = match opened {
        Ok(leaves) => leaves.unwrap_or_default(),
        // Any bytes may start as a format does by chance, and they stay bytes.
        Err(error) if error.is_damaged_or_unsupported() || error.kind() == ErrorKind::Invalid => {
            Vec::new()
        }
        Err(failure) => return Err(failure),
    };
    if alone.origin.info.data_absent || !leaves.iter().any(|leaf| *leaf.kind() == Kind::Array) {
        return Ok(Vec::new());
    }
    context.origin.info.warnings.extend(alone.origin.info.warnings);
    context.origin.info.problems.extend(alone.origin.info.problems);
    Ok(leaves)
}
