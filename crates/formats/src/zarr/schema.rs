//! `.zarray` and `zarr.json`.

use std::fmt::Write;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use splashdown_array::{Codec, DType, Encoding, Grid, Region, limits};
use splashdown_base::json::parse_json;
use splashdown_base::{Error, Result};

use super::fill_value;
use crate::writer::Compression;

/// The level of zstd that Orbax uses too. A higher one gains nothing, because weights have no
/// repeats to find.
pub(super) const LEVEL: i32 = 1;

pub(crate) struct Metadata {
    pub dtype: DType,
    pub big_endian: bool,
    pub chunks: Grid,
    pub encoding: Encoding,
    pub shards: Option<Shards>,
    /// One element; an error in it matters only once a chunk is missing.
    pub fill: Option<Result<Vec<u8>>>,
    separator: String,
    /// Whether a chunk's name starts with `c`.
    prefixed: bool,
}

/// How a stored value is cut into smaller chunks that are compressed one by one.
pub(crate) struct Shards {
    pub inner: Vec<usize>,
    pub index_first: bool,
    pub index_has_checksum: bool,
}

/// `.zarray`. TensorStore needs every field to be written, even those that are null.
#[derive(Deserialize, Serialize)]
struct V2 {
    chunks: Vec<usize>,
    compressor: Value,
    dimension_separator: Option<String>,
    dtype: Value,
    #[serde(default)]
    fill_value: Value,
    filters: Option<Vec<Value>>,
    order: String,
    shape: Vec<usize>,
    #[serde(default)]
    zarr_format: u8,
}

/// `zarr.json`.
#[derive(Deserialize, Serialize)]
struct V3 {
    chunk_grid: Named,
    chunk_key_encoding: Named,
    codecs: Vec<Named>,
    data_type: String,
    fill_value: Value,
    #[serde(default)]
    node_type: String,
    shape: Vec<usize>,
    #[serde(default, skip_serializing)]
    storage_transformers: Vec<Value>,
    #[serde(default)]
    zarr_format: u8,
}

/// A grid, a key encoding or a codec.
#[derive(Deserialize, Serialize, PartialEq)]
struct Named {
    name: String,
    #[serde(default, skip_serializing_if = "is_default")]
    configuration: Configuration,
}

/// The settings of all the kinds of [`Named`] together.
#[derive(Default, Deserialize, Serialize, PartialEq)]
#[serde(default)]
struct Configuration {
    #[serde(skip_serializing_if = "is_default")]
    chunk_shape: Option<Vec<usize>>,
    #[serde(skip_serializing_if = "is_default")]
    endian: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    checksum: Option<bool>,
    #[serde(skip_serializing_if = "is_default")]
    level: Option<i32>,
    #[serde(flatten, skip_deserializing)]
    blosc: Option<Blosc>,
    #[serde(skip_serializing)]
    separator: Option<String>,
    #[serde(skip_serializing)]
    codecs: Vec<Named>,
    #[serde(skip_serializing)]
    index_codecs: Vec<Named>,
    #[serde(skip_serializing)]
    index_location: Option<String>,
}

