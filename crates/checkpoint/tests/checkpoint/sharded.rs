//! Saves by many simulated processes, and restores of regions.

use std::{
    collections::HashMap,
    fs,
    num::NonZero,
    path::Path,
    sync::{Arc, Condvar, Mutex},
    thread,
    time::Duration,
};

use splashdown_checkpoint::sharded::{
    self, Expected, Items, Manager, Processes, Rendezvous, Retention, SaveOptions, ShardedLeaf,
};
use splashdown_checkpoint::{
    Checkpoint, DType, Depth, ErrorKind, Key, Kind, Leaf, Reader, Region, Result, verify,
};

#[derive(Default)]
struct Board(Mutex<HashMap<String, String>>, Condvar);

impl Rendezvous for Board {
    fn set(&self, key: &str, value: &str) -> Result<()> {
        assert!(self.0.lock().unwrap().insert(key.into(), value.into()).is_none());
        self.1.notify_all();
        Ok(())
    }

    fn get(&self, key: &str, timeout: Duration) -> Result<Option<String>> {
        let keys = self.0.lock().unwrap();
        let waited = self.1.wait_timeout_while(keys, timeout, |keys| !keys.contains_key(key));
        Ok(waited.unwrap().0.get(key).cloned())
    }

    fn delete(&self, key: &str) -> Result<()> {
        self.0.lock().unwrap().retain(|name, _| name.split('/').next() != Some(key));
        Ok(())
    }
}

const PATIENT: Duration = Duration::from_secs(300);

