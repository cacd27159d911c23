//! Reading trees that TensorStore wrote, and ones that nothing should.

use std::{fs, io, ops::Range};

use splashdown_ocdbt::{Database, Files, MANIFEST};

const DEEP: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../fixtures/orbax/deep");

/// A database with one data file, whatever it is called.
struct OneFile(Vec<u8>);

impl Files for OneFile {
    fn read(&self, _: &str, range: Range<u64>) -> io::Result<Vec<u8>> {
        let bytes = self.0.get(range.start as usize..range.end as usize);
        bytes.map(<[u8]>::to_vec).ok_or(io::ErrorKind::UnexpectedEof.into())
    }
}

fn deep() -> (Vec<u8>, OneFile) {
    let files: Vec<_> = fs::read_dir(format!("{DEEP}/d")).unwrap().collect();
    let [Ok(only)] = &files[..] else { panic!("the fixture has one data file") };
    (fs::read(format!("{DEEP}/{MANIFEST}")).unwrap(), OneFile(fs::read(only.path()).unwrap()))
}

fn envelope(magic: u32, body: &[u8]) -> Vec<u8> {
    let length = (body.len() as u64 + 18).to_le_bytes();
    let mut bytes = [&magic.to_be_bytes()[..], &length, &[0, 0], body].concat();
    bytes.extend(crc32c::crc32c(&bytes).to_le_bytes());
    bytes
}

fn file_table(path: &str) -> Vec<u8> {
    [&[1, path.len() as u8, 0], path.as_bytes()].concat()
}

/// Opens the database whose root is a node with this body, of under 110 bytes.
fn with_root(body: &[u8]) -> Database {
    let node = envelope(0x0cdb_20de, body);
    let version = [1, 1, body[0], 0, 0, node.len() as u8];
    let manifest = [&[0; 21][..], &file_table("d"), &version].concat();
    Database::open(&envelope(0x0cdb_3a2a, &manifest), &OneFile(node)).unwrap()
}

/// A leaf with the inline value `v` under `a`, and one in the file `path` under `b`.
fn leaf(path: &str) -> Vec<u8> {
    [&[0][..], &file_table(path), b"\x02\0\x01\x01ab\x01\x09\0\x01\0\0v"].concat()
}

fn only_fault(database: &Database) -> String {
    let faults: Vec<_> = database.faults().map(ToString::to_string).collect();
    assert_eq!(faults.len(), 1, "{faults:?}");
    faults[0].clone()
}

#[test]
fn a_deep_tree_gives_every_key_in_order() {
    let (manifest, file) = deep();
    let database = Database::open(&manifest, &file).unwrap();
    let keys = (0..100).flat_map(|n| [".zarray", "0"].map(|file| format!("layer_{n}/{file}")));
    let mut keys: Vec<_> = keys.map(String::into_bytes).collect();
    keys.sort();
    assert!(database.entries().map(|(key, _)| key).eq(&keys));
    assert!(keys.iter().all(|key| database.get(key).unwrap().is_some()));
    assert!(database.get(b"layer_5").unwrap().is_none());
}

#[test]
fn a_flipped_bit_makes_a_key_fail_and_never_vanish() {
    let (mut rng, (manifest, sound)) = (fastrand::Rng::with_seed(1), deep());
    let truth = Database::open(&manifest, &sound).unwrap();
    let mut caught = 0;
    for _ in 0..200 {
        let mut file = sound.0.clone();
        file[rng.usize(..sound.0.len())] ^= 1 << rng.u8(..8);
        let database = Database::open(&manifest, &OneFile(file)).unwrap();
        caught += database.faults().count();
        for (key, value) in truth.entries() {
            if let Ok(found) = database.get(key) {
                assert_eq!(format!("{found:?}"), format!("{:?}", Some(value)));
            }
        }
    }
    assert!(caught > 0);
}

#[test]
fn a_tree_that_points_at_itself_ends_in_an_error() {
    let interior = |length| [&[1][..], &file_table("d"), &[1, 1, 0, b'a', 0, 0, length]].concat();
    let database = with_root(&interior(interior(0).len() as u8 + 18));
    assert!(only_fault(&database).contains("more than once"));
}

#[test]
fn a_path_cannot_leave_the_folder() {
    assert_eq!(with_root(&leaf("d/x")).entries().count(), 2);
    for path in ["../x", "/x", "d/../../x", "d\\..\\x", "C:x"] {
        assert!(only_fault(&with_root(&leaf(path))).contains("leaves its directory"), "{path}");
    }
}

#[test]
fn any_body_under_a_good_checksum_gives_sorted_keys_or_an_error() {
    let mut rng = fastrand::Rng::with_seed(2);
    for _ in 0..20_000 {
        let mut body = leaf("d/x");
        for _ in 0..rng.usize(1..4) {
            let at = rng.usize(..body.len());
            match rng.u8(..3) {
                0 => body[at] = rng.u8(..4),
                1 => body[at] = rng.u8(..),
                _ => drop(body.splice(at..at, vec![0xff; rng.usize(..10)])),
            }
        }
        let database = with_root(&body);
        assert!(database.entries().is_sorted_by(|a, b| a.0 < b.0));
        assert_eq!(database.entries().next().is_some(), database.faults().next().is_none());
    }
}
