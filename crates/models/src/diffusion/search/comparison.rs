//! Decides which of two candidates the weights were trained under.
//!
//! Made-up pictures alone can mislead, since they are unlike the model's data. A candidate's own
//! samples are like its data, but favour the candidate that drew them. So both candidates denoise the
//! samples of both. The right one loses a little on the wrong one's samples, and wins a lot on its own.

use std::{collections::HashMap, rc::Rc};

use splashdown_kernels::Array;

use super::candidates::{Candidate, UNCOMMON};
use super::pictures::{Noised, Scene};
use super::probe::{
    Draw, HIGH_NOISE, LOW_NOISE, PICTURES, Probe, mean, mean_squared_distance, random,
};
use crate::Result;

/// A close comparison is repeated on new pictures, for up to this many rounds in all.
pub const ROUNDS: usize = 6;
/// A rival whose log error is this much higher at low noise is dismissed before it draws anything.
const HOPELESS: f64 = 0.3;
/// Nor can a rival win whose log error on the reference pictures is this much higher. A candidate
/// that draws flat pictures denoises those very well, which says nothing for it.
pub const VETO: f64 = 0.15;
/// A smaller difference in log error than this decides nothing, however many pictures show it.
const MARGIN: f64 = 0.015;
/// Between candidates that draw alike, a smaller difference than this keeps the more usual one.
const NEGLIGIBLE: f64 = 0.003;
/// The relative distance between two candidates' samples beyond which the choice matters.
const NOTICEABLE: f64 = 0.1;

/// How a rival fares against the best candidate so far.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Better,
    Worse,
    /// They draw different pictures, and neither denoises clearly better.
    Undecided,
}

/// What one candidate drew in one round.
struct Samples {
    clean: Array,
    low: Noised,
    high: Noised,
    /// The candidate's errors on the round's reference pictures, on `low` and on `high`.
    errors: [Vec<f64>; 3],
}

pub struct Comparisons<'a> {
    probe: &'a Probe<'a>,
    references: Vec<Noised>,
    samples: HashMap<(String, usize), Rc<Samples>>,
}

impl<'a> Comparisons<'a> {
    pub fn new(probe: &'a Probe, scene: Scene) -> Result<Self> {
        // The user's pictures are the best evidence, so they count double.
        let count = if probe.own_pictures.is_some() { 2 * PICTURES } else { PICTURES };
        let reference = |round| probe.reference(scene, count, probe.side, 1 + round);
        let references = (0..ROUNDS).map(reference).collect::<Result<_>>()?;
        Ok(Self { probe, references, samples: HashMap::new() })
    }

    fn samples(&mut self, candidate: &Candidate, round: usize) -> Result<Rc<Samples>> {
        let key = (candidate.key.clone(), round);
        if let Some(samples) = self.samples.get(&key) {
            return Ok(samples.clone());
        }
        let clean = self.probe.sample(&candidate.values, round)?;
        let mut rng = random(Draw::Noise, round);
        let low = Noised::new(&clean, LOW_NOISE, &mut rng)?;
        let high = Noised::new(&clean, HIGH_NOISE, &mut rng)?;
        let on = |pictures| self.probe.errors(&candidate.values, pictures);
        let errors = [on(&self.references[round])?, on(&low)?, on(&high)?];
        let samples = Rc::new(Samples { clean, low, high, errors });
        self.samples.insert(key, samples.clone());
        Ok(samples)
    }

    /// The `rivals` that may be better than `best`, with the most promising first.
    pub fn shortlist(
        &mut self,
        best: &Candidate,
        rivals: Vec<Candidate>,
    ) -> Result<Vec<Candidate>> {
        let samples = self.samples(best, 0)?;
        let mut kept = Vec::new();
        for rival in rivals {
            let excess = |pictures, errors: &[f64]| -> Result<f64> {
                let excess = mean(&self.probe.errors(&rival.values, pictures)?) - mean(errors);
                Ok(excess + rival.penalty() - best.penalty())
            };
            let on_reference = excess(&self.references[0], &samples.errors[0])?;
            // There are too many uncommon values to try each on samples without some sign for it.
            let is_uncommon = rival.penalty() - best.penalty() >= UNCOMMON - f64::EPSILON;
            if on_reference > if is_uncommon { MARGIN } else { VETO } {
                continue;
            }
            let excess = if rival.values.objective == best.values.objective {
                (on_reference + excess(&samples.low, &samples.errors[1])?) / 2.0
            } else {
                on_reference
            };
            if excess < HOPELESS {
                kept.push((excess, rival));
            }
        }
        kept.sort_by(|a, b| a.0.total_cmp(&b.0));
        Ok(kept.into_iter().map(|(_, rival)| rival).collect())
    }

