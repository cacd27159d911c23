//! A whole conversion: open, salvage, apply rules, check, write.

use std::{fmt, sync::Arc};

use splashdown_base::model_files::{ADAPTER_STEM, DIFFUSERS_STEM};
use splashdown_base::options::SALVAGE;
use splashdown_formats::{Optimizers, WriteOptions, Writer, choose_format, named_format};
use splashdown_mapping::StepLayout;

use super::carry;
use super::carry::{Target, has_stem};
use super::like::{check_like, with_containers_of};
use super::order::leaf_order;
use crate::rules::{LeftOut, Reshaped, Rules};
use crate::runs::Sources;
use crate::{Checkpoint, Error, Format, Key, Leaf, OpenOptions, Reader, Result, salvage};

/// What to convert, and how. By default: all of the latest step, unchanged.
#[derive(Clone, Debug, Default)]
pub struct ConvertOptions {
    pub(super) open: OpenOptions,
    pub(super) rules: Rules,
    like: Option<String>,
    into_step: Option<u64>,
    write: WriteOptions,
}

impl ConvertOptions {
    /// Returns the default options, which the type's documentation describes.
    pub fn new() -> Self {
        Self::default()
    }

    /// Which part of the source. With [`OpenOptions::salvage`], damaged leaves are left out.
    pub fn open(self, open: OpenOptions) -> Self {
        Self { open, ..self }
    }

    /// What to do to the leaves.
    pub fn rules(self, rules: Rules) -> Self {
        Self { rules, ..self }
    }

    /// Fails unless the result has the names and shapes of the checkpoint at `location`, and gives
    /// it that checkpoint's lists and empty containers.
    pub fn like(self, location: impl Into<String>) -> Self {
        Self { like: Some(location.into()), ..self }
    }

    /// Takes the destination for a `CheckpointManager`'s folder, and writes this step of it.
    pub fn into_step(self, step: impl Into<Option<u64>>) -> Self {
        Self { into_step: step.into(), ..self }
    }

    /// How to write.
    pub fn write(self, write: WriteOptions) -> Self {
        Self { write, ..self }
    }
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
/// let options = ConvertOptions::new().rules(Rules::new().cast(DType::BF16)?);
/// let conversion = Conversion::plan(source, destination, &options, &Reader::new())?;
/// conversion.run(&Reader::new())?;
/// assert!(conversion.result().overflows().is_empty());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Conversion {
    pub(super) result: Reshaped,
    damage: Vec<Error>,
    pub(super) warnings: Vec<String>,
    pub(super) writer: Arc<Writer>,
    /// The sources, if it converts their average.
    pub(super) averaged: Option<Sources>,
}

impl Conversion {
    /// Plans the conversion, and fails if any check does. Only salvaging reads data, through
    /// `reader`, to tell which leaves are sound.
    pub fn plan(
        source: &str,
        destination: &str,
        options: &ConvertOptions,
        reader: &Reader,
    ) -> Result<Conversion> {
        let (mut conversion, source) = Conversion::unchecked(source, destination, options, reader)?;
        conversion.check(&[source], options)?;
        Ok(conversion)
    }

    /// Fails if the destination is not free to be written.
    pub(super) fn check(&mut self, sources: &[Checkpoint], options: &ConvertOptions) -> Result<()> {
        let inputs: Vec<_> = sources.iter().chain(&options.rules.adapter).collect();
        let resume = self.resume(&inputs, options);
        Arc::get_mut(&mut self.writer).expect("no job has it yet").resume(resume);
        self.writer.check(&inputs.iter().map(|input| input.origin()).collect::<Vec<_>>())
    }

