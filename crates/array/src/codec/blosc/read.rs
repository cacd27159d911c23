//! Decoding a buffer a block at a time.

use std::io::{self, BufRead, Read};

use splashdown_base::{Error, Result};
use zstd::zstd_safe::{DCtx, DParameter, get_error_name};

use super::shuffle::{join_bit_planes, join_planes};
use super::{
    BIT_SHUFFLE, BYTE_SHUFFLE, HEADER_BYTES, Header, MAX_BLOCK_BYTES, SEAL_MARK, Seal,
    UNCOMPRESSED, UNSPLIT, ZSTD, blosclz,
};
use crate::codec::checked::{Checked, read_u32};
use crate::codec::{Context, Decoded, Stored, check_length, explain};

/// The memory that decoding a block takes. None of it shrinks, so that none is filled twice.
#[derive(Default)]
pub struct Buffers {
    stream: Vec<u8>,
    planes: Vec<u8>,
}

fn corrupt(what: &str) -> Error {
    Error::damaged(format!("a Blosc chunk is corrupt: {what}"))
}

/// The first `length` bytes of `buffer`, which grows if it must.
fn room(buffer: &mut Vec<u8>, length: usize) -> &mut [u8] {
    if buffer.len() < length {
        buffer.resize(length, 0);
    }
    &mut buffer[..length]
}

/// Opens a buffer that should decode to `length` bytes.
pub fn open<'a>(stored: Stored<'a>, length: u64, context: &'a mut Context) -> Result<Decoded<'a>> {
    let explain = |error| explain(error, length);
    let mut input = stored.open()?;
    let mut header = [0; HEADER_BYTES];
    input.read_exact(&mut header).map_err(explain)?;
    let mut head = header.to_vec();
    let header = Header::parse(&header).ok_or_else(|| corrupt("its header is not Blosc 1's"))?;
    check_length(header.decoded_bytes as u64, length)?;
    if header.has(UNCOMPRESSED) {
        if header.stored_bytes != HEADER_BYTES + header.decoded_bytes {
            return Err(corrupt("its header gives two lengths"));
        }
        return Ok(Decoded { stream: input, has_checksum: false });
    }
    if !(1..=MAX_BLOCK_BYTES).contains(&header.block_bytes) {
        return Err(corrupt("its block size is out of range"));
    }
    let starts = (0..header.blocks()).map(|_| read_u32(&mut input));
    let starts = starts.collect::<io::Result<Vec<u32>>>().map_err(explain)?;
    head.extend(starts.iter().flat_map(|start| start.to_le_bytes()));

    let sealed_start = head.len() + size_of::<Seal>();
    let is_sealed = starts.iter().min().is_some_and(|&first| first as usize > head.len());
    let (mut input, position) = if is_sealed {
        (unseal(input, &head, header).map_err(explain)?, sealed_start)
    } else {
        (input, head.len())
    };
    let (zstd, buffers) = context.parts();
    // The seal covers all that the frames' checksums do, in less time.
    zstd.set_parameter(DParameter::ForceIgnoreChecksum(is_sealed)).expect("no frame is under way");
    if is_sealed && header.flags == ZSTD | UNSPLIT && header.blocks() == 1 {
        // The block is the whole chunk, which need not be held: its frames stream as they are.
        read_u32(&mut input).map_err(explain)?;
        let stream = Box::new(zstd::Decoder::with_context(input, zstd));
        return Ok(Decoded { stream, has_checksum: true });
    }
    let blocks = Blocks {
        stored,
        input,
        position: position as u64,
        header,
        is_sealed,
        starts: starts.into_iter(),
        left: header.decoded_bytes,
        block: Block::default(),
        zstd,
        buffers,
    };
    Ok(Decoded { stream: Box::new(blocks), has_checksum: is_sealed })
}

/// Reads the seal that follows `head`, and returns the rest of the buffer, checked against it.
fn unseal<'a>(
    mut input: Box<dyn BufRead + 'a>,
    head: &[u8],
    header: Header,
) -> io::Result<Box<dyn BufRead + 'a>> {
    let mut seal = Seal::default();
    input.read_exact(seal.as_flattened_mut())?;
    let [mark, crc] = seal;
    let rest = header.stored_bytes.checked_sub(head.len() + size_of::<Seal>());
    let Some(rest) = rest.filter(|_| mark == SEAL_MARK) else {
        return Err(corrupt("its first block is not where it should be").into());
    };
    Ok(Box::new(Checked::by_crc32(input, head, rest as u64, u32::from_le_bytes(crc))))
}

struct Blocks<'a> {
    stored: Stored<'a>,
    input: Box<dyn BufRead + 'a>,
    /// Where in the buffer `input` stands.
    position: u64,
    header: Header,
    is_sealed: bool,
    /// Where each block that is still to come starts.
    starts: std::vec::IntoIter<u32>,
    /// The decoded bytes in those blocks.
    left: usize,
    block: Block,
    zstd: &'a mut DCtx<'static>,
    buffers: &'a mut Buffers,
}

