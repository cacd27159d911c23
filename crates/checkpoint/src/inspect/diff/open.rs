//! Opening the two sides of a comparison with one set of options.

use splashdown_formats::UnmatchedOption;

use crate::{Checkpoint, OpenOptions, Result};

/// Opens two checkpoints. Each option applies to whichever side has what it names, and one side at
/// least must. So the options that made a conversion also compare its source with its result.
pub fn open_pair([a, b]: [&str; 2], options: &OpenOptions) -> Result<[Checkpoint; 2]> {
    let ((a, unmet_in_a), (b, unmet_in_b)) = (open_side(a, options)?, open_side(b, options)?);
    let in_both: Vec<_> = unmet_in_a.into_iter().filter(|it| unmet_in_b.contains(it)).collect();
    Ok([a.require_matched(&in_both)?, b])
}

/// If no inclusion matches, all leaves are opened: this side may hold the renamed selection.
fn open_side(location: &str, options: &OpenOptions) -> Result<(Checkpoint, Vec<UnmatchedOption>)> {
    let (checkpoint, unmatched) = Checkpoint::open_leniently(location, options)?;
    let missed = unmatched
        .iter()
        .filter(|unmatched| matches!(unmatched, UnmatchedOption::Include(_)))
        .count();
    if missed == 0 || missed < options.include.len() {
        return Ok((checkpoint, unmatched));
    }
    let mut whole = options.clone();
    whole.include.clear();
    Ok((Checkpoint::open_leniently(location, &whole)?.0, unmatched))
}
