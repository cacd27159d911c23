//! A leaf as a Zarr array: its metadata and the keys of its chunks.

pub(crate) mod chunking;
pub(crate) mod chunks;

use splashdown_array::{DType, Grid, Leaf, Region};
use splashdown_storage::{Error, Result};

use super::key;
use crate::names::{V2_FILE, V3_FILE};

/// As in Orbax. Weights have no repeats for a higher level to find.
pub(crate) const ZSTD_LEVEL: i32 = 1;

pub(crate) struct ZarrArray {
    pub leaf: Leaf,
    pub dtype: DType,
    pub grid: Grid,
    zarr3: bool,
}

impl ZarrArray {
    pub fn new(leaf: &Leaf, grid: Grid, zarr3: bool) -> Result<ZarrArray> {
        let dtype = leaf.array()?.dtype;
        if [DType::U2, DType::U4, DType::F8E4M3].contains(&dtype) {
            let cause =
                format!("Orbax cannot restore {dtype}; leave the leaf out, or write safetensors");
            return Err(Error::unsupported(cause).in_leaf(leaf.name()));
        }
        Ok(ZarrArray { leaf: leaf.clone(), dtype, grid, zarr3 })
    }

    pub fn chunk_bytes(&self) -> usize {
        self.grid.cell.iter().product::<usize>() * self.dtype.size()
    }

    /// The key and the JSON of the metadata.
    pub fn metadata(&self) -> (String, Vec<u8>) {
        let (dtype, shape, cell) = (self.dtype, &self.grid.bounds.shape, &self.grid.cell);
        if !self.zarr3 {
            let code = dtype.numpy_code().unwrap_or_else(|| dtype.to_string());
            // TensorStore refuses a `checksum` field here, but checks the one in each frame.
            let json = format!(
                r#"{{"chunks":{cell:?},"compressor":{{"id":"zstd","level":{ZSTD_LEVEL}}},"dimension_separator":".","dtype":"{code}","fill_value":null,"filters":null,"order":"C","shape":{shape:?},"zarr_format":2}}"#
            );
            return (key(self.leaf.name(), V2_FILE), json.into_bytes());
        }
        let fill = match dtype {
            DType::Bool => "false",
            // The type has no zero.
            DType::F8E8M0Fnu => "5.877471754111438e-39",
            _ if dtype.is_complex() => "[0.0,0.0]",
            _ => "0",
        };
        let endian = if dtype.size() > 1 { r#","configuration":{"endian":"little"}"# } else { "" };
        let json = format!(
            r#"{{"chunk_grid":{{"configuration":{{"chunk_shape":{cell:?}}},"name":"regular"}},"chunk_key_encoding":{{"name":"default"}},"codecs":[{{"name":"bytes"{endian}}},{{"name":"zstd","configuration":{{"checksum":true,"level":{ZSTD_LEVEL}}}}}],"data_type":"{dtype}","fill_value":{fill},"node_type":"array","shape":{shape:?},"zarr_format":3}}"#
        );
        (key(self.leaf.name(), V3_FILE), json.into_bytes())
    }

    /// The key of the chunk whose first element is at `start`.
    pub fn chunk_key(&self, start: &[usize]) -> String {
        let position = start.iter().zip(&self.grid.cell).map(|(at, dim)| (at / dim).to_string());
        let name = match (self.zarr3, start.len()) {
            (true, _) => position.fold("c".to_owned(), |name, index| name + "/" + &index),
            (false, 0) => "0".to_owned(),
            (false, _) => position.collect::<Vec<_>>().join("."),
        };
        key(self.leaf.name(), &name)
    }

    /// The array as boxes of whole chunks, each within `bytes` if one chunk is.
    pub fn split(&self, bytes: u64) -> impl Iterator<Item = Region> {
        let counts = Region::whole(&self.grid.counts().collect::<Vec<_>>());
        let chunks = Grid::slabs(counts, self.chunk_bytes(), bytes as usize).cell;
        let cell = chunks.iter().zip(&self.grid.cell).map(|(count, dim)| count * dim).collect();
        let boxes = Grid { bounds: self.grid.bounds.clone(), cell };
        (0..boxes.len()).map(move |index| boxes.clipped_cell(index))
    }
}

/// Whole chunks of an array, which one part writes.
pub(crate) type Share<'a> = (&'a ZarrArray, Region);
