//! The flags that rename, cast and reshape leaves.

use clap::builder::PossibleValuesParser;
use splashdown_array::parse::parse_dtype;
use splashdown_checkpoint::rules::{Reshaped, Rules};
use splashdown_checkpoint::{DType, Result};

use crate::ui::{terminal, units};

#[derive(clap::Args)]
#[command(next_help_heading = "Rules, applied in this order")]
pub struct RuleFlags {
    /// A TOML file of rules
    #[arg(long, value_name = "FILE")]
    rules: Vec<String>,
    /// One rule as its TOML fields, such as 'match = "kernel$", transpose = [1, 0]'
    #[arg(long, value_name = "FIELDS")]
    rule: Vec<String>,
    /// torch: PyTorch's names and layouts; diffusers: a VAE's folder; flax-vae: the way back;
    /// gemma: a folder for transformers
    #[arg(long, value_name = "NAME", value_parser = PossibleValuesParser::new(Rules::PRESETS))]
    #[arg(hide_possible_values = true)]
    preset: Option<String>,
    /// Replace matches in the leaves' names; $1 is the first group
    #[arg(long, value_name = "REGEX=TEXT", value_parser = rename, allow_hyphen_values = true)]
    rename: Vec<(String, String)>,
    /// Cast floating-point arrays, such as to bfloat16
    #[arg(long, value_name = "TYPE", value_parser = parse_dtype)]
    dtype: Option<DType>,
}

fn rename(text: &str) -> Result<(String, String), &'static str> {
    let (regex, text) = text.split_once('=').ok_or("write it as REGEX=TEXT")?;
    Ok((regex.into(), text.into()))
}

impl RuleFlags {
    pub fn rules(&self) -> Result<Rules> {
        let rules = self.rules.iter().try_fold(Rules::new(), |rules, file| rules.file(file))?;
        let mut rules = self.rule.iter().try_fold(rules, |rules, fields| rules.rule(fields))?;
        if let Some(name) = &self.preset {
            rules = rules.preset(name)?;
        }
        let rules =
            self.rename.iter().try_fold(rules, |rules, (from, to)| rules.rename(from, to))?;
        match self.dtype {
            Some(dtype) => rules.cast(dtype),
            None => Ok(rules),
        }
    }
}

/// Says what the rules assumed.
pub fn print_notes(result: &Reshaped) {
    result.notes.iter().for_each(|note| terminal::note(format_args!("note: {note}")));
}

/// Says which leaves overflowed, once they have been read.
pub fn print_overflows(result: &Reshaped) {
    for (name, count) in result.overflows() {
        let values = units::plural(count as usize, "value", "values");
        terminal::warn(format_args!("leaf `{name}`: {values} overflowed"));
    }
}
