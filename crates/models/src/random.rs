//! Random numbers that depend on a seed and a purpose, and never on threads or batches.

use rand::{RngExt, SeedableRng, rngs::ChaCha8Rng};
use rand_distr::StandardNormal;

/// What a stream is for, so that two uses of one seed share no numbers.
#[derive(Clone, Copy)]
pub enum Purpose {
    Sample = 0,
    Weights = 1,
    Order = 2,
    Step = 3,
    Posterior = 4,
    Search = 5,
}

/// The stream numbered `index`, such as that of one picture.
pub fn stream(seed: u64, purpose: Purpose, index: u64) -> ChaCha8Rng {
    let words = [seed, purpose as u64, index, 0].map(u64::to_le_bytes);
    ChaCha8Rng::from_seed(words.as_flattened().try_into().expect("four words are 32 bytes"))
}

pub fn normals(rng: &mut ChaCha8Rng, count: usize) -> impl Iterator<Item = f32> {
    (0..count).map(|_| rng.sample(StandardNormal))
}
