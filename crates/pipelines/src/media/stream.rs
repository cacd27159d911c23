//! Frames on their way from a file, through a model, to a file. Few are in memory at once.

use std::{fmt, iter};

use image::DynamicImage;
use splashdown_base::text::plural;
use splashdown_models::{Array, Shape};

use super::numbers;
use crate::error::{Result, invalid};

/// The size of a batch of pictures or of clips.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Extent {
    pub batch: usize,
    /// The frames in each clip. Pictures have no axis for time.
    pub frames: Option<usize>,
    pub channels: usize,
    pub height: usize,
    pub width: usize,
}

impl Extent {
    pub fn pictures(Shape { pictures, channels, height, width }: Shape) -> Self {
        Self { batch: pictures, frames: None, channels, height, width }
    }

    /// The frames of each clip, where a picture counts as one.
    pub fn length(self) -> usize {
        self.frames.unwrap_or(1)
    }

    /// The number of frames in all the clips.
    pub fn total(self) -> usize {
        self.batch * self.length()
    }

    pub fn shape(self, pictures: usize) -> Shape {
        Shape { pictures, channels: self.channels, height: self.height, width: self.width }
    }

    /// The [`dims`](Self::dims), with the channels moved to the end if they are to be last.
    pub fn stored_dims(self, channels_last: bool) -> Vec<usize> {
        let mut dims = self.dims();
        dims[1..].rotate_left(channels_last.into());
        dims
    }

    /// `N, C, H, W` or `N, C, T, H, W`.
    pub fn dims(self) -> Vec<usize> {
        let outer = [self.batch, self.channels].into_iter().chain(self.frames);
        outer.chain([self.height, self.width]).collect()
    }
}

impl fmt::Display for Extent {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match (self.batch, self.frames) {
            (count, None) => f.write_str(&plural(count, "picture", "pictures"))?,
            (1, Some(frames)) => f.write_str(&plural(frames, "frame", "frames"))?,
            (clips, Some(frames)) => {
                write!(f, "{clips} clips of {}", plural(frames, "frame", "frames"))?;
            }
        }
        write!(f, " of {}x{}", self.width, self.height)
    }
}

/// Each frame of each clip in turn, as an array of one picture.
pub struct Stream<'a> {
    pub extent: Extent,
    /// Frames a second, if the source said.
    pub rate: Option<f64>,
    /// Whether the channels are the last axis when the stream is written to an array file.
    pub channels_last: bool,
    frames: Box<dyn Iterator<Item = Result<Array>> + 'a>,
}

impl<'a> Stream<'a> {
    pub fn new(extent: Extent, frames: impl Iterator<Item = Result<Array>> + 'a) -> Self {
        Self { extent, rate: None, channels_last: false, frames: Box::new(frames) }
    }

    /// The pictures of an array, which has as many as `extent` has frames.
    pub fn of(extent: Extent, array: &'a Array) -> Self {
        let frame = move |values: &[f32]| Ok(Array::new(extent.shape(1), values.to_vec())?);
        Self::new(extent, array.pictures().map(frame))
    }

    /// A stream that calls `make` for another chunk of frames whenever it runs out.
    pub fn in_chunks(extent: Extent, mut make: impl FnMut() -> Result<Array> + 'a) -> Self {
        let mut ready = Vec::new().into_iter();
        let next = move || {
            if ready.len() == 0 {
                ready = split(make()?).into_iter();
            }
            Ok(ready.next().expect("no array is empty"))
        };
        Self::new(extent, iter::repeat_with(next))
    }

    pub fn at_rate(self, rate: Option<f64>) -> Self {
        Self { rate, ..self }
    }

    pub fn with_channels_last(self, channels_last: bool) -> Self {
        Self { channels_last, ..self }
    }

    /// The next frame. There are [`Extent::total`] of them.
    pub fn frame(&mut self) -> Result<Array> {
        self.frames
            .next()
            .ok_or_else(|| invalid!("the input ended early: did it change while it was read?"))?
    }

    /// The next frames as one array.
    pub fn take(&mut self, count: usize) -> Result<Array> {
        let mut values = self.frame()?.into_values();
        for _ in 1..count {
            values.extend(self.frame()?.values());
        }
        Ok(Array::new(self.extent.shape(count), values)?)
    }

