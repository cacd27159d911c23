//! Files that declare too much are refused at once, and large ones that do not are listed.

use std::fs;

use serde_json::{Value, json};
use splashdown_checkpoint::{Checkpoint, Error};

use crate::support::{Copied, edit};

fn failure_of_file(bytes: &[u8]) -> Error {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    Checkpoint::open(file.path().to_str().unwrap()).and_then(|all| all.check()).unwrap_err()
}

/// The fixture whose `kernel` has these fields in its Zarr metadata.
fn with_zarray(fields: Value) -> Copied {
    let copy = Copied::of("orbax/folders");
    edit(&copy.path.join("kernel/.zarray"), |bytes| {
        let mut zarray: Value = serde_json::from_slice(bytes).unwrap();
        zarray.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        *bytes = zarray.to_string().into();
    });
    copy
}

#[test]
fn files_past_a_limit_are_refused() {
    let long_key = [&b"\x81\xda\xff\xff"[..], &[b'k'; 0xffff]].concat();
    let cases = [
        ([b"\x81\xa1k".repeat(1000), vec![0]].concat(), "nests deeper"),
        ([&long_key[..], b"\xdc\xff\xff", &[0; 0xffff]].concat(), "repeats itself"),
        (b"\x81\xa1k\xdd\xff\xff\xff\xff".to_vec(), "cut off"),
        (b"\x81\xa1k\xdb\xff\xff\xff\xff".to_vec(), "cut off"),
        (b"\xff\xff\xff\xff\xff\0\0\0{}".to_vec(), "the limit is"),
        (b"\x93NUMPY\x02\0\xff\xff\xff\xff{".to_vec(), "header takes"),
    ];
    for (bytes, cause) in cases {
        let error = failure_of_file(&bytes);
        assert!(error.cause().contains(cause), "{cause}: {error}");
    }
}

#[test]
fn pickles_and_archives_past_a_limit_are_refused() {
    let pickle = |opcodes: &[&[u8]]| [&[&b"\x80\x04"[..]], opcodes, &[b"."]].concat().concat();
    let pack = |bytes: &[u8]| zstd::bulk::compress(bytes, 1).unwrap();
    // A stream may have several frames, which spares the test from compressing all of this.
    let bomb = [pack(b"\x80\x04N"), pack(&vec![0; 1 << 20]).repeat(300)].concat();
    let cases = [
        (pickle(&[b"N", &b"\x85".repeat(1000)]), "nests deeper"),
        (pickle(&[&b"ca\nb\n".repeat(1000), b"N", &b"\x85R".repeat(1000)]), "nest deeper"),
        // Each tuple holds the one before it twice.
        (pickle(&[b"N", &b"2\x86".repeat(60)]), "repeats itself"),
        (pickle(&[b"\x8e\xff\xff\xff\xff\xff\xff\xff\xff"]), "cut off"),
        ((0..9).fold(pickle(&[b"N"]), |bytes, _| pack(&bytes)), "archives nest deeper"),
        (bomb, "unpacks past the limit"),
    ];
    for (bytes, cause) in cases {
        let error = failure_of_file(&bytes);
        assert!(error.cause().contains(cause), "{cause}: {error}");
    }
}

#[test]
fn a_list_that_holds_itself_is_listed_once() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, b"\x80\x04]\x94(K\x07h\x00e.").unwrap();
    let checkpoint = Checkpoint::open(file.path().to_str().unwrap()).unwrap();
    assert_eq!(checkpoint.leaves().len(), 1);
    assert!(checkpoint.info().warnings[0].contains("1 (a reference to what holds it)"));
}

#[test]
fn arrays_past_a_limit_are_refused() {
    let cases = [
        (json!({"shape": vec![1; 65], "chunks": vec![1; 65]}), "65 axes"),
        (json!({"shape": [1u64 << 40, 1u64 << 40]}), "over the limit"),
        (json!({"shape": [1 << 20, 1 << 20]}), "chunks; the limit"),
        (json!({"chunks": [0, 1]}), "do not suit"),
    ];
    for (fields, cause) in cases {
        let copy = with_zarray(fields);
        let error = Checkpoint::open(copy.location()).unwrap().check().unwrap_err();
        assert!(error.cause().contains(cause), "{cause}: {error}");
        assert_eq!(error.leaf(), Some("kernel"));
    }
}

#[test]
fn a_hundred_terabytes_list() {
    let copy = with_zarray(json!({"shape": [5_000_000, 5_000_000], "chunks": [8, 5_000_000]}));
    let checkpoint = Checkpoint::open(copy.location()).unwrap();
    checkpoint.check().unwrap();
    assert_eq!(checkpoint.leaf("kernel").unwrap().bytes(), 100_000_000_000_000);
}

#[test]
fn a_chunk_never_inflates_past_its_size() {
    let copy = Copied::of("orbax/folders");
    let bomb = zstd::bulk::compress(&vec![0; 1 << 24], 1).unwrap();
    fs::write(copy.path.join("kernel/0.0"), bomb).unwrap();
    let checkpoint = Checkpoint::open(copy.location()).unwrap();
    let error = checkpoint.leaf("kernel").unwrap().read_bytes().unwrap_err();
    assert!(error.cause().contains("more than its declared 48 bytes"), "{error}");
}

#[test]
fn a_name_cannot_lead_out_of_the_checkpoint() {
    let copy = Copied::of("orbax/folders");
    edit(&copy.path.join("_METADATA"), |bytes| {
        let text = String::from_utf8_lossy(bytes);
        *bytes = text.replace(r#""key": "kernel""#, r#""key": "../folders/kernel""#).into();
    });
    let error = Checkpoint::open(copy.location()).unwrap().check().unwrap_err();
    assert!(error.cause().contains("leaves its directory"), "{error}");
}
