//! What a convolution does along one axis of a picture, as sums of taps at fixed offsets.

use std::fmt;

use crate::{Padding, Window, cpu::conv::tiling::Tiling};

/// One product of a sum.
#[derive(Clone, Copy)]
pub struct Tap {
    /// Which input it meets, counted from the tile's first, or which of a Winograd tile's points.
    pub input: usize,
    /// Its weight, as a factor for each of the kernel's own taps.
    pub factors: [f32; 3],
}

/// How one axis is computed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Axis {
    window: Window,
    /// With Winograd tiles, the inputs are transformed first, and the sums afterwards.
    pub tiling: Option<Tiling>,
}

impl Axis {
    /// By the definition. A tile is one output, or two if the window doubles the picture.
    pub fn plain(window: Window) -> Self {
        Self { window, tiling: None }
    }

    /// In Winograd tiles of four outputs, if the window keeps the size. The tiles for upsampling
    /// would round half as badly again.
    pub fn tiled(window: Window) -> Self {
        Self { window, tiling: (window == Window::Same).then_some(Tiling::Four) }
    }

    /// The taps of each of a tile's sums. A sum is an output, or else a point of a Winograd tile.
    pub fn sums(self) -> Vec<Vec<Tap>> {
        if let Some(tiling) = self.tiling {
            let of_point = |input: usize| {
                let [a, b, c, ..] = tiling.scheme().kernel.entries[input];
                vec![Tap { input, factors: [a, b, c] }]
            };
            return (0..tiling.points()).map(of_point).collect();
        }
        let sums: &[&[(usize, [u8; 3])]] = match self.window {
            Window::Point => &[&[(0, [1, 0, 0])]],
            Window::Same | Window::Down(_) => &[&[(0, [1, 0, 0]), (1, [0, 1, 0]), (2, [0, 0, 1])]],
            // Two of the three taps meet copies of one pixel, so their weights are added.
            Window::Up => &[&[(0, [1, 0, 0]), (1, [0, 1, 1])], &[(1, [1, 1, 0]), (2, [0, 0, 1])]],
            Window::Transposed(Padding::After) => {
                &[&[(0, [1, 0, 0]), (1, [0, 0, 1])], &[(1, [0, 1, 0])]]
            }
            Window::Transposed(Padding::Around) => {
                &[&[(0, [0, 1, 0])], &[(0, [1, 0, 0]), (1, [0, 0, 1])]]
            }
        };
        let tap =
            |&(input, factors): &(usize, [u8; 3])| Tap { input, factors: factors.map(f32::from) };
        sums.iter().map(|taps| taps.iter().map(tap).collect()).collect()
    }

    /// The taps of all the sums together.
    pub fn taps(self) -> usize {
        let plain = match self.window {
            Window::Point => 1,
            Window::Same | Window::Down(_) | Window::Transposed(_) => 3,
            Window::Up => 4,
        };
        self.tiling.map_or(plain, Tiling::points)
    }

    pub fn outputs(self) -> usize {
        let doubles = matches!(self.window, Window::Up | Window::Transposed(_));
        self.tiling.map_or(if doubles { 2 } else { 1 }, Tiling::outputs)
    }

    /// Inputs that a tile reads.
    pub fn inputs(self) -> usize {
        let plain = match self.window {
            Window::Point => 1,
            Window::Transposed(_) => 2,
            Window::Same | Window::Down(_) | Window::Up => 3,
        };
        self.tiling.map_or(plain, Tiling::inputs)
    }

    /// Inputs from one tile to the next.
    pub fn stride(self) -> usize {
        let plain = if matches!(self.window, Window::Down(_)) { 2 } else { 1 };
        self.tiling.map_or(plain, |tiling| tiling.scheme().stride)
    }

    /// Zeros before the picture.
    pub fn padding(self) -> usize {
        match self.window {
            Window::Point | Window::Down(Padding::After) | Window::Transposed(Padding::Around) => 0,
            Window::Same
            | Window::Up
            | Window::Down(Padding::Around)
            | Window::Transposed(Padding::After) => 1,
        }
    }

    /// How many planes the inputs are dealt into, so that in each a tile is one further than the
    /// last: even and odd inputs for stride 2, or the points of a Winograd tile.
    pub fn planes(self) -> usize {
        self.tiling.map_or(self.stride(), Tiling::points)
    }

    /// How much further than its own place in a plane a tile reads.
    pub fn border(self) -> usize {
        if self.tiling.is_some() { 0 } else { (self.inputs() - 1) / self.stride() }
    }
}

/// The name in a profile of a method that goes down the picture in this way.
impl fmt::Display for Axis {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match (self.tiling, self.window) {
            (Some(tiling), _) => write!(f, "{tiling:?}"),
            (None, Window::Down(_)) => f.write_str("Down"),
            (None, Window::Transposed(_)) => f.write_str("Spread"),
            (None, window @ (Window::Point | Window::Same | Window::Up)) => write!(f, "{window:?}"),
        }
    }
}
