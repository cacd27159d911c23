//! Runs the VAE over the tasks of shards. Other threads read and crop the next pictures meanwhile.

use std::{
    num::NonZero,
    sync::{
        Arc,
        mpsc::{Receiver, sync_channel},
    },
};

use rayon::prelude::*;
use splashdown_base::{Progress, context};

use splashdown_models::{Array, Posterior, Shape};

use super::source::{Loaded, Pixels, Source};
use super::task::{Moments, ShardTask, ShardWriter};
use crate::error::{At, Error, Result, ensure};
use crate::media::{Extent, Stream};
use crate::opening::note_profile;
use crate::shards::manifest::{DatasetSettings, Skipped};
use crate::vae::VaePipeline;

/// The pixels that go through the VAE at once. It takes this many to spread the cost of reading
/// the weights over small pictures.
const PIXELS_PER_BATCH: usize = 1 << 17;
const MAX_PICTURES_PER_BATCH: usize = 64;

/// The reader thread sends a task, and then each of the task's sources in order.
enum Message {
    Task(Arc<ShardTask>),
    Source(Result<Loaded>),
}

pub struct Encoder<'a> {
    vae: &'a VaePipeline,
    settings: &'a DatasetSettings,
    batch_size: usize,
}

impl<'a> Encoder<'a> {
    /// Fails if the VAE cannot take pictures of this size.
    pub fn new(vae: &'a VaePipeline, settings: &'a DatasetSettings) -> Result<Self> {
        let (height, width) = (settings.options.height, settings.options.width);
        let shape =
            |pictures| Shape { pictures, channels: vae.model().pixel_channels(), height, width };
        vae.model().check_stills(shape(1))?;
        let mut batch = (PIXELS_PER_BATCH / (height * width)).clamp(1, MAX_PICTURES_PER_BATCH);
        while batch > 1 && vae.model().check_stills(shape(batch)).is_err() {
            batch /= 2;
        }
        Ok(Self { vae, settings, batch_size: vae.batch_size().unwrap_or(batch) })
    }

    /// Writes the shard of each task. `progress` counts on from `done` samples towards `total`.
    pub fn run(
        &self,
        tasks: impl Iterator<Item = Result<ShardTask>> + Send,
        progress: &dyn Progress,
        mut done: usize,
        total: usize,
    ) -> Result<()> {
        let threads = self.vae.options().threads.map_or(0, NonZero::get);
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build();
        let pool = pool.map_err(std::io::Error::other)?;
        let at_once = self.batch_size.max(pool.current_num_threads());
        let channels = self.vae.model().pixel_channels();
        let (sender, receiver) = sync_channel(at_once);
        let job = context::Context::current();
        // A send fails only if the encoding thread has failed, and that thread reports the error.
        let read = move || -> Result<()> {
            for task in tasks {
                let task = Arc::new(task?);
                let load =
                    |source: &Source| job.run(|| source.load(&task.root, &task.settings, channels));
                let some = |some: &[Source]| {
                    pool.install(|| some.par_iter().map(load).collect::<Vec<_>>())
                };
                let sources = task.sources.chunks(at_once).flat_map(some).map(Message::Source);
                if [Message::Task(task.clone())]
                    .into_iter()
                    .chain(sources)
                    .any(|it| sender.send(it).is_err())
                {
                    break;
                }
            }
            Ok(())
        };
        progress.set(done as u64, total as u64);
        std::thread::scope(|scope| {
            let reader = scope.spawn(read);
            let receiver = receiver;
            while let Ok(Message::Task(task)) = receiver.recv() {
                self.write_shard(&task, &receiver, &mut |samples| {
                    done += samples;
                    progress.set(done as u64, total as u64);
                })?;
            }
            reader.join().expect("the reader does not panic")
        })?;
        note_profile(self.vae.model().profile());
        Ok(())
    }

