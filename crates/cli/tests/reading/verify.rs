//! `verify`: its report, and the digests that it records.

use std::fs;

use serde_json::json;

use crate::support::{User, fixture, npy};

#[test]
fn recorded_digests_catch_what_no_checksum_can() {
    let user = User::new();
    fs::write(user.file("x.npy"), npy([1.0, 2.0].into_iter())).unwrap();
    user.run(0, &["verify", "x.npy"]).says("not checked: the data of 1 leaf has no checksum");
    user.run(0, &["verify", "x.npy", "--record", "sums.json"]);
    user.run(2, &["verify", "x.npy", "--record", "sums.json"]).says("exists already");
    user.run(0, &["verify", "x.npy", "--against", "sums.json"]).says("all match their digests");

    fs::write(user.file("x.npy"), npy([1.0, 2.5].into_iter())).unwrap();
    user.run(0, &["verify", "x.npy"]);
    user.run(1, &["verify", "x.npy", "--against", "sums.json"]).says("differ from the recorded");
    user.run(2, &["verify", "x.npy", "--against", "x.npy"])
        .says("x.npy: cannot take it for a file of digests");

    user.run(0, &["verify", "x.npy", "--record", "sums.json", "--force"]);
    user.run(0, &["verify", "x.npy", "--against", "sums.json"]);
    fs::write(user.file("later.json"), r#"{"format_version": 2, "leaves": {}}"#).unwrap();
    user.run(2, &["verify", "x.npy", "--against", "later.json"]).says("a newer splashdown");
}

#[test]
fn a_record_serves_a_copy_in_another_format_and_misses_no_leaf() {
    let (user, tiny) = (User::new(), fixture("orbax/tiny"));
    user.run(0, &["verify", &tiny, "--record", "sums.json"]);
    user.run(0, &["convert", &tiny, "all.safetensors"]);
    user.run(0, &["verify", "all.safetensors", "--against", "sums.json"]);
    user.run(0, &["convert", &tiny, "some.safetensors", "--exclude", "step"]);
    let report = user.run(1, &["verify", "some.safetensors", "--against", "sums.json", "--json"]);
    assert_eq!(report.json()["bad"][0]["name"], "step");
}

#[test]
fn nan_is_a_warning_and_not_damage() {
    let user = User::new();
    fs::write(user.file("x.npy"), npy([f32::NAN, f32::NAN, f32::INFINITY].into_iter())).unwrap();
    user.run(0, &["verify", "x.npy"]).says("holds 2 NaN and 1 Inf");
    let quick = user.run(0, &["verify", "x.npy", "--quick", "--json"]).json();
    assert_eq!([&quick["not_finite"], &quick["decoded"]], [&json!([]), &json!(false)]);
}

#[test]
fn damage_names_the_file_the_cause_and_the_leaf() {
    let (user, whole) = (User::new(), fs::read(fixture("files/comfy.latent")).unwrap());
    fs::write(user.file("cut"), &whole[..170]).unwrap();
    let report = user.run(1, &["verify", "cut", "--json"]).json();
    let cause = "the file is cut off at 170 of 176 bytes";
    assert_eq!(report["ok"], false);
    let bad = report["bad"].as_array().unwrap();
    assert!(bad.contains(&json!({"name": "latent_tensor", "file": "cut", "cause": cause})));

    fs::write(user.file("cut"), &whole[..20]).unwrap();
    user.run(1, &["verify", "cut"]).says("cut off at 20 of").says("does not open");
}
