//! The run's CSV file, with a row for each step.

use std::{
    fs::{self, File},
    io::Write,
    path::PathBuf,
};

use anyhow::{Context, Result};
use splashdown_models::Metrics;

use crate::output;

const HEADER: &str = "step,loss,learning_rate,gradient_norm,pictures_per_second";
/// One step's loss depends mostly on the noise levels that it drew.
const RECENT_STEPS: f64 = 50.0;

pub struct Log {
    path: PathBuf,
    file: File,
    losses: Vec<(u64, f64)>,
    /// Running means of the loss and of the speed, and the steps that went into them.
    recent: ([f64; 2], f64),
}

impl Log {
    /// Keeps the rows up to step `done`. Later ones are of steps that were lost in a kill.
    pub fn open(path: PathBuf, done: u64) -> Result<Self> {
        let (old, mut losses) = (fs::read_to_string(&path).unwrap_or_default(), Vec::new());
        output::write_file(&path, |out| {
            writeln!(out, "{HEADER}")?;
            for row in old.split_inclusive('\n').filter(|row| row.ends_with('\n')) {
                if let Some(point) = point(row).filter(|&(step, _)| step <= done) {
                    out.write_all(row.as_bytes())?;
                    losses.push(point);
                }
            }
            Ok(())
        })?;
        let file = File::options().append(true).open(&path);
        let file = file.with_context(|| path.display().to_string())?;
        Ok(Self { path, file, losses, recent: ([0.0; 2], 0.0) })
    }

    pub fn add(&mut self, step: u64, metrics: Metrics, speed: f64) -> Result<()> {
        let [loss, rate, norm] =
            [metrics.loss, metrics.learning_rate, metrics.gradient_norm].map(|x| x as f32);
        let row = format!("{step},{loss},{rate},{norm},{speed:.1}\n");
        let written = self.file.write_all(row.as_bytes());
        written.with_context(|| format!("cannot write {}", self.path.display()))?;
        self.losses.push((step, metrics.loss));
        let (means, steps) = &mut self.recent;
        *steps = (*steps + 1.0).min(RECENT_STEPS);
        for (mean, value) in means.iter_mut().zip([metrics.loss, speed]) {
            *mean += (value - *mean) / *steps;
        }
        Ok(())
    }

    /// The loss, and pictures a second.
    pub fn recent(&self) -> [f64; 2] {
        self.recent.0
    }

    pub fn losses(&self) -> &[(u64, f64)] {
        &self.losses
    }
}

fn point(row: &str) -> Option<(u64, f64)> {
    let mut fields = row.split(',');
    Some((fields.next()?.parse().ok()?, fields.next()?.parse().ok()?))
}
