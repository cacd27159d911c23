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
    match names.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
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
