//! Carries out a schedule.

use std::{
    ops::Range,
    sync::{Arc, atomic::Ordering},
    time::Instant,
};

use rayon::prelude::*;

use super::{
    Cpu, Machine,
    ahead::read_ahead,
    attention,
    conv::Method,
    memory::with_scratch,
    moments::{Moments, Tally},
    profile::Record,
    schedule::{self, Task},
    simd::{Vector, to_lines},
    sink::{Sink, Target},
    source::{Scaling, Source},
    tensor::CpuTensor,
};
use crate::{
    Error, Result, Reuse,
    graph::Norm,
    plan::{Plan, Slot, Step, View, Work, joined},
};

/// The state of one run of a plan.
pub struct Run<'a> {
    pub cpu: &'a Cpu,
    /// The share of the processor that this run has, while other groups run beside it.
    pub machine: Machine,
    pub plan: &'a Plan,
    pub methods: Vec<Option<Method>>,
    pub tensors: Vec<Option<CpuTensor>>,
    moments: Vec<Option<Moments>>,
}

impl<'a> Run<'a> {
    /// `groups` is how many runs share the threads.
    pub fn new(cpu: &'a Cpu, plan: &'a Plan, inputs: Vec<CpuTensor>, groups: usize) -> Self {
        let mut inputs = inputs.into_iter();
        let given = |step: &Step| if step.work.is_input() { inputs.next() } else { None };
        let tensors = plan.steps.iter().map(given).collect();
        let machine = Machine { threads: cpu.machine.threads.div_ceil(groups), ..cpu.machine };
        let moments = vec![None; plan.steps.len()];
        Self { cpu, machine, plan, methods: schedule::methods(plan, cpu.units), tensors, moments }
    }

    /// Performs the tasks, and returns the plan's outputs.
    pub fn finish<V: Vector>(mut self, tasks: &[Task]) -> Result<Vec<CpuTensor>> {
        let (cpu, plan) = (self.cpu, self.plan);
        let last_tasks = schedule::last_tasks(plan, tasks);
        read_ahead(&cpu.cache, plan, self.machine.threads, |reach| {
            for (index, task) in tasks.iter().enumerate() {
                reach(task.step);
                self.perform::<V>(task)?;
                if cpu.reuse(plan) == Reuse::Nothing && last_tasks[task.step] == index {
                    let used = plan.steps[task.step].work.weights();
                    used.into_iter().for_each(|weight| cpu.cache.release(weight));
                }
            }
            Ok(plan.outputs.iter().map(|&slot| self.tensor(slot).clone()).collect())
        })
    }

    /// Notes a step, or the way back through it, if a profile is kept.
    pub fn record(&self, slot: Slot, rows: &Range<usize>, record: Record) {
        if let Some(profile) = &self.cpu.profile {
            let share = self.machine.threads as f64 / self.cpu.machine.threads as f64;
            profile.add(&self.plan.steps[slot], self.methods[slot].as_ref(), rows, record, share);
        }
    }

    pub fn tensor(&self, slot: Slot) -> &CpuTensor {
        self.tensors[slot].as_ref().expect("a tensor lives until its last reader")
    }

    pub fn perform<V: Vector>(&mut self, task: &Task) -> Result<()> {
        if self.cpu.interrupt.as_ref().is_some_and(|flag| flag.load(Ordering::Relaxed)) {
            return Err(Error::Interrupted);
        }
        task.spilled.iter().try_for_each(|&slot| self.spill(slot))?;
        let (step, pool) = (&self.plan.steps[task.step], &self.cpu.pool);
        let mut record = Record::begin();
        let result = match &step.work {
            Work::Input => self.tensor(task.step).clone(),
            Work::Apply { .. } => self.apply::<V>(task, &mut record)?,
            Work::Channels(parts) => {
                let part = |(slot, range): &(_, Range<_>)| (self.tensor(*slot), range.clone());
                CpuTensor::gather(pool, step.shape, &parts.iter().map(part).collect::<Vec<_>>())
            }
            Work::Pictures(picks) => {
                let pick = |&(slot, index): &(_, usize)| self.tensor(slot).pictures[index].clone();
                let pictures = picks.iter().map(pick).collect();
                CpuTensor { shape: step.shape, rows: task.rows.clone(), pictures }
            }
            Work::Modulate([pictures, vectors]) => {
                self.tensor(*pictures).modulated(pool, self.tensor(*vectors))
            }
            Work::Attention(slots) => {
                let queries = step.shape.pictures * step.shape.area();
                let span =
                    attention::queries_per_task(queries, self.machine.threads, self.cpu.units.bf16);
                record.tasks = queries.div_ceil(span);
                attention::attend::<V>(
                    pool,
                    slots.map(|slot| self.tensor(slot)),
                    span,
                    self.cpu.units,
                )
            }
        };
        if task.measured && self.moments[task.step].is_none() {
            self.moments[task.step] = Some(Moments::of::<V>(&result));
        }
        self.tensors[task.step] = Some(result);
        task.spent.iter().for_each(|&slot| self.tensors[slot] = None);
        self.record(task.step, &task.rows, record);
        Ok(())
    }

