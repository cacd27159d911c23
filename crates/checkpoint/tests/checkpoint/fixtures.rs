use splashdown_checkpoint::{Checkpoint, ErrorKind, Leaf, OpenOptions, Reader, Region, write};

use crate::support::{counting, expected, fixture, listing, names, tree};

const ALL: &[&str] = &[
    "orbax/tiny",
    "orbax/kinds-zarr3",
    "orbax/folders",
    "orbax/manager",
    "orbax/flax.msgpack",
    "orbax/deep",
];

#[test]
fn every_fixture_gives_what_was_saved() {
    for path in ALL {
        assert_eq!(listing(&Checkpoint::open(&fixture(path)).unwrap()), expected(path), "{path}");
    }
}

#[test]
fn safetensors_gives_back_the_same_tree() {
    let scratch = tempfile::tempdir().unwrap();
    let file = scratch.path().join("out.safetensors");
    for path in ALL {
        let original = Checkpoint::open(&fixture(path)).unwrap();
        write::save(
            &original,
            file.to_str().unwrap(),
            &write::WriteOptions::new().replace(true),
            &Reader::new(),
        )
        .unwrap();
        let copy = Checkpoint::open(file.to_str().unwrap()).unwrap();
        assert_eq!(listing(&copy), expected(path), "{path}");
        assert!(copy.leaves().iter().map(Leaf::path).eq(original.leaves().iter().map(Leaf::path)));
    }
}

#[test]
fn a_manager_opens_at_any_level() {
    let root = Checkpoint::open(&fixture("orbax/manager")).unwrap();
    assert_eq!((&root.info().steps[..], root.info().step), (&[9, 10][..], Some(10)));
    assert_eq!(root.info().items, ["ema", "state"]);
    assert_eq!(root.info().other_items, ["config"]);
    assert_eq!(listing(&Checkpoint::open(&fixture("orbax/manager/10")).unwrap()), listing(&root));

    let options = OpenOptions::new().step(9).item("ema");
    let chosen = Checkpoint::open_with(&fixture("orbax/manager"), &options).unwrap();
    assert_eq!(chosen.leaf("step").unwrap().read_f32().unwrap(), [9.0]);
    for level in ["9/ema", "9/ema/_METADATA", "9/ema/array_metadatas/process_0"] {
        let tree = Checkpoint::open(&fixture(&format!("orbax/manager/{level}"))).unwrap();
        assert_eq!(listing(&tree), listing(&chosen), "{level}");
    }
}

#[test]
fn a_wrong_level_says_what_to_pass() {
    for part in ["d", "ocdbt.process_0", "manifest.ocdbt", "_sharding", "array_metadatas"] {
        let error = Checkpoint::open(&fixture(&format!("orbax/tiny/{part}"))).unwrap_err();
        assert!(error.cause().ends_with(&format!("pass {}", fixture("orbax/tiny"))), "{error}");
    }
}

#[test]
fn selection_takes_leaves_and_branches() {
    let open = |options| Checkpoint::open_with(&fixture("orbax/tiny"), &options);
    let some = open(OpenOptions::new().include("params.layers").exclude("*.bias")).unwrap();
    assert_eq!(names(&some), ["params.layers.0.kernel", "params.layers.1.kernel"]);
    for absent in [OpenOptions::new().include("param"), OpenOptions::new().step(1)] {
        assert_eq!(open(absent).unwrap_err().kind(), ErrorKind::NoSuchKey);
    }
}

#[test]
fn every_real_dtype_reads_as_f32() {
    let checkpoint = Checkpoint::open(&fixture("orbax/kinds-zarr3")).unwrap();
    let read = |name: &str| checkpoint.leaf(&format!("dtypes.{name}")).unwrap().read_f32();
    for name in ["float4_e2m1fn", "float8_e4m3fnuz", "bfloat16", "float16", "float32", "float64"] {
        assert_eq!(read(name).unwrap(), [1.0, 0.5, 2.0, 1.0, 1.5, 0.0], "{name}");
    }
    assert_eq!(read("uint64").unwrap(), [1.0, 0.0, 2.0, 1.0, 1.0, 0.0]);
    assert_eq!(read("negative_int4").unwrap(), [-8.0, -1.0, 7.0]);
    assert_eq!(read("complex64").unwrap_err().kind(), ErrorKind::Invalid);
}

#[test]
fn a_slice_across_chunks_has_the_right_elements() {
    let checkpoint = Checkpoint::open(&fixture("orbax/tiny")).unwrap();
    let embed = checkpoint.leaf("params.embed").unwrap();
    let whole = embed.read_f32().unwrap();
    let wanted: Vec<f32> = (30..35).flat_map(|row| whole[row * 32..][10..20].to_vec()).collect();
    let slice = embed.slice(&Region::from_ranges([30..35, 10..20])).unwrap();
    assert_eq!(slice.read_f32().unwrap(), wanted);
    assert!(embed.slice(&Region::from_ranges([0..65, 0..1])).is_err());
}

#[test]
fn a_name_that_two_paths_share_picks_neither() {
    let both = tree([counting("a.b", &[1]), counting("", &[2]).with_path(vec!["a.b".into()])]);
    assert!(both.leaf("a.b").unwrap_err().cause().contains("several paths"));
}
