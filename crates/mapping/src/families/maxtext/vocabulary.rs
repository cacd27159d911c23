//! The rows of the embedding and of the head, which MaxText may pad.
//!
//! A row beyond the configuration's vocabulary may be padding, or a token that was added. Only
//! rows of zeros are surely padding, so only those are ever cut.

use splashdown_array::LazyArray;
use splashdown_base::Result;

use super::layout::{EMBEDDING, HEAD, part};
use super::{Family, Model};
use crate::rules::state::{State, TrackedLeaf};

/// The leaves that have a vocabulary axis, each with that axis.
const AXES: [(&str, usize); 2] = [(EMBEDDING, 0), (HEAD, 1)];
/// More rows than this beyond the configuration's vocabulary mean another tokenizer.
const MAX_EXTRA_ROWS: usize = 2048;

/// Makes the vocabulary of the configuration agree with that of MaxText's weights.
pub(super) fn unpad(state: &mut State, model: &mut Model) -> Result<()> {
    let Some(&rows) = state.shape(EMBEDDING)?.first() else { return Ok(()) };
    let released =
        model.family.padded_vocabulary.filter(|[_, padded]| *padded == rows).map(|[own, _]| own);
    let stated = model.config.get("vocab_size").and_then(|it| it.as_u64()).map(|it| it as usize);
    let wanted = stated.or(released).unwrap_or(rows);
    if wanted < rows && rows - wanted <= MAX_EXTRA_ROWS {
        if !cut_zeros(state, rows, wanted)? {
            model.config.insert("vocab_size".into(), rows.into());
            let note = format!("vocab_size is {rows}, as in the weights, and not {wanted}");
            state.account.notes.push(note);
        }
    } else if released == Some(wanted) {
        // MaxText has dropped rows that no text uses, and rows of zeros would become real tokens.
        model.config.insert("vocab_size".into(), rows.into());
    }
    Ok(())
}

/// Gives a released model the vocabulary that MaxText's own settings have for it. Where that would
/// lose rows, it returns the `vocab_size` that MaxText needs instead.
pub(super) fn pad(state: &mut State, family: &Family) -> Result<Option<usize>> {
    let Some([own, padded]) = family.padded_vocabulary else { return Ok(None) };
    if state.shape(EMBEDDING)?.first() != Some(&own) {
        return Ok(None);
    }
    if padded < own {
        return Ok((!cut_zeros(state, own, padded)?).then_some(own));
    }
    state.account.notes.push(format!("the vocabulary is padded from {own} rows to {padded}"));
    state.map(|tracked| {
        let Some(axis) = axis_of(&tracked, own) else { return Ok(tracked) };
        let array = tracked.leaf.array()?.clone();
        let mut shape = array.shape.to_vec();
        shape[axis] = padded - own;
        let bytes = splashdown_array::limits::array_bytes(array.dtype, &shape)? as usize;
        let zeros = LazyArray::from_bytes(array.dtype, &shape, vec![0; bytes])?;
        tracked.viewed(LazyArray::concat(vec![array, zeros], axis)?, format!("padded from {own}"))
    })?;
    Ok(None)
}

fn axis_of(tracked: &TrackedLeaf, rows: usize) -> Option<usize> {
    let (_, axis) = AXES.into_iter().find(|(name, _)| *name == tracked.leaf.name())?;
    (*tracked.leaf.shape()?.get(axis)? == rows).then_some(axis)
}

/// Cuts the vocabulary from `rows` to `kept` if the rest is all zeros. Returns whether it did.
fn cut_zeros(state: &mut State, rows: usize, kept: usize) -> Result<bool> {
    for tracked in &state.leaves {
        let Some(axis) = axis_of(tracked, rows) else { continue };
        let rest = part(tracked, axis, kept, Some(rows - kept))?.leaf.read_f32()?;
        if rest.iter().any(|&value| value != 0.0) {
            return Ok(false);
        }
    }
    state
        .account
        .notes
        .push(format!("the vocabulary's last {} rows, all zeros, are cut", rows - kept));
    state.map(|tracked| match axis_of(&tracked, rows) {
        Some(axis) => part(&tracked, axis, 0, Some(kept)),
        None => Ok(tracked),
    })?;
    Ok(true)
}
