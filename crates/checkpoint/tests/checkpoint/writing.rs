//! Writing: every format and option reads back the same, and nothing is ever lost.

use std::{fs, path::Path};

use splashdown_checkpoint::rules::Rules;
use splashdown_checkpoint::write::{
    Compression, Conversion, ConvertOptions, WriteOptions, save, save_step,
};
use splashdown_checkpoint::{
    Checkpoint, DType, ErrorKind, Format, Key, Kind, Leaf, OpenOptions, Reader, Result,
};

use crate::support::{Scratch, counting, expected, fixture, listing, tree};

fn write(checkpoint: &Checkpoint, to: &str, options: WriteOptions) -> Result<Checkpoint> {
    save(checkpoint, to, &options, &Reader::new())?;
    Checkpoint::open(to)
}

fn paths(checkpoint: &Checkpoint) -> Vec<&[Key]> {
    checkpoint.leaves().iter().map(Leaf::path).collect()
}

#[test]
fn every_layout_keeps_every_leaf_and_the_files_beside_them() {
    let new = || WriteOptions::new().file("splashdown.json", "{}");
    let layouts = [
        ("v2", new()),
        ("v3", new().zarr(3).chunk_bytes(24)),
        ("folders", new().ocdbt(false).chunk_bytes(100)),
        ("folders3", new().ocdbt(false).zarr(3)),
        ("one.safetensors", new()),
        ("model", new().format(Format::Safetensors)),
        ("shards", new().format(Format::Safetensors).max_shard_bytes(64)),
        ("all.npz", new()),
    ];
    let (scratch, source) =
        (Scratch::new(), Checkpoint::open(&fixture("orbax/kinds-zarr3")).unwrap());
    for (name, options) in layouts {
        for replace in [false, true] {
            let copy = write(&source, &scratch.at(name), options.clone().replace(replace)).unwrap();
            assert_eq!(listing(&copy), expected("orbax/kinds-zarr3"), "{name}");
            assert_eq!(paths(&copy), paths(&source), "{name}");
            assert_eq!(copy.read_beside("splashdown.json").unwrap().unwrap(), b"{}", "{name}");
        }
    }
    assert_eq!(scratch.names().len(), 8, "{:?}", scratch.names());
}

#[test]
fn chunks_of_any_size_hold_arrays_of_awkward_shapes() {
    // The last two have chunks of plain zstd too large to hold, which overhang the first and an inner axis.
    let cases: [(&[usize], u64); 6] = [
        (&[], 1),
        (&[0, 3], 8),
        (&[101, 7], 300),
        (&[3, 211, 5], 400),
        (&[1021, 2053], 5 << 20),
        (&[2, 1021, 2053], 5 << 20),
    ];
    for (shape, chunk_bytes) in cases {
        let (scratch, source) = (Scratch::new(), tree([counting("w", shape)]));
        let options = WriteOptions::new().chunk_bytes(chunk_bytes).compression(Compression::Zstd);
        let copy = write(&source, &scratch.at("out"), options).unwrap();
        let leaf = &copy.leaves()[0];
        assert!(
            leaf.read_bytes().unwrap() == source.leaves()[0].read_bytes().unwrap(),
            "{shape:?}"
        );
        assert!(
            4 * leaf.chunk_shape().unwrap().iter().product::<usize>() as u64 <= chunk_bytes.max(4)
        );
    }
}

#[test]
fn cuts_make_chunks_that_no_shard_of_the_mesh_shares() {
    let scratch = Scratch::new();
    let source =
        tree([counting("a.kernel", &[12, 16]), counting("a.bias", &[16]), counting("odd", &[7])]);
    let cut = |options: WriteOptions, text: &str| options.cut(text.parse().unwrap());
    let options = cut(cut(WriteOptions::new().chunk_bytes(80), "-1:2"), "*.kernel=-1:4");
    let copy = write(&source, &scratch.at("out"), options).unwrap();
    let chunks: Vec<_> = copy.leaves().iter().map(|leaf| leaf.chunk_shape().unwrap()).collect();
    assert_eq!(chunks, [&[8][..], &[4, 4], &[7]]);
    assert_eq!(listing(&copy), listing(&source));
    let unused = write(&source, &scratch.at("no"), cut(WriteOptions::new(), "0:5")).unwrap_err();
    assert!(unused.cause().contains("5 equal parts"), "{unused}");
}

