//! Ready-made conversions. The TOML files here hold whatever rules can express; the code finds the
//! model and works out its `config.json`.

mod diffusers;
mod image_vae;
mod language;
mod latent_config;
pub mod latents;
mod namings;
mod openpi;
mod shapes;
mod torch;
mod vae;
mod vae_config;
mod wan_vae;

use std::collections::BTreeSet;

use splashdown_base::options::{INCLUDE, ITEM};
use splashdown_base::{Error, Result, some_of};

use crate::rules::parse;
use crate::rules::rule::{self, Preset};
use crate::rules::state::State;
pub use image_vae::ImageVaeSizes;
pub use language::{family_file, family_models};
pub(crate) use language::{fitting_names, merge_into_transformers};
pub use shapes::Shapes;
pub use vae::{Vae, flax_parameter, flax_vae};
pub use vae_config::{VaeConfig, config_file};
pub use wan_vae::{WanLayer, WanLevel, WanVaeSizes};

const TABLE: [(&str, Preset); 12] = [
    ("torch", torch::apply),
    ("diffusers", diffusers::to_diffusers),
    ("flax-vae", diffusers::to_flax),
    ("gemma", language::from_gemma),
    ("transformers", language::to_transformers),
    ("maxtext", language::to_maxtext),
    ("tunix", language::to_tunix),
    ("gemma-jax", language::to_gemma),
    ("peft", language::to_peft),
    ("openpi", openpi::to_pytorch),
    ("lerobot", openpi::to_lerobot),
    ("openpi-jax", openpi::to_jax),
];

/// The names of the presets.
pub const PRESETS: [&str; TABLE.len()] = {
    // Iterators cannot be used in a constant.
    let mut names = [""; TABLE.len()];
    let mut at = 0;
    while at < names.len() {
        names[at] = TABLE[at].0;
        at += 1;
    }
    names
};

pub(crate) fn named(name: &str) -> Result<Preset> {
    let found = TABLE.iter().find(|(known, _)| *known == name).map(|(_, preset)| *preset);
    found.ok_or_else(|| {
        Error::invalid(format!("there is no preset `{name}`; there are {}", some_of(PRESETS)))
    })
}

/// Runs the rules in `toml`, under the preset's name.
fn run(state: &mut State, preset: &str, toml: &str) -> Result<()> {
    let mut rules = parse::file(toml.as_bytes(), preset, named)?;
    rules.iter_mut().for_each(|rule| rule.label = format!("preset {preset}"));
    rule::apply_all(&rules, state)
}

/// The prefix that `model` lies under. Fails unless there is exactly one.
fn only_prefix<'a>(prefixes: impl Iterator<Item = &'a str>, model: &str) -> Result<String> {
    match &Vec::from_iter(BTreeSet::from_iter(prefixes))[..] {
        [only] => Ok((*only).to_owned()),
        [] => Err(Error::invalid(format!("the leaves are not those of {model}"))),
        several => {
            let prefixes = some_of(several.iter().map(|prefix| format!("`{prefix}`")));
            let cause = format!("{model} is there {} times, under {prefixes}", several.len());
            Err(Error::invalid(cause).hint(format!("choose one with {ITEM} or {INCLUDE}")))
        }
    }
}

/// The part of `name` before `marker`, if `marker` starts at a key boundary.
fn before<'a>(name: &'a str, marker: &str) -> Option<&'a str> {
    let prefixes = name.match_indices(marker).map(|(at, _)| &name[..at]);
    prefixes.into_iter().find(|prefix| prefix.is_empty() || prefix.ends_with(['.', '/', ',']))
}

/// The numbers that follow `list` and a dot at the start of `names`.
fn indices<'a>(names: impl Iterator<Item = &'a str>, list: &str) -> BTreeSet<usize> {
    let index = |name: &str| {
        name.strip_prefix(list)?.strip_prefix('.')?.split('.').next()?.parse::<u16>().ok()
    };
    names.filter_map(index).map(usize::from).collect()
}

/// The shape of the leaf that is now called `name`, which must have `RANK` non-empty axes.
fn dims<const RANK: usize>(state: &State, name: &str) -> Result<[usize; RANK]> {
    let shape = state.shape(name)?;
    let dims = shape.try_into().ok().filter(|dims: &[usize; RANK]| !dims.contains(&0));
    dims.ok_or_else(|| Error::invalid(format!("`{name}` cannot have the shape {shape:?}")))
}