/// The settings of Zarr v3's codec `blosc`. Only writers go by them: a buffer describes itself.
#[derive(Serialize, PartialEq)]
struct Blosc {
    blocksize: usize,
    clevel: i32,
    cname: &'static str,
    shuffle: &'static str,
    typesize: usize,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// The `.zarray` of an array whose chunks have `compression`.
pub(super) fn write_v2(dtype: DType, chunks: &Grid, compression: Compression) -> Vec<u8> {
    let compressor = match compression {
        Compression::Planes => {
            json!({"blocksize": 0, "clevel": LEVEL, "cname": "zstd", "id": "blosc", "shuffle": 1})
        }
        // TensorStore refuses a `checksum` field here, but it checks the one in each frame.
        Compression::Zstd | Compression::None => json!({"id": "zstd", "level": LEVEL}),
    };
    let zarray = V2 {
        chunks: chunks.cell.clone(),
        compressor,
        dimension_separator: Some(".".into()),
        dtype: dtype.numpy_code().unwrap_or_else(|| dtype.to_string()).into(),
        fill_value: Value::Null,
        filters: None,
        order: "C".into(),
        shape: chunks.bounds.shape.clone(),
        zarr_format: 2,
    };
    serde_json::to_vec(&zarray).expect("it is plain data")
}

/// The `zarr.json` of an array whose chunks have `compression`.
pub(super) fn write_v3(dtype: DType, chunks: &Grid, compression: Compression) -> Vec<u8> {
    let named = |name: &str, configuration| Named { name: name.into(), configuration };
    let (none, endian) = (Configuration::default, (dtype.size() > 1).then(|| "little".into()));
    let mut codecs = vec![named("bytes", Configuration { endian, ..none() })];
    match compression {
        Compression::Planes => {
            let typesize = dtype.size();
            let blosc =
                Blosc { blocksize: 0, clevel: LEVEL, cname: "zstd", shuffle: "shuffle", typesize };
            codecs.push(named("blosc", Configuration { blosc: Some(blosc), ..none() }));
            codecs.push(named("crc32c", none()));
        }
        Compression::Zstd | Compression::None => {
            codecs.push(named(
                "zstd",
                Configuration { checksum: Some(true), level: Some(LEVEL), ..none() },
            ));
        }
    }
    let array = V3 {
        chunk_grid: named(
            "regular",
            Configuration { chunk_shape: Some(chunks.cell.clone()), ..none() },
        ),
        chunk_key_encoding: named("default", none()),
        codecs,
        data_type: dtype.to_string(),
        fill_value: fill_value::zero(dtype),
        node_type: "array".into(),
        shape: chunks.bounds.shape.clone(),
        storage_transformers: Vec::new(),
        zarr_format: 3,
    };
    serde_json::to_vec(&array).expect("it is plain data")
}

fn unsupported(what: impl std::fmt::Display) -> Error {
    Error::unsupported(format!("it uses {what}, which Orbax never writes"))
}

impl Metadata {
    /// Parses the JSON of `file`, which is `zarr.json` if `v3` and else `.zarray`.
    pub fn parse(json: &[u8], v3: bool, file: &str) -> Result<Metadata> {
        let parsed = if v3 {
            Metadata::from_v3(parse_json(json, file)?)
        } else {
            Metadata::from_v2(parse_json(json, file)?)
        };
        let metadata = parsed.map_err(|error| error.in_file(file))?;
        match metadata.separator.as_str() {
            "." | "/" => Ok(metadata),
            other => Err(unsupported(format!("the separator {other:?}")).in_file(file)),
        }
    }

    fn from_v2(zarray: V2) -> Result<Metadata> {
        if zarray.order != "C" || zarray.filters.is_some_and(|filters| !filters.is_empty()) {
            return Err(unsupported("filters or Fortran order"));
        }
        let code = zarray.dtype.as_str().ok_or_else(|| unsupported("a structured dtype"))?;
        let (dtype, big_endian) = DType::from_numpy_code(code)?;
        let codec = match &zarray.compressor {
            Value::Null => Codec::Raw,
            compressor => codec(compressor["id"].as_str().unwrap_or_default())?,
        };
        let fill = Some(&zarray.fill_value).filter(|fill| !fill.is_null());
        Ok(Metadata {
            dtype,
            big_endian,
            chunks: grid(dtype, &zarray.shape, zarray.chunks)?,
            encoding: codec.into(),
            shards: None,
            fill: fill.map(|fill| fill_value::parse(fill, dtype, big_endian)),
            separator: zarray.dimension_separator.unwrap_or(".".into()),
            prefixed: false,
        })
    }

