//! The library as its users see it, on checkpoints that real Orbax and Flax wrote.

mod fixtures;
mod support;
