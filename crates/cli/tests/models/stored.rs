//! Files in the first version of each stored format. Every release must go on reading them, so
//! they are never made again: a new version gets new files beside them.

use std::fs;

use image::AnimationDecoder;
use serde_json::{Value, json};
use splashdown_checkpoint::Checkpoint;
use splashdown_models::{Options, Vae};

use crate::{
    files::Numbers,
    support::{User, fixture},
};

/// A run at step 2 in which nearly every setting and flag differs from its default, and its data.
fn with_run() -> User {
    User::with_copy("stored/training-1", ".")
}

fn read_json(user: &User, name: &str) -> Value {
    serde_json::from_slice(&fs::read(user.file(name)).unwrap()).unwrap()
}

#[test]
fn the_settings_mean_what_they_did() {
    let (user, file) = (with_run(), fixture("stored/training-1/expected.safetensors"));
    user.save("x.npy", &Numbers::of(&file, "x"));
    // What real Flax gave for this run.
    user.types(0, "predict run --x x.npy --t 0.3 --labels 1 -o out.npy --force");
    user.load("out.npy").assert_close(&Numbers::of(&file, "output"));
    // What the release that wrote the run drew from it.
    user.types(
        0,
        "sample run --noise x.npy --class cat,dog --steps 3 --sampler ddim -o out.npy --force",
    );
    user.load("out.npy").assert_close(&Numbers::of(&file, "sampled"));
}

#[test]
fn a_run_resumes_as_it_would_have() {
    let user = with_run();
    let mut plan = read_json(&user, "run/2/training.json");
    user.types(0, "train pictures -o run --resume --steps 4").says("from step 2 to 4");
    plan["recipe"]["steps"] = json!(4);
    assert_eq!(read_json(&user, "run/4/training.json"), plan);
    assert_eq!(
        read_json(&user, "run/4/splashdown.json"),
        read_json(&user, "run/2/splashdown.json")
    );

    // The loss of step 3 rests on the weights and the seed, and that of step 4 on Adam's state.
    let metrics = fs::read_to_string(user.file("run/metrics.csv")).unwrap();
    let loss = |row: &str| row.split(',').nth(1).unwrap().parse::<f64>().unwrap();
    let losses: Vec<_> = metrics.lines().skip(1).map(loss).collect();
    assert_eq!(losses.len(), 4);
    for (found, expected) in losses.iter().zip([0.777245, 0.896127, 0.772487, 0.494393]) {
        assert!((found - expected).abs() < 1e-3, "{losses:?}");
    }
}

/// Or else a run that began on an array could not be resumed.
#[test]
fn an_array_of_pictures_has_the_checksum_that_it_had() {
    let user = with_run();
    user.types(0, "train pictures.npz -o new --init run --steps 1 --preview-every 0");
    assert_eq!(read_json(&user, "new/1/training.json")["data_crc32c"], 1_666_634_047);
}

