//! Random chains of views, against the same operations on plain indices.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use fastrand::Rng;

use crate::dtype::DType;
use crate::read::Reader;
use crate::region::{Grid, Region};
use crate::source::{ArraySource, LazyArray, ReadPlan, SharedSink, sink_fn};
use crate::tree::{Kind, Leaf};

/// An array held as C-order values.
#[derive(Clone)]
struct Naive {
    shape: Vec<usize>,
    values: Vec<u16>,
}

impl Naive {
    fn build(shape: Vec<usize>, value: impl Fn(Vec<usize>) -> u16) -> Naive {
        let cells = Grid { bounds: Region::whole(&shape), cell: vec![1; shape.len()] };
        Naive { values: (0..cells.len()).map(|cell| value(cells.position(cell))).collect(), shape }
    }

    fn at(&self, index: &[usize]) -> u16 {
        self.values[index.iter().zip(&self.shape).fold(0, |flat, (at, dim)| flat * dim + at)]
    }
}

/// Hands an array on in the cells of a grid, as a store of chunks does.
struct Chunked(LazyArray, Grid);

impl ArraySource for Chunked {
    fn plan<'a>(
        &'a self,
        region: &Region,
        sink: SharedSink<'a>,
        plan: &mut ReadPlan<'a>,
    ) -> splashdown_base::Result<()> {
        let cut = sink_fn(move |block| {
            self.1.cells_in(block.region).into_iter().rev().try_for_each(|cell| {
                let part = self.1.clipped_cell(cell).intersect(block.region).unwrap();
                block.with_part(&part, |part| sink.put(part))
            })
        });
        self.0.source.plan(region, cut, plan)
    }
}

fn random_shape_of(mut count: usize, rng: &mut Rng) -> Vec<usize> {
    let mut shape = Vec::new();
    while count > 1 || (shape.len() < 3 && rng.u8(..4) == 0) {
        let divisors: Vec<usize> = (1..=count).filter(|&dim| count.is_multiple_of(dim)).collect();
        shape.push(if shape.len() == 4 { count } else { rng.choice(divisors).unwrap() });
        count /= shape[shape.len() - 1];
    }
    shape
}

fn random_view(array: LazyArray, naive: Naive, rng: &mut Rng) -> (LazyArray, Naive) {
    let (shape, rank) = (naive.shape.clone(), naive.shape.len());
    match rng.u8(..5) {
        0 => {
            let mut axes: Vec<usize> = (0..rank).collect();
            rng.shuffle(&mut axes);
            let back: Vec<_> =
                (0..rank).map(|axis| axes.iter().position(|&a| a == axis).unwrap()).collect();
            let turned = Naive::build(crate::region::permute(&shape, &axes), |at| {
                naive.at(&crate::region::permute(&at, &back))
            });
            (array.transpose(&axes).unwrap(), turned)
        }
        1 => {
            let region = Region::from_ranges(
                shape.iter().map(|&dim| rng.usize(..=dim / 3)..dim - rng.usize(..=dim / 3)),
            );
            let at = |at: Vec<usize>| {
                naive.at(&at.iter().zip(&region.start).map(|(a, b)| a + b).collect::<Vec<_>>())
            };
            (array.slice(&region).unwrap(), Naive::build(region.shape.clone(), at))
        }
        2 => {
            let axes: Vec<usize> = (0..rank).filter(|_| rng.bool()).collect();
            let flipped = Naive::build(shape.clone(), |mut at| {
                axes.iter().for_each(|&axis| at[axis] = shape[axis] - 1 - at[axis]);
                naive.at(&at)
            });
            (array.flip(&axes).unwrap(), flipped)
        }
        3 if rank > 0 && naive.values.len() < 2000 => {
            let (axis, mut doubled) = (rng.usize(..rank), shape.clone());
            doubled[axis] *= 2;
            let mirrored = Naive::build(doubled, |mut at| {
                at[axis] = at[axis].min(2 * shape[axis] - 1 - at[axis]);
                naive.at(&at)
            });
            (
                LazyArray::concat(vec![array.clone(), array.flip(&[axis]).unwrap()], axis).unwrap(),
                mirrored,
            )
        }
        _ => {
            let shape = random_shape_of(naive.values.len(), rng);
            (array.reshape(&shape).unwrap(), Naive { shape, ..naive })
        }
    }
}

