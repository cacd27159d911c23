//! One save by several processes.
//!
//! Process 0 begins the output and publishes its address. Each process then writes its own
//! database and reports. Process 0 commits once all have, and publishes how that went. Every
//! message can be an error instead, so only a process that dies makes the others wait.

use std::{collections::BTreeMap, time::Instant};

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use splashdown_base::fingerprint::Fingerprint;
use splashdown_base::json::parse_json;
use splashdown_formats::{Layout, ShardedLeaf, ShardedStage, ShardedWriter};
use splashdown_storage::staging::{Address, Output};

use super::agree::Processes;
use crate::rules::signature;
use crate::write::{Compression, WriteOptions};
use crate::{Error, Leaf, Reader, Result, sha256};

/// The keys of the three messages. That of a report is followed by the process's number.
const INVITATION: &str = "invitation";
const REPORTS: &str = "reports";
const OUTCOME: &str = "outcome";

/// How to save. By default one process writes everything, compressed, and replaces nothing.
#[derive(Clone, Debug, Default)]
pub struct SaveOptions {
    pub(super) replace: bool,
    pub(super) write: WriteOptions,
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

    /// Chooses between the default [`Compression`] and none.
    pub fn compress(self, compress: bool) -> Self {
        self.compression((!compress).then_some(Compression::None))
    }

    /// How the chunks are compressed.
    pub fn compression(self, compression: impl Into<Option<Compression>>) -> Self {
        Self { write: self.write.compression(compression), ..self }
    }

    /// The version of Zarr: 2, which is the default, or 3.
    pub fn zarr(self, version: impl Into<Option<u8>>) -> Self {
        Self { write: self.write.zarr(version), ..self }
    }

    /// Writes text files beside the leaves, such as a model's `config.json`.
    #[doc(hidden)]
    pub fn files(mut self, files: BTreeMap<String, String>) -> Self {
        self.write.files = files;
        self
    }

    /// Saves together with other processes, all of which make the same call.
    pub fn processes(self, processes: impl Into<Option<Processes>>) -> Self {
        Self { processes: processes.into(), ..self }
    }
}

/// Writes one tree as Orbax, to a path or to an `s3://` or `gs://` location.
///
/// The checkpoint appears whole or not at all, and is on the disk when this returns. If a process
/// fails, all do. They also fail if they differ in the destination, in how chunks are stored, in a
/// leaf's dtype, shape or shards, or in the value of a leaf that is not in shards.
pub fn save(
    leaves: &[ShardedLeaf],
    destination: &str,
    options: &SaveOptions,
    reader: &Reader,
) -> Result<()> {
    let writer = |_: &Layout| ShardedWriter::tree(leaves, &options.write);
    let job = SaveJob {
        leaves: leaves.iter().map(ShardedLeaf::leaf).collect(),
        json: &BTreeMap::new(),
        purpose: destination.into(),
        writer: &writer,
        begin: &|| {
            let layout = Layout::default();
            let writer = writer(&layout)?;
            let stage = writer.begin(destination, options.replace)?;
            Ok(Begun { layout, writer, stage })
        },
        after_commit: &|| Ok(()),
    };
    job.run(options, reader)
}

/// What one process brings to a save.
pub(super) struct SaveJob<'a> {
    pub leaves: Vec<&'a Leaf>,
    pub json: &'a BTreeMap<String, String>,
    /// What is saved where, in words on which all processes must agree.
    pub purpose: String,
    /// Makes another process's writer, for the layout that process 0 has found.
    pub writer: &'a dyn Fn(&Layout) -> Result<ShardedWriter>,
    /// These two run in process 0 alone.
    pub begin: &'a dyn Fn() -> Result<Begun>,
    pub after_commit: &'a dyn Fn() -> Result<()>,
}

/// The save as process 0 has begun it.
pub(super) struct Begun {
    pub layout: Layout,
    pub writer: ShardedWriter,
    pub stage: ShardedStage,
}

/// Where process 0 has begun the output, and what it takes the save to be.
#[derive(Serialize, Deserialize)]
struct Invitation {
    address: Address,
    purpose: String,
    /// The version of Zarr and the compression, which process 0 declares for all chunks.
    storage: String,
    layout: Layout,
    fingerprints: Vec<u32>,
    json: BTreeMap<String, u32>,
}

