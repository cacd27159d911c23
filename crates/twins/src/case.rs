//! Seeded inputs and weights, and the comparison with a twin.

use std::{collections::HashMap, sync::Arc};

use splashdown_kernels::{
    Array, Backend, Conv, Graph, Result, Shape, Value, Weight, Weights, Window,
};

use crate::twin::Twin;

/// A graph under construction, with the numbers for its inputs and weights.
pub struct Case<'g> {
    pub graph: &'g Graph,
    pub rng: fastrand::Rng,
    pub inputs: Vec<Array>,
    pub weights: HashMap<String, Arc<Vec<f32>>>,
}

/// A value of the graph, and what it should come to.
pub type Pair<'g> = (Value<'g>, Twin);

/// Makes each variant of a back end that is to be tested, with a name for it.
pub type Backends = fn(Arc<dyn Weights>) -> Vec<(String, Box<dyn Backend>)>;

impl<'g> Case<'g> {
    pub fn new(graph: &'g Graph, seed: u64) -> Self {
        Self {
            graph,
            rng: fastrand::Rng::with_seed(seed),
            inputs: Vec::new(),
            weights: HashMap::new(),
        }
    }

    fn numbers(&mut self, count: usize, scale: f32) -> Vec<f32> {
        (0..count).map(|_| (self.rng.f32() * 2.0 - 1.0) * scale).collect()
    }

    pub fn input(&mut self, shape: impl Into<Shape>) -> Pair<'g> {
        self.input_with(shape, |x| x)
    }

    /// An input of `change` applied to numbers between -2 and 2.
    pub fn input_with(&mut self, shape: impl Into<Shape>, change: impl Fn(f32) -> f32) -> Pair<'g> {
        let shape = shape.into();
        let values = self.numbers(shape.dims().iter().product(), 2.0).into_iter().map(change);
        let array = Array::new(shape, values.collect()).unwrap();
        let twin = Twin::of(&array);
        self.inputs.push(array);
        (self.graph.input(shape), twin)
    }

    pub fn weight(&mut self, shape: &[usize]) -> (Weight, Vec<f64>) {
        let weight = self.graph.weight(format!("w{}", self.weights.len()), shape);
        let fan_in = weight.size() / shape[shape.len() - 1];
        let values = self.numbers(weight.size(), (3.0 / fan_in as f32).sqrt());
        let doubles = values.iter().map(|&value| value.into()).collect();
        self.weights.insert(weight.name.clone(), Arc::new(values));
        (weight, doubles)
    }

    /// `time` is the number of frames and their stride.
    pub fn conv(
        &mut self,
        x: &Pair<'g>,
        window: Window,
        time: Option<(usize, usize)>,
        out: usize,
    ) -> Pair<'g> {
        let side = if window == Window::Point { 1 } else { 3 };
        let kernel = self.weight(&[time.map_or(1, |_| 3), side, side, x.1.shape.channels, out]);
        let bias = self.weight(&[out]);
        let mut conv = Conv::new(window, kernel.0).bias(bias.0);
        if let Some((frames, stride)) = time {
            conv = conv.causal(frames, stride);
        }
        (x.0.conv(conv), x.1.conv(window, time, &kernel.1, &bias.1))
    }

    pub fn group_norm(&mut self, x: &Pair<'g>, groups: usize, epsilon: f32) -> Pair<'g> {
        let [scale, bias] = [(); 2].map(|()| self.weight(&[x.1.shape.channels]));
        let twin = x.1.group_norm(groups, epsilon.into(), &scale.1, &bias.1);
        (x.0.group_norm(groups, epsilon, scale.0, bias.0), twin)
    }

    pub fn source(&self) -> Arc<dyn Weights> {
        Arc::new(self.weights.clone())
    }

    pub fn run_on(&self, backend: &dyn Backend) -> Result<Array> {
        let inputs = self.inputs.iter().map(|input| backend.upload(input));
        backend.download(&backend.run(self.graph, inputs.collect::<Result<_>>()?)?[0])
    }

    /// Makes `result` the output, and holds it to its twin within `tolerance` of the largest value.
    pub fn check(&self, backends: Backends, result: &Pair, tolerance: f64, what: &str) {
        self.graph.output(result.0);
        let largest = result.1.values.iter().fold(0.0, |largest, value| value.abs().max(largest));
        for (name, backend) in backends(self.source()) {
            // The second run gets used buffers, and so shows any reliance on fresh ones being zero.
            for found in [(); 2].map(|()| self.run_on(&*backend).unwrap()) {
                assert_eq!(found.shape(), result.1.shape, "{what}");
                for (index, (&found, wanted)) in
                    found.values().iter().zip(&result.1.values).enumerate()
                {
                    let error = (f64::from(found) - wanted).abs();
                    assert!(
                        error <= tolerance * largest,
                        "{what} on {name}: {found} at {index}, not {wanted}"
                    );
                }
            }
        }
    }
}
