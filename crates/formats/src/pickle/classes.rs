//! What we know of the classes that pickled trees hold. Any other is a plain record.

use super::value::{Id, Record, Value, Values, last_name};

/// These calls make an empty container, so their arguments are no part of the tree.
const EMPTY_CONSTRUCTORS: &[&str] =
    &["collections.defaultdict", "copyreg._reconstructor", "copy_reg._reconstructor"];

/// Classes that only wrap one attribute, with its name.
const WRAPPERS: &[(&str, &str)] = &[
    ("FrozenDict", "_dict"),
    ("State", "_mapping"),
    ("frozendict", "_mapping"),
    ("FlatMapping", "_mapping"),
    ("ConfigDict", "_fields"),
    ("DotMap", "_map"),
    ("VariableState", "value"),
];

/// Whether `callee` makes code, or an object that means nothing outside its process.
pub(super) fn is_code(callee: &str) -> bool {
    let is_by_value =
        ["cloudpickle", "dill"].iter().any(|name| callee.split('.').any(|part| part == *name));
    is_by_value
        || ["getattr", "PyTreeDef", "PjitFunction", "CompiledFunction"].contains(&last_name(callee))
}

/// Whether `callee` only builds a container, such as an `OrderedDict`.
pub(super) fn is_container(callee: &str) -> bool {
    let builtin = callee.strip_prefix("builtins.").or(callee.strip_prefix("__builtin__."));
    ["collections.", "copyreg.", "copy_reg.", "types.SimpleNamespace"]
        .iter()
        .any(|start| callee.starts_with(start))
        || builtin.is_some_and(|name| {
            ["set", "frozenset", "dict", "list", "tuple", "bytearray"].contains(&name)
        })
        || ["torch.Size", "argparse.Namespace"].contains(&callee)
        || WRAPPERS.iter().any(|(class, _)| *class == last_name(callee))
}

/// The arguments of `record` that belong to the tree.
pub(super) fn contents<'a>(values: &'a Values, record: &Record) -> &'a [Id] {
    match (values.callee(record), values.arguments(record)) {
        // `_reconstructor` takes a class, a built-in base, and the value of that base.
        (callee, [_, _, base])
            if callee.ends_with("reg._reconstructor") && *values.get(*base) != Value::None =>
        {
            std::slice::from_ref(base)
        }
        (callee, _) if EMPTY_CONSTRUCTORS.contains(&callee) => &[],
        (_, arguments) => arguments,
    }
}

/// The keys and values in turn, if `record` is an `OrderedDict` as Python 2 pickles it: a call with
/// a list of pairs.
pub(super) fn listed_entries(values: &Values, record: &Record) -> Option<Vec<Id>> {
    let ("collections.OrderedDict", &[pairs]) = (values.callee(record), values.arguments(record))
    else {
        return None;
    };
    let Value::List(pairs) = values.get(pairs) else { return None };
    let pair = |&id: &Id| match values.get(id) {
        Value::List(pair) | Value::Tuple(pair) => <[Id; 2]>::try_from(&pair[..]).ok(),
        _ => None,
    };
    let pairs: Vec<_> = pairs.iter().map(pair).collect::<Option<_>>()?;
    (!pairs.is_empty()).then(|| pairs.concat())
}

/// The one attribute that stands for `record`, as in NNX's `to_pure_dict`.
pub(super) fn wrapped(values: &Values, record: &Record) -> Option<Id> {
    let class = last_name(values.callee(record));
    let attribute = |name| values.attribute(record, name);
    let known = WRAPPERS.iter().find(|(wrapper, _)| *wrapper == class);
    // People subclass NNX's variables, so those are known by their attributes.
    let is_variable = attribute("_trace_state").or(attribute("_var_metadata")).is_some();
    let variable = || attribute("_raw_value").or(attribute("raw_value")).filter(|_| is_variable);
    known.and_then(|(_, name)| attribute(name)).or_else(variable)
}

/// The dicts of parameters, buffers and submodules, if `record` is a `torch.nn.Module`.
pub(super) fn torch_module(values: &Values, record: &Record) -> Option<[Id; 3]> {
    let attribute = |name| values.attribute(record, name);
    Some([attribute("_parameters")?, attribute("_buffers")?, attribute("_modules")?])
}

/// The raw data and the generator's name, if `record` is a typed PRNG key.
pub(super) fn prng_key(values: &Values, record: &Record) -> Option<(Id, String)> {
    let attribute = |name| values.attribute(record, name);
    if !last_name(values.callee(record)).starts_with("PRNGKeyArray") {
        return None;
    }
    let generator = values.record(attribute("_impl").or(attribute("impl"))?)?;
    // Its fields end with a name and a tag, or in older releases with only the tag.
    let name = values.arguments(generator).iter().take(16).find_map(|&field| values.text(field))?;
    Some((attribute("_base_array")?, crate::names::generator_name(name).into()))
}
