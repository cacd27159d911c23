//! The options of a data set.

use std::{num::NonZero, str::FromStr};

use serde::{Deserialize, Serialize, de::IntoDeserializer};

use crate::error::{Error, Result, invalid};

/// All that decides a data set's shards, apart from the VAE, the normalisation and the files.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[non_exhaustive]
pub struct DatasetOptions {
    /// The height that each picture is cropped to.
    pub height: usize,
    /// The width that each picture is cropped to.
    pub width: usize,
    /// Whether each picture is also encoded mirrored, as a sample of its own.
    pub flip: bool,
    /// The frames to take from the start of each video; by default as many as the VAE can take.
    pub frames: Option<NonZero<usize>>,
    /// The samples in a shard. The last shard has fewer, and so has one with a broken picture.
    pub samples_per_shard: NonZero<usize>,
    /// The kind of the shards' files.
    pub format: ShardFormat,
    /// The type of the moments.
    pub dtype: ValueType,
    /// Whether the channels are the moments' last axis, instead of their first.
    pub channels_last: bool,
    /// How many folders deep the class folders lie, where 0 is for none. By default that is worked
    /// out, and data that leaves it open is refused.
    #[serde(skip)]
    pub class_depth: Option<usize>,
}

impl DatasetOptions {
    /// The default options for pictures of this height and width.
    pub fn new([height, width]: [usize; 2]) -> Self {
        Self {
            height,
            width,
            flip: false,
            frames: None,
            samples_per_shard: const { NonZero::new(1000).unwrap() },
            format: ShardFormat::WebDataset,
            dtype: ValueType::Float32,
            channels_last: false,
            class_depth: None,
        }
    }

    /// The number of samples that each file gives.
    pub(crate) fn copies(&self) -> usize {
        1 + usize::from(self.flip)
    }
}

/// The kind of a shard's file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ShardFormat {
    /// A tar file, in which the files of a sample share a name.
    WebDataset,
    /// A TFRecord file of `tf.train.Example`s.
    TfRecord,
}

/// The type that moments are stored in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ValueType {
    /// Four bytes a value.
    Float32,
    /// Two bytes a value.
    Float16,
}

fn parse<T: for<'a> Deserialize<'a>>(name: &str) -> Result<T> {
    T::deserialize(name.into_deserializer())
        .map_err(|why: serde::de::value::Error| invalid!("{why}"))
}

impl FromStr for ShardFormat {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        parse(name)
    }
}

impl FromStr for ValueType {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        parse(name)
    }
}
