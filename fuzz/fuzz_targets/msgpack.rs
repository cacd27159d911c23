//! Flax's msgpack, and the same bytes as the description of an older Orbax tree.

#![no_main]

libfuzzer_sys::fuzz_target!(|file: &[u8]| splashdown_fuzz::read_all(&[("checkpoint", file)], ""));
