//! Every convolution as three small matrices, after Winograd.
//!
//! Along one axis, a tile's outputs are `output * ((kernel * k) . (input * x))`. The dot is a
//! product at each of a few *points*, and it takes fewer multiplications than the outputs times
//! the taps. In two or three dimensions the matrices are applied along each axis in turn.

/// The most inputs, points or outputs that a tile has along an axis.
pub const MOST: usize = 8;

#[derive(Clone, Copy)]
pub struct Matrix {
    pub rows: usize,
    pub columns: usize,
    pub entries: [[f32; MOST]; MOST],
}

/// One entry of a row, in a bracket.
#[derive(Clone, Copy)]
pub struct Term {
    pub column: usize,
    /// The entry over the bracket's factor.
    pub ratio: f32,
    /// That factor, if this is the bracket's last term.
    pub closes: Option<f32>,
}

#[derive(Clone, Copy)]
pub struct Scheme {
    /// Points by inputs.
    pub input: Matrix,
    /// Points by taps.
    pub kernel: Matrix,
    /// Outputs by points.
    pub output: Matrix,
    /// Inputs from one tile to the next.
    pub stride: usize,
}

/// The schemes by name. Beside each, its multiplications for a pixel, where the plain way takes 9.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Tiling {
    /// One tap, and nothing to transform.
    Point,
    /// F(2, 3): 4.
    Two,
    /// F(4, 3): 2.25.
    Four,
    /// F(6, 3): 1.78.
    Six,
    /// F(4, 3) on a picture whose pixels are doubled: 1.56.
    UpFour,
    /// F(6, 3) on such a picture: 1.36.
    UpSix,
    /// Stride 2: 6.25.
    Down,
    /// Stride 2 with F(3, 2) for the outer taps: 5.44.
    DownThree,
    /// The transpose of stride 2 with zeros after the picture: 1.56, where the plain way takes 2.25.
    Spread,
    /// The same with zeros around the picture.
    SpreadAround,
}

pub const SCHEMES: [Scheme; 10] = [
    Scheme { input: matrix([[1]]), kernel: matrix([[1]]), output: matrix([[1]]), stride: 1 },
    interpolation(&[0.0, 1.0, -1.0]),
    // These points leave a quarter of the rounding error of the textbook's 0, ±1, ±2.
    interpolation(&[0.0, 0.625, -0.625, 1.5, -1.5]),
    interpolation(&[0.0, 0.5, -0.5, 2.0, -2.0, 1.0, -1.0]),
    doubled(interpolation(&[0.0, 0.5, -0.5, 1.0, -1.0])),
    doubled(interpolation(&[0.0, 0.5, -0.5, 2.0, -2.0, 1.0, -1.0])),
    Scheme {
        input: matrix([
            [1, 0, -1, 0, 0],
            [0, 0, 1, 0, 0],
            [0, 0, -1, 0, 1],
            [0, 1, 0, 0, 0],
            [0, 0, 0, 1, 0],
        ]),
        kernel: STRIDED_KERNEL,
        output: matrix([[1, 1, 0, 1, 0], [0, 1, 1, 0, 1]]),
        stride: 4,
    },
    Scheme {
        input: matrix([
            [1, 0, 0, 0, -1, 0, 0],
            [0, 0, 1, 0, 1, 0, 0],
            [0, 0, -1, 0, 1, 0, 0],
            [0, 0, -1, 0, 0, 0, 1],
            [0, 1, 0, 0, 0, 0, 0],
            [0, 0, 0, 1, 0, 0, 0],
            [0, 0, 0, 0, 0, 1, 0],
        ]),
        kernel: matrix([
            [2, 0, 0],
            [1, 0, 1],
            [1, 0, -1],
            [0, 0, 2],
            [0, 2, 0],
            [0, 2, 0],
            [0, 2, 0],
        ])
        .halved(),
        output: matrix([[1, 1, 1, 0, 1, 0, 0], [0, 1, -1, 0, 0, 1, 0], [0, 1, 1, 1, 0, 0, 1]]),
        stride: 6,
    },
    Scheme {
        input: matrix([[1, -1, 0], [0, 1, 0], [0, -1, 1], [0, 1, 0], [0, 0, 1]]),
        kernel: STRIDED_KERNEL,
        output: matrix([[1, 1, 0, 0, 0], [0, 0, 0, 1, 0], [0, 1, 1, 0, 0], [0, 0, 0, 0, 1]]),
        stride: 2,
    },
    Scheme {
        input: matrix([[1, -1, 0], [0, 1, 0], [0, -1, 1], [1, 0, 0], [0, 1, 0]]),
        kernel: STRIDED_KERNEL,
        output: matrix([[0, 0, 0, 1, 0], [1, 1, 0, 0, 0], [0, 0, 0, 0, 1], [0, 1, 1, 0, 0]]),
        stride: 2,
    },
];

/// With stride 2 the outer taps meet the same inputs, which is F(2, 2); the middle tap goes alone.
const STRIDED_KERNEL: Matrix = matrix([[1, 0, 0], [1, 0, 1], [0, 0, 1], [0, 1, 0], [0, 1, 0]]);

