//! Where the time goes, beside what the processor could do at best.

use std::{
    fmt::Write,
    hint::black_box,
    ops::Range,
    sync::{Mutex, OnceLock, PoisonError},
    time::Instant,
};

use super::{
    conv::{Method, Timing},
    simd::{Generic, Vector},
};
use crate::plan::{Step, Work};

/// What a task notes as it runs.
pub struct Record {
    begun: Instant,
    /// When its weights had been read and transformed.
    pub ready: Instant,
    /// The pieces that threads could take.
    pub tasks: usize,
    backward: bool,
}

impl Record {
    pub fn begin() -> Self {
        let now = Instant::now();
        Self { begun: now, ready: now, tasks: 0, backward: false }
    }

    pub fn begin_backward() -> Self {
        Self { backward: true, ..Self::begin() }
    }
}

/// Totals for the steps of one kind and size.
#[derive(Default)]
struct Row {
    label: String,
    calls: usize,
    tasks: usize,
    seconds: f64,
    weight_seconds: f64,
    /// Operations by the operator's definition, and those that were done instead.
    plain_flops: f64,
    done_flops: f64,
}

#[derive(Default)]
pub struct Profile {
    rows: Mutex<Vec<Row>>,
    peak: OnceLock<f64>,
}

impl Profile {
    /// `share` is the part of the threads that the step had, while others ran beside it.
    pub fn add(
        &self,
        step: &Step,
        method: Option<&Method>,
        rows: &Range<usize>,
        record: Record,
        share: f64,
    ) {
        let seconds = share * record.begun.elapsed().as_secs_f64();
        let shape = step.shape;
        let positions = (shape.pictures * rows.len() * shape.width) as f64;
        let (name, plain_flops, done_flops) = match (&step.work, step.work.conv().zip(method)) {
            (_, Some((conv, method))) => {
                let time = match method.time {
                    Timing::Apart => String::new(),
                    Timing::Taps { .. } => " x 3 taps".into(),
                    Timing::Tile(tiling) => format!(" x {tiling:?}"),
                };
                // Going back takes two products: one for the kernel, and one for the input.
                let (verb, passes) = if record.backward { ("back", 2.0) } else { ("conv", 1.0) };
                let name = format!("{verb} {:?}{time} {}->", method.tiling, method.input.channels);
                // A transposed convolution applies its kernel once for each input, not output.
                let spread = matches!(conv.window, crate::Window::Transposed(_));
                let plain =
                    2.0 * positions * conv.kernel.size() as f64 / if spread { 4.0 } else { 1.0 };
                (name, passes * plain, passes * method.flops(rows))
            }
            (Work::Attention(_), _) => {
                let flops = 4.0 * positions * (shape.area() * shape.channels) as f64;
                ("attention ".into(), flops, flops)
            }
            (Work::Input | Work::Pictures(_), _) => return,
            _ => ("copy ".into(), 0.0, 0.0),
        };
        let [pictures, channels, height, width] = shape.dims();
        let label = format!("{name}{channels}, {pictures}x{height}x{width}");
        let weight_seconds = share * (record.ready - record.begun).as_secs_f64();
        let tasks = record.tasks;
        let row = Row { label, calls: 1, tasks, seconds, weight_seconds, plain_flops, done_flops };
        let mut rows = self.rows.lock().unwrap_or_else(PoisonError::into_inner);
        match rows.iter_mut().find(|known| known.label == row.label) {
            Some(known) => known.include(&row),
            None => rows.push(row),
        }
    }

    /// Empties the profile. `measure` finds the peak, in operations a second.
    pub fn table(&self, measure: impl FnOnce() -> f64) -> String {
        let peak = *self.peak.get_or_init(measure);
        let rows = std::mem::take(&mut *self.rows.lock().unwrap_or_else(PoisonError::into_inner));
        let mut total = Row { label: "total".into(), ..Row::default() };
        rows.iter().for_each(|row| total.include(row));
        let mut table = format!(
            "{:<42}{:>6}{:>7}{:>10}{:>11}{:>9}{:>8}\n",
            "operator", "calls", "tasks", "ms", "weights ms", "GFLOP/s", "of peak"
        );
        for row in rows.iter().chain([&total]) {
            let _ = writeln!(
                table,
                "{:<42}{:>6}{:>7}{:>10.1}{:>11.1}{:>9.0}{:>7.0}%",
                row.label,
                row.calls,
                row.tasks / row.calls.max(1),
                row.seconds * 1e3,
                row.weight_seconds * 1e3,
                row.plain_flops / row.seconds / 1e9,
                row.done_flops / row.seconds / peak * 100.0,
            );
        }
        table
            + &format!(
                "GFLOP/s counts the operations of the plain algorithm. The share of the peak \
                 ({:.0} GFLOP/s, measured) counts those done.",
                peak / 1e9
            )
    }
}

impl Row {
    fn include(&mut self, other: &Self) {
        self.calls += other.calls;
        self.tasks += other.tasks;
        self.seconds += other.seconds;
        self.weight_seconds += other.weight_seconds;
        self.plain_flops += other.plain_flops;
        self.done_flops += other.done_flops;
    }
}

/// Measures the operations a second of all the pool's threads doing nothing but multiply-adds.
pub struct Peak;

impl Generic for Peak {
    type Output = f64;

    fn run<V: Vector>(self) -> f64 {
        let rate = || {
            let start = Instant::now();
            let flops = rayon::broadcast(|_| match V::REGISTERS {
                32 => multiply_adds::<V, 12>(),
                8 => multiply_adds::<V, 6>(),
                _ => multiply_adds::<V, 3>(),
            });
            flops.iter().sum::<f64>() / start.elapsed().as_secs_f64()
        };
        (0..10).map(|_| rate()).fold(0.0, f64::max)
    }
}

/// Keeps `CHAINS` independent sums going, and returns how many operations that was.
fn multiply_adds<V: Vector, const CHAINS: usize>() -> f64 {
    const ROUNDS: usize = 1_000_000;
    V::enter(
        #[inline(always)]
        || {
            let (half, mut sums) = (V::splat(black_box(0.5)), black_box([V::splat(1.0); CHAINS]));
            for _ in 0..ROUNDS {
                for sum in &mut sums {
                    *sum = sum.mul_add(half, half);
                }
            }
            black_box(sums);
        },
    );
    (ROUNDS * CHAINS * 2 * super::simd::LANES) as f64
}
