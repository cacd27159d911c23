//! Encoding a chunk that is held whole, as its array's metadata declares.

use splashdown_array::PlaneEncoder;
use splashdown_base::Result;
use zstd::bulk::Compressor;
use zstd::stream::raw::CParameter;

use super::ZarrArray;
use crate::writer::Compression;
use crate::zarr::schema::LEVEL;

/// The settings of a zstd frame. Its checksum makes a flipped bit an error, in Orbax too. Without
/// one it often decodes to a wrong number.
pub(super) fn zstd_parameters(compression: Compression) -> [CParameter; 2] {
    // At its lowest level zstd hardly looks for repeats, and stores other bytes as they are.
    let level =
        if compression == Compression::None { zstd::zstd_safe::min_c_level() } else { LEVEL };
    [CParameter::CompressionLevel(level), CParameter::ChecksumFlag(true)]
}

/// Encodes one chunk after another in the same memory.
#[derive(Default)]
pub(super) struct ChunkEncoder {
    planes: Option<PlaneEncoder>,
    zstd: Compressor<'static>,
    stored: Vec<u8>,
}

impl ChunkEncoder {
    pub fn encode(&mut self, chunk: &[u8], array: &ZarrArray) -> Result<&[u8]> {
        if array.compression == Compression::Planes {
            let planes = self.planes.take().map_or_else(PlaneEncoder::new, Ok)?;
            self.planes.insert(planes).encode(chunk, array.dtype.size(), &mut self.stored)?;
            if array.zarr3 {
                // With this codec, which Zarr v2 lacks, Orbax checks Blosc's header too.
                self.stored.extend(crc32c::crc32c(&self.stored).to_le_bytes());
            }
        } else {
            for parameter in zstd_parameters(array.compression) {
                self.zstd.set_parameter(parameter)?;
            }
            self.stored.clear();
            self.stored.reserve(zstd::compress_bound(chunk.len()));
            self.zstd.compress_to_buffer(chunk, &mut self.stored)?;
        }
        Ok(&self.stored)
    }
}
