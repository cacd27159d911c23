//! `ls`, `info`, `show`, `stats` and `diff`.

use std::{fs, process::Stdio};

use serde_json::json;

use crate::support::{User, fixture, npy};

#[test]
fn ls_prints_a_tree_with_totals() {
    let said = User::new().run(0, &["ls", &fixture("orbax/tiny"), "--depth", "2"]);
    let wanted = "\
ema        None
params     7 leaves, 5.7K parameters, 16.3 KiB
├─ embed   float32 [64, 32]                8.0 KiB
├─ head    2 leaves, 490 parameters, 1.9 KiB
└─ layers  4 leaves, 3.2K parameters, 6.4 KiB
rng        uint32 [2] key<threefry2x32>        8 B
run        \"tiny\"
step       int64 scalar                        8 B
11 leaves, 5.7K parameters, 16.3 KiB
";
    assert_eq!((&*said.out, &*said.err), (wanted, ""));
}

#[test]
fn names_come_in_natural_order() {
    let listed = User::new().run(0, &["ls", &fixture("orbax/deep")]).out;
    let names = listed.lines().map(|line| line.split(' ').next().unwrap().to_owned());
    assert!(names.take(100).eq((0..100).map(|index| format!("layer_{index}"))));
}

#[test]
fn control_characters_never_reach_the_terminal() {
    let (user, kinds) = (User::new(), fixture("orbax/kinds-zarr3"));
    let runs = [
        user.run(0, &["ls", &kinds]),
        user.run(0, &["stats", &kinds]),
        user.run(0, &["show", &kinds, "odd.\x1b[31m"]),
        user.run(1, &["diff", &kinds, &fixture("orbax/tiny")]),
        user.run(2, &["show", &kinds, "odd."]),
    ];
    for said in runs {
        said.says("\\u{1b}[31m");
        assert!(!said.out.contains('\x1b') && !said.err.contains('\x1b'));
    }
}

#[test]
fn a_closed_pipe_is_a_quiet_success() {
    let user = User::new();
    for command in ["ls", "info", "stats", "verify"] {
        let (_, closed) = std::io::pipe().unwrap();
        let mut command = user.command(&[command, &fixture("orbax/deep")]);
        let done = command.stdout(closed).stderr(Stdio::piped()).output().unwrap();
        assert_eq!((done.status.code(), &done.stderr[..]), (Some(0), &b""[..]));
    }
}

#[test]
fn metadata_alone_lists_shard_shapes() {
    let user = User::new();
    fs::create_dir_all(user.file("b/array_metadatas")).unwrap();
    fs::create_dir_all(user.file("a/unrelated")).unwrap();
    fs::create_dir(user.file("b/unrelated")).unwrap();
    for (from, to) in [
        ("_METADATA", "a/_METADATA"),
        ("_METADATA", "renamed.json"),
        ("array_metadatas/process_0", "b/array_metadatas/process_7"),
    ] {
        fs::copy(fixture(&format!("orbax/tiny/{from}")), user.file(to)).unwrap();
    }
    for location in ["a", "a/_METADATA", "renamed.json", "b", "b/array_metadatas/process_7"] {
        user.run(0, &["ls", location]).says("shard [32, 16]").says("the data is absent");
        assert_eq!(user.run(0, &["info", location, "--json"]).json()["data_absent"], true);
        user.run(2, &["show", location, "params.embed"]).says("the data is absent");
    }
}

#[test]
fn info_gives_steps_items_and_sharding() {
    let info = User::new().run(0, &["info", &fixture("orbax/manager"), "--json"]).json();
    assert_eq!([&info["steps"], &info["items"]], [&json!([9, 10]), &json!(["ema", "state"])]);
    let said = User::new().run(0, &["info", &fixture("orbax/tiny")]);
    said.says("orbax, OCDBT, Zarr v2, zstd")
        .says("cut as (data, model) on the mesh data=2 × model=2");
}

#[test]
fn what_is_no_checkpoint_gets_one_message() {
    let user = User::new();
    fs::write(user.file("notes.txt"), "hello").unwrap();
    fs::create_dir(user.file("tf")).unwrap();
    fs::write(user.file("tf/checkpoint"), "model_checkpoint_path: \"ckpt-1\"\n").unwrap();
    let cases = [
        ("nothing", "no such file"),
        ("notes.txt", "no known format"),
        ("tf", "TensorFlow"),
        ("ftp://127.0.0.1/x", "is not gs, s3, https or hf"),
    ];
    for (location, cause) in cases {
        for command in ["ls", "info", "verify", "stats"] {
            assert_eq!(user.run(2, &[command, location]).says(cause).err.lines().count(), 1);
        }
    }
}

