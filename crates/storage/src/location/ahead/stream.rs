//! Reading a range from the pieces of its span.

use std::{
    io::{self, BufRead, Read},
    ops::Range,
    sync::Arc,
};

use splashdown_base::Result;

use super::queue::Found;
use super::{Lease, ReadAhead, SMALLEST_PIECE};
use crate::location::Location;

pub(super) struct Stream {
    lease: Lease,
    file: Location,
    unread: Range<u64>,
    /// Whether what lies before the position will not be read again.
    is_sequential: bool,
    source: Source,
    /// Set if the pieces are fetched for this stream alone.
    owner: Option<ReadAhead>,
}

enum Source {
    /// A piece, and the part of it that is still to be read.
    Piece(Arc<Vec<u8>>, Range<usize>),
    /// All the rest, which was not fetched ahead.
    Direct(Box<dyn BufRead>),
}

impl Stream {
    /// Waits for the first bytes, so that a missing file shows here.
    pub fn open(
        lease: Lease,
        file: &Location,
        unread: Range<u64>,
        owner: Option<ReadAhead>,
    ) -> Result<Stream> {
        // A Zarr shard's index lies at its end, and is read before its chunks are.
        let is_peek = unread.end.saturating_sub(unread.start) <= SMALLEST_PIECE
            && lease.queue.is_first_read_past_start(lease.span, unread.start);
        let file = file.clone();
        let source = Source::Piece(Arc::default(), 0..0);
        let mut stream = Stream { lease, file, unread, is_sequential: !is_peek, source, owner };
        stream.refill()?;
        Ok(stream)
    }

    fn refill(&mut self) -> Result<()> {
        if self.unread.is_empty() || !matches!(&self.source, Source::Piece(_, it) if it.is_empty())
        {
            return Ok(());
        }
        let Lease { queue, span } = &self.lease;
        let unread = self.unread.clone();
        self.source = match queue.find(*span, &unread, self.is_sequential)? {
            Found::Piece(start, bytes) => {
                let at = |offset: u64| (offset - start).min(bytes.len() as u64) as usize;
                let part = at(unread.start)..at(unread.end);
                if part.is_empty() {
                    self.unread.end = unread.start;
                }
                Source::Piece(bytes, part)
            }
            Found::Nothing if self.owner.is_some() => Source::Direct(self.file.stream(unread)?),
            Found::Nothing => Source::Direct(self.file.open(unread)?),
        };
        Ok(())
    }
}

impl BufRead for Stream {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        self.refill()?;
        match &mut self.source {
            Source::Piece(bytes, part) => Ok(&bytes[part.clone()]),
            Source::Direct(rest) => rest.fill_buf(),
        }
    }

    fn consume(&mut self, count: usize) {
        self.unread.start += count as u64;
        match &mut self.source {
            Source::Piece(_, part) => part.start += count,
            Source::Direct(rest) => rest.consume(count),
        }
    }
}

impl Read for Stream {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let count = self.fill_buf()?.read(out)?;
        self.consume(count);
        Ok(count)
    }
}
