//! Video files, through an `ffmpeg` process that takes or gives raw frames on a pipe.

use std::{
    ffi::OsString,
    fs::{self, File},
    io::{self, BufRead, BufReader, Read, Seek, Write},
    path::{Path, PathBuf},
    process::{Child, ChildStdout, Command, Stdio},
};

use image::RgbaImage;
use splashdown_storage::staging::StagedFile;
use tempfile::NamedTempFile;

use super::{Extent, Format, PictureStream, Stream, numbers};
use crate::error::{At, Error, Result, bail, ensure, invalid};

/// The arguments for each frame of the first video stream once, whatever its timing.
const EVERY_FRAME: &str = "-map 0:V:0 -fps_mode passthrough";
/// The pixels that wait in a temporary file once a video has been checked. Only a longer video, whose
/// decoding far outweighs ffmpeg's start, is decoded a second time.
const KEPT_BYTES: u64 = 128 << 20;
const NO_TEMPORARY_FILE: &str = "cannot make a temporary file";
/// What ffmpeg logs as an error although every frame is sound. A clip that was cut at an open group
/// of pictures tells the decoder to forget frames from before the cut.
const HARMLESS: [&str; 2] = ["mmco: unref short failure", "Last message repeated"];

/// A running `ffmpeg`, which is stopped if this is dropped.
struct Process {
    child: Child,
    /// ffmpeg's standard error. Unlike a pipe, a file cannot fill up and stall the process.
    log: File,
    video: PathBuf,
}

impl Process {
    /// Starts ffmpeg with each of the `files` behind its arguments, and then the arguments `after`.
    /// The files may be temporary ones, so errors name `video` instead.
    fn start(files: &[(&str, &Path)], after: &str, video: &Path) -> Result<Self> {
        let log = tempfile::tempfile().at(NO_TEMPORARY_FILE)?;
        let mut command = Command::new("ffmpeg");
        command.args(["-nostdin", "-v", "error", "-xerror"]);
        for (before, file) in files {
            // The prefix keeps ffmpeg from taking an odd file name for an option or a URL.
            let mut url = OsString::from("file:");
            url.push(file);
            command.args(before.split_whitespace()).arg(url);
        }
        command.args(after.split_whitespace());
        match command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(log.try_clone()?).spawn()
        {
            Ok(child) => Ok(Self { child, log, video: video.to_owned() }),
            Err(error) if error.kind() == io::ErrorKind::NotFound => bail!(
                "{}: video files need ffmpeg, which is not on the PATH; install it, or use a GIF, \
                 a .npy file or a folder of frames",
                video.display()
            ),
            Err(error) => Err(error).at("cannot start ffmpeg"),
        }
    }

    /// Yields the pixels of every frame, and writes the `listings`. `decoder` holds the arguments
    /// that choose one, if any.
    fn decoding(path: &Path, decoder: &str, listings: &[(&str, &Path)]) -> Result<Self> {
        let input = format!("{decoder} -protocol_whitelist file -i");
        let files = [&[(&*input, path)], listings].concat();
        Self::start(&files, &format!("{EVERY_FRAME} -pix_fmt rgba -f rawvideo pipe:1"), path)
    }

    fn output(&mut self) -> Result<&mut ChildStdout> {
        self.child.stdout.as_mut().ok_or_else(|| invalid!("ffmpeg has ended"))
    }

    /// Waits for ffmpeg to end. It conceals damaged frames and still exits with status 0, so nearly
    /// anything in its log counts as a failure.
    fn finish(&mut self) -> Result<()> {
        drop((self.child.stdin.take(), self.child.stdout.take()));
        let status = self.child.wait()?;
        self.log.rewind()?;
        let lines = BufReader::new(&self.log).split(b'\n').map_while(io::Result::ok);
        let lines = lines.map(|line| format!("{:.300}", String::from_utf8_lossy(&line).trim_end()));
        let faults = lines.filter(|line| !HARMLESS.iter().any(|harmless| line.contains(harmless)));
        let log = faults.take(3).collect::<Vec<_>>().join("; ");
        let cause = if log.is_empty() { status.to_string() } else { log.clone() };
        ensure!(status.success() && log.is_empty(), "{}: ffmpeg: {cause}", self.video.display());
        Ok(())
    }