    /// Changes each frame into one that suits `extent`.
    pub fn map(self, extent: Extent, mut change: impl FnMut(Array) -> Result<Array> + 'a) -> Self {
        Self::new(extent, self.frames.map(move |frame| change(frame?))).at_rate(self.rate)
    }

    pub fn into_pictures(self) -> Self {
        Self { extent: Extent::pictures(self.extent.shape(self.extent.total())), ..self }
    }

    /// The same frames as clips, in which a picture is a clip of one frame.
    pub fn into_clips(self) -> Self {
        Self { extent: Extent { frames: Some(self.extent.length()), ..self.extent }, ..self }
    }

    /// Crops each clip to `extent`, or pads it to that by repeating the last frame, row and column.
    pub fn refit(mut self, extent: Extent) -> Self {
        if extent == self.extent {
            return self;
        }
        let length = self.extent.length();
        let rate = self.rate;
        let mut last = None;
        let mut read = 0;
        let frames = (0..extent.total()).map(move |index| {
            let clip = index / extent.length();
            let frame = index % extent.length();
            while read <= clip * length + frame.min(length - 1) {
                last = Some(self.frame()?);
                read += 1;
            }
            refit_frame(last.as_ref().expect("a frame was read"), extent.shape(1))
        });
        Self::new(extent, frames).at_rate(rate)
    }
}

/// What a picture, a video or a folder of frames holds, before it becomes numbers.
pub struct PictureStream {
    /// How many pictures there are, unless it is a still one.
    pub frames: Option<usize>,
    /// The width and the height.
    pub size: (u32, u32),
    /// Frames a second, if the source said.
    pub rate: Option<f64>,
    pub pictures: Box<dyn Iterator<Item = Result<DynamicImage>>>,
}

impl PictureStream {
    pub fn into_frames(self, channels: usize) -> Stream<'static> {
        let (width, height) = (self.size.0 as usize, self.size.1 as usize);
        let extent = Extent { batch: 1, frames: self.frames, channels, height, width };
        let frames = self.pictures.map(move |picture| numbers::to_frame(picture?, channels));
        Stream::new(extent, frames).at_rate(self.rate)
    }
}

fn split(frames: Array) -> Vec<Array> {
    let single = Shape { pictures: 1, ..frames.shape() };
    if frames.shape() == single {
        return vec![frames];
    }
    let alone = |values: &[f32]| Array::new(single, values.to_vec()).expect("it is one picture");
    frames.pictures().map(alone).collect()
}

fn refit_frame(frame: &Array, shape: Shape) -> Result<Array> {
    let from = frame.shape();
    let mut values = Vec::with_capacity(shape.channels * shape.area());
    for plane in frame.values().chunks(from.area()) {
        for y in 0..shape.height {
            let row = &plane[y.min(from.height - 1) * from.width..][..from.width];
            values.extend(&row[..shape.width.min(from.width)]);
            let padding = shape.width.saturating_sub(from.width);
            values.extend(iter::repeat_n(row[from.width - 1], padding));
        }
    }
    Ok(Array::new(shape, values)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two clips of two frames of 2x1, which count up from 0.
    fn counting() -> Stream<'static> {
        let extent = Extent { batch: 2, frames: Some(2), channels: 1, height: 1, width: 2 };
        let values = || (0..8u8).map(f32::from).collect();
        Stream::in_chunks(extent, move || Ok(Array::new(extent.shape(4), values())?))
    }

    #[test]
    fn padding_repeats_the_edge_of_each_clip() {
        let extent = Extent { frames: Some(3), width: 3, ..counting().extent };
        let padded = counting().refit(extent).take(6).unwrap();
        let expected = [0, 1, 1, 2, 3, 3, 2, 3, 3, 4, 5, 5, 6, 7, 7, 6, 7, 7u8];
        assert_eq!(padded.values(), expected.map(f32::from));
    }

    #[test]
    fn trimming_keeps_the_start_of_each_clip() {
        let extent = Extent { frames: Some(1), width: 1, ..counting().extent };
        assert_eq!(counting().refit(extent).take(2).unwrap().values(), [0.0, 4.0]);
    }
}
