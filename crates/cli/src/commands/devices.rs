//! `devices`: the GPUs that `--device gpu` can use.

use anyhow::Result;
use serde_json::json;
use splashdown_models::{Adapter, adapters};

use super::Outcome;
use crate::ui::{
    json,
    table::{Align, Table},
    terminal, units,
};

/// List the GPUs that `--device gpu` can use
#[derive(clap::Args)]
#[command(
    after_help = "The one marked * is used. Choose another by its number or part of its name.\n\n\
                        Examples:\n  splashdown devices\n  \
                        SPLASHDOWN_GPU=1 splashdown decode vae latent.npy -o out.png --device gpu"
)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result<Outcome> {
    let preferred = Adapter::preferred()?;
    if args.json {
        let describe = |adapter: &Adapter| {
            json!({
                "name": adapter.name,
                "kind": adapter.kind.to_string(),
                "api": adapter.api,
                "driver": adapter.driver,
                "binding_limit": adapter.binding_limit,
                "f16": adapter.half_precision,
                "subgroups": adapter.subgroups,
                "cooperative_matrices": adapter.cooperative_matrices,
                "chosen": *adapter == preferred,
            })
        };
        json::print(&json!({ "devices": adapters().iter().map(describe).collect::<Vec<_>>() }))?;
        return Ok(Outcome::Done);
    }
    let headings = ["", "name", "kind", "api", "binds", "f16", "subgroups", "matrices", "driver"];
    let mut table = Table::new(headings.map(|heading| (heading, Align::Left)));
    let has = |feature| if feature { "yes" } else { "no" }.to_owned();
    for (index, adapter) in adapters().iter().enumerate() {
        table.push([
            format!("{index}{}", if *adapter == preferred { "*" } else { "" }),
            adapter.name.clone(),
            adapter.kind.to_string(),
            adapter.api.to_owned(),
            units::bytes(adapter.binding_limit),
            has(adapter.half_precision),
            has(adapter.subgroups),
            has(adapter.cooperative_matrices),
            adapter.driver.clone(),
        ]);
    }
    terminal::print(|out| table.print(out))?;
    Ok(Outcome::Done)
}
