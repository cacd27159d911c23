//! The ways from noise to a picture. Each matches the diffusers scheduler that it names.

use strum::{Display, IntoStaticStr, VariantArray};

use super::schedule::{Level, Schedule};
use super::scheduler_config::{Spacing, Timing};
use crate::{
    Result,
    error::require,
    named::named,
    settings::{Objective, Values, Variance},
};

/// How to step from noise to a picture.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum Sampler {
    /// `DDPMScheduler`, which adds fresh noise at each step.
    Ddpm,
    /// `DDIMScheduler` with an eta of 0. Under guidance, it has `use_clipped_model_output`.
    Ddim,
    /// `DPMSolverMultistepScheduler`: DPM-Solver++ (2M).
    #[strum(serialize = "dpm++")]
    DpmSolver,
    /// `FlowMatchEulerDiscreteScheduler`, for flow matching.
    Euler,
}

named!(Sampler);

/// One step. The next noisy picture is a sum of five terms, whose weights are the `of_` fields.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Step {
    pub time: f32,
    /// The picture and the noise that a prediction implies: see [`Level::solve`].
    solved: [[f64; 2]; 2],
    clip: bool,
    of_noisy: f64,
    of_picture: f64,
    of_last_picture: f64,
    of_noise: f64,
    pub of_fresh_noise: f64,
}

impl Step {
    /// Moves `noisy` on by this step, except for any fresh noise, which the caller adds. `pictures` holds
    /// the last step's estimate of the clean picture, and is given this step's.
    pub fn take(&self, noisy: &mut [f32], predictions: &[f32], pictures: &mut [f32]) {
        for ((noisy, &prediction), last) in noisy.iter_mut().zip(predictions).zip(pictures) {
            let x = f64::from(*noisy);
            let [picture, noise] = self.solved.map(|[a, b]| a * x + b * f64::from(prediction));
            let picture = if self.clip { picture.clamp(-1.0, 1.0) } else { picture };
            let carried = self.of_noisy * x + self.of_last_picture * f64::from(*last);
            *noisy = (carried + self.of_picture * picture + self.of_noise * noise) as f32;
            *last = picture as f32;
        }
    }
}

/// The steps of the sampler `asked` for, or else of the default for the objective and guidance.
pub(crate) fn steps(
    asked: Option<Sampler>,
    count: Option<usize>,
    is_guided: bool,
    settings: &Values,
    timing: Timing,
) -> Result<Vec<Step>> {
    let schedule = Schedule::new(settings);
    let flow = settings.objective == Objective::Flow;
    let usual = timing.sampler.unwrap_or(if is_guided { Sampler::Ddpm } else { Sampler::Ddim });
    let sampler = asked.unwrap_or(if flow { Sampler::Euler } else { usual });
    require!(
        !flow || sampler == Sampler::Euler,
        "a flow-matching model is sampled with euler, not {sampler}"
    );
    require!(
        flow || sampler != Sampler::Euler,
        "euler is for flow matching: see the setting `objective`"
    );
    let total = schedule.timesteps();
    let most = if sampler == Sampler::DpmSolver { total - 1 } else { total };
    let count = count.unwrap_or(match sampler {
        Sampler::Ddpm if asked.is_some() => most,
        Sampler::Ddpm | Sampler::Ddim => most.min(50),
        Sampler::DpmSolver | Sampler::Euler => most.min(25),
    });
    require!((1..=most).contains(&count), "{sampler} takes 1 to {most} steps, not {count}");

    let level = |index: usize| match sampler {
        Sampler::Ddpm | Sampler::Ddim => schedule.at((count - 1 - index) * (total / count)),
        Sampler::DpmSolver => {
            let left = count - index;
            let share = |of: usize| (left as f64 * (of as f64 / count as f64)).round_ties_even();
            schedule.at(match timing.spacing {
                Spacing::Linspace => share(most) as usize,
                Spacing::Leading => most.min(left * (total / (count + 1)) + timing.offset),
                Spacing::Trailing => share(total) as usize - 1,
            })
        }
        Sampler::Euler => {
            // diffusers shifts the last level once to find where the steps end, and then all of them.
            let shifted = |noise: f64| timing.shift * noise / (1.0 + (timing.shift - 1.0) * noise);
            let stride = (1.0 - shifted(1.0 / total as f64)) / (count - 1).max(1) as f64;
            schedule.along_flow(shifted(1.0 - index as f64 * stride))
        }
    };
    let step = |index: usize| {
        let here = level(index);
        let last = index + 1 == count;
        let next = if last { Level::CLEAN } else { level(index + 1) };
        let step =
            Step { time: here.time, solved: here.solve(settings.objective), ..Step::default() };
        let straight = Step { of_picture: next.signal, of_noise: next.noise, ..step };
        match sampler {
            Sampler::Ddpm => Step {
                clip: settings.clip_sample,
                ..ancestral(step, here, next, settings.variance)
            },
            // Guidance overshoots [-1, 1]. If the noise that went with the unclipped picture were
            // kept, the excess would build up until shapes are lost. So it is worked out again.
            Sampler::Ddim if is_guided && settings.clip_sample => {
                let of_noisy = next.noise / here.noise;
                let of_picture = next.signal - of_noisy * here.signal;
                Step { clip: true, of_noisy, of_picture, ..step }
            }
            Sampler::Ddim => Step { clip: settings.clip_sample, ..straight },
            Sampler::DpmSolver if index > 0 && !last => {
                second_order(straight, [level(index - 1), here, next])
            }
            Sampler::DpmSolver | Sampler::Euler => straight,
        }
    };
    Ok((0..count).map(step).collect())
}

