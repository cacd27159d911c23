//! Finding out whether a chunk repeats itself, in a small part of the time that zstd takes to look.

/// How many places are looked up. A chunk of which a tenth repeats gets past all of them once in a
/// thousand times, and never if that tenth is in one piece.
const PLACES: usize = 64;

/// A hash table of some of a chunk's stretches, kept for its memory.
#[derive(Default)]
pub struct RepeatFinder(Vec<u32>);

impl RepeatFinder {
    /// The offset of some `LENGTH` bytes that occur twice in `chunk`, if a sample has any.
    ///
    /// The stretch at every `stride`-th element is noted. Then, at each of a few places, those at
    /// `stride` elements in a row are looked up. If the place is a copy of another, one of these
    /// meets a noted stretch, however far away that is.
    pub fn find<const LENGTH: usize>(&mut self, chunk: &[u8], item_size: usize) -> Option<usize> {
        let count = chunk.len().checked_sub(LENGTH)? / item_size + 1;
        // An odd stride visits every column of a matrix whose width is a power of two.
        let stride = (count.isqrt() / 4) | 1;
        let slots = (4 * count.div_ceil(stride)).next_power_of_two();
        self.0.clear();
        self.0.resize(slots, 0);
        let slot_and_tag = |element: usize| {
            let hash = hash(&chunk[element * item_size..][..LENGTH]);
            ((hash >> 32) as usize & (slots - 1), hash as u32 | 1)
        };
        for element in (0..count).step_by(stride) {
            let (slot, tag) = slot_and_tag(element);
            if std::mem::replace(&mut self.0[slot], tag) == tag {
                return Some(element * item_size);
            }
        }
        let spacing = (count / PLACES).max(stride);
        for (place, from) in (0..count).step_by(spacing).enumerate() {
            // Evenly spaced places could all fall into the same columns.
            let from = from + hash(&(place as u64).to_le_bytes()) as usize % spacing;
            let noted = from - from % stride;
            for element in noted + 1..count.min(noted + stride) {
                let (slot, tag) = slot_and_tag(element);
                if self.0[slot] == tag {
                    return Some(element * item_size);
                }
            }
        }
        None
    }
}

#[inline(always)]
fn hash(words: &[u8]) -> u64 {
    const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
    words.as_chunks().0.iter().fold(GOLDEN_RATIO, |hash, &word| {
        let product = u128::from(hash ^ u64::from_le_bytes(word)) * u128::from(GOLDEN_RATIO);
        product as u64 ^ (product >> 64) as u64
    })
}
