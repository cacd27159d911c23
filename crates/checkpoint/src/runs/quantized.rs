//! Finding quantized weights, whose mean is not the mean of what is stored.
//!
//! A quantized weight is its stored values times a scale. Nothing in a checkpoint says which scale
//! goes with which axis, or whether it multiplies or divides, so we cannot multiply it out. Its mean
//! is still known if the sources share the values, as a frozen base under a LoRA does.

use std::collections::HashMap;

use splashdown_array::LazyArray;
use splashdown_base::options::EXCLUDE;

use crate::{DType, Error, Kind, Leaf, Result};

/// What libraries put in the name of a scale: AQT, qwix, GPTQ and others, and bitsandbytes.
const SCALE_WORDS: [&str; 3] = ["scale", "absmax", "scb"];
/// What they put in the name of the values.
const WEIGHT_WORDS: [&str; 6] = ["weight", "kernel", "embed", "qvalue", "qzeros", "zero_point"];

fn has_word(key: &str, words: &[&str]) -> bool {
    let key = key.to_ascii_lowercase();
    words.iter().any(|word| key.contains(word))
}

/// The leaves of a checkpoint that are named as scales are.
#[derive(Default)]
pub(super) struct Scales<'a> {
    /// By the name of the branch that holds them.
    by_branch: HashMap<String, Vec<&'a Leaf>>,
    /// Those in a tree of their own, such as `scales.dense.kernel`, by their name in it.
    by_weight: HashMap<String, Vec<&'a Leaf>>,
}

impl<'a> Scales<'a> {
    pub fn new(leaves: &'a [Leaf]) -> Scales<'a> {
        let mut scales = Scales::default();
        for leaf in leaves.iter().filter(|leaf| leaf.kind().has_data()) {
            let keys: Vec<&str> = leaf.name().split('.').collect();
            if let Some(at) = keys.iter().position(|key| has_word(key, &SCALE_WORDS)) {
                scales.by_branch.entry(keys[..at].join(".")).or_default().push(leaf);
                scales.by_weight.entry(keys[at + 1..].join(".")).or_default().push(leaf);
            }
        }
        scales
    }

    /// The scales that may go with `leaf`.
    pub fn of(&self, leaf: &Leaf) -> Vec<&'a Leaf> {
        let name = leaf.name();
        let branch = name.rsplit_once('.').map_or("", |(branch, _)| branch);
        let beside = [branch, name].into_iter().filter_map(|branch| self.by_branch.get(branch));
        let endings = name.match_indices('.').map(|(at, _)| &name[at + 1..]);
        let apart = endings.filter_map(|ending| self.by_weight.get(ending));
        beside.chain(apart).flatten().copied().collect()
    }

    /// Whether `leaf` holds the values of a quantized weight, and is no count, mask or key.
    pub fn is_quantized(&self, leaf: &Leaf) -> bool {
        let Some((dtype, shape)) = leaf.dtype().zip(leaf.shape()) else { return false };
        let is_wide_number = dtype.size() > 1 && (dtype.is_float() || dtype.is_complex());
        if *leaf.kind() != Kind::Array || shape.is_empty() || dtype == DType::Bool || is_wide_number
        {
            return false;
        }
        let has_scale = !self.of(leaf).is_empty();
        let is_weight = has_word(leaf.name().rsplit('.').next().unwrap_or_default(), &WEIGHT_WORDS);
        match dtype {
            _ if dtype.is_float() => has_scale,
            DType::U8 => has_scale || is_weight,
            _ if dtype.size() == 1 => has_scale || is_weight || shape.len() > 1,
            // Several values may be packed into one.
            _ => is_weight && (has_scale || shape.len() > 1),
        }
    }
}

/// The array that all `copies` of the leaf `name` hold. Reading it fails where they differ.
pub(super) fn shared(name: &str, copies: Vec<LazyArray>) -> Result<LazyArray> {
    let cause = "it is quantized and differs between the sources, so its mean cannot be worked out";
    let refusal = Error::invalid(cause)
        .hint(format!(
            "average the weights before they are quantized, or leave it out with {EXCLUDE}"
        ))
        .in_leaf(name);
    let dtype = copies[0].dtype;
    if copies.iter().any(|copy| copy.dtype != dtype) {
        return Err(refusal);
    }
    LazyArray::zip(copies, dtype, move |_, copies, out| {
        out.copy_from_slice(copies[0]);
        if copies.iter().all(|copy| *copy == copies[0]) { Ok(()) } else { Err(refusal.clone()) }
    })
}
