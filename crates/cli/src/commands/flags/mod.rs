//! The flags that several commands share.

pub mod rules;
pub mod running;
pub mod selection;
pub mod steps;
