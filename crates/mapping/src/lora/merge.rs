//! A weight plus the product of its factors, as a view.

use splashdown_array::{Block, DType, Grid, LazyArray, Region, contiguous_strides};
use splashdown_base::{Error, Result};

use super::factors::{Factors, Layout};
use crate::rules::state::{State, TrackedLeaf};
use crate::rules::while_read::WhileRead;

/// `weight` with the product of `factors` added, held in `float32` until it is rounded at the end.
pub(super) fn merged(
    weight: TrackedLeaf,
    factors: &Factors,
    state: &mut State,
) -> Result<TrackedLeaf> {
    let dtype = weight.dtype().filter(|dtype| dtype.is_float() && (2..=4).contains(&dtype.size()));
    let dtype = dtype
        .ok_or_else(|| Error::unsupported("factors merge only into floats of 16 or 32 bits"))?;
    let weight =
        if weight.pending.is_empty() { weight } else { weight.rounded(DType::F32, state)? };
    let array = weight.leaf.array()?;
    let product = Product::of(factors, &array.shape)?;
    let loaded = WhileRead::new(array.region().len());
    let sum = array.to_f32().map_blocks(DType::F32, move |block, out| {
        out.copy_from_slice(block.bytes);
        let load = || product.load();
        loaded.with(block.region.len(), load, |it| {
            product.add(it, block, bytemuck::cast_slice_mut(out))
        })
    });
    let step = format!(
        "plus {} times the product of {} and {}",
        factors.scale,
        factors.a.name(),
        factors.b.name()
    );
    Ok(TrackedLeaf { narrow: Some(dtype), ..weight.viewed(sum, step)? })
}

/// A batch of matrix products, and where each element of the weight lies in it.
struct Product {
    /// `[batch, rows, rank]`.
    left: LazyArray,
    /// `[batch, rank, columns]`.
    right: LazyArray,
    scale: f32,
    /// The right factors are summed in groups of this many consecutive batch entries.
    shared: usize,
    /// For each axis of the weight, its stride in the batch, the rows and the columns. Two of the
    /// three are zero.
    strides: Vec<[usize; 3]>,
}

impl Product {
    fn of(factors: &Factors, shape: &[usize]) -> Result<Product> {
        let (a, b) = (factors.a.array()?, factors.b.array()?);
        let (left, right) = match factors.layout {
            Layout::Jax => (a.clone(), b.clone()),
            Layout::Torch => (b.clone(), a.clone()),
            Layout::TorchTransposed => (a.transpose(&[1, 0])?, b.transpose(&[1, 0])?),
        };
        // The batch is all axes before a factor's last two, or else MaxText's layers on axis 1.
        let leading: Vec<usize> = (0..left.shape.len().saturating_sub(2)).collect();
        let batches =
            [Some(leading), (left.shape.len() == 3).then(|| vec![1])].into_iter().flatten();
        let fits = batches.filter_map(|batch| Product::batched(&left, &right, shape, &batch));
        let Ok([mut product]) = <[Product; 1]>::try_from(fits.collect::<Vec<_>>()) else {
            let (a, b) = (&a.shape, &b.shape);
            return Err(Error::invalid(format!(
                "factors of {a:?} and {b:?} do not make {shape:?} in one way"
            )));
        };
        // openpi's formulas differ from the usual one in two places. Its feed-forward layers have
        // no scale, and its attention's output sums the second factor over the heads.
        if !["gating_einsum", ".linear"].iter().any(|end| factors.stem.ends_with(end)) {
            product.scale = factors.scale as f32;
        }
        if factors.stem.contains("attn_vec_einsum") && shape.len() >= 3 {
            product.shared = shape[shape.len() - 3].max(1);
        }
        Ok(product)
    }

    /// The product for a weight of `shape`, if it and both factors have their batch on `batch`.
    fn batched(
        left: &LazyArray,
        right: &LazyArray,
        shape: &[usize],
        batch: &[usize],
    ) -> Option<Product> {
        let others =
            |rank: usize| (0..rank).filter(|axis| !batch.contains(axis)).collect::<Vec<_>>();
        let lengths = |shape: &[usize], axes: &[usize]| -> Option<Vec<usize>> {
            axes.iter().map(|&axis| shape.get(axis).copied()).collect()
        };
        let counts = lengths(shape, batch)?;
        let as_batch = |factor: &LazyArray| {
            let matrix = others(factor.shape.len());
            let [rows, columns] = lengths(&factor.shape, &matrix)?[..] else { return None };
            (lengths(&factor.shape, batch)? == counts).then_some(())?;
            let ordered = factor.transpose(&[batch, &matrix].concat()).ok()?;
            ordered.reshape(&[counts.iter().product(), rows, columns]).ok()
        };
        let left = as_batch(left)?;
        let right = as_batch(right)?;
        let matrix = others(shape.len());
        // The weight may have separate axes for heads and head size, where the LoRA factors
        // have one.
        let count = |axes: &[usize]| axes.iter().map(|&axis| shape[axis]).product::<usize>();
        let mut splits = (1..matrix.len()).map(|at| matrix.split_at(at));
        let wanted = (left.shape[1], right.shape[2]);
        let (rows, columns) =
            splits.find(|(rows, columns)| (count(rows), count(columns)) == wanted)?;

        let mut strides = vec![[0; 3]; shape.len()];
        for (role, axes) in [batch, rows, columns].into_iter().enumerate() {
            for (&axis, stride) in axes.iter().zip(contiguous_strides(&lengths(shape, axes)?, 1)) {
                strides[axis][role] = stride;
            }
        }
        (left.shape[2] == right.shape[1]).then_some(Product {
            left,
            right,
            scale: 1.0,
            shared: 1,
            strides,
        })
    }

    fn load(&self) -> Result<[Vec<f32>; 2]> {
        let (left, mut right) = (self.left.read_f32()?, self.right.read_f32()?);
        let size = self.right.shape[1] * self.right.shape[2];
        if self.shared > 1 && size > 0 {
            for group in right.chunks_mut(self.shared * size) {
                let sum: Vec<f32> =
                    (0..size).map(|at| group[at..].iter().step_by(size).sum()).collect();
                group.chunks_mut(size).for_each(|matrix| matrix.copy_from_slice(&sum));
            }
        }
        Ok([left, right])
    }

    /// Adds the product's elements in the region of `block` to `out`, one last axis at a time.
    fn add(&self, [left, right]: &[Vec<f32>; 2], block: Block, out: &mut [f32]) {
        let (rows, rank, columns) = (self.left.shape[1], self.left.shape[2], self.right.shape[2]);
        let Region { shape, .. } = block.region;
        let width = shape[shape.len() - 1];
        let cell = [vec![1; shape.len() - 1], vec![width]].concat();
        let lines = Grid { bounds: block.region.clone(), cell };
        let mut sum = vec![0f32; width];
        for (line, out) in out.chunks_mut(width).enumerate() {
            let start = lines.full_cell(line).start;
            let at = |role: usize| {
                start.iter().zip(&self.strides).map(|(at, it)| at * it[role]).sum::<usize>()
            };
            let (batch, row, column) = (at(0), at(1), at(2));
            // The terms are summed first, as adding each to the much larger weight would round it.
            sum.fill(0.0);
            for (k, &x) in left[(batch * rows + row) * rank..][..rank].iter().enumerate() {
                let terms = &right[(batch * rank + k) * columns + column..][..width];
                sum.iter_mut().zip(terms).for_each(|(sum, y)| *sum += x * y);
            }
            out.iter_mut().zip(&sum).for_each(|(out, sum)| *out += self.scale * sum);
        }
    }
}