impl Tiling {
    pub fn scheme(self) -> &'static Scheme {
        &SCHEMES[self as usize]
    }

    pub fn inputs(self) -> usize {
        self.scheme().input.columns
    }

    pub fn points(self) -> usize {
        self.scheme().input.rows
    }

    pub fn outputs(self) -> usize {
        self.scheme().output.rows
    }

    /// How much larger than unrelated taps their transform is, at this point.
    pub fn kernel_gain(self, point: usize) -> f32 {
        self.scheme().kernel.entries[point].iter().map(|entry| entry * entry).sum::<f32>().sqrt()
    }
}

/// A `for` over `0..$end` that may stand in a `const fn`.
macro_rules! each {
    ($index:ident in $end:expr => $body:expr) => {{
        let mut $index = 0;
        while $index < $end {
            $body;
            $index += 1;
        }
    }};
}

impl Matrix {
    const fn zeros(rows: usize, columns: usize) -> Self {
        Self { rows, columns, entries: [[0.0; MOST]; MOST] }
    }

    const fn halved(mut self) -> Self {
        each!(i in MOST => each!(j in MOST => self.entries[i][j] /= 2.0));
        self
    }

    pub const fn transposed(&self) -> Self {
        let mut result = Self::zeros(self.columns, self.rows);
        each!(i in MOST => each!(j in MOST => result.entries[j][i] = self.entries[i][j]));
        result
    }

    /// A row's sum with its columns in these brackets, and a factor taken out of each. Brackets
    /// whose factor is 1 come first, as the first then takes no instruction.
    pub const fn bracketed(&self, row: usize, brackets: [usize; MOST]) -> [Option<Term>; MOST] {
        let (entries, mut terms, mut count) = (self.entries[row], [None; MOST], 0);
        each!(turn in 2 * MOST => {
            let (mut columns, mut size) = ([0; MOST], 0);
            each!(j in MOST => if brackets[j] == turn % MOST && entries[j] != 0.0 {
                (columns[size], size) = (j, size + 1);
            });
            let factor = if size > 0 { entries[columns[size - 1]] } else { 0.0 };
            each!(i in size => if (factor == 1.0) == (turn < MOST) {
                let (column, closes) = (columns[size - 1 - i], i + 1 == size);
                let closes = if closes { Some(factor) } else { None };
                terms[count] = Some(Term { column, ratio: entries[column] / factor, closes });
                count += 1;
            });
        });
        terms
    }
}

const fn matrix<const R: usize, const C: usize>(rows: [[i8; C]; R]) -> Matrix {
    let mut result = Matrix::zeros(R, C);
    each!(i in R => each!(j in C => result.entries[i][j] = rows[i][j] as f32));
    result
}

/// Toom and Cook's scheme for three taps, from these points and infinity.
const fn interpolation(points: &[f64]) -> Scheme {
    let (finite, count, outputs) = (points.len(), points.len() + 1, points.len() - 1);
    let mut input = Matrix::zeros(count, count);
    let (mut kernel, mut output) = (Matrix::zeros(count, 3), Matrix::zeros(outputs, count));
    each!(j in count => {
        // The polynomial that is zero at every other finite point, and its value at this one.
        let (mut polynomial, mut value) = ([0.0; MOST], 1.0);
        polynomial[0] = 1.0;
        each!(other in finite => if other != j {
            let mut lower = 0.0;
            each!(i in count => {
                (polynomial[i], lower) = (lower - points[other] * polynomial[i], polynomial[i]);
            });
            if j < finite {
                value *= points[j] - points[other];
            }
        });
        each!(i in count => input.entries[j][i] = polynomial[i] as f32);
        if j < finite {
            let mut power = 1.0;
            each!(i in MOST => {
                if i < 3 {
                    kernel.entries[j][i] = (power / value) as f32;
                }
                if i < outputs {
                    output.entries[i][j] = power as f32;
                }
                power *= points[j];
            });
        }
    });
    kernel.entries[finite][2] = 1.0;
    output.entries[outputs - 1][finite] = 1.0;
    Scheme { input, kernel, output, stride: outputs }
}

/// The scheme for inputs that each come twice, reading each once. Such a signal is zero at the
/// point -1, which must be the last finite one, so that point's product is left out. That
/// holds only if the other points come in pairs ±p.
const fn doubled(full: Scheme) -> Scheme {
    let (points, outputs) = (full.input.rows - 1, full.output.rows);
    let mut input = Matrix::zeros(points, outputs / 2 + 2);
    let (mut kernel, mut output) = (Matrix::zeros(points, 3), Matrix::zeros(outputs, points));
    each!(j in points => {
        let kept = if j + 1 < points { j } else { points };
        each!(i in points + 1 => input.entries[j][i.div_ceil(2)] += full.input.entries[kept][i]);
        kernel.entries[j] = full.kernel.entries[kept];
        each!(i in outputs => output.entries[i][j] = full.output.entries[i][kept]);
    });
    Scheme { input, kernel, output, stride: outputs / 2 }
}