/// The block in hand, which lies decompressed but still shuffled in [`Buffers::planes`].
#[derive(Default)]
struct Block {
    length: usize,
    /// How many planes it has, which is one if it is not shuffled.
    planes: usize,
    /// How many of its bytes have been read.
    taken: usize,
}

impl Blocks<'_> {
    fn move_to(&mut self, start: u64) -> io::Result<()> {
        if self.is_sealed && start != self.position {
            return Err(corrupt("a block is not where it should be").into());
        }
        if start < self.header.offsets_end() as u64 {
            return Err(corrupt("a block starts inside its header").into());
        }
        // A compressor with several threads stores its blocks in the order in which they finish, so
        // the next block may lie behind us.
        if start < self.position {
            self.input = self.stored.open()?;
            self.position = 0;
        }
        io::copy(&mut (&mut self.input).take(start - self.position), &mut io::sink())?;
        self.position = start;
        Ok(())
    }

    fn decode_block(&mut self) -> io::Result<Block> {
        let Header { item_size, block_bytes, flags, .. } = self.header;
        let length = self.left.min(block_bytes);
        self.left -= length;
        let count = length / item_size;
        let planes = room(&mut self.buffers.planes, length);
        for part in planes.chunks_mut(if self.header.is_split(length) { count } else { length }) {
            let stored = read_u32(&mut self.input)? as usize;
            if stored > 2 * part.len() + 1024 {
                return Err(corrupt("a block is larger than its content").into());
            }
            self.position += 4 + stored as u64;
            if stored == part.len() {
                self.input.read_exact(part)?;
            } else {
                let stream = room(&mut self.buffers.stream, stored);
                self.input.read_exact(stream)?;
                decompress(flags >> 5, stream, part, self.zstd)?;
            }
        }
        if self.header.has(BYTE_SHUFFLE) && item_size > 1 {
            return Ok(Block { length, planes: item_size, taken: 0 });
        }
        // Blosc shuffles bits only if the elements come in whole eights.
        if !self.header.has(BIT_SHUFFLE) || count == 0 || !count.is_multiple_of(8) {
            return Ok(Block { length, planes: 1, taken: 0 });
        }
        let bit_planes = room(&mut self.buffers.stream, count);
        for plane in planes.chunks_exact_mut(count).take(item_size) {
            bit_planes.copy_from_slice(plane);
            join_bit_planes(bit_planes, plane);
        }
        Ok(Block { length, planes: item_size, taken: 0 })
    }
}

impl Read for Blocks<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.block.taken == self.block.length {
            let Some(start) = self.starts.next() else {
                // A checksum of the stored bytes is checked at their end.
                return io::copy(&mut self.input, &mut io::sink()).map(|_| 0);
            };
            self.move_to(start.into())?;
            self.block = self.decode_block()?;
        }
        let count = self.block.unshuffle(&self.buffers.planes, out);
        self.block.taken += count;
        Ok(count)
    }
}

impl Block {
    /// Puts some of the next bytes into `out`, and returns how many.
    fn unshuffle(&self, shuffled: &[u8], out: &mut [u8]) -> usize {
        let Block { length, planes: item_size, taken } = *self;
        let count = length / item_size;
        let (planes, rest) = shuffled[..length].split_at(count * item_size);
        if let Some(offset) = taken.checked_sub(planes.len()) {
            // The bytes after the last whole element are not shuffled.
            let bytes = out.len().min(rest.len() - offset);
            out[..bytes].copy_from_slice(&rest[offset..][..bytes]);
            return bytes;
        }
        let (element, byte) = (taken / item_size, taken % item_size);
        if byte != 0 || out.len() < item_size {
            let Some(first) = out.first_mut() else { return 0 };
            *first = planes[byte * count + element];
            return 1;
        }
        let bytes = (out.len() / item_size).min(count - element) * item_size;
        join_planes(planes, item_size, element, &mut out[..bytes]);
        bytes
    }
}

fn decompress(compressor: u8, stream: &[u8], out: &mut [u8], zstd: &mut DCtx) -> io::Result<()> {
    let length = match compressor {
        0 => blosclz::decode(stream, out).ok_or_else(|| corrupt("a block does not decompress"))?,
        1 => lz4_flex::block::decompress_into(stream, out).map_err(io::Error::other)?,
        2 => snap::raw::Decoder::new().decompress(stream, out).map_err(io::Error::other)?,
        3 => flate2::bufread::ZlibDecoder::new(stream).read_exact(out).map(|()| out.len())?,
        4 => zstd.decompress(out, stream).map_err(|code| io::Error::other(get_error_name(code)))?,
        other => return Err(corrupt(&format!("Blosc has no compressor number {other}")).into()),
    };
    if length != out.len() {
        return Err(corrupt("a block is shorter than declared").into());
    }
    Ok(())
}
