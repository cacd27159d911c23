//! What one rule does.

use splashdown_array::cast::Arithmetic;
use splashdown_array::parse::parse_slice;
use splashdown_array::{DType, Kind, Leaf};
use splashdown_base::text::and_more;
use splashdown_base::{Error, Result, some_of};

use super::pattern::Pattern;
use super::split_join::SplitSpec;
use super::state::{Collection, State, TrackedLeaf};

/// A ready-made conversion, which may be code.
pub(crate) type Preset = fn(&mut State) -> Result<()>;

/// Applies `rules` in order. An error names the rule.
pub(crate) fn apply_all(rules: &[Rule], state: &mut State) -> Result<()> {
    rules.iter().try_for_each(|rule| rule.apply(state).map_err(|error| error.in_file(&rule.label)))
}

#[derive(Clone, Debug)]
pub(crate) struct Rule {
    /// Where the rule was written, for messages.
    pub label: String,
    pub pattern: Pattern,
    pub action: Action,
    pub rank: Option<usize>,
    /// Whether the rule may match no leaf.
    pub optional: bool,
    pub note: Option<String>,
}

#[derive(Clone, Debug)]
pub(crate) enum Action {
    Rename,
    Keep,
    Drop,
    Refuse(String),
    Preset(Preset),
    Cast(DType),
    Scale(f64),
    Add(f64),
    Transpose(Vec<isize>),
    Reshape(Vec<isize>),
    Flip(Vec<isize>),
    Slice(String),
    Split(SplitSpec),
    Join(SplitSpec),
}

/// Whether `leaf` only marks a place at which the tree has nothing, as for a layer without a bias.
pub(crate) fn is_absent(leaf: &Leaf) -> bool {
    matches!(leaf.kind(), Kind::None | Kind::Empty(_))
}

impl Action {
    /// Whether it works on a leaf's data, and not only on its name.
    fn computes(&self) -> bool {
        !matches!(self, Self::Rename | Self::Keep | Self::Drop | Self::Refuse(_) | Self::Preset(_))
    }

    pub fn cast(dtype: DType) -> Result<Action> {
        if dtype.is_float() {
            Ok(Action::Cast(dtype))
        } else {
            Err(Error::invalid(format!("only floating-point types can be cast to, not {dtype}")))
        }
    }
}

impl Rule {
    pub fn new(label: String, pattern: Pattern, action: Action) -> Rule {
        Rule { label, pattern, action, rank: None, optional: false, note: None }
    }

    pub fn only_casts(&self) -> bool {
        matches!(self.action, Action::Cast(_)) && !self.pattern.renames()
    }

    fn selects(&self, leaf: &Leaf, floats_are_arrays: bool) -> bool {
        let is_python_float =
            floats_are_arrays && leaf.dtype() == Some(DType::F64) && leaf.shape() == Some(&[]);
        // A leaf of unknown type may be a float, so a cast selects it and fails, instead of
        // skipping it.
        let may_be_float = *leaf.kind() == Kind::Array && leaf.dtype().is_none_or(DType::is_float);
        self.pattern.matches(leaf.name())
            && self.rank.is_none_or(|rank| {
                leaf.shape().or(leaf.shard_shape()).map(<[_]>::len) == Some(rank)
            })
            && match self.action {
                Action::Cast(_) => may_be_float && !is_python_float,
                Action::Refuse(_) => !is_absent(leaf),
                _ => true,
            }
    }

    /// Lets a rename speak of a collection such as `params`, which the source's names show and a
    /// preset has since taken out, by putting it back into the names that then match.
    fn restore_collection(&self, state: &mut State) -> Result<()> {
        let matches = |name: &str| self.pattern.matches(name);
        let collections = state.removed_collections.clone();
        if collections.is_empty() || !self.pattern.renames() || state.names().any(matches) {
            return Ok(());
        }
        state.map(|tracked| {
            let restored = collections.iter().filter_map(|Collection { root, keys }| {
                Some(format!("{root}{keys}{}", tracked.leaf.name().strip_prefix(root)?))
            });
            let name = restored.into_iter().find(|name| matches(name));
            Ok(match name {
                Some(name) => tracked.renamed(&name),
                None => tracked,
            })
        })
    }

