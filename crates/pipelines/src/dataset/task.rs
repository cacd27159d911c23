//! Writes one shard from its task alone, so that it can run on another machine.

use std::{
    fs,
    io::{BufWriter, Write},
    ops::Range,
    path::PathBuf,
};

use crc32c::{Crc32cWriter, crc32c, crc32c_append};
use serde::{Deserialize, Serialize};
use serde_json::{Map, json};
use splashdown_storage::staging::StagedFile;

use super::source::{Loaded, Source};
use crate::error::{At, Result};
use crate::media::{Extent, arrays::transposed};
use crate::shards::file::{Sample, SampleWriter};
use crate::shards::manifest::{DatasetSettings, Receipt, Skipped, Totals};

pub const RECEIPTS: &str = ".receipts";

/// All that it takes to write one shard, on any machine that sees the same files.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct ShardTask {
    pub(super) root: PathBuf,
    pub(super) output: PathBuf,
    /// The VAE's fingerprint.
    pub(super) vae: String,
    pub(super) settings: DatasetSettings,
    pub(super) has_captions: bool,
    pub(super) index: usize,
    /// The numbers of the shard's samples. With flips, each source has two in a row.
    pub(super) samples: Range<usize>,
    pub(super) sources: Vec<Source>,
}

impl ShardTask {
    pub(super) fn file(&self) -> String {
        format!("latents-{:06}.{}", self.index, self.settings.options.format.extension())
    }

    pub(super) fn receipt(&self) -> PathBuf {
        self.output.join(RECEIPTS).join(format!("{:06}.json", self.index))
    }

    /// The checksum omits the folders' paths, so that the data and the output may move.
    pub(super) fn checksum(&self) -> u32 {
        let work = json!([self.vae, self.settings, self.has_captions, self.samples]).to_string();
        self.sources.iter().fold(crc32c(work.as_bytes()), |sum, source| {
            let words = [source.stamp, source.label.map_or(0, |label| label as u32 + 1)];
            crc32c_append(
                crc32c_append(sum, source.name.as_bytes()),
                words.map(u32::to_le_bytes).as_flattened(),
            )
        })
    }

    /// The numbers of the samples that the source at this index gives this shard.
    pub(super) fn samples_of(&self, source: usize) -> Range<usize> {
        let copies = self.settings.options.copies();
        let first = (self.samples.start / copies + source) * copies;
        first.max(self.samples.start)..self.samples.end.min(first + copies)
    }

    pub(super) fn is_flipped(&self, sample: usize) -> bool {
        sample % self.settings.options.copies() == 1
    }
}

/// A shard that is being written. It appears only when it is whole.
pub struct ShardWriter<'a> {
    task: &'a ShardTask,
    out: SampleWriter<Crc32cWriter<BufWriter<fs::File>>>,
    staged: StagedFile,
    receipt: Receipt,
}

/// The moments of one picture or clip, as `C, T, H, W`.
pub struct Moments {
    pub extent: Extent,
    pub values: Vec<f32>,
    /// The frames a second of a video.
    pub rate: Option<f64>,
}

impl<'a> ShardWriter<'a> {
    pub fn begin(task: &'a ShardTask) -> Result<Self> {
        let staged = StagedFile::create(&task.output.join(task.file()), true)?;
        let out = Crc32cWriter::new(BufWriter::new(staged.file().try_clone()?));
        let out = task.settings.options.format.writer(out);
        Ok(Self { task, out, staged, receipt: Receipt::default() })
    }

    pub fn add(
        &mut self,
        number: usize,
        source: &Source,
        loaded: &Loaded,
        moments: Moments,
    ) -> Result<()> {
        let task = self.task;
        let Moments { extent, mut values, rate } = moments;
        let options = &task.settings.options;
        let shape = extent.stored_dims(options.channels_last).split_off(1);
        self.receipt.totals.add(Totals::of(&values, extent.channels / 2, &shape, source.label));
        if options.channels_last {
            values = transposed(&values, values.len() / extent.channels);
        }
        let mut about = Map::new();
        about.insert("source".into(), json!(source.name));
        about.insert("flipped".into(), json!(task.is_flipped(number)));
        about.extend(rate.map(|rate| ("fps".into(), json!(rate))));
        about.extend(loaded.about.clone().map(|original| ("original".into(), original)));
        let sample = Sample {
            key: format!("{number:09}"),
            shape,
            dtype: options.dtype,
            moments: options.dtype.encode(&values).at(&source.name)?,
            label: source.label,
            caption: loaded.caption.as_deref().or(task.has_captions.then_some("")),
            about,
        };
        self.receipt.shard.samples += 1;
        self.out.write(&sample).at(format_args!("cannot write {}", task.file()))
    }

    pub fn skip(&mut self, skipped: Skipped) {
        self.receipt.skipped.push(skipped);
    }

    pub fn finish(self) -> Result<()> {
        let Self { task, out, staged, mut receipt } = self;
        let complete = || -> Result<_> {
            let mut out = out.finish()?;
            out.flush()?;
            Ok((staged.file().metadata()?.len(), out.crc32c()))
        };
        (receipt.shard.bytes, receipt.shard.crc32c) =
            complete().at(format_args!("cannot write {}", task.file()))?;
        receipt.shard.file = task.file();
        receipt.task_crc32c = task.checksum();
        staged.commit()?;
        receipt.write(&task.receipt())
    }
}
