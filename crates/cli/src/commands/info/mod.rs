//! `info`: the format, the steps, the items, the sharding and the model.

mod model;

use std::collections::BTreeMap;

use anyhow::Result;
use serde_json::{Value, json};
use splashdown_checkpoint::{Checkpoint, DType, Leaf, Sharding};
use unicode_width::UnicodeWidthStr;

use self::model::{Model, describe};
use super::Outcome;
use super::flags::selection::{Selection, warn_of_damage};
use crate::ui::json;
use crate::ui::terminal::{self, BOLD, Safe, Styled};
use crate::ui::units::{self, Totals};

/// Say what a checkpoint is: its format, steps, items, sharding and model
#[derive(clap::Args)]
#[command(after_help = "Example:\n  splashdown info run/checkpoints --step 5000")]
pub struct Args {
    /// The checkpoint: a folder, a file or a URL
    pub(super) path: String,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    selection: Selection,
}

pub fn run(args: &Args) -> Result<Outcome> {
    let checkpoint = args.selection.open(&args.path)?;
    let shardings = checkpoint.shardings().inspect_err(|error| terminal::warn(error));
    let shardings = shardings.unwrap_or_default();
    let model = describe(&checkpoint);
    let extras = extras(&checkpoint).inspect_err(|error| terminal::warn(error)).unwrap_or_default();
    if args.json {
        let mut json = as_json(&checkpoint, &shardings, model);
        json["extras"] = extras;
        json::print(&json)?;
    } else {
        let lines = lines(&checkpoint, &shardings, &extras, model);
        let width =
            lines.iter().map(|(label, _)| Safe(label).to_string().width()).max().unwrap_or(0);
        terminal::print(|out| {
            lines.iter().try_for_each(|(label, text)| {
                let label = Safe(label).to_string();
                let gap = terminal::padding(&label, width);
                writeln!(out, "{}{gap}  {}", Styled(BOLD, label), Safe(text))
            })
        })?;
    }
    warn_of_damage(&checkpoint);
    Ok(Outcome::Done)
}

fn extras(checkpoint: &Checkpoint) -> Result<Value> {
    Ok(serde_json::from_str(&splashdown_base::json::to_strict(checkpoint.extras()?))?)
}

/// A line for each entry of the JSON object `entries`, cut to a length that a terminal shows.
fn entry_lines(entries: &Value, text: impl Fn(&Value) -> String) -> Vec<String> {
    const WIDTH: usize = 100;
    let line = |(key, value): (&String, &Value)| {
        let line = if key.is_empty() { text(value) } else { format!("{key}: {}", text(value)) };
        match line.char_indices().nth(WIDTH) {
            Some((end, _)) => format!("{}…", &line[..end]),
            None => line,
        }
    };
    entries.as_object().into_iter().flatten().map(line).collect()
}

/// The totals of each dtype, the largest first.
fn by_dtype(leaves: &[Leaf]) -> Vec<(DType, Totals)> {
    let mut groups: BTreeMap<DType, Vec<&Leaf>> = BTreeMap::new();
    for (dtype, leaf) in leaves.iter().filter_map(|leaf| Some((leaf.dtype()?, leaf))) {
        groups.entry(dtype).or_default().push(leaf);
    }
    let mut totals: Vec<_> =
        groups.into_iter().map(|(dtype, all)| (dtype, Totals::of(all))).collect();
    totals.sort_by_key(|(_, totals)| std::cmp::Reverse(totals.bytes));
    totals
}

