//! Convolutions, by one of two methods.
//!
//! On vector units, multiplications are the cost, and [`winograd`] saves most of them by
//! transforming every axis. On AMX they are cheap, and each transformed axis adds to the rounding
//! error of bfloat16, so [`direct`] transforms at most one. The choice depends on the layer's shapes
//! and the instruction set, and never on the batch or the threads, so those change no result.

mod blocks;
mod direct;
mod layer;
mod mix;
mod tiling;
mod winograd;

use std::{fmt, ops::Range};

use self::{
    blocks::{Done, Grid},
    direct::{Axis, Direct},
    tiling::Tiling,
    winograd::Factors,
};
pub use self::{
    layer::{Layer, Timing},
    winograd::{Backward, Rows, Winograd, add},
};
use super::{
    Machine, Units,
    simd::{LANES, Line, Vector},
    sink::Sink,
    source::Source,
};
use crate::Reuse;

/// How one convolution is computed.
#[derive(Clone, Copy, Debug)]
pub enum Method {
    Winograd(Winograd),
    Direct(Direct),
}

/// Methods with equal keys pack a kernel in the same way, and so can share it.
#[derive(PartialEq, Eq, Hash)]
pub enum KernelLayout {
    Winograd(Tiling, Timing, Factors),
    Direct(Axis, Timing),
}

impl Method {
    pub fn new(layer: Layer, units: Units) -> Self {
        // A dense layer has a single row for each picture, which would leave the strips empty.
        let is_dense = layer.output.area() == 1;
        // So few channels would fill half a run or panel with zeros. These are also a model's
        // first and last layers, whose rounding shows most in its result.
        let is_narrow = layer.input.channels.min(layer.output.channels) <= LANES;
        match units.bf16.filter(|_| !is_dense && !is_narrow) {
            Some(unit) if unit.has_tiles() => Self::Direct(Direct::new(layer, unit)),
            bf16 => Self::Winograd(Winograd::new(layer, Units { bf16, ..units })),
        }
    }

    pub fn layer(&self) -> &Layer {
        match self {
            Self::Winograd(method) => &method.layer,
            Self::Direct(method) => &method.layer,
        }
    }

    pub fn grid(&self) -> Grid {
        match self {
            Self::Winograd(method) => method.grid(),
            Self::Direct(method) => method.grid(),
        }
    }

    /// The floating-point operations in the matrix products for these rows of the output.
    pub fn flops(&self, rows: &Range<usize>) -> f64 {
        let for_a_tile = match self {
            Self::Winograd(method) => method.points(),
            Self::Direct(method) => method.taps(),
        };
        let layer = self.layer();
        let products = self.grid().tiles(layer, rows) * for_a_tile * layer.time_products();
        2.0 * products as f64 * (layer.input.channels * layer.output.channels) as f64
    }

    pub fn kernel_layout(&self) -> KernelLayout {
        match self {
            Self::Winograd(method) => {
                KernelLayout::Winograd(method.tiling, method.layer.time, method.factors)
            }
            Self::Direct(method) => KernelLayout::Direct(method.down, method.layer.time),
        }
    }

    /// Lines that the packed kernel takes.
    pub fn kernel_lines<V: Vector>(&self) -> usize {
        match self {
            Self::Winograd(method) => method.kernel_lines::<V>(),
            Self::Direct(method) => method.kernel_lines(),
        }
    }

    /// What is kept of the kernel, if a run is to keep this.
    ///
    /// A large kernel for a picture of a few tiles is not kept transformed. Streaming it from the weights
    /// takes under half as long again as reading it from memory, and a quarter of the room.
    pub fn reuse<V: Vector>(&self, asked: Reuse) -> Reuse {
        // That of 256 channels in tiles of four.
        const LARGE_BYTES: usize = 9 << 20;
        let Self::Winograd(method) = self else { return asked };
        let tiles = self.grid().tiles(&method.layer, &(0..method.layer.output.height));
        let is_large = self.kernel_lines::<V>() * size_of::<Line>() >= LARGE_BYTES;
        let streams = method.can_stream() && is_large && tiles <= 4;
        if asked == Reuse::Kernels && streams { Reuse::Weights } else { asked }
    }

    /// Packs a kernel of `(*window, in, out)` into its [lines](Self::kernel_lines).
    pub fn pack<V: Vector>(&self, kernel: &[f32], packed: &mut [Line]) {
        match self {
            Self::Winograd(method) => winograd::pack::<V>(method, kernel, packed),
            Self::Direct(method) => direct::pack::<V>(method, kernel, packed),
        }
    }

    /// Computes the sink's rows from a kernel that this method has packed.
    pub fn convolve<V: Vector>(
        &self,
        kernel: &[Line],
        source: &Source,
        sink: &Sink,
        machine: Machine,
    ) -> Done {
        match self {
            Self::Winograd(method) => {
                winograd::convolve::<V>(method, kernel, source, sink, machine)
            }
            Self::Direct(method) => direct::convolve::<V>(method, kernel, source, sink, machine),
        }
    }
}

/// The method's name in a profile.
impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Winograd(Winograd { tiling, factors, .. }) => match factors {
                Factors::Plain => write!(f, "{tiling:?}"),
                Factors::Balanced => write!(f, "balanced {tiling:?}"),
                Factors::Pairs(_) => write!(f, "bf16 {tiling:?}"),
            },
            Self::Direct(method) => write!(f, "bf16 {}", method.down),
        }?;
        self.layer().time.fmt(f)
    }
}
