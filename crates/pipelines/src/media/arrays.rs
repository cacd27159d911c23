//! Frames in array files: read from any leaf, and written to `.npy`.

use std::path::Path;

use splashdown_base::options::CHANNELS_LAST;
use splashdown_checkpoint::{Checkpoint, DType, Kind, Leaf, Region};
use splashdown_formats::npy_header;
use splashdown_models::Array;
use splashdown_storage::staging::StagedFile;

use super::{Extent, Levels, Stream};
use crate::error::{Result, bail, ensure, invalid};

pub fn open(path: &Path) -> Result<Checkpoint> {
    let location = path.to_str().ok_or_else(|| invalid!("{path:?}: the name is not UTF-8"))?;
    let checkpoint = Checkpoint::open(location)?;
    checkpoint.check()?;
    Ok(checkpoint)
}

/// The file's array of one of the `usual` names, or else its only array.
pub fn choose<'a>(file: &'a Checkpoint, usual: &[&str]) -> Result<&'a Leaf> {
    let is_array = |leaf: &&Leaf| *leaf.kind() == Kind::Array || file.leaves().len() == 1;
    let arrays: Vec<_> = file.leaves().iter().filter(is_array).collect();
    let named = usual.iter().find_map(|name| arrays.iter().find(|leaf| leaf.name() == *name));
    match (named, &arrays[..]) {
        (Some(leaf), _) | (None, [leaf]) => Ok(leaf),
        (None, []) => bail!("it holds no array"),
        (None, several) => {
            let names: Vec<_> = several.iter().take(8).map(|leaf| leaf.name()).collect();
            let count = several.len();
            let names = names.join(", ");
            bail!("it holds {count} arrays ({names}), and none is called `{}`", usual[0])
        }
    }
}

/// The frames that a model takes as its input.
#[derive(Clone, Copy)]
pub struct InputSpec {
    /// `pixels` or `latents`.
    pub what: &'static str,
    pub channels: usize,
    pub is_video: bool,
    /// Whether arrays have the channels as their last axis, as in JAX.
    pub channels_last: bool,
}

/// The frames of a leaf whose axes are `N, C, T, H, W`, where `N` and `T` may be missing, or of one
/// that has the channels last.
pub fn frames(leaf: &Leaf, spec: InputSpec) -> Result<Stream<'static>> {
    let InputSpec { what, channels, is_video, channels_last } = spec;
    let shape = float_shape(leaf, what)?;
    if channels_last {
        return frames_with_channels_last(leaf, shape, spec);
    }
    let (batch, frames) = match *shape {
        [c, _, _] if c == channels => (None, None),
        [n, c, _, _] if c == channels && n == channels && is_video => {
            bail!("the shape {shape:?} may be one clip or {n} pictures: save it as N,C,T,H,W")
        }
        [n, c, _, _] if c == channels => (Some(n), None),
        [c, t, _, _] if c == channels && is_video => (None, Some(t)),
        [n, c, t, _, _] if c == channels && is_video => (Some(n), Some(t)),
        _ => {
            let layout = if is_video { "N,C,T,H,W" } else { "N,C,H,W" };
            let is_last = shape.last() == Some(&channels);
            let hint = if is_last {
                format!("; the channels must come first, unless {CHANNELS_LAST} is given")
            } else {
                String::new()
            };
            bail!(
                "the model takes {what} as {layout} with {channels} channels, \
                 and these have the shape {shape:?}{hint}"
            )
        }
    };
    let (height, width) = (shape[shape.len() - 2], shape[shape.len() - 1]);
    let extent = Extent { batch: batch.unwrap_or(1), frames, channels, height, width };
    let leaf = leaf.clone();
    let read = move |index: usize| {
        let one = |axis: Option<usize>, at: usize| axis.map(|_| at..at + 1);
        let clip = index / extent.length();
        let frame = index % extent.length();
        let ranges = [
            one(batch, clip),
            Some(0..channels),
            one(frames, frame),
            Some(0..height),
            Some(0..width),
        ];
        let values = leaf.slice(&Region::from_ranges(ranges.into_iter().flatten()))?.read_f32()?;
        Ok(Array::new(extent.shape(1), values)?)
    };
    Ok(Stream::new(extent, (0..extent.total()).map(read)))
}