#[test]
fn colliding_and_unsafe_names_are_refused_before_anything_is_written() {
    let array =
        |keys: &[&str]| counting("", &[2]).with_path(keys.iter().map(|&key| key.into()).collect());
    let text =
        |name: &str| Leaf::without_data(vec![name.into()], Kind::String("x".into())).unwrap();
    let folders = || WriteOptions::new().ocdbt(false);
    let cases = [
        ("out", vec![array(&["a", "b"]), array(&["a.b"])], WriteOptions::new()),
        ("out.npz", vec![array(&["a", "b"]), array(&["a.b"])], WriteOptions::new()),
        ("out.npz", vec![array(&["../a"])], WriteOptions::new()),
        ("out.safetensors", vec![array(&["__metadata__"])], WriteOptions::new()),
        ("out", vec![array(&["/a"])], WriteOptions::new()),
        ("out", vec![array(&["a/../b"])], WriteOptions::new()),
        ("out", vec![text("a"), text("a/b")], WriteOptions::new()),
        ("out", vec![text("a/~/b")], WriteOptions::new()),
        ("out", vec![array(&["checkpoint"])], folders()),
        ("out", vec![array(&["a\\b"])], folders()),
        ("out", vec![array(&["a", "__lock"])], folders()),
        ("out", vec![array(&["_METADATA/a"])], folders()),
        ("out", vec![array(&["a"]), array(&["a/0"])], folders()),
        ("out", vec![array(&[&"long".repeat(64)])], folders()),
        (
            "out",
            vec![Leaf::from_bytes(vec!["a".into()], DType::U4, &[1], [0]).unwrap()],
            WriteOptions::new(),
        ),
    ];
    for (name, leaves, options) in cases {
        let scratch = Scratch::new();
        let error = write(&tree(leaves), &scratch.at(name), options).unwrap_err();
        assert!(error.leaf().is_some() && error.kind() != ErrorKind::Io, "{error}");
        assert!(scratch.names().is_empty(), "{error}");
    }
}

#[test]
fn a_list_with_a_gap_becomes_a_dict() {
    let leaf =
        |list: &str, index| counting("", &[1]).with_path(vec![list.into(), Key::Index(index)]);
    let (scratch, source) =
        (Scratch::new(), tree([leaf("gap", 0), leaf("gap", 2), leaf("list", 0)]));
    let copy = write(&source, &scratch.at("out"), WriteOptions::new()).unwrap();
    let keys: Vec<_> = copy.leaves().iter().map(|leaf| leaf.path()[1].clone()).collect();
    assert_eq!(keys, ["0".into(), "2".into(), Key::Index(0)]);
}

#[test]
fn a_step_has_its_items_and_appears_only_when_whole() {
    let (scratch, a, b) =
        (Scratch::new(), tree([counting("w", &[3])]), tree([counting("v", &[2])]));
    let (root, options) = (scratch.at("deep/run"), WriteOptions::new().file("note", "x"));
    let items = [("params", &a), ("ema", &b)];
    let stopped = save_step(&root, 5, &items, &options, &Reader::new().progress(&|_| false));
    assert_eq!(stopped.unwrap_err().kind(), ErrorKind::Interrupted);
    assert!(scratch.names().is_empty());

    save_step(&root, 5, &items, &options, &Reader::new()).unwrap();
    let while_writing = |_| Checkpoint::open(&root).unwrap().info().steps == [5];
    save_step(&root, 10, &items, &options, &Reader::new().progress(&while_writing)).unwrap();
    let ema = Checkpoint::open_with(&root, &OpenOptions::new().item("ema")).unwrap();
    assert_eq!((&ema.info().steps[..], listing(&ema)), (&[5, 10][..], listing(&b)));
    let alone = Checkpoint::open(&format!("{root}/5/params")).unwrap();
    assert_eq!(alone.read_beside("note").unwrap().unwrap(), b"x");
    for name in ["", "..", "a/b", "note", "_METADATA"] {
        assert!(save_step(&root, 11, &[(name, &a)], &options, &Reader::new()).is_err(), "{name}");
    }
}

