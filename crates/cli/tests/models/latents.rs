use serde_json::json;

use crate::{files::Numbers, support::User};

#[test]
fn a_normalisation_is_applied_noted_and_undone() {
    let user = User::new();
    user.save("a.npy", &Numbers::expected("image-vae", "pixels"));
    user.types(0, "encode @image-vae a.npy -o z.npy --force --normalize flux")
        .says("normalised for flux");
    let mut expected = Numbers::expected("image-vae", "encoded");
    user.save("raw.npy", &expected);
    expected.values.iter_mut().for_each(|raw| *raw = (*raw - 0.1159) * 0.3611);
    user.load("z.npy").assert_close(&expected);
    user.save("unnoted.npy", &expected);

    user.types(0, "decode @image-vae raw.npy -o plain.npy --force").says("as raw");
    for input in ["z.npy", "unnoted.npy --normalize flux"] {
        user.types(0, &format!("decode @image-vae {input} -o out.npy --force"))
            .says("undid the flux");
        user.load("out.npy").assert_close(&user.load("plain.npy"));
    }
    user.types(2, "decode @image-vae z.npy -o out.npy --force --normalize sd3")
        .says("for flux, not");
    user.types(2, "encode @image-vae a.npy -o z.latent --force --normalize flux").says("ComfyUI");
}

#[test]
fn a_latent_may_lack_its_batch_axis_unless_that_is_ambiguous() {
    let user = User::new();
    user.save("z.npy", &Numbers::expected("sd-vae", "latent").reshaped(&[4, 3, 2]));
    user.types(0, "decode @sd-vae z.npy -o out.npy --force");
    user.load("out.npy").assert_close(&Numbers::expected("sd-vae", "decoded"));
    user.save("z.npy", &Numbers::waves(&[16, 16, 1, 1]));
    user.types(2, "decode @video-vae z.npy -o out.npy --force").says("one clip or 16 pictures");
    user.save("z.npy", &Numbers::waves(&[16, 256, 64]));
    user.types(2, "decode @image-vae z.npy -o out.npy --force").says("--size");
}

#[test]
fn packed_latents_need_a_size_unless_they_show_it() {
    let user = User::new();
    // Nine rows of sixteen tokens are as many as make a square.
    let smooth = |at: usize| {
        let (token, channel, place) = (at / 64, at / 4 % 16, at % 4);
        let (y, x) = (token / 16 * 2 + place / 2, token % 16 * 2 + place % 2);
        (0.1 * y as f32 + channel as f32).sin() + (0.13 * x as f32 + 2.0 * channel as f32).sin()
    };
    user.save(
        "z.npy",
        &Numbers { shape: vec![1, 144, 64], values: (0..144 * 64).map(smooth).collect() },
    );
    user.types(0, "decode @image-vae z.npy -o wide.png").says("256x144");

    user.save("z.npy", &Numbers::waves(&[1, 4, 64]));
    user.types(2, "decode @image-vae z.npy -o a.png").says("do not show their shape");
    user.types(0, "decode @image-vae z.npy -o given.png --size 64x16").says("64x16");
    user.types(2, "decode @image-vae z.npy -o a.png --size 48x16").says("4 tokens");
    user.save("z.npy", &Numbers::waves(&[6, 64]));
    user.types(2, "decode @image-vae z.npy -o a.png").says("--size");
}

#[test]
fn a_file_of_several_arrays_needs_a_name() {
    let (user, file) = (User::new(), crate::support::fixture("models/unet/expected.safetensors"));
    std::fs::copy(file, user.file("many.safetensors")).unwrap();
    user.types(2, "decode @image-vae many.safetensors -o a.png").says("--leaf");
    let file = crate::support::fixture("models/sd-vae/expected.safetensors");
    std::fs::copy(file, user.file("many.safetensors")).unwrap();
    user.types(0, "decode @sd-vae many.safetensors -o usual.npy");
    user.load("usual.npy").assert_close(&Numbers::expected("sd-vae", "decoded"));
    user.types(0, "decode @sd-vae many.safetensors -o other.npy --leaf encoded");
    assert_ne!(user.load("other.npy"), user.load("usual.npy"));
}

