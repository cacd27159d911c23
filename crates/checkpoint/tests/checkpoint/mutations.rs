//! Random damage to every file of every fixture: never a panic, and never a wrong number where a
//! checksum could have told.

use std::fs;

use splashdown_checkpoint::{Checkpoint, Depth, OpenOptions, Reader, verify};

use crate::support::{Copied, edit, files_in, listing};

const ROUNDS: usize = 80;

fn mutate(rng: &mut fastrand::Rng, bytes: &mut Vec<u8>) {
    let at = rng.usize(..bytes.len());
    match rng.u8(..6) {
        0 => bytes.truncate(at),
        1 => bytes[at] ^= 1 << rng.u8(..8),
        2 => bytes[at] = rng.choice(*b"\0\x7f\x80\xff019-,\"").unwrap(),
        3 => drop(bytes.drain(at..bytes.len().min(at + rng.usize(1..9)))),
        4 => drop(bytes.splice(at..at, *b"999999")),
        _ => bytes[at..].iter_mut().take(8).for_each(|byte| *byte = 0xff),
    }
}

/// Damages one file at a time, and gives `check` what still opens.
fn for_each_mutant(fixture: &str, check: impl Fn(&Checkpoint, &Checkpoint)) {
    let (copy, mut rng) = (Copied::of(fixture), fastrand::Rng::with_seed(5));
    let (files, sound) = (files_in(&copy.path), crate::support::fixture(fixture));
    let sound = Checkpoint::open(&sound).unwrap();
    for _ in 0..ROUNDS {
        let file = rng.choice(&files).unwrap();
        let original = fs::read(file).unwrap();
        edit(file, |bytes| mutate(&mut rng, bytes));
        match Checkpoint::open_with(copy.location(), &OpenOptions::new().salvage(rng.bool())) {
            Ok(mutant) => check(&mutant, &sound),
            Err(error) => assert!(error.file().is_some(), "{error}"),
        }
        fs::write(file, original).unwrap();
    }
}

#[test]
fn what_passes_a_full_check_passes_a_quick_one_and_can_be_read() {
    let orbax = ["tiny", "kinds-zarr3", "folders", "flax.msgpack"].map(|n| format!("orbax/{n}"));
    let files = ["state.pt", "fortran.npy", "comfy.latent", "shards"].map(|n| format!("files/{n}"));
    let formats = [
        "protocol2.pkl",
        "protocol5.pkl",
        "libraries.pkl",
        "plain.joblib",
        "tree.pkl.bz2",
        "tree.pkl.xz",
        "dict.npy",
        "mixed.npz",
        "settings.eqx",
        "streaming_params",
        "t5x",
        "gda",
        "levanter",
        "pytree",
        "orbax.zip",
        "orbax.tar.gz",
        "model.weights.h5",
    ]
    .map(|name| format!("formats/{name}"));
    for fixture in orbax.iter().chain(&files).chain(&formats) {
        for_each_mutant(fixture, |mutant, _| {
            let is_ok = |depth| verify(mutant, depth, &Reader::new()).unwrap().is_ok();
            if (is_ok(Depth::Quick), is_ok(Depth::Full)) == (true, true) {
                assert!(!listing(mutant).is_empty() || mutant.leaves().is_empty());
            } else {
                assert!(!is_ok(Depth::Full), "{fixture}: only the quick check fails");
            }
        });
    }
}

#[test]
fn a_checksum_lets_no_wrong_value_through() {
    for fixture in ["files/plain.npz", "files/deflated.npz", "files/tensor.pt"] {
        for_each_mutant(fixture, |mutant, sound| {
            for (leaf, truth) in
                mutant.leaves().iter().filter_map(|l| Some((l, sound.get(l.name())?)))
            {
                let Ok(bytes) = leaf.read_bytes() else { continue };
                assert_eq!(bytes, truth.read_bytes().unwrap(), "{fixture}");
            }
        });
    }
}
