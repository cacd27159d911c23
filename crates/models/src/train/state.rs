//! All that changes from step to step, and its form in a checkpoint.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Mutex},
};

use splashdown_base::parallel;
use splashdown_checkpoint::{Checkpoint, DType, Key, Leaf};
use splashdown_kernels::Weight;

use super::Recipe;
use crate::{Error, Result};

/// Adam's decay rates and epsilon are optax's defaults.
const BETAS: [f64; 2] = [0.9, 0.999];
const EPSILON: f32 = 1e-8;

/// Where each of a parameter's arrays lies: its item, and the keys before the weight's name.
const PLACES: [(&str, &str); 4] =
    [("params", ""), ("ema", ""), ("opt_state", "mu."), ("opt_state", "nu.")];

pub struct State {
    pub done: u64,
    parameters: Vec<Parameter>,
}

struct Parameter {
    weight: Weight,
    arrays: Arrays,
}

/// A weight's values, their average, and Adam's two moments.
type Arrays = [Arc<Vec<f32>>; 4];

impl State {
    pub fn new(
        weights: Vec<Weight>,
        values: impl Fn(usize, &Weight) -> Result<Arc<Vec<f32>>>,
    ) -> Result<Self> {
        let parameter = |(index, weight): (usize, Weight)| {
            let values = values(index, &weight)?;
            let zeros = Arc::new(vec![0.0; weight.size()]);
            Ok(Parameter { weight, arrays: [values.clone(), values, zeros.clone(), zeros] })
        };
        Ok(Self {
            done: 0,
            parameters: weights.into_iter().enumerate().map(parameter).collect::<Result<_>>()?,
        })
    }

    /// Reads a checkpoint that holds all of [`State::items`]. Also returns the seed.
    pub fn read(checkpoint: &Checkpoint, weights: Vec<Weight>) -> Result<(Self, u64)> {
        let misfit = |name: &str| {
            let location = &checkpoint.info().location;
            Error::Model(format!("{location}: {name} is not of the size that training gave it"))
        };
        let mut parameters = Vec::new();
        for weight in weights {
            let mut arrays = Arrays::default();
            for (array, (item, inside)) in arrays.iter_mut().zip(PLACES) {
                let leaf = checkpoint.leaf(&format!("{item}.{inside}{}.value", weight.name))?;
                if leaf.shape() != Some(&weight.shape) {
                    return Err(misfit(leaf.name()));
                }
                *array = Arc::new(leaf.read_f32()?);
            }
            parameters.push(Parameter { weight, arrays });
        }
        let [done, seed] = ["progress.step", "progress.seed"].map(|name| {
            let leaf = checkpoint.leaf(name)?;
            let bytes =
                (leaf.bytes() == 8).then(|| leaf.read_bytes()).ok_or_else(|| misfit(name))??;
            Ok::<_, Error>(u64::from_le_bytes(bytes.try_into().map_err(|_| misfit(name))?))
        });
        Ok((Self { done: done?, parameters }, seed?))
    }

    /// The state as the items of a step. The seed and the step's number are the whole random state,
    /// since each step draws from a stream of its own.
    pub fn items(&self, seed: u64) -> Result<Vec<(&'static str, Checkpoint)>> {
        let number = |name, dtype, shape: &[usize], bytes: &[u8]| {
            Leaf::from_bytes(Key::split(name), dtype, shape, bytes.to_vec())
        };
        let count = i32::try_from(self.done).unwrap_or(i32::MAX);
        let mut items = BTreeMap::from([
            ("opt_state", vec![number("count", DType::I32, &[], &count.to_le_bytes())?]),
            (
                "progress",
                vec![
                    number("seed", DType::U32, &[2], &seed.to_le_bytes())?,
                    number("step", DType::I64, &[], &self.done.to_le_bytes())?,
                ],
            ),
        ]);
        for Parameter { weight, arrays } in &self.parameters {
            for (array, (item, inside)) in arrays.iter().zip(PLACES) {
                let path = Key::split(&format!("{inside}{}.value", weight.name));
                items.entry(item).or_default().push(Leaf::from_f32(
                    path,
                    &weight.shape,
                    array.to_vec(),
                )?);
            }
        }
        items
            .into_iter()
            .map(|(name, leaves)| Ok((name, Checkpoint::from_leaves(leaves)?)))
            .collect()
    }

