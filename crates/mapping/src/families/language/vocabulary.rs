//! The rows of the embedding and of the head, which a trainer may pad.
//!
//! A row beyond the configuration's vocabulary may be padding, or a token that was added. Only
//! rows of zeros are surely padding, so only those are ever cut.

use splashdown_array::LazyArray;
use splashdown_base::Result;

use super::Model;
use super::maxtext::part;
use crate::lora::{EMBEDDING, HEAD};
use crate::rules::state::{State, TrackedLeaf};

/// More rows than this beyond the configuration's vocabulary mean another tokenizer.
const MAX_EXTRA_ROWS: usize = 2048;

/// The trainer's leaves that have a vocabulary axis, each with that axis. The embedding is first.
struct Axes(Vec<(String, usize)>);

impl Axes {
    fn of(model: &Model) -> Axes {
        let table = model.table();
        let named = |(name, axis)| Some((table.right_name(name)?, axis));
        Axes([(EMBEDDING, 0), (HEAD, 1)].into_iter().filter_map(named).collect())
    }

    fn rows(&self, state: &State) -> Option<usize> {
        state.shape(&self.0.first()?.0).ok()?.first().copied()
    }

    fn of_leaf(&self, tracked: &TrackedLeaf, rows: usize) -> Option<usize> {
        let &(_, axis) = self.0.iter().find(|(name, _)| name == tracked.leaf.name())?;
        (*tracked.leaf.shape()?.get(axis)? == rows).then_some(axis)
    }
}

/// Makes the vocabulary of the configuration agree with that of the trainer's weights.
pub(super) fn unpad(state: &mut State, model: &mut Model) -> Result<()> {
    let axes = Axes::of(model);
    let Some(rows) = axes.rows(state) else { return Ok(()) };
    let released =
        model.family.padded_vocabulary.filter(|[_, padded]| *padded == rows).map(|[own, _]| own);
    let stated = model.config.get("vocab_size").and_then(|it| it.as_u64()).map(|it| it as usize);
    let wanted = stated.or(released).unwrap_or(rows);
    if wanted < rows && rows - wanted <= MAX_EXTRA_ROWS {
        if !cut_zeros(state, &axes, rows, wanted)? {
            model.config.insert("vocab_size".into(), rows.into());
            let note = format!("vocab_size is {rows}, as in the weights, and not {wanted}");
            state.account.notes.push(note);
        }
    } else if released == Some(wanted) {
        // The trainer has dropped rows that no text uses, and rows of zeros would become real tokens.
        model.config.insert("vocab_size".into(), rows.into());
    }
    Ok(())
}

/// Gives a released model the vocabulary that MaxText's own settings have for it. Where that would
/// lose rows, it returns the `vocab_size` that MaxText needs instead.
pub(super) fn pad(state: &mut State, model: &Model) -> Result<Option<usize>> {
    let axes = Axes::of(model);
    let Some([own, padded]) = model.family.padded_vocabulary else { return Ok(None) };
    if axes.rows(state) != Some(own) {
        return Ok(None);
    }
    if padded < own {
        return Ok((!cut_zeros(state, &axes, own, padded)?).then_some(own));
    }
    state.account.notes.push(format!("the vocabulary is padded from {own} rows to {padded}"));
    state.map(|tracked| {
        let Some(axis) = axes.of_leaf(&tracked, own) else { return Ok(tracked) };
        let array = tracked.leaf.array()?.clone();
        let mut shape = array.shape.to_vec();
        shape[axis] = padded - own;
        let bytes = splashdown_array::limits::array_bytes(array.dtype, &shape)? as usize;
        let zeros = LazyArray::from_bytes(array.dtype, &shape, vec![0; bytes])?;
        tracked.viewed(LazyArray::concat(vec![array, zeros], axis)?, format!("padded from {own}"))
    })?;
    Ok(None)
}

/// Cuts the vocabulary from `rows` to `kept` if the rest is all zeros. Returns whether it did.
fn cut_zeros(state: &mut State, axes: &Axes, rows: usize, kept: usize) -> Result<bool> {
    for tracked in &state.leaves {
        let Some(axis) = axes.of_leaf(tracked, rows) else { continue };
        let rest = part(tracked, axis, kept, Some(rows - kept))?.leaf.read_f32()?;
        if rest.iter().any(|&value| value != 0.0) {
            return Ok(false);
        }
    }
    state
        .account
        .notes
        .push(format!("the vocabulary's last {} rows, all zeros, are cut", rows - kept));
    state.map(|tracked| match axes.of_leaf(&tracked, rows) {
        Some(axis) => part(&tracked, axis, 0, Some(kept)),
        None => Ok(tracked),
    })?;
    Ok(true)
}
