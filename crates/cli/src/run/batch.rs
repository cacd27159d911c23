//! A folder of inputs, each made into a file of the same name in another folder.

use std::{
    collections::HashMap,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use splashdown_models::Error;

use crate::media::files;
use crate::{Outcome, interrupt, progress, terminal, units::plural};

pub struct Batch {
    /// Each input with its output.
    pending: Vec<(PathBuf, PathBuf)>,
    /// The outputs that are there already.
    pub done_before: Vec<PathBuf>,
    folder: PathBuf,
}

impl Batch {
    /// Outputs end in `extension`, or are folders. An output appears whole or not at all, so one
    /// that exists is done, unless `force` is set.
    pub fn plan(
        from: &Path,
        to: &Path,
        is_input: &dyn Fn(&Path) -> bool,
        extension: Option<&str>,
        force: bool,
    ) -> Result<Self> {
        fs::metadata(from).with_context(|| from.display().to_string())?;
        let (root, mut found) = match from.is_dir() {
            true => (from, files::walk(from, &|path| is_input(path) || files::is_same(path, to))?),
            false => (from.parent().unwrap_or(from), vec![from.to_owned()]),
        };
        let beside = |input: &Path| to.join(input.strip_prefix(root).expect("it was found there"));
        let plain = |input: &Path| beside(input).with_extension(extension.unwrap_or_default());
        // Outputs may lie among the inputs.
        found.retain(|path| !files::is_same(path, to) && !files::is_same(path, &plain(path)));
        let (inputs, others): (Vec<_>, Vec<_>) = found.into_iter().partition(|at| is_input(at));
        ensure!(!inputs.is_empty(), "{}: it holds nothing that the command takes", from.display());
        files::note_skipped(&others, "not a kind of file that the command takes");

        let mut claims = HashMap::new();
        inputs.iter().for_each(|input| *claims.entry(plain(input)).or_insert(0) += 1);
        let output = |input: &Path| match claims[&plain(input)] {
            1 if !input.is_dir() => plain(input),
            // `a.png` and `a.jpg` become `a.png.npy` and `a.jpg.npy`.
            _ => beside(input).with_added_extension(extension.unwrap_or("frames")),
        };
        let all = inputs.iter().map(|input| (input.clone(), output(input)));
        let (pending, done): (Vec<_>, Vec<_>) =
            all.partition(|(_, output)| force || !output.exists());
        let done_before = done.into_iter().map(|(_, output)| output).collect();
        Ok(Self { pending, done_before, folder: to.to_owned() })
    }

    /// A file that fails is reported, and does not stop the rest.
    pub fn run(
        self,
        label: &str,
        mut work: impl FnMut(&Path, &Path) -> Result<()>,
    ) -> Result<Outcome> {
        let (bar, mut failed) = (progress::steps(label, self.pending.len() as u64), 0);
        let mut device_failed = false;
        for (input, output) in &self.pending {
            bar.set_message(terminal::Safe(files::name(input)).to_string());
            let folder = output.parent().expect("it lies in the folder");
            let made = fs::create_dir_all(folder).with_context(|| folder.display().to_string());
            let done = made.and_then(|()| work(input, output));
            ensure!(!interrupt::requested(), "interrupted; the same command carries on");
            if let Err(error) = done {
                device_failed |= matches!(error.downcast_ref(), Some(Error::Device(_)));
                let (name, cause) = (input.display().to_string(), format!("{error:#}"));
                let cause = if cause.contains(&name) { cause } else { format!("{name}: {cause}") };
                bar.suspend(|| terminal::error(cause));
                failed += 1;
            }
            bar.inc(1);
        }
        drop(bar);
        let written = plural(self.pending.len() - failed, "output", "outputs");
        let mut summary = format!("wrote {written} in {}", self.folder.display());
        for (count, what) in [(self.done_before.len(), "already done"), (failed, "failed")] {
            if count > 0 {
                summary += &format!("; {count} {what}");
            }
        }
        terminal::note(summary);
        ensure!(
            !device_failed,
            "the device could not do all the work; the same command carries on"
        );
        Ok(if failed > 0 { Outcome::Findings } else { Outcome::Done })
    }
}
