//! Output to a bucket, where nothing can be renamed. The data goes to its final place, under names
//! that no old file has, and the small files that make it whole come last.
//!
//! A job moves through the [`Phase`]s below, and may end in any of them. The phase alone decides
//! what is then cleaned up.
//!
//! ```text
//! Claimed -> Uploading -> Committing -> Published
//!                \____________\____________\______> Suspended
//! ```

use std::{collections::BTreeSet, fs::File, path::Path, sync::Arc};

use splashdown_base::parallel::lock;
use splashdown_base::{Error, ErrorKind, Result, context, optional, parallel};

use super::claim::{self, Claim};
use super::journal::{Event, Journal, JournalState, Resume};
use super::output::{Address, Output};
use super::{CommitHooks, Files, Role, Roles, Target, recover, unique};
use crate::location::Location;

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    /// The job holds the claim, but what lies in the folder may be another job's. If it ends here,
    /// only the claim is released.
    Claimed,
    /// Any old output is still whole. If the job ends here, what it has uploaded is deleted.
    Uploading,
    /// The old output may be partly deleted, or an earlier run may have made the new one whole. If
    /// the job ends here, its data stays, as that may be the only copy.
    Committing,
    /// The new output is whole. Only old data and the claim are left to remove.
    Published,
    /// The job has failed, and all stays as it is for the next run to resume.
    Suspended,
}

pub struct Stage {
    pub(super) output: Output,
    phase: Phase,
    claim: Claim,
    /// The files that are being replaced.
    old: Roles,
    marker: Files,
    select_data_files: fn(&[String]) -> Vec<String>,
    /// Objects that an earlier run of this job has left, and that are of no use.
    unused: Vec<String>,
    /// The names of the files that the commit has begun to put, in order.
    metadata: Vec<String>,
}

/// Whether what lies at `root` was left by a killed job with this plan.
pub(super) fn is_resumable(root: &Location, resume: &Resume, journal: &Path) -> Result<bool> {
    let Some(journal) = File::open(journal).ok().filter(|file| file.try_lock().is_ok()) else {
        return Ok(false);
    };
    match JournalState::read(&journal) {
        past if !past.is_of(resume)? => Ok(false),
        JournalState { claimed: Some((claim, ..)), .. } => claim.is_kept(root),
        JournalState { claiming: Some((token, marker)), .. } => {
            let is_marked =
                |(name, bytes): &(String, Vec<u8>)| claim::holds(&root.join(name), bytes);
            Ok(Claim::Folder { token }.is_kept(root)?
                || marker.first().map_or(Ok(false), is_marked)?)
        }
        _ => Ok(false),
    }
}

/// Undoes what a dead job has left that would be in the way, or that nobody else could find.
fn clear_away(root: &Location, mut past: JournalState) -> Result<()> {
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

/// Where a job writes, and how.
pub(super) struct Job<'a> {
    /// The destination's URL as it was given, which workers parse again.
    pub url: &'a str,
    pub root: &'a Location,
    pub target: Target,
    pub hooks: CommitHooks<'a>,
}

