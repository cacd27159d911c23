//! Orders a plan's work so that it fits in memory.
//!
//! With room enough, each step is one task. Otherwise the largest tensors are never stored whole.
//! A step that reads one works in bands, and for each band recomputes the rows that it needs from
//! the nearest stored tensors. A group norm needs sums over a whole picture first, so each measured
//! tensor gets a pass of its own that keeps nothing else. The numbers are the same either way.
//!
//! Bands cannot shrink a clip's history, which is among the plan's inputs and outputs, and at 720p is
//! twice as large as all that one step needs. So before anything is banded, the history *spills*: it
//! waits in temporary files, and each piece is in memory only for the step that reads it.

use std::{
    collections::{BTreeMap, HashSet},
    ops::Range,
};

use super::{
    Units,
    conv::{Layer, Method, Timing},
    footprint::Footprint,
    simd::Line,
    tensor::picture_lines,
};
use crate::{
    Shape,
    plan::{Plan, Slot, Step, Work},
};

/// The band counts to try. More bands take less memory, and repeat more rows at their edges.
const BAND_COUNTS: [usize; 9] = [2, 3, 4, 6, 8, 12, 16, 32, 64];

pub struct Task {
    pub step: Slot,
    /// The rows to compute.
    pub rows: Range<usize>,
    /// The rows of the tensor that they go in. If those start earlier, the tensor exists already.
    pub held: Range<usize>,
    /// Whether these rows count towards the step's moments, which each row must do only once.
    pub measured: bool,
    /// Tensors that no later task reads as they are now.
    pub spent: Vec<Slot>,
    /// Tensors that are moved to disk before this task.
    pub spilled: Vec<Slot>,
}

pub struct Schedule {
    pub tasks: Vec<Task>,
    pub footprint: Footprint,
}

pub fn bytes(shape: Shape, rows: usize) -> usize {
    picture_lines(shape, rows).saturating_mul(shape.pictures).saturating_mul(size_of::<Line>())
}

/// The method of each step that is a convolution.
pub fn methods(plan: &Plan, units: Units) -> Vec<Option<Method>> {
    let method = |step: &Step| {
        plan.conv_of(step)
            .map(|(conv, input)| Method::new(Layer::new(conv, input, step.shape), units))
    };
    plan.steps.iter().map(method).collect()
}

/// For each step, the index of the last task that performs it.
pub fn last_tasks(plan: &Plan, tasks: &[Task]) -> Vec<usize> {
    let mut last = vec![0; plan.steps.len()];
    tasks.iter().enumerate().for_each(|(index, task)| last[task.step] = index);
    last
}

impl Schedule {
    /// Each step as one task.
    pub fn whole(plan: &Plan, methods: &[Option<Method>]) -> Self {
        Planner { plan, methods, spills: false }.schedule(&vec![false; plan.steps.len()], 1)
    }

    /// The schedule that does the least work among those whose `needs` are within `limit` bytes, or
    /// else the least that any needs.
    pub fn within(
        plan: &Plan,
        methods: &[Option<Method>],
        limit: usize,
        needs: impl Fn(&Self) -> usize,
    ) -> Result<Self, usize> {
        let planner = Planner { plan, methods, spills: plan.has_history() };
        let whole = Self::whole(plan, methods);
        let mut least = needs(&whole);
        if least <= limit {
            return Ok(whole);
        }
        let mut sizes: Vec<_> = (0..plan.steps.len()).map(|slot| planner.size(slot)).collect();
        sizes.sort_unstable();
        sizes.dedup();
        let candidates = sizes.into_iter().flat_map(|size| {
            let (recomputed, planner) = (planner.recomputable_from(size), &planner);
            BAND_COUNTS.map(|bands| planner.schedule(&recomputed, bands))
        });
        let unbanded = planner.schedule(&vec![false; plan.steps.len()], 1);
        let fitting = std::iter::once(unbanded).chain(candidates).filter(|schedule| {
            let needed = needs(schedule);
            least = least.min(needed);
            needed <= limit
        });
        fitting.min_by_key(|schedule| planner.flops(schedule) as u64).ok_or(least)
    }
}

struct Planner<'a> {
    plan: &'a Plan,
    methods: &'a [Option<Method>],
    spills: bool,
}

