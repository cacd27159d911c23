//! One picture or video of the data, with what lies beside it, and how it is read.

use std::{
    fs::{self, File},
    io::{Read, Seek, SeekFrom, Write},
    ops::Range,
    path::Path,
    time::UNIX_EPOCH,
};

use crc32c::crc32c_append;
use image::DynamicImage;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use splashdown_base::text;
use splashdown_models::{Array, Vae};
use tempfile::NamedTempFile;

use super::metadata::{self, Row};
use crate::error::{At, Error, Result, bail, ensure, invalid};
use crate::media::{Extent, Format, Stream, crop, numbers, pictures, pixels};
use crate::shards::manifest::DatasetSettings;

/// No caption or JSON of a sample is longer. A longer file is something else with the same name.
const MAX_TEXT_BYTES: u64 = 1 << 20;

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Source {
    /// The source's path in the data. For a tar file's member, it starts with the tar file's path.
    pub name: String,
    pub media: Place,
    pub caption: Option<Place>,
    /// The source's JSON sidecar.
    pub about: Option<Place>,
    /// The source's row in a metadata table.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub row: Option<Row>,
    pub label: Option<usize>,
    /// Why the source cannot be read, if the listing has already shown that.
    pub fault: Option<String>,
    /// A checksum of the sizes and the dates of the source's files.
    pub stamp: u32,
}

/// A file in the data, or some of its bytes.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Place {
    pub file: String,
    pub range: Option<Range<u64>>,
}

/// A source that has been read as far as it can be without the VAE.
pub struct Loaded {
    pub pixels: Pixels,
    pub caption: Option<String>,
    pub about: Option<Value>,
}

pub enum Pixels {
    /// A picture, cropped.
    Still(Array),
    /// A video, which is read while it is encoded. A tar file's member is first copied to this
    /// file.
    Video(Option<NamedTempFile>),
}

impl Place {
    pub fn read(&self, root: &Path, most: u64) -> Result<Vec<u8>> {
        let path = root.join(&self.file);
        let mut bytes = Vec::new();
        // Opening a pipe would wait for ever.
        let found = fs::metadata(&path)?;
        ensure!(found.is_file(), "it is not a plain file");
        let Range { start, end } = self.range.clone().unwrap_or(0..found.len());
        ensure!(end - start <= most, "it has more than {most} bytes");
        let mut file = File::open(path)?;
        file.seek(SeekFrom::Start(start))?;
        file.take(end - start).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 == end - start, "{}", crate::error::CUT_OFF);
        Ok(bytes)
    }

    /// The text, as an editor may have saved it: with a byte order mark, and either line ending.
    pub fn text(&self, root: &Path) -> Result<String> {
        let bytes = self.read(root, MAX_TEXT_BYTES)?;
        Ok(text::decode(&bytes)?.replace("\r\n", "\n").trim_end().to_owned())
    }
}

/// Adds the size and the date of a file to a stamp.
pub fn stamped(stamp: u32, file: &fs::Metadata) -> u32 {
    // Every file that goes into a data set or a run is stamped before anything is written.
    splashdown_base::context::note_input(splashdown_base::Audience::of(file));
    let age = file.modified().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    // Machines that share a disk may not agree on a date's fraction of a second.
    let words = [file.len(), age.unwrap_or_default().as_secs()].map(u64::to_le_bytes);
    crc32c_append(stamp, words.as_flattened())
}

impl Source {
    pub fn of(media: Place, name: String) -> Self {
        Self { name, media, ..Self::default() }
    }

    pub fn faulty(name: String, cause: impl ToString) -> Self {
        Self { name, fault: Some(cause.to_string()), ..Self::default() }
    }

    /// A label that could not be read is a fault of the source.
    pub fn set_label(&mut self, label: Result<usize>) {
        self.label = label.inspect_err(|why| self.fault = Some(why.to_string())).ok();
    }

