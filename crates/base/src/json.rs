//! Parsing JSON that may be damaged, and that Python may have written.
//!
//! Python's `json` writes the numbers that are not finite as bare `NaN`, `Infinity` and
//! `-Infinity`, which JSON does not allow. They are parsed as strings that start with a NUL, and
//! [`to_python`] turns those back, so such a value is carried along unchanged.

use std::{borrow::Cow, fmt, marker::PhantomData, sync::LazyLock};

use regex::bytes::{Captures, Regex};
use serde::de::{
    Deserialize, DeserializeOwned, Deserializer, Error as _, IgnoredAny, MapAccess, Visitor,
};

use crate::error::{Error, Result};
use crate::text;

/// Each number that is not finite, as Python spells it and as our own JSON does.
const NOT_FINITE: [(&str, &str); 3] = [("NaN", "nan"), ("Infinity", "inf"), ("-Infinity", "-inf")];

/// Parses the text file `bytes`, which may have Python's bare `NaN` and `Infinity`.
pub fn parse_json<T: DeserializeOwned>(bytes: &[u8], file: impl fmt::Display) -> Result<T> {
    let text = text::decode(bytes).map_err(|error| Error::damaged(error.cause()).in_file(&file))?;
    parse_strict_json(&quote_not_finite(text.as_bytes()), file)
}

/// Parses the `bytes` of `file` as JSON itself is defined. The result may borrow from them.
pub fn parse_strict_json<'a, T: Deserialize<'a>>(
    bytes: &'a [u8],
    file: impl fmt::Display,
) -> Result<T> {
    serde_json::from_slice(bytes).map_err(|error| explain(&error, bytes).in_file(file))
}

/// The damage that `error` has found in `json`.
pub fn explain(error: &serde_json::Error, json: &[u8]) -> Error {
    Error::damaged(if error.is_eof() {
        format!("its JSON is cut off after {} bytes", json.len())
    } else {
        format!("its JSON is damaged: {error}")
    })
}

fn quoted(word: &str) -> String {
    format!(r#""\u0000{word}""#)
}

fn quote_not_finite(json: &[u8]) -> Cow<'_, [u8]> {
    static STRING_OR_WORD: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?s-u)"(?:[^"\\]|\\.)*"|(NaN|-?Infinity)"#).expect("the pattern is ours")
    });
    // Walking over every string is slow, and few files have either word anywhere.
    if ["NaN", "Infinity"].iter().all(|word| memchr::memmem::find(json, word.as_bytes()).is_none())
    {
        return json.into();
    }
    STRING_OR_WORD.replace_all(json, |found: &Captures| match found.get(1) {
        Some(word) => quoted(&String::from_utf8_lossy(word.as_bytes())).into_bytes(),
        None => found[0].to_vec(),
    })
}

/// `json`, which holds values from [`parse_json`], as Python would write it.
pub fn to_python(json: String) -> String {
    NOT_FINITE.iter().fold(json, |json, (word, _)| json.replace(&quoted(word), word))
}

/// `json`, which holds values from [`parse_json`], with `"nan"`, `"inf"` and `"-inf"`.
pub fn to_strict(json: String) -> String {
    NOT_FINITE
        .iter()
        .fold(json, |json, (word, ours)| json.replace(&quoted(word), &format!("{ours:?}")))
}

/// A JSON object's entries in order, repeated keys included.
pub struct Pairs<K, V>(pub Vec<(K, V)>);

impl<'de, K: Deserialize<'de>, V: Deserialize<'de>> Deserialize<'de> for Pairs<K, V> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut pairs = Vec::new();
        let visitor = EachPair(|key, value| pairs.push((key, value)), PhantomData);
        deserializer.deserialize_map(visitor).map(|()| Pairs(pairs))
    }
}

/// Gives `take` each value of a JSON object as soon as it is parsed.
pub fn for_each_value<'de, D: Deserializer<'de>, V: Deserialize<'de>>(
    deserializer: D,
    mut take: impl FnMut(V),
) -> Result<(), D::Error> {
    deserializer.deserialize_map(EachPair(|_: IgnoredAny, value| take(value), PhantomData))
}

struct EachPair<F, K, V>(F, PhantomData<(K, V)>);

impl<'de, F: FnMut(K, V), K: Deserialize<'de>, V: Deserialize<'de>> Visitor<'de>
    for EachPair<F, K, V>
{
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<(), A::Error> {
        let mut count = 0;
        while let Some((key, value)) = map.next_entry()? {
            count += 1;
            crate::limits::check_leaves(count).map_err(A::Error::custom)?;
            self.0(key, value);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::value::RawValue;

    use super::*;

    #[test]
    fn bare_words_are_carried_and_strings_are_left_alone() {
        let text = r#"{"NaN": [NaN, -Infinity], "a \" Infinity\\": Infinity}"#;
        let raw: Box<RawValue> = parse_json(text.as_bytes(), "file").unwrap();
        assert_eq!(to_python(raw.to_string()), text);
        let strict = r#"{"NaN": ["nan", "-inf"], "a \" Infinity\\": "inf"}"#;
        assert_eq!(to_strict(raw.to_string()), strict);
    }
}
