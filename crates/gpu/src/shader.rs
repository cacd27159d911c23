//! Puts each shader together from the files in `shaders/`.
//!
//! Sizes, norms and activations are arguments and not constants, so that a whole model needs only
//! a dozen or so shaders, whatever its shapes. Compiling them is most of a cold start.

use crate::tile::Tile;

/// The files that share bindings among shaders number them from here: the uniform, then buffers.
pub mod binding {
    pub const PARAMS: u32 = 0;
    pub const SOURCE: u32 = 10;
    pub const VIEW: u32 = 20;
    pub const SINK: u32 = 30;
    pub const PRODUCT: u32 = 40;
}

/// `half` says that the operands of products are float16.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Shader {
    Map,
    Channels,
    Modulate,
    Moments,
    GroupNorm,
    Rms,
    Transpose,
    Softmax,
    Pack { half: bool },
    Matrices { tile: Tile, half: bool },
    Patches { tile: Tile, half: bool },
    WinogradKernel { doubled: bool, half: bool },
    WinogradInput { doubled: bool, half: bool },
    WinogradOutput { doubled: bool },
}

macro_rules! files {
    ($($name:literal),+) => { concat!($(include_str!(concat!("shaders/", $name, ".wgsl"))),+) };
}

impl Shader {
    pub fn threads(self) -> usize {
        match self {
            Self::Matrices { tile, .. } | Self::Patches { tile, .. } => tile.threads(),
            Self::WinogradInput { .. } | Self::WinogradOutput { .. } => 96,
            _ => 128,
        }
    }

    /// How many workgroups it takes to give each of `items` a team of threads.
    pub fn groups_for(self, items: usize, team: usize) -> usize {
        items.div_ceil(self.threads() / team)
    }

    pub fn source(self, subgroups: bool) -> String {
        let body = match self {
            Self::Map => files!("source", "view", "sink", "map"),
            Self::Channels => files!("channels"),
            Self::Modulate => files!("modulate"),
            Self::Moments => files!("source", "moments"),
            Self::GroupNorm => files!("group_norm"),
            Self::Rms => files!("source", "rms"),
            Self::Transpose => files!("source", "transpose"),
            Self::Softmax => files!("softmax"),
            Self::Pack { .. } => files!("kernel", "pack"),
            Self::Matrices { .. } => files!("product", "matrices"),
            Self::Patches { .. } => files!("source", "view", "sink", "product", "patches"),
            Self::WinogradKernel { .. } => files!("winograd", "kernel", "winograd_kernel"),
            Self::WinogradInput { .. } => files!("winograd", "source", "view", "winograd_input"),
            Self::WinogradOutput { .. } => files!("winograd", "sink", "winograd_output"),
        };
        let (tile, doubled, half) = match self {
            Self::Matrices { tile, half } | Self::Patches { tile, half } => {
                (Some(tile), false, half)
            }
            Self::WinogradKernel { doubled, half } | Self::WinogradInput { doubled, half } => {
                (None, doubled, half)
            }
            Self::WinogradOutput { doubled } => (None, doubled, false),
            Self::Pack { half } => (None, false, half),
            _ => (None, false, false),
        };
        // Shaders write a zero as `Quad(0)`. For DirectX, empty brackets become a function, which
        // would be defined once for the alias and again for `vec4f`.
        let precision =
            if half { "enable f16; alias Quad = vec4h;" } else { "alias Quad = vec4f;" };
        let cooperates = tile.is_some_and(Tile::is_cooperative);
        let extension = if cooperates { "enable wgpu_cooperative_matrix;" } else { "" };
        let threads = self.threads();
        let constants =
            format!("const THREADS = {threads}; const HALF = {half}; const DOUBLED = {doubled};");
        let tile = tile.map(Tile::source).unwrap_or_default();
        let reduces = matches!(self, Self::GroupNorm | Self::Softmax);
        let workgroup = if cooperates || (subgroups && reduces) {
            files!("subgroups")
        } else {
            files!("workgroup")
        };
        [extension, precision, &constants, &tile, files!("common"), workgroup, body].join("\n")
    }
}

#[cfg(test)]
mod tests {
    use wgpu::naga::{
        TypeInner,
        front::wgsl,
        valid::{Capabilities, ValidationFlags, Validator},
    };

    use super::{Shader::*, *};
    use crate::tile::Cooperative;

    /// It needs no adapter, so it covers float16, subgroups and cooperative matrices everywhere.
    #[test]
    fn every_shader_is_valid_and_avoids_what_is_translated_wrongly_for_directx() {
        let tile = Tile::choices(None)[0].0;
        let mut shaders =
            vec![Map, Channels, Modulate, Moments, GroupNorm, Rms, Transpose, Softmax];
        for (half, doubled) in [(false, true), (true, false)] {
            shaders.extend([Pack { half }, Matrices { tile, half }, Patches { tile, half }]);
            shaders.extend([WinogradKernel { doubled, half }, WinogradInput { doubled, half }]);
            shaders.push(WinogradOutput { doubled });
        }
        for (dim, threads) in [(8, 256), (16, 128)] {
            let tile = Tile::choices(Some(Cooperative { dim, threads }))[0].0;
            shaders.extend([Matrices { tile, half: true }, Patches { tile, half: true }]);
        }
        let sources = shaders.into_iter().flat_map(|one| [one.source(false), one.source(true)]);
        for source in sources {
            let module = wgsl::parse_str(&source).unwrap();
            Validator::new(ValidationFlags::all(), Capabilities::all()).validate(&module).unwrap();
            assert!(!source.contains("Quad()"));
            for argument in &module.entry_points[0].function.arguments {
                assert!(!matches!(module.types[argument.ty].inner, TypeInner::Struct { .. }));
            }
        }
    }
}
