//! HDF5's types as NumPy's.

use hdf5_reader::messages::datatype::StringSize;
use hdf5_reader::{ByteOrder, Datatype};

/// The type of the innermost elements of `datatype`, with its part of the message `stored`. If each
/// element is an array, its axes are added to `shape`, as h5py does.
pub(super) fn unwrap_arrays<'a>(
    mut datatype: &'a Datatype,
    mut stored: &'a [u8],
    shape: &mut Vec<usize>,
) -> (&'a Datatype, &'a [u8]) {
    while let Datatype::Array { base, dims } = datatype {
        shape.extend(dims.iter().map(|&dim| dim as usize));
        // The rank and the dims follow the first 8 bytes. Before version 3 the rank is padded, and
        // each dim has a place in a permutation that is never used.
        let is_old = stored.first().is_some_and(|first| first >> 4 < 3);
        let own_bytes = if is_old { 12 + 8 * dims.len() } else { 9 + 4 * dims.len() };
        stored = stored.get(own_bytes..).unwrap_or_default();
        datatype = base;
    }
    (datatype, stored)
}

/// NumPy's type string for `datatype`, as h5py would give it. `stored` is its message in the file.
pub(super) fn code(datatype: &Datatype, stored: &[u8]) -> Option<String> {
    // The library passes over the properties of a number, which follow the message's first 8 bytes.
    // They begin with the offset and the count of the bits in use, and end with a float's mantissa.
    let property = |at: usize| stored.get(8 + at).copied().map(usize::from);
    let uses_all_bits =
        |size: u8| property(0) == Some(0) && property(2) == Some(8 * usize::from(size));
    let is_vax = stored.get(1).is_some_and(|flags| flags & 0x40 != 0);
    match *datatype {
        Datatype::FixedPoint { size, .. } if !uses_all_bits(size) => None,
        Datatype::FloatingPoint { size, byte_order } => match (size, property(7)?) {
            (2, 7) => Some(format!("{}bfloat16", sign_of(byte_order))),
            (2, 10) | (4, 23) | (8, 52) if !is_vax => usual_code(datatype),
            _ => None,
        },
        _ => usual_code(datatype),
    }
}

/// The type string, if each number in `datatype` is laid out as is usual for its size.
fn usual_code(datatype: &Datatype) -> Option<String> {
    match datatype {
        Datatype::FixedPoint { size, signed, byte_order } => {
            Some(format!("{}{}{size}", sign_of(*byte_order), if *signed { 'i' } else { 'u' }))
        }
        Datatype::FloatingPoint { size, byte_order } => {
            Some(format!("{}f{size}", sign_of(*byte_order)))
        }
        Datatype::Opaque { size, .. } => Some(format!("|V{size}")),
        Datatype::String { size: StringSize::Fixed(size), .. } => Some(format!("|S{size}")),
        Datatype::Enum { base, members } => {
            let names = members.iter().map(|member| &*member.name);
            let is_byte = matches!(**base, Datatype::FixedPoint { size: 1, .. });
            if is_byte && names.eq(["FALSE", "TRUE"]) {
                Some("|b1".into())
            } else {
                usual_code(base)
            }
        }
        Datatype::Compound { size, fields } => match &fields[..] {
            [real, imaginary]
                if (&*real.name, &*imaginary.name, real.byte_offset) == ("r", "i", 0) =>
            {
                let part = usual_code(&real.datatype)?;
                let is_pair = part[1..] == format!("f{}", size / 2)
                    && usual_code(&imaginary.datatype)? == part;
                is_pair.then(|| format!("{}c{size}", &part[..1]))
            }
            _ => None,
        },
        _ => None,
    }
}

fn sign_of(order: ByteOrder) -> char {
    match order {
        ByteOrder::LittleEndian => '<',
        ByteOrder::BigEndian => '>',
    }
}
