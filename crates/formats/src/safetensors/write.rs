//! Writing safetensors: one file, or a folder of shards with the Hugging Face index.

use std::{cmp::Reverse, collections::BTreeMap, ops::Range};

use serde::{Serializer, ser::SerializeMap};
use serde_json::json;
use splashdown_array::{Leaf, Reader, Tree};
use splashdown_storage::model_files::TRANSFORMERS_STEM;
use splashdown_storage::staging::{Files, Output};
use splashdown_storage::{Error, Result};

use super::{METADATA_KEY, NOTES_KEY, Tensor, WITHOUT_DATA_KEY, is_native};
use crate::notes::Notes;
use crate::writer::{FormatWriter, WriteOptions, check_distinct, extra_files};

/// The safetensors library refuses a longer header.
const MAX_HEADER_BYTES: usize = 100_000_000;
const DEFAULT_SHARD_BYTES: u64 = 5_000_000_000;
/// How many shards share one pass over the source. Each holds a descriptor, or a part to upload.
const OPEN_FILES: usize = 128;
const OPEN_UPLOADS: usize = 8;

pub(crate) struct Safetensors {
    shards: Vec<Shard>,
    /// What the files of a folder are called; `None` for a single file.
    stem: Option<&'static str>,
    files: Files,
}

struct Shard {
    /// All that comes before the data.
    header: Vec<u8>,
    /// The leaves with data, each with its offset in the data.
    tensors: Vec<(Leaf, u64)>,
    data_bytes: u64,
    /// The names of the leaves that are only in the notes.
    without_data: Vec<String>,
}

impl Safetensors {
    pub fn file(tree: &Tree, options: &WriteOptions) -> Result<Safetensors> {
        check_distinct(tree.leaves(), Some(METADATA_KEY))?;
        let shards = vec![Shard::new(tree.leaves(), &options.files, options)?];
        Ok(Safetensors { shards, stem: None, files: Files::new() })
    }

    pub fn folder(tree: &Tree, options: &WriteOptions) -> Result<Safetensors> {
        check_distinct(tree.leaves(), Some(METADATA_KEY))?;
        let limit = options.max_shard_bytes.unwrap_or(DEFAULT_SHARD_BYTES);
        // A shard starts only at a leaf with data, as the index names no shard without a tensor.
        let mut filled = tree.leaves().first().map_or(0, Leaf::bytes);
        let groups = tree.leaves().chunk_by(|_, next| {
            let fits = filled == 0 || next.bytes() == 0 || filled + next.bytes() <= limit;
            filled = if fits { filled } else { 0 } + next.bytes();
            fits
        });
        let mut groups: Vec<&[Leaf]> = groups.collect();
        groups.resize(groups.len().max(1), &[]);
        let shards = groups.iter().map(|leaves| Shard::new(leaves, &BTreeMap::new(), options));
        Ok(Safetensors {
            shards: shards.collect::<Result<_>>()?,
            stem: Some(options.stem.unwrap_or(TRANSFORMERS_STEM)),
            files: extra_files(options, |name| name.contains(".safetensors"))?,
        })
    }

    /// The stem of the files' names, if the folder needs an index. An output with a tag always
    /// does, because its files must not take the names of the old ones.
    fn indexed(&self, output: &Output) -> Option<&str> {
        self.stem.filter(|_| self.shards.len() > 1 || output.tag().is_some())
    }

    fn name(&self, shard: usize, output: &Output) -> String {
        let Some(stem) = self.indexed(output) else {
            return self.stem.map(|stem| format!("{stem}.safetensors")).unwrap_or_default();
        };
        let tag = output.tag().map(|tag| format!(".{tag}")).unwrap_or_default();
        format!("{stem}-{:05}-of-{:05}{tag}.safetensors", shard + 1, self.shards.len())
    }

    fn write_together(&self, numbers: &[usize], output: &Output, reader: &Reader) -> Result<()> {
        let (mut files, mut leaves, mut places) = (Vec::new(), Vec::new(), Vec::new());
        for &number in numbers {
            let Shard { header, tensors, data_bytes, .. } = &self.shards[number];
            let start = header.len() as u64;
            leaves.extend(tensors.iter().map(|(leaf, _)| leaf.clone()));
            places.extend(tensors.iter().map(|(_, offset)| (files.len(), start + offset)));
            files.push(output.create(&self.name(number, output), start + data_bytes)?);
        }
        reader.runs(&leaves, |leaf, offset, bytes| {
            let (file, start) = places[leaf];
            files[file].write_at(start + offset, bytes)
        })?;
        // The headers are written last, so that a file whose data is incomplete never opens.
        numbers.iter().zip(files).try_for_each(|(&number, file)| {
            file.write_at(0, &self.shards[number].header)?;
            file.finish()
        })
    }
}

