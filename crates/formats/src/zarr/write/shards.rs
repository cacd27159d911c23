//! Arrays that lie in equal shards, of which this process holds some.

use std::sync::Arc;

use splashdown_array::{
    ArraySource, DType, Grid, Key, Kind, LazyArray, Leaf, ReadPlan, Region, SharedSink, join,
};
use splashdown_base::{Error, Result};

use super::deferred::DeferredShard;

pub(super) type Bytes = Arc<dyn AsRef<[u8]> + Send + Sync>;

/// A leaf that several processes save together.
///
/// Every process describes every leaf. A sharded array's shards are each added in exactly one
/// process. A whole [`Leaf`], which converts into this, is written by process 0.
#[derive(Clone)]
pub struct ShardedLeaf {
    pub(crate) leaf: Leaf,
    pub(crate) shards: Option<Shards>,
}

/// How an array is cut, and the shards that this process writes.
#[derive(Clone)]
pub(crate) struct Shards {
    pub shape: Vec<usize>,
    /// The array's entry in `_sharding`.
    pub sharding: Option<Arc<str>>,
    pub owned: Vec<(Region, Bytes)>,
    /// More that it writes, which are not in main memory yet.
    pub deferred: Vec<(Region, Arc<dyn DeferredShard>)>,
}

impl ShardedLeaf {
    /// An array of `shape` that falls into shards of `shard_shape`, none of which is here yet.
    /// `sharding` is the JSON from which Orbax rebuilds the mesh if it is given no other; without
    /// it, Orbax replicates the array.
    pub fn new(
        path: Vec<Key>,
        dtype: DType,
        shape: &[usize],
        shard_shape: &[usize],
        sharding: Option<Arc<str>>,
    ) -> Result<ShardedLeaf> {
        let name = join(&path);
        let array = LazyArray::new(dtype, shape, Elsewhere).map_err(|it| it.in_leaf(&name))?;
        let divides = |(dim, shard): (&usize, &usize)| dim.is_multiple_of(*shard) && shard <= dim;
        if shape.len() != shard_shape.len() || !shape.iter().zip(shard_shape).all(divides) {
            let cause = format!("shards of {shard_shape:?} do not divide its shape {shape:?}");
            return Err(Error::invalid(cause).in_leaf(&name));
        }
        let shard_shape = shard_shape.to_vec();
        let leaf = Leaf::new(path, Kind::Array, Some(array));
        Ok(ShardedLeaf {
            leaf: leaf.with_shard_shape(Some(&shard_shape)),
            shards: Some(Shards::new(shard_shape, sharding)),
        })
    }

    /// This leaf as another kind, such as PRNG keys. Fails if its data does not suit.
    pub fn with_kind(self, kind: Kind) -> Result<ShardedLeaf> {
        Ok(ShardedLeaf { leaf: self.leaf.with_kind(kind)?, ..self })
    }

    /// Has this process write the shard whose first element is at `start`. Its C-order,
    /// little-endian `bytes` are not copied.
    pub fn add_shard(
        &mut self,
        start: &[usize],
        bytes: impl AsRef<[u8]> + Send + Sync + 'static,
    ) -> Result<()> {
        let region = self.shard_at(start)?;
        let needed = region.len() * self.leaf.array()?.dtype.size();
        let found = bytes.as_ref().len();
        if needed != found {
            let cause = format!("a shard takes {needed} bytes, but there are {found}");
            return Err(Error::invalid(cause).in_leaf(self.leaf.name()));
        }
        self.shards.as_mut().expect("it has a shard").owned.push((region, Arc::new(bytes)));
        Ok(())
    }

    /// As [`ShardedLeaf::add_shard`], for a shard that is fetched in pieces as it is written. Such
    /// shards are written before all others, so that their source is free again soon.
    pub fn add_deferred_shard(
        &mut self,
        start: &[usize],
        source: impl DeferredShard + 'static,
    ) -> Result<()> {
        let region = self.shard_at(start)?;
        self.shards.as_mut().expect("it has a shard").deferred.push((region, Arc::new(source)));
        Ok(())
    }

    fn shard_at(&self, start: &[usize]) -> Result<Region> {
        let refuse = |cause: String| Err(Error::invalid(cause).in_leaf(self.leaf.name()));
        let Some(shards) = &self.shards else { return refuse("it is not sharded".into()) };
        let array = self.leaf.array()?;
        let region = Region { start: start.to_vec(), shape: shards.shape.clone() };
        let is_aligned = start.iter().zip(&shards.shape).all(|(at, dim)| at.is_multiple_of(*dim));
        if start.len() != array.shape.len() || !is_aligned || !array.region().contains(&region) {
            return refuse(format!("none of its shards starts at {start:?}"));
        }
        Ok(region)
    }

    /// The leaf's path, kind, dtype and shape. Only a whole leaf can be read through it.
    pub fn leaf(&self) -> &Leaf {
        &self.leaf
    }
}

impl From<Leaf> for ShardedLeaf {
    fn from(leaf: Leaf) -> ShardedLeaf {
        ShardedLeaf { leaf: leaf.with_shard_shape(None), shards: None }
    }
}

impl std::fmt::Debug for ShardedLeaf {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ShardedLeaf").field("leaf", &self.leaf).finish_non_exhaustive()
    }
}

impl Shards {
    pub fn new(shape: Vec<usize>, sharding: Option<Arc<str>>) -> Shards {
        Shards { shape, sharding, owned: Vec::new(), deferred: Vec::new() }
    }

    /// The start and the bytes of each chunk of `grid` that this process writes. Such a chunk is a
    /// slab of one shard, so its bytes are one run of the shard's.
    pub fn chunks(&self, grid: &Grid, item_size: usize) -> Vec<(Vec<usize>, &[u8])> {
        let mut chunks = Vec::new();
        for (shard, bytes) in &self.owned {
            for cell in grid.cells_in(shard) {
                let chunk = grid.full_cell(cell);
                let span = chunk.span_in(shard);
                let run = &(**bytes).as_ref()[span.start * item_size..span.end * item_size];
                chunks.push((chunk.start, run));
            }
        }
        chunks
    }
}

/// The source of an array that no one process has whole.
struct Elsewhere;

impl ArraySource for Elsewhere {
    fn plan<'a>(&'a self, _: &Region, _: SharedSink<'a>, _: &mut ReadPlan<'a>) -> Result<()> {
        Err(Error::invalid("it lies in shards, and cannot be read until it is saved"))
    }
}
