//! The pictures, decoded and fitted once into a nameless file that each step reads a batch from.
//! So memory does not grow with the data, and a bad file is met before training, not hours into it.

use std::{
    fs::{self, File},
    io::{Read, Seek, SeekFrom, Write},
    num::NonZero,
    path::{Path, PathBuf},
    sync::Mutex,
};

use anyhow::{Context, Result, ensure};
use crc32c::{crc32c, crc32c_append};
use image::{DynamicImage, imageops::FilterType};
use rayon::prelude::*;
use splashdown_checkpoint::{Leaf, Reader};
use splashdown_models::{Array, Shape};

use super::data::{Data, Source};
use crate::media::pictures;
use crate::{progress, terminal};

/// Files that are decoded side by side, and then stored in order.
const FILES_AT_ONCE: usize = 256;

pub struct Spool {
    /// A byte for each channel of each pixel.
    file: File,
    /// Of one picture.
    shape: Shape,
    labels: Vec<usize>,
    checksum: u32,
}

impl Spool {
    /// The file takes its room in `folder`, since a temporary folder may be in memory.
    pub fn fill(
        data: Data,
        [height, width]: [usize; 2],
        folder: &Path,
        threads: Option<NonZero<usize>>,
    ) -> Result<Self> {
        let file = tempfile::tempfile_in(folder).with_context(|| folder.display().to_string())?;
        let shape = Shape { pictures: 1, channels: data.channels, height, width };
        let mut spool = Self { file, shape, labels: Vec::new(), checksum: 0 };
        let bar = progress::steps("reading pictures", data.labels.len() as u64);
        match &data.source {
            Source::Files(paths) => spool.add_files(paths, &data.labels, threads, &bar)?,
            Source::Array(images, size) => spool.add_array(images, *size, &data.labels, &bar)?,
        }
        ensure!(!spool.labels.is_empty(), "none of the pictures could be read");
        Ok(spool)
    }

    pub fn len(&self) -> usize {
        self.labels.len()
    }

    pub fn checksum(&self) -> u32 {
        self.checksum
    }

    /// These pictures, as a model of so many channels takes them, and their labels.
    pub fn batch(&self, indices: &[usize], channels: usize) -> Result<(Array, Vec<usize>)> {
        let (mut values, mut file) = (Vec::new(), &self.file);
        for &index in indices {
            let mut bytes = vec![0; self.shape.channels * self.shape.area()];
            file.seek(SeekFrom::Start((index * bytes.len()) as u64))?;
            file.read_exact(&mut bytes).context("cannot read the fitted pictures")?;
            let picture = pictures::from_bytes(self.shape, bytes)?;
            values.extend(pictures::to_frame(picture, channels)?.values());
        }
        let pictures =
            Array::new(Shape { pictures: indices.len(), channels, ..self.shape }, values)?;
        Ok((pictures, indices.iter().map(|&index| self.labels[index]).collect()))
    }

    /// `source` is the checksum of the file, or the part of the array, that `bytes` came from.
    fn add(&mut self, bytes: &[u8], source: u32, label: usize) -> Result<()> {
        self.file
            .write_all(bytes)
            .context("cannot store the fitted pictures in the run's folder")?;
        let words = [source, label as u32].map(u32::to_le_bytes);
        self.checksum = crc32c_append(self.checksum, words.as_flattened());
        self.labels.push(label);
        Ok(())
    }

    fn add_files(
        &mut self,
        paths: &[PathBuf],
        labels: &[usize],
        threads: Option<NonZero<usize>>,
        bar: &indicatif::ProgressBar,
    ) -> Result<()> {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads.map_or(0, NonZero::get));
        let (pool, shape) = (pool.build()?, self.shape);
        let read = |path: &PathBuf| {
            let mut picture = pictures::read(path)?;
            if picture.has_alpha() {
                picture = pictures::from_frame(&pictures::to_frame(picture, 3)?)?;
            }
            let stored = fs::read(path).with_context(|| path.display().to_string())?;
            anyhow::Ok((fitted(picture, shape), crc32c(&stored)))
        };
        for (paths, labels) in paths.chunks(FILES_AT_ONCE).zip(labels.chunks(FILES_AT_ONCE)) {
            let read: Vec<_> = pool.install(|| paths.par_iter().map(read).collect());
            for (picture, &label) in read.into_iter().zip(labels) {
                match picture {
                    Ok((bytes, source)) => self.add(&bytes, source, label)?,
                    Err(error) => bar.suspend(|| terminal::note(format_args!("skipped {error:#}"))),
                }
                bar.inc(1);
            }
        }
        Ok(())
    }

    /// In one pass, as a compressed array cannot be sought in.
    fn add_array(
        &mut self,
        images: &Leaf,
        [height, width]: [usize; 2],
        labels: &[usize],
        bar: &indicatif::ProgressBar,
    ) -> Result<()> {
        let stored = Shape { height, width, ..self.shape };
        let (length, state) = (stored.channels * stored.area(), Mutex::new((self, Vec::new())));
        Ok(Reader::new().in_order(std::slice::from_ref(images), |_, _, bytes| {
            let (spool, unused) = &mut *state.lock().expect("calls for one leaf never overlap");
            unused.extend_from_slice(bytes);
            let whole = unused.len() - unused.len() % length;
            let added = unused[..whole].chunks(length).try_for_each(|bytes| {
                let picture = pictures::from_bytes(stored, bytes.to_vec())?;
                bar.inc(1);
                spool.add(&fitted(picture, spool.shape), crc32c(bytes), labels[spool.len()])
            });
            unused.drain(..whole);
            Ok(added.map_err(|error| std::io::Error::other(format!("{error:#}")))?)
        })?)
    }
}

/// The middle of the picture, as much of it as has the proportions of `shape`, scaled to that.
fn fitted(mut picture: DynamicImage, shape: Shape) -> Vec<u8> {
    let (across, down) = (picture.width() as usize, picture.height() as usize);
    if (across, down) != (shape.width, shape.height) {
        let width = (down * shape.width).div_ceil(shape.height).min(across);
        let height = (across * shape.height).div_ceil(shape.width).min(down);
        let [x, y, width, height] =
            [(across - width) / 2, (down - height) / 2, width, height].map(|side| side as u32);
        let middle = picture.crop_imm(x, y, width, height);
        picture =
            middle.resize_exact(shape.width as u32, shape.height as u32, FilterType::CatmullRom);
    }
    match shape.channels {
        1 => picture.into_luma8().into_raw(),
        3 => picture.into_rgb8().into_raw(),
        _ => picture.into_rgba8().into_raw(),
    }
}
