//! Reading everything, to say what is wrong and what cannot be known.

use std::{collections::HashMap, sync::Mutex};

use splashdown_array::{Event, nonfinite};
use splashdown_formats::check_side_files;
use splashdown_storage::parallel::lock;

use super::digest::Digests;
use crate::{Checkpoint, Error, Leaf, Reader, Result};

/// How far [`verify`] goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Depth {
    /// Checks the structure, and that every file is there and long enough. Decodes nothing.
    Quick,
    /// Decodes every chunk, checks every checksum, and counts NaN and Inf.
    Full,
    /// Also works out each leaf's SHA-256.
    Digests,
}

/// What [`verify`] found in one leaf.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Verdict {
    /// Why the leaf cannot be read. There is an error for each distinct cause.
    pub faults: Vec<Error>,
    /// Whether some of its bytes have no checksum, so that a flipped bit might not show.
    pub unchecked: bool,
    /// How many of its chunks are not stored. The format reads those as the fill value, and cannot
    /// tell them from chunks that were lost.
    pub omitted_chunks: u64,
    /// How many of its numbers are NaN.
    pub nan: u64,
    /// How many of its numbers are infinite.
    pub infinite: u64,
    /// With [`Depth::Digests`], what [`sha256`](crate::sha256) gives, if the leaf is sound.
    pub sha256: Option<String>,
}

/// What [`verify`] found.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Report {
    /// The damage to the checkpoint as a whole.
    pub problems: Vec<Error>,
    /// The verdict on each leaf, in the checkpoint's order.
    pub verdicts: Vec<Verdict>,
}

impl Report {
    /// Whether everything was read, and no damage was found. A fault of the kind
    /// [`Unsupported`](crate::ErrorKind::Unsupported) is no damage, but its leaf was not read.
    pub fn is_ok(&self) -> bool {
        self.problems.is_empty() && self.verdicts.iter().all(|verdict| verdict.faults.is_empty())
    }
}

/// Checks all of `checkpoint`. Damage goes in the report; only a failure to look is an error.
pub fn verify(checkpoint: &Checkpoint, depth: Depth, reader: &Reader) -> Result<Report> {
    let mut problems = checkpoint.info().problems.clone();
    problems.extend(checkpoint.origin().lost_items.iter().map(|(_, lost)| lost.clone()));
    problems.extend(checkpoint.origin().damage_beside.iter().map(|(_, error)| error.clone()));
    for tree in &checkpoint.origin().orbax_trees {
        for fault in check_side_files(tree)? {
            if !problems.contains(&fault) {
                problems.push(fault);
            }
        }
    }
    let mut verdicts = verify_leaves(checkpoint.leaves(), depth, reader)?;
    unify_cut_offs(checkpoint.leaves(), &mut verdicts);
    Ok(Report { problems, verdicts })
}

/// Gives all leaves in one cut-off file the same error. Each chunk knows only where it ends itself,
/// so the one that lies last gives the best figure for the file's length.
fn unify_cut_offs(leaves: &[Leaf], verdicts: &mut [Verdict]) {
    let mut last: HashMap<Option<String>, Error> = HashMap::new();
    let file = |fault: &Error| fault.file().map(str::to_owned);
    for fault in verdicts.iter().flat_map(|verdict| &verdict.faults) {
        if fault.needed_bytes() > last.get(&file(fault)).and_then(Error::needed_bytes) {
            last.insert(file(fault), fault.clone());
        }
    }
    for (leaf, verdict) in leaves.iter().zip(verdicts) {
        for fault in std::mem::take(&mut verdict.faults) {
            let unified = fault.needed_bytes().map(|_| last[&file(&fault)].for_leaf(leaf.name()));
            verdict.note(Event::Failed(unified.unwrap_or(fault)));
        }
    }
}

fn verify_leaves(leaves: &[Leaf], depth: Depth, reader: &Reader) -> Result<Vec<Verdict>> {
    // Neighbours share a lock, so that the list that is filled is the one that is returned.
    const GROUP: usize = 16;
    let mut verdicts = vec![Verdict::default(); leaves.len()];
    let groups: Vec<_> = verdicts.chunks_mut(GROUP).map(Mutex::new).collect();
    let observe = |leaf: usize, event| lock(&groups[leaf / GROUP])[leaf % GROUP].note(event);
    let reader = reader.clone().observed(&observe);
    let inspect = |leaf: usize, bytes: &[u8]| {
        let (nan, infinite) = nonfinite::count(leaves[leaf].array()?.dtype, bytes);
        if nan + infinite > 0 {
            let verdict = &mut lock(&groups[leaf / GROUP])[leaf % GROUP];
            verdict.nan += nan;
            verdict.infinite += infinite;
        }
        Ok(())
    };
    match depth {
        Depth::Quick => reader.check_sizes(leaves)?,
        Depth::Full => reader.blocks(leaves, |leaf, block| inspect(leaf, block.bytes))?,
        Depth::Digests => {
            let digests = Digests::new(leaves);
            reader.in_order(leaves, |leaf, _, bytes| {
                digests.update(leaf, bytes);
                inspect(leaf, bytes)
            })?;
            for (verdict, digest) in verdicts.iter_mut().zip(digests.finish()) {
                verdict.sha256 = digest.filter(|_| verdict.faults.is_empty());
            }
        }
    }
    Ok(verdicts)
}

impl Verdict {
    fn note(&mut self, event: Event) {
        /// Only this many faults are kept, because a leaf of a million chunks may have lost them
        /// all.
        const KEPT: usize = 16;
        match event {
            Event::Failed(fault) if self.faults.len() < KEPT && !self.faults.contains(&fault) => {
                self.faults.push(fault);
            }
            Event::Failed(_) => {}
            Event::Unchecked => self.unchecked = true,
            Event::Omitted => self.omitted_chunks += 1,
        }
    }
}
