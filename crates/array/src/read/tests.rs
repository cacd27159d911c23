//! Every way of reading, against indexing element by element, on random grids and views.

use std::sync::{
    Mutex,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use splashdown_base::ErrorKind;

use splashdown_storage::Blob;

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
        if plan.defer_slice(self, &self.chunks, 4, region, &sink) {
            return Ok(());
        }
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

/// Adds up `inputs`, the first once, the second twice and so on, and checks each tile's region.
fn weighted_sum(inputs: Vec<LazyArray>) -> LazyArray {
    let dtypes: Vec<DType> = inputs.iter().map(|input| input.dtype).collect();
    let sum = move |region: &Region, inputs: &[&[u8]], out: &mut [u8]| {
        let (sums, mut values) = (bytemuck::cast_slice_mut::<_, f64>(out), vec![0.0; region.len()]);
        sums.fill(0.0);
        for (index, bytes) in inputs.iter().enumerate() {
            dtypes[index].decode_f64(bytes, &mut values);
            sums.iter_mut().zip(&values).for_each(|(sum, x)| *sum += (index + 1) as f64 * x);
        }
        Ok(())
    };
    LazyArray::zip(inputs, DType::F64, sum).unwrap().map(DType::U32, |sums, out| {
        for (out, sum) in out.as_chunks_mut().0.iter_mut().zip(sums.as_chunks().0) {
            *out = (f64::from_le_bytes(*sum) as u32).to_le_bytes();
        }
        Ok(())
    })
}

/// Zips `count` arrays of `shape` that differ in chunks, order and dtype, and reads a slice.
fn check_random_zip(rng: &mut fastrand::Rng, shape: &[usize], count: usize, memory: usize) {
    let region = Region::from_ranges(shape.iter().map(|&dim| rng.usize(0..=dim / 3)..dim));
    let (mut inputs, mut wanted) = (Vec::new(), vec![0; region.len()]);
    for weight in 1..=count as u32 {
        let mut axes: Vec<usize> = (0..shape.len()).collect();
        if rng.u8(..3) == 0 {
            axes.reverse();
        }
        let stored = crate::region::permute(shape, &axes);
        let cell = stored.iter().map(|dim| rng.usize(dim.div_ceil(3)..2 * dim)).collect();
        let array = counting(&stored, cell, Codec::Raw).0.transpose(&axes).unwrap();
        inputs.push(match rng.u8(..4) {
            0 => weighted_sum(vec![array]),
            1 => array.map(DType::F64, |bytes, out| {
                DType::U32.decode_f64(bytes, bytemuck::cast_slice_mut(out));
                Ok(())
            }),
            _ => array,
        });
        let strides = crate::region::permute(&contiguous_strides(&stored, 1), &axes);
        wanted.iter_mut().zip(offsets(&region, &strides)).for_each(|(sum, x)| *sum += weight * x);
    }
    let sum = leaf(weighted_sum(inputs).slice(&region).unwrap());
    let tile = shape.iter().map(|dim| dim / 3 + 1).collect();
    check_every_way(&Reader::new().threads(rng.usize(1..4)).memory(memory), sum, &wanted, tile);
}

#[test]
fn zips_match_plain_indexing() {
    let mut rng = fastrand::Rng::with_seed(3);
    for _ in 0..100 {
        let shape: Vec<usize> = (0..rng.usize(0..4)).map(|_| rng.usize(1..9)).collect();
        let (count, memory) = (rng.usize(1..6), if rng.bool() { 0 } else { 64 << 20 });
        check_random_zip(&mut rng, &shape, count, memory);
    }
    // The first has fewer threads than inputs.
    check_random_zip(&mut rng, &[1100, 1300], 3, 32 << 20);
    check_random_zip(&mut rng, &[70, 90, 230], 2, 192 << 20);
}

/// A reader that fails if anything has to wait on the disk.
fn without_disk() -> Reader<'static> {
    Reader::new().threads(1).memory(48 << 20).spill_folder("/no/such/folder")
}

