//! A mapping for each buffer.

use memmap2::MmapMut;

pub struct Pages(MmapMut);

impl Pages {
    pub fn fresh(bytes: usize) -> Self {
        Self(MmapMut::map_anon(bytes).unwrap_or_else(|_| super::out_of_memory(bytes)))
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }

    pub fn shortened(self, _: usize) -> Option<Self> {
        None
    }
}

#[derive(Default)]
pub struct Reserve;

impl Reserve {
    pub fn take(&mut self, bytes: usize) -> Pages {
        Pages::fresh(bytes)
    }
}

pub fn hand_over<'a>(_: &mut [u8], to: &'a mut [u8]) -> &'a mut [u8] {
    to
}
