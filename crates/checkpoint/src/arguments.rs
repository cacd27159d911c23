//! The options that the command and Python share, as plain values. Both must fill in every field,
//! so neither can lack an option, and only this file interprets the values.

use crate::rules::Rules;
use crate::write::{Compression, Cut, WriteOptions};
use crate::{Checkpoint, DType, Format, OpenOptions, Result};

/// Which part of a checkpoint to open.
#[derive(Clone)]
pub struct SelectionArgs {
    pub step: Option<u64>,
    pub item: Option<String>,
    pub include: Vec<String>,
    pub exclude: Vec<String>,
    pub void_dtype: Option<DType>,
}

impl SelectionArgs {
    pub fn options(&self) -> OpenOptions {
        let options = OpenOptions::new().step(self.step).void_dtype(self.void_dtype);
        let options = self.item.iter().fold(options, OpenOptions::item);
        let options = self.include.iter().fold(options, OpenOptions::include);
        self.exclude.iter().fold(options, OpenOptions::exclude)
    }
}

/// The arguments that make up [`Rules`]. The first five fields apply in their order.
pub struct RuleArgs {
    /// The location of each file of rules, and its content if it has been read.
    pub files: Vec<(String, Option<Vec<u8>>)>,
    pub rule: Vec<String>,
    pub preset: Option<String>,
    pub rename: Vec<(String, String)>,
    pub dtype: Option<DType>,
    pub normalize: Option<String>,
    pub model: Option<String>,
    pub config: Option<String>,
    pub family: Option<String>,
    pub scan: bool,
    pub scan_axis: Option<usize>,
    pub normalized_logits: Option<bool>,
    pub lora: Option<String>,
    pub lora_scale: Option<f64>,
}

impl RuleArgs {
    pub fn rules(&self) -> Result<Rules> {
        let mut rules = Rules::new()
            .normalize(self.normalize.clone())
            .model(self.model.clone())
            .config(self.config.clone())
            .family(self.family.clone())
            .scan(self.scan)
            .scan_axis(self.scan_axis)?
            .normalized_logits(self.normalized_logits)
            .lora_scale(self.lora_scale)?;
        if let Some(adapter) = &self.lora {
            rules = rules.lora(&Checkpoint::open(adapter)?)?;
        }
        for (location, content) in &self.files {
            rules = match content {
                Some(toml) => rules.toml(toml, location)?,
                None => rules.file(location)?,
            };
        }
        rules = self.rule.iter().try_fold(rules, |rules, fields| rules.rule(fields))?;
        rules = self.preset.iter().try_fold(rules, |rules, name| rules.preset(name))?;
        rules = self.rename.iter().try_fold(rules, |rules, (from, to)| rules.rename(from, to))?;
        self.dtype.into_iter().try_fold(rules, Rules::cast)
    }
}

/// How to write a checkpoint.
pub struct WriteArgs {
    pub to: Option<Format>,
    pub force: bool,
    pub max_shard_size: Option<u64>,
    pub zarr: Option<u8>,
    pub ocdbt: bool,
    pub chunk_size: Option<u64>,
    pub compress: Option<Compression>,
    pub chunk_axis: Vec<Cut>,
}

impl WriteArgs {
    pub fn options(self) -> WriteOptions {
        let options = WriteOptions::new()
            .format(self.to)
            .replace(self.force)
            .max_shard_bytes(self.max_shard_size)
            .zarr(self.zarr)
            .ocdbt(self.ocdbt)
            .compression(self.compress)
            .chunk_bytes(self.chunk_size);
        self.chunk_axis.into_iter().fold(options, WriteOptions::cut)
    }
}
