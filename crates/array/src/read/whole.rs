//! Reading one leaf into memory.

use splashdown_base::{Error, Result};
use splashdown_storage::advise_huge_pages;

use super::Reader;
use crate::source::LazyArray;
use crate::tree::{Kind, Leaf};

impl Leaf {
    /// Reads the C-order, little-endian bytes, on the calling thread.
    pub fn read_bytes(&self) -> Result<Vec<u8>> {
        let mut bytes = self.allocate(self.array()?.bytes())?;
        Reader::new().threads(1).fill(std::slice::from_ref(self), vec![&mut bytes])?;
        Ok(bytes)
    }

    /// Reads the values of any real dtype as `f32`, in C order, on the calling thread.
    pub fn read_f32(&self) -> Result<Vec<f32>> {
        let mut values = self.allocate(self.elements())?;
        self.read_f32_into(&mut values)?;
        Ok(values)
    }

    /// As [`read_f32`](Self::read_f32), into `values`, which are as many as the elements.
    #[doc(hidden)]
    pub fn read_f32_into(&self, values: &mut [f32]) -> Result<()> {
        let array = self.array()?;
        if array.dtype.is_complex() {
            return Err(Error::invalid("it is complex, not real").in_leaf(self.name()));
        }
        let floats = self.clone().with_array(array.to_f32());
        Reader::new().threads(1).fill(&[floats], vec![bytemuck::cast_slice_mut(values)])
    }

    fn allocate<T: bytemuck::Zeroable>(&self, count: u64) -> Result<Vec<T>> {
        let values = bytemuck::try_zeroed_vec(count as usize);
        values.inspect(|values| advise_huge_pages(values)).map_err(|()| {
            let cause = format!("its {} elements do not fit in memory", self.elements());
            Error::unsupported(cause).in_leaf(self.name())
        })
    }
}

impl LazyArray {
    /// As [`Leaf::read_f32`].
    pub fn read_f32(&self) -> Result<Vec<f32>> {
        Leaf::new(Vec::new(), Kind::Array, Some(self.clone())).read_f32()
    }
}
