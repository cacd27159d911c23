//! A GPU back end for splashdown's models: Vulkan, Metal and DirectX 12 through wgpu.
//!
//! [`Gpu`] is a [`Backend`], so it runs the same graphs as the CPU does. [`adapters`] lists what
//! the machine has. No graphics library is opened before one of the two is asked for.
//!
//! ```no_run
//! use std::{collections::HashMap, sync::Arc};
//! use splashdown_gpu::{Gpu, GpuOptions};
//! use splashdown_kernels::{Activation, Array, Backend, Graph};
//!
//! let pixels = Array::new([1, 1, 2, 2], vec![1.0, -2.0, 3.0, -4.0])?;
//! let graph = Graph::new();
//! graph.output(graph.input(pixels.shape()).activate(Activation::Relu));
//!
//! let gpu = Gpu::new(Arc::new(HashMap::new()), GpuOptions::default())?;
//! let outputs = gpu.run(&graph, vec![gpu.upload(&pixels)?])?;
//! assert_eq!(gpu.download(&outputs[0])?.values(), [1.0, 0.0, 3.0, 0.0]);
//! # Ok::<(), splashdown_kernels::Error>(())
//! ```

mod adapter;
mod block;
mod budget;
mod device;
mod limits;
mod ops;
mod options;
mod pool;
mod profile;
mod recorder;
mod shader;
mod tensor;
mod tile;
mod transfer;
mod weights;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use splashdown_kernels::{
    Array, Backend, Graph, Result, Tensor, Weights,
    plan::{Plan, Sealed},
};

pub use self::{
    adapter::{Adapter, AdapterKind, adapters},
    limits::Limits,
    options::GpuOptions,
};
use self::{device::Device, ops::Run, profile::Profile, recorder::Recorder, weights::WeightCache};

/// Runs graphs on a GPU. Calls from several threads take turns.
pub struct Gpu {
    device: Arc<Device>,
    options: GpuOptions,
    state: Mutex<State>,
}

struct State {
    recorder: Recorder,
    cache: WeightCache,
    profile: Option<Profile>,
}

impl Gpu {
    /// Opens the device, or shares it and its compiled shaders with another back end that has it
    /// open. No weight is read before a graph needs it.
    pub fn new(weights: Arc<dyn Weights>, options: GpuOptions) -> Result<Self> {
        let adapter = options.adapter.clone().map_or_else(Adapter::preferred, Ok)?;
        let device = Device::shared(&adapter, options.half_precision, options.limits)?;
        let state = State {
            recorder: Recorder::new(device.clone(), options.interrupt.clone())?,
            cache: WeightCache::new(weights, &options),
            profile: options.profile.then(Profile::default),
        };
        Ok(Self { device, options, state: Mutex::new(state) })
    }

    fn pool_bytes(&self, plan: &Plan) -> Result<usize> {
        budget::pool_bytes(plan, &self.device, &self.options)
    }
}

impl Sealed for Gpu {}

impl Backend for Gpu {
    fn upload(&self, array: &Array) -> Result<Tensor> {
        let tensor = transfer::upload(&mut lock(&self.state).recorder, array)?;
        Ok(Tensor::new(array.shape(), tensor))
    }

    fn download(&self, tensor: &Tensor) -> Result<Array> {
        transfer::download(&mut lock(&self.state).recorder, tensor.storage()?)
    }

    fn check(&self, graph: &Graph) -> Result<()> {
        self.pool_bytes(&Plan::new(graph)).map(drop)
    }

    fn run(&self, graph: &Graph, inputs: Vec<Tensor>) -> Result<Vec<Tensor>> {
        let plan = Plan::new(graph);
        plan.check_inputs(&inputs)?;
        let pool_bytes = self.pool_bytes(&plan)?;
        let inputs = inputs.into_iter().map(|input| input.storage().cloned());
        let inputs = inputs.collect::<Result<_>>()?;

        let State { recorder, cache, profile } = &mut *lock(&self.state);
        recorder.pool.allow(pool_bytes);
        cache.load(&self.device, plan.weights())?;
        let outputs = Run::new(recorder, cache).plan(&plan, inputs, profile.as_mut());
        // Work that was recorded and never submitted may have been meant to fill a kept kernel.
        let outputs = outputs.inspect_err(|_| {
            recorder.abandon();
            cache.forget_kernels();
        })?;
        Ok(outputs.into_iter().map(|output| Tensor::new(output.shape, output)).collect())
    }

    fn profile(&self) -> Option<String> {
        let table = lock(&self.state).profile.as_mut()?.table();
        let using = self.device.cooperative.map_or("", |_| ", with cooperative matrices");
        Some(format!("{}{using}\n{table}", self.device.name))
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use splashdown_kernels::Activation;

    use super::*;

    #[test]
    #[ignore = "needs a GPU adapter, such as mesa-vulkan-drivers"]
    fn a_lost_device_is_an_error_and_never_a_result() {
        let gpu = Gpu::new(Arc::new(HashMap::new()), GpuOptions::default()).unwrap();
        let (graph, ones) = (Graph::new(), Array::new([1, 1, 2, 2], vec![1.0; 4]).unwrap());
        graph.output(graph.input(ones.shape()).activate(Activation::Relu));
        let input = gpu.upload(&ones).unwrap();
        let output = gpu.run(&graph, vec![input.clone()]).unwrap().remove(0);

        gpu.device.raw.destroy();
        let errors = [gpu.download(&output).err(), gpu.run(&graph, vec![input]).err()];
        for error in errors.map(|error| error.unwrap().to_string()) {
            assert!(error.contains("was lost"), "{error}");
        }
        let reopened = Gpu::new(Arc::new(HashMap::new()), GpuOptions::default()).unwrap();
        assert_eq!(reopened.download(&reopened.upload(&ones).unwrap()).unwrap(), ones);
    }
}
