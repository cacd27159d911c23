//! PyTorch's format before 1.6: a few pickles, and then one storage after another.

use std::collections::HashMap;

use splashdown_array::{DType, LazyArray, Leaf};
use splashdown_base::{Error, Result};
use splashdown_storage::{Blob, Cursor, Location};

use super::{leaves_of, missing_storage};
use crate::context::OpenContext;
use crate::pickle::storage::Storage;
use crate::pickle::{Legacy, Outside};

pub(crate) fn open(file: &Location, context: &mut OpenContext) -> Result<Vec<Leaf>> {
    let mut input = Cursor::new(file)?;
    let Legacy { pickle, keys } = Legacy::parse(&mut input)?;
    let referred = pickle.values.ids().filter_map(|id| Storage::of(&pickle.values, id));
    let referred: HashMap<_, _> = referred.map(|it| (it.key.clone(), it)).collect();
    let mut storages = Storages::default();
    for key in keys {
        let found = referred.get(&key).ok_or_else(missing_storage).and_then(|storage| {
            let (count, bytes) = next_storage(&mut input, storage.item_size)?;
            let differs = || Error::damaged("a storage differs from its declared size");
            (count == storage.count).then_some(bytes).ok_or_else(differs)
        });
        match found {
            Ok(bytes) => drop(storages.found.insert(key, bytes)),
            // Nothing says where the next storage starts, so all the others are lost too.
            Err(fault) if fault.is_damaged_or_unsupported() => {
                storages.fault = Some(fault);
                break;
            }
            Err(failure) => return Err(failure),
        }
    }
    if storages.fault.is_none() {
        context.note_unread(&input, "the last storage");
    }
    leaves_of(&pickle, file, file, &storages, context)
}

/// Steps over a storage, and returns the number of its elements and its bytes.
pub(super) fn next_storage(input: &mut Cursor, item_size: u64) -> Result<(u64, Blob)> {
    let count = next_number(input)?;
    Ok((count, input.skip(count.saturating_mul(item_size))?))
}

pub(super) fn next_number(input: &mut Cursor) -> Result<u64> {
    Ok(u64::from_le_bytes(input.bytes(8)?.try_into().expect("eight bytes were read")))
}

#[derive(Default)]
struct Storages {
    found: HashMap<String, Blob>,
    fault: Option<Error>,
}

impl Outside for Storages {
    fn storage(&self, key: &str, dtype: DType) -> Result<LazyArray> {
        let lost = || self.fault.clone().unwrap_or_else(missing_storage);
        let bytes = self.found.get(key).ok_or_else(lost)?;
        LazyArray::plain(dtype, &[bytes.len()? as usize / dtype.size()], bytes.clone())
    }
}
