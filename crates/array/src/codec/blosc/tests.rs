use std::io::Read;

use fastrand::Rng;
use splashdown_base::Result;
use splashdown_storage::Blob;

use super::shuffle::{extract_plane, join_bit_planes, join_planes};
use super::*;
use crate::codec::{Codec, Context, Encoding, check_length, explain};

fn noise(rng: &mut Rng, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    rng.fill(&mut bytes);
    bytes
}

/// Floats like trained weights, of which the top `item_size` bytes are kept.
fn weights(rng: &mut Rng, count: usize, item_size: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    for _ in 0..count {
        let value = (rng.f64() + rng.f64() + rng.f64() - 1.5) * 0.04;
        match item_size {
            8 => bytes.extend(value.to_le_bytes()),
            _ => bytes.extend(&(value as f32).to_le_bytes()[4 - item_size..]),
        }
    }
    bytes
}

fn encode(chunk: &[u8], item_size: usize) -> Vec<u8> {
    let mut buffer = Vec::new();
    PlaneEncoder::new().unwrap().encode(chunk, item_size, &mut buffer).unwrap();
    buffer
}

/// Decodes in reads of at most `step` bytes, and says whether there was a checksum.
fn decode(
    encoding: impl Into<Encoding>,
    stored: &[u8],
    length: usize,
    step: usize,
    context: &mut Context,
) -> Result<(Vec<u8>, bool)> {
    let blob = Blob::memory(stored.to_vec());
    let mut decoded = encoding.into().open(&blob, length as u64, context)?;
    let mut bytes = vec![0; length];
    let read = bytes.chunks_mut(step).try_for_each(|part| decoded.stream.read_exact(part));
    let more = read.and_then(|()| decoded.stream.read(&mut [0]));
    let more = more.map_err(|error| explain(error, length as u64))?;
    check_length((length + more) as u64, length as u64)?;
    Ok((bytes, decoded.has_checksum))
}

fn plain_zstd(chunk: &[u8]) -> usize {
    let checksum_bytes = 4;
    zstd::bulk::compress(chunk, 1).unwrap().len() + checksum_bytes
}

#[test]
fn shuffling_agrees_with_its_definition() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..300 {
        let (item_size, count) = (rng.usize(1..=17), rng.usize(1..400));
        let elements = noise(&mut rng, item_size * count);
        let plane = |byte| elements.iter().copied().skip(byte).step_by(item_size);
        let planes: Vec<u8> = (0..item_size).flat_map(plane).collect();
        let first = rng.usize(..count);
        let mut joined = vec![0; rng.usize(..=count - first) * item_size];
        join_planes(&planes, item_size, first, &mut joined);
        assert!(elements[first * item_size..].starts_with(&joined), "{count} of {item_size}");
        if [2, 4, 8].contains(&item_size) {
            let (byte, mut found) = (rng.usize(..item_size), vec![0; count]);
            extract_plane(&elements, item_size, byte, &mut found);
            assert!(plane(byte).eq(found), "{count} of {item_size}");
        }

        let bit_planes = noise(&mut rng, 8 * count);
        let mut bytes = vec![0; 8 * count];
        join_bit_planes(&bit_planes, &mut bytes);
        for (index, byte) in bytes.into_iter().enumerate() {
            let bit = |bit: usize| (bit_planes[bit * count + index / 8] >> (index % 8) & 1) << bit;
            assert_eq!(byte, (0..8).map(bit).sum::<u8>());
        }
    }
}

#[test]
fn any_chunk_comes_back_in_reads_of_any_length() {
    let mut rng = Rng::with_seed(2);
    let mut encoder = PlaneEncoder::new().unwrap();
    let mut buffer = Vec::new();
    let mut context = Context::default();
    // The edges of splitting and of blocks.
    let edges = [1, 127, 128, 129, 131_071, 131_072, 131_073, 131_072 + 127, 262_144 + 5000];
    for case in 0..200 {
        let item_size = 1 << (case % 5);
        let count = edges.get(case / 5).copied().unwrap_or_else(|| rng.usize(1..20_000));
        let length = count * item_size;
        let chunk = match rng.u8(..4) {
            0 => noise(&mut rng, length),
            1 => noise(&mut rng, 999).into_iter().cycle().take(length).collect(),
            _ => weights(&mut rng, length / item_size.min(8), item_size.min(8)),
        };
        encoder.encode(&chunk, item_size, &mut buffer).unwrap();
        let step = if rng.bool() { length } else { rng.usize(length / 999 + 1..=length) };
        let found = decode(Codec::Blosc, &buffer, length, step, &mut context).unwrap();
        assert!(found == (chunk, true), "{count} of {item_size} in steps of {step}");
    }
}

