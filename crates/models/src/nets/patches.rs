//! Squares of pixels as channels, which is how Wan 2.2's VAE takes and gives its frames.

use splashdown_kernels::{Array, Shape};

/// The shape of `pixels` once each patch has become channels.
pub fn shape(pixels: Shape, side: usize) -> Shape {
    let Shape { pictures, channels, height, width } = pixels;
    Shape { pictures, channels: channels * side * side, height: height / side, width: width / side }
}

/// How many channels apart the neighbouring rows of a patch lie, and its neighbouring columns. The
/// channels run down each column first.
pub fn strides(side: usize) -> [usize; 2] {
    [1, side]
}

/// For each element of the patched array, its index among the pixels.
fn pixel_indices(pixels: Shape, side: usize) -> impl Iterator<Item = usize> {
    let Shape { pictures, channels, height, width } = shape(pixels, side);
    (0..pictures * channels * height).flat_map(move |row| {
        let channel = row / height;
        let y = row % height;
        let plane = channel / side / side;
        let [down, across] = strides(side).map(|stride| channel / stride % side);
        let start = plane * pixels.area() + (y * side + down) * pixels.width + across;
        (start..).step_by(side).take(width)
    })
}

pub fn from_pixels(pixels: &Array, side: usize) -> Array {
    let values = pixel_indices(pixels.shape(), side).map(|at| pixels.values()[at]).collect();
    Array::new(shape(pixels.shape(), side), values).expect("the sides are multiples of the patch")
}

pub fn to_pixels(patches: &Array, side: usize) -> Array {
    let [pictures, channels, height, width] = patches.shape().dims();
    let pixels = Shape::from([pictures, channels / side / side, height * side, width * side]);
    let mut values = vec![0.0; patches.values().len()];
    pixel_indices(pixels, side).zip(patches.values()).for_each(|(at, &value)| values[at] = value);
    Array::new(pixels, values).expect("the channels are a multiple of the patch's area")
}