impl FormatWriter for Safetensors {
    fn parts(&self, _: u64) -> usize {
        self.shards.len()
    }

    fn write(&self, parts: Range<usize>, _: u64, output: &Output, reader: &Reader) -> Result<()> {
        // In a bucket, a lone file of weights makes the folder look complete, so the files that go
        // with it are written first.
        if self.indexed(output).is_none() {
            self.files.iter().try_for_each(|(name, bytes)| output.put(name, bytes))?;
        }
        let together = if output.is_remote() { OPEN_UPLOADS } else { OPEN_FILES };
        let numbers: Vec<usize> = parts.collect();
        numbers
            .chunks(together)
            .try_for_each(|numbers| self.write_together(numbers, output, reader))
    }

    fn finish(&self, _: u64, output: &Output) -> Result<Files> {
        let Some(stem) = self.indexed(output) else { return Ok(Files::new()) };
        let (mut weight_map, mut without_data) = (BTreeMap::new(), BTreeMap::new());
        for (number, shard) in self.shards.iter().enumerate() {
            let file = self.name(number, output);
            weight_map.extend(shard.tensors.iter().map(|(leaf, _)| (leaf.name(), file.clone())));
            without_data.extend(shard.without_data.iter().map(|name| (name, file.clone())));
        }
        let total: u64 = self.shards.iter().map(|shard| shard.data_bytes).sum();
        let metadata = json!({"total_size": total, WITHOUT_DATA_KEY: without_data});
        let index = json!({"metadata": metadata, "weight_map": weight_map});
        let index = (format!("{stem}.safetensors.index.json"), format!("{index:#}\n").into_bytes());
        Ok(self.files.iter().cloned().chain([index]).collect())
    }

    fn warnings(&self) -> Vec<String> {
        let leaves = self.shards.iter().flat_map(|shard| &shard.tensors).map(|(leaf, _)| leaf);
        Notes::stand_in_warning(leaves, is_native, "safetensors").into_iter().collect()
    }
}

impl Shard {
    fn new(
        leaves: &[Leaf],
        files: &BTreeMap<String, String>,
        options: &WriteOptions,
    ) -> Result<Shard> {
        let mut order: Vec<&Leaf> = leaves.iter().filter(|leaf| leaf.kind().has_data()).collect();
        // The widest types go first, so that every tensor is aligned without padding.
        order.sort_by_key(|leaf| Reverse(leaf.dtype().map(|dtype| dtype.size())));

        let mut header = vec![0; 8];
        let mut json = serde_json::Serializer::new(&mut header);
        let mut entries = json.serialize_map(None).map_err(Error::invalid)?;
        // transformers refuses a file whose metadata does not name a framework.
        let mut metadata = options.carried.safetensors.clone();
        metadata.entry("format".into()).or_insert("pt".into());
        metadata.insert(NOTES_KEY.into(), Notes::on(leaves, is_native, files).json());
        entries.serialize_entry(METADATA_KEY, &metadata).map_err(Error::invalid)?;

        let (mut tensors, mut end) = (Vec::new(), 0u64);
        for leaf in order {
            let too_large = || Error::unsupported("the leaves are too large for one file");
            let start = end;
            end = end.checked_add(leaf.bytes()).ok_or_else(too_large)?;
            entries
                .serialize_entry(leaf.name(), &Tensor::of(leaf.array()?, start))
                .map_err(Error::invalid)?;
            tensors.push((leaf.clone(), start));
        }
        entries.end().map_err(Error::invalid)?;

        header.resize(header.len().next_multiple_of(8), b' ');
        let length = header.len() - 8;
        if length > MAX_HEADER_BYTES {
            let cause =
                format!("the header would take {length} bytes, more than safetensors allows");
            return Err(Error::unsupported(cause).hint("--max-shard-size splits it"));
        }
        header[..8].copy_from_slice(&(length as u64).to_le_bytes());
        let without_data = leaves.iter().filter(|leaf| !leaf.kind().has_data());
        let without_data = without_data.map(|leaf| leaf.name().to_owned()).collect();
        Ok(Shard { header, tensors, data_bytes: end, without_data })
    }
}
