//! An open device: its buffers, its compiled shaders, and whether it has failed.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, Weak},
};

use splashdown_kernels::{Error, Result};

use crate::{Adapter, Limits, limits::COOPERATIVE, lock, shader::Shader, tile::Cooperative};

pub struct Device {
    pub raw: wgpu::Device,
    pub queue: wgpu::Queue,
    pub name: String,
    pub limits: Limits,
    pub half_precision: bool,
    pub cooperative: Option<Cooperative>,
    adapter: wgpu::Adapter,
    pipelines: Mutex<HashMap<Shader, Pipeline>>,
    /// How much has been written since [`Device::write`] last waited for the device.
    staged_bytes: Mutex<usize>,
    /// wgpu reports errors to a callback and carries on, so they are kept here to be checked.
    failure: Arc<Mutex<Option<Failure>>>,
}

#[derive(Clone)]
pub struct Pipeline {
    pub raw: wgpu::ComputePipeline,
    pub layout: wgpu::BindGroupLayout,
}

enum Failure {
    Lost(String),
    OutOfMemory,
    Refusal(String),
}

impl Device {
    /// Reuses an open device with these settings if it has not failed, or else opens a new one.
    pub fn shared(adapter: &Adapter, half_precision: bool, limits: Limits) -> Result<Arc<Self>> {
        static OPEN: Mutex<Vec<Weak<Device>>> = Mutex::new(Vec::new());
        let (mut open, limits) = (lock(&OPEN), limits.within(adapter));
        open.retain(|device| device.upgrade().is_some_and(|device| device.check().is_ok()));
        let suits = |device: &Arc<Self>| {
            (&device.adapter, device.half_precision, device.limits)
                == (&adapter.raw, half_precision, limits)
        };
        if let Some(device) = open.iter().filter_map(Weak::upgrade).find(suits) {
            return Ok(device);
        }
        let device = Arc::new(Self::open(adapter, half_precision, limits)?);
        open.push(Arc::downgrade(&device));
        Ok(device)
    }

    fn open(adapter: &Adapter, half_precision: bool, limits: Limits) -> Result<Self> {
        let name = adapter.name.clone();
        if half_precision && !adapter.half_precision {
            return Err(Error::Device(format!("{name} has no float16 arithmetic")));
        }
        let mut features = wgpu::Features::empty();
        features.set(wgpu::Features::SHADER_F16, half_precision);
        features.set(wgpu::Features::SUBGROUP, limits.subgroups);
        let (mut cooperative, mut experimental_features) = Default::default();
        if half_precision && limits.cooperative {
            let lack = format!("{COOPERATIVE} is set, and {name} has no cooperative matrices");
            cooperative = Some(Cooperative::of(&adapter.raw).ok_or(Error::Device(lack))?);
            features |= Cooperative::FEATURES;
            // SAFETY: wgpu asks for this because it may let a misuse of the feature through. The
            // shape is one that the adapter offers, and `cooperative.wgsl` loads and stores only
            // within workgroup arrays whose sizes come from the same constants.
            experimental_features = unsafe { wgpu::ExperimentalFeatures::enabled() };
        }
        // Beyond these, the shaders ask only for what WebGPU promises of every adapter.
        let required_limits = wgpu::Limits {
            max_buffer_size: limits.binding.max(1 << 20) as u64,
            max_storage_buffer_binding_size: limits.binding as u64,
            max_compute_workgroups_per_dimension: limits.workgroups,
            max_storage_buffers_per_shader_stage: 8,
            max_compute_workgroup_storage_size: 16 << 10,
            ..wgpu::Limits::downlevel_defaults()
        };
        let descriptor = wgpu::DeviceDescriptor {
            required_features: features,
            required_limits,
            experimental_features,
            ..Default::default()
        };
        let (raw, queue) = pollster::block_on(adapter.raw.request_device(&descriptor))
            .map_err(|why| Error::Device(format!("cannot open {name}: {why}")))?;

        let failure = Arc::<Mutex<Option<Failure>>>::default();
        let (on_error, on_loss) = (failure.clone(), failure.clone());
        raw.on_uncaptured_error(Arc::new(move |error| {
            lock(&on_error).get_or_insert(match error {
                wgpu::Error::OutOfMemory { .. } => Failure::OutOfMemory,
                other => Failure::Refusal(other.to_string()),
            });
        }));
        raw.set_device_lost_callback(move |_, why| *lock(&on_loss) = Some(Failure::Lost(why)));
        let (adapter, pipelines) = (adapter.raw.clone(), Mutex::default());
        Ok(Self {
            raw,
            queue,
            name,
            limits,
            half_precision,
            cooperative,
            adapter,
            pipelines,
            staged_bytes: Mutex::default(),
            failure,
        })
    }

