//! Fingerprints a conversion, so that a rerun resumes only if nothing has changed.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use splashdown_base::fingerprint::Fingerprint;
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
        let first_location = |source: &&Checkpoint| {
            let origin = source.origin();
            origin.files.iter().chain(&origin.orbax_trees).chain(&origin.folders).next().cloned()
        };
        let locations: Vec<Location> = sources.iter().map(first_location).collect::<Option<_>>()?;
        if !locations.iter().any(Location::is_remote) && !self.destination().contains("://") {
            return None;
        }
        let mut plan = Fingerprint::default();
        plan.add(&(env!("CARGO_PKG_VERSION"), self.destination(), self.shares()));
        plan.add(&(&options.open, options.rules.mapping.fingerprint(), &self.writer.options));
        for location in &locations {
            plan.add(&location.versions()?);
        }
        self.result.add_to(&mut plan);
        let overflows = self.result.account.counters.iter().map(|(_, count)| count);
        let not_finite = self.averaged.iter().flat_map(|sources| &sources.not_finite);
        let counters: Vec<Arc<AtomicU64>> = overflows.chain(not_finite).cloned().collect();
        let has_no_warnings =
            Arc::new(move || counters.iter().all(|count| count.load(Relaxed) == 0));
        Some(Resume { plan: plan.finish(), sources: locations, has_no_warnings })
    }
}
