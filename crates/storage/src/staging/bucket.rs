//! Output to a bucket, where nothing can be renamed. The data goes to its final place, under names
//! that no old file has, and the small files that make it whole come last.

use std::collections::BTreeSet;

use super::claim::Claim;
use super::output::{Address, Output};
use super::{Files, Protocol, Role, Roles, Target, claim, unique};
use crate::error::{ErrorKind, Result, optional};
use crate::location::Location;
use crate::parallel;
use crate::parallel::lock;

pub struct Stage {
    pub(super) output: Output,
    claim: Claim,
    /// The files that are being replaced.
    old: Roles,
    marker: Files,
    data_among: fn(&[String]) -> Vec<String>,
    /// Whether what has been uploaded goes again when this is dropped.
    discard: bool,
}

impl Stage {
    pub(super) fn begin(
        location: &str,
        root: &Location,
        target: Target,
        Protocol { marker, survey, data_among }: Protocol,
    ) -> Result<Stage> {
        let is_vacant = survey()?.is_empty();
        let take_over = target.is_folder && claim::is_claimed(root)?;
        if take_over && !target.replace {
            return Err(claim::taken(root));
        }
        let is_new = is_vacant && !take_over;
        let claim = match (target.is_folder, is_new) {
            (false, _) => Claim::on_object(root, target.replace)?,
            (true, true) => claim_new_folder(root, &marker)?,
            (true, false) => Claim::on_folder(root, take_over)?,
        };
        let tag = (target.is_folder && !is_new).then_some(format!("{:08x}", unique()? as u32));
        let (root_name, shown) = (location.into(), root.to_string());
        let address = Address { root: root_name, shown, tag, claim: Some(claim.clone()) };
        let (output, old) = (Output::at(address)?, Roles::new());
        let mut stage = Stage { output, claim, old, marker, data_among, discard: false };
        // A single object appears whole or not at all by itself.
        if !target.is_folder {
            return Ok(stage);
        }
        // Another job may have come and gone between the first look and the claim.
        if !is_new {
            stage.old = survey()?;
        } else if root.reopened().files_below()?.iter().any(|name| !stage.is_scaffold(name)) {
            remove_marker(root, &stage.marker)?;
            return Err(super::overtaken().in_file(root));
        }
        stage.discard = true;
        if !is_new && stage.old.is_empty() {
            stage.marker.iter().try_for_each(|(name, bytes)| stage.output.put(name, bytes))?;
        }
        Ok(stage)
    }

    fn is_scaffold(&self, name: &str) -> bool {
        claim::is_bookkeeping(name) || self.marker.iter().any(|(marker, _)| marker == name)
    }

    pub(super) fn commit(mut self, files: Files) -> Result<()> {
        if let Claim::Object { .. } = self.claim {
            return Ok(());
        }
        let root = &self.output.root;
        self.claim.lock(root)?;
        // Once the old output starts to go, the new data is the only copy here.
        self.discard &= self.old.is_empty();
        if !self.old.is_empty() {
            // The marker replaces its namesake at once, so the folder always says what it is.
            self.delete(self.old(Role::Mark).into_iter().filter(|name| !self.is_scaffold(name)))?;
            self.publish(&self.marker)?;
            self.claim.check_lock(root)?;
            self.delete(self.old(Role::Detail))?;
        }
        self.publish(&files)?;
        self.discard = false;
        self.delete(self.old(Role::Data))
    }

    /// The old files with `role`, but for those that new ones have been written over.
    fn old(&self, role: Role) -> Vec<String> {
        let uploaded = lock(&self.output.uploaded);
        let old = self.old.iter().filter(|(name, its)| **its == role && !uploaded.contains(*name));
        old.map(|(name, _)| name.clone()).collect()
    }

    /// Puts small files in their order, for as long as the lock is held.
    fn publish(&self, files: &Files) -> Result<()> {
        files.iter().try_for_each(|(name, bytes)| {
            self.claim.check_lock(&self.output.root)?;
            lock(&self.output.uploaded).insert(name.clone());
            self.output.location(name).put(bytes.clone())
        })
    }

    fn delete(&self, names: impl IntoIterator<Item = String>) -> Result<()> {
        let places: Vec<_> = names.into_iter().map(|name| self.output.location(&name)).collect();
        let delete = |(): &mut (), index: usize| optional(places[index].delete()).map(drop);
        parallel::for_each(places.len(), self.output.root.threads(), delete)
    }

    /// Deletes what this job has uploaded, and nothing that may be another's.
    fn discard(&self) -> Result<()> {
        let root = &self.output.root;
        let present = root.reopened().files_below()?;
        let mut ours: BTreeSet<_> = (self.data_among)(&present).into_iter().collect();
        let tag = self.output.tag();
        ours.retain(|name| tag.is_none_or(|tag| name.contains(tag)));
        match self.claim.check(root) {
            // The names without a tag may be the winner's by now.
            Err(lost) if lost.kind() == ErrorKind::Exists && tag.is_none() => return Ok(()),
            Err(lost) if lost.kind() == ErrorKind::Exists => return self.delete(ours),
            kept => kept?,
        }
        ours.extend(lock(&self.output.uploaded).iter().cloned());
        ours.retain(|name| !self.old.contains_key(name) && !self.is_scaffold(name));
        self.delete(ours)?;
        // The marker goes last, so that what is left never looks finished.
        self.claim.release(root)?;
        remove_marker(root, &self.marker)
    }
}

/// The marker comes before the claim, so that the folder never exists without it.
fn claim_new_folder(root: &Location, marker: &Files) -> Result<Claim> {
    for (name, bytes) in marker {
        if !claim::create(&root.join(name), bytes)? {
            return Err(claim::taken(root));
        }
    }
    Claim::on_folder(root, false).or_else(|lost| remove_marker(root, marker).and(Err(lost)))
}

/// Deletes the marker's files if they are still this job's.
fn remove_marker(root: &Location, marker: &Files) -> Result<()> {
    for (name, bytes) in marker {
        if claim::holds(&root.join(name), bytes)? {
            optional(root.join(name).delete())?;
        }
    }
    Ok(())
}

impl Drop for Stage {
    fn drop(&mut self) {
        if self.discard {
            let _best_effort = self.discard();
        }
        let _best_effort = self.claim.release(&self.output.root);
    }
}
