//! Bounds on what one file may unpack to, through all of its layers.

use splashdown_base::{Error, Result};

use splashdown_storage::Location;

/// A file may unpack to this much, and [`RATIO`] times its size on top.
const FREE_BYTES: u64 = 256 << 20;
/// The ratio is generous, because an optimizer's state can be all zeros.
const RATIO: u64 = 100;
/// The most that archives may nest. A compressed pickle in a compressed tar has three layers.
const MAX_LAYERS: usize = 6;

#[derive(Clone, Default)]
pub(crate) struct Unpacking {
    /// The outermost archive, whose size sets the limit.
    outermost: Option<Location>,
    layers: usize,
    unpacked: u64,
    /// The most that may be unpacked. It is found out on first use, as it may cost a request.
    limit: Option<u64>,
}

impl Unpacking {
    /// Records that `file` is being opened, inside whichever files have not been left yet.
    pub fn enter(&mut self, file: &Location) -> Result<()> {
        if self.layers == 0 {
            *self = Unpacking { outermost: Some(file.clone()), ..Unpacking::default() };
        }
        if self.layers > MAX_LAYERS {
            return Err(Error::unsupported(format!(
                "archives nest deeper than the limit of {MAX_LAYERS}"
            )));
        }
        self.layers += 1;
        Ok(())
    }

    pub fn leave(&mut self) {
        self.layers -= 1;
    }

    /// Accounts for `bytes` that will be written to a temporary file.
    pub fn spend(&mut self, bytes: u64) -> Result<()> {
        let size = || self.outermost.as_ref().map_or(Ok(0), Location::size);
        let limit = match self.limit {
            Some(limit) => limit,
            None => *self.limit.insert(size()?.saturating_mul(RATIO).saturating_add(FREE_BYTES)),
        };
        self.unpacked = self.unpacked.saturating_add(bytes);
        if self.unpacked > limit {
            let free = FREE_BYTES >> 20;
            let cause =
                format!("it unpacks past the limit of {free} MiB and {RATIO} times its size");
            return Err(Error::unsupported(cause).hint("unpack it first if you trust it"));
        }
        Ok(())
    }
}
