//! The posterior distribution that an encoder computes for each latent.

use rand::rngs::ChaCha8Rng;
use splashdown_kernels::{Array, Shape};
use strum::{Display, IntoStaticStr, VariantArray};

use crate::{formula::Real, named::named, random::normals};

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

/// The log variance for what the encoder gives. These are the bounds in diffusers, and in the LDM
/// code that it follows.
pub fn log_variance<T: Real>(encoded: T) -> T {
    encoded.clamp(-30.0, 20.0)
}

pub fn deviation<T: Real>(log_variance: T) -> T {
    (T::constant(0.5) * log_variance).exp()
}

/// The sample that standard normal `noise` gives.
pub fn drawn<T: Real>(mean: T, deviation: T, noise: T) -> T {
    mean + deviation * noise
}

/// Turns the log variances in the second half of the encoder's channels into standard deviations.
pub fn moments(mut encoded: Array) -> Array {
    let size = encoded.shape().channels * encoded.shape().area();
    for picture in encoded.values_mut().chunks_mut(size) {
        picture[size / 2..].iter_mut().for_each(|it| *it = deviation(log_variance(*it)));
    }
    encoded
}

pub fn mean(moments: &Array) -> Array {
    each_picture(moments, |mean, _| mean.to_vec())
}

pub fn sample(moments: &Array, rng: &mut ChaCha8Rng) -> Array {
    each_picture(moments, |mean, deviation| {
        let each = mean.iter().zip(deviation).zip(normals(rng, mean.len()));
        each.map(|((&mean, &deviation), noise)| drawn(mean, deviation, noise)).collect()
    })
}

fn each_picture(moments: &Array, mut latent: impl FnMut(&[f32], &[f32]) -> Vec<f32>) -> Array {
    let halves = moments.pictures().map(|picture| picture.split_at(picture.len() / 2));
    let values = halves.flat_map(|(mean, deviation)| latent(mean, deviation)).collect();
    let shape = Shape { channels: moments.shape().channels / 2, ..moments.shape() };
    Array::new(shape, values).expect("moments have an even number of channels")
}
