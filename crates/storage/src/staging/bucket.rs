//! Output to a bucket, where nothing can be renamed. The data goes to its final place, under names
//! that no old file has, and the small files that make it whole come last.

use std::{collections::BTreeSet, fs::File, sync::Arc};

use splashdown_base::parallel::lock;
use splashdown_base::{Error, ErrorKind, Result, context, optional, parallel};

use super::claim::Claim;
use super::journal::{Event, Journal, Past, Resume};
use super::output::{Address, Output};
use super::{Files, Protocol, Role, Roles, Target, claim, recover, unique};
use crate::location::Location;

pub struct Stage {
    pub(super) output: Output,
    claim: Claim,
    /// The files that are being replaced.
    old: Roles,
    marker: Files,
    data_among: fn(&[String]) -> Vec<String>,
    /// Whether what has been uploaded goes again when this is dropped.
    discard: bool,
    /// Objects that an earlier run of this job has left, and that are of no use.
    litter: Vec<String>,
    /// Whether all stays as it is when this is dropped, for another run to resume.
    is_left: bool,
    is_committed: bool,
}

/// Whether what lies at `root` was left by a killed job with this plan.
pub(super) fn is_resumable(root: &Location, resume: &Resume) -> Result<bool> {
    let journal = recover::journal_of(root).and_then(|path| File::open(path).ok());
    let Some(journal) = journal.filter(|file| file.try_lock().is_ok()) else { return Ok(false) };
    match Past::read(&journal) {
        past if !past.is_of(resume)? => Ok(false),
        Past { claimed: Some((claim, ..)), .. } => claim.is_kept(root),
        Past { claiming: Some((token, marker)), .. } => {
            let is_marked =
                |(name, bytes): &(String, Vec<u8>)| claim::holds(&root.join(name), bytes);
            Ok(Claim::Folder { token }.is_kept(root)?
                || marker.first().map_or(Ok(false), is_marked)?)
        }
        _ => Ok(false),
    }
}

fn open_journal(root: &Location, resume: &Resume) -> Option<Journal> {
    let path = recover::journal_of(root)?;
    std::fs::create_dir_all(path.parent()?).ok()?;
    Journal::open(&path, resume)
}

/// Undoes what a dead job has left that would be in the way, or that nobody else could find.
fn clear_away(root: &Location, mut past: Past) -> Result<()> {
    recover::abort_uploads(root, &mut past);
    match (past.claimed, past.claiming) {
        (Some((claim @ Claim::Object { .. }, ..)), _) => claim.release(root),
        (None, Some((token, marker))) => {
            Claim::Folder { token }.release(root)?;
            remove_marker(root, &marker)
        }
        _ => Ok(()),
    }
}

impl Stage {
    pub(super) fn begin(
        location: &str,
        root: &Location,
        target: Target,
        protocol: Protocol,
    ) -> Result<Stage> {
        let Some((journal, resume)) =
            protocol.resume.and_then(|it| Some((open_journal(root, it)?, it)))
        else {
            return Stage::anew(location, root, target, protocol, None);
        };
        let (mut past, journal) = (journal.past(), Arc::new(journal));
        if past.is_of(resume)?
            && let Some((claim, tag, old)) = past.claimed.clone()
            && claim.is_kept(root)?
        {
            let finds_old_object = claim.finds_old_object(root)?;
            if (finds_old_object || !old.is_empty()) && !target.replace {
                return Err(Error::exists().in_file(root));
            }
            // The old object may well have the size of the new one.
            if finds_old_object {
                past.files.values_mut().for_each(|file| file.whole = None);
            }
            let litter = recover::in_bucket(root, &mut past, &journal)?;
            let marker = past.claiming.take().map_or(protocol.marker, |(_, marker)| marker);
            let mut stage = Stage::new(location, claim, tag, marker, protocol.data_among)?;
            journal.carry_on(&past, &root.to_string());
            lock(&stage.output.uploaded).extend(past.files.keys().cloned());
            (stage.output.journal, stage.output.kept) = (Some(journal), past);
            // The killed run may have begun to delete the old output.
            (stage.discard, stage.old, stage.litter) =
                (target.is_folder && old.is_empty(), old, litter);
            return Ok(stage);
        }
        clear_away(root, past)?;
        let noted = journal.start_anew().map(|()| journal.clone());
        Stage::anew(location, root, target, protocol, noted).inspect_err(|error| {
            if error.kind() != ErrorKind::Io && error.kind() != ErrorKind::Interrupted {
                journal.remove();
            }
        })
    }

