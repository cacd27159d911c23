//! Chooses how one convolution is computed. The choice depends on the layer alone, and never on
//! the batch or on how the work is cut, so neither changes a result.

use std::fmt;

use splashdown_kernels::{
    Conv, Error, Padding, Result, Shape, Window,
    plan::{Plan, Step},
};

use crate::{
    block::Block,
    device::Device,
    tensor::{QUAD_BYTES, quads},
};

/// With fewer channels on either side, the transforms' traffic costs more than they save.
const WINOGRAD_CHANNELS: usize = 32;

/// Along each axis, output `o` meets input `(o * stride + tap - padding) >> shift`.
pub struct Method {
    pub input: Shape,
    pub output: Shape,
    pub kernel_size: usize,
    pub stride: usize,
    pub padding: usize,
    pub shift: usize,
    /// 2 for a transposed convolution, whose even and odd outputs meet different taps.
    pub phases: usize,
    /// Taps in time, and how many of the first would only ever meet the zeros before the clip.
    pub frame_taps: usize,
    pub skipped_taps: usize,
    pub frame_stride: usize,
    /// The points in a Winograd tile, or none for an implicit matrix product.
    pub points: Option<usize>,
    /// Bytes in a quad of a product's operand.
    pub operand_bytes: usize,
}

impl Method {
    /// The method of a step, if it is a convolution.
    pub fn of(plan: &Plan, step: &Step, device: &Device) -> Result<Option<Self>> {
        let method = |(conv, input)| Self::new(conv, input, step.shape, device);
        plan.conv_of(step).map(method).transpose()
    }

    pub fn new(conv: &Conv, input: Shape, output: Shape, device: &Device) -> Result<Self> {
        let ([kernel_size, stride, padding, shift, phases], points) = match conv.window {
            Window::Point => ([1, 1, 0, 0, 1], None),
            Window::Same => ([3, 1, 1, 0, 1], Some(36)),
            Window::Up => ([3, 1, 1, 1, 1], Some(25)),
            Window::Down(Padding::After) => ([3, 2, 0, 0, 1], None),
            Window::Down(Padding::Around) => ([3, 2, 1, 0, 1], None),
            Window::Transposed(Padding::After) => ([3, 1, 2, 1, 2], None),
            Window::Transposed(Padding::Around) => ([3, 1, 1, 1, 2], None),
            other => return Err(Error::Device(format!("no shader computes {other:?}"))),
        };
        let (frame_taps, frame_stride) = conv.time.map_or((1, 1), |time| (3, time.stride));
        let is_wide = input.channels.min(output.channels) >= WINOGRAD_CHANNELS;
        let mut method = Self {
            input,
            output,
            kernel_size,
            stride,
            padding,
            shift,
            phases,
            frame_taps,
            skipped_taps: frame_taps.saturating_sub(input.pictures),
            frame_stride,
            points: points.filter(|_| is_wide && frame_stride == 1),
            operand_bytes: if device.half_precision { QUAD_BYTES / 2 } else { QUAD_BYTES },
        };
        if method.kernel_bytes() > device.limits.binding {
            method.points = None;
        }
        device.check_binding(&conv.kernel.name, method.kernel_bytes())?;
        Ok(method)
    }

    /// The bytes of the kernel, in the layout that the matrix products take.
    pub fn kernel_bytes(&self) -> usize {
        let matrices = self.points.unwrap_or(self.kernel_size.pow(2)) * self.frame_taps;
        matrices * self.input.channels * quads(self.output.channels) * self.operand_bytes
    }

    /// The taps in time that are not skipped.
    pub fn live_taps(&self) -> usize {
        self.frame_taps - self.skipped_taps
    }

    /// The picture that the first live tap meets for this output picture. It may be negative.
    pub fn first_frame(&self, picture: usize) -> isize {
        let from_end = (self.output.pictures - 1 - picture) * self.frame_stride + self.live_taps();
        self.input.pictures.cast_signed() - from_end.cast_signed()
    }

    /// The part of the input that it takes to compute a block of the output.
    pub fn input_block(&self, Block { pictures, rows }: &Block) -> Block {
        let first = self.first_frame(pictures.start).max(0).cast_unsigned();
        let end = self.live_taps().saturating_add_signed(self.first_frame(pictures.end - 1));
        let top = (rows.start * self.stride).saturating_sub(self.padding) >> self.shift;
        let bottom =
            ((rows.end - 1) * self.stride + self.kernel_size - 1 - self.padding) >> self.shift;
        Block { pictures: first..end, rows: top..self.input.height.min(bottom + 1) }
    }

    /// The most pictures and rows in the input of any block of this many.
    pub fn input_size(&self, pictures: usize, rows: usize) -> [usize; 2] {
        let pictures = (pictures - 1) * self.frame_stride + self.live_taps();
        let rows = (((rows - 1) * self.stride + self.kernel_size) >> self.shift) + self.shift;
        [pictures.min(self.input.pictures), rows.min(self.input.height)]
    }
}

impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let name = if self.points.is_some() { "Winograd" } else { "implicit" };
        let time = if self.frame_taps > 1 { "3x" } else { "" };
        let kind = match (self.stride, self.shift, self.phases) {
            (2, ..) => " down",
            (.., 2) => " transposed",
            (_, 1, _) => " up",
            _ => "",
        };
        write!(f, "{name} {time}{0}x{0}{kind}", self.kernel_size)
    }
}