#[test]
fn chunks_larger_than_memory_are_zipped_without_the_disk_and_decoded_once() {
    let shape = [512, 4, 4096];
    let (whole, decoded) = counting(&shape, shape.to_vec(), Codec::Raw);
    let (rows, rows_decoded) = counting(&shape, vec![100, 4, 4096], Codec::Raw);
    let first = |_: &Region, inputs: &[&[u8]], out: &mut [u8]| {
        assert!(inputs[0] == inputs[1]);
        out.copy_from_slice(inputs[0]);
        Ok(())
    };
    let inner = LazyArray::zip(vec![rows, whole.clone()], DType::U32, first).unwrap();
    let zipped = LazyArray::zip(vec![whole, inner], DType::U32, first).unwrap();
    let layer =
        |at| leaf(zipped.slice(&Region::from_ranges([0..512, at..at + 1, 0..4096])).unwrap());
    let total = AtomicUsize::new(0);
    let count = |_, block: Block| Ok(_ = total.fetch_add(block.bytes.len(), Relaxed));
    without_disk().memory(64 << 20).blocks(&[0, 1, 2, 3].map(layer), count).unwrap();
    assert_eq!(total.load(Relaxed) as u64, zipped.bytes());
    assert_eq!([decoded.load(Relaxed), rows_decoded.load(Relaxed)], [1, 6]);
}

#[test]
fn one_thread_transposes_many_blocks_straight_into_a_buffer() {
    let shape = [301, 130, 3, 3];
    let [outputs, inputs, ..] = shape;
    for chunk in [shape.to_vec(), vec![100, 77, 2, 3]] {
        let kernel = counting(&shape, chunk, Codec::Raw).0.transpose(&[2, 3, 1, 0]).unwrap();
        let bytes = leaf(kernel).read_bytes().unwrap();
        for (index, found) in bytes.as_chunks().0.iter().enumerate() {
            let (tap, input) = (index / outputs / inputs, index / outputs % inputs);
            let wanted = (index % outputs * inputs + input) * 9 + tap;
            assert_eq!(u32::from_le_bytes(*found), wanted as u32);
        }
    }
}

#[test]
fn more_inputs_than_threads_are_zipped() {
    let plain = |byte| LazyArray::from_bytes(DType::U8, &[6 << 20], vec![byte; 6 << 20]).unwrap();
    let (leaves, total) = ([leaf(plain(0))], AtomicUsize::new(0));
    let check = |_, region: &Region, inputs: &[&[u8]]| {
        for (index, bytes) in inputs.iter().enumerate() {
            assert!(*bytes == vec![index as u8; region.len()]);
        }
        Ok(_ = total.fetch_add(region.len(), Relaxed))
    };
    for threads in 1..=4 {
        let reader = Reader::new().memory(2 * THREAD_BYTES * threads);
        reader.in_step(&leaves, |_| (1..7).map(plain).collect(), check).unwrap();
        assert_eq!(total.swap(0, Relaxed), 6 << 20);
    }
}

