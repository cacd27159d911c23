//! A whole check of a location: open it, verify it, and compare or record its digests.

use std::path::PathBuf;

use crate::{
    Checkpoint, Depth, DigestRecord, Error, ErrorKind, Findings, OpenOptions, Reader, Result,
    verify,
};

/// What to verify, and how. By default: all of the latest step, decoded in full.
#[derive(Clone, Debug, Default)]
pub struct VerifyOptions {
    open: OpenOptions,
    quick: bool,
    digests: bool,
    record: Option<PathBuf>,
    replace: bool,
    against: Option<PathBuf>,
}

impl VerifyOptions {
    /// Returns the default options, which the type's documentation describes.
    pub fn new() -> Self {
        Self::default()
    }

    /// Which part of the checkpoint.
    pub fn open(self, open: OpenOptions) -> Self {
        Self { open, ..self }
    }

    /// Checks only the structure and the files' sizes.
    pub fn quick(self, quick: bool) -> Self {
        Self { quick, ..self }
    }

    /// Lists each leaf's SHA-256 in the findings.
    pub fn digests(self, digests: bool) -> Self {
        Self { digests, ..self }
    }

    /// If all is sound, writes the digests to this file.
    pub fn record(self, file: Option<PathBuf>) -> Self {
        Self { record: file, ..self }
    }

    /// Replaces that file if it exists.
    pub fn replace(self, replace: bool) -> Self {
        Self { replace, ..self }
    }

    /// Also compares the checkpoint with the digests recorded in this file.
    pub fn against(self, file: Option<PathBuf>) -> Self {
        Self { against: file, ..self }
    }

    fn depth(&self) -> Result<Depth> {
        match (self.quick, self.digests || self.record.is_some() || self.against.is_some()) {
            (true, true) => {
                Err(Error::invalid("a quick check reads no data, so it cannot give digests"))
            }
            (true, false) => Ok(Depth::Quick),
            (false, true) => Ok(Depth::Digests),
            (false, false) => Ok(Depth::Full),
        }
    }
}

/// A checkpoint that is open and about to be verified.
#[derive(Clone, Debug)]
pub struct Verification {
    checkpoint: Checkpoint,
    depth: Depth,
    recorded: Option<DigestRecord>,
    options: VerifyOptions,
}

impl Verification {
    /// Opens `location` as salvaging would, so that the findings show which leaves could be saved.
    /// Damage that keeps it from opening is one of the findings, and no error.
    pub fn plan(location: &str, options: &VerifyOptions) -> Result<Verification> {
        let depth = options.depth()?;
        let mut recorded = options.against.as_deref().map(DigestRecord::read).transpose()?;
        let checkpoint = match Checkpoint::open_with(location, &options.open.clone().salvage(true))
        {
            Err(error) if error.kind() == ErrorKind::Damaged => {
                // Nothing is known of its leaves, so they must not be reported as lost.
                recorded = None;
                Checkpoint::unopened(error)
            }
            opened => opened?,
        };
        if let Some(file) = &options.record {
            checkpoint.check_apart(&file.to_string_lossy())?;
            if !options.replace && file.symlink_metadata().is_ok() {
                return Err(Error::exists().in_file(file.display()));
            }
        }
        Ok(Verification { checkpoint, depth, recorded, options: options.clone() })
    }

    /// What will be read. It has no leaves if it did not open.
    pub fn checkpoint(&self) -> &Checkpoint {
        &self.checkpoint
    }

    /// Reads the checkpoint. Damage goes in the findings; only a failure such as an I/O error is
    /// returned as an error.
    pub fn run(&self, reader: &Reader) -> Result<Findings> {
        let VerifyOptions { open, digests, record, replace, .. } = &self.options;
        let mut report = verify(&self.checkpoint, self.depth, reader)?;
        if let Some(recorded) = &self.recorded {
            recorded.compare(&mut report, open.without_globs().is_none());
        }
        if let Some(file) = record.as_ref().filter(|_| report.is_ok()) {
            DigestRecord::new(&report).write(file, *replace)?;
        }
        let mut findings = report.findings();
        if !digests {
            findings.digests.clear();
        }
        Ok(findings)
    }
}
