//! One right factor that many rows are multiplied by, in the fastest form that the processor has.

use std::sync::Arc;

use rayon::prelude::*;

use super::{
    Units, bf16,
    matmul::{
        Left, Packing,
        balanced::{self, Scales},
        multiply,
    },
    memory::{Buffer, Pool},
    simd::{LANES, Line, Vector, floats},
};

pub enum Factor {
    Plain(Packing, Buffer),
    Balanced(Packing, Buffer, Scales),
    Bf16(bf16::Matrix),
}

impl Factor {
    /// Packs a matrix in C order, which has `depth` rows.
    pub fn new<V: Vector>(pool: &Arc<Pool>, plain: &[Line], depth: usize, units: Units) -> Self {
        if let Some(unit) = units.bf16 {
            return Self::Bf16(bf16::Matrix::pack::<V>(unit, pool, plain, depth));
        }
        let width = plain.len() / depth;
        let balances = units.has_adders && balanced::fits(depth, width * LANES);
        let scales = balances.then(|| Scales::of::<V>(floats(plain), depth, width * LANES));
        let packing = if balances {
            Packing::balanced(1, depth, width)
        } else {
            Packing::new::<V>(1, depth, width)
        };
        let mut packed = pool.take(packing.size());
        packing.cells(&mut packed).for_each(|cell| {
            let out = &mut cell.out[packing.head * packing.width..];
            for (depth, out) in cell.depths.clone().zip(out.chunks_mut(packing.width)) {
                out.copy_from_slice(&plain[depth * width..][cell.lines.clone()]);
            }
            if let Some(scales) = &scales {
                for (first, piece) in
                    cell.depths.clone().step_by(LANES).zip(out.chunks_mut(LANES * packing.width))
                {
                    scales.divide::<V>(first..first + LANES, &cell.lines, piece);
                }
                scales.finish::<V>(cell);
            }
        });
        match scales {
            Some(scales) => Self::Balanced(packing, packed, scales),
            None => Self::Plain(packing, packed),
        }
    }

    /// The working memory that a product of so many rows needs.
    pub fn scratch_lines(&self, rows: usize) -> usize {
        match self {
            Self::Plain(..) => 0,
            Self::Balanced(.., scales) => balanced::left_lines(rows, scales.depths.len()),
            Self::Bf16(matrix) => matrix.scratch_lines(),
        }
    }

    /// Writes the product of the `rows` in `left` with this to `out`, or adds it if `accumulate`.
    pub fn multiply<V: Vector>(
        &self,
        left: &[Line],
        rows: usize,
        scratch: &mut [Line],
        out: &mut [Line],
        accumulate: bool,
    ) {
        let (left, packing, packed) = match self {
            Self::Plain(packing, packed) => (Left::plain(left, rows), packing, packed),
            Self::Balanced(packing, packed, Scales { depths, .. }) => {
                balanced::balance_rows::<V>(left, depths, 1.0, packing.chunks(), scratch);
                (balanced::left(scratch, rows, depths.len()), packing, packed)
            }
            Self::Bf16(matrix) => {
                return matrix.multiply::<V>(left, rows, scratch, out, accumulate);
            }
        };
        multiply::<V>(left, packing.right(packed, 0, 0..packing.panels), out, accumulate);
    }
}
