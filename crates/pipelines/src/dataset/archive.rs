//! The samples in a tar file, which may be a shard of WebDataset or a folder that was packed.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    fs::{self, File},
    io::{BufReader, Read},
    ops::Range,
    path::Path,
};

use super::sidecars::{Sidecar, parse_label};
use super::source::{Place, Source, stamped};
use super::walk::{Found, file_of, folder_of, is_media, joined, left_out, stem};
use crate::error::{At, CUT_OFF, Error, Result, ensure};
use crate::media::{files, pictures};

pub struct Member {
    name: String,
    range: Range<u64>,
    is_media: bool,
    is_folder: bool,
    /// The first bytes of a label file, or of a file whose name does not show its type.
    start: Vec<u8>,
    /// A checksum of the tar file's size and date.
    stamp: u32,
}

impl Member {
    /// The name up to the first dot of its last part, which WebDataset groups members by.
    fn key(&self) -> &str {
        let file = file_of(&self.name);
        &self.name[..self.name.len() - file.len() + file.find('.').unwrap_or(file.len())]
    }
}

/// The members that can be read, and why there are no more if the file is damaged.
pub fn members(path: &Path) -> (Vec<Member>, Option<Error>) {
    let mut members = Vec::new();
    let fault = read_members(path, &mut members).err();
    if fault.is_some() {
        // The last sample may have lost its caption or its class.
        let last = members.last().map(|member| member.key().to_owned());
        members.retain(|member| Some(member.key()) != last.as_deref());
    }
    (members, fault)
}

fn read_members(path: &Path, members: &mut Vec<Member>) -> Result<()> {
    const BLOCK_BYTES: u64 = 512;
    let found = fs::metadata(path)?;
    ensure!(found.is_file(), "it is not a plain file");
    let mut archive = tar::Archive::new(BufReader::new(File::open(path)?));
    let mut end = 0;
    for member in archive.entries_with_seek()? {
        let member = member.at("it is cut off, or no tar file")?;
        let name = String::from_utf8_lossy(&member.path_bytes()).into_owned();
        let name = name.trim_start_matches("./").trim_start_matches('/').to_owned();
        end = member.raw_file_position().saturating_add(member.size());
        ensure!(end <= found.len(), "{CUT_OFF}");
        let kind = member.header().entry_type();
        let is_hidden = name.is_empty()
            || name == "."
            || Path::new(&name).iter().any(|part| files::is_hidden(Path::new(part)));
        if is_hidden || kind.is_pax_global_extensions() {
            continue;
        }
        let range = member.raw_file_position()..end;
        let sidecar = Sidecar::of(&name);
        let mut start = Vec::new();
        if !is_media(&name) && matches!(sidecar, None | Some(Sidecar::Label)) {
            member.take(64).read_to_end(&mut start)?;
        }
        let is_media = is_media(&name) || image::guess_format(&start).is_ok();
        members.push(Member {
            name,
            range,
            is_media,
            is_folder: kind.is_dir(),
            start,
            stamp: stamped(0, &found),
        });
    }
    // Only the empty block at the end shows that no member was lost after the last one here.
    ensure!(found.len() >= end.next_multiple_of(BLOCK_BYTES) + BLOCK_BYTES, "{CUT_OFF}");
    Ok(())
}

/// Groups the members of the tar file `file` into samples. A sample's members need not be adjacent,
/// since `tar` packs a folder in no fixed order.
pub fn samples(file: &str, members: Vec<Member>) -> Vec<Found> {
    // A writer may use a key twice. A name that comes again starts another group.
    let mut groups: BTreeMap<(&str, usize), Vec<&Member>> = BTreeMap::new();
    let mut names: HashMap<&str, (usize, HashSet<&str>)> = HashMap::new();
    let (folders, files): (Vec<_>, Vec<_>) = members.iter().partition(|it| it.is_folder);
    for member in files {
        let (round, seen) = names.entry(member.key()).or_default();
        if !seen.insert(&member.name) {
            *round += 1;
            *seen = HashSet::from([&*member.name]);
        }
        groups.entry((member.key(), *round)).or_default().push(member);
    }
    let folders = folders.iter().map(|it| unpacked(file, it.name.trim_end_matches('/')));
    let samples = groups.iter().flat_map(|((key, _), group)| of_group(file, key, group));
    folders.map(Found::PackedFolder).chain(samples).collect()
}

/// The name that a member would have if the tar file were unpacked where it lies.
fn unpacked(file: &str, member: &str) -> String {
    joined(folder_of(file), member)
}

/// Each picture of a group is a sample, with the sidecars that bear its name. Any other sidecars
/// make the group one sample of WebDataset, to which its further pictures are masks or views.
fn of_group(file: &str, key: &str, group: &[&Member]) -> Vec<Found> {
    let place =
        |member: &Member| Place { file: file.to_owned(), range: Some(member.range.clone()) };
    let (media, others): (Vec<&Member>, Vec<_>) = group.iter().partition(|it| it.is_media);
    let Some(&main) = media.iter().find(|it| stem(&it.name) == key).or(media.first()) else {
        let cause = format!("the sample has no video and no {} picture", pictures::FORMATS);
        let name = format!("{file}/{key}");
        return vec![if others.iter().all(|it| it.name == key) {
            Found::Other(unpacked(file, key))
        } else {
            let source = Source { stamp: group[0].stamp, ..Source::faulty(name, cause) };
            Found::Source(source.into(), folder_of(&unpacked(file, key)).to_owned())
        }];
    };
    let names: HashSet<_> = media.iter().flat_map(|it| [&*it.name, stem(&it.name)]).collect();
    let mut sidecars: HashMap<&str, Vec<&Member>> = HashMap::new();
    for member in others.into_iter().filter(|it| Sidecar::of(&it.name).is_some()) {
        let owner = names.get(stem(&member.name)).unwrap_or(&key);
        sidecars.entry(owner).or_default().push(member);
    }
    let of_picture = |&member: &&Member| {
        let name = format!("{file}/{}", member.name);
        let is_main = member.name == main.name;
        let owners = is_main.then_some(key).into_iter().chain([stem(&member.name), &member.name]);
        let own: Vec<_> = owners.filter_map(|owner| sidecars.get(owner)).flatten().collect();
        if own.is_empty() && sidecars.contains_key(key) {
            return left_out(name, &format!("its sample has a picture already, {}", main.name));
        }
        let mut source = Source { stamp: member.stamp, ..Source::of(place(member), name) };
        for sidecar in own {
            match Sidecar::of(&sidecar.name).expect("the others were filtered out") {
                Sidecar::Caption => source.caption = Some(place(sidecar)),
                Sidecar::About => source.about = Some(place(sidecar)),
                Sidecar::Label => source.set_label(parse_label(&sidecar.start)),
            }
        }
        Found::Source(source.into(), folder_of(&unpacked(file, key)).to_owned())
    };
    media.iter().map(of_picture).collect()
}
