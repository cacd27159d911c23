//! What all formats share: writing in parts, with one commit.

mod destination;
mod format;
mod guard;
mod inventory;
mod part;
mod run;
mod settings;
mod sharded;

use std::{collections::BTreeMap, ops::Range};

use splashdown_array::{Leaf, Reader, Tree};
use splashdown_base::fingerprint::Fingerprint;
use splashdown_base::{Error, Result};
use splashdown_storage::Blob;
use splashdown_storage::staging::{Files, Output, Resume, Stage};

use crate::context::Origin;
use crate::info::Format;
use crate::orbax::write::Orbax;
use crate::writer::{FormatWriter, WriteOptions};
use crate::{msgpack, registry};
use destination::Destination;
pub use format::choose_format;
pub use guard::check_apart;
pub use part::Part;
use run::Form;
pub use run::{Layout, Retention, RunFolder, Step};
pub use settings::check_settings_lie_beside;
pub use sharded::{ShardedStage, ShardedWriter};

/// A checkpoint that is ready to be written.
pub struct Writer {
    /// How the format lays the tree out in files.
    pub layout: Box<dyn FormatWriter>,
    /// The options that shape the output as text, to tell whether two processes agree on them.
    pub options: String,
    destination: Destination,
    /// The files to copy from the source, by their paths in the output.
    copies: BTreeMap<String, Blob>,
}

impl Writer {
    /// Prepares to write `tree`. The options and the name `location` choose the format.
    pub fn new(tree: &Tree, location: &str, options: &WriteOptions) -> Result<Writer> {
        let (format, is_folder) = choose_format(location, options)?;
        if matches!(format, Format::Msgpack | Format::Equinox) {
            check_settings_lie_beside(location, tree.leaves().iter().map(Leaf::name), options)?;
        }
        let layout = registry::writer(format, is_folder).expect("it was chosen so")(tree, options)?;
        let destination = Destination::new(location, is_folder, options)?;
        Ok(Writer::of(layout, destination, options))
    }

    /// Prepares to write `items` as one step of the run in `root`, laid out as its steps are.
    pub fn of_step(
        root: &str,
        step: u64,
        items: &[(&str, &Tree)],
        options: &WriteOptions,
    ) -> Result<Writer> {
        if choose_format(root, options)?.0 != Format::Orbax || root.is_empty() {
            return Err(
                Error::invalid("a step goes in a folder of Orbax checkpoints").in_file(root)
            );
        }
        let run = RunFolder::open(root)?;
        let layout = run.layout_for(step)?;
        let options = &mut options.clone();
        let trees = layout.fit(items, options).map_err(|error| error.in_file(root))?;
        let items: Vec<_> = trees.iter().map(|(name, tree)| (name.as_str(), tree)).collect();
        let location = format!("{}/{}", root.trim_end_matches('/'), run.name_for(step));
        let writer: Box<dyn FormatWriter> = match (layout.form, &items[..]) {
            (Form::Tree, [(_, tree)]) => Box::new(Orbax::tree(tree, options)?),
            (Form::Msgpack, [(_, tree)]) => {
                choose_format(&location, &options.clone().format(Format::Msgpack))?;
                check_settings_lie_beside(
                    &location,
                    tree.leaves().iter().map(Leaf::name),
                    options,
                )?;
                Box::new(msgpack::writer(tree, options)?)
            }
            _ => Box::new(Orbax::step(&items, options)?),
        };
        let destination = Destination::new(&location, !layout.is_file(), options)?;
        Ok(Writer::of(writer, destination, options))
    }

    fn of(
        layout: Box<dyn FormatWriter>,
        destination: Destination,
        options: &WriteOptions,
    ) -> Writer {
        let copies = options.carried.files.clone();
        Writer {
            layout,
            options: Fingerprint::default().add(options).finish(),
            destination,
            copies,
        }
    }

    /// The file or folder that will be written.
    pub fn destination(&self) -> &str {
        &self.destination.name
    }

    /// Lets [`Writer::write`] carry on from an earlier run with the same plan.
    pub fn resume(&mut self, resume: Option<Resume>) {
        self.destination.resume = resume;
    }

    /// Fails if the destination is taken, or overlaps one of `sources`.
    pub fn check(&self, sources: &[&Origin]) -> Result<()> {
        self.destination.check(sources)
    }

    /// Does all of the job in this process.
    pub fn write(&self, reader: &Reader) -> Result<()> {
        let stage = self.destination.stage(self.layout.marker(), true)?;
        let written =
            self.write_parts(0..self.layout.parts(u64::MAX), u64::MAX, stage.output(), reader);
        match written.and_then(|()| self.last_files(stage.output(), u64::MAX)) {
            Ok(files) => self.destination.commit(stage, files),
            Err(error) => Err(stage.abandon(error)),
        }
    }

    /// Starts the output for workers to write. It stays hidden until [`Writer::commit`].
    pub fn begin(&self) -> Result<Stage> {
        self.destination.stage(self.layout.marker(), false)
    }

    /// Writes the data of `parts`, which any process that sees `output` may do.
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

    /// Adds the metadata, once all parts are written, and publishes the output.
    pub fn commit(&self, stage: Stage, part_bytes: u64) -> Result<()> {
        let files = self.last_files(stage.output(), part_bytes)?;
        self.destination.commit(stage, files)
    }

    fn last_files(&self, output: &Output, part_bytes: u64) -> Result<Files> {
        let waiting = self.copies.iter().filter(|_| output.tag().is_some());
        let waiting = waiting.map(|(name, blob)| Ok((name.clone(), blob.read()?)));
        let mut files = waiting.collect::<Result<Files>>()?;
        files.extend(self.layout.finish(part_bytes, output)?);
        Ok(files)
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
