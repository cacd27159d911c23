//! HDF5, through the library that parses it.

#![no_main]

libfuzzer_sys::fuzz_target!(|rest: &[u8]| {
    splashdown_fuzz::read_all(&[("file", &[b"\x89HDF\r\n\x1a\n", rest].concat())], "file");
});
