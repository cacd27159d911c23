//! Reads and writes latents as `.npy`, `.safetensors` and ComfyUI files, and reads other arrays.

use std::path::Path;

use splashdown_base::options::{LEAF, NORMALIZE, SIZE};
use splashdown_checkpoint::{Checkpoint, Leaf, Reader, Region, write};
use splashdown_models::{Array, EncoderDigest, Normalization, Posterior};
use splashdown_storage::staging::StagedFile;

use super::arrays::{self, InputSpec};
use super::tokens::{PATCH, find_grid};
use super::{Extent, Format, Provenance, Stream};
use crate::error::{At, Result, ensure, invalid};

const COMFY_TENSOR: &str = "latent_tensor";
/// An empty tensor by which ComfyUI marks raw latents. Its older files lack it, and hold latents that
/// are normalised for SD.
const COMFY_MARK: &str = "latent_format_version_0";
const USUAL_NAMES: &[&str] = &["latent", "latents", COMFY_TENSOR, "samples", "moments", "image"];
/// One latent of `C,H,W` and a batch of packed ones can have the same shape. With fewer tokens than
/// this, and values that do not fit together as tokens, it is taken for one latent.
const MANY_TOKENS: usize = 256;

pub struct Latents {
    pub stream: Stream<'static>,
    pub provenance: Provenance,
    pub was_packed: bool,
}

/// `leaf` names the array, and `grid` gives the height and width that packed latents do not record.
/// With `has_squares`, each square of positions may have become channels, as in FLUX's pipelines.
pub fn read(
    path: &Path,
    spec: InputSpec,
    has_squares: bool,
    leaf: Option<&str>,
    grid: Option<[usize; 2]>,
) -> Result<Latents> {
    let format = Format::of(path);
    let is_pixels = format.is_picture() || format.is_moving();
    ensure!(!is_pixels, "{}: it holds pixels, not latents; `encode` takes it", path.display());
    let file = arrays::open(path)?;
    let read = || -> Result<_> {
        let mut provenance = Provenance::read(&file)?;
        let leaf = match leaf {
            Some(name) => file.leaf(name)?,
            None => arrays::choose(&file, USUAL_NAMES)
                .map_err(|error| error.advise(format!(": name one with {LEAF}")))?,
        };
        if leaf.name() == COMFY_TENSOR && file.get(COMFY_MARK).is_none() && spec.channels == 4 {
            provenance.normalization = Some(Normalization::Sd.to_string());
        }
        let spec =
            InputSpec { channels_last: spec.channels_last || provenance.channels_last, ..spec };
        let times = |factor: usize| InputSpec { channels: factor * spec.channels, ..spec };
        let shape = arrays::float_shape(leaf, spec.what)?;
        if provenance.posterior.is_none() && holds_moments(leaf, spec)? {
            provenance.posterior = Some(Posterior::Moments.to_string());
        }
        let is_moments = provenance.posterior.as_deref() == Some(Posterior::Moments.name());
        let squares = arrays::frames(leaf, times(PATCH * PATCH)).ok();
        let squares = squares.filter(|_| has_squares && shape.len() == 4);
        let packing = if is_moments { None } else { packing(leaf, shape, spec, grid)? };
        let stream = match (packing, squares) {
            (Some(extent), _) => unpacked(leaf.clone(), extent),
            (None, Some(squares)) => from_squares(squares),
            (None, None) if is_moments => mean_of(arrays::frames(leaf, times(2))?),
            (None, None) => arrays::frames(leaf, spec)?,
        };
        arrays::survey(leaf, spec.what)?;
        let stream = stream.at_rate(provenance.fps.filter(|&rate| rate > 0.0));
        Ok(Latents { stream, provenance, was_packed: packing.is_some() })
    };
    read().at(path.display())
}

/// Whether an array with no note holds moments: it has twice the channels, and its second half has
/// one sign, as deviations and the logarithms of small variances do. Another VAE's latents have both.
fn holds_moments(leaf: &Leaf, spec: InputSpec) -> Result<bool> {
    let doubled = arrays::frames(leaf, InputSpec { channels: 2 * spec.channels, ..spec });
    let (Ok(mut doubled), Err(_)) = (doubled, arrays::frames(leaf, spec)) else { return Ok(false) };
    let frame = doubled.frame()?;
    let spreads = &frame.values()[frame.values().len() / 2..];
    Ok(spreads.iter().all(|&value| value >= 0.0) || spreads.iter().all(|&value| value < 0.0))
}

