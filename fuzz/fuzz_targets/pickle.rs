//! A pickle, by itself and as PyTorch's, in a zip file whose checksums hold.

#![no_main]

use std::io::{Cursor, Write};

use zip::{ZipWriter, write::SimpleFileOptions};

libfuzzer_sys::fuzz_target!(|pickle: &[u8]| {
    splashdown_fuzz::read_all(&[("file", pickle)], "file");
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in [("a/data.pkl", pickle), ("a/data/0", &[1; 96]), ("a/data/1", &[2; 12])] {
        zip.start_file(name, SimpleFileOptions::default()).unwrap();
        zip.write_all(bytes).unwrap();
    }
    splashdown_fuzz::read_all(&[("file", zip.finish().unwrap().get_ref())], "file");
});
