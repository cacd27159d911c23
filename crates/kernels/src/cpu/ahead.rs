//! Reads weights while earlier steps compute.

use std::sync::{Mutex, mpsc};

use super::{
    lock,
    schedule::{Task, last_tasks},
    weights::WeightCache,
};
use crate::{
    Weight,
    plan::{Plan, Slot},
};

/// A weight is read if it starts within this many bytes for each thread after those of the current
/// step. Two threads then read two of a VAE's largest kernels at once. Reading further gains nothing,
/// and takes fresh memory where that of used weights would do.
const WINDOW: usize = 5 << 20;

/// Runs `work`, which reports each step that it reaches, while `threads` others prefetch weights.
pub fn read_ahead<R>(
    cache: &WeightCache,
    plan: &Plan,
    threads: usize,
    work: impl FnOnce(&mut dyn FnMut(Slot)) -> R,
) -> R {
    // Whoever allows one thread has one core to give, on which reading ahead would overlap nothing.
    // A weight that is read just before its step is still in that core's cache.
    if threads == 1 {
        return work(&mut |_| ());
    }
    // Each step's unread weights, and the bytes of those up to its own.
    let (mut unread, mut through, mut total) = (Vec::new(), Vec::new(), 0);
    for step in &plan.steps {
        for weight in step.work.weights().into_iter().filter(|weight| cache.is_unread(weight)) {
            unread.push((total, weight));
            total += weight.bytes();
        }
        through.push(total);
    }
    let (requests, queue) = mpsc::channel::<&Weight>();
    let queue = Mutex::new(queue);
    let reader = || {
        let next = || lock(&queue).recv().ok();
        // A read error is ignored here, because `work` will read the same weight and report it.
        std::iter::from_fn(next)
            .filter(|weight| cache.is_unread(weight))
            .for_each(|weight| drop(cache.values(weight)));
    };
    std::thread::scope(|scope| {
        for _ in unread.iter().take(threads) {
            scope.spawn(reader);
        }
        let mut unread = unread.into_iter().peekable();
        work(&mut move |step| {
            let horizon = through[step] + threads * WINDOW;
            while let Some((_, weight)) = unread.next_if(|&(start, _)| start < horizon) {
                requests.send(weight).expect("the queue outlives the work");
            }
        })
    })
}

/// The most bytes of weights in memory at once, if each is dropped after its step's last task.
pub fn most_held(plan: &Plan, tasks: &[Task], threads: usize) -> usize {
    let bytes: Vec<_> = plan.steps.iter().map(|step| step.work.weight_bytes()).collect();
    let (last_tasks, mut furthest, mut most_in_use) = (last_tasks(plan, tasks), 0, 0);
    for (index, task) in tasks.iter().enumerate() {
        furthest = task.step.max(furthest);
        let in_use = (0..=furthest).filter(|&step| last_tasks[step] >= index);
        most_in_use = in_use.map(|step| bytes[step]).sum::<usize>().max(most_in_use);
    }
    // The last weight that starts within the window may end beyond it.
    let ahead = threads * WINDOW + bytes.iter().max().unwrap_or(&0);
    (most_in_use + ahead).min(bytes.iter().sum())
}