    pub fn has_caption(&self) -> bool {
        self.caption.is_some() || self.row.as_ref().and_then(metadata::caption).is_some()
    }

    pub fn load(&self, root: &Path, settings: &DatasetSettings, channels: usize) -> Result<Loaded> {
        /// No picture that can be decoded, and no clip that belongs in a tar file, is larger.
        const MAX_BYTES: u64 = 1 << 30;
        if let Some(fault) = &self.fault {
            bail!("{fault}");
        }
        let caption = self.caption.as_ref().map(|place| place.text(root).at("its caption"));
        let about = self.about.as_ref().map(|place| {
            place
                .text(root)
                .and_then(|text| text.parse().map_err(|why| invalid!("{why}")))
                .at("its JSON")
        });
        let name = Path::new(&self.name);
        let pixels = if self.is_moving(root, settings) {
            let copy = self.media.range.as_ref().map(|_| -> Result<_> {
                let ending = format!(".{}", name.extension().unwrap_or_default().display());
                let mut copy = NamedTempFile::with_suffix(ending)?;
                copy.write_all(&self.media.read(root, MAX_BYTES)?)?;
                Ok(copy)
            });
            Pixels::Video(copy.transpose()?)
        } else {
            let bytes = self.media.read(root, MAX_BYTES)?;
            let _turn = pictures::make_room(&bytes, pictures::Purpose::Thumbnail)?;
            Pixels::Still(cropped(pictures::decode(&bytes)?, settings, channels)?)
        };
        let caption = self.row.as_ref().and_then(metadata::caption).or(caption.transpose()?);
        let mut about: Option<Value> = about.transpose()?;
        match (&mut about, self.row.clone()) {
            (Some(Value::Object(fields)), Some(row)) => fields.extend(row),
            (_, Some(row)) => about = Some(row.into()),
            (_, None) => {}
        }
        Ok(Loaded { pixels, caption, about })
    }

    /// To a VAE for stills, an animation is its first frame, as it is to Pillow.
    fn is_moving(&self, root: &Path, settings: &DatasetSettings) -> bool {
        let path = root.join(&self.media.file);
        match Format::of_extension(Path::new(&self.name)) {
            Format::Video(_) => true,
            _ if settings.single_frames => false,
            Format::Gif => true,
            _ => path.is_file() && pictures::animation(&path).is_ok_and(|frames| frames.is_some()),
        }
    }

    /// Streams the cropped frames of a video, cut to a length that `vae` can encode.
    pub fn frames<'a>(
        &self,
        root: &Path,
        copy: Option<&NamedTempFile>,
        settings: &'a DatasetSettings,
        vae: &Vae,
    ) -> Result<Stream<'a>> {
        let channels = vae.pixel_channels();
        let time_scale = if settings.single_frames { 1 } else { vae.time_scale() };
        let path = copy.map_or_else(|| root.join(&self.media.file), |copy| copy.path().to_owned());
        // The caller puts the source's name before each error, so the path is removed here.
        let unnamed = |error: Error| {
            invalid!("{}", error.to_string().replace(&format!("{}: ", path.display()), ""))
        };
        let video = pixels::read_pictures(&path).map_err(unnamed)?;
        let found = video.frames.unwrap_or(1);
        let options = &settings.options;
        let frames = options.frames.map_or(found - (found - 1) % time_scale, |frames| frames.get());
        ensure!(found >= frames, "it has only {found} of the {frames} frames");
        let (height, width, rate) = (options.height, options.width, video.rate);
        let extent = Extent { batch: 1, frames: Some(frames), channels, height, width };
        let frames = video.pictures.map(move |picture| cropped(picture?, settings, channels));
        Ok(Stream::new(extent, frames.take(extent.length())).at_rate(rate))
    }
}

fn cropped(picture: DynamicImage, settings: &DatasetSettings, channels: usize) -> Result<Array> {
    let size = [settings.options.height, settings.options.width];
    numbers::to_frame(crop::centre_crop(numbers::on_white(picture)?, size), channels)
}
