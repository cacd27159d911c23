//! The hyperparameters of a training run.

use std::f64::consts::PI;

use rand::seq::SliceRandom;
use serde::{Deserialize, Serialize};

use crate::{
    Result,
    error::require,
    random::{Purpose, stream},
};

/// How to train. What the model learns to predict is among its [`Settings`](crate::Settings).
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Recipe {
    /// The learning rate falls along half a cosine, to a tenth of itself at this step.
    pub steps: u64,
    /// Pictures in a step.
    pub batch: usize,
    /// Decides the first weights, the order of the pictures, and all the noise.
    pub seed: u64,
    /// The highest learning rate, which is reached at the end of the warm-up.
    pub learning_rate: f64,
    /// Steps in which the rate rises from zero. By default a tenth of them, and at most 200.
    pub warmup: Option<u64>,
    /// AdamW's weight decay, which applies to every weight.
    pub weight_decay: f64,
    /// A gradient whose norm over all the weights exceeds this is scaled down to it.
    pub clip_norm: f64,
    /// The decay of the weights' moving average. At step `n` it is at most `(1 + n) / (10 + n)`.
    pub ema_decay: f64,
    /// The share of pictures that are shown as the null class, which guidance needs.
    pub label_dropout: f64,
    /// Whether half the pictures are mirrored, left to right.
    pub flip: bool,
}

impl Default for Recipe {
    fn default() -> Self {
        Self {
            steps: 10_000,
            batch: 32,
            seed: 0,
            learning_rate: 1e-3,
            warmup: None,
            weight_decay: 0.01,
            clip_norm: 1.0,
            ema_decay: 0.999,
            label_dropout: 0.1,
            flip: true,
        }
    }
}

impl Recipe {
    pub(super) fn check(&self) -> Result<()> {
        require!(self.steps > 0 && self.batch > 0, "the steps and the batch must be at least 1");
        require!(self.batch <= 1 << 20, "a batch of {} fits in no memory", self.batch);
        let bounds = [
            ("learning rate", self.learning_rate, f64::MAX),
            ("weight decay", self.weight_decay, f64::MAX),
            ("gradient's clipping norm", self.clip_norm, f64::MAX),
            ("average's decay", self.ema_decay, 1.0),
            ("label dropout", self.label_dropout, 1.0),
        ];
        for (name, value, most) in bounds {
            let rule = if most == 1.0 { "from 0 to 1" } else { "finite and not negative" };
            require!((0.0..=most).contains(&value), "the {name} must be {rule}, not {value}");
        }
        require!(self.clip_norm > 0.0, "the gradient's clipping norm must be above 0");
        Ok(())
    }

    /// The learning rate after `done` steps, as optax's `warmup_cosine_decay_schedule` gives it.
    pub(super) fn rate(&self, done: u64) -> f64 {
        let warmup = self.warmup.unwrap_or((self.steps / 10).min(200));
        if done < warmup {
            return self.learning_rate * done as f64 / warmup as f64;
        }
        let progress = (done - warmup) as f64 / self.steps.saturating_sub(warmup).max(1) as f64;
        self.learning_rate * (0.55 + 0.45 * (PI * progress.min(1.0)).cos())
    }

    /// Which of `count` pictures each step takes, from step `done` on. Every epoch is a new shuffle.
    pub(super) fn batches(
        &self,
        done: u64,
        count: usize,
    ) -> impl Iterator<Item = Vec<usize>> + use<> {
        let seed = self.seed;
        let batch = self.batch;
        let count = count.max(1);
        let taken = u128::from(done) * batch as u128;
        let epochs = ((taken / count as u128) as u64..).flat_map(move |epoch| {
            let mut order: Vec<_> = (0..count).collect();
            order.shuffle(&mut stream(seed, Purpose::Order, epoch));
            order
        });
        let mut order = epochs.skip((taken % count as u128) as usize);
        std::iter::repeat_with(move || order.by_ref().take(batch).collect())
    }
}
