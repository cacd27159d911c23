//! Progress bars. They go to standard error, only on a terminal, and vanish when dropped.

use std::sync::LazyLock;

use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use splashdown_checkpoint::{Leaf, Reader};

/// Every bar that is on show.
static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// Hides the bars while `print` writes a message, so that they do not draw over it.
pub fn suspend(print: impl FnOnce()) {
    BARS.suspend(print);
}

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

/// Runs `work` with a reader that shows its progress through `leaves`.
pub fn reading<T>(label: &str, leaves: &[Leaf], work: impl FnOnce(&Reader) -> T) -> T {
    read_with(bytes(label, crate::units::Totals::of(leaves).bytes), work)
}

/// As [`reading`], where it is not known how much will be read, if anything.
pub fn reading_unsized<T>(label: &str, work: impl FnOnce(&Reader) -> T) -> T {
    read_with(bar(label, u64::MAX, "{prefix} {bytes} {bytes_per_sec}"), work)
}

fn read_with<T>(bar: ProgressBar, work: impl FnOnce(&Reader) -> T) -> T {
    work(&Reader::new().progress(&|bytes| {
        bar.inc(bytes);
        crate::interrupt::watch();
        !crate::interrupt::requested()
    }))
}
