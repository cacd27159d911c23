//! Every way of reading, against indexing element by element, on random grids and views.

use std::sync::{
    Mutex,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use splashdown_storage::{Blob, ErrorKind};

use super::*;
use crate::codec::Codec;
use crate::dtype::DType;
use crate::region::{Region, contiguous_strides};
use crate::source::{ArraySource, BlockEmitter, Chunk, Decode, ReadPlan};
use crate::tree::Kind;

/// A chunked `uint32` array in which each element is its own index.
struct Counting {
    chunks: Grid,
    codec: Codec,
    decoded: Arc<AtomicUsize>,
}

/// The offsets of `region`'s elements under `strides`, in C order.
fn offsets(region: &Region, strides: &[usize]) -> Vec<u32> {
    region.ranges().zip(strides).fold(vec![0], |outer, (range, step)| {
        let along = |base: u32| range.clone().map(move |index| base + (index * step) as u32);
        outer.into_iter().flat_map(along).collect()
    })
}

impl ArraySource for Counting {
    fn plan<'a>(
        &'a self,
        region: &Region,
        sink: SharedSink<'a>,
        plan: &mut ReadPlan<'a>,
    ) -> Result<()> {
        self.chunks.cells_in(region).into_iter().try_for_each(|chunk| {
            let region_of_chunk = self.chunks.full_cell(chunk);
            let locate = || Ok(Chunk { region: region_of_chunk, item_size: 4, blob: None });
            plan.add(self, chunk, region, &sink, locate)
        })
    }
}

impl Decode for Counting {
    fn decode(&self, chunk: &Chunk, emitter: &mut BlockEmitter) -> Result<()> {
        self.decoded.fetch_add(1, Relaxed);
        let values = offsets(&chunk.region, &contiguous_strides(&self.chunks.bounds.shape, 1));
        let mut bytes = bytemuck::cast_slice(&values).to_vec();
        if self.codec == Codec::Zstd {
            bytes = zstd::bulk::compress(&bytes, -5).unwrap();
        }
        emitter.emit_stored(&chunk.region, &Blob::memory(bytes), self.codec)
    }
}

fn counting(shape: &[usize], cell: Vec<usize>, codec: Codec) -> (LazyArray, Arc<AtomicUsize>) {
    let (chunks, decoded) = (Grid { bounds: Region::whole(shape), cell }, Arc::default());
    let source = Counting { chunks, codec, decoded: Arc::clone(&decoded) };
    (LazyArray::new(DType::U32, shape, source).unwrap(), decoded)
}

fn leaf(array: LazyArray) -> Leaf {
    Leaf::new(Vec::new(), Kind::Array, Some(array))
}

/// A random slice of a random transposition of a randomly chunked array, and its elements.
fn random_view(rng: &mut fastrand::Rng, shape: &[usize]) -> (Leaf, Vec<u32>) {
    let cell = shape.iter().map(|dim| rng.usize(dim.div_ceil(4)..dim + 2)).collect();
    let (array, _) = counting(shape, cell, if rng.bool() { Codec::Raw } else { Codec::Zstd });
    let mut axes: Vec<usize> = (0..shape.len()).collect();
    rng.shuffle(&mut axes);
    let region = Region::from_ranges(axes.iter().map(|&axis| match rng.bool() {
        true => 0..shape[axis],
        false => rng.usize(0..=shape[axis] / 2)..rng.usize(shape[axis] / 2..=shape[axis]),
    }));
    let strides: Vec<usize> = axes.iter().map(|&axis| contiguous_strides(shape, 1)[axis]).collect();
    (leaf(array.transpose(&axes).unwrap().slice(&region).unwrap()), offsets(&region, &strides))
}

fn check_every_way(reader: &Reader, leaf: Leaf, values: &[u32], tile: Vec<usize>) {
    let (leaves, wanted): (_, &[u8]) = ([leaf], bytemuck::cast_slice(values));
    let mut filled = vec![0xff; wanted.len()];
    reader.fill(&leaves, vec![&mut filled]).unwrap();
    assert!(filled == wanted, "fill");

    let got = Mutex::new(Vec::new());
    let append = |_, offset, bytes: &[u8]| {
        let mut got = got.lock().unwrap();
        assert_eq!(offset, got.len() as u64);
        got.extend_from_slice(bytes);
        Ok(())
    };
    reader.in_order(&leaves, append).unwrap();
    assert!(*got.lock().unwrap() == wanted, "in_order");

    got.lock().unwrap().fill(0xff);
    let location = |_, offset, bytes: &[u8]| {
        got.lock().unwrap()[offset as usize..][..bytes.len()].copy_from_slice(bytes);
        Ok(())
    };
    reader.runs(&leaves, location).unwrap();
    assert!(*got.lock().unwrap() == wanted, "runs");

    got.lock().unwrap().fill(0xff);
    let grid = Grid { bounds: leaves[0].array().unwrap().region(), cell: tile };
    let paste = |_, tile: Block| {
        assert_eq!(*tile.region, grid.clipped_cell(grid.cells_in(tile.region)[0]));
        tile.copy_into(&grid.bounds, &mut got.lock().unwrap());
        Ok(())
    };
    reader.tiles(&leaves, |_| grid.cell.clone(), paste).unwrap();
    assert!(*got.lock().unwrap() == wanted, "tiles");
}

#[test]
fn small_views_match_plain_indexing() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..300 {
        let shape: Vec<usize> = (0..rng.usize(0..5)).map(|_| rng.usize(1..9)).collect();
        let (leaf, values) = random_view(&mut rng, &shape);
        let tile = shape.iter().map(|_| rng.usize(1..6)).collect();
        let memory = if rng.bool() { 0 } else { 64 << 20 };
        check_every_way(&Reader::new().threads(3).memory(memory), leaf, &values, tile);
    }
}

#[test]
fn views_of_many_blocks_match_plain_indexing_in_memory_and_on_disk() {
    let mut rng = fastrand::Rng::with_seed(2);
    for shape in [&[1_500_000][..], &[1100, 1300], &[3, 500_000], &[70, 90, 230]] {
        for memory in [0, 1 << 20, 48 << 20] {
            let (leaf, values) = random_view(&mut rng, shape);
            let tile = leaf.shape().unwrap().iter().map(|dim| dim / 3 + 1).collect();
            check_every_way(&Reader::new().threads(3).memory(memory), leaf, &values, tile);
        }
    }
}

#[test]
fn a_chunk_is_decoded_once_for_all_who_want_it_and_not_at_all_for_nobody() {
    let (array, decoded) = counting(&[8, 6], vec![4, 6], Codec::Zstd);
    let row = |row| leaf(array.slice(&Region::from_ranges([row..row + 1, 0..6])).unwrap());
    Reader::new().blocks(&[0, 1, 2, 3].map(row), |_, _| Ok(())).unwrap();
    assert_eq!(decoded.load(Relaxed), 1);
}

#[test]
fn progress_adds_up_and_can_stop_the_read() {
    let leaves = [leaf(counting(&[10, 7], vec![3, 3], Codec::Raw).0)];
    let total = AtomicUsize::new(0);
    let count = |bytes| total.fetch_add(bytes as usize, Relaxed) < usize::MAX;
    Reader::new().progress(&count).in_order(&leaves, |_, _, _| Ok(())).unwrap();
    assert_eq!(total.load(Relaxed), 280);
    let stopped = Reader::new().progress(&|_| false).blocks(&leaves, |_, _| Ok(()));
    assert_eq!(stopped.unwrap_err().kind(), ErrorKind::Interrupted);
}