#[test]
fn show_prints_and_saves_slices() {
    let (user, file) = (User::new(), fixture("files/state.pt"));
    let shown = user.run(0, &["show", &file, "model.half", "--slice", ":,1:"]).out;
    assert_eq!(shown, "model.half[:,1:]  bfloat16 [2, 3]\n[[1.0 2.0]\n [4.0 5.0]]\n");

    let save = ["show", &file, "model.half", "--slice", "-1", "-o", "row.npy"];
    user.run(0, &save).says("wrote row.npy as float32");
    assert_eq!(fs::read(user.file("row.npy")).unwrap(), npy([3.0, 4.0, 5.0].into_iter()));
    user.run(2, &save).says("exists already");

    fs::write(user.file("long.npy"), npy((0..2000).map(|index| index as f32))).unwrap();
    user.run(0, &["show", "long.npy"]).says("[   0.0    1.0    2.0 ... 1997.0 1998.0 1999.0]");
}

#[test]
fn stats_counts_what_is_not_finite_apart() {
    let user = User::new();
    let values = [0.0, 2.0, 4.0, 6.0, f32::NAN, f32::INFINITY];
    fs::write(user.file("x.npy"), npy(values.into_iter())).unwrap();
    let leaf = &user.run(0, &["stats", "x.npy", "--json"]).json()["leaves"][0];
    let fields = ["min", "max", "mean", "std", "zeros", "nan", "inf"];
    let wanted = [0.0, 6.0, 3.0, 5f64.sqrt(), 1.0, 1.0, 1.0];
    assert_eq!(fields.map(|field| leaf[field].as_f64().unwrap()), wanted);
    user.run(0, &["stats", "x.npy"]).says("2.236").says("█");
}

#[test]
fn diff_takes_selections_and_tolerances() {
    let user = User::new();
    let [root, nine, ten] = ["", "/9", "/10"].map(|step| fixture(&format!("orbax/manager{step}")));
    user.run(0, &["diff", &root, &ten]).says("same: 4 leaves identical");
    user.run(0, &["diff", &root, &nine, "--step", "9", "--item", "ema"]).says("2 leaves identical");
    let found = user.run(1, &["diff", &nine, &ten, "--json", "--include", "ema"]).json();
    assert_eq!([&found["changed"][0]["name"], &found["changed"][1]["name"]], ["ema.step", "ema.w"]);
    assert_eq!([&found["changed"][0]["max_abs"], &found["changed"][0]["max_rel"]], [1.0, 0.1]);
    user.run(0, &["diff", &nine, &ten, "--atol", "1"]).says("4 leaves within tolerance");
}

#[test]
fn the_flags_of_a_conversion_also_compare_its_source_with_its_result() {
    let (user, root) = (User::new(), fixture("orbax/manager"));
    let flags = ["--step", "9", "--item", "ema", "--include", "w", "--exclude", "step"];
    let flags = [&flags[..], &["--rename", "w=weight"]].concat();
    user.run(0, &[&["convert", &root, "w.npz"], &flags[..]].concat());
    let said = user.run(0, &[&["diff", &root, "w.npz"], &flags[..]].concat());
    assert_eq!((&*said.out, &*said.err), ("same: 1 leaf identical\n", ""));

    let both = ["diff", &root, "w.npz", "--json", "--include", "ema.w", "--include", "weight"];
    let found = user.run(1, &both).json();
    assert_eq!([&found["only_in_a"], &found["only_in_b"]], [&json!(["ema.w"]), &json!(["weight"])]);
    user.run(2, &["diff", &root, "w.npz", "--include", "nothing"]).says("matches `nothing`");
    user.run(2, &["diff", "w.npz", "w.npz", "--step", "9"]).says("no step 9");
}

#[test]
fn no_output_goes_into_the_source() {
    let user = User::new();
    user.run(0, &["convert", &fixture("orbax/tiny"), "tiny"]);
    fs::write(user.file("x.npy"), npy([1.0, 2.0].into_iter())).unwrap();
    let commands: [&[&str]; 4] = [
        &["stats", "tiny", "--html", "tiny/_METADATA"],
        &["show", "tiny", "step", "-o", "tiny/d/../step.npy"],
        &["show", "x.npy", "--slice", "0", "-o", "./x.npy"],
        &["verify", "x.npy", "--record", "x.npy"],
    ];
    for words in commands {
        user.run(2, &[words, &["--force"]].concat()).says("the source, which is never written to");
    }
}
