//! A source that changes after it was opened is an error, and never a mixture, zeros or damage.

use std::{fs, thread::sleep, time::Duration};

use splashdown_checkpoint::write::{Conversion, ConvertOptions, WriteOptions, save};
use splashdown_checkpoint::{Checkpoint, ErrorKind, Format, Key, Leaf, Reader};

use crate::support::{Scratch, edit, files_in, tree};

fn layouts() -> [(&'static str, WriteOptions); 6] {
    let new = WriteOptions::new;
    [
        ("ocdbt", new()),
        ("folders", new().ocdbt(false).chunk_bytes(1000)),
        ("folders3", new().ocdbt(false).zarr(3).chunk_bytes(1000)),
        ("shards", new().format(Format::Safetensors).max_shard_bytes(100)),
        ("one.safetensors", new()),
        ("one.npz", new()),
    ]
}

/// Saves noise, which no format can make small enough to hold in its metadata.
fn save_version(seed: u64, to: &str, options: &WriteOptions) {
    let mut random = fastrand::Rng::with_seed(seed);
    let leaves = ["a", "b"].map(|name| {
        Leaf::from_f32(Key::split(name), &[1000], (0..1000).map(|_| random.f32()).collect())
    });
    let options = options.clone().replace(true);
    save(&tree(leaves.map(Result::unwrap)), to, &options, &Reader::new()).unwrap();
}

/// File systems keep their time in ticks of a few milliseconds.
fn next_tick() {
    sleep(Duration::from_millis(30));
}

fn fails_after(change: impl Fn(&str, &WriteOptions)) {
    for (name, options) in layouts() {
        let scratch = Scratch::new();
        save_version(1, &scratch.at(name), &options);
        let opened = Checkpoint::open(&scratch.at(name)).unwrap();
        next_tick();
        change(&scratch.at(name), &options);
        for _ in 0..2 {
            let error = opened.leaf("b").unwrap().read_bytes().expect_err(name);
            assert_eq!(error.kind(), ErrorKind::Io, "{name}: {error}");
            assert!(error.cause().contains("changed") && error.file().is_some(), "{error}");
        }
        save(&opened, &scratch.at("out"), &WriteOptions::new(), &Reader::new()).unwrap_err();
        assert!(scratch.names().iter().all(|left| left == name), "{name}");
    }
}

#[test]
fn a_source_that_is_replaced_is_an_error() {
    fails_after(|path, options| save_version(2, path, options));
}

#[test]
fn a_source_that_is_deleted_is_an_error() {
    fails_after(|path, _| fs::remove_dir_all(path).or_else(|_| fs::remove_file(path)).unwrap());
}

/// The files that hold values, which are larger than any of metadata.
fn data_files(path: &str) -> Vec<std::path::PathBuf> {
    let is_data = |file: &std::path::PathBuf| file.metadata().unwrap().len() > 800;
    files_in(path.as_ref()).into_iter().filter(is_data).collect()
}

#[test]
fn data_that_is_rewritten_in_place_is_an_error() {
    fails_after(|path, _| data_files(path).iter().for_each(|file| edit(file, |it| it[700] ^= 1)));
}

#[test]
fn data_that_is_deleted_before_its_metadata_is_an_error() {
    fails_after(|path, _| data_files(path).iter().for_each(|file| fs::remove_file(file).unwrap()));
}

#[test]
fn a_new_link_or_neighbour_is_no_change() {
    for (name, options) in layouts() {
        let scratch = Scratch::new();
        save_version(1, &scratch.at(name), &options);
        let opened = Checkpoint::open(&scratch.at(name)).unwrap();
        next_tick();
        for (number, file) in files_in(scratch.at(name).as_ref()).iter().enumerate() {
            fs::hard_link(file, scratch.at(&format!("backup{number}"))).unwrap();
            fs::write(file.with_file_name("notes.txt"), "").unwrap();
        }
        assert_eq!(opened.leaf("b").unwrap().read_f32().unwrap().len(), 1000, "{name}");
    }
}

#[test]
fn a_worker_refuses_another_version_than_the_jobs() {
    for (name, options) in layouts() {
        let (scratch, reader, convert) = (Scratch::new(), Reader::new(), ConvertOptions::new());
        let (source, out) = (scratch.at(name), scratch.at("out"));
        save_version(1, &source, &options);
        let job = Conversion::plan(&source, &out, &convert, &reader).unwrap().share(4000).unwrap();
        let work = || Conversion::run_part(&source, &out, &convert, &job.ticket(), 0, &reader);
        work().unwrap();
        next_tick();
        save_version(2, &source, &options);
        assert!(work().expect_err(name).cause().contains("not the job's"), "{name}");
    }
}
