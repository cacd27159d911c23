//! The kinds of leaf.

/// What a leaf is.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Kind {
    /// An array of any rank, zero included.
    Array,
    /// Typed JAX random keys of the named generator. The data is the raw `uint32` key data.
    PrngKey(String),
    /// A Python or NumPy number, held as an array of rank zero.
    Scalar,
    /// Text.
    String(String),
    /// Python's `None`.
    None,
    /// A container with nothing in it.
    Empty(Container),
    /// Orbax's `PLACEHOLDER`, which is Python's `...`: a leaf that was deliberately not saved.
    Placeholder,
    /// A list of Python's numbers, held as an array of one axis. Only Python's `load` asks for these.
    #[doc(hidden)]
    Numbers,
}

impl Kind {
    /// `array`, `prng_key`, `scalar`, `string`, `none`, `empty` or `placeholder`.
    pub fn name(&self) -> &'static str {
        match self {
            Kind::Array | Kind::Numbers => "array",
            Kind::PrngKey(_) => "prng_key",
            Kind::Scalar => "scalar",
            Kind::String(_) => "string",
            Kind::None => "none",
            Kind::Empty(_) => "empty",
            Kind::Placeholder => "placeholder",
        }
    }

    /// A key's generator, a string's text or an empty container's type. Other kinds have `""`.
    #[doc(hidden)]
    pub fn detail(&self) -> &str {
        match self {
            Kind::PrngKey(text) | Kind::String(text) => text,
            Kind::Empty(container) => container.name(),
            _ => "",
        }
    }

    /// Whether a leaf of this kind has a dtype, a shape and bytes.
    pub fn has_data(&self) -> bool {
        matches!(self, Kind::Array | Kind::PrngKey(_) | Kind::Scalar | Kind::Numbers)
    }
}

/// A Python container.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Container {
    /// `dict`
    Dict,
    /// `list`
    List,
    /// `tuple`
    Tuple,
}

impl Container {
    /// Python's name.
    pub fn name(self) -> &'static str {
        match self {
            Container::Dict => "dict",
            Container::List => "list",
            Container::Tuple => "tuple",
        }
    }

    #[doc(hidden)]
    pub fn named(name: &str) -> Option<Container> {
        let all = [Container::Dict, Container::List, Container::Tuple];
        all.into_iter().find(|container| container.name() == name)
    }
}
