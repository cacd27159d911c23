//! The flags of every command that runs a model.

use std::{num::NonZero, path::PathBuf, str::FromStr};

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Arg, ArgMatches, Command, FromArgMatches};
use splashdown_models::{Device, Kind, Options, Precision, Setting, Settings};
use splashdown_pipelines::{
    DenoiserPipeline, Normalize, Result as Loaded, VaePipeline, open, open_vae,
};

use super::selection::Selection;
use crate::ui::interrupt;

// The flags of `predict`, `sample` and `train`. A doc comment here would become their help text.
#[derive(clap::Args)]
pub struct UnetFlags {
    /// A few of the model's own pictures, which help to find the settings that no file gives: a
    /// folder or a .npy file
    #[arg(long, value_name = "PATH")]
    pub pictures: Option<PathBuf>,
    #[command(flatten)]
    pub running: Running,
    #[command(flatten)]
    pub selection: Selection,
    #[command(flatten)]
    pub settings: SettingFlags<false>,
}

impl UnetFlags {
    pub fn load(&self, model: &str) -> Loaded<DenoiserPipeline> {
        let checkpoint = open(model, &self.selection.options())?;
        let mut options = self.running.options(&self.settings.0);
        let read = |path| DenoiserPipeline::read_own_pictures(&checkpoint, path);
        options.pictures = self.pictures.as_deref().map(read).transpose()?;
        DenoiserPipeline::load(&checkpoint, &options)
    }

    /// Loads a VAE on the UNet's device. The selection and the settings apply only to the UNet.
    pub fn load_vae(&self, model: &str) -> Loaded<VaePipeline> {
        let checkpoint = open_vae(model, &Default::default())?;
        VaePipeline::load(&checkpoint, &self.running.options(&Settings::default()))
    }
}

// The flags of `encode`, `decode`, `roundtrip` and `dataset`.
#[derive(clap::Args)]
#[command(mut_arg("groups", |groups| groups.help(
    "Groups in the image VAE's group norms [default: 32, or what config.json says]"
)))]
pub struct VaeFlags {
    #[command(flatten)]
    pub layout: Layout,
    /// Have the video VAE take each picture and frame by itself, as Qwen-Image's does anyway
    #[arg(long)]
    single_frames: bool,
    #[command(flatten)]
    running: Running,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    settings: SettingFlags<true>,
}

impl VaeFlags {
    pub fn load(&self, model: &str) -> Loaded<VaePipeline> {
        let checkpoint = open_vae(model, &self.selection.options())?;
        let vae = VaePipeline::load(&checkpoint, &self.running.options(&self.settings.0))?;
        Ok(vae.channels_last(self.layout.channels_last).single_frames(self.single_frames))
    }
}

#[derive(clap::Args)]
pub struct Layout {
    /// Arrays have the channels last, as in JAX: N,H,W,C or N,T,H,W,C
    #[arg(long)]
    pub channels_last: bool,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Running")]
pub struct Running {
    /// Threads to use [default: one for each core]
    #[arg(long, value_name = "N")]
    threads: Option<NonZero<usize>>,
    /// What does the arithmetic
    #[arg(long, default_value = "cpu", value_parser = one_of(Device::ALL, Device::name))]
    device: Device,
    /// What convolutions multiply in; bf16 is for CPUs with AMX or AVX-512 BF16, and f16 for GPUs
    #[arg(long, default_value = "f32", value_parser = one_of(Precision::ALL, Precision::name))]
    precision: Precision,
    /// Print the time spent in each operator
    #[arg(long)]
    profile: bool,
}

impl Running {
    /// Builds the options, and makes Ctrl-C cancel the job instead of killing the process, so that
    /// half-written output is removed.
    pub fn options(&self, settings: &Settings) -> Options {
        interrupt::watch();
        self.uninterrupted(settings)
    }

    pub fn uninterrupted(&self, settings: &Settings) -> Options {
        let mut options = Options::default();
        options.device = self.device;
        options.precision = self.precision;
        options.threads = self.threads;
        options.profile = self.profile;
        options.settings = settings.clone();
        options
    }
}

/// A flag for each setting, or with `VAE` for those that the image VAE has.
pub struct SettingFlags<const VAE: bool>(pub Settings);

impl<const VAE: bool> SettingFlags<VAE> {
    fn settings() -> impl Iterator<Item = &'static Setting> {
        Settings::ALL.iter().filter(|setting| !VAE || setting.models.contains(&Kind::ImageVae))
    }
}

impl<const VAE: bool> clap::Args for SettingFlags<VAE> {
    fn augment_args(command: Command) -> Command {
        command.args(Self::settings().map(|&Setting { name, default, help, .. }| {
            let check =
                move |text: &str| Settings::default().set(name, text).map(|()| text.to_owned());
            Arg::new(name)
                .long(&*name.replace('_', "-").leak())
                .value_name("VALUE")
                .value_parser(check)
                .allow_negative_numbers(true)
                .help(format!("{help} [default: {default}]"))
                .help_heading(if VAE {
                    "Settings, in place of those in splashdown.json"
                } else {
                    "Settings, in place of those in splashdown.json or found from the weights"
                })
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl<const VAE: bool> FromArgMatches for SettingFlags<VAE> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut flags = Self(Settings::default());
        flags.update_from_arg_matches(matches).map(|()| flags)
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        for Setting { name, .. } in Self::settings() {
            if let Some(text) = matches.get_one::<String>(name) {
                self.0.set(name, text).expect("the flag's parser checked it");
            }
        }
        Ok(())
    }
}

/// Moves a setting's flag up among those of the command itself.
pub fn without_heading(flag: Arg) -> Arg {
    flag.help_heading(None)
}

/// Parses one of a few things by its name, and lists the names in the help.
pub fn one_of<T>(
    all: &[T],
    name: fn(T) -> &'static str,
) -> impl TypedValueParser<Value = T> + use<T>
where
    T: Copy + FromStr<Err = splashdown_models::Error> + Send + Sync + 'static,
{
    PossibleValuesParser::new(all.iter().copied().map(name)).try_map(|name| name.parse::<T>())
}

pub fn normalize() -> impl TypedValueParser<Value = Normalize> {
    PossibleValuesParser::new(Normalize::names()).try_map(|name| name.parse::<Normalize>())
}

/// The height and the width in `WIDTHxHEIGHT`.
pub fn size(text: &str) -> splashdown_models::Result<[usize; 2]> {
    let mut settings = Settings::default();
    settings.set("size", text).map(|()| settings.size().expect("it was just set"))
}

pub fn above_zero(text: &str) -> Result<f64, &'static str> {
    let number = text.parse().ok().filter(|&number: &f64| number > 0.0 && number.is_finite());
    number.ok_or("expected a number above 0")
}
