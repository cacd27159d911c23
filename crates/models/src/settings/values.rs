//! The table of settings: each one's name, type, default and meaning.

use std::num::NonZero;

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;
use splashdown_kernels::{Activation, Padding};

use super::{Setting, Settings};
use crate::{Kind, Result, error::require};

/// Declares the settings. Each list of models has rows of `name: type = default, "shown", "help";`.
macro_rules! settings {
    ($($models:expr => { $($name:ident: $type:ty = $default:expr, $shown:literal, $help:literal;)* })*) => {
        /// Every setting's value.
        #[derive(Clone, Debug, Deserialize, Serialize)]
        #[serde(default)]
        pub struct Values {
            $($(pub $name: $type,)*)*
        }

        impl Default for Values {
            fn default() -> Self {
                Self { $($($name: $default,)*)* }
            }
        }

        impl Settings {
            /// Every setting there is.
            pub const ALL: &[Setting] = &[$($(
                Setting { name: stringify!($name), default: $shown, help: $help, models: $models },
            )*)*];
        }
    };
}

settings! {
    &[Kind::Unet, Kind::ImageVae] => {
        groups: Option<NonZero<usize>> = None, "8", "Groups in a group norm";
        epsilon: f32 = 1e-6, "1e-6", "Added to the variance in a group norm";
    }
    &[Kind::Unet] => {
        input_groups: Option<NonZero<usize>> = None, "one a channel", "Groups in the norm over the picture's own channels";
        activation: Nonlinearity = Nonlinearity::Silu, "silu", "silu, gelu (the tanh form) or relu";
        time_scale: f64 = 1.0, "1", "What the time is multiplied by before its sines and cosines";
        max_period: f64 = 10000.0, "10000", "The longest period of those sines";
        frequency_shift: f64 = 1.0, "1", "1 if the last frequency is 1 / max_period, or 0 if it stops a step short";
        sin_first: bool = true, "true", "Whether the sines come before the cosines";
        time_first: bool = true, "true", "Whether the time comes before the class in the conditioning";
        activate_cond: bool = true, "true", "Whether the conditioning passes the activation before each block";
        stride_padding: StridePadding = StridePadding::Same, "same", "same (zeros below and right) or symmetric, in strided convolutions";
        skip_first: bool = false, "false", "Whether a skip connection comes before the upsampled channels";
    }
    &[Kind::Unet, Kind::Ddpm] => {
        null_class: NullClass = NullClass::Word(NullWord::Last), "last", "The class that stands for none, in guidance: a number, last or none";
        class_names: Vec<String> = Vec::new(), "none", "A name for each class, as a JSON list: [\"cat\", \"dog\"]";
        objective: Objective = Objective::Noise, "noise", "What the model predicts: noise, v, x0 or flow (the velocity noise - x0)";
        beta_schedule: BetaSchedule = BetaSchedule::Linear, "linear", "The noise schedule: linear, scaled_linear or cosine";
        beta_start: f64 = 1e-4, "0.0001", "The first beta of a linear schedule";
        beta_end: f64 = 0.02, "0.02", "The last beta of a linear schedule";
        timesteps: usize = 1000, "1000", "Steps in the noise schedule";
        unit_time: bool = false, "false", "Whether the model takes times in [0, 1], not in [0, timesteps]";
        clip_sample: bool = true, "true", "Whether DDPM and DDIM hold the predicted picture to [-1, 1]";
        variance: Variance = Variance::FixedSmall, "fixed_small", "The noise that DDPM adds: fixed_small or fixed_large";
        guidance: f32 = 2.0, "2", "The scale of classifier-free guidance, given a null class; 1 is none, and half the work";
        size: Size = Size([64, 64]), "64x64", "The size of the pictures, as WIDTHxHEIGHT";
    }
}

impl Values {
    /// Fails on values that have the right type but are out of range.
    pub(super) fn check(&self) -> std::result::Result<(), String> {
        let fraction = |beta: f64| beta > 0.0 && beta < 1.0;
        let rules = [
            (
                self.epsilon.is_finite() && self.epsilon > 0.0 && self.max_period > 0.0,
                "a number above 0",
            ),
            ((0.0..=1.0).contains(&self.frequency_shift), "0 or 1"),
            (fraction(self.beta_start) && fraction(self.beta_end), "a number between 0 and 1"),
            (self.guidance.is_finite(), "a finite number"),
            ((2..=1_000_000).contains(&self.timesteps), "2 to 1000000"),
        ];
        rules.iter().find(|rule| !rule.0).map_or(Ok(()), |rule| Err(format!("expected {}", rule.1)))
    }
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Nonlinearity {
    Silu,
    Gelu,
    Relu,
}

impl From<Nonlinearity> for Activation {
    fn from(nonlinearity: Nonlinearity) -> Self {
        match nonlinearity {
            Nonlinearity::Silu => Self::Silu,
            Nonlinearity::Gelu => Self::Gelu,
            Nonlinearity::Relu => Self::Relu,
        }
    }
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum StridePadding {
    #[serde(alias = "SAME")]
    Same,
    #[serde(alias = "SYMMETRIC")]
    Symmetric,
}

impl From<StridePadding> for Padding {
    fn from(padding: StridePadding) -> Self {
        match padding {
            StridePadding::Same => Self::After,
            StridePadding::Symmetric => Self::Around,
        }
    }
}

/// The aliases here and below are diffusers' names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Objective {
    #[serde(alias = "epsilon")]
    Noise,
    #[serde(alias = "v_prediction")]
    V,
    #[serde(alias = "sample")]
    X0,
    Flow,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum BetaSchedule {
    Linear,
    ScaledLinear,
    #[serde(alias = "squaredcos_cap_v2")]
    Cosine,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Variance {
    FixedSmall,
    FixedLarge,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(untagged, expecting = "expected a class's number, last or none")]
pub enum NullClass {
    Index(usize),
    Word(NullWord),
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum NullWord {
    Last,
    None,
}

impl NullClass {
    /// The null class's row in an embedding of `classes` rows.
    pub fn among(self, classes: usize) -> Result<Option<usize>> {
        Ok(match self {
            Self::Index(index) => {
                require!(
                    index < classes,
                    "the null class is {index}, but the model has {classes} classes"
                );
                Some(index)
            }
            Self::Word(NullWord::Last) => classes.checked_sub(1),
            Self::Word(NullWord::None) => None,
        })
    }
}

/// Height and width.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(try_from = "Json", into = "String")]
pub struct Size(pub [usize; 2]);

impl TryFrom<Json> for Size {
    type Error = &'static str;

    fn try_from(value: Json) -> std::result::Result<Self, Self::Error> {
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let (width, height) = text.split_once(['x', 'X', '×']).unwrap_or((&text, &text));
        match [height, width].map(|side| side.trim().parse()) {
            [Ok(height @ 1..), Ok(width @ 1..)] => Ok(Self([height, width])),
            _ => Err("expected WIDTHxHEIGHT, such as 64x64"),
        }
    }
}

impl From<Size> for String {
    fn from(Size([height, width]): Size) -> Self {
        format!("{width}x{height}")
    }
}
