//! Checking that the pieces of a plan are there, without reading them.

use std::collections::HashMap;

use super::plan::Job;
use super::{Event, Plan, Reader};
use crate::array::tap;
use crate::storage::{Blob, Place, optional};
use crate::{Leaf, Result, parallel};

/// A Git LFS pointer is shorter than this.
const POINTER_BYTES: u64 = 200;

/// The size of each file by its name; `None` if it is missing.
type Sizes = HashMap<String, Result<Option<u64>>>;

impl Reader<'_> {
    /// Looks at the size of each file that `leaves` need, and tells the observer what is amiss.
    pub(crate) fn check_sizes(&self, leaves: &[Leaf]) -> Result<()> {
        Plan::in_rounds(self, leaves, |_, _| tap(|_| Ok(())), |jobs| self.check_jobs(leaves, &jobs))
    }

    fn check_jobs(&self, leaves: &[Leaf], jobs: &[Job]) -> Result<()> {
        let files = jobs.iter().filter_map(|job| job.piece.blob.as_ref()?.file());
        let files: HashMap<String, &Place> = files.map(|file| (file.to_string(), file)).collect();
        let (names, files): (Vec<_>, Vec<_>) = files.into_iter().unzip();
        let threads = files.first().map_or(1, |file| file.threads());
        let sizes: Sizes = names.into_iter().zip(parallel::map(&files, threads, size)).collect();
        let check = |job: &Job| is_stored(job, &sizes).map_err(|error| job.blame(error));
        for (job, stored) in jobs.iter().zip(parallel::map(jobs, threads, check)) {
            for want in &job.wants {
                match (&stored, self.observer) {
                    (Err(error), _) => self.fail(leaves, want.leaf, error.clone())?,
                    (Ok(false), Some(observer)) => observer(want.leaf, Event::Omitted),
                    (Ok(_), _) => {}
                }
            }
        }
        Ok(())
    }
}

fn size(file: &&Place) -> Result<Option<u64>> {
    let size = optional(file.data_size())?;
    if size.is_some_and(|size| size < POINTER_BYTES) {
        file.refuse_placeholder(&file.head(64)?)?;
    }
    Ok(size)
}

/// Whether the job's piece is stored. Fails if it should be and is not all there.
fn is_stored(job: &Job, sizes: &Sizes) -> Result<bool> {
    let Some(blob) = &job.piece.blob else { return Ok(false) };
    let Some(file) = blob.file() else { return Ok(true) };
    match (sizes[&file.to_string()].clone()?, blob) {
        (size, Blob::File(_)) => job.decoder.check_file(&job.piece, size).map(|()| size.is_some()),
        (None, _) => Err(file.missing()),
        (Some(size), Blob::Part(_, range)) if size < range.end => Err(file.cut_off(range.end)),
        (Some(_), _) => Ok(true),
    }
}
