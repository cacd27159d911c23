//! Sorted entries in little memory: each key only as far as it differs from the one before.

use std::ops::Range;

use super::encode::push_varint;
use crate::wire::Input;

/// Which file holds a value, and where.
pub(super) type Place = (u32, Range<u64>);

#[derive(Debug)]
pub(super) struct Run(Vec<u8>);

impl Run {
    pub fn of<'a>(sorted: impl Iterator<Item = (&'a [u8], Place)>) -> Run {
        let mut bytes = Vec::new();
        let mut previous: &[u8] = &[];
        for (key, (file, range)) in sorted {
            let shared = key.iter().zip(previous).take_while(|(a, b)| a == b).count();
            let rest = &key[shared..];
            // The number for an inline value is the largest, and so becomes the shortest.
            let file = file.wrapping_add(1).into();
            for number in
                [shared as u64, rest.len() as u64, file, range.start, range.end - range.start]
            {
                push_varint(&mut bytes, number);
            }
            bytes.extend_from_slice(rest);
            previous = key;
        }
        bytes.shrink_to_fit();
        Run(bytes)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Vec<u8>, Place)> {
        let mut input = Input(&self.0);
        let mut key = Vec::new();
        std::iter::from_fn(move || {
            if input.0.is_empty() {
                return None;
            }
            let [shared, rest, file, start, length] =
                [(); 5].map(|()| input.varint().expect("we wrote it"));
            key.truncate(shared as usize);
            key.extend_from_slice(input.take(rest).expect("we wrote it"));
            Some((key.clone(), ((file as u32).wrapping_sub(1), start..start + length)))
        })
    }
}
