//! Where a model runs, and the checks on what goes in and comes out.

use std::{num::NonZero, sync::Arc};

use splashdown_base::context;
use splashdown_kernels::{
    Array, Backend, Cpu, CpuOptions, Graph, Isa, Reuse, Shape, Tensor, Weights,
};
use strum::{Display, IntoStaticStr, VariantArray};

use crate::{Error, Result, Settings, error::require, named::named};

/// No memory holds a picture this high or wide. Refusing one early
/// keeps the arithmetic on sizes from overflowing.
const LONGEST_SIDE: usize = 1 << 20;

/// The device that a model runs on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum Device {
    /// The processor's SIMD and matrix units.
    #[default]
    Cpu,
    /// The machine's best adapter, or the one that `SPLASHDOWN_GPU` names. It takes the cargo
    /// feature `gpu`.
    Gpu,
}

named!(Device);

/// The precision of the products in convolutions. Tensors and norms are always float32.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum Precision {
    /// Float32.
    #[default]
    F32,
    /// Float16, on a GPU that has it.
    F16,
    /// Bfloat16, in attention too, on a processor with AMX or with AVX-512's bfloat16. Any other
    /// computes in float32, as [`Options::effective_precision`] tells.
    Bf16,
}

named!(Precision);

/// How to load and run a model. It is cancelled through the
/// [`Context`](splashdown_base::Context) in which it was loaded, and has that one's limits by default.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// The device to run on.
    pub device: Device,
    /// The precision of the products in convolutions.
    pub precision: Precision,
    /// The threads to use; by default the context's, or one for each core.
    pub threads: Option<NonZero<usize>>,
    /// Bytes that the model may take; by default the context's, or what is free. To stay within them, large
    /// pictures are worked in bands, which takes longer and gives the same numbers. On a GPU it
    /// bounds the device's memory, and a job that would take more is refused.
    pub max_memory: Option<usize>,
    /// Says that the image VAE will see only one picture, so that it drops each weight after use.
    pub once: bool,
    /// Whether to time each operator, for the model's `profile` method.
    pub profile: bool,
    /// Settings that take the place of those beside the checkpoint. One that the model does not
    /// have is refused.
    pub settings: Settings,
    /// A few pictures of those that the class-conditional UNet was trained on, at the size that it
    /// saw. They help to find the settings that no file gives.
    pub pictures: Option<Array>,
}

impl Options {
    /// The precision that a model will compute in: float32 if bfloat16 is asked of a processor that
    /// has no instructions for it, and otherwise the one asked for.
    pub fn effective_precision(&self) -> Precision {
        let lacks_bfloat16 = || Isa::choose(None).is_ok_and(|isa| !isa.has_bfloat16());
        match (self.device, self.precision) {
            (Device::Cpu, Precision::Bf16) if lacks_bfloat16() => Precision::F32,
            (_, precision) => precision,
        }
    }

    pub(crate) fn given_limit(&self) -> Option<usize> {
        self.max_memory.or(context::memory().limit().map(|bytes| bytes as usize))
    }

    fn thread_count(&self) -> Option<NonZero<usize>> {
        self.threads.or(context::threads().and_then(NonZero::new))
    }

    pub(crate) fn threads_or_cores(&self) -> usize {
        self.thread_count().map_or_else(splashdown_base::parallel::cores, NonZero::get)
    }

    pub(crate) fn memory_limit(&self) -> usize {
        // A larger limit than the system allows would end in an abort or a kill.
        // Each thread that computes has another that reads weights, and a call may start one more.
        let room = splashdown_base::memory::room_beside(2 * self.threads_or_cores() + 1);
        let allowed = room.map_or(usize::MAX, |room| room as usize);
        self.given_limit().unwrap_or_else(free_memory).min(allowed)
    }

    pub(crate) fn for_cpu(&self, reuse: Reuse) -> CpuOptions {
        let mut cpu = CpuOptions::default();
        cpu.threads = self.thread_count();
        cpu.reuse = reuse;
        cpu.profile = self.profile;
        cpu.memory_limit = Some(self.memory_limit());
        cpu.interrupt = Some(context::cancel_flag());
        cpu.bfloat16 = self.precision == Precision::Bf16;
        cpu
    }

    #[cfg(feature = "gpu")]
    fn gpu(&self, weights: Arc<dyn Weights>, reuse: Reuse) -> Result<Box<dyn Backend>> {
        use splashdown_gpu::{Adapter, AdapterKind, Gpu, GpuOptions};
        let adapter = Adapter::preferred()?;
        let mut gpu = GpuOptions::default();
        let has_own_memory = adapter.kind == AdapterKind::Discrete;
        gpu.memory_limit =
            if has_own_memory { self.given_limit() } else { Some(self.memory_limit()) };
        gpu.adapter = Some(adapter);
        gpu.half_precision = self.precision == Precision::F16;
        gpu.threads = self.thread_count();
        gpu.reuse = reuse;
        gpu.profile = self.profile;
        gpu.interrupt = Some(context::cancel_flag());
        Ok(Box::new(Gpu::new(weights, gpu)?))
    }