impl Planner<'_> {
    fn size(&self, slot: Slot) -> usize {
        let shape = self.plan.steps[slot].shape;
        bytes(shape, shape.height)
    }

    fn flops(&self, schedule: &Schedule) -> f64 {
        let of_task = |task: &Task| Some(self.methods[task.step]?.flops(&task.rows));
        schedule.tasks.iter().filter_map(of_task).sum()
    }

    /// The tensors of at least `size` bytes that are made, and only ever read, row by row.
    fn recomputable_from(&self, size: usize) -> Vec<bool> {
        let by_rows =
            |slot: Slot| self.methods[slot].is_some_and(|m| m.layer().time == Timing::Apart);
        let large = |slot: Slot| self.size(slot) >= size && self.plan.steps[slot].shape.height > 1;
        let slots = 0..self.plan.steps.len();
        let mut chosen: Vec<_> = slots.clone().map(|slot| by_rows(slot) && large(slot)).collect();
        let others = slots.filter(|&slot| !by_rows(slot));
        let read_whole = others.flat_map(|slot| self.plan.steps[slot].work.operands());
        read_whole.chain(self.plan.outputs.iter().copied()).for_each(|slot| chosen[slot] = false);
        chosen
    }

    fn schedule(&self, recomputed: &[bool], bands: usize) -> Schedule {
        let mut tasks = Vec::new();
        let task = |step, rows, held, measured| Task {
            step,
            rows,
            held,
            measured,
            spent: Vec::new(),
            spilled: Vec::new(),
        };
        for (slot, step) in self.plan.steps.iter().enumerate() {
            let (height, operands) = (step.shape.height, step.work.operands());
            let banded = recomputed[slot] || operands.iter().any(|&operand| recomputed[operand]);
            let Some(method) = self.methods[slot].filter(|_| banded) else {
                tasks.push(task(slot, 0..height, 0..height, step.measured));
                continue;
            };
            if recomputed[slot] && !step.measured {
                continue;
            }
            // Bands of whole patches gather the same sums as the whole picture does.
            let patch = method.grid().patch[0] * method.grid().outputs[0];
            let band = height.div_ceil(bands).next_multiple_of(patch);
            for rows in (0..height).step_by(band).map(|top| top..height.min(top + band)) {
                let strips = self.strips_behind(slot, rows.clone(), recomputed);
                tasks.extend(strips.map(|(slot, rows)| task(slot, rows.clone(), rows, false)));
                let held = if recomputed[slot] { rows.clone() } else { 0..height };
                tasks.push(task(slot, rows, held, step.measured));
            }
        }
        self.mark_spent(&mut tasks);
        if self.spills {
            self.mark_spilled(&mut tasks);
        }
        Schedule { footprint: Footprint::of(self.plan, &tasks), tasks }
    }

    /// The rows of each recomputed tensor that these rows of `slot` depend on, earliest step first.
    fn strips_behind(
        &self,
        slot: Slot,
        rows: Range<usize>,
        recomputed: &[bool],
    ) -> impl Iterator<Item = (Slot, Range<usize>)> {
        let (mut waiting, mut strips) = (BTreeMap::from([(slot, rows)]), Vec::new());
        while let Some((slot, rows)) = waiting.pop_last() {
            if let (Work::Apply { view, addend, .. }, Some(method)) =
                (&self.plan.steps[slot].work, self.methods[slot])
            {
                let read = view
                    .parts
                    .iter()
                    .map(|&part| (part, method.grid().input_rows(method.layer(), &rows)));
                let read = read.chain(addend.map(|addend| (addend, rows.clone())));
                for (operand, rows) in read.filter(|(operand, _)| recomputed[*operand]) {
                    let known = waiting.entry(operand).or_insert(rows.clone());
                    *known = known.start.min(rows.start)..known.end.max(rows.end);
                }
            }
            strips.push((slot, rows));
        }
        strips.into_iter().skip(1).rev()
    }

    /// The inputs after the first spill at the start, and each output once its last reader is done.
    /// So do frames that are only put aside to be regrouped, as a history is within a run.
    fn mark_spilled(&self, tasks: &mut [Task]) {
        let steps = &self.plan.steps;
        tasks[0]
            .spilled
            .extend((0..steps.len()).filter(|&slot| steps[slot].work.is_input()).skip(1));
        for &output in &self.plan.outputs {
            let uses = |task: &Task| {
                task.step == output || steps[task.step].work.operands().contains(&output)
            };
            let last = tasks.iter().rposition(uses).expect("some task makes each output");
            if let Some(next) = tasks.get_mut(last + 1) {
                next.spilled.push(output);
            }
        }
        let regroups = |step: &Step| matches!(step.work, Work::Pictures(_));
        let computed = steps.iter().filter(|step| !regroups(step));
        let used: HashSet<_> = computed.flat_map(|step| step.work.operands()).collect();
        for next in 1..tasks.len() {
            let slot = tasks[next - 1].step;
            if regroups(&steps[slot]) && !used.contains(&slot) && !self.plan.outputs.contains(&slot)
            {
                tasks[next].spilled.push(slot);
            }
        }
    }

    fn mark_spent(&self, tasks: &mut [Task]) {
        let mut wanted = vec![false; self.plan.steps.len()];
        self.plan.outputs.iter().for_each(|&slot| wanted[slot] = true);
        for task in tasks.iter_mut().rev() {
            for slot in self.plan.steps[task.step].work.operands().into_iter().chain([task.step]) {
                if !std::mem::replace(&mut wanted[slot], true) {
                    task.spent.push(slot);
                }
            }
            wanted[task.step] = task.rows.start > task.held.start;
        }
    }
}
