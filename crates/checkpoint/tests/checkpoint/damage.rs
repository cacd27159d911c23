//! What `verify` says about each way in which a copy or a save goes wrong, and what `salvage` saves.

use std::{fs, io, path::Path};

use splashdown_checkpoint::{
    Checkpoint, Depth, ErrorKind, OpenOptions, Reader, Report, salvage, verify,
};

use crate::support::{Copied, edit, expected, files_in, fixture, listing, names};

const POINTER: &str = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9999\n";

struct Case {
    fixture: &'static str,
    damage: fn(&Path),
    cause: &'static str,
    /// Whether it shows without decoding.
    quick: bool,
    /// Whether salvage loses a leaf.
    loses: bool,
}

fn edit_data_files(tree: &Path, change: fn(&mut Vec<u8>)) {
    files_in(&tree.join("ocdbt.process_0/d")).iter().for_each(|file| edit(file, change));
}

fn halve(file: &Path) {
    edit(file, |bytes| bytes.truncate(bytes.len() / 2));
}

fn cases() -> Vec<Case> {
    let case = |fixture, cause, damage| Case { fixture, damage, cause, quick: true, loses: true };
    let whole = |cause, damage| Case { loses: false, ..case("orbax/tiny", cause, damage) };
    vec![
        case("orbax/tiny", "cut off at", |tree| edit_data_files(tree, |bytes| bytes.truncate(300))),
        case("orbax/tiny", "empty", |tree| edit_data_files(tree, Vec::clear)),
        case("orbax/tiny", "git lfs pull", |tree| {
            edit_data_files(tree, |bytes| *bytes = POINTER.into());
        }),
        case("orbax/tiny", "the folder is missing", |tree| {
            fs::remove_dir_all(tree.join("ocdbt.process_0")).unwrap();
        }),
        case("orbax/folders", "hidden files", |tree| {
            fs::remove_file(tree.join("kernel/.zarray")).unwrap();
        }),
        case("orbax/folders", "missing", |tree| fs::remove_file(tree.join("kernel/0.1")).unwrap()),
        case("orbax/folders", "git lfs pull", |tree| {
            fs::write(tree.join("kernel/0.1"), POINTER).unwrap();
        }),
        Case { quick: false, ..case("orbax/folders", "cut off", |t| halve(&t.join("kernel/0.1"))) },
        whole("the file is missing", |tree| fs::remove_file(tree.join("manifest.ocdbt")).unwrap()),
        whole("checksum", |tree| edit(&files_in(&tree.join("d"))[0], |bytes| bytes[40] ^= 1)),
        whole("JSON is cut off", |tree| halve(&tree.join("_sharding"))),
        whole("never finished", |tree| {
            fs::remove_file(tree.join("commit_success.txt")).unwrap();
            let pending = r#"{"commit_timestamp_nsecs": null}"#;
            fs::write(tree.join("_CHECKPOINT_METADATA"), pending).unwrap();
        }),
    ]
}

fn for_salvage(location: &str) -> Checkpoint {
    Checkpoint::open_with(location, &OpenOptions::new().salvage(true)).unwrap()
}

fn causes(report: &Report) -> Vec<String> {
    let faults = report.verdicts.iter().flat_map(|verdict| &verdict.faults);
    let errors = report.problems.iter().chain(faults);
    errors.map(|error| format!("{}: {}", error.file().unwrap(), error.cause())).collect()
}

#[test]
fn each_fault_is_named_and_only_sound_leaves_are_saved() {
    for Case { fixture, damage, cause, quick, loses } in cases() {
        let copy = Copied::of(fixture);
        damage(&copy.path);
        let checkpoint = for_salvage(copy.location());
        for depth in [Depth::Quick, Depth::Full, Depth::Digests].into_iter().skip((!quick).into()) {
            let said = causes(&verify(&checkpoint, depth, &Reader::new()).unwrap());
            let is_named = !said.is_empty() && said.iter().all(|said| said.contains(cause));
            assert!(is_named, "{depth:?} should say {cause:?}: {said:?}");
        }
        let salvaged = salvage(&checkpoint, &Reader::new()).unwrap();
        let mut sound = expected(fixture);
        sound.retain(|name, _| salvaged.left.iter().all(|fault| fault.leaf() != Some(name)));
        assert_eq!(listing(&salvaged.sound), sound, "{cause}");
        assert_eq!(!salvaged.left.is_empty(), loses, "{cause}");
        salvaged.sound.check().unwrap();
    }
}

