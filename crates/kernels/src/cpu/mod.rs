//! The CPU back end.

mod ahead;
mod attention;
mod backward;
mod batch;
mod bf16;
mod budget;
mod conv;
mod execute;
mod factor;
mod footprint;
mod matmul;
mod memory;
mod moments;
mod pages;
mod peak;
mod product;
mod profile;
mod schedule;
mod simd;
mod sink;
mod source;
mod tensor;
mod weights;

use std::{
    num::NonZero,
    sync::{Arc, Mutex, MutexGuard, PoisonError, atomic::AtomicBool},
};

pub use self::{backward::Gradients, product::RightFactor, simd::Isa};
use self::{
    batch::Batch, budget::Fit, memory::Pool, peak::Peak, profile::Profile, tensor::CpuTensor,
    weights::WeightCache,
};
use crate::{
    Array, Backend, Error, Graph, Result, Reuse, Tensor, Weights,
    plan::{Plan, Sealed},
};

/// No allocation can be larger. Sizes saturate beyond it, and so never pass for ones that fit.
const ADDRESSABLE_BYTES: usize = isize::MAX as usize;

/// How a [`Cpu`] works. Only `bfloat16` changes a result, and the instruction set its last bits.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct CpuOptions {
    /// By default, one for each core that the process may use.
    pub threads: Option<NonZero<usize>>,
    /// By default the one that `SPLASHDOWN_ISA` names, or else the fastest.
    pub isa: Option<Isa>,
    /// Whether convolutions and attention multiply in bfloat16, where the instruction set
    /// [can](Isa::has_bfloat16). Sums and tensors stay in float32.
    pub bfloat16: bool,
    /// Makes `bfloat16` use a slow software stand-in for AMX, so that any machine can test it.
    #[doc(hidden)]
    pub emulate_amx: bool,
    /// What to keep between runs.
    pub reuse: Reuse,
    /// Bytes that a run may take, weights included. Past it, a clip's history waits in temporary
    /// files, and work is done in bands and repeated.
    pub memory_limit: Option<usize>,
    /// Whether to keep the table that [`Backend::profile`] gives.
    pub profile: bool,
    /// Raising this flag stops a run at its next step.
    pub interrupt: Option<Arc<AtomicBool>>,
}

/// Runs graphs on this processor's SIMD units.
pub struct Cpu {
    isa: Isa,
    units: Units,
    threads: rayon::ThreadPool,
    machine: Machine,
    memory_limit: usize,
    interrupt: Option<Arc<AtomicBool>>,
    pool: Arc<Pool>,
    reuse: Reuse,
    cache: WeightCache,
    profile: Option<Profile>,
}

/// What may multiply, besides the vectors' own multipliers.
#[derive(Clone, Copy, Default)]
struct Units {
    /// The bfloat16 unit, if it was asked for and the processor has one.
    bf16: Option<bf16::Unit>,
    /// Whether adders run beside the multipliers, so that [`matmul::balanced`] products pay.
    has_adders: bool,
}

/// What decides how work is cut up.
#[derive(Clone, Copy)]
struct Machine {
    threads: usize,
    /// Bytes in a core's second-level cache.
    l2_bytes: usize,
}

impl Cpu {
    /// Starts the threads. No weight is read before a graph needs it.
    pub fn new(weights: Arc<dyn Weights>, options: CpuOptions) -> Result<Self> {
        let isa = Isa::choose(options.isa)?;
        let count = options.threads.or(std::thread::available_parallelism().ok());
        let count = count.map_or(1, NonZero::get);
        let threads = rayon::ThreadPoolBuilder::new().num_threads(count).build();
        let unit =
            if options.emulate_amx { Some(bf16::Unit::SOFTWARE) } else { bf16::Unit::of(isa) };
        Ok(Self {
            isa,
            units: Units { bf16: unit.filter(|_| options.bfloat16), has_adders: isa == Isa::Zen4 },
            threads: threads.map_err(|why| Error::Device(format!("{count} threads: {why}")))?,
            machine: Machine { threads: count, l2_bytes: second_level_cache() },
            memory_limit: options.memory_limit.unwrap_or(usize::MAX).min(ADDRESSABLE_BYTES),
            interrupt: options.interrupt,
            pool: Arc::default(),
            reuse: options.reuse,
            cache: WeightCache::new(weights),
            profile: options.profile.then(Profile::default),
        })
    }

    /// What a run of this plan keeps for the next.
    fn reuse(&self, plan: &Plan) -> Reuse {
        if plan.is_last { Reuse::Nothing } else { self.reuse }
    }
}

/// Reads the L2 cache's size on Linux. Elsewhere 1 MiB is assumed, which is typical.
fn second_level_cache() -> usize {
    let size = std::fs::read_to_string("/sys/devices/system/cpu/cpu0/cache/index2/size").ok();
    let kib = size.and_then(|size| size.trim().strip_suffix('K')?.parse::<usize>().ok());
    kib.unwrap_or(1024).clamp(256, 4096) << 10
}

impl Sealed for Cpu {}

impl Backend for Cpu {
    fn upload(&self, array: &Array) -> Result<Tensor> {
        let tensor = self.threads.install(|| CpuTensor::from_array(&self.pool, array));
        Ok(Tensor::new(array.shape(), tensor))
    }

    fn download(&self, tensor: &Tensor) -> Result<Array> {
        self.threads.install(|| tensor.storage::<CpuTensor>()?.to_array())
    }

    fn check(&self, graph: &Graph) -> Result<()> {
        self.isa.run(Fit { cpu: self, plan: &Plan::new(graph) }).map(drop)
    }

    fn run(&self, graph: &Graph, inputs: Vec<Tensor>) -> Result<Vec<Tensor>> {
        let plan = Plan::new(graph);
        plan.check_inputs(&inputs)?;
        let inputs = inputs.into_iter().map(|input| input.storage().cloned());
        let batch = Batch { cpu: self, plan: &plan, inputs: inputs.collect::<Result<_>>()? };
        let outputs = self.threads.install(|| self.isa.run(batch));
        // The memory of released weights would serve no later run.
        self.cache.pool.allow(0);
        Ok(outputs?.into_iter().map(|output| Tensor::new(output.shape, output)).collect())
    }

    fn profile(&self) -> Option<String> {
        let table = self.profile.as_ref()?.table(|| self.threads.install(|| self.isa.run(Peak)));
        Some(format!("{} threads of {}\n{table}", self.machine.threads, self.isa))
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
