//! What a checkpoint cannot record about its model.

use std::num::NonZero;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json, json};
use splashdown_checkpoint::Checkpoint;
use splashdown_kernels::{Activation, Padding};

use crate::{Error, Result, config::Config, error::require};

/// Of the settings file. Every later release must go on reading this one.
const FORMAT_VERSION: u64 = 1;

/// Values for any of the settings in [`Settings::ALL`]. The others keep their defaults.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings {
    given: Map<String, Json>,
}

/// One thing that can be set.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Setting {
    /// Its field in the settings file.
    pub name: &'static str,
    /// What is assumed if it is not given, in words.
    pub default: &'static str,
    /// What it means, and which values it takes.
    pub help: &'static str,
}

macro_rules! settings {
    ($($name:ident: $type:ty = $default:expr, $shown:literal, $help:literal;)*) => {
        /// Every setting's value.
        #[derive(Clone, Debug, Deserialize, Serialize)]
        #[serde(default)]
        pub(crate) struct Values {
            $(pub $name: $type,)*
        }

        impl Default for Values {
            fn default() -> Self {
                Self { $($name: $default,)* }
            }
        }

        impl Settings {
            /// Every setting there is.
            pub const ALL: &[Setting] =
                &[$(Setting { name: stringify!($name), default: $shown, help: $help },)*];
        }
    };
}

