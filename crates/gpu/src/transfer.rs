//! Arrays to the device and back. They are channels-first here and channels-last there.

use std::sync::mpsc;

use splashdown_kernels::{Array, Error, Result, Shape};
use wgpu::BufferUsages as Usage;

use crate::{
    block::Block,
    recorder::Recorder,
    tensor::{GpuTensor, quads},
};

/// Calls `pair` with where each channel of each row of a block starts, in the array and in the
/// piece. From there its numbers are adjacent in the first, and a position apart in the second.
fn for_each_run(shape: Shape, block: &Block, mut pair: impl FnMut(usize, usize)) {
    let mut line = 0;
    for picture in block.pictures.clone() {
        for row in block.rows.clone() {
            for channel in 0..shape.channels {
                let start =
                    ((picture * shape.channels + channel) * shape.height + row) * shape.width;
                pair(start, line + channel);
            }
            line += shape.width * 4 * quads(shape.channels);
        }
    }
}

/// The recorder must be empty, as the write runs before recorded commands that may use its buffer.
pub fn upload(recorder: &mut Recorder, array: &Array) -> Result<GpuTensor> {
    let (shape, position) = (array.shape(), 4 * quads(array.shape().channels));
    let tensor = GpuTensor::new(recorder, shape)?;
    for piece in &tensor.pieces {
        let mut values = vec![0.0; piece.bytes() / size_of::<f32>()];
        for_each_run(shape, &piece.block, |from, to| {
            let run = &array.values()[from..from + shape.width];
            values[to..].iter_mut().step_by(position).zip(run).for_each(|(to, from)| *to = *from);
        });
        recorder.device.write(&piece.buffer, bytemuck::cast_slice(&values))?;
    }
    recorder.device.check()?;
    Ok(tensor)
}

pub fn download(recorder: &mut Recorder, tensor: &GpuTensor) -> Result<Array> {
    tensor.check_owner(recorder)?;
    let (shape, position) = (tensor.shape, 4 * quads(tensor.shape.channels));
    let mut values = vec![0.0; shape.dims().iter().product()];
    for piece in &tensor.pieces {
        let bytes =
            read(recorder, &piece.buffer, piece.bytes()).inspect_err(|_| recorder.abandon())?;
        let numbers: &[f32] = bytemuck::cast_slice(&bytes);
        for_each_run(shape, &piece.block, |to, from| {
            let run = &mut values[to..to + shape.width];
            run.iter_mut()
                .zip(numbers[from..].iter().step_by(position))
                .for_each(|(to, from)| *to = *from);
        });
    }
    Array::new(shape, values)
}

fn read(recorder: &mut Recorder, buffer: &wgpu::Buffer, bytes: usize) -> Result<wgpu::BufferView> {
    let device = recorder.device.clone();
    let staging = device.buffer(bytes, Usage::MAP_READ | Usage::COPY_DST)?;
    recorder.copy((buffer, 0), (&staging, 0), bytes)?;
    recorder.submit()?;
    let (sender, mapped) = mpsc::channel();
    staging.map_async(wgpu::MapMode::Read, .., move |result| {
        let _reader_has_failed = sender.send(result);
    });
    recorder.wait()?;
    // Another thread's wait may be the one that calls back.
    let view = match mapped.recv() {
        Ok(Ok(())) => staging.get_mapped_range(..).ok(),
        _ => None,
    };
    device.check()?;
    view.ok_or_else(|| Error::Device(format!("a result cannot be read from {}", device.name)))
}
