//! Decodes a JPEG at an eighth of its size, which the `image` crate cannot do.
//!
//! The first coefficient of each block of 8x8 pixels is their mean. So the other coefficients are only
//! skipped, and nothing is transformed. Any file that is unusual or damaged is left to the full decoder.

mod huffman;

use image::{DynamicImage, GrayImage, RgbImage, metadata::Orientation};

use huffman::{Bits, PADDING, Table};

/// The side of a block.
const BLOCK: usize = 8;
/// Colours may be stored at half the size, so only from this ratio on is no detail lost.
const LEAST_SHRINKING: usize = 2 * BLOCK;

/// The picture with a pixel for each whole block, turned as its EXIF data says. It is `None` unless
/// `bytes` is an ordinary JPEG that is at least 16 times as high and as wide as `size`.
pub fn eighth(bytes: &[u8], size: [usize; 2]) -> Option<DynamicImage> {
    let mut rest = bytes.strip_prefix(&[0xFF, 0xD8])?;
    let mut jpeg = Jpeg::default();
    loop {
        let &[0xFF, marker] = rest.split_off(..2)? else { return None };
        if marker == 0xD9 {
            return jpeg.picture();
        }
        let length = number(&mut rest)?.checked_sub(2)?;
        let mut segment = rest.split_off(..length)?;
        match marker {
            0xC0..=0xC2 => jpeg.read_frame(segment, marker == 0xC2, bytes.len())?,
            0xC4 => jpeg.read_codes(segment)?,
            0xDB => jpeg.read_steps(segment)?,
            0xDD => jpeg.restart_interval = number(&mut segment)?,
            0xDA if jpeg.covers(size.map(|side| side * LEAST_SHRINKING)) => {
                jpeg.read_scan(segment, &mut rest)?;
            }
            0xE1 if let Some(exif) = segment.strip_prefix(b"Exif\0\0") => {
                jpeg.orientation = Orientation::from_exif_chunk(exif);
            }
            // Adobe's segment may say that the components are not YCbCr.
            0xEE if segment.starts_with(b"Adobe") && segment.get(11) != Some(&1) => return None,
            0xE0..=0xEF | 0xFE => {}
            _ => return None,
        }
    }
}

/// Takes a number of two bytes.
fn number(bytes: &mut &[u8]) -> Option<usize> {
    Some(u16::from_be_bytes(*bytes.split_off(..2)?.first_chunk()?).into())
}

fn nibbles(byte: u8) -> [usize; 2] {
    [byte >> 4, byte & 15].map(usize::from)
}

/// What the segments so far have said. Pairs of lengths are across and down.
#[derive(Default)]
struct Jpeg {
    size: [usize; 2],
    is_progressive: bool,
    components: Vec<Component>,
    /// The most blocks that a component has in one unit, which is what a scan repeats.
    most_blocks: [usize; 2],
    /// The codes for DC coefficients, and those for AC coefficients.
    codes: [[Option<Table>; 4]; 2],
    /// The quantisation step of the DC coefficient in each table.
    steps: [Option<f32>; 4],
    /// How many units there are between restart markers; 0 without any.
    restart_interval: usize,
    orientation: Option<Orientation>,
}

struct Component {
    id: u8,
    /// Its blocks in one unit.
    blocks: [usize; 2],
    step_table: usize,
    /// The quantisation step, once a scan has given its coefficients.
    step: Option<f32>,
    /// The DC coefficient of each block, in rows of `stride`.
    means: Vec<i16>,
    stride: usize,
}

impl Jpeg {
    fn read_frame(&mut self, mut segment: &[u8], is_progressive: bool, bytes: usize) -> Option<()> {
        segment = segment.strip_prefix(&[8])?;
        let height = number(&mut segment)?;
        self.size = [number(&mut segment)?, height];
        self.is_progressive = is_progressive;
        let (&count, described) = segment.split_first()?;
        let described = described.as_chunks::<3>().0.get(..count.into())?;
        let is_known = matches!(described, [_] | [[0 | 1, ..], _, _]);
        // Each block takes at least a bit, so a false size cannot claim much memory.
        if !is_known || !self.components.is_empty() || self.size[0] * height / 64 > 8 * bytes {
            return None;
        }
        let blocks = |it: &[u8; 3]| if count == 1 { [1, 1] } else { nibbles(it[1]) };
        if described.iter().flat_map(blocks).any(|count| !(1..=2).contains(&count)) {
            return None;
        }
        self.most_blocks = blocks(&described[0]);
        for described in described {
            let blocks = blocks(described);
            if blocks[0] > self.most_blocks[0] || blocks[1] > self.most_blocks[1] {
                return None;
            }
            let [across, down] = [0, 1].map(|axis| self.units()[axis] * blocks[axis]);
            self.components.push(Component {
                id: described[0],
                blocks,
                step_table: described[2].into(),
                step: None,
                means: vec![0; across * down],
                stride: across,
            });
        }
        Some(())
    }

    fn read_codes(&mut self, mut segment: &[u8]) -> Option<()> {
        while let Some(&first) = segment.split_off_first() {
            let [class, index] = nibbles(first);
            *self.codes.get_mut(class)?.get_mut(index)? = Some(Table::parse(&mut segment)?);
        }
        Some(())
    }

    fn read_steps(&mut self, mut segment: &[u8]) -> Option<()> {
        while let Some(&first) = segment.split_off_first() {
            let [is_wide, index] = nibbles(first);
            let mut table = segment.split_off(..if is_wide == 0 { 64 } else { 128 })?;
            let step = if is_wide == 0 { table[0].into() } else { number(&mut table)? };
            *self.steps.get_mut(index)? = Some(step as f32);
        }
        Some(())
    }

