//! What the fuzz targets share. Their input goes through the public interface, as files.

use std::fs;

use splashdown_checkpoint::{Checkpoint, Depth, OpenOptions, Reader, verify};

/// Larger arrays are sound if they are all fill value, and only slow to read.
const MOST_BYTES: u64 = 1 << 16;

/// Writes `files` into a folder, opens `location` in it, and reads what it finds.
pub fn read_all(files: &[(&str, &[u8])], location: &str) {
    let folder = tempfile::tempdir().unwrap();
    for (name, bytes) in files {
        let file = folder.path().join(name);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, bytes).unwrap();
    }
    let (location, options) = (folder.path().join(location), OpenOptions::new().salvage(true));
    let Ok(checkpoint) = Checkpoint::open_with(location.to_str().unwrap(), &options) else {
        return;
    };
    let small = checkpoint.leaves().iter().filter(|leaf| leaf.bytes() <= MOST_BYTES);
    let small = checkpoint.with_leaves(small.take(8).cloned().collect()).unwrap();
    for depth in [Depth::Quick, Depth::Digests] {
        let _failing_is_fine = verify(&small, depth, &Reader::new().threads(1));
    }
}
