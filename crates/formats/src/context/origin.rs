//! Where the leaves of an open checkpoint came from.

use std::collections::BTreeMap;

use splashdown_base::Error;

use splashdown_storage::Location;

use super::extras::Extras;
use crate::info::Info;

/// The files, folders and metadata behind an open checkpoint.
#[derive(Clone, Default)]
pub struct Origin {
    /// What a user may want to know.
    pub info: Info,
    /// The folders from the location down to the leaves.
    pub folders: Vec<Location>,
    /// The step that was chosen from a run.
    pub step: Option<Location>,
    /// The folders of the Orbax trees that are open.
    pub orbax_trees: Vec<Location>,
    /// The files of the other formats that are open.
    pub files: Vec<Location>,
    /// The trees that the step was saved with and that are not there, each with its error.
    pub lost_items: Vec<(String, Error)>,
    /// The small files that a single file carries inside, by name.
    pub carried: BTreeMap<String, String>,
    /// The note that `encode` left after the array of a `.npy` file.
    pub latent_note: Option<String>,
    /// Whether a file has our notes, which means that we wrote it.
    pub has_notes: bool,
    /// Whether only one item was asked for, so that the others are not missed.
    pub item_was_chosen: bool,
    /// Whether nothing says how many leaves were saved, so that a lost one leaves no trace.
    pub may_lack_leaves: bool,
    /// The files in a zip file that was opened as a whole. Each has a checksum.
    pub zip_members: Vec<Location>,
    /// Each further name of a tied weight, with the name of the leaf that holds it.
    pub aliases: Vec<(String, String)>,
    /// What the checkpoint holds besides its leaves.
    pub extras: Extras,
    /// Damage to a JSON item, with its name, or to the save's own metadata.
    pub damage_beside: Vec<(Option<String>, Error)>,
}