/// A draw from the posterior of Ho et al. (2020), equation 7.
fn ancestral(step: Step, here: Level, next: Level, variance: Variance) -> Step {
    let kept = here.signal / next.signal;
    let beta = 1.0 - kept * kept;
    let left = (next.noise / here.noise).powi(2);
    let variance = match variance {
        Variance::FixedLarge if next.noise > 0.0 => beta,
        _ => beta * left,
    };
    let of_picture = next.signal * beta / (here.noise * here.noise);
    Step { of_picture, of_noisy: kept * left, of_fresh_noise: variance.sqrt(), ..step }
}

/// DDIM's step, corrected by how the picture changed over the step before (Lu et al., 2022).
fn second_order(step: Step, levels: [Level; 3]) -> Step {
    let [before, here, next] = levels.map(|level| (level.signal / level.noise).ln());
    let (stride, last_stride) = (next - here, here - before);
    let correction = -0.5 * levels[2].signal * (-stride).exp_m1() * stride / last_stride;
    Step { of_picture: step.of_picture + correction, of_last_picture: -correction, ..step }
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;

    use crate::Settings;

    /// A run of diffusers' scheduler, with the predictions and the noise that it was given.
    #[derive(Deserialize)]
    struct Case {
        sampler: String,
        settings: serde_json::Map<String, serde_json::Value>,
        times: Vec<f32>,
        start: Vec<f32>,
        predictions: Vec<Vec<f32>>,
        fresh: Vec<Vec<f32>>,
        end: Vec<f32>,
    }

    #[test]
    fn each_sampler_walks_as_its_diffusers_scheduler_does() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../fixtures/models/samplers.json");
        let cases: Vec<Case> = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
        assert!(!cases.is_empty());
        for case in cases {
            let mut settings = Settings::default();
            let count = case.times.len();
            let name = format!("{count} steps of {} with {:?}", case.sampler, case.settings);
            case.settings.into_iter().for_each(|(name, value)| settings.put(&name, value).unwrap());
            let steps = super::steps(
                case.sampler.parse().ok(),
                Some(count),
                false,
                &settings.values(),
                Default::default(),
            );
            let mut x = case.start;
            let mut estimates = vec![0.0; case.end.len()];
            for (index, step) in steps.unwrap().iter().enumerate() {
                assert!((step.time - case.times[index]).abs() < 1e-3, "{name}: {}", step.time);
                step.take(&mut x, &case.predictions[index], &mut estimates);
                for (x, fresh) in x.iter_mut().zip(&case.fresh[index]) {
                    *x += step.of_fresh_noise as f32 * fresh;
                }
            }
            // diffusers keeps its schedule in float32.
            let largest = case.end.iter().fold(1.0, |largest, x| x.abs().max(largest));
            let is_close = x.iter().zip(&case.end).all(|(x, end)| (x - end).abs() < 1e-4 * largest);
            assert!(is_close, "{name}: {x:?}, not {:?}", case.end);
        }
    }
}
