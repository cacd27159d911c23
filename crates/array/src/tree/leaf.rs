//! One leaf of a tree: its path, its kind and, lazily, its data.

use std::{fmt, sync::Arc};

use splashdown_base::{Error, Result};

use super::key::{Key, join};
use super::kind::Kind;
use super::path::Path;
use crate::dtype::DType;
use crate::region::Region;
use crate::source::{LazyArray, PlainBytes, shared_shape};

/// A leaf of a checkpoint. It is cheap to clone, and its bytes are read only on request.
#[derive(Clone)]
pub struct Leaf(Arc<Fields>);

/// A tree can have millions of leaves, so this holds only what nearly all of them have.
#[derive(Clone)]
struct Fields {
    path: Path,
    array: Option<LazyArray>,
    rare: Option<Box<RareFields>>,
}

#[derive(Clone, PartialEq)]
struct RareFields {
    kind: Kind,
    fault: Option<Error>,
    shard_shape: Option<Arc<[usize]>>,
}

static RARE_DEFAULTS: RareFields = RareFields { kind: Kind::Array, fault: None, shard_shape: None };

impl Leaf {
    /// An array whose C-order, little-endian `bytes` are in memory. They are not copied.
    ///
    /// Fails if there are more or fewer bytes than `dtype` and `shape` call for.
    pub fn from_bytes(
        path: Vec<Key>,
        dtype: DType,
        shape: &[usize],
        bytes: impl AsRef<[u8]> + Send + Sync + 'static,
    ) -> Result<Leaf> {
        let array = LazyArray::from_bytes(dtype, shape, bytes);
        let array = array.map_err(|error| Error::invalid(error.cause()).in_leaf(&join(&path)))?;
        Ok(Leaf::new(path, Kind::Array, Some(array)))
    }

    /// A `float32` array that takes over `values`.
    pub fn from_f32(path: Vec<Key>, shape: &[usize], values: Vec<f32>) -> Result<Leaf> {
        struct Floats(Vec<f32>);
        impl AsRef<[u8]> for Floats {
            fn as_ref(&self) -> &[u8] {
                bytemuck::cast_slice(&self.0)
            }
        }
        Leaf::from_bytes(path, DType::F32, shape, Floats(values))
    }

    /// A string, `None` or an empty container. Fails for a kind that has data.
    pub fn without_data(path: Vec<Key>, kind: Kind) -> Result<Leaf> {
        Leaf::new(path, Kind::None, None).with_kind(kind)
    }

    /// This leaf as another kind, such as a scalar or a PRNG key. Fails if its data does not suit.
    pub fn with_kind(self, kind: Kind) -> Result<Leaf> {
        let suits = match (&kind, &self.0.array) {
            (Kind::Scalar, Some(array)) => array.shape.is_empty(),
            (Kind::PrngKey(_), Some(array)) => array.dtype == DType::U32 && !array.shape.is_empty(),
            (kind, array) => kind.has_data() == array.is_some(),
        };
        if !suits {
            let cause = format!("its data does not suit the kind `{}`", kind.name());
            return Err(Error::invalid(cause).in_leaf(self.name()));
        }
        Ok(self.with_rare(|rare| rare.kind = kind))
    }

    #[inline]
    fn rare(&self) -> &RareFields {
        self.0.rare.as_deref().unwrap_or(&RARE_DEFAULTS)
    }

    fn with_rare(mut self, change: impl FnOnce(&mut RareFields)) -> Leaf {
        let mut rare = self.rare().clone();
        change(&mut rare);
        if rare != *self.rare() {
            Arc::make_mut(&mut self.0).rare = (rare != RARE_DEFAULTS).then(|| Box::new(rare));
        }
        self
    }

    /// This leaf at another place in the tree.
    pub fn with_path(mut self, path: Vec<Key>) -> Leaf {
        Arc::make_mut(&mut self.0).path = Path::new(path);
        self
    }

    #[doc(hidden)]
    pub fn new(path: Vec<Key>, kind: Kind, array: Option<LazyArray>) -> Leaf {
        Leaf::at(Path::new(path), kind, array)
    }

    #[doc(hidden)]
    pub fn at(path: Path, kind: Kind, array: Option<LazyArray>) -> Leaf {
        let is_rare = !matches!(kind, Kind::Array);
        let rare = is_rare.then(|| Box::new(RareFields { kind, ..RARE_DEFAULTS.clone() }));
        Leaf(Arc::new(Fields { path, array, rare }))
    }

    /// Makes a leaf of `array`. If that is an error, it becomes the leaf's fault.
    #[doc(hidden)]
    pub fn stored(path: Vec<Key>, kind: Kind, array: Result<LazyArray>) -> Leaf {
        Leaf::stored_at(Path::new(path), kind, array)
    }

