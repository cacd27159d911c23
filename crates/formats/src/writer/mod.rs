//! What the writer of each format provides, and what they share.

mod options;
mod sequence;

use std::ops::Range;

use splashdown_array::{Leaf, Reader};
use splashdown_base::{Error, Result};
use splashdown_storage::staging::{Files, Output};

pub(crate) use options::OrbaxOptions;
pub use options::{Carried, Compression, Cut, WriteOptions};
pub(crate) use sequence::Sequence;

/// How a format lays leaves out in files. Making one checks all that can be checked.
///
/// The data falls into parts of about `part_bytes`, which separate processes may write, in any
/// order and more than once.
pub trait FormatWriter: Send + Sync {
    /// How many parts there are.
    fn parts(&self, part_bytes: u64) -> usize;

    /// Writes the data of `parts` to `output`.
    fn write(
        &self,
        parts: Range<usize>,
        part_bytes: u64,
        output: &Output,
        reader: &Reader,
    ) -> Result<()>;

    /// Once all parts are written, the files that complete the checkpoint, in their order.
    fn finish(&self, _part_bytes: u64, _output: &Output) -> Result<Files> {
        Ok(Files::new())
    }

    /// Files that show the folder to be unfinished, until [`FormatWriter::finish`] replaces them.
    fn marker(&self) -> Files {
        Files::new()
    }

    /// What the user should know about the output.
    fn warnings(&self) -> Vec<String> {
        Vec::new()
    }
}

/// Fails if a leaf with data has the name of another, or the `reserved` one.
pub(crate) fn check_distinct<'a>(
    leaves: impl IntoIterator<Item = &'a Leaf>,
    reserved: Option<&'a str>,
) -> Result<()> {
    let with_data = leaves.into_iter().filter(|leaf| leaf.kind().has_data());
    let mut names: Vec<&str> = with_data.map(Leaf::name).chain(reserved).collect();
    names.sort_unstable();
    match names.windows(2).find(|pair| pair[0] == pair[1]) {
        Some(pair) => {
            Err(Error::invalid("its name is taken already in the output; rename it")
                .in_leaf(pair[0]))
        }
        None => Ok(()),
    }
}

/// The user's extra files. Fails if one has a name that the format uses.
pub(crate) fn extra_files(
    options: &WriteOptions,
    is_taken: impl Fn(&str) -> bool,
) -> Result<Files> {
    let file = |(name, text): (&String, &String)| {
        if is_taken(name) {
            Err(Error::invalid(format!(
                "the file `{name}` would overwrite a part of the checkpoint"
            )))
        } else {
            Ok((name.clone(), text.clone().into_bytes()))
        }
    };
    options.files.iter().map(file).collect()
}
