use serde_json::json;

use crate::files::Numbers;
use crate::support::User;

/// A copy of a fixture in the folder `model`, whose files a test may change.
fn copy_of(model: &str) -> User {
    User::with_copy(&format!("models/{model}/checkpoint"), "model")
}

#[test]
fn settings_come_from_a_flag_or_else_from_the_file() {
    let user = copy_of("unet");
    for name in ["x", "t", "labels"] {
        user.save(&format!("{name}.npy"), &Numbers::expected("unet", name));
    }
    let predicts = |flags: &str, expected: &str| {
        user.types(
            0,
            &format!(
                "predict model --x x.npy --t t.npy --labels labels.npy{flags} -o y.npy --force"
            ),
        );
        user.load("y.npy").assert_close(&Numbers::expected("unet", expected));
    };
    predicts("", "output");
    predicts(" --skip-first true", "skip_first=true");
    user.configure("model/splashdown.json", json!({"groups": 4}));
    predicts("", "groups=4");
    predicts(" --groups 8", "output");

    user.write("model/splashdown.json", r#"{"format_version": 1, "groups": 4}"#);
    let info = user.types(0, "info model --json").json();
    assert_eq!(info["model"], "unet");
    assert_eq!(info["model_details"]["settings"], json!({"format_version": 1, "groups": 4}));
    let assumed = info["model_details"]["assumed"].as_array().unwrap();
    assert!(assumed.contains(&json!("activation")) && !assumed.contains(&json!("groups")));
    user.types(0, "info model").says("(found from the weights when the model runs)");
    for (text, cause) in [(r#"{"grups": 4}"#, "`grups`"), (r#"{"format_version": 2}"#, "newer")] {
        user.write("model/splashdown.json", text);
        user.types(2, "sample model").says("splashdown.json").says(cause);
        user.types(0, "info model").says(cause);
        let details = user.types(0, "info model --json").json()["model_details"].take();
        assert!(details["cannot_run"].as_str().unwrap().contains(cause));
    }
}

#[test]
fn bfloat16_is_float32_with_a_warning_where_the_processor_lacks_it() {
    let user = User::new().with("SPLASHDOWN_ISA", "scalar");
    let line = "sample @unet --size 8x8 --steps 2";
    user.types(0, &format!("{line} -o plain.npy"));
    user.types(0, &format!("{line} -o asked.npy --precision bf16")).says("computing in float32");
    assert_eq!(user.load("asked.npy").values, user.load("plain.npy").values);
    user.types(2, &format!("{line} -o gpu.npy --precision bf16 --device gpu")).says("only the CPU");
}

#[test]
fn samples_go_to_a_grid_to_files_or_to_an_array() {
    let user = User::new();
    for output in ["grid.png", "files", "all.npy"] {
        let line = "sample @unet --count 5 --size 12x8 --steps 2 --seed 3 --class 2,0 -o";
        user.types(0, &format!("{line} {output}"));
    }
    assert_eq!(user.load("all.npy").shape, [5, 3, 8, 12]);
    assert_eq!(user.files("files").len(), 5);
    let grid = user.picture("grid.png");
    assert_eq!(grid.dimensions(), (3 * 14 - 2, 2 * 10 - 2));
    assert_eq!(
        image::imageops::crop_imm(&grid, 14, 10, 12, 8).to_image(),
        user.picture("files/00004.png")
    );
    assert_eq!(grid.get_pixel(30, 12).0, [255; 3]);
}

#[test]
fn the_schedule_and_the_size_are_never_guessed() {
    let (user, line) = (copy_of("ddpm"), "sample model --count 1 --steps 1");
    assert!(!user.types(0, line).err.contains("warning"));
    std::fs::remove_file(user.file("model/scheduler_config.json")).unwrap();
    user.types(2, line).says("no scheduler_config.json");
    user.types(0, "info model").says("linear (assumed)");
    let line = format!("{line} --objective noise --beta-schedule linear");
    user.types(0, &line);
    user.configure("model/config.json", json!({"sample_size": null}));
    user.types(2, &line).says("give the setting `size`");
    user.types(0, &format!("{line} --size 8x8"));
}

#[test]
fn settings_that_were_found_can_be_kept_and_own_pictures_give_the_size() {
    let user = User::with_copy("../models/fashion-mnist", "model");
    let line = "sample model --count 6 --steps 10 --guidance 3 -o";
    user.types(0, &format!("{line} own"));
    user.types(0, &format!("{line} right.npy"));
    std::fs::remove_file(user.file("model/splashdown.json")).unwrap();
    let said = user.types(0, &format!("{line} found.npy --pictures own"));
    assert_eq!(user.load("found.npy"), user.load("right.npy"));

    let (_, json) = said.err.split_once("splashdown.json beside the weights: ").unwrap();
    user.write("model/splashdown.json", json.lines().next().unwrap());
    assert!(!user.types(0, &format!("{line} kept.npy")).err.contains("warning"));
    assert_eq!(user.load("kept.npy"), user.load("right.npy"));
}

#[test]
fn a_pipelines_unet_finds_the_scheduler_next_door() {
    let user = User::with_copy("models/ddpm/checkpoint", "all/unet");
    let scheduler = user.file("all/unet/scheduler_config.json");
    user.write("all/scheduler/scheduler_config.json", std::fs::read(&scheduler).unwrap());
    std::fs::remove_file(scheduler).unwrap();
    user.save("x.npy", &Numbers::expected("ddpm", "x"));
    for model in ["all/unet", "all/unet/", "all/unet/diffusion_pytorch_model.safetensors"] {
        user.types(0, &format!("sample {model} --noise x.npy --steps 4 -o y.npy --force"));
        user.load("y.npy").assert_close(&Numbers::expected("ddpm", "ddim"));
    }
}

#[test]
fn a_number_never_stands_for_a_class_that_another_number_names() {
    let user = copy_of("unet");
    user.configure("model/splashdown.json", json!({"class_names": ["1", "2", "3"]}));
    let line = "--count 1 --steps 1 --size 8x8 --class";
    user.types(2, &format!("sample model {line} 0")).says("label 0 is `1`");
    user.types(0, &format!("sample model {line} 1 -o named.npy"));
    user.types(0, &format!("sample @unet {line} 0 -o first.npy"));
    assert_eq!(user.load("named.npy"), user.load("first.npy"));
}

#[test]
fn a_foreign_unets_latents_are_not_clipped_and_have_the_vaes_scale() {
    let user = User::with_copy("models/sd-vae/checkpoint", "vae");
    user.draw("in/a.png", [32, 32], 0);
    user.types(0, "dataset vae in -o set --size 32x32");
    user.types(0, "train set -o run --steps 1 --batch 1 --preview-every 0");
    user.types(0, "convert run unet --item ema");
    let mut settings = user.types(0, "info unet --json").json()["model_details"]["settings"].take();
    settings.as_object_mut().unwrap().retain(|name, _| name != "latents" && name != "clip_sample");
    settings["size"] = json!("4x4");
    user.write("unet/splashdown.json", settings.to_string());
    let line = "sample unet --vae vae --count 1 --steps 2 -o y.npy --force";
    let draw = |flags: &str| {
        user.types(0, &format!("{line}{flags}"));
        user.load("y.npy")
    };
    let usual = draw("");
    assert_eq!(usual, draw(" --clip-sample false --normalize sd"));
    assert_ne!(usual, draw(" --clip-sample true"));
    assert_ne!(usual, draw(" --normalize none"));
    user.write("vae/config.json", r#"{"norm_num_groups": 2}"#);
    user.types(2, line).says("name the pipeline with --normalize");
}

#[test]
fn a_models_files_may_have_a_byte_order_mark_and_no_invalid_bytes() {
    for file in ["splashdown.json", "config.json", "scheduler_config.json"] {
        let (user, file) = (copy_of("ddpm"), format!("model/{file}"));
        user.write("model/splashdown.json", r#"{"class_names": []}"#);
        let text = std::fs::read_to_string(user.file(&file)).unwrap();
        let wide = "\u{feff}".encode_utf16().chain(text.encode_utf16());
        user.write(&file, wide.flat_map(u16::to_le_bytes).collect::<Vec<_>>());
        user.types(0, "sample model --count 1 --steps 1");
        user.write(&file, b"{\"class_names\": [\"caf\xe9\"]}");
        user.types(2, "sample model").says("not valid UTF-8");
    }
}

#[test]
fn a_config_option_that_is_not_implemented_is_refused_by_name() {
    for (file, option, value) in [
        ("config.json", "resnet_time_scale_shift", "\"spatial\""),
        ("config.json", "attention_head_dim", "5"),
        ("config.json", "class_embed_type", "\"timestep\""),
        ("config.json", "from_the_future", "true"),
        ("scheduler_config.json", "thresholding", "true"),
    ] {
        let (user, file) = (copy_of("ddpm"), format!("model/{file}"));
        let text = std::fs::read(user.file(&file)).unwrap();
        let mut config: serde_json::Value = serde_json::from_slice(&text).unwrap();
        config[option] = serde_json::from_str(value).unwrap();
        user.write(&file, config.to_string());
        user.types(2, "sample model").says(&format!("`{option}`")).says("not implemented");
    }
}

#[test]
fn a_bad_request_names_its_cause_and_leaves_nothing() {
    let user = User::new();
    user.save("x.npy", &Numbers::waves(&[3, 3, 4, 4]));
    user.save("two.npy", &Numbers::waves(&[2]));
    for (line, cause) in [
        ("sample @unet --class 4", "no class 4"),
        ("sample @unet --class -1", "no class `-1`"),
        ("sample @unet --size 30", "multiples of 4"),
        ("sample @unet --size 500000x500000 -o a.npy", "memory"),
        ("sample @unet --count 18446744073709551615 -o a.npy", "limit"),
        ("sample @unet --count 18446744073709551615", "cannot hold"),
        ("sample @unet --count 1000 --columns 1 -o a.jpg", "a.jpg: it cannot hold 1000 pictures"),
        ("sample @unet --activation tanh", "gelu"),
        ("sample @ddpm --class 0", "unconditional"),
        ("sample @image-vae", "this is the image VAE"),
        ("predict @unet --x x.npy --t two.npy -o y.npy", "2 times for 3 pictures"),
        ("predict @unet --x x.npy --t nan -o y.npy", "NaN"),
        ("predict @unet --x x.npy --t 1 --labels 0.5 -o y.npy", "not the number of a class"),
    ] {
        user.types(2, line).says(cause);
    }
    assert_eq!(user.files(""), ["two.npy", "x.npy"]);
}