    fn write_shard(
        &self,
        task: &ShardTask,
        read: &Receiver<Message>,
        count: &mut dyn FnMut(usize),
    ) -> Result<()> {
        ensure!(
            self.vae.fingerprint()? == task.vae,
            "the VAE is not the one that the job began with"
        );
        let mut shard = ShardWriter::begin(task)?;
        // The pictures that wait for a batch to fill, each with the number of its sample.
        let mut waiting = Vec::new();
        for (index, source) in task.sources.iter().enumerate() {
            context::check()?;
            let Ok(Message::Source(loaded)) = read.recv() else {
                unreachable!("each source is sent")
            };
            let samples = task.samples_of(index);
            let mut fault = None;
            match loaded.map(Arc::new) {
                Err(error) if matches!(error.root(), Error::Model(_)) => {
                    return Err(error).at(&source.name);
                }
                Err(error) => fault = Some(error),
                Ok(loaded) => {
                    for number in samples.clone() {
                        let Pixels::Video(copy) = &loaded.pixels else {
                            waiting.push((number, source, loaded.clone()));
                            if waiting.len() == self.batch_size {
                                self.write_stills(task, &mut waiting, &mut shard)?;
                            }
                            continue;
                        };
                        self.write_stills(task, &mut waiting, &mut shard)?;
                        let frames = source.frames(
                            &task.root,
                            copy.as_ref(),
                            self.settings,
                            self.vae.model(),
                        );
                        match frames.and_then(|frames| self.clip(frames, task.is_flipped(number))) {
                            Ok(moments) => shard.add(number, source, &loaded, moments)?,
                            Err(error) if matches!(error.root(), Error::Model(_)) => {
                                return Err(error).at(&source.name);
                            }
                            Err(error) => fault = Some(error),
                        }
                    }
                }
            }
            if let Some(error) = fault {
                // Ctrl-C also kills ffmpeg, and a sound video must not be listed as broken for
                // that.
                context::check()?;
                let skipped = Skipped { source: source.name.clone(), cause: error.to_string() };
                // A source whose two samples lie in two shards is reported by the first.
                if !task.is_flipped(samples.start) {
                    context::failed(skipped.error());
                }
                shard.skip(skipped);
            }
            count(samples.len());
        }
        self.write_stills(task, &mut waiting, &mut shard)?;
        shard.finish()
    }

    /// Whether a source can be read, which is tried without the VAE.
    pub fn can_read(&self, task: &ShardTask, source: &Source) -> bool {
        match source.load(&task.root, self.settings, self.vae.model().pixel_channels()) {
            Ok(Loaded { pixels: Pixels::Video(copy), .. }) => {
                source.frames(&task.root, copy.as_ref(), self.settings, self.vae.model()).is_ok()
            }
            loaded => loaded.is_ok(),
        }
    }

    fn write_stills(
        &self,
        task: &ShardTask,
        waiting: &mut Vec<(usize, &Source, Arc<Loaded>)>,
        shard: &mut ShardWriter,
    ) -> Result<()> {
        let picture = |(number, _, loaded): &(usize, _, Arc<Loaded>)| match &loaded.pixels {
            Pixels::Still(picture) => Ok(flipped(picture.clone(), task.is_flipped(*number))),
            Pixels::Video(_) => unreachable!("only pictures wait"),
        };
        let Some(first) = waiting.first() else { return Ok(()) };
        let extent = Extent { batch: waiting.len(), ..Extent::pictures(picture(first)?.shape()) };
        let pixels = Stream::new(extent, waiting.iter().map(picture)).take(extent.batch)?;
        let moments = self.normalized(self.vae.model().moments_of_stills(&pixels)?)?;
        let frames = self.vae.is_video().then_some(1);
        let extent = Extent { batch: 1, frames, ..Extent::pictures(moments.shape()) };
        for ((number, source, loaded), values) in waiting.drain(..).zip(moments.pictures()) {
            shard.add(
                number,
                source,
                &loaded,
                Moments { extent, values: values.to_vec(), rate: None },
            )?;
        }
        Ok(())
    }

    /// The moments of a video: those of one clip or, from a VAE for stills, those of each frame.
    fn clip(&self, frames: Stream, flips: bool) -> Result<Moments> {
        let (extent, rate) = (frames.extent, frames.rate);
        let mut frames = frames.map(extent, move |frame| Ok(flipped(frame, flips)));
        if self.settings.single_frames {
            frames = self.vae.group_frames(frames.into_pictures());
        }
        let mut moments = self.vae.encode_stream(frames, Posterior::Moments, 0)?;
        let extent = Extent { batch: 1, frames: Some(moments.extent.total()), ..moments.extent };
        let by_frame = self.normalized(moments.take(extent.length())?)?;
        let planes: Vec<_> = by_frame.values().chunks(extent.shape(1).area()).collect();
        let of_channel =
            |channel| planes[channel..].iter().step_by(extent.channels).copied().flatten();
        Ok(Moments {
            extent,
            values: (0..extent.channels).flat_map(of_channel).copied().collect(),
            rate,
        })
    }

    fn normalized(&self, mut moments: Array) -> Result<Array> {
        self.settings
            .normalize
            .iter()
            .try_for_each(|scale| scale.apply_to_moments(&mut moments))?;
        Ok(moments)
    }
}

fn flipped(mut picture: Array, flips: bool) -> Array {
    if flips {
        let width = picture.shape().width;
        picture.values_mut().chunks_mut(width).for_each(<[f32]>::reverse);
    }
    picture
}