#[test]
fn a_cut_off_file_is_given_with_both_sizes() {
    let copy = Copied::of("files/comfy.latent");
    let size = copy.path.metadata().unwrap().len();
    edit(&copy.path, |bytes| bytes.truncate(bytes.len() - 5));
    let fault = Checkpoint::open(copy.location()).unwrap().check().unwrap_err();
    assert_eq!(fault.cause(), format!("the file is cut off at {} of {size} bytes", size - 5));
}

#[test]
fn a_store_without_a_description_needs_salvage() {
    let copy = Copied::of("orbax/tiny");
    fs::remove_file(copy.path.join("_METADATA")).unwrap();
    assert!(Checkpoint::open(copy.location()).unwrap_err().cause().contains("--salvage"));
    let found = listing(&salvage(&for_salvage(copy.location()), &Reader::new()).unwrap().sound);
    for (name, leaf) in expected("orbax/tiny").iter().filter(|(_, leaf)| leaf["kind"] != "none") {
        assert_eq!(found[name]["sha256"], leaf["sha256"], "{name}");
        assert_eq!(found[name]["value"], leaf["value"], "{name}");
    }
}

#[test]
fn a_leaf_that_is_not_selected_is_never_read() {
    let copy = Copied::of("orbax/folders");
    fs::remove_dir_all(copy.path.join("kernel")).unwrap();
    let rest = Checkpoint::open_with(copy.location(), &OpenOptions::new().exclude("kernel"));
    assert!(verify(&rest.unwrap(), Depth::Full, &Reader::new()).unwrap().is_ok());
}

#[test]
fn only_leaves_without_a_checksum_are_called_unchecked() {
    let checkpoint = Checkpoint::open(&fixture("orbax/tiny")).unwrap();
    let report = verify(&checkpoint, Depth::Full, &Reader::new()).unwrap();
    assert!(report.is_ok());
    let unchecked = |name| {
        let index = checkpoint.leaves().iter().position(|leaf| leaf.name() == name).unwrap();
        report.verdicts[index].unchecked
    };
    assert!(unchecked("params.embed") && !unchecked("step"));
}

#[test]
fn a_step_that_has_lost_an_item_opens_with_a_warning_and_is_not_sound() {
    for keeps_folder in [false, true] {
        let copy = Copied::of("orbax/manager");
        fs::remove_dir_all(copy.path.join("10/ema")).unwrap();
        if keeps_folder {
            fs::create_dir(copy.path.join("10/ema")).unwrap();
        }
        let item = |name| Checkpoint::open_with(copy.location(), &OpenOptions::new().item(name));
        let report = |checkpoint| verify(&checkpoint, Depth::Quick, &Reader::new()).unwrap();
        let rest = Checkpoint::open(copy.location()).unwrap();
        rest.check().unwrap();
        assert_eq!(rest.info().warnings, ["the step's item `ema` is missing"]);
        assert_eq!(names(&rest), ["state.step", "state.w"]);
        assert_eq!(salvage(&rest, &Reader::new()).unwrap().left[0].leaf(), Some("ema"));
        let [lost] = &report(rest).problems[..] else { panic!("one problem is due") };
        assert!(lost.file().unwrap().ends_with("10/ema"), "{lost}");
        assert_eq!(item("ema").unwrap_err(), *lost);
        assert!(report(item("state").unwrap()).is_ok());
    }
}

#[test]
fn a_save_that_left_nothing_is_damage_and_does_not_hide_its_neighbours() {
    let copy = Copied::of("orbax/manager");
    let kind_at = |name: &str| {
        fs::create_dir_all(copy.path.join(name)).unwrap();
        Checkpoint::open(copy.path.join(name).to_str().unwrap()).unwrap_err().kind()
    };
    assert_eq!(kind_at("failed.orbax-checkpoint-tmp"), ErrorKind::Damaged);
    fs::create_dir(copy.path.join("11")).unwrap();
    assert_eq!(kind_at(""), ErrorKind::Damaged);

    let copy = Copied::of("orbax/tiny");
    let above = copy.path.parent().unwrap();
    fs::create_dir_all(above.join("failed.orbax-checkpoint-tmp/ocdbt.process_0")).unwrap();
    assert_eq!(
        listing(&Checkpoint::open(above.to_str().unwrap()).unwrap()),
        expected("orbax/tiny")
    );
}

#[test]
fn a_file_that_a_callback_cannot_find_is_not_taken_for_a_missing_chunk() {
    let checkpoint = Checkpoint::open(&fixture("orbax/folders")).unwrap();
    let kernel = [checkpoint.leaf("kernel").unwrap().clone()];
    let not_found = || io::Error::from(io::ErrorKind::NotFound).into();
    let error = Reader::new().blocks(&kernel, |_, _| Err(not_found())).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NotFound, "{error}");
}
