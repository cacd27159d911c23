//! Equinox's files: a `.npy` for each leaf, one after another and without names. By a convention
//! from its documentation, a line of JSON with the hyperparameters may come first.

use std::{cmp::Ordering, collections::HashMap};

use splashdown_array::{DType, Key, Kind, Leaf, Tree};
use splashdown_base::json::parse_json;
use splashdown_base::options::LIKE;
use splashdown_base::{Error, Result, some_of};
use splashdown_storage::{Cursor, Location};

use super::npy::{self, MAGIC};
use crate::context::OpenContext;
use crate::info::Format;
use crate::nested::Collector;
use crate::writer::{Sequence, WriteOptions};

/// The most text before the arrays, or after them.
pub(crate) const TEXT_BYTES: u64 = 1 << 20;

fn how_to_order() -> String {
    format!(
        "give {LIKE} a checkpoint that Orbax saved of the model, or rename the leaves to their numbers"
    )
}

/// The length of the text before the first array, if `head` has such text and then an array.
fn text_length(head: &[u8]) -> Option<usize> {
    let length = head.windows(MAGIC.len()).position(|bytes| bytes == MAGIC)?;
    let text = str::from_utf8(&head[..length]).ok()?;
    (text.ends_with('\n') && !text.contains('\0')).then_some(length)
}

/// Detects only files with a line of text. Without one, the file is detected as a `.npy`.
pub(crate) fn starts(head: &[u8]) -> bool {
    text_length(head).is_some()
}

pub(crate) fn open(file: &Location, context: &mut OpenContext) -> Result<Vec<Leaf>> {
    context.origin.info.format = Format::Equinox;
    context.origin.may_lack_leaves = true;
    let (mut input, mut tree) = (Cursor::new(file)?, Collector::new(file, 0));
    if input.peek(MAGIC.len() as u64)? != MAGIC {
        let length = text_length(&input.peek(TEXT_BYTES)?).unwrap_or_default();
        match parse_json(&input.bytes(length as u64)?, file) {
            Ok(json) => context.origin.extras.custom_metadata = Some(json),
            Err(_) => context
                .origin
                .info
                .warnings
                .push(format!("{file}: left out the text before the arrays, which is not JSON")),
        }
    }
    for number in 0.. {
        let next = input.peek(MAGIC.len() as u64)?;
        if next.is_empty() || !MAGIC.starts_with(&next) {
            explain_rest(&mut input, number, context)?;
            break;
        }
        let depth = tree.enter([Key::Index(number)])?;
        match npy::collect(&mut input, &mut tree, context) {
            Ok(()) => tree.leave(depth),
            // Nothing says where the next array starts, so this leaf stands for all that is lost.
            Err(fault) if fault.is_damaged_or_unsupported() && number > 0 => {
                tree.stored(Kind::Array, Err(fault.hint("any leaves after it are lost too")))?;
                break;
            }
            Err(failure) => return Err(failure),
        }
    }
    Ok(tree.report(context)?.into_iter().map(with_python_kind).collect())
}

/// Equinox saves a Python number, such as a dropout rate, as an array of no axes and of the widest
/// type. It is marked as a scalar, so that casts leave it alone.
fn with_python_kind(leaf: Leaf) -> Leaf {
    let is_widest = matches!(leaf.dtype(), Some(DType::F64 | DType::I64 | DType::C128));
    if is_widest { leaf.clone().with_kind(Kind::Scalar).unwrap_or(leaf) } else { leaf }
}

/// Checks what follows the first `count` arrays. Text is harmless; other bytes may be leaves.
fn explain_rest(input: &mut Cursor, count: usize, context: &mut OpenContext) -> Result<()> {
    match str::from_utf8(&input.peek(TEXT_BYTES)?) {
        Ok(text)
            if text.trim().is_empty()
                && input.size - input.position.min(input.size) <= TEXT_BYTES => {}
        Ok(text) if !text.contains('\0') => context.note_unread(input, "the last array"),
        _ => {
            let cause = format!(
                "leaf {count} should start at byte {}, where there is no array",
                input.position
            );
            context.problem(Error::damaged(cause).in_file(&input.file))?;
        }
    }
    Ok(())
}

