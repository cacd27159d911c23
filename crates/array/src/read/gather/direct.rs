//! Gathering from an array that lies in a local file as it is, by reading little more than is picked.

use splashdown_base::context;
use splashdown_storage::DirectFile;

use super::copy::{Axis, copy};
use crate::region::with_buffer;

/// The most that one call reads. It stays in the processor's cache while its picks are copied.
const WINDOW_BYTES: usize = 256 << 10;

/// As [`copy`], from the bytes of `file` at `offset`.
pub(super) fn read(
    file: &DirectFile,
    offset: u64,
    axes: &[Axis],
    bytes: usize,
    out: &mut [u8],
) -> Option<()> {
    let Some((axis, inner)) = axes.split_first() else {
        let mut windows =
            (offset..).step_by(WINDOW_BYTES).zip(out[..bytes].chunks_mut(WINDOW_BYTES));
        return windows.try_for_each(|(offset, out)| {
            context::check().ok()?;
            file.read_at(offset, out)
        });
    };
    let inner_bytes = dense_bytes(inner, bytes);
    // Neighbours share a call if what lies between them costs less than another.
    let gap = inner_bytes.map_or(0, |it| (it + DirectFile::GAP_BYTES) / axis.source_stride);
    let reach = inner_bytes.map_or(0, |it| (WINDOW_BYTES - it) / axis.source_stride);
    let mut window_axes = axes.to_vec();
    for picks in axis.positions.groups(gap, reach) {
        let first = axis.positions.pick(picks.start);
        let offset =
            offset + ((first.position - axis.first_position()) * axis.source_stride) as u64;
        match inner_bytes {
            Some(inner_bytes) if picks.len() > 1 || !inner.is_empty() => {
                context::check().ok()?;
                window_axes[0].picks = picks;
                with_buffer(window_axes[0].reach() + inner_bytes, |window| {
                    file.read_at(offset, window).map(|()| copy(&window_axes, bytes, window, out))
                })?;
            }
            _ => picks.map(|index| axis.positions.pick(index).place).try_for_each(|place| {
                read(file, offset, inner, bytes, &mut out[place * axis.out_stride..])
            })?,
        }
    }
    Some(())
}

/// The bytes from the first pick of `axes` to the end of the last, if one call should read them all.
fn dense_bytes(axes: &[Axis], bytes: usize) -> Option<usize> {
    let fitting = |bytes: usize| (bytes <= WINDOW_BYTES).then_some(bytes);
    axes.iter().rev().try_fold(fitting(bytes)?, |inner, axis| {
        let all = axis.reach() + inner;
        let is_dense = all <= axis.picks.len() * (inner + DirectFile::GAP_BYTES);
        fitting(all).filter(|_| is_dense)
    })
}
