//! `diff`: how two checkpoints differ, in any two formats.

use std::io::{self, Write};

use anyhow::Result;
use serde::Serialize;
use serde_json::Value;
use splashdown_checkpoint::{Change, Diff, Kind, Leaf, Reader, SortBy, Tolerance, diff};

use super::Outcome;
use super::flags::rules::{self, RuleFlags};
use super::flags::selection::Selection;
use crate::ui::table::{Align, Table};
use crate::ui::terminal::{self, BAD, BOLD, GOOD, Safe, Styled};
use crate::ui::{json, units};

/// Compare two checkpoints of any formats, leaf by leaf
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  splashdown diff run/checkpoints model.safetensors --rtol 0.01\n  \
                        splashdown diff run/checkpoints/1000 run/checkpoints/2000 --include params"
)]
pub struct Args {
    /// The first checkpoint, to which any rules apply
    pub(super) a: String,
    /// The second checkpoint
    pub(super) b: String,
    /// Accept an absolute error of up to this
    #[arg(long, value_name = "X", default_value_t = 0.0, value_parser = tolerance)]
    atol: f64,
    /// Accept a further error of up to this share of the second value
    #[arg(long, value_name = "X", default_value_t = 0.0, value_parser = tolerance)]
    rtol: f64,
    /// What puts a changed leaf first: its largest error, its relative L2 distance, or its cosine
    #[arg(long, value_name = "KEY", default_value = "max-abs")]
    sort: SortKey,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    rules: RuleFlags,
    #[command(flatten)]
    selection: Selection,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum SortKey {
    MaxAbs,
    RelL2,
    Cosine,
}

fn tolerance(text: &str) -> Result<f64, &'static str> {
    let number = text.parse().ok().filter(|number: &f64| number.is_finite() && *number >= 0.0);
    number.ok_or("a tolerance is a number of zero or more")
}

pub fn run(args: &Args) -> Result<Outcome> {
    let [a, b] = args.selection.open_pair([&args.a, &args.b])?;
    let reshaped = args.rules.rules()?.apply(&a)?;
    rules::print_notes(&reshaped);
    let a = reshaped.checkpoint.clone();
    let tolerance = Tolerance::new(args.atol, args.rtol);
    let both = [a.leaves(), b.leaves()].concat();
    let mut diff = Reader::reporting("comparing", &both, |reader| diff(&a, &b, tolerance, reader))?;
    diff.sort(match args.sort {
        SortKey::MaxAbs => SortBy::MaxAbsolute,
        SortKey::RelL2 => SortBy::RelativeL2,
        SortKey::Cosine => SortBy::Cosine,
    });
    rules::print_overflows(&reshaped);
    if args.json {
        json::print(&as_json(&diff))?;
    } else {
        terminal::print(|out| print(out, &diff, args))?;
    }
    Ok(if diff.is_same() { Outcome::Done } else { Outcome::Findings })
}

#[derive(Serialize)]
struct DiffJson<'a> {
    changed: Vec<ChangeJson<'a>>,
    identical: usize,
    only_in_a: Vec<&'a str>,
    only_in_b: Vec<&'a str>,
    same: bool,
}

#[derive(Serialize)]
struct ChangeJson<'a> {
    a: SideJson<'a>,
    b: SideJson<'a>,
    beyond_tolerance: Option<u64>,
    cosine: Option<Value>,
    different: Option<u64>,
    max_abs: Option<Value>,
    max_rel: Option<Value>,
    name: &'a str,
    rel_l2: Option<Value>,
    tolerated: bool,
}

#[derive(Serialize)]
struct SideJson<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    container: Option<&'a str>,
    dtype: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none", rename = "impl")]
    generator: Option<&'a str>,
    kind: &'a str,
    shape: Option<&'a [usize]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<&'a str>,
}