#[test]
fn every_flipped_bit_and_every_cut_is_caught() {
    let mut rng = Rng::with_seed(3);
    let mut context = Context::default();
    let cases = [
        (weights(&mut rng, 300, 4), 4),
        (weights(&mut rng, 700, 1), 1),
        (vec![0; 5000], 4),
        (weights(&mut rng, 262_144 + 200, 2), 2),
    ];
    for (chunk, item_size) in cases {
        let mut buffer = encode(&chunk, item_size);
        let mut fails = |stored: &[u8]| {
            let decoded = decode(Codec::Blosc, stored, chunk.len(), chunk.len(), &mut context);
            decoded.is_err_and(|error| error.is_damaged_or_unsupported())
        };
        // Of a long buffer, all of the header and the offsets and a sample of the rest.
        let stride = 1 + buffer.len() / 5000 * 99;
        for bit in (0..8 * buffer.len()).filter(|bit| *bit < 8 * 64 || bit % (stride | 1) == 0) {
            buffer[bit / 8] ^= 1 << (bit % 8);
            assert!(fails(&buffer), "bit {bit} of {} bytes", buffer.len());
            buffer[bit / 8] ^= 1 << (bit % 8);
        }
        assert!((0..buffer.len()).step_by(stride).all(|length| fails(&buffer[..length])));
        assert!(fails(&[&buffer[..], &[0]].concat()));
    }
}

#[test]
fn no_stream_or_buffer_is_as_long_as_a_plain_copy() {
    // Between bytes that compress a little and those that do not, one length is the content's own.
    let mut rng = Rng::with_seed(4);
    let mut context = Context::default();
    for zeros in 0..200 {
        let mut chunk = noise(&mut rng, 1000);
        chunk[..zeros].fill(0);
        let buffer = encode(&chunk, 1);
        let stream_bytes = buffer.len() - HEADER_BYTES - size_of::<Seal>() - 8;
        assert!(stream_bytes != chunk.len() && buffer.len() != HEADER_BYTES + chunk.len());
        assert_eq!(decode(Codec::Blosc, &buffer, 1000, 1000, &mut context).unwrap().0, chunk);
    }
}

#[test]
fn weights_take_less_room_than_in_plain_zstd() {
    let mut rng = Rng::with_seed(5);
    let halves = weights(&mut rng, 300_000, 2);
    let cast_up = halves.chunks(2).flat_map(|half| [0, 0, half[0], half[1]]).collect();
    let cases = [(weights(&mut rng, 300_000, 4), 4, 0.92), (halves, 2, 0.88), (cast_up, 4, 0.75)];
    for (chunk, item_size, share) in cases {
        let found = encode(&chunk, item_size).len() as f64 / plain_zstd(&chunk) as f64;
        assert!(found < share, "{found} for {item_size} bytes");
    }
}

#[test]
fn data_with_repeats_grows_by_no_more_than_the_header() {
    const LENGTH: usize = 2 << 20;
    let mut rng = Rng::with_seed(6);
    for case in 0..96 {
        let item_size = 1 << (case % 4);
        let mut chunk = weights(&mut rng, LENGTH / item_size, item_size);
        let row = item_size * (1 << rng.u32(3..14)) + item_size * rng.usize(..2);
        match case / 4 % 6 {
            // A row, or a whole matrix, that was broadcast.
            0 => chunk = chunk[..row].iter().copied().cycle().take(LENGTH).collect(),
            1 => chunk = chunk[..400_000].iter().copied().cycle().take(LENGTH).collect(),
            // The gradient of an embedding, and a pruned matrix.
            2 => chunk.chunks_mut(row).filter(|_| rng.u8(..4) > 0).for_each(|row| row.fill(0)),
            3 => chunk.chunks_mut(item_size).filter(|_| rng.u8(..10) > 0).for_each(|it| it.fill(0)),
            // Rows that were looked up in a small table, and values from a small palette.
            kind => {
                let unit = if kind == 4 { row } else { item_size };
                let table = chunk[..unit * rng.usize(2..30)].to_vec();
                for entry in chunk.chunks_exact_mut(unit) {
                    entry.copy_from_slice(&table[rng.usize(..table.len() / unit) * unit..][..unit]);
                }
            }
        }
        let (found, plain) = (encode(&chunk, item_size).len(), plain_zstd(&chunk));
        assert!(found <= plain + 40, "case {case} with rows of {row}: {found}, not {plain}");
    }
}

#[test]
fn a_crc32c_after_any_codec_catches_every_flipped_bit() {
    let chunk = weights(&mut Rng::with_seed(7), 200, 2);
    let mut context = Context::default();
    let frame = zstd::bulk::compress(&chunk, 1).unwrap();
    let forms =
        [(Codec::Raw, chunk.clone()), (Codec::Zstd, frame), (Codec::Blosc, encode(&chunk, 2))];
    for (codec, mut stored) in forms {
        stored.extend(crc32c::crc32c(&stored).to_le_bytes());
        let encoding = Encoding { codec, has_crc32c: true };
        let mut decode = |stored: &[u8]| decode(encoding, stored, chunk.len(), 33, &mut context);
        assert_eq!(decode(&stored).unwrap(), (chunk.clone(), true));
        for bit in 0..8 * stored.len() {
            let mut flipped = stored.clone();
            flipped[bit / 8] ^= 1 << (bit % 8);
            assert!(decode(&flipped).is_err(), "bit {bit} under {codec:?}");
        }
        assert!((0..stored.len()).all(|length| decode(&stored[..length]).is_err()));
    }
}
