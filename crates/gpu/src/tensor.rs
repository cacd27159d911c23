//! Tensors on the device: channels-last, in as many pieces as the binding limit calls for.

use std::sync::Arc;

use splashdown_kernels::{Error, Result, Shape};

use crate::{
    block::{Block, overlap},
    pool::Lease,
    recorder::Recorder,
};

/// Four float32 channels, the unit that shaders read and write.
pub const QUAD_BYTES: usize = 16;

pub fn quads(channels: usize) -> usize {
    channels.div_ceil(4)
}

pub fn row_bytes(shape: Shape) -> usize {
    shape.width.saturating_mul(quads(shape.channels)).saturating_mul(QUAD_BYTES)
}

/// Clones share the memory.
#[derive(Clone)]
pub struct GpuTensor {
    pub shape: Shape,
    pub pieces: Vec<Piece>,
}

/// A block of a tensor that fills one buffer.
#[derive(Clone)]
pub struct Piece {
    pub block: Block,
    pub buffer: Arc<Lease>,
    shape: Shape,
}

/// A block of a tensor as a shader finds it in one buffer.
pub struct Window {
    buffer: Arc<Lease>,
    /// The block's start, and the steps to the next picture, row and column, all in quads.
    pub strides: [usize; 4],
}

impl Window {
    pub fn buffer(&self) -> &wgpu::Buffer {
        &self.buffer
    }
}

impl Piece {
    fn new(recorder: &mut Recorder, shape: Shape, block: Block) -> Result<Self> {
        let buffer = Arc::new(recorder.buffer(block.lines() * row_bytes(shape))?);
        Ok(Self { block, buffer, shape })
    }

    pub fn bytes(&self) -> usize {
        self.block.lines() * row_bytes(self.shape)
    }

    fn offset(&self, picture: usize, row: usize) -> usize {
        let Block { pictures, rows } = &self.block;
        ((picture - pictures.start) * rows.len() + row - rows.start) * row_bytes(self.shape)
    }

    /// `block` must lie within the piece.
    pub fn window(&self, block: &Block) -> Window {
        let origin = self.offset(block.pictures.start, block.rows.start) / QUAD_BYTES;
        let row = row_bytes(self.shape) / QUAD_BYTES;
        let strides = [origin, self.block.rows.len() * row, row, quads(self.shape.channels)];
        Window { buffer: self.buffer.clone(), strides }
    }

    /// Fills this piece's rows of one picture from a picture of `source`.
    pub fn fill(
        &self,
        recorder: &mut Recorder,
        picture: usize,
        (source, its_picture): (&GpuTensor, usize),
    ) -> Result<()> {
        for piece in
            source.pieces.iter().filter(|piece| piece.block.pictures.contains(&its_picture))
        {
            let rows = overlap(&piece.block.rows, &self.block.rows);
            if !rows.is_empty() {
                recorder.copy(
                    (&piece.buffer, piece.offset(its_picture, rows.start)),
                    (&self.buffer, self.offset(picture, rows.start)),
                    rows.len() * row_bytes(self.shape),
                )?;
            }
        }
        Ok(())
    }
}

impl GpuTensor {
    /// A tensor with any contents.
    pub fn new(recorder: &mut Recorder, shape: Shape) -> Result<Self> {
        let lines = recorder.device.limits.piece / row_bytes(shape);
        let blocks = Block::whole(shape).split(|pictures, rows| pictures * rows <= lines);
        let pieces = blocks.into_iter().map(|block| Piece::new(recorder, shape, block));
        Ok(Self { shape, pieces: pieces.collect::<Result<_>>()? })
    }

    /// Fails for a tensor that another back end made, perhaps on another device.
    pub fn check_owner(&self, recorder: &Recorder) -> Result<()> {
        if !self.pieces[0].buffer.is_on(&recorder.pool) {
            return Err(Error::Device("the tensor belongs to another device".into()));
        }
        Ok(())
    }

    /// The block for reading. It is copied together only if it lies in several pieces.
    pub fn window(&self, recorder: &mut Recorder, block: &Block) -> Result<Window> {
        if let Some(piece) = self.pieces.iter().find(|piece| piece.block.contains(block)) {
            return Ok(piece.window(block));
        }
        let gathered = Piece::new(recorder, self.shape, block.clone())?;
        for picture in block.pictures.clone() {
            gathered.fill(recorder, picture, (self, picture))?;
        }
        Ok(gathered.window(block))
    }

    /// Blocks to write the tensor by, each of a number of pictures and rows that `fits`.
    pub fn bands(&self, fits: impl Fn(usize, usize) -> bool) -> Vec<(Block, Window)> {
        let mut bands = Vec::new();
        for piece in &self.pieces {
            let blocks = piece.block.split(&fits).into_iter();
            bands.extend(blocks.map(|block| (block.clone(), piece.window(&block))));
        }
        bands
    }
}
