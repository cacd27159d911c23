//! Decodes latents into pixels.

use std::{collections::BTreeSet, num::NonZero, path::Path};

use splashdown_base::context;
use splashdown_base::options::{FORMAT, FRAMES, NORMALIZE, OUTPUT};

use splashdown_models::{Array, Posterior};

use super::decode_record::DecodeRecord;
use super::{FolderOptions, Normalize, Scaling, VaePipeline, with_progress};
use crate::batch::{Batch, Tally};
use crate::error::{At, Result, bail, ensure};
use crate::media::latents::{self, Latents};
use crate::media::{Extent, Format, Provenance, Stream, files, pixels};
use crate::opening::note_profile;
use crate::output;
use crate::shards::{self, Samples};

/// How to decode a file. Whatever is not given comes from the note that `encode` left in it.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Decoding {
    /// The shift and scale to undo first.
    pub normalize: Option<Normalize>,
    /// The height and the width to trim to, which also shape FLUX's packed latents.
    pub size: Option<[usize; 2]>,
    /// The frames to trim to.
    pub frames: Option<NonZero<usize>>,
    /// The frames a second of a video.
    pub fps: Option<f64>,
    /// The array to decode, in a file of several.
    pub leaf: Option<String>,
    /// Whether the video VAE's pixels may stray outside [-1, 1], as the image VAE's always may.
    pub unclamped: bool,
}

impl VaePipeline {
    /// Decodes `batch` latents, or `batch` clips whose latent frames follow one another in the array.
    /// Of `decoding`, only `normalize` and `unclamped` apply.
    pub fn decode(&self, mut latents: Array, batch: usize, decoding: &Decoding) -> Result<Array> {
        let extent = self.extent_of(&latents, batch, self.latents())?;
        if let Some(scaling) = self.scaling(decoding.normalize)? {
            scaling.numbers.undo(&mut latents)?;
        }
        let whole = self.pixels_for(extent);
        let pixels = self.decode_stream(Stream::of(extent, &latents), whole, decoding.unclamped)?;
        with_progress("decoding", pixels).take(whole.total())
    }

    /// Decodes `input`. If that is a folder, each file in and below it becomes a file in the folder
    /// `output`, and a job that was stopped carries on where it was.
    pub fn decode_files(
        self,
        input: &Path,
        output: &Path,
        decoding: &Decoding,
        folder: FolderOptions,
    ) -> Result<Tally> {
        let scaling = self.scaling(decoding.normalize)?;
        ensure!(decoding.frames.is_none() || self.is_video(), "{FRAMES} is for the video VAE");
        if input.is_dir() {
            return self.decode_folder(input, output, decoding, scaling.as_ref(), folder);
        }
        ensure!(
            folder.format.is_none(),
            "{FORMAT} is for a folder of latents; here {OUTPUT} gives the format"
        );
        files::refuse_inputs(output, [input])?;
        self.refuse_model(output)?;
        if !folder.force {
            output::check_free(output)?;
        }
        let file = LatentFile::read(&self, input, decoding, scaling.as_ref())?;
        let vae = self.low_memory_for(file.latents.extent)?;
        let trimmed = file.trimmed;
        file.remarks.iter().for_each(context::note);
        let pixels = with_progress("decoding", file.decode(&vae)?);
        output::made_from(input, || {
            pixels::write(pixels.with_channels_last(vae.channels_last), output, None, folder.force)
        })?;
        context::note(format!("wrote {}: {trimmed}", output.display()));
        note_profile(vae.model.profile());
        Ok(Tally { written: 1, ..Tally::default() })
    }

    fn decode_folder(
        &self,
        from: &Path,
        to: &Path,
        decoding: &Decoding,
        scaling: Option<&Scaling>,
        FolderOptions { format, force }: FolderOptions,
    ) -> Result<Tally> {
        let is_folder = Format::of(to) == Format::Folder;
        ensure!(is_folder, "{}: a folder of latents is decoded into a folder", to.display());
        let format = format.unwrap_or(if self.takes_clips() { "frames" } else { "png" });
        let extension = (format != "frames").then_some(format);
        let is_input = |path: &Path| Format::of(path).is_array();
        let batch = Batch::plan(from, to, &is_input, extension, force)?;
        let mut record = DecodeRecord {
            model: Some(self.fingerprint()?),
            latent_scale: scaling.map(|scaling| scaling.numbers.clone()),
            size: decoding.size,
            frames: decoding.frames.map(NonZero::get),
            fps: decoding.fps,
            leaf: decoding.leaf.clone(),
            unclamped: decoding.unclamped,
            channels_last: self.channels_last,
            sources: None,
        };
        let replaces = batch.pending.iter().any(|(_, output)| output.exists());
        record.begin(to, &batch)?;

        let mut remarks = BTreeSet::new();
        let mut is_mixed = false;
        let mut decode = |input: &Path, output: &Path| {
            let file = LatentFile::read(self, input, decoding, scaling)?;
            remarks.extend(file.remarks.iter().cloned());
            match extension {
                Some(_) => pixels::write(
                    file.decode(self)?.with_channels_last(self.channels_last),
                    output,
                    None,
                    force,
                ),
                // `write` would take a folder with a dot in its name for a file.
                None => pixels::write_frames(file.decode(self)?, output, force),
            }
        };
        let tally = batch.run("decoding", |input, output| {
            decode(input, output).inspect_err(|_| is_mixed |= output.exists())
        });
        let withdrawn = DecodeRecord::remove_if_alone(to);
        let tally = tally?;
        withdrawn?;
        if replaces && !is_mixed {
            record.write(to)?;
        }
        remarks.iter().for_each(context::note);
        note_profile(self.model.profile());
        Ok(tally)
    }
}