#[test]
fn chains_of_views_give_each_element_once_and_in_its_place() {
    for seed in 0..1500 {
        let rng = &mut Rng::with_seed(seed);
        let count = rng.choice([1, 7, 12, 60, 144, 360, 1188]).unwrap();
        let mut naive =
            Naive { shape: random_shape_of(count, rng), values: (0..count as u16).collect() };
        let bytes = bytemuck::cast_slice(&naive.values).to_vec();
        let mut array = LazyArray::from_bytes(DType::U16, &naive.shape, bytes).unwrap();
        if rng.bool() {
            let cell = naive.shape.iter().map(|&dim| rng.usize(1..=dim)).collect();
            let grid = Grid { bounds: array.region(), cell };
            array = LazyArray::new(DType::U16, &naive.shape, Chunked(array, grid)).unwrap();
        }
        for _ in 0..rng.usize(1..5) {
            (array, naive) = random_view(array, naive, rng);
        }
        let leaves = [Leaf::new(Vec::new(), Kind::Array, Some(array))];
        assert_eq!(leaves[0].shape().unwrap(), naive.shape, "seed {seed}");
        // Runs trust a view that says its blocks are runs, so this checks that claim too.
        let seen = Arc::new(Mutex::new(vec![None; naive.values.len()]));
        let take = |_, offset: u64, bytes: &[u8]| {
            for (slot, element) in
                seen.lock().unwrap()[offset as usize / 2..].iter_mut().zip(bytes.as_chunks().0)
            {
                assert!(slot.replace(u16::from_le_bytes(*element)).is_none(), "seed {seed}");
            }
            Ok(())
        };
        Reader::new().threads(1).runs(&leaves, take).unwrap();
        assert!(
            seen.lock().unwrap().iter().copied().eq(naive.values.into_iter().map(Some)),
            "seed {seed}"
        );
    }
}

/// Counts the blocks that pass through it, which is what a chain of views costs beside their bytes.
struct Tallied(LazyArray, Arc<AtomicUsize>);

impl ArraySource for Tallied {
    fn plan<'a>(
        &'a self,
        region: &Region,
        sink: SharedSink<'a>,
        plan: &mut ReadPlan<'a>,
    ) -> splashdown_base::Result<()> {
        let counted = sink_fn(move |block| {
            self.1.fetch_add(1, Relaxed);
            sink.put(block)
        });
        self.0.source.plan(region, counted, plan)
    }

    fn is_sequential(&self) -> bool {
        self.0.source.is_sequential()
    }
}

/// The blocks that a seeded chain of transpositions, reshapes and flips makes of so many MiB.
fn blocks_in_chain(seed: u64, mib: usize) -> usize {
    let (rng, count) = (&mut Rng::with_seed(seed), Arc::<AtomicUsize>::default());
    let mut factors = [31, 67, 63 * mib];
    rng.shuffle(&mut factors);
    let bytes = vec![0; 8 * factors.iter().product::<usize>()];
    let mut array = LazyArray::from_bytes(DType::U64, &factors, bytes).unwrap();
    for _ in 0..2 {
        let mut axes: Vec<usize> = (0..array.shape.len()).collect();
        rng.shuffle(&mut axes);
        rng.shuffle(&mut factors);
        let merged = [factors[0] * factors[1], factors[2]];
        array = array.transpose(&axes).unwrap().flip(&axes[..rng.usize(..2)]).unwrap();
        array = array.reshape(if rng.bool() { &merged } else { &factors }).unwrap();
        array = LazyArray::new(DType::U64, &array.shape.clone(), Tallied(array, count.clone()))
            .unwrap();
    }
    let leaves = [Leaf::new(Vec::new(), Kind::Array, Some(array))];
    Reader::new().threads(1).runs(&leaves, |_, _, _| Ok(())).unwrap();
    count.load(Relaxed)
}

#[test]
fn ten_times_the_data_is_about_ten_times_the_work_in_any_chain() {
    for seed in 0..8 {
        let [small, large] = [2, 20].map(|mib| blocks_in_chain(seed, mib));
        // Pieces of 32 KiB or more are passed on as they are, by each of the two reshapes.
        assert!(large <= 15 * small + 2 * 20 * 32, "seed {seed}: {small} blocks, then {large}");
    }
}

#[test]
fn a_kernel_whose_taps_become_its_last_axes_comes_in_runs() {
    let stored =
        Naive::build(vec![3, 3, 300, 250], |at| (at[0] * 999 + at[1] + at[2] * at[3]) as u16);
    let bytes = bytemuck::cast_slice::<u16, u8>(&stored.values).to_vec();
    let array = LazyArray::from_bytes(DType::U16, &stored.shape, bytes).unwrap();
    let view = array.transpose(&[3, 2, 0, 1]).unwrap();
    assert!(view.source.is_sequential());
    let wanted = Naive::build(view.shape.to_vec(), |at| stored.at(&[at[2], at[3], at[1], at[0]]));
    let found = Mutex::new(vec![0; view.bytes() as usize]);
    let place = |_, offset: u64, bytes: &[u8]| {
        found.lock().unwrap()[offset as usize..][..bytes.len()].copy_from_slice(bytes);
        Ok(())
    };
    Reader::new().runs(&[Leaf::new(Vec::new(), Kind::Array, Some(view))], place).unwrap();
    assert!(found.into_inner().unwrap() == bytemuck::cast_slice::<u16, u8>(&wanted.values));
}
