//! `_METADATA`, `_strings.json` and `array_metadatas`, with `~` between them.

#![no_main]

const ZARRAY: &[u8] =
    br#"{"shape": [2], "chunks": [2], "dtype": "<u4", "compressor": null, "order": "C"}"#;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut parts = input.splitn(3, |&byte| byte == b'~');
    let described = ["_METADATA", "_strings.json", "array_metadatas/process_0"]
        .map(|name| (name, parts.next().unwrap_or_default()));
    let stored = [("kernel/.zarray", ZARRAY), ("kernel/0", &[0; 8])];
    splashdown_fuzz::read_all(&[&described[..], &stored].concat(), "");
});
