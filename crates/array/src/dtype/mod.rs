//! Element types, and their values as ordinary numbers.

pub(crate) mod float16;
pub mod nonfinite;

use std::{fmt, str::FromStr, sync::OnceLock};

use microfloat as micro;
use splashdown_base::{Error, Result};

macro_rules! dtypes {
    ($($variant:ident $name:literal $size:literal $class:ident,)*) => {
        /// The type of an array's elements, as NumPy and ml_dtypes know it.
        ///
        /// Elements are little-endian. Types of under eight bits take the low bits of a byte each.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        #[non_exhaustive]
        pub enum DType {
            $(#[doc = concat!("`", $name, "`")] $variant,)*
        }

        impl DType {
            /// Every type.
            pub const ALL: &[DType] = &[$(DType::$variant,)*];

            /// NumPy's or ml_dtypes' name.
            pub fn name(self) -> &'static str {
                match self { $(DType::$variant => $name,)* }
            }

            /// The size of one element in bytes.
            pub fn size(self) -> usize {
                match self { $(DType::$variant => $size,)* }
            }

            fn class(self) -> Class {
                match self { $(DType::$variant => Class::$class,)* }
            }
        }
    };
}

dtypes! {
    Bool "bool" 1 Bool,
    I2 "int2" 1 Signed,
    I4 "int4" 1 Signed,
    I8 "int8" 1 Signed,
    I16 "int16" 2 Signed,
    I32 "int32" 4 Signed,
    I64 "int64" 8 Signed,
    U2 "uint2" 1 Unsigned,
    U4 "uint4" 1 Unsigned,
    U8 "uint8" 1 Unsigned,
    U16 "uint16" 2 Unsigned,
    U32 "uint32" 4 Unsigned,
    U64 "uint64" 8 Unsigned,
    F4E2M1Fn "float4_e2m1fn" 1 Float,
    F8E3M4 "float8_e3m4" 1 Float,
    F8E4M3 "float8_e4m3" 1 Float,
    F8E4M3Fn "float8_e4m3fn" 1 Float,
    F8E4M3Fnuz "float8_e4m3fnuz" 1 Float,
    F8E4M3B11Fnuz "float8_e4m3b11fnuz" 1 Float,
    F8E5M2 "float8_e5m2" 1 Float,
    F8E5M2Fnuz "float8_e5m2fnuz" 1 Float,
    F8E8M0Fnu "float8_e8m0fnu" 1 Float,
    BF16 "bfloat16" 2 Float,
    F16 "float16" 2 Float,
    F32 "float32" 4 Float,
    F64 "float64" 8 Float,
    C64 "complex64" 8 Complex,
    C128 "complex128" 16 Complex,
}

#[derive(PartialEq)]
enum Class {
    Bool,
    Signed,
    Unsigned,
    Float,
    Complex,
}

/// NumPy's codes for its own types, without the byte order.
const CODES: &[(DType, &str)] = &[
    (DType::Bool, "b1"),
    (DType::I8, "i1"),
    (DType::I16, "i2"),
    (DType::I32, "i4"),
    (DType::I64, "i8"),
    (DType::U8, "u1"),
    (DType::U16, "u2"),
    (DType::U32, "u4"),
    (DType::U64, "u8"),
    (DType::F16, "f2"),
    (DType::F32, "f4"),
    (DType::F64, "f8"),
    (DType::C64, "c8"),
    (DType::C128, "c16"),
];

/// One element's exact value. Every dtype, now and later, gives one of these four.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    /// A truth value.
    Bool(bool),
    /// An integer of any width.
    Int(i128),
    /// A real number of any width.
    Float(f64),
    /// A real and an imaginary part.
    Complex(f64, f64),
}

