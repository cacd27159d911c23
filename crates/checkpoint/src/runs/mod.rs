//! Work on many steps of a training run: their average, and how each leaf changed.
//!
//! An [`Average`] names checkpoints and their weights, and
//! [`Conversion::plan_average`](crate::write::Conversion::plan_average) writes it. A [`Walk`]
//! measures a run step by step. Both read their sources side by side, in bounded memory.
//!
//! ```
//! use splashdown_checkpoint::runs::{Average, Steps, Walk, WalkOptions};
//! use splashdown_checkpoint::write::{Conversion, ConvertOptions, WriteOptions, save_step};
//! use splashdown_checkpoint::{Checkpoint, Key, Leaf, Reader};
//!
//! # let folder = tempfile::tempdir()?;
//! # let [run, mean] = &["run", "mean.npz"].map(|name| format!("{}/{name}", folder.path().display()));
//! let reader = Reader::new();
//! for (step, value) in [(1, f32::NAN), (2, 2.0), (3, 4.0)] {
//!     let tree = Checkpoint::from_leaves(vec![Leaf::from_f32(Key::split("w"), &[], vec![value])?])?;
//!     save_step(run, step, &[("default", &tree)], &WriteOptions::new(), &reader)?;
//! }
//! let average = Average::new([run]).steps(Steps::all().last(2));
//! Conversion::plan_average(&average, mean, &ConvertOptions::new())?.run(&reader)?;
//! assert_eq!(Checkpoint::open(mean)?.leaf("w")?.read_f32()?, [3.0]);
//!
//! let mut walk = Walk::open(run, &WalkOptions::new())?;
//! while let Some(step) = walk.next_step(&reader)? {
//!     println!("{}: {}", step.step, step.leaves[0].norm);
//! }
//! assert_eq!(walk.findings().first_not_finite, Some((1, vec!["w".into()])));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod average;
mod history;
mod live;
mod quantized;
mod steps;

use std::collections::HashMap;

use crate::Leaf;
pub(crate) use average::Sources;
pub use average::{Average, Weights};
pub use history::{Findings, Jump, LeafMeasures, StepMeasures, Unstack, Walk, WalkOptions};
pub use live::Restarts;
pub use steps::Steps;

/// The key that matches leaves across checkpoints: a name, and the number of earlier leaves with
/// that name. The paths `[a, b]` and `[a.b]` share a name.
type Identity<'a> = (&'a str, usize);

fn identified(leaves: &[Leaf]) -> impl Iterator<Item = (Identity<'_>, &Leaf)> {
    let mut seen: HashMap<&str, usize> = HashMap::new();
    leaves.iter().map(move |leaf| {
        let count = seen.entry(leaf.name()).or_default();
        *count += 1;
        ((leaf.name(), *count - 1), leaf)
    })
}

/// Whether the leaf is floating-point or complex, unlike a count, a mask or a PRNG key.
fn is_fractional(leaf: &Leaf) -> bool {
    leaf.dtype().is_some_and(|dtype| dtype.is_float() || dtype.is_complex())
}
