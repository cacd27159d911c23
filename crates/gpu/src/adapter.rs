//! Finds the machine's adapters, and chooses one.

use std::{fmt, sync::LazyLock};

use splashdown_kernels::{Error, Result};

use crate::tile::Cooperative;

/// This variable selects an adapter by its number or by a part of its name.
const CHOICE: &str = "SPLASHDOWN_GPU";

/// Past this share of the driver's memory budget, buffers are paged out and runs become very slow.
const MEMORY_BUDGET_PERCENT: u8 = 97;

/// A GPU as one graphics interface offers it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Adapter {
    /// The vendor's name for it.
    pub name: String,
    /// What kind of hardware it is.
    pub kind: AdapterKind,
    /// `vulkan`, `metal` or `dx12`.
    pub api: &'static str,
    /// The driver's name and version.
    pub driver: String,
    /// The most bytes that a shader can be given at once. Larger tensors are worked in pieces.
    pub binding_limit: u64,
    /// Whether it has float16 arithmetic.
    pub half_precision: bool,
    /// Whether it has subgroup operations, which reductions then use.
    pub subgroups: bool,
    /// Whether it has cooperative matrices, such as tensor cores, that float16 products can use.
    pub cooperative_matrices: bool,
    pub(crate) raw: wgpu::Adapter,
}

/// What kind of hardware an [`Adapter`] is, from the most preferred to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum AdapterKind {
    /// A card with memory of its own.
    Discrete,
    /// Part of the processor, whose memory it shares.
    Integrated,
    /// Lent by a virtual machine's host, or of a kind that the driver does not say.
    Other,
    /// A software renderer, which is far slower than the CPU back end.
    Software,
}

impl fmt::Display for AdapterKind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Self::Discrete => "discrete",
            Self::Integrated => "integrated",
            Self::Other => "other",
            Self::Software => "software",
        })
    }
}

/// The adapters that can run compute shaders, the best first. They are looked for only once.
pub fn adapters() -> &'static [Adapter] {
    static FOUND: LazyLock<Vec<Adapter>> = LazyLock::new(|| {
        let mut descriptor = wgpu::InstanceDescriptor::new_without_display_handle();
        descriptor.flags = wgpu::InstanceFlags::empty();
        descriptor.memory_budget_thresholds.for_resource_creation = Some(MEMORY_BUDGET_PERCENT);
        let instance = wgpu::Instance::new(descriptor.with_env());
        let found = pollster::block_on(instance.enumerate_adapters(wgpu::Backends::PRIMARY));
        let computes = |adapter: &wgpu::Adapter| {
            let flags = adapter.get_downlevel_capabilities().flags;
            flags.contains(wgpu::DownlevelFlags::COMPUTE_SHADERS)
        };
        let mut found: Vec<_> = found.into_iter().filter(computes).map(Adapter::describe).collect();
        found.sort_by_key(|adapter| adapter.kind);
        found
    });
    &FOUND
}

impl Adapter {
    /// The one of [`adapters`] that `SPLASHDOWN_GPU` gives the number or part of the name of, or
    /// else the first.
    pub fn preferred() -> Result<Self> {
        let all = adapters();
        if all.is_empty() {
            return Err(Error::Device(format!("no GPU adapter was found: {}", advice())));
        }
        let wanted = std::env::var(CHOICE).unwrap_or_default();
        let named = |adapter: &&Self| adapter.name.to_lowercase().contains(&wanted.to_lowercase());
        let numbered = wanted.parse().ok().filter(|_| wanted.len() < 3);
        let found = numbered.map_or_else(|| all.iter().find(named), |index: usize| all.get(index));
        found.cloned().ok_or_else(|| {
            let listed =
                all.iter().enumerate().map(|(index, one)| format!("{index}: {}", one.name));
            let listed = listed.collect::<Vec<_>>().join("; ");
            Error::Device(format!("{CHOICE} is `{wanted}`, and the adapters are {listed}"))
        })
    }

    fn describe(raw: wgpu::Adapter) -> Self {
        let (info, limits, features) = (raw.get_info(), raw.limits(), raw.features());
        Self {
            name: info.name,
            kind: match info.device_type {
                wgpu::DeviceType::DiscreteGpu => AdapterKind::Discrete,
                wgpu::DeviceType::IntegratedGpu => AdapterKind::Integrated,
                wgpu::DeviceType::Cpu => AdapterKind::Software,
                wgpu::DeviceType::VirtualGpu | wgpu::DeviceType::Other => AdapterKind::Other,
            },
            api: info.backend.to_str(),
            driver: format!("{} {}", info.driver, info.driver_info).trim().to_owned(),
            binding_limit: limits.max_storage_buffer_binding_size.min(limits.max_buffer_size),
            half_precision: features.contains(wgpu::Features::SHADER_F16),
            subgroups: features.contains(wgpu::Features::SUBGROUP),
            cooperative_matrices: Cooperative::of(&raw).is_some(),
            raw,
        }
    }
}

fn advice() -> &'static str {
    if cfg!(target_os = "macos") {
        "it takes a Mac with Metal"
    } else if cfg!(windows) {
        "install your card's driver, with DirectX 12 or Vulkan"
    } else {
        "install your card's Vulkan driver. For AMD, Intel and a slow software adapter that is the \
         package mesa-vulkan-drivers; a container on NVIDIA also needs libvulkan1 and \
         NVIDIA_DRIVER_CAPABILITIES=all"
    }
}
