//! Records dispatches and copies, and submits them in pieces that are short enough for a watchdog.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use splashdown_kernels::{Error, Result};
use wgpu::BufferUsages as Usage;

use crate::{
    device::Device,
    pool::{Lease, Pool},
    shader::Shader,
};

/// The room for one uniform, and an alignment that every adapter accepts.
const UNIFORM_BYTES: usize = 256;
/// Small dispatches are sent off after this many uniforms, so that the device need not wait for a
/// whole run to be recorded.
const UNIFORMS: usize = 128;
/// What a thread that mostly moves memory is taken to cost, in floating-point operations.
const WORK_A_THREAD: f64 = 500.0;
/// How many submissions' worth of work may be queued, which bounds the wait after an interrupt.
const QUEUED_SUBMISSIONS: f64 = 4.0;

/// What one of a shader's files is given: a uniform, and the buffers that are numbered after it.
pub struct Arguments<'a> {
    binding: u32,
    words: Vec<i32>,
    buffers: Vec<Option<&'a wgpu::Buffer>>,
}

impl<'a> Arguments<'a> {
    pub fn at(binding: u32) -> Self {
        Self { binding, words: Vec::new(), buffers: Vec::new() }
    }

    /// The uniform's next fields.
    pub fn words<const N: usize>(mut self, words: [impl TryInto<i32>; N]) -> Self {
        let word = |word: Option<i32>| word.expect("what fits a binding has 31-bit sizes");
        self.words.extend(words.map(|value| word(value.try_into().ok())));
        self
    }

    pub fn float(self, value: f32) -> Self {
        self.words([value.to_bits().cast_signed()])
    }

    /// The next buffer. None stands for one that the shader will not read this time.
    pub fn buffer(mut self, buffer: impl Into<Option<&'a wgpu::Buffer>>) -> Self {
        self.buffers.push(buffer.into());
        self
    }
}

enum Command {
    Dispatch { pipeline: wgpu::ComputePipeline, bindings: wgpu::BindGroup, grid: [u32; 3] },
    Copy { from: (wgpu::Buffer, u64), to: (wgpu::Buffer, u64), bytes: u64 },
}

/// What has been done, for a profile.
#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub dispatches: usize,
    pub submissions: usize,
}

pub struct Recorder {
    pub device: Arc<Device>,
    pub pool: Pool,
    pub counts: Counts,
    interrupt: Option<Arc<AtomicBool>>,
    commands: Vec<Command>,
    uniforms: Vec<u8>,
    uniform_buffer: wgpu::Buffer,
    unread: wgpu::Buffer,
    recorded_work: f64,
    queued_work: f64,
}

impl Recorder {
    pub fn new(device: Arc<Device>, interrupt: Option<Arc<AtomicBool>>) -> Result<Self> {
        let uniform_usage = Usage::UNIFORM | Usage::COPY_DST;
        Ok(Self {
            uniform_buffer: device.buffer(UNIFORMS * UNIFORM_BYTES, uniform_usage)?,
            unread: device.buffer(UNIFORM_BYTES, Usage::STORAGE)?,
            device,
            pool: Pool::default(),
            counts: Counts::default(),
            interrupt,
            commands: Vec::new(),
            uniforms: Vec::new(),
            recorded_work: 0.0,
            queued_work: 0.0,
        })
    }

    /// A buffer from the pool, with any contents.
    pub fn buffer(&mut self, bytes: usize) -> Result<Lease> {
        self.device.check_binding("the least work that this size can be cut into", bytes)?;
        if let Some(lease) = self.pool.take(&self.device, bytes) {
            return Ok(lease);
        }
        // Memory comes back only once the work that used it is done.
        self.pool.release_idle();
        self.finish()?;
        self.pool.take(&self.device, bytes).ok_or_else(|| self.device.out_of_memory())
    }

    /// Dispatches a shader that mostly moves memory.
    pub fn dispatch(&mut self, shader: Shader, groups: usize, with: &[Arguments]) -> Result<()> {
        let work = (groups * shader.threads()) as f64 * WORK_A_THREAD;
        self.dispatch_work(shader, groups, work, with)
    }