    /// Fails if anything has gone wrong on the device so far. It never recovers.
    pub fn check(&self) -> Result<()> {
        let name = &self.name;
        Err(match &*lock(&self.failure) {
            None => return Ok(()),
            Some(Failure::OutOfMemory) => self.out_of_memory(),
            Some(Failure::Refusal(why)) => Error::Device(format!("{name} refused the work: {why}")),
            Some(Failure::Lost(why)) => {
                let why = if why.is_empty() { "its driver does not say why" } else { why };
                Error::Device(format!("the connection to {name} was lost: {why}"))
            }
        })
    }

    pub fn out_of_memory(&self) -> Error {
        Error::Device(format!(
            "{} ran out of memory: try a smaller size, or the CPU, which works in bands",
            self.name
        ))
    }

    /// Waits for all the work that has been submitted.
    pub fn wait(&self) -> Result<()> {
        // wgpu's own `poll` panics if the device is lost, where that of its core returns.
        let core = self.raw.as_core().expect("every native device has a core");
        if let Err(why) = core.poll(wgpu::wgt::PollType::wait_indefinitely()) {
            lock(&self.failure).get_or_insert(Failure::Lost(why.to_string()));
        }
        self.check()
    }

    /// A buffer of zeros, or none if memory has run out.
    pub fn try_buffer(&self, bytes: usize, usage: wgpu::BufferUsages) -> Option<wgpu::Buffer> {
        let scope = self.raw.push_error_scope(wgpu::ErrorFilter::OutOfMemory);
        let size = bytes as u64;
        let descriptor =
            wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false };
        let buffer = self.raw.create_buffer(&descriptor);
        pollster::block_on(scope.pop()).is_none().then_some(buffer)
    }

    pub fn buffer(&self, bytes: usize, usage: wgpu::BufferUsages) -> Result<wgpu::Buffer> {
        let buffer = self.try_buffer(bytes, usage);
        self.check()?;
        buffer.ok_or_else(|| self.out_of_memory())
    }

    /// Writes `bytes` to the start of `buffer`. They wait in staging memory until the queue is
    /// submitted, so that is done whenever much is waiting.
    pub fn write(&self, buffer: &wgpu::Buffer, bytes: &[u8]) -> Result<()> {
        let most = self.limits.staging;
        for (offset, piece) in (0..).step_by(most).zip(bytes.chunks(most)) {
            let mut staged = lock(&self.staged_bytes);
            if *staged + piece.len() > most {
                self.check()?;
                self.queue.submit([]);
                self.wait()?;
                *staged = 0;
            }
            *staged += piece.len();
            self.queue.write_buffer(buffer, offset, piece);
        }
        Ok(())
    }

    /// Fails unless a shader can be given this many bytes at once.
    pub fn check_binding(&self, what: &str, bytes: usize) -> Result<()> {
        let (name, limit) = (&self.name, self.limits.binding);
        if bytes > limit {
            return Err(Error::Device(format!(
                "{what} takes {bytes} bytes in one piece, and {name} binds at most {limit}"
            )));
        }
        Ok(())
    }

    /// Compiles the shader when it is first asked for.
    pub fn pipeline(&self, shader: Shader) -> Pipeline {
        lock(&self.pipelines).entry(shader).or_insert_with(|| self.compile(shader)).clone()
    }

    fn compile(&self, shader: Shader) -> Pipeline {
        let label = format!("{shader:?}");
        let source = wgpu::ShaderSource::Wgsl(shader.source(self.limits.subgroups).into());
        // A counter in every loop would keep drivers from unrolling them, and so from holding the
        // tiles in registers.
        let checks = wgpu::ShaderRuntimeChecks {
            force_loop_bounding: false,
            ..wgpu::ShaderRuntimeChecks::checked()
        };
        let descriptor = wgpu::ShaderModuleDescriptor { label: Some(&label), source };
        // SAFETY: the one check given up guards against endless loops. Each loop in our shaders
        // counts toward a fixed bound in steps of a constant.
        let module = unsafe { self.raw.create_shader_module_trusted(descriptor, checks) };
        let raw = self.raw.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label: Some(&label),
            layout: None,
            module: &module,
            entry_point: None,
            // The shaders write workgroup memory before they read it.
            compilation_options: wgpu::PipelineCompilationOptions {
                zero_initialize_workgroup_memory: false,
                ..Default::default()
            },
            cache: None,
        });
        Pipeline { layout: raw.get_bind_group_layout(0), raw }
    }
}