/// Runs `save` as each of `count` processes.
fn together(
    count: usize,
    timeout: Duration,
    save: impl Fn(usize, &SaveOptions) -> Result<()> + Sync,
) -> Vec<Result<()>> {
    let (board, save) = (Arc::new(Board::default()), &save);
    thread::scope(|scope| {
        let start = |index| {
            let processes = Processes::new(index, count, board.clone(), timeout).unwrap();
            scope.spawn(move || save(index, &SaveOptions::new().processes(processes)))
        };
        let threads: Vec<_> = (0..count).map(start).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

const WIDTH: usize = 1000;

fn noise(seed: usize, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed as u64).fill(&mut bytes);
    bytes
}

/// A table of `count` rows, of which process `index` holds its own.
fn rows(name: &str, index: usize, count: usize) -> ShardedLeaf {
    let leaf = ShardedLeaf::new(Key::split(name), DType::U8, &[count, WIDTH], &[1, WIDTH], None);
    let mut leaf = leaf.unwrap();
    leaf.add_shard(&[index, 0], noise(index, WIDTH)).unwrap();
    leaf
}

fn entries(folder: &Path) -> Vec<String> {
    let names = fs::read_dir(folder).unwrap().map(|it| it.unwrap().file_name().into_string());
    let mut names: Vec<_> = names.map(Result::unwrap).collect();
    names.sort();
    names
}

fn count_files(path: &Path) -> usize {
    if path.is_file() {
        1
    } else {
        entries(path).iter().map(|it| count_files(&path.join(it))).sum()
    }
}

#[test]
fn many_writers_add_three_files_each_whatever_the_number_of_leaves() {
    let (folder, count) = (tempfile::tempdir().unwrap(), 256);
    let path = folder.path().join("state");
    let location = path.to_str().unwrap();
    let outcomes = together(count, PATIENT, |index, options| {
        let leaves: Vec<_> = (0..8).map(|leaf| rows(&format!("w{leaf}"), index, count)).collect();
        sharded::save(&leaves, location, options, &Reader::new().threads(1))
    });
    outcomes.into_iter().for_each(Result::unwrap);
    assert_eq!(count_files(&path), 3 * count + 7);
    let table: Vec<u8> = (0..count).flat_map(|index| noise(index, WIDTH)).collect();
    let checkpoint = Checkpoint::open(location).unwrap();
    assert_eq!(checkpoint.leaves().len(), 8);
    assert!(checkpoint.leaves().iter().all(|leaf| leaf.read_bytes().unwrap() == table));
}

#[test]
fn whatever_goes_wrong_in_one_process_fails_all_and_leaves_nothing() {
    let whole = |value| Leaf::from_f32(Key::split("local"), &[1], vec![value]).unwrap().into();
    type Fault<'a> = &'a (dyn Fn(&mut Vec<ShardedLeaf>, &mut String) + Sync);
    let faults: [(&str, Fault); 6] = [
        ("instead", &|_, location| location.push('2')),
        ("leaves, not", &|leaves, _| drop(leaves.pop())),
        ("leaf `w`", &|leaves, _| leaves[0] = rows("w", 0, 4)),
        ("leaf `local`", &|leaves, _| leaves[1] = whole(2.0)),
        ("two values", &|leaves, _| leaves[0] = rows("w", 1, 3)),
        ("keys, not", &|leaves, _| leaves[0].add_shard(&[1, 0], noise(1, WIDTH)).unwrap()),
    ];
    for (words, fault) in faults {
        let folder = tempfile::tempdir().unwrap();
        let outcomes = together(3, PATIENT, |index, options| {
            let mut leaves = vec![rows("w", index, 3), whole(1.0)];
            let mut location = format!("{}/state", folder.path().display());
            if index == 2 {
                fault(&mut leaves, &mut location);
            }
            sharded::save(&leaves, &location, options, &Reader::new())
        });
        for outcome in outcomes {
            let message = outcome.unwrap_err().to_string();
            assert!(message.contains(words), "{message}");
        }
        assert_eq!(entries(folder.path()), [""; 0]);
    }
}

#[test]
fn numbers_strings_and_json_are_the_same_in_all_processes() {
    let items = |index, number, text: &str, json: Option<&str>| {
        let number = Leaf::from_f32(Key::split("n"), &[], vec![number]).unwrap();
        let number = ShardedLeaf::from(number).with_kind(Kind::Scalar).unwrap();
        let text = Leaf::without_data(Key::split("s"), Kind::String(text.into())).unwrap();
        let items = Items::new().tree("default", vec![rows("w", index, 2), number, text.into()]);
        json.into_iter().fold(items, |items, json| items.json("data", json))
    };
    let json = r#"{"a": 100000000000000000000001, "b": [NaN]}"#;
    let cases = [
        (items(1, 1.0, "x", Some(r#"{"b":[NaN],"a":100000000000000000000001}"#)), None),
        (items(1, 1.0, "x", None), None),
        (items(1, 2.0, "x", None), Some("leaf `n`")),
        (items(1, 1.0, "y", None), Some("leaf `s`")),
        (items(1, 1.0, "x", Some(&json.replace("01", "02"))), Some("item `data`")),
        (items(1, 1.0, "x", None).json("metrics", "{}"), Some("item `metrics`")),
    ];
    for (second, refusal) in cases {
        let folder = tempfile::tempdir().unwrap();
        let run = Manager::new(folder.path().to_str().unwrap(), Retention::new());
        let both = [items(0, 1.0, "x", Some(json)), second];
        let save = |index: usize, options: &SaveOptions| {
            run.save(1, &both[index], options, &Reader::new())
        };
        for outcome in together(2, PATIENT, save) {
            match refusal {
                Some(words) => assert!(outcome.unwrap_err().to_string().contains(words), "{words}"),
                None => outcome.unwrap(),
            }
        }
    }
}

#[test]
fn a_process_that_never_answers_is_named() {
    for absent in [0, 1] {
        let folder = tempfile::tempdir().unwrap();
        let location = format!("{}/state", folder.path().display());
        let outcomes = together(2, Duration::from_millis(20), |index, options| {
            if index == absent {
                return Ok(());
            }
            sharded::save(&[rows("w", index, 2)], &location, options, &Reader::new())
        });
        let message = outcomes[1 - absent].clone().unwrap_err().to_string();
        assert!(message.contains(&format!("process {absent} has not answered")), "{message}");
        assert_eq!(entries(folder.path()), [""; 0]);
    }
}

#[test]
fn any_shards_read_back_as_any_regions() {
    let (mut rng, folder) = (fastrand::Rng::with_seed(17), tempfile::tempdir().unwrap());
    // The last two shards are too large for one chunk, and one of them cannot be cut.
    let mut shards: Vec<_> = (0..30).map(|_| [rng.usize(1..6), rng.usize(1..6)]).collect();
    shards.extend([[6, 1 << 20], [1, 4_194_319], [1, 8_388_617], [1, 8_388_617]]);
    for (case, shard) in shards.into_iter().enumerate() {
        let most = if shard[1] > 6 { 1 } else { 3 };
        let counts = [rng.usize(1..=most), rng.usize(1..=most)];
        let shape = [shard[0] * counts[0], shard[1] * counts[1]];
        let bytes = noise(case, shape[0] * shape[1]);
        let cut = |Region { start, shape: part }: &Region| {
            let row = |row: usize| &bytes[(start[0] + row) * shape[1] + start[1]..][..part[1]];
            (0..part[0]).map(row).collect::<Vec<_>>().concat()
        };
        let mut leaf = ShardedLeaf::new(Key::split("w"), DType::U8, &shape, &shard, None).unwrap();
        for at in 0..counts[0] * counts[1] {
            let start = vec![at / counts[1] * shard[0], at % counts[1] * shard[1]];
            let region = Region { start, shape: shard.into() };
            leaf.add_shard(&region.start, cut(&region)).unwrap();
        }
        let location = format!("{}/{case}", folder.path().display());
        let options = SaveOptions::new().compress(case % 2 == 0).zarr(2 + case as u8 / 2 % 2);
        sharded::save(&[leaf], &location, &options, &Reader::new()).unwrap();

        let checkpoint = Checkpoint::open(&location).unwrap();
        let mut range = |dim: usize| rng.usize(..dim.div_ceil(2))..rng.usize(dim / 2..=dim);
        let regions: Vec<_> = (0..3).map(|_| Region::from_ranges(shape.map(&mut range))).collect();
        let mut buffers: Vec<_> = regions.iter().map(|region| vec![0; region.len()]).collect();
        let wanted = regions.iter().zip(&mut buffers);
        let wanted = wanted.map(|(it, out)| (&checkpoint.leaves()[0], it.clone(), &mut out[..]));
        sharded::read_regions(wanted.collect(), &Reader::new()).unwrap();
        assert!(regions.iter().map(cut).eq(buffers), "{shape:?} in {shard:?}");
    }
}

#[test]
fn without_compression_a_flipped_bit_is_still_found() {
    let folder = tempfile::tempdir().unwrap();
    let location = folder.path().join("state").display().to_string();
    let mut leaf = ShardedLeaf::new(Key::split("w"), DType::U8, &[9000], &[9000], None).unwrap();
    leaf.add_shard(&[0], noise(0, 9000).iter().map(|byte| byte % 16).collect::<Vec<_>>()).unwrap();
    sharded::save(&[leaf], &location, &SaveOptions::new().compress(false), &Reader::new()).unwrap();
    let data = folder.path().join("state/ocdbt.process_0/d");
    let files = entries(&data).into_iter().map(|name| data.join(name));
    let file = files.max_by_key(|file| file.metadata().unwrap().len()).unwrap();
    let mut bytes = fs::read(&file).unwrap();
    assert!(bytes.len() > 9000, "zstd would have halved it");
    bytes[5000] ^= 1;
    fs::write(file, bytes).unwrap();
    let report = verify(&Checkpoint::open(&location).unwrap(), Depth::Full, &Reader::new());
    assert!(!report.unwrap().is_ok());
}

#[test]
fn a_cast_to_an_integer_is_exact_or_fails() {
    let read = |value: f32, to: DType| {
        let leaf = Leaf::from_f32(Key::split("n"), &[], vec![value])?;
        let expected = [Expected::array("n.value", to, &[])];
        sharded::select(&Checkpoint::from_leaves(vec![leaf])?, &expected, false)?.leaves[0]
            .read_f32()
    };
    for (value, to) in
        [(-128.0, DType::I8), (255.0, DType::U8), (1.0, DType::Bool), (3e9, DType::I64)]
    {
        assert_eq!(read(value, to).unwrap(), [value]);
    }
    let unfit = [(128.0, DType::I8), (-1.0, DType::U64), (0.5, DType::I32), (2.0, DType::Bool)];
    for (value, to) in
        unfit.into_iter().chain([(f32::NAN, DType::I64), (f32::INFINITY, DType::I64)])
    {
        assert!(read(value, to).unwrap_err().to_string().contains("does not fit"), "{value} {to}");
    }
}

fn save_step(run: &Manager, step: u64, loss: &str) -> Result<()> {
    let items = Items::new().tree("default", vec![rows("w", 0, 1)]);
    let items = items.json("metrics", format!(r#"{{"loss": {loss}}}"#));
    run.save(step, &items, &SaveOptions::new(), &Reader::new())
}

#[test]
fn each_rule_keeps_its_steps() {
    let (two, none) = (NonZero::new(2).unwrap(), Retention::new);
    let cases: [(Retention, &[u64]); 5] = [
        (none(), &[1, 2, 3, 4, 5, 6, 7]),
        (none().latest(two), &[6, 7]),
        (none().every(NonZero::new(3).unwrap()), &[3, 6, 7]),
        (none().lowest(two, "loss"), &[1, 4, 7]),
        (none().highest(two, "loss").latest(two), &[3, 5, 6, 7]),
    ];
    for (retention, kept) in cases {
        let folder = tempfile::tempdir().unwrap();
        let run = Manager::new(folder.path().to_str().unwrap(), retention);
        for (step, loss) in (1..).zip(["-1", "NaN", "Infinity", "0.5", "9", "2", "3"]) {
            save_step(&run, step, loss).unwrap();
        }
        assert_eq!(run.steps().unwrap(), kept);
        assert_eq!(entries(folder.path()).len(), kept.len());
    }
}

#[test]
fn only_the_runs_own_steps_are_counted_and_removed() {
    let folder = tempfile::tempdir().unwrap();
    let (root, one) = (folder.path(), NonZero::new(1).unwrap());
    let run = Manager::new(root.to_str().unwrap(), Retention::new().lowest(one, "loss"));
    save_step(&run, 1, "5").unwrap();
    fs::rename(root.join("1"), root.join("best_1")).unwrap();
    save_step(&run, 2, "5").unwrap();
    fs::rename(root.join("best_2"), root.join("002")).unwrap();
    fs::create_dir(root.join("000")).unwrap();
    fs::write(root.join("000/sample.png"), "mine").unwrap();
    save_step(&run, 3, "1").unwrap();
    assert_eq!(entries(root), ["000", "003"]);

    fs::rename(root.join("003"), root.join("best_3")).unwrap();
    let plain = sharded::save(
        &[rows("w", 0, 1)],
        &format!("{}/4", root.display()),
        &SaveOptions::new(),
        &Reader::new(),
    );
    plain.unwrap();
    save_step(&run, 5, "0").unwrap();
    assert_eq!(entries(root), ["000", "4", "5", "best_3"], "step 4 has no metric");
    assert_eq!(save_step(&run, 5, "0").unwrap_err().kind(), ErrorKind::Exists);
    assert!(save_step(&run, 6, "null").unwrap_err().to_string().contains("no number `loss`"));
}
