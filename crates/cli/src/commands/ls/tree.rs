//! Leaves drawn as a tree.

use std::{
    io::{self, Write},
    ops::Range,
};

use splashdown_checkpoint::{Checkpoint, Key, Leaf};
use unicode_width::UnicodeWidthStr;

use crate::ui::terminal::{BAD, BOLD, BRANCH, DIM, Safe, Styled, padding};
use crate::ui::units::{self, Totals};

/// A line of the tree: a leaf, or a branch with the leaves below it.
struct Row {
    guides: String,
    label: String,
    leaves: Range<usize>,
    is_leaf: bool,
}

/// Adds the rows for `leaves[range]`, which share their first `level` keys.
fn add_rows(
    rows: &mut Vec<Row>,
    leaves: &[Leaf],
    range: Range<usize>,
    level: usize,
    indent: &str,
    depth: usize,
) {
    let mut start = range.start;
    for group in leaves[range.clone()].chunk_by(|a, b| a.path().get(level) == b.path().get(level)) {
        let (members, path) = (start..start + group.len(), group[0].path());
        start = members.end;
        // A chain without forks, such as `bias.value`, takes one line.
        let last = group[group.len() - 1].path();
        let shared = path.iter().zip(last).take_while(|(a, b)| a == b).count().min(depth);
        let keys: Vec<_> = path[level..shared].iter().map(Key::text).collect();
        let label = if path.is_empty() { "(the whole tree)".into() } else { keys.join(".") };
        let (here, below) =
            if start == range.end { ("└─ ", "   ") } else { ("├─ ", "│  ") };
        let (here, below) = if level == 0 { ("", "") } else { (here, below) };
        let (guides, is_leaf) = (format!("{indent}{here}"), shared == path.len());
        rows.push(Row { guides, label: Safe(label).to_string(), leaves: members.clone(), is_leaf });
        if !is_leaf && shared < depth {
            add_rows(rows, leaves, members, shared, &format!("{indent}{below}"), depth);
        }
    }
}

pub fn print(
    out: &mut dyn Write,
    checkpoint: &Checkpoint,
    digests: &[Option<String>],
    depth: Option<usize>,
) -> io::Result<()> {
    let (leaves, mut rows) = (checkpoint.leaves(), Vec::new());
    if depth != Some(0) {
        add_rows(&mut rows, leaves, 0..leaves.len(), 0, "", depth.unwrap_or(usize::MAX));
    }
    let width = |row: &Row| row.guides.width() + row.label.width();
    let name_width = rows.iter().map(width).max().unwrap_or(0).min(60);
    let types: Vec<String> = leaves.iter().map(units::describe).collect();
    let arrays = leaves.iter().zip(&types).filter(|(leaf, _)| leaf.dtype().is_some());
    let type_width = arrays.map(|(_, text)| text.width()).max().unwrap_or(0).min(60);

    for row in &rows {
        let (guides, gap) = (Styled(DIM, &row.guides), name_width.saturating_sub(width(row)) + 2);
        if !row.is_leaf {
            let totals = Styled(DIM, Totals::of(&leaves[row.leaves.clone()]));
            writeln!(out, "{guides}{}{:gap$}{totals}", Styled(BRANCH, &row.label), "")?;
            continue;
        }
        let (index, leaf) = (row.leaves.start, &leaves[row.leaves.start]);
        write!(out, "{guides}{}{:gap$}", row.label, "")?;
        match leaf.dtype() {
            Some(_) => {
                let (text, size) = (&types[index], units::bytes(leaf.bytes()));
                write!(out, "{text}{}  {size:>9}", padding(text, type_width))?;
            }
            None => write!(out, "{}", types[index])?,
        }
        if let Some(digest) = &digests[index] {
            write!(out, "  {}", Styled(DIM, digest))?;
        }
        if leaf.fault().is_some() && !checkpoint.info().data_absent {
            write!(out, "  {}", Styled(BAD, "unreadable"))?;
        }
        writeln!(out)?;
    }
    writeln!(out, "{}", Styled(BOLD, Totals::of(leaves)))
}
