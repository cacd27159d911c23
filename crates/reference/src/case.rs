//! Seeded inputs and weights, and the comparison with the reference.

use std::{collections::HashMap, sync::Arc};

use splashdown_kernels::{
    Array, Backend, Conv, Graph, Result, Shape, Value, Weight, Weights, Window,
};

use crate::tensor::{RefTensor, kernel_size};

/// A graph under construction, with the numbers for its inputs and weights.
pub struct Case<'g> {
    pub graph: &'g Graph,
    pub rng: fastrand::Rng,
    /// If it is set, every number that is drawn is a multiple of it.
    pub quantum: Option<f32>,
    pub inputs: Vec<Array>,
    pub weights: HashMap<String, Arc<Vec<f32>>>,
}

/// A value of the graph, and what it should come to.
pub type Pair<'g> = (Value<'g>, RefTensor);

/// Makes each variant of a back end that is to be tested, with a name for it.
pub type Backends = fn(Arc<dyn Weights>) -> Vec<(String, Box<dyn Backend>)>;

/// Declares a weight, named by its number.
pub fn next_weight(graph: &Graph, shape: &[usize]) -> Weight {
    graph.weight(format!("w{}", graph.weights().len()), shape)
}

impl<'g> Case<'g> {
    pub fn new(graph: &'g Graph, seed: u64) -> Self {
        Self {
            graph,
            rng: fastrand::Rng::with_seed(seed),
            quantum: None,
            inputs: Vec::new(),
            weights: HashMap::new(),
        }
    }

    fn numbers(&mut self, count: usize, scale: f32) -> Vec<f32> {
        let quantize = |x: f32| self.quantum.map_or(x, |quantum| (x / quantum).round() * quantum);
        (0..count).map(|_| quantize((self.rng.f32() * 2.0 - 1.0) * scale)).collect()
    }

    /// Numbers between -2 and 2.
    pub fn array(&mut self, shape: Shape) -> Array {
        Array::new(shape, self.numbers(shape.dims().iter().product(), 2.0)).unwrap()
    }

    pub fn input(&mut self, shape: impl Into<Shape>) -> Pair<'g> {
        self.input_with(shape, |x| x)
    }

    /// An input of `change` applied to an [`array`](Self::array).
    pub fn input_with(&mut self, shape: impl Into<Shape>, change: impl Fn(f32) -> f32) -> Pair<'g> {
        let shape = shape.into();
        let mut array = self.array(shape);
        array.values_mut().iter_mut().for_each(|value| *value = change(*value));
        let wanted = RefTensor::of(&array);
        self.inputs.push(array);
        (self.graph.input(shape), wanted)
    }

    pub fn weight(&mut self, shape: &[usize]) -> (Weight, Vec<f64>) {
        let weight = next_weight(self.graph, shape);
        let doubles = self.draw(&weight).iter().map(|&value| value.into()).collect();
        (weight, doubles)
    }

    fn draw(&mut self, weight: &Weight) -> Arc<Vec<f32>> {
        let fan_in = weight.size() / weight.shape[weight.shape.len() - 1];
        let values = Arc::new(self.numbers(weight.size(), (3.0 / fan_in as f32).sqrt()));
        self.weights.insert(weight.name.clone(), values.clone());
        values
    }

    /// Declares an output, and draws numbers for the weights that have none yet.
    pub fn finish(&mut self, output: Value<'g>) {
        self.graph.output(output);
        for weight in self.graph.weights() {
            if !self.weights.contains_key(&weight.name) {
                self.draw(&weight);
            }
        }
    }

    /// `time` is the number of frames and their stride.
    pub fn conv(
        &mut self,
        x: &Pair<'g>,
        window: Window,
        time: Option<(usize, usize)>,
        out: usize,
    ) -> Pair<'g> {
        let size = kernel_size(window);
        let kernel = self.weight(&[time.map_or(1, |_| 3), size, size, x.1.shape.channels, out]);
        let bias = self.weight(&[out]);
        let mut conv = Conv::new(window, kernel.0).bias(bias.0);
        if let Some((frames, stride)) = time {
            conv = conv.causal(frames, stride);
        }
        (x.0.conv(conv), x.1.conv(window, time, &kernel.1, &bias.1))
    }

    pub fn group_norm(&mut self, x: &Pair<'g>, groups: usize, epsilon: f32) -> Pair<'g> {
        let [scale, bias] = [(); 2].map(|()| self.weight(&[x.1.shape.channels]));
        let wanted = x.1.group_norm(groups, epsilon.into(), &scale.1, &bias.1);
        (x.0.group_norm(groups, epsilon, scale.0, bias.0), wanted)
    }

    pub fn rms_norm(&mut self, x: &Pair<'g>) -> Pair<'g> {
        let gamma = self.weight(&[x.1.shape.channels]);
        (x.0.rms_norm(gamma.0), x.1.rms_norm(&gamma.1))
    }

    pub fn source(&self) -> Arc<dyn Weights> {
        Arc::new(self.weights.clone())
    }

    pub fn run_on(&self, backend: &dyn Backend) -> Result<Array> {
        self.run_with(&self.inputs, backend)
    }

    fn run_with(&self, inputs: &[Array], backend: &dyn Backend) -> Result<Array> {
        let inputs = inputs.iter().map(|input| backend.upload(input));
        backend.download(&backend.run(self.graph, inputs.collect::<Result<_>>()?)?[0])
    }

    /// Makes `result` the output, and holds it to its reference within `tolerance` of the largest value.
    ///
    /// A run on NaN comes first. It must give nothing but NaN, and it leaves the back end's buffers
    /// full of it, which shows up any number that the real run reads and has not written.
    pub fn check(&self, backends: Backends, result: &Pair, tolerance: f64, what: &str) {
        self.graph.output(result.0);
        let largest = result.1.values.iter().fold(0.0, |largest, value| value.abs().max(largest));
        let mut poison = self.inputs.clone();
        poison.iter_mut().for_each(|input| input.values_mut().fill(f32::NAN));
        for (name, backend) in backends(self.source()) {
            let poisoned = self.run_with(&poison, &*backend).unwrap();
            assert!(poisoned.values().iter().all(|x| x.is_nan()), "{what} on {name}: NaN is lost");

            let found = self.run_on(&*backend).unwrap();
            assert_eq!(found.shape(), result.1.shape, "{what}");
            let pairs = found.values().iter().zip(&result.1.values);
            for (index, (&found, wanted)) in pairs.enumerate() {
                assert!(
                    (f64::from(found) - wanted).abs() <= tolerance * largest,
                    "{what} on {name}: {found} at {index}, not {wanted}"
                );
            }
        }
    }
}
