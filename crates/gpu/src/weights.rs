//! A model's weights on the device. Each is uploaded once, and is transformed there.

use std::{collections::HashMap, num::NonZero, sync::Arc};

use rayon::prelude::*;
use splashdown_kernels::{Error, Result, Reuse, Weight, Weights, plan::check_weight};
use wgpu::BufferUsages as Usage;

use crate::{
    device::Device,
    options::GpuOptions,
    pool::Lease,
    shader::Shader,
    tensor::{QUAD_BYTES, quads},
};

pub struct WeightCache {
    source: Arc<dyn Weights>,
    threads: Option<NonZero<usize>>,
    weights: HashMap<Weight, wgpu::Buffer>,
    keeps_kernels: bool,
    /// The transformed kernels that are kept, by the weight and the shader that transformed it.
    kernels: HashMap<(Weight, Shader), Arc<Lease>>,
}

impl WeightCache {
    pub fn new(source: Arc<dyn Weights>, options: &GpuOptions) -> Self {
        let (threads, keeps_kernels) = (options.threads, options.reuse == Reuse::Kernels);
        Self { source, threads, weights: HashMap::new(), keeps_kernels, kernels: HashMap::new() }
    }

    /// Reads and uploads, in parallel, the weights that are not on the device yet.
    pub fn load(&mut self, device: &Device, mut wanted: Vec<&Weight>) -> Result<()> {
        wanted.retain(|weight| !self.weights.contains_key(weight));
        if wanted.is_empty() {
            return Ok(());
        }
        wanted.sort_by_key(|weight| &weight.name);
        wanted.dedup();
        let load = |weight: &Weight| Ok((weight.clone(), upload(device, &*self.source, weight)?));
        let threads =
            rayon::ThreadPoolBuilder::new().num_threads(self.threads.map_or(0, NonZero::get));
        let threads = threads.build().map_err(|why| Error::Device(format!("threads: {why}")))?;
        let loaded: Vec<_> =
            threads.install(|| wanted.into_par_iter().map(load).collect::<Result<_>>())?;
        self.weights.extend(loaded);
        device.check()
    }

    /// The weight's numbers, then zeros up to a whole quad. It must have been loaded.
    pub fn weight(&self, weight: &Weight) -> wgpu::Buffer {
        self.weights[weight].clone()
    }

    /// The kernel as `shader` transforms it: the one that was kept, or else what `transform` gives.
    pub fn kernel(
        &mut self,
        weight: &Weight,
        shader: Shader,
        transform: impl FnOnce(&wgpu::Buffer) -> Result<Lease>,
    ) -> Result<Arc<Lease>> {
        let key = (weight.clone(), shader);
        if let Some(kept) = self.kernels.get(&key) {
            return Ok(kept.clone());
        }
        let kernel = Arc::new(transform(&self.weights[weight])?);
        if self.keeps_kernels {
            self.kernels.insert(key, kernel.clone());
        }
        Ok(kernel)
    }

    pub fn forget_kernels(&mut self) {
        self.kernels.clear();
    }
}

fn upload(device: &Device, source: &dyn Weights, weight: &Weight) -> Result<wgpu::Buffer> {
    let bytes = quads(weight.size()) * QUAD_BYTES;
    device.check_binding(&weight.name, bytes)?;
    let values = source.read(&weight.name)?;
    check_weight(weight, &values)?;
    let buffer = device.buffer(bytes, Usage::STORAGE | Usage::COPY_DST)?;
    device.write(&buffer, bytemuck::cast_slice(&values))?;
    Ok(buffer)
}
