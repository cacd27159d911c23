//! Where a checkpoint is written: what may be replaced there, and what must be left alone.

use std::{
    collections::BTreeSet,
    path::{Component, Path},
    sync::Mutex,
};

use splashdown_base::parallel::lock;
use splashdown_base::{Audience, Error, Result, context};

use splashdown_storage::Location;
use splashdown_storage::staging::{CommitHooks, Files, Resume, Stage, Target, resolve_parent};

use super::guard::{self, check_apart};
use super::inventory;
use crate::context::Origin;
use crate::names::UNFINISHED;
use crate::writer::WriteOptions;

/// A file or folder that is to be written.
pub(crate) struct Destination {
    /// The path or URL as the user gave it.
    pub name: String,
    /// The paths of the files that the output has beside its arrays. Old files at these paths are
    /// replaced, whatever else is known of them.
    pub beside: BTreeSet<String>,
    pub location: Location,
    pub target: Target,
    /// Set if the job may carry on from an earlier run.
    pub resume: Option<Resume>,
    /// The files and folders of the sources that have been checked.
    sources: Mutex<Vec<Location>>,
}

impl Destination {
    pub fn new(location: &str, is_folder: bool, options: &WriteOptions) -> Result<Self> {
        let name = location.strip_prefix("file://").unwrap_or(location).to_owned();
        if name.is_empty() {
            return Err(Error::invalid("the destination has no name"));
        }
        let mut location = Location::parse(&name)?;
        // What is checked must be what is written, also if the way there has `missing/..` in it.
        if !location.is_remote()
            && Path::new(&name).components().any(|part| part == Component::ParentDir)
        {
            location = Location::parse(&resolve_parent(Path::new(&name))?.to_string_lossy())?;
        }
        // By this ending, Orbax and we take the hidden folder for a save that never finished.
        let target = Target { is_folder, replace: options.replace, ending: UNFINISHED };
        let beside = options.files.keys().chain(options.carried.files.keys()).cloned().collect();
        Ok(Destination { name, beside, location, target, resume: None, sources: Mutex::default() })
    }

    /// Fails if writing here could cost any data: that of `sources`, or what is here already.
    pub fn check(&self, sources: &[&Origin]) -> Result<()> {
        sources.iter().try_for_each(|source| check_apart(&self.location.to_string(), source))?;
        lock(&self.sources).extend(sources.iter().flat_map(|source| guard::locations_of(source)));
        match &self.resume {
            Some(resume) if Stage::is_resumable(&self.location, resume)? => Ok(()),
            _ => guard::old_files(self).map(drop),
        }
    }

    /// Starts the output. `marker` are files that show a folder in a bucket to be unfinished. Only
    /// a job that runs `in_one_process` can be resumed.
    pub fn stage(&self, marker: Files, in_one_process: bool) -> Result<Stage> {
        guard::check_no_alias(self, &lock(&self.sources))?;
        let list_replaced_files = &|| guard::old_files(self);
        let resume = self.resume.as_ref().filter(|_| in_one_process);
        let hooks = CommitHooks {
            marker,
            list_replaced_files,
            select_data_files: inventory::data_among,
            resume,
        };
        let mut stage = Stage::begin(&self.name, self.target, hooks)?;
        stage.restrict(self.audience())?;
        Ok(stage)
    }

    /// Who may read all that has been read so far. The sources may have been opened by another job.
    fn audience(&self) -> Audience {
        lock(&self.sources).iter().map(Location::audience).chain([context::audience()]).collect()
    }

    /// Adds `files` in their order, the last of which says that all is there, and publishes.
    pub fn commit(&self, mut stage: Stage, files: Files) -> Result<()> {
        // A local folder goes as a whole, and someone may have put files in it in the meantime.
        if !self.location.is_remote() && self.target.replace {
            guard::old_files(self)?;
        }
        // The sources' data files, which may be more private, have been opened since the start.
        stage.restrict(self.audience())?;
        stage.commit(files)
    }
}
