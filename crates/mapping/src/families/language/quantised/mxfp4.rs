//! Experts in MXFP4, as gpt-oss is published: groups of 32 four-bit floats that share a power of two.

use std::sync::LazyLock;

use splashdown_array::{
    ArraySource, Block, DType, LazyArray, ReadPlan, Region, SharedSink, sink_fn,
};
use splashdown_base::{Error, Result};

use crate::rules::state::State;
use crate::rules::while_read::WhileRead;

/// The endings of the packed values' name, and of their scales'.
const BLOCKS: &str = "_blocks";
const SCALES: &str = "_scales";
/// The bytes of one group. The low half of each holds the earlier value.
const GROUP_BYTES: usize = 16;

/// For each scale, the `bfloat16` of each four-bit code.
static VALUES: LazyLock<[[[u8; 2]; 16]; 256]> = LazyLock::new(|| {
    const MAGNITUDES: [f64; 8] = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0];
    std::array::from_fn(|scale| {
        std::array::from_fn(|code| {
            let magnitude = MAGNITUDES[code % 8] * 2f64.powi(scale as i32 - 127);
            let value = if code < 8 { magnitude } else { -magnitude } as f32;
            // Each value has two significant bits, so the upper half of its float32 holds it all.
            ((value.to_bits() >> 16) as u16).to_le_bytes()
        })
    })
});

/// Replaces each pair of blocks and scales by the weight `[experts, in, out]` that it stands for.
pub(super) fn dequantise(state: &mut State) -> Result<()> {
    for mut packed in state.take(|name| name.ends_with(BLOCKS)) {
        let name = packed.leaf.name().to_owned();
        let weight = &name[..name.len() - BLOCKS.len()];
        let scales = state.take(|other| other.strip_suffix(SCALES) == Some(weight)).pop();
        let scales =
            scales.ok_or_else(|| Error::invalid("its scales are missing").in_leaf(&name))?;
        let array =
            unpacked(packed.leaf.array()?, scales.leaf.array()?).map_err(|e| e.in_leaf(&name))?;
        packed.history.sources.extend(scales.history.sources);
        state.leaves.push(packed.viewed(array, "unpacked from MXFP4".into())?.renamed(weight));
    }
    Ok(())
}

fn unpacked(blocks: &LazyArray, scales: &LazyArray) -> Result<LazyArray> {
    let are_bytes = [blocks.dtype, scales.dtype] == [DType::U8; 2];
    let (&[experts @ (1..), rows, groups, GROUP_BYTES], true) =
        (&*blocks.shape, are_bytes && blocks.shape.get(..3) == Some(&scales.shape))
    else {
        let [blocks, scales] = [blocks, scales].map(|it| format!("{} {:?}", it.dtype, it.shape));
        return Err(Error::invalid(format!("{blocks} with scales of {scales} is not MXFP4")));
    };
    // Each expert is a view of its own, so that only its scales are in memory while it is read.
    let expert = |index: usize| {
        let of_expert = |array: &LazyArray, columns: usize| {
            let mut region = array.region();
            region.start[0] = index;
            region.shape[0] = 1;
            array.slice(&region)?.reshape(&[rows, columns])
        };
        let bytes = of_expert(blocks, groups * GROUP_BYTES)?;
        let columns = 2 * groups * GROUP_BYTES;
        let loaded = WhileRead::new(bytes.region().len());
        let view = Unpacked { bytes, scales: of_expert(scales, groups)?, loaded };
        LazyArray::new(DType::BF16, &[rows, columns], view)?
            .transpose(&[1, 0])?
            .reshape(&[1, columns, rows])
    };
    LazyArray::concat((0..experts).map(expert).collect::<Result<_>>()?, 0)
}

/// A matrix with two columns for each of `bytes`.
struct Unpacked {
    bytes: LazyArray,
    scales: LazyArray,
    loaded: WhileRead<Vec<f32>>,
}

impl ArraySource for Unpacked {
    fn plan<'a>(
        &'a self,
        region: &Region,
        sink: SharedSink<'a>,
        plan: &mut ReadPlan<'a>,
    ) -> Result<()> {
        let wanted = region.start[1]..region.start[1] + region.shape[1];
        let mut below = region.clone();
        below.start[1] = wanted.start / 2;
        below.shape[1] = wanted.end.div_ceil(2) - below.start[1];
        let unpack = sink_fn(move |Block { region, bytes, .. }| {
            let (first, width) = (region.start[1], region.shape[1]);
            let columns = wanted.start.max(2 * first)..wanted.end.min(2 * (first + width));
            let mut out = Vec::with_capacity(region.shape[0] * columns.len());
            let decode = |scales: &Vec<f32>| {
                let values = &*VALUES;
                for (row, bytes) in (region.start[0]..).zip(bytes.chunks(width)) {
                    let scales = &scales[row * self.scales.shape[1]..];
                    out.extend(columns.clone().map(|column| {
                        let code = bytes[column / 2 - first] >> (column % 2 * 4) & 15;
                        values[scales[column / 2 / GROUP_BYTES] as usize][usize::from(code)]
                    }));
                }
            };
            self.loaded.with(region.len(), || self.scales.read_f32(), decode)?;
            let start = vec![region.start[0], columns.start];
            let shape = vec![region.shape[0], columns.len()];
            sink.put(Block::new(&Region { start, shape }, out.as_flattened()))
        });
        self.bytes.source.plan(&below, unpack, plan)
    }
}
