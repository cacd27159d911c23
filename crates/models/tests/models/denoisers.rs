use std::num::NonZero;

use splashdown_checkpoint::Checkpoint;
use splashdown_models::{Array, Denoiser, Options, Sampler, Sampling};

use crate::support::*;

fn unet(settings: &[(&str, &str)]) -> Denoiser {
    Denoiser::load(&checkpoint("unet"), &options(settings)).unwrap()
}

fn predicted(model: &Denoiser, expected: &Checkpoint) -> Array {
    let list = |name| expected.get(name).map_or(Vec::new(), |leaf| leaf.read_f32().unwrap());
    let labels: Vec<_> = list("labels").into_iter().map(|label| label as usize).collect();
    model.predict(&pictures(expected, "x"), &list("t"), &labels).unwrap()
}

fn sampling(sampler: Sampler, steps: usize, noise: Option<Array>) -> Sampling {
    let mut sampling = Sampling::default();
    (sampling.sampler, sampling.steps, sampling.noise) = (Some(sampler), Some(steps), noise);
    sampling
}

#[test]
fn the_unet_matches_flax_under_each_setting() {
    let expected = expected("unet");
    let usual = pictures(&expected, "output");
    assert_close(&predicted(&unet(&[]), &expected), &usual);
    let names = expected.leaves().iter().map(|leaf| leaf.name());
    let cases: Vec<_> = names.filter_map(|name| Some((name, name.split_once('=')?))).collect();
    assert_eq!(cases.len(), 12);
    for (name, setting) in cases {
        let wanted = pictures(&expected, name);
        assert!(error(&usual, &wanted) > 1e-3, "{name} should make a difference");
        assert!(error(&predicted(&unet(&[setting]), &expected), &wanted) < 1e-4, "{name}");
    }
}

#[test]
fn guided_sampling_matches_flax_with_diffusers_schedulers() {
    let expected = expected("unet");
    for (sampler, objective) in
        [(Sampler::Ddim, "noise"), (Sampler::DpmSolver, "noise"), (Sampler::Euler, "flow")]
    {
        let mut sampling = sampling(sampler, 4, Some(pictures(&expected, "x")));
        sampling.guidance = Some(1.5);
        let found = unet(&[("objective", objective)]).sample(&sampling, |_, _| ()).unwrap();
        let error = error(&found, &pictures(&expected, sampler.name()));
        assert!(error < 1e-3, "{sampler} is off by {error}");
    }
}

#[test]
fn a_unet2dmodel_matches_diffusers_and_follows_its_scheduler() {
    let (expected, checkpoint) = (expected("ddpm"), checkpoint("ddpm"));
    let model = Denoiser::load(&checkpoint, &Options::default()).unwrap();
    assert_close(&predicted(&model, &expected), &pictures(&expected, "output"));
    let sampling = sampling(Sampler::Ddim, 4, Some(pictures(&expected, "x")));
    assert!(
        error(&model.sample(&sampling, |_, _| ()).unwrap(), &pictures(&expected, "ddim")) < 1e-3
    );
    assert_eq!(model.shape(&Sampling::default()).dims(), [16, 3, 8, 12]);
    assert_fails(Denoiser::load(&checkpoint, &options(&[("groups", "4")])), &["`groups`"]);
}

#[test]
fn a_seed_gives_the_same_pictures_at_any_thread_count_and_any_count() {
    let draw = |threads, count, seed| {
        let (mut options, mut sampling) =
            (options(&[("size", "12x8")]), sampling(Sampler::Ddpm, 3, None));
        (options.threads, sampling.count, sampling.seed) = (NonZero::new(threads), count, seed);
        let model = Denoiser::load(&checkpoint("unet"), &options).unwrap();
        model.sample(&sampling, |_, _| ()).unwrap()
    };
    let five = draw(1, 5, 7);
    assert_eq!(five, draw(2, 5, 7));
    assert_eq!(five, draw(7, 5, 7));
    let two = draw(2, 2, 7);
    assert_close(&two, &Array::new(two.shape(), five.values()[..2 * 3 * 96].to_vec()).unwrap());
    assert!(error(&draw(1, 5, 8), &five) > 0.5);
}

