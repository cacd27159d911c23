//! What `torch.save` writes: a zip file with a pickle of the tree and a member for each storage.
//! The two formats that came before it have a module each.

pub(crate) mod stream;
pub(crate) mod tar;

use splashdown_array::{DType, LazyArray, Leaf};
use splashdown_base::{Error, Result};
use splashdown_storage::{Cursor, Location};

use crate::context::OpenContext;
use crate::nested::Collector;
use crate::pickle::{self, Outside, Pickle};
use crate::zip::Archive;

const PICKLE: &str = "data.pkl";

/// The name of the archive's pickle, if it is PyTorch's.
fn pickle_in(archive: &Archive) -> Option<&str> {
    let has = |folder: &str, file: &str| archive.members.contains_key(&format!("{folder}/{file}"));
    let marks = ["version", ".data/version", "data/0"];
    let is_pickle = |name: &&String| {
        name.split_once('/').is_some_and(|(folder, file)| {
            file == PICKLE && marks.iter().any(|mark| has(folder, mark))
        })
    };
    archive.members.keys().find(is_pickle).map(String::as_str)
}

pub(crate) fn is_torch(archive: &Archive) -> bool {
    pickle_in(archive).is_some()
}

pub(crate) fn open(archive: &Archive, context: &mut OpenContext) -> Result<Vec<Leaf>> {
    let name = pickle_in(archive).expect("the archive was recognised by its pickle");
    let folder = &name[..name.len() - PICKLE.len()];
    if let Some(order) = archive.members.get(&format!("{folder}byteorder"))
        && order.read()? != b"little"
    {
        return Err(Error::unsupported("it was saved on a big-endian machine"));
    }
    // The storages are checked as their tensors are read.
    let storages = format!("{folder}data/");
    context.origin.zip_members.extend(archive.checkable(|name| !name.starts_with(&storages)));
    let file = archive.members[name].file(context)?;
    let pickle = Pickle::parse(&mut Cursor::new(&file)?, false)?;
    leaves_of(&pickle, &file, &archive.file, &Members { archive, folder }, context)
}

/// The leaves of the `pickle` in `file`, which is `whole` or a part of that.
fn leaves_of(
    pickle: &Pickle,
    file: &Location,
    whole: &Location,
    outside: &dyn Outside,
    context: &mut OpenContext,
) -> Result<Vec<Leaf>> {
    let mut tree = Collector::new(whole, 0);
    pickle::collect(pickle, file, &mut tree, context.options.void_dtype, Some(outside))?;
    tree.report(context)
}

fn missing_storage() -> Error {
    Error::damaged("the tensor's storage is missing")
}

struct Members<'a> {
    archive: &'a Archive,
    folder: &'a str,
}

impl Outside for Members<'_> {
    fn storage(&self, key: &str, dtype: DType) -> Result<LazyArray> {
        let member = self.archive.members.get(&format!("{}data/{key}", self.folder));
        let member = member.ok_or_else(missing_storage)?;
        member.array(0, dtype, &[member.size as usize / dtype.size()])
    }
}
