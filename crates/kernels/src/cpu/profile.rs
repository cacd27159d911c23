//! Records the time that each kind of step takes, and compares it with the peak rate.

use std::{
    fmt::Write,
    ops::Range,
    sync::{Mutex, OnceLock},
    time::Instant,
};

use super::{conv::Method, lock};
use crate::plan::{Step, Work};

/// What a task notes as it runs.
pub struct Record {
    begun: Instant,
    /// When its weights had been read and transformed.
    pub ready: Instant,
    /// The pieces that threads could take.
    pub tasks: usize,
    backward: bool,
}

impl Record {
    pub fn begin() -> Self {
        let now = Instant::now();
        Self { begun: now, ready: now, tasks: 0, backward: false }
    }

    pub fn begin_backward() -> Self {
        Self { backward: true, ..Self::begin() }
    }
}

/// Totals for the steps of one kind and size.
#[derive(Default)]
struct Row {
    label: String,
    calls: usize,
    tasks: usize,
    seconds: f64,
    weight_seconds: f64,
    /// FLOPs by the operator's definition, and below it, those that were really performed.
    plain_flops: f64,
    done_flops: f64,
}

#[derive(Default)]
pub struct Profile {
    rows: Mutex<Vec<Row>>,
    peak: OnceLock<f64>,
}

impl Profile {
    /// `share` is the part of the threads that the step had, while others ran beside it.
    pub fn add(
        &self,
        step: &Step,
        method: Option<&Method>,
        rows: &Range<usize>,
        record: Record,
        share: f64,
    ) {
        if matches!(step.work, Work::Input | Work::Pictures(_)) {
            return;
        }
        // Going back takes two products: one for the kernel, and one for the input.
        let (verb, passes) = if record.backward { ("back", 2.0) } else { ("conv", 1.0) };
        let describe =
            |method: &Method| (format!("{verb} {method}"), method.layer().input.channels);
        let plain_flops = step.flops(rows.len());
        let row = Row {
            seconds: share * record.begun.elapsed().as_secs_f64(),
            weight_seconds: share * (record.ready - record.begun).as_secs_f64(),
            label: step.label(method.map(describe)),
            calls: 1,
            tasks: record.tasks,
            plain_flops: passes * plain_flops,
            done_flops: passes * method.map_or(plain_flops, |method| method.flops(rows)),
        };
        let mut rows = lock(&self.rows);
        match rows.iter_mut().find(|known| known.label == row.label) {
            Some(known) => known.include(&row),
            None => rows.push(row),
        }
    }

    /// Formats the totals as a table, and resets them. `measure` gives the peak FLOP/s.
    pub fn table(&self, measure: impl FnOnce() -> f64) -> String {
        let peak = *self.peak.get_or_init(measure);
        let rows = std::mem::take(&mut *lock(&self.rows));
        let mut total = Row { label: "total".into(), ..Row::default() };
        rows.iter().for_each(|row| total.include(row));
        let mut table = format!(
            "{:<42}{:>6}{:>7}{:>10}{:>11}{:>9}{:>8}\n",
            "operator", "calls", "tasks", "ms", "weights ms", "GFLOP/s", "of peak"
        );
        for row in rows.iter().chain([&total]) {
            let _ = writeln!(
                table,
                "{:<42}{:>6}{:>7}{:>10.1}{:>11.1}{:>9.0}{:>7.0}%",
                row.label,
                row.calls,
                row.tasks / row.calls.max(1),
                row.seconds * 1e3,
                row.weight_seconds * 1e3,
                row.plain_flops / row.seconds / 1e9,
                row.done_flops / row.seconds / peak * 100.0,
            );
        }
        table
            + &format!(
                "GFLOP/s counts the operations of the plain algorithm. The share of the peak \
                 ({:.0} GFLOP/s in float32, measured) counts those done.",
                peak / 1e9
            )
    }
}

impl Row {
    fn include(&mut self, other: &Self) {
        self.calls += other.calls;
        self.tasks += other.tasks;
        self.seconds += other.seconds;
        self.weight_seconds += other.weight_seconds;
        self.plain_flops += other.plain_flops;
        self.done_flops += other.done_flops;
    }
}
