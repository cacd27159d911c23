//! A whole conversion: open, salvage, apply rules, check, write.

use std::{collections::HashSet, sync::Arc, sync::atomic::Ordering::Relaxed};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::WriteOptions;
use super::output::{Address, Output, Stage};
use super::writer::{Writer, choose_format, named_format};
use crate::error::some_of;
use crate::rules::{LeftOut, Reshaped, Rules, check_like};
use crate::{
    Checkpoint, Error, Format, Key, Leaf, OpenOptions, Reader, Result, SETTINGS_FILE, salvage,
};

/// What to convert, and how. By default: all of the latest step, unchanged.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ConvertOptions {
    /// Which part of the source. With [`OpenOptions::salvage`], damaged leaves are left out.
    pub open: OpenOptions,
    /// What to do to the leaves.
    pub rules: Rules,
    /// The location of a checkpoint whose names and shapes the result must have.
    pub like: Option<String>,
    /// Takes the destination for a `CheckpointManager`'s folder, and writes this step of it.
    pub as_step: Option<u64>,
    /// How to write.
    pub write: WriteOptions,
}

/// A conversion that has been planned and checked. Nothing is written until it is run.
///
/// ```
/// use splashdown_checkpoint::write::{Conversion, ConvertOptions};
/// use splashdown_checkpoint::{DType, Reader, rules::Rules};
///
/// # let source = concat!(env!("CARGO_MANIFEST_DIR"), "/../../fixtures/orbax/tiny");
/// # let folder = tempfile::tempdir()?;
/// # let destination = &format!("{}/model.safetensors", folder.path().display());
/// let mut options = ConvertOptions::default();
/// options.rules = Rules::new().cast(DType::BF16)?;
/// let conversion = Conversion::plan(source, destination, &options, &Reader::new())?;
/// conversion.run(&Reader::new())?;
/// assert!(conversion.result().overflows().is_empty());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Conversion {
    result: Reshaped,
    damage: Vec<Error>,
    warnings: Vec<String>,
    writer: Arc<Writer>,
}

impl Conversion {
    /// Plans the conversion, and fails if anything speaks against it. Only salvaging reads data,
    /// through `reader`, to tell which leaves are sound.
    pub fn plan(
        source: &str,
        destination: &str,
        options: &ConvertOptions,
        reader: &Reader,
    ) -> Result<Conversion> {
        let (conversion, source) = Conversion::unchecked(source, destination, options, reader)?;
        if let Some(target) = &options.like {
            check_like(&conversion.result.checkpoint, &Checkpoint::open(target)?)?;
        }
        conversion.writer.check(&[&source])?;
        Ok(conversion)
    }

    /// The plan, and the source. The destination is not looked at.
    fn unchecked(
        location: &str,
        destination: &str,
        options: &ConvertOptions,
        reader: &Reader,
    ) -> Result<(Conversion, Checkpoint)> {
        let source = Checkpoint::open_with(location, &options.open)?;
        let mut left_out = unselected(location, &options.open, &source)?;
        let (mut sound, mut damage) = (source.clone(), Vec::new());
        if options.open.salvage {
            let salvaged = salvage(&source, reader)?;
            if let Some(first) =
                salvaged.left.first().filter(|_| salvaged.sound.leaves().is_empty())
            {
                return Err(first.clone().hint("no leaf is sound, so nothing can be salvaged"));
            }
            let lost = salvaged.left.iter().filter_map(Error::leaf);
            left_out
                .extend(lost.map(|name| LeftOut { name: name.into(), reason: "damaged".into() }));
            (sound, damage) = (salvaged.sound, [salvaged.problems, salvaged.left].concat());
        }
        sound.check()?;
        let mut result = options.rules.apply(&sound)?;
        result.left_out.splice(0..0, left_out);
        if result.checkpoint.leaves().is_empty() && !result.left_out.is_empty() {
            return Err(Error::invalid("every leaf is left out, so there is nothing to write"));
        }

        let write = write_options(&result, destination, options)?;
        let writer = match options.as_step {
            None => Writer::new(&result.checkpoint, destination, &write)?,
            Some(step) => {
                let items = items(&result.checkpoint, &options.open)?;
                let items: Vec<_> =
                    items.iter().map(|(name, tree)| (name.as_str(), tree)).collect();
                Writer::of_step(destination, step, &items, &write)?
            }
        };
        let mut warnings = [source.info().warnings.clone(), writer.layout.warnings()].concat();
        if !source.info().other_items.is_empty() && options.open.item.is_none() {
            let items = some_of(&source.info().other_items);
            warnings.push(format!("these items hold no tree, and are not converted: {items}"));
        }
        Ok((Conversion { result, damage, warnings, writer: Arc::new(writer) }, source))
    }

