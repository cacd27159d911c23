//! Blosc 1 buffers, decoded a block at a time.

use std::io::{self, BufRead, Read};

use splashdown_base::{Error, Result};

use splashdown_storage::Blob;

use super::{check_length, explain};

const HEADER_BYTES: u64 = 16;
/// Blosc itself chooses blocks of at most a few MiB.
const MAX_BLOCK_BYTES: usize = 64 << 20;

const BYTE_SHUFFLE: u8 = 0x01;
const UNCOMPRESSED: u8 = 0x02;
const BIT_SHUFFLE: u8 = 0x04;
const UNSPLIT: u8 = 0x10;

pub struct Blosc<'a> {
    blob: &'a Blob,
    input: Box<dyn BufRead + 'a>,
    /// Where in the blob `input` stands.
    position: u64,
    flags: u8,
    item_size: usize,
    block_bytes: usize,
    /// Where each block that is still to come starts.
    starts: std::vec::IntoIter<u32>,
    /// The decoded bytes in those blocks.
    left: usize,
    block: io::Cursor<Vec<u8>>,
}

fn corrupt(what: &str) -> Error {
    Error::damaged(format!("a Blosc chunk is corrupt: {what}"))
}

fn read_u32(input: &mut impl Read) -> io::Result<u32> {
    let mut bytes = [0; 4];
    input.read_exact(&mut bytes).map(|()| u32::from_le_bytes(bytes))
}

impl<'a> Blosc<'a> {
    /// Opens a buffer that should decode to `length` bytes.
    pub fn open(blob: &'a Blob, length: u64) -> Result<Blosc<'a>> {
        let mut input = blob.open()?;
        let mut word = || read_u32(&mut input).map_err(|error| explain(error, length));
        let [version, _, flags, item_size] = word()?.to_le_bytes();
        let (left, block_bytes, _stored_bytes) = (word()? as usize, word()? as usize, word()?);
        if version != 2 || item_size == 0 {
            return Err(corrupt("its header is not Blosc 1's"));
        }
        check_length(left as u64, length)?;
        let mut starts = Vec::new();
        if flags & UNCOMPRESSED == 0 {
            if !(1..=MAX_BLOCK_BYTES).contains(&block_bytes) {
                return Err(corrupt("its block size is out of range"));
            }
            starts = (0..left.div_ceil(block_bytes)).map(|_| word()).collect::<Result<_>>()?;
        }
        let position = HEADER_BYTES + 4 * starts.len() as u64;
        let (item_size, starts, block) =
            (item_size.into(), starts.into_iter(), io::Cursor::default());
        Ok(Blosc { blob, input, position, flags, item_size, block_bytes, starts, left, block })
    }

    fn decode_block(&mut self, start: u64) -> io::Result<Vec<u8>> {
        // A compressor with several threads stores its blocks in the order in which they finish, so
        // the next block may lie behind us.
        if start < self.position {
            (self.input, self.position) = (self.blob.open()?, 0);
        }
        io::copy(&mut (&mut self.input).take(start - self.position), &mut io::sink())?;
        self.position = start;

        let length = self.left.min(self.block_bytes);
        self.left -= length;
        let split = self.flags & UNSPLIT == 0
            && length == self.block_bytes
            && self.item_size <= 16
            && length / self.item_size >= 128;
        let mut block = vec![0; length];
        for part in block.chunks_mut(if split { length / self.item_size } else { length }) {
            let stored = read_u32(&mut self.input)? as usize;
            if stored > 2 * part.len() + 64 {
                return Err(corrupt("a block is larger than its content").into());
            }
            let mut packed = vec![0; stored];
            self.input.read_exact(&mut packed)?;
            self.position += 4 + stored as u64;
            self.unpack(&packed, part)?;
        }
        Ok(match self.flags {
            flags if flags & BYTE_SHUFFLE != 0 => unshuffle_bytes(&block, self.item_size),
            flags if flags & BIT_SHUFFLE != 0 => unshuffle_bits(&block, self.item_size),
            _ => block,
        })
    }

    fn unpack(&self, packed: &[u8], out: &mut [u8]) -> io::Result<()> {
        if packed.len() == out.len() {
            out.copy_from_slice(packed);
            return Ok(());
        }
        let length = match self.flags >> 5 {
            0 => blosclz(packed, out).ok_or_else(|| corrupt("a block does not decompress"))?,
            1 => lz4_flex::block::decompress_into(packed, out).map_err(io::Error::other)?,
            2 => snap::raw::Decoder::new().decompress(packed, out).map_err(io::Error::other)?,
            3 => flate2::bufread::ZlibDecoder::new(packed).read_exact(out).map(|()| out.len())?,
            4 => zstd::bulk::decompress_to_buffer(packed, out)?,
            other => {
                let cause = format!("Blosc's compressor number {other} is not supported");
                return Err(Error::unsupported(cause).into());
            }
        };
        if length != out.len() {
            return Err(corrupt("a block is shorter than declared").into());
        }
        Ok(())
    }
}

impl Read for Blosc<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.flags & UNCOMPRESSED != 0 {
            return self.input.read(out);
        }
        if self.block.fill_buf()?.is_empty()
            && let Some(start) = self.starts.next()
        {
            self.block = io::Cursor::new(self.decode_block(start.into())?);
        }
        self.block.read(out)
    }
}

/// Decodes BloscLZ, Blosc's own compressor, for which there is no crate. Returns the length.
///
/// The top three bits of a control byte are zero for a run of literal bytes, and otherwise give the
/// length of a match. The other five give the run's length, or the top of the match's distance.
fn blosclz(mut packed: &[u8], out: &mut [u8]) -> Option<usize> {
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

/// Undoes storing all first bytes, then all second bytes, and so on. A rest stays as it is.
fn unshuffle_bytes(block: &[u8], item_size: usize) -> Vec<u8> {
    let (count, mut out) = (block.len() / item_size, block.to_vec());
    for (index, plane) in block.chunks_exact(count.max(1)).take(item_size).enumerate() {
        for (element, &byte) in out.chunks_exact_mut(item_size).zip(plane) {
            element[index] = byte;
        }
    }
    out
}

/// The same for bits. Blosc shuffles them only if the elements come in whole eights.
fn unshuffle_bits(block: &[u8], item_size: usize) -> Vec<u8> {
    let (count, mut out) = (block.len() / item_size, block.to_vec());
    if count == 0 || count % 8 != 0 {
        return out;
    }
    out[..count * item_size].fill(0);
    for (bit, plane) in block.chunks_exact(count / 8).take(item_size * 8).enumerate() {
        for (index, element) in out.chunks_exact_mut(item_size).enumerate() {
            element[bit / 8] |= (plane[index / 8] >> (index % 8) & 1) << (bit % 8);
        }
    }
    out
}
