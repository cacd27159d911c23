//! Jobs that write a toy format, and fail at every step at which they can.
//!
//! The content is a row of pairs of bytes. As a file it is just that. As a folder, the first half
//! lies at fixed offsets in one file, the second in files that grow by keyed values, and an index
//! says where each pair is. The file `state` is the marker, until the commit overwrites it.

mod bucket;
mod local;

use super::*;
use crate::backend::remote::{Remote, memory::Client};

const PAIRS: usize = 12;

fn content(name: u8) -> Vec<u8> {
    (0..PAIRS as u8).flat_map(|index| [name, index]).collect()
}

fn resume(name: u8, sources: Vec<Location>) -> Resume {
    Resume { plan: name.to_string(), sources, has_no_warnings: Arc::new(|| true) }
}

fn data_files(files: &[String]) -> Vec<String> {
    files.iter().filter(|name| name.starts_with("d/")).cloned().collect()
}

/// Writes what `output` lacks of the content called `name`, and returns the files for the commit.
fn write(output: &Output, name: u8, is_folder: bool) -> Result<Files> {
    let content = content(name);
    let pair = |index: usize| &content[2 * index..][..2];
    let tag = output.tag().unwrap_or_default();
    let (fixed, count) =
        if is_folder { (format!("d/{tag}fixed"), PAIRS / 2) } else { (String::new(), PAIRS) };
    let file = output.create(&fixed, 2 * count as u64)?;
    for gap in gaps_in(output.kept(&fixed), 0..2 * count as u64) {
        gap.step_by(2).try_for_each(|at| file.write_piece(at, pair(at as usize / 2)))?;
    }
    file.finish()?;
    if !is_folder {
        return Ok(Files::new());
    }
    let mut index: BTreeMap<_, _> =
        (0..count).map(|it| (it, (fixed.clone(), 2 * it as u64))).collect();
    for (file, piece) in output.all_kept() {
        let place = (file.to_owned(), piece.range.start);
        index.extend(piece.key.as_ref().map(|key| (key.parse().unwrap(), place)));
    }
    let missing: Vec<_> = (0..PAIRS).filter(|it| !index.contains_key(it)).collect();
    if !missing.is_empty() {
        let values = format!("d/{tag}{:x}", unique()?);
        let file = output.create(&values, 2 * missing.len() as u64)?;
        for (at, key) in (0..).step_by(2).zip(missing) {
            file.write_at(at, pair(key))?;
            let crc = crc32fast::hash(pair(key));
            file.note_piece(|| Piece { range: at..at + 2, crc, key: Some(key.to_string()) });
            index.insert(key, (values.clone(), at));
        }
        file.finish()?;
    }
    let index = serde_json::to_vec(&Vec::from_iter(index.into_values())).unwrap();
    Ok(vec![("index".into(), index), ("state".into(), "whole".into())])
}

/// The name of the content at `root`, if that looks whole. It then has to be whole.
fn read(root: &Location) -> Option<u8> {
    let root = root.reopened();
    let bytes = if root.is_file().unwrap() {
        root.read().unwrap()?
    } else {
        root.join("state").read().unwrap().filter(|state| state == b"whole")?;
        let index = root.join("index").read().unwrap().expect("it looks whole without its index");
        let pair = |(file, at): (String, usize)| {
            root.join(&file).read().unwrap().expect("it looks whole without its data")[at..][..2]
                .to_vec()
        };
        serde_json::from_slice::<Vec<_>>(&index).unwrap().into_iter().flat_map(pair).collect()
    };
    assert_eq!(bytes, content(bytes[0]));
    Some(bytes[0])
}

impl Client {
    fn location(self: &Arc<Self>, path: &str) -> Location {
        Location { backend: Remote::new(self.clone()), path: path.into() }
    }
}
