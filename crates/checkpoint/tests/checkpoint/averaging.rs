//! The mean of quantized weights is right, or it is refused.

use splashdown_checkpoint::runs::Average;
use splashdown_checkpoint::write::{Conversion, ConvertOptions, WriteOptions, save};
use splashdown_checkpoint::{Checkpoint, DType, Key, Leaf, Reader, Result};

use crate::support::{Scratch, tree};

/// The average of two sources, each with a matrix of one repeated byte and with one float.
fn average(names: [&str; 2], dtype: DType, bytes: [u8; 2], floats: [f32; 2]) -> Result<[f32; 2]> {
    let scratch = Scratch::new();
    let sources = ["a.safetensors", "b.safetensors"].map(|name| scratch.at(name));
    for ((source, byte), float) in sources.iter().zip(bytes).zip(floats) {
        let data = vec![byte; 4 * dtype.size()];
        let values = Leaf::from_bytes(Key::split(names[0]), dtype, &[2, 2], data)?;
        let float = Leaf::from_f32(Key::split(names[1]), &[1], vec![float])?;
        save(&tree([values, float]), source, &WriteOptions::new(), &Reader::new())?;
    }
    let output = scratch.at("mean.safetensors");
    let plan = Conversion::plan_average(&Average::new(sources), &output, &ConvertOptions::new())?;
    plan.run(&Reader::new()).inspect_err(|_| assert_eq!(scratch.names().len(), 2))?;
    let mean = Checkpoint::open(&output)?;
    Ok(names.map(|name| mean.leaf(name).unwrap().read_f32().unwrap()[0]))
}

#[test]
fn quantized_weights_that_differ_are_refused_by_name() {
    for (names, dtype) in [
        (["kernel.qvalue", "kernel.scale.0"], DType::I8),
        (["dense.w", "bias"], DType::I8),
        (["dense.kernel", "bias"], DType::I16),
        (["proj.weight", "proj.weight_scale_inv"], DType::F8E4M3Fn),
        (["params.proj.w", "scales.proj.w"], DType::F8E4M3Fn),
        (["proj.qweight", "proj.scales"], DType::I32),
        (["proj.weight", "proj.weight.absmax"], DType::U8),
    ] {
        let error = average(names, dtype, [1, 3], [1.0, 3.0]).unwrap_err();
        assert_eq!(error.leaf(), Some(names[0]));
        assert!(error.cause().contains("quantized"), "{error}");
    }
}

#[test]
fn a_mean_that_can_be_known_is_worked_out() {
    let quantized = ["kernel.qvalue", "kernel.scale"];
    assert_eq!(average(quantized, DType::I8, [5, 5], [1.0, 3.0]).unwrap(), [5.0, 2.0]);
    // These bytes are 1 and 2 in this type.
    let (float8, bytes) = (DType::F8E4M3Fn, [0x38, 0x40]);
    assert_eq!(average(quantized, float8, bytes, [3.0, 3.0]).unwrap(), [1.5, 3.0]);
    let unscaled = ["dense.kernel", "norm.scale"];
    assert_eq!(average(unscaled, float8, bytes, [1.0, 3.0]).unwrap(), [1.5, 2.0]);
    assert_eq!(average(["rng", "loss_scale"], DType::U32, [1, 0], [1.0, 3.0]).unwrap(), [0.0, 2.0]);
}
