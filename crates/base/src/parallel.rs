//! Work spread over threads. They live only as long as the call, because a pool would be left
//! without its threads in a forked process, such as a worker of PyTorch's data loader.

use std::sync::{
    Mutex, MutexGuard,
    atomic::{AtomicUsize, Ordering},
};

use crate::context::Context;
use crate::error::Result;
use crate::recent::Recent;

/// How many threads this process can run at once.
pub fn cores() -> usize {
    static CORES: Recent<usize> = Recent::new();
    CORES.get(|| std::thread::available_parallelism().map_or(1, usize::from))
}

/// Locks `mutex`, even if it is poisoned. The panic that poisoned it reaches the caller anyway, when
/// its thread is joined.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// Runs `work` on each of `0..count`, starting them in order, until one fails. The calling thread
/// is one of the `threads`, and each keeps a `State` from one index to the next.
pub fn for_each<State: Default>(
    count: usize,
    threads: usize,
    work: impl Fn(&mut State, usize) -> Result<()> + Sync,
) -> Result<()> {
    for_each_or_fewer(count, threads, || (), work)
}

/// As [`for_each`], for work that waits for other threads. `refused` is called for each thread that
/// the system does not start.
pub fn for_each_or_fewer<State: Default>(
    count: usize,
    threads: usize,
    refused: impl Fn(),
    work: impl Fn(&mut State, usize) -> Result<()> + Sync,
) -> Result<()> {
    let (next, failure) = (AtomicUsize::new(0), Mutex::new(None));
    let worker = || {
        let mut state = State::default();
        loop {
            let index = next.fetch_add(1, Ordering::Relaxed);
            if index >= count {
                break;
            }
            if let Err(error) = work(&mut state, index) {
                next.store(count, Ordering::Relaxed);
                lock(&failure).get_or_insert(error);
            }
        }
    };
    let context = Context::current();
    std::thread::scope(|scope| {
        for _ in 1..threads.min(count) {
            // If the system refuses a thread, the others do its share.
            if std::thread::Builder::new().spawn_scoped(scope, || context.run(worker)).is_err() {
                refused();
            }
        }
        worker();
    });
    lock(&failure).take().map_or(Ok(()), Err)
}

/// Runs `work` on each item, and returns the results in the items' order.
pub fn map<T: Sync, U: Send>(items: &[T], threads: usize, work: impl Fn(&T) -> U + Sync) -> Vec<U> {
    if threads <= 1 {
        return items.iter().map(work).collect();
    }
    let results: Vec<_> = items.iter().map(|_| Mutex::new(None)).collect();
    let _never_fails = for_each(items.len(), threads, |(), index| {
        *lock(&results[index]) = Some(work(&items[index]));
        Ok(())
    });
    results.iter().map(|result| lock(result).take().expect("every index was run")).collect()
}

/// Runs `first` on the calling thread while `second` runs on another.
pub fn join<A, B: Send>(first: impl FnOnce() -> A, second: impl Fn() -> B + Sync) -> (A, B) {
    let context = Context::current();
    std::thread::scope(|scope| {
        let other = std::thread::Builder::new().spawn_scoped(scope, || context.run(&second));
        let first = first();
        let joined = other.map_or_else(|_refused| Ok(second()), |other| other.join());
        (first, joined.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}

#[test]
fn a_jobs_threads_inherit_its_context_and_another_job_is_untouched() {
    use crate::context::{check, connections, uncancellable};
    let (first, second) = (Context::new().connections(3), Context::new().connections(5));
    first.cancel();
    let seen = |job: &Context| job.run(|| map(&[(); 8], 4, |()| (connections(), check().is_ok())));
    assert_eq!(seen(&first), [(3, false); 8]);
    assert_eq!(first.run(|| seen(&second)), [(5, true); 8]);
    assert!(first.run(|| uncancellable(check).is_ok() && check().is_err()));
    assert!(check().is_ok());
}
