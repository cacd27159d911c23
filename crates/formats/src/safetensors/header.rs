//! Parsing the JSON of a header in one pass, as it may list thousands of tensors.

use std::{borrow::Cow, fmt};

use serde::Deserialize;
use serde::de::{Deserializer, Error as _, MapAccess, Visitor};
use serde_json::value::RawValue;
use splashdown_array::limits;
use splashdown_base::json::explain;
use splashdown_base::{Error, Result};

use super::{METADATA_KEY, Tensor};

#[derive(Default)]
pub(super) struct Header<'a> {
    pub metadata: Vec<&'a RawValue>,
    pub tensors: Vec<(Cow<'a, str>, Tensor<'a>)>,
    /// The tensor whose entry could not be parsed.
    unfit: Option<Cow<'a, str>>,
}

/// A tensor's name, which is copied out of the header only if it has an escape.
#[derive(Deserialize)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'a> Header<'a> {
    pub fn parse(json: &'a [u8]) -> Result<Header<'a>> {
        let damaged = |error| Error::damaged(format!("its JSON is damaged: {error}"));
        let mut parser = serde_json::Deserializer::from_str(str::from_utf8(json).map_err(damaged)?);
        let mut header = Header::default();
        match (parser.deserialize_map(&mut header).and_then(|()| parser.end()), &header.unfit) {
            (Ok(()), _) => Ok(header),
            (Err(error), Some(name)) if error.is_data() => Err(explain(&error, json).in_leaf(name)),
            (Err(error), _) => Err(explain(&error, json)),
        }
    }
}

impl<'a> Visitor<'a> for &mut Header<'a> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut entries: A) -> Result<(), A::Error> {
        while let Some(Name(name)) = entries.next_key()? {
            if name == METADATA_KEY {
                self.metadata.push(entries.next_value()?);
            } else {
                let tensor =
                    entries.next_value().inspect_err(|_| self.unfit = Some(name.clone()))?;
                self.tensors.push((name, tensor));
            }
            let count = self.metadata.len() + self.tensors.len();
            limits::check_leaves(count).map_err(A::Error::custom)?;
        }
        Ok(())
    }
}
