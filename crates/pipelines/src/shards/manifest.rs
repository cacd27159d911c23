//! What a data set says about itself: its manifest, and a receipt for each shard.

use std::{fs, num::NonZero, path::Path};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use splashdown_base::{text, versioned};
use splashdown_models::{EncoderDigest, LatentScale};

use super::DatasetOptions;
use crate::error::{Error, Result, invalid};
use crate::output;

/// The version of the manifest, the receipts and the shards. Later releases must still read it.
const FORMAT_VERSION: u64 = 1;

/// A data set's description. It is written when a job starts, and again with `contents` at its end.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Manifest {
    pub vae: VaeRecord,
    pub settings: DatasetSettings,
    /// The names of the class folders, in the order of their labels.
    pub classes: Vec<String>,
    /// How deep the class folders lie in the data. The first release did not record it.
    pub class_depth: Option<usize>,
    /// How many pictures and videos there are, and a checksum of their names.
    pub sources: usize,
    pub sources_crc32c: u32,
    pub contents: Option<Contents>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct VaeRecord {
    /// The VAE's fingerprint.
    pub digest: String,
    /// The digest of the VAE's encoder, which the first release did not record.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub encoder: Option<EncoderDigest>,
    pub location: String,
    pub latent_channels: usize,
    pub scale: NonZero<usize>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct DatasetSettings {
    #[serde(flatten)]
    pub options: DatasetOptions,
    /// The normalisation of the stored moments. Without one they are raw.
    pub normalize: Option<LatentScale>,
    pub precision: String,
    pub single_frames: bool,
}

impl DatasetSettings {
    /// The first setting that differs from those of a job that ran `earlier`, in words.
    pub fn difference(&self, earlier: &Self) -> Option<String> {
        let (Value::Object(now), before) = (json!(self), json!(earlier)) else { unreachable!() };
        let (name, now) = now.iter().find(|&(name, now)| before[name] != *now)?;
        Some(match &before[name] {
            before if before.is_object() || now.is_object() => format!("another `{name}`"),
            before => format!("`{name}` {before}, not {now}"),
        })
    }
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Contents {
    pub samples: usize,
    /// The shape of a sample's moments, if they all have the same.
    pub shape: Option<Vec<usize>>,
    /// The samples that have a label, and one more than the largest label.
    pub labelled: usize,
    pub labels: usize,
    /// For each channel, the mean and the deviation of latents that are drawn from the moments.
    pub mean: Vec<f32>,
    pub std: Vec<f32>,
    pub shards: Vec<ShardRecord>,
    pub skipped: Vec<Skipped>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct ShardRecord {
    pub file: String,
    pub samples: usize,
    pub bytes: u64,
    pub crc32c: u32,
}

/// A picture or a video that could not be read.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Skipped {
    /// The file's path in the data.
    pub source: String,
    /// Why the file could not be read.
    pub cause: String,
}

impl Skipped {
    pub(crate) fn error(&self) -> Error {
        invalid!("{}: {}", self.source, self.cause)
    }
}

impl Manifest {
    pub const FILE: &str = "manifest.json";

    pub fn read(folder: &Path) -> Result<Option<Self>> {
        output::read_record(&folder.join(Self::FILE), FORMAT_VERSION)
    }

    /// Whether the folder has a manifest of ours. Other programs use the same name for theirs.
    pub fn is_in(folder: &Path) -> bool {
        let bytes = fs::read(folder.join(Self::FILE)).unwrap_or_default();
        text::decode(&bytes).is_ok_and(|text| text.contains("\"sources_crc32c\""))
    }

    pub fn write(&self, folder: &Path) -> Result<()> {
        write(&folder.join(Self::FILE), self)
    }
}

/// The record of a finished shard. It is written after the shard, and marks the shard as done.
#[derive(Default, Deserialize, Serialize)]
pub struct Receipt {
    /// A checksum of the shard's task, which has the sizes and the dates of its files.
    pub task_crc32c: u32,
    pub shard: ShardRecord,
    pub totals: Totals,
    pub skipped: Vec<Skipped>,
}

impl Receipt {
    pub fn read(path: &Path) -> Result<Option<Self>> {
        output::read_record(path, FORMAT_VERSION)
    }

    pub fn write(&self, path: &Path) -> Result<()> {
        write(path, self)
    }
}

/// Sums over samples, from which the manifest's figures follow.
#[derive(Default, Deserialize, Serialize)]
pub struct Totals {
    /// At most two distinct sample shapes, which is enough to tell whether the shapes differ.
    shapes: Vec<Vec<usize>>,
    labelled: usize,
    labels: usize,
    /// For each channel: how many latents there are, and the sums of their expected values and squares.
    channels: Vec<[f64; 3]>,
}

impl Totals {
    /// The totals of one sample of this stored `shape`. Its `moments` have the channels first.
    pub fn of(moments: &[f32], channels: usize, shape: &[usize], label: Option<usize>) -> Self {
        let (means, deviations) = moments.split_at(moments.len() / 2);
        let length = means.len() / channels;
        let sums = |(means, deviations): (&[f32], &[f32])| {
            let sum = |values: &[f32], power| -> f64 {
                values.iter().map(|&value| f64::from(value).powi(power)).sum()
            };
            [length as f64, sum(means, 1), sum(means, 2) + sum(deviations, 2)]
        };
        Self {
            shapes: vec![shape.to_vec()],
            labelled: label.iter().count(),
            labels: label.map_or(0, |label| label + 1),
            channels: means.chunks(length).zip(deviations.chunks(length)).map(sums).collect(),
        }
    }

    pub fn add(&mut self, other: Self) {
        for shape in other.shapes {
            if self.shapes.len() < 2 && !self.shapes.contains(&shape) {
                self.shapes.push(shape);
            }
        }
        self.labelled += other.labelled;
        self.labels = self.labels.max(other.labels);
        self.channels.resize(self.channels.len().max(other.channels.len()), [0.0; 3]);
        let pairs = self.channels.iter_mut().flatten().zip(other.channels.iter().flatten());
        pairs.for_each(|(sum, more)| *sum += more);
    }

    pub fn into_contents(mut self, shards: Vec<ShardRecord>, skipped: Vec<Skipped>) -> Contents {
        let of_channel = |&[count, sum, squares]: &[f64; 3]| {
            let mean = sum / count;
            (mean as f32, (squares / count - mean * mean).max(0.0).sqrt() as f32)
        };
        let (mean, std) = self.channels.iter().map(of_channel).unzip();
        Contents {
            samples: shards.iter().map(|shard| shard.samples).sum(),
            shape: self.shapes.pop().filter(|_| self.shapes.is_empty()),
            labelled: self.labelled,
            labels: self.labels,
            mean,
            std,
            shards,
            skipped,
        }
    }
}

fn write(path: &Path, fields: &impl Serialize) -> Result<()> {
    output::write_bytes(path, format!("{:#}\n", versioned::to_json(fields, FORMAT_VERSION)))
}