/// The means of a data set's samples, with what its manifest says of them.
fn means_of(Samples { moments, manifest }: Samples) -> Latents {
    let mut provenance = Provenance {
        model: Some(manifest.vae.digest),
        encoder: manifest.vae.encoder,
        posterior: Some(Posterior::Moments.to_string()),
        ..Provenance::default()
    };
    if let Some(numbers) = manifest.settings.normalize {
        Scaling { numbers }.note_in(&mut provenance);
    }
    Latents { stream: latents::mean_of(moments), provenance, was_packed: false }
}

/// One file, checked and ready to decode.
struct LatentFile {
    latents: Stream<'static>,
    scaling: Option<Scaling>,
    trimmed: Extent,
    unclamped: bool,
    /// Notes for the user on how the file was interpreted.
    remarks: Vec<String>,
}

impl LatentFile {
    fn read(
        vae: &VaePipeline,
        path: &Path,
        decoding: &Decoding,
        given: Option<&Scaling>,
    ) -> Result<Self> {
        let grid = decoding.size.map(|[height, width]| {
            let latents = vae.latents_for(Extent::pictures([1, 1, height, width].into()));
            [latents.height, latents.width]
        });
        // FLUX.1's weights do not tell it from the other image VAEs of 16 channels.
        let may_be_flux = !vae.is_video() && vae.model.latent_channels() == 16;
        let has_squares = may_be_flux || vae.model.has_square_latents();
        let latents = match shards::samples_at(path, vae.latents())? {
            Some(samples) => means_of(samples),
            None => {
                latents::read(path, vae.latents(), has_squares, decoding.leaf.as_deref(), grid)?
            }
        };
        Self::new(vae, latents, decoding, given).at(path.display())
    }

    fn new(
        vae: &VaePipeline,
        latents: Latents,
        decoding: &Decoding,
        given: Option<&Scaling>,
    ) -> Result<Self> {
        let Latents { stream, provenance, was_packed } = latents;
        vae.check_axes(stream.extent)?;
        vae.check_encoder(provenance.encoder.as_ref(), provenance.model.as_deref())?;
        let noted = Scaling::noted_in(&provenance)?;
        if let (Some(Normalize::Raw), Some(noted)) = (decoding.normalize, &noted) {
            bail!("these latents were normalised for {noted}, and are not raw");
        }
        if let Some((given, noted)) = given.zip(noted.as_ref()).filter(|(a, b)| a != b) {
            bail!("these latents were normalised for {noted}, not for {given}");
        }
        if let Some(pipeline) =
            noted.as_ref().and_then(Scaling::pipeline).filter(|_| given.is_none())
        {
            vae.model.check_normalization(pipeline)?;
        }
        let scaling = given.cloned().or(noted);

        let rate = decoding.fps.or(stream.rate);
        let latents = vae.group_frames(stream).at_rate(rate);
        let whole = vae.pixels_for(latents.extent);
        let or_whole = |noted: Option<NonZero<usize>>, whole| noted.map_or(whole, NonZero::get);
        let [height, width] = decoding.size.unwrap_or([
            or_whole(provenance.height, whole.height),
            or_whole(provenance.width, whole.width),
        ]);
        let frames = whole.frames.map(|all| or_whole(decoding.frames.or(provenance.frames), all));
        let trimmed = Extent { frames, height, width, ..whole };
        let fits = frames <= whole.frames && height <= whole.height && width <= whole.width;
        ensure!(fits, "these latents make {whole}, which cannot be trimmed to {trimmed}");

        let mut remarks = vec![match (&scaling, given) {
            (Some(name), Some(_)) => format!("undid the {name} normalisation"),
            (Some(name), None) => format!("undid the {name} normalisation, which the file records"),
            (None, _) => format!("took the latents as raw; {NORMALIZE} undoes a normalisation"),
        }];
        if was_packed {
            let shape = if decoding.size.is_none() { ", in the shape that they show" } else { "" };
            remarks.push(format!("unpacked FLUX's tokens{shape}"));
        }
        if provenance.posterior.as_deref() == Some(Posterior::Moments.name()) {
            remarks.push("took the mean from the moments".into());
        }
        Ok(Self { latents, scaling, trimmed, unclamped: decoding.unclamped, remarks })
    }

    fn decode(self, vae: &VaePipeline) -> Result<Stream<'_>> {
        let Self { latents, scaling, trimmed, unclamped, .. } = self;
        let extent = latents.extent;
        let raw = latents.map(extent, move |mut frame| {
            if let Some(scaling) = &scaling {
                scaling.numbers.undo(&mut frame)?;
            }
            Ok(frame)
        });
        vae.decode_stream(raw, trimmed, unclamped)
    }
}