    /// Whether the picture, once it is turned, has at least this height and width.
    fn covers(&self, [height, width]: [usize; 2]) -> bool {
        use Orientation::{Rotate90, Rotate90FlipH, Rotate270, Rotate270FlipH};
        let [across, down] = match self.orientation {
            Some(Rotate90 | Rotate270 | Rotate90FlipH | Rotate270FlipH) => [height, width],
            _ => [width, height],
        };
        self.size[0] >= across.max(BLOCK) && self.size[1] >= down.max(BLOCK)
    }

    fn units(&self) -> [usize; 2] {
        [0, 1].map(|axis| self.size[axis].div_ceil(BLOCK * self.most_blocks[axis]))
    }

    /// Reads the scan that has this `header`, and takes its data off the front of `rest`.
    fn read_scan(&mut self, header: &[u8], rest: &mut &[u8]) -> Option<()> {
        let &[_, ref chosen @ .., first_coefficient, _, precision] = header else { return None };
        let (data, starts) = unescaped(rest)?;
        if first_coefficient > 0 {
            return self.is_progressive.then_some(());
        }
        let [earlier_shift, shift] = nibbles(precision);
        let mut units = self.units();
        let mut members = Vec::new();
        for &[id, tables] in chosen.as_chunks().0 {
            let index = self.components.iter().position(|it| it.id == id)?;
            let component = &mut self.components[index];
            component.step = Some((*self.steps.get(component.step_table)?)?);
            let mut blocks = component.blocks;
            // The units of a scan of one component are its single blocks.
            if chosen.len() == 2 {
                let count = |axis: usize| {
                    (self.size[axis] * blocks[axis]).div_ceil(BLOCK * self.most_blocks[axis])
                };
                units = [count(0), count(1)];
                blocks = [1, 1];
            }
            let [dc, ac] =
                [0, 1].map(|class| self.codes[class].get(nibbles(tables)[class])?.as_ref());
            members.push((index, blocks, dc, ac));
        }

        let total = units[0] * units[1];
        let interval = if self.restart_interval == 0 { total } else { self.restart_interval };
        for (first, edges) in (0..total).step_by(interval).zip(0..) {
            let &[start, end] = starts.get(edges..)?.first_chunk()?;
            let (mut bits, mut previous) = (Bits::new(&data[start..]), [0i32; 3]);
            for unit in first..total.min(first + interval) {
                let [x, y] = [unit % units[0], unit / units[0]];
                for &(index, [across, down], dc, ac) in &members {
                    let Component { means, stride, .. } = &mut self.components[index];
                    for row in y * down..(y + 1) * down {
                        for mean in &mut means[row * *stride + x * across..][..across] {
                            if earlier_shift > 0 {
                                *mean |= (bits.bit()? << shift) as i16;
                                continue;
                            }
                            previous[index] = previous[index].wrapping_add(bits.difference(dc?)?);
                            *mean = (previous[index] << shift) as i16;
                            if !self.is_progressive {
                                bits.skip_block(ac?)?;
                            }
                        }
                    }
                }
            }
            if bits.bytes_read() != end - start {
                return None;
            }
        }
        Some(())
    }

    fn picture(&self) -> Option<DynamicImage> {
        let steps: Vec<f32> = self.components.iter().map(|it| it.step).collect::<Option<_>>()?;
        let level = |index: usize, x: u32, y: u32| {
            let Component { blocks, means, stride, .. } = &self.components[index];
            let [x, y] = [(x, 0), (y, 1)]
                .map(|(at, axis)| at as usize >> (self.most_blocks[axis] - blocks[axis]));
            f32::from(means[y * stride + x]) * steps[index] / BLOCK as f32
        };
        // The cast saturates, which clamps the level to [0, 255].
        let byte = |level: f32| (level + 128.5) as u8;
        let [width, height] = self.size.map(|side| (side / BLOCK) as u32);
        let mut picture: DynamicImage = match steps.len() {
            1 => GrayImage::from_fn(width, height, |x, y| [byte(level(0, x, y))].into()).into(),
            3 => RgbImage::from_fn(width, height, |x, y| {
                // These are the weights of JFIF.
                let [luma, blue, red] = [0, 1, 2].map(|index| level(index, x, y));
                let green = luma - 0.344136 * blue - 0.714136 * red;
                [luma + 1.402 * red, green, luma + 1.772 * blue].map(byte).into()
            })
            .into(),
            _ => return None,
        };
        picture.apply_orientation(self.orientation.unwrap_or(Orientation::NoTransforms));
        Some(picture)
    }
}

/// Takes a scan's data off the front of `rest`, up to the next segment. Returns it padded and without
/// escapes, with the offsets at which it starts, restarts and ends.
fn unescaped(rest: &mut &[u8]) -> Option<(Vec<u8>, Vec<usize>)> {
    let (mut data, mut starts) = (Vec::new(), vec![0]);
    loop {
        let plain = rest.iter().position(|&byte| byte == 0xFF)?;
        data.extend_from_slice(rest.split_off(..plain)?);
        match rest.get(1)? {
            0x00 => data.push(0xFF),
            0xD0..=0xD7 => starts.push(data.len()),
            _ => break,
        }
        *rest = &rest[2..];
    }
    starts.push(data.len());
    data.extend([0; PADDING]);
    Some((data, starts))
}

#[cfg(test)]
mod tests;
