//! Python's pickles, read as data: plain ones, joblib's, and those inside other formats.
//!
//! `machine` reads the opcodes into `value`s, and `walk` makes leaves of those. `arrays` and
//! `classes` hold all that is known of particular libraries.

mod arrays;
mod classes;
mod machine;
mod opcodes;
mod value;
mod walk;

use splashdown_array::Leaf;
use splashdown_base::{Error, Result};
use splashdown_storage::{Cursor, Location};

use crate::context::OpenContext;
use crate::nested::Collector;
pub(crate) use machine::Pickle;
pub(crate) use value::{Id, Record, Value, Values};
pub(crate) use walk::collect;

/// The pickled magic number that starts PyTorch's format from before zip files.
const LEGACY_TORCH: &[u8] = b"\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";

pub(crate) fn starts(head: &[u8]) -> bool {
    matches!(head, [opcodes::PROTO, 2..=5, _, ..])
}

pub(crate) fn open(file: &Location, context: &mut OpenContext) -> Result<Vec<Leaf>> {
    let mut input = Cursor::new(file)?;
    if input.peek(32)?.windows(LEGACY_TORCH.len()).any(|bytes| bytes == LEGACY_TORCH) {
        let cause = "it is in the format of PyTorch before 1.6; load it there and save it again";
        return Err(Error::unsupported(cause));
    }
    let (pickle, mut tree) = (Pickle::parse(&mut input, true)?, Collector::new(file, 0));
    collect(&pickle, file, &mut tree, context.options.void_dtype, None)?;
    context.origin.may_lack_leaves |= pickle.is_repeated;
    context.note_unread(&input, "the pickle");
    tree.report(context)
}
