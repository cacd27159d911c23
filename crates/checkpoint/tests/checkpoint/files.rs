//! Files that PyTorch, NumPy and safetensors wrote.

use std::fs;

use splashdown_checkpoint::{Checkpoint, DType, Kind};

use crate::support::{Copied, edit, fixture, names};

const GRID: [f32; 6] = [0.0, 1.0, 2.0, 3.0, 4.0, 5.0];

#[test]
fn every_array_has_its_dtype_shape_and_values() {
    /// The file, the leaf, and what it holds.
    type Case<'a> = (&'a str, &'a str, DType, &'a [usize], &'a [f32]);
    let cases: &[Case] = &[
        ("state.pt", "model.layer.weight", DType::F32, &[2, 3], &GRID),
        ("state.pt", "model.layer.turned", DType::F32, &[3, 2], &[0.0, 3.0, 1.0, 4.0, 2.0, 5.0]),
        ("state.pt", "model.layer.column", DType::F32, &[2], &[1.0, 4.0]),
        ("state.pt", "model.layer.repeated", DType::F32, &[2, 3], &[0.0, 1.0, 2.0, 0.0, 1.0, 2.0]),
        ("state.pt", "model.half", DType::BF16, &[2, 3], &GRID),
        ("state.pt", "model.tiny", DType::F8E4M3Fn, &[2, 3], &GRID),
        ("state.pt", "epoch", DType::I64, &[], &[3.0]),
        ("state.pt", "size.1", DType::I64, &[], &[3.0]),
        ("tensor.pt", "", DType::F16, &[2, 3], &GRID),
        ("comfy.latent", "latent_tensor", DType::F32, &[2, 3], &GRID),
        ("comfy.latent", "latent_format_version_0", DType::F32, &[0], &[]),
        ("fortran.npy", "", DType::F64, &[2, 3], &GRID),
        ("plain.npz", "a", DType::U8, &[2, 3], &GRID),
        ("deflated.npz", "b", DType::I64, &[2, 3], &GRID),
        ("shards", "a", DType::F32, &[2, 3], &GRID),
        ("shards/model.safetensors.index.json", "b", DType::F32, &[2, 3], &GRID),
    ];
    for &(file, name, dtype, shape, values) in cases {
        let checkpoint = Checkpoint::open(&fixture(&format!("files/{file}"))).unwrap();
        let leaf = checkpoint.leaf(name).unwrap();
        assert_eq!((leaf.dtype(), leaf.shape()), (Some(dtype), Some(shape)), "{file} {name}");
        assert_eq!(leaf.read_f32().unwrap(), values, "{file} {name}");
    }
}

#[test]
fn python_objects_are_named_and_never_made() {
    let checkpoint = Checkpoint::open(&fixture("files/state.pt")).unwrap();
    assert_eq!(*checkpoint.leaf("name").unwrap().kind(), Kind::String("run".into()));
    let [warning] = &checkpoint.info().warnings[..] else { panic!("one warning is due") };
    assert!(warning.contains("args (argparse.Namespace)") && warning.contains("trap"), "{warning}");
    assert!(!fs::exists("the-pickle-was-run").unwrap());

    let module = Checkpoint::open(&fixture("files/module.pt")).unwrap();
    assert_eq!(names(&module), ["bias", "weight"]);
}

#[test]
fn a_missing_shard_costs_only_its_own_tensors() {
    let copy = Copied::of("files/shards");
    fs::remove_file(copy.path.join("model-00002-of-00002.safetensors")).unwrap();
    let checkpoint = Checkpoint::open(copy.location()).unwrap();
    assert_eq!(names(&checkpoint), ["a", "b"]);
    assert_eq!(checkpoint.leaf("a").unwrap().read_f32().unwrap(), GRID);
    let fault = checkpoint.check().unwrap_err();
    assert_eq!((fault.leaf(), fault.cause()), (Some("b"), "the file is missing"));
}

#[test]
fn an_index_cannot_reach_out_of_its_folder() {
    let copy = Copied::of("files/shards");
    let index = r#"{"weight_map": {"a": "../shards/model-00001-of-00002.safetensors"}}"#;
    fs::write(copy.path.join("model.safetensors.index.json"), index).unwrap();
    let fault = Checkpoint::open(copy.location()).unwrap().check().unwrap_err();
    assert!(fault.cause().contains("leaves its directory"), "{fault}");
}

#[test]
fn a_flipped_bit_in_a_zip_file_is_caught() {
    let copy = Copied::of("files/plain.npz");
    edit(&copy.path, |bytes| {
        let five = bytes.windows(4).position(|word| word == 5f32.to_le_bytes()).unwrap();
        bytes[five] ^= 1;
    });
    let read = Checkpoint::open(copy.location()).unwrap().leaf("b").unwrap().read_f32();
    assert!(read.unwrap_err().cause().contains("checksum"));
}
