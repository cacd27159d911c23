//! The one way to publish output: its files appear together or not at all, and of two writers to
//! one place, one wins and the other fails.
//!
//! Nothing here knows a format. The caller decides whether what lies at a destination may be
//! replaced, and says which [`Role`] each of its files has.
//!
//! A job that can be resumed notes each piece of data that it writes in a journal. The next run
//! checks those pieces, and tells the format's writer which it need not make again.

mod bucket;
mod claim;
mod file;
mod hidden;
mod journal;
mod local;
mod output;
mod recover;
mod remove;
mod small_writes;
mod staged_file;
#[cfg(all(test, feature = "remote"))]
mod tests;
mod uncached;
mod upload;
mod write_back;

use std::{collections::BTreeMap, io, path::Path, sync::Arc};

use serde::{Deserialize, Serialize};
use splashdown_base::{Audience, Error, ErrorKind, Result};

use crate::location::Location;
pub use claim::{is_bookkeeping, is_seen_in};
pub use file::OutputFile;
pub use hidden::sweep_folder;
use journal::Journal;
pub use journal::{Piece, Resume, gaps_in, pieces_in};
pub use local::{Staged, resolve_parent};
pub use output::{Address, Output};
pub use remove::remove_folder;
pub use staged_file::StagedFile;

/// Small files by name.
pub type Files = Vec<(String, Vec<u8>)>;

/// What a file is to the output that it belongs to. In a bucket, this decides when it is deleted.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Role {
    /// The file makes its folder look whole, so it is deleted first.
    Mark,
    /// Other metadata is deleted before the new metadata is written.
    Detail,
    /// Data is deleted last, once the new output is whole.
    Data,
}

/// Files by their paths in a folder.
pub type Roles = BTreeMap<String, Role>;

/// How an output is to be published.
#[derive(Clone, Copy)]
pub struct Target {
    /// Whether the output is a folder, or else a single file.
    pub is_folder: bool,
    /// Whether it may replace what is there.
    pub replace: bool,
    /// Ends the name of the hidden local folder, so that other programs know it to be unfinished.
    pub ending: &'static str,
}

impl Target {
    fn file(replace: bool) -> Target {
        Target { is_folder: false, replace, ending: ".tmp" }
    }
}

/// The steps of a commit that depend on the format. Most are for a bucket, which cannot rename.
pub struct CommitHooks<'a> {
    /// Files that show the folder to be unfinished, until the commit writes them again.
    pub marker: Files,
    /// The files that are to be replaced. Fails if what is at the destination must stay.
    pub list_replaced_files: &'a dyn Fn() -> Result<Roles>,
    /// Picks the data that workers have uploaded from all files in the folder.
    pub select_data_files: fn(&[String]) -> Vec<String>,
    /// Set if a later run of the same job may carry on from this one.
    pub resume: Option<&'a Resume>,
}

/// Output under way. If it is dropped before it is committed, it is removed.
pub enum Stage {
    /// A hidden file or folder beside the destination.
    Local(Staged, Box<Output>),
    /// Objects at the destination, which lack their metadata until the commit.
    Bucket(Box<bucket::Stage>),
}

impl Stage {
    /// Starts the output for the path or URL `name`.
    pub fn begin(name: &str, target: Target, hooks: CommitHooks) -> Result<Stage> {
        let location = Location::parse(name)?;
        if location.is_remote() {
            let job = bucket::Job { url: name, root: &location, target, hooks };
            let stage = job.begin(recover::journal_of(&location).as_deref())?;
            return Ok(Stage::Bucket(Box::new(stage)));
        }
        (hooks.list_replaced_files)()?;
        // From disk to disk, checking what is there would take as long as writing it again.
        let resume = hooks.resume.filter(|resume| resume.has_remote_source());
        let mut staged = Staged::begin(Path::new(name), target, resume.map(|it| &*it.plan))?;
        let root = staged.path().to_str();
        let root = root.ok_or_else(|| Error::invalid("its folder's name is not Unicode"))?.into();
        let address = Address { root, shown: name.into(), tag: None, claim: None };
        let mut output = Output::at(address)?;
        if let Some(resume) = resume {
            let journal = Journal::open(&staged.journal(), resume);
            output.kept = journal.as_ref().map(Journal::state).unwrap_or_default();
            let is_same_job = output.kept.is_of(resume).inspect_err(|_| staged.leave())?;
            if !is_same_job {
                output.kept = Default::default();
            }
            recover::on_disk(&output.root, &mut output.kept).inspect_err(|_| staged.leave())?;
            match &journal {
                Some(journal) if is_same_job => journal.resume_after(&output.kept, name),
                journal => drop(journal.as_ref().map(Journal::start_anew)),
            }
            output.journal = journal.map(Arc::new);
        }
        Ok(Stage::Local(staged, Box::new(output)))
    }

    /// Whether what lies at `destination` is the unfinished output of the job that `resume` names.
    pub fn is_resumable(destination: &Location, resume: &Resume) -> Result<bool> {
        let journal = recover::journal_of(destination);
        journal.map_or(Ok(false), |journal| bucket::is_resumable(destination, resume, &journal))
    }

    /// Ends the job after `error`. What it has written stays if another run can use it, and the
    /// error then says so.
    pub fn abandon(self, error: Error) -> Error {
        match self {
            Stage::Local(mut staged, output) => {
                let advised = output.journal.and_then(|journal| journal.keep_after(&error));
                advised.inspect(|_| staged.leave()).unwrap_or(error)
            }
            Stage::Bucket(stage) => stage.abandon(error),
        }
    }

    /// Keeps a local output from all who are not in `audience`. A bucket has its own policy.
    pub fn restrict(&mut self, audience: Audience) -> Result<()> {
        match self {
            Stage::Local(staged, _) => staged.restrict(audience),
            Stage::Bucket(_) => Ok(()),
        }
    }

    /// Where the files go.
    pub fn output(&self) -> &Output {
        match self {
            Stage::Local(_, output) => output,
            Stage::Bucket(stage) => &stage.output,
        }
    }

    /// Adds `files` in their order, the last of which says that all is there, and publishes.
    pub fn commit(self, files: Files) -> Result<()> {
        match self {
            Stage::Local(mut staged, output) => {
                let written = files.iter().try_for_each(|(name, bytes)| output.put(name, bytes));
                let published = written.and_then(|()| staged.publish());
                published.map_err(|error| Stage::Local(staged, output).abandon(error))
            }
            Stage::Bucket(stage) => stage.commit(files),
        }
    }
}

/// The error of the writer that loses a race.
fn overtaken() -> Error {
    Error::new(ErrorKind::Exists, "something else wrote to it meanwhile, and that is kept")
}

/// 128 bits that no other call gives, also in a forked process.
pub fn unique() -> Result<u128> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map_err(|error| io::Error::other(error.to_string()))?;
    Ok(u128::from_le_bytes(bytes))
}
