//! Which steps of a run stay.

use std::{collections::HashSet, num::NonZero};

use serde_json::Value;
use splashdown_base::json::parse_json;
use splashdown_base::{Error, Result, optional};

use super::Step;
use crate::names::METRICS_ITEM;

/// Which steps stay. With no rule all do. Otherwise the latest one stays, with each that some rule
/// keeps, and each that holds the last copy of an item or a file.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Retention {
    latest: Option<NonZero<usize>>,
    every: Option<NonZero<u64>>,
    best: Option<Best>,
}

#[derive(Clone, Debug, PartialEq)]
struct Best {
    count: NonZero<usize>,
    metric: String,
    is_highest: bool,
}

impl Retention {
    /// No rule.
    pub fn new() -> Self {
        Self::default()
    }

    /// Keeps the latest `count` steps.
    pub fn latest(self, count: NonZero<usize>) -> Self {
        Self { latest: Some(count), ..self }
    }

    /// Keeps the steps whose number is a multiple of `period`.
    pub fn every(self, period: NonZero<u64>) -> Self {
        Self { every: Some(period), ..self }
    }

    /// Keeps the `count` steps with the lowest `metric`, and all that do not have it, as Orbax
    /// does. A step with NaN is never among the best.
    pub fn lowest(self, count: NonZero<usize>, metric: impl Into<String>) -> Self {
        Self { best: Some(Best { count, metric: metric.into(), is_highest: false }), ..self }
    }

    /// As [`Retention::lowest`], for the highest.
    pub fn highest(self, count: NonZero<usize>, metric: impl Into<String>) -> Self {
        Self { best: Some(Best { count, metric: metric.into(), is_highest: true }), ..self }
    }

    /// Fails if the JSON `metrics` lack the number that ranks the steps, as when it is misspelled.
    #[doc(hidden)]
    pub fn check_metrics(&self, metrics: &str) -> Result<()> {
        match &self.best {
            Some(best) if best.cost(metrics)?.is_none() => {
                Err(Error::invalid(format!("the metrics have no number `{}`", best.metric)))
            }
            _ => Ok(()),
        }
    }

    /// What becomes of `steps`, which ascend, now that step `saved` is committed.
    pub(super) fn judge<'a>(
        &self,
        steps: &[&'a Step],
        saved: u64,
        may_remove: impl Fn(&Step) -> bool,
    ) -> Result<Verdict<'a>> {
        let mut verdict = Verdict::default();
        // To replace an earlier step does not make any other one older.
        if *self == Retention::new() || steps.last().is_none_or(|last| last.number() != saved) {
            return Ok(verdict);
        }
        let ranking = self.best.as_ref().map(|best| best.rank(steps)).transpose()?;
        let Ranking { best, unranked } = ranking.unwrap_or_default();
        let mut held_later = HashSet::new();
        for (newer, step) in steps.iter().rev().enumerate() {
            let displaces_others = newer < self.latest.map_or(1, NonZero::get)
                || step.number() == saved
                || best.contains(&step.number())
                || step.contents().any(|name| !held_later.contains(name));
            let stays_for_itself = || {
                self.every.is_some_and(|period| step.number() % period == 0)
                    || unranked.contains(&step.number())
                    || !step.is_understood()
                    || step.is_damaged()
                    || !may_remove(step)
            };
            if displaces_others {
                held_later.extend(step.contents());
                verdict.successors.push(*step);
            } else if !stays_for_itself() {
                verdict.expired.push(*step);
            }
        }
        verdict.expired.reverse();
        Ok(verdict)
    }
}

/// What a [`Retention`] makes of a run's steps. Those in neither list stay.
#[derive(Default)]
pub(super) struct Verdict<'a> {
    /// The steps that go, in ascending order.
    pub expired: Vec<&'a Step>,
    /// The steps that make those needless: the latest, the best, and the last copies of things.
    pub successors: Vec<&'a Step>,
}

impl Verdict<'_> {
    /// Removes the expired steps, except those with the last copy of a file at any depth.
    /// That takes a listing of the whole step, so it is not asked until the step is about to go.
    pub fn carry_out(mut self) -> Result<()> {
        let mut needless = Vec::new();
        for step in self.expired.into_iter().rev() {
            let files = optional(step.added_files())?.unwrap_or_default();
            // A file that cannot be looked for counts as absent, so that its copy stays.
            let is_held = |path: &String| {
                self.successors
                    .iter()
                    .any(|successor| successor.holds_apart_from(step, path).unwrap_or(false))
            };
            if files.iter().all(is_held) { &mut needless } else { &mut self.successors }.push(step);
        }
        needless.into_iter().rev().try_for_each(Step::remove)
    }
}

/// Steps by their numbers.
#[derive(Default)]
struct Ranking {
    best: HashSet<u64>,
    /// Those that lack the metric.
    unranked: HashSet<u64>,
}

impl Best {
    /// Of equals, the later ones win.
    fn rank(&self, steps: &[&Step]) -> Result<Ranking> {
        let mut unranked = HashSet::new();
        let mut ranked = Vec::new();
        for step in steps.iter().rev() {
            let metrics = match step.metrics() {
                Err(error) if error.is_damaged_or_unsupported() => None,
                metrics => metrics?,
            };
            match metrics.map(|metrics| self.cost(&metrics)).transpose()?.flatten() {
                Some(cost) if cost.is_nan() => {}
                Some(cost) => ranked.push((cost, step.number())),
                None => drop(unranked.insert(step.number())),
            }
        }
        ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
        let best = ranked.into_iter().take(self.count.get()).map(|(_, number)| number).collect();
        Ok(Ranking { best, unranked })
    }

    /// The metric in the JSON `metrics`, with a sign that makes the lowest the best.
    fn cost(&self, metrics: &str) -> Result<Option<f64>> {
        let value = match &parse_json::<Value>(metrics.as_bytes(), METRICS_ITEM)?[&self.metric] {
            // A number that is not finite is parsed as a NUL and its name.
            Value::String(word) => word.strip_prefix('\0').and_then(|word| word.parse().ok()),
            other => other.as_f64(),
        };
        Ok(value.map(|value| if self.is_highest { -value } else { value }))
    }
}
