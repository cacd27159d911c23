//! Video files, through an `ffmpeg` process that takes or gives raw frames on a pipe.

use std::{
    ffi::OsString,
    fs::File,
    io::{self, BufRead, BufReader, Read, Seek, Write},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use image::RgbaImage;
use splashdown_storage::staging::StagedFile;

use super::{Extent, Format, Stream, pictures};
use crate::error::{At, Error, Result, bail, ensure, invalid};

const INPUT: &str = "-protocol_whitelist file -i";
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
    /// Starts ffmpeg with the arguments `before`, `file` and `after`. The file may be a temporary
    /// one, so errors call it `video` instead.
    fn start(before: &str, file: &Path, after: &str, video: &Path) -> Result<Self> {
        // The prefix keeps ffmpeg from taking an odd file name for an option or a URL.
        let mut url = OsString::from("file:");
        url.push(file);
        let log = tempfile::tempfile().at("cannot make a temporary file")?;
        let mut command = Command::new("ffmpeg");
        command.args(["-nostdin", "-v", "error", "-xerror"]).args(before.split_whitespace());
        command.arg(url).args(after.split_whitespace());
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

    /// Yields every frame of the first video stream once, whatever its timing. `decoder` holds the
    /// arguments that choose one, if any.
    fn decoding(path: &Path, decoder: &str, format: &str) -> Result<Self> {
        let output = format!("-map 0:V:0 -fps_mode passthrough -pix_fmt rgba -f {format} pipe:1");
        Self::start(&format!("{decoder} {INPUT}"), path, &output, path)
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
}

impl Probe {
    fn of(path: &Path, decoder: &str) -> Result<Self> {
        fn pair<T: std::str::FromStr>(text: &str, between: char) -> Option<(T, T)> {
            let (first, second) = text.split_once(between)?;
            first.trim().parse().ok().zip(second.trim().parse().ok())
        }
        let mut process = Process::decoding(path, decoder, "framecrc")?;
        let mut probe = Self::default();
        for line in BufReader::new(process.child.stdout.take().expect("it is piped")).lines() {
            let line = line?;
            if let Some(size) = line.strip_prefix("#dimensions 0:") {
                probe.size = pair(size, 'x');
            } else if let Some(tick) = line.strip_prefix("#tb 0:") {
                probe.tick = pair(tick, '/');
            } else if let Some(Ok(start)) = line.split(',').nth(2).map(|at| at.trim().parse()) {
                probe.frames += 1;
                probe.span = Some((probe.span.map_or(start, |span| span.0), start));
            }
        }
        process.finish().map(|()| probe)
    }

    fn rate(&self) -> Option<f64> {
        let ((numerator, denominator), (first, last)) = (self.tick?, self.span?);
        let rate = (self.frames - 1) as f64 * denominator / ((last - first) * numerator);
        rate.is_normal().then_some(rate.abs())
    }
}

/// The arguments that choose a decoder. VP8 and VP9 keep transparency beside each packet of a
/// Matroska file, where libvpx finds it and ffmpeg's own decoders do not.
fn decoder_for(path: &Path) -> Result<&'static str> {
    if !matches!(Format::of(path), Format::Video("webm" | "matroska")) {
        return Ok("");
    }
    let first_packet = "-map 0:V:0 -c copy -frames:v 1 -f framecrc pipe:1";
    let mut process = Process::start(INPUT, path, first_packet, path)?;
    let listing = io::read_to_string(process.child.stdout.take().expect("it is piped"))?;
    process.finish()?;
    let codec = listing.lines().find_map(|line| line.strip_prefix("#codec_id 0: "));
    Ok(match codec.filter(|_| listing.contains(", S=")) {
        Some("vp8") => "-c:v libvpx",
        Some("vp9") => "-c:v libvpx-vp9",
        _ => "",
    })
}

pub fn read(path: &Path, channels: usize) -> Result<Stream<'static>> {
    let decoder = decoder_for(path)?;
    let probe = Probe::of(path, decoder)?;
    let size = probe.size.filter(|_| probe.frames > 0);
    let (across, down) = size.ok_or_else(|| invalid!("{}: it has no frames", path.display()))?;
    let (width, height) = (across as usize, down as usize);
    let extent = Extent { batch: 1, frames: Some(probe.frames), channels, height, width };
    let mut process = Process::decoding(path, decoder, "rawvideo")?;
    let next = move || {
        let mut picture = RgbaImage::new(across, down);
        let pipe = process.child.stdout.as_mut().ok_or_else(|| invalid!("ffmpeg has ended"))?;
        pipe.read_exact(&mut picture).map_err(|error| process.explain(error))?;
        pictures::to_frame(picture.into(), channels)
    };
    Ok(Stream::in_chunks(extent, next).at_rate(probe.rate()))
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
    let mut process = Process::start(&words, staged.path(), "", path)?;
    for _ in 0..stream.extent.total() {
        let picture = pictures::from_frame(&stream.frame()?)?.into_rgb8();
        let pipe = process.child.stdin.as_mut().expect("it is piped");
        pipe.write_all(&picture).map_err(|error| process.explain(error))?;
    }
    process.finish()?;
    Ok(staged.commit()?)
}