    pub fn dispatch_work(
        &mut self,
        shader: Shader,
        groups: usize,
        work: f64,
        with: &[Arguments],
    ) -> Result<()> {
        self.make_room(work, with.len())?;
        let mut entries = Vec::new();
        for Arguments { binding, words, buffers } in with {
            if !words.is_empty() {
                let offset = self.uniforms.len();
                self.uniforms.extend(bytemuck::cast_slice(words));
                self.uniforms.resize(offset + UNIFORM_BYTES, 0);
                let resource = wgpu::BindingResource::Buffer(wgpu::BufferBinding {
                    buffer: &self.uniform_buffer,
                    offset: offset as u64,
                    size: wgpu::BufferSize::new(UNIFORM_BYTES as u64),
                });
                entries.push(wgpu::BindGroupEntry { binding: *binding, resource });
            }
            for (binding, buffer) in (binding + 1..).zip(buffers) {
                let resource = buffer.unwrap_or(&self.unread).as_entire_binding();
                entries.push(wgpu::BindGroupEntry { binding, resource });
            }
        }
        let pipeline = self.device.pipeline(shader);
        let descriptor =
            wgpu::BindGroupDescriptor { label: None, layout: &pipeline.layout, entries: &entries };
        let bindings = self.device.raw.create_bind_group(&descriptor);
        let grid = self.device.limits.fold(groups);
        self.commands.push(Command::Dispatch { pipeline: pipeline.raw, bindings, grid });
        self.counts.dispatches += 1;
        Ok(())
    }

    /// Each buffer comes with an offset in bytes.
    pub fn copy(
        &mut self,
        from: (&wgpu::Buffer, usize),
        to: (&wgpu::Buffer, usize),
        bytes: usize,
    ) -> Result<()> {
        self.make_room((bytes / 16) as f64 * WORK_A_THREAD, 0)?;
        let [from, to] = [from, to].map(|(buffer, offset)| (buffer.clone(), offset as u64));
        self.commands.push(Command::Copy { from, to, bytes: bytes as u64 });
        Ok(())
    }

    fn make_room(&mut self, work: f64, uniforms: usize) -> Result<()> {
        let is_full = self.uniforms.len() / UNIFORM_BYTES + uniforms > UNIFORMS;
        if is_full || self.recorded_work + work > self.device.limits.work {
            self.submit()?;
        }
        self.recorded_work += work;
        Ok(())
    }

    pub fn submit(&mut self) -> Result<()> {
        if self.interrupt.as_ref().is_some_and(|flag| flag.load(Ordering::Relaxed)) {
            return Err(Error::Interrupted);
        }
        if self.commands.is_empty() {
            return self.device.check();
        }
        let commands = self.encode();
        if self.queued_work > QUEUED_SUBMISSIONS * self.device.limits.work {
            self.wait()?;
        }
        // The write takes its turn in the queue, so one buffer serves every submission.
        self.device.queue.write_buffer(&self.uniform_buffer, 0, &self.uniforms);
        self.device.queue.submit([commands]);
        self.queued_work += self.recorded_work;
        self.counts.submissions += 1;
        self.abandon();
        self.device.check()
    }

    /// Submits, and waits for the device.
    pub fn finish(&mut self) -> Result<()> {
        self.submit()?;
        self.wait()
    }

    pub fn wait(&mut self) -> Result<()> {
        self.queued_work = 0.0;
        self.device.wait()
    }

    /// Discards the commands that have not been submitted.
    pub fn abandon(&mut self) {
        self.commands.clear();
        self.uniforms.clear();
        self.recorded_work = 0.0;
    }

    fn encode(&self) -> wgpu::CommandBuffer {
        let mut encoder = self.device.raw.create_command_encoder(&Default::default());
        let mut pass = None;
        for command in &self.commands {
            match command {
                Command::Dispatch { pipeline, bindings, grid: [x, y, z] } => {
                    let pass = pass.get_or_insert_with(|| {
                        encoder.begin_compute_pass(&Default::default()).forget_lifetime()
                    });
                    pass.set_pipeline(pipeline);
                    pass.set_bind_group(0, bindings, &[]);
                    pass.dispatch_workgroups(*x, *y, *z);
                }
                Command::Copy { from, to, bytes } => {
                    pass = None;
                    encoder.copy_buffer_to_buffer(&from.0, from.1, &to.0, to.1, *bytes);
                }
            }
        }
        drop(pass);
        encoder.finish()
    }
}