    /// What will be written, and where it comes from. Every leaf of the source is in a
    /// [`History`](crate::rules::History) or among those left out.
    pub fn result(&self) -> &Reshaped {
        &self.result
    }

    /// What salvaging found: the damage to the whole, then an error that names each lost leaf.
    pub fn damage(&self) -> &[Error] {
        &self.damage
    }

    /// What the user should know about the source or the output.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Writes the destination.
    pub fn run(&self, reader: &Reader) -> Result<()> {
        self.writer.write(reader)
    }

    /// Starts to write the destination in parts, for workers to do with [`Conversion::run_part`].
    ///
    /// A part is one safetensors file, or one `ocdbt.process_N` with about `part_bytes` of the
    /// data, which may be a piece of one leaf.
    pub fn share(&self, part_bytes: u64) -> Result<Job> {
        let stage = self.writer.begin()?;
        let ticket = Ticket {
            plan: self.fingerprint(part_bytes),
            step: self.result.checkpoint.info().step,
            part_bytes,
            output: stage.output().address.clone(),
        };
        let parts = self.writer.layout.parts(part_bytes);
        Ok(Job { ticket, parts, stage, writer: self.writer.clone(), result: self.result.clone() })
    }

    /// Writes one part of a [`Job`], in any process that sees the same storage, and returns its
    /// receipt. The first three arguments are those of [`Conversion::plan`]. A part may be tried
    /// again, even while an earlier try is still running.
    pub fn run_part(
        source: &str,
        destination: &str,
        options: &ConvertOptions,
        ticket: &str,
        part: usize,
        reader: &Reader,
    ) -> Result<String> {
        let ticket: Ticket = serde_json::from_str(ticket)
            .map_err(|_| Error::invalid("the ticket is not a job's"))?;
        // A run that is still training may have a later step by now.
        let options =
            ConvertOptions { open: options.open.clone().step(ticket.step), ..options.clone() };
        let (this, _) = Conversion::unchecked(source, destination, &options, reader)?;
        if this.fingerprint(ticket.part_bytes) != ticket.plan {
            let cause =
                "this worker's plan is not the job's: its source, options or release differ";
            return Err(Error::invalid(cause));
        }
        if part >= this.writer.layout.parts(ticket.part_bytes) {
            return Err(Error::invalid(format!("the job has no part {part}")));
        }
        let output = Output::at(ticket.output.clone())?;
        this.writer.write_parts(part..part + 1, ticket.part_bytes, &output, reader)?;
        let counts = this.result.counters.iter().map(|(_, count)| count.load(Relaxed)).enumerate();
        let overflows = counts.filter(|(_, count)| *count > 0).collect();
        serde_json::to_string(&Receipt { ticket, part, overflows }).map_err(Error::invalid)
    }

    fn fingerprint(&self, part_bytes: u64) -> String {
        let (checkpoint, layout) = (&self.result.checkpoint, &self.writer.layout);
        let whole =
            (env!("CARGO_PKG_VERSION"), checkpoint.info().committed_ns, layout.parts(part_bytes));
        let mut digest = Sha256::new_with_prefix(format!("{whole:?}{}", self.writer.options));
        for leaf in checkpoint.leaves() {
            digest.update(format!("{leaf:?}{:?}", self.result.history(leaf.name())));
        }
        format!("{:x}", digest.finalize())
    }
}

/// A conversion whose parts are with workers. Dropping it removes what they have written.
pub struct Job {
    ticket: Ticket,
    parts: usize,
    stage: Stage,
    writer: Arc<Writer>,
    result: Reshaped,
}

#[derive(PartialEq, Serialize, Deserialize)]
struct Ticket {
    plan: String,
    step: Option<u64>,
    part_bytes: u64,
    output: Address,
}