    pub fn apply(&self, state: &mut State) -> Result<()> {
        if let Action::Preset(preset) = self.action {
            state.separate_keys()?;
            return preset(state);
        }
        self.restore_collection(state)?;
        let floats_are_arrays = state.source().stores_floats_as_arrays();
        let selects = |leaf: &Leaf| self.selects(leaf, floats_are_arrays);
        let selected = || state.leaves.iter().filter(|tracked| selects(&tracked.leaf));
        let is_affected = |it: &&TrackedLeaf| !self.action.computes() || it.leaf.kind().has_data();
        let count = selected().filter(is_affected).count();
        let names = selected().map(|tracked| tracked.leaf.name());
        match (&self.action, count) {
            (_, 0) if self.optional => return Ok(()),
            (Action::Cast(_), 0) => {
                return Err(Error::invalid("it matches no floating-point array"));
            }
            (_, 0) => {
                let hint = format!("at that point the names are {}", some_of(state.names()));
                let rank = self.rank.map(|rank| format!(" of rank {rank}")).unwrap_or_default();
                let what = if selected().next().is_some() { "array" } else { "leaf" };
                let cause = format!("`{}` matches no {what}{rank}", self.pattern.text());
                return Err(Error::invalid(cause).hint(hint));
            }
            (Action::Refuse(why), _) => {
                return Err(Error::invalid(format!("{}: {why}", some_of(names))));
            }
            _ => {}
        }
        if let Some(note) = &self.note {
            let first = selected().find(is_affected).map_or("", |tracked| tracked.leaf.name());
            let others = and_more(count.saturating_sub(1));
            state.account.notes.push(format!("{first}{others}: {note}"));
        }
        match self.action {
            Action::Drop => state.leave_out(&format!("dropped by {}", self.label), selects),
            Action::Keep => {
                state.leave_out(&format!("not kept by {}", self.label), |leaf| !selects(leaf))
            }
            _ => {}
        }
        let selected: Vec<TrackedLeaf> =
            state.leaves.extract_if(.., |tracked| selects(&tracked.leaf)).collect();
        if let Action::Join(spec) = &self.action {
            let wholes = spec.join(selected, &self.pattern, state)?;
            state.leaves.extend(wholes);
            return Ok(());
        }
        if let Action::Split(spec) = &self.action {
            state.leaves.extend(spec.split_all(selected, &self.pattern)?);
            return Ok(());
        }
        for tracked in selected {
            let name = tracked.leaf.name().to_owned();
            let changed = self.change(tracked, state).map_err(|error| error.in_leaf(&name))?;
            state.leaves.push(changed.renamed(&self.pattern.rename(&name, "")));
        }
        Ok(())
    }

    fn change(&self, tracked: TrackedLeaf, state: &mut State) -> Result<TrackedLeaf> {
        if !self.action.computes() || !tracked.leaf.kind().has_data() {
            return Ok(tracked);
        }
        let array = tracked.leaf.array()?;
        let axes =
            |axes: &[isize]| axes.iter().map(|&axis| array.axis(axis)).collect::<Result<Vec<_>>>();
        let (array, step) = match self.action {
            Action::Cast(dtype) => return tracked.rounded(dtype, state),
            Action::Scale(factor) => {
                return tracked
                    .followed_by(Arithmetic::Scale(factor), format!("scale by {factor}"));
            }
            Action::Add(term) => {
                return tracked.followed_by(Arithmetic::Add(term), format!("add {term}"));
            }
            Action::Transpose(ref order) => {
                (array.transpose(&axes(order)?)?, format!("transpose {order:?}"))
            }
            Action::Reshape(ref shape) => (
                array.reshape(&resolve(shape, &array.shape)?)?,
                format!("reshape from {:?}", array.shape),
            ),
            Action::Flip(ref which) => (array.flip(&axes(which)?)?, format!("flip {which:?}")),
            Action::Slice(ref text) => {
                let (region, shape) = parse_slice(text, &array.shape)?;
                (
                    array.slice(&region)?.reshape(&shape)?,
                    format!("slice [{text}] of {:?}", array.shape),
                )
            }
            _ => unreachable!("the other actions do not turn one leaf into one"),
        };
        tracked.viewed(array, step)
    }
}

/// Resolves a -1 in the shape `wanted`, for an array that now has `shape`.
fn resolve(wanted: &[isize], shape: &[usize]) -> Result<Vec<usize>> {
    let known = wanted.iter().filter(|&&dim| dim != -1);
    let known = known
        .map(|&dim| usize::try_from(dim).ok())
        .try_fold(1usize, |all, dim| all.checked_mul(dim?));
    let count = shape.iter().product::<usize>();
    let rest = known.filter(|&known| count.is_multiple_of(known));
    let rest = rest.and_then(|known| count.checked_div(known));
    let dim = |&dim: &isize| if dim == -1 { rest } else { usize::try_from(dim).ok() };
    let dims = wanted.iter().map(dim).collect::<Option<Vec<_>>>();
    let dims = dims.filter(|_| wanted.iter().filter(|&&dim| dim == -1).count() <= 1);
    dims.ok_or_else(|| Error::invalid(format!("{shape:?} cannot be reshaped to {wanted:?}")))
}
