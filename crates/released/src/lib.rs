//! A program written against a release keeps compiling. Each module here uses every public item,
//! method, field, variant and trait implementation of one release, so an error in one means that a
//! change has broken that promise. Mend the change, never the module.
//!
//! For a new release, add a module with `scripts/released_rust.py`.

#![allow(warnings, clippy::all, reason = "the code is generated")]

#[rustfmt::skip]
mod v0_1_0;
