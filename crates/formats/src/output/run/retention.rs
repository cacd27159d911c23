//! Which steps of a run stay.

use std::{collections::HashSet, num::NonZero};

use serde_json::Value;
use splashdown_base::json::parse_json;
use splashdown_base::{Error, Result};

use super::Step;
use crate::names::METRICS_ITEM;

/// Which steps stay. With no rule all do. Otherwise the latest one stays, with each that some rule
/// keeps, each that holds the last copy of an item or a file, and each that a later one links into.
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
        // The later steps that stay and are no successors.
        let mut spared: Vec<&Step> = Vec::new();
        for (newer, &step) in steps.iter().rev().enumerate() {
            let displaces_others = newer < self.latest.map_or(1, NonZero::get)
                || step.number() == saved
                || best.contains(&step.number());
            let stays_for_itself = self.every.is_some_and(|period| step.number() % period == 0)
                || unranked.contains(&step.number())
                || !step.is_understood()
                || step.is_damaged();
            if displaces_others {
                verdict.successors.push(step);
            } else if stays_for_itself || !may_remove(step) {
                spared.push(step);
            } else if verdict.can_do_without(step, &mut spared)? {
                verdict.expired.push(step);
            } else {
                verdict.successors.push(step);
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

impl<'a> Verdict<'a> {
    /// Whether the later steps that stay have a copy of all that `step` holds, and no link into it.
    /// One of the `spared` that has such a copy becomes a successor.
    fn can_do_without(&mut self, step: &Step, spared: &mut Vec<&'a Step>) -> Result<bool> {
        if step.is_linked_from(self.successors.iter().chain(&*spared).copied()) {
            return Ok(false);
        }
        for content in step.contents()? {
            if !self.successors.iter().any(|later| later.holds(content)) {
                let Some(at) = spared.iter().position(|later| later.holds(content)) else {
                    return Ok(false);
                };
                self.successors.push(spared.remove(at));
            }
        }
        Ok(true)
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