/// Defines a method that converts whole elements to the float type `$float`.
macro_rules! decoder {
    ($(#[$doc:meta])* $name:ident -> $float:ty) => {
        $(#[$doc])*
        #[allow(clippy::unnecessary_cast)]
        pub fn $name(self, bytes: &[u8], out: &mut [$float]) {
            assert_eq!(bytes.len(), out.len() * self.part().size());
            match self.part() {
                DType::I16 => convert(bytes, out, |b| i16::from_le_bytes(b) as $float),
                DType::I32 => convert(bytes, out, |b| i32::from_le_bytes(b) as $float),
                DType::I64 => convert(bytes, out, |b| i64::from_le_bytes(b) as $float),
                DType::U16 => convert(bytes, out, |b| u16::from_le_bytes(b) as $float),
                DType::U32 => convert(bytes, out, |b| u32::from_le_bytes(b) as $float),
                DType::U64 => convert(bytes, out, |b| u64::from_le_bytes(b) as $float),
                DType::F32 => convert(bytes, out, |b| f32::from_le_bytes(b) as $float),
                DType::F64 => convert(bytes, out, |b| f64::from_le_bytes(b) as $float),
                DType::BF16 => convert(bytes, out, |b| {
                    f32::from_bits(u32::from(u16::from_le_bytes(b)) << 16) as $float
                }),
                DType::F16 => {
                    let mut floats = [0.0; 512];
                    for (bytes, out) in bytes.chunks(1024).zip(out.chunks_mut(512)) {
                        float16::decode(bytes, &mut floats[..out.len()]);
                        let floats = bytemuck::cast_slice(&floats);
                        convert(floats, out, |b| f32::from_ne_bytes(b) as $float);
                    }
                }
                narrow => {
                    let values = narrow.byte_values();
                    convert(bytes, out, |[b]| values[usize::from(b)] as $float)
                }
            }
        }
    };
}

fn convert<const N: usize, T>(bytes: &[u8], out: &mut [T], value: impl Fn([u8; N]) -> T) {
    crate::simd::vectorized(
        #[inline(always)]
        || {
            for (out, element) in out.iter_mut().zip(bytes.as_chunks().0) {
                *out = value(*element);
            }
        },
    );
}

impl DType {
    /// Whether this is a real floating-point type of any width.
    pub fn is_float(self) -> bool {
        self.class() == Class::Float
    }

    /// Whether elements have a real and an imaginary part.
    pub fn is_complex(self) -> bool {
        self.class() == Class::Complex
    }

    /// The type of each half of a complex number; any other type itself.
    #[doc(hidden)]
    pub fn part(self) -> DType {
        match self {
            DType::C64 => DType::F32,
            DType::C128 => DType::F64,
            real => real,
        }
    }

    /// NumPy's type string, such as `<f4`, if NumPy has the type.
    #[doc(hidden)]
    pub fn numpy_code(self) -> Option<String> {
        let (_, code) = CODES.iter().find(|(dtype, _)| *dtype == self)?;
        Some(format!("{}{code}", if self.size() == 1 { '|' } else { '<' }))
    }

    /// Parses NumPy's type string or a name. The flag is true if the elements are big-endian.
    #[doc(hidden)]
    pub fn from_numpy_code(text: &str) -> Result<(DType, bool)> {
        let code = text.strip_prefix(['<', '>', '|', '=']);
        match CODES.iter().find(|(_, known)| Some(*known) == code) {
            Some(&(dtype, _)) => Ok((dtype, text.starts_with('>') && dtype.size() > 1)),
            None => Ok((text.parse()?, false)),
        }
    }

    decoder! {
        /// Converts elements to `f32`, rounding to nearest. A complex element gives two numbers.
        ///
        /// # Panics
        /// If `out` has room for more or fewer numbers than `bytes` holds.
        decode_f32 -> f32
    }

    decoder! {
        /// As [`DType::decode_f32`]. Only integers beyond 2^53 are rounded.
        decode_f64 -> f64
    }

    /// The exact value of one element.
    ///
    /// # Panics
    /// If `element` is not [`DType::size`] bytes long.
    pub fn number(self, element: &[u8]) -> Number {
        let mut parts = [0.0; 2];
        self.decode_f64(element, &mut parts[..self.size() / self.part().size()]);
        match (self, self.class(), element.try_into()) {
            (DType::I64, _, Ok(bytes)) => Number::Int(i64::from_le_bytes(bytes).into()),
            (DType::U64, _, Ok(bytes)) => Number::Int(u64::from_le_bytes(bytes).into()),
            (_, Class::Bool, _) => Number::Bool(parts[0] != 0.0),
            (_, Class::Signed | Class::Unsigned, _) => Number::Int(parts[0] as i128),
            (_, Class::Float, _) => Number::Float(parts[0]),
            (_, Class::Complex, _) => Number::Complex(parts[0], parts[1]),
        }
    }

    /// The value of each byte, for a type of one byte.
    #[doc(hidden)]
    pub fn byte_values(self) -> &'static [f32; 256] {
        static TABLES: [OnceLock<[f32; 256]>; DType::ALL.len()] =
            [const { OnceLock::new() }; DType::ALL.len()];
        let value = |byte: u8| match self {
            DType::Bool => f32::from(byte != 0),
            DType::I2 => f32::from((byte << 6) as i8 >> 6),
            DType::I4 => f32::from((byte << 4) as i8 >> 4),
            DType::I8 => f32::from(byte as i8),
            DType::U2 => f32::from(byte & 0x3),
            DType::U4 => f32::from(byte & 0xf),
            DType::U8 => f32::from(byte),
            DType::F4E2M1Fn => micro::f4e2m1fn::from_bits(byte & 0xf).to_f32(),
            DType::F8E3M4 => micro::f8e3m4::from_bits(byte).to_f32(),
            DType::F8E4M3 => micro::f8e4m3::from_bits(byte).to_f32(),
            DType::F8E4M3Fn => micro::f8e4m3fn::from_bits(byte).to_f32(),
            DType::F8E4M3Fnuz => micro::f8e4m3fnuz::from_bits(byte).to_f32(),
            DType::F8E4M3B11Fnuz => micro::f8e4m3b11fnuz::from_bits(byte).to_f32(),
            DType::F8E5M2 => micro::f8e5m2::from_bits(byte).to_f32(),
            DType::F8E5M2Fnuz => micro::f8e5m2fnuz::from_bits(byte).to_f32(),
            DType::F8E8M0Fnu => micro::f8e8m0fnu::from_bits(byte).to_f32(),
            wide => unreachable!("{wide} takes more than a byte"),
        };
        TABLES[self as usize].get_or_init(|| std::array::from_fn(|byte| value(byte as u8)))
    }
}

/// The floating-point type that most elements have, among arrays given by type and size.
pub fn commonest_float(arrays: impl Iterator<Item = (DType, u64)>) -> Option<DType> {
    let mut counts = std::collections::BTreeMap::<DType, u64>::new();
    for (dtype, elements) in arrays.filter(|(dtype, _)| dtype.is_float()) {
        *counts.entry(dtype).or_default() += elements;
    }
    counts.into_iter().max_by_key(|&(_, count)| count).map(|(dtype, _)| dtype)
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for DType {
    type Err = Error;

    fn from_str(name: &str) -> Result<DType> {
        let known = DType::ALL.iter().copied().find(|dtype| dtype.name() == name);
        known.ok_or_else(|| Error::unsupported(format!("the dtype `{name}` is not supported")))
    }
}
