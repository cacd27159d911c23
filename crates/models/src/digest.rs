//! A digest that identifies the encoder which made some latents.

use serde::{Deserialize, Serialize};
use splashdown_checkpoint::{DType, Leaf, Region};
use splashdown_kernels::Weight;

use crate::{Result, weights::Leaves};

/// Of a larger weight only a corner counts, so that a digest costs a decoder next to nothing.
/// Training changes every element of a weight, and so does merging a LoRA into it.
const MAX_ELEMENTS: u64 = 1 << 16;
/// The input channels and the output channels of that corner.
const CORNER_CHANNELS: usize = 64;

/// A digest of a VAE's encoder. It stays the same if only the decoder is fine-tuned, and it still
/// [matches](Self::matches) once the weights are cast to 16 bits.
///
/// Latents, data sets and runs store it, so it must be worked out in the same way in every release.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct EncoderDigest {
    /// The digest of the weights once they are rounded to bfloat16.
    bf16: String,
    /// The digest of the weights once they are rounded to float16.
    f16: String,
}

impl EncoderDigest {
    /// The digest of the encoder that has these `weights` among the `leaves`, and these `settings`.
    pub(crate) fn of(weights: &[Weight], leaves: &Leaves, settings: &str) -> Result<Self> {
        let rounded_to = |dtype| leaves.rounded(weights, sample, dtype)?.fingerprint(settings);
        Ok(Self { bf16: rounded_to(DType::BF16)?, f16: rounded_to(DType::F16)? })
    }

    /// Whether both digests are of the same encoder, though perhaps in different precisions.
    pub fn matches(&self, other: &Self) -> bool {
        self.bf16 == other.bf16 || self.f16 == other.f16
    }
}

/// The part of a weight that the digest covers. A kernel's corner is at its last tap, which along
/// time is the one that still pictures train too.
fn sample(weight: &Leaf) -> splashdown_checkpoint::Result<Leaf> {
    let shape = weight.shape().unwrap_or_default();
    let Some((taps, channels)) = shape.split_last_chunk::<2>() else { return Ok(weight.clone()) };
    if weight.elements() <= MAX_ELEMENTS {
        return Ok(weight.clone());
    }
    let corner = channels.iter().map(|&count| 0..count.min(CORNER_CHANNELS));
    weight.slice(&Region::from_ranges(taps.iter().map(|&count| count - 1..count).chain(corner)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_weight_has_the_same_corner_as_a_matrix_and_as_a_convolution() {
        let values: Vec<f32> = (0..512 * 512).map(|index| index as f32).collect();
        let corner = (0..64).flat_map(|row| &values[512 * row..][..64]);
        let wanted: Vec<u8> = corner.flat_map(|value| value.to_le_bytes()).collect();
        for shape in [&[512, 512][..], &[1, 1, 512, 512]] {
            let weight = Leaf::from_f32(vec!["kernel".into()], shape, values.clone()).unwrap();
            assert_eq!(sample(&weight).unwrap().read_bytes().unwrap(), wanted);
        }
    }
}
