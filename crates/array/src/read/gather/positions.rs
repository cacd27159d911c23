//! The positions that an index picks on one axis.

use std::ops::Range;

/// Positions on one axis. Each has a place on the same axis of the result.
#[derive(Clone, Debug)]
pub struct Positions(Form);

#[derive(Clone, Debug)]
enum Form {
    Steps {
        start: usize,
        step: usize,
        count: usize,
    },
    /// In ascending order of the positions.
    Listed(Vec<Pick>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Pick {
    pub position: usize,
    pub place: usize,
}

impl Positions {
    /// `count` positions from `start` on, which lie `step` apart.
    pub fn steps(start: usize, step: std::num::NonZero<usize>, count: usize) -> Positions {
        let step = if count > 1 { step.get() } else { 1 };
        Positions(Form::Steps { start, step, count })
    }

    /// Every position in `range`.
    pub fn range(range: Range<usize>) -> Positions {
        Positions(Form::Steps { start: range.start, step: 1, count: range.len() })
    }

    /// Any positions, in the order of the result. They may repeat.
    pub fn listed(positions: impl IntoIterator<Item = usize>) -> Positions {
        let pick = |(place, position)| Pick { position, place };
        let mut picks: Vec<Pick> = positions.into_iter().enumerate().map(pick).collect();
        picks.sort_unstable();
        Positions(Form::Listed(picks))
    }

    /// The length of the result's axis.
    pub fn count(&self) -> usize {
        match &self.0 {
            Form::Steps { count, .. } => *count,
            Form::Listed(picks) => picks.len(),
        }
    }

    /// The `index`th in ascending order of the positions.
    #[inline]
    pub(super) fn pick(&self, index: usize) -> Pick {
        match &self.0 {
            Form::Steps { start, step, .. } => {
                Pick { position: start + index * step, place: index }
            }
            Form::Listed(picks) => picks[index],
        }
    }

    /// The distance between neighbours, if it is always the same and the places are in order.
    pub(super) fn step(&self) -> Option<usize> {
        match self.0 {
            Form::Steps { step, .. } => Some(step),
            Form::Listed(_) => None,
        }
    }

    pub(super) fn lie_below(&self, end: usize) -> bool {
        match &self.0 {
            Form::Steps { count: 0, .. } => true,
            Form::Steps { start, step, count } => {
                start.saturating_add(step.saturating_mul(count - 1)) < end
            }
            Form::Listed(picks) => picks.last().is_none_or(|last| last.position < end),
        }
    }

    /// The indices of the picks whose positions lie in `range`.
    pub(super) fn within(&self, range: Range<usize>) -> Range<usize> {
        let below = |end: usize| match &self.0 {
            Form::Steps { start, step, count } => {
                end.saturating_sub(*start).div_ceil(*step).min(*count)
            }
            Form::Listed(picks) => picks.partition_point(|pick| pick.position < end),
        };
        below(range.start)..below(range.end)
    }

    /// The positions from the first to the last of the picks at `indices`, which is not empty.
    pub(super) fn span(&self, indices: &Range<usize>) -> Range<usize> {
        self.pick(indices.start).position..self.pick(indices.end - 1).position + 1
    }

    /// The picks' indices in groups. In each, neighbours lie at most `gap` apart, and the first and
    /// the last at most `reach`.
    pub(super) fn groups(&self, gap: usize, reach: usize) -> impl Iterator<Item = Range<usize>> {
        let mut start = 0;
        std::iter::from_fn(move || {
            let count = match &self.0 {
                _ if start == self.count() => return None,
                Form::Steps { step, .. } if *step > gap => 1,
                Form::Steps { step, count, .. } => (reach / step).min(count - start - 1) + 1,
                Form::Listed(picks) => {
                    let joins = |pair: &&[Pick]| {
                        pair[1].position - pair[0].position <= gap
                            && pair[1].position - picks[start].position <= reach
                    };
                    1 + picks[start..].windows(2).take_while(joins).count()
                }
            };
            start += count;
            Some(start - count..start)
        })
    }
}
