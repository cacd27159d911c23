//! Zip files, which hold `.npz` and PyTorch's checkpoints. Members are read lazily.

use std::{collections::BTreeMap, io::Read};

use ::zip::{CompressionMethod, ZipArchive, result::ZipError};
use splashdown_array::{
    ArraySource, BlockEmitter, Chunk, Codec, DType, Decode, LazyArray, ReadPlan, Region,
    SharedSink, explain, limits, unzip,
};
use splashdown_storage::{Blob, Cursor, Error, Location, Result};

pub(crate) const MAGIC: &[u8] = b"PK";

pub(crate) struct Archive {
    pub file: Location,
    pub members: BTreeMap<String, Member>,
}

#[derive(Clone)]
pub(crate) struct Member {
    stored: Blob,
    deflated: bool,
    crc: u32,
    /// The size once it is inflated.
    pub size: u64,
}

impl Archive {
    pub fn open(file: &Location) -> Result<Archive> {
        let damaged = |error| match error {
            ZipError::Io(error) if let Some(ours) = Error::inside(&error) => ours,
            other => Error::damaged(format!("the zip file is cut off or corrupt ({other})")),
        };
        let cursor = Cursor::new(file)?;
        let size = cursor.size;
        let mut zip = ZipArchive::new(cursor).map_err(damaged)?;
        limits::check_leaves(zip.len())?;
        let mut members = BTreeMap::new();
        for index in 0..zip.len() {
            let member = zip.by_index_raw(index).map_err(damaged)?;
            let deflated = member.compression() == CompressionMethod::DEFLATE;
            if member.encrypted() || !(deflated || member.compression() == CompressionMethod::STORE)
            {
                return Err(Error::unsupported("the zip file is encrypted or oddly compressed"));
            }
            let end = member.data_start().saturating_add(member.compressed_size());
            if end > size {
                return Err(file.cut_off(end));
            }
            let stored = Blob::Part(file.clone(), member.data_start()..end);
            let (name, crc, size) = (member.name().to_owned(), member.crc32(), member.size());
            members.insert(name, Member { stored, deflated, crc, size });
        }
        Ok(Archive { file: file.clone(), members })
    }
}

impl Member {
    pub fn open(&self) -> Result<impl Read + '_> {
        unzip(&self.stored, self.deflated, self.crc)
    }

    /// All of a member that holds metadata.
    pub fn read(&self) -> Result<Vec<u8>> {
        limits::check_metadata(self.size)?;
        let mut bytes = Vec::new();
        let read = self.open()?.take(self.size + 1).read_to_end(&mut bytes);
        if read.map_err(|error| explain(error, self.size))? as u64 == self.size {
            Ok(bytes)
        } else {
            Err(Error::damaged("a member of the zip file differs from its declared size"))
        }
    }

    /// The array whose C-order bytes fill the member after its first `skip` bytes.
    pub fn array(&self, skip: u64, dtype: DType, shape: &[usize]) -> Result<LazyArray> {
        let (needed, found) = (skip + limits::array_bytes(dtype, shape)?, self.size);
        if needed != found {
            let cause =
                format!("{dtype} {shape:?} takes {needed} bytes, but its member has {found}");
            return Err(Error::damaged(cause));
        }
        let chunk = Chunk {
            region: Region::whole(shape),
            item_size: dtype.size(),
            blob: Some(self.stored.clone()),
        };
        let codec = Codec::Zip { deflated: self.deflated, skip, crc: self.crc };
        LazyArray::new(dtype, shape, Zipped { chunk, codec })
    }
}

/// A member is one chunk, as its checksum covers all of it.
struct Zipped {
    chunk: Chunk,
    codec: Codec,
}

impl ArraySource for Zipped {
    fn plan<'a>(
        &'a self,
        region: &Region,
        sink: SharedSink<'a>,
        plan: &mut ReadPlan<'a>,
    ) -> Result<()> {
        plan.add(self, 0, region, &sink, || Ok(self.chunk.clone()))
    }

    fn is_sequential(&self) -> bool {
        true
    }
}

impl Decode for Zipped {
    fn decode(&self, chunk: &Chunk, emitter: &mut BlockEmitter) -> Result<()> {
        emitter.emit_stored(
            &chunk.region,
            chunk.blob.as_ref().expect("a member is stored"),
            self.codec,
        )
    }
}
