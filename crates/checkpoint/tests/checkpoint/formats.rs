//! One small tree, as each library that JAX users save with wrote it.

use std::{fs, io::Write};

use splashdown_checkpoint::write::{WriteOptions, save};
use splashdown_checkpoint::{Checkpoint, DType, ErrorKind, Format, Kind, OpenOptions, Reader};

use crate::support::{Copied, Scratch, edit, expected, fixture, listing, names};

const GRID: [f32; 6] = [0.0, 1.0, 2.0, 3.0, 4.0, 5.0];

fn open(name: &str) -> Checkpoint {
    Checkpoint::open(&fixture(&format!("formats/{name}"))).unwrap()
}

fn warnings(checkpoint: &Checkpoint) -> String {
    checkpoint.info().warnings.join("\n")
}

#[test]
fn every_format_gives_the_kernel_and_nothing_to_doubt() {
    let cases = [
        ("protocol2.pkl", Format::Pickle, "dense.kernel", 11),
        ("protocol4.pkl", Format::Pickle, "fortran", 11),
        ("protocol5.pkl", Format::Pickle, "flat.key", 11),
        ("libraries.pkl", Format::Pickle, "flax.dense.kernel", 7),
        ("libraries.pkl", Format::Pickle, "haiku.mlp/~/linear.w", 7),
        ("libraries.pkl", Format::Pickle, "nnx.kernel", 7),
        ("libraries.pkl", Format::Pickle, "optax.0.dense.kernel", 7),
        ("libraries.pkl", Format::Pickle, "bytes.dense.kernel", 7),
        ("twice.pkl", Format::Pickle, "1", 2),
        ("plain.joblib", Format::Pickle, "objects.0", 4),
        ("zlib.joblib", Format::Pickle, "dense.kernel", 4),
        ("tree.pkl.gz", Format::Pickle, "dense.kernel", 1),
        ("tree.pkl.bz2", Format::Pickle, "dense.kernel", 1),
        ("tree.pkl.xz", Format::Pickle, "dense.kernel", 1),
        ("two.tar/run/tree.pkl.gz", Format::Pickle, "dense.kernel", 1),
        ("dict.npy", Format::Npy, "dense.kernel", 1),
        ("plain.eqx", Format::Equinox, "0", 3),
        ("settings.eqx", Format::Equinox, "1", 3),
        ("streaming_params", Format::Msgpack, "head.kernel", 2),
        ("gda", Format::Msgpack, "dense.kernel", 1),
        ("t5x", Format::T5x, "optimizer.target.kernel", 4),
        ("t5x/checkpoint_1/checkpoint", Format::T5x, "optimizer.target.half", 4),
        ("pax", Format::Zarr, "dense.kernel", 1),
        ("levanter", Format::Zarr, "dense.kernel", 1),
        ("levanter/step-1", Format::Zarr, "model.Dense_0.kernel", 2),
        ("pytree", Format::Zarr, "dense.kernel", 3),
        ("model.keras", Format::Hdf5, "layers.dense.vars.0", 3),
        ("model.weights.h5", Format::Hdf5, "layers.dense.vars.0", 3),
    ];
    for (file, format, name, count) in cases {
        let checkpoint = open(file);
        let (leaf, info) = (checkpoint.leaf(name).unwrap(), checkpoint.info());
        checkpoint.check().unwrap();
        assert_eq!((info.format, checkpoint.leaves().len()), (format, count), "{file}");
        assert_eq!(leaf.shape(), Some(&[2, 3][..]), "{file} {name}");
        assert_eq!(leaf.read_f32().unwrap(), GRID, "{file} {name}");
        assert_eq!(warnings(&checkpoint), "", "{file}");
    }
}

