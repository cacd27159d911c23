//! Version 2 of the rules language: a mapping as equations, for every size and both directions.
//!
//! An equation says how one weight is made from another:
//!
//! ```text
//! layers.{layer}.q_proj.weight [(heads head) width] = layers_{layer}.query [width heads head] * sqrt(head)
//! ```
//!
//! Each side names its axes, and brackets merge several into one. An index in braces runs over the
//! size of that name. So reshaping, transposing, stacking and splitting need no words of their own:
//! they follow from where each axis stands on each side, and so does the way back.
//!
//! `syntax` parses equations, and `table` a file of them. `sizes` works out the sizes from a
//! configuration and from the shapes. `apply` checks every leaf, and makes the views.
//! `factors` does the same for the LoRA factors of the leaves, and `joined` cuts and joins leaves
//! whose parts differ in size. `constants` has the leaves that only one side has.

mod apply;
mod constants;
mod expression;
mod factors;
mod joined;
mod sizes;
mod syntax;
mod table;

pub(crate) use expression::Expression;
pub(crate) use factors::Pair;
pub(crate) use sizes::{Sizes, is_true};
pub(crate) use syntax::{Direction, Equation, Side};
pub(crate) use table::{Table, TableFields};