fn as_json(
    checkpoint: &Checkpoint,
    shardings: &[Sharding],
    model: Option<Model>,
) -> serde_json::Value {
    let info = checkpoint.info();
    let totals = Totals::of(checkpoint.leaves());
    let dtypes = by_dtype(checkpoint.leaves()).into_iter().map(|(dtype, totals)| {
        (dtype.name(), json!({"leaves": totals.leaves, "bytes": totals.bytes}))
    });
    let shardings = shardings.iter().map(|Sharding { mesh, placement, arrays, .. }| {
        json!({"mesh": mesh, "placement": placement, "arrays": arrays})
    });
    json!({
        "format": info.format.to_string(),
        "features": info.features,
        "steps": info.steps,
        "step": info.step,
        "unfinished": info.unfinished,
        "items": info.items,
        "other_items": info.other_items,
        "committed_ns": info.committed_ns,
        "data_absent": info.data_absent,
        "leaves": totals.leaves,
        "parameters": totals.parameters,
        "bytes": totals.bytes,
        "dtypes": dtypes.collect::<BTreeMap<_, _>>(),
        "shardings": shardings.collect::<Vec<_>>(),
        "families": checkpoint.families(),
        "model": model.as_ref().map(Model::name),
        "model_details": model.as_ref().map(Model::details),
    })
}

fn lines(
    checkpoint: &Checkpoint,
    shardings: &[Sharding],
    extras: &Value,
    model: Option<Model>,
) -> Vec<(String, String)> {
    let info = checkpoint.info();
    let mut lines = Vec::new();
    let mut add = |label: &str, texts: Vec<String>| {
        let labels = std::iter::once(label.to_owned()).chain(std::iter::repeat(String::new()));
        lines.extend(labels.zip(texts).filter(|(_, text)| !text.is_empty()));
    };
    let format = std::iter::once(info.format.to_string()).chain(info.features.iter().cloned());
    add("format", vec![format.collect::<Vec<_>>().join(", ")]);
    add("steps", vec![some_steps(&info.steps)]);
    add("unfinished", vec![info.unfinished.join(", ")]);
    add("open step", info.step.iter().map(u64::to_string).collect());
    add("items", vec![info.items.join(", ")]);
    add("other items", vec![info.other_items.join(", ")]);
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let class = |handler: &Value| text(handler).rsplit('.').next().unwrap_or_default().to_owned();
    add("handlers", entry_lines(&extras["handlers"], class));
    for (label, field) in [
        ("JSON items", "json_items"),
        ("metadata", "custom_metadata"),
        ("metadata", "tree_metadata"),
        ("metadata", "safetensors_metadata"),
        ("run metadata", "root_metadata"),
        ("metrics", "metrics"),
    ] {
        add(label, entry_lines(&extras[field], Value::to_string));
    }
    let files: Vec<_> = extras["files"].as_array().into_iter().flatten().map(text).collect();
    add("files", vec![files.join(", ")]);
    let absent = if info.data_absent { "; the data is absent" } else { "" };
    add("contents", vec![format!("{}{absent}", Totals::of(checkpoint.leaves()))]);
    let dtype = |(dtype, Totals { leaves, bytes, .. })| {
        format!("{dtype}: {}, {}", units::leaves(leaves), units::bytes(bytes))
    };
    add("dtypes", by_dtype(checkpoint.leaves()).into_iter().map(dtype).collect());
    add("sharding", shardings.iter().map(describe_sharding).collect());
    add("families", vec![checkpoint.families().join(", ")]);
    if let Some(model) = model {
        add("model", vec![model.name().to_owned()]);
        lines.extend(model.lines());
    }
    lines
}

fn some_steps(steps: &[u64]) -> String {
    let list = |steps: &[u64]| steps.iter().map(u64::to_string).collect::<Vec<_>>().join(", ");
    match steps.len() {
        ..=12 => list(steps),
        count => {
            format!("{}, …, {} ({count} in all)", list(&steps[..3]), list(&steps[count - 6..]))
        }
    }
}

fn describe_sharding(Sharding { mesh, placement, arrays, .. }: &Sharding) -> String {
    let arrays = units::plural(*arrays, "array", "arrays");
    if mesh.is_empty() {
        return format!("{arrays} on {placement}");
    }
    let axes: Vec<_> = mesh.iter().map(|(axis, size)| format!("{axis}={size}")).collect();
    let how = if placement == "()" { "replicated".into() } else { format!("cut as {placement}") };
    format!("{arrays} {how} on the mesh {}", axes.join(" × "))
}
