//! `history`: how each leaf changed over a run, and where it went wrong.

mod report;
mod summary;

use std::{io::Write, path::PathBuf};

use anyhow::{Result, anyhow};
use splashdown_base::{Unit, context};
use splashdown_checkpoint::runs::{Unstack, Walk, WalkOptions};
use splashdown_checkpoint::{Error, ErrorKind, Reader};

use super::Outcome;
use super::flags::selection::Selection;
use super::flags::steps::StepFlags;
use crate::ui::{json, output, page, terminal};

/// Find where a run went wrong: NaN and Inf, sudden jumps and frozen leaves
#[derive(clap::Args)]
#[command(mut_arg("step", |step| step.hide(true)))]
#[command(after_help = "Examples:
  splashdown history run/checkpoints --html history.html
  splashdown history run/checkpoints --last 20 --include params --unstack '*.layers=1'

The status is 1 if a value is not finite or a step is damaged.")]
pub struct Args {
    /// The run: a folder of steps, as a path or a URL
    pub(super) run: String,
    #[command(flatten)]
    steps: StepFlags,
    /// Show the layers that matching leaves hold along this axis one by one
    #[arg(long, value_name = "GLOB=AXIS")]
    unstack: Vec<Unstack>,
    /// Print JSON, with the measures of every leaf at every step
    #[arg(long)]
    json: bool,
    /// Write one self-contained page with a heat map and each leaf's curves
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Replace the page if it exists
    #[arg(long, requires = "html")]
    force: bool,
    #[command(flatten)]
    selection: Selection,
}

pub fn run(args: &Args) -> Result<Outcome> {
    let options = WalkOptions::new().open(args.selection.options());
    let options = options.steps(args.steps.steps().unwrap_or_default());
    let options = args.unstack.iter().cloned().fold(options, WalkOptions::unstack);
    let mut walk = Walk::open(&args.run, &options)?;
    walk.warnings().iter().for_each(terminal::warn);
    let mut unsupported = None;
    match &args.html {
        None => report_steps(&mut walk, args, None, &mut unsupported)?,
        Some(file) => {
            walk.check_apart(&file.to_string_lossy())?;
            output::check_new(file, args.force)?;
            let [before, after] =
                page::around_data(include_str!("page.html"), include_str!("page.js"));
            // An error from reading the run must not be reported as a failure to write the page.
            let mut walked = Ok(());
            let written = output::write_file(file, args.force, |out| {
                write!(out, "{before}")?;
                walked = report_steps(&mut walk, args, Some(out), &mut unsupported);
                anyhow::ensure!(walked.is_ok());
                Ok(write!(out, "{after}")?)
            });
            walked.and(written)?;
            terminal::note(format_args!("wrote {}", file.display()));
        }
    }
    let findings = walk.findings();
    if !args.json {
        terminal::print(|out| summary::print(out, &walk, &findings))?;
    }
    let is_sound = findings.first_not_finite.is_none() && findings.damaged.is_empty();
    match unsupported {
        _ if !is_sound => Ok(Outcome::Findings),
        Some(first) => {
            Err(anyhow!("{first}").context("no damage was found, but not all could be read"))
        }
        None => Ok(Outcome::Done),
    }
}

/// Walks the run. The JSON and the page's data are written step by step, so that the memory does
/// not grow with the run. `unsupported` gets the first fault that is no damage.
fn report_steps(
    walk: &mut Walk,
    args: &Args,
    mut page: Option<&mut dyn Write>,
    unsupported: &mut Option<Error>,
) -> Result<()> {
    let bar = context::start("measuring", Unit::Steps);
    let total = walk.step_count() as u64;
    let mut done = 0;
    let mut lead = r#"{"steps":["#;
    while let Some(step) = Reader::reporting("read", &[], |reader| walk.next_step(reader))? {
        summary::warn_of_damage(&step);
        let unread = step.damage.iter().find(|it| it.kind() == ErrorKind::Unsupported);
        *unsupported = unsupported.take().or(unread.cloned());
        if args.json {
            terminal::print(|out| {
                write!(out, "{lead}").and_then(|()| json::write(out, &report::step(&step)))
            })?;
        }
        if let Some(out) = &mut page {
            write!(out, "{lead}{}", page::data(&report::column(&step)))?;
        }
        lead = ",";
        done += 1;
        bar.set(done, total);
    }
    let mut findings = report::findings(&walk.findings());
    if args.json {
        terminal::print(|out| {
            write!(out, "]")?;
            for (key, value) in &findings {
                write!(out, r#","{key}":"#)?;
                json::write(out, value)?;
            }
            writeln!(out, "}}")
        })?;
    }
    if let Some(out) = page {
        findings.extend([
            ("names", walk.names().into()),
            ("location", splashdown_base::redact::location(&args.run).into()),
        ]);
        write!(out, "]")?;
        for (key, value) in &findings {
            write!(out, r#","{key}":{}"#, page::data(value))?;
        }
        write!(out, "}}")?;
    }
    Ok(())
}
