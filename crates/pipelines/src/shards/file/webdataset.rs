//! WebDataset's tar files. A sample is `KEY.npy`, then `KEY.cls` and `KEY.txt` if it has those, and
//! `KEY.json`.

use std::{
    fs::File,
    io::{self, Read, Write},
};

use splashdown_formats::npy_header;
use tar::{Archive, Builder, Header};

use super::{Sample, Stored};
use crate::error::{Result, invalid};

pub fn write(out: &mut Builder<impl Write>, sample: &Sample) -> Result<()> {
    let mut add = |extension: &str, bytes: &[u8]| {
        let mut header = Header::new_ustar();
        header.set_size(bytes.len() as u64);
        header.set_mode(0o644);
        // No date and no owner are recorded, so that the same job gives the same bytes.
        header.set_mtime(0);
        header.set_uid(0);
        header.set_gid(0);
        out.append_data(&mut header, format!("{}.{extension}", sample.key), bytes)
    };
    add("npy", &[&npy_header(sample.dtype.dtype(), &sample.shape)?[..], &sample.moments].concat())?;
    if let Some(label) = sample.label {
        add("cls", label.to_string().as_bytes())?;
    }
    if let Some(caption) = sample.caption {
        add("txt", caption.as_bytes())?;
    }
    Ok(add("json", &serde_json::to_vec(&sample.about).map_err(io::Error::from)?)?)
}

pub fn offsets(shard: File) -> Result<Vec<u64>> {
    let mut offsets = Vec::new();
    for member in Archive::new(shard).entries_with_seek()? {
        let member = member?;
        if member.path_bytes().ends_with(b".npy") {
            offsets.push(member.raw_header_position());
        }
    }
    Ok(offsets)
}

pub fn read(shard: impl Read) -> Result<Stored> {
    let mut archive = Archive::new(shard);
    let mut stored = Stored { bytes: Vec::new(), label: None };
    for member in archive.entries()?.take(2) {
        let mut member = member?;
        if member.path_bytes().ends_with(b".npy") {
            member.read_to_end(&mut stored.bytes)?;
        } else if member.path_bytes().ends_with(b".cls") {
            let text = io::read_to_string(member)?;
            stored.label = Some(text.parse().map_err(|_| invalid!("{text:?} is no label"))?);
        }
    }
    Ok(stored)
}