impl Job<'_> {
    /// Resumes the run that the file `journal` tells of, if it can, or else starts anew.
    pub fn begin(&self, journal: Option<&Path>) -> Result<Stage> {
        let open = |(path, resume): (&Path, _)| {
            std::fs::create_dir_all(path.parent()?).ok()?;
            Some((Arc::new(Journal::open(path, resume)?), resume))
        };
        let Some((journal, resume)) = journal.zip(self.hooks.resume).and_then(open) else {
            return self.start(None);
        };
        let past = journal.state();
        if past.is_of(resume)?
            && let Some((claim, tag, old)) = past.claimed.clone()
            && claim.is_kept(self.root)?
        {
            return self.resume(claim, tag, old, past, journal);
        }
        clear_away(self.root, past)?;
        self.start(journal.start_anew().map(|()| journal.clone())).inspect_err(|error| {
            if error.kind() != ErrorKind::Io && error.kind() != ErrorKind::Interrupted {
                journal.remove();
            }
        })
    }

    fn stage(&self, claim: Claim, tag: Option<String>) -> Result<Stage> {
        let shown = self.root.to_string();
        let address = Address { root: self.url.into(), shown, tag, claim: Some(claim.clone()) };
        let mut output = Output::at(address)?;
        // This shares the connections that have been made so far.
        output.root = self.root.reopened();
        Ok(Stage {
            output,
            phase: Phase::Claimed,
            claim,
            old: Roles::new(),
            marker: self.hooks.marker.clone(),
            select_data_files: self.hooks.select_data_files,
            unused: Vec::new(),
            metadata: Vec::new(),
        })
    }

    fn start(&self, journal: Option<Arc<Journal>>) -> Result<Stage> {
        let Job { root, target, hooks, .. } = self;
        let note = |event| journal.iter().for_each(|journal| journal.note(&event));
        let is_vacant = (hooks.list_replaced_files)()?.is_empty();
        let take_over = target.is_folder && claim::is_claimed(root)?;
        if take_over && !target.replace {
            return Err(claim::taken(root));
        }
        let is_new = is_vacant && !take_over;
        let token = claim::token()?;
        if target.is_folder {
            note(Event::Claiming { token: token.clone(), marker: hooks.marker.clone() });
        }
        let claim = context::with_grace(|| match (target.is_folder, is_new) {
            (false, _) => Claim::on_object(root, token, target.replace),
            (true, true) => claim_new_folder(root, token, &hooks.marker),
            (true, false) => Claim::on_folder(root, token, take_over),
        })?;
        let tag = (target.is_folder && !is_new).then_some(format!("{:08x}", unique()? as u32));
        let mut stage = self.stage(claim.clone(), tag.clone())?;
        if target.is_folder {
            context::with_grace(|| stage.list_again(is_new, hooks.list_replaced_files))?;
        }
        stage.phase = Phase::Uploading;
        note(Event::Claimed { claim, tag, old: stage.old.clone() });
        stage.output.journal = journal;
        Ok(stage)
    }

    fn resume(
        &self,
        claim: Claim,
        tag: Option<String>,
        old: Roles,
        mut past: JournalState,
        journal: Arc<Journal>,
    ) -> Result<Stage> {
        let finds_old_object = claim.finds_old_object(self.root)?;
        if (finds_old_object || !old.is_empty()) && !self.target.replace {
            return Err(Error::exists().in_file(self.root));
        }
        // The old object may have the size of the new one, and must not be taken for it.
        if finds_old_object {
            past.files.values_mut().for_each(|file| file.whole = None);
        }
        let unused = recover::in_bucket(self.root, &mut past, &journal)?;
        let mut stage = self.stage(claim, tag)?;
        // The journal may have lost its last lines, so any old output could be partly deleted.
        let may_be_committing = past.is_committing || !old.is_empty();
        stage.phase = if may_be_committing { Phase::Committing } else { Phase::Uploading };
        stage.unused = unused;
        stage.old = old;
        if let Some((_, marker)) = past.claiming.take() {
            stage.marker = marker;
        }
        journal.resume_after(&past, &self.root.to_string());
        lock(&stage.output.uploaded).extend(past.files.keys().cloned());
        stage.output.journal = Some(journal);
        stage.output.kept = past;
        Ok(stage)
    }
}

impl Stage {
    /// Another job may have come and gone between the first listing of the folder and the claim.
    fn list_again(&mut self, is_new: bool, list: &dyn Fn() -> Result<Roles>) -> Result<()> {
        let root = &self.output.root;
        if !is_new {
            self.old = list()?;
        } else if root.reopened().files_below()?.iter().any(|name| !self.is_marker_or_claim(name)) {
            remove_marker(root, &self.marker)?;
            return Err(super::overtaken().in_file(root));
        }
        self.phase = Phase::Uploading;
        if !is_new && self.old.is_empty() {
            self.marker.iter().try_for_each(|(name, bytes)| self.output.put(name, bytes))?;
        }
        Ok(())
    }

    /// Ends the job after `error`. What it has uploaded stays if another run can use it.
    pub(super) fn abandon(mut self, error: Error) -> Error {
        let advised = self.output.journal.as_ref().and_then(|journal| journal.keep_after(&error));
        advised.inspect(|_| self.phase = Phase::Suspended).unwrap_or(error)
    }

    pub(super) fn commit(mut self, files: Files) -> Result<()> {
        // A single object has appeared whole by itself.
        if let Claim::Object { .. } = self.claim {
            self.phase = Phase::Published;
            return Ok(());
        }
        self.commit_folder(files).map_err(|error| self.abandon(error))
    }

