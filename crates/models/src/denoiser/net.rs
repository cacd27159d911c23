//! Either UNet as a graph, with the inputs that it takes.

use splashdown_kernels::{Array, Graph, Shape};

use crate::{
    Error, Result,
    ddpm::Ddpm,
    error::require,
    layers::Scope,
    runtime::check_shape,
    unet::{self, Unet},
};

pub enum Net {
    Unet(Unet),
    Ddpm(Ddpm),
}

impl Net {
    pub fn channels(&self) -> usize {
        match self {
            Self::Unet(unet) => unet.sizes.channels,
            Self::Ddpm(ddpm) => ddpm.channels,
        }
    }

    pub fn classes(&self) -> usize {
        if let Self::Unet(unet) = self { unet.sizes.classes } else { 0 }
    }

    pub fn check(&self, shape: Shape) -> Result<()> {
        let unit = if let Self::Ddpm(ddpm) = self { ddpm.scale() } else { unet::SCALE };
        check_shape("pictures", shape, self.channels(), unit)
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
        let (at, x) = (Scope::root(&graph), graph.input(shape));
        let vectors = |width| graph.input([shape.pictures, width, 1, 1]);
        graph.output(match self {
            Self::Unet(unet) => {
                unet.forward(&at, [x, vectors(unet.sizes.time_width), vectors(unet.sizes.classes)])
            }
            Self::Ddpm(ddpm) => ddpm.forward(&at, x, vectors(ddpm.time_features.width)),
        });
        graph
    }

    /// The features of the times and, if the model has classes, the labels as one-hot vectors.
    pub fn conditions(&self, times: &[f32], labels: &[usize]) -> Result<Vec<Array>> {
        let features = match self {
            Self::Unet(unet) => unet.time_features(),
            Self::Ddpm(ddpm) => ddpm.time_features,
        };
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

/// A value for each of `count` pictures, from that many or from one.
pub fn one_each<T: Copy>(what: &str, values: &[T], count: usize) -> Result<Vec<T>> {
    require!(
        [1, count].contains(&values.len()),
        "there are {} {what} for {count} pictures",
        values.len()
    );
    Ok(values.iter().copied().cycle().take(count).collect())
}
