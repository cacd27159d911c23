//! What two runs of a conversion must share for the second to carry on from the first.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use sha2::{Digest, Sha256};
use splashdown_storage::Location;
use splashdown_storage::staging::Resume;

use super::conversion::{Conversion, ConvertOptions};
use crate::Checkpoint;

impl Conversion {
    /// `None` if no network is involved, or if a source has no way to show that it has changed.
    pub(super) fn resume(
        &self,
        sources: &[&Checkpoint],
        options: &ConvertOptions,
    ) -> Option<Resume> {
        let opening = |source: &&Checkpoint| {
            let origin = source.origin();
            origin.files.iter().chain(&origin.orbax_trees).chain(&origin.folders).next().cloned()
        };
        let openings: Vec<Location> = sources.iter().map(opening).collect::<Option<_>>()?;
        if !openings.iter().any(Location::is_remote) && !self.destination().contains("://") {
            return None;
        }
        let (mut plan, release) = (Sha256::new(), env!("CARGO_PKG_VERSION"));
        let (options, shares) = (options.without_force(), self.shares());
        plan.update(format!("{release} {:?} {options:?} {shares:?}", self.destination()));
        for opening in &openings {
            plan.update(opening.versions()?);
        }
        for leaf in self.result.checkpoint.leaves() {
            plan.update(format!("{leaf:?}{:?}", self.result.account.histories.get(leaf.name())));
        }
        plan.update(&self.writer.options);
        let overflows = self.result.account.counters.iter().map(|(_, count)| count);
        let not_finite = self.averaged.iter().flat_map(|sources| &sources.not_finite);
        let counters: Vec<Arc<AtomicU64>> = overflows.chain(not_finite).cloned().collect();
        let is_uneventful = Arc::new(move || counters.iter().all(|count| count.load(Relaxed) == 0));
        Some(Resume { plan: format!("{:x}", plan.finalize()), sources: openings, is_uneventful })
    }
}
