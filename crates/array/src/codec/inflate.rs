//! Raw deflate, with a decoder that each thread keeps.
//!
//! A decoder's memory is aligned, and glibc does not give a freed block of that kind to the next
//! request like it once something small lies beside it. A decoder for each of many small members
//! would therefore take 50 KB for good.

use std::cell::Cell;
use std::io::{self, BufRead, Read};

use flate2::{Decompress, FlushDecompress, Status};

thread_local! {
    static IDLE: Cell<Option<Decompress>> = const { Cell::new(None) };
}

pub(super) struct Inflate<R> {
    input: R,
    /// `None` once the stream has ended.
    decoder: Option<Decompress>,
}

impl<R> Inflate<R> {
    pub fn new(input: R) -> Self {
        let mut decoder = IDLE.take().unwrap_or_else(|| Decompress::new(false));
        decoder.reset(false);
        Inflate { input, decoder: Some(decoder) }
    }

    fn release(&mut self) {
        if let Some(decoder) = self.decoder.take() {
            IDLE.set(Some(decoder));
        }
    }
}

impl<R> Drop for Inflate<R> {
    fn drop(&mut self) {
        self.release();
    }
}

impl<R: BufRead> Read for Inflate<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while let Some(decoder) = self.decoder.as_mut().filter(|_| !out.is_empty()) {
            let (taken, given) = (decoder.total_in(), decoder.total_out());
            let status = decoder.decompress(self.input.fill_buf()?, out, FlushDecompress::None)?;
            let taken = (decoder.total_in() - taken) as usize;
            let given = (decoder.total_out() - given) as usize;
            self.input.consume(taken);
            if status == Status::StreamEnd {
                self.release();
            } else if taken == 0 && given == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            if given > 0 {
                return Ok(given);
            }
        }
        Ok(0)
    }
}

#[test]
fn a_decoder_that_was_left_anywhere_serves_the_next_stream() {
    let mut rng = fastrand::Rng::with_seed(0);
    for _ in 0..100 {
        let bytes: Vec<u8> = (0..rng.usize(..3000)).map(|_| rng.u8(..4)).collect();
        let mut packed = Vec::new();
        let mut encoder = flate2::read::DeflateEncoder::new(&bytes[..], Default::default());
        encoder.read_to_end(&mut packed).unwrap();
        let cut = &packed[..rng.usize(..packed.len())];
        assert!(Inflate::new(cut).read_to_end(&mut Vec::new()).is_err());
        let mut found = Vec::new();
        let input = io::BufReader::with_capacity(rng.usize(1..99), &packed[..]);
        Inflate::new(input).read_to_end(&mut found).unwrap();
        assert_eq!(found, bytes);
    }
}