settings! {
    groups: Option<NonZero<usize>> = None, "8", "Groups in a group norm (32 by default in the image VAE)";
    input_groups: Option<NonZero<usize>> = None, "one a channel", "Groups in the norm over the picture's own channels";
    epsilon: f32 = 1e-6, "1e-6", "Added to the variance in a group norm";
    activation: Nonlinearity = Nonlinearity::Silu, "silu", "silu, gelu (the tanh form) or relu";
    time_scale: f64 = 1.0, "1", "What the time is multiplied by before its sines and cosines";
    max_period: f64 = 10000.0, "10000", "The longest period of those sines";
    frequency_shift: f64 = 1.0, "1", "1 if the last frequency is 1 / max_period, or 0 if it stops a step short";
    sin_first: bool = true, "true", "Whether the sines come before the cosines";
    time_first: bool = true, "true", "Whether the time comes before the class in the conditioning";
    activate_cond: bool = true, "true", "Whether the conditioning passes the activation before each block";
    stride_padding: StridePadding = StridePadding::Same, "same", "same (zeros below and right) or symmetric, in strided convolutions";
    skip_first: bool = false, "false", "Whether a skip connection comes before the upsampled channels";
    objective: Objective = Objective::Noise, "noise", "What the model predicts: noise, v, x0 or flow (the velocity noise - x0)";
    betas: Betas = Betas::Linear, "linear", "The noise schedule: linear, scaled_linear or cosine";
    beta_start: f64 = 1e-4, "0.0001", "The first beta of a linear schedule";
    beta_end: f64 = 0.02, "0.02", "The last beta of a linear schedule";
    timesteps: usize = 1000, "1000", "Steps in the noise schedule";
    unit_time: bool = false, "false", "Whether the model takes times in [0, 1], not in [0, timesteps]";
    clip: bool = true, "true", "Whether DDPM and DDIM hold the predicted picture to [-1, 1]";
    variance: Variance = Variance::FixedSmall, "fixed_small", "The noise that DDPM adds: fixed_small or fixed_large";
    null_class: NullClass = NullClass::Word(NullWord::Last), "last", "The class that stands for none, in guidance: a number, last or none";
    guidance: f32 = 2.0, "2", "The scale of classifier-free guidance, given a null class; 1 is none, and half the work";
    size: Size = Size([64, 64]), "64x64", "The size of the pictures, as WIDTHxHEIGHT";
    class_names: Vec<String> = Vec::new(), "none", "A name for each class, as a JSON list";
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Nonlinearity {
    Silu,
    Gelu,
    Relu,
}

impl From<Nonlinearity> for Activation {
    fn from(nonlinearity: Nonlinearity) -> Self {
        [Self::Silu, Self::Gelu, Self::Relu][nonlinearity as usize]
    }
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum StridePadding {
    #[serde(alias = "SAME")]
    Same,
    #[serde(alias = "SYMMETRIC")]
    Symmetric,
}

impl From<StridePadding> for Padding {
    fn from(padding: StridePadding) -> Self {
        [Self::After, Self::Around][padding as usize]
    }
}

/// The aliases here and below are diffusers' names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Objective {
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
pub(crate) enum Betas {
    Linear,
    ScaledLinear,
    #[serde(alias = "squaredcos_cap_v2")]
    Cosine,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Variance {
    FixedSmall,
    FixedLarge,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(untagged, expecting = "expected a class's number, last or none")]
pub(crate) enum NullClass {
    Index(usize),
    Word(NullWord),
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum NullWord {
    Last,
    None,
}

impl NullClass {
    /// Its row in an embedding of `classes` rows.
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
pub(crate) struct Size(pub [usize; 2]);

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

impl Settings {
    /// The file that holds settings, in a checkpoint's folder or beside its file.
    pub const FILE: &str = splashdown_checkpoint::internal::SETTINGS_FILE;

    /// Those of the settings file beside a checkpoint, or none if it has no such file.
    pub fn beside(checkpoint: &Checkpoint) -> Result<Self> {
        let Some(mut config) = Config::beside(checkpoint, Self::FILE)? else {
            return Ok(Self::default());
        };
        let version = config.take("format_version", FORMAT_VERSION)?;
        if version > FORMAT_VERSION {
            return Err(config.error(format!("format version {version} needs a newer splashdown")));
        }
        let (mut settings, file) = (Self::default(), config.error("").to_string());
        for (name, value) in config.into_options() {
            settings.put(&name, value).map_err(|cause| Error::Model(format!("{file}{cause}")))?;
        }
        Ok(settings)
    }

    /// Gives a setting a value, written as on a command line: `4`, `false`, `gelu`, `32x32`.
    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        self.put(name, serde_json::from_str(value).unwrap_or_else(|_| json!(value)))
    }

    /// A setting's value as text, or `None` if it was not given and its default is assumed.
    pub fn get(&self, name: &str) -> Option<String> {
        self.given
            .get(name)
            .map(|value| value.as_str().map_or_else(|| value.to_string(), str::to_owned))
    }

    /// The height and the width in the setting `size`, if it was given.
    pub fn size(&self) -> Option<[usize; 2]> {
        self.given.contains_key("size").then(|| self.values().size.0)
    }

    /// These settings, except where `other` has a value.
    pub fn overridden_by(mut self, other: &Self) -> Self {
        self.given.extend(other.given.clone());
        self
    }

    /// The text of a settings file.
    pub fn to_json(&self) -> String {
        let mut fields = self.given.clone();
        fields.insert("format_version".into(), json!(FORMAT_VERSION));
        format!("{:#}\n", Json::Object(fields))
    }

    /// A setting that was given and that shapes the UNet's forward pass. The rest are a sampler's.
    pub(crate) fn first_of_forward_pass(&self) -> Option<&'static str> {
        let names = Self::ALL.iter().map(|setting| setting.name);
        names.take_while(|&name| name != "objective").find(|&name| self.given.contains_key(name))
    }

    pub(crate) fn put(&mut self, name: &str, value: Json) -> Result<()> {
        require!(
            Self::ALL.iter().any(|setting| setting.name == name),
            "there is no setting `{name}`"
        );
        let alone = Values::deserialize(json!({ name: value }));
        match alone.map_err(|cause| cause.to_string()).and_then(|values| values.check()) {
            Ok(()) => drop(self.given.insert(name.to_owned(), value)),
            Err(cause) => return Err(Error::Input(format!("`{name}` cannot be {value}: {cause}"))),
        }
        Ok(())
    }

    /// Every setting, given.
    pub(crate) fn of(values: &Values) -> Self {
        // By way of text, a float32 keeps its short spelling.
        let text = serde_json::to_string(values).expect("values are plain data");
        Self { given: serde_json::from_str(&text).expect("values are an object") }
    }

    pub(crate) fn values(&self) -> Values {
        Values::deserialize(Json::Object(self.given.clone()))
            .expect("each value was checked when set")
    }
}

impl Values {
    fn check(&self) -> std::result::Result<(), String> {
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
