//! Bytes that are stored as the UTF-8 of the characters with their numbers, as in an old pickle.

use std::io::{self, BufRead, Read};

pub(super) struct Latin1<R> {
    text: R,
    /// The first byte of a character whose second has not come yet.
    lead: Option<u8>,
}

impl<R> Latin1<R> {
    pub fn new(text: R) -> Self {
        Latin1 { text, lead: None }
    }
}

impl<R: BufRead> Read for Latin1<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let (mut written, invalid) = (0, || io::Error::other("its text is not Latin-1"));
        while written == 0 && !out.is_empty() {
            let text = self.text.fill_buf()?;
            let text = &text[..text.len().min(out.len())];
            if text.is_empty() {
                return self.lead.map_or(Ok(0), |_| Err(invalid()));
            }
            for &byte in text {
                out[written] = match (self.lead.take(), byte) {
                    (None, 0..=0x7f) => byte,
                    (None, 0xc2 | 0xc3) => {
                        self.lead = Some(byte);
                        continue;
                    }
                    (Some(lead), 0x80..=0xbf) => lead << 6 | byte & 0x3f,
                    _ => return Err(invalid()),
                };
                written += 1;
            }
            let count = text.len();
            self.text.consume(count);
        }
        Ok(written)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_bytes_come_back_wherever_the_buffers_end() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..100 {
            let bytes: Vec<u8> = (0..rng.usize(..300)).map(|_| rng.u8(..)).collect();
            let text: String = bytes.iter().copied().map(char::from).collect();
            let (text, mut found) =
                (io::BufReader::with_capacity(rng.usize(1..9), text.as_bytes()), Vec::new());
            Latin1::new(text).read_to_end(&mut found).unwrap();
            assert_eq!(found, bytes);
        }
        assert!(Latin1::new("€".as_bytes()).read_to_end(&mut Vec::new()).is_err());
    }
}