/// Four axes are a batch of pictures, as they are with the channels first.
fn frames_with_channels_last(
    leaf: &Leaf,
    shape: &[usize],
    spec: InputSpec,
) -> Result<Stream<'static>> {
    let InputSpec { what, channels, is_video, .. } = spec;
    let (batch, frames, height, width) = match *shape {
        [h, w, c] if c == channels => (1, None, h, w),
        [n, h, w, c] if c == channels => (n, None, h, w),
        [n, t, h, w, c] if c == channels && is_video => (n, Some(t), h, w),
        _ => bail!(
            "with the channels last, the model takes {what} as {} with {channels} channels, \
             and these have the shape {shape:?}",
            if is_video { "N,T,H,W,C" } else { "N,H,W,C" }
        ),
    };
    let extent = Extent { batch, frames, channels, height, width };
    let rows = leaf.array()?.reshape(&[extent.total(), height * width * channels])?;
    let rows = leaf.clone().with_array(rows);
    let read = move |index: usize| {
        let row = Region::from_ranges([index..index + 1, 0..height * width * channels]);
        Ok(Array::new(extent.shape(1), transposed(&rows.slice(&row)?.read_f32()?, channels))?)
    };
    Ok(Stream::new(extent, (0..extent.total()).map(read)))
}

/// The transpose of a matrix whose rows have so many `columns`.
pub fn transposed(values: &[f32], columns: usize) -> Vec<f32> {
    (0..columns).flat_map(|column| values[column..].iter().step_by(columns).copied()).collect()
}

/// The shape of a leaf that holds some floating-point numbers.
pub fn float_shape<'a>(leaf: &'a Leaf, what: &str) -> Result<&'a [usize]> {
    let (dtype, shape) =
        leaf.dtype().zip(leaf.shape()).ok_or_else(|| invalid!("it holds no array"))?;
    ensure!(dtype.is_float(), "{what} must be floating-point numbers, and these are {dtype}");
    ensure!(leaf.elements() > 0, "the array of shape {shape:?} is empty");
    Ok(shape)
}

/// Scans a leaf's values for their range. NaN and infinity fail here, before a model runs.
pub fn survey(leaf: &Leaf, what: &str) -> Result<Levels> {
    let levels = std::sync::Mutex::new(Levels::default());
    let dtype = leaf.dtype().ok_or_else(|| invalid!("it holds no array"))?;
    let reader = splashdown_checkpoint::Reader::new().threads(1);
    reader.in_order(std::slice::from_ref(leaf), |_, _, bytes| {
        let mut values = vec![0.0; bytes.len() / dtype.size()];
        dtype.decode_f32(bytes, &mut values);
        levels.lock().expect("there is one thread").add(&values);
        Ok(())
    })?;
    let levels = levels.into_inner().expect("there is one thread");
    levels.check_finite(what).map(|()| levels)
}

/// Writes the frames as they come, and returns where they end. NumPy does not look past that.
pub fn write_npy(mut stream: Stream, file: &StagedFile) -> Result<u64> {
    let extent = stream.extent;
    let header = npy_header(DType::F32, &extent.stored_dims(stream.channels_last))?;
    file.write_at(0, &header)?;
    let area = extent.shape(1).area();
    let start = |plane: usize| (header.len() + plane * area * size_of::<f32>()) as u64;
    for index in 0..extent.total() {
        if stream.channels_last {
            let values = transposed(stream.frame()?.values(), area);
            file.write_at(start(index * extent.channels), bytemuck::cast_slice(&values))?;
            continue;
        }
        let clip = index / extent.length();
        let frame = index % extent.length();
        for (channel, plane) in stream.frame()?.values().chunks(area).enumerate() {
            let place = (clip * extent.channels + channel) * extent.length() + frame;
            file.write_at(start(place), bytemuck::cast_slice(plane))?;
        }
    }
    Ok(start(extent.total() * extent.channels))
}
