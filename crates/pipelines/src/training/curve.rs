//! The loss against the step, as a picture.

use std::{ops::Range, path::Path};

use image::{Rgb, RgbImage};

use crate::error::Result;
use crate::media::{Format, pictures};
use crate::output;

const SIZE: (u32, u32) = (720, 400);
/// The pixels that the plot takes. The rest is for its labels.
const ACROSS: Range<f64> = 72.0..690.0;
const DOWN: Range<f64> = 30.0..356.0;

const RULE: Rgb<u8> = Rgb([228, 228, 228]);
const TEXT: Rgb<u8> = Rgb([70, 70, 70]);
const EACH_STEP: Rgb<u8> = Rgb([178, 208, 238]);
const MEAN: Rgb<u8> = Rgb([16, 86, 168]);

/// Each octal digit is a row of three pixels. With so few letters, a font is not worth shipping.
#[rustfmt::skip]
const GLYPHS: [(char, u16); 18] = [
    ('0', 0o75557), ('1', 0o26227), ('2', 0o71747), ('3', 0o71717), ('4', 0o55711), ('5', 0o74717),
    ('6', 0o74757), ('7', 0o71111), ('8', 0o75757), ('9', 0o75717), ('.', 0o00002), ('-', 0o00700),
    ('e', 0o74647), ('l', 0o44447), ('o', 0o25552), ('p', 0o65644), ('s', 0o34216), ('t', 0o72222),
];

/// Each step's loss, and a mean of its neighbours, on a logarithmic scale.
pub fn write(losses: &[(u64, f64)], path: &Path) -> Result<()> {
    let is_drawable = |loss: f64| loss.is_normal() && loss > 0.0;
    let points = losses.iter().filter(|(_, loss)| is_drawable(*loss));
    let points: Vec<_> = points.map(|&(step, loss)| (step as f64, loss)).collect();
    if points.is_empty() {
        return Ok(());
    }
    let picture = draw(&points).into();
    output::write_file(path, |out| pictures::encode(&picture, Format::Png, out))
}

fn draw(points: &[(f64, f64)]) -> RgbImage {
    let last = points.iter().fold(1.0, |last, point| point.0.max(last));
    let logs = || points.iter().map(|(_, loss)| loss.log10());
    let (low, high) =
        (logs().fold(f64::MAX, f64::min) - 0.2, logs().fold(f64::MIN, f64::max) + 0.2);
    let x = |step: f64| ACROSS.start + (ACROSS.end - ACROSS.start) * step / last;
    let y = |loss: f64| DOWN.end - (DOWN.end - DOWN.start) * (loss.log10() - low) / (high - low);

    let mut canvas = Canvas(RgbImage::from_pixel(SIZE.0, SIZE.1, Rgb([255; 3])));
    let stride = round_numbers(0).find(|stride| last / stride <= 7.0).expect("they grow for ever");
    for step in (0..=(last / stride) as usize).map(|index| index as f64 * stride) {
        canvas.line((x(step), DOWN.start), (x(step), DOWN.end), RULE);
        canvas.label(&step.to_string(), x(step), DOWN.end + 12.0);
    }
    let mut above = f64::MAX;
    for loss in round_numbers(low.floor() as i32).take_while(|loss| loss.log10() <= high) {
        if loss.log10() >= low && above - y(loss) > 16.0 {
            above = y(loss);
            canvas.line((ACROSS.start, above), (ACROSS.end, above), RULE);
            let is_short = (1e-4..1e5).contains(&loss);
            let text = if is_short { loss.to_string() } else { format!("{loss:.0e}") };
            canvas.label(&text, ACROSS.start - 8.0 - 4.0 * text.len() as f64, above);
        }
    }
    canvas.label("loss", ACROSS.start - 24.0, 14.0);
    canvas.label("step", ACROSS.start.midpoint(ACROSS.end), DOWN.end + 32.0);

    for (steps, colour) in [(1, EACH_STEP), (points.len().div_ceil(100), MEAN)] {
        let mut pen = None;
        for near in points.chunks(steps) {
            let sums =
                near.iter().fold((0.0, 0.0), |sum, point| (sum.0 + point.0, sum.1 + point.1));
            let to = (x(sums.0 / near.len() as f64), y(sums.1 / near.len() as f64));
            canvas.line(pen.replace(to).unwrap_or(to), to, colour);
        }
    }
    canvas.0
}

/// 1, 2, 5, 10, 20 and so on, times ten to the `power`.
fn round_numbers(power: i32) -> impl Iterator<Item = f64> {
    let decade = |power| [1, 2, 5].map(|digit| format!("{digit}e{power}").parse());
    (power..).flat_map(decade).flatten()
}

struct Canvas(RgbImage);

impl Canvas {
    fn dot(&mut self, x: f64, y: f64, side: u32, colour: Rgb<u8>) {
        for at in 0..side * side {
            let pixel = self.0.get_pixel_mut_checked(x as u32 + at % side, y as u32 + at / side);
            pixel.into_iter().for_each(|pixel| *pixel = colour);
        }
    }

    fn line(&mut self, from: (f64, f64), to: (f64, f64), colour: Rgb<u8>) {
        let (across, down) = (to.0 - from.0, to.1 - from.1);
        let dots = across.abs().max(down.abs()).ceil().max(1.0);
        for share in (0..=dots as u32).map(|dot| f64::from(dot) / dots) {
            let side = if colour == MEAN { 2 } else { 1 };
            self.dot(from.0 + share * across, from.1 + share * down, side, colour);
        }
    }

    /// With its middle at the point.
    fn label(&mut self, text: &str, x: f64, y: f64) {
        for (index, letter) in text.chars().enumerate() {
            let glyph = GLYPHS.iter().find(|glyph| glyph.0 == letter).map_or(0, |glyph| glyph.1);
            let left = x + 8.0 * index as f64 - 4.0 * text.len() as f64;
            for cell in (0..15u8).filter(|cell| glyph >> (14 - cell) & 1 == 1) {
                let (column, row) = (f64::from(cell % 3), f64::from(cell / 3));
                self.dot(left + 2.0 * column, y - 5.0 + 2.0 * row, 2, TEXT);
            }
        }
    }
}
