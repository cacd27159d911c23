//! A finished data set, read one sample at a time in any order. Only where each sample lies is held
//! in memory.

use std::{
    fs::File,
    io::{self, BufReader},
    path::{Path, PathBuf},
};

use crc32c::Crc32cWriter;
use splashdown_base::{Unit, context};

use splashdown_models::{Array, LatentScale, LatentSpace, Shape};

use super::MAX_CLASSES;
use crate::error::{At, Result, bail, ensure, invalid};
use crate::media::arrays::transposed;
use crate::shards::manifest::{Contents, Manifest};

pub struct Shards {
    folder: PathBuf,
    pub manifest: Manifest,
    contents: Contents,
    shape: Shape,
    /// The shard of each sample, and its offset there.
    positions: Vec<(usize, u64)>,
}

impl Shards {
    /// Reads the manifest, checks each shard, and finds the samples in it.
    pub fn open(folder: &Path) -> Result<Self> {
        let manifest = Manifest::read(folder)?
            .ok_or_else(|| invalid!("{}: it has no manifest", folder.display()))?;
        let mut shards = Self::from_manifest(folder, manifest).at(folder.display())?;
        let progress = context::start("reading shards", Unit::Steps);
        for (index, shard) in shards.contents.shards.iter().enumerate() {
            context::check()?;
            progress.set(index as u64, shards.contents.shards.len() as u64);
            let path = folder.join(&shard.file);
            let scan = || {
                let file = File::open(&path)?;
                let found = file.metadata()?.len();
                let stated = shard.bytes;
                ensure!(found == stated, "it has {found} bytes, and the manifest says {stated}");
                let mut sum = Crc32cWriter::new(io::sink());
                io::copy(&mut BufReader::with_capacity(1 << 20, File::open(&path)?), &mut sum)?;
                ensure!(sum.crc32c() == shard.crc32c, "its checksum is not the manifest's");
                let offsets = shards.manifest.settings.options.format.offsets(file)?;
                let found = offsets.len();
                let stated = shard.samples;
                ensure!(found == stated, "it has {found} samples, and the manifest says {stated}");
                Ok(offsets)
            };
            let offsets = scan()
                .at(path.display())
                .map_err(|error| error.advise("; remove it, and `dataset` writes it again"))?;
            shards.positions.extend(offsets.into_iter().map(|offset| (index, offset)));
        }
        ensure!(!shards.positions.is_empty(), "{}: it holds no samples", folder.display());
        Ok(shards)
    }

    fn from_manifest(folder: &Path, mut manifest: Manifest) -> Result<Self> {
        let Some(contents) = manifest.contents.take() else {
            bail!("the data set is not finished; the same `dataset` command carries on");
        };
        let (options, vae) = (&manifest.settings.options, &manifest.vae);
        let channels = vae.latent_channels.saturating_mul(2);
        let height = options.height / vae.scale;
        let width = options.width / vae.scale;
        let mut stored = contents.shape.clone().unwrap_or_default();
        let turns = usize::from(options.channels_last).min(stored.len());
        stored.rotate_right(turns);
        let is_still =
            stored == [channels, height, width] || stored == [channels, 1, height, width];
        ensure!(
            is_still && !stored.contains(&0),
            "it holds clips, and the UNet is trained on pictures"
        );
        let Contents { samples, labelled, labels, .. } = contents;
        ensure!(
            [0, samples].contains(&labelled),
            "only {labelled} of its {samples} samples have a class"
        );
        ensure!(labels <= MAX_CLASSES, "it has {labels} classes, and the limit is {MAX_CLASSES}");
        ensure!(
            [contents.mean.len(), contents.std.len()] == [vae.latent_channels; 2]
                && contents.std.iter().all(|it| it.is_normal()),
            "its manifest lacks a mean and a deviation above 0 for each channel"
        );
        let shape = Shape { pictures: 1, channels, height, width };
        Ok(Self { folder: folder.to_owned(), manifest, contents, shape, positions: Vec::new() })
    }

    pub fn len(&self) -> usize {
        self.positions.len()
    }

    /// A data set without labels is one class.
    pub fn classes(&self) -> usize {
        self.contents.labels.max(self.manifest.classes.len()).max(1)
    }

    /// A checksum of all the shards, as the manifest records them.
    pub fn checksum(&self) -> u32 {
        let each = self.contents.shards.iter().map(|shard| shard.crc32c.to_le_bytes());
        each.fold(0, |sum, bytes| crc32c::crc32c_append(sum, &bytes))
    }

    pub fn space(&self) -> LatentSpace {
        LatentSpace {
            vae: self.manifest.vae.digest.clone(),
            encoder: self.manifest.vae.encoder.clone(),
            scale: self.manifest.vae.scale,
            stored: self.manifest.settings.normalize.clone(),
            standard: LatentScale::standardizing(&self.contents.mean, &self.contents.std),
        }
    }

    /// The moments of these samples, and their labels.
    pub fn batch(&self, indices: &[usize]) -> Result<(Array, Vec<usize>)> {
        let (mut values, mut labels) = (Vec::new(), Vec::new());
        for &(shard, offset) in indices.iter().map(|&index| &self.positions[index]) {
            let path = self.folder.join(&self.contents.shards[shard].file);
            let (moments, label) = self
                .sample(&path, offset)
                .at(format_args!("{}, at byte {offset}", path.display()))?;
            values.extend(moments);
            labels.push(label);
        }
        Ok((Array::new(Shape { pictures: indices.len(), ..self.shape }, values)?, labels))
    }

    fn sample(&self, shard: &Path, offset: u64) -> Result<(Vec<f32>, usize)> {
        let options = &self.manifest.settings.options;
        let count = self.shape.channels * self.shape.area();
        let stored = options.format.read(File::open(shard)?, offset)?;
        let values = stored.moments(options.dtype.dtype(), count)?;
        let label = stored.label.unwrap_or(0);
        ensure!(label < self.classes(), "the manifest has no class {label}");
        Ok((
            if options.channels_last { transposed(&values, self.shape.channels) } else { values },
            label,
        ))
    }
}
