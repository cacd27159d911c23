//! Writing a chunk as planes of bytes.
//!
//! The byte of a trained weight that holds its exponent has under three bits of entropy, and the
//! others are noise. Apart, the first shrinks by Huffman coding alone and the others are only
//! copied. That is smaller and faster than zstd over the mixed bytes, unless they have repeats.

use std::io::{self, Cursor};

use zstd::bulk::Compressor;
use zstd::zstd_safe::{CParameter, ParamSwitch};

use super::repeats::RepeatFinder;
use super::shuffle::extract_plane;
use super::{
    BYTE_SHUFFLE, FEWEST_SPLIT_ELEMENTS, HEADER_BYTES, Header, MAX_BLOCK_BYTES, SEAL_MARK, Seal,
    UNSPLIT, ZSTD,
};

/// The most that zstd codes with one table. A block's planes together still fit in the cache.
const PLANE_BYTES: usize = 128 << 10;
/// How much of a chunk is compressed both ways, to see whether its short repeats matter.
const SAMPLE_BYTES: usize = 128 << 10;
/// A zstd frame that holds nothing, and that decoders pass over.
const SKIPPABLE_FRAME: [u8; 8] = [0x50, 0x2a, 0x4d, 0x18, 0, 0, 0, 0];

/// Encodes one chunk after another as Blosc buffers, in the same memory.
pub struct PlaneEncoder {
    /// It does not look for repeats, and stores a plane as it is unless Huffman coding shrinks it.
    huffman: Compressor<'static>,
    /// It only copies, where `huffman` would first count all the bytes.
    storing: Compressor<'static>,
    /// zstd at the level that Orbax uses.
    matcher: Compressor<'static>,
    finder: RepeatFinder,
    plane: Vec<u8>,
    /// The buffer that is compared with the one in hand.
    other: Vec<u8>,
}

impl PlaneEncoder {
    /// A chunk may become one block. This is far below the 2 GiB that Blosc's sizes can express.
    pub const MAX_CHUNK_BYTES: usize = MAX_BLOCK_BYTES;

    /// An encoder that has allocated next to nothing yet.
    pub fn new() -> io::Result<PlaneEncoder> {
        let without_matches = |huffman: ParamSwitch| {
            let mut compressor = Compressor::new(zstd::zstd_safe::min_c_level())?;
            compressor.set_parameter(CParameter::LiteralCompressionMode(huffman))?;
            compressor.include_contentsize(false)?;
            compressor.include_checksum(true)?;
            io::Result::Ok(compressor)
        };
        let huffman = without_matches(ParamSwitch::Enable)?;
        let storing = without_matches(ParamSwitch::Disable)?;
        let mut matcher = Compressor::new(1)?;
        matcher.include_checksum(true)?;
        let finder = RepeatFinder::default();
        Ok(PlaneEncoder { huffman, storing, matcher, finder, plane: Vec::new(), other: Vec::new() })
    }

    /// Replaces the content of `out` with the buffer of `chunk`, whose elements have `item_size`.
    ///
    /// # Panics
    ///
    /// If the chunk is empty, or larger than [`Self::MAX_CHUNK_BYTES`].
    pub fn encode(&mut self, chunk: &[u8], item_size: usize, out: &mut Vec<u8>) -> io::Result<()> {
        assert!((1..=Self::MAX_CHUNK_BYTES).contains(&chunk.len()), "Blosc takes no such chunk");
        // The halves of the widest complex number are treated as two elements.
        let item_size = 1 << item_size.trailing_zeros().min(3);
        if chunk.len() < FEWEST_SPLIT_ELEMENTS * item_size {
            return as_one_frame(&mut self.matcher, chunk, out);
        }
        let may_match = self.may_gain_by_repeats(chunk, item_size, out)?;
        self.as_planes(chunk, item_size, out)?;
        if may_match {
            as_one_frame(&mut self.matcher, chunk, &mut self.other)?;
            if self.other.len() < out.len() {
                std::mem::swap(out, &mut self.other);
            }
        }
        Ok(())
    }

    /// Whether it is worth compressing all of `chunk` both ways. Numbers with few distinct values,
    /// such as bfloat16 that was cast up, have short repeats by chance and are still best in planes.
    fn may_gain_by_repeats(
        &mut self,
        chunk: &[u8],
        item_size: usize,
        scratch: &mut Vec<u8>,
    ) -> io::Result<bool> {
        if self.finder.find::<32>(chunk, item_size).is_some() {
            return Ok(true);
        }
        let Some(offset) = self.finder.find::<8>(chunk, item_size) else { return Ok(false) };
        let Some(last) = chunk.len().checked_sub(SAMPLE_BYTES) else { return Ok(true) };
        let sample = &chunk[offset.min(last)..][..SAMPLE_BYTES];
        self.as_planes(sample, item_size, scratch)?;
        let in_planes = scratch.len();
        as_one_frame(&mut self.matcher, sample, scratch)?;
        // The margin is for the repeats that only a longer history shows.
        Ok(scratch.len() < in_planes + in_planes / 8)
    }