impl<'a> SideJson<'a> {
    fn of(leaf: &'a Leaf) -> Self {
        let kind = leaf.kind();
        SideJson {
            container: matches!(kind, Kind::Empty(_)).then(|| kind.detail()),
            dtype: leaf.dtype().map(|dtype| dtype.name()),
            generator: matches!(kind, Kind::PrngKey(_)).then(|| kind.detail()),
            kind: kind.name(),
            shape: leaf.shape(),
            value: matches!(kind, Kind::String(_)).then(|| kind.detail()),
        }
    }
}

impl<'a> ChangeJson<'a> {
    fn of(Change { a, b, errors, distance, tolerated, .. }: &'a Change) -> Self {
        ChangeJson {
            a: SideJson::of(a),
            b: SideJson::of(b),
            beyond_tolerance: errors.map(|errors| errors.beyond_tolerance),
            cosine: distance.map(|distance| json::float(distance.cosine)),
            different: errors.map(|errors| errors.different),
            max_abs: errors.map(|errors| json::float(errors.max_absolute)),
            max_rel: errors.map(|errors| json::float(errors.max_relative)),
            name: a.name(),
            rel_l2: distance.map(|distance| json::float(distance.relative_l2)),
            tolerated: *tolerated,
        }
    }
}

fn as_json(diff: &Diff) -> DiffJson<'_> {
    DiffJson {
        changed: diff.changed.iter().map(ChangeJson::of).collect(),
        identical: diff.identical,
        only_in_a: diff.only_in_a.iter().map(Leaf::name).collect(),
        only_in_b: diff.only_in_b.iter().map(Leaf::name).collect(),
        same: diff.is_same(),
    }
}

fn print(out: &mut dyn Write, diff: &Diff, args: &Args) -> io::Result<()> {
    for (location, leaves) in [(&args.a, &diff.only_in_a), (&args.b, &diff.only_in_b)] {
        let location = splashdown_base::redact::location(location);
        if !leaves.is_empty() {
            writeln!(out, "{}", Styled(BOLD, format_args!("only in {}", Safe(location))))?;
        }
        for leaf in leaves {
            writeln!(out, "    {}  {}", Safe(leaf.name()), units::describe(leaf))?;
        }
    }
    let (left, right) = (Align::Left, Align::Right);
    let mut table = Table::new([
        ("leaf", left),
        ("max abs", right),
        ("max rel", right),
        ("rel L2", right),
        ("cosine", right),
        ("different", right),
        ("", left),
    ]);
    for Change { a, b, errors, distance, tolerated, .. } in &diff.changed {
        let (from, to) = (units::describe(a), units::describe(b));
        let mut notes = Vec::from_iter((from != to).then(|| format!("{from} → {to}")));
        notes.extend(tolerated.then(|| "within tolerance".to_owned()));
        let [absolute, relative, count] = errors.map_or(["-"; 3].map(String::from), |errors| {
            let count = format!("{} of {}", errors.different, a.elements());
            [units::real(errors.max_absolute), units::real(errors.max_relative), count]
        });
        let [l2, cosine] = distance.map_or(["-"; 2].map(String::from), |distance| {
            [units::real(distance.relative_l2), format!("{:.6}", distance.cosine)]
        });
        table.push([a.name().to_owned(), absolute, relative, l2, cosine, count, notes.join(", ")]);
    }
    table.print(out)?;

    let tolerated = diff.changed.iter().filter(|change| change.tolerated).count();
    let counts = [
        (diff.changed.len() - tolerated, "changed"),
        (diff.only_in_a.len() + diff.only_in_b.len(), "on one side only"),
        (tolerated, "within tolerance"),
    ];
    let counts =
        counts.into_iter().filter(|(count, _)| *count > 0).chain([(diff.identical, "identical")]);
    let counts: Vec<_> =
        counts.map(|(count, what)| format!("{} {what}", units::leaves(count))).collect();
    let verdict = if diff.is_same() { Styled(GOOD, "same:") } else { Styled(BAD, "different:") };
    writeln!(out, "{verdict} {}", counts.join(", "))
}
