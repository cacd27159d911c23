//! The VAE presets account for every leaf and setting, or refuse.

use serde_json::{Value, json};
use splashdown_checkpoint::write::{WriteOptions, save};
use splashdown_checkpoint::{Checkpoint, Key, Leaf, Reader};

use crate::support::{User, fixture};

impl User {
    pub fn json(&self, name: &str) -> Value {
        serde_json::from_slice(&std::fs::read(self.file(name)).unwrap()).unwrap()
    }

    /// Changes some options of a JSON file.
    pub fn configure(&self, name: &str, options: Value) {
        let mut config = self.json(name);
        config.as_object_mut().unwrap().extend(options.as_object().unwrap().clone());
        self.write(name, config.to_string());
    }
}

#[test]
fn a_leaf_that_the_vae_lacks_is_refused_by_name() {
    for (model, name) in [("sd-vae", "bn.running_skew"), ("video-vae", "decoder.odd.bias")] {
        let user = User::new();
        let source = Checkpoint::open(&fixture(&format!("models/{model}/checkpoint"))).unwrap();
        let odd = Leaf::from_f32(Key::split(name), &[2], vec![1.0; 2]).unwrap();
        let source = source.with_leaves([source.leaves(), &[odd]].concat()).unwrap();
        let file = user.file("vae.safetensors");
        save(&source, file.to_str().unwrap(), &WriteOptions::new(), &Reader::new()).unwrap();
        for preset in ["diffusers", "flax-vae"] {
            let line = format!("convert vae.safetensors {preset} --preset {preset}");
            user.types(2, &line).says(&format!("has no {name}"));
            let scale = if preset == "diffusers" { " --normalize none" } else { "" };
            user.types(0, &format!("{line} --exclude {name}{scale}"));
        }
    }
}

#[test]
fn diffusers_gets_no_folder_that_lacks_a_weight() {
    let (user, gap) = (User::new(), "--exclude decoder.conv_norm_out");
    let said = user.types(2, &format!("convert @sd-vae out --preset diffusers {gap}"));
    said.says("lacks decoder.conv_norm_out.bias");
    user.types(0, "convert @sd-vae out --preset flax-vae --include decoder");
}

#[test]
fn the_config_of_another_vae_is_refused() {
    for (options, cause) in [
        (json!({"_class_name": "AutoencoderKLFlux2"}), "AutoencoderKLFlux2"),
        (json!({"latent_channels": 16}), "16 channels"),
    ] {
        let user = User::with_copy("models/sd-vae/checkpoint", "vae");
        user.configure("vae/config.json", options);
        for preset in ["diffusers", "flax-vae"] {
            user.types(2, &format!("convert vae out --preset {preset}")).says(cause);
        }
    }
}

#[test]
fn a_pipelines_vae_keeps_its_own_config() {
    let user = User::with_copy("models/sd-vae/checkpoint", "all/vae");
    user.configure("all/vae/config.json", json!({"scaling_factor": 0.13025}));
    user.write("all/model_index.json", "{}");
    user.types(0, "convert @unet all/unet --to safetensors");
    user.types(0, "convert all out --preset diffusers");
    assert_eq!(user.json("out/config.json")["scaling_factor"], 0.13025);
}

#[test]
fn a_relative_of_the_video_vae_keeps_its_class_and_statistics() {
    let user = User::new();
    user.types(0, "convert @video-vae vae --preset diffusers");
    let own = json!({"_class_name": "AutoencoderKLQwenImage", "latents_mean": vec![0.5; 16]});
    user.configure("vae/config.json", own);
    user.types(0, "convert vae flax.safetensors --preset flax-vae");
    user.types(0, "convert flax.safetensors back --preset diffusers");
    assert_eq!(user.json("back/config.json"), user.json("vae/config.json"));
}

#[test]
fn the_settings_reach_the_config_or_are_refused() {
    let user = User::with_copy("models/sd-vae/checkpoint", "vae");
    user.write("vae/splashdown.json", r#"{"groups": 4}"#);
    user.types(0, "convert vae out --preset diffusers");
    assert_eq!(user.json("out/config.json")["norm_num_groups"], 4);
    user.write("vae/splashdown.json", r#"{"epsilon": 1e-5}"#);
    user.types(2, "convert vae other --preset diffusers").says("`epsilon` is");
}

#[test]
fn a_latent_scale_is_never_guessed() {
    let user = User::with_copy("models/sd-vae/checkpoint", "vae");
    user.write("vae/config.json", r#"{"norm_num_groups": 2}"#);
    let line = "convert vae out --preset diffusers";
    user.types(2, line).says("give --normalize sd or sdxl or none");
    user.types(2, &format!("{line} --normalize flux")).says("4 channels");
    user.types(2, "convert vae out --normalize sd").says("goes with the preset diffusers");
    user.types(0, &format!("{line} --normalize sdxl"));
    assert_eq!(user.json("out/config.json")["scaling_factor"], 0.13025);

    user.types(2, "convert @image-vae wide --preset diffusers").says("flux or sd3");
    user.types(0, "convert @image-vae wide --preset diffusers --normalize sd3");
    assert_eq!(user.json("wide/config.json")["shift_factor"], 0.0609);

    // diffusers' own files from before the option mean its default.
    user.configure("vae/config.json", json!({"_class_name": "AutoencoderKL"}));
    user.types(0, "convert vae old --preset diffusers");
    assert_eq!(user.json("old/config.json")["scaling_factor"], 0.18215);
}

#[test]
fn diffusers_gets_a_size_for_its_tiles() {
    let user = User::with_copy("models/image-vae/checkpoint", "vae");
    user.write("vae/config.json", r#"{"scaling_factor": 0.3611, "shift_factor": 0.1159}"#);
    user.types(0, "convert vae out --preset diffusers");
    assert_eq!(user.json("out/config.json")["sample_size"], 1024);
}

#[test]
fn the_activation_outlives_a_preset() {
    let user = User::with_copy("models/sd-vae/checkpoint", "vae");
    user.configure("vae/config.json", json!({"act_fn": "relu"}));
    user.draw("a.png", [8, 8], 0);
    for (out, preset) in [("a", "diffusers"), ("b", "flax-vae"), ("c.npz", "flax-vae")] {
        user.types(0, &format!("convert vae {out} --preset {preset}"));
        user.types(2, &format!("encode {out} a.png -o z.npy")).says("act_fn");
    }
}