    fn as_planes(&mut self, chunk: &[u8], item_size: usize, out: &mut Vec<u8>) -> io::Result<()> {
        if item_size == 1 {
            return as_one_frame(&mut self.huffman, chunk, out);
        }
        let block_bytes = chunk.len().min(PLANE_BYTES * item_size);
        let mut buffer = Buffer::new(ZSTD | BYTE_SHUFFLE, item_size, chunk.len(), block_bytes, out);
        for (index, block) in chunk.chunks(block_bytes).enumerate() {
            buffer.begin_block(index);
            let planes_in_stream = if buffer.header.is_split(block.len()) { 1 } else { item_size };
            self.plane.resize(block.len() / item_size, 0);
            for first in (0..item_size).step_by(planes_in_stream) {
                let start = buffer.begin_stream();
                for byte in first..first + planes_in_stream {
                    extract_plane(block, item_size, byte, &mut self.plane);
                    let compressor =
                        if is_noise(&self.plane) { &mut self.storing } else { &mut self.huffman };
                    buffer.add_frame(compressor, &self.plane)?;
                }
                let is_last =
                    index + 1 == buffer.header.blocks() && first + planes_in_stream == item_size;
                buffer.end_stream(start, planes_in_stream * self.plane.len(), is_last);
            }
        }
        buffer.seal();
        Ok(())
    }
}

/// Whether a sample of `plane` is so even that Huffman coding would save about a hundredth at most.
fn is_noise(plane: &[u8]) -> bool {
    const RUNS: usize = 32;
    const RUN_BYTES: usize = 64;
    const SAMPLED: usize = RUNS * RUN_BYTES;
    if plane.len() < SAMPLED {
        return false;
    }
    let mut counts = [0u32; 256];
    for part in plane.chunks_exact(plane.len() / RUNS).take(RUNS) {
        part[..RUN_BYTES].iter().for_each(|&byte| counts[usize::from(byte)] += 1);
    }
    // In pure noise one pair of bytes in 256 is equal. This allows an eighth more.
    let equal_pairs = counts.iter().map(|count| count * count).sum::<u32>() as usize - SAMPLED;
    equal_pairs < SAMPLED * (SAMPLED - 1) / 256 * 9 / 8
}

/// Makes a buffer whose one block is one frame of `compressor`, with nothing shuffled.
fn as_one_frame(compressor: &mut Compressor, chunk: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
    let mut buffer = Buffer::new(ZSTD | UNSPLIT, 1, chunk.len(), chunk.len(), out);
    buffer.begin_block(0);
    let start = buffer.begin_stream();
    buffer.add_frame(compressor, chunk)?;
    buffer.end_stream(start, chunk.len(), true);
    buffer.seal();
    Ok(())
}

/// A Blosc buffer that is being written.
struct Buffer<'a> {
    header: Header,
    bytes: &'a mut Vec<u8>,
}

impl<'a> Buffer<'a> {
    fn new(
        flags: u8,
        item_size: usize,
        decoded_bytes: usize,
        block_bytes: usize,
        bytes: &'a mut Vec<u8>,
    ) -> Buffer<'a> {
        let header = Header { flags, item_size, decoded_bytes, block_bytes, stored_bytes: 0 };
        bytes.clear();
        bytes.reserve_exact(zstd::compress_bound(decoded_bytes) + 1024);
        bytes.resize(header.offsets_end() + size_of::<Seal>(), 0);
        Buffer { header, bytes }
    }

    fn set_number(&mut self, offset: usize, number: usize) {
        self.bytes[offset..][..4].copy_from_slice(&(number as u32).to_le_bytes());
    }

    fn begin_block(&mut self, index: usize) {
        self.set_number(HEADER_BYTES + 4 * index, self.bytes.len());
    }

    /// Leaves room for a stream's length, and returns where that is.
    fn begin_stream(&mut self) -> usize {
        self.bytes.extend([0; 4]);
        self.bytes.len() - 4
    }

    fn add_frame(&mut self, compressor: &mut Compressor, content: &[u8]) -> io::Result<()> {
        self.bytes.reserve(zstd::compress_bound(content.len()));
        let end = self.bytes.len() as u64;
        let mut rest = Cursor::new(&mut *self.bytes);
        rest.set_position(end);
        compressor.compress_to_buffer(content, &mut rest).map(drop)
    }

    /// Ends the stream at `start`. It is padded until no flipped bit in its length or in an offset
    /// can lead a reader that does not know the seal past the checksums.
    fn end_stream(&mut self, start: usize, decoded_bytes: usize, is_last: bool) {
        loop {
            let end = self.bytes.len();
            let length = end - start - 4;
            // Blosc takes what is as long as its content for a plain copy, in a stream or a buffer.
            let is_like_copy = (length ^ decoded_bytes).count_ones() <= 1
                || end == HEADER_BYTES + self.header.decoded_bytes;
            // If all streams start at offsets of one parity, none is one bit away from another.
            let changes_parity = !is_last && (start ^ end).count_ones() % 2 == 1;
            if !is_like_copy && !changes_parity {
                return self.set_number(start, length);
            }
            self.bytes.extend(SKIPPABLE_FRAME);
        }
    }

    fn seal(mut self) {
        self.header.stored_bytes = self.bytes.len();
        self.bytes[..HEADER_BYTES].copy_from_slice(&self.header.to_bytes());
        let (before, rest) = self.bytes.split_at_mut(self.header.offsets_end());
        let (seal, after) = rest.split_at_mut(size_of::<Seal>());
        let mut crc = crc32fast::Hasher::new();
        crc.update(before);
        crc.update(after);
        seal.copy_from_slice([SEAL_MARK, crc.finalize().to_le_bytes()].as_flattened());
    }
}