impl SaveJob<'_> {
    pub fn run(&self, options: &SaveOptions, reader: &Reader) -> Result<()> {
        let Some(processes) = &options.processes else {
            let begun = (self.begin)()?;
            begun.writer.write(0, begun.stage.output(), reader)?;
            return self.commit(begun, 1);
        };
        let storage = options.write.describe_chunks();
        if processes.index == 0 {
            self.lead(processes, &storage, reader)
        } else {
            self.follow(processes, &storage, reader)
        }
    }

    fn commit(&self, begun: Begun, processes: usize) -> Result<()> {
        begun.writer.commit(begun.stage, processes)?;
        (self.after_commit)()
    }

    fn lead(&self, processes: &Processes, storage: &str, reader: &Reader) -> Result<()> {
        let begun = self.invite(storage, reader);
        processes.tell(INVITATION, begun.as_ref().map(|(_, invitation)| invitation))?;
        let (begun, _) = begun?;

        let mut written = begun.writer.write(0, begun.stage.output(), reader);
        // Even after a failure all are heard, so that none still writes when the output is removed.
        let wait = (Instant::now(), processes.timeout);
        for other in 1..processes.count {
            let report = processes.hear::<()>(&format!("{REPORTS}/{other}"), other, wait);
            written = written.and(report);
            if written.is_err()
                && (wait.0.elapsed() > wait.1 || splashdown_base::context::check().is_err())
            {
                break;
            }
        }
        let outcome = written.and_then(|()| self.commit(begun, processes.count));
        let told = processes.tell(OUTCOME, outcome.as_ref());
        outcome.and(told).map_err(|error| error.in_file(&self.purpose))?;
        processes.forget(INVITATION)?;
        processes.forget(REPORTS)
    }

    fn invite(&self, storage: &str, reader: &Reader) -> Result<(Begun, Invitation)> {
        let fingerprints = self.fingerprints(reader)?;
        let begun = (self.begin)()?;
        let invitation = Invitation {
            address: begun.stage.output().address.clone(),
            purpose: self.purpose.clone(),
            storage: storage.into(),
            layout: begun.layout.clone(),
            fingerprints,
            json: self.json_fingerprints()?,
        };
        Ok((begun, invitation))
    }

    fn follow(&self, processes: &Processes, storage: &str, reader: &Reader) -> Result<()> {
        // The longer wait lets process 0 say which other one is missing.
        let wait = || (Instant::now(), processes.timeout.saturating_mul(2));
        let invitation = processes.hear(INVITATION, 0, wait());
        let written = invitation.and_then(|invitation: Invitation| {
            let writer = (self.writer)(&invitation.layout)?;
            writer.write(processes.index, &self.accept(invitation, storage, reader)?, reader)
        });
        let told = processes.tell(&format!("{REPORTS}/{}", processes.index), written.as_ref());
        let outcome = written.and(told).and_then(|()| processes.hear(OUTCOME, 0, wait()));
        outcome.map_err(|error| error.in_file(&self.purpose))
    }

    /// The output of `invitation`, if this process is saving the same thing.
    fn accept(&self, invitation: Invitation, storage: &str, reader: &Reader) -> Result<Output> {
        if invitation.purpose != self.purpose {
            return Err(Error::invalid(format!("process 0 saves {} instead", invitation.purpose)));
        }
        if invitation.storage != storage {
            let cause = format!("process 0 writes {}, not {storage}", invitation.storage);
            return Err(Error::invalid(cause));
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
        for (name, ours) in self.json_fingerprints()? {
            if invitation.json.get(&name) != Some(&ours) {
                let cause = format!("process 0 has another value for the item `{name}`, or none");
                return Err(Error::invalid(cause)
                    .hint("give the same value in every process, or give it in process 0 alone"));
            }
        }
        Output::at(invitation.address)
    }

    /// A digest of what each leaf is. Only process 0 writes a leaf that is not in shards, so its
    /// value counts too: those of the other processes would be lost without a word.
    fn fingerprints(&self, reader: &Reader) -> Result<Vec<u32>> {
        let is_whole = |leaf: &Leaf| leaf.shard_shape().is_none() && leaf.kind().has_data();
        let whole = self.leaves.iter().copied().filter(|leaf| is_whole(leaf));
        let mut digests = sha256(&whole.cloned().collect::<Vec<_>>(), reader)?.into_iter();
        let of_leaf = |leaf: &&Leaf| {
            let values = if is_whole(leaf) { digests.next() } else { None };
            // A string's signature holds its text.
            fingerprint(&(signature(leaf), leaf.shard_shape(), values))
        };
        Ok(self.leaves.iter().map(of_leaf).collect())
    }

    fn json_fingerprints(&self) -> Result<BTreeMap<String, u32>> {
        let of_item = |(name, text): (&String, &String)| {
            let json: Box<RawValue> = parse_json(text.as_bytes(), name).map_err(Error::invalid)?;
            Ok((name.clone(), fingerprint(&with_sorted_keys(&json))))
        };
        self.json.iter().map(of_item).collect()
    }
}

fn fingerprint(value: &impl serde::Serialize) -> u32 {
    let digest = Fingerprint::default().add(value).finish();
    u32::from_str_radix(&digest[..8], 16).expect("a digest is hexadecimal")
}

/// A text that does not depend on the order of keys, which may differ between processes. Numbers
/// stay as they were written, since parsing would round the 128 bits of a NumPy generator's state.
fn with_sorted_keys(json: &RawValue) -> String {
    if let Ok(object) = serde_json::from_str::<BTreeMap<String, &RawValue>>(json.get()) {
        let fields = object
            .iter()
            .map(|(key, it)| format!("{}:{},", serde_json::json!(key), with_sorted_keys(it)));
        format!("{{{}}}", fields.collect::<String>())
    } else if let Ok(list) = serde_json::from_str::<Vec<&RawValue>>(json.get()) {
        format!("[{}]", list.into_iter().map(with_sorted_keys).collect::<Vec<_>>().join(","))
    } else {
        json.get().to_owned()
    }
}