#[test]
fn every_protocol_keeps_order_type_and_text() {
    let permuted = [0, 12, 4, 16, 8, 20].into_iter().flat_map(|row| row..row + 4);
    let permuted: Vec<f32> = permuted.map(|value| value as f32).collect();
    for protocol in [2, 4, 5] {
        let checkpoint = open(&format!("protocol{protocol}.pkl"));
        let leaf = |name| checkpoint.leaf(name).unwrap();
        for (name, dtype) in
            [("fortran", DType::F32), ("big_endian", DType::F64), ("half", DType::BF16)]
        {
            assert_eq!(
                (leaf(name).dtype(), leaf(name).read_f32().unwrap()),
                (Some(dtype), GRID.into())
            );
        }
        assert_eq!(leaf("permuted").shape(), Some(&[3, 2, 4][..]));
        assert_eq!(leaf("permuted").read_f32().unwrap(), permuted);
        assert!(
            leaf("long").read_f32().unwrap().into_iter().eq((0..600).map(|value| value as f32))
        );
        assert_eq!(
            (leaf("loss").kind(), leaf("loss").read_f32().unwrap()),
            (&Kind::Scalar, vec![0.5])
        );
        assert_eq!(*leaf("words.1").kind(), Kind::String("größe".into()));
    }
    let libraries = open("libraries.pkl");
    assert_eq!(*libraries.leaf("rng").unwrap().kind(), Kind::PrngKey("threefry2x32".into()));
    assert_eq!(libraries.leaf("rng").unwrap().read_f32().unwrap(), [0.0, 7.0]);
}

#[test]
fn a_pickle_that_would_run_a_command_lists_and_runs_nothing() {
    let checkpoint = open("trap.pkl");
    assert_eq!(names(&checkpoint), ["dense.kernel", "trap"]);
    assert!(warnings(&checkpoint).contains("trap (posix.system)"));
    assert!(!fs::exists("the-pickle-was-run").unwrap());
    assert!(warnings(&open("cloudpickle.pkl")).contains("left out Python objects: apply"));

    // A call whose result is thrown away is not in the tree, and is named all the same.
    let scratch = Scratch::new();
    let (file, effect) = (scratch.at("hidden"), scratch.at("effect"));
    let length = (effect.len() as u32).to_le_bytes();
    fs::write(
        &file,
        [b"\x80\x02cos\nmkdir\nX", &length[..], effect.as_bytes(), b"\x85R0K\x07."].concat(),
    )
    .unwrap();
    assert!(warnings(&Checkpoint::open(&file).unwrap()).contains("os.mkdir"));
    assert_eq!(scratch.names(), ["hidden"]);
}

#[test]
fn an_array_without_a_type_keeps_its_bytes_until_it_is_named() {
    for file in ["mixed.npz", "mixed-deflated.npz"] {
        let checkpoint = open(file);
        for name in ["bfloat16", "float8_e5m2", "params.dense.kernel"] {
            assert_eq!(checkpoint.leaf(name).unwrap().read_f32().unwrap(), GRID, "{file} {name}");
        }
        assert_eq!(*checkpoint.leaf("activation").unwrap().kind(), Kind::String("tanh".into()));
        assert_eq!(checkpoint.leaf("float8_e4m3fn").unwrap().dtype(), Some(DType::U8));
        assert!(warnings(&checkpoint).contains("--void-dtype"));

        let options = OpenOptions::new().void_dtype(DType::F8E4M3Fn);
        let named = Checkpoint::open_with(&fixture(&format!("formats/{file}")), &options).unwrap();
        assert_eq!(named.leaf("float8_e4m3fn").unwrap().read_f32().unwrap(), GRID);
        assert_eq!(warnings(&named), "");
    }
}

#[test]
fn the_highest_step_is_opened_whatever_number_it_is() {
    let checkpoint = open("metrics");
    assert_eq!(names(&checkpoint), ["dense.kernel"]);
    assert!(warnings(&checkpoint).contains("checkpoint_-0.25"));
}