    /// Plans without checking the destination, and also returns the opened source.
    pub(super) fn unchecked(
        location: &str,
        destination: &str,
        options: &ConvertOptions,
        reader: &Reader,
    ) -> Result<(Conversion, Checkpoint)> {
        let source = Checkpoint::open_with(location, &options.open)?;
        let mut left_out = unselected(location, &options.open, &source)?;
        let source = source.with_latent_note()?;
        let (mut sound, mut damage) = (source.clone(), Vec::new());
        if options.open.salvage {
            let salvaged = salvage(&source, reader)?;
            if let Some(first) =
                salvaged.left.first().filter(|_| salvaged.sound.leaves().is_empty())
            {
                return Err(first.clone().hint("no leaf is sound, so nothing can be salvaged"));
            }
            let lost = salvaged.left.iter().filter_map(Error::leaf);
            left_out.extend(lost.map(|name| LeftOut::new(name, "damaged")));
            (sound, damage) = (salvaged.sound, [salvaged.problems, salvaged.left].concat());
        }
        sound.check()?;
        let result = options.rules.apply(&sound)?;
        let conversion = Conversion::of_result(&source, result, left_out, destination, options)?;
        Ok((Conversion { damage, ..conversion }, source))
    }

    /// The plan for writing the `result` that the rules made of `source`.
    pub(super) fn of_result(
        source: &Checkpoint,
        mut result: Reshaped,
        left_out: Vec<LeftOut>,
        destination: &str,
        options: &ConvertOptions,
    ) -> Result<Conversion> {
        result.left_out.splice(0..0, left_out);
        if result.checkpoint.leaves().is_empty() && !result.left_out.is_empty() {
            return Err(Error::invalid("every leaf is left out, so there is nothing to write"));
        }

        if source.info().format == Format::Msgpack {
            let leaves = Optimizers::with_tuples(result.checkpoint.leaves());
            result.checkpoint = result.checkpoint.with_leaves(leaves)?;
        }
        if let Some(target) = &options.like {
            let target = Checkpoint::open(target)?;
            check_like(&result.checkpoint, &target)?;
            result.checkpoint = with_containers_of(&target, &result.checkpoint)?;
        }

        let mut write = write_options(&result, destination, options);
        let (format, _) = choose_format(destination, &write)?;
        if format == Format::Equinox {
            write.leaf_order = leaf_order(source, &result, options.like.as_deref())?;
        }
        let is_orbax = format == Format::Orbax;
        let layout = result.account.step.as_ref().filter(|_| is_orbax);
        let step = options.into_step.or(layout.map(|_| 0));
        let items = match layout {
            Some(layout) => {
                write = chunk_by_layer(write, layout, &result.checkpoint)?;
                Some(vec![Item {
                    name: layout.item.into(),
                    from: None,
                    tree: result.checkpoint.clone(),
                }])
            }
            None => step.map(|_| items(&result.checkpoint, &options.open)).transpose()?,
        };
        let beside = source.origin().damage_beside.iter().find(|(item, _)| item.is_some());
        if let Some((_, error)) = beside.filter(|_| items.is_some() && !options.open.salvage) {
            return Err(error.clone().hint(format!("{SALVAGE} writes the step without this item")));
        }
        let target = Target {
            location: destination,
            items: items.as_ref().map(|items| items.iter().map(Item::names).collect()),
            same_model: options.rules.mapping.only_cast(),
        };
        let not_carried = carry::add(source, &result, &target, &mut write)?;
        let writer = match step.zip(items.as_ref()) {
            None => Writer::new(result.checkpoint.tree(), destination, &write)?,
            Some((step, items)) => {
                let items: Vec<_> =
                    items.iter().map(|item| (&*item.name, item.tree.tree())).collect();
                Writer::of_step(destination, step, &items, &write)?
            }
        };
        let warnings =
            [source.info().warnings.clone(), writer.layout.warnings(), not_carried].concat();
        let writer = Arc::new(writer);
        Ok(Conversion { result, damage: Vec::new(), warnings, writer, averaged: None })
    }

    /// What will be written, and where it comes from. Every leaf of the source is in a
    /// [`History`](crate::rules::History) or among those left out.
    pub fn result(&self) -> &Reshaped {
        &self.result
    }

    /// The file or folder that will be written: the destination, or a step's folder in it.
    pub fn destination(&self) -> &str {
        self.writer.destination()
    }

    /// What salvaging found: the damage to the whole, then an error that names each lost leaf.
    pub fn damage(&self) -> &[Error] {
        &self.damage
    }

