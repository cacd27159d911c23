//! Python's pickles, read as data: plain ones, joblib's, and those inside other formats.
//!
//! `machine` reads the opcodes into `value`s, and `walk` makes leaves of those. `arrays`,
//! `classes` and `tensors` hold all that is known of particular libraries.

mod arrays;
mod classes;
mod legacy;
mod machine;
mod opcodes;
mod signs;
pub(crate) mod storage;
pub(crate) mod strided;
mod tensors;
mod value;
mod walk;

use splashdown_array::Leaf;
use splashdown_base::Result;
use splashdown_storage::Cursor;

use crate::context::OpenContext;
use crate::nested::Collector;
pub(crate) use legacy::Legacy;
pub(crate) use machine::Pickle;
pub(crate) use tensors::Outside;
pub(crate) use value::{Id, Value};
pub(crate) use walk::collect;

pub(crate) fn starts(head: &[u8]) -> bool {
    matches!(head, [opcodes::PROTO, 2..=5, _, ..])
}

pub(crate) fn open(mut input: Cursor, context: &mut OpenContext) -> Result<Vec<Leaf>> {
    let pickle = Pickle::parse(&mut input, true)?;
    let file = &input.file;
    let mut tree = Collector::new(file, 0);
    tree.joins_numbers = context.options.joins_numbers;
    collect(&pickle, file, &mut tree, context.options.void_dtype, None)?;
    context.origin.may_lack_leaves |= pickle.is_repeated;
    context.note_unread(&input, "the pickle");
    tree.report(context)
}
