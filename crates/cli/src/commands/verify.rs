//! `verify`: read everything, and say what is wrong and what cannot be known.

use std::{
    collections::{BTreeMap, HashSet},
    io::{self, Write},
    path::PathBuf,
};

use anyhow::{Result, anyhow};
use serde_json::json;
use splashdown_base::some_of;
use splashdown_checkpoint::{
    Checkpoint, Damage, Findings, NotFinite, Reader, Verification, VerifyOptions,
};

use super::Outcome;
use super::flags::selection::Selection;
use crate::ui::json;
use crate::ui::terminal::{self, BAD, CAUTION, GOOD, Safe, Styled};
use crate::ui::units::{self, Totals};

/// Read everything, and say what is damaged and why
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  splashdown verify run/checkpoints --record digests.json\n  \
                        splashdown verify gs://bucket/copy --against digests.json")]
pub struct Args {
    /// The checkpoint: a folder, a file or a URL
    pub(super) path: String,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Check only the structure and the files' sizes; decode nothing
    #[arg(long, conflicts_with_all = ["record", "against"])]
    quick: bool,
    /// If all is sound, write the SHA-256 of each leaf, item and file to this file
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,
    /// Replace that file if it exists
    #[arg(long, requires = "record")]
    force: bool,
    /// Also check against the digests recorded in this file
    #[arg(long, value_name = "FILE")]
    against: Option<PathBuf>,
    #[command(flatten)]
    selection: Selection,
}

pub fn run(args: &Args) -> Result<Outcome> {
    let options = VerifyOptions::new().open(args.selection.options()).quick(args.quick);
    let options = options.against(args.against.clone()).record(args.record.clone());
    let verification = Verification::plan(&args.path, &options.replace(args.force))?;
    let checkpoint = verification.checkpoint();
    checkpoint.info().warnings.iter().for_each(terminal::warn);
    let findings =
        Reader::reporting("verifying", checkpoint.leaves(), |reader| verification.run(reader))?;
    if args.json {
        let mut fields = json!(findings);
        fields["ok"] = findings.is_ok().into();
        fields["decoded"] = (!args.quick).into();
        fields["leaves"] = checkpoint.leaves().len().into();
        fields["step"] = checkpoint.info().step.into();
        json::print(&fields)?;
    } else {
        terminal::print(|out| {
            print_faults(out, &findings)?;
            print_verdict(out, &findings, checkpoint, args)?;
            print_unchecked(out, &findings, args)
        })?;
    }
    if findings.damage().next().is_some() {
        return Ok(Outcome::Findings);
    }
    match findings.unsupported.first() {
        Some(first) => {
            Err(anyhow!("{first}").context("no damage was found, but not all could be read"))
        }
        None => Ok(Outcome::Done),
    }
}

fn print_faults(out: &mut dyn Write, findings: &Findings) -> io::Result<()> {
    let mut causes: BTreeMap<_, Vec<&str>> = BTreeMap::new();
    for Damage { name, file, cause, .. } in findings.damage() {
        causes.entry((file, cause)).or_default().extend(name.as_deref());
    }
    for ((file, cause), leaves) in causes {
        let file = file.as_ref().map(|file| format!("{file}: ")).unwrap_or_default();
        writeln!(out, "{}{}", Styled(BAD, Safe(file)), Safe(cause))?;
        leaves.iter().try_for_each(|leaf| writeln!(out, "    {}", Safe(leaf)))?;
    }
    for unread in &findings.unsupported {
        writeln!(out, "{} {}", Styled(CAUTION, "not supported:"), Safe(unread))?;
    }
    out.flush()?;
    for NotFinite { name, nan, inf, .. } in &findings.not_finite {
        terminal::warn(format_args!("{} holds {nan} NaN and {inf} Inf", Safe(name)));
    }
    Ok(())
}

fn print_verdict(
    out: &mut dyn Write,
    findings: &Findings,
    checkpoint: &Checkpoint,
    args: &Args,
) -> io::Result<()> {
    let step = checkpoint.info().step.map(|step| format!("step {step}: ")).unwrap_or_default();
    let all = checkpoint.leaves();
    if findings.is_ok() {
        let how = match (args.quick, &args.against) {
            (true, _) => "; nothing was decoded",
            (_, Some(_)) => "; all match their digests",
            _ => "",
        };
        return writeln!(out, "{} {step}{}{how}", Styled(GOOD, "ok:"), Totals::of(all));
    }
    if findings.damage().next().is_none() {
        return Ok(());
    }
    let hit: HashSet<_> = findings.bad.iter().filter_map(|damage| damage.name.as_deref()).collect();
    let intact = all.iter().filter(|leaf| !hit.contains(leaf.name())).count();
    write!(out, "{} {step}", Styled(BAD, "damaged:"))?;
    match all.len() {
        0 => writeln!(out, "the checkpoint does not open"),
        count if intact == count && args.against.is_none() => {
            writeln!(out, "`convert --salvage` can recover the {} here", units::leaves(count))
        }
        count if intact > 0 && args.against.is_none() => {
            let of = units::leaves(count);
            writeln!(out, "{} of {of} hit; `convert --salvage` saves the rest", count - intact)
        }
        count => writeln!(out, "{} of {} hit", count - intact, units::leaves(count)),
    }
}

fn print_unchecked(out: &mut dyn Write, findings: &Findings, args: &Args) -> io::Result<()> {
    let count = |names: &[String]| (!names.is_empty()).then(|| units::leaves(names.len()));
    let list = |names: &[String]| (!names.is_empty()).then(|| some_of(names));
    let safeguard = if args.against.is_some() { "recorded digest" } else { "checksum" };
    let caveats = [
        count(&findings.unchecked).map(|leaves| {
            format!("the data of {leaves} has no checksum, so a flipped bit may not show")
        }),
        count(&findings.omitted_chunks).map(|leaves| {
            format!(
                "chunks of {leaves} are not stored and read as the fill value; \
                 this format cannot tell them from lost ones"
            )
        }),
        findings.may_lack_leaves.then(|| {
            "this format does not say how many leaves were saved, so it looks whole if it was cut \
             between two or has lost one"
                .to_owned()
        }),
        list(&findings.unchecked_files)
            .map(|names| format!("beside the leaves, there is no {safeguard} for {names}")),
        list(&findings.absent_files)
            .map(|names| format!("the record also has {names}, which this copy does not hold")),
    ];
    for caveat in caveats.iter().flatten() {
        writeln!(out, "not checked: {}", Safe(caveat))?;
    }
    match &args.record {
        _ if !findings.is_ok() => Ok(()),
        Some(file) => writeln!(out, "recorded the digests in {}", Safe(file.display())),
        None if args.against.is_none() && caveats.iter().any(Option::is_some) => {
            writeln!(out, "to catch later changes, use --record FILE now and --against FILE then")
        }
        None => Ok(()),
    }
}