    fn new(
        location: &str,
        claim: Claim,
        tag: Option<String>,
        marker: Files,
        data_among: fn(&[String]) -> Vec<String>,
    ) -> Result<Stage> {
        let shown = Location::parse(location)?.to_string();
        let output =
            Output::at(Address { root: location.into(), shown, tag, claim: Some(claim.clone()) })?;
        let (old, litter) = Default::default();
        Ok(Stage {
            output,
            claim,
            old,
            marker,
            data_among,
            discard: false,
            litter,
            is_left: false,
            is_committed: false,
        })
    }

    fn anew(
        location: &str,
        root: &Location,
        target: Target,
        Protocol { marker, survey, data_among, .. }: Protocol,
        journal: Option<Arc<Journal>>,
    ) -> Result<Stage> {
        let note = |event| journal.iter().for_each(|journal| journal.note(&event));
        let is_vacant = survey()?.is_empty();
        let take_over = target.is_folder && claim::is_claimed(root)?;
        if take_over && !target.replace {
            return Err(claim::taken(root));
        }
        let is_new = is_vacant && !take_over;
        let token = claim::token()?;
        if target.is_folder {
            note(Event::Claiming { token: token.clone(), marker: marker.clone() });
        }
        let claim = context::with_grace(|| match (target.is_folder, is_new) {
            (false, _) => Claim::on_object(root, token, target.replace),
            (true, true) => claim_new_folder(root, token, &marker),
            (true, false) => Claim::on_folder(root, token, take_over),
        })?;
        let tag = (target.is_folder && !is_new).then_some(format!("{:08x}", unique()? as u32));
        let mut stage = Stage::new(location, claim.clone(), tag.clone(), marker, data_among)?;
        // A single object appears whole or not at all by itself.
        if target.is_folder {
            context::with_grace(|| stage.settle_in(is_new, survey))?;
        }
        note(Event::Claimed { claim, tag, old: stage.old.clone() });
        stage.output.journal = journal;
        Ok(stage)
    }

    /// Looks at the folder again, now that it is claimed.
    fn settle_in(&mut self, is_new: bool, survey: &dyn Fn() -> Result<Roles>) -> Result<()> {
        let root = &self.output.root;
        // Another job may have come and gone between the first look and the claim.
        if !is_new {
            self.old = survey()?;
        } else if root.reopened().files_below()?.iter().any(|name| !self.is_scaffold(name)) {
            remove_marker(root, &self.marker)?;
            return Err(super::overtaken().in_file(root));
        }
        self.discard = true;
        if !is_new && self.old.is_empty() {
            self.marker.iter().try_for_each(|(name, bytes)| self.output.put(name, bytes))?;
        }
        Ok(())
    }

    /// Ends the job after `error`. What it has uploaded stays if another run can use it.
    pub(super) fn abandon(mut self, error: Error) -> Error {
        let advised = self.output.journal.as_ref().and_then(|journal| journal.keep_after(&error));
        self.is_left = advised.is_some();
        advised.unwrap_or(error)
    }

    fn is_scaffold(&self, name: &str) -> bool {
        claim::is_bookkeeping(name) || self.marker.iter().any(|(marker, _)| marker == name)
    }

    pub(super) fn commit(mut self, files: Files) -> Result<()> {
        let made = self.make_whole(files);
        self.is_committed = made.is_ok();
        made.map_err(|error| self.abandon(error))
    }

    fn make_whole(&mut self, files: Files) -> Result<()> {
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
        let uploaded = std::mem::take(&mut *lock(&self.output.uploaded));
        self.old.extend(self.litter.drain(..).map(|name| (name, Role::Data)));
        self.old.retain(|name, _| !uploaded.contains(name));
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
        ours.extend(lock(&self.output.uploaded).iter().chain(&self.litter).cloned());
        ours.retain(|name| !self.old.contains_key(name) && !self.is_scaffold(name));
        self.delete(ours)?;
        // The marker goes last, so that what is left never looks finished.
        self.claim.release(root)?;
        remove_marker(root, &self.marker)
    }
}

/// The marker comes before the claim, so that the folder never exists without it.
fn claim_new_folder(root: &Location, token: String, marker: &Files) -> Result<Claim> {
    for (name, bytes) in marker {
        if !claim::create(&root.join(name), bytes)? {
            return Err(claim::taken(root));
        }
    }
    Claim::on_folder(root, token, false).or_else(|lost| remove_marker(root, marker).and(Err(lost)))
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
        if self.is_left {
            return;
        }
        let Output { root, journal, .. } = &self.output;
        let tidied = context::cleaning_up(|| {
            if let Some(journal) = journal.as_ref().filter(|_| !self.is_committed) {
                recover::abort_uploads(root, &mut journal.past());
            }
            let discarded = if self.discard { self.discard() } else { Ok(()) };
            self.claim.release(root).and(discarded)
        });
        // If the bucket is out of reach, the journal is all that says whose its leftovers are.
        journal.iter().filter(|_| tidied.is_ok()).for_each(|journal| journal.remove());
    }
}
