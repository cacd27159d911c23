//! What the user sees and does: messages, tables, JSON, progress bars, saved reports and Ctrl-C.

pub mod interrupt;
pub mod json;
pub mod memory;
pub mod output;
pub mod page;
pub mod progress;
pub mod table;
pub mod terminal;
pub mod units;
