//! What users stored with an earlier release. The files in `fixtures/stored` never change.

use std::fs;

use serde_json::Value;

use crate::support::{User, fixture};

fn stored(name: &str) -> String {
    fixture(&format!("stored/tree-1/{name}"))
}

#[test]
fn each_format_of_version_1_gives_the_tree_that_was_written() {
    let then: Value = serde_json::from_slice(&fs::read(stored("listing.json")).unwrap()).unwrap();
    let (user, then) = (User::new(), then["leaves"].as_array().unwrap());
    for name in ["tree.safetensors", "tree.npz", "orbax"] {
        let now = user.run(0, &["ls", &stored(name), "--json", "--digest"]).json();
        assert_eq!(now["leaves"].as_array().unwrap().len(), then.len(), "{name}");
        for (index, leaf) in then.iter().enumerate() {
            for (field, value) in leaf.as_object().unwrap() {
                assert_eq!(now["leaves"][index][field], *value, "{name}: {leaf}");
            }
        }
        user.run(0, &["verify", &stored(name), "--against", &stored("digests.json")]);
        user.run(0, &["convert", &stored(name), "copy", "--force"]);
        assert_eq!(
            fs::read(user.file("copy/splashdown.json")).unwrap(),
            b"{\"format_version\": 1}\n"
        );
    }
}

#[test]
fn rules_of_version_1_still_do_the_same() {
    let [source, result, rules] = ["tree.npz", "reshaped.safetensors", "rules.toml"].map(stored);
    User::new().run(0, &["diff", &source, &result, "--rules", &rules]);
}

#[test]
fn equations_and_families_of_version_2_still_do_the_same() {
    let stored = |name: &str| fixture(&format!("stored/equations-2/{name}"));
    let (user, source) = (User::new(), stored("maxtext.safetensors"));
    user.run(
        0,
        &["diff", &source, &stored("mapped.safetensors"), "--rules", &stored("equations.toml")],
    );
    let (family, result) = (stored("family.toml"), stored("transformers.safetensors"));
    let flags = ["--preset", "transformers", "--family", &family, "--model", "llama3.1-8b"];
    user.run(0, &[&["diff", &source, &result], &flags[..]].concat());
}

#[test]
fn sealed_blosc_buffers_of_version_1_give_the_tree_that_was_written() {
    let stored = |name: &str| fixture(&format!("stored/planes-1/{name}"));
    for name in ["zarr2", "zarr3"] {
        User::new().run(0, &["diff", &stored(name), &stored("tree.safetensors")]);
    }
}
