//! The calls that `docs/rust.md` shows. The examples on the crates' front pages run as doc tests.

use std::sync::{Arc, atomic::AtomicBool};

use splashdown_checkpoint::write::{Conversion, ConvertOptions};
use splashdown_checkpoint::{
    Checkpoint, Context, Depth, ErrorKind, Observer, OpenOptions, Reader, Result, Tolerance, diff,
    verify,
};

const TINY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../fixtures/orbax/tiny");

#[test]
fn reading() -> Result<()> {
    let checkpoint = Checkpoint::open_with(TINY, &OpenOptions::new().include("params"))?;
    for leaf in checkpoint.leaves() {
        assert!(leaf.name().starts_with("params.") && leaf.dtype().and(leaf.shape()).is_some());
    }
    let bias: Vec<f32> = checkpoint.leaf("params.head.bias")?.read_f32()?;
    assert_eq!(bias.len(), 10);
    Ok(())
}

#[test]
fn stopping_watching_and_limiting_a_job() -> Result<()> {
    struct Log;
    impl Observer for Log {
        fn warn(&self, message: &str) {
            eprintln!("warning: {message}");
        }
    }
    let work = || verify(&Checkpoint::open(TINY)?, Depth::Full, &Reader::new());
    let job = Context::new().observer(Log).max_memory(256 << 20).threads(1).connections(2);
    assert!(job.run(work)?.is_ok());

    job.clone().cancel();
    let signalled = Arc::new(AtomicBool::new(true));
    for job in [job, Context::new().max_process_memory(8 << 30).cancelled_by(signalled)] {
        assert_eq!(job.run(work).err().map(|error| error.kind()), Some(ErrorKind::Interrupted));
    }
    Ok(())
}

#[test]
fn a_conversion_on_many_machines() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let output = &format!("{}/copy", folder.path().display());
    let options = &ConvertOptions::new();
    let reader = &Reader::new();
    let job = Conversion::plan(TINY, output, options, reader)?.share(4096)?;
    let run = |part| Conversion::run_part(TINY, output, options, &job.ticket(), part, reader);
    let receipts = (0..job.parts()).map(run).collect::<Result<Vec<_>>>()?;
    job.commit(&receipts)?;
    let exactly = Tolerance::new(0.0, 0.0);
    assert!(diff(&Checkpoint::open(TINY)?, &Checkpoint::open(output)?, exactly, reader)?.is_same());
    Ok(())
}
