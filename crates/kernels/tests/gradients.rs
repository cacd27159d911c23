//! The backward kernels, against finite differences of the forward ones.

use std::{
    collections::HashMap,
    num::NonZero,
    sync::{Arc, Mutex},
};

use splashdown_kernels::{
    Activation, Array, Backend, Cpu, CpuOptions, Gradients, Graph, Isa, Padding, Result, Reuse,
    Value, Weights, Window,
};
use splashdown_reference::{Case, conv, norm};

/// Weights that a test can change under a back end's feet, as training does.
#[derive(Default)]
struct Shared(Mutex<HashMap<String, Arc<Vec<f32>>>>);

impl Weights for Shared {
    fn read(&self, name: &str) -> Result<Arc<Vec<f32>>> {
        self.0.lock().unwrap().read(name)
    }
}

struct Problem {
    graph: Graph,
    weights: Arc<Shared>,
    inputs: Vec<Array>,
    target: Array,
}

impl Problem {
    /// `build` is given pictures of this shape, and a vector of 5 for each.
    fn new(
        shape: [usize; 4],
        build: impl for<'g> Fn(&'g Graph, Value<'g>, Value<'g>) -> Value<'g>,
    ) -> Self {
        let graph = Graph::new();
        let mut case = Case::new(&graph, shape.iter().sum::<usize>() as u64);
        let [x, vectors] = [shape, [shape[0], 5, 1, 1]].map(|shape| case.input(shape).0);
        let output = build(&graph, x, vectors);
        case.finish(output);
        let target = case.array(output.shape());
        let Case { weights, inputs, .. } = case;
        Self { graph, weights: Arc::new(Shared(Mutex::new(weights))), inputs, target }
    }

    fn cpu(&self, isa: Isa, threads: usize) -> Cpu {
        let mut options = CpuOptions::default();
        (options.isa, options.threads, options.reuse) =
            (Some(isa), NonZero::new(threads), Reuse::Kernels);
        Cpu::new(self.weights.clone(), options).unwrap()
    }

    fn gradients(&self, cpu: &Cpu) -> Result<Gradients> {
        let inputs = self.inputs.iter().map(|input| cpu.upload(input).unwrap()).collect();
        cpu.gradients(&self.graph, inputs, cpu.upload(&self.target).unwrap())
    }

    /// By the forward pass alone.
    fn loss(&self) -> f64 {
        let cpu = self.cpu(Isa::available().pop().unwrap(), 1);
        let inputs = self.inputs.iter().map(|input| cpu.upload(input).unwrap()).collect();
        let found = cpu.download(&cpu.run(&self.graph, inputs).unwrap()[0]).unwrap();
        let errors = found.values().iter().zip(self.target.values()).map(|(a, b)| f64::from(a - b));
        errors.map(|error| error * error).sum::<f64>() / found.values().len() as f64
    }

    /// The loss's slope along a direction in one weight.
    fn slope(&self, name: &str, direction: &[f32]) -> f64 {
        // A longer step would cross too many of ReLU's kinks.
        const STEP: f32 = 1e-3;
        let values = self.weights.read(name).unwrap();
        let [after, before, _] = [STEP, -STEP, 0.0].map(|step| {
            let moved = values.iter().zip(direction).map(|(value, along)| value + step * along);
            self.weights.0.lock().unwrap().insert(name.into(), Arc::new(moved.collect()));
            self.loss()
        });
        (after - before) / f64::from(2.0 * STEP)
    }

    /// Each weight is moved along its gradient, which tests that gradient's length, and along a
    /// random direction, which tests where it points.
    fn check(&self, what: &str) {
        let dot =
            |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| f64::from(a * b)).sum::<f64>();
        let all: Vec<_> = Isa::available()
            .into_iter()
            .map(|isa| self.gradients(&self.cpu(isa, 2)).unwrap())
            .collect();
        let (loss, mut rng) = (self.loss(), fastrand::Rng::with_seed(0));
        assert!(all.iter().all(|found| (found.loss / loss - 1.0).abs() < 1e-5), "{what}");
        for weight in self.graph.weights() {
            let gradient = &all[0].weights[&weight.name];
            let random = (0..weight.size()).map(|_| rng.f32() - 0.5).collect();
            for direction in [gradient.clone(), random] {
                let length = dot(&direction, &direction).sqrt().max(1e-30) as f32;
                let direction: Vec<_> = direction.iter().map(|along| along / length).collect();
                let wanted = self.slope(&weight.name, &direction);
                let tolerance = 5e-3 * dot(gradient, gradient).sqrt() + 2e-5 * loss;
                for found in all.iter().map(|all| dot(&all.weights[&weight.name], &direction)) {
                    assert!(
                        (found - wanted).abs() < tolerance,
                        "{what}, {}: {found}, not {wanted}",
                        weight.name
                    );
                }
            }
        }
    }
}

