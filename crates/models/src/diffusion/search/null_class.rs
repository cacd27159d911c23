//! Finds the class that stands for none.
//!
//! Under heavy noise a model can only predict the mean picture of the class that it is given. The
//! null class was trained on every class, so its prediction lies in the middle of the others'.

use serde_json::{Value as Json, json};

use super::pictures::Noised;
use super::probe::{Draw, PICTURES, Probe, mean, mean_squared_distance, random};
use crate::{Result, settings::Values};

/// Of a larger embedding only this many rows are tried, the first and the last among them.
const MOST_ROWS: usize = 32;
/// The mean squared distance between the classes' predictions below which the choice is immaterial.
const ALIKE: f64 = 1e-3;

/// The value of the setting `null_class`, if the predictions show it clearly.
pub fn find(probe: &Probe, values: &Values) -> Result<Option<Json>> {
    let classes = probe.sizes.classes;
    if classes == 1 {
        return Ok(Some(json!("last")));
    }
    let count = classes.min(MOST_ROWS);
    let rows: Vec<_> = (0..count).map(|index| index * (classes - 1) / (count - 1)).collect();
    let samples = probe.sample(values, 0)?;
    let Noised { noisy, levels, .. } =
        Noised::new(&samples, 6.0..30.0, &mut random(Draw::Noise, 0))?;
    let predict = |&row: &usize| probe.denoise(values, &noisy, &levels, Some(row));
    let predictions = rows.iter().map(predict).collect::<Result<Vec<_>>>()?;

    // Each row's squared distance from the middle, as a multiple of the mean over the rows.
    let mut offsets = vec![0.0; count];
    let mut spreads = Vec::new();
    let length = noisy.values().len() / PICTURES;
    for start in (0..PICTURES).map(|picture| picture * length) {
        let each = || predictions.iter().map(|all| &all.values()[start..start + length]);
        let middle = |at: usize| each().map(|picture| picture[at]).sum::<f32>() / count as f32;
        let middle: Vec<_> = (0..length).map(middle).collect();
        let distances: Vec<_> = each().map(|one| mean_squared_distance(one, &middle)).collect();
        let spread = mean(&distances);
        for (offset, distance) in offsets.iter_mut().zip(distances) {
            *offset += distance / spread / PICTURES as f64;
        }
        spreads.push(spread);
    }
    Ok(if mean(&spreads) < ALIKE { Some(json!("last")) } else { choose(&rows, &offsets) })
}

/// A true class may lie near the middle by chance. Nearly every model has its null class first or
/// last, so any other row needs stronger evidence.
fn choose(rows: &[usize], offsets: &[f64]) -> Option<Json> {
    let last = rows.len() - 1;
    let mut order: Vec<_> = (0..=last).collect();
    order.sort_by(|&a, &b| offsets[a].total_cmp(&offsets[b]));
    let nearest = order[0];
    let stands_out = |offset: f64, lead: f64| {
        offsets[nearest] < offset && lead * offsets[nearest] < offsets[order[1]]
    };
    // Two rows are equally far from their middle, whether or not one is the null class.
    let are_all_tried = last >= 2 && rows[last] == last;
    if nearest == last && stands_out(0.3, 1.2) {
        Some(json!("last"))
    } else if (nearest == 0 && stands_out(0.15, 2.0)) || stands_out(0.08, 4.0) {
        Some(json!(rows[nearest]))
    } else if are_all_tried && offsets[nearest] > 0.25 && offsets[0].min(offsets[last]) > 0.6 {
        Some(json!("none"))
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_is_chosen_only_on_clear_evidence() {
        let cases: [(&[f64], _); 7] = [
            (&[1.4, 0.3, 2.2, 0.1], Some(json!("last"))),
            (&[0.1, 0.3, 2.2, 1.4], Some(json!(0))),
            (&[1.4, 0.05, 2.2, 0.4], Some(json!(1))),
            (&[1.4, 0.4, 1.2, 1.0], Some(json!("none"))),
            (&[1.7, 0.15, 1.7, 0.4], None),
            (&[1.9, 0.1, 1.9, 0.1], None),
            (&[1.0, 1.0], None),
        ];
        for (offsets, expected) in cases {
            let rows: Vec<_> = (0..offsets.len()).collect();
            assert_eq!(choose(&rows, offsets), expected, "{offsets:?}");
        }
        // The null class may be one of the rows that were not tried.
        assert_eq!(choose(&[0, 40, 80, 120], &[1.4, 0.4, 1.2, 1.0]), None);
    }
}
