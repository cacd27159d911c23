//! `stats` and `diff` against the slow, obvious sums.

use splashdown_checkpoint::{Checkpoint, DType, Diff, Key, Leaf, Reader, Tolerance, diff, stats};

use crate::support::tree;

fn doubles(name: &str, values: &[f64]) -> Leaf {
    let bytes = bytemuck::cast_slice(values).to_vec();
    Leaf::from_bytes(Key::split(name), DType::F64, &[values.len()], bytes).unwrap()
}

fn floats(name: &str, values: &[f32]) -> Leaf {
    Leaf::from_f32(Key::split(name), &[values.len()], values.to_vec()).unwrap()
}

fn compare(a: Vec<Leaf>, b: Vec<Leaf>, absolute: f64, relative: f64) -> Diff {
    let [a, b] = [a, b].map(|leaves| Checkpoint::from_leaves(leaves).unwrap());
    diff(&a, &b, Tolerance::new(absolute, relative), &Reader::new()).unwrap()
}

#[test]
fn stats_match_plain_sums() {
    let mut rng = fastrand::Rng::with_seed(7);
    for round in 0..60 {
        let (centre, scale) = (rng.f64() * 10f64.powi(rng.i32(-3..6)), 10f64.powi(rng.i32(-3..9)));
        let value = |_| match rng.u8(..50) {
            0 => rng.choice([f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 0.0]).unwrap(),
            _ => centre + (rng.f64() - 0.5).powi(3) * scale,
        };
        // The first is cut into several blocks.
        let values: Vec<f64> =
            (0..if round == 0 { 300_000 } else { round * round * 3 }).map(value).collect();
        let got = stats(&[doubles("x", &values)], &Reader::new()).unwrap().remove(0).unwrap();

        let count = |test: &dyn Fn(f64) -> bool| values.iter().filter(|&&x| test(x)).count() as u64;
        assert_eq!([got.nan, got.infinite], [count(&f64::is_nan), count(&f64::is_infinite)]);
        assert_eq!([got.zeros, got.finite], [count(&|x| x == 0.0), count(&f64::is_finite)]);
        let finite = || values.iter().copied().filter(|x| x.is_finite());
        assert_eq!(
            [Some(got.min), Some(got.max)],
            [f64::min, f64::max].map(|f| finite().reduce(f))
        );
        let mean = finite().sum::<f64>() / got.finite as f64;
        let std = (finite().map(|x| (x - mean).powi(2)).sum::<f64>() / got.finite as f64).sqrt();
        assert!((got.mean - mean).abs() <= 1e-9 * (mean.abs() + std), "{} {mean}", got.mean);
        assert!((got.std - std).abs() <= 1e-6 * std, "{} {std}", got.std);

        let bins = &got.histogram;
        let mut counts = vec![0; bins.counts.len()];
        let first = (bins.start / bins.width).floor();
        finite().for_each(|x| counts[((x / bins.width).floor() - first) as usize] += 1);
        assert_eq!(bins.counts, counts);
    }
}

#[test]
fn stats_hold_at_the_ends_of_the_number_line() {
    let cases: [&[f64]; 5] =
        [&[f64::MIN, f64::MAX], &[-5e-324, 5e-324], &[f64::MAX; 3], &[0.0], &[f64::MIN, 1.0]];
    for values in cases {
        let got = stats(&[doubles("x", values)], &Reader::new()).unwrap().remove(0).unwrap();
        assert_eq!((got.min, got.max), (values[0], values[values.len() - 1]));
        assert_eq!(got.histogram.counts.iter().sum::<u64>(), values.len() as u64);
    }
}

#[test]
fn diff_lists_each_kind_of_change_worst_first() {
    let a = ["same", "slight", "large", "shape", "gone"].map(|name| floats(name, &[1.0, 4.0]));
    let b = vec![
        floats("same", &[1.0, 4.0]),
        floats("slight", &[1.0, 4.5]),
        floats("large", &[-1.0, 4.0]),
        floats("shape", &[1.0]),
        floats("new", &[]),
    ];
    let found = compare(a.into(), b, 0.0, 0.0);
    assert_eq!((found.only_in_a[0].name(), found.only_in_b[0].name()), ("gone", "new"));
    let changes = found.changed.iter().map(|change| {
        (change.a.name(), change.errors.map(|errors| (errors.max_absolute, errors.max_relative)))
    });
    let wanted = [("shape", None), ("large", Some((2.0, 2.0))), ("slight", Some((0.5, 0.5 / 4.5)))];
    assert_eq!((changes.collect::<Vec<_>>(), found.identical), (wanted.to_vec(), 1));
}

