//! Loads an Orbax checkpoint into candle, and runs the first layer of the image VAE's encoder.
//!
//!     cargo run --manifest-path examples/candle/Cargo.toml fixtures/models/image-vae/checkpoint

use std::{collections::HashMap, error::Error};

use candle_core::{DType, Device, Module, Tensor};
use candle_nn::{Conv2dConfig, VarBuilder};
use splashdown_checkpoint::{self as splashdown, Checkpoint, Kind, Leaf, rules::Rules};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Every array of a checkpoint, with PyTorch's names and axes, which are candle's too.
fn load(location: &str, device: &Device) -> Result<HashMap<String, Tensor>> {
    let checkpoint = Rules::new().preset("torch")?.apply(&Checkpoint::open(location)?)?.checkpoint;
    let arrays = checkpoint.leaves().iter().filter(|leaf| *leaf.kind() == Kind::Array);
    arrays.map(|leaf| Ok((leaf.name().to_owned(), tensor(leaf, device)?))).collect()
}

fn tensor(leaf: &Leaf, device: &Device) -> Result<Tensor> {
    let dtype = match leaf.dtype().ok_or("an array has a type")? {
        splashdown::DType::BF16 => DType::BF16,
        splashdown::DType::F16 => DType::F16,
        splashdown::DType::F32 => DType::F32,
        splashdown::DType::F64 => DType::F64,
        splashdown::DType::U8 => DType::U8,
        splashdown::DType::U32 => DType::U32,
        splashdown::DType::I32 => DType::I32,
        splashdown::DType::I64 => DType::I64,
        other => return Err(format!("{} is {other}: cast it with a rule", leaf.name()).into()),
    };
    let shape = leaf.shape().unwrap_or_default();
    Ok(Tensor::from_raw_buffer(&leaf.read_bytes()?, dtype, shape, device)?)
}

fn main() -> Result<()> {
    let location = std::env::args().nth(1).ok_or("give the location of an image VAE")?;
    let tensors = load(&location, &Device::Cpu)?;
    let parameters: usize = tensors.values().map(Tensor::elem_count).sum();
    println!("{} tensors, {parameters} parameters", tensors.len());

    let width = tensors.get("encoder.conv_in.bias").ok_or("this is no image VAE")?.elem_count();
    let weights = VarBuilder::from_tensors(tensors, DType::F32, &Device::Cpu);
    let config = Conv2dConfig { padding: 1, ..Default::default() };
    let layer = candle_nn::conv2d(3, width, 3, config, weights.pp("encoder.conv_in"))?;
    let features = layer.forward(&Tensor::ones((1, 3, 8, 8), DType::F32, &Device::Cpu)?)?;
    let mean = features.mean_all()?.to_scalar::<f32>()?;
    println!("encoder.conv_in makes {:?} of a white picture, with mean {mean}", features.dims());
    Ok(())
}