    fn spill(&mut self, slot: Slot) -> Result<()> {
        // An input that lies in a file has not been read yet. An output may have been, and a fresh
        // copy gives those pages back.
        let is_input = self.plan.steps[slot].work.is_input();
        let pictures = self.tensors[slot].iter_mut().flat_map(|tensor| &mut tensor.pictures);
        for picture in pictures.filter(|picture| !(is_input && picture.is_spilled())) {
            *picture = Arc::new(picture.spilled().map_err(|why| {
                let folder = std::env::temp_dir();
                let cause = "the clip's history does not fit in memory, and cannot be written to";
                Error::Device(format!("{cause} {}: {why}", folder.display()))
            })?);
        }
        Ok(())
    }

    fn apply<V: Vector>(&mut self, task: &Task, record: &mut Record) -> Result<CpuTensor> {
        let (Cpu { cache, pool, .. }, step) = (self.cpu, &self.plan.steps[task.step]);
        let Work::Apply { view, conv, addend } = &step.work else { unreachable!() };
        // An addend that is given up here can be overwritten, instead of a new buffer.
        let addend = addend.and_then(|slot| {
            let last = task.spent.contains(&slot) && !view.parts.contains(&slot);
            if last { self.tensors[slot].take() } else { self.tensors[slot].clone() }
        });
        let target = Target {
            shape: step.shape,
            rows: task.rows.clone(),
            held: task.held.clone(),
            begun: self.tensors[task.step].take(),
            addend,
            measured: task.measured,
        };
        let bias = conv.as_ref().and_then(|conv| conv.bias.as_ref()).map(|bias| cache.values(bias));
        let sink = Sink::new(pool, target, bias.transpose()?.map(|bias| to_lines(&bias)));
        let source = self.source(view)?;
        let tallies = match conv.as_ref().zip(self.methods[task.step].as_ref()) {
            Some((conv, method)) => {
                let reuse = method.reuse::<V>(self.cpu.reuse(self.plan));
                let done = match method {
                    Method::Winograd(method)
                        if reuse != Reuse::Kernels && method.has_few_tiles::<V>(&sink) =>
                    {
                        let weights = cache.values(&conv.kernel)?;
                        record.ready = Instant::now();
                        method.convolve_streamed::<V>(
                            &weights,
                            &source,
                            &sink,
                            (pool, self.machine),
                        )
                    }
                    _ => {
                        let kernel = cache.kernel::<V>(&conv.kernel, method, pool, reuse)?;
                        record.ready = Instant::now();
                        method.convolve::<V>(&kernel, &source, &sink, self.machine)
                    }
                };
                record.tasks = done.tasks;
                done.tallies
            }
            None => copy::<V>(&source, &sink),
        };
        if task.measured {
            self.moments[task.step]
                .get_or_insert_with(|| Moments::new(step.shape))
                .include(&tallies);
        }
        Ok(sink.finish())
    }

    /// The moments of each part of a view that has a group norm.
    pub fn moments_of(&self, view: &View) -> Vec<&Moments> {
        let of_part = |&part: &Slot| self.moments[part].as_ref().expect("a measured step");
        view.parts.iter().map(of_part).collect()
    }

    pub fn source(&self, view: &View) -> Result<Source<'_>> {
        let cache = &self.cpu.cache;
        let parts: Vec<_> = view.parts.iter().map(|&part| self.tensor(part)).collect();
        let scaling = match &view.norm {
            None => Scaling::None,
            Some(Norm::Rms { gamma }) => Scaling::rms_norm(&cache.values(gamma)?),
            Some(Norm::Group { groups, epsilon, scale, bias }) => {
                let moments = self.moments_of(view);
                let (scale, bias) = (cache.values(scale)?, cache.values(bias)?);
                let shape = joined(parts.iter().map(|part| part.shape));
                Scaling::group_norm(shape, &moments, (*groups, *epsilon), (&scale, &bias))
            }
        };
        Ok(Source::new(parts, scaling, view.activation))
    }
}

/// Performs a step that has no convolution: what the source gives goes straight to the sink.
pub fn copy<V: Vector>(source: &Source, sink: &Sink) -> Vec<Tally> {
    let (shape, lines) = (sink.shape, source.lines());
    let row = |index| {
        let (picture, y) = (index / shape.height, index % shape.height);
        let mut tally = sink.tally(picture, 0..lines);
        with_scratch([shape.width * lines], |[row]| {
            source.read::<V>(picture, y as isize, 0, row);
            // SAFETY: each row is written by one call.
            unsafe { sink.write::<V>((picture, y, 0), 0..lines, row, &mut tally) };
        });
        tally
    };
    (0..shape.pictures * shape.height).into_par_iter().filter_map(row).collect()
}
