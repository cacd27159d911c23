//! Detects pixels that were not scaled to [-1, 1].

use crate::error::{Result, ensure};

/// Pixels may stray a little outside [-1, 1]. Beyond this bound they are on another scale.
const FAR_OUTSIDE: f32 = 8.0;
/// This many distinct multiples of 2/255 do not occur by chance.
const MANY_LEVELS: u32 = 16;

#[derive(Default)]
pub struct Levels {
    /// The bits of the largest magnitude. They sort as magnitudes do, with NaN above infinity.
    largest: u32,
    /// Whether some value is not a byte divided by 255.
    has_others: bool,
    /// A bit for each even `k` for which `k / 255` was seen. Bytes that are scaled to [-1, 1] are
    /// all odd multiples of 1/255, so even ones tell a picture in [0, 1] from a bright one.
    even_bytes: u128,
}

impl Levels {
    pub fn of(values: &[f32]) -> Self {
        let mut levels = Self::default();
        levels.add(values);
        levels
    }

    pub fn add(&mut self, values: &[f32]) {
        self.largest =
            values.iter().map(|value| value.abs().to_bits()).fold(self.largest, u32::max);
        for value in values {
            let byte = (value * 255.0).round() as u8;
            self.has_others |= (value * 255.0 - f32::from(byte)).abs() > 1e-3;
            if self.has_others {
                break;
            }
            self.even_bytes |= u128::from(byte.is_multiple_of(2)) << (byte / 2);
        }
    }

    pub fn check_finite(&self, what: &str) -> Result<()> {
        ensure!(f32::from_bits(self.largest).is_finite(), "the {what} hold NaN or infinite values");
        Ok(())
    }

    /// Fails if these are pixels that were never scaled to [-1, 1].
    pub fn check_pixels(&self) -> Result<()> {
        self.check_finite("pixels")?;
        let largest = f32::from_bits(self.largest);
        ensure!(
            largest <= FAR_OUTSIDE,
            "pixels lie in [-1, 1], not up to {largest}: for 0 to 255, give x / 127.5 - 1"
        );
        ensure!(
            self.has_others || self.even_bytes.count_ones() < MANY_LEVELS,
            "pixels lie in [-1, 1], and these are bytes scaled to [0, 1]: give 2 * x - 1"
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pixels_on_another_scale_are_refused_and_bright_ones_are_not() {
        let passes = |from: u8, scale: fn(f32) -> f32| {
            let values: Vec<_> = (from..=255).map(|byte| scale(byte.into())).collect();
            Levels::of(&values).check_pixels().is_ok()
        };
        assert!(passes(0, |byte| byte / 127.5 - 1.0));
        assert!(passes(128, |byte| byte / 127.5 - 1.0));
        assert!(passes(128, |byte| byte / 128.0 - 1.0));
        assert!(passes(0, |_| 0.0));
        assert!(!passes(0, |byte| byte));
        assert!(!passes(0, |byte| byte / 255.0));
    }
}
