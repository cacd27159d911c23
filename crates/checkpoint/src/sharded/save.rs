//! One save by several processes.
//!
//! Process 0 begins the output and publishes its address. Each process then writes its own
//! database and reports. Process 0 commits once all have, and publishes how that went. Every
//! message can be an error instead, so only a process that dies makes the others wait.

use std::time::Instant;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use splashdown_formats::{ShardedLeaf, ShardedStage, ShardedWriter};
use splashdown_storage::staging::{Address, Output};

use super::agree::Processes;
use crate::{Error, Kind, Leaf, Reader, Result, sha256};

/// The keys of the three messages. That of a report is followed by the process's number.
const INVITATION: &str = "invitation";
const REPORTS: &str = "reports";
const OUTCOME: &str = "outcome";

/// How to save. By default one process writes everything, compressed, and replaces nothing.
#[derive(Clone, Debug, Default)]
pub struct SaveOptions {
    pub(super) replace: bool,
    pub(super) uncompressed: bool,
    processes: Option<Processes>,
}

impl SaveOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Replaces a checkpoint at the destination, once the new one is on the disk.
    pub fn replace(self, replace: bool) -> Self {
        Self { replace, ..self }
    }

    /// Whether to compress. Either way each chunk is a zstd frame with a checksum.
    pub fn compress(self, compress: bool) -> Self {
        Self { uncompressed: !compress, ..self }
    }

    /// Saves together with other processes, all of which make the same call.
    pub fn processes(self, processes: impl Into<Option<Processes>>) -> Self {
        Self { processes: processes.into(), ..self }
    }
}

/// Writes one tree as Orbax, to a path or to an `s3://` or `gs://` location.
///
/// The checkpoint appears whole or not at all, and is on the disk when this returns. If a process
/// fails, all do. They also fail if they differ in the destination, in a leaf's dtype, shape or
/// shards, or in the values of a whole array.
pub fn save(
    leaves: &[ShardedLeaf],
    destination: &str,
    options: &SaveOptions,
    reader: &Reader,
) -> Result<()> {
    let job = SaveJob {
        writer: ShardedWriter::tree(leaves, !options.uncompressed),
        leaves: leaves.iter().map(ShardedLeaf::leaf).collect(),
        purpose: destination.into(),
        begin: &|writer| writer.begin(destination, options.replace),
        after_commit: &|| Ok(()),
    };
    job.run(options, reader)
}

/// What one process brings to a save.
pub(super) struct SaveJob<'a> {
    /// An error here is passed on, since the other processes may not have met it.
    pub writer: Result<ShardedWriter>,
    pub leaves: Vec<&'a Leaf>,
    /// What is saved where, in words on which all processes must agree.
    pub purpose: String,
    /// These two run in process 0 alone.
    pub begin: &'a dyn Fn(&ShardedWriter) -> Result<ShardedStage>,
    pub after_commit: &'a dyn Fn() -> Result<()>,
}

/// Where process 0 has begun the output, and what it takes the save to be.
#[derive(Serialize, Deserialize)]
struct Invitation {
    address: Address,
    purpose: String,
    fingerprints: Vec<u32>,
}