#[test]
fn an_hdf5_chunk_that_is_longer_than_its_file_is_damage_before_it_is_read() {
    let fixture = concat!(env!("CARGO_MANIFEST_DIR"), "/../../fixtures/formats/chunks.h5");
    let mut bytes = std::fs::read(fixture).unwrap();
    // A node of a chunk index has a header of 24 bytes, and then its first chunk's length.
    let node = bytes.windows(5).position(|it| it == b"TREE\x01").unwrap();
    bytes[node + 24..][..4].fill(0xf0);
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    let error = Checkpoint::open(file.path().to_str().unwrap()).unwrap().check().unwrap_err();
    assert_eq!(error.kind(), splashdown_checkpoint::ErrorKind::Damaged, "{error}");
}

#[test]
fn hdf5_in_chunks_is_decoded_and_what_is_not_stored_is_named() {
    let checkpoint = open("chunks.h5");
    assert_eq!(checkpoint.leaf("kernel").unwrap().read_f32().unwrap(), GRID);
    assert_eq!(checkpoint.leaf("mask").unwrap().dtype(), Some(DType::Bool));
    assert_eq!(checkpoint.leaf("unwritten").unwrap().read_f32().unwrap(), [7.0, 7.0]);
    let warnings = warnings(&checkpoint);
    assert!(warnings.contains("fill value: unwritten"));
    assert_eq!(*checkpoint.leaf("note").unwrap().kind(), Kind::String("text of any length".into()));
}

#[test]
fn an_archive_opens_as_its_folder_does() {
    for file in ["orbax.zip", "orbax.tar.gz", "orbax.zip/run"] {
        assert_eq!(listing(&open(file)), expected("orbax/folders"), "{file}");
    }
    let several = Checkpoint::open(&fixture("formats/two.tar")).unwrap_err();
    assert!(several.cause().contains("two.tar/run/plain.eqx"), "{several}");
}

#[test]
fn content_decides_and_not_the_name() {
    for name in ["checkpoint", "model.safetensors", "weights"] {
        let scratch = Scratch::new();
        fs::copy(fixture("formats/tree.pkl.gz"), scratch.at(name)).unwrap();
        assert_eq!(names(&Checkpoint::open(&scratch.at(name)).unwrap()), ["dense.kernel"]);
    }
}

#[test]
fn a_pickle_beside_the_weights_is_no_rival() {
    let scratch = Scratch::new();
    fs::copy(fixture("formats/trap.pkl"), scratch.at("config.pkl")).unwrap();
    assert_eq!(Checkpoint::open(&scratch.at("")).unwrap().info().format, Format::Pickle);
    fs::copy(fixture("files/plain.npz"), scratch.at("weights.npz")).unwrap();
    assert_eq!(Checkpoint::open(&scratch.at("")).unwrap().info().format, Format::Npz);
}

#[test]
fn a_file_that_is_cut_off_is_damaged() {
    let files = [
        "protocol4.pkl",
        "plain.joblib",
        "tree.pkl.gz",
        "tree.pkl.bz2",
        "tree.pkl.xz",
        "dict.npy",
        "settings.eqx",
        "streaming_params",
        "orbax.tar.gz",
        "orbax.zip",
        "model.weights.h5",
    ];
    for (file, fifths) in files.into_iter().flat_map(|file| [(file, 2), (file, 4)]) {
        let copy = Copied::of(&format!("formats/{file}"));
        edit(&copy.path, |bytes| bytes.truncate(bytes.len() * fifths / 5));
        let error = Checkpoint::open(copy.location()).and_then(|all| all.check()).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Damaged, "{file}: {error}");
    }
}

#[test]
fn no_part_of_a_file_goes_unexplained() {
    let copy = Copied::of("formats/plain.eqx");
    edit(&copy.path, |bytes| {
        let last = bytes.windows(5).rposition(|bytes| bytes == b"NUMPY").unwrap();
        bytes[last] = 0;
    });
    let error = Checkpoint::open(copy.location()).unwrap().check().unwrap_err();
    assert!(error.cause().contains("leaf 2 should start"), "{error}");

    let copy = Copied::of("formats/protocol4.pkl");
    edit(&copy.path, |bytes| bytes.extend(b"more"));
    assert!(warnings(&Checkpoint::open(copy.location()).unwrap()).contains("4 bytes follow"));
}

