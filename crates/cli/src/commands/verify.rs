//! `verify`: read everything, and say what is wrong and what cannot be known.

use std::{
    collections::BTreeMap,
    io::{self, Write},
    path::PathBuf,
};

use anyhow::{Result, anyhow};
use serde_json::json;
use splashdown_checkpoint::{
    Checkpoint, Depth, DigestRecord, Error, ErrorKind, Leaf, Report, Verdict, verify,
};

use super::Outcome;
use super::flags::selection::{self, Selection};
use crate::ui::terminal::{self, BAD, CAUTION, GOOD, Safe, Styled};
use crate::ui::units::{self, Totals};
use crate::ui::{json, output, progress};

/// Read everything, and say what is damaged and why
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  splashdown verify run/checkpoints --record digests.json\n  \
                        splashdown verify gs://bucket/copy --against digests.json")]
pub struct Args {
    /// The checkpoint: a folder, a file or a URL
    path: String,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Check only the structure and the files' sizes; decode nothing
    #[arg(long, conflicts_with_all = ["record", "against"])]
    quick: bool,
    /// If all is sound, write each leaf's SHA-256 to this file
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,
    /// Replace that file if it exists
    #[arg(long, requires = "record")]
    force: bool,
    /// Also check each leaf against the digests recorded in this file
    #[arg(long, value_name = "FILE")]
    against: Option<PathBuf>,
    #[command(flatten)]
    selection: Selection,
}

/// Something that is wrong, and the leaf that it hits, if it is one.
struct Damage {
    leaf: Option<String>,
    file: Option<String>,
    cause: String,
}

impl From<&Error> for Damage {
    fn from(error: &Error) -> Damage {
        let (leaf, file) = (error.leaf().map(str::to_owned), error.file().map(str::to_owned));
        Damage { leaf, file, cause: error.cause().to_owned() }
    }
}

struct Findings<'a> {
    args: &'a Args,
    checkpoint: Checkpoint,
    report: Report,
    damage: Vec<Damage>,
    /// What may be sound, and could not be read.
    unsupported: Vec<Error>,
}

pub fn run(args: &Args) -> Result<Outcome> {
    let recorded = args.against.as_deref().map(DigestRecord::read).transpose()?;
    let mut findings = look(args)?;
    if let Some(recorded) = recorded {
        let whole = args.selection.include.is_empty() && args.selection.exclude.is_empty();
        let mismatches = recorded.mismatches(&findings.checkpoint, &findings.report, whole);
        findings.damage.extend(mismatches.iter().map(Damage::from));
    }
    if let Some(file) = args.record.as_ref().filter(|_| findings.is_ok()) {
        DigestRecord::new(&findings.checkpoint, &findings.report).write(file)?;
    }
    if args.json {
        json::print(&findings.as_json())?;
    } else {
        terminal::print(|out| findings.print(out))?;
    }
    if !findings.damage.is_empty() {
        return Ok(Outcome::Findings);
    }
    match findings.unsupported.into_iter().next() {
        Some(first) => {
            Err(anyhow!(first).context("no damage was found, but not all could be read"))
        }
        None => Ok(Outcome::Done),
    }
}

fn look(args: &Args) -> Result<Findings<'_>> {
    // The checkpoint is opened as `--salvage` would open it, so that even a badly damaged one opens
    // and the report shows which leaves could be saved.
    let checkpoint = match selection::open(&args.path, &args.selection.options().salvage(true)) {
        Err(error) if error.kind() == ErrorKind::Damaged => {
            let (checkpoint, damage) = (Checkpoint::from_leaves(vec![])?, vec![(&error).into()]);
            return Ok(Findings {
                args,
                checkpoint,
                report: Report::default(),
                damage,
                unsupported: Vec::new(),
            });
        }
        opened => opened?,
    };
    if let Some(file) = &args.record {
        output::check_free(file, &checkpoint, args.force)?;
    }
    let depth = match (args.quick, args.record.is_some() || args.against.is_some()) {
        (true, _) => Depth::Quick,
        (_, true) => Depth::Digests,
        _ => Depth::Full,
    };
    let report = progress::reading("verifying", checkpoint.leaves(), |reader| {
        verify(&checkpoint, depth, reader)
    })?;
    let faults = report.verdicts.iter().flat_map(|verdict| &verdict.faults);
    let (unsupported, damage): (Vec<_>, Vec<_>) = report
        .problems
        .iter()
        .chain(faults)
        .cloned()
        .partition(|e| e.kind() == ErrorKind::Unsupported);
    let damage = damage.iter().map(Damage::from).collect();
    Ok(Findings { args, checkpoint, report, damage, unsupported })
}

