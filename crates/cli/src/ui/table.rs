//! Text in aligned columns.

use std::io::{self, Write};

use unicode_width::UnicodeWidthStr;

use super::terminal::{BOLD, Safe, Styled, padding};

/// No column is wider than this, so that one long name does not push all the other rows apart.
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
            let cells = self.rows.iter().chain([&headings]).map(|row| row[column].width());
            cells.max().unwrap_or(0).min(WIDEST)
        });
        let line = |row: &[String; COLUMNS]| {
            let cells =
                row.iter().zip(widths).zip(self.columns).map(|((cell, width), (_, align))| {
                    match align {
                        Align::Left => format!("{cell}{}", padding(cell, width)),
                        Align::Right => format!("{}{cell}", padding(cell, width)),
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wide_characters_take_two_columns() {
        let mut table = Table::new([("name", Align::Left), ("n", Align::Right)]);
        let mut out = Vec::new();
        table.push(["重み層".into(), "1".into()]);
        table.push(["bias".into(), "20".into()]);
        table.print(&mut out).unwrap();
        assert!(String::from_utf8(out).unwrap().ends_with("重み層   1\nbias    20\n"));
    }
}
