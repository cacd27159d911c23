//! Which part of a checkpoint to open.

use std::{
    fmt,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use splashdown_array::DType;
use splashdown_base::options::INCLUDE;
use wildmatch::WildMatch;

/// Which step, item and leaves to open. By default: the latest finished step, and everything in it.
///
/// In a glob, `*` stands for any text, dots included, and `?` for one character. A glob that
/// matches a branch, such as `params.layer_?`, matches all leaves below it.
#[derive(Clone, Debug, Default, serde::Serialize)]
pub struct OpenOptions {
    #[doc(hidden)]
    pub step: Option<u64>,
    #[doc(hidden)]
    pub item: Option<String>,
    #[doc(hidden)]
    pub include: Vec<String>,
    exclude: Vec<String>,
    #[doc(hidden)]
    pub salvage: bool,
    #[serde(serialize_with = "by_name")]
    pub(crate) void_dtype: Option<DType>,
    /// Whether a pickle's list of numbers is one leaf, for a caller that needs no names for them.
    #[doc(hidden)]
    #[serde(skip)]
    pub joins_numbers: bool,
}

fn by_name<S: serde::Serializer>(dtype: &Option<DType>, out: S) -> Result<S::Ok, S::Error> {
    out.serialize_str(dtype.map_or("", |dtype| dtype.name()))
}

impl OpenOptions {
    /// Returns the default options, which the type's documentation describes.
    pub fn new() -> Self {
        Self::default()
    }

    /// Opens this step of a manager's root.
    pub fn step(self, step: impl Into<Option<u64>>) -> Self {
        Self { step: step.into(), ..self }
    }

    /// Opens only this item of a step, without its name in the leaves' paths.
    pub fn item(self, item: impl Into<String>) -> Self {
        Self { item: Some(item.into()), ..self }
    }

    /// Whether [`OpenOptions::item`] has been called.
    #[doc(hidden)]
    pub fn has_item(&self) -> bool {
        self.item.is_some()
    }

    /// Keeps only leaves whose names match this glob or another included one. Opening fails if it
    /// matches nothing.
    pub fn include(mut self, glob: impl Into<String>) -> Self {
        self.include.push(glob.into());
        self
    }

    /// Leaves out the leaves whose names match this glob.
    pub fn exclude(mut self, glob: impl Into<String>) -> Self {
        self.exclude.push(glob.into());
        self
    }

    /// Opens as much of a damaged checkpoint as can be had: from the per-process stores if the
    /// root index is lost, from the store's keys if the tree's description is, and from a save
    /// that never finished. [`Info::problems`](crate::Info::problems) says what was wrong.
    pub fn salvage(self, salvage: bool) -> Self {
        Self { salvage, ..self }
    }

    /// Reads the arrays that NumPy saved without a type as `dtype`, where the size agrees. NumPy
    /// saves ml_dtypes' types so. By default, two bytes are `bfloat16` and others stay `uint8`.
    pub fn void_dtype(self, dtype: impl Into<Option<DType>>) -> Self {
        Self { void_dtype: dtype.into(), ..self }
    }

    /// Returns these options with their globs removed, or `None` if they have none.
    #[doc(hidden)]
    pub fn without_globs(&self) -> Option<Self> {
        let selects = !self.include.is_empty() || !self.exclude.is_empty();
        selects.then(|| Self { include: Vec::new(), exclude: Vec::new(), ..self.clone() })
    }

    pub(crate) fn selector(&self) -> Selector {
        let compile = |globs: &[String]| globs.iter().map(|glob| Glob::new(glob)).collect();
        Selector { include: compile(&self.include), exclude: compile(&self.exclude) }
    }
}

/// An option that matched nothing in the checkpoint.
#[derive(Clone, PartialEq)]
pub enum UnmatchedOption {
    /// A step of something that is no manager's root.
    Step(u64),
    /// An item of something that has none.
    Item(String),
    /// A glob to include that matches nothing.
    Include(String),
    /// A glob to exclude that matches nothing.
    Exclude(String),
}

impl fmt::Display for UnmatchedOption {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            UnmatchedOption::Step(step) => {
                write!(f, "it has no step {step}, as it is not a manager's root")
            }
            UnmatchedOption::Item(item) => write!(
                f,
                "it has no item `{item}`, as it is a single tree; {INCLUDE} picks a branch"
            ),
            UnmatchedOption::Include(glob) => write!(f, "no leaf's name matches `{glob}`"),
            UnmatchedOption::Exclude(glob) => write!(f, "the exclusion `{glob}` matches no leaf"),
        }
    }
}

pub(crate) struct Selector {
    include: Vec<Glob>,
    exclude: Vec<Glob>,
}

impl Selector {
    pub fn keeps(&self, name: &str) -> bool {
        // Every glob is tried, so that each knows whether it ever matched.
        let hits = |globs: &[Glob]| globs.iter().filter(|glob| glob.matches(name)).count();
        let (included, excluded) = (hits(&self.include), hits(&self.exclude));
        (self.include.is_empty() || included > 0) && excluded == 0
    }

    /// The globs that have matched no name so far.
    pub fn unmatched(&self) -> impl Iterator<Item = UnmatchedOption> {
        let unused = |glob: &Glob| (!glob.matched.load(Relaxed)).then(|| glob.text.clone());
        let included = self.include.iter().filter_map(unused).map(UnmatchedOption::Include);
        included.chain(self.exclude.iter().filter_map(unused).map(UnmatchedOption::Exclude))
    }
}

/// A pattern for the name of a leaf, or of a branch above it.
pub struct Glob {
    text: String,
    leaf_or_branch: [WildMatch; 2],
    matched: AtomicBool,
}

impl Glob {
    /// In `text`, `*` stands for any characters, dots included, and `?` for one.
    pub fn new(text: &str) -> Glob {
        let leaf_or_branch = [WildMatch::new(text), WildMatch::new(&format!("{text}.*"))];
        Glob { text: text.to_owned(), leaf_or_branch, matched: AtomicBool::new(false) }
    }

    /// Whether the leaf called `name` matches.
    pub fn matches(&self, name: &str) -> bool {
        // A flattened tree may have slashes or commas between its keys.
        const SEPARATORS: [char; 2] = ['/', ','];
        let fits = |name: &str| self.leaf_or_branch.iter().any(|pattern| pattern.matches(name));
        let matches =
            fits(name) || (name.contains(SEPARATORS) && fits(&name.replace(SEPARATORS, ".")));
        self.matched.fetch_or(matches, Relaxed);
        matches
    }
}
