//! One file, whose content decides its format: NumPy's, Equinox's, safetensors, a msgpack stream or
//! an archive. The seeds have tar files of the stores, so this reaches their readers too.

#![no_main]

use base64::{Engine, prelude::BASE64_STANDARD};

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    splashdown_fuzz::read_all(&[("file", file)], "file");
    // JAX's definition of a tree lies in base64, which mutations would seldom leave valid.
    let tree = BASE64_STANDARD.encode(file);
    let json = format!(r#"{{"__jax_pytreedef_repr": "{tree}", "__jax_leaf_ids": [null, "int"]}}"#);
    splashdown_fuzz::read_all(&[("pytreedef.json", json.as_bytes())], "");
});
