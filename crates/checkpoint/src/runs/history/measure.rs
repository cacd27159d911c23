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
                Err(error) if error.kind() == ErrorKind::Interrupted => return Err(error),
                // The training job may have deleted the step, or we may lack permission to read it.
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
    let mut series = Series::of(steps, is_continued, unstack)?;
    // A failure does not say which step is damaged, so failed leaves are read again step by step.
    let suspects: HashSet<String> = match read(&series, reader, true) {
        Ok(()) => {
            series.iter().filter(|it| it.failed.load(Relaxed)).map(|it| it.name().into()).collect()
        }
        Err(error) if error.kind() == ErrorKind::Interrupted => return Err(error),
        Err(_) => series.iter().map(|it| it.name().into()).collect(),
    };
    if !suspects.is_empty() {
        steps.iter_mut().try_for_each(|step| step.remove_damaged(&suspects, reader))?;
        let mut again = Series::of(steps, is_continued, unstack)?;
        again.retain(|it| suspects.contains(it.name()));
        read(&again, reader, false)?;
        series.retain(|it| !suspects.contains(it.name()));
        series.append(&mut again);
        series.sort_by(|a, b| a.leaves[0].path().cmp(b.leaves[0].path()));
    }
    let mut rows: Vec<Vec<Row>> = steps.iter().map(|_| Vec::new()).collect();
    series.iter().for_each(|series| series.add_rows(&mut rows));
    Ok(rows)
}

/// With `carry_on`, damage marks its series as failed and does not stop the others.
fn read(series: &[Series], reader: &Reader, carry_on: bool) -> Result<()> {
    let observe = |index: usize, event| {
        series[index].failed.fetch_or(matches!(event, Event::Failed(_)), Relaxed);
    };
    let reader = if carry_on { reader.clone().observed(&observe) } else { reader.clone() };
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
