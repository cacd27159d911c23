//! Each fast operator against its slow, obvious reference, on every instruction set that is here.

mod balanced;
mod bf16;
mod running;

use std::{num::NonZero, sync::Arc};

use splashdown_kernels::{Array, Backend, Cpu, CpuOptions, Error, Isa, Weights};
use splashdown_reference::Case;

splashdown_reference::operator_tests!(every_instruction_set);

fn every_instruction_set(weights: Arc<dyn Weights>) -> Vec<(String, Box<dyn Backend>)> {
    let backend = |isa| Box::new(Cpu::new(weights.clone(), options(isa, 2)).unwrap()) as _;
    Isa::available().into_iter().map(|isa| (isa.to_string(), backend(isa))).collect()
}

fn options(isa: Isa, threads: usize) -> CpuOptions {
    let mut options = CpuOptions::default();
    (options.isa, options.threads) = (Some(isa), NonZero::new(threads));
    options
}

trait OnCpu {
    fn backend(&self, options: CpuOptions) -> Cpu;
    fn run(&self, options: CpuOptions) -> Array;
}

impl OnCpu for Case<'_> {
    fn backend(&self, options: CpuOptions) -> Cpu {
        Cpu::new(self.source(), options).unwrap()
    }

    fn run(&self, options: CpuOptions) -> Array {
        self.run_on(&self.backend(options)).unwrap()
    }
}

fn least_memory(case: &Case, mut options: CpuOptions) -> usize {
    options.memory_limit = Some(0);
    match case.backend(options).check(case.graph) {
        Err(Error::Memory { needed, .. }) => needed,
        other => panic!("no refusal: {other:?}"),
    }
}

fn total_calls(profile: &str) -> usize {
    let total = profile.lines().find(|line| line.starts_with("total")).unwrap();
    total.split_whitespace().nth(1).unwrap().parse().unwrap()
}
