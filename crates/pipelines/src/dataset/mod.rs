//! A data set of latents: pictures and videos, cropped and encoded into shards.
//!
//! A [`DatasetJob`] lists the data, and cuts the list into a [`ShardTask`] for each shard. A task
//! writes its shard and then a receipt, on this machine or on another. A shard whose receipt agrees
//! with its task is done, which is how a killed job resumes. The job finishes by summing the
//! receipts into the manifest. [`Shards`] reads the samples back for training.

mod archive;
mod classes;
mod encode;
mod listing;
mod metadata;
mod read;
mod sidecars;
mod source;
mod task;
mod walk;

use std::{
    collections::BTreeSet,
    fs::{self, File},
    num::NonZero,
    path::{Path, PathBuf},
};

pub use self::task::ShardTask;
use self::{encode::Encoder, task::RECEIPTS};
pub(crate) use self::{
    listing::{Listing, Scan},
    read::Shards,
    walk::Wanted,
};
pub(crate) use crate::shards::manifest::Manifest;
pub use crate::shards::manifest::Skipped;
use crate::shards::manifest::{DatasetSettings, Receipt, Totals, VaeRecord};
pub use crate::shards::options::{DatasetOptions, ShardFormat, ValueType};
use splashdown_base::options::FORCE;
use splashdown_base::text::plural;
use splashdown_base::{Audience, Unit, context};
use splashdown_storage::Location;

use crate::error::{At, CARRIES_ON, Result, bail, ensure, invalid};
use crate::lock;
use crate::media::{files, numbers};
use crate::vae::{Normalize, VaePipeline};

/// More classes than any data set has. A larger label is probably something else, such as an ID.
pub(crate) const MAX_CLASSES: usize = 100_000;

/// A data set that is being made. It holds the lock of its folder.
pub struct DatasetJob {
    output: PathBuf,
    manifest: Manifest,
    listing: Listing,
    /// The shards that were not done when the job began.
    pending: Vec<usize>,
    _lock: File,
}

/// What a finished data set holds.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DatasetSummary {
    /// The samples in all the shards.
    pub samples: usize,
    /// The names of the shards' files.
    pub shards: Vec<String>,
    /// The names of the class folders, in the order of their labels.
    pub classes: Vec<String>,
    /// The pictures and videos that are in no shard.
    pub skipped: Vec<Skipped>,
}

impl DatasetJob {
    /// Lists `data`, and finds which shards `output` still lacks. It fails if those that are there
    /// were made in another way, unless `force` has them removed.
    pub fn plan(
        vae: &VaePipeline,
        data: &Path,
        output: &Path,
        options: DatasetOptions,
        normalize: Option<Normalize>,
        force: bool,
    ) -> Result<Self> {
        for path in [data, output] {
            let is_local = path.to_str().is_some() && !Location::is_url(path);
            ensure!(
                is_local,
                "{}: it must be a local path in UTF-8; mount a bucket",
                path.display()
            );
        }
        fs::metadata(data).at(data.display())?;
        ensure!(
            !files::is_same(data, output),
            "{}: the output needs a folder of its own",
            output.display()
        );
        let settings = DatasetSettings {
            normalize: vae.scaling(normalize)?.map(|scaling| scaling.numbers),
            precision: vae.precision(),
            single_frames: !vae.takes_clips(),
            options,
        };
        let model = vae.model();
        let encoder = Encoder::new(vae, &settings)?;
        numbers::check_channels(model.pixel_channels())?;
        if let Some(frames) = settings.options.frames.filter(|_| vae.takes_clips()) {
            let unit = model.time_scale();
            ensure!(
                (frames.get() - 1) % unit == 0,
                "a clip must have {unit}k + 1 frames, not {frames}"
            );
        }
        let vae_record = VaeRecord {
            digest: vae.fingerprint()?,
            encoder: Some(vae.encoder_digest()?),
            location: vae.location(),
            latent_channels: model.latent_channels(),
            scale: NonZero::new(model.scale()).expect("it is a power of two"),
        };

        let is_new = !output.exists();
        let (lock, earlier) = claim(output).at(output.display())?;
        let resumed = earlier.as_ref().filter(|_| !force);
        let depth_of = |job: &Manifest| job.class_depth.unwrap_or(job.classes.len().min(1));
        let scan = Scan {
            data,
            wanted: Wanted::Everything,
            class_depth: settings.options.class_depth.or(resumed.map(depth_of)),
            earlier_classes: resumed.map_or(&[], |job| &job.classes),
        };
        let listing = Listing::of(&scan, output).inspect_err(|_| {
            if is_new {
                // A failure to clean up must not hide the listing's error.
                let _ = fs::remove_file(output.join(lock::FILE));
                let _ = fs::remove_dir(output);
            }
        })?;
        let audience = context::audience().and(Audience::of_path(data));
        audience.restrict(output).at(output.display())?;
        let manifest = Manifest {
            vae: vae_record,
            settings: settings.clone(),
            classes: listing.classes.clone(),
            class_depth: Some(listing.class_depth),
            sources: listing.len,
            sources_crc32c: listing.names_crc32c,
            contents: None,
        };
        match earlier {
            Some(_) if force => remove_shards(output).at(output.display())?,
            // A job that ended before its first shard, as when its VAE was deleted, binds no other.
            Some(earlier) if earlier.contents.is_none() && has_no_shard(output) => {}
            Some(earlier) => check_same(&manifest, &earlier).at(output.display())?,
            None => {}
        }
        let mut job = Self {
            output: std::path::absolute(output)?,
            manifest,
            listing,
            pending: Vec::new(),
            _lock: lock,
        };
        job.pending = job.find_pending(&encoder)?;
        if !job.pending.is_empty() {
            job.manifest.write(output)?;
            fs::create_dir_all(output.join(RECEIPTS)).at(output.display())?;
        }
        Ok(job)
    }