    fn commit_folder(&mut self, files: Files) -> Result<()> {
        self.claim.lock(&self.output.root)?;
        self.output.journal.iter().for_each(|journal| journal.note(&Event::Committing));
        if !self.old.is_empty() {
            self.phase = Phase::Committing;
            // The marker overwrites the file of its name, so the folder always says what it is.
            let marks = self.old(Role::Mark).into_iter();
            self.delete(marks.filter(|name| !self.is_marker_or_claim(name)))?;
            self.put_metadata(self.marker.clone())?;
            self.claim.check_lock(&self.output.root)?;
            self.delete(self.old(Role::Detail))?;
        }
        self.put_metadata(files)?;
        self.phase = Phase::Published;
        self.old.extend(self.unused.drain(..).map(|name| (name, Role::Data)));
        self.delete(self.old(Role::Data))
    }

    fn is_marker_or_claim(&self, name: &str) -> bool {
        claim::is_bookkeeping(name) || self.marker.iter().any(|(marker, _)| marker == name)
    }

    /// The old files with `role`, except those that new ones have overwritten.
    fn old(&self, role: Role) -> Vec<String> {
        let uploaded = lock(&self.output.uploaded);
        let old = self.old.iter().filter(|(name, its)| **its == role && !uploaded.contains(*name));
        old.map(|(name, _)| name.clone()).collect()
    }

    /// Puts small files in their order, for as long as the lock is held.
    fn put_metadata(&mut self, files: Files) -> Result<()> {
        files.into_iter().try_for_each(|(name, bytes)| {
            self.claim.check_lock(&self.output.root)?;
            lock(&self.output.uploaded).insert(name.clone());
            self.metadata.push(name.clone());
            self.output.location(&name).put(bytes)
        })
    }

    fn delete(&self, names: impl IntoIterator<Item = String>) -> Result<()> {
        let places: Vec<_> = names.into_iter().map(|name| self.output.location(&name)).collect();
        let delete = |(): &mut (), index: usize| optional(places[index].delete()).map(drop);
        parallel::for_each(places.len(), self.output.root.threads(), delete)
    }

    /// Deletes what this job has uploaded to its folder, and nothing that may be another's.
    fn discard(&self) -> Result<()> {
        let root = &self.output.root;
        let present = root.reopened().files_below()?;
        let mut ours: BTreeSet<_> = (self.select_data_files)(&present).into_iter().collect();
        let tag = self.output.tag();
        ours.retain(|name| tag.is_none_or(|tag| name.contains(tag)));
        match self.claim.check(root) {
            // The names without a tag may be the winner's by now.
            Err(lost) if lost.kind() == ErrorKind::Exists && tag.is_none() => return Ok(()),
            Err(lost) if lost.kind() == ErrorKind::Exists => return self.delete(ours),
            kept => kept?,
        }
        // A request that failed may still have made the output whole. So the commit is undone
        // before any data goes, and the marker goes last: what is left never looks finished.
        for name in self.metadata.iter().rev() {
            match self.marker.iter().find(|(marker, _)| marker == name) {
                Some((_, bytes)) => root.join(name).put(bytes.clone())?,
                None => self.delete([name.clone()])?,
            }
        }
        ours.extend(lock(&self.output.uploaded).iter().chain(&self.unused).cloned());
        ours.retain(|name| !self.old.contains_key(name) && !self.is_marker_or_claim(name));
        self.delete(ours)?;
        self.claim.release(root)?;
        remove_marker(root, &self.marker)
    }

    /// Does what the job's phase calls for when it ends.
    fn clean_up(&self) -> Result<()> {
        let Output { root, journal, .. } = &self.output;
        let abort_uploads = || {
            journal.iter().for_each(|journal| recover::abort_uploads(root, &mut journal.state()));
        };
        match (self.phase, &self.claim) {
            (Phase::Suspended, _) => return Ok(()),
            (Phase::Claimed | Phase::Published, _) => self.claim.release(root)?,
            (Phase::Committing, _) | (Phase::Uploading, Claim::Object { .. }) => {
                abort_uploads();
                self.claim.release(root)?;
            }
            (Phase::Uploading, Claim::Folder { .. }) => {
                abort_uploads();
                let discarded = self.discard();
                self.claim.release(root).and(discarded)?;
            }
        }
        journal.iter().for_each(|journal| journal.remove());
        Ok(())
    }
}

/// A job that is dropped without a commit, as after a panic or a worker's failure, cleans up too.
impl Drop for Stage {
    fn drop(&mut self) {
        // If the bucket is out of reach, the journal stays and tells the next run what to remove.
        let _ = context::cleaning_up(|| self.clean_up());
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
    marker.iter().try_for_each(|(name, bytes)| claim::remove_own(&root.join(name), bytes))
}
