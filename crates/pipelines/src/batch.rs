//! A folder of inputs, each made into a file of the same name in another folder.

use std::{
    collections::{HashMap, HashSet},
    fs,
    path::{Path, PathBuf},
};

use splashdown_base::text::plural;
use splashdown_base::{Audience, Unit, context};

use splashdown_models::Error as ModelError;
use splashdown_storage::Location;

use crate::error::{At, CARRIES_ON, Error, Result, ensure};
use crate::media::files;

/// How many of a folder's files were written, skipped and failed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tally {
    /// Outputs that this job wrote.
    pub written: usize,
    /// Inputs that were skipped because their output was there already.
    pub already_done: usize,
    /// Inputs that failed. The observer has been told why.
    pub failed: usize,
}

pub struct Batch {
    /// Each input that is still to be done, with its output.
    pub pending: Vec<(PathBuf, PathBuf)>,
    /// Each input whose output exists already and will be kept, with that output.
    pub done_before: Vec<(PathBuf, PathBuf)>,
    folder: PathBuf,
    /// Who may read the folder of inputs.
    audience: Audience,
}

impl Batch {
    /// Outputs end in `extension`, or are folders if there is none. An output appears whole or not
    /// at all, so one that exists is done, unless `force` is set. The caller must check that it was
    /// made from the same input, in the same way.
    pub fn plan(
        from: &Path,
        to: &Path,
        is_input: &dyn Fn(&Path) -> bool,
        extension: Option<&str>,
        force: bool,
    ) -> Result<Self> {
        ensure!(!Location::is_url(to), "{}: it must be a local folder", to.display());
        let (root, mut found) = if fs::metadata(from).at(from.display())?.is_dir() {
            (from, files::walk(from, &|path| is_input(path) || files::is_same(path, to))?)
        } else {
            (from.parent().unwrap_or(from), vec![from.to_owned()])
        };
        let mirrored =
            |input: &Path| to.join(input.strip_prefix(root).expect("it was found there"));
        // The outputs may lie among the inputs, and must not be taken for more of them.
        found.retain(|path| {
            let output = mirrored(path).with_extension(extension.unwrap_or_default());
            !files::is_same(path, to) && !files::is_same(path, &output)
        });
        let (inputs, others): (Vec<_>, Vec<_>) = found.into_iter().partition(|at| is_input(at));
        ensure!(!inputs.is_empty(), "{}: it holds nothing that the command takes", from.display());
        files::note_skipped(&others, "not a kind of file that the command takes");

        let names: Vec<_> = inputs.iter().map(|input| (mirrored(input), input.is_dir())).collect();
        let all = inputs.into_iter().zip(output_names(&names, extension)?);
        let (pending, done_before): (Vec<_>, Vec<_>) =
            all.partition(|(_, output)| force || !output.exists());
        Ok(Self { pending, done_before, folder: to.to_owned(), audience: Audience::of_path(from) })
    }

    /// Calls `work` with each input and its output. A file that fails is reported, and does not
    /// stop the rest. A model that is deleted or replaced does.
    pub fn run(
        self,
        label: &str,
        mut work: impl FnMut(&Path, &Path) -> Result<()>,
    ) -> Result<Tally> {
        let progress = context::start(label, Unit::Steps);
        let total = self.pending.len();
        let mut written = HashSet::new();
        let mut device_failed = false;
        let mut attempt = |input: &Path, output: &Path| {
            // A file system that ignores case gives `A.png` and `a.jpg` one output.
            let is_taken = output.canonicalize().is_ok_and(|real| written.contains(&real));
            ensure!(!is_taken, "another input has just been written to {}", output.display());
            let folder = output.parent().expect("it lies in the folder");
            fs::create_dir_all(folder).at(folder.display())?;
            context::made_from(self.audience.and(Audience::of_path(input)), || {
                work(input, output)
            })?;
            written.insert(output.canonicalize()?);
            Ok(())
        };
        for (done, (input, output)) in self.pending.iter().enumerate() {
            progress.set(done as u64, total as u64);
            progress.describe(&files::name(input));
            let result = attempt(input, output);
            context::check().map_err(|stopped| Error::from(stopped).advise(CARRIES_ON))?;
            if let Err(error) = result {
                if is_change_of_model(&error, input) {
                    return Err(error);
                }
                device_failed |= matches!(error.root(), Error::Model(ModelError::Device(_)));
                context::failed(with_input_name(input, error));
            }
        }
        drop(progress);

        let written = written.len();
        let already_done = self.done_before.len();
        let tally = Tally { written, already_done, failed: total - written };
        let outputs = plural(written, "output", "outputs");
        let mut summary = format!("wrote {outputs} in {}", self.folder.display());
        for (count, what) in [(already_done, "already done"), (tally.failed, "failed")] {
            if count > 0 {
                summary += &format!("; {count} {what}");
            }
        }
        context::note(summary);
        ensure!(!device_failed, "the device could not do all the work{CARRIES_ON}");
        Ok(tally)
    }
}

