//! Pictures to try settings on, and their noisy copies.

use std::ops::Range;

use rand::{RngExt, rngs::ChaCha8Rng};
use splashdown_kernels::{Array, Shape};

use crate::{Result, random::normals};

/// Pictures with noise added. Each has its own level, which is the noise's deviation.
pub struct Noised {
    pub clean: Array,
    pub noisy: Array,
    pub levels: Vec<f64>,
}

impl Noised {
    pub fn new(clean: &Array, levels: Range<f64>, rng: &mut ChaCha8Rng) -> Result<Self> {
        let count = clean.shape().pictures;
        // The offset makes each batch reach other times of the model.
        let offset: f64 = rng.random();
        let level = |index: usize| between(&levels, (index as f64 + offset) / count as f64);
        let levels: Vec<_> = (0..count).map(level).collect();
        let mut noisy = Vec::with_capacity(clean.values().len());
        for (picture, &level) in clean.pictures().zip(&levels) {
            let noise = normals(rng, picture.len());
            noisy.extend(picture.iter().zip(noise).map(|(x, noise)| x + level as f32 * noise));
        }
        Ok(Self { clean: clean.clone(), noisy: Array::new(clean.shape(), noisy)?, levels })
    }

    /// For each picture, the log error of the best multiple of its noisy copy. That takes no
    /// knowledge of pictures, so a denoiser must do better.
    pub fn trivial_errors(&self) -> Vec<f64> {
        let error = |(picture, level): (&[f32], &f64)| {
            let power =
                picture.iter().map(|&x| f64::from(x * x)).sum::<f64>() / picture.len() as f64;
            -(1.0 / power + level.powi(-2)).ln()
        };
        self.clean.pictures().zip(&self.levels).map(error).collect()
    }
}

/// The point that lies a `share` of the way through `range`, on a logarithmic scale.
pub fn between(range: &Range<f64>, share: f64) -> f64 {
    range.start * (range.end / range.start).powf(share)
}

/// What made-up pictures show.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scene {
    /// Overlapping discs, whose edges and flat areas are like a photograph's.
    Discs,
    /// A stroke or a blob on a plain ground of this level, as digits, products and icons are shown.
    Object(f32),
    /// All the others in turn.
    Mixed,
}

impl Scene {
    /// Black, white, and the black of data that was scaled to [0, 1].
    pub const OBJECTS: [Self; 3] = [Self::Object(-1.0), Self::Object(1.0), Self::Object(0.0)];

    pub fn paint(self, shape: Shape, contrast: f32, rng: &mut ChaCha8Rng) -> Result<Array> {
        let mut values = Vec::new();
        for index in 0..shape.pictures {
            let mut canvas = Canvas { shape, values: Vec::new(), rng };
            let [black, white, grey] = Self::OBJECTS;
            let in_turn = [Self::Discs, black, Self::Discs, white, Self::Discs, grey];
            match if self == Self::Mixed { in_turn[index % in_turn.len()] } else { self } {
                Self::Object(ground) if index % 3 == 1 => canvas.blob(ground),
                Self::Object(ground) => canvas.stroke(ground),
                Self::Discs | Self::Mixed => canvas.discs(),
            }
            values.extend(canvas.values.iter().map(|value| value * contrast));
        }
        Ok(Array::new(shape, values)?)
    }
}

/// One square picture while it is painted. Places and lengths are shares of its side.
struct Canvas<'a> {
    shape: Shape,
    values: Vec<f32>,
    rng: &'a mut ChaCha8Rng,
}

impl Canvas<'_> {
    fn discs(&mut self) {
        let base = self.colour(&vec![0.0; self.shape.channels], 0.45);
        self.fill(&base);
        self.scatter(12, 0.5, 0.0..1.0, &base);
    }

    fn blob(&mut self, ground: f32) {
        self.fill(&vec![ground; self.shape.channels]);
        let base = self.colour(&vec![0.0; self.shape.channels], 0.45);
        self.scatter(5, 0.28, 0.35..0.65, &base);
    }

    fn stroke(&mut self, ground: f32) {
        self.fill(&vec![ground; self.shape.channels]);
        let ink = vec![if ground > 0.0 { -1.0 } else { 1.0 }; self.shape.channels];
        let radius = self.rng.random_range(0.04..0.07);
        let mut from = self.place(0.28..0.72);
        for _ in 0..3 {
            let to = self.place(0.28..0.72);
            self.line(from, to, radius, &ink);
            from = to;
        }
    }

    /// Paints `count` discs, from the `largest` radius down, in colours around the `base`.
    fn scatter(&mut self, count: usize, largest: f32, places: Range<f32>, base: &[f32]) {
        for index in 0..count {
            let radius = 0.04 + largest * (1.0 - index as f32 / count as f32).powf(1.5);
            let centre = self.place(places.clone());
            let colour = self.colour(base, 0.6);
            self.line(centre, centre, radius, &colour);
        }
    }

    fn place(&mut self, range: Range<f32>) -> [f32; 2] {
        [self.rng.random_range(range.clone()), self.rng.random_range(range)]
    }

    /// A colour that differs from `around` mostly in brightness, by up to `spread`.
    fn colour(&mut self, around: &[f32], spread: f32) -> Vec<f32> {
        let brightness = self.rng.random_range(-spread..spread);
        let tinted = |level: &f32| level + brightness + self.rng.random_range(-0.2..0.2);
        around.iter().map(tinted).map(|level| level.clamp(-1.0, 1.0)).collect()
    }

    fn fill(&mut self, colour: &[f32]) {
        self.values = colour.iter().flat_map(|&level| vec![level; self.shape.area()]).collect();
    }

    /// Paints all that lies within `radius` of a line, with a soft edge of one pixel.
    fn line(&mut self, from: [f32; 2], to: [f32; 2], radius: f32, colour: &[f32]) {
        let side = self.shape.width;
        let across = to[0] - from[0];
        let down = to[1] - from[1];
        let squared_length = (across * across + down * down).max(f32::EPSILON);
        for position in 0..self.shape.area() {
            let x = ((position % side) as f32 + 0.5) / side as f32 - from[0];
            let y = ((position / side) as f32 + 0.5) / side as f32 - from[1];
            let along = ((x * across + y * down) / squared_length).clamp(0.0, 1.0);
            let distance = (x - along * across).hypot(y - along * down);
            let covered = ((radius - distance) * side as f32 + 0.5).min(1.0);
            if covered > 0.0 {
                for (plane, level) in self.values.chunks_mut(side * side).zip(colour) {
                    plane[position] += covered * (level - plane[position]);
                }
            }
        }
    }
}

/// Parts of the `pictures`, taken in turn, at random places. `shape` must fit inside them.
pub fn crops(pictures: &Array, shape: Shape, rng: &mut ChaCha8Rng) -> Result<Array> {
    let whole = pictures.shape();
    let first = rng.random_range(0..whole.pictures);
    let mut values = Vec::new();
    for index in first..first + shape.pictures {
        let picture = pictures.pictures().nth(index % whole.pictures).expect("it is in range");
        let top = rng.random_range(0..=whole.height - shape.height);
        let left = rng.random_range(0..=whole.width - shape.width);
        for plane in picture.chunks(whole.area()) {
            let rows = plane.chunks(whole.width).skip(top).take(shape.height);
            values.extend(rows.flat_map(|row| &row[left..left + shape.width]));
        }
    }
    Ok(Array::new(shape, values)?)
}
