//! A conversion that is shared among workers, which may be other processes or machines.

use std::{
    collections::HashSet,
    fmt,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use serde::{Deserialize, Serialize};
use splashdown_base::fingerprint::Fingerprint;
use splashdown_formats::Writer;
use splashdown_formats::names::{MANIFEST, METADATA};
use splashdown_storage::staging::{Address, Output, Stage};

use super::conversion::{Conversion, ConvertOptions};
use crate::rules::Reshaped;
use crate::{Error, Reader, Result};

/// A conversion whose parts are with workers. Dropping it removes what they have written.
pub struct Job {
    ticket: Ticket,
    parts: usize,
    stage: Stage,
    writer: Arc<Writer>,
    result: Reshaped,
}

#[derive(PartialEq, Serialize, Deserialize)]
struct Ticket {
    plan: String,
    step: Option<u64>,
    part_bytes: u64,
    output: Address,
}

#[derive(Serialize, Deserialize)]
struct Receipt {
    ticket: Ticket,
    part: usize,
    /// The counters that are not zero, by position.
    overflows: Vec<(usize, u64)>,
}

impl Conversion {
    /// Starts to write the destination in parts, for workers to do with [`Conversion::run_part`].
    ///
    /// A part is one safetensors file, or one `ocdbt.process_N` with about `part_bytes` of the
    /// data, which may be a piece of one leaf.
    pub fn share(&self, part_bytes: u64) -> Result<Job> {
        if self.averaged.is_some() {
            return Err(Error::unsupported("an average cannot be shared among workers"));
        }
        let stage = self.writer.begin()?;
        let ticket = Ticket {
            plan: self.fingerprint(part_bytes),
            step: self.result.checkpoint.info().step,
            part_bytes,
            output: stage.output().address.clone(),
        };
        let parts = self.writer.layout.parts(part_bytes);
        Ok(Job { ticket, parts, stage, writer: self.writer.clone(), result: self.result.clone() })
    }

    /// Writes one part of a [`Job`], in any process that sees the same storage, and returns its
    /// receipt. The first three arguments are those of [`Conversion::plan`]. A part may be tried
    /// again, even while an earlier try is still running.
    pub fn run_part(
        source: &str,
        destination: &str,
        options: &ConvertOptions,
        ticket: &str,
        part: usize,
        reader: &Reader,
    ) -> Result<String> {
        let ticket: Ticket = serde_json::from_str(ticket)
            .map_err(|_| Error::invalid("the ticket is not a job's"))?;
        // The worker opens the job's step, because a run that is still training may have a later
        // one by now.
        let options = options.clone().open(options.open.clone().step(ticket.step));
        let (this, _) = Conversion::unchecked(source, destination, &options, reader)?;
        if this.fingerprint(ticket.part_bytes) != ticket.plan {
            let cause =
                "this worker's plan is not the job's: its source, options or release differ";
            return Err(Error::invalid(cause));
        }
        if part >= this.writer.layout.parts(ticket.part_bytes) {
            return Err(Error::invalid(format!("the job has no part {part}")));
        }
        let output = Output::at(ticket.output.clone())?;
        this.writer.write_parts(part..part + 1, ticket.part_bytes, &output, reader)?;
        let counts =
            this.result.account.counters.iter().map(|(_, count)| count.load(Relaxed)).enumerate();
        let overflows = counts.filter(|(_, count)| *count > 0).collect();
        serde_json::to_string(&Receipt { ticket, part, overflows }).map_err(Error::invalid)
    }

    fn fingerprint(&self, part_bytes: u64) -> String {
        let checkpoint = &self.result.checkpoint;
        let mut plan = Fingerprint::default();
        plan.add(&(env!("CARGO_PKG_VERSION"), checkpoint.info().committed_ns));
        plan.add(&(self.writer.layout.parts(part_bytes), &self.writer.options));
        // Each worker opens the source for itself, and all must find the same version of it.
        let origin = checkpoint.origin();
        let trees = origin.orbax_trees.iter();
        let indexes = trees.flat_map(|tree| [tree.join(METADATA), tree.join(MANIFEST)]);
        for file in indexes.chain(origin.files.iter().cloned()) {
            plan.add(&file.version());
        }
        self.result.add_to(&mut plan);
        plan.finish()
    }
}

impl Job {
    /// How many parts there are.
    pub fn parts(&self) -> usize {
        self.parts
    }

    /// A short text that tells a worker which job this is. It holds no secret, and is good
    /// only for workers that run the same release.
    pub fn ticket(&self) -> String {
        serde_json::to_string(&self.ticket).expect("a ticket is plain data")
    }

    /// Publishes the destination, given a receipt for every part. The workers' overflows then show
    /// in [`Conversion::result`].
    pub fn commit(self, receipts: &[String]) -> Result<()> {
        let mut done = HashSet::new();
        for receipt in receipts {
            let receipt = serde_json::from_str::<Receipt>(receipt).ok();
            let receipt = receipt.filter(|receipt| receipt.ticket == self.ticket);
            let receipt = receipt.ok_or_else(|| Error::invalid("a receipt is not for this job"))?;
            if done.insert(receipt.part) {
                for (index, count) in receipt.overflows {
                    if let Some((_, counter)) = self.result.account.counters.get(index) {
                        counter.fetch_add(count, Relaxed);
                    }
                }
            }
        }
        if let Some(part) = (0..self.parts).find(|part| !done.contains(part)) {
            return Err(Error::invalid(format!(
                "part {part} has no receipt, so nothing was written"
            )));
        }
        self.writer.commit(self.stage, self.ticket.part_bytes)
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Job").field("parts", &self.parts).finish_non_exhaustive()
    }
}
