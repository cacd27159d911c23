//! The part of a matrix product that one workgroup sums, and how it sums it.

use wgpu::{CooperativeScalarType as Scalar, Features};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Tile {
    /// See `registers.wgsl`.
    Registers { down: usize, across: usize, rows_each: usize, quads_each: usize },
    /// See `cooperative.wgsl`.
    Cooperative { kind: Cooperative, across: usize },
}

/// The cooperative matrices that an adapter has, and the workgroup that holds four subgroups.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Cooperative {
    pub dim: usize,
    pub threads: usize,
}

/// Cooperative matrices down one subgroup's share of a tile.
const MATRICES_DOWN: usize = 4;

impl Tile {
    /// Each tile, with a guess at the share of the peak rate that it reaches: the more sums a thread
    /// holds, the fewer reads of workgroup memory each multiplication takes.
    pub fn choices(cooperative: Option<Cooperative>) -> Vec<(Self, f64)> {
        if let Some(kind) = cooperative {
            let tile = |across| Self::Cooperative { kind, across };
            return vec![(tile(4), 1.0), (tile(2), 0.8), (tile(1), 0.5)];
        }
        let tile = |down, across, rows_each, quads_each| Self::Registers {
            down,
            across,
            rows_each,
            quads_each,
        };
        vec![
            // 128 rows by 128, 64 and 32 channels.
            (tile(16, 16, 8, 2), 1.0),
            (tile(16, 8, 8, 2), 0.9),
            (tile(16, 8, 8, 1), 0.7),
            // 32 and 8 rows by 128 channels, for small pictures and dense layers.
            (tile(4, 16, 8, 2), 0.75),
            (tile(1, 32, 8, 1), 0.3),
            // 32 by 32, to spread a small product over the whole device.
            (tile(8, 8, 4, 1), 0.4),
            // 64 by 4, for the last layer's three colours.
            (tile(64, 1, 1, 1), 0.15),
        ]
    }

    pub fn is_cooperative(self) -> bool {
        matches!(self, Self::Cooperative { .. })
    }

    pub fn threads(self) -> usize {
        match self {
            Self::Registers { down, across, .. } => down * across,
            Self::Cooperative { kind, .. } => kind.threads,
        }
    }

    pub fn rows(self) -> usize {
        match self {
            Self::Registers { down, rows_each, .. } => down * rows_each,
            Self::Cooperative { kind, .. } => 2 * MATRICES_DOWN * kind.dim,
        }
    }

    pub fn quads(self) -> usize {
        match self {
            Self::Registers { across, quads_each, .. } => across * quads_each,
            Self::Cooperative { kind, across } => 2 * across * kind.dim / 4,
        }
    }

    /// The WGSL that multiplies tiles like this, with their sizes.
    pub fn source(self) -> String {
        let (rows, quads) = (self.rows(), self.quads());
        let multiplier = match self {
            Self::Registers { down, across, rows_each, quads_each } => format!(
                "const DOWN = {down}; const ACROSS = {across}; \
                 const ROWS_EACH = {rows_each}; const QUADS_EACH = {quads_each};\n{}",
                include_str!("shaders/registers.wgsl")
            ),
            Self::Cooperative { kind: Cooperative { dim, .. }, across } => format!(
                "const DOWN = {MATRICES_DOWN}; const ACROSS = {across}; const SIDE = {dim}; \
                 alias Left = coop_mat{dim}x{dim}<f16, A>; \
                 alias Right = coop_mat{dim}x{dim}<f16, B>; \
                 alias Sum = coop_mat{dim}x{dim}<f32, C>;\n{}",
                include_str!("shaders/cooperative.wgsl")
            ),
        };
        format!("const ROWS = {rows}; const QUADS = {quads}; {multiplier}")
    }
}

impl Cooperative {
    pub const FEATURES: Features = Features::EXPERIMENTAL_COOPERATIVE_MATRIX
        .union(Features::SHADER_F16)
        .union(Features::SUBGROUP);

    /// The largest square matrices that multiply float16 and add in float32.
    pub fn of(adapter: &wgpu::Adapter) -> Option<Self> {
        let offered = adapter.cooperative_matrix_properties();
        let has = |dim| {
            offered.iter().any(|one| {
                [one.m_size, one.n_size, one.k_size] == [dim; 3]
                    && (one.ab_type, one.cr_type) == (Scalar::F16, Scalar::F32)
                    && !one.saturating_accumulation
            })
        };
        let dim = [16, 8].into_iter().find(|&dim| has(dim))? as usize;
        let least_threads = 4 * adapter.get_info().subgroup_max_size as usize;
        let threads = [128, 256].into_iter().find(|&threads| threads >= least_threads)?;
        adapter.features().contains(Self::FEATURES).then_some(Self { dim, threads })
    }
}