    /// The numbers of the shards that are still to be written.
    pub fn pending(&self) -> &[usize] {
        &self.pending
    }

    /// The task of the shard with this number.
    pub fn task(&self, index: usize) -> Result<ShardTask> {
        ensure!(index < self.shards(), "the data set has no shard {index}");
        let samples = self.samples_of(index);
        let copies = self.manifest.settings.options.copies();
        let sources = self.listing.sources(samples.start / copies..samples.end.div_ceil(copies))?;
        Ok(ShardTask {
            root: self.listing.root.clone(),
            output: self.output.clone(),
            vae: self.manifest.vae.digest.clone(),
            settings: self.manifest.settings.clone(),
            has_captions: self.listing.has_captions,
            index,
            sources: sources.collect::<Result<_>>()?,
            samples,
        })
    }

    /// Writes every pending shard on this machine, and [finishes](Self::finish).
    pub fn run(self, vae: &VaePipeline) -> Result<DatasetSummary> {
        let left: usize = self.pending.iter().map(|&index| self.samples_of(index).len()).sum();
        let tasks = self.pending.iter().map(|&index| self.task(index));
        let encoder = Encoder::new(vae, &self.manifest.settings)?;
        let progress = context::start("encoding", Unit::Steps);
        encoder.run(tasks, &*progress, self.samples() - left, self.samples()).map_err(|error| {
            if error.is_interrupted() { error.advise(CARRIES_ON) } else { error }
        })?;
        drop(progress);
        let reported = self.pending.clone();
        self.summarize(&reported)
    }

    /// Writes the manifest, once every task has been run. The observer hears of each skipped file.
    pub fn finish(self) -> Result<DatasetSummary> {
        self.summarize(&[])
    }

    /// Writes the manifest, and reports the skipped files of all shards but those in `reported`.
    fn summarize(mut self, reported: &[usize]) -> Result<DatasetSummary> {
        let (mut totals, mut shards, mut skipped) =
            (Totals::default(), Vec::new(), Vec::<Skipped>::new());
        for index in 0..self.shards() {
            let task = self.task(index)?;
            let lacking = || {
                invalid!(
                    "{}: it was not written{CARRIES_ON}",
                    self.output.join(task.file()).display()
                )
            };
            let receipt = receipt_of(&task).ok_or_else(lacking)?;
            totals.add(receipt.totals);
            shards.push(receipt.shard);
            for one in receipt.skipped {
                if skipped.last().is_some_and(|last| last.source == one.source) {
                    continue;
                }
                if reported.binary_search(&index).is_err() {
                    context::failed(one.error());
                }
                skipped.push(one);
            }
        }
        self.listing.left_out.iter().for_each(|one| context::failed(one.error()));
        skipped.append(&mut self.listing.left_out);
        let contents = totals.into_contents(shards, skipped);
        ensure!(contents.samples > 0, "none of the pictures and videos could be read");
        let summary = DatasetSummary {
            samples: contents.samples,
            shards: contents.shards.iter().map(|shard| shard.file.clone()).collect(),
            classes: self.manifest.classes.clone(),
            skipped: contents.skipped.clone(),
        };
        self.manifest.contents = Some(contents);
        self.manifest.write(&self.output)?;
        let samples = plural(summary.samples, "sample", "samples");
        let shards = plural(summary.shards.len(), "shard", "shards");
        let mut words = format!("{} holds {samples} in {shards}", self.output.display());
        if !summary.classes.is_empty() {
            words += &format!(", of {}", plural(summary.classes.len(), "class", "classes"));
        }
        if !summary.skipped.is_empty() {
            let files = plural(summary.skipped.len(), "file", "files");
            words += &format!("; skipped {files}, which {} lists", Manifest::FILE);
        }
        context::note(words);
        Ok(summary)
    }

