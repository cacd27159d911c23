//! A run's folder: a `CheckpointManager` directory that one process at a time may write.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
};

use splashdown_base::options::RESUME;
use splashdown_checkpoint::{Checkpoint, OpenOptions, Reader, write};
use splashdown_formats::{Retention, RunFolder as Steps, Step};
use splashdown_models::{Settings, Trainer};
use splashdown_storage::Location;

use super::config::RunConfig;
use crate::error::{At, Result, bail, ensure};
use crate::lock::{self, FILE as LOCK};
use crate::media::files;
use crate::output;

pub struct RunFolder {
    path: PathBuf,
    is_new: bool,
    _lock: File,
}

impl RunFolder {
    /// Makes and locks the folder. Unless the run is resumed, the folder may hold no trained step.
    pub fn lock(path: &Path, resume: bool) -> Result<Self> {
        Self::try_lock(path, resume).at(path.display())
    }

    fn try_lock(path: &Path, resume: bool) -> Result<Self> {
        let is_local = path.to_str().is_some() && !Location::is_url(path);
        ensure!(is_local, "a run needs a local folder, whose name is UTF-8");
        let is_new = !path.exists();
        ensure!(is_new || path.is_dir(), "it is a file, and a run needs a folder");
        fs::create_dir_all(path)?;
        let entries = files::list(path)?;
        ensure!(
            entries.is_empty()
                || path.join(LOCK).exists()
                || entries.iter().any(|step| step.join(RunConfig::FILE).exists()),
            "it holds something other than a run of `train`; name a new folder"
        );
        let lock = lock::take(path, "train")?;
        let folder = Self { path: path.to_owned(), is_new, _lock: lock };
        if let Some(step @ 1..) = folder.steps()?.pop().filter(|_| !resume) {
            bail!("it holds a run at step {step}; {RESUME} carries on from there");
        }
        folder.remove_leftovers()?;
        Ok(folder)
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }

    pub fn location(&self) -> &str {
        self.path.to_str().expect("it was checked before it was locked")
    }

    fn list(&self) -> Result<Steps> {
        Ok(Steps::open(self.location())?)
    }

    /// The saved steps in ascending order.
    pub fn steps(&self) -> Result<Vec<u64>> {
        Ok(self.list()?.steps().map(Step::number).collect())
    }

    pub fn latest(&self) -> Result<Option<Checkpoint>> {
        let open = |step| Checkpoint::open_with(self.location(), &OpenOptions::new().step(step));
        Ok(self.steps()?.pop().map(Some).map(open).transpose()?)
    }

    /// Saves the trainer's step if its weights are sound, and only then removes older ones.
    /// Step 0 is saved only so that an early kill can be resumed, and goes once there is another.
    pub fn save(&self, trainer: &Trainer, config: &RunConfig) -> Result<()> {
        trainer.check()?;
        let step = trainer.steps_done();
        let items = trainer.items()?;
        let items: Vec<_> = items.iter().map(|(name, tree)| (*name, tree)).collect();
        let options = write::WriteOptions::new()
            .file(Settings::FILE, trainer.settings().to_json())
            .file(RunConfig::FILE, config.to_json());
        if step == 0 {
            self.remove_step_0()?;
        }
        write::save_step(self.location(), step, &items, &options, &Reader::new())?;
        // A step that another program adds has no settings of its own, and may outlive all of ours.
        output::write_bytes(&self.file(Settings::FILE), trainer.settings().to_json())?;
        if step > 0 {
            self.remove_step_0()?;
        }
        Ok(self.list()?.retire(&Retention::new().latest(config.keep), step, is_from_train)?)
    }

    fn remove_step_0(&self) -> Result<()> {
        let run = self.list()?;
        let first = run.steps().next().filter(|step| step.number() == 0 && is_from_train(step));
        Ok(first.map_or(Ok(()), Step::remove)?)
    }

    /// Removes what a killed run had half written or half removed.
    fn remove_leftovers(&self) -> Result<()> {
        for entry in fs::read_dir(&self.path)? {
            let (path, name) = entry.map(|entry| (entry.path(), files::name(&entry.path())))?;
            if name.starts_with('.') && name.contains(".splashdown-") {
                if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }?;
            }
        }
        Ok(())
    }
}

fn is_from_train(step: &Step) -> bool {
    step.has_file(RunConfig::FILE)
}

/// If the run failed before it saved anything, its lock file and any folder that it made are removed.
impl Drop for RunFolder {
    fn drop(&mut self) {
        if files::list(&self.path).is_ok_and(|entries| entries.is_empty())
            && fs::remove_file(self.file(LOCK)).is_ok()
            && self.is_new
        {
            // This fails, as it should, if something is in the folder.
            let _ = fs::remove_dir(&self.path);
        }
    }
}