    /// The reason for a broken pipe, which is in ffmpeg's log if it has failed.
    fn explain(&mut self, error: io::Error) -> Error {
        self.finish().err().unwrap_or_else(|| invalid!("{}: ffmpeg: {error}", self.video.display()))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // These fail only if ffmpeg has ended already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// A video's size and timing, found by decoding it, since containers often misstate the frames.
#[derive(Default)]
struct Probe {
    size: Option<(u32, u32)>,
    /// Seconds in a tick, as a fraction.
    tick: Option<(f64, f64)>,
    frames: usize,
    /// The ticks at which the first frame and the last one start.
    span: Option<(f64, f64)>,
    /// The arguments that choose a decoder for the video's transparency, if it needs one.
    decoder: Option<&'static str>,
}

impl Probe {
    /// Also returns a file with the pixels of the first frames.
    fn of(path: &Path, decoder: &str) -> Result<(Self, File)> {
        let temporary = || NamedTempFile::new().at(NO_TEMPORARY_FILE);
        let [frames, packet] = [temporary()?, temporary()?];
        // With this codec, the listing neither converts pixels nor computes their checksums.
        let list_frames = format!("{EVERY_FRAME} -c:v wrapped_avframe -f framecrc -y");
        let mut listings = vec![(&*list_frames, frames.path())];
        if matches!(Format::of(path), Format::Video("webm" | "matroska")) {
            listings.push(("-map 0:V:0 -c copy -frames:v 1 -f framecrc", packet.path()));
        }
        let mut kept = tempfile::tempfile().at(NO_TEMPORARY_FILE)?;
        let mut process = Process::decoding(path, decoder, &listings)?;
        let mut pixels = BufReader::with_capacity(1 << 16, process.output()?);
        // If the disk is full, more frames are decoded a second time.
        let _ = io::copy(&mut (&mut pixels).take(KEPT_BYTES), &mut kept);
        io::copy(&mut pixels, &mut io::sink())?;
        process.finish()?;
        kept.rewind()?;
        let decoder = decoder_for(&fs::read_to_string(&packet)?);
        Ok((Self { decoder, ..Self::parse(&fs::read_to_string(&frames)?) }, kept))
    }

    fn parse(listing: &str) -> Self {
        fn pair<T: std::str::FromStr>(text: &str, between: char) -> Option<(T, T)> {
            let (first, second) = text.split_once(between)?;
            first.trim().parse().ok().zip(second.trim().parse().ok())
        }
        let mut probe = Self::default();
        for line in listing.lines() {
            if let Some(size) = line.strip_prefix("#dimensions 0:") {
                probe.size = pair(size, 'x');
            } else if let Some(tick) = line.strip_prefix("#tb 0:") {
                probe.tick = pair(tick, '/');
            } else if let Some(Ok(start)) = line.split(',').nth(2).map(|at| at.trim().parse()) {
                probe.frames += 1;
                probe.span = Some((probe.span.map_or(start, |span| span.0), start));
            }
        }
        probe
    }

    fn rate(&self) -> Option<f64> {
        let ((numerator, denominator), (first, last)) = (self.tick?, self.span?);
        let rate = (self.frames - 1) as f64 * denominator / ((last - first) * numerator);
        rate.is_normal().then_some(rate.abs())
    }
}

/// The decoder that the `listing` of a first packet calls for. VP8 and VP9 keep transparency beside
/// each packet of a Matroska file, where libvpx finds it and ffmpeg's own decoders do not.
fn decoder_for(listing: &str) -> Option<&'static str> {
    let codec = listing.lines().find_map(|line| line.strip_prefix("#codec_id 0: "));
    match codec.filter(|_| listing.contains(", S="))? {
        "vp8" => Some("-c:v libvpx"),
        "vp9" => Some("-c:v libvpx-vp9"),
        _ => None,
    }
}

pub fn read(path: &Path) -> Result<PictureStream> {
    let (mut probe, mut kept) = Probe::of(path, "")?;
    let decoder = probe.decoder.unwrap_or_default();
    if !decoder.is_empty() {
        (probe, kept) = Probe::of(path, decoder)?;
    }
    let size = probe.size.filter(|_| probe.frames > 0);
    let (width, height) = size.ok_or_else(|| invalid!("{}: it has no frames", path.display()))?;
    let frame_bytes = 4 * u64::from(width) * u64::from(height);
    let kept_frames = kept.metadata()?.len() / frame_bytes.max(1);
    let path = path.to_owned();
    let mut rest = None;
    let next = move |index: u64| {
        let mut picture = RgbaImage::new(width, height);
        if index < kept_frames {
            kept.read_exact(&mut picture)?;
            return Ok(picture.into());
        }
        let (process, skipped) = match &mut rest {
            Some(process) => (process, 0),
            None => (rest.insert(Process::decoding(&path, decoder, &[])?), kept_frames),
        };
        for _ in 0..=skipped {
            process.output()?.read_exact(&mut picture).map_err(|error| process.explain(error))?;
        }
        Ok(picture.into())
    };
    Ok(PictureStream {
        frames: Some(probe.frames),
        size: (width, height),
        rate: probe.rate(),
        pictures: Box::new((0..probe.frames as u64).map(next)),
    })
}

/// Writes a video with the codec that ffmpeg prefers for the container, at a visually lossless quality.
pub fn write(
    mut stream: Stream,
    path: &Path,
    container: &str,
    rate: f64,
    replace: bool,
) -> Result<()> {
    let Extent { height, width, .. } = stream.extent;
    // Every player can show 4:2:0 colour, but H.264 allows it only with an even width and height.
    let is_even = width % 2 == 0 && height % 2 == 0;
    let colour = if is_even || container == "webm" { "yuv420p" } else { "yuv444p" };
    let words = format!(
        "-f rawvideo -pix_fmt rgb24 -video_size {width}x{height} -framerate {rate} -i pipe:0 \
         -vf scale=out_color_matrix=bt709 -colorspace bt709 -color_primaries bt709 \
         -color_trc bt709 -pix_fmt {colour} -crf 17 -b:v 0 -f {container} -y"
    );
    let staged = StagedFile::create(path, replace)?;
    let mut process = Process::start(&[(&words, staged.path())], "", path)?;
    for _ in 0..stream.extent.total() {
        let picture = numbers::from_frame(&stream.frame()?)?.into_rgb8();
        let pipe = process.child.stdin.as_mut().expect("it is piped");
        pipe.write_all(&picture).map_err(|error| process.explain(error))?;
    }
    process.finish()?;
    Ok(staged.commit()?)
}
