//! These tests need an adapter, and a software one will do.

use crate::{files::Numbers, support::User};

#[test]
#[ignore = "needs a GPU adapter, such as mesa-vulkan-drivers"]
fn every_model_matches_its_oracle() {
    let user = User::new();
    for model in ["image-vae", "video-vae"] {
        for (verb, input, output) in
            [("encode", "pixels", "encoded"), ("decode", "latent", "decoded")]
        {
            user.save("in.npy", &Numbers::expected(model, input));
            user.types(0, &format!("{verb} @{model} in.npy -o out.npy --force --device gpu"));
            user.load("out.npy").assert_close(&Numbers::expected(model, output));
        }
    }
}

#[test]
#[ignore = "needs a GPU adapter, such as mesa-vulkan-drivers"]
fn sampling_gives_what_the_cpu_does() {
    let user = User::new();
    for model in ["unet", "ddpm"] {
        for device in ["cpu", "gpu"] {
            let flags = format!("--count 2 --size 8x8 --steps 2 --device {device}");
            user.types(0, &format!("sample @{model} -o {device}.npy --force {flags}"));
        }
        user.load("gpu.npy").assert_close(&user.load("cpu.npy"));
    }
}

/// It fails if the environment asks for cooperative matrices and the adapter has none.
#[test]
#[ignore = "needs a GPU adapter, such as mesa-vulkan-drivers"]
fn half_precision_takes_cooperative_matrices_on_request() {
    const REQUEST: &str = "SPLASHDOWN_COOPERATIVE_MATRICES";
    let line =
        "sample @unet -o out.png --size 8x8 --steps 1 --device gpu --precision f16 --profile";
    let adapter = &User::new().types(0, "devices --json").json()["devices"][0];
    let asking = User::new().with(REQUEST, "1");
    if adapter["cooperative_matrices"] == true || std::env::var_os(REQUEST).is_some() {
        asking.types(0, line).says("with cooperative matrices");
        assert!(!User::new().with(REQUEST, "0").types(0, line).err.contains("cooperative"));
    } else {
        asking.types(2, line).says("has no");
    }
}

#[test]
#[ignore = "needs a GPU adapter, such as mesa-vulkan-drivers"]
fn devices_are_listed_and_a_software_one_is_warned_of_once() {
    let user = User::new();
    let first = &user.types(0, "devices --json").json()["devices"][0];
    assert_eq!(first["chosen"], true);
    user.types(0, "devices").says(first["name"].as_str().unwrap());

    user.save("z.npy", &Numbers::waves(&[1, 16, 1, 1]));
    let said = user.types(2, "decode @image-vae z.npy -o out.png --device gpu --max-memory 1KiB");
    assert_eq!(
        said.err.matches("is a software adapter").count(),
        usize::from(first["kind"] == "software")
    );
    assert_eq!(said.says("MiB of memory").err.matches("error:").count(), 1);
    user.types(2, "decode @image-vae z.npy -o out.png --precision f16").says("only a GPU");
    user.types(2, "decode @image-vae . -o out --device gpu --max-memory 1KiB").says("1 failed");
    assert_eq!(user.files("."), ["z.npy"]);
}

#[test]
#[ignore = "needs a GPU adapter, such as mesa-vulkan-drivers"]
fn a_missing_adapter_is_an_error_that_says_what_to_do() {
    let cases = [
        ("WGPU_BACKEND", "gl", "no GPU adapter was found"),
        ("SPLASHDOWN_GPU", "99", "adapters are 0:"),
    ];
    for (variable, value, words) in cases {
        let user = User::new().with(variable, value);
        user.types(2, "devices").says(words);
        user.types(2, "sample @unet -o out.png --device gpu").says(words);
        assert!(user.files(".").is_empty());
    }
}

/// glibc's loader lists every library that it looks for.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[test]
#[ignore = "needs a GPU adapter, such as mesa-vulkan-drivers"]
fn the_cpu_loads_no_graphics_library() {
    let user = User::new().with("LD_DEBUG", "libs");
    let loads_vulkan = |line| user.types(0, line).err.contains("libvulkan");
    assert!(!loads_vulkan("sample @unet -o out.png --force --count 1 --size 8x8 --steps 1"));
    assert!(loads_vulkan("devices"));
}