    /// As [`Leaf::stored`], for a path in compact form.
    #[doc(hidden)]
    pub fn stored_at(path: Path, kind: Kind, array: Result<LazyArray>) -> Leaf {
        match array {
            Ok(array) => Leaf::at(path, kind, Some(array)),
            Err(fault) => Leaf::at(path, kind, None).with_fault(fault),
        }
    }

    /// This leaf with other data, such as a view of what it had.
    #[doc(hidden)]
    pub fn with_array(mut self, array: LazyArray) -> Leaf {
        Arc::make_mut(&mut self.0).array = Some(array);
        self.with_shard_shape(None)
    }

    #[doc(hidden)]
    pub fn with_fault(self, fault: Error) -> Leaf {
        self.with_rare(|rare| rare.fault = Some(fault))
    }

    #[doc(hidden)]
    pub fn with_shard_shape(self, shape: Option<&[usize]>) -> Leaf {
        self.with_rare(|rare| rare.shard_shape = shape.map(shared_shape))
    }

    /// The keys from the root of the tree. A tree that is one bare array has none.
    pub fn path(&self) -> &[Key] {
        self.0.path.keys()
    }

    /// The path in compact form. Unlike [`Leaf::path`], this does not allocate and cache a list.
    #[doc(hidden)]
    #[inline]
    pub fn keys(&self) -> &Path {
        &self.0.path
    }

    /// The keys joined by dots. Keys may hold dots too, so a name cannot be split again.
    #[inline]
    pub fn name(&self) -> &str {
        self.0.path.name()
    }

    /// What the leaf is.
    #[inline]
    pub fn kind(&self) -> &Kind {
        &self.rare().kind
    }

    /// The type of the elements; `None` if the leaf has no data or its metadata is lost.
    #[inline]
    pub fn dtype(&self) -> Option<DType> {
        self.0.array.as_ref().map(|array| array.dtype)
    }

    /// The whole array's shape; `None` if the leaf has no data or its metadata is lost.
    #[inline]
    pub fn shape(&self) -> Option<&[usize]> {
        self.0.array.as_ref().map(|array| &*array.shape)
    }

    /// The shape of what one device held, where the checkpoint records it. It is known even if
    /// only the metadata was copied.
    pub fn shard_shape(&self) -> Option<&[usize]> {
        self.rare().shard_shape.as_deref()
    }

    /// The shape of the chunks in which the array is stored, if it is.
    pub fn chunk_shape(&self) -> Option<&[usize]> {
        self.0.array.as_ref()?.source.chunk_shape()
    }

    /// The number of elements; zero without data.
    pub fn elements(&self) -> u64 {
        self.shape().map_or(0, |shape| shape.iter().product::<usize>() as u64)
    }

    /// The size of the decoded data.
    #[inline]
    pub fn bytes(&self) -> u64 {
        self.0.array.as_ref().map_or(0, LazyArray::bytes)
    }

    /// Why the leaf cannot be read, if that shows without reading it.
    #[inline]
    pub fn fault(&self) -> Option<Error> {
        self.rare().fault.as_ref().map(|fault| fault.clone().in_leaf(self.name()))
    }

    /// The data, or why there is none to read.
    #[doc(hidden)]
    pub fn array(&self) -> Result<&LazyArray> {
        match (self.fault(), &self.0.array) {
            (Some(fault), _) => Err(fault),
            (None, Some(array)) => Ok(array),
            (None, None) => {
                let cause =
                    format!("it is of the kind `{}` and holds no array", self.kind().name());
                Err(Error::invalid(cause).in_leaf(self.name()))
            }
        }
    }

    /// Where the leaf's bytes lie, if it is sound and they are stored as they are.
    #[doc(hidden)]
    pub fn plain_bytes(&self) -> Option<PlainBytes<'_>> {
        self.0.array.as_ref().filter(|_| self.rare().fault.is_none())?.source.plain_bytes()
    }

    /// A lazy view of `region`. Reading it reads only the chunks that it touches.
    pub fn slice(&self, region: &Region) -> Result<Leaf> {
        let array = self.array()?.slice(region).map_err(|error| error.in_leaf(self.name()))?;
        Ok(self.clone().with_array(array))
    }

    /// A lazy view whose axis `i` is this leaf's axis `axes[i]`, as with `numpy.transpose`.
    pub fn transpose(&self, axes: &[usize]) -> Result<Leaf> {
        let array = self.array()?.transpose(axes).map_err(|error| error.in_leaf(self.name()))?;
        Ok(self.clone().with_array(array))
    }
}

impl fmt::Debug for Leaf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Leaf").field("name", &self.name()).field("kind", self.kind()))
            .field("dtype", &self.dtype())
            .field("shape", &self.shape())
            .finish_non_exhaustive()
    }
}
