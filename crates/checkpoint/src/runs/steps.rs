//! Choosing some of a run's steps.

use std::{ops::RangeInclusive, str::FromStr};

use splashdown_base::options::STEPS;
use splashdown_base::some_of;
use splashdown_formats::{SavedStep, list_steps};
use splashdown_storage::Location;

use crate::{Error, ErrorKind, Result};

/// Which steps of a run. As text it is a list of steps and of ranges that include both their ends,
/// such as `100,200`, `1000..5000` or `1000..`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Steps {
    /// Empty for all steps.
    ranges: Vec<RangeInclusive<u64>>,
    last: Option<usize>,
}

impl Steps {
    /// All steps.
    pub fn all() -> Steps {
        Steps::default()
    }

    /// The `last` ones of the `listed` steps, or `None` if neither is given.
    #[doc(hidden)]
    pub fn chosen(listed: Option<Steps>, last: Option<usize>) -> Option<Steps> {
        listed.or(last.map(|_| Steps::all())).map(|steps| steps.last(last))
    }

    /// Only the last `count` finished ones of these steps.
    pub fn last(self, count: impl Into<Option<usize>>) -> Steps {
        Steps { last: count.into(), ..self }
    }

    /// The chosen steps of the run at `root` in ascending order, with the unfinished saves among or
    /// after them. Fails if a step or a range that was named is not there.
    pub(super) fn find(&self, root: &Location) -> Result<Vec<SavedStep>> {
        let failed = |kind, cause: String| Err(Error::new(kind, cause).in_file(root));
        let mut steps = match list_steps(root).map_err(|error| error.in_file(root))? {
            Some(steps) => steps,
            None => self.named(root)?,
        };
        if steps.is_empty() {
            return failed(
                ErrorKind::Invalid,
                "it is not a run, which is a folder of steps".into(),
            );
        }
        let is_met = |range: &RangeInclusive<u64>| steps.iter().any(|it| range.contains(&it.step));
        if let Some(range) = self.ranges.iter().find(|range| !is_met(range)) {
            let wanted = match (range.start(), range.end()) {
                (first, last) if first == last => format!("{first}"),
                (first, &u64::MAX) => format!("from {first} on"),
                (first, last) => format!("from {first} to {last}"),
            };
            let all = some_of(steps.iter().rev().map(|it| it.step));
            let cause = format!("it has no step {wanted}; its steps, latest first, are {all}");
            return failed(ErrorKind::NoSuchKey, cause);
        }
        steps.retain(|it| {
            self.ranges.is_empty() || self.ranges.iter().any(|r| r.contains(&it.step))
        });

        // A save that was killed and then made again leaves its first try behind.
        steps.sort_by_key(|it| (it.step, !it.is_finished));
        steps.dedup_by(|later, earlier| later.step == earlier.step && !later.is_finished);
        if let Some([a, b]) = steps.windows(2).find(|pair| pair[0].step == pair[1].step) {
            let cause = format!("step {} is ambiguous: {} and {}", a.step, a.location, b.location);
            return failed(ErrorKind::Invalid, cause);
        }
        if let Some(count) = self.last {
            let Some(skipped) = count.checked_sub(1) else {
                return Err(Error::invalid("the last 0 steps are no steps"));
            };
            let first = (0..steps.len()).rev().filter(|&at| steps[at].is_finished).nth(skipped);
            steps.drain(..first.unwrap_or(0));
        }
        Ok(steps)
    }

    /// The steps of a run on a server that lists no folders.
    fn named(&self, root: &Location) -> Result<Vec<SavedStep>> {
        if self.ranges.is_empty() || self.ranges.iter().any(|range| range.start() != range.end()) {
            let example = STEPS.with("100,200");
            let cause = format!("its server lists no folders, so name each step, as in {example}");
            return Err(Error::invalid(cause).in_file(root));
        }
        let steps: std::collections::BTreeSet<u64> =
            self.ranges.iter().map(|it| *it.start()).collect();
        let saved = |step: u64| SavedStep {
            step,
            location: root.join(&step.to_string()),
            is_finished: true,
        };
        Ok(steps.into_iter().map(saved).collect())
    }

    /// Whether `step` was asked for by its own number.
    pub(super) fn names(&self, step: u64) -> bool {
        self.ranges.contains(&(step..=step))
    }

    /// How many steps were asked for by count, if any.
    pub(super) fn count(&self) -> Option<usize> {
        self.last
    }
}

impl FromStr for Steps {
    type Err = Error;

    fn from_str(text: &str) -> Result<Steps> {
        let range = |item: &str| {
            let end = |end: &str, open| {
                if end.trim().is_empty() { Some(open) } else { end.trim().parse().ok() }
            };
            let ends = match item
                .split_once("..")
                .or_else(|| item.split_once('-').filter(|(first, _)| !first.trim().is_empty()))
            {
                Some((first, last)) => end(first, 0).zip(end(last, u64::MAX)),
                None => item.trim().parse().ok().map(|step| (step, step)),
            };
            ends.map(|(first, last)| first..=last).filter(|range| !range.is_empty()).ok_or_else(
                || {
                    Error::invalid(format!(
                        "`{item}` is not a step or a range, such as 100 or 100..500"
                    ))
                },
            )
        };
        Ok(Steps { ranges: text.split(',').map(range).collect::<Result<_>>()?, last: None })
    }
}
