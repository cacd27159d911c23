//! Works out how much memory a schedule's tensors take, by simulating its tasks.

use super::schedule::{Task, bytes};
use crate::{
    Shape,
    plan::{Plan, Slot, Work},
};

/// The most bytes that tensors take at once.
#[derive(Clone, Copy, Default)]
pub struct Footprint {
    /// In the pool's buffers.
    pub pooled: usize,
    /// In pages of files, while a step reads what has spilled.
    pub mapped: usize,
}

/// One picture's memory. Regrouped pictures are the same memory in several tensors.
struct Picture {
    bytes: usize,
    holders: usize,
    is_mapped: bool,
}

struct Ledger {
    pictures: Vec<Picture>,
    /// For each slot, its places in `pictures`.
    tensors: Vec<Vec<usize>>,
    now: Footprint,
}

impl Footprint {
    pub fn of(plan: &Plan, tasks: &[Task]) -> Self {
        let steps = &plan.steps;
        let tensors = vec![Vec::new(); steps.len()];
        let mut ledger = Ledger { pictures: Vec::new(), tensors, now: Self::default() };
        // Only regrouping tells pictures apart, so otherwise a batch of any size counts as one.
        let regroups = steps.iter().any(|step| matches!(step.work, Work::Pictures(_)));
        let size = |slot: Slot, rows: usize| match steps[slot].shape {
            shape if regroups => (shape.pictures, bytes(Shape { pictures: 1, ..shape }, rows)),
            shape => (1, bytes(shape, rows)),
        };
        for (slot, step) in steps.iter().enumerate().filter(|(_, step)| step.work.is_input()) {
            ledger.make(slot, size(slot, step.shape.height), false);
        }
        let mut most = Self::default();
        for task in tasks {
            task.spilled.iter().for_each(|&slot| ledger.release(slot));
            // What has spilled comes back as it is read.
            for operand in steps[task.step].work.operands() {
                if ledger.tensors[operand].is_empty() {
                    ledger.make(operand, size(operand, steps[operand].shape.height), true);
                }
            }
            let (slot, size) = (task.step, size(task.step, task.held.len()));
            let mut working = 0;
            match &steps[slot].work {
                Work::Input => {}
                Work::Pictures(picks) => ledger.regroup(slot, picks),
                Work::Apply { addend, view, .. } => {
                    // The result is written over an addend that has no later reader.
                    let is_overwritten = |addend: &Slot| {
                        task.spent.contains(addend)
                            && !view.parts.contains(addend)
                            && task.rows == task.held
                            && ledger.is_alone_with(*addend, size.1)
                    };
                    if let Some(addend) = addend.filter(is_overwritten) {
                        ledger.release(addend);
                    }
                    ledger.make(slot, size, false);
                }
                Work::Channels(_) | Work::Modulate(_) => ledger.make(slot, size, false),
                Work::Attention(_) => {
                    // The keys and the values are packed for the products.
                    working = size.1.saturating_mul(2 * size.0);
                    ledger.make(slot, size, false);
                }
            }
            most.pooled = most.pooled.max(ledger.now.pooled.saturating_add(working));
            most.mapped = most.mapped.max(ledger.now.mapped);
            task.spent.iter().for_each(|&slot| ledger.release(slot));
        }
        most
    }
}

impl Ledger {
    fn total(&mut self, is_mapped: bool) -> &mut usize {
        if is_mapped { &mut self.now.mapped } else { &mut self.now.pooled }
    }

    /// Gives `slot` new pictures, in place of any that it had.
    fn make(&mut self, slot: Slot, (count, bytes): (usize, usize), is_mapped: bool) {
        self.release(slot);
        for _ in 0..count {
            self.tensors[slot].push(self.pictures.len());
            self.pictures.push(Picture { bytes, holders: 1, is_mapped });
            // A total that has saturated has already made the footprint too large for any limit.
            *self.total(is_mapped) = self.total(is_mapped).saturating_add(bytes);
        }
    }

    fn regroup(&mut self, slot: Slot, picks: &[(Slot, usize)]) {
        let picked: Vec<_> = picks.iter().map(|&(from, index)| self.tensors[from][index]).collect();
        picked.iter().for_each(|&place| self.pictures[place].holders += 1);
        self.tensors[slot] = picked;
    }

    fn release(&mut self, slot: Slot) {
        for place in std::mem::take(&mut self.tensors[slot]) {
            self.pictures[place].holders -= 1;
            if let Picture { bytes, holders: 0, is_mapped } = self.pictures[place] {
                *self.total(is_mapped) = self.total(is_mapped).saturating_sub(bytes);
            }
        }
    }

    /// Whether no other tensor shares the pictures of `slot`, which are in the pool and of this size.
    fn is_alone_with(&self, slot: Slot, bytes: usize) -> bool {
        let mut pictures = self.tensors[slot].iter().map(|&place| &self.pictures[place]);
        pictures.all(|it| (it.bytes, it.holders, it.is_mapped) == (bytes, 1, false))
    }
}
