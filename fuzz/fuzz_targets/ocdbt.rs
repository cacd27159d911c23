//! A manifest's body, then those of nodes, with `~` between them. All get a good checksum.

#![no_main]

use std::{io, ops::Range};

use splashdown_ocdbt::{Database, Files};

fn envelope(magic: u32, body: &[u8]) -> Vec<u8> {
    let length = (body.len() as u64 + 18).to_le_bytes();
    let mut bytes = [&magic.to_be_bytes()[..], &length, &[0, 0], body].concat();
    bytes.extend(crc32c::crc32c(&bytes).to_le_bytes());
    bytes
}

/// An offset picks a node, so that the fuzzer need not get lengths right.
struct Nodes<'a>(Vec<&'a [u8]>);

impl Files for Nodes<'_> {
    fn read(&self, path: &str, range: Range<u64>) -> io::Result<Vec<u8>> {
        assert!(!path.starts_with('/') && !path.split('/').any(|part| part == ".."));
        let body = self.0.get(range.start as usize).ok_or(io::ErrorKind::UnexpectedEof)?;
        Ok(envelope(0x0cdb_20de, body))
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut bodies = input.split(|&byte| byte == b'~');
    let manifest = envelope(0x0cdb_3a2a, bodies.next().unwrap_or_default());
    let Ok(database) = Database::open(&manifest, &Nodes(bodies.collect())) else { return };
    assert!(database.entries().is_sorted_by(|a, b| a.0 < b.0));
    assert!(database.entries().all(|(key, _)| matches!(database.get(key), Ok(Some(_)))));
});
