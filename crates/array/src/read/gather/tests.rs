//! Gathering from each kind of source, against indexing element by element.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use splashdown_base::ErrorKind;
use splashdown_storage::{Blob, Location};

use super::*;
use crate::source::{ArraySource, BlockEmitter, Chunk, Decode, ReadPlan, SharedSink};
use crate::{Codec, DType, Kind, contiguous_strides};

/// An array of `uint32` in which each element is its own index, with a compressed file for each chunk.
struct Chunked {
    chunks: Grid,
    folder: Location,
    decoded: Arc<AtomicUsize>,
}

impl ArraySource for Chunked {
    fn plan<'a>(
        &'a self,
        region: &Region,
        sink: SharedSink<'a>,
        plan: &mut ReadPlan<'a>,
    ) -> Result<()> {
        self.chunks.cells_in(region).into_iter().try_for_each(|cell| {
            let blob = Some(Blob::File(self.folder.join(&cell.to_string())));
            let chunk = Chunk { region: self.chunks.full_cell(cell), item_size: 4, blob };
            plan.add(self, cell, region, &sink, || Ok(chunk))
        })
    }

    fn chunk_shape(&self) -> Option<&[usize]> {
        Some(&self.chunks.cell)
    }
}

impl Decode for Chunked {
    fn decode(&self, chunk: &Chunk, emitter: &mut BlockEmitter) -> Result<()> {
        self.decoded.fetch_add(1, Relaxed);
        emitter.emit_stored(&chunk.region, chunk.blob.as_ref().unwrap(), Codec::Zstd)
    }
}

/// The bytes of the elements at every combination of `picked`.
fn elements(picked: &[Vec<usize>], shape: &[usize]) -> Vec<u8> {
    let axes = picked.iter().zip(contiguous_strides(shape, 1));
    let indices = axes.fold(vec![0], |outer, (picked, stride)| {
        outer.iter().flat_map(|base| picked.iter().map(move |at| base + at * stride)).collect()
    });
    indices.into_iter().flat_map(|index| (index as u32).to_le_bytes()).collect()
}

fn elements_in(region: &Region, shape: &[usize]) -> Vec<u8> {
    elements(&region.ranges().map(Vec::from_iter).collect::<Vec<_>>(), shape)
}

fn leaf(array: Result<LazyArray>) -> Leaf {
    Leaf::new(Vec::new(), Kind::Array, Some(array.unwrap()))
}

fn chunked(
    folder: &std::path::Path,
    shape: &[usize],
    cell: Vec<usize>,
) -> (Leaf, Arc<AtomicUsize>) {
    let chunks = Grid { bounds: Region::whole(shape), cell };
    for cell in 0..chunks.len() {
        let bytes = zstd::bulk::compress(&elements_in(&chunks.full_cell(cell), shape), -5);
        std::fs::write(folder.join(cell.to_string()), bytes.unwrap()).unwrap();
    }
    let decoded = Arc::<AtomicUsize>::default();
    let folder = Location::parse(folder.to_str().unwrap()).unwrap();
    let source = Chunked { chunks, folder, decoded: decoded.clone() };
    (leaf(LazyArray::new(DType::U32, shape, source)), decoded)
}

fn random_positions(rng: &mut fastrand::Rng, dim: usize) -> (Positions, Vec<usize>) {
    let start = rng.usize(..dim);
    match rng.u8(..4) {
        0 => (Positions::range(0..dim), (0..dim).collect()),
        1 => {
            let listed: Vec<_> = (0..rng.usize(..9)).map(|_| rng.usize(..dim)).collect();
            (Positions::listed(listed.clone()), listed)
        }
        _ => {
            let step = rng.choice([1, 1, 2, 7, 1500]).unwrap();
            let picked: Vec<_> = (start..rng.usize(start..=dim)).step_by(step).collect();
            (Positions::steps(start, step.try_into().unwrap(), picked.len()), picked)
        }
    }
}

#[test]
fn every_source_gives_the_elements_that_are_picked() {
    let mut rng = fastrand::Rng::with_seed(0);
    for shape in [&[][..], &[200_000], &[9, 1, 11], &[40, 3000], &[2, 70_000], &[3, 50, 4, 300]] {
        let folder = tempfile::tempdir().unwrap();
        let bytes = elements_in(&Region::whole(shape), shape);
        let path = folder.path().join("plain");
        std::fs::write(&path, [&[0; 3], &bytes[..]].concat()).unwrap();
        let file = Location::parse(path.to_str().unwrap()).unwrap();
        let cell = shape.iter().map(|dim| rng.usize(dim.div_ceil(3)..dim + 2)).collect();
        let leaves = [
            leaf(LazyArray::plain(DType::U32, shape, Blob::Part(file, 3..3 + bytes.len() as u64))),
            leaf(LazyArray::from_bytes(DType::U32, shape, bytes)),
            chunked(folder.path(), shape, cell).0,
        ];
        let cache = ChunkCache::default();
        for _ in 0..100 {
            let (positions, picked): (Vec<_>, Vec<_>) =
                shape.iter().map(|&dim| random_positions(&mut rng, dim)).unzip();
            let wanted = elements(&picked, shape);
            for leaf in &leaves {
                let mut out = vec![0xff; wanted.len()];
                Reader::new().gather(leaf, &positions, &cache, &mut out).unwrap();
                assert!(out == wanted, "{shape:?} at {positions:?}");
            }
        }
    }
    // The cache is shared by all threads of the process, so this must not run beside the above.
    a_chunk_is_decoded_once_for_many_rows_unless_its_file_changes();
}

fn a_chunk_is_decoded_once_for_many_rows_unless_its_file_changes() {
    let folder = tempfile::tempdir().unwrap();
    let (leaf, decoded) = chunked(folder.path(), &[40, 5], vec![20, 5]);
    let cache = ChunkCache::default();
    let read = |row: usize| {
        let positions = [Positions::range(row..row + 1), Positions::range(0..5)];
        Reader::new().brief(true).gather(&leaf, &positions, &cache, &mut [0; 20])
    };
    (0..40).try_for_each(read).unwrap();
    assert_eq!(decoded.load(Relaxed), 2);
    std::fs::write(folder.path().join("1"), "other").unwrap();
    assert!(read(39).unwrap_err().cause().contains("changed"));
}

#[test]
fn a_brief_reader_refuses_a_large_chunk_before_it_decodes_any() {
    let chunks = Grid { bounds: Region::whole(&[1 << 30]), cell: vec![1 << 30] };
    let decoded = Arc::<AtomicUsize>::default();
    let source = Chunked { chunks, folder: Location::parse("").unwrap(), decoded: decoded.clone() };
    let first = leaf(LazyArray::new(DType::U32, &[1 << 30], source)).slice(&Region::whole(&[1]));
    let read = Reader::new().brief(true).fill(&[first.unwrap()], vec![&mut [0; 4]]);
    assert_eq!((read.unwrap_err().kind(), decoded.load(Relaxed)), (ErrorKind::Interrupted, 0));
}