#[test]
fn only_a_checkpoint_apart_from_the_source_is_replaced() {
    let (scratch, force) = (Scratch::new(), || WriteOptions::new().replace(true));
    let source = write(&tree([counting("w", &[3])]), &scratch.at("top/source"), force()).unwrap();
    let refusal = |name: &str, options| write(&source, &scratch.at(name), options).unwrap_err();
    assert!(refusal("top/../top/source/", force()).cause().contains("is the source"));
    assert!(refusal("top/source/new/in.npz", force()).cause().contains("inside the source"));
    assert!(refusal("top/none/../source/in", force()).cause().contains("inside the source"));
    assert!(refusal("top", force()).cause().contains("holds the source"));
    #[cfg(unix)]
    {
        std::os::unix::fs::symlink(scratch.at("top/source"), scratch.at("link")).unwrap();
        assert!(refusal("link", force()).cause().contains("is the source"));
        assert!(refusal("link/in", force()).cause().contains("inside the source"));
    }

    write(&source, &scratch.at("old"), force()).unwrap();
    assert_eq!(refusal("old", WriteOptions::new()).kind(), ErrorKind::Exists);
    let files =
        ["old/d/thesis.tex", "photos/1", "tensorflow/checkpoint", "runs/1/_METADATA", "file"];
    for file in files {
        let path = scratch.at(file);
        fs::create_dir_all(Path::new(&path).parent().unwrap()).unwrap();
        fs::write(&path, "precious").unwrap();
        let error = refusal(file.split('/').next().unwrap(), force());
        assert_eq!(fs::read(&path).unwrap(), b"precious", "{error}");
    }
}

#[test]
fn a_checkpoint_inside_the_destination_is_not_replaced_with_it() {
    let (source, force) = (tree([counting("w", &[3])]), || WriteOptions::new().replace(true));
    for format in [Format::Orbax, Format::Safetensors] {
        let (scratch, options) = (Scratch::new(), force().format(format));
        write(&source, &scratch.at("out"), options.clone()).unwrap();
        write(&source, &scratch.at("out/best"), options.clone()).unwrap();
        let error = write(&source, &scratch.at("out"), options).unwrap_err();
        assert!(error.cause().contains("also holds best/"), "{error}");
    }
    let scratch = Scratch::new();
    for _ in 0..2 {
        save_step(&scratch.at("run"), 1, &[("a", &source)], &force(), &Reader::new()).unwrap();
    }
}

#[test]
fn a_file_that_arrives_while_the_new_checkpoint_is_written_is_not_lost() {
    let (scratch, source) = (Scratch::new(), tree([counting("w", &[3])]));
    let (out, force) = (scratch.at("out"), WriteOptions::new().replace(true));
    write(&source, &out, force.clone()).unwrap();
    let arrive = |_| fs::write(scratch.at("out/notes.txt"), "precious").is_ok();
    save(&source, &out, &force, &Reader::new().progress(&arrive)).unwrap_err();
    assert_eq!(fs::read(scratch.at("out/notes.txt")).unwrap(), b"precious");
}

#[test]
fn a_name_that_promises_another_format_does_not_become_a_folder_unasked() {
    let (scratch, source) = (Scratch::new(), tree([counting("w", &[3])]));
    for name in ["model.pt", "model.BIN", "model.safetensor"] {
        let error = write(&source, &scratch.at(name), WriteOptions::new()).unwrap_err();
        assert!(error.cause().contains("cannot be written"), "{error}");
        write(&source, &scratch.at(name), WriteOptions::new().format(Format::Orbax)).unwrap();
    }
}

#[test]
fn a_step_is_named_as_its_neighbours_are() {
    let source = tree([counting("w", &[3])]);
    let add = |root: &str, step| {
        save_step(root, step, &[("a", &source)], &WriteOptions::new(), &Reader::new())
    };
    for (five, seven) in [("5", "7"), ("0005", "0007"), ("ckpt_5", "ckpt_7"), ("a_b_05", "a_b_07")]
    {
        let scratch = Scratch::new();
        add(&scratch.at(""), 5).unwrap();
        fs::rename(scratch.at("5"), scratch.at(five)).unwrap();
        fs::create_dir(scratch.at("logs_9")).unwrap();
        assert_eq!(add(&scratch.at(""), 5).unwrap_err().kind(), ErrorKind::Exists, "{five}");
        add(&scratch.at(""), 7).unwrap();
        assert!(Checkpoint::open(&scratch.at(seven)).is_ok(), "{:?}", scratch.names());
        for inside in [seven, &format!("{seven}/a")] {
            assert!(add(&scratch.at(inside), 8).unwrap_err().cause().contains("one checkpoint"));
        }
    }
}

#[test]
fn a_cast_diffusers_folder_keeps_the_names_that_diffusers_loads() {
    let (scratch, reader) = (Scratch::new(), Reader::new());
    let options = ConvertOptions::new()
        .rules(Rules::new().cast(DType::BF16).unwrap())
        .write(WriteOptions::new().format(Format::Safetensors));
    let source = fixture("models/ddpm/checkpoint");
    Conversion::plan(&source, &scratch.at("out"), &options, &reader).unwrap().run(&reader).unwrap();
    for name in ["config.json", "diffusion_pytorch_model.safetensors"] {
        assert!(Path::new(&scratch.at("out")).join(name).is_file(), "{name}");
    }
}
