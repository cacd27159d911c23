//! The shape of the picture that FLUX's packed latents stand for, which they do not record.

/// FLUX packs each square of positions with this side into a token.
pub const PATCH: usize = 2;

/// The rows and columns of the tokens in `packed`, if their values show them clearly.
///
/// Vertical neighbours in a picture are alike. So the bottom of a token is more like the top of the
/// token one row later than like that of any other, which gives the row length.
pub fn find_grid(packed: &[f32], channels: usize) -> Option<[usize; 2]> {
    let length = channels * PATCH * PATCH;
    let tokens = packed.len() / length;
    if tokens == 1 {
        return Some([1, 1]);
    }
    // The mean squared step from the bottom of each token to the top of the one `later` places on.
    let step = |later: usize| {
        let below = packed[later * length..].chunks(PATCH * PATCH);
        let pairs = packed.chunks(PATCH * PATCH).zip(below);
        let each = pairs.flat_map(|(above, below)| above[PATCH..].iter().zip(below));
        let sum: f64 = each.map(|(above, below)| f64::from(above - below).powi(2)).sum();
        sum / ((tokens - later) * channels * PATCH) as f64
    };
    let widths = (1..tokens).filter(|columns| tokens.is_multiple_of(*columns));
    let mut steps: Vec<_> = widths.map(|columns| (step(columns), columns)).collect();
    steps.sort_by(|a, b| a.0.total_cmp(&b.0));
    let [(best, columns), (second, _), ..] = steps[..] else { return None };
    // This is four standard errors of the step with the fewest pairs, which noise does not reach.
    let chance = 4.0 * (2.0 / (tokens * channels) as f64).sqrt();
    let is_clear = best < (0.9 - chance) * second;
    // The two rows inside a token are true neighbours in any grid, so they give a reference.
    let is_seamless = best < 1.5 * step(0);
    // A single row of tokens looks the same as a single column.
    (is_clear && is_seamless && columns > 1).then_some([tokens / columns, columns])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn packed(rows: usize, columns: usize, value: impl Fn(usize, usize, usize) -> f32) -> Vec<f32> {
        let at = |index: usize| {
            let token = index / 64;
            let place = index % 4;
            let y = token / columns * 2 + place / 2;
            let x = token % columns * 2 + place % 2;
            value(index / 4 % 16, y, x)
        };
        (0..rows * columns * 64).map(at).collect()
    }

    fn noise(channel: usize, y: usize, x: usize) -> f32 {
        let mut hasher = std::hash::DefaultHasher::new();
        std::hash::Hash::hash(&[channel, y, x], &mut hasher);
        std::hash::Hasher::finish(&hasher) as u16 as f32 / 65536.0
    }

    #[test]
    fn the_grid_is_found_in_a_picture_and_never_in_noise_or_stripes() {
        let blurred = |c, y, x| (0..9).map(|at| noise(c, y + at / 3, x + at % 3)).sum();
        for [rows, columns] in [[9, 16], [16, 9], [12, 12], [45, 80], [8, 13]] {
            assert_eq!(find_grid(&packed(rows, columns, blurred), 16), Some([rows, columns]));
            assert_eq!(find_grid(&packed(rows, columns, noise), 16), None);
            assert_eq!(find_grid(&packed(rows, columns, |c, y, _| noise(c, y, 0)), 16), None);
            assert_eq!(find_grid(&packed(rows, columns, |_, _, _| 1.0), 16), None);
        }
        assert_eq!(find_grid(&packed(1, 144, blurred), 16), None);
    }
}
