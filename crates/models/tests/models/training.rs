use std::{collections::BTreeMap, num::NonZero};

use splashdown_checkpoint::write::{self, WriteOptions};
use splashdown_checkpoint::{Checkpoint, Reader};
use splashdown_models::{Array, Metrics, Options, Recipe, Sampling, Settings, Trainer};

use crate::support::*;

/// As in scripts/make_training_fixture.py.
fn recipe() -> Recipe {
    let mut recipe = Recipe::default();
    (recipe.steps, recipe.warmup, recipe.learning_rate) = (5, Some(2), 0.01);
    (recipe.clip_norm, recipe.weight_decay, recipe.ema_decay) = (3.0, 0.1, 0.3);
    recipe
}

fn trainer(recipe: Recipe, options: &Options) -> Trainer {
    Trainer::fine_tune(&checkpoint("unet"), 3, recipe, options).unwrap()
}

fn fit(trainer: &mut Trainer) -> Metrics {
    let x = pictures(&expected("unet"), "x");
    trainer.fit(&x, &[3.0, 412.5, 999.0], &[2, 0, 3], &x).unwrap()
}

/// Every number of the state, by its item and its name.
fn state(trainer: &Trainer) -> BTreeMap<String, Vec<f32>> {
    let named = |(item, tree): (&str, Checkpoint)| {
        let leaves = tree.leaves().iter();
        leaves
            .map(|it| (format!("{item}.{}", it.name()), it.read_f32().unwrap()))
            .collect::<Vec<_>>()
    };
    trainer.items().unwrap().into_iter().flat_map(named).collect()
}

/// The oracle kept every seventh number. `base` is taken from both sides first.
fn relative_error(found: &[f32], oracle: &[f32], base: &[f32]) -> f32 {
    let length = |a: &[f32]| {
        a.iter().step_by(7).zip(oracle).map(|(a, b)| (a - b).powi(2)).sum::<f32>().sqrt()
    };
    length(found) / length(base).max(1e-4)
}

#[test]
fn gradients_match_flax() {
    let (oracle, mut recipe) = (fixture("unet/training.safetensors"), recipe());
    recipe.clip_norm = 1e9;
    let mut trainer = trainer(recipe, &Options::default());
    fit(&mut trainer);
    let state = state(&trainer);
    for name in checkpoint("unet").leaves().iter().map(|leaf| leaf.name()) {
        // Adam's first moment is now a tenth of the gradient.
        let found: Vec<_> =
            state[&format!("opt_state.mu.{name}")].iter().map(|x| 10.0 * x).collect();
        let oracle = oracle.leaf(&format!("gradients.{name}")).unwrap().read_f32().unwrap();
        let error = relative_error(&found, &oracle, &vec![0.0; found.len()]);
        assert!(error < 1e-3, "{name} is off by {error}");
    }
}

#[test]
fn five_steps_match_optax() {
    let (oracle, mut trainer) =
        (fixture("unet/training.safetensors"), trainer(recipe(), &Options::default()));
    let (read, before) =
        (|name: &str| oracle.leaf(name).unwrap().read_f32().unwrap(), state(&trainer));
    let metrics = read("metrics");
    assert!(metrics[1] > 3.0 && metrics[13] < 3.0, "some steps should be clipped, and some not");
    for expected in metrics.chunks(3) {
        let Metrics { loss, gradient_norm, learning_rate, .. } = fit(&mut trainer);
        let found = [loss, gradient_norm, learning_rate].map(|x| x as f32);
        let is_close = found.iter().zip(expected).all(|(a, b)| (a - b).abs() <= 1e-3 * b);
        assert!(is_close, "{found:?}, not {expected:?}");
    }
    let is_weight = |name: &str| name.starts_with("params.") || name.starts_with("ema.");
    for (name, found) in state(&trainer).iter().filter(|(name, _)| is_weight(name)) {
        let error = relative_error(found, &read(name), &before[name]);
        assert!(error < 2e-3, "{name} is off by {error} of how far it moved");
    }
}

