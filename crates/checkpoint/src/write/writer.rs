//! What all formats share: writing in parts, with one commit.

use std::{
    collections::{BTreeMap, HashSet},
    ops::Range,
};

use super::WriteOptions;
use super::format::choose_format;
use super::npz::Npz;
use super::orbax::Orbax;
use super::output::{Destination, Files, Output, Stage};
use super::safetensors::Safetensors;
use crate::formats::steps;
use crate::storage::{Blob, Folder, Location, optional};
use crate::{Checkpoint, Error, Format, Leaf, Reader, Result};

/// How a format lays leaves out in files. Making one checks all that can be checked.
///
/// The data falls into parts of about `part_bytes`, which separate processes may write, in any
/// order and more than once.
pub(super) trait FormatWriter: Send + Sync {
    fn parts(&self, part_bytes: u64) -> usize;

    fn write(
        &self,
        parts: Range<usize>,
        part_bytes: u64,
        output: &Output,
        reader: &Reader,
    ) -> Result<()>;

    /// Once all parts are written, the files that complete the checkpoint, in their order.
    fn finish(&self, _part_bytes: u64, _output: &Output) -> Result<Files> {
        Ok(Files::new())
    }

    /// Files that show the folder to be unfinished, until [`FormatWriter::finish`] replaces them.
    fn marker(&self) -> Files {
        Files::new()
    }

    /// What the user should know about the output.
    fn warnings(&self) -> Vec<String> {
        Vec::new()
    }
}

/// A checkpoint that is ready to be written.
pub(super) struct Writer {
    pub layout: Box<dyn FormatWriter>,
    /// The options as text, to tell whether two processes agree on them.
    pub options: String,
    pub destination: Destination,
    /// The files to copy from the source, by their paths in the output.
    copies: BTreeMap<String, Blob>,
}

impl Writer {
    pub fn new(checkpoint: &Checkpoint, location: &str, options: &WriteOptions) -> Result<Writer> {
        checkpoint.check()?;
        let (format, is_folder) = choose_format(location, options)?;
        let layout: Box<dyn FormatWriter> = match format {
            Format::Orbax => Box::new(Orbax::tree(checkpoint, options)?),
            Format::Npz => Box::new(Npz::new(checkpoint, options)?),
            _ if is_folder => Box::new(Safetensors::folder(checkpoint, options)?),
            _ => Box::new(Safetensors::file(checkpoint, options)?),
        };
        let destination = Destination::new(location, is_folder, options)?;
        Ok(Writer::of(layout, destination, options))
    }

    pub fn of_step(
        root: &str,
        step: u64,
        items: &[(&str, &Checkpoint)],
        options: &WriteOptions,
    ) -> Result<Writer> {
        if choose_format(root, options)?.0 != Format::Orbax || root.is_empty() {
            return Err(
                Error::invalid("a step goes in a folder of Orbax checkpoints").in_file(root)
            );
        }
        items.iter().try_for_each(|(_, tree)| tree.check())?;
        let name = match optional(Folder::open(&Location::parse(root)?))? {
            Some(root) => steps::name_for(&root, step)?,
            None => step.to_string(),
        };
        let location = format!("{}/{name}", root.trim_end_matches('/'));
        let destination = Destination::new(&location, true, options)?;
        Ok(Writer::of(Box::new(Orbax::step(items, options)?), destination, options))
    }

    fn of(
        layout: Box<dyn FormatWriter>,
        destination: Destination,
        options: &WriteOptions,
    ) -> Writer {
        let copies = options.carried.files.clone();
        Writer { layout, options: format!("{options:?}"), destination, copies }
    }

    /// Fails if the destination is taken, or overlaps one of `sources`.
    pub fn check(&self, sources: &[&Checkpoint]) -> Result<()> {
        self.destination.check(sources)
    }

    /// Does all of the job in this process.
    pub fn write(&self, reader: &Reader) -> Result<()> {
        let stage = self.begin()?;
        self.write_parts(0..self.layout.parts(u64::MAX), u64::MAX, stage.output(), reader)?;
        self.commit(stage, u64::MAX)
    }

    pub fn begin(&self) -> Result<Stage> {
        self.destination.stage(self.layout.marker())
    }

    pub fn write_parts(
        &self,
        parts: Range<usize>,
        part_bytes: u64,
        output: &Output,
        reader: &Reader,
    ) -> Result<()> {
        // Where old files of the same names are still in use, the copies wait for the commit.
        if parts.start == 0 && output.tag().is_none() {
            self.copies.iter().try_for_each(|(name, blob)| copy(blob, name, output))?;
        }
        self.layout.write(parts, part_bytes, output, &reader.clone().for_output(output.scratch()))
    }

    pub fn commit(&self, stage: Stage, part_bytes: u64) -> Result<()> {
        let waiting = self.copies.iter().filter(|_| stage.output().tag().is_some());
        let waiting = waiting.map(|(name, blob)| Ok((name.clone(), blob.read()?)));
        let mut files = waiting.collect::<Result<Files>>()?;
        files.extend(self.layout.finish(part_bytes, stage.output())?);
        self.destination.commit(stage, files)
    }
}

fn copy(blob: &Blob, name: &str, output: &Output) -> Result<()> {
    let (file, mut stream, mut offset) = (output.create(name, blob.len()?)?, blob.open()?, 0);
    loop {
        let bytes = stream.fill_buf()?;
        let count = bytes.len();
        file.write_at(offset, bytes)?;
        if count == 0 {
            return file.finish();
        }
        stream.consume(count);
        offset += count as u64;
    }
}

/// Fails if a leaf with data has the name of another, or the `reserved` one.
pub(super) fn check_distinct<'a>(
    leaves: impl IntoIterator<Item = &'a Leaf>,
    reserved: Option<&'a str>,
) -> Result<()> {
    let mut names: HashSet<&str> = reserved.into_iter().collect();
    match leaves.into_iter().find(|leaf| leaf.kind().has_data() && !names.insert(leaf.name())) {
        Some(leaf) => Err(Error::invalid("its name is taken already in the output; rename it")
            .in_leaf(leaf.name())),
        None => Ok(()),
    }
}

/// The user's extra files. Fails if one has a name that the format uses.
pub(super) fn extra_files(
    options: &WriteOptions,
    is_taken: impl Fn(&str) -> bool,
) -> Result<Files> {
    let file = |(name, text): (&String, &String)| match is_taken(name) {
        true => Err(Error::invalid(format!(
            "the file `{name}` would overwrite a part of the checkpoint"
        ))),
        false => Ok((name.clone(), text.clone().into_bytes())),
    };
    options.files.iter().map(file).collect()
}