impl Findings<'_> {
    fn is_ok(&self) -> bool {
        self.damage.is_empty() && self.unsupported.is_empty()
    }

    fn leaves(&self) -> impl Iterator<Item = (&Leaf, &Verdict)> {
        self.checkpoint.leaves().iter().zip(&self.report.verdicts)
    }

    /// The sound leaves for which `holds` is true.
    fn sound(&self, holds: fn(&Verdict) -> bool) -> impl Iterator<Item = (&Leaf, &Verdict)> {
        self.leaves().filter(move |(_, verdict)| verdict.faults.is_empty() && holds(verdict))
    }

    fn not_finite(&self) -> impl Iterator<Item = (&Leaf, &Verdict)> {
        self.sound(|verdict| verdict.nan + verdict.infinite > 0)
    }

    /// The leaves in which a change could have gone unnoticed, for want of a checksum or a digest.
    fn in_doubt(&self, holds: fn(&Verdict) -> bool) -> impl Iterator<Item = &str> {
        let leaves = self.sound(holds).map(|(leaf, _)| leaf.name());
        leaves.filter(|_| self.args.against.is_none())
    }

    fn as_json(&self) -> serde_json::Value {
        let (bad, problems): (Vec<_>, Vec<_>) = self.damage.iter().partition(|d| d.leaf.is_some());
        let bad = bad.iter().map(|d| json!({"name": d.leaf, "cause": d.cause, "file": d.file}));
        let problems = problems.iter().map(|d| json!({"cause": d.cause, "file": d.file}));
        let not_finite = self.not_finite().map(|(leaf, verdict)| {
            json!({"name": leaf.name(), "nan": verdict.nan, "inf": verdict.infinite})
        });
        let unsupported =
            |e: &Error| json!({"name": e.leaf(), "cause": e.cause(), "file": e.file()});
        json!({
            "ok": self.is_ok(),
            "unsupported": self.unsupported.iter().map(unsupported).collect::<Vec<_>>(),
            "bad": bad.collect::<Vec<_>>(),
            "problems": problems.collect::<Vec<_>>(),
            "not_finite": not_finite.collect::<Vec<_>>(),
            "unchecked": self.in_doubt(|verdict| verdict.unchecked).collect::<Vec<_>>(),
            "omitted_chunks": self.in_doubt(|verdict| verdict.omitted_chunks > 0).collect::<Vec<_>>(),
            "decoded": !self.args.quick,
            "leaves": self.report.verdicts.len(),
            "step": self.checkpoint.info().step,
        })
    }

    fn print(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut causes: BTreeMap<_, Vec<&str>> = BTreeMap::new();
        for Damage { leaf, file, cause } in &self.damage {
            causes.entry((file, cause)).or_default().extend(leaf.as_deref());
        }
        for ((file, cause), leaves) in causes {
            let file = file.as_ref().map(|file| format!("{file}: ")).unwrap_or_default();
            writeln!(out, "{}{}", Styled(BAD, Safe(file)), Safe(cause))?;
            leaves.iter().try_for_each(|leaf| writeln!(out, "    {}", Safe(leaf)))?;
        }
        for error in &self.unsupported {
            writeln!(out, "{} {}", Styled(CAUTION, "not supported:"), Safe(error))?;
        }
        out.flush()?;
        for (leaf, Verdict { nan, infinite, .. }) in self.not_finite() {
            terminal::warn(format_args!(
                "{} holds {nan} NaN and {infinite} Inf",
                Safe(leaf.name())
            ));
        }
        self.print_verdict(out)?;
        self.print_doubts(out)
    }

    fn print_verdict(&self, out: &mut dyn Write) -> io::Result<()> {
        let step = self.checkpoint.info().step.map(|step| format!("step {step}: "));
        let (step, all) = (step.unwrap_or_default(), self.checkpoint.leaves());
        if self.damage.is_empty() && !self.is_ok() {
            return Ok(());
        }
        if self.damage.is_empty() {
            let how = match (self.args.quick, &self.args.against) {
                (true, _) => "; nothing was decoded",
                (_, Some(_)) => "; all match their digests",
                _ => "",
            };
            return writeln!(out, "{} {step}{}{how}", Styled(GOOD, "ok:"), Totals::of(all));
        }
        let hit: std::collections::HashSet<_> =
            self.damage.iter().filter_map(|d| d.leaf.as_deref()).collect();
        let spared = all.iter().filter(|leaf| !hit.contains(leaf.name())).count();
        write!(out, "{} {step}", Styled(BAD, "damaged:"))?;
        match all.len() {
            0 => writeln!(out, "the checkpoint does not open"),
            count if spared == count && self.args.against.is_none() => {
                writeln!(out, "`convert --salvage` can recover the {} here", units::leaves(count))
            }
            count if spared > 0 && self.args.against.is_none() => {
                let of = units::leaves(count);
                writeln!(out, "{} of {of} hit; `convert --salvage` saves the rest", count - spared)
            }
            count => writeln!(out, "{} of {} hit", count - spared, units::leaves(count)),
        }
    }

    fn print_doubts(&self, out: &mut dyn Write) -> io::Result<()> {
        let unchecked = self.in_doubt(|verdict| verdict.unchecked).count();
        if unchecked > 0 {
            let leaves = units::leaves(unchecked);
            writeln!(
                out,
                "not checked: the data of {leaves} has no checksum, so a flipped bit may not show"
            )?;
        }
        let omitted = self.in_doubt(|verdict| verdict.omitted_chunks > 0).count();
        if omitted > 0 {
            let leaves = units::leaves(omitted);
            writeln!(
                out,
                "not checked: chunks of {leaves} are not stored and read as the fill value; \
                 this format cannot tell them from lost ones"
            )?;
        }
        match &self.args.record {
            Some(file) if self.is_ok() => {
                writeln!(out, "recorded the digests in {}", Safe(file.display()))
            }
            None if unchecked + omitted > 0 && self.is_ok() => {
                writeln!(
                    out,
                    "to catch later changes, use --record FILE now and --against FILE then"
                )
            }
            _ => Ok(()),
        }
    }
}
