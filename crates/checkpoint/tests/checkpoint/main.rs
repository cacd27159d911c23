//! The library as its users see it, on checkpoints that real Orbax and Flax wrote.

mod averaging;
mod changing;
mod damage;
mod documented;
mod equations;
mod files;
mod fixtures;
mod formats;
mod limits;
mod mutations;
mod numbers;
mod replacing;
mod rules;
mod sharded;
mod sharing;
mod support;
mod verifying;
mod writing;
