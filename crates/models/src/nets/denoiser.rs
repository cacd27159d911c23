//! What a denoiser's network provides, and the graph and the inputs that are built from that.

use splashdown_kernels::{Array, Graph, Shape, Value, Weight};

use super::layers::{Scope, TimeFeatures};
use crate::{Error, Result, error::require, runtime::check_shape};

/// A network that predicts something about noisy pictures from their time and perhaps their class.
pub trait DenoiserNet: Send + Sync {
    fn channels(&self) -> usize;

    /// The channels of a prediction. A model for inpainting, for instance, takes more than it gives.
    fn outputs(&self) -> usize {
        self.channels()
    }

    /// The rows of the class embedding, the null class among them. It is 0 if there is none.
    fn classes(&self) -> usize;

    /// What a picture's height and width must be multiples of.
    fn scale(&self) -> usize;

    fn time_features(&self) -> TimeFeatures;

    /// `time` holds the time's features. `class` is one-hot, and is there if the model has classes.
    fn forward<'g>(
        &self,
        at: &Scope<'g>,
        x: Value<'g>,
        time: Value<'g>,
        class: Option<Value<'g>>,
    ) -> Value<'g>;
}

impl dyn DenoiserNet {
    pub fn check(&self, shape: Shape) -> Result<()> {
        check_shape("pictures", shape, self.channels(), self.scale())
    }

    /// The weights that the model uses, found by building its graph for the smallest picture.
    pub fn weights(&self) -> Vec<Weight> {
        self.stored_graph([1, self.channels(), self.scale(), self.scale()].into()).weights()
    }

    pub fn check_labels(&self, labels: &[usize]) -> Result<()> {
        let classes = self.classes();
        require!(
            labels.is_empty() || classes > 0,
            "the model is unconditional, and takes no class"
        );
        match labels.iter().find(|&&label| label >= classes) {
            Some(label) => Err(Error::Input(format!(
                "there is no class {label}: the model has 0 to {}",
                classes - 1
            ))),
            None => Ok(()),
        }
    }

    /// One pass, whose inputs are the pictures and then their [`conditions`](Self::conditions).
    pub fn graph(&self, shape: Shape) -> Graph {
        let graph = Graph::new();
        self.record(&Scope::root(&graph).folding(), shape);
        graph
    }

    /// As [`graph`](Self::graph), with no weights but the stored ones.
    pub fn stored_graph(&self, shape: Shape) -> Graph {
        let graph = Graph::new();
        self.record(&Scope::root(&graph), shape);
        graph
    }

    fn record(&self, at: &Scope, shape: Shape) {
        let graph = at.graph;
        let x = graph.input(shape);
        let vectors = |width| graph.input([shape.pictures, width, 1, 1]);
        let time = vectors(self.time_features().width);
        let class = (self.classes() > 0).then(|| vectors(self.classes()));
        graph.output(self.forward(at, x, time, class));
    }

    /// The features of the times and, if the model has classes, the labels as one-hot vectors.
    pub fn conditions(&self, times: &[f32], labels: &[usize]) -> Result<Vec<Array>> {
        let features = self.time_features();
        let vectors = |width, values| Array::new([times.len(), width, 1, 1], values);
        let mut conditions = vec![vectors(
            features.width,
            times.iter().flat_map(|&time| features.of(time)).collect(),
        )?];
        if let classes @ 1.. = self.classes() {
            let one_hot = |&label: &usize| (0..classes).map(move |class| f32::from(class == label));
            conditions.push(vectors(classes, labels.iter().flat_map(one_hot).collect())?);
        }
        Ok(conditions)
    }
}

/// Broadcasts `values`, which has one element or `count`, to `count` elements.
pub fn broadcast<T: Copy>(what: &str, values: &[T], count: usize) -> Result<Vec<T>> {
    require!(
        [1, count].contains(&values.len()),
        "there are {} {what} for {count} pictures",
        values.len()
    );
    Ok(values.iter().copied().cycle().take(count).collect())
}
