use std::sync::{Mutex, atomic::Ordering::SeqCst, mpsc};
use std::time::Duration;

use splashdown_base::parallel::{self, lock};
use splashdown_base::{Context, optional};
use tempfile::TempDir;

use super::*;
use crate::backend::remote::memory::{Client, Contents, Fault};
use crate::staging::bucket::Job;

// The names are not ASCII, so that no bookkeeping file begins with one.
const OLD: u8 = 200;
const NEW: u8 = 201;
const OTHER: u8 = 202;

/// A bucket, and the journals of the machines that write to it.
struct World {
    contents: Arc<Mutex<Contents>>,
    journals: TempDir,
    target: Target,
    /// A job whose source is remote keeps its work after a failure, however little that is.
    has_remote_source: bool,
}

impl World {
    /// With `replace`, the bucket starts with an old output.
    fn new(is_folder: bool, replace: bool) -> World {
        let world = World {
            contents: Arc::default(),
            journals: tempfile::tempdir().unwrap(),
            target: Target { is_folder, replace, ending: "" },
            has_remote_source: false,
        };
        if replace {
            world.run(OLD, None).unwrap();
            lock(&world.contents).part_bytes = 0;
        }
        world
    }

    fn root(&self) -> Location {
        Client::new(&self.contents, None).location("run/out")
    }

    /// Runs the job for the content called `name`, which has a machine of its own. Returns the
    /// number of its requests.
    fn run(&self, name: u8, fault: Option<(usize, Fault)>) -> Result<usize> {
        let client = Client::new(&self.contents, fault);
        let root = &client.location("run/out");
        let list_replaced_files = &|| {
            let role = |name: &str| match name {
                "state" => Role::Mark,
                "index" => Role::Detail,
                _ => Role::Data,
            };
            let files = root.reopened().files_below()?;
            if !self.target.replace && !files.is_empty() {
                return Err(Error::exists());
            }
            let files = files.into_iter().filter(|name| !is_bookkeeping(name));
            Ok(files.map(|name| (name.clone(), role(&name))).collect())
        };
        let resume = resume(name, Vec::from_iter(self.has_remote_source.then(|| self.root())));
        let marker = vec![("state".into(), unique()?.to_string().into())];
        let select_data_files = data_files;
        let hooks =
            CommitHooks { marker, list_replaced_files, select_data_files, resume: Some(&resume) };
        let job = Job { url: "s3://never-asked", root, target: self.target, hooks };
        let outcome = Context::new().connections(1).run(|| {
            let stage = job.begin(Some(&self.journals.path().join(name.to_string())))?;
            match write(&stage.output, name, self.target.is_folder) {
                Ok(files) => stage.commit(files),
                Err(error) => Err(stage.abandon(error)),
            }
        });
        outcome.map(|()| client.requests.load(SeqCst))
    }

    /// After a failure, a reader finds the new output or what was there before. Only in the middle
    /// of replacing a folder is there neither.
    fn assert_sound(&self) {
        match read(&self.root()) {
            None => assert!(!self.target.replace || self.target.is_folder),
            Some(name) => assert!(name == NEW || (name == OLD && self.target.replace)),
        }
    }

    /// Runs the job again. If it was published already, only a job that may replace it does.
    fn rerun(&self) {
        let was_published = read(&self.root()) == Some(NEW);
        match self.run(NEW, None) {
            Err(error) if error.kind() == ErrorKind::Exists && !self.target.replace => {
                assert!(was_published, "{error}");
            }
            outcome => _ = outcome.unwrap(),
        }
    }

    /// The bucket holds the content called `name`, and nothing else.
    fn assert_only(&self, name: u8) {
        assert_eq!(read(&self.root()), Some(name));
        let index = optional(self.root().join("index").head(1 << 10)).unwrap().unwrap_or_default();
        let index = String::from_utf8(index).unwrap();
        for key in lock(&self.contents).objects.keys() {
            let file = key.strip_prefix("run/out").expect(key).trim_start_matches('/');
            assert!(["", "index", "state"].contains(&file) || index.contains(file), "{key}");
        }
    }

    /// Nobody learns of an upload whose first response is lost, but that holds no data.
    fn assert_no_parts(&self) {
        assert!(lock(&self.contents).uploads.values().all(BTreeMap::is_empty));
    }
}

