//! Decodes and crops the pictures once, into a temporary file that each step reads a batch from. So
//! memory does not grow with the data, and a bad file is found before training starts.

use std::{
    fs::{self, File},
    io::{Read, Seek, SeekFrom, Write},
    num::NonZero,
    path::{Path, PathBuf},
    sync::Mutex,
};

use crc32c::{crc32c, crc32c_append};
use image::{DynamicImage, imageops::FilterType};
use rayon::prelude::*;
use splashdown_base::{Progress, Unit, context};
use splashdown_checkpoint::{Leaf, Reader};
use splashdown_models::{Array, Shape};

use super::survey::{Source, Survey};
use crate::error::{At, Result, ensure};
use crate::media::{crop, jpeg, numbers, pictures};

/// This many files are decoded in parallel, and then stored in order.
const FILES_AT_ONCE: usize = 256;

pub struct PictureCache {
    /// A byte for each channel of each pixel.
    file: File,
    /// The shape of one picture.
    shape: Shape,
    labels: Vec<usize>,
    checksum: u32,
    crops_first: bool,
}

impl PictureCache {
    /// Decodes every picture into a file in `folder`, since the system's temporary one may be in memory.
    pub fn fill(
        data: Survey,
        [height, width]: [usize; 2],
        folder: &Path,
        threads: Option<NonZero<usize>>,
    ) -> Result<Self> {
        let file = tempfile::tempfile_in(folder).at(folder.display())?;
        let shape = Shape { pictures: 1, channels: data.channels, height, width };
        let mut all =
            Self { file, shape, labels: Vec::new(), checksum: 0, crops_first: data.crops_first };
        let progress = context::start("reading pictures", Unit::Steps);
        match &data.source {
            Source::Files(paths) => all.add_files(paths, &data.labels, threads, &*progress)?,
            Source::Array(images, size) => {
                all.add_array(images, *size, &data.labels, &*progress)?
            }
        }
        ensure!(!all.labels.is_empty(), "none of the pictures could be read");
        let mut is_seen = vec![false; data.classes];
        all.labels.iter().for_each(|&label| is_seen[label] = true);
        if let Some(label) = is_seen.iter().position(|is_seen| !is_seen) {
            let name = data.class_names.get(label).cloned().unwrap_or(label.to_string());
            context::warn(format!("class {name} has no pictures, so the model will not learn it"));
        }
        Ok(all)
    }

    pub fn len(&self) -> usize {
        self.labels.len()
    }

    pub fn checksum(&self) -> u32 {
        self.checksum
    }

    /// Reads the pictures at `indices` as frames of `channels` channels, and their labels.
    pub fn batch(&self, indices: &[usize], channels: usize) -> Result<(Array, Vec<usize>)> {
        let mut values = Vec::new();
        let mut file = &self.file;
        for &index in indices {
            let mut bytes = vec![0; self.shape.channels * self.shape.area()];
            file.seek(SeekFrom::Start((index * bytes.len()) as u64))?;
            file.read_exact(&mut bytes).at("cannot read the fitted pictures")?;
            let picture = numbers::from_bytes(self.shape, bytes)?;
            values.extend(numbers::to_frame(picture, channels)?.values());
        }
        let pictures =
            Array::new(Shape { pictures: indices.len(), channels, ..self.shape }, values)?;
        Ok((pictures, indices.iter().map(|&index| self.labels[index]).collect()))
    }

    /// `source` is the checksum of the file, or the part of the array, that `bytes` came from.
    fn add(&mut self, bytes: &[u8], source: u32, label: usize) -> Result<()> {
        self.file.write_all(bytes).at("cannot store the fitted pictures in the run's folder")?;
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
        progress: &dyn Progress,
    ) -> Result<()> {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads.map_or(0, NonZero::get));
        let pool = pool.build().map_err(std::io::Error::other)?;
        let shape = self.shape;
        let crops_first = self.crops_first;
        let job = context::Context::current();
        let read = |path: &PathBuf| -> Result<_> {
            let stored = fs::read(path).at(path.display())?;
            let size = [shape.height, shape.width];
            let _turn;
            let picture = match (!crops_first).then(|| jpeg::eighth(&stored, size)).flatten() {
                Some(small) => crop::scaled(&crop::middle(&small, size).into_rgb8(), size).into(),
                None => {
                    let room =
                        job.run(|| pictures::make_room(&stored, pictures::Purpose::Thumbnail));
                    _turn = room.at(path.display())?;
                    numbers::on_white(pictures::decode(&stored).at(path.display())?)?
                }
            };
            Ok((fitted(picture, shape, crops_first), crc32c(&stored)))
        };
        for start in (0..paths.len()).step_by(FILES_AT_ONCE) {
            context::check()?;
            progress.set(start as u64, paths.len() as u64);
            let some = &paths[start..paths.len().min(start + FILES_AT_ONCE)];
            let read: Vec<_> = pool.install(|| some.par_iter().map(read).collect());
            for (picture, &label) in read.into_iter().zip(&labels[start..]) {
                match picture {
                    Ok((bytes, source)) => self.add(&bytes, source, label)?,
                    Err(error) if matches!(error.root(), crate::Error::Model(_)) => {
                        return Err(error);
                    }
                    Err(error) => context::warn(format!("skipped {error}")),
                }
            }
        }
        Ok(())
    }

    /// Reads the array in one pass, because a compressed array has no random access.
    fn add_array(
        &mut self,
        images: &Leaf,
        [height, width]: [usize; 2],
        labels: &[usize],
        progress: &dyn Progress,
    ) -> Result<()> {
        let stored = Shape { height, width, ..self.shape };
        let length = stored.channels * stored.area();
        let state = Mutex::new((self, Vec::new()));
        Ok(Reader::new().in_order(std::slice::from_ref(images), |_, _, bytes| {
            let (all, unused) = &mut *state.lock().expect("calls for one leaf never overlap");
            unused.extend_from_slice(bytes);
            let whole = unused.len() - unused.len() % length;
            let added = unused[..whole].chunks(length).try_for_each(|bytes| {
                let picture = numbers::from_bytes(stored, bytes.to_vec())?;
                progress.set(all.len() as u64, labels.len() as u64);
                all.add(
                    &fitted(picture, all.shape, all.crops_first),
                    crc32c(bytes),
                    labels[all.len()],
                )
            });
            unused.drain(..whole);
            Ok(added.map_err(|error| std::io::Error::other(error.to_string()))?)
        })?)
    }
}

/// The bytes of the picture at this shape, cropped as `dataset` crops.
fn fitted(mut picture: DynamicImage, shape: Shape, crops_first: bool) -> Vec<u8> {
    let across = picture.width() as usize;
    let down = picture.height() as usize;
    if crops_first && (across, down) != (shape.width, shape.height) {
        let middle = crop::middle(&picture, [shape.height, shape.width]);
        picture =
            middle.resize_exact(shape.width as u32, shape.height as u32, FilterType::CatmullRom);
    }
    let cropped = crop::centre_crop(picture, [shape.height, shape.width]);
    match shape.channels {
        channels if channels == usize::from(cropped.color().channel_count()) => {
            cropped.into_bytes()
        }
        1 => cropped.into_rgb8().pixels().map(|pixel| pixel[0]).collect(),
        _ => cropped.into_rgb8().into_raw(),
    }
}
