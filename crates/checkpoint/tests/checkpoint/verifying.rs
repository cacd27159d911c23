//! `verify` checks all that can be checked, and names the rest.

use std::{fs, io::Write, path::Path};

use splashdown_checkpoint::write::{Conversion, ConvertOptions, WriteOptions, save};
use splashdown_checkpoint::{Checkpoint, Findings, Reader, Verification, VerifyOptions};
use zip::{ZipWriter, write::SimpleFileOptions};

use crate::support::{Copied, Scratch, counting, edit, files_in, fixture, tree};

fn findings_with(location: &str, options: VerifyOptions) -> Findings {
    Verification::plan(location, &options).unwrap().run(&Reader::new()).unwrap()
}

fn findings(location: &str) -> Findings {
    findings_with(location, VerifyOptions::new())
}

#[track_caller]
fn assert_damage(findings: &Findings, text: &str) {
    assert!(findings.damage().any(|it| it.to_string().contains(text)), "{text}: {findings:?}");
}

fn replace_last(file: &Path, old: &[u8], new: &[u8]) {
    edit(file, |bytes| {
        let at = bytes.windows(old.len()).rposition(|window| window == old).unwrap();
        bytes.splice(at..at + old.len(), new.iter().copied());
    });
}

const ITERATORS: [&str; 2] = ["data/process_0-of-2.json", "data/process_1-of-2.json"];

