//! Verifying what a checkpoint holds besides its leaves: a step's other items, such as JSON and
//! Grain's iterators, and the files that go with the weights.

use std::{collections::BTreeMap, io::BufRead};

use serde::de::IgnoredAny;
use sha2::{Digest, Sha256};
use splashdown_base::json::{parse_json, to_python};
use splashdown_base::parallel;
use splashdown_formats::beside::{files_below, files_beside};
use splashdown_formats::names::COMMIT_MARK;
use splashdown_formats::{Origin, saves_trees};
use splashdown_storage::{Blob, Folder, Location};

use crate::{Depth, Error, Result};

#[derive(Default)]
pub(super) struct Beside {
    /// Each sound item or file by name, with its SHA-256 if that was asked for and can be had.
    pub digests: BTreeMap<String, Option<String>>,
    /// Each damaged one by name.
    pub faults: Vec<(String, Error)>,
}

pub(super) fn verify_beside(origin: &Origin, depth: Depth) -> Result<Beside> {
    let extras = &origin.extras;
    let mut found = Beside::default();
    // JSON was already parsed when the checkpoint was opened, so it only needs a digest.
    let metadata = extras.custom_metadata.iter().map(|json| ("custom_metadata", json));
    let items = extras.json_items.iter().map(|(name, json)| (name.as_str(), json));
    for (name, json) in items.chain(metadata) {
        let digest = || format!("{:x}", Sha256::digest(to_python(json.get().to_owned())));
        found.digests.insert(name.to_owned(), (depth == Depth::Digests).then(digest));
    }
    let mut files = BTreeMap::new();
    if let Some(step) = &extras.step {
        files.extend(files_beside(step)?.known);
        files.extend(found.files_of_items(step, origin)?);
    }
    for (item, folder) in &extras.trees {
        // As with the leaves, a lone tree's name is left out.
        let prefix = if extras.trees.len() > 1 { format!("{item}/") } else { String::new() };
        for (name, file) in files_beside(folder)?.known {
            files.entry(format!("{prefix}{name}")).or_insert(file);
        }
    }
    let files = Vec::from_iter(files);
    let threads = files.first().map_or(1, |(_, file)| file.threads());
    let verdicts = parallel::map(&files, threads, |(_, file)| verify_file(file, depth));
    for ((name, _), verdict) in files.into_iter().zip(verdicts) {
        match verdict {
            Ok(digest) => drop(found.digests.insert(name, digest)),
            Err(fault) if fault.is_damaged_or_unsupported() => found.faults.push((name, fault)),
            Err(failure) => return Err(failure),
        }
    }
    Ok(found)
}

impl Beside {
    /// The files of the items that are neither trees nor JSON. Missing ones are recorded as faults.
    fn files_of_items(
        &mut self,
        step: &Folder,
        origin: &Origin,
    ) -> Result<Vec<(String, Location)>> {
        let (info, extras) = (&origin.info, &origin.extras);
        let saved = extras.handlers.iter().filter(|(_, handler)| !saves_trees(handler));
        let mut items: Vec<&String> = saved.map(|(item, _)| item).collect();
        // Where folders cannot be listed, the other names are only ones that were tried.
        items.extend(info.other_items.iter().filter(|_| step.is_listed()));
        items.sort();
        items.dedup();
        items.retain(|item| {
            !item.is_empty()
                && !info.items.contains(item)
                && !extras.json_items.contains_key(*item)
                && origin.damage_beside.iter().all(|(name, _)| name.as_ref() != Some(item))
        });
        let mut all = Vec::new();
        for item in items {
            if !step.is_listed() {
                self.digests.insert(item.clone(), None);
            } else if step.has_folder(item) {
                let mut files = files_below(&step.location, item)?;
                files.retain(|(_, file)| !is_bookkeeping(&file.name()));
                let lost = lost_by_grain(&files).map(|name| {
                    let fault = step.location.join(&name).missing();
                    (name, fault)
                });
                self.faults.extend(lost);
                all.extend(files);
            } else {
                let lost = Error::damaged("the step was saved with this item, which is missing");
                self.faults.push((item.clone(), lost.in_file(step.location.join(item))));
            }
        }
        Ok(all)
    }
}

/// Whether a file is one that a copy may gain or lose without harm.
fn is_bookkeeping(name: &str) -> bool {
    name == COMMIT_MARK || name.starts_with('.')
}

/// The first of Grain's files that is missing from an item's `files`. Each process writes one, and
/// calls it `process_I-of-N.json`.
fn lost_by_grain(files: &[(String, Location)]) -> Option<String> {
    let (folder, count) = files.iter().find_map(|(name, _)| {
        let (folder, numbers) = name.strip_suffix(".json")?.rsplit_once("/process_")?;
        Some((folder, numbers.split_once("-of-")?.1.parse::<u64>().ok()?))
    })?;
    let names: std::collections::HashSet<&String> = files.iter().map(|(name, _)| name).collect();
    let mut expected = (0..count).map(|index| format!("{folder}/process_{index}-of-{count}.json"));
    expected.find(|name| !names.contains(name))
}

/// Fails if `file` is visibly damaged. Returns its SHA-256 if `depth` asks for that.
fn verify_file(file: &Location, depth: Depth) -> Result<Option<String>> {
    /// A larger file is no configuration or iterator, and is not parsed.
    const JSON_BYTES: u64 = 64 << 20;
    let (head, is_json) = (file.head(64)?, file.name().ends_with(".json"));
    if is_json || !head.is_empty() {
        file.refuse_placeholder(&head)?;
    }
    if is_json && depth != Depth::Quick && file.size()? <= JSON_BYTES {
        let json = file.head(JSON_BYTES)?;
        let parse = |json| parse_json::<IgnoredAny>(json, file);
        // Some programs give this ending to a file with a value on each line.
        let mut lines = json.trim_ascii().split(|&byte| byte == b'\n');
        let parsed = parse(&json)
            .map(drop)
            .or_else(|error| lines.try_for_each(|line| parse(line).map(drop)).map_err(|_| error));
        parsed.map_err(|error| Error::damaged(error.cause()).in_file(file))?;
    }
    (depth == Depth::Digests).then(|| sha256_of(file)).transpose()
}

fn sha256_of(file: &Location) -> Result<String> {
    let blob = Blob::File(file.clone());
    let (mut stream, mut hasher) = (blob.open()?, Sha256::new());
    loop {
        let bytes = stream.fill_buf().map_err(|error| Error::from(error).in_file(file))?;
        if bytes.is_empty() {
            return Ok(format!("{:x}", hasher.finalize()));
        }
        hasher.update(bytes);
        let count = bytes.len();
        stream.consume(count);
    }
}
