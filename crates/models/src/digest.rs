//! A digest that identifies the encoder which made some latents.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use serde::{Deserialize, Serialize};
use splashdown_base::parallel::lock;
use splashdown_checkpoint::{DType, Leaf, Reader, Region};
use splashdown_kernels::Weight;

use crate::{Result, weights::Leaves};

/// Of a larger weight only a corner counts, so that a decoder need not hash the whole encoder.
/// Training changes every element of a weight, and so does merging a LoRA into it.
const MAX_ELEMENTS: usize = 1 << 16;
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
    pub(crate) fn of(
        weights: &[Weight],
        leaves: &Leaves,
        samples: &Samples,
        settings: &str,
    ) -> Result<Self> {
        let sampled = samples.of(&leaves.only(weights))?;
        let rounded_to = |dtype| sampled.cast(dtype)?.fingerprint(settings);
        Ok(Self { bf16: rounded_to(DType::BF16)?, f16: rounded_to(DType::F16)? })
    }

    /// Whether both digests are of the same encoder, though perhaps in different precisions.
    pub fn matches(&self, other: &Self) -> bool {
        self.bf16 == other.bf16 || self.f16 == other.f16
    }
}

/// The parts of the weights that a digest covers, by name. Reading a corner of a compressed weight takes
/// as long as reading all of it, so each is noted when a back end reads the weight. Clones share them.
#[derive(Clone, Default)]
pub(crate) struct Samples(Arc<Mutex<HashMap<String, Vec<f32>>>>);

impl Samples {
    pub fn note(&self, name: &str, shape: &[usize], values: &[f32]) {
        let sample = match corner(shape) {
            Some([inputs, outputs]) => {
                let [rows, width] = shape.last_chunk().copied().unwrap_or_default();
                let last_tap = values[values.len() - rows * width..].chunks(width);
                last_tap.take(inputs).flat_map(|row| &row[..outputs]).copied().collect()
            }
            None => values.to_vec(),
        };
        lock(&self.0).insert(name.to_owned(), sample);
    }

    /// The sample of each leaf, in memory. Those that have not been noted are read in one pass.
    fn of(&self, leaves: &Leaves) -> Result<Leaves> {
        let mut noted = lock(&self.0).clone();
        let unread = leaves.to_vec().into_iter().filter(|leaf| !noted.contains_key(leaf.name()));
        let unread = unread.map(sample).collect::<splashdown_checkpoint::Result<Vec<_>>>()?;
        let mut values: Vec<_> =
            unread.iter().map(|leaf| vec![0f32; leaf.elements() as usize]).collect();
        let buffers = values.iter_mut().map(|values| bytemuck::cast_slice_mut(values));
        Reader::new().fill(&unread, buffers.collect())?;
        noted.extend(unread.iter().map(|leaf| leaf.name().to_owned()).zip(values));
        leaves.clone().map(|name, leaf| {
            let values = noted[name].clone();
            Ok((name.to_owned(), Leaf::from_f32(leaf.path().to_vec(), &[values.len()], values)?))
        })
    }
}

/// The input and output channels that count of a weight of this shape, unless all of it does. They are
/// those at a kernel's last tap, which along time is the one that still pictures train too.
fn corner(shape: &[usize]) -> Option<[usize; 2]> {
    let channels =
        shape.last_chunk::<2>().filter(|_| shape.iter().product::<usize>() > MAX_ELEMENTS);
    channels.map(|counts| counts.map(|count| count.min(CORNER_CHANNELS)))
}

/// A view of the part of a weight that the digest covers, in float32.
fn sample(weight: Leaf) -> splashdown_checkpoint::Result<Leaf> {
    let shape = weight.shape().unwrap_or_default();
    let part = match corner(shape) {
        Some(corner) => {
            let last_tap = shape[..shape.len() - 2].iter().map(|&count| count - 1..count);
            weight.slice(&Region::from_ranges(last_tap.chain(corner.map(|count| 0..count))))?
        }
        None => weight,
    };
    let floats = part.array()?.to_f32();
    Ok(part.with_array(floats))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_weight_has_the_same_corner_as_a_matrix_and_as_a_convolution() {
        let values: Vec<f32> = (0..512 * 512).map(|index| index as f32).collect();
        let corner = (0..64).flat_map(|row| &values[512 * row..][..64]);
        let wanted: Vec<f32> = corner.copied().collect();
        for shape in [&[512, 512][..], &[1, 1, 512, 512]] {
            let weight = Leaf::from_f32(vec!["kernel".into()], shape, values.clone()).unwrap();
            assert_eq!(sample(weight).unwrap().read_f32().unwrap(), wanted);
            let samples = Samples::default();
            samples.note("kernel", shape, &values);
            assert_eq!(lock(&samples.0)["kernel"], wanted);
        }
    }
}