#[test]
fn a_run_of_a_later_format_is_refused_and_left_as_it_is() {
    for name in ["training.json", "splashdown.json"] {
        let user = with_run();
        user.write(&format!("run/2/{name}"), r#"{"format_version": 2, "keep": "all"}"#);
        let before = user.files("run");
        let said = user.types(2, "train pictures -o run --resume --steps 4");
        said.says(&format!("{name}: format version 2 needs a newer splashdown"));
        assert_eq!(user.files("run"), before);
    }
}

/// Each was encoded from 6 frames of 13x7 at 5 a second, and all but ComfyUI's were normalised.
#[test]
fn the_note_in_a_latents_file_gives_back_what_went_in() {
    let user = User::with_copy("stored/latents-1", ".");
    user.types(0, "decode @video-vae latent.latent -o raw.npy --force").says("as raw");
    assert_eq!(user.load("raw.npy").shape, [1, 3, 6, 7, 13]);
    for name in ["latent.npy", "latent.safetensors"] {
        user.types(0, &format!("decode @video-vae {name} -o out.npy --force"))
            .says("undid the wan");
        user.load("out.npy").assert_close(&user.load("raw.npy"));
    }
    user.types(0, "decode @video-vae latent.npy -o out.gif --force");
    let gif = std::io::Cursor::new(fs::read(user.file("out.gif")).unwrap());
    let mut frames = image::codecs::gif::GifDecoder::new(gif).unwrap().into_frames();
    assert_eq!(frames.next().unwrap().unwrap().delay().numer_denom_ms(), (200, 1));
}

/// The latent was normalised with a shift of 0.5 and a scale of 2, which only its note records. Both
/// it and the folder of pictures record the fingerprint of the fixtures' `sd-vae`.
#[test]
fn folder_jobs_carry_on_from_what_they_recorded() {
    let user = User::with_copy("stored/decoded-1", ".");
    user.types(0, "convert @sd-vae vae --to safetensors");
    user.configure("vae/config.json", json!({"scaling_factor": 2.0, "shift_factor": 0.5}));
    for line in
        ["encode vae pictures -o latents --normalize auto", "decode @sd-vae latents -o decoded"]
    {
        assert!(!user.types(0, line).says("1 already done").err.contains("warning"));
        user.types(2, &format!("{line} --groups 4")).says("other weights");
    }
    user.types(0, "encode vae pictures/a.png -o raw.npy");
    user.types(0, "decode vae raw.npy -o expected.npy");
    user.types(0, "decode @sd-vae latents/a.npy -o out.npy");
    user.load("out.npy").assert_close(&user.load("expected.npy"));
}

/// These records have no checksums of their inputs.
#[test]
fn folder_jobs_tell_by_the_time_that_an_input_has_changed() {
    let user = User::with_copy("stored/decoded-1", ".");
    user.types(0, "convert @sd-vae vae --to safetensors");
    user.configure("vae/config.json", json!({"scaling_factor": 2.0, "shift_factor": 0.5}));
    for (name, hours) in [("latents/a.npy", 1), ("decoded/a.png", 2)] {
        let then = std::time::SystemTime::now() - std::time::Duration::from_secs(3600 * hours);
        fs::File::options().write(true).open(user.file(name)).unwrap().set_modified(then).unwrap();
    }
    user.types(2, "decode vae latents -o decoded").says("latents have changed");
    user.types(0, "encode vae pictures -o latents --normalize auto").says("wrote 1 output");
}

/// Or else no VAE would decode the latents that an earlier release made with it.
#[test]
fn an_encoder_has_the_digest_that_it_had() {
    for (model, bf16, f16) in [
        ("sd-vae", "4a163bdcdb5f5274", "135bbdb3352dea57"),
        ("video-vae", "f2a44cbfbf2cb872", "13cd36354fa687e7"),
    ] {
        let checkpoint = Checkpoint::open(&fixture(&format!("models/{model}/checkpoint"))).unwrap();
        let vae = Vae::load(&checkpoint, &Options::default()).unwrap();
        assert_eq!(json!(vae.encoder_digest().unwrap()), json!({"bf16": bf16, "f16": f16}));
    }
}

#[test]
fn a_note_of_a_later_format_is_refused_whatever_it_holds() {
    let user = User::new();
    user.save("z.npy", &Numbers::waves(&[1, 16, 1, 1]));
    let note = json!({"format_version": 2, "width": [3, 13], "prompt": "a cat ".repeat(200)});
    let line = format!("\nsplashdown {note}\n");
    user.write("z.npy", [fs::read(user.file("z.npy")).unwrap(), line.into()].concat());
    user.types(2, "decode @image-vae z.npy -o out.npy").says("z.npy").says("needs a newer");
}

/// Both data sets hold the same four samples of two classes, and `splashdown.json` is that of a
/// run on the first.
#[test]
fn data_sets_of_latents_and_a_run_on_them_mean_what_they_did() {
    let user = User::with_copy("stored/dataset-1", ".");
    for set in ["webdataset", "tfrecord"] {
        let line = format!("train {set} -o {set}-run --steps 1 --batch 4 --preview-every 0");
        user.types(0, &line).says("latents of 4 pictures of 32x32, with 4 channels and 2 classes");
        let metrics = fs::read_to_string(user.file(&format!("{set}-run/metrics.csv"))).unwrap();
        let loss: f64 = metrics.lines().nth(1).unwrap().split(',').nth(1).unwrap().parse().unwrap();
        assert!((loss - 1.0802).abs() < 5e-3, "{set}: {loss}");
    }
    let stored = read_json(&user, "splashdown.json");
    assert_eq!(read_json(&user, "webdataset-run/splashdown.json")["latents"], stored["latents"]);
    fs::copy(user.file("splashdown.json"), user.file("webdataset-run/1/splashdown.json")).unwrap();
    let said = user.types(0, "sample webdataset-run/1 --vae @sd-vae --class dog --steps 1");
    assert!(!said.says("16 pictures of 32x32").err.contains("warning"));
    let line = "sample webdataset-run/1 --count 1 --steps 1 --vae tuned";
    let rule = "match = 'decoder.conv_in.bias', scale = 2.0";
    let vae = fixture("models/sd-vae/checkpoint");
    user.run(0, &["convert", &vae, "tuned", "--preset", "flax-vae", "--rule", rule]);
    user.types(2, line).says("--any-vae if only its decoder differs");
    user.types(0, &format!("{line} --any-vae"));

    user.configure("tfrecord/manifest.json", json!({"format_version": 2}));
    user.types(2, "train tfrecord -o later").says("manifest.json").says("needs a newer");
}