#[derive(Serialize, Deserialize)]
struct Receipt {
    ticket: Ticket,
    part: usize,
    /// The counters that are not zero, by position.
    overflows: Vec<(usize, u64)>,
}

impl Job {
    /// How many parts there are.
    pub fn parts(&self) -> usize {
        self.parts
    }

    /// A short text that tells a worker which job this is. It holds no secret.
    pub fn ticket(&self) -> String {
        serde_json::to_string(&self.ticket).expect("a ticket is plain data")
    }

    /// Publishes the destination, given a receipt for every part. The workers' overflows then show
    /// in [`Conversion::result`].
    pub fn commit(self, receipts: &[String]) -> Result<()> {
        let mut done = HashSet::new();
        for receipt in receipts {
            let receipt = serde_json::from_str::<Receipt>(receipt).ok();
            let receipt = receipt.filter(|receipt| receipt.ticket == self.ticket);
            let receipt = receipt.ok_or_else(|| Error::invalid("a receipt is not for this job"))?;
            if done.insert(receipt.part) {
                let counter = |index: usize| self.result.counters.get(index);
                for (index, count) in receipt.overflows {
                    counter(index).map(|(_, counter)| counter.fetch_add(count, Relaxed));
                }
            }
        }
        if let Some(part) = (0..self.parts).find(|part| !done.contains(part)) {
            return Err(Error::invalid(format!(
                "part {part} has no receipt, so nothing was written"
            )));
        }
        self.writer.commit(self.stage, self.ticket.part_bytes)
    }
}

/// The leaves that the globs of `options` keep out of `selected`.
fn unselected(
    location: &str,
    options: &OpenOptions,
    selected: &Checkpoint,
) -> Result<Vec<LeftOut>> {
    let Some(options) = options.without_globs() else { return Ok(Vec::new()) };
    let all = Checkpoint::open_with(location, &options.step(selected.info().step))?;
    let others = all.leaves().iter().filter(|leaf| selected.get(leaf.name()).is_none());
    Ok(others
        .map(|leaf| LeftOut { name: leaf.name().into(), reason: "not selected".into() })
        .collect())
}

/// The user's options, with what a preset adds and the files that go along with a model.
fn write_options(
    result: &Reshaped,
    destination: &str,
    options: &ConvertOptions,
) -> Result<WriteOptions> {
    let mut write = WriteOptions { stem: result.stem, ..options.write.clone() };
    let is_single_file = || named_format(destination).is_some();
    if result.stem.is_some() && write.format.is_none() && !is_single_file() {
        write.format = Some(Format::Safetensors);
    }
    let mut files = result.files.clone();
    // A model's configuration holds only while its leaves keep their names and shapes.
    let config = (choose_format(destination, &write)?.1 && options.rules.only_cast())
        .then_some("config.json");
    for name in config.into_iter().chain([SETTINGS_FILE]) {
        if let Some(bytes) = result.checkpoint.read_beside(name)? {
            let text = String::from_utf8(bytes)
                .map_err(|_| Error::invalid("it is not UTF-8").in_file(name))?;
            files.entry(name.into()).or_insert(text);
        }
    }
    files.append(&mut write.files);
    Ok(WriteOptions { files, ..write })
}

/// The result as the items of a step: those of the source if it still has them, or else one.
fn items(result: &Checkpoint, options: &OpenOptions) -> Result<Vec<(String, Checkpoint)>> {
    let known = &result.info().items;
    let item_of = |leaf: &Leaf| match leaf.path() {
        [Key::Name(item), _, ..] if known.len() > 1 && options.item.is_none() => {
            known.iter().find(|known| *known == item)
        }
        _ => None,
    };
    if result.leaves().is_empty() || result.leaves().iter().any(|leaf| item_of(leaf).is_none()) {
        let only = options.item.as_ref().or(known.first().filter(|_| known.len() == 1));
        return Ok(vec![(only.map_or("default", String::as_str).to_owned(), result.clone())]);
    }
    let item = |leaves: &[Leaf]| {
        let inner = leaves.iter().map(|leaf| leaf.clone().with_path(leaf.path()[1..].to_vec()));
        Ok((leaves[0].path()[0].to_string(), result.with_leaves(inner.collect())?))
    };
    result.leaves().chunk_by(|a, b| a.path()[0] == b.path()[0]).map(item).collect()
}
