//! Reading a few steps side by side, and measuring their leaves.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    ops::Range,
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use splashdown_array::Event;
use splashdown_base::parallel::lock;

use super::is_failure;
use super::unstack::{self, Unstack};
use crate::inspect::norms::{BATCH, Batch, Norm};
use crate::runs::{Identity, identified, is_fractional};
use crate::{Checkpoint, DType, Error, ErrorKind, Kind, Leaf, Reader, Region, Result};

/// A step with the leaves that are not known to be damaged.
pub(super) struct OpenStep {
    pub step: u64,
    leaves: Vec<Leaf>,
    pub damage: Vec<Error>,
}

/// A leaf or a layer at one step.
pub(super) struct Row {
    pub name: String,
    pub is_fractional: bool,
    pub norm: f64,
    pub max_abs: f64,
    pub change: Option<f64>,
    pub not_finite: u64,
}

impl OpenStep {
    pub fn new(step: u64, checkpoint: Checkpoint) -> OpenStep {
        let mut damage = checkpoint.info().problems.clone();
        damage.extend(checkpoint.origin().lost_items.iter().map(|(_, lost)| lost.clone()));
        damage.extend(checkpoint.leaves().iter().filter_map(Leaf::fault));
        let is_measured = |leaf: &&Leaf| {
            matches!(leaf.kind(), Kind::Array | Kind::Scalar) && leaf.array().is_ok()
        };
        OpenStep {
            step,
            leaves: checkpoint.leaves().iter().filter(is_measured).cloned().collect(),
            damage,
        }
    }

    /// Reads the named leaves of this step alone, and removes those that are damaged.
    fn remove_damaged(&mut self, names: &HashSet<String>, reader: &Reader) -> Result<()> {
        let suspects: Vec<Leaf> =
            self.leaves.iter().filter(|leaf| names.contains(leaf.name())).cloned().collect();
        let faults = Mutex::new(BTreeMap::new());
        let observe = |leaf: usize, event| {
            if let Event::Failed(fault) = event {
                lock(&faults).entry(leaf).or_insert(fault);
            }
        };
        let lost: Vec<usize> =
            match reader.clone().observed(&observe).blocks(&suspects, |_, _| Ok(())) {
                Ok(()) => lock(&faults).keys().copied().collect(),
                Err(error) if is_failure(&error) => return Err(error),
                // The training job may have deleted the step.
                Err(error) => {
                    self.damage.push(error);
                    (0..suspects.len()).collect()
                }
            };
        self.damage.extend(lock(&faults).values().cloned());
        let lost: HashSet<&str> = lost.into_iter().map(|leaf| suspects[leaf].name()).collect();
        self.leaves.retain(|leaf| !lost.contains(leaf.name()));
        Ok(())
    }
}

/// The rows of each of `steps`. With `is_continued`, the first step has been measured before and is
/// there only to be compared with.
pub(super) fn all(
    steps: &mut [OpenStep],
    is_continued: bool,
    unstack: &[Unstack],
    reader: &Reader,
) -> Result<Vec<Vec<Row>>> {
    let mut series = Vec::new();
    let mut waiting = Series::of(steps, is_continued, unstack)?;
    let mut is_sorted = true;
    while !waiting.is_empty() {
        let failure = read(&waiting, reader).err();
        if let Some(failure) = failure.clone().filter(is_failure) {
            return Err(failure);
        }
        let failed = waiting.iter().filter(|it| failure.is_some() || it.failed.load(Relaxed));
        let suspects: HashSet<String> = failed.map(|it| it.name().into()).collect();
        series.extend(waiting.into_iter().filter(|it| !suspects.contains(it.name())));
        if suspects.is_empty() {
            break;
        }
        // A failure does not say which step it is in, so failed leaves are read again step by step.
        let count = |steps: &[OpenStep]| steps.iter().map(|it| it.leaves.len()).sum::<usize>();
        let before = count(steps);
        steps.iter_mut().try_for_each(|step| step.remove_damaged(&suspects, reader))?;
        if count(steps) == before {
            let unsteady = || Error::new(ErrorKind::Io, "it reads differently from time to time");
            let name = suspects.iter().min().expect("there is one");
            return Err(failure.unwrap_or_else(unsteady).in_leaf(name));
        }
        waiting = Series::of(steps, is_continued, unstack)?;
        waiting.retain(|it| suspects.contains(it.name()));
        is_sorted = false;
    }
    if !is_sorted {
        series.sort_by(|a, b| a.leaves[0].path().cmp(b.leaves[0].path()));
    }
    let mut rows: Vec<Vec<Row>> = steps.iter().map(|_| Vec::new()).collect();
    series.iter().for_each(|series| series.add_rows(&mut rows));
    Ok(rows)
}

