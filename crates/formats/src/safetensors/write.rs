//! Writing safetensors: one file, or a folder of shards with the Hugging Face index.

use std::{cmp::Reverse, collections::BTreeMap, ops::Range};

use serde_json::json;
use splashdown_array::{Leaf, Reader, Tree};
use splashdown_base::model_files::TRANSFORMERS_STEM;
use splashdown_base::options::MAX_SHARD_SIZE;
use splashdown_base::{Error, Result};
use splashdown_storage::staging::{Files, Output, OutputFile, gaps_in};

use super::{METADATA_KEY, NOTES_KEY, Tensor, WITHOUT_DATA_KEY, is_native};
use crate::notes::Notes;
use crate::writer::{FormatWriter, WriteOptions, check_distinct, extra_files};

/// The safetensors library refuses a longer header.
const MAX_HEADER_BYTES: u64 = 100_000_000;
const DEFAULT_SHARD_BYTES: u64 = 5_000_000_000;
const ONE_FILE: &str = "this model's loader reads only model.safetensors, and no shards";
/// How many shards share one pass over the source. Each holds a descriptor, or a part to upload.
const OPEN_FILES: usize = 128;
const OPEN_UPLOADS: usize = 8;

pub(crate) struct Safetensors {
    shards: Vec<Shard>,
    /// What the files of a folder are called; `None` for a single file.
    stem: Option<&'static str>,
    /// Whether the folder must not have an index.
    is_one_file: bool,
    files: Files,
}

struct Shard {
    /// The header's `__metadata__`. The header itself is large, and is made only as it is written.
    metadata: BTreeMap<String, String>,
    /// The leaves with data, in the order of their bytes.
    tensors: Vec<Leaf>,
    /// The length of all that comes before the data.
    header_bytes: u64,
    data_bytes: u64,
    /// The names of the leaves that are only in the notes.
    without_data: Vec<String>,
}

impl Safetensors {
    pub fn file(tree: &Tree, options: &WriteOptions) -> Result<Safetensors> {
        check_distinct(tree.leaves(), Some(METADATA_KEY))?;
        let shards = vec![Shard::new(tree.leaves(), &options.files, options)?];
        Ok(Safetensors { shards, stem: None, is_one_file: true, files: Files::new() })
    }