#[test]
fn latents_are_decoded_only_by_a_vae_with_their_encoder() {
    let user = User::new();
    for half in ["encoder", "decoder"] {
        let rule = format!("match = '{half}.conv_in.bias', scale = 2.0");
        let vae = crate::support::fixture("models/sd-vae/checkpoint");
        user.run(0, &["convert", &vae, half, "--preset", "flax-vae", "--rule", &rule]);
    }
    user.types(0, "convert @sd-vae narrow --preset diffusers --dtype bfloat16");
    (0..2).for_each(|at| drop(user.draw(&format!("in/{at}.png"), [32, 32], at)));
    user.types(0, "encode @sd-vae in/0.png -o z.npy");
    user.types(0, "encode @sd-vae in/0.png -o z.latent");
    user.types(0, "dataset @sd-vae in -o set --size 32x32");
    user.types(0, "train set -o run --steps 1 --batch 1 --preview-every 0");
    user.types(0, "sample run --count 1 --steps 1 -o drawn.npy");
    for job in [
        "decode VAE z.npy",
        "decode VAE z.latent",
        "decode VAE drawn.npy",
        "sample run --count 1 --steps 1 --vae VAE",
    ] {
        let with = |vae| format!("{} -o out.png --force", job.replace("VAE", vae));
        user.types(2, &with("encoder")).says("made by another encoder");
        for vae in ["decoder", "narrow", "encoder --any-vae"] {
            assert!(!user.types(0, &with(vae)).err.contains("warning"));
        }
    }
}

#[test]
fn a_vae_keeps_its_unusual_groups_when_it_is_renamed() {
    let user = User::new();
    user.types(0, "convert @sd-vae vae --preset diffusers");
    let mut config: serde_json::Value =
        serde_json::from_slice(&std::fs::read(user.file("vae/config.json")).unwrap()).unwrap();
    config["norm_num_groups"] = 2.into();
    std::fs::write(user.file("vae/config.json"), config.to_string()).unwrap();
    user.run(0, &["convert", "vae", "renamed", "--rename", "^=first_stage_model."]);
    user.draw("in.png", [32, 32], 0);
    for vae in ["vae", "renamed"] {
        user.types(0, &format!("encode {vae} in.png -o {vae}.npy"));
    }
    assert_eq!(user.load("renamed.npy"), user.load("vae.npy"));
}

#[test]
fn latents_never_replace_the_models_weights() {
    let user = User::with_copy("models/sd-vae/checkpoint", "vae");
    user.draw("a.png", [8, 8], 0);
    let line = "encode vae a.png -o vae/diffusion_pytorch_model.safetensors";
    user.types(2, line).says("never written to");
    user.types(0, "encode vae a.png -o z.npy");
}

#[test]
fn auto_takes_the_numbers_of_the_models_config() {
    let (mean, deviation) = ([0.1, 0.2, 0.3, 0.4], [1.0, 2.0, 4.0, 8.0]);
    for (options, shift, scale) in [
        (json!({"scaling_factor": 0.13025}), [0.0; 4], [0.13025; 4]),
        (json!({"scaling_factor": 2.0, "shift_factor": 0.5}), [0.5; 4], [2.0; 4]),
        (
            json!({"scaling_factor": 0.5, "latents_mean": mean, "latents_std": deviation}),
            mean,
            deviation.map(|deviation: f32| 0.5 / deviation),
        ),
    ] {
        let user = User::with_copy("models/sd-vae/checkpoint", "vae");
        user.configure("vae/config.json", options);
        user.save("a.npy", &Numbers::expected("sd-vae", "pixels"));
        let mut expected = Numbers::expected("sd-vae", "encoded");
        user.save("raw.npy", &expected);
        let area = expected.shape[2] * expected.shape[3];
        for (at, value) in expected.values.iter_mut().enumerate() {
            *value = (*value - shift[at / area % 4]) * scale[at / area % 4];
        }
        user.types(0, "encode vae a.npy -o z.npy --force --normalize auto");
        user.load("z.npy").assert_close(&expected);

        // The note has the numbers, so a copy of the model with another config undoes them too.
        user.types(0, "decode vae raw.npy -o plain.npy --force");
        for line in ["@sd-vae z.npy", "vae z.npy --normalize auto"] {
            user.types(0, &format!("decode {line} -o out.npy --force"));
            user.load("out.npy").assert_close(&user.load("plain.npy"));
        }
        user.types(2, "decode @sd-vae z.npy -o out.npy --force --normalize auto")
            .says("not for sd");
        for line in ["encode vae a.npy", "decode vae raw.npy"] {
            let said = user.types(0, &format!("{line} -o out.npy --force --normalize sd"));
            said.says("warning: the sd normalisation").says("config.json gives");
        }
    }
}

