//! Replacing deletes only the old checkpoint, and of two writers one wins.

use std::{fs, path::Path, sync::Once};

use splashdown_checkpoint::write::{WriteOptions, save, save_step};
use splashdown_checkpoint::{Checkpoint, ErrorKind, Format, Reader, Result};
use splashdown_storage::staging::Staged;
use splashdown_storage::staging::StagedFile;

use crate::support::{Copied, Scratch, counting, files_in, names, tree};

fn force() -> WriteOptions {
    WriteOptions::new().replace(true)
}

fn write(leaf: &str, to: &str, options: &WriteOptions) -> Result<()> {
    save(&tree([counting(leaf, &[3])]), to, options, &Reader::new())
}

fn put(path: &str) {
    fs::create_dir_all(Path::new(path).parent().unwrap()).unwrap();
    fs::write(path, "precious").unwrap();
}

#[test]
fn a_file_that_only_has_a_checkpoints_name_is_not_deleted() {
    let theirs = [
        "1000",
        "metrics",
        "eval/fid/1000",
        "logs/2026.12.01",
        "results/metrics",
        "notes/config.json",
        "notes/_sharding",
        "d/abc",
        "eval.zarr/.zarray",
        "w/notes/0",
        "ocdbt.process_0/notes.txt",
        "array_metadatas/notes.txt",
        "checkpoint/1",
        "lora-00001-of-00002.safetensors",
        "diffusion_pytorch_model.safetensors",
    ];
    for options in [force(), force().ocdbt(false), force().format(Format::Safetensors)] {
        for name in theirs {
            let scratch = Scratch::new();
            write("w", &scratch.at("out"), &options).unwrap();
            put(&scratch.at(&format!("out/{name}")));
            let error = write("v", &scratch.at("out"), &options).expect_err(name);
            assert!(error.cause().contains(&format!("also holds {name}")), "{error}");
        }
    }
}

#[test]
fn a_file_that_the_new_output_writes_too_is_replaced() {
    let (scratch, with_config) = (Scratch::new(), force().file("config.json", "{}"));
    write("w", &scratch.at("out"), &with_config).unwrap();
    write("v", &scratch.at("out"), &with_config).unwrap();
    let error = write("u", &scratch.at("out"), &force()).unwrap_err();
    assert!(error.cause().contains("also holds config.json"), "{error}");
    let source = tree([counting("w", &[3])]);
    for item in ["a", "b"] {
        save_step(&scratch.at("run"), 1, &[(item, &source)], &with_config, &Reader::new()).unwrap();
    }
}

#[test]
fn what_orbax_wrote_is_replaced() {
    for name in ["tiny", "kinds-zarr3", "folders", "deep", "manager/10"] {
        let old = Copied::of(&format!("orbax/{name}"));
        write("new", old.location(), &force()).unwrap();
        assert_eq!(names(&Checkpoint::open(old.location()).unwrap()), ["new"]);
    }
}

#[cfg(unix)]
#[test]
fn a_source_that_is_made_of_links_into_the_destination_is_not_destroyed() {
    let scratch = Scratch::new();
    write("w", &scratch.at("real"), &force()).unwrap();
    fs::create_dir(scratch.at("links")).unwrap();
    for entry in fs::read_dir(scratch.at("real")).unwrap().flatten() {
        let link = Path::new(&scratch.at("links")).join(entry.file_name());
        std::os::unix::fs::symlink(entry.path(), link).unwrap();
    }
    let source = Checkpoint::open(&scratch.at("links")).unwrap();
    let error = save(&source, &scratch.at("real"), &force(), &Reader::new()).unwrap_err();
    assert!(error.cause().contains("holds the source"), "{error}");
}

#[test]
fn of_two_writers_the_first_to_finish_wins() {
    for name in ["out", "out.safetensors"] {
        for (has_old, replace) in [(false, false), (false, true), (true, true)] {
            let (scratch, options) = (Scratch::new(), WriteOptions::new().replace(replace));
            let (out, once) = (scratch.at(name), Once::new());
            if has_old {
                write("old", &out, &options).unwrap();
            }
            let overtake = |_| {
                once.call_once(|| write("quicker", &out, &options).unwrap());
                true
            };
            let slow = tree([counting("slow", &[3])]);
            let error = save(&slow, &out, &options, &Reader::new().progress(&overtake));
            assert_eq!(error.unwrap_err().kind(), ErrorKind::Exists, "{name}");
            assert_eq!(names(&Checkpoint::open(&out).unwrap()), ["quicker"]);
            assert_eq!(scratch.names(), [name]);
        }
    }
}

#[test]
fn a_folder_is_replaced_only_once_the_new_one_is_whole() {
    let scratch = Scratch::new();
    let frames = Path::new(&scratch.at("frames")).to_owned();
    put(&scratch.at("frames/old.png"));
    assert_eq!(Staged::folder(&frames, false).unwrap_err().kind(), ErrorKind::Exists);
    let staged = Staged::folder(&frames, true).unwrap();
    fs::write(staged.path().join("new.png"), "").unwrap();
    assert_eq!(files_in(&frames), [frames.join("old.png")]);
    staged.commit().unwrap();
    assert_eq!(files_in(&frames), [frames.join("new.png")]);
    assert_eq!(scratch.names(), ["frames"]);
}

#[test]
fn a_rerun_removes_what_a_killed_job_left_and_not_a_running_jobs_files() {
    let scratch = Scratch::new();
    let out = Path::new(&scratch.at("out.npy")).to_owned();
    let running = StagedFile::create(&out, true).unwrap();
    // One was killed as it wrote, and another just after it had published.
    for file in [".out.npy.splashdown-a.tmp/new", ".out.npy.splashdown-a.tmp/lock"] {
        put(&scratch.at(file));
    }
    put(&scratch.at(".other.npy.splashdown-b.tmp/lock"));
    drop(StagedFile::create(&out, true).unwrap());
    running.commit().unwrap();
    assert_eq!(scratch.names(), ["out.npy"]);
}
