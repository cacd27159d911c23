//! The samples that a path names: all those of a shard, or one of them.

use std::{fs::File, path::Path};

use splashdown_checkpoint::Leaf;
use splashdown_models::Array;

use super::manifest::Manifest;
use crate::error::{At, Result, bail, ensure, invalid};
use crate::media::Stream;
use crate::media::arrays::{self, InputSpec};

pub struct Samples {
    pub moments: Stream<'static>,
    pub manifest: Manifest,
}

/// The samples at `path`, if that is a shard of a data set or a member of one, such as
/// `latents-000000.tar/000000000.npy`. `latents` describes what the VAE takes.
pub fn samples_at(path: &Path, latents: InputSpec) -> Result<Option<Samples>> {
    let Some(shard) = path.ancestors().take(2).find(|path| path.is_file()) else { return Ok(None) };
    let folder = shard.parent().expect("a file lies in a folder");
    if !Manifest::is_in(folder) {
        return Ok(None);
    }
    let Some(manifest) = Manifest::read(folder)? else { return Ok(None) };
    let options = &manifest.settings.options;
    if shard.extension().is_none_or(|extension| extension != options.format.extension()) {
        return Ok(None);
    }
    let read = || {
        let found = manifest.vae.latent_channels;
        let wanted = latents.channels;
        ensure!(found == wanted, "the model takes latents of {wanted} channels, not {found}");
        let spec =
            InputSpec { channels: 2 * found, channels_last: options.channels_last, ..latents };
        if shard == path {
            return whole_shard(shard, &manifest, spec);
        }
        let file = arrays::open(path)?;
        let leaf = arrays::choose(&file, &["moments"])?;
        arrays::survey(leaf, "moments")?;
        // A sample has no batch axis, without which a clip may have the shape of several pictures.
        let shape = [&[1], arrays::float_shape(leaf, "moments")?].concat();
        arrays::frames(&leaf.clone().with_array(leaf.array()?.reshape(&shape)?), spec)
    };
    let moments = read().at(path.display())?;
    Ok(Some(Samples { moments, manifest }))
}

/// Each sample is read only when its turn comes.
fn whole_shard(shard: &Path, manifest: &Manifest, spec: InputSpec) -> Result<Stream<'static>> {
    let Some(contents) = &manifest.contents else {
        bail!("its data set is not finished; the same `dataset` command carries on");
    };
    let Some(shape) = &contents.shape else {
        bail!("its clips differ in length, so they are decoded one by one: name one in the shard");
    };
    let format = manifest.settings.options.format;
    let dtype = manifest.settings.options.dtype.dtype();
    let shape = [&[1], &shape[..]].concat();
    let offsets = format.offsets(File::open(shard)?)?;
    let shard = shard.to_owned();
    let sample = move |offset: u64| -> Result<Stream<'static>> {
        let count = shape.iter().fold(1, |count: usize, &side| count.saturating_mul(side));
        let values = format.read(File::open(&shard)?, offset)?.moments(dtype, count)?;
        arrays::frames(&Leaf::from_f32(Vec::new(), &shape, values)?, spec)
    };
    let mut current = sample(*offsets.first().ok_or_else(|| invalid!("it holds no samples"))?)?;
    let mut extent = current.extent;
    extent.batch = offsets.len();
    let frame = move |index: usize| -> Result<Array> {
        if index > 0 && index.is_multiple_of(extent.length()) {
            current = sample(offsets[index / extent.length()])?;
        }
        current.frame()
    };
    Ok(Stream::new(extent, (0..extent.total()).map(frame)))
}
