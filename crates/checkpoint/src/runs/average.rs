//! The weighted mean of several checkpoints, as a lazy checkpoint.

use std::{
    collections::{HashMap, HashSet},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use splashdown_array::LazyArray;
use splashdown_base::options::{EXCLUDE, LAST, STEP, STEPS};
use splashdown_base::text::Mismatches;
use splashdown_storage::Location;

use super::quantized::{self, Scales};
use super::{Steps, identified, is_fractional};
use crate::{Checkpoint, DType, Error, Leaf, OpenOptions, Reader, Result, sha256};

/// Which checkpoints to average, and with what weights.
#[derive(Clone, Debug)]
pub struct Average {
    pub(crate) sources: Vec<String>,
    steps: Option<Steps>,
    weights: Weights,
}

/// How much each source counts. The weighted sum is divided by the sum of the weights.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Weights {
    /// All count the same.
    #[default]
    Equal,
    /// One weight for each source. Steps are in ascending order.
    Given(Vec<f64>),
    /// Each source counts this many times as much as the one after it.
    Decay(f64),
}

impl Average {
    /// The mean of the checkpoints at `sources`, which are paths or URLs.
    pub fn new(sources: impl IntoIterator<Item = impl Into<String>>) -> Average {
        let sources = sources.into_iter().map(Into::into).collect();
        Average { sources, steps: None, weights: Weights::Equal }
    }

    /// Takes the only source for a run, and averages these steps of it.
    pub fn steps(self, steps: impl Into<Option<Steps>>) -> Average {
        Average { steps: steps.into(), ..self }
    }

    /// How much each source counts.
    pub fn weights(self, weights: Weights) -> Average {
        Average { weights, ..self }
    }

    /// Opens the sources, and fails unless they are sound and have the same leaves.
    pub(crate) fn open(&self, options: &OpenOptions) -> Result<Sources> {
        if options.salvage {
            return Err(Error::invalid(
                "an average needs all of each source, so it cannot salvage",
            ));
        }
        let mut warnings = Vec::new();
        let checkpoints = match (&self.sources[..], &self.steps) {
            ([run], Some(steps)) => open_steps(run, steps, options, &mut warnings)?,
            (_, Some(_)) => {
                return Err(Error::invalid(
                    "steps are chosen from one run, not from several sources",
                ));
            }
            ([] | [_], None) => {
                let cause = format!(
                    "an average takes several checkpoints, or a run with {LAST} or {STEPS}"
                );
                return Err(Error::invalid(cause));
            }
            (sources, None) => open_all(sources, options)?,
        };
        let weights = self.weights.of(checkpoints.len())?;
        checkpoints.iter().try_for_each(Checkpoint::check)?;
        check_alike(&checkpoints)?;

        let (last, others) = checkpoints.split_last().expect("there is a source");
        for warning in others.iter().flat_map(|other| &other.info().warnings) {
            if !warnings.contains(warning) && !last.info().warnings.contains(warning) {
                warnings.push(warning.clone());
            }
        }
        let quantized = quantized_names(&checkpoints)?;
        let not_finite = last.leaves().iter().map(|_| Arc::default()).collect();
        Ok(Sources { checkpoints, weights, warnings, quantized, not_finite })
    }
}

impl Weights {
    fn of(&self, count: usize) -> Result<Vec<f64>> {
        let weights = match self {
            Weights::Equal => vec![1.0; count],
            Weights::Given(weights) if weights.len() == count => weights.clone(),
            Weights::Given(weights) => {
                let cause =
                    format!("there are {count} sources, but the weights number {}", weights.len());
                return Err(Error::invalid(cause));
            }
            Weights::Decay(decay) if *decay > 0.0 && *decay <= 1.0 => {
                (0..count).rev().map(|age| decay.powi(age as i32)).collect()
            }
            Weights::Decay(decay) => {
                return Err(Error::invalid(format!(
                    "a decay is above 0 and at most 1, not {decay}"
                )));
            }
        };
        let magnitude: f64 = weights.iter().map(|weight| weight.abs()).sum();
        // Weights that cancel leave a sum that is all rounding error.
        if !(1e-300..1e300).contains(&magnitude) || weights.iter().sum::<f64>() < 1e-9 * magnitude {
            return Err(Error::invalid("the weights must be finite, and add up to more than zero"));
        }
        Ok(weights)
    }
}

