//! What `encode` notes in a latent's file, so that `decode` can give back what went in.

use std::num::NonZero;

use serde::{Deserialize, Serialize};
use splashdown_base::versioned;
use splashdown_checkpoint::{Checkpoint, Kind, Leaf};
use splashdown_models::{EncoderDigest, LatentScale};

use crate::error::{At, Result, ensure};

/// The version of the note in a latent's file. Later releases must still read it.
const FORMAT_VERSION: u64 = 1;
/// The name of the leaf that holds the note. In a `.npy` file, it starts a line after the data.
const NAME: &str = "splashdown";
/// How much of a `.npy` file's end is searched for the note. No later format may write a longer line,
/// because this release would then overlook the note instead of refusing its version.
const TRAILER_BYTES: u64 = 4096;

/// The note in a latent's file. It holds a size only if `encode` padded that axis.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct Provenance {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub frames: Option<NonZero<usize>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub height: Option<NonZero<usize>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub width: Option<NonZero<usize>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fps: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub normalization: Option<String>,
    /// The numbers of the normalisation `auto`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub latent_scale: Option<LatentScale>,
    /// The fingerprint of the VAE, which only a folder job notes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// The digest of the VAE's encoder, which the first release did not note.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub encoder: Option<EncoderDigest>,
    /// The checksum of the input, by which a folder job tells that it has changed since.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source_crc32c: Option<u32>,
    /// Whether a folder job of the video VAE took each frame by itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub single_frames: Option<bool>,
    /// `moments` or `sample`, unless the file holds the posterior's mean.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub posterior: Option<String>,
    /// The seed of a sample.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seed: Option<u64>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub channels_last: bool,
}

impl Provenance {
    /// Returns `None` if there is nothing to note, so that such a file holds nothing but its array.
    fn to_json(&self) -> Option<String> {
        // The fields go through text, which gives a float32 half the digits that widening it would.
        // FLUX.2's 256 numbers would otherwise not fit after a `.npy` file.
        let text = serde_json::to_string(self).expect("the note is plain data");
        let fields: serde_json::Value = text.parse().expect("it is JSON");
        (*self != Self::default()).then(|| versioned::to_json(&fields, FORMAT_VERSION).to_string())
    }

    pub fn as_trailer(&self) -> Result<String> {
        let line = self.to_json().map(|json| format!("\n{NAME} {json}\n")).unwrap_or_default();
        let fits = line.len() as u64 <= TRAILER_BYTES;
        ensure!(fits, "a .npy file has no room to note so many channels' scales: use .safetensors");
        Ok(line)
    }

    pub fn as_leaf(&self) -> Result<Option<Leaf>> {
        let leaf = |json| Leaf::without_data(vec![NAME.into()], Kind::String(json));
        Ok(self.to_json().map(leaf).transpose()?)
    }

    pub fn read(file: &Checkpoint) -> Result<Self> {
        let json = match file.get(NAME).map(Leaf::kind) {
            Some(Kind::String(json)) => Some(json.as_str()),
            _ => file.latent_note(),
        };
        let Some(json) = json else { return Ok(Self::default()) };
        versioned::from_json(json.as_bytes(), FORMAT_VERSION).at("the note that `encode` left")
    }
}
