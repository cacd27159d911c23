//! The manifest, which says where the newest version's tree starts.

use crate::node::Link;
use crate::wire::{Input, MANIFEST_MAGIC, Parsed, byte_range, unwrap_envelope};

/// The error for a valid manifest of the numbered kind, which is not supported.
pub(crate) const NUMBERED: &str = "it keeps its versions in numbered files, which Orbax never does";

/// The root of the newest version, or `None` for an empty database.
pub(crate) fn root(manifest: &[u8]) -> Parsed<Option<Link>> {
    let body = unwrap_envelope(manifest, MANIFEST_MAGIC)?;
    let mut input = Input(&body);
    let _uuid: [u8; 16] = input.array()?;
    if input.varint()? != 0 {
        return Err(NUMBERED.into());
    }
    let _size_limits = input.column(2)?;
    let _arity = input.byte()?;
    if input.varint()? == 1 {
        let _zstd_level: [u8; 4] = input.array()?;
    }
    let files = input.file_table("")?;

    let versions = input.count()?;
    let newest = versions.checked_sub(1).ok_or("it lists no version")?;
    let _generations = input.column(versions)?;
    let height = input.take(versions as u64)?[newest];
    let mut field = || input.column(versions).map(|column| column[newest]);
    let (file, offset, length) = (field()?, field()?, field()?);
    if (offset, length) == (u64::MAX, u64::MAX) {
        return Ok(None);
    }
    Ok(Some(Link {
        file: files.get(file)?.clone(),
        range: byte_range(offset, length)?,
        height,
        first_key: Vec::new(),
        common: 0,
    }))
}
