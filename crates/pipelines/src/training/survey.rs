//! What pictures and classes there are to train on, found without decoding any.

use std::path::{Path, PathBuf};

use splashdown_base::context;

use splashdown_checkpoint::{Checkpoint, DType, Leaf};

use crate::dataset::{Listing, MAX_CLASSES, Scan};
use crate::error::{At, Result, bail, ensure, invalid};
use crate::media::{Format, arrays, files, pictures};

/// Larger pictures are scaled down unless the user gives a size, since a laptop would take too long.
const LONGEST_USUAL_SIDE: usize = 128;
/// Sizes are multiples of this, because the UNet halves the height and the width twice.
const SIDE_UNIT: usize = 4;

pub struct Survey {
    pub source: Source,
    pub labels: Vec<usize>,
    pub classes: usize,
    /// The names of the classes' folders. It is empty if the labels came from an array.
    pub class_names: Vec<String>,
    pub class_depth: usize,
    /// Whether pictures are cropped before they are scaled, as a run of the first release expects.
    pub crops_first: bool,
    pub channels: usize,
    /// The height and the width, if all the pictures share them.
    size: Option<[usize; 2]>,
}

pub enum Source {
    Files(Vec<PathBuf>),
    /// An array of bytes in `N, H, W, C` order, with the height and the width.
    Array(Leaf, [usize; 2]),
}

impl Survey {
    /// Looks at a folder or an array file. Scratch files go into the `run`'s folder.
    pub fn of(scan: &Scan, run: &Path) -> Result<Self> {
        let path = scan.data;
        if path.is_dir() {
            return Self::of_listing(&Listing::of(scan, run)?).at(path.display());
        }
        ensure!(
            !path.exists() || Format::of(path).is_array(),
            "{}: expected a folder of pictures or of latents, or a .npz with `images` and `labels`",
            path.display()
        );
        let file = arrays::open(path)?;
        Self::of_arrays(&file).at(path.display())
    }

    /// The size to fit the pictures to, if no setting gives one.
    pub fn usual_size(&self) -> [usize; 2] {
        let own = self.size.filter(|sides| sides.iter().all(|&side| side <= LONGEST_USUAL_SIDE));
        own.map_or([64, 64], |sides| sides.map(|side| side.next_multiple_of(SIDE_UNIT)))
    }

    /// Pictures without labels are one class, which has the name of their folder.
    fn of_listing(listing: &Listing) -> Result<Self> {
        listing.left_out.iter().for_each(|it| context::warn(format!("skipped {}", it.error())));
        let mut found = Vec::new();
        for source in listing.sources(0..listing.len)? {
            let source = source?;
            let path = listing.root.join(&source.name);
            let header = match source.fault {
                Some(fault) => Err(invalid!("{fault}")),
                None if !path.is_file() => Err(invalid!("it is not a plain file")),
                None => pictures::header(&path),
            };
            match header {
                Ok(header) => found.push((path, source.label, header)),
                Err(error) => context::warn(format!("skipped {}: {error}", source.name)),
            }
        }
        ensure!(!found.is_empty(), "it holds no pictures that can be read");
        found.sort_by_cached_key(|(path, ..)| files::natural_order(path));
        let labels: Vec<_> = found.iter().filter_map(|(_, label, _)| *label).collect();
        let (labelled, all) = (labels.len(), found.len());
        ensure!([0, all].contains(&labelled), "only {labelled} of its {all} pictures have a class");
        let class_names = match labelled {
            0 => vec![files::name(&listing.root.canonicalize()?)],
            _ => listing.classes.clone(),
        };
        let size = found[0].2.size;
        Ok(Self {
            size: found.iter().all(|(.., header)| header.size == size).then_some(size),
            channels: if found.iter().any(|(.., header)| header.has_colour) { 3 } else { 1 },
            source: Source::Files(found.into_iter().map(|(path, ..)| path).collect()),
            classes: labels.iter().fold(class_names.len(), |most, label| most.max(label + 1)),
            labels: if labelled == 0 { vec![0; all] } else { labels },
            class_depth: listing.class_depth,
            crops_first: false,
            class_names,
        })
    }

    /// Reproduces the first release's crop and labels, so that its runs can be resumed. That
    /// release counted only the folders with pictures as classes.
    pub fn follow_first_release(&mut self) {
        self.crops_first = true;
        let Source::Files(paths) = &self.source else { return };
        let are_folders = paths.iter().any(|path| path.parent() != paths[0].parent());
        let mut present = self.labels.clone();
        present.dedup();
        let rank = |label: &usize| present.partition_point(|other| are_folders && other < label);
        self.labels = self.labels.iter().map(rank).collect();
        self.classes = if are_folders { present.len() } else { 1 };
        self.class_names.clear();
    }

    fn of_arrays(file: &Checkpoint) -> Result<Self> {
        let [images, labels] = ["images", "labels"].map(|name| -> Result<_> {
            let leaf = file.get(name).ok_or_else(|| invalid!("it holds no array `{name}`"))?;
            let (dtype, shape) =
                leaf.dtype().zip(leaf.shape()).ok_or_else(|| invalid!("it is not an array"))?;
            Ok((leaf, dtype, shape))
        });
        let ((images, dtype, shape), (labels, _, label_shape)) = (images?, labels?);
        ensure!(dtype == DType::U8, "`images` must be uint8, not {dtype}");
        let (count, size, channels) = match *shape {
            [count @ (1..), height @ (1..), width @ (1..)] => (count, [height, width], 1),
            [count @ (1..), height @ (1..), width @ (1..), channels @ (1 | 3 | 4)] => {
                (count, [height, width], channels)
            }
            _ => bail!("`images` must be N,H,W,C with 1, 3 or 4 channels, not {shape:?}"),
        };
        ensure!(
            label_shape == [count] || label_shape == [count, 1],
            "`labels` must be a number for each of the {count} pictures, not {label_shape:?}"
        );
        let label = |number: f32| {
            let is_label = (0.0..MAX_CLASSES as f32).contains(&number) && number.fract() == 0.0;
            ensure!(
                is_label,
                "`labels` holds {number}, not a whole number from 0 to {}",
                MAX_CLASSES - 1
            );
            Ok(number as usize)
        };
        let labels: Vec<_> = labels.read_f32()?.into_iter().map(label).collect::<Result<_>>()?;
        Ok(Self {
            source: Source::Array(images.clone(), size),
            classes: labels.iter().max().map_or(0, |last| last + 1),
            class_names: Vec::new(),
            class_depth: 0,
            crops_first: false,
            size: Some(size),
            labels,
            channels,
        })
    }
}
