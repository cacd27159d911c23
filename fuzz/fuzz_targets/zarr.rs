//! An array's Zarr metadata of either version and its first chunk, with `~` between them.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (json, chunk) = input.split_at(input.iter().position(|&b| b == b'~').unwrap_or(0));
    let chunk = chunk.get(1..).unwrap_or_default();
    let v3 = json.windows(6).any(|word| word == b"codecs");
    let description = format!(
        r#"{{"use_zarr3": {v3}, "tree_metadata": {{"": {{
            "key_metadata": [{{"key": "x", "key_type": 2}}],
            "value_metadata": {{"value_type": "np.ndarray"}}}}}}}}"#
    );
    let [metadata, first] = if v3 { ["x/zarr.json", "x/c/0/0"] } else { ["x/.zarray", "x/0.0"] };
    let files = [("_METADATA", description.as_bytes()), (metadata, json), (first, chunk)];
    splashdown_fuzz::read_all(&files, "");
});