#[test]
fn the_weights_do_not_depend_on_the_threads() {
    let trained = |threads| {
        let mut options = Options::default();
        options.threads = NonZero::new(threads);
        let mut trainer = trainer(recipe(), &options);
        let values = (0..7 * 3 * 32 * 32).map(|at| (at as f32).sin()).collect();
        let batch = Array::new([7, 3, 32, 32], values).unwrap();
        (0..2).for_each(|_| _ = trainer.step(&batch, &[1]).unwrap());
        state(&trainer)
    };
    let alone = trained(1);
    assert!(alone == trained(2) && alone == trained(5));
}

/// Training and sampling must mean the same by an objective, a time and a class.
#[test]
fn each_objective_learns_to_draw_its_classes() {
    let shade = |class: usize| [-0.6, 0.0, 0.6][class % 3];
    let values = (0..12).flat_map(|class| [shade(class); 3 * 4 * 4]).collect();
    let batch = Array::new([12, 3, 4, 4], values).unwrap();
    for objective in ["v", "flow"] {
        let mut recipe = Recipe::default();
        (recipe.steps, recipe.learning_rate) = (120, 0.01);
        let mut trainer = trainer(recipe, &options(&[("objective", objective), ("size", "4x4")]));
        (0..120).for_each(|_| _ = trainer.step(&batch, &[0, 1, 2].repeat(4)).unwrap());
        let mut sampling = Sampling::default();
        (sampling.count, sampling.guidance, sampling.steps) = (9, Some(1.0), Some(10));
        let drawn = trainer.denoiser().unwrap().sample(&sampling, |_, _| ()).unwrap();
        for (class, picture) in drawn.pictures().enumerate() {
            let mean = picture.iter().sum::<f32>() / 48.0;
            assert!((mean - shade(class)).abs() < 0.25, "{objective}: {mean} for class {class}");
        }
    }
}

#[test]
fn each_epoch_shows_every_picture_once() {
    let mut recipe = recipe();
    recipe.batch = 4;
    let order: Vec<_> =
        trainer(recipe, &Options::default()).batches(10).take(5).flatten().collect();
    assert_ne!(order[..10], order[10..]);
    for epoch in order.chunks(10) {
        assert!((0..10).all(|picture| epoch.contains(&picture)));
    }
}

#[test]
fn a_step_that_fails_changes_nothing() {
    let mut trainer = trainer(recipe(), &Options::default());
    let (before, x) = (state(&trainer), pictures(&expected("unet"), "x"));
    let huge = Array::new(x.shape(), vec![3e38; x.values().len()]).unwrap();
    assert_fails(trainer.fit(&x, &[1.0], &[0], &huge), &["the loss is"]);
    assert_fails(trainer.step(&x, &[4]), &["no class 4"]);
    assert!(state(&trainer) == before);
}

#[test]
fn dropout_does_not_hide_a_bad_label() {
    let mut recipe = recipe();
    recipe.label_dropout = 1.0;
    let x = pictures(&expected("unet"), "x");
    assert_fails(trainer(recipe, &Options::default()).step(&x, &[4]), &["no class 4"]);
}

#[test]
fn fine_tuning_keeps_the_embedding_of_each_class_that_stays() {
    let embedding = |trainer: &Trainer| -> Vec<Vec<f32>> {
        state(trainer)["params.class_emb.embedding.value"].chunks(12).map(Vec::from).collect()
    };
    let named = trainer(recipe(), &options(&[("class_names", r#"["a", "b", "c"]"#)]));
    let old = embedding(&named);
    let folder = tempfile::tempdir().unwrap();
    let saved = &format!("{}/model", folder.path().display());
    let with_names = WriteOptions::new().file(Settings::FILE, named.settings().to_json());
    write::save(&checkpoint("unet"), saved, &with_names, &Reader::new()).unwrap();
    let tuned = |classes, settings: &[_]| {
        let saved = Checkpoint::open(saved).unwrap();
        let rows =
            embedding(&Trainer::fine_tune(&saved, classes, recipe(), &options(settings)).unwrap());
        rows.iter().map(|row| old.iter().position(|old| old == row)).collect::<Vec<_>>()
    };
    assert_eq!(tuned(2, &[("class_names", r#"["c", "new"]"#)]), [Some(2), None, Some(3)]);
    assert_eq!(tuned(4, &[]), [Some(0), Some(1), Some(2), None, Some(3)]);
}