    /// What the user should know about the source or the output.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Writes the destination. If the source or the destination is remote, it keeps what an earlier
    /// run of the same conversion has finished.
    pub fn run(&self, reader: &Reader) -> Result<()> {
        self.writer.write(reader)
    }
}

impl fmt::Debug for Conversion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Conversion").field("result", &self.result).finish_non_exhaustive()
    }
}

/// The leaves that the globs of `options` keep out of `selected`.
pub(super) fn unselected(
    location: &str,
    options: &OpenOptions,
    selected: &Checkpoint,
) -> Result<Vec<LeftOut>> {
    let Some(options) = options.without_globs() else { return Ok(Vec::new()) };
    let all = Checkpoint::open_leniently(location, &options.step(selected.info().step));
    let (all, _) = all.or_else(|error| selected.origin().check_is_at_rest().and(Err(error)))?;
    let others = all.leaves().iter().filter(|leaf| selected.get(leaf.name()).is_none());
    Ok(others.map(|leaf| LeftOut::new(leaf.name(), "not selected")).collect())
}

/// The user's options, with the format and the name of the weights that a preset or the source sets.
fn write_options(result: &Reshaped, destination: &str, options: &ConvertOptions) -> WriteOptions {
    let mut write = options.write.clone();
    write.stem = result.account.stem;
    let is_single_file = || named_format(destination).is_some();
    if write.stem.is_some() && write.format.is_none() && !is_single_file() {
        write.format = Some(Format::Safetensors);
    }
    // diffusers and PEFT look for their weights under the name that they had.
    if options.rules.mapping.only_cast() {
        let had = |stem: &&str| has_stem(&result.checkpoint, stem);
        write.stem = [DIFFUSERS_STEM, ADAPTER_STEM].into_iter().find(had).or(write.stem);
    }
    write
}

/// Makes each chunk of a stacked leaf lie within one layer, so that it has a single source.
fn chunk_by_layer(
    write: WriteOptions,
    layout: &StepLayout,
    result: &Checkpoint,
) -> Result<WriteOptions> {
    /// A smaller stack, such as that of a norm, is better left as one chunk.
    const SMALL: u64 = 1 << 20;
    layout.stacked.iter().try_fold(write, |write, (name, axis)| {
        let large = result.get(name).filter(|leaf| leaf.elements() > SMALL);
        Ok(match large.and_then(|leaf| leaf.shape()?.get(*axis)) {
            Some(layers) => write.cut(format!("{name}={axis}:{layers}").parse()?),
            None => write,
        })
    })
}

/// One tree of the step that is written.
struct Item {
    name: String,
    /// The source's item that it comes from, unless several went into it.
    from: Option<String>,
    tree: Checkpoint,
}

impl Item {
    fn names(&self) -> (&str, Option<&str>) {
        (&self.name, self.from.as_deref())
    }
}

/// The result as the items of a step: those of the source if it still has them, or else one.
fn items(result: &Checkpoint, options: &OpenOptions) -> Result<Vec<Item>> {
    let known = &result.info().items;
    let is_prefixed = known.len() + result.origin().lost_items.len() > 1 && options.item.is_none();
    let is_in_item = |leaf: &Leaf| match leaf.path() {
        [Key::Name(item), ..] => is_prefixed && known.contains(item),
        _ => false,
    };
    if result.leaves().is_empty() || !result.leaves().iter().all(is_in_item) {
        let only = options.item.as_ref().or(known.first().filter(|_| known.len() == 1)).cloned();
        let name = only.clone().unwrap_or_else(|| "default".into());
        let from = only.or(known.is_empty().then(String::new));
        return Ok(vec![Item { name, from, tree: result.clone() }]);
    }
    let item = |leaves: &[Leaf]| {
        let inner = leaves.iter().map(|leaf| leaf.clone().with_path(leaf.path()[1..].to_vec()));
        let name = leaves[0].path()[0].to_string();
        Ok(Item { from: Some(name.clone()), name, tree: result.with_leaves(inner.collect())? })
    };
    result.leaves().chunk_by(|a, b| a.path()[0] == b.path()[0]).map(item).collect()
}
