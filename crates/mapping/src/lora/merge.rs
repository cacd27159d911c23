//! A weight plus the product of its factors, as a view.

use splashdown_array::{DType, Grid, LazyArray, Region, contiguous_strides};
use splashdown_base::{Error, Result};
use splashdown_kernels::RightFactor;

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
    let starts = (0..product.left.shape[0]).step_by(product.span);
    let parts: Vec<_> = starts.map(|start| WhileRead::new(product.elements_from(start))).collect();
    let stored = array.dtype;
    let sum = array.map_blocks(DType::F32, move |block, out| {
        let out = bytemuck::cast_slice_mut(out);
        stored.decode_f32(block.bytes, out);
        product.add(&parts, block.region, out)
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
    /// The factors are loaded in parts of this many consecutive batch entries.
    span: usize,
    /// For each axis of the weight, its stride in the batch, the rows and the columns. Two of the
    /// three are zero.
    strides: Vec<[usize; 3]>,
}

/// One part of the factors of a [`Product`] in memory.
struct Loaded {
    left: Vec<f32>,
    /// One for each group of batch entries that share it. With a rank of zero there is none.
    right: Vec<RightFactor>,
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
        product.scale = factors.scale as f32;
        if factors.sums_over_heads && shape.len() >= 3 {
            product.shared = shape[shape.len() - 3].max(1);
        }
        product.span = product.choose_span();
        Ok(product)
    }

    /// Each thread reads another weight, so the factors of a whole stack of layers would add up to
    /// more memory than the weights take. But each part decodes a compressed factor from its start,
    /// so there must be few.
    fn choose_span(&self) -> usize {
        const PART_ELEMENTS: usize = 1 << 19;
        const MAX_PARTS: usize = 32;
        let count = self.left.shape[0].max(1);
        // Unless the batch is the weight's outermost axis, each block of it needs every part.
        if self.strides[0][0] == 0 {
            return count.next_multiple_of(self.shared);
        }
        let each = (self.left.region().len() + self.right.region().len()) / count;
        let fitting = PART_ELEMENTS / each.max(1);
        fitting.max(count.div_ceil(MAX_PARTS)).min(count).next_multiple_of(self.shared)
    }

    /// The number of batch entries in the part that begins with the entry `start`.
    fn entries_from(&self, start: usize) -> usize {
        self.span.min(self.left.shape[0] - start)
    }

    /// The number of the weight's elements that this part is added to.
    fn elements_from(&self, start: usize) -> usize {
        self.entries_from(start) * self.left.shape[1] * self.right.shape[2]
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
            span: 1,
            strides,
        })
    }

    fn load(&self, start: usize) -> Result<Loaded> {
        let read = |factor: &LazyArray| {
            let mut region = factor.region();
            region.start[0] = start;
            region.shape[0] = self.entries_from(start);
            factor.slice(&region)?.read_f32()
        };
        let columns = self.right.shape[2];
        let size = (self.right.shape[1] * columns).max(1);
        let pack = |group: &mut [f32]| {
            let (sum, others) = group.split_at_mut(size);
            for other in others.chunks(size) {
                sum.iter_mut().zip(other).for_each(|(sum, term)| *sum += term);
            }
            RightFactor::new(sum, columns).map_err(|error| Error::invalid(error.to_string()))
        };
        let right: Result<_> =
            read(&self.right)?.chunks_mut(self.shared * size).map(pack).collect();
        Ok(Loaded { left: read(&self.left)?, right: right? })
    }

    /// Adds the product's elements in `region` to `out`, as matrices of neighbouring rows and columns.
    fn add(&self, parts: &[WhileRead<Loaded>], region: &Region, out: &mut [f32]) -> Result<()> {
        let (rows, rank) = (self.left.shape[1], self.left.shape[2]);
        let out_strides = contiguous_strides(&region.shape, 1);
        let mut cell = vec![1; region.shape.len()];
        let mut width = 1;
        for axis in (0..cell.len()).rev() {
            if self.strides[axis][2] != width {
                break;
            }
            cell[axis] = region.shape[axis];
            width *= cell[axis];
        }
        let row_axis = self.strides.iter().position(|it| it[1] == 1).expect("a matrix has rows");
        cell[row_axis] = region.shape[row_axis];
        let matrices = Grid { bounds: region.clone(), cell };
        for matrix in (0..matrices.len()).map(|index| matrices.full_cell(index)) {
            let [batch, row, column] = [0, 1, 2].map(|role| {
                matrix.start.iter().zip(&self.strides).map(|(at, it)| at * it[role]).sum::<usize>()
            });
            let within = batch % self.span;
            let add = |Loaded { left, right }: &Loaded| {
                let Some(right) = right.get(within / self.shared) else { return };
                right.add_product(
                    &left[(within * rows + row) * rank..][..matrix.shape[row_axis] * rank],
                    column..column + width,
                    self.scale,
                    &mut out[matrix.span_in(region)],
                    out_strides[row_axis],
                );
            };
            parts[batch / self.span].with(matrix.len(), || self.load(batch - within), add)?;
        }
        Ok(())
    }
}
