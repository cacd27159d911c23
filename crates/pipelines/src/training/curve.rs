//! The loss against the step, as a picture.

use std::{error::Error, io, path::Path};

use image::RgbImage;
use plotters::prelude::*;
use plotters::style::register_font;

use crate::error::Result;
use crate::media::{Format, pictures};
use crate::output;

const SIZE: (u32, u32) = (720, 400);
/// The font is built in, so that the plot needs none on the machine that trains.
const FONT: &str = "splashdown";
/// The smooth line has about this many points, each a mean over its neighbouring steps.
const MEANS: usize = 100;
/// The free space above the highest loss and below the lowest, in powers of ten.
const HEADROOM: f64 = 0.2;

const GRID: RGBColor = RGBColor(228, 228, 228);
const EACH_STEP: RGBColor = RGBColor(178, 208, 238);
const MEAN: RGBColor = RGBColor(16, 86, 168);

/// Plots each step's loss, and a mean of its neighbours, on a logarithmic scale.
pub fn write(losses: &[(u64, f64)], path: &Path) -> Result<()> {
    // The losses of a resumed run come from a file, which may hold what no logarithmic axis can.
    let points = losses.iter().filter(|(_, loss)| (1e-30..1e30).contains(loss));
    let points: Vec<_> = points.map(|&(step, loss)| (step as f64, loss)).collect();
    if points.is_empty() {
        return Ok(());
    }
    let mut picture = RgbImage::new(SIZE.0, SIZE.1);
    draw(&points, &mut picture).map_err(|error| io::Error::other(error.to_string()))?;
    output::write_file(path, true, |out| pictures::encode(&picture.into(), Format::Png, out))
}

fn draw(points: &[(f64, f64)], pixels: &mut [u8]) -> Result<(), Box<dyn Error>> {
    register_font(FONT, FontStyle::Normal, dejavu::sans_mono::regular())
        .map_err(|_| "the built-in font cannot be read")?;
    let last = points.iter().map(|&(step, _)| step).fold(1.0, f64::max);
    let losses = || points.iter().map(|&(_, loss)| loss.log10());
    let (low, high) = (losses().fold(f64::MAX, f64::min), losses().fold(f64::MIN, f64::max));

    // The logarithms go on a linear axis, because the library's own logarithmic one is labelled only
    // at powers of ten, and a run's losses often lie between two of those.
    let canvas = BitMapBackend::with_buffer(pixels, SIZE).into_drawing_area();
    canvas.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(&canvas)
        .margin(24)
        .x_label_area_size(40)
        .y_label_area_size(80)
        .build_cartesian_2d(0.0..last, low - HEADROOM..high + HEADROOM)?;
    chart
        .configure_mesh()
        .x_desc("step")
        .y_desc("loss")
        .x_labels(7.min(last as usize).max(2))
        .x_label_formatter(&|step| format!("{step:.0}"))
        .y_label_formatter(&|&power| label(10f64.powf(power)))
        .label_style((FONT, 14))
        .axis_desc_style((FONT, 14))
        .bold_line_style(GRID)
        .light_line_style(TRANSPARENT)
        .draw()?;
    let mean = |near: &[(f64, f64)]| {
        let (steps, losses) = near.iter().fold((0.0, 0.0), |sum, it| (sum.0 + it.0, sum.1 + it.1));
        (steps / near.len() as f64, losses / near.len() as f64)
    };
    let on_axis = |(step, loss): (f64, f64)| (step, loss.log10());
    let means = points.chunks(points.len().div_ceil(MEANS)).map(mean);
    chart.draw_series(LineSeries::new(points.iter().copied().map(on_axis), EACH_STEP))?;
    chart.draw_series(
        LineSeries::new(means.map(on_axis), MEAN.filled().stroke_width(2)).point_size(1),
    )?;
    Ok(canvas.present()?)
}

/// A loss to two significant digits.
fn label(loss: f64) -> String {
    let short = format!("{loss:.1e}");
    let plain = short.parse().ok().filter(|loss| (1e-4..1e5).contains(loss));
    plain.map_or(short, |loss: f64| loss.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_losses_give_a_line() {
        let falling: Vec<_> = (1..3000).map(|step| (step, 1.0 / step as f64)).collect();
        let extreme = [(0, 1e-29), (7, f64::NAN), (u64::MAX, 1e29), (9, f64::MAX)];
        for losses in [&falling[..], &[(1, 0.5)], &[(1, 1.0), (2, 1.0)], &extreme] {
            let folder = tempfile::tempdir().unwrap();
            let path = folder.path().join("loss.png");
            write(losses, &path).unwrap();
            let picture = image::open(path).unwrap().into_rgb8();
            assert!(
                picture.pixels().any(|pixel| pixel.0 == [MEAN.0, MEAN.1, MEAN.2]),
                "{losses:?}"
            );
        }
    }
}
