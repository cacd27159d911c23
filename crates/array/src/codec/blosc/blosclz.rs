//! BloscLZ, Blosc's own compressor, for which there is no crate.

/// Decodes `packed` into `out`, and returns the length.
///
/// The top three bits of a control byte are zero for a run of literal bytes, and otherwise give the
/// length of a match. The other five give the run's length, or the top of the match's distance.
pub fn decode(mut packed: &[u8], out: &mut [u8]) -> Option<usize> {
    /// The longest distance of 13 bits, which says that 16 more bits follow.
    const FAR: usize = 8191;
    let next = |packed: &mut &[u8]| packed.split_off_first().map(|&byte| usize::from(byte));
    // The first control byte is always a run's, and its top bits hold the format's version.
    let (mut control, mut filled) = (next(&mut packed)? & 31, 0);
    loop {
        if control < 32 {
            let run = packed.split_off(..control + 1)?;
            out.get_mut(filled..filled + run.len())?.copy_from_slice(run);
            filled += run.len();
        } else {
            let mut length = (control >> 5) + 2;
            let mut goes_on = control >> 5 == 7;
            while goes_on {
                let more = next(&mut packed)?;
                (length, goes_on) = (length + more, more == 255);
            }
            let mut distance = (control & 31) << 8 | next(&mut packed)?;
            if distance == FAR {
                distance += next(&mut packed)? << 8 | next(&mut packed)?;
            }
            let start = filled.checked_sub(distance + 1)?;
            // A match may overlap what it writes, so it is copied a byte at a time.
            let window = out.get_mut(start..filled + length)?;
            (0..length).for_each(|at| window[at + distance + 1] = window[at]);
            filled += length;
        }
        let Some(following) = next(&mut packed) else { return Some(filled) };
        control = following;
    }
}
