//! Records the time that each kind of step takes.

use std::{fmt::Write, time::Duration};

/// Totals for the steps of one kind and size.
#[derive(Default)]
pub struct Row {
    pub label: String,
    pub calls: usize,
    pub dispatches: usize,
    pub submissions: usize,
    pub time: Duration,
    /// Operations by the operator's definition.
    pub flops: f64,
}

#[derive(Default)]
pub struct Profile(Vec<Row>);

impl Profile {
    pub fn add(&mut self, row: Row) {
        match self.0.iter_mut().find(|known| known.label == row.label) {
            Some(known) => known.include(&row),
            None => self.0.push(row),
        }
    }

    /// Formats the totals as a table, and resets them.
    pub fn table(&mut self) -> String {
        let rows = std::mem::take(&mut self.0);
        let mut total = Row { label: "total".into(), ..Row::default() };
        rows.iter().for_each(|row| total.include(row));
        let mut table = format!(
            "{:<46}{:>6}{:>12}{:>13}{:>11}{:>10}\n",
            "operator", "calls", "dispatches", "submissions", "ms", "GFLOP/s"
        );
        for Row { label, calls, dispatches, submissions, time, flops } in
            rows.iter().chain([&total])
        {
            let (ms, rate) = (time.as_secs_f64() * 1e3, flops / time.as_secs_f64() / 1e9);
            let _ = writeln!(
                table,
                "{label:<46}{calls:>6}{dispatches:>12}{submissions:>13}{ms:>11.2}{rate:>10.1}"
            );
        }
        table
            + "GFLOP/s counts the operations of the plain algorithm. A shader's first use includes \
               compiling it."
    }
}

impl Row {
    fn include(&mut self, other: &Self) {
        self.calls += other.calls;
        self.dispatches += other.dispatches;
        self.submissions += other.submissions;
        self.time += other.time;
        self.flops += other.flops;
    }
}