fn open_steps(
    run: &str,
    steps: &Steps,
    options: &OpenOptions,
    warnings: &mut Vec<String>,
) -> Result<Vec<Checkpoint>> {
    if options.step.is_some() {
        return Err(Error::invalid(format!(
            "{STEP} opens one step; {STEPS} chooses those to average"
        )));
    }
    let root = Location::parse(run)?;
    let (finished, unfinished): (Vec<_>, Vec<_>) =
        steps.find(&root)?.into_iter().partition(|it| it.is_finished);
    for save in unfinished {
        let cause = format!("the save of step {} never finished", save.step);
        if steps.names(save.step) || finished.is_empty() {
            return Err(Error::damaged(cause).in_file(&save.location));
        }
        warnings.push(format!("{cause}, so it is not in the average"));
    }
    if let Some(count) = steps.count().filter(|&count| count > finished.len()) {
        let cause =
            format!("{count} steps are wanted, but its finished ones number {}", finished.len());
        return Err(Error::invalid(cause).in_file(run));
    }
    let (last, others) = finished.split_last().expect("a step was found");
    // The last is opened through the run, so that what lies beside the steps goes with it.
    let last = match Checkpoint::open_with(run, &options.clone().step(last.step)) {
        Err(_) if splashdown_formats::is_in_flux(&last.location)? => {
            Err(Error::changed().in_file(&last.location))
        }
        opened => opened,
    };
    others.iter().map(|save| super::history::open_step(save, options)).chain([last]).collect()
}

/// Each option applies to the sources that have what it names, and one at least must.
fn open_all(sources: &[String], options: &OpenOptions) -> Result<Vec<Checkpoint>> {
    let opened = sources.iter().map(|source| Checkpoint::open_leniently(source, options));
    let (mut checkpoints, unmatched): (Vec<_>, Vec<_>) = opened.collect::<Result<_>>()?;
    let mut in_all = unmatched[0].clone();
    in_all.retain(|option| unmatched.iter().all(|others| others.contains(option)));
    let last = checkpoints.pop().expect("there is a source").require_matched(&in_all)?;
    checkpoints.push(last);
    Ok(checkpoints)
}

fn check_alike(checkpoints: &[Checkpoint]) -> Result<()> {
    let (last, others) = checkpoints.split_last().expect("there is a source");
    let describe = |leaf: &Leaf| match leaf.dtype().zip(leaf.shape()) {
        Some((dtype, shape)) => format!("{dtype} {shape:?}"),
        None => leaf.kind().name().to_owned(),
    };
    let form = |leaf: &Leaf| (is_fractional(leaf), leaf.dtype().map(DType::is_complex));
    let mut differences = Mismatches::default();
    for other in others {
        let place = label(other);
        let mut theirs: HashMap<_, _> = identified(other.leaves()).collect();
        for (identity, ours) in identified(last.leaves()) {
            let name = ours.name();
            match theirs.remove(&identity) {
                None => differences.missing.push(format!("{name} in {place}")),
                Some(leaf) if leaf.shape() == ours.shape() && form(leaf) == form(ours) => {}
                Some(leaf) => differences.misshapen.push(format!(
                    "{name} is {} in {place}, not {}",
                    describe(leaf),
                    describe(ours)
                )),
            }
        }
        let extra =
            identified(other.leaves()).filter(|(identity, _)| theirs.contains_key(identity));
        differences.extra.extend(extra.map(|((name, _), _)| format!("{name} in {place}")));
    }
    let cause =
        format!("the sources differ from the last, {}; {EXCLUDE} leaves a leaf out", label(last));
    differences.check(cause)
}

