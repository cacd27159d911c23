//! The rules language: what a rule is for, what it does, and how it is written.

pub(crate) mod account;
pub(crate) mod compare;
pub(crate) mod parse;
pub(crate) mod pattern;
pub(crate) mod rule;
pub(crate) mod source;
pub(crate) mod spelling;
mod split_join;
pub(crate) mod state;
pub(crate) mod while_read;
