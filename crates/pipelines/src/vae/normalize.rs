//! Which shift and scale a job applies to latents.

use std::{fmt, str::FromStr};

use splashdown_base::context;
use splashdown_base::options::NORMALIZE;

use splashdown_models::{LatentScale, Normalization, Vae};

use crate::error::{Error, Result, invalid};
use crate::media::Provenance;

const AUTO: &str = "auto";
const NONE: &str = "none";

/// Where the shift and the scale of normalised latents come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Normalize {
    /// They come from the model's own `config.json`.
    Auto,
    /// They are the published constants of a pipeline.
    Named(Normalization),
    /// There are none, as the latents are raw.
    Raw,
}

impl Normalize {
    /// Its name, unless it leaves the choice to the model.
    pub(super) fn pipeline(self) -> Option<&'static str> {
        match self {
            Self::Auto => None,
            Self::Named(name) => Some(name.name()),
            Self::Raw => Some(NONE),
        }
    }

    /// The names that [`FromStr`] accepts.
    pub fn names() -> impl Iterator<Item = &'static str> {
        [AUTO].into_iter().chain(Normalization::ALL.iter().map(|named| named.name())).chain([NONE])
    }
}

impl FromStr for Normalize {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            AUTO => return Ok(Self::Auto),
            NONE => return Ok(Self::Raw),
            _ => {}
        }
        let known = || Self::names().collect::<Vec<_>>().join(", ");
        name.parse().map(Self::Named).map_err(|_| invalid!("`{name}` is not one of {}", known()))
    }
}

/// The shift and scale that a [`Normalize`] resolves to for one model.
#[derive(Clone, PartialEq)]
pub struct Scaling {
    pub numbers: LatentScale,
}

impl Scaling {
    /// A name takes precedence over the model's `config.json`, which is often a library's default or
    /// a converter's guess. But the user is warned if the two differ.
    pub fn resolve(asked: Normalize, vae: &Vae) -> Result<Option<Self>> {
        let name = match asked {
            Normalize::Named(name) => name,
            Normalize::Raw => return Ok(None),
            Normalize::Auto => {
                let advice =
                    format!("; name the pipeline with {NORMALIZE}, or `none` for raw latents");
                let own = vae.latent_scale().map_err(|error| Error::from(error).advise(advice))?;
                return Ok(Some(Self { numbers: own }));
            }
        };
        vae.check_normalization(name)?;
        let numbers = LatentScale::from(name);
        if let Some(own) = vae.latent_scale().ok().filter(|own| *own != numbers) {
            context::warn(format!(
                "the {name} normalisation has {numbers}, but the model's config.json gives {own}; \
                 `auto` takes those"
            ));
        }
        Ok(Some(Self { numbers }))
    }

    /// The pipeline that has exactly these numbers, if one has.
    pub fn pipeline(&self) -> Option<Normalization> {
        Normalization::ALL.iter().copied().find(|&name| LatentScale::from(name) == self.numbers)
    }

    /// What a latent's file records, or `None` if its latents are raw.
    pub fn noted_in(provenance: &Provenance) -> Result<Option<Self>> {
        let Some(name) = &provenance.normalization else { return Ok(None) };
        let numbers = match name.parse()? {
            Normalize::Named(name) => Some(name.into()),
            Normalize::Auto => provenance.latent_scale.clone(),
            Normalize::Raw => return Ok(None),
        };
        let numbers = numbers.ok_or_else(|| invalid!("its note lacks the `latent_scale`"))?;
        Ok(Some(Self { numbers }))
    }

    /// Records the pipeline's name, which every release can read, or else the numbers themselves.
    pub fn note_in(&self, provenance: &mut Provenance) {
        let pipeline = self.pipeline();
        provenance.normalization = Some(pipeline.map_or(AUTO, Normalization::name).into());
        provenance.latent_scale = pipeline.is_none().then(|| self.numbers.clone());
    }
}

impl fmt::Display for Scaling {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.pipeline() {
            Some(name) => name.fmt(f),
            None => write!(f, "{AUTO} ({})", self.numbers),
        }
    }
}
