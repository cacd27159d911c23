//! One file, whose content decides its format: `.npy`, `.npz` or safetensors.

#![no_main]

libfuzzer_sys::fuzz_target!(|file: &[u8]| splashdown_fuzz::read_all(&[("file", file)], "file"));
