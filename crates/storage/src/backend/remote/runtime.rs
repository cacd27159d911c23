//! Waiting for asynchronous clients from ordinary threads, also after a fork.

use std::{
    pin::pin,
    sync::{Arc, Mutex},
};

use splashdown_base::parallel::{cores, lock};
use splashdown_base::{Result, context};
use tokio::runtime::{Builder, Runtime};

/// A value that each process makes for itself. A forked child has its parent's sockets but not
/// its threads, so it must neither use nor drop what the parent made.
pub(crate) struct PerProcess<T>(Mutex<Option<(u32, Arc<T>)>>);

impl<T> PerProcess<T> {
    pub const fn new() -> Self {
        PerProcess(Mutex::new(None))
    }

    pub fn get(&self, make: impl FnOnce() -> Result<T>) -> Result<Arc<T>> {
        let mut slot = lock(&self.0);
        std::mem::forget(slot.take_if(|(owner, _)| *owner != std::process::id()));
        if slot.is_none() {
            *slot = Some((std::process::id(), Arc::new(make()?)));
        }
        Ok(slot.as_ref().expect("it was just filled").1.clone())
    }
}

impl<T> Drop for PerProcess<T> {
    fn drop(&mut self) {
        std::mem::forget(lock(&self.0).take_if(|(owner, _)| *owner != std::process::id()));
    }
}

/// Runs the future that `start` makes on the calling thread, which may be any thread at all.
/// Fails as soon as that thread is asked to stop.
pub(crate) fn wait<F: IntoFuture>(start: impl FnOnce() -> F) -> Result<F::Output> {
    static RUNTIME: PerProcess<Runtime> = PerProcess::new();
    let runtime = RUNTIME.get(|| {
        let mut builder = Builder::new_multi_thread();
        Ok(builder
            .worker_threads(cores().min(4))
            .thread_name("splashdown-net")
            .enable_all()
            .build()?)
    })?;
    let _context = runtime.enter();
    let mut future = pin!(start().into_future());
    loop {
        context::check()?;
        if let Ok(output) =
            futures_executor::block_on(tokio::time::timeout(context::POLL, &mut future))
        {
            return Ok(output);
        }
    }
}

/// Gives rustls its cryptography, which must happen before any client is made. If the program that
/// uses this crate has already chosen one, that choice stays.
pub(crate) fn prepare_tls() {
    // ring has no post-quantum key exchange, but builds in a fraction of aws-lc's time.
    #[allow(deprecated)]
    let _ = rustls::crypto::ring::default_provider().install_default();
}
