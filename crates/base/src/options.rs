//! The options that messages name. Each is displayed as the caller of the current job writes it.
//!
//! ```
//! use splashdown_base::options::{FORCE, Face, PRESET};
//! use splashdown_base::Context;
//!
//! let advice = || format!("give {FORCE} or {}", PRESET.with("peft"));
//! assert_eq!(advice(), "give --force or --preset peft");
//! let in_python = Context::new().face(Face::Python).run(advice);
//! assert_eq!(in_python, "give `force=True` or `preset=\"peft\"`");
//! ```

use std::{
    cell::Cell,
    fmt::{self, Display},
};

thread_local! {
    /// The face of the current `Context`, which sets it.
    pub(crate) static FACE: Cell<Face> = const { Cell::new(Face::Command) };
}

/// The interface through which a job was started.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Face {
    /// The command line, whose options are flags.
    Command,
    /// The Python package, whose options are keyword arguments.
    Python,
}

/// An option, as the command and Python spell it.
#[derive(Clone, Copy, Debug)]
pub struct OptionName {
    flag: &'static str,
    keyword: &'static str,
}

impl OptionName {
    /// The option set to `value`, ready to be pasted into a shell or a call.
    pub fn with(self, value: impl Display) -> String {
        let OptionName { flag, keyword } = self;
        match (FACE.get(), value.to_string().as_str()) {
            (Face::Command, glob) if glob.contains('*') => format!("{flag} '{glob}'"),
            (Face::Command, value) => format!("{flag} {value}"),
            (Face::Python, "true") => format!("`{keyword}=True`"),
            (Face::Python, "false") => format!("`{keyword}=False`"),
            (Face::Python, number) if number.parse::<u64>().is_ok() => {
                format!("`{keyword}={number}`")
            }
            (Face::Python, text) => format!("`{keyword}={text:?}`"),
        }
    }

    /// The option set to the first of `values`, and then the others as alternatives.
    pub fn with_one_of(self, values: &[&str]) -> String {
        let spell = |(position, value): (usize, &&str)| match (position, FACE.get()) {
            (1.., Face::Command) => value.to_string(),
            _ => self.with(value),
        };
        values.iter().enumerate().map(spell).collect::<Vec<_>>().join(" or ")
    }
}

impl Display for OptionName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match FACE.get() {
            Face::Command => f.write_str(self.flag),
            Face::Python => write!(f, "`{}`", self.keyword),
        }
    }
}

/// The options that give a model's settings of these names.
pub fn settings(names: &[&str]) -> String {
    let spell = |name: &&str| match FACE.get() {
        Face::Command => format!("--{}", name.replace('_', "-")),
        Face::Python => format!("{name:?}: ..."),
    };
    let list = names.iter().map(spell).collect::<Vec<_>>().join(", ");
    match FACE.get() {
        Face::Command => list,
        Face::Python => format!("`settings={{{list}}}`"),
    }
}

macro_rules! options {
    ($($name:ident: $flag:literal, $keyword:literal;)*) => {$(
        #[doc = concat!("In Python, `", $keyword, "`.")]
        pub const $name: OptionName = OptionName { flag: $flag, keyword: $keyword };
    )*};
}

// A Python test checks that both faces have each of these.
options! {
    ANY_VAE: "--any-vae", "any_vae=True";
    AS_STEP: "--as-step", "as_step";
    CHANNELS_LAST: "--channels-last", "channels_last";
    CHUNK_SIZE: "--chunk-size", "chunk_size";
    CLASS_DEPTH: "--class-depth", "class_depth";
    CONFIG: "--config", "config";
    CONVERT_SALVAGE: "`convert --salvage`", "convert(salvage=True)";
    DATASET_FLIP: "`dataset --flip`", "dataset(flip=True)";
    DTYPE: "--dtype", "dtype";
    EXCLUDE: "--exclude", "exclude";
    FAMILY: "--family", "family";
    FORCE: "--force", "force=True";
    FORMAT: "--format", "format";
    FRAMES: "--frames", "frames";
    INCLUDE: "--include", "include";
    INIT: "--init", "init";
    ITEM: "--item", "item";
    LAST: "--last", "last";
    LEAF: "--leaf", "leaf";
    LIKE: "--like", "like";
    LORA: "--lora", "lora";
    LORA_SCALE: "--lora-scale", "lora_scale";
    MAX_SHARD_SIZE: "--max-shard-size", "max_shard_size";
    MODEL: "--model", "model";
    NORMALIZE: "--normalize", "normalize";
    NORMALIZED_LOGITS: "--normalized-logits", "normalized_logits";
    NO_SCAN: "--no-scan", "scan=False";
    OUTPUT: "-o", "destination";
    PICTURES: "--pictures", "pictures";
    POSTERIOR: "--posterior", "posterior";
    PRESET: "--preset", "preset";
    RESUME: "--resume", "resume=True";
    SALVAGE: "--salvage", "salvage=True";
    SCAN_AXIS: "--scan-axis", "scan_axis";
    SEED: "--seed", "seed";
    SINGLE_FRAMES: "--single-frames", "single_frames";
    SIZE: "--size", "size";
    SIZE_SETTING: "--size 64x64", "settings={\"size\": \"64x64\"}";
    STEP: "--step", "step";
    STEPS: "--steps", "steps";
    TO: "--to", "to";
    VAE: "--vae", "vae";
    VOID_DTYPE: "--void-dtype", "void_dtype";
}
