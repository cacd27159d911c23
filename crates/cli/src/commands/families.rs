//! `families`: the language models that the presets know.

use anyhow::Result;
use serde_json::{Map, Value};
use splashdown_checkpoint::rules::{families, family_file};

use super::Outcome;
use crate::ui::table::{Align, Table};
use crate::ui::{json, terminal};

/// List the families of language models that `convert` knows, or print one's file
#[derive(clap::Args)]
#[command(after_help = "Examples:
  splashdown families
  splashdown families qwen3 > mine.toml    # Change it, and give it to `convert --family`.")]
pub struct Args {
    /// The family whose file to print
    name: Option<String>,
    /// Print the list as JSON
    #[arg(long, conflicts_with = "name")]
    json: bool,
}

pub fn run(args: &Args) -> Result<Outcome> {
    if let Some(name) = &args.name {
        let text = family_file(name)?;
        terminal::print(|out| out.write_all(text.as_bytes()))?;
    } else if args.json {
        let models = families().into_iter().map(|(name, models)| (name, models.into()));
        json::print(&Value::Object(Map::from_iter(models)))?;
    } else {
        let mut table = Table::new(["family", "--model"].map(|title| (title, Align::Left)));
        families().into_iter().for_each(|(name, models)| table.push([name, models.join(" ")]));
        terminal::print(|out| table.print(out))?;
    }
    Ok(Outcome::Done)
}