#[test]
fn ddpm_adds_fresh_noise_of_the_posteriors_variance() {
    let silent = changed(&checkpoint("unet"), |leaf| match leaf.name().starts_with("out_conv") {
        true => Some(filled(&leaf, leaf.shape().unwrap(), 0.0)),
        false => Some(leaf),
    });
    let betas =
        [("timesteps", "2"), ("beta_start", "0.1"), ("beta_end", "0.5"), ("clip_sample", "false")];
    let zeros = Array::new([4, 3, 32, 32], vec![0.0; 12 << 10]).unwrap();
    let model = Denoiser::load(&silent, &options(&betas)).unwrap();
    let drawn = model.sample(&sampling(Sampler::Ddpm, 2, Some(zeros)), |_, _| ()).unwrap();
    let variance = drawn.values().iter().map(|x| x * x).sum::<f32>() / (12 << 10) as f32;
    // The first step's noise, which the last step divides by the root of 1 - 0.1.
    let expected = 0.5 * (1.0 - 0.9) / (1.0 - 0.9 * 0.5) / 0.9;
    assert!((variance / expected - 1.0).abs() < 0.05, "{variance}, not {expected}");
}

#[test]
fn what_cannot_be_drawn_is_refused_before_any_step() {
    let refused = |settings: &[_], change: fn(&mut Sampling), words: &[&str]| {
        let mut sampling = Sampling::default();
        change(&mut sampling);
        assert_fails(unet(settings).sample(&sampling, |_, _| panic!("the work began")), words);
    };
    refused(&[], |it| it.classes = vec![4], &["no class 4", "0 to 3"]);
    refused(&[], |it| it.steps = Some(0), &["1 to 1000 steps"]);
    refused(&[], |it| it.guidance = Some(f32::NAN), &["finite"]);
    refused(&[], |it| it.sampler = Some(Sampler::Euler), &["flow matching"]);
    refused(&[], |it| it.count = usize::MAX, &["memory"]);
    refused(&[("size", "30x32")], |_| (), &["multiples of 4"]);
    refused(&[("size", "400000x400000")], |_| (), &["memory"]);
    refused(&[("null_class", "none")], |it| it.guidance = Some(2.0), &["null class"]);
}

#[test]
fn a_class_goes_by_its_name_or_its_number() {
    let model = unet(&[("class_names", r#"["Bag", "2", "coat"]"#)]);
    assert_eq!(["bag", "2", "coat", "0"].map(|name| model.class(name).unwrap()), [0, 1, 2, 0]);
    assert_fails(model.class("shoe"), &["`shoe`", "Bag, 2, coat"]);
}

/// With clipping, DDIM ruins guided pictures.
#[test]
fn the_usual_sampler_is_ddpm_with_guidance_and_ddim_without() {
    let model = unet(&[("size", "4x4")]);
    for (guidance, sampler) in [(None, Sampler::Ddpm), (Some(1.0), Sampler::Ddim)] {
        let [usual, named] =
            [Sampling::default(), sampling(sampler, 50, None)].map(|mut sampling| {
                (sampling.count, sampling.guidance) = (1, guidance);
                model.sample(&sampling, |_, _| ()).unwrap()
            });
        assert_eq!(usual, named);
    }
}

#[test]
fn a_last_step_that_overflows_is_an_error_and_not_a_picture() {
    let no_signal = [("beta_start", "0.9"), ("beta_end", "0.99")];
    for (settings, guidance) in [(&no_signal[..], 1.0), (&[], 3e38)] {
        let mut sampling = sampling(Sampler::DpmSolver, 1, Some(pictures(&expected("unet"), "x")));
        sampling.guidance = Some(guidance);
        assert_fails(unet(settings).sample(&sampling, |_, _| ()), &["NaN or infinite"]);
    }
}

#[test]
fn a_limit_beyond_the_machine_does_not_abort_the_process() {
    let (mut options, mut sampling) = (Options::default(), Sampling::default());
    (options.max_memory, sampling.count) = (Some(usize::MAX), usize::MAX);
    let model = Denoiser::load(&checkpoint("unet"), &options).unwrap();
    assert_fails(model.sample(&sampling, |_, _| ()), &["memory"]);
}