#[test]
fn every_window_on_ragged_shapes() {
    let paddings = [Padding::After, Padding::Around];
    let windows = [
        [Window::Point, Window::Same],
        paddings.map(Window::Down),
        paddings.map(Window::Transposed),
    ];
    let mut rng = fastrand::Rng::with_seed(1);
    for window in windows.concat() {
        for side in [1, 3, 11] {
            let shape = [rng.usize(1..4), rng.usize(1..20), 2 * side, 2 * rng.usize(1..12)];
            let (middle, out) = (rng.usize(1..40), rng.usize(1..40));
            let problem = Problem::new(shape, |g, x, _| {
                conv(g, conv(g, x, Window::Point, middle), window, out)
            });
            problem.check(&format!("{window:?} on {shape:?}"));
        }
    }
}

#[test]
fn norms_and_activations() {
    for activation in [Activation::Silu, Activation::Gelu, Activation::Relu, Activation::Clamp] {
        let problem = Problem::new([2, 3, 19, 22], |g, x, _| {
            let h = conv(g, norm(g, x, 3).activate(activation), Window::Same, 20);
            let h = conv(g, norm(g, h, 4).activate(activation), Window::Same, 7);
            h.activate(activation)
        });
        problem.check(&format!("{activation:?}"));
    }
}

/// Residuals, vectors added to pictures, and joins both on and off a vector's boundary.
fn unet<'g>(g: &'g Graph, x: Value<'g>, vectors: Value<'g>) -> Value<'g> {
    let cond = conv(g, vectors.concat(conv(g, vectors, Window::Point, 3)), Window::Point, 9);
    let a =
        conv(g, x, Window::Same, 16) + conv(g, cond.activate(Activation::Silu), Window::Point, 16);
    let a = conv(g, norm(g, a, 4).activate(Activation::Silu), Window::Same, 16) + a;
    let b = conv(g, a, Window::Down(Padding::After), 12);
    let joined = a.concat(conv(g, b + b, Window::Transposed(Padding::After), 8));
    let h = conv(g, norm(g, joined, 2).activate(Activation::Silu), Window::Same, 6);
    (h + conv(g, joined, Window::Point, 6)).channels(1..4)
}

#[test]
fn a_small_unet() {
    Problem::new([3, 3, 8, 12], unet).check("unet");
}

#[test]
fn a_batch_in_groups_and_a_picture_in_parts() {
    let build = |shape| Problem::new(shape, |g, x, _| conv(g, norm(g, x, 1), Window::Same, 2));
    build([7, 2, 72, 80]).check("groups");
    build([1, 2, 200, 190]).check("parts");
}

#[test]
fn threads_change_no_bit() {
    let (problem, isa) = (Problem::new([9, 3, 64, 72], unet), Isa::available().pop().unwrap());
    let [one, five] = [1, 5].map(|threads| problem.gradients(&problem.cpu(isa, threads)).unwrap());
    assert_eq!(one, five);
}

#[test]
fn changed_weights_are_read_again() {
    let problem = Problem::new([1, 3, 8, 8], unet);
    let cpu = problem.cpu(Isa::Scalar, 1);
    let before = problem.gradients(&cpu).unwrap();
    for values in problem.weights.0.lock().unwrap().values_mut() {
        *values = Arc::new(values.iter().map(|value| value * 0.5).collect());
    }
    let after = problem.gradients(&cpu).unwrap();
    assert_ne!(after, before);
    assert_eq!(after, problem.gradients(&problem.cpu(Isa::Scalar, 1)).unwrap());
}

#[test]
fn attention_is_refused() {
    let problem = Problem::new([1, 3, 4, 4], |g, x, _| conv(g, x, Window::Point, 3).attend(x, x));
    let error = problem.gradients(&problem.cpu(Isa::Scalar, 1)).unwrap_err();
    assert!(error.to_string().contains("not implemented"));
}
