//! PyTorch's first format, in which torchvision's ResNets were published: a tar file of the
//! storages, of the tensors that view them, and of a pickle that refers to those.

use std::collections::HashMap;

use splashdown_array::{DType, LazyArray, Leaf, Region, limits};
use splashdown_base::{Error, Result};
use splashdown_storage::{Cursor, Location};

use super::stream::{next_number, next_storage};
use super::{leaves_of, missing_storage};
use crate::context::OpenContext;
use crate::info::Format;
use crate::pickle::{Id, Outside, Pickle, Value, storage, strided};

const MEMBERS: [&str; 3] = ["storages", "tensors", "pickle"];

/// Whether the tar file that is open as `folder` is PyTorch's.
pub(crate) fn is_torch(folder: &Location) -> bool {
    MEMBERS.iter().all(|name| folder.join(name).is_file() == Ok(true))
}

pub(crate) fn open(folder: &Location, context: &mut OpenContext) -> Result<Vec<Leaf>> {
    context.origin.info.format = Format::Torch;
    let [storages, tensors, tree] = MEMBERS.map(|name| folder.join(name));
    let storages = read_storages(&mut Cursor::new(&storages)?)?;
    let tensors = read_tensors(&mut Cursor::new(&tensors)?, &storages)?;
    let pickle = Pickle::parse(&mut Cursor::new(&tree)?, false)?;
    leaves_of(&pickle, &tree, folder, &tensors, context)
}

fn corrupt() -> Error {
    Error::damaged("its list of storages or of tensors is corrupt")
}

/// The next pickle, which is the number of the entries that follow.
fn next_count(input: &mut Cursor) -> Result<usize> {
    let Pickle { values, root, .. } = Pickle::parse(input, false)?;
    let count = values.size(root).ok_or_else(corrupt)?;
    limits::check_leaves(count).map(|()| count)
}

/// The fields of the tuple `id`.
fn fields<const N: usize>(pickle: &Pickle, id: Id) -> Result<[Id; N]> {
    pickle.values.tuple(id).and_then(|ids| ids.try_into().ok()).ok_or_else(corrupt)
}

fn number(pickle: &Pickle, id: Id) -> Result<usize> {
    pickle.values.size(id).ok_or_else(corrupt)
}

fn read_storages(input: &mut Cursor) -> Result<HashMap<usize, LazyArray>> {
    let mut storages = HashMap::new();
    for _ in 0..next_count(input)? {
        let entry = Pickle::parse(input, false)?;
        let [key, _, class] = fields(&entry, entry.root)?;
        let dtype = entry.values.global(class).and_then(storage::dtype_of).ok_or_else(corrupt)?;
        let (count, bytes) = next_storage(input, dtype.size() as u64)?;
        storages.insert(number(&entry, key)?, LazyArray::plain(dtype, &[count as usize], bytes)?);
    }
    let parts = Pickle::parse(input, false)?;
    let Value::List(listed) = parts.values.get(parts.root) else { return Err(corrupt()) };
    for &part in listed {
        let [key, whole, start, count] = fields(&parts, part)?.map(|id| number(&parts, id));
        let whole = storages.get(&whole?).ok_or_else(missing_storage)?;
        let part = whole.slice(&Region { start: vec![start?], shape: vec![count?] });
        storages.insert(key?, part.map_err(|_| corrupt())?);
    }
    Ok(storages)
}

struct Tensors(HashMap<usize, Result<LazyArray>>);

fn read_tensors(input: &mut Cursor, storages: &HashMap<usize, LazyArray>) -> Result<Tensors> {
    let mut tensors = HashMap::new();
    for _ in 0..next_count(input)? {
        let entry = Pickle::parse(input, false)?;
        let [key, storage, _] = fields(&entry, entry.root)?;
        // The rank takes four bytes, and four more that mean nothing follow it.
        let rank = next_number(input)? as u32 as usize;
        if rank > limits::RANK {
            return Err(corrupt());
        }
        let mut next = |count| -> Result<Vec<usize>> {
            (0..count).map(|_| Ok(next_number(input)? as usize)).collect()
        };
        let shape = next(rank)?;
        let strides = next(rank)?;
        let offset = next(1)?[0];
        let storage = entry.values.size(storage).and_then(|key| storages.get(&key));
        let view = |storage| strided::view(storage, offset, &shape, &strides);
        tensors.insert(number(&entry, key)?, storage.ok_or_else(missing_storage).and_then(view));
    }
    Ok(Tensors(tensors))
}

impl Outside for Tensors {
    fn storage(&self, _: &str, _: DType) -> Result<LazyArray> {
        Err(missing_storage())
    }

    fn tensor(&self, key: &str) -> Option<Result<LazyArray>> {
        self.0.get(&key.parse().ok()?).cloned()
    }
}