#[test]
fn what_a_store_has_lost_is_damage() {
    let cases = [
        ("levanter/step-1", "model/Dense_1/kernel/.zarray", "model.Dense_1.kernel"),
        ("t5x", "checkpoint_1/target.kernel/.zarray", "optimizer.target.kernel"),
        ("gda", "checkpoint_1_gda/dense/kernel/1.0", "dense.kernel"),
        ("pax", "checkpoint_00000001/state/dense.kernel/0.0", "dense.kernel"),
    ];
    for (folder, lost, name) in cases {
        let copy = Copied::of(&format!("formats/{folder}"));
        fs::remove_file(copy.path.join(lost)).unwrap();
        let read = Checkpoint::open(copy.location()).unwrap().leaf(name).unwrap().read_bytes();
        assert_eq!(read.unwrap_err().kind(), ErrorKind::Damaged, "{folder}");
    }
}

#[test]
fn chunks_that_read_as_the_fill_value_get_a_warning() {
    let copy = Copied::of("formats/pax");
    let array = copy.path.join("checkpoint_00000001/state/dense.kernel");
    fs::remove_file(array.join("0.0")).unwrap();
    edit(&array.join(".zarray"), |json| {
        *json = String::from_utf8_lossy(json)
            .replace(r#""fill_value":null"#, r#""fill_value":0"#)
            .into();
    });
    assert!(
        warnings(&Checkpoint::open(copy.location()).unwrap()).contains("read as the fill value")
    );
}

#[test]
fn an_item_that_does_not_open_costs_only_itself() {
    let copy = Copied::of("orbax/manager/10");
    fs::create_dir(copy.path.join("extra")).unwrap();
    fs::write(copy.path.join("extra/_METADATA"), "dummy").unwrap();
    let checkpoint = Checkpoint::open(copy.location()).unwrap();
    assert_eq!(checkpoint.check().unwrap_err().leaf(), Some("extra"));
    assert_eq!(checkpoint.leaf("ema.step").unwrap().read_f32().unwrap(), [10.0]);
}

#[test]
fn an_unknown_file_is_told_for_what_it_seems_to_be() {
    let mut zeros = zstd::Encoder::new(Vec::new(), 1).unwrap();
    zeros.write_all(&[0; 1 << 16]).unwrap();
    let cases: [(&[u8], &str); 5] = [
        (b"GGUF\x03\0\0\0", "llama.cpp"),
        (b"\n<!DOCTYPE html>\n<html>", "fetch the raw file"),
        (b"(dp0\nS'a'\np1\nI1\ns.", "protocol 0"),
        (b"step,loss\n1,0.5\n", "it is text"),
        (&zeros.finish().unwrap(), "once its zstd is unpacked"),
    ];
    for (bytes, cause) in cases {
        let scratch = Scratch::new();
        fs::write(scratch.at("model"), bytes).unwrap();
        let error = Checkpoint::open(&scratch.at("model")).unwrap_err();
        assert!(error.kind() == ErrorKind::Invalid && error.cause().contains(cause), "{error}");
    }
}

#[test]
fn msgpack_and_equinox_read_back_as_they_were_written() {
    for (source, name) in [
        ("formats/protocol5.pkl", "out.msgpack"),
        ("orbax/flax.msgpack", "out.msgpack"),
        ("formats/plain.eqx", "out.eqx"),
    ] {
        let (scratch, source) = (Scratch::new(), Checkpoint::open(&fixture(source)).unwrap());
        save(&source, &scratch.at(name), &WriteOptions::new(), &Reader::new()).unwrap();
        assert_eq!(listing(&Checkpoint::open(&scratch.at(name)).unwrap()), listing(&source));
    }
}
