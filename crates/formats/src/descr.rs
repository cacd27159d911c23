//! How NumPy describes an array, in a `.npy` file's header or in a pickle, and the leaves that
//! such an array makes.

use splashdown_array::{Container, DType, Key, Kind, LazyArray, Leaf, limits};
use splashdown_base::options::VOID_DTYPE;
use splashdown_base::{Error, Result};

use crate::nested::Collector;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Element {
    Number(DType),
    /// This many untyped bytes, which is how NumPy saves the types of ml_dtypes.
    Void(usize),
    /// This many bytes of UTF-32.
    Text(usize),
    /// This many bytes of 8-bit text.
    Ascii(usize),
    /// A Python object, which only a pickle can hold.
    Object,
}

pub(crate) struct Descr {
    pub element: Element,
    pub big_endian: bool,
    /// For each axis of the array, its position among the stored axes.
    pub axes: Vec<usize>,
    pub shape: Vec<usize>,
}

impl Descr {
    /// `code` is NumPy's type string, such as `<f4`, or the name of a type.
    pub fn new(code: &str, fortran_order: bool, shape: Vec<usize>) -> Result<Descr> {
        let bare = code.trim_start_matches(['<', '>', '|', '=']);
        let sized = |letter| bare.strip_prefix(letter)?.parse::<u32>().ok().map(|n| n as usize);
        let element = match bare {
            _ if bare.starts_with('O') => Element::Object,
            // Of ml_dtypes' types, only this one tells NumPy that it is a float.
            "f1" => Element::Number(DType::F8E5M2),
            _ if let Some(size) = sized('V') => Element::Void(size),
            _ if let Some(letters) = sized('U') => Element::Text(4 * letters),
            _ if let Some(size) = sized('S') => Element::Ascii(size),
            _ => Element::Number(match DType::from_numpy_code(code) {
                Ok((dtype, _)) => dtype,
                Err(unknown) => bare.parse().map_err(|_| unknown)?,
            }),
        };
        let mut axes: Vec<usize> = (0..shape.len()).collect();
        if fortran_order {
            axes.reverse();
        }
        let descr = Descr { element, big_endian: code.starts_with('>'), axes, shape };
        descr.data_bytes().map(|_| descr)
    }

    /// The size of the stored elements; zero for objects.
    pub fn data_bytes(&self) -> Result<u64> {
        match self.element {
            Element::Number(dtype) => limits::array_bytes(dtype, &self.shape),
            Element::Object => limits::array_bytes(DType::U8, &self.shape).map(|_| 0),
            Element::Void(size) | Element::Text(size) | Element::Ascii(size) => {
                limits::array_bytes(DType::U8, &[&self.shape[..], &[size]].concat())
            }
        }
    }

    /// The array of `dtype`, given how to make one of the bytes as they are stored. With a
    /// `width`, each element is that many of `dtype` along a new last axis.
    pub fn array(
        &self,
        dtype: DType,
        width: Option<usize>,
        stored: impl FnOnce(DType, &[usize]) -> Result<LazyArray>,
    ) -> Result<LazyArray> {
        let array = if self.axes.is_sorted() && width.is_none() {
            stored(dtype, &self.shape)?
        } else {
            let mut axes = self.axes.clone();
            let mut shape = self.shape.clone();
            self.axes.iter().zip(&self.shape).for_each(|(&axis, &dim)| shape[axis] = dim);
            axes.extend(width.map(|_| shape.len()));
            shape.extend(width);
            stored(dtype, &shape)?.transpose(&axes)?
        };
        Ok(if self.big_endian && dtype.size() > 1 { array.swap_bytes() } else { array })
    }

    /// Adds the array to `tree` as a leaf of `kind`, or its texts as a leaf each. Void elements
    /// are taken for `void_dtype`, if that has their size.
    pub fn collect(
        &self,
        tree: &mut Collector,
        kind: Kind,
        void_dtype: Option<DType>,
        stored: impl FnOnce(DType, &[usize]) -> Result<LazyArray>,
    ) -> Result<()> {
        let (dtype, width) = match self.element {
            Element::Number(dtype) => (dtype, None),
            Element::Void(size) => match void_dtype.filter(|dtype| dtype.size() == size) {
                Some(named) => (named, None),
                // ml_dtypes has one type of two bytes, and JAX loads these as that too.
                None if size == 2 => (DType::BF16, None),
                None => {
                    let note = format!(
                        "NumPy saved these without their type, so their bytes are kept as \
                         uint8; {VOID_DTYPE} names the type, such as float8_e4m3fn"
                    );
                    tree.note(&note, "").map(|()| (DType::U8, Some(size).filter(|&n| n != 1)))?
                }
            },
            Element::Text(size) | Element::Ascii(size) => {
                tree.spend(self.data_bytes()? as usize)?;
                let array = self.array(DType::U8, Some(size), stored);
                return match Leaf::stored(Vec::new(), Kind::Array, array).read_bytes() {
                    Ok(bytes) => self.collect_texts(tree, &bytes, size),
                    Err(fault) if fault.is_damaged_or_unsupported() => {
                        tree.stored(kind, Err(fault))
                    }
                    Err(failure) => Err(failure),
                };
            }
            Element::Object => return Err(Error::damaged("an array of objects holds bytes")),
        };
        let kind = if width.is_some() { Kind::Array } else { kind };
        tree.stored(kind, self.array(dtype, width, stored))
    }

    fn collect_texts(&self, tree: &mut Collector, bytes: &[u8], size: usize) -> Result<()> {
        let letter = |&code: &[u8; 4]| {
            let code =
                if self.big_endian { u32::from_be_bytes(code) } else { u32::from_le_bytes(code) };
            char::from_u32(code)
        };
        if self.shape.contains(&0) {
            return tree.bare(Kind::Empty(Container::List));
        }
        (0..self.shape.iter().product()).try_for_each(|index: usize| {
            let bytes = &bytes[index * size..][..size];
            let text: Option<String> = match self.element {
                Element::Text(_) => bytes.as_chunks().0.iter().map(letter).collect(),
                _ => Some(text_of(bytes)),
            };
            let depth = tree.enter(keys_of(index, &self.shape))?;
            match text {
                Some(text) => tree.bare(Kind::String(text.trim_end_matches('\0').into()))?,
                None => {
                    tree.stored(Kind::Array, Err(Error::damaged("its text is not valid UTF-32")))?
                }
            }
            tree.leave(depth);
            Ok(())
        })
    }
}

/// Bytes that were meant as text: UTF-8 if they are that, and else Latin-1, which loses none.
pub(crate) fn text_of(bytes: &[u8]) -> String {
    let latin1 = |_| bytes.iter().copied().map(char::from).collect();
    str::from_utf8(bytes).map_or_else(latin1, str::to_owned)
}

/// The position along each axis of the element that is number `index` in C order.
pub(crate) fn keys_of(mut index: usize, shape: &[usize]) -> Vec<Key> {
    let mut keys = Vec::new();
    for dim in shape.iter().rev() {
        keys.insert(0, Key::Index(index % dim));
        index /= dim;
    }
    keys
}