    pub fn folder(tree: &Tree, options: &WriteOptions) -> Result<Safetensors> {
        check_distinct(tree.leaves(), Some(METADATA_KEY))?;
        let usual = if options.is_one_file { u64::MAX } else { DEFAULT_SHARD_BYTES };
        let limit = options.max_shard_bytes.unwrap_or(usual);
        // A shard starts only at a leaf with data, as the index names no shard without a tensor.
        let mut filled = tree.leaves().first().map_or(0, Leaf::bytes);
        let groups = tree.leaves().chunk_by(|_, next| {
            let fits = filled == 0 || next.bytes() == 0 || filled + next.bytes() <= limit;
            filled = if fits { filled } else { 0 } + next.bytes();
            fits
        });
        let mut groups: Vec<&[Leaf]> = groups.collect();
        if options.is_one_file && groups.len() > 1 {
            return Err(Error::invalid(ONE_FILE).hint(format!("leave out {MAX_SHARD_SIZE}")));
        }
        groups.resize(groups.len().max(1), &[]);
        let shards = groups.iter().map(|leaves| Shard::new(leaves, &BTreeMap::new(), options));
        Ok(Safetensors {
            shards: shards.collect::<Result<_>>()?,
            stem: Some(options.stem.unwrap_or(TRANSFORMERS_STEM)),
            is_one_file: options.is_one_file,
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
        let mut kept = Vec::new();
        for &number in numbers {
            let Shard { header_bytes: start, tensors, data_bytes, .. } = &self.shards[number];
            let name = self.name(number, output);
            leaves.extend_from_slice(tensors);
            places.extend(offsets(tensors).map(|offset| (files.len(), start + offset)));
            files.push(output.create_sized(&name, start + data_bytes)?);
            kept.push(output.kept(&name));
        }
        let missing = |leaf: usize| {
            let (file, start) = places[leaf];
            gaps_in(kept[file], start..start + leaves[leaf].bytes())
        };
        reader.runs_within(&leaves, missing, |leaf, offset, bytes| {
            let (file, start) = places[leaf];
            files[file].write_piece(start + offset, bytes)
        })?;
        // The headers are written last, so that a file whose data is incomplete never opens.
        numbers
            .iter()
            .zip(&files)
            .try_for_each(|(&number, file)| self.shards[number].write_header(file))?;
        OutputFile::finish_all(files, output)
    }
}

impl FormatWriter for Safetensors {
    fn parts(&self, _: u64) -> usize {
        self.shards.len()
    }

    fn write(&self, parts: Range<usize>, _: u64, output: &Output, reader: &Reader) -> Result<()> {
        if self.is_one_file && self.indexed(output).is_some() {
            let hint = "a folder in a bucket is replaced by shards, so write to a new one";
            return Err(Error::unsupported(ONE_FILE).hint(hint));
        }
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
            weight_map.extend(shard.tensors.iter().map(|leaf| (leaf.name(), file.clone())));
            without_data.extend(shard.without_data.iter().map(|name| (name, file.clone())));
        }
        let total: u64 = self.shards.iter().map(|shard| shard.data_bytes).sum();
        let metadata = json!({"total_size": total, WITHOUT_DATA_KEY: without_data});
        let index = json!({"metadata": metadata, "weight_map": weight_map});
        let index = (format!("{stem}.safetensors.index.json"), format!("{index:#}\n").into_bytes());
        Ok(self.files.iter().cloned().chain([index]).collect())
    }

    fn warnings(&self) -> Vec<String> {
        let leaves = self.shards.iter().flat_map(|shard| &shard.tensors);
        Notes::stand_in_warning(leaves, is_native, "safetensors").into_iter().collect()
    }
}

impl Shard {
    fn new(
        leaves: &[Leaf],
        files: &BTreeMap<String, String>,
        options: &WriteOptions,
    ) -> Result<Shard> {
        let (mut tensors, without_data): (Vec<Leaf>, Vec<Leaf>) =
            leaves.iter().cloned().partition(|leaf| leaf.kind().has_data());
        // The widest types go first, so that every tensor is aligned without padding.
        tensors.sort_by_key(|leaf| Reverse(leaf.dtype().map(|dtype| dtype.size())));
        let data_bytes = tensors.iter().try_fold(0u64, |sum, leaf| sum.checked_add(leaf.bytes()));
        let data_bytes = data_bytes
            .ok_or_else(|| Error::unsupported("the leaves are too large for one file"))?;

        // transformers refuses a file whose metadata does not name a framework.
        let mut metadata = options.carried.safetensors.clone();
        metadata.entry("format".into()).or_insert("pt".into());
        metadata.insert(NOTES_KEY.into(), Notes::on(leaves, is_native, files).json());
        let without_data = without_data.iter().map(|leaf| leaf.name().to_owned()).collect();
        let shard = Shard { metadata, tensors, header_bytes: 0, data_bytes, without_data };
        let length = shard.header_json(|_, _| Ok(()))?;
        if length > MAX_HEADER_BYTES {
            let cause =
                format!("the header would take {length} bytes, more than safetensors allows");
            return Err(Error::unsupported(cause).hint(format!("{MAX_SHARD_SIZE} splits it")));
        }
        Ok(Shard { header_bytes: 8 + length, ..shard })
    }

    /// Gives `take` the header's JSON in pieces, each with its offset, and returns its length.
    fn header_json(&self, mut take: impl FnMut(u64, &[u8]) -> Result<()>) -> Result<u64> {
        const PIECE_BYTES: usize = 1 << 20;
        let (mut piece, mut done) = (format!("{{\"{METADATA_KEY}\":").into_bytes(), 0);
        serde_json::to_writer(&mut piece, &self.metadata).map_err(Error::invalid)?;
        for (leaf, offset) in self.tensors.iter().zip(offsets(&self.tensors)) {
            piece.push(b',');
            serde_json::to_writer(&mut piece, leaf.name()).map_err(Error::invalid)?;
            piece.push(b':');
            serde_json::to_writer(&mut piece, &Tensor::of(leaf.array()?, offset))
                .map_err(Error::invalid)?;
            if piece.len() >= PIECE_BYTES {
                take(done as u64, &piece)?;
                done += piece.len();
                piece.clear();
            }
        }
        piece.push(b'}');
        piece.resize((done + piece.len()).next_multiple_of(8) - done, b' ');
        take(done as u64, &piece).map(|()| (done + piece.len()) as u64)
    }

    fn write_header(&self, file: &OutputFile) -> Result<()> {
        let length = self.header_json(|offset, piece| file.write_at(8 + offset, piece))?;
        file.write_at(0, &length.to_le_bytes())
    }
}

/// Where each of `tensors` starts in the data.
fn offsets(tensors: &[Leaf]) -> impl Iterator<Item = u64> {
    tensors.iter().scan(0, |end, leaf| Some(std::mem::replace(end, *end + leaf.bytes())))
}
