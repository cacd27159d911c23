//! Blosc 1 buffers. Any of them is read, and one kind is written.
//!
//! A buffer has a header, then the offset of each block, then the blocks. The bytes of a block's
//! elements may be shuffled into planes: all first bytes, then all second bytes, and so on. A block
//! is stored as one stream, or is split into one stream for each plane. Each stream follows its
//! length.
//!
//! Blosc has no checksum. In what we write, each stream is made of zstd frames that have one, which
//! every reader checks. Those do not cover the header and the offsets. So a [`Seal`] lies between
//! the offsets and the first block, where other readers never look.

mod blosclz;
mod read;
mod repeats;
mod shuffle;
#[cfg(test)]
mod tests;
mod write;

pub(super) use read::{Buffers, open};
pub use write::PlaneEncoder;

const HEADER_BYTES: usize = 16;
const VERSION: u8 = 2;

const BYTE_SHUFFLE: u8 = 0x01;
const UNCOMPRESSED: u8 = 0x02;
const BIT_SHUFFLE: u8 = 0x04;
const UNSPLIT: u8 = 0x10;
/// The top three bits of the flags give the compressor, of which zstd is number 4.
const ZSTD: u8 = 4 << 5;

/// Blosc itself chooses blocks of at most a few MiB.
const MAX_BLOCK_BYTES: usize = 64 << 20;
/// A block with fewer elements than this is never split.
const FEWEST_SPLIT_ELEMENTS: usize = 128;

/// [`SEAL_MARK`], and the CRC-32 of all the buffer's bytes before and after the seal.
type Seal = [[u8; 4]; 2];
/// The third byte is the seal's version. Read as the length of a stream, which is what other
/// buffers have in this place, the mark is negative.
const SEAL_MARK: [u8; 4] = *b"sd\x01\xff";

#[derive(Clone, Copy)]
struct Header {
    flags: u8,
    item_size: usize,
    decoded_bytes: usize,
    block_bytes: usize,
    /// The length of the whole buffer.
    stored_bytes: usize,
}

impl Header {
    /// Returns `None` if these bytes cannot be a header.
    fn parse(bytes: &[u8; HEADER_BYTES]) -> Option<Header> {
        let words = bytes.as_chunks::<4>().0;
        let [version, _, flags, item_size] = words[0];
        let size = |word: usize| u32::from_le_bytes(words[word]) as usize;
        (version == VERSION && item_size != 0).then(|| Header {
            flags,
            item_size: item_size.into(),
            decoded_bytes: size(1),
            block_bytes: size(2),
            stored_bytes: size(3),
        })
    }

    fn to_bytes(self) -> [u8; HEADER_BYTES] {
        const VERSION_OF_ZSTD_STREAMS: u8 = 1;
        let size = |bytes: usize| (bytes as u32).to_le_bytes();
        bytemuck::cast([
            [VERSION, VERSION_OF_ZSTD_STREAMS, self.flags, self.item_size as u8],
            size(self.decoded_bytes),
            size(self.block_bytes),
            size(self.stored_bytes),
        ])
    }

    fn has(self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    fn blocks(self) -> usize {
        self.decoded_bytes.div_ceil(self.block_bytes)
    }

    /// Where the offsets of the blocks end.
    fn offsets_end(self) -> usize {
        HEADER_BYTES + 4 * self.blocks()
    }

    /// Whether a block of `length` bytes has a stream for each plane. A short last block has not.
    fn is_split(self, length: usize) -> bool {
        !self.has(UNSPLIT)
            && length == self.block_bytes
            && self.item_size <= 16
            && length / self.item_size >= FEWEST_SPLIT_ELEMENTS
    }
}
