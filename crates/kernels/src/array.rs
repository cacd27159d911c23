use std::fmt;

use crate::{Error, Result};

/// The size of a run of pictures: a batch, or the frames of one clip. A vector is a 1x1 picture.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Shape {
    /// How many pictures there are.
    pub pictures: usize,
    /// Numbers at each position.
    pub channels: usize,
    /// Rows in a picture.
    pub height: usize,
    /// Columns in a picture.
    pub width: usize,
}

impl Shape {
    /// The four sizes in `N, C, H, W` order.
    pub fn dims(self) -> [usize; 4] {
        [self.pictures, self.channels, self.height, self.width]
    }

    /// Positions in one picture.
    pub fn area(self) -> usize {
        self.height * self.width
    }
}

impl From<[usize; 4]> for Shape {
    fn from([pictures, channels, height, width]: [usize; 4]) -> Self {
        Self { pictures, channels, height, width }
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:?}", self.dims())
    }
}

/// Pictures in ordinary memory: float32 in `N, C, H, W` order, as in a `.npy` file.
#[derive(Clone, Debug, PartialEq)]
pub struct Array {
    shape: Shape,
    values: Vec<f32>,
}

impl Array {
    /// Fails unless `values` holds exactly the numbers that `shape` calls for, and at least one.
    pub fn new(shape: impl Into<Shape>, values: Vec<f32>) -> Result<Self> {
        let shape = shape.into();
        let count = shape.dims().into_iter().try_fold(1, usize::checked_mul);
        if count == Some(0) {
            return Err(Error::Shape(format!("an array of shape {shape} is empty")));
        }
        if count != Some(values.len()) {
            let found = values.len();
            return Err(Error::Shape(format!("{found} numbers do not fill the shape {shape}")));
        }
        Ok(Self { shape, values })
    }

    /// The array's size.
    pub fn shape(&self) -> Shape {
        self.shape
    }

    /// The elements in C order.
    pub fn values(&self) -> &[f32] {
        &self.values
    }

    /// The elements in C order, as a mutable slice.
    pub fn values_mut(&mut self) -> &mut [f32] {
        &mut self.values
    }

    /// Consumes the array, and returns its elements in C order.
    pub fn into_values(self) -> Vec<f32> {
        self.values
    }

    /// The numbers of each picture in turn.
    pub fn pictures(&self) -> std::slice::ChunksExact<'_, f32> {
        self.values.chunks_exact(self.shape.channels * self.shape.area())
    }
}
