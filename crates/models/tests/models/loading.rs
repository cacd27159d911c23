use std::fs;

use splashdown_checkpoint::{Checkpoint, Key, Leaf};
use splashdown_models::{Array, Denoiser, Kind, Options, Settings, Vae, detect};

use crate::support::*;

fn under(prefix: &str, leaf: &Leaf) -> Leaf {
    leaf.clone().with_path(Key::split(&format!("{prefix}.{}", leaf.name())))
}

#[test]
fn each_model_is_told_by_its_names() {
    for (model, kind) in [
        ("image-vae", Kind::ImageVae),
        ("sd-vae", Kind::ImageVae),
        ("video-vae", Kind::VideoVae),
        ("unet", Kind::Unet),
        ("ddpm", Kind::Ddpm),
    ] {
        assert_eq!(detect(&checkpoint(model)), Some(kind));
    }
    assert_eq!(detect(&expected("unet")), None);
    assert_fails(Vae::load(&checkpoint("unet"), &Options::default()), &["UNet", "not a VAE"]);
}

#[test]
fn missing_extra_and_misshapen_weights_are_listed_in_one_error() {
    let broken = changed(&checkpoint("image-vae"), |leaf| match leaf.name() {
        "decoder.conv_in.bias.value" => vec![],
        "encoder.mid_block.resnets.1.conv2.kernel.value" => {
            vec![filled(&leaf, &[3, 3, 5, 12], 0.0)]
        }
        "encoder.conv_out.bias.value" => vec![under("encoder.stray", &leaf), leaf],
        _ => vec![leaf],
    });
    let message = Vae::load(&broken, &Options::default()).err().unwrap().to_string();
    let faults: Vec<_> = message.lines().skip(1).map(str::trim).collect();
    let expected = [
        "missing    decoder.conv_in.bias [12]",
        "extra      encoder.stray.encoder.conv_out.bias [32]",
        "misshapen  encoder.mid_block.resnets.1.conv2.kernel is [3, 3, 5, 12], not [3, 3, 12, 12]",
    ];
    assert_eq!(faults, expected);
}

#[test]
fn of_a_training_state_the_average_is_taken() {
    let state = |names: [&'static str; 3]| {
        changed(&checkpoint("unet"), |leaf| {
            let other = filled(&leaf, leaf.shape().unwrap(), 1.0);
            [under(names[0], &leaf), under(names[1], &other), under(names[2], &other)]
        })
    };
    let x = pictures(&expected("unet"), "x");
    let output =
        |checkpoint| Denoiser::load(&checkpoint, &Options::default())?.predict(&x, &[5.0], &[]);
    let plain = output(checkpoint("unet")).unwrap();
    assert_eq!(output(state(["ema_params", "params", "opt.0.mu"])).unwrap(), plain);
    assert_eq!(output(state(["model", "opt.mu", "opt.nu"])).unwrap(), plain);
    assert_fails(output(state(["student", "teacher", "opt.mu"])), &["`student.`", "--include"]);
}

#[test]
fn nan_in_the_weights_is_an_error_and_not_a_result() {
    let poisoned = changed(&checkpoint("sd-vae"), |leaf| match leaf.name() {
        "decoder.conv_in.bias" => Some(filled(&leaf, &[12], f32::NAN)),
        _ => Some(leaf),
    });
    let vae = Vae::load(&poisoned, &Options::default()).unwrap();
    assert_fails(vae.decode(&Array::new([1, 4, 1, 1], vec![0.0; 4]).unwrap()), &["NaN"]);
}

#[test]
fn a_setting_takes_only_what_it_can_be() {
    let mut settings = Settings::default();
    assert_fails(settings.set("colour", "red"), &["no setting `colour`"]);
    for (name, value) in [("groups", "0"), ("epsilon", "-1"), ("size", "3x"), ("variance", "steep")]
    {
        assert_fails(settings.set(name, value), &[name, value]);
    }
    settings.set("size", "12x8").unwrap();
    assert_eq!(settings.size(), Some([8, 12]));
    assert_fails(Denoiser::load(&checkpoint("unet"), &options(&[("groups", "5")])), &["5 groups"]);
}

#[test]
fn a_setting_that_the_model_would_ignore_is_refused() {
    let load = |model, setting| Vae::load(&checkpoint(model), &options(&[setting]));
    assert_fails(load("video-vae", ("groups", "2")), &["video VAE has no setting `groups`"]);
    assert_fails(load("image-vae", ("activation", "relu")), &["no setting `activation`"]);
}

#[test]
fn a_vae_in_a_whole_pipeline_follows_its_own_config() {
    let pipeline = tempfile::tempdir().unwrap();
    let (root, alone) = (pipeline.path(), checkpoint("sd-vae"));
    fs::write(root.join("model_index.json"), "{}").unwrap();
    for (part, model) in [("vae", "sd-vae"), ("unet", "ddpm")] {
        fs::create_dir(root.join(part)).unwrap();
        for name in ["config.json", "diffusion_pytorch_model.safetensors"] {
            let bytes = checkpoint(model).read_beside(name).unwrap().unwrap();
            fs::write(root.join(part).join(name), bytes).unwrap();
        }
    }
    let latent = pictures(&expected("sd-vae"), "latent");
    let [within, alone] = [Checkpoint::open(root.to_str().unwrap()).unwrap(), alone]
        .map(|model| Vae::load(&model, &Options::default()).unwrap().decode(&latent).unwrap());
    assert_eq!(within, alone);
}

#[test]
fn models_can_be_shared_between_threads() {
    fn shareable<T: Send + Sync + std::fmt::Debug>(model: T) -> String {
        format!("{model:?}")
    }
    let options = Options::default();
    assert!(shareable(Vae::load(&checkpoint("sd-vae"), &options)).contains("ImageVae"));
    assert!(shareable(Denoiser::load(&checkpoint("unet"), &options)).contains("Unet"));
}

/// Settings files hold these, so none may ever go.
#[test]
fn every_word_of_the_first_format_is_taken() {
    let kept = |name, word| options(&[(name, word)]).settings.get(name).unwrap();
    for (name, words) in [
        ("activation", "silu gelu relu"),
        ("stride_padding", "same symmetric"),
        ("null_class", "last none 3"),
        ("objective", "noise v x0 flow"),
        ("beta_schedule", "linear scaled_linear cosine"),
        ("variance", "fixed_small fixed_large"),
    ] {
        words.split(' ').for_each(|word| assert_eq!(kept(name, word), word));
    }
    for (name, other, usual) in [
        ("stride_padding", "SAME", "same"),
        ("stride_padding", "SYMMETRIC", "symmetric"),
        ("objective", "epsilon", "noise"),
        ("objective", "v_prediction", "v"),
        ("objective", "sample", "x0"),
        ("beta_schedule", "squaredcos_cap_v2", "cosine"),
        ("size", "32", "32x32"),
    ] {
        assert_eq!(kept(name, other), usual);
    }
}
