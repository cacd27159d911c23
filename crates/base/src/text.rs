//! Reading text files, and the words and numbers of messages.

use std::{borrow::Cow, fmt};

use crate::error::{Error, Result};

/// The text of a file in UTF-8, or in UTF-16 with a byte order mark. The mark is dropped.
///
/// Other bytes are an error, since a replacement character would silently change a name.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>> {
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed {
        let encoding = encoding.name();
        return Err(Error::invalid(format!("it is not valid {encoding} text; save it as UTF-8")));
    }
    Ok(text)
}

/// The first few of `names`, for a message.
pub fn some_of(names: impl IntoIterator<Item = impl fmt::Display>) -> String {
    let mut names = names.into_iter();
    let shown: Vec<_> = names.by_ref().take(8).map(|name| name.to_string()).collect();
    shown.join(", ") + &and_more(names.count())
}

/// The first `limit` of `lines`, and then a line that counts the others.
pub fn shortened(lines: impl IntoIterator<Item = String>, limit: usize) -> Vec<String> {
    let mut lines = lines.into_iter();
    let mut shown: Vec<_> = lines.by_ref().take(limit).collect();
    shown.extend(and_more(lines.count()).strip_prefix(' ').map(String::from));
    shown
}

/// ` and 3 more`, to follow the items that a message names. It is empty if there are no others.
pub fn and_more(others: usize) -> String {
    if others == 0 { String::new() } else { format!(" and {others} more") }
}

/// How a set of leaves differs from the expected one. Each entry starts with a leaf's name.
#[derive(Debug, Default)]
pub struct Mismatches {
    /// Those that are expected and absent.
    pub missing: Vec<String>,
    /// Those that are there and not expected.
    pub extra: Vec<String>,
    /// Those of another shape, type or kind.
    pub misshapen: Vec<String>,
}

impl Mismatches {
    /// Fails if there is any, with `cause` and the first 20 of each sort.
    pub fn check(self, cause: impl fmt::Display) -> Result<()> {
        let sorts =
            [("missing", self.missing), ("extra", self.extra), ("misshapen", self.misshapen)];
        let mut lines = Vec::new();
        for (sort, leaves) in sorts {
            lines.extend(shortened(leaves, 20).iter().map(|leaf| format!("{sort:<11}{leaf}")));
        }
        if lines.is_empty() { Ok(()) } else { Err(Error::invalid(cause).listing(lines)) }
    }
}

/// `1 leaf` or `2 leaves`.
pub fn plural(count: usize, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}

/// A real number to four significant digits.
pub fn real(value: f64) -> String {
    match value.abs() {
        size if value.fract() == 0.0 && size < 1e7 => format!("{value}"),
        size @ 1e-3..1e4 => format!("{value:.*}", (3.0 - size.log10().floor()) as usize),
        _ => format!("{value:.3e}"),
    }
}
