//! What is known about a checkpoint besides its leaves.

use std::fmt;

use splashdown_base::Error;

/// How a checkpoint is stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub enum Format {
    /// An Orbax directory of any release.
    Orbax,
    /// One msgpack file, as Flax writes it.
    Msgpack,
    /// One safetensors file, or several with an index.
    Safetensors,
    /// One NumPy array.
    Npy,
    /// A zip of NumPy arrays.
    Npz,
    /// What `torch.save` writes.
    Torch,
    /// Leaves that the program made.
    #[default]
    Memory,
    /// A Python pickle, or a file of joblib's.
    Pickle,
    /// NumPy arrays one after another, as Equinox saves a model.
    Equinox,
    /// HDF5, in which Keras saves weights.
    Hdf5,
    /// T5X's folder: a msgpack tree, and Zarr arrays beside it.
    T5x,
    /// Zarr arrays without Orbax, as Pax, Levanter and JAX itself save them.
    Zarr,
}

impl Format {
    /// The name that `info` shows and `--to` takes.
    pub fn name(self) -> &'static str {
        match self {
            Format::Orbax => "orbax",
            Format::Msgpack => "msgpack",
            Format::Safetensors => "safetensors",
            Format::Npy => "npy",
            Format::Npz => "npz",
            Format::Torch => "torch",
            Format::Memory => "memory",
            Format::Pickle => "pickle",
            Format::Equinox => "equinox",
            Format::Hdf5 => "hdf5",
            Format::T5x => "t5x",
            Format::Zarr => "zarr",
        }
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// What opening a checkpoint found out.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Info {
    /// The path or URL that was opened; empty for leaves in memory.
    pub location: String,
    /// How the leaves are stored.
    pub format: Format,
    /// Details of the format for people to read, such as `OCDBT` and `Zarr v2`.
    pub features: Vec<String>,
    /// For a manager's root, its finished steps in ascending order.
    pub steps: Vec<u64>,
    /// For a manager's root, the folders of saves that never finished.
    pub unfinished: Vec<String>,
    /// For a manager's root, the step that is open.
    pub step: Option<u64>,
    /// The items of the step that hold trees, open or not.
    pub items: Vec<String>,
    /// The step's other items, such as JSON and metrics.
    pub other_items: Vec<String>,
    /// When Orbax committed the save, in nanoseconds since 1970.
    pub committed_ns: Option<u64>,
    /// Whether only metadata is there: leaves have names and perhaps shard shapes, but no data.
    pub data_absent: bool,
    /// Damage to the checkpoint as a whole. What hits single leaves is in
    /// [`Leaf::fault`](splashdown_array::Leaf::fault).
    pub problems: Vec<Error>,
    /// What a user should know, though nothing is wrong with the leaves.
    pub warnings: Vec<String>,
}

impl Info {
    pub(crate) fn feature(&mut self, feature: &str) {
        if !self.features.iter().any(|known| known == feature) {
            self.features.push(feature.to_owned());
        }
    }
}

/// How some arrays lay on devices when they were saved. It never affects their values.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Sharding {
    /// The mesh's axes with their sizes; none for a single device.
    pub mesh: Vec<(String, i64)>,
    /// The mesh axes that cut each array axis, written like `(fsdp, None)`, or the device's name.
    pub placement: String,
    /// How many arrays lay like this.
    pub arrays: usize,
}
