//! A shard's file, in either format: written sample by sample, and read back at any sample.

mod tfrecord;
mod webdataset;

use std::{
    fs::File,
    io::{BufReader, Seek, SeekFrom, Write},
};

use half::f16;
use serde_json::{Map, Value};
use splashdown_checkpoint::DType;

use super::{ShardFormat, ValueType};
use crate::error::{Result, ensure, invalid};

/// One picture or clip as it is stored.
pub struct Sample<'a> {
    pub key: String,
    pub shape: Vec<usize>,
    pub dtype: ValueType,
    /// The moments, as little-endian bytes.
    pub moments: Vec<u8>,
    pub label: Option<usize>,
    pub caption: Option<&'a str>,
    /// The sample's metadata: `source`, `flipped`, and any other known fields.
    pub about: Map<String, Value>,
}

/// A sample as training reads it. The moments are the last part of `bytes`.
pub struct Stored {
    pub bytes: Vec<u8>,
    pub label: Option<usize>,
}

impl Stored {
    /// The sample's moments, which are `count` values of this `dtype`.
    pub fn moments(&self, dtype: DType, count: usize) -> Result<Vec<f32>> {
        let start = self.bytes.len().checked_sub(count.saturating_mul(dtype.size()));
        let start =
            start.ok_or_else(|| invalid!("the sample is smaller than the manifest says"))?;
        let mut values = vec![0.0; count];
        dtype.decode_f32(&self.bytes[start..], &mut values);
        ensure!(
            values.iter().all(|value| value.is_finite()),
            "the sample holds NaN or infinite values"
        );
        Ok(values)
    }
}

pub enum SampleWriter<W: Write> {
    Tar(tar::Builder<W>),
    Records(W),
}

impl<W: Write> SampleWriter<W> {
    pub fn write(&mut self, sample: &Sample) -> Result<()> {
        match self {
            Self::Tar(out) => webdataset::write(out, sample),
            Self::Records(out) => tfrecord::write(out, sample),
        }
    }

    pub fn finish(self) -> std::io::Result<W> {
        match self {
            Self::Tar(out) => out.into_inner(),
            Self::Records(out) => Ok(out),
        }
    }
}

impl ShardFormat {
    pub(crate) fn extension(self) -> &'static str {
        match self {
            Self::WebDataset => "tar",
            Self::TfRecord => "tfrecord",
        }
    }

    pub(crate) fn writer<W: Write>(self, out: W) -> SampleWriter<W> {
        match self {
            Self::WebDataset => SampleWriter::Tar(tar::Builder::new(out)),
            Self::TfRecord => SampleWriter::Records(out),
        }
    }

    /// Where each sample of a shard starts. No moments are read.
    pub(crate) fn offsets(self, shard: File) -> Result<Vec<u64>> {
        match self {
            Self::WebDataset => webdataset::offsets(shard),
            Self::TfRecord => tfrecord::offsets(shard),
        }
    }

    pub(crate) fn read(self, mut shard: File, offset: u64) -> Result<Stored> {
        shard.seek(SeekFrom::Start(offset))?;
        match self {
            Self::WebDataset => webdataset::read(BufReader::new(shard)),
            Self::TfRecord => tfrecord::read(BufReader::new(shard)),
        }
    }
}

impl ValueType {
    pub(crate) fn dtype(self) -> DType {
        match self {
            Self::Float32 => DType::F32,
            Self::Float16 => DType::F16,
        }
    }

    pub(crate) fn encode(self, values: &[f32]) -> Result<Vec<u8>> {
        if self == Self::Float32 {
            return Ok(bytemuck::cast_slice(values).to_vec());
        }
        let halves = values.iter().map(|&value| f16::from_f32(value));
        ensure!(halves.clone().all(f16::is_finite), "its moments are too large for float16");
        Ok(halves.flat_map(f16::to_le_bytes).collect())
    }
}