#[test]
fn auto_is_refused_without_a_config_that_gives_the_numbers() {
    let user = User::with_copy("models/sd-vae/checkpoint", "vae");
    user.draw("a.png", [8, 8], 0);
    assert!(
        !user.types(0, "encode vae a.png -o z.npy --force --normalize sd").err.contains("warning")
    );
    user.types(2, "encode @image-vae a.png -o z.npy --force --normalize auto")
        .says("no config.json");
    for (options, cause) in [
        (json!({"scaling_factor": 0}), "cannot be 0"),
        (json!({"latents_mean": [0, 0], "latents_std": [1, 1]}), "2 shifts"),
        (json!({"_class_name": "AutoencoderKLFlux2"}), "AutoencoderKLFlux2"),
    ] {
        user.configure("vae/config.json", options);
        user.types(2, "encode vae a.png -o z.npy --force --normalize auto").says(cause);
        user.types(0, "encode vae a.png -o z.npy --force");
    }
}

#[test]
fn a_data_sets_shards_are_decoded_as_its_manifest_says() {
    let user = User::new();
    let mut right = Numbers { shape: vec![2, 3, 16, 24], values: Vec::new() };
    for seed in 0..2 {
        user.draw(&format!("in/{seed}.png"), [24, 16], seed);
        user.types(0, &format!("roundtrip @sd-vae in/{seed}.png -o {seed}.npy"));
        right.values.extend(user.load(&format!("{seed}.npy")).values);
    }
    let decoded = |input: &str| {
        user.types(0, &format!("decode @sd-vae {input} -o y.npy --force"));
        user.load("y.npy")
    };
    user.types(0, "dataset @sd-vae in -o tar --size 24x16 --normalize sd --channels-last");
    decoded("tar/latents-000000.tar").assert_close(&right);
    decoded("tar/latents-000000.tar/000000001.npy").assert_close(&user.load("1.npy"));
    user.types(0, "dataset @sd-vae in -o records --size 24x16 --format tfrecord");
    decoded("records/latents-000000.tfrecord").assert_close(&right);
    user.types(2, "decode @image-vae tar/latents-000000.tar -o z.npy").says("16 channels, not 4");

    // Moments that were saved again have no note, and are told by their deviations' one sign.
    user.types(0, "encode @sd-vae in/0.png -o moments.npy --posterior moments");
    user.save("bare.npy", &user.load("moments.npy"));
    decoded("bare.npy").assert_close(&user.load("0.npy"));
    user.save("other.npy", &Numbers::waves(&[1, 8, 2, 3]));
    user.types(2, "decode @sd-vae other.npy -o z.npy").says("with 4 channels");
}

#[test]
fn squares_that_became_channels_are_decoded_by_fluxs_vae_alone() {
    let user = User::new();
    // One square of 2x2 positions has its values in the same order in both forms.
    user.save("plain.npy", &Numbers::waves(&[1, 16, 2, 2]));
    user.save("square.npy", &Numbers::waves(&[1, 64, 1, 1]));
    user.types(0, "decode @image-vae plain.npy -o right.npy");
    user.types(0, "decode @image-vae square.npy -o y.npy");
    assert_eq!(user.load("y.npy"), user.load("right.npy"));
    user.types(2, "decode @sd-vae plain.npy -o z.npy").says("with 4 channels");
}