    /// The number of samples, if every file can be read.
    fn samples(&self) -> usize {
        self.listing.len * self.manifest.settings.options.copies()
    }

    fn shards(&self) -> usize {
        self.samples().div_ceil(self.manifest.settings.options.samples_per_shard.get())
    }

    fn samples_of(&self, shard: usize) -> std::ops::Range<usize> {
        let size = self.manifest.settings.options.samples_per_shard.get();
        shard * size..self.samples().min((shard * size).saturating_add(size))
    }

    /// A shard is done again if one of its files has changed, or if one that it skipped can now be read.
    fn find_pending(&self, encoder: &Encoder) -> Result<Vec<usize>> {
        let (mut pending, mut stale) = (Vec::new(), 0);
        for index in 0..self.shards() {
            context::check()?;
            let task = self.task(index)?;
            let is_done = receipt_of(&task).is_some_and(|receipt| {
                let skipped: BTreeSet<_> = receipt.skipped.iter().map(|it| &it.source).collect();
                !task
                    .sources
                    .iter()
                    .any(|it| skipped.contains(&it.name) && encoder.can_read(&task, it))
            });
            if !is_done {
                stale += usize::from(fs::remove_file(task.receipt()).is_ok());
                pending.push(index);
            }
        }
        if pending.len() < self.shards() {
            context::note(format!(
                "{} of {} shards are done already",
                self.shards() - pending.len(),
                self.shards()
            ));
        }
        if stale > 0 {
            let shards = plural(stale, "shard", "shards");
            context::note(format!("doing {shards} again, since the data or the shard has changed"));
        }
        Ok(pending)
    }
}

impl ShardTask {
    /// Writes the shard and its receipt. To run a task twice does no harm.
    pub fn run(&self, vae: &VaePipeline) -> Result<()> {
        let progress = context::start("encoding", Unit::Steps);
        let tasks = std::iter::once(Ok(self.clone()));
        Encoder::new(vae, &self.settings)?.run(tasks, &*progress, 0, self.samples.len())
    }
}

/// The receipt of a task whose shard is there, and was made from the files as they are now.
fn receipt_of(task: &ShardTask) -> Option<Receipt> {
    let bytes = fs::metadata(task.output.join(task.file())).ok()?.len();
    let receipt = Receipt::read(&task.receipt()).ok().flatten();
    receipt.filter(|receipt| receipt.task_crc32c == task.checksum() && receipt.shard.bytes == bytes)
}

/// Makes and locks the folder, and reads the manifest of an earlier job.
fn claim(output: &Path) -> Result<(File, Option<Manifest>)> {
    ensure!(!output.exists() || output.is_dir(), "it is a file, and a data set needs a folder");
    fs::create_dir_all(output)?;
    let is_free = files::list(output)?.is_empty() || Manifest::is_in(output);
    ensure!(is_free, "it holds something other than a data set; name a new folder");
    Ok((lock::take(output, "dataset")?, Manifest::read(output)?))
}

fn check_same(now: &Manifest, earlier: &Manifest) -> Result<()> {
    let advice = format!("name another folder, or give {FORCE} to start afresh");
    ensure!(
        now.vae.digest == earlier.vae.digest,
        "it was made with another VAE, {}; {advice}",
        earlier.vae.location
    );
    if let Some(difference) = now.settings.difference(&earlier.settings) {
        bail!("it was made with {difference}; {advice}");
    }
    ensure!(
        (now.sources, now.sources_crc32c) == (earlier.sources, earlier.sources_crc32c),
        "it was made from other files: {} then, and {} now; {advice}",
        earlier.sources,
        now.sources
    );
    ensure!(now.classes == earlier.classes, "it was made with other classes; {advice}");
    Ok(())
}

fn has_no_shard(output: &Path) -> bool {
    files::list(output).is_ok_and(|paths| !paths.iter().any(|path| is_shard(path)))
}

fn is_shard(path: &Path) -> bool {
    let name = files::name(path);
    let parts = name.strip_prefix("latents-").and_then(|rest| rest.split_once('.'));
    matches!(parts, Some((number, "tar" | "tfrecord")) if number.parse::<u64>().is_ok())
}

/// Removes the shards and the receipts of an earlier job, and nothing else.
fn remove_shards(output: &Path) -> Result<()> {
    if output.join(RECEIPTS).exists() {
        fs::remove_dir_all(output.join(RECEIPTS))?;
    }
    for path in files::list(output)? {
        if is_shard(&path) {
            fs::remove_file(path)?;
        }
    }
    Ok(())
}
