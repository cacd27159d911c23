//! A leaf's path, in little more memory than its name takes.

use std::{
    borrow::Cow,
    cmp::Ordering,
    sync::{Arc, OnceLock},
};

use super::key::{Key, KeyRef, join, natural_order, order_of_numbers, shared_bytes};

/// Nearly every path is its name split at the dots. A list of keys takes five times the memory of
/// that name, so it is made only for those who ask for it.
#[derive(Clone)]
pub struct Path {
    name: Arc<str>,
    /// A bit for each key that is an index, or [`EXPLICIT_KEYS`].
    indices: u64,
    #[expect(clippy::box_collection, reason = "the pointer is half as large")]
    keys: OnceLock<Box<Vec<Key>>>,
}

/// Marks a path whose keys cannot be recovered from its name, and so are stored as a list.
const EXPLICIT_KEYS: u64 = u64::MAX;

/// Splitting at an array is faster on short names, as the search for a `char` suits long texts.
const DOT: [char; 1] = ['.'];

impl Path {
    /// The path of `keys`.
    pub fn new(keys: Vec<Key>) -> Path {
        Path::of(&keys)
    }

    /// As [`Path::new`], for keys that the caller goes on using.
    pub fn of(keys: &[Key]) -> Path {
        let name = match keys {
            [Key::Name(only)] => only.as_str().into(),
            _ => join(keys).into(),
        };
        let has_dot = |key: &Key| matches!(key, Key::Name(name) if name.contains('.'));
        if !(1..64).contains(&keys.len()) || keys.iter().any(has_dot) {
            return Path { name, indices: EXPLICIT_KEYS, keys: Box::new(keys.to_vec()).into() };
        }
        let bit = |(at, key): (usize, &Key)| u64::from(matches!(key, Key::Index(_))) << at;
        Path { name, indices: keys.iter().enumerate().map(bit).sum(), keys: OnceLock::new() }
    }

    /// The path whose keys are the parts of `name` between its dots.
    pub fn split_from(name: &str) -> Path {
        let path = Path { name: name.into(), indices: 0, keys: OnceLock::new() };
        if path.depth() < 64 { path } else { Path::new(Key::split(name)) }
    }

    /// The keys joined by dots.
    pub fn name(&self) -> &Arc<str> {
        &self.name
    }

    /// The keys, one by one.
    pub fn iter(&self) -> impl Iterator<Item = KeyRef<'_>> {
        let listed = self.keys.get().filter(|_| self.indices == EXPLICIT_KEYS);
        let split = listed.is_none().then(|| self.split());
        listed
            .into_iter()
            .flat_map(|keys| keys.iter().map(Key::as_ref))
            .chain(split.into_iter().flatten())
    }

    /// Recovers the keys by splitting the name at its dots.
    fn split(&self) -> impl Iterator<Item = KeyRef<'_>> {
        self.name.split(DOT).enumerate().map(|(at, text)| match self.indices >> at & 1 {
            0 => KeyRef::Name(text),
            _ => KeyRef::Index(text.parse().expect("it was made from a number")),
        })
    }

    /// The keys as a list, which is not kept.
    pub fn to_keys(&self) -> Cow<'_, [Key]> {
        self.keys.get().map_or_else(
            || self.iter().map(KeyRef::to_key).collect(),
            |keys| Cow::Borrowed(&keys[..]),
        )
    }

    /// The keys as a list, which is kept from now on.
    pub fn keys(&self) -> &[Key] {
        self.keys.get_or_init(|| Box::new(self.iter().map(KeyRef::to_key).collect()))
    }

    /// The number of keys.
    pub fn depth(&self) -> usize {
        match self.indices {
            EXPLICIT_KEYS => self.iter().count(),
            _ => 1 + self.name.bytes().filter(|&byte| byte == b'.').count(),
        }
    }

    pub(super) fn starts_with(&self, other: &Path) -> bool {
        let rest = self.name.strip_prefix(&*other.name);
        if !rest
            .is_some_and(|rest| rest.is_empty() || rest.starts_with('.') || other.name.is_empty())
        {
            return false;
        }
        let mut keys = self.iter();
        other.iter().all(|key| keys.next() == Some(key))
    }

    pub(super) fn compare(&self, other: &Path) -> Ordering {
        if self.indices != other.indices || self.indices == EXPLICIT_KEYS {
            return self.iter().cmp(other.iter());
        }
        // Only the first key that differs matters, and indices sort as their digits do. If that key
        // is equal in both, one path is a prefix of the other.
        let names = [self.name.as_bytes(), other.name.as_bytes()];
        let same = shared_bytes(names[0], names[1]);
        if let Some(order) = order_of_numbers(names[0], names[1], same) {
            return order;
        }
        let start = names[0][..same].iter().rposition(|&it| it == b'.').map_or(0, |dot| dot + 1);
        let [a, b] = names.map(|name| {
            &name[start..same + name[same..].iter().take_while(|&&it| it != b'.').count()]
        });
        natural_order(a, b).then(names[0].len().cmp(&names[1].len()))
    }
}

#[test]
fn a_path_behaves_as_its_list_of_keys_does() {
    let mut rng = fastrand::Rng::with_seed(0);
    let mut keys = || -> Vec<Key> {
        let names = ["", "a", "a.b", "b", "2", "10", "02", "a2", "a10", "é"];
        let depth = rng.choice([0, 1, 2, 2, 3, 3, 70]).unwrap();
        let key = |_| match rng.u8(..4) {
            0 => Key::Index(rng.choice([2, 10]).unwrap()),
            _ => rng.choice(names).unwrap().into(),
        };
        (0..depth).map(key).collect()
    };
    for _ in 0..20_000 {
        let (a, b) = (keys(), keys());
        let (path, other) = (Path::new(a.clone()), Path::new(b.clone()));
        assert_eq!(
            (path.compare(&other), path.starts_with(&other)),
            (a.cmp(&b), a.starts_with(&b))
        );
        assert_eq!((&*path.to_keys(), path.keys(), path.depth()), (&a[..], &a[..], a.len()));
    }
}
