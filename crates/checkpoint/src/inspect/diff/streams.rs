//! Bringing the same elements of two leaves together, in bounded memory.

use std::sync::{Mutex, mpsc};

use splashdown_storage::parallel::lock;

use super::pair::Pair;
use super::{Errors, Tolerance};
use crate::{Error, ErrorKind, Leaf, Reader, Result};

/// Leaves of up to this size are compared in batches, with one side of the batch in memory.
const BATCH_BYTES: u64 = 32 << 20;

/// The errors of each pair of leaves, which have the same shapes.
pub(super) fn compare_all(
    a: &[Leaf],
    b: &[Leaf],
    tolerance: Tolerance,
    reader: &Reader,
) -> Result<Vec<Errors>> {
    let reader = reader.clone().halved();
    let (mut errors, mut start, mut buffer) = (Vec::new(), 0, Vec::new());
    while start < a.len() {
        let mut bytes = 0;
        let fits = |leaf: &&Leaf| {
            bytes += leaf.bytes();
            bytes <= BATCH_BYTES
        };
        let batch = start..start + a[start..].iter().take_while(fits).count();
        if batch.is_empty() {
            errors.push(compare_large(&a[start], &b[start], tolerance, &reader)?);
        } else {
            errors.extend(compare_small(
                &a[batch.clone()],
                &b[batch],
                tolerance,
                &reader,
                &mut buffer,
            )?);
        }
        start = errors.len();
    }
    Ok(errors)
}

/// Loads the leaves `a` into `buffer`, and streams the leaves `b` past them.
fn compare_small(
    a: &[Leaf],
    b: &[Leaf],
    tolerance: Tolerance,
    reader: &Reader,
    buffer: &mut Vec<u8>,
) -> Result<Vec<Errors>> {
    buffer.resize(a.iter().map(Leaf::bytes).sum::<u64>() as usize, 0);
    let mut rest = &mut buffer[..];
    let mut cut =
        |leaf: &Leaf| rest.split_off_mut(..leaf.bytes() as usize).expect("it was sized so");
    let mut loaded: Vec<&mut [u8]> = a.iter().map(&mut cut).collect();
    reader.fill(a, loaded.iter_mut().map(|bytes| &mut **bytes).collect())?;

    let pairs = a.iter().zip(b).map(|(a, b)| Pair::new(a, b, tolerance).map(Mutex::new));
    let pairs = pairs.collect::<Result<Vec<_>>>()?;
    reader.runs(b, |leaf, offset, bytes| {
        let mut pair = lock(&pairs[leaf]);
        let (a_size, b_size) = (pair.a.size(), pair.b.size());
        let ours = &loaded[leaf][offset as usize / b_size * a_size..];
        pair.compare(&ours[..bytes.len() / b_size * a_size], bytes);
        Ok(())
    })?;
    Ok(pairs.iter().map(|pair| lock(pair).errors).collect())
}

/// Streams both leaves in C order, `a` on a thread of its own that stays a few runs ahead.
fn compare_large(a: &Leaf, b: &Leaf, tolerance: Tolerance, reader: &Reader) -> Result<Errors> {
    let (sender, receiver) = mpsc::sync_channel::<Vec<u8>>(2);
    let other_side_failed = Error::interrupted;
    // The pair, the runs of `a`, the current one, and how much of it has been compared.
    let state = Mutex::new((Pair::new(a, b, tolerance)?, receiver, Vec::new(), 0));
    std::thread::scope(|scope| {
        let producer = scope.spawn(move || {
            reader.in_order(std::slice::from_ref(a), |_, _, bytes| {
                sender.send(bytes.to_vec()).map_err(|_| other_side_failed())
            })
        });
        let consumed = reader.in_order(std::slice::from_ref(b), |_, _, mut theirs| {
            let (pair, runs, ours, used) = &mut *lock(&state);
            while !theirs.is_empty() {
                if *used == ours.len() {
                    (*ours, *used) = (runs.recv().map_err(|_| other_side_failed())?, 0);
                }
                let (a_size, b_size) = (pair.a.size(), pair.b.size());
                let count = ((ours.len() - *used) / a_size).min(theirs.len() / b_size);
                pair.compare(&ours[*used..][..count * a_size], &theirs[..count * b_size]);
                (*used, theirs) = (*used + count * a_size, &theirs[count * b_size..]);
            }
            Ok(())
        });
        // Hanging up frees a producer that still waits to send.
        let errors = lock(&state).0.errors;
        lock(&state).1 = mpsc::sync_channel(0).1;
        let produced = producer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        match (produced, consumed) {
            (Err(first), Err(second)) if first.kind() == ErrorKind::Interrupted => Err(second),
            (produced, consumed) => produced.and(consumed).map(|()| errors),
        }
    })
}
