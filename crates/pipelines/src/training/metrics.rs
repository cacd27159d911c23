//! The run's CSV file, with a row for each step.

use std::{
    fs::{self, File},
    io::{ErrorKind, Write},
    path::PathBuf,
};

use splashdown_base::text;
use splashdown_models::Metrics;

use crate::error::{At, Result};
use crate::output;

const HEADER: &str = "step,loss,learning_rate,gradient_norm,pictures_per_second";
/// The displayed loss is a mean over this many steps, because a single step's loss depends mostly
/// on the noise levels that it happened to draw.
const RECENT_STEPS: f64 = 50.0;

pub struct Log {
    path: PathBuf,
    file: File,
    losses: Vec<(u64, f64)>,
    recent: Recent,
}

/// Running means over the last few steps.
#[derive(Clone, Copy, Default)]
pub struct Recent {
    pub loss: f64,
    /// Pictures a second.
    pub speed: f64,
    steps: f64,
}

impl Log {
    /// Opens the file and drops the rows after step `done`, whose steps were lost in a kill. Every
    /// other line is kept as it is, since the user may have saved the file from a spreadsheet.
    pub fn open(path: PathBuf, done: u64) -> Result<Self> {
        let old = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            read => read.at(path.display())?,
        };
        let old = text::decode(&old).at(path.display())?;
        let is_kept = |row: &&str| row.ends_with('\n') && step(row).is_none_or(|step| step <= done);
        let rows: Vec<_> = old.split_inclusive('\n').filter(is_kept).collect();
        let text = if rows.is_empty() { format!("{HEADER}\n") } else { rows.concat() };
        output::write_bytes(&path, text)?;
        let losses = rows.into_iter().filter_map(|row| step(row).zip(loss(row))).collect();
        let file = File::options().append(true).open(&path);
        let file = file.at(path.display())?;
        Ok(Self { path, file, losses, recent: Recent::default() })
    }

    pub fn add(&mut self, step: u64, metrics: Metrics, speed: f64) -> Result<()> {
        let [loss, rate, norm] =
            [metrics.loss, metrics.learning_rate, metrics.gradient_norm].map(|x| x as f32);
        let row = format!("{step},{loss},{rate},{norm},{speed:.1}\n");
        let written = self.file.write_all(row.as_bytes());
        written.at(format_args!("cannot write {}", self.path.display()))?;
        self.losses.push((step, metrics.loss));
        let recent = &mut self.recent;
        recent.steps = (recent.steps + 1.0).min(RECENT_STEPS);
        recent.loss += (metrics.loss - recent.loss) / recent.steps;
        recent.speed += (speed - recent.speed) / recent.steps;
        Ok(())
    }

    pub fn recent(&self) -> Recent {
        self.recent
    }

    pub fn losses(&self) -> &[(u64, f64)] {
        &self.losses
    }
}

fn step(row: &str) -> Option<u64> {
    row.split([',', ';']).next()?.parse().ok()
}

fn loss(row: &str) -> Option<f64> {
    row.split(',').nth(1)?.parse().ok()
}
