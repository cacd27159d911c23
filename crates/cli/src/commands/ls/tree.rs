//! Leaves drawn as a tree.

use std::{
    io::{self, Write},
    ops::Range,
};

use splashdown_checkpoint::{Checkpoint, Leaf};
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

/// Gives `take` the rows for `leaves[range]`, which share their first `level` keys.
fn visit_rows(
    take: &mut dyn FnMut(Row) -> io::Result<()>,
    leaves: &[Leaf],
    range: Range<usize>,
    level: usize,
    indent: &str,
    depth: usize,
) -> io::Result<()> {
    let mut start = range.start;
    let same_child = |a: &Leaf, b: &Leaf| a.keys().iter().nth(level) == b.keys().iter().nth(level);
    for group in leaves[range.clone()].chunk_by(same_child).filter(|_| depth > 0) {
        let members = start..start + group.len();
        let path = Vec::from_iter(group[0].keys().iter());
        start = members.end;
        // A chain without forks, such as `bias.value`, takes one line.
        let last = group[group.len() - 1].keys().iter();
        let shared = path.iter().zip(last).take_while(|(a, b)| *a == b).count().min(depth);
        let keys: Vec<_> = path[level..shared].iter().map(|key| key.text()).collect();
        let label = if path.is_empty() { "(the whole tree)".into() } else { keys.join(".") };
        let (here, below) =
            if start == range.end { ("└─ ", "   ") } else { ("├─ ", "│  ") };
        let (here, below) = if level == 0 { ("", "") } else { (here, below) };
        let guides = format!("{indent}{here}");
        let is_leaf = shared == path.len();
        take(Row { guides, label: Safe(label).to_string(), leaves: members.clone(), is_leaf })?;
        if !is_leaf && shared < depth {
            visit_rows(take, leaves, members, shared, &format!("{indent}{below}"), depth)?;
        }
    }
    Ok(())
}

pub fn print(
    out: &mut dyn Write,
    checkpoint: &Checkpoint,
    digests: &[Option<String>],
    depth: Option<usize>,
) -> io::Result<()> {
    let leaves = checkpoint.leaves();
    let depth = depth.unwrap_or(usize::MAX);
    let width = |row: &Row| row.guides.width() + row.label.width();
    // The rows are made twice, as keeping them would take more memory than the leaves do.
    let mut name_width = 0;
    let mut measure = |row| {
        name_width = name_width.max(width(&row).min(60));
        Ok(())
    };
    visit_rows(&mut measure, leaves, 0..leaves.len(), 0, "", depth)?;
    let alike = leaves.chunk_by(look_alike);
    let arrays = alike.map(|alike| &alike[0]).filter(|leaf| leaf.dtype().is_some());
    let type_width = arrays.map(|leaf| units::describe(leaf).width()).max().unwrap_or(0).min(60);

    // Neighbours often share a type and a shape, so the text is reused: formatting it is slow.
    let mut latest: Option<(&Leaf, String)> = None;
    let mut print = |row: Row| {
        let guides = Styled(DIM, &row.guides);
        let gap = name_width.saturating_sub(width(&row)) + 2;
        if !row.is_leaf {
            let totals = Styled(DIM, Totals::of(&leaves[row.leaves.clone()]));
            return writeln!(out, "{guides}{}{:gap$}{totals}", Styled(BRANCH, &row.label), "");
        }
        let index = row.leaves.start;
        let leaf = &leaves[row.leaves.start];
        latest.take_if(|(before, _)| !look_alike(before, leaf));
        let (_, text) = latest.get_or_insert_with(|| (leaf, type_and_size(leaf, type_width)));
        write!(out, "{guides}{}{:gap$}{text}", row.label, "")?;
        if let Some(Some(digest)) = digests.get(index) {
            write!(out, "  {}", Styled(DIM, digest))?;
        }
        if leaf.fault().is_some() && !checkpoint.info().data_absent {
            write!(out, "  {}", Styled(BAD, "unreadable"))?;
        }
        writeln!(out)
    };
    visit_rows(&mut print, leaves, 0..leaves.len(), 0, "", depth)?;
    writeln!(out, "{}", Styled(BOLD, Totals::of(leaves)))
}

fn type_and_size(leaf: &Leaf, type_width: usize) -> String {
    let text = units::describe(leaf);
    match leaf.dtype() {
        Some(_) => {
            format!("{text}{}  {:>9}", padding(&text, type_width), units::bytes(leaf.bytes()))
        }
        None => text,
    }
}

/// Whether [`type_and_size`] gives the same text for both leaves.
fn look_alike(a: &Leaf, b: &Leaf) -> bool {
    a.shape().is_some() && (a.dtype(), a.shape(), a.kind()) == (b.dtype(), b.shape(), b.kind())
}
