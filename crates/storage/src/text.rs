//! Turning the bytes of a text file into text.

use std::borrow::Cow;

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