    fn from_v3(array: V3) -> Result<Metadata> {
        if array.chunk_grid.name != "regular" || !array.storage_transformers.is_empty() {
            return Err(unsupported("an irregular grid or a storage transformer"));
        }
        let dtype = array.data_type.parse()?;
        let chunks = grid(
            dtype,
            &array.shape,
            array.chunk_grid.configuration.chunk_shape.unwrap_or_default(),
        )?;
        let (codecs, shards) = match &array.codecs[..] {
            [Named { name, configuration }] if name == "sharding_indexed" => {
                (&configuration.codecs[..], Some(shards(configuration, dtype, &chunks.cell)?))
            }
            codecs => (codecs, None),
        };
        let has_crc32c = codecs.last().is_some_and(|last| last.name == "crc32c");
        let (bytes, codec) = match &codecs[..codecs.len() - usize::from(has_crc32c)] {
            [bytes] if bytes.name == "bytes" => (bytes, Codec::Raw),
            [bytes, compressor] if bytes.name == "bytes" => (bytes, codec(&compressor.name)?),
            _ => return Err(unsupported(format!("the codecs {:?}", names(codecs)))),
        };
        let big_endian = bytes.configuration.endian.as_deref() == Some("big");
        let encoding = Encoding { codec, has_crc32c };
        let Named { name, configuration } = array.chunk_key_encoding;
        let (prefixed, separator) = match name.as_str() {
            "default" => (true, "/"),
            "v2" => (false, "."),
            other => return Err(unsupported(format!("the key encoding `{other}`"))),
        };
        let separator = configuration.separator.unwrap_or(separator.into());
        let fill = Some(fill_value::parse(&array.fill_value, dtype, big_endian));
        Ok(Metadata { dtype, big_endian, chunks, encoding, shards, fill, separator, prefixed })
    }

    /// The name of chunk number `chunk` within the array's folder.
    pub fn chunk_name(&self, chunk: usize) -> String {
        let mut name = String::with_capacity(16);
        name.push_str(if self.prefixed { "c" } else { "" });
        for index in self.chunks.position(chunk) {
            let separator = if name.is_empty() { "" } else { &*self.separator };
            write!(name, "{separator}{index}").expect("a string takes any text");
        }
        if name.is_empty() { "0".into() } else { name }
    }
}

fn names(codecs: &[Named]) -> Vec<&str> {
    codecs.iter().map(|codec| codec.name.as_str()).collect()
}

fn codec(name: &str) -> Result<Codec> {
    match name {
        "zstd" => Ok(Codec::Zstd),
        "gzip" => Ok(Codec::Gzip),
        "zlib" => Ok(Codec::Zlib),
        "blosc" => Ok(Codec::Blosc),
        other => Err(unsupported(format!("the codec `{other}`"))),
    }
}

fn grid(dtype: DType, shape: &[usize], cell: Vec<usize>) -> Result<Grid> {
    if cell.len() != shape.len() || cell.contains(&0) {
        return Err(Error::damaged(format!("chunks of {cell:?} do not suit the shape {shape:?}")));
    }
    limits::array_bytes(dtype, shape)?;
    limits::array_bytes(dtype, &cell)?;
    let grid = Grid { bounds: Region::whole(shape), cell };
    if grid.len() as u64 > limits::CHUNKS {
        let (count, limit) = (grid.len(), limits::CHUNKS);
        return Err(Error::unsupported(format!("it has {count} chunks; the limit is {limit}")));
    }
    Ok(grid)
}

fn shards(sharding: &Configuration, dtype: DType, outer: &[usize]) -> Result<Shards> {
    let inner = grid(dtype, outer, sharding.chunk_shape.clone().unwrap_or_default())?.cell;
    if outer.iter().zip(&inner).any(|(outer, inner)| outer % inner != 0) {
        return Err(Error::damaged(format!(
            "chunks of {inner:?} do not divide a shard of {outer:?}"
        )));
    }
    let big_endian = |codec: &Named| codec.configuration.endian.as_deref() == Some("big");
    let index_has_checksum = match names(&sharding.index_codecs)[..] {
        _ if sharding.index_codecs.iter().any(big_endian) => Err(unsupported("a big-endian index")),
        ["bytes"] => Ok(false),
        ["bytes", "crc32c"] => Ok(true),
        ref other => Err(unsupported(format!("the index codecs {other:?}"))),
    }?;
    let index_first = sharding.index_location.as_deref() == Some("start");
    Ok(Shards { inner, index_first, index_has_checksum })
}
