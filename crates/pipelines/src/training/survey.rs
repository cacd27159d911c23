//! What pictures and classes there are to train on, found without decoding any.

use std::path::{Path, PathBuf};

use splashdown_checkpoint::{Checkpoint, DType, Leaf};

use crate::dataset::MOST_CLASSES;
use crate::error::{At, Result, bail, ensure, invalid};
use crate::media::{Format, arrays, files, pictures};
use crate::observer::Observer;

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
    /// Looks at a folder or an array file. The `run`'s folder is skipped if it lies among the pictures.
    pub fn of(path: &Path, run: &Path, observer: &dyn Observer) -> Result<Self> {
        if path.is_dir() {
            return Self::of_folder(path, run, observer);
        }
        ensure!(
            !path.exists() || Format::of(path).is_array(),
            "{}: expected a folder of pictures or of latents, or a .npz with `images` and `labels`",
            path.display()
        );
        let file = arrays::open(path)?;
        Self::of_arrays(&file).at(path.display())
    }

    /// The size to fit the pictures to, if nothing else says.
    pub fn usual_size(&self) -> [usize; 2] {
        let own = self.size.filter(|sides| sides.iter().all(|&side| side <= LONGEST_USUAL_SIDE));
        own.map_or([64, 64], |sides| sides.map(|side| side.next_multiple_of(SIDE_UNIT)))
    }

    /// A folder whose pictures lie in no subfolder is one class.
    fn of_folder(folder: &Path, run: &Path, observer: &dyn Observer) -> Result<Self> {
        let mut paths = files::walk(folder, &|path| files::is_same(path, run))?;
        paths.retain(|path| !path.is_dir());
        let (mut found, mut stray) = (Vec::new(), Vec::new());
        for path in paths {
            match path.is_file().then(|| pictures::header(&path)) {
                Some(Ok(header)) => found.push((path, header)),
                _ => stray.push(path),
            }
        }
        files::note_skipped(&stray, &format!("not {}", pictures::FORMATS), observer);
        ensure!(!found.is_empty(), "{}: it holds no pictures", folder.display());
        let is_loose = |(path, _): &(PathBuf, _)| path.parent() == Some(folder);
        let has_classes = !found.iter().all(is_loose);
        let loose = found.extract_if(.., |picture| has_classes && is_loose(picture));
        files::note_skipped(
            &loose.map(|(path, _)| path).collect::<Vec<_>>(),
            "in no class's folder",
            observer,
        );

        let (mut class_names, mut labels) = (Vec::new(), Vec::new());
        let own_name = files::name(&folder.canonicalize()?);
        for (path, _) in &found {
            let class = path.ancestors().find(|above| above.parent() == Some(folder));
            let name = class.filter(|_| has_classes).map_or(own_name.clone(), files::name);
            if class_names.last() != Some(&name) {
                class_names.push(name);
            }
            labels.push(class_names.len() - 1);
        }
        let size = found[0].1.size;
        Ok(Self {
            size: found.iter().all(|(_, header)| header.size == size).then_some(size),
            channels: if found.iter().any(|(_, header)| header.has_colour) { 3 } else { 1 },
            source: Source::Files(found.into_iter().map(|(path, _)| path).collect()),
            classes: class_names.len(),
            class_names,
            labels,
        })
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
            let is_label = (0.0..MOST_CLASSES as f32).contains(&number) && number.fract() == 0.0;
            ensure!(
                is_label,
                "`labels` holds {number}, not a whole number from 0 to {}",
                MOST_CLASSES - 1
            );
            Ok(number as usize)
        };
        let labels: Vec<_> = labels.read_f32()?.into_iter().map(label).collect::<Result<_>>()?;
        Ok(Self {
            source: Source::Array(images.clone(), size),
            classes: labels.iter().max().map_or(0, |last| last + 1),
            class_names: Vec::new(),
            size: Some(size),
            labels,
            channels,
        })
    }
}
