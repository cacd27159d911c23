//! Weights in FP8 with a scale for each block, as DeepSeek and Qwen publish them.

use std::collections::HashMap;

use splashdown_array::{Block, DType, LazyArray};
use splashdown_base::{Error, Result};

use crate::rules::state::{State, TrackedLeaf};
use crate::rules::while_read::WhileRead;

/// The suffix that names a weight's scales. Despite `inv`, the weight is multiplied by them.
const SCALES: &str = "_scale_inv";

/// Multiplies each weight by its scales, which are for blocks of this many rows and columns.
pub(super) fn dequantise(state: &mut State, block: [usize; 2]) -> Result<()> {
    let scales = state.take(|name| name.ends_with(SCALES)).into_iter();
    let mut scales: HashMap<_, _> = scales.map(|it| (it.leaf.name().to_owned(), it)).collect();
    state.map(|mut weight| {
        let name = weight.leaf.name().to_owned();
        let Some(own) = scales.remove(&format!("{name}{SCALES}")) else {
            let is_fp8 = weight.dtype().is_some_and(|dtype| dtype.is_float() && dtype.size() == 1);
            let unscaled =
                || Error::invalid("it is in FP8, and its scales are missing").in_leaf(&name);
            return if is_fp8 { Err(unscaled()) } else { Ok(weight) };
        };
        let array =
            scaled(weight.leaf.array()?, own.leaf.array()?, block).map_err(|e| e.in_leaf(&name))?;
        weight.history.sources.extend(own.history.sources);
        Ok(TrackedLeaf {
            narrow: Some(DType::BF16),
            ..weight.viewed(array, "times its block scales".into())?
        })
    })?;
    // Scales without a weight stay, so that the check of all leaves names them.
    state.leaves.extend(scales.into_values());
    Ok(())
}

/// `weight` in `float32`, with each block of its rows and columns multiplied by its scale.
fn scaled(weight: &LazyArray, scales: &LazyArray, block: [usize; 2]) -> Result<LazyArray> {
    let counts: Vec<usize> =
        weight.shape.iter().zip(block).map(|(dim, size)| dim.div_ceil(size)).collect();
    if weight.shape.len() != 2 || *scales.shape != *counts {
        let (shape, found) = (&weight.shape, &scales.shape);
        return Err(Error::invalid(format!(
            "{shape:?} in blocks of {block:?} cannot have scales of {found:?}"
        )));
    }
    let scales = scales.clone();
    let loaded = WhileRead::new(weight.region().len());
    Ok(weight.to_f32().map_blocks(DType::F32, move |Block { region, bytes, .. }, out| {
        out.copy_from_slice(bytes);
        let rows = bytemuck::cast_slice_mut::<_, f32>(out).chunks_mut(region.shape[1]);
        loaded.with(
            region.len(),
            || scales.read_f32(),
            |scales| {
                for (row, values) in (region.start[0]..).zip(rows) {
                    let scales = &scales[row / block[0] * counts[1]..];
                    for (column, value) in (region.start[1]..).zip(values) {
                        *value *= scales[column / block[1]];
                    }
                }
            },
        )
    }))
}