#[test]
fn a_failing_input_stops_the_others_or_is_reported() {
    let array = || counting(&[3 << 20], vec![3 << 20], Codec::Raw).0;
    let broken = || vec![array().map(DType::U32, |_, _| Err(Error::damaged("broken")))];
    let leaves = [leaf(array())];
    let failed = without_disk().in_step(&leaves, |_| broken(), |_, _, _| Ok(()));
    assert_eq!(failed.unwrap_err().cause(), "broken");

    let failures = AtomicUsize::new(0);
    let observe =
        |_, event| _ = failures.fetch_add(matches!(event, Event::Failed(_)).into(), Relaxed);
    Reader::new().observed(&observe).in_step(&leaves, |_| broken(), |_, _, _| Ok(())).unwrap();
    assert_eq!(failures.load(Relaxed), 1);

    let other_shape = vec![array(), array().reshape(&[3, 1 << 20]).unwrap()];
    assert!(LazyArray::zip(other_shape, DType::U32, |_, _, _| Ok(())).is_err());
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

#[test]
fn a_plan_does_not_grow_with_the_chunks_of_one_array() {
    let (array, _) = counting(&[300_000], vec![1], Codec::Raw);
    let (leaves, reader, rounds) = ([leaf(array)], Reader::new(), Mutex::new(Vec::new()));
    let run = |tasks: Vec<_>| {
        rounds.lock().unwrap().push(tasks.len());
        Ok(())
    };
    let nowhere = || sink_fn(|_| Ok(()));
    rounds::plan(
        &reader,
        &leaves,
        &reader.pool(),
        |_, it, plan| it.source.plan(&it.region(), nowhere(), plan),
        run,
    )
    .unwrap();
    let rounds = rounds.into_inner().unwrap();
    assert!(rounds.iter().sum::<usize>() == 300_000 && rounds.iter().all(|&it| it <= 1 << 17));
}

#[test]
fn runs_within_ranges_give_those_elements_and_no_others() {
    for seed in 0..200 {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let (leaf, values) = random_view(rng, &[7, 5, 9]);
        let mut edges: Vec<usize> =
            (0..2 * rng.usize(..4)).map(|_| rng.usize(..=values.len())).collect();
        edges.sort();
        let ranges =
            || edges.chunks(2).map(|pair| pair[0]..pair[1]).filter(|range| !range.is_empty());
        let seen = Mutex::new(Vec::new());
        let take = |_, offset: u64, bytes: &[u8]| {
            let values = bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes);
            seen.lock().unwrap().extend((offset as usize / 4..).zip(values));
            Ok(())
        };
        let wanted = |_| ranges().map(|it| 4 * it.start as u64..4 * it.end as u64).collect();
        Reader::new().runs_within(&[leaf], wanted, take).unwrap();
        let mut seen = seen.into_inner().unwrap();
        seen.sort();
        assert!(seen.into_iter().eq(ranges().flatten().map(|at| (at, values[at]))), "seed {seed}");
    }
}

#[test]
fn unstacking_across_chunks_decodes_each_once_and_passes_on_few_blocks() {
    // The first has more chunks than one round of a plan takes.
    for (shape, cell) in [([20_000, 16], [1, 16]), ([3000, 50], [7, 25]), ([900, 40], [1, 64])] {
        let (array, decoded) = counting(&shape, cell.to_vec(), Codec::Raw);
        let column = |at: usize| Region::from_ranges([0..shape[0], at..at + 1]);
        let part = |at| {
            let part = array.slice(&column(at)).unwrap().reshape(&shape[..1]).unwrap();
            leaf(part).with_path(crate::Key::split(&format!("w{at}")))
        };
        let leaves: Vec<Leaf> = (0..shape[1]).map(part).collect();
        let (blocks, elements) = (AtomicUsize::new(0), AtomicUsize::new(0));
        let check = |at, block: Block| {
            let expected = offsets(&column(at), &[shape[1], 1]);
            let expected = &expected[block.region.ranges().next().unwrap()];
            assert!(block.bytes == bytemuck::cast_slice::<u32, u8>(expected));
            blocks.fetch_add(1, Relaxed);
            elements.fetch_add(expected.len(), Relaxed);
            Ok(())
        };
        Reader::new().threads(2).blocks(&leaves, check).unwrap();
        assert_eq!(decoded.load(Relaxed), shape[0].div_ceil(cell[0]) * shape[1].div_ceil(cell[1]));
        assert_eq!(elements.into_inner(), shape[0] * shape[1]);
        assert!(blocks.into_inner() <= 2 * shape[1]);
    }
}

#[test]
fn a_transposition_that_is_gathered_in_two_levels_is_right() {
    let shape = [1500, 1100];
    let (array, _) = counting(&shape, vec![1, shape[1]], Codec::Raw);
    let transposed = array.transpose(&[1, 0]).unwrap();
    let values = offsets(&transposed.region(), &[1, shape[1]]);
    let reader = Reader::new().threads(2).memory(2 << 20);
    check_every_way(&reader, leaf(transposed), &values, vec![3, 1400]);
}
