//! Reads a whole checkpoint, and reports its damage and what could not be checked.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Mutex,
};

use splashdown_array::{Event, nonfinite};
use splashdown_base::parallel::lock;
use splashdown_formats::check_side_files;

use super::beside::verify_beside;
use super::digest::Digests;
use crate::{Checkpoint, Error, Findings, Leaf, NotFinite, Reader, Result};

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

/// What [`verify`] found. [`Report::findings`] sorts it by what it means.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Report {
    /// The damage to the checkpoint as a whole.
    pub problems: Vec<Error>,
    /// The verdict on each leaf, in the checkpoint's order.
    pub verdicts: Vec<Verdict>,
    pub(super) checkpoint: Checkpoint,
    /// The sound items and files beside the leaves, with their SHA-256 if that was worked out.
    pub(super) files: BTreeMap<String, Option<String>>,
    /// The names of those that are damaged.
    pub(super) damaged_files: Vec<String>,
    /// What a record of digests has shown, if the checkpoint was compared with one.
    pub(super) compared: Option<Compared>,
}

/// The outcome of a comparison with recorded digests, apart from the mismatches.
#[derive(Clone, Debug, Default)]
pub(super) struct Compared {
    /// Whether all leaves were compared, so that a missing one would have been noticed.
    pub is_whole: bool,
    /// The files beside the leaves that the record does not cover.
    pub unrecorded_files: Vec<String>,
    /// The recorded files that the checkpoint's format cannot hold.
    pub absent_files: Vec<String>,
}

impl Report {
    /// Whether everything was read, and no damage was found. A fault of the kind
    /// [`Unsupported`](crate::ErrorKind::Unsupported) is no damage, but its leaf was not read.
    pub fn is_ok(&self) -> bool {
        self.problems.is_empty() && self.verdicts.iter().all(|verdict| verdict.faults.is_empty())
    }

    /// The damage, and what could not be checked, by the leaves' names.
    pub fn findings(&self) -> Findings {
        let mut findings = Findings::default();
        self.problems.iter().for_each(|problem| findings.add_fault(problem));
        let lacks_record = self.compared.is_none();
        for (leaf, verdict) in self.leaves() {
            if !verdict.faults.is_empty() {
                verdict.faults.iter().for_each(|fault| findings.add_fault(fault));
                continue;
            }
            let name = || leaf.name().to_owned();
            let &Verdict { nan, infinite: inf, unchecked, omitted_chunks, .. } = verdict;
            findings.not_finite.extend((nan + inf > 0).then(|| NotFinite {
                name: name(),
                nan,
                inf,
            }));
            findings.unchecked.extend((unchecked && lacks_record).then(name));
            findings.omitted_chunks.extend((omitted_chunks > 0 && lacks_record).then(name));
            findings.digests.extend(verdict.sha256.clone().map(|digest| (name(), digest)));
        }
        findings.may_lack_leaves = self.checkpoint.origin().may_lack_leaves;
        match &self.compared {
            Some(compared) => {
                findings.may_lack_leaves &= !compared.is_whole;
                findings.unchecked_files.clone_from(&compared.unrecorded_files);
                findings.absent_files.clone_from(&compared.absent_files);
            }
            None => findings.unchecked_files.extend(self.files.keys().cloned()),
        }
        findings
    }

    pub(super) fn leaves(&self) -> impl Iterator<Item = (&Leaf, &Verdict)> {
        self.checkpoint.leaves().iter().zip(&self.verdicts)
    }
}

/// Checks all of `checkpoint`. Damage is reported; only a failure such as an I/O error is returned
/// as an error.
pub fn verify(checkpoint: &Checkpoint, depth: Depth, reader: &Reader) -> Result<Report> {
    let origin = checkpoint.origin();
    let verdicts = verify_leaves(checkpoint.leaves(), depth, reader)?;
    let beside = verify_beside(origin, depth)?;
    let (mut damaged_files, mut faults): (Vec<_>, Vec<_>) = beside.faults.into_iter().unzip();
    damaged_files.extend(origin.damage_beside.iter().filter_map(|(item, _)| item.clone()));
    for tree in &origin.orbax_trees {
        faults.extend(check_side_files(tree)?);
    }
    for member in origin.zip_members.iter().filter(|_| depth != Depth::Quick) {
        let hits_leaf = |fault: &Error| {
            let mut of_leaves = verdicts.iter().flat_map(|verdict| &verdict.faults);
            of_leaves.any(|other| other.file() == fault.file())
        };
        match member.check(u64::MAX) {
            Err(failure) if !failure.is_damaged_or_unsupported() => return Err(failure),
            checked => faults.extend(checked.err().filter(|fault| !hits_leaf(fault))),
        }
    }
    let mut problems = origin.info.problems.clone();
    problems.extend(origin.lost_items.iter().map(|(_, lost)| lost.clone()));
    problems.extend(origin.damage_beside.iter().map(|(_, error)| error.clone()));
    for fault in faults {
        if !problems.contains(&fault) {
            problems.push(fault);
        }
    }
    if !problems.is_empty() || verdicts.iter().any(|verdict| !verdict.faults.is_empty()) {
        origin.check_is_at_rest()?;
    }
    Ok(Report {
        problems,
        verdicts,
        checkpoint: checkpoint.clone(),
        files: beside.digests,
        damaged_files,
        compared: None,
    })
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

pub(super) fn verify_leaves(
    leaves: &[Leaf],
    depth: Depth,
    reader: &Reader,
) -> Result<Vec<Verdict>> {
    // Verdicts are locked in place, a group at a time, which avoids a second list of mutexes.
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
    unify_cut_offs(leaves, &mut verdicts);
    Ok(verdicts)
}

impl Verdict {
    fn note(&mut self, event: Event) {
        /// The list is capped, because a leaf of a million chunks may have lost them all.
        const MAX_FAULTS: usize = 16;
        match event {
            Event::Failed(fault)
                if self.faults.len() < MAX_FAULTS && !self.faults.contains(&fault) =>
            {
                self.faults.push(fault);
            }
            Event::Failed(_) => {}
            Event::Unchecked => self.unchecked = true,
            Event::Omitted => self.omitted_chunks += 1,
        }
    }
}
