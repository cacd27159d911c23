//! Checking that the chunks of a plan are there, without reading them.

use std::collections::HashMap;

use splashdown_base::{Result, optional, parallel};

use splashdown_storage::{Blob, Location};

use super::Reader;
use crate::source::{DecodeTask, Event, sink_fn};
use crate::tree::Leaf;

/// A Git LFS pointer is shorter than this.
const POINTER_BYTES: u64 = 200;

/// The size of each file by its name; `None` if it is missing.
type Sizes = HashMap<String, Result<Option<u64>>>;

impl Reader<'_> {
    /// Checks the size of each file that `leaves` need, and reports missing or short ones.
    #[doc(hidden)]
    pub fn check_sizes(&self, leaves: &[Leaf]) -> Result<()> {
        super::rounds::plan(
            self,
            leaves,
            &self.pool(),
            |_, array, plan| array.source.plan(&array.region(), sink_fn(|_| Ok(())), plan),
            move |tasks| self.check_tasks(leaves, &tasks),
        )
    }

    fn check_tasks(&self, leaves: &[Leaf], tasks: &[DecodeTask]) -> Result<()> {
        let files = tasks.iter().filter_map(|task| task.chunk.blob.as_ref()?.file());
        let files: HashMap<String, &Location> =
            files.map(|file| (file.to_string(), file)).collect();
        let (names, files): (Vec<_>, Vec<_>) = files.into_iter().unzip();
        let threads = files.first().map_or(1, |file| file.threads());
        let sizes: Sizes = names.into_iter().zip(parallel::map(&files, threads, size)).collect();
        let check = |task: &DecodeTask| is_stored(task, &sizes).map_err(|error| task.blame(error));
        for (task, stored) in tasks.iter().zip(parallel::map(tasks, threads, check)) {
            for request in &task.requests {
                match (&stored, self.observer) {
                    (Err(error), _) => self.fail(leaves, request.leaf, error.clone())?,
                    (Ok(false), Some(observer)) => observer(request.leaf, Event::Omitted),
                    (Ok(_), _) => {}
                }
            }
        }
        Ok(())
    }
}

fn size(file: &&Location) -> Result<Option<u64>> {
    let size = optional(file.data_size())?;
    if size.is_some_and(|size| size < POINTER_BYTES) {
        file.refuse_placeholder(&file.head(64)?)?;
    }
    Ok(size)
}

/// Whether the task's chunk is stored. Fails if it should be and is not all there.
fn is_stored(task: &DecodeTask, sizes: &Sizes) -> Result<bool> {
    let Some(blob) = &task.chunk.blob else { return Ok(false) };
    let Some(file) = blob.file() else { return Ok(true) };
    match (sizes[&file.to_string()].clone()?, blob) {
        (size, Blob::File(_)) => {
            task.decoder.check_file(&task.chunk, size).map(|()| size.is_some())
        }
        (None, _) => Err(file.missing()),
        (Some(size), Blob::Part(_, range)) if size < range.end => Err(file.cut_off(range.end)),
        (Some(_), _) => Ok(true),
    }
}