/// Lays out the leaves with data in the order in which JAX flattens their tree.
pub(crate) fn writer(tree: &Tree, options: &WriteOptions) -> Result<Sequence> {
    let (mut leaves, others): (Vec<&Leaf>, Vec<&Leaf>) =
        tree.leaves().iter().partition(|leaf| leaf.kind().has_data());
    if leaves.is_empty() {
        return Err(Error::invalid("it has no arrays, and Equinox's format holds nothing else"));
    }
    let mut file = Sequence::new("Equinox's format", options);
    let places: HashMap<&str, usize> =
        options.leaf_order.iter().map(String::as_str).zip(0..).collect();
    let has_names = leaves.iter().flat_map(|leaf| leaf.path()).any(|key| number(key).is_none());
    if has_names && leaves.iter().all(|leaf| places.contains_key(leaf.name())) {
        leaves.sort_by_key(|leaf| places[leaf.name()]);
    } else {
        leaves.sort_by(|a, b| sorted_order(a.path(), b.path()));
        check_order_is_unambiguous(&leaves)?;
        if has_names {
            file.warn(format!(
                "Equinox's format has no names, so the leaves are in the order of their sorted keys, \
                 which a module with another order will refuse; {}", how_to_order()
            ));
        }
    }
    if let Some(json) = &options.carried.custom_metadata {
        // Outside of strings, where it is escaped, a line break in JSON is only white space.
        file.bytes(format!("{}\n", json.get().replace(['\n', '\r'], " ")).as_bytes());
    }
    let mut untyped = Vec::new();
    for &leaf in &leaves {
        let array = leaf.array()?;
        // This is how NumPy saves ml_dtypes' types. Equinox takes two such bytes for bfloat16.
        let void = || format!("|V{}", array.dtype.size());
        untyped.extend(
            (array.dtype.numpy_code().is_none() && array.dtype != DType::BF16).then(|| leaf.name()),
        );
        file.bytes(&npy::header_of(&array.dtype.numpy_code().unwrap_or_else(void), &array.shape));
        file.data(leaf, 0..leaf.bytes());
    }
    if !untyped.is_empty() {
        file.warn(format!(
            "NumPy has no type for {}, so only their bytes are kept",
            some_of(untyped)
        ));
    }
    let texts = some_of(
        others.iter().filter(|leaf| matches!(leaf.kind(), Kind::String(_))).map(|leaf| leaf.name()),
    );
    if !texts.is_empty() {
        file.warn(format!("Equinox's format has no place for the strings {texts}"));
    }
    Ok(file)
}

/// Fails if some of the `sorted` leaves could take each other's place unnoticed. A module's fields
/// are in the order of their declaration, and Equinox checks only types and shapes as it loads.
fn check_order_is_unambiguous(sorted: &[&Leaf]) -> Result<()> {
    let mut latest: HashMap<_, &Leaf> = HashMap::new();
    for &leaf in sorted {
        // Equinox turns any array without axes into the Python number that it expects.
        let form = leaf.dtype().zip(leaf.shape()).filter(|(_, shape)| !shape.is_empty());
        let Some(other) = latest.insert(form, leaf) else { continue };
        let fork = other.path().iter().zip(leaf.path()).find(|(a, b)| a != b);
        if fork.is_some_and(|(a, b)| number(a).is_none() || number(b).is_none()) {
            let cause = format!(
                "Equinox's format has no names, and nothing says whether `{}` or `{}` comes first",
                other.name(),
                leaf.name()
            );
            return Err(Error::invalid(cause).hint(how_to_order()));
        }
    }
    Ok(())
}

fn number(key: &Key) -> Option<usize> {
    key.text().parse().ok()
}

/// Positions go by their value, and names as Python sorts them: `layer_10` before `layer_2`.
fn sorted_order(a: &[Key], b: &[Key]) -> Ordering {
    let rank = |key: &Key| (number(key), key.text().into_owned());
    a.iter().map(rank).cmp(b.iter().map(rank))
}
