//! What stands out in a run, in a few lines.

use std::io::{self, Write};

use splashdown_base::text::{and_more, shortened};
use splashdown_checkpoint::runs::{Findings, StepMeasures, Walk};

use crate::ui::terminal::{self, BAD, CAUTION, GOOD, Safe, Styled};
use crate::ui::units;

/// How many leaves, or steps, are named for each finding.
const NAMED: usize = 5;
/// How many of the steps with jumps are shown.
const JUMP_STEPS: usize = 3;

pub fn warn_of_damage(step: &StepMeasures) {
    if let Some((first, others)) = step.damage.split_first() {
        let more = and_more(others.len());
        terminal::warn(format_args!("step {}: {first}{more}", step.step));
    }
}

pub fn print(out: &mut dyn Write, walk: &Walk, findings: &Findings) -> io::Result<()> {
    let steps = units::plural(walk.step_count(), "step", "steps");
    writeln!(out, "{steps}, {}", units::leaves(walk.names().len()))?;
    for (what, style, steps) in
        [("never finished:", CAUTION, &findings.unfinished), ("damaged:", BAD, &findings.damaged)]
    {
        if !steps.is_empty() {
            let steps = shortened(steps.iter().map(|step| format!("step {step}")), NAMED);
            writeln!(out, "{} {}", Styled(style, what), steps.join(", "))?;
        }
    }
    if !findings.frozen.is_empty() {
        writeln!(
            out,
            "{} {}",
            Styled(CAUTION, "never changed:"),
            units::leaves(findings.frozen.len())
        )?;
        list(out, findings.frozen.iter().cloned())?;
    }
    let mut by_step = findings.jumps.chunk_by(|a, b| a.step == b.step);
    for jumps in by_step.by_ref().take(JUMP_STEPS) {
        let heading = format!("first jump at step {}:", jumps[0].step);
        writeln!(out, "{} {}", Styled(CAUTION, heading), units::leaves(jumps.len()))?;
        list(
            out,
            jumps.iter().map(|jump| {
                let [change, usual] = [jump.change, jump.usual].map(units::real);
                format!("{}  changed by {change}, usually by {usual}", jump.name)
            }),
        )?;
    }
    if let later @ 1.. = by_step.map(<[_]>::len).sum() {
        writeln!(
            out,
            "{} {}",
            Styled(CAUTION, "first jump at later steps:"),
            units::leaves(later)
        )?;
    }
    match &findings.first_not_finite {
        Some((step, leaves)) => {
            let heading = format!("first NaN or Inf at step {step}:");
            writeln!(out, "{} {}", Styled(BAD, heading), units::leaves(leaves.len()))?;
            list(out, leaves.iter().cloned())
        }
        None => writeln!(out, "{}", Styled(GOOD, "all values that were read are finite")),
    }
}

fn list(out: &mut dyn Write, lines: impl Iterator<Item = String>) -> io::Result<()> {
    shortened(lines, NAMED).iter().try_for_each(|line| writeln!(out, "    {}", Safe(line)))
}
