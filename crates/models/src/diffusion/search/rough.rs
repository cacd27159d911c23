//! Comes close to the right settings, by coordinate descent on the error over a few small pictures.

use std::collections::HashMap;

use super::candidates::{Axis, Candidate, Space};
use super::pictures::{Noised, Scene};
use super::probe::{PICTURES, Probe, mean};
use crate::Result;

const FEW_PICTURES: usize = 6;
const SMALL_SIDE: usize = 16;
/// The most sweeps over the axes in a descent that is worth finishing.
const SWEEPS: usize = 3;
/// How many results on the mixed scene the descents on each plain ground start from.
const RESTARTS: usize = 2;
/// A model that leaves less log error than this on discs has learnt pictures that are like them.
const AT_HOME: f64 = -3.85;
/// By how much less log error than on discs a model shows that its data has a plain ground. Any model
/// finds such pictures easier, and more so under wrong settings that happen to favour the ground.
const PLAIN_GROUND: f64 = 1.6;

/// The scene that is most like the model's data, and the results of the descents, the best first.
pub fn search(probe: &Probe, space: &Space) -> Result<(Scene, Vec<Candidate>)> {
    let score = |scene, candidate: &Candidate| -> Result<f64> {
        let pictures = probe.reference(scene, PICTURES, probe.side, 0)?;
        Ok(mean(&probe.errors(&candidate.values, &pictures)?))
    };
    let finalists = Descent::new(probe, space, Scene::Discs)?.search()?;
    let on_discs = score(Scene::Discs, &finalists[0])?;
    let mut chosen = (Scene::Discs, finalists);
    if probe.own_pictures.is_some() || !probe.is_pixels || on_discs < AT_HOME {
        return Ok(chosen);
    }
    // A model of digits makes a mess of any other picture, and less so under wrong settings that
    // weaken it. So its settings show only on pictures that are like its own.
    let mixed = Descent::new(probe, space, Scene::Mixed)?.search()?;
    let axes = [&space.rough[..], std::slice::from_ref(&space.starts)].concat();
    let mut lowest = on_discs - PLAIN_GROUND;
    for scene in Scene::OBJECTS {
        let mut descent = Descent::new(probe, space, scene)?;
        let mut starts = descent.sorted(mixed.clone())?;
        starts.truncate(RESTARTS);
        let finalists = descent.race(starts, &axes)?;
        let error = score(scene, &finalists[0])?;
        if error < lowest {
            lowest = error;
            chosen = (scene, finalists);
        }
    }
    Ok(chosen)
}

struct Descent<'a> {
    probe: &'a Probe<'a>,
    space: &'a Space,
    pictures: Noised,
    scores: HashMap<String, f64>,
}

impl<'a> Descent<'a> {
    fn new(probe: &'a Probe, space: &'a Space, scene: Scene) -> Result<Self> {
        let pictures = probe.reference(scene, FEW_PICTURES, SMALL_SIDE, 0)?;
        Ok(Self { probe, space, pictures, scores: HashMap::new() })
    }

    /// A single descent would settle on the objective that suits the wrong start best, and on times
    /// so small that their order does not matter. So there is one for each, from the best layers.
    fn search(&mut self) -> Result<Vec<Candidate>> {
        let space = self.space;
        let layered = self.sweep_each(space.starts(&space.start()), &space.layers)?;
        self.race(space.starts(&layered[0]), &space.rough)
    }

    /// Sweeps once from each of the `starts`, finishes the better half, and sorts the results.
    fn race(&mut self, starts: Vec<Candidate>, axes: &[Axis]) -> Result<Vec<Candidate>> {
        let schedules = std::slice::from_ref(&self.space.schedules);
        let mut results = self.sweep_each(starts, axes)?;
        let half = results.len().div_ceil(2);
        for result in &mut results[..half] {
            let common = self.descend(result.clone(), axes, SWEEPS)?;
            *result = self.descend(common, schedules, 1)?;
        }
        self.sorted(results)
    }

    fn sweep_each(&mut self, starts: Vec<Candidate>, axes: &[Axis]) -> Result<Vec<Candidate>> {
        let swept = starts.into_iter().map(|start| self.descend(start, axes, 1));
        let swept = swept.collect::<Result<_>>()?;
        self.sorted(swept)
    }

    fn sorted(&mut self, mut candidates: Vec<Candidate>) -> Result<Vec<Candidate>> {
        for candidate in &candidates {
            self.score(candidate)?;
        }
        candidates.sort_by(|a, b| self.scores[&a.key].total_cmp(&self.scores[&b.key]));
        candidates.dedup_by(|a, b| a.key == b.key);
        Ok(candidates)
    }

    fn descend(&mut self, mut best: Candidate, axes: &[Axis], sweeps: usize) -> Result<Candidate> {
        for _ in 0..sweeps {
            let before = best.key.clone();
            for axis in axes {
                for rival in self.space.rivals(&best, axis) {
                    if self.score(&rival)? < self.score(&best)? {
                        best = rival;
                    }
                }
            }
            if best.key == before {
                break;
            }
        }
        Ok(best)
    }

    fn score(&mut self, candidate: &Candidate) -> Result<f64> {
        if let Some(&score) = self.scores.get(&candidate.key) {
            return Ok(score);
        }
        let score =
            mean(&self.probe.errors(&candidate.values, &self.pictures)?) + candidate.penalty();
        self.scores.insert(candidate.key.clone(), score);
        Ok(score)
    }
}
