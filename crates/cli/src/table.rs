//! Text in aligned columns.

use std::io::{self, Write};

use crate::terminal::{BOLD, Safe, Styled};

/// One long name should not push all other rows apart.
const WIDEST: usize = 72;

#[derive(Clone, Copy)]
pub enum Align {
    Left,
    Right,
}

pub struct Table<const COLUMNS: usize> {
    columns: [(&'static str, Align); COLUMNS],
    rows: Vec<[String; COLUMNS]>,
}

impl<const COLUMNS: usize> Table<COLUMNS> {
    pub fn new(columns: [(&'static str, Align); COLUMNS]) -> Self {
        Table { columns, rows: Vec::new() }
    }

    pub fn push(&mut self, row: [String; COLUMNS]) {
        self.rows.push(row.map(|cell| Safe(cell).to_string()));
    }

    /// Prints nothing, not even the headings, if there are no rows.
    pub fn print(&self, out: &mut dyn Write) -> io::Result<()> {
        let headings = self.columns.map(|(heading, _)| heading.to_owned());
        let widths: [usize; COLUMNS] = std::array::from_fn(|column| {
            let cells = self.rows.iter().chain([&headings]).map(|row| row[column].chars().count());
            cells.max().unwrap_or(0).min(WIDEST)
        });
        let line = |row: &[String; COLUMNS]| {
            let cells =
                row.iter().zip(widths).zip(self.columns).map(|((cell, width), (_, align))| {
                    match align {
                        Align::Left => format!("{cell:<width$}"),
                        Align::Right => format!("{cell:>width$}"),
                    }
                });
            cells.collect::<Vec<_>>().join("  ").trim_end().to_owned()
        };
        if !self.rows.is_empty() {
            writeln!(out, "{}", Styled(BOLD, line(&headings)))?;
        }
        self.rows.iter().try_for_each(|row| writeln!(out, "{}", line(row)))
    }
}
