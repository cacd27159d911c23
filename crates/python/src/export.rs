//! A model as plain data for `splashdown.jax`, and JAX as a back end of our own jobs.

use std::{collections::BTreeMap, num::NonZero, sync::Arc};

use pyo3::{prelude::*, types::PyByteArray};
use splashdown_kernels::{self as kernels, Array, Backend, Graph, Shape, Tensor, plan::Sealed};
use splashdown_models::{Export, Vae};
use splashdown_pipelines::{ForeignBackend, Result};

use crate::buffer::Bytes;
use crate::calls::context;
use crate::exceptions::model_exception;
use crate::leaf::{PyLeaf, inner};
use crate::model::{Model, Net};
use crate::options::Writing;

/// What it gives as text is JSON.
#[pyclass(frozen)]
pub struct Exported {
    model: Py<Model>,
    export: Arc<Export>,
}

impl Exported {
    /// Records a graph. That reads no file and is over at once, so it needs no thread of its own.
    fn record(&self, work: impl FnOnce(&Net) -> Result<serde_json::Value>) -> PyResult<String> {
        let program = context().run(|| work(self.model.get().net())).map_err(model_exception)?;
        Ok(program.to_string())
    }
}

/// One picture with these sizes, which are in Python's order.
fn picture([height, width, channels]: [usize; 3]) -> Shape {
    Shape { pictures: 1, channels, height, width }
}

#[pymethods]
impl Exported {
    #[new]
    fn new(model: Py<Model>, normalize: String, py: Python) -> PyResult<Self> {
        let checkpoint = model.get().checkpoint().clone();
        let export = model.get().call(py, move |net| match net {
            Net::Vae(vae) => vae.export(normalize.parse()?),
            Net::Denoiser(denoiser) => Ok(denoiser.model().export(&checkpoint)?),
        })?;
        Ok(Self { model, export: export.into() })
    }

    #[staticmethod]
    fn formulas() -> String {
        Vae::formulas().to_string()
    }

    fn leaves(&self) -> Vec<PyLeaf> {
        self.export.leaves.iter().cloned().map(PyLeaf).collect()
    }

    fn description(&self) -> String {
        self.export.description.to_string()
    }

    fn files(&self) -> BTreeMap<String, String> {
        self.export.files.clone()
    }

    fn scales(&self, normalize: String, py: Python) -> PyResult<String> {
        let scales = move |net: &Net| net.vae()?.export_scales(normalize.parse()?);
        Ok(self.model.get().call(py, scales)?.to_string())
    }

    fn encoder(&self, sizes: [usize; 3]) -> PyResult<String> {
        self.record(|net| Ok(net.vae()?.model().export_encoder(picture(sizes))?))
    }

    fn decoder(&self, sizes: [usize; 3]) -> PyResult<String> {
        self.record(|net| Ok(net.vae()?.model().export_decoder(picture(sizes))?))
    }

    fn denoiser(&self, sizes: [usize; 3]) -> PyResult<String> {
        self.record(|net| Ok(net.denoiser()?.model().export_pass(picture(sizes))?))
    }

    fn save(
        &self,
        weights: Vec<PyLeaf>,
        destination: String,
        writing: Writing,
        py: Python,
    ) -> PyResult<()> {
        let export = self.export.clone();
        self.model
            .get()
            .call(py, move |_| Ok(export.save(inner(weights), &destination, writing.options()?)?))
    }

    /// The VAE with these `weights`, whose graphs `runner` runs.
    fn on_backend(
        &self,
        runner: Py<PyAny>,
        weights: Vec<PyLeaf>,
        batch_size: NonZero<usize>,
        precision: String,
    ) -> PyResult<Model> {
        let model = self.model.get();
        let backend = Box::new(Jax { runner, export: self.export.clone() });
        let about = ForeignBackend { batch_size, precision };
        let vae = model.net().vae().and_then(|vae| vae.on_backend(backend, about, &inner(weights)));
        Ok(model.with_net(Net::Vae(vae.map_err(model_exception)?)))
    }
}

/// A back end whose tensors are Python's objects. `runner` is a `splashdown.jax._backend.Runner`.
struct Jax {
    runner: Py<PyAny>,
    export: Arc<Export>,
}

impl Jax {
    fn ask<T>(&self, work: impl FnOnce(&Bound<PyAny>) -> PyResult<T>) -> kernels::Result<T> {
        let failed = |error: PyErr| kernels::Error::Device(format!("JAX failed: {error}"));
        let answer = Python::try_attach(|py| work(self.runner.bind(py)).map_err(failed));
        answer.unwrap_or(Err(kernels::Error::Interrupted))
    }
}

impl Sealed for Jax {}

impl Backend for Jax {
    fn upload(&self, array: &Array) -> kernels::Result<Tensor> {
        self.ask(|runner| {
            let bytes = PyByteArray::new(runner.py(), bytemuck::cast_slice(array.values()));
            let uploaded = runner.call_method1("upload", (array.shape().dims(), bytes))?;
            Ok(Tensor::new(array.shape(), uploaded.unbind()))
        })
    }

    fn download(&self, tensor: &Tensor) -> kernels::Result<Array> {
        let stored: &Py<PyAny> = tensor.storage()?;
        let bytes: Bytes =
            self.ask(|runner| runner.call_method1("download", (stored,))?.extract())?;
        Array::new(tensor.shape(), bytemuck::pod_collect_to_vec(bytes.as_ref()))
    }

    /// Only compiling a graph would show whether it fits into the device's memory.
    fn check(&self, _: &Graph) -> kernels::Result<()> {
        Ok(())
    }

    fn run(&self, graph: &Graph, inputs: Vec<Tensor>) -> kernels::Result<Vec<Tensor>> {
        let program = self.export.program(graph).to_string();
        let stored = inputs.iter().map(Tensor::storage::<Py<PyAny>>);
        let stored = stored.collect::<kernels::Result<Vec<_>>>()?;
        let outputs: Vec<Py<PyAny>> =
            self.ask(|runner| runner.call_method1("run", (program, stored))?.extract())?;
        let nodes = graph.nodes();
        let shapes = graph.outputs().into_iter().map(|id| nodes[id].shape);
        Ok(shapes.zip(outputs).map(|(shape, output)| Tensor::new(shape, output)).collect())
    }

    fn profile(&self) -> Option<String> {
        None
    }
}