/// The extent after unpacking, if `shape` is that of FLUX's packed `N, tokens, 4 C`.
fn packing(
    leaf: &Leaf,
    shape: &[usize],
    spec: InputSpec,
    grid: Option<[usize; 2]>,
) -> Result<Option<Extent>> {
    let channels = spec.channels;
    let (batch, tokens) = match *shape {
        [tokens, last] | [1, tokens, last] if last == channels * PATCH * PATCH => (1, tokens),
        [batch, tokens, last] if last == channels * PATCH * PATCH => (batch, tokens),
        _ => return Ok(None),
    };
    let given = grid.map(|sides| sides.map(|side| side.div_ceil(PATCH)));
    let found = match given {
        Some([rows, columns]) => given.filter(|_| rows.checked_mul(columns) == Some(tokens)),
        None => find_grid(&packed_picture(leaf, 0)?, channels),
    };
    if shape.len() == 3 && batch == channels && found.and(given).is_none() {
        let is_clear = (tokens < MANY_TOKENS && found.is_none()) || given.is_some();
        ensure!(is_clear, "the shape {shape:?} may be one latent or packed ones: give {SIZE}");
        return Ok(None);
    }
    let cause = if given.is_some() { "do not make that size" } else { "do not show their shape" };
    let [rows, columns] = found.ok_or_else(|| {
        invalid!("the {tokens} tokens of these packed latents {cause}: give the picture's {SIZE}")
    })?;
    Ok(Some(Extent { batch, frames: None, channels, height: rows * PATCH, width: columns * PATCH }))
}

pub fn mean_of(moments: Stream) -> Stream {
    let extent = Extent { channels: moments.extent.channels / 2, ..moments.extent };
    moments.map(extent, move |frame| {
        Ok(Array::new(extent.shape(1), frame.values()[..frame.values().len() / 2].to_vec())?)
    })
}

/// Spreads each four channels over a square of positions.
fn from_squares(squares: Stream) -> Stream {
    let Extent { channels, height: rows, width: columns, .. } = squares.extent;
    let channels = channels / PATCH / PATCH;
    let height = rows * PATCH;
    let width = columns * PATCH;
    let extent = Extent { channels, height, width, ..squares.extent };
    squares.map(extent, move |frame| {
        let value = |at: usize| {
            let channel = at / (height * width);
            let y = at / width % height;
            let x = at % width;
            let plane = (channel * PATCH + y % PATCH) * PATCH + x % PATCH;
            frame.values()[(plane * rows + y / PATCH) * columns + x / PATCH]
        };
        Ok(Array::new(extent.shape(1), (0..frame.values().len()).map(value).collect())?)
    })
}

fn packed_picture(leaf: &Leaf, index: usize) -> Result<Vec<f32>> {
    let mut ranges: Vec<_> = Region::whole(leaf.shape().unwrap_or_default()).ranges().collect();
    if let [batch, _, _] = &mut ranges[..] {
        *batch = index..index + 1;
    }
    Ok(leaf.slice(&Region::from_ranges(ranges))?.read_f32()?)
}

fn unpacked(leaf: Leaf, extent: Extent) -> Stream<'static> {
    let Extent { channels, height, width, .. } = extent;
    let read = move |index: usize| {
        let packed = packed_picture(&leaf, index)?;
        let value = |at: usize| {
            let channel = at / (height * width);
            let y = at / width % height;
            let x = at % width;
            let token = y / PATCH * (width / PATCH) + x / PATCH;
            packed[((token * channels + channel) * PATCH + y % PATCH) * PATCH + x % PATCH]
        };
        Ok(Array::new(extent.shape(1), (0..packed.len()).map(value).collect())?)
    };
    Stream::new(extent, (0..extent.batch).map(read))
}

/// The `encoder` for the note is asked for last, when its weights have been read.
pub fn write(
    stream: Stream,
    path: &Path,
    mut provenance: Provenance,
    encoder: impl FnOnce() -> Result<Option<EncoderDigest>>,
    replace: bool,
) -> Result<()> {
    let format = Format::of(path);
    let name = path.display();
    let is_known = matches!(format, Format::Npy | Format::Safetensors | Format::Comfy);
    ensure!(is_known, "{name}: latents are written to .npy, .safetensors, .latent or a folder/");
    let is_raw = provenance.normalization.is_none();
    ensure!(is_raw || format != Format::Comfy, "{name}: ComfyUI takes latents without {NORMALIZE}");
    let is_plain = !provenance.channels_last
        && provenance.posterior.as_deref() != Some(Posterior::Moments.name());
    ensure!(
        is_plain || format != Format::Comfy,
        "{name}: ComfyUI takes one latent, channels first"
    );
    let stream = stream.with_channels_last(provenance.channels_last);
    let npy = StagedFile::create(path, replace)?;
    let end = arrays::write_npy(stream, &npy)?;
    provenance.encoder = encoder()?;
    if format == Format::Npy {
        npy.write_at(end, provenance.as_trailer()?.as_bytes())?;
        return Ok(npy.commit()?);
    }
    // The frames go through a temporary file, so that memory does not grow with the clip's length.
    let name = if format == Format::Comfy { COMFY_TENSOR } else { USUAL_NAMES[0] };
    let mut leaves =
        vec![arrays::open(npy.path())?.leaves()[0].clone().with_path(vec![name.into()])];
    leaves.extend(provenance.as_leaf()?);
    if format == Format::Comfy {
        leaves.push(Leaf::from_f32(vec![COMFY_MARK.into()], &[0], Vec::new())?);
    }
    let name =
        path.to_str().ok_or_else(|| invalid!("{}: the name is not Unicode", path.display()))?;
    let options = write::WriteOptions::new().replace(replace);
    Ok(write::save(&Checkpoint::from_leaves(leaves)?, name, &options, &Reader::new())?)
}
