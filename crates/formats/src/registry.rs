//! The one list of formats. A new format is a module, a variant of [`Format`], and a row here.

use splashdown_array::{Leaf, Tree};
use splashdown_base::options::TO;
use splashdown_base::{Error, Result, some_of};
use splashdown_storage::Cursor;

use crate::context::OpenContext;
use crate::info::Format;
use crate::numpy::{equinox, npy, npz, npz_write::Npz};
use crate::orbax::write::Orbax;
use crate::safetensors::{self, write::Safetensors};
use crate::writer::{FormatWriter, WriteOptions};
use crate::zip::Archive;
use crate::{hdf5, msgpack, pickle, stores, torch};

type Leaves = Result<Vec<Leaf>>;
type NewWriter = fn(&Tree, &WriteOptions) -> Result<Box<dyn FormatWriter>>;

pub(crate) struct Row {
    pub format: Format,
    /// The endings that mark a file in a folder as its weights. Content alone decides the format.
    pub endings: &'static [&'static str],
    /// Endings that other files have too. They count only in a folder with nothing else to open.
    pub shared_endings: &'static [&'static str],
    pub reading: Reading,
    /// The endings of a destination that ask for a file of this format, and its writer.
    pub file_writer: Option<(&'static [&'static str], NewWriter)>,
    pub folder_writer: Option<NewWriter>,
}

/// How a format is recognised, and how it is then opened.
pub(crate) enum Reading {
    /// By the first bytes of a file, which the cursor still holds.
    File(fn(&[u8]) -> bool, fn(Cursor, &mut OpenContext) -> Leaves),
    /// By the members of a zip file.
    Zip(fn(&Archive) -> bool, fn(&Archive, &mut OpenContext) -> Leaves),
    /// By the entries of a folder, which `locate` looks at on its way down.
    Folder,
}

/// The formats, in the order in which they are tried.
pub(crate) const FORMATS: &[Row] = &[
    Row {
        format: Format::Orbax,
        endings: &[],
        shared_endings: &[],
        reading: Reading::Folder,
        file_writer: None,
        folder_writer: Some(|tree, options| Ok(Box::new(Orbax::tree(tree, options)?))),
    },
    Row {
        format: Format::Safetensors,
        endings: &["safetensors"],
        shared_endings: &[],
        reading: Reading::File(safetensors::read::starts, safetensors::read::open),
        // ComfyUI gives the ending `.latent` to a safetensors file that holds a latent.
        file_writer: Some((&["safetensors", "latent"], |tree, options| {
            Ok(Box::new(Safetensors::file(tree, options)?))
        })),
        folder_writer: Some(|tree, options| Ok(Box::new(Safetensors::folder(tree, options)?))),
    },
    Row {
        format: Format::Npy,
        endings: &[],
        shared_endings: &["npy"],
        reading: Reading::File(|head| head.starts_with(npy::MAGIC), npy::open),
        file_writer: None,
        folder_writer: None,
    },
    Row {
        format: Format::Torch,
        endings: &["pt", "pth"],
        shared_endings: &[],
        reading: Reading::Zip(torch::is_torch, torch::open),
        file_writer: None,
        folder_writer: None,
    },
    Row {
        format: Format::Torch,
        endings: &[],
        shared_endings: &[],
        reading: Reading::File(pickle::Legacy::starts, |input, context| {
            torch::stream::open(&input.file, context)
        }),
        file_writer: None,
        folder_writer: None,
    },
    Row {
        format: Format::Npz,
        endings: &["npz"],
        shared_endings: &[],
        reading: Reading::Zip(npz::is_npz, npz::open),
        file_writer: Some((&["npz"], |tree, options| Ok(Box::new(Npz::new(tree, options)?)))),
        folder_writer: None,
    },
    Row {
        format: Format::Msgpack,
        endings: &["msgpack"],
        shared_endings: &[],
        reading: Reading::File(msgpack::starts, stores::open_msgpack),
        file_writer: Some((&["msgpack"], |tree, options| {
            Ok(Box::new(msgpack::writer(tree, options)?))
        })),
        folder_writer: None,
    },
    Row {
        format: Format::Pickle,
        endings: &[],
        shared_endings: &["pkl", "pickle", "joblib"],
        reading: Reading::File(pickle::starts, pickle::open),
        file_writer: None,
        folder_writer: None,
    },
    Row {
        format: Format::Equinox,
        endings: &[],
        shared_endings: &["eqx"],
        reading: Reading::File(equinox::starts, |input, context| {
            equinox::open(&input.file, context)
        }),
        file_writer: Some((&["eqx"], |tree, options| {
            Ok(Box::new(equinox::writer(tree, options)?))
        })),
        folder_writer: None,
    },
    Row {
        format: Format::Hdf5,
        endings: &[],
        shared_endings: &["h5", "hdf5", "keras"],
        reading: Reading::File(hdf5::starts, |input, context| hdf5::open(&input.file, context)),
        file_writer: None,
        folder_writer: None,
    },
    Row {
        format: Format::T5x,
        endings: &[],
        shared_endings: &[],
        reading: Reading::Folder,
        file_writer: None,
        folder_writer: None,
    },
    Row {
        format: Format::Zarr,
        endings: &[],
        shared_endings: &[],
        reading: Reading::Folder,
        file_writer: None,
        folder_writer: None,
    },
];

/// What follows the last dot of `name`, in lower case.
pub(crate) fn ending(name: &str) -> String {
    name.rsplit_once('.').map(|(_, ending)| ending.to_ascii_lowercase()).unwrap_or_default()
}

/// The formats that can be written.
pub fn writable_formats() -> impl Iterator<Item = Format> {
    let rows =
        FORMATS.iter().filter(|row| row.file_writer.is_some() || row.folder_writer.is_some());
    rows.map(|row| row.format)
}

impl Format {
    /// The format of this `name`, which must be one that can be written.
    #[doc(hidden)]
    pub fn writable_called(name: &str) -> Result<Format> {
        writable_formats().find(|format| format.name() == name).ok_or_else(|| {
            Error::invalid(format!("{TO} is one of {}, not {name}", some_of(writable_formats())))
        })
    }
}

/// The format of a single file that the end of the destination `name` asks for.
pub fn named_format(name: &str) -> Option<Format> {
    let names =
        |row: &&Row| row.file_writer.is_some_and(|(ends, _)| ends.contains(&&*ending(name)));
    FORMATS.iter().find(names).map(|row| row.format)
}

/// What writes `format` as a folder, or else as a file, if anything does.
pub(crate) fn writer(format: Format, is_folder: bool) -> Option<NewWriter> {
    let row = FORMATS.iter().find(|row| row.format == format)?;
    if is_folder { row.folder_writer } else { row.file_writer.map(|(_, writer)| writer) }
}
