//! Turns each step of a plan into dispatches.

mod attention;
mod conv;
mod copy;
mod method;
mod modulate;
mod norm;
mod product;
mod sink;
mod source;
mod view;

use std::time::Instant;

use splashdown_kernels::{
    Result,
    plan::{Plan, Slot, Step, Work},
};

pub use self::method::Method;
use self::sink::Sink;
use crate::{
    profile::{Profile, Row},
    recorder::{Counts, Recorder},
    tensor::GpuTensor,
    weights::WeightCache,
};

/// The state of one run of a plan.
pub struct Run<'a> {
    recorder: &'a mut Recorder,
    cache: &'a mut WeightCache,
    slots: Vec<Option<GpuTensor>>,
}

/// The step after which each slot is no longer needed. For an output that is one past the last.
pub fn last_readers(plan: &Plan) -> Vec<usize> {
    let mut last: Vec<_> = (0..plan.steps.len()).collect();
    for (index, step) in plan.steps.iter().enumerate() {
        step.work.operands().into_iter().for_each(|slot| last[slot] = index);
    }
    plan.outputs.iter().for_each(|&slot| last[slot] = plan.steps.len());
    last
}

impl<'a> Run<'a> {
    pub fn new(recorder: &'a mut Recorder, cache: &'a mut WeightCache) -> Self {
        Self { recorder, cache, slots: Vec::new() }
    }

    /// Submits all the work, and does not wait for it. The plan's weights must have been loaded.
    pub fn plan(
        mut self,
        plan: &Plan,
        inputs: Vec<GpuTensor>,
        mut profile: Option<&mut Profile>,
    ) -> Result<Vec<GpuTensor>> {
        inputs.iter().try_for_each(|input| input.check_owner(self.recorder))?;
        let (mut inputs, last_readers) = (inputs.into_iter(), last_readers(plan));
        for (index, step) in plan.steps.iter().enumerate() {
            let result = match (&step.work, &mut profile) {
                (Work::Input, _) => inputs.next().expect("the inputs have been checked"),
                (_, None) => self.step(step)?,
                (_, Some(profile)) => self.timed_step(plan, step, profile)?,
            };
            self.slots.push(Some(result));
            for slot in step.work.operands().into_iter().chain([index]) {
                self.slots[slot].take_if(|_| last_readers[slot] == index);
            }
        }
        self.recorder.submit()?;
        Ok(plan.outputs.iter().map(|&slot| self.slot(slot)).collect())
    }

    fn slot(&self, slot: Slot) -> GpuTensor {
        self.slots[slot].clone().expect("a slot is kept until its last reader")
    }

    fn step(&mut self, step: &Step) -> Result<GpuTensor> {
        let output = GpuTensor::new(self.recorder, step.shape)?;
        match &step.work {
            Work::Input => unreachable!("inputs are not computed"),
            Work::Apply { view, conv, addend } => {
                let view = self.view(view)?;
                let bias = conv.as_ref().and_then(|conv| conv.bias.as_ref());
                let sink = Sink {
                    output: &output,
                    bias: bias.map(|bias| self.cache.weight(bias)),
                    addend: addend.map(|slot| self.slot(slot)),
                };
                match conv {
                    Some(conv) => self.conv(conv, &view, &sink)?,
                    None => self.map(&view, &sink)?,
                }
            }
            Work::Channels(parts) => {
                let parts = parts.iter().map(|(slot, range)| (self.slot(*slot), range.clone()));
                self.channels(&parts.collect::<Vec<_>>(), &output)?;
            }
            Work::Pictures(picks) => {
                let picks = picks.iter().map(|&(slot, picture)| (self.slot(slot), picture));
                self.pictures(&picks.collect::<Vec<_>>(), &output)?;
            }
            Work::Modulate(slots) => self.modulate(&slots.map(|slot| self.slot(slot)), &output)?,
            Work::Attention(slots) => {
                self.attention(&slots.map(|slot| self.slot(slot)), &output)?
            }
        }
        Ok(output)
    }

    fn timed_step(&mut self, plan: &Plan, step: &Step, profile: &mut Profile) -> Result<GpuTensor> {
        self.recorder.finish()?;
        self.recorder.counts = Counts::default();
        let begun = Instant::now();
        let output = self.step(step)?;
        self.recorder.finish()?;
        let (time, Counts { dispatches, submissions }) = (begun.elapsed(), self.recorder.counts);

        let method = Method::of(plan, step, &self.recorder.device)?;
        let label = step.label(method.map(|method| (method.to_string(), method.input.channels)));
        let flops = step.flops(step.shape.height);
        profile.add(Row { label, calls: 1, dispatches, submissions, time, flops });
        Ok(output)
    }
}
