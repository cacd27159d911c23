//! How to write a checkpoint.

use std::{collections::BTreeMap, str::FromStr};

use splashdown_base::{Error, Result};

use splashdown_storage::Blob;

use crate::context::extras::Json;
use crate::info::Format;

/// How to write a checkpoint. By default the destination's name picks the format, nothing is
/// replaced, and Orbax gets OCDBT, Zarr v2 and chunks of up to 4 MiB in planes of bytes.
#[derive(Clone, Debug, Default, serde::Serialize)]
pub struct WriteOptions {
    #[doc(hidden)]
    pub format: Option<Format>,
    /// It is no part of a job's fingerprint, since a job may be resumed with or without it.
    #[serde(skip)]
    pub(crate) replace: bool,
    #[doc(hidden)]
    pub files: BTreeMap<String, String>,
    #[doc(hidden)]
    pub carried: Carried,
    pub(crate) max_shard_bytes: Option<u64>,
    pub(crate) orbax: OrbaxOptions,
    /// What safetensors files in a folder are called, if not `model`.
    #[doc(hidden)]
    pub stem: Option<&'static str>,
    /// Whether a folder of safetensors must have one file of weights, under its usual name.
    #[doc(hidden)]
    pub is_one_file: bool,
    /// The leaves' names in the order in which JAX flattens their tree, if that is known.
    #[doc(hidden)]
    pub leaf_order: Vec<String>,
}

/// What a conversion takes over from its source besides the leaves. An item is given by its folder
/// with a slash, and a tree that stands alone by `""`.
#[derive(Clone, Default, serde::Serialize)]
pub struct Carried {
    /// The `custom_metadata` of an Orbax save as a whole.
    pub custom_metadata: Option<Json>,
    /// The metrics in an Orbax save's own metadata.
    pub metrics: Option<Json>,
    /// The `custom_metadata` of each tree.
    pub tree_metadata: BTreeMap<String, Json>,
    /// The class that saved each item.
    pub handlers: BTreeMap<String, String>,
    /// The `__metadata__` of safetensors.
    pub safetensors: BTreeMap<String, String>,
    /// Files to copy, by their paths in the output.
    #[serde(serialize_with = "paths_only")]
    pub files: BTreeMap<String, Blob>,
}

fn paths_only<S: serde::Serializer>(
    files: &BTreeMap<String, Blob>,
    out: S,
) -> Result<S::Ok, S::Error> {
    out.collect_seq(files.keys())
}

impl std::fmt::Debug for Carried {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Carried").field("files", &self.files.keys()).finish_non_exhaustive()
    }
}

#[derive(Clone, Debug, Default, PartialEq, serde::Serialize)]
pub(crate) struct OrbaxOptions {
    pub zarr: Option<u8>,
    pub folders: bool,
    pub chunk_bytes: Option<u64>,
    pub cuts: Vec<Cut>,
    pub compression: Compression,
}

/// How the chunks of an Orbax checkpoint are stored. Orbax restores each form, and each has
/// checksums. It is written `planes`, `zstd` or `none`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub enum Compression {
    /// The first bytes of all elements together, then the second bytes, and so on, in a Blosc
    /// buffer. For weights it is smaller and faster than [`Compression::Zstd`], which chunks under
    /// 4 KiB or over 8 MiB still get.
    #[default]
    Planes,
    /// One zstd frame for each chunk, as Orbax itself writes.
    Zstd,
    /// The bytes as they are, inside a zstd frame for the sake of its checksum.
    None,
}

impl FromStr for Compression {
    type Err = Error;

    fn from_str(text: &str) -> Result<Compression> {
        match text {
            "planes" => Ok(Compression::Planes),
            "zstd" => Ok(Compression::Zstd),
            "none" => Ok(Compression::None),
            _ => {
                Err(Error::invalid(format!("the compression `{text}` is not planes, zstd or none")))
            }
        }
    }
}

impl WriteOptions {
    /// Returns the default options, which the type's documentation describes.
    pub fn new() -> Self {
        Self::default()
    }

    /// Writes [`Format::Orbax`], [`Format::Safetensors`] or [`Format::Npz`]. Safetensors go in a
    /// folder, laid out as on the Hugging Face Hub, unless the name ends in `.safetensors`.
    pub fn format(self, format: impl Into<Option<Format>>) -> Self {
        Self { format: format.into(), ..self }
    }

    /// Replaces a file or a checkpoint at the destination, once the new data is on the disk.
    pub fn replace(self, replace: bool) -> Self {
        Self { replace, ..self }
    }

    /// Adds a small text file that `Checkpoint::read_beside`
    /// will find. A single file carries it inside, and a step in each item's folder too.
    pub fn file(mut self, name: impl Into<String>, text: impl Into<String>) -> Self {
        self.files.insert(name.into(), text.into());
        self
    }

    /// For a folder of safetensors, the most data in one file; 5 GB by default. A larger leaf gets
    /// a file of its own.
    pub fn max_shard_bytes(self, bytes: impl Into<Option<u64>>) -> Self {
        Self { max_shard_bytes: bytes.into(), ..self }
    }

    /// For Orbax, the version of Zarr: 2 or 3.
    pub fn zarr(mut self, version: impl Into<Option<u8>>) -> Self {
        self.orbax.zarr = version.into();
        self
    }

    /// For Orbax, whether to pack the chunks into OCDBT, or to give each array a folder.
    pub fn ocdbt(mut self, ocdbt: bool) -> Self {
        self.orbax.folders = !ocdbt;
        self
    }

    /// For Orbax, the most bytes in a chunk before it is compressed.
    pub fn chunk_bytes(mut self, bytes: impl Into<Option<u64>>) -> Self {
        self.orbax.chunk_bytes = bytes.into();
        self
    }

    /// For Orbax, how the chunks are compressed.
    pub fn compression(mut self, compression: impl Into<Option<Compression>>) -> Self {
        self.orbax.compression = compression.into().unwrap_or_default();
        self
    }

    /// How chunks are stored, in words on which the processes of one save must agree.
    #[doc(hidden)]
    pub fn describe_chunks(&self) -> String {
        let OrbaxOptions { zarr, compression, .. } = self.orbax;
        format!("Zarr v{} with the compression {compression:?}", zarr.unwrap_or(2))
    }

    /// For Orbax, cuts arrays as a mesh will. Of several cuts of one axis, the last counts.
    pub fn cut(mut self, cut: Cut) -> Self {
        self.orbax.cuts.push(cut);
        self
    }
}

/// An axis to cut into equal parts, so that a device that restores one part reads only that.
///
/// It is written `[GLOB=]AXIS:PARTS`, such as `*.kernel=-1:8`. Arrays that lack the axis, or in
/// which it does not divide, are passed over; it is an error if all are.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub struct Cut {
    pub(crate) glob: String,
    pub(crate) axis: isize,
    pub(crate) parts: usize,
}

impl FromStr for Cut {
    type Err = Error;

    fn from_str(text: &str) -> Result<Cut> {
        let (glob, rest) = text.rsplit_once('=').unwrap_or(("*", text));
        let cut = rest.split_once(':').and_then(|(axis, parts)| {
            let parts = parts.parse().ok().filter(|&parts| parts > 0)?;
            Some(Cut { glob: glob.into(), axis: axis.parse().ok()?, parts })
        });
        cut.ok_or_else(|| Error::invalid(format!("`{text}` is not [GLOB=]AXIS:PARTS, such as 0:8")))
    }
}
