//! Progress bars. They go to standard error, only on a terminal, and vanish when dropped.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use splashdown_checkpoint::{Leaf, Reader, Result};
use splashdown_storage::memory;

use super::{interrupt, terminal::BARS, units::Totals};

/// A bar that counts bytes.
pub fn bytes(label: &str, total: u64) -> ProgressBar {
    bar(label, total, "{prefix} {wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {eta}")
}

/// A bar that counts steps, files or frames.
pub fn steps(label: &str, total: u64) -> ProgressBar {
    bar(label, total, "{prefix} {wide_bar} {pos}/{len} {eta} {msg}")
}

fn bar(label: &str, total: u64, template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the template is ours");
    let bar = BARS.add(ProgressBar::new(total)).with_style(style).with_prefix(label.to_owned());
    bar.with_finish(ProgressFinish::AndClear)
}

/// Runs `work` with a reader that shows its progress through `leaves`. Fails at once if
/// the list of them leaves too little of `--max-memory`.
pub fn reading<T>(
    label: &str,
    leaves: &[Leaf],
    work: impl FnOnce(&Reader) -> Result<T>,
) -> Result<T> {
    memory::share_out()?;
    read_with(bytes(label, Totals::of(leaves).bytes), work)
}

/// As [`reading`], where it is not known how much will be read, if anything.
pub fn reading_unsized<T>(label: &str, work: impl FnOnce(&Reader) -> T) -> T {
    read_with(bar(label, u64::MAX, "{prefix} {bytes} {bytes_per_sec}"), work)
}

fn read_with<T>(bar: ProgressBar, work: impl FnOnce(&Reader) -> T) -> T {
    work(&Reader::new().progress(&|bytes| {
        bar.inc(bytes);
        interrupt::watch();
        !interrupt::requested()
    }))
}