    #[cfg(not(feature = "gpu"))]
    fn gpu(&self, _: Arc<dyn Weights>, _: Reuse) -> Result<Box<dyn Backend>> {
        Err(Error::Input("this build has no GPU back end: it takes the cargo feature `gpu`".into()))
    }
}

fn free_memory() -> usize {
    let mut system = sysinfo::System::new();
    system.refresh_memory();
    // A cgroup counts its page cache as used, although the system would give that up on demand. So
    // what is free in a container is its limit less its resident memory.
    let container =
        system.cgroup_limits().map(|limits| limits.total_memory.saturating_sub(limits.rss));
    let known = [Some(system.available_memory()), container].into_iter().flatten();
    known.filter(|&bytes| bytes > 0).min().map_or(usize::MAX, |bytes| bytes as usize)
}

/// A back end that holds one model's weights.
#[derive(Clone)]
pub struct Runtime {
    pub backend: Arc<dyn Backend>,
    pub memory_limit: usize,
}

impl Runtime {
    pub fn new(weights: impl Weights + 'static, reuse: Reuse, options: &Options) -> Result<Self> {
        let cpu = options.for_cpu(reuse);
        let memory_limit = cpu.memory_limit.unwrap_or(usize::MAX);
        let backend: Box<dyn Backend> = match options.device {
            Device::Cpu => {
                require!(options.precision != Precision::F16, "only a GPU computes in float16");
                Box::new(Cpu::new(Arc::new(weights), cpu)?)
            }
            Device::Gpu => {
                require!(
                    options.precision != Precision::Bf16,
                    "only the CPU computes in bfloat16: a GPU takes f16"
                );
                options.gpu(Arc::new(weights), reuse)?
            }
        };
        Ok(Self { backend: backend.into(), memory_limit })
    }

    /// Runs a graph with one output.
    pub fn run(&self, graph: &Graph, inputs: &[&Array]) -> Result<Array> {
        let inputs = inputs.iter().map(|input| self.backend.upload(input));
        self.download(
            &self.backend.run(graph, inputs.collect::<splashdown_kernels::Result<_>>()?)?[0],
        )
    }

    pub fn download(&self, tensor: &Tensor) -> Result<Array> {
        let array = self.backend.download(tensor)?;
        let cause = "the weights hold some too (`splashdown verify` says), \
                     or the input is far too large for the precision";
        check_result(array.values(), cause)?;
        Ok(array)
    }

    /// Allocates the buffer for a result. Fails if that alone exceeds the memory limit.
    pub fn allocate_result(&self, shape: Shape) -> Result<Vec<f32>> {
        let needed = shape.dims().into_iter().fold(size_of::<f32>(), usize::saturating_mul);
        let mut values = Vec::new();
        let limit = self.memory_limit;
        if needed > limit {
            return Err(splashdown_kernels::Error::memory(needed, limit).into());
        }
        // A limit that the caller gave may be more than the system has, so the allocation can still fail.
        if values.try_reserve_exact(needed / size_of::<f32>()).is_err() {
            return Err(splashdown_kernels::Error::memory(needed, free_memory()).into());
        }
        Ok(values)
    }
}

fn is_finite(values: &[f32]) -> bool {
    // Without an early exit, this compiles to vector instructions.
    values.iter().fold(true, |finite, value| finite & value.is_finite())
}

/// Checks the shape of a model's input, whose sides must be multiples of `unit`.
pub fn check_shape(what: &str, shape: Shape, channels: usize, unit: usize) -> Result<()> {
    let Shape { channels: found, height, width, .. } = shape;
    require!(
        found == channels,
        "the model takes {what} of {channels} channels, and these have {found}"
    );
    let sides = [height, width];
    require!(
        sides.iter().all(|side| (1..=LONGEST_SIDE).contains(side)),
        "{what} cannot be {width} wide and {height} high"
    );
    require!(
        sides.iter().all(|side| side.is_multiple_of(unit)),
        "the sides of the {what} must be multiples of {unit}, and these are {width} wide and {height} high"
    );
    Ok(())
}

pub fn check_finite(what: &str, values: &[f32]) -> Result<()> {
    require!(is_finite(values), "the {what} hold NaN or infinite values");
    Ok(())
}

/// Fails, naming the likely `cause`, if a model's output has a value that is not finite.
pub fn check_result(values: &[f32], cause: &str) -> Result<()> {
    if !is_finite(values) {
        return Err(Error::NotFinite(format!("the result has NaN or infinite values: {cause}")));
    }
    Ok(())
}
