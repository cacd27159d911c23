//! Output to a bucket, where nothing can be renamed. The data goes to its final place, under names
//! that no old file has, and the small files that make it a checkpoint come last.

use std::collections::BTreeSet;

use super::inventory::{Role, files_below, role};
use super::{Address, Destination, Files, Output, unique};
use crate::storage::optional;
use crate::{Result, parallel};

pub struct Stage {
    pub(super) output: Output,
    /// The files of the checkpoint that is being replaced.
    old: BTreeSet<String>,
    marker: Files,
    /// Whether what has been uploaded goes again when this is dropped.
    discard: bool,
}

impl Stage {
    pub(super) fn begin(to: &Destination, old: Vec<String>, marker: Files) -> Result<Stage> {
        let tag = (!old.is_empty()).then_some(format!("{:08x}", unique()? as u32));
        let address = Address { root: to.location.clone(), shown: to.place.to_string(), tag };
        // A single object appears whole or not at all by itself.
        let (old, discard) = (old.into_iter().collect(), to.is_folder);
        let stage = Stage { output: Output::at(address)?, old, marker, discard };
        if stage.old.is_empty() {
            stage.put(&stage.marker)?;
        }
        Ok(stage)
    }

    pub(super) fn commit(mut self, files: Files) -> Result<()> {
        // Once the old checkpoint starts to go, the new data is the only copy here.
        self.discard &= self.old.is_empty();
        let old = |wanted| self.old.iter().filter(move |name| role(name) == Some(wanted));
        if !self.old.is_empty() {
            self.delete(old(Role::Mark))?;
            self.put(&self.marker)?;
            self.delete(old(Role::Detail))?;
        }
        self.put(&files)?;
        self.discard = false;
        self.delete(old(Role::Data))
    }

    fn put(&self, files: &Files) -> Result<()> {
        files.iter().try_for_each(|(name, bytes)| self.output.put(name, bytes))
    }

    fn delete<'a>(&self, names: impl Iterator<Item = &'a String>) -> Result<()> {
        let places: Vec<_> = names.map(|name| self.output.place(name)).collect();
        let delete = |(): &mut (), index: usize| optional(places[index].delete()).map(drop);
        parallel::for_each(places.len(), self.output.root.threads(), delete)
    }

    fn discard(&self) -> Result<()> {
        let mut ours = files_below(&self.output.root)?;
        ours.retain(|name| !self.old.contains(name));
        // The marker goes last, so that what is left never looks finished.
        let is_marker = |name: &&String| self.marker.iter().any(|(marker, _)| marker == *name);
        self.delete(ours.iter().filter(|name| !is_marker(name) && role(name).is_some()))?;
        self.delete(ours.iter().filter(is_marker))
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        if self.discard {
            let _best_effort = self.discard();
        }
    }
}
