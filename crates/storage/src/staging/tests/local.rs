use std::fs;

use super::*;
use crate::backend::remote::memory::Client;

/// Starts the job for the content called `name`, from a remote source.
fn begin(destination: &Path, name: u8) -> Stage {
    let resume = resume(name, vec![Client::new(&Arc::default(), None).location("source")]);
    let hooks = CommitHooks {
        marker: Files::new(),
        list_replaced_files: &|| Ok(Roles::new()),
        select_data_files: data_files,
        resume: Some(&resume),
    };
    let target = Target { is_folder: true, ..Target::file(false) };
    Stage::begin(destination.to_str().unwrap(), target, hooks).unwrap()
}

/// Runs the job to its end, and returns how many pairs it has kept of an earlier run.
fn run(destination: &Path, name: u8) -> usize {
    let stage = begin(destination, name);
    let kept = stage.output().all_kept().count();
    let files = write(stage.output(), name, true).unwrap();
    stage.commit(files).unwrap();
    assert_eq!(read(&Location::parse(destination.to_str().unwrap()).unwrap()), Some(name));
    kept
}

fn has_hidden_folder(folder: &Path) -> bool {
    fs::read_dir(folder).unwrap().flatten().any(|entry| {
        entry.file_name().to_str().unwrap().starts_with('.')
            || (entry.path().is_dir() && has_hidden_folder(&entry.path()))
    })
}

#[test]
fn a_job_for_another_place_leaves_a_stopped_jobs_work_alone() {
    let long = "x".repeat(60);
    for (ours, other) in [
        ("a/out", "b/out"),
        ("a/out", "out"),
        ("out", "a/out"),
        ("a/b/out", "a/other"),
        ("a/b/out", "a/b/other"),
        (&*format!("{long}1"), &*format!("{long}2")),
    ] {
        let folder = tempfile::tempdir().unwrap();
        let stage = begin(&folder.path().join(ours), 1);
        write(stage.output(), 1, true).unwrap();
        stage.abandon(Error::interrupted());
        assert_eq!(run(&folder.path().join(other), 1), 0);
        assert_eq!(run(&folder.path().join(ours), 1), PAIRS, "{ours}, {other}");
        assert!(!has_hidden_folder(folder.path()));
    }
}

#[test]
fn a_failure_in_the_commit_keeps_the_data() {
    let folder = tempfile::tempdir().unwrap();
    let destination = folder.path().join("a/out");
    // The system refuses this name, as a full disk refuses any.
    let stage = begin(&destination, 1);
    write(stage.output(), 1, true).unwrap();
    let error = stage.commit(vec![("x".repeat(999), Vec::new())]).unwrap_err();
    assert!(error.cause().contains("the same command resumes"), "{error}");
    // Here the metadata is written, and the destination's folder cannot be made.
    let stage = begin(&destination, 1);
    let files = write(stage.output(), 1, true).unwrap();
    fs::write(folder.path().join("a"), "").unwrap();
    stage.commit(files).unwrap_err();
    fs::remove_file(folder.path().join("a")).unwrap();
    assert_eq!(run(&destination, 1), PAIRS);
    assert!(!has_hidden_folder(folder.path()));
}

#[test]
fn what_a_kill_leaves_at_any_step_is_swept_at_once() {
    for files in [&[][..], &["new"], &["new", "lock"], &["swept", "lock"], &["lock"]] {
        let folder = tempfile::tempdir().unwrap();
        let owners = if files.contains(&"new") { &["out"][..] } else { &["out", "other"] };
        for owner in owners {
            let hidden = folder.path().join(format!(".{owner}.splashdown-a.tmp"));
            fs::create_dir(&hidden).unwrap();
            files.iter().for_each(|file| fs::write(hidden.join(file), "").unwrap());
        }
        drop(StagedFile::create(&folder.path().join("out"), false).unwrap());
        assert!(!has_hidden_folder(folder.path()), "{files:?}");
    }
}

#[test]
fn a_sweep_never_takes_the_folder_of_a_job_that_is_just_starting() {
    let folder = tempfile::tempdir().unwrap();
    let jobs: Vec<_> = (0..1000).collect();
    splashdown_base::parallel::map(&jobs, 8, |job| {
        let file = StagedFile::create(&folder.path().join((job % 2).to_string()), false).unwrap();
        std::thread::yield_now();
        assert!(file.path().exists());
    });
    drop(StagedFile::create(&folder.path().join("0"), false).unwrap());
    drop(StagedFile::create(&folder.path().join("1"), false).unwrap());
    assert!(!has_hidden_folder(folder.path()));
}