    pub fn bytes(&self) -> usize {
        let arrays = self.parameters.iter().flat_map(|parameter| &parameter.arrays);
        arrays.map(|array| size_of_val(&array[..])).sum()
    }

    pub fn values(&self) -> HashMap<String, Arc<Vec<f32>>> {
        self.by_name(|[values, ..]| values)
    }

    pub fn averages(&self) -> HashMap<String, Arc<Vec<f32>>> {
        self.by_name(|[_, averages, ..]| averages)
    }

    fn by_name(&self, pick: fn(&Arrays) -> &Arc<Vec<f32>>) -> HashMap<String, Arc<Vec<f32>>> {
        let entry = |parameter: &Parameter| {
            (parameter.weight.name.clone(), pick(&parameter.arrays).clone())
        };
        self.parameters.iter().map(entry).collect()
    }

    /// Takes one AdamW step with `gradients`, whose norm is `norm`, and updates the moving average.
    pub fn update(
        &mut self,
        recipe: &Recipe,
        gradients: &BTreeMap<String, Vec<f32>>,
        norm: f64,
        threads: usize,
    ) {
        let kept = recipe.ema_decay.min((1 + self.done) as f64 / (10 + self.done) as f64);
        let update = Update {
            debias: BETAS.map(|beta| (1.0 - beta.powf(self.done as f64 + 1.0)).recip() as f32),
            rate: recipe.rate(self.done) as f32,
            decay: recipe.weight_decay as f32,
            share: (1.0 - kept) as f32,
            clip: (recipe.clip_norm / norm).min(1.0) as f32,
        };
        let parameters: Vec<_> = self.parameters.iter_mut().map(Mutex::new).collect();
        parallel::map(&parameters, threads, |parameter| {
            let Parameter { weight, arrays } = &mut **parallel::lock(parameter);
            update.apply(
                &gradients[&weight.name],
                arrays.each_mut().map(|array| &mut Arc::make_mut(array)[..]),
            );
        });
        self.done += 1;
    }
}

/// The factors of one step, which are the same for every weight.
#[derive(Clone, Copy)]
struct Update {
    /// What makes up for each moment's having begun at zero.
    debias: [f32; 2],
    rate: f32,
    decay: f32,
    /// The new values' share in the average.
    share: f32,
    clip: f32,
}

impl Update {
    fn apply(self, gradient: &[f32], [values, averages, first, second]: [&mut [f32]; 4]) {
        let Self { debias, rate, decay, share, clip } = self;
        let shares = BETAS.map(|beta| (1.0 - beta) as f32);
        // Iterators need no checks of bounds, which would keep this from compiling to vector instructions.
        let (weights, moments) = (values.iter_mut().zip(averages), first.iter_mut().zip(second));
        for ((slope, (value, average)), (first, second)) in
            gradient.iter().zip(weights).zip(moments)
        {
            let clipped = slope * clip;
            *first = flush_to_zero(*first + shares[0] * (clipped - *first));
            *second = flush_to_zero(*second + shares[1] * (clipped * clipped - *second));
            let direction = *first * debias[0] / ((*second * debias[1]).sqrt() + EPSILON);
            *value -= rate * (direction + decay * *value);
            *average += share * (*value - *average);
        }
    }
}

/// Rounds a tiny moment to zero. Those of a weight that gets no gradient would otherwise dwindle to
/// subnormal numbers, on which arithmetic is slow.
fn flush_to_zero(moment: f32) -> f32 {
    if moment.abs() < 1e-30 { 0.0 } else { moment }
}
