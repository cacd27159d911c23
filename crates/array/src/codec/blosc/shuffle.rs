//! Moving the bytes of elements into planes and back, in loops that the compiler vectorises.

use crate::simd::vectorized;

/// Fills `plane` with byte number `byte` of each of `elements`, whose `item_size` is 2, 4 or 8.
pub fn extract_plane(elements: &[u8], item_size: usize, byte: usize, plane: &mut [u8]) {
    macro_rules! extract {
        ($word:ty) => {
            for (out, &element) in plane.iter_mut().zip(elements.as_chunks().0) {
                *out = (<$word>::from_le_bytes(element) >> (8 * byte)) as u8;
            }
        };
    }
    vectorized(
        #[inline(always)]
        || match item_size {
            2 => extract!(u16),
            4 => extract!(u32),
            8 => extract!(u64),
            _ => unreachable!("the encoder chooses the item size"),
        },
    )
}

/// Fills `out` with whole elements from number `first` on. `planes` holds `item_size` equal planes.
pub fn join_planes(planes: &[u8], item_size: usize, first: usize, out: &mut [u8]) {
    let count = out.len() / item_size;
    let plane = |byte: usize| &planes[byte * (planes.len() / item_size) + first..][..count];
    macro_rules! join {
        ($word:ty) => {{
            let planes: [&[u8]; size_of::<$word>()] = std::array::from_fn(plane);
            let elements = &mut out.as_chunks_mut().0[..count];
            // With every length in sight, the compiler drops the checks of the indices.
            assert!(planes.iter().all(|plane| plane.len() == count));
            for index in 0..count {
                let mut word = 0;
                for byte in 0..planes.len() {
                    word |= <$word>::from(planes[byte][index]) << (8 * byte);
                }
                elements[index] = word.to_le_bytes();
            }
        }};
    }
    vectorized(
        #[inline(always)]
        || match item_size {
            1 => out.copy_from_slice(plane(0)),
            2 => join!(u16),
            4 => join!(u32),
            8 => join!(u64),
            _ => (0..item_size).for_each(|byte| {
                let elements = out.chunks_exact_mut(item_size);
                elements.zip(plane(byte)).for_each(|(element, &value)| element[byte] = value);
            }),
        },
    )
}

/// Turns eight planes of bits, the lowest first, into the one plane of bytes that they came from.
pub fn join_bit_planes(bit_planes: &[u8], plane: &mut [u8]) {
    // Afterwards each word holds one byte of each bit plane, which is all of eight elements' bits.
    join_planes(bit_planes, 8, 0, plane);
    vectorized(
        #[inline(always)]
        || {
            for word in plane.as_chunks_mut().0 {
                *word = transpose_bits(u64::from_le_bytes(*word)).to_le_bytes();
            }
        },
    )
}

/// Transposes a matrix of 8 by 8 bits, by swapping the corners of its squares of side 2, 4 and 8.
#[inline(always)]
fn transpose_bits(mut matrix: u64) -> u64 {
    for (distance, corners) in
        [(7, 0x00aa_00aa_00aa_00aa), (14, 0x0000_cccc_0000_cccc), (28, 0x0000_0000_f0f0_f0f0)]
    {
        let differing = (matrix ^ matrix >> distance) & corners;
        matrix ^= differing | differing << distance;
    }
    matrix
}