/// Whether a file that was being read has changed, and is not the `input`.
fn is_change_of_model(error: &Error, input: &Path) -> bool {
    let is_input = |file: &str| file.contains(&*input.to_string_lossy());
    error.of_checkpoint().is_some_and(|it| it.is_change() && !it.file().is_some_and(is_input))
}

/// The error, with the input's name in front unless it has that already.
fn with_input_name(input: &Path, error: Error) -> Error {
    let place = input.display().to_string();
    if error.to_string().contains(&place) {
        error
    } else {
        Error::In { place, cause: error.into() }
    }
}

/// A different output for each input, which comes as its path in the output folder and whether it
/// is a folder. An input usually loses its own extension. It keeps that if the short name is also
/// another output's or a subfolder's, so `a.png` and `a.jpg` become `a.png.npy` and `a.jpg.npy`.
fn output_names(inputs: &[(PathBuf, bool)], extension: Option<&str>) -> Result<Vec<PathBuf>> {
    let long = |path: &Path| path.with_added_extension(extension.unwrap_or("frames"));
    let first_choice = |(path, is_folder): &(PathBuf, bool)| {
        if *is_folder { long(path) } else { path.with_extension(extension.unwrap_or_default()) }
    };
    let mut outputs: Vec<_> = inputs.iter().map(first_choice).collect();
    let subfolders: HashSet<_> = inputs.iter().flat_map(|(at, _)| at.ancestors().skip(1)).collect();
    // A long name can be a third input's short one, so this repeats until no name changes.
    loop {
        let mut claims = HashMap::new();
        outputs.iter().for_each(|output| *claims.entry(output.clone()).or_insert(0) += 1);
        let mut is_settled = true;
        for (output, (path, _)) in outputs.iter_mut().zip(inputs) {
            let is_subfolder = subfolders.contains(&**output);
            if (claims[output] > 1 || is_subfolder) && *output != long(path) {
                (*output, is_settled) = (long(path), false);
            } else {
                ensure!(
                    !is_subfolder,
                    "{}: an output and a folder need this name",
                    output.display()
                );
            }
        }
        if is_settled {
            return Ok(outputs);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_two_inputs_share_an_output() {
        let names =
            ["a.png", "a.npy", "a.png.npy", "a.png.npy.npy", "a.npy.png", "a/b.npy", "a.pt"];
        for (chosen, extension) in (1..1 << names.len()).flat_map(|n| [(n, Some("npy")), (n, None)])
        {
            let picked = names.iter().enumerate().filter(|(bit, _)| chosen >> bit & 1 == 1);
            let inputs: Vec<_> = picked.map(|(_, name)| (PathBuf::from(name), false)).collect();
            let outputs = output_names(&inputs, extension).unwrap();
            for output in &outputs {
                let overlapping = outputs.iter().filter(|other| other.starts_with(output));
                assert_eq!(overlapping.count(), 1, "{inputs:?} give {outputs:?}");
            }
        }
    }
}
