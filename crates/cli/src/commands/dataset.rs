//! `dataset`: pictures and videos to shards of latents.

use std::{num::NonZero, path::PathBuf};

use anyhow::Result;
use splashdown_pipelines::{DatasetJob, DatasetOptions, Normalize};

use super::Outcome;
use super::flags::running::{self, VaeFlags};

/// Crop and encode pictures or videos into shards of latents, for training
#[derive(clap::Args)]
#[command(after_help = "Examples:
  splashdown dataset vae/ imagenet/train -o latents --size 256x256 --flip
  splashdown dataset wan/ clips/ -o latents --size 832x480 --frames 81 --format tfrecord")]
pub struct Args {
    /// The VAE's checkpoint: a folder, a file or a URL
    pub model: String,
    /// Class folders, pictures with captions beside them, videos, or WebDataset tar files
    data: PathBuf,
    /// The data set's folder; a job that was stopped carries on there
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
    /// The size to scale and crop each picture to, as ADM and DiT do
    #[arg(long, value_name = "WIDTHxHEIGHT", value_parser = running::size)]
    size: [usize; 2],
    /// How many folders deep the class folders lie; 0 for none [default: worked out from the data]
    #[arg(long, value_name = "N")]
    class_depth: Option<usize>,
    /// Also encode each picture mirrored
    #[arg(long)]
    flip: bool,
    /// Frames to take from the start of each video [default: as many as the VAE can take]
    #[arg(long, value_name = "N")]
    frames: Option<NonZero<usize>>,
    /// Samples in each shard [default: 1000]
    #[arg(long, value_name = "N")]
    samples_per_shard: Option<NonZero<usize>>,
    /// The kind of the shards
    #[arg(long, default_value = "webdataset", value_parser = ["webdataset", "tfrecord"])]
    format: String,
    /// The type of the stored moments
    #[arg(long, default_value = "float32", value_parser = ["float32", "float16"])]
    dtype: String,
    /// Apply a pipeline's shift and scale; auto takes the model's own
    #[arg(long, value_name = "NAME", value_parser = running::normalize())]
    normalize: Option<Normalize>,
    /// Remove the shards that are in the folder, and start afresh
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    vae: VaeFlags,
}

pub fn run(args: &Args) -> Result<Outcome> {
    let vae = args.vae.load(&args.model)?;
    let mut options = DatasetOptions::new(args.size);
    options.flip = args.flip;
    options.frames = args.frames;
    options.samples_per_shard = args.samples_per_shard.unwrap_or(options.samples_per_shard);
    options.format = args.format.parse()?;
    options.dtype = args.dtype.parse()?;
    options.channels_last = args.vae.layout.channels_last;
    options.class_depth = args.class_depth;
    let job =
        DatasetJob::plan(&vae, &args.data, &args.output, options, args.normalize, args.force)?;
    let is_whole = job.run(&vae)?.skipped.is_empty();
    Ok(if is_whole { Outcome::Done } else { Outcome::Findings })
}