/// A step with a JSON item, and with the files that Grain's handler writes for two processes.
fn step_with_iterators() -> Copied {
    let step = Copied::of("orbax/manager/10");
    fs::create_dir(step.path.join("data")).unwrap();
    ITERATORS.iter().for_each(|name| fs::write(step.path.join(name), r#"{"next": 7}"#).unwrap());
    let handlers = br#""item_handlers": {"data": "grain.CheckpointHandler", "#;
    replace_last(&step.path.join("_CHECKPOINT_METADATA"), br#""item_handlers": {"#, handlers);
    step
}

#[test]
fn a_steps_other_items_are_checked_and_listed() {
    let step = step_with_iterators();
    assert_eq!(findings(step.location()).unchecked_files, ["config", ITERATORS[0], ITERATORS[1]]);
    replace_last(&step.path.join(ITERATORS[0]), b"}", b"");
    fs::remove_file(step.path.join(ITERATORS[1])).unwrap();
    assert_damage(&findings(step.location()), "0-of-2.json: its JSON is cut off");
    assert_damage(&findings(step.location()), "1-of-2.json: the file is missing");
    fs::remove_dir_all(step.path.join("data")).unwrap();
    assert_damage(&findings(step.location()), "data: the step was saved with this item");
}

#[test]
fn a_record_covers_what_lies_beside_the_leaves() {
    let (step, scratch) = (step_with_iterators(), Scratch::new());
    let record = || Some(scratch.at("digests.json").into());
    let against = |location: &str| findings_with(location, VerifyOptions::new().against(record()));
    fs::write(step.path.join("config.json"), "{}").unwrap();
    findings_with(step.location(), VerifyOptions::new().record(record()));
    assert_eq!(against(step.location()), Findings::default());

    let copy = scratch.at("copy.npz");
    let plan = Conversion::plan(step.location(), &copy, &ConvertOptions::new(), &Reader::new());
    plan.unwrap().run(&Reader::new()).unwrap();
    assert!(against(&copy).is_ok() && against(&copy).absent_files.contains(&"config".into()));

    replace_last(&step.path.join(ITERATORS[1]), b"7", b"8");
    fs::write(step.path.join("config/metadata"), r#"{"a": 1}"#).unwrap();
    fs::remove_file(step.path.join("config.json")).unwrap();
    let changed = against(step.location());
    assert_damage(&changed, "config: it differs");
    assert_damage(&changed, "1-of-2.json: it differs");
    assert_damage(&changed, "config.json: it is in the record, and not here");

    // The first releases recorded no files.
    replace_last(Path::new(&scratch.at("digests.json")), br#""files""#, br#""other""#);
    let by_old_record = against(step.location());
    assert!(by_old_record.is_ok() && by_old_record.unchecked_files.len() == 3);
}

#[test]
fn an_item_of_a_step_that_never_finished_is_not_ok() {
    let step = Copied::of("orbax/manager/10");
    let item = format!("{}/state", step.location());
    assert!(findings(&item).is_ok());
    fs::remove_file(step.path.join("commit_success.txt")).unwrap();
    fs::write(step.path.join("_CHECKPOINT_METADATA"), r#"{"commit_timestamp_nsecs": null}"#)
        .unwrap();
    for location in [step.location(), &item] {
        assert_damage(&findings(location), "10: the save never finished");
        assert_eq!(findings(location).problems.len(), 1);
    }
}

#[test]
fn a_format_that_cannot_show_a_cut_says_so() {
    for file in ["plain.eqx", "settings.eqx", "streaming_params", "twice.pkl"] {
        assert!(findings(&fixture(&format!("formats/{file}"))).may_lack_leaves, "{file}");
    }
    for file in ["formats/mixed.npz", "formats/protocol4.pkl", "formats/dict.npy", "orbax/tiny"] {
        assert!(!findings(&fixture(file)).may_lack_leaves, "{file}");
    }
}

#[test]
fn a_zip_member_that_is_read_in_place_is_checked() {
    let scratch = Scratch::new();
    let [weights, packed] = ["model.safetensors", "model.zip"].map(|name| scratch.at(name));
    save(&tree([counting("w", &[9000])]), &weights, &WriteOptions::new(), &Reader::new()).unwrap();
    let mut zip = ZipWriter::new(fs::File::create(&packed).unwrap());
    for (name, bytes) in [("model.safetensors", fs::read(weights).unwrap()), ("log", "loss".into())]
    {
        zip.start_file(name, SimpleFileOptions::default()).unwrap();
        zip.write_all(&bytes).unwrap();
    }
    zip.finish().unwrap();
    assert_eq!(findings(&packed), Findings::default());
    replace_last(Path::new(&packed), b"loss", b"lass");
    assert_damage(&findings(&packed), "log: a member of the zip file fails its checksum");
    replace_last(Path::new(&packed), &8000f32.to_le_bytes(), &[0; 4]);
    assert_eq!(findings(&packed).bad[0].name.as_deref(), Some("w"));
    assert!(Checkpoint::open(&packed).unwrap().leaf("w").unwrap().read_f32().is_err());
}

#[test]
fn a_changed_name_in_a_zip_directory_is_damage() {
    for name in ["layer_12.npy", "layer_11.npy", "layer_10.npx"] {
        let scratch = Scratch::new();
        let file = scratch.at("layers.npz");
        let leaves = tree([counting("layer_10", &[3]), counting("layer_11", &[3])]);
        save(&leaves, &file, &WriteOptions::new(), &Reader::new()).unwrap();
        replace_last(Path::new(&file), b"layer_10.npy", name.as_bytes());
        assert_damage(&findings(&file), "another name for the member `layer_10.npy`");
    }
}

#[test]
fn no_member_of_an_hdf5_group_vanishes() {
    for file in ["formats/links-earliest.h5", "formats/links-latest.h5"] {
        let checkpoint = Checkpoint::open(&fixture(file)).unwrap();
        let values = |name| checkpoint.leaf(name).unwrap().read_f32().unwrap();
        assert_eq!(values("tied"), values("dense.kernel"));
        assert_eq!(checkpoint.leaves().len(), 64);
        assert!(checkpoint.info().warnings[0].ends_with("alias"));
        let unread = findings(&fixture(file)).unsupported.into_iter().filter_map(|it| it.name);
        assert_eq!(unread.collect::<Vec<_>>(), ["dangling", "far.kernel"]);
    }
    let copy = Copied::of("formats/links-earliest.h5");
    // This starts the message that says where the dataset's values lie. Its type becomes unknown.
    replace_last(&files_in(&copy.path)[0], b"\x08\0\x18\0\0\0\0\0", b"\x09\0\x18\0\0\0\0\0");
    assert_damage(&findings(copy.location()), "dense.kernel");
}
