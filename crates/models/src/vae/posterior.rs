//! The posterior distribution that an encoder computes for each latent.

use rand::rngs::ChaCha8Rng;
use splashdown_kernels::{Array, Shape};
use strum::{Display, IntoStaticStr, VariantArray};

use crate::{named::named, random::normals};

/// What to return of the normal distribution that the encoder computes for each latent value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum Posterior {
    /// The distribution's mean.
    #[default]
    Mean,
    /// The mean and then the standard deviation, concatenated along the channels.
    Moments,
    /// A random sample, which depends only on a seed and on the pixels.
    Sample,
}

named!(Posterior);

/// Turns the log variances in the second half of the encoder's channels into standard deviations.
pub fn moments(mut encoded: Array) -> Array {
    let size = encoded.shape().channels * encoded.shape().area();
    for picture in encoded.values_mut().chunks_mut(size) {
        // These are the bounds in diffusers, and in the LDM code that it follows.
        picture[size / 2..].iter_mut().for_each(|it| *it = (0.5 * it.clamp(-30.0, 20.0)).exp());
    }
    encoded
}

pub fn mean(moments: &Array) -> Array {
    each_picture(moments, |mean, _| mean.to_vec())
}

pub fn sample(moments: &Array, rng: &mut ChaCha8Rng) -> Array {
    each_picture(moments, |mean, deviation| {
        let each = mean.iter().zip(deviation).zip(normals(rng, mean.len()));
        each.map(|((mean, deviation), noise)| mean + deviation * noise).collect()
    })
}

fn each_picture(moments: &Array, mut latent: impl FnMut(&[f32], &[f32]) -> Vec<f32>) -> Array {
    let halves = moments.pictures().map(|picture| picture.split_at(picture.len() / 2));
    let values = halves.flat_map(|(mean, deviation)| latent(mean, deviation)).collect();
    let shape = Shape { channels: moments.shape().channels / 2, ..moments.shape() };
    Array::new(shape, values).expect("moments have an even number of channels")
}
