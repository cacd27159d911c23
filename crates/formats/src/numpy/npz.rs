//! NumPy's `.npz`: a zip file with a `.npy` for each array.

use splashdown_array::Leaf;
use splashdown_storage::{Error, Result};

use super::npy::Header;
use crate::context::OpenContext;
use crate::notes::{Notes, Unflatten, undo_stand_in};
use crate::zip::{Archive, Member};

/// The array of bytes that holds the JSON of our [`Notes`].
pub(crate) const NOTES_MEMBER: &str = "__splashdown__.npy";

pub(crate) fn is_npz(archive: &Archive) -> bool {
    archive.members.is_empty() || archive.members.keys().any(|name| name.ends_with(".npy"))
}

pub(crate) fn open(archive: &Archive, context: &mut OpenContext) -> Result<Vec<Leaf>> {
    let notes = archive.members.get(NOTES_MEMBER).map(|member| {
        let bytes = member.read()?;
        let mut json = &bytes[..];
        Header::read(&mut json)?;
        Notes::parse(json, &archive.file)
    });
    let mut leaves = Unflatten::new(notes.transpose()?, &mut context.origin)?;
    let others: Vec<_> = archive.members.keys().filter(|name| !name.ends_with(".npy")).collect();
    if !others.is_empty() {
        let (file, others) = (&archive.file, splashdown_storage::some_of(others));
        context.origin.info.warnings.push(format!("{file}: left out what is no array: {others}"));
    }
    let members = archive.members.iter().filter(|(name, _)| *name != NOTES_MEMBER);
    let arrays = members.filter_map(|(name, member)| Some((name.strip_suffix(".npy")?, member)));
    let arrays: Vec<(&str, &Member)> = arrays.collect();
    let header = |(_, member): &(&str, &Member)| Header::read(&mut member.open()?);
    let headers = splashdown_storage::parallel::map(&arrays, archive.file.threads(), header);
    for ((name, member), header) in arrays.into_iter().zip(headers) {
        if let Err(failure) = &header
            && !failure.is_in_data()
        {
            return Err(failure.clone());
        }
        let array = |noted| {
            let header = header?;
            header.array(|stored, shape| {
                let (dtype, shape) = undo_stand_in(stored, shape, noted);
                member.array(header.length, dtype, shape)
            })
        };
        leaves.push(name, |noted| array(noted).map_err(|e: Error| e.in_file(&archive.file)), None);
    }
    Ok(leaves.finish())
}
