//! The keys that make up a path, and their natural order.

use std::{
    borrow::Cow,
    cmp::Ordering,
    fmt::{self, Write},
};

/// One step of the path to a leaf.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Key {
    /// A dict's key, a named tuple's field or an attribute.
    Name(String),
    /// A position in a list or tuple.
    Index(usize),
}

impl Key {
    /// The key as it appears in a leaf's name.
    pub fn text(&self) -> Cow<'_, str> {
        self.as_ref().text()
    }

    pub(super) fn as_ref(&self) -> KeyRef<'_> {
        match self {
            Key::Name(name) => KeyRef::Name(name),
            Key::Index(index) => KeyRef::Index(*index),
        }
    }

    /// The path whose keys are the parts of `name` between its dots.
    pub fn split(name: &str) -> Vec<Key> {
        name.split('.').map(Key::from).collect()
    }
}

impl From<&str> for Key {
    fn from(name: &str) -> Key {
        Key::Name(name.to_owned())
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text())
    }
}

/// A [`Key`] that borrows its text.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum KeyRef<'a> {
    /// See [`Key::Name`].
    Name(&'a str),
    /// See [`Key::Index`].
    Index(usize),
}

impl<'a> KeyRef<'a> {
    /// See [`Key::text`].
    pub fn text(self) -> Cow<'a, str> {
        match self {
            KeyRef::Name(name) => name.into(),
            KeyRef::Index(index) => index.to_string().into(),
        }
    }

    pub(super) fn to_key(self) -> Key {
        match self {
            KeyRef::Name(name) => name.into(),
            KeyRef::Index(index) => Key::Index(index),
        }
    }
}

impl Ord for KeyRef<'_> {
    fn cmp(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::Index(a), Self::Index(b)) => a.cmp(b),
            (Self::Index(_), Self::Name(_)) => Ordering::Less,
            (Self::Name(_), Self::Index(_)) => Ordering::Greater,
            (Self::Name(a), Self::Name(b)) if a == b => Ordering::Equal,
            (Self::Name(a), Self::Name(b)) => natural_order(a.as_bytes(), b.as_bytes()),
        }
    }
}

impl PartialOrd for KeyRef<'_> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// Natural order: `layer_2` comes before `layer_10`.
impl Ord for Key {
    fn cmp(&self, other: &Key) -> Ordering {
        self.as_ref().cmp(&other.as_ref())
    }
}

impl PartialOrd for Key {
    fn partial_cmp(&self, other: &Key) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// How many bytes both start with.
#[inline]
pub(super) fn shared_bytes(a: &[u8], b: &[u8]) -> usize {
    let words = a.as_chunks::<8>().0.iter().zip(b.as_chunks::<8>().0);
    let whole = 8 * words.take_while(|(a, b)| a == b).count();
    whole + a[whole..].iter().zip(&b[whole..]).take_while(|(a, b)| a == b).count()
}

/// The natural order of two texts that differ in a number after their `same` first bytes, as most
/// names do. It is `None` for any others, and if a number starts with a zero.
#[inline]
pub(super) fn order_of_numbers(a: &[u8], b: &[u8], same: usize) -> Option<Ordering> {
    let start = same - a[..same].iter().rev().take_while(|it| it.is_ascii_digit()).count();
    let digits = |text: &[u8]| {
        let starts_number = matches!(text.get(start), Some(b'1'..=b'9'));
        starts_number.then(|| text[same..].iter().take_while(|it| it.is_ascii_digit()).count())
    };
    match (digits(a)?, digits(b)?) {
        (0, 0) => None,
        (x, y) => Some(x.cmp(&y).then_with(|| a[same].cmp(&b[same]))),
    }
}

pub(super) fn natural_order(a: &[u8], b: &[u8]) -> Ordering {
    let same = shared_bytes(a, b);
    if let Some(order) = order_of_numbers(a, b, same) {
        return order;
    }
    // The common prefix is skipped, except for trailing digits, which may start a longer number.
    let start = a[..same].iter().rposition(|it| !it.is_ascii_digit()).unwrap_or(0);
    words(&a[start..]).cmp(words(&b[start..])).then_with(|| a.cmp(b))
}

/// The runs of digits and of other bytes in `text`, in a form that sorts numbers by value.
fn words(text: &[u8]) -> impl Iterator<Item = (bool, usize, &[u8])> {
    text.chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()).map(|run| {
        if !run[0].is_ascii_digit() {
            return (true, 0, run);
        }
        let digits = &run[run.iter().take_while(|&&digit| digit == b'0').count()..];
        (false, digits.len(), digits)
    })
}

/// The name of the leaf at `path`.
pub fn join(path: &[Key]) -> String {
    let mut name = String::with_capacity(64);
    for (position, key) in path.iter().enumerate() {
        name.push_str(if position == 0 { "" } else { "." });
        match key {
            Key::Name(key) => name.push_str(key),
            Key::Index(index) => write!(name, "{index}").expect("a string takes any text"),
        }
    }
    name
}

#[test]
fn skipping_what_two_names_share_does_not_change_their_order() {
    let mut rng = fastrand::Rng::with_seed(0);
    let mut text = || -> Vec<u8> { (0..rng.u8(..6)).map(|_| b"0012a_-"[rng.usize(..7)]).collect() };
    for _ in 0..50_000 {
        let shared = text();
        let [a, b] = [text(), text()].map(|own| [&shared[..], &own].concat());
        assert_eq!(natural_order(&a, &b), words(&a).cmp(words(&b)).then(a.cmp(&b)));
    }
}
