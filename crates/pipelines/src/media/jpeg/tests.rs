use image::{Rgb, metadata::Orientation};

use super::*;
use crate::media::pictures;

const ORDINARY: [&str; 6] = ["plain", "full-colour", "restarts", "progressive", "turned", "grey"];

fn fixture(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/../../fixtures/jpeg/{name}.jpg", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

/// The mean colour of a square of `side` pixels.
fn mean(picture: &RgbImage, [x, y]: [u32; 2], side: u32) -> [f32; 3] {
    let pixel = |at: u32| -> Rgb<u8> { picture[(x * side + at % side, y * side + at / side)] };
    let sum = |colour: usize| (0..side * side).map(|at| f32::from(pixel(at)[colour])).sum::<f32>();
    [0, 1, 2].map(|colour| sum(colour) / (side * side) as f32)
}

#[test]
fn an_eighth_has_the_means_of_the_whole_picture() {
    for name in ORDINARY {
        let bytes = fixture(name);
        let mut both = [eighth(&bytes, [4, 4]).expect(name), pictures::decode(&bytes).unwrap()];
        if name == "turned" {
            both.iter_mut().for_each(|picture| picture.apply_orientation(Orientation::Rotate270));
        }
        let [small, whole] = both.map(DynamicImage::into_rgb8);
        assert_eq!(small.dimensions(), (12, 8), "{name}");
        for at in (0..6).flat_map(|x| (0..4).map(move |y| [x, y])) {
            let (found, wanted) = (mean(&small, at, 2), mean(&whole, at, 16));
            let is_near = found.iter().zip(wanted).all(|(a, b)| (a - b).abs() < 1.5);
            assert!(is_near, "{name} {at:?}: {found:?}, {wanted:?}");
        }
    }
}

#[test]
fn what_is_too_small_unusual_or_cut_off_is_left_to_the_full_decoder() {
    assert!(eighth(&fixture("plain"), [4, 6]).is_some());
    assert!(eighth(&fixture("plain"), [5, 4]).is_none());
    assert!(eighth(&fixture("turned"), [6, 4]).is_some());
    assert!(eighth(&fixture("turned"), [4, 6]).is_none());
    assert!(eighth(&fixture("rgb"), [4, 4]).is_none());
    let whole = fixture("progressive");
    assert!((0..whole.len()).all(|length| eighth(&whole[..length], [4, 4]).is_none()));
}

#[test]
fn no_damaged_byte_causes_a_panic() {
    for name in ["restarts", "progressive", "grey"] {
        let whole = fixture(name);
        let survives = |&(at, value): &(usize, u8)| {
            let mut damaged = whole.clone();
            damaged[at] = value;
            eighth(&damaged, [1, 1]).is_some()
        };
        let changes = (0..500).flat_map(|at| [0, 0x21, 0xFF].map(|value| (at, value)));
        assert!((1..1500).contains(&changes.filter(survives).count()), "{name}");
    }
}
