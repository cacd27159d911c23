//! The pickles that start a file of PyTorch before 1.6. The storages follow, each after its length.

use splashdown_base::{Error, Result};
use splashdown_storage::Cursor;

use super::machine::Pickle;
use super::value::Value;

/// The pickled magic number.
const MAGIC: &[u8] = b"\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";

pub(crate) struct Legacy {
    /// What was saved.
    pub pickle: Pickle,
    /// The keys of the storages, in the order in which they follow.
    pub keys: Vec<String>,
}

impl Legacy {
    /// The size of the number of elements that comes before each storage.
    pub const COUNT_BYTES: u64 = 8;

    /// The number comes right after the protocol, or after the length of a frame too.
    pub fn starts(head: &[u8]) -> bool {
        [2, 11].iter().any(|&at| head.get(at..).is_some_and(|rest| rest.starts_with(MAGIC)))
            && head[0] == super::opcodes::PROTO
    }

    /// Reads up to the first storage.
    pub fn parse(input: &mut Cursor) -> Result<Legacy> {
        // The magic number, the format's version and the machine do not matter: the data is
        // little-endian whatever wrote it.
        for _ in 0..3 {
            Pickle::parse(input, false)?;
        }
        let pickle = Pickle::parse(input, false)?;
        let Pickle { values, root, .. } = Pickle::parse(input, false)?;
        let keys = match values.get(root) {
            Value::List(keys) => keys.iter().map(|&key| Some(values.text(key)?.into())).collect(),
            _ => None,
        };
        let keys = keys.ok_or_else(|| Error::damaged("its list of storages is damaged"))?;
        Ok(Legacy { pickle, keys })
    }
}
