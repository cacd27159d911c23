//! A range of a remote file as a stream that picks up where a broken connection left it.

use std::{
    io::{self, BufRead, Read},
    ops::Range,
};

use bytes::{Buf, Bytes};
use futures_util::StreamExt;
use splashdown_base::parallel::lock;
use splashdown_base::{ErrorKind, Result};

use super::retry::Backoff;
use super::runtime::wait;
use super::{Attempt, Failure, Remote, Response, network, retry};

pub(crate) struct Stream {
    remote: Remote,
    path: String,
    /// What has not been received yet.
    wanted: Range<u64>,
    /// The response that is being received. Its `start` is advanced past each frame.
    response: Option<Response>,
    received: Bytes,
    /// Where the last response ended, if that was before the wanted bytes did.
    ended_at: Option<u64>,
}

impl Stream {
    /// Makes the first request at once, so that a missing file shows here.
    pub fn open(remote: Remote, path: &str, wanted: Range<u64>) -> Result<Stream> {
        let first =
            (!wanted.is_empty()).then(|| retry(&*remote.service, || remote.get(path, &wanted)));
        let response = first.transpose()?;
        Ok(Stream {
            remote,
            path: path.into(),
            wanted,
            response,
            received: Bytes::new(),
            ended_at: None,
        })
    }

    /// Receives the next frame of the body. If the server ignores ranges, that may lie wholly before
    /// the wanted bytes, and nothing is kept of it.
    fn receive(&mut self) -> Attempt<()> {
        let mut response = match self.response.take() {
            Some(response) => response,
            None => self.remote.get(&self.path, &self.wanted)?,
        };
        let size =
            response.size.or_else(|| lock(&self.remote.known).sizes.get(&self.path).copied());
        self.wanted.end = self.wanted.end.min(size.unwrap_or(u64::MAX));
        if self.wanted.is_empty() || response.is_past_the_end {
            self.wanted.end = self.wanted.start;
            return Ok(());
        }
        let mut frame = match wait(|| response.body.next())? {
            Some(frame) => frame.map_err(Failure::Cut)?,
            // Some servers send less than is asked for, and the next request gets more of it. And
            // without a size, only a second end at the same place tells the file's from a cut.
            None if self.ended_at.replace(response.start) != Some(response.start)
                && (size.is_none() || response.start == self.wanted.start) =>
            {
                return Ok(());
            }
            None if size.is_none() => {
                self.wanted.end = self.wanted.start;
                return Ok(());
            }
            None => return Err(Failure::Cut(network("the response ended early"))),
        };
        let early =
            (self.wanted.start - response.start.min(self.wanted.start)).min(frame.len() as u64);
        response.start += frame.len() as u64;
        frame.advance(early as usize);
        frame.truncate((self.wanted.end - self.wanted.start).min(frame.len() as u64) as usize);
        self.wanted.start += frame.len() as u64;
        self.received = frame;
        self.response = Some(response);
        Ok(())
    }
}

impl BufRead for Stream {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        let mut backoff = Backoff::default();
        while self.received.is_empty() && !self.wanted.is_empty() {
            let received = self.receive();
            received.or_else(|failure| backoff.after(failure, &*self.remote.service)).map_err(
                |error| {
                    // The caller has some of the file already, and must not take it for an absent one.
                    let vanished = error.kind() == ErrorKind::NotFound;
                    let error = if vanished {
                        network("the file vanished while it was read")
                    } else {
                        error
                    };
                    error.in_file(self.remote.service.display(&self.path))
                },
            )?;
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