/// Runs `test` for a file and a folder, new and replacing, with each request's number.
fn at_every_request(test: impl Fn(World, usize) + Sync) {
    let mut cases = Vec::new();
    for (is_folder, replace) in [(false, false), (false, true), (true, false), (true, true)] {
        // A resumed job makes a few more requests than a new one.
        let requests = World::new(is_folder, replace).run(NEW, None).unwrap() + 4;
        cases.extend((0..requests).map(|at| (is_folder, replace, at)));
    }
    // Some cases wait for a lock to expire, so there are more threads than cores.
    parallel::map(&cases, 8, |&(is_folder, replace, at)| {
        let run = std::panic::AssertUnwindSafe(|| test(World::new(is_folder, replace), at));
        let passed = std::panic::catch_unwind(run).is_ok();
        assert!(passed, "request {at}, is_folder: {is_folder}, replace: {replace}");
    });
}

#[test]
fn a_job_that_dies_at_any_request_is_resumed() {
    for takes_effect in [false, true] {
        at_every_request(|world, at| {
            let outcome = world.run(NEW, Some((at, Fault::Die { takes_effect })));
            world.assert_sound();
            assert!(outcome.is_err() || read(&world.root()) == Some(NEW));
            world.rerun();
            world.assert_only(NEW);
            world.assert_no_parts();
        });
    }
}

#[test]
fn a_resumed_job_that_dies_at_any_request_is_resumed_again() {
    // The first run dies in its claim, its upload or its commit, by the kind of job.
    for first in [5, 16, 30] {
        at_every_request(|world, at| {
            for at in [first, at] {
                let _ = world.run(NEW, Some((at, Fault::Die { takes_effect: at % 2 == 0 })));
                world.assert_sound();
            }
            world.rerun();
            world.assert_only(NEW);
            world.assert_no_parts();
        });
    }
}

#[test]
fn a_failure_late_in_an_upload_costs_few_parts() {
    at_every_request(|mut world, at| {
        world.has_remote_source = true;
        if world.run(NEW, Some((at, Fault::Fail { takes_effect: true }))).is_err() {
            world.assert_sound();
            world.rerun();
            world.assert_only(NEW);
            assert!(lock(&world.contents).part_bytes <= 2 * PAIRS + 12);
        }
    });
}

#[test]
fn a_job_that_fails_and_is_not_worth_resuming_leaves_no_data() {
    for takes_effect in [false, true] {
        at_every_request(|world, at| {
            let outcome = world.run(NEW, Some((at, Fault::Fail { takes_effect })));
            world.assert_sound();
            world.assert_no_parts();
            if outcome.is_err() && read(&world.root()) != Some(NEW) {
                // The data stays only if an old folder may have begun to go.
                let has_data = lock(&world.contents).objects.values().any(|it| it.0[0] == NEW);
                assert!(!has_data || world.target.replace && world.target.is_folder);
            }
            if outcome.is_err() {
                world.rerun();
                assert_eq!(read(&world.root()), Some(NEW));
            }
        });
    }
}

#[test]
fn any_request_may_be_sent_twice() {
    at_every_request(|world, at| {
        world.run(NEW, Some((at, Fault::Repeat))).unwrap();
        world.assert_only(NEW);
    });
}

#[test]
fn an_upload_that_the_bucket_ends_is_not_taken_for_the_old_object_of_its_size() {
    at_every_request(|world, at| {
        let contents = world.contents.clone();
        let expire = Fault::Wait(Arc::new(move || lock(&contents).uploads.clear()));
        if world.run(NEW, Some((at, expire))).is_err() {
            world.rerun();
        }
        world.assert_only(NEW);
    });
}

#[test]
fn another_job_replaces_what_a_dead_one_left_in_a_folder() {
    at_every_request(|mut world, at| {
        if world.target.is_folder {
            let _ = world.run(NEW, Some((at, Fault::Die { takes_effect: true })));
            world.target.replace = true;
            world.run(OTHER, None).unwrap();
            world.assert_only(OTHER);
        }
    });
}

#[test]
fn of_two_writers_one_that_reports_success_has_its_output_there() {
    at_every_request(|world, at| {
        let (start, started) = mpsc::channel();
        let (end, ended) = mpsc::channel::<()>();
        let ended = Mutex::new(ended);
        // The other job may have to wait for this one's lock, so this one goes on after a moment.
        let pause = Fault::Wait(Arc::new(move || {
            start.send(()).unwrap();
            let _ = lock(&ended).recv_timeout(Duration::from_millis(100));
        }));
        let world = &world;
        let (first, second) = std::thread::scope(|scope| {
            let second = scope.spawn(move || {
                let _end = end;
                started.recv().is_ok() && world.run(OTHER, None).is_ok()
            });
            (world.run(NEW, Some((at, pause))).is_ok(), second.join().unwrap())
        });
        match read(&world.root()) {
            Some(NEW) => assert!(first),
            Some(OTHER) => assert!(second),
            neither => panic!("{neither:?}"),
        }
        assert!(world.target.replace || first != second);
    });
}
