//! A range of a remote file as a stream that picks up where a broken connection left it.

use std::{
    io::{self, BufRead, Read},
    ops::Range,
};

use bytes::{Buf, Bytes};
use futures_util::StreamExt;

use super::runtime::wait;
use super::{Attempt, Backoff, Failure, Remote, Response, network, retry};
use crate::error::{ErrorKind, Result};

pub(crate) struct Stream {
    remote: Remote,
    path: String,
    /// What has not been received yet.
    wanted: Range<u64>,
    /// The response that is being received. Its `start` is advanced past each frame.
    response: Option<Response>,
    received: Bytes,
}

impl Stream {
    /// Makes the first request at once, so that a missing file shows here.
    pub fn open(remote: Remote, path: &str, wanted: Range<u64>) -> Result<Stream> {
        let first = (!wanted.is_empty()).then(|| retry(|| remote.get(path, &wanted)));
        let (response, received) = (first.transpose()?, Bytes::new());
        Ok(Stream { remote, path: path.to_owned(), wanted, response, received })
    }

    /// Receives the next frame of the body. If the server ignores ranges, that may lie wholly before
    /// the wanted bytes, and nothing is kept of it.
    fn receive(&mut self) -> Attempt<()> {
        let mut response = match self.response.take() {
            Some(response) => response,
            None => self.remote.get(&self.path, &self.wanted)?,
        };
        self.wanted.end = self.wanted.end.min(response.size.unwrap_or(u64::MAX));
        if self.wanted.is_empty() {
            return Ok(());
        }
        let mut frame = match wait(|| response.body.next())? {
            Some(frame) => frame.map_err(|error| Failure::Transient(error, None))?,
            None if response.size.is_none() => {
                self.wanted.end = self.wanted.start;
                return Ok(());
            }
            None => return Err(Failure::Transient(network("the response ended early"), None)),
        };
        let early =
            (self.wanted.start - response.start.min(self.wanted.start)).min(frame.len() as u64);
        response.start += frame.len() as u64;
        frame.advance(early as usize);
        frame.truncate((self.wanted.end - self.wanted.start).min(frame.len() as u64) as usize);
        self.wanted.start += frame.len() as u64;
        (self.received, self.response) = (frame, Some(response));
        Ok(())
    }
}

impl BufRead for Stream {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        let mut backoff = Backoff::default();
        while self.received.is_empty() && !self.wanted.is_empty() {
            self.receive().or_else(|failure| backoff.after(failure)).map_err(|error| {
                // The caller has some of the file already, and must not take it for an absent one.
                let vanished = error.kind() == ErrorKind::NotFound;
                let error =
                    if vanished { network("the file vanished while it was read") } else { error };
                error.in_file(self.remote.service.display(&self.path))
            })?;
        }
        Ok(&self.received)
    }

    fn consume(&mut self, count: usize) {
        self.received.advance(count);
    }
}

impl Read for Stream {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let count = self.fill_buf()?.read(out)?;
        self.consume(count);
        Ok(count)
    }
}
