//! The interface between a model and the device that runs it.

use std::{any::Any, collections::HashMap, fmt, sync::Arc};

use crate::{Array, Error, Graph, Result, Shape, Weight};

/// Keeps [`Backend`] to splashdown's own crates, which reach this through the hidden `plan` module.
pub trait Sealed {}

/// A device that runs graphs, with the weights of one model.
///
/// Only splashdown's own crates implement it, so that it can gain methods.
pub trait Backend: Sealed + Send + Sync {
    /// Copies an array to the device.
    fn upload(&self, array: &Array) -> Result<Tensor>;

    /// Copies a tensor from the device.
    fn download(&self, tensor: &Tensor) -> Result<Array>;

    /// Fails if the graph cannot be run here, for want of memory above all. It does no work.
    fn check(&self, graph: &Graph) -> Result<()>;

    /// Computes the graph's outputs from its inputs, both in the order that the graph declared
    /// them. The inputs are given up, so that their memory can be reused as soon as they are read.
    fn run(&self, graph: &Graph, inputs: Vec<Tensor>) -> Result<Vec<Tensor>>;

    /// A table of the time spent in each operator since the last call, if one is being kept.
    fn profile(&self) -> Option<String>;
}

/// What a back end keeps from one run for the next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reuse {
    /// Nothing: a weight is dropped once it has been used. For a graph that is run once.
    Nothing,
    /// The weights as they were read. Transforming them again costs little beside large pictures.
    #[default]
    Weights,
    /// The transformed kernels, which take four times the memory. For many runs on small pictures.
    Kernels,
}

/// Where a back end finds the weights that a graph names. It asks from several threads at once.
pub trait Weights: Send + Sync {
    /// The weight's numbers, in C order.
    fn read(&self, name: &str) -> Result<Arc<Vec<f32>>>;

    /// Writes those numbers to `out`, which has the weight's size. A source that decodes them can do
    /// so in place, and save both a copy and fresh memory.
    fn read_into(&self, weight: &Weight, out: &mut [f32]) -> Result<()> {
        copy_weight(weight, &self.read(&weight.name)?, out)
    }
}

impl Weights for HashMap<String, Arc<Vec<f32>>> {
    fn read(&self, name: &str) -> Result<Arc<Vec<f32>>> {
        let missing = || Error::Weights(format!("there is no weight named {name}").into());
        self.get(name).cloned().ok_or_else(missing)
    }
}

/// Fails unless a source has given as many numbers as the weight holds.
pub fn check_weight(weight: &Weight, values: &[f32]) -> Result<()> {
    let (Weight { name, shape }, found) = (weight, values.len());
    if found != weight.size() {
        return Err(Error::Shape(format!("{name} has {found} numbers, not those of {shape:?}")));
    }
    Ok(())
}

/// Copies a weight's `values`, if they are as many as it holds.
pub fn copy_weight(weight: &Weight, values: &[f32], out: &mut [f32]) -> Result<()> {
    check_weight(weight, values)?;
    out.copy_from_slice(values);
    Ok(())
}

/// Pictures on a device, in whatever layout its back end likes. Clones share the memory.
#[derive(Clone)]
pub struct Tensor {
    shape: Shape,
    storage: Arc<dyn Any + Send + Sync>,
}

impl Tensor {
    /// Wraps a back end's own storage.
    #[doc(hidden)]
    pub fn new(shape: Shape, storage: impl Any + Send + Sync) -> Self {
        Self { shape, storage: Arc::new(storage) }
    }

    /// The tensor's size.
    pub fn shape(&self) -> Shape {
        self.shape
    }

    /// What [`Tensor::new`] was given. Fails for a tensor of another kind of back end.
    #[doc(hidden)]
    pub fn storage<T: Any>(&self) -> Result<&T> {
        let foreign = || Error::Device("the tensor belongs to another device".into());
        self.storage.downcast_ref().ok_or_else(foreign)
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Tensor{}", self.shape)
    }
}
