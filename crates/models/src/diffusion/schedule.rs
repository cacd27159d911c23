//! The noise level at each time, and what each objective predicts there.

use std::f64::consts::FRAC_PI_2;

use crate::settings::{BetaSchedule, Objective, Values};

/// A noisy picture is `signal * picture + noise * standard normal`.
#[derive(Clone, Copy, Debug)]
pub struct Level {
    /// The time input of the model.
    pub time: f32,
    pub signal: f64,
    pub noise: f64,
}

impl Level {
    pub const CLEAN: Self = Self { time: 0.0, signal: 1.0, noise: 0.0 };

    /// The training target, as coefficients of the picture and of the noise.
    pub fn target(self, objective: Objective) -> [f64; 2] {
        match objective {
            Objective::Noise => [0.0, 1.0],
            Objective::X0 => [1.0, 0.0],
            Objective::V => [-self.noise, self.signal],
            Objective::Flow => [-1.0, 1.0],
        }
    }

    /// Solves for the picture and the noise, each as coefficients of the noisy picture and the
    /// prediction.
    pub fn solve(self, objective: Objective) -> [[f64; 2]; 2] {
        let [of_picture, of_noise] = self.target(objective);
        let determinant = self.signal * of_noise - self.noise * of_picture;
        [[of_noise, -self.noise], [-of_picture, self.signal]]
            .map(|row| row.map(|x| x / determinant))
    }
}

pub struct Schedule {
    /// The cumulative product of `1 - beta` at each timestep, which is the signal's variance.
    alphas_cumprod: Vec<f64>,
    /// What a timestep is multiplied by to give the time that the model takes.
    time_unit: f64,
}

impl Schedule {
    pub fn new(settings: &Values) -> Self {
        let &Values { timesteps, beta_start, beta_end, .. } = settings;
        let between = |start: f64, end: f64, step: usize| {
            start + (end - start) * step as f64 / (timesteps - 1) as f64
        };
        let cosine = |step: usize| {
            ((step as f64 / timesteps as f64 + 0.008) / 1.008 * FRAC_PI_2).cos().powi(2)
        };
        let beta = |step| match settings.beta_schedule {
            BetaSchedule::Linear => between(beta_start, beta_end, step),
            BetaSchedule::ScaledLinear => between(beta_start.sqrt(), beta_end.sqrt(), step).powi(2),
            BetaSchedule::Cosine => (1.0 - cosine(step + 1) / cosine(step)).min(0.999),
        };
        let alphas_cumprod = (0..timesteps).scan(1.0, |share, step| {
            *share *= 1.0 - beta(step);
            Some(*share)
        });
        let time_unit = if settings.unit_time { 1.0 / timesteps as f64 } else { 1.0 };
        Self { alphas_cumprod: alphas_cumprod.collect(), time_unit }
    }

    pub fn timesteps(&self) -> usize {
        self.alphas_cumprod.len()
    }

    /// The level at a timestep of diffusion.
    pub fn at(&self, timestep: usize) -> Level {
        let share = self.alphas_cumprod[timestep];
        let time = (timestep as f64 * self.time_unit) as f32;
        Level { time, signal: share.sqrt(), noise: (1.0 - share).sqrt() }
    }

    /// The level whose noise is `ratio` times its signal, with the time that comes nearest to it.
    pub fn at_noise(&self, ratio: f64, objective: Objective) -> Level {
        if objective == Objective::Flow {
            return self.along_flow(ratio / (1.0 + ratio));
        }
        let share = 1.0 / (1.0 + ratio * ratio);
        let timestep = self.alphas_cumprod.partition_point(|&other| other > share);
        let time = self.at(timestep.min(self.timesteps() - 1)).time;
        Level { time, signal: share.sqrt(), noise: (1.0 - share).sqrt() }
    }

    /// The level in flow matching, on the straight line from the picture (0) to noise (1).
    pub fn along_flow(&self, noise: f64) -> Level {
        let time = (noise * self.timesteps() as f64 * self.time_unit) as f32;
        Level { time, signal: 1.0 - noise, noise }
    }
}
