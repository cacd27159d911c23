//! Finding the UNet's settings, on the shipped model without its file.

use std::num::NonZero;

use splashdown_checkpoint::{Checkpoint, Leaf};
use splashdown_models::{Array, Denoiser, Options, Recipe, Sampling, Settings, Trainer};

use crate::support::*;

fn shipped() -> Checkpoint {
    fixture("../../models/fashion-mnist")
}

/// The shipped weights alone, with each leaf's values passed through `change`.
fn bare(change: impl Fn(&str, &mut Vec<usize>, &mut Vec<f32>)) -> Checkpoint {
    let copy = |leaf: &Leaf| {
        let mut shape = leaf.shape().unwrap().to_vec();
        let mut values = leaf.read_f32().unwrap();
        change(leaf.name(), &mut shape, &mut values);
        Leaf::from_f32(leaf.path().to_vec(), &shape, values).unwrap()
    };
    Checkpoint::from_leaves(shipped().leaves().iter().map(copy).collect()).unwrap()
}

/// Options that give the shipped model's settings, except for those that are `left_out`.
fn all_but(left_out: &[&str]) -> Options {
    let known = Settings::beside(&shipped()).unwrap();
    let mut options = Options::default();
    for setting in Settings::ALL.iter().filter(|setting| !left_out.contains(&setting.name)) {
        options.settings.set(setting.name, &known.get(setting.name).unwrap()).unwrap();
    }
    options
}

#[test]
fn every_setting_is_found_though_the_channels_are_in_other_orders() {
    let reordered = bare(|name, _, values| {
        // The rows are the sines, the cosines and the class, 32, 32 and 64 of them.
        if name.starts_with("cond_proj1.kernel") {
            values[..64 * 128].rotate_left(32 * 128);
            values.rotate_left(64 * 128);
        }
        if name.starts_with("class_emb") {
            values.rotate_right(64);
        }
    });
    let mut expected = Settings::beside(&shipped()).unwrap();
    for (name, value) in [("sin_first", "false"), ("time_first", "false"), ("null_class", "0")] {
        expected.set(name, value).unwrap();
    }
    let model = Denoiser::load(&reordered, &Options::default()).unwrap();
    for setting in Settings::ALL.iter().filter(|setting| Denoiser::finds(setting.name)) {
        assert_eq!(model.settings().get(setting.name), expected.get(setting.name), "{setting:?}");
    }
    assert_fails(model.sample(&Sampling::default(), |_, _| ()), &["give the setting `size`"]);

    // The weights cannot show whether their owner counts the time to 1 or to 1000.
    let x = Array::new([1, 1, 8, 8], vec![0.5; 64]).unwrap();
    model.predict(&x, &[500.0], &[1]).unwrap();
    assert_fails(model.predict(&x, &[0.5], &[1]), &["from 0 to 1000", "--unit-time"]);
}

#[test]
fn what_is_given_is_kept_and_the_rest_is_found_on_any_number_of_threads() {
    for threads in [1, 3] {
        let mut options = all_but(&["time_scale", "stride_padding"]);
        options.settings.set("unit_time", "true").unwrap();
        options.threads = NonZero::new(threads);
        let model = Denoiser::load(&bare(|_, _, _| ()), &options).unwrap();
        let found =
            ["unit_time", "time_scale", "stride_padding"].map(|it| model.settings().get(it));
        assert_eq!(found.map(Option::unwrap), ["true", "1000.0", "same"]);
    }
}

#[test]
fn a_null_class_that_does_not_show_is_asked_for_only_when_it_is_needed() {
    // Trousers and sneakers alone are equally far from their middle.
    let two_classes = bare(|name, shape, values| {
        if name.starts_with("class_emb") {
            *values = [&values[64..2 * 64], &values[7 * 64..8 * 64]].concat();
            shape[0] = 2;
        }
    });
    let model = Denoiser::load(&two_classes, &all_but(&["null_class", "class_names"])).unwrap();
    let mut sampling = Sampling::default();
    sampling.count = 1;
    sampling.steps = Some(1);
    sampling.classes = vec![1];
    assert_fails(model.sample(&sampling, |_, _| ()), &["null class", "--null-class"]);
    sampling.guidance = Some(1.0);
    model.sample(&sampling, |_, _| ()).unwrap();
}

#[test]
fn random_weights_are_refused_with_the_flags_that_are_missing() {
    let random = Checkpoint::from_leaves(checkpoint("unet").leaves().to_vec()).unwrap();
    let refusal = Denoiser::load(&random, &options(&[("groups", "8")])).unwrap_err().to_string();
    assert!(refusal.contains("denoise under none") && refusal.contains("--objective"), "{refusal}");
    assert!(!refusal.contains("--groups"), "{refusal}");
}

#[test]
fn fine_tuning_finds_the_old_settings_and_trains_for_a_new_objective() {
    let mut options = all_but(&["activation"]);
    options.settings.set("objective", "x0").unwrap();
    let trainer = Trainer::fine_tune(&bare(|_, _, _| ()), 10, Recipe::default(), &options).unwrap();
    let found = ["activation", "objective"].map(|name| trainer.settings().get(name).unwrap());
    assert_eq!(found, ["silu", "x0"]);
}