/// Damage marks its series as failed and does not stop the others.
fn read(series: &[Series], reader: &Reader) -> Result<()> {
    let observe = |index: usize, event| {
        series[index].failed.fetch_or(matches!(event, Event::Failed(_)), Relaxed);
    };
    let reader = reader.clone().observed(&observe);
    let firsts: Vec<Leaf> = series.iter().map(|series| series.leaves[0].clone()).collect();
    let later =
        |index: usize| series[index].leaves[1..].iter().flat_map(Leaf::array).cloned().collect();
    reader.in_step(&firsts, later, |index, region, bytes| {
        series[index].add(region, bytes);
        Ok(())
    })
}

/// One leaf through consecutive steps in which it keeps its shape.
struct Series {
    first_step: usize,
    leaves: Vec<Leaf>,
    /// The axis that holds its layers, and their number.
    layers: Option<(usize, usize)>,
    /// For each layer, the sums of each step.
    sums: Mutex<Vec<Sums>>,
    failed: AtomicBool,
}

#[derive(Clone, Copy, Default)]
struct Sums {
    norm: Norm,
    /// The distance from the step before.
    moved: Norm,
    max_abs: f64,
    not_finite: u64,
}

impl Sums {
    fn merge(&mut self, other: &Sums) {
        self.norm.merge(other.norm);
        self.moved.merge(other.moved);
        self.max_abs = self.max_abs.max(other.max_abs);
        self.not_finite += other.not_finite;
    }
}

impl Series {
    fn of(steps: &[OpenStep], is_continued: bool, unstack: &[Unstack]) -> Result<Vec<Series>> {
        let (mut all, mut latest): (Vec<Series>, HashMap<Identity, usize>) = Default::default();
        for (step, open) in steps.iter().enumerate() {
            for (identity, leaf) in identified(&open.leaves) {
                match latest.get(&identity).map(|&index| &mut all[index]) {
                    Some(series)
                        if series.steps().end == step
                            && series.leaves[0].shape() == leaf.shape() =>
                    {
                        series.leaves.push(leaf.clone());
                    }
                    _ => {
                        latest.insert(identity, all.len());
                        all.push(Series {
                            first_step: step,
                            leaves: vec![leaf.clone()],
                            layers: unstack::layers(unstack, leaf)?,
                            sums: Mutex::default(),
                            failed: AtomicBool::new(false),
                        });
                    }
                }
            }
        }
        all.retain(|series| !is_continued || series.steps().end > 1);
        for series in &all {
            let layers = series.layers.map_or(1, |(_, count)| count);
            lock(&series.sums).resize(layers * series.leaves.len(), Sums::default());
        }
        Ok(all)
    }

    fn name(&self) -> &str {
        self.leaves[0].name()
    }

    fn steps(&self) -> Range<usize> {
        self.first_step..self.first_step + self.leaves.len()
    }

    /// Takes in the elements of `region`, of which `bytes` has each step's.
    fn add(&self, region: &Region, bytes: &[&[u8]]) {
        let dtypes: Vec<DType> = self.leaves.iter().filter_map(Leaf::dtype).collect();
        let is_complex = dtypes.iter().any(|dtype| dtype.is_complex());
        let (mut now, mut before) = (Batch::new(is_complex), Batch::new(is_complex));
        let mut sums = vec![Sums::default(); lock(&self.sums).len()];
        for (layer, run) in unstack::runs(region, self.layers.map(|(axis, _)| axis)) {
            for start in run.clone().step_by(BATCH) {
                let end = run.end.min(start + BATCH);
                for (step, dtype) in dtypes.iter().enumerate() {
                    std::mem::swap(&mut now, &mut before);
                    now.load(*dtype, &bytes[step][start * dtype.size()..end * dtype.size()]);
                    let norm = now.norm();
                    let (max_abs, not_finite) = now.extremes(&norm);
                    let moved = if step == 0 { Norm::default() } else { now.distance(&before) };
                    sums[layer * dtypes.len() + step].merge(&Sums {
                        norm,
                        moved,
                        max_abs,
                        not_finite,
                    });
                }
            }
        }
        lock(&self.sums).iter_mut().zip(&sums).for_each(|(total, part)| total.merge(part));
    }

    fn add_rows(&self, rows: &mut [Vec<Row>]) {
        for (layer, sums) in lock(&self.sums).chunks(self.leaves.len()).enumerate() {
            let name = match self.layers {
                Some(_) => format!("{}[{layer}]", self.name()),
                None => self.name().to_owned(),
            };
            for (at, (rows, now)) in rows[self.steps()].iter_mut().zip(sums).enumerate() {
                rows.push(Row {
                    name: name.clone(),
                    is_fractional: is_fractional(&self.leaves[at]),
                    norm: now.norm.value(),
                    max_abs: now.max_abs,
                    change: sums[..at].last().map(|before| now.moved.relative_to(&before.norm)),
                    not_finite: now.not_finite,
                });
            }
        }
    }
}
