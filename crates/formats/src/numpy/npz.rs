//! NumPy's `.npz`: a zip file with a `.npy` for each array.

use splashdown_array::{Key, Kind, Leaf};
use splashdown_base::Result;
use splashdown_storage::Cursor;

use super::npy::{self, Header};
use crate::context::OpenContext;
use crate::descr::Element;
use crate::names::{MANIFEST, METADATA, MSGPACK};
use crate::nested::Collector;
use crate::notes::{Notes, Unflatten, undo_stand_in};
use crate::zip::{Archive, Member};

/// The array of bytes that holds the JSON of our [`Notes`].
pub(crate) const NOTES_MEMBER: &str = "__splashdown__.npy";

/// A zipped folder may hold `.npy` files beside its checkpoint, which does not make it a `.npz`.
pub(crate) fn is_npz(archive: &Archive) -> bool {
    let names = archive.members.keys().filter(|name| !name.ends_with('/'));
    let (arrays, others): (Vec<_>, Vec<_>) = names.partition(|name| name.ends_with(".npy"));
    let is_weights = |name: &&String| {
        let last = name.rsplit(['/', '.']).next().unwrap_or_default();
        name.ends_with(MANIFEST)
            || [METADATA, MSGPACK, "safetensors", "msgpack", "pt", "eqx", "h5"].contains(&last)
    };
    archive.members.is_empty() || (!arrays.is_empty() && !others.iter().any(is_weights))
}

pub(crate) fn open(archive: &Archive, context: &mut OpenContext) -> Result<Vec<Leaf>> {
    let members = archive.with_heads()?;
    let notes = members.get(NOTES_MEMBER).map(|member| {
        let bytes = member.read()?;
        let mut json = &bytes[..];
        Header::read(&mut json)?;
        Notes::parse(json, &archive.file)
    });
    let mut leaves = Unflatten::new(notes.transpose()?, &mut context.origin)?;
    let others: Vec<_> = archive.members.keys().filter(|name| !name.ends_with(".npy")).collect();
    context.origin.zip_members.extend(archive.checkable(|name| !name.ends_with(".npy")));
    if !others.is_empty() {
        let (file, others) = (&archive.file, splashdown_base::some_of(others));
        context.origin.info.warnings.push(format!("{file}: left out what is no array: {others}"));
    }
    let members = members.iter().filter(|(name, _)| *name != NOTES_MEMBER);
    let arrays = members.filter_map(|(name, member)| Some((name.strip_suffix(".npy")?, member)));
    let arrays: Vec<(&str, &Member)> = arrays.collect();
    let header =
        |(_, member): &(&str, &Member)| member.parse_head(|mut bytes| Header::read(&mut bytes));
    let headers = splashdown_base::parallel::map(&arrays, archive.file.threads().min(4), header);
    let mut tree = Collector::new(&archive.file, 0);
    for ((name, member), header) in arrays.into_iter().zip(headers) {
        let fault = match header {
            Ok(Header { length, descr }) if let Element::Number(stored) = descr.element => {
                let array = |noted| {
                    descr.array(stored, None, |stored, shape| {
                        let (dtype, shape) = undo_stand_in(stored, shape, noted);
                        member.array(length, dtype, shape)
                    })
                };
                leaves.push(name, |noted| array(noted).map_err(|e| e.in_file(&archive.file)), None);
                continue;
            }
            Ok(header) => {
                let mut fault = None;
                tree.attempt(|tree| {
                    tree.enter(Key::split(name))?;
                    fault = collect(member, header, tree, context).err();
                    Ok(fault.is_none())
                })?;
                fault
            }
            Err(fault) => Some(fault),
        };
        match fault {
            Some(failure) if !failure.is_damaged_or_unsupported() => return Err(failure),
            Some(fault) => leaves.push(name, |_| Err(fault.in_file(&archive.file)), None),
            None => {}
        }
    }
    tree.extend(leaves.finish());
    tree.report(context)
}

/// Adds a member that holds something other than numbers of a type that NumPy knows.
fn collect(
    member: &Member,
    header: Header,
    tree: &mut Collector,
    context: &mut OpenContext,
) -> Result<()> {
    if header.descr.element == Element::Object {
        return npy::collect(&mut Cursor::new(&member.file(context)?)?, tree, context);
    }
    tree.allow(member.size);
    let stored = |dtype, shape: &[usize]| member.array(header.length, dtype, shape);
    header.descr.collect(tree, Kind::Array, context.options.void_dtype, stored)
}
