//! What stands out in a run: values that are not finite, sudden jumps, and frozen leaves.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
};

use super::measure::Row;
use super::{LeafMeasures, StepMeasures};
use crate::ErrorKind;

/// How many times its usual change a jump is, at least.
const JUMP_FACTOR: f64 = 5.0;
/// A smaller change is no jump, as tiny updates move low-precision floats in irregular steps.
const MIN_JUMP: f64 = 1e-3;
/// The usual change is the median of this many before it.
const MEDIAN_WINDOW: usize = 5;

/// What stands out in a run. Only floating-point leaves count as frozen or as jumping.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Findings {
    /// The first step that has NaN or Inf, and the leaves that have them there.
    pub first_not_finite: Option<(u64, Vec<String>)>,
    /// Each leaf's first jump, the earliest first, and within a step the most sudden first.
    pub jumps: Vec<Jump>,
    /// The leaves that were compared with an earlier step, and never differed from it.
    pub frozen: Vec<String>,
    /// The steps whose saves never finished.
    pub unfinished: Vec<u64>,
    /// The steps that are damaged. One that only uses something unsupported is not.
    pub damaged: Vec<u64>,
}

/// A change of over 0.1% that is more than five times the usual one, which is the median of the
/// leaf's last two to five changes. Where the saves lie further apart than they did, it must be
/// larger in proportion.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Jump {
    /// The step at which it shows.
    pub step: u64,
    /// The leaf or layer.
    pub name: String,
    /// The change, as in [`LeafMeasures::change`].
    pub change: f64,
    /// The usual change.
    pub usual: f64,
}

/// Finds jumps, frozen leaves and NaN, from a small state that each step updates.
#[derive(Default)]
pub(super) struct AnomalyDetector {
    tracks: Vec<Track>,
    /// The tracks of each name; more than one if leaves share it.
    by_name: HashMap<Arc<str>, Vec<usize>>,
    findings: Findings,
}

/// What is remembered of one leaf or layer.
#[derive(Default)]
struct Track {
    name: Arc<str>,
    last_step: Option<u64>,
    /// The last changes that were finite and not zero.
    changes: VecDeque<f64>,
    /// How many steps each of those changes spans.
    spans: VecDeque<f64>,
    /// Whether it has ever changed; `None` until it has been compared with an earlier step.
    has_moved: Option<bool>,
    has_jumped: bool,
}

impl AnomalyDetector {
    /// Puts `rows` into `step`, and notes what stands out in it.
    pub fn add(&mut self, step: &mut StepMeasures, rows: Vec<Row>) {
        let span = step.previous.map_or(1, |previous| step.step - previous) as f64;
        let mut jumps = Vec::new();
        for Row { name, is_fractional, norm, max_abs, change, not_finite } in rows {
            let row = self.track_of(&name, step.step);
            let (track, mut is_jump) = (&mut self.tracks[row], false);
            if let Some(change) = change.filter(|_| is_fractional)
                && let Some(usual) = track.add(change, span)
            {
                is_jump = true;
                if !std::mem::replace(&mut track.has_jumped, true) {
                    jumps.push(Jump { step: step.step, name, change, usual });
                }
            }
            let name = track.name.clone();
            step.leaves.push(LeafMeasures {
                name,
                row,
                norm,
                max_abs,
                change,
                not_finite,
                is_jump,
            });
        }
        jumps.sort_by(|a, b| (b.change / b.usual).total_cmp(&(a.change / a.usual)));

        let findings = &mut self.findings;
        findings.jumps.append(&mut jumps);
        let mut hit = step.leaves.iter().filter(|leaf| leaf.not_finite > 0).peekable();
        if findings.first_not_finite.is_none() && hit.peek().is_some() {
            findings.first_not_finite =
                Some((step.step, hit.map(|leaf| leaf.name.to_string()).collect()));
        }
        findings.unfinished.extend((!step.is_finished).then_some(step.step));
        let is_damaged = step.damage.iter().any(|fault| fault.kind() != ErrorKind::Unsupported);
        findings.damaged.extend(is_damaged.then_some(step.step));
    }

    /// The first track called `name` that has not had `step` yet.
    fn track_of(&mut self, name: &str, step: u64) -> usize {
        let mut known = self.by_name.get(name).into_iter().flatten().copied();
        let row = known.find(|&row| self.tracks[row].last_step != Some(step));
        let row = row.unwrap_or_else(|| {
            let name: Arc<str> = name.into();
            self.by_name.entry(name.clone()).or_default().push(self.tracks.len());
            self.tracks.push(Track { name, ..Track::default() });
            self.tracks.len() - 1
        });
        self.tracks[row].last_step = Some(step);
        row
    }

    pub fn names(&self) -> Vec<&str> {
        self.tracks.iter().map(|track| &*track.name).collect()
    }

    pub fn findings(&self) -> Findings {
        let frozen = self.tracks.iter().filter(|track| track.has_moved == Some(false));
        Findings {
            frozen: frozen.map(|track| track.name.to_string()).collect(),
            ..self.findings.clone()
        }
    }
}

impl Track {
    /// Takes in a change over `span` steps. If it is a jump, returns the usual change.
    fn add(&mut self, change: f64, span: f64) -> Option<f64> {
        self.has_moved = Some(self.has_moved == Some(true) || change != 0.0);
        if change == 0.0 || !change.is_finite() {
            return None;
        }
        let median = |recent: &VecDeque<f64>| {
            let mut values = Vec::from(recent.clone());
            values.sort_by(f64::total_cmp);
            values[values.len() / 2]
        };
        let usual = (self.changes.len() >= 2)
            .then(|| median(&self.changes) * (span / median(&self.spans)).max(1.0));
        if self.changes.len() == MEDIAN_WINDOW {
            self.changes.pop_front();
            self.spans.pop_front();
        }
        self.changes.push_back(change);
        self.spans.push_back(span);
        usual.filter(|usual| change > MIN_JUMP.max(JUMP_FACTOR * usual))
    }
}