/// The names of the quantized leaves whose values the sources must share.
fn quantized_names(checkpoints: &[Checkpoint]) -> Result<HashSet<String>> {
    let mut names = HashSet::new();
    let mut has_same_scales = HashMap::new();
    for checkpoint in checkpoints {
        let scales = Scales::new(checkpoint.leaves());
        for leaf in checkpoint.leaves().iter().filter(|leaf| scales.is_quantized(leaf)) {
            // Floats that have the same scales in all sources are averaged as any others are.
            let mut can_be_averaged = is_fractional(leaf);
            for scale in scales.of(leaf) {
                if can_be_averaged && !has_same_scales.contains_key(scale.name()) {
                    has_same_scales.insert(scale.name(), is_same_in_all(scale, checkpoints)?);
                }
                can_be_averaged = can_be_averaged && has_same_scales[scale.name()];
            }
            names.extend((!can_be_averaged).then(|| leaf.name().to_owned()));
        }
    }
    Ok(names)
}

fn is_same_in_all(leaf: &Leaf, checkpoints: &[Checkpoint]) -> Result<bool> {
    let copies: Vec<_> = checkpoints.iter().filter_map(|it| it.get(leaf.name()).cloned()).collect();
    Ok(sha256(&copies, &Reader::new())?.windows(2).all(|pair| pair[0] == pair[1]))
}

/// A source's location, with the step if that is a run.
fn label(checkpoint: &Checkpoint) -> String {
    let info = checkpoint.info();
    match info.step {
        Some(step) => format!("{} (step {step})", info.location),
        None => info.location.clone(),
    }
}

/// The open sources of an average, which have the same leaves.
pub(crate) struct Sources {
    pub checkpoints: Vec<Checkpoint>,
    weights: Vec<f64>,
    pub warnings: Vec<String>,
    /// The names of the quantized leaves, which must be equal in all sources.
    quantized: HashSet<String>,
    /// For each leaf of the last source, the NaN and Inf that have been read from its mean.
    pub not_finite: Vec<Arc<AtomicU64>>,
}

impl Sources {
    pub fn last(&self) -> &Checkpoint {
        self.checkpoints.last().expect("there is a source")
    }

    /// The last source with the mean in each fractional leaf, rounded to the type that `dtype` gives.
    pub fn mean(&self, dtype: impl Fn(&Leaf) -> Option<DType>) -> Result<Checkpoint> {
        // Sources of weight zero are skipped, because zero times NaN would still be NaN.
        let weighted =
            self.checkpoints.iter().zip(&self.weights).filter(|(_, weight)| **weight != 0.0);
        let sources: Vec<(HashMap<_, _>, f64)> =
            weighted.map(|(it, &weight)| (identified(it.leaves()).collect(), weight)).collect();
        let mut leaves = Vec::new();
        for ((identity, leaf), not_finite) in identified(self.last().leaves()).zip(&self.not_finite)
        {
            let inputs = || -> Result<Vec<_>> {
                let input = |(leaves, weight): &(HashMap<_, &Leaf>, f64)| {
                    Ok((leaves[&identity].array()?.clone(), *weight))
                };
                sources.iter().map(input).collect()
            };
            leaves.push(match dtype(leaf).filter(|_| is_fractional(leaf)) {
                _ if self.quantized.contains(leaf.name()) => {
                    let copies = inputs()?.into_iter().map(|(array, _)| array).collect();
                    leaf.clone().with_array(quantized::shared(leaf.name(), copies)?)
                }
                None => leaf.clone(),
                Some(dtype) => {
                    let mean = LazyArray::mean(inputs()?, dtype, not_finite.clone());
                    leaf.clone().with_array(mean.map_err(|error| error.in_leaf(leaf.name()))?)
                }
            });
        }
        self.last().with_leaves(leaves)
    }

    /// Each source, with its share of the mean.
    pub fn shares(&self) -> Vec<(String, f64)> {
        let total: f64 = self.weights.iter().sum();
        self.checkpoints
            .iter()
            .zip(&self.weights)
            .map(|(it, weight)| (label(it), weight / total))
            .collect()
    }

    /// The leaves whose mean has had NaN or Inf so far.
    pub fn not_finite(&self) -> Vec<&str> {
        let counted = self.last().leaves().iter().zip(&self.not_finite);
        counted.filter(|(_, count)| count.load(Relaxed) > 0).map(|(leaf, _)| leaf.name()).collect()
    }
}