#[test]
fn diff_tolerates_only_what_it_is_told_to() {
    let integer =
        |value: i64| Leaf::from_bytes(Key::split("x"), DType::I64, &[1], value.to_le_bytes());
    let x = |value| floats("x", &[value]);
    let cases = [
        (x(f32::NAN), x(f32::NAN), 0.0, 0.0, true),
        (x(f32::NAN), x(1.0), 1e30, 1e30, false),
        (x(1.0), x(f32::INFINITY), 0.0, 0.5, false),
        (x(0.0), x(-0.0), 0.0, 0.0, false),
        (x(0.0), x(-0.0), 1e-30, 0.0, true),
        (x(1.0), x(1.5), 0.5, 0.0, true),
        (x(1.0), x(2.0), 0.0, 0.5, true),
        (x(2.0), x(1.0), 0.0, 0.5, false),
        (x(1.0), doubles("x", &[1.0]), 0.0, 0.0, false),
        (x(1.0), doubles("x", &[1.0]), 1e-30, 0.0, true),
        // These two are the same as `f64`.
        (integer(1 << 60).unwrap(), integer((1 << 60) + 1).unwrap(), 0.5, 0.0, false),
    ];
    for (row, (a, b, absolute, relative, same)) in cases.into_iter().enumerate() {
        assert_eq!(compare(vec![a], vec![b], absolute, relative).is_same(), same, "row {row}");
    }
}

#[test]
fn diff_measures_integers_of_any_size_and_complex_numbers() {
    let errors = |dtype: DType, a: &[u8], b: &[u8]| {
        let shape = [a.len() / dtype.size()];
        let leaf = |bytes: &[u8]| Leaf::from_bytes(Key::split("x"), dtype, &shape, bytes.to_vec());
        let found = compare(vec![leaf(a).unwrap()], vec![leaf(b).unwrap()], 2.0, 0.0);
        let errors = found.changed[0].errors.unwrap();
        (errors.different, errors.beyond_tolerance, errors.max_absolute, errors.max_relative)
    };
    // The last pair is the first that `f64` cannot tell apart.
    for last in [7, (1 << 53) - 2, 1i64 << 53] {
        let [a, b] = [[5, -4, last], [5, 4, last + 1]];
        let found = errors(DType::I64, bytemuck::cast_slice(&a), bytemuck::cast_slice(&b));
        assert_eq!(found, (2, 1, 8.0, 2.0));
    }
    // A NaN has its batch compared element by element.
    for same in [1e38, f32::NAN] {
        let [a, b] = [[6f32, 8.0, 0.0, 1.0, same, 1.0], [3.0, 4.0, -0.0, 1.0, same, 1.0]];
        let found = errors(DType::C64, bytemuck::cast_slice(&a), bytemuck::cast_slice(&b));
        assert_eq!(found, (2, 1, 5.0, 0.5));
    }
}

#[test]
fn diff_streams_leaves_that_are_too_large_to_load() {
    let a = vec![0f32; 9 << 20];
    let mut b = a.clone();
    (b[3], b[(9 << 20) - 1]) = (0.25, -2.0);
    let errors = compare(vec![floats("x", &a)], vec![floats("x", &b)], 1.0, 0.0).changed[0].errors;
    let errors = errors.unwrap();
    assert_eq!((errors.different, errors.beyond_tolerance, errors.max_absolute), (2, 1, 2.0));
}

#[test]
fn stats_hold_at_both_ends_of_float64() {
    for size in [1.5e308, 1e160, 1.0, 1e-170, 1e-310] {
        // The halves are long enough to be summed apart and then merged.
        for count in [1, 5000] {
            let values = [vec![size; count], vec![-size / 3.0; count]].concat();
            let found = stats(&[doubles("w", &values)], &Reader::new()).unwrap().remove(0).unwrap();
            assert!((found.mean / (size / 3.0) - 1.0).abs() < 1e-9, "{size} {found:?}");
            assert!((found.std / (size / 1.5) - 1.0).abs() < 1e-9, "{size} {found:?}");
        }
    }
}

#[test]
fn a_difference_beyond_float64_keeps_its_relative_size() {
    let [a, b] = [1.5e308, -1.5e308].map(|value| tree([doubles("w", &[value])]));
    for (relative, same) in [(1.5, false), (2.5, true)] {
        let found = diff(&a, &b, Tolerance::new(0.0, relative), &Reader::new()).unwrap();
        assert_eq!(found.changed[0].errors.unwrap().max_relative, 2.0);
        assert_eq!(found.is_same(), same);
    }
}