    /// Compares the two until that is decided, for at most so many `rounds`.
    pub fn compare(
        &mut self,
        best: &Candidate,
        rival: &Candidate,
        rounds: usize,
    ) -> Result<Verdict> {
        if rival.values.objective != best.values.objective {
            return self.compare_objectives(best, rival, rounds);
        }
        // The rival's log error less the best's. Each number is the mean over the sets of pictures
        // at one position in them, so that the two candidates' biases cancel within it.
        let mut excesses = Vec::new();
        let mut distances = Vec::new();
        for round in 0..rounds {
            let ours = self.samples(best, round)?;
            let theirs = self.samples(rival, round)?;
            let errors = |of: &Candidate, pictures| self.probe.errors(&of.values, pictures);
            let of_rival = [errors(rival, &ours.low)?, errors(rival, &ours.high)?];
            let of_best = [errors(best, &theirs.low)?, errors(best, &theirs.high)?];
            let sums = |own: &Samples, on_others: &[Vec<f64>; 2]| {
                let sets = own.errors.iter().chain(on_others).flat_map(|set| set.chunks(PICTURES));
                let sets: Vec<_> = sets.collect();
                let at =
                    |index: usize| mean(&sets.iter().map(|set| set[index]).collect::<Vec<_>>());
                (0..PICTURES).map(at).collect::<Vec<_>>()
            };
            let pairs = sums(&theirs, &of_rival).into_iter().zip(sums(&ours, &of_best));
            excesses.extend(pairs.map(|(rival, best)| rival - best));
            distances.push(relative_distance(&ours.clean, &theirs.clean));

            let excess = mean(&excesses) + rival.penalty() - best.penalty();
            let error = standard_error(&excesses);
            let matters = mean(&distances) > NOTICEABLE;
            if is_clear(excess, error) || !matters {
                return Ok(if excess < -error.max(NEGLIGIBLE) {
                    Verdict::Better
                } else {
                    Verdict::Worse
                });
            }
        }
        Ok(Verdict::Undecided)
    }

    /// Samples cannot decide between objectives: a model that predicts noise, read as a flow, draws
    /// smoother pictures and denoises those better. But it scales any picture that it is given.
    fn compare_objectives(
        &self,
        best: &Candidate,
        rival: &Candidate,
        rounds: usize,
    ) -> Result<Verdict> {
        let mut excesses = Vec::new();
        for pictures in &self.references[..rounds] {
            let of_rival = self.probe.errors(&rival.values, pictures)?;
            let of_best = self.probe.errors(&best.values, pictures)?;
            excesses.extend(of_rival.into_iter().zip(of_best).map(|(rival, best)| rival - best));
            let excess = mean(&excesses) + rival.penalty() - best.penalty();
            if is_clear(excess, standard_error(&excesses)) {
                return Ok(if excess < 0.0 { Verdict::Better } else { Verdict::Worse });
            }
        }
        Ok(Verdict::Undecided)
    }
}

fn is_clear(excess: f64, standard_error: f64) -> bool {
    excess.abs() > MARGIN.max(2.5 * standard_error)
}

fn standard_error(values: &[f64]) -> f64 {
    let centre = mean(values);
    let squares: f64 = values.iter().map(|value| (value - centre).powi(2)).sum();
    (squares / (values.len() * (values.len() - 1)) as f64).sqrt()
}

fn relative_distance(a: &Array, b: &Array) -> f64 {
    let power = mean_squared_distance(a.values(), &vec![0.0; a.values().len()]);
    (mean_squared_distance(a.values(), b.values()) / power).sqrt()
}