impl SaveJob<'_> {
    pub fn run(&self, options: &SaveOptions, reader: &Reader) -> Result<()> {
        let Some(processes) = &options.processes else {
            let stage = (self.begin)(self.writer()?)?;
            self.writer()?.write(0, stage.output(), reader)?;
            return self.commit(stage, 1);
        };
        if processes.index == 0 {
            self.lead(processes, reader)
        } else {
            self.follow(processes, reader)
        }
    }

    fn writer(&self) -> Result<&ShardedWriter> {
        self.writer.as_ref().map_err(Error::clone)
    }

    fn commit(&self, stage: ShardedStage, processes: usize) -> Result<()> {
        self.writer()?.commit(stage, processes)?;
        (self.after_commit)()
    }

    fn lead(&self, processes: &Processes, reader: &Reader) -> Result<()> {
        let begun = self.invite(reader);
        processes.tell(INVITATION, begun.as_ref().map(|(_, invitation)| invitation))?;
        let (stage, _) = begun?;

        let mut written = self.writer()?.write(0, stage.output(), reader);
        // Even after a failure all are heard, so that none still writes when the output is removed.
        let wait = (Instant::now(), processes.timeout);
        for other in 1..processes.count {
            let report = processes.hear::<()>(&format!("{REPORTS}/{other}"), other, wait, reader);
            written = written.and(report);
            if written.is_err() && (wait.0.elapsed() > wait.1 || reader.check_stop().is_err()) {
                break;
            }
        }
        let outcome = written.and_then(|()| self.commit(stage, processes.count));
        let told = processes.tell(OUTCOME, outcome.as_ref());
        outcome.and(told).map_err(|error| error.in_file(&self.purpose))?;
        processes.forget(INVITATION)?;
        processes.forget(REPORTS)
    }

    fn invite(&self, reader: &Reader) -> Result<(ShardedStage, Invitation)> {
        let fingerprints = self.fingerprints(reader)?;
        let stage = (self.begin)(self.writer()?)?;
        let (address, purpose) = (stage.output().address.clone(), self.purpose.clone());
        Ok((stage, Invitation { address, purpose, fingerprints }))
    }

    fn follow(&self, processes: &Processes, reader: &Reader) -> Result<()> {
        // The longer wait lets process 0 say which other one is missing.
        let wait = || (Instant::now(), processes.timeout.saturating_mul(2));
        let invitation = processes.hear(INVITATION, 0, wait(), reader);
        let written = invitation.and_then(|invitation| {
            self.writer()?.write(processes.index, &self.accept(invitation, reader)?, reader)
        });
        let told = processes.tell(&format!("{REPORTS}/{}", processes.index), written.as_ref());
        let outcome = written.and(told).and_then(|()| processes.hear(OUTCOME, 0, wait(), reader));
        outcome.map_err(|error| error.in_file(&self.purpose))
    }

    /// The output of `invitation`, if this process is saving the same thing.
    fn accept(&self, invitation: Invitation, reader: &Reader) -> Result<Output> {
        if invitation.purpose != self.purpose {
            return Err(Error::invalid(format!("process 0 saves {} instead", invitation.purpose)));
        }
        let (ours, theirs) = (self.fingerprints(reader)?, invitation.fingerprints);
        if ours.len() != theirs.len() {
            let cause = format!("process 0 has {} leaves, not {}", theirs.len(), ours.len());
            return Err(Error::invalid(cause));
        }
        if let Some(at) = ours.iter().zip(theirs).position(|(ours, theirs)| *ours != theirs) {
            let cause = "process 0 has another name, dtype, shape or sharding for it or, as it is \
                         not sharded, other values";
            return Err(Error::invalid(cause).in_leaf(self.leaves[at].name()));
        }
        Output::at(invitation.address)
    }

    /// A digest of what each leaf is. Only process 0 writes a whole array, so the values of one
    /// count too: those of the other processes would be lost without a word.
    fn fingerprints(&self, reader: &Reader) -> Result<Vec<u32>> {
        let is_whole_array = |leaf: &Leaf| {
            leaf.shard_shape().is_none() && matches!(leaf.kind(), Kind::Array | Kind::PrngKey(_))
        };
        let whole = self.leaves.iter().copied().filter(|leaf| is_whole_array(leaf));
        let mut digests = sha256(&whole.cloned().collect::<Vec<_>>(), reader)?.into_iter();
        let fingerprint = |leaf: &&Leaf| {
            let values = if is_whole_array(leaf) { digests.next() } else { None };
            let form = (leaf.name(), leaf.kind().name(), leaf.dtype(), leaf.shape());
            let digest = Sha256::digest(format!("{form:?} {:?} {values:?}", leaf.shard_shape()));
            u32::from_le_bytes(*digest.first_chunk().expect("a digest has 32 bytes"))
        };
        Ok(self.leaves.iter().map(fingerprint).collect())
    }
}
