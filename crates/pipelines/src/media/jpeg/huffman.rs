//! Reads the Huffman codes of a JPEG scan.

/// Codes of up to this many bits are found by one look-up.
const FAST_BITS: u32 = 11;
const LONGEST_CODE: usize = 16;
/// How many bytes [`Bits`] may load beyond the last bit that it gives out.
pub const PADDING: usize = 16;

/// What a code stands for.
#[derive(Clone, Copy, Default)]
struct Symbol {
    /// The bits of the code and of the number after it. It is 0 where no short code fits.
    bits: u8,
    /// The bits of that number.
    size: u8,
    /// As an AC code, how many of a block's 64 coefficients it passes.
    advance: u8,
}

/// A table of codes.
pub struct Table {
    fast: Box<[Symbol; 1 << FAST_BITS]>,
    /// The longer codes in ascending order, each with the last 16 bits that start with it.
    slow: Vec<(u32, Symbol)>,
}

impl Table {
    /// Takes one table off the front of a DHT segment.
    pub fn parse(segment: &mut &[u8]) -> Option<Table> {
        let counts = segment.split_off(..LONGEST_CODE)?;
        let mut table = Table { fast: Box::new([Symbol::default(); _]), slow: Vec::new() };
        let mut start = 0;
        for (length, &count) in (1..).zip(counts) {
            for &value in segment.split_off(..usize::from(count))? {
                let advance = match (value >> 4, value & 15) {
                    (15, 0) => 16,
                    (_, 0) => 64,
                    (zeros, _) => zeros + 1,
                };
                let symbol = Symbol { bits: length + (value & 15), size: value & 15, advance };
                let end = start + (1 << (16 - length));
                if u32::from(length) <= FAST_BITS {
                    let [start, end] =
                        [start, end].map(|at: u32| (at >> (16 - FAST_BITS)) as usize);
                    table.fast.get_mut(start..end)?.fill(symbol);
                } else {
                    table.slow.push((end - 1, symbol));
                }
                start = end;
            }
        }
        Some(table)
    }

    /// The symbol whose code the top of `bits` is.
    #[inline(always)]
    fn symbol(&self, bits: u64) -> Option<Symbol> {
        match self.fast[(bits >> (64 - FAST_BITS)) as usize] {
            Symbol { bits: 0, .. } => self.long_symbol((bits >> 48) as u32),
            symbol => Some(symbol),
        }
    }

    #[cold]
    fn long_symbol(&self, bits: u32) -> Option<Symbol> {
        let index = self.slow.partition_point(|&(last, _)| last < bits);
        self.slow.get(index).map(|&(_, symbol)| symbol)
    }
}

/// The bits of a scan without its escapes. Each method gives `None` for data that is no code.
pub struct Bits<'a> {
    bytes: &'a [u8],
    /// How many bytes have gone into the buffer.
    loaded: usize,
    /// The next bits, from the top.
    buffer: u64,
    count: u32,
}

impl<'a> Bits<'a> {
    /// `bytes` must go on for [`PADDING`] after the data.
    pub fn new(bytes: &'a [u8]) -> Self {
        Bits { bytes, loaded: 0, buffer: 0, count: 0 }
    }

    /// How many bytes hold the bits that have been read.
    pub fn bytes_read(&self) -> usize {
        self.loaded - self.count as usize / 8
    }

    /// Fills the buffer to at least 56 bits, with no branch that depends on the data.
    #[inline(always)]
    fn refill(&mut self) -> Option<()> {
        let word = self.bytes.get(self.loaded..self.loaded + 8)?.first_chunk()?;
        self.buffer |= u64::from_be_bytes(*word) >> self.count;
        self.loaded += (63 - self.count as usize) / 8;
        self.count |= 56;
        Some(())
    }

    /// Takes 1 to 31 bits.
    #[inline(always)]
    fn take(&mut self, bits: u8) -> i32 {
        let taken = self.buffer >> (64 - bits);
        self.buffer <<= bits;
        self.count -= u32::from(bits);
        taken as i32
    }

    pub fn bit(&mut self) -> Option<i32> {
        self.refill()?;
        Some(self.take(1))
    }

    /// The difference between a block's DC coefficient and that of the block before.
    #[inline(always)]
    pub fn difference(&mut self, table: &Table) -> Option<i32> {
        self.refill()?;
        let Symbol { bits, size, .. } = table.symbol(self.buffer)?;
        let all = (1 << size) - 1;
        let number = self.take(bits) & all;
        // Negative numbers are those whose first bit is clear.
        Some(if number <= all / 2 { number - all } else { number })
    }

    /// Passes over a block's AC coefficients.
    #[inline(always)]
    pub fn skip_block(&mut self, table: &Table) -> Option<()> {
        let mut coefficient = 1;
        while coefficient < 64 {
            self.refill()?;
            let Symbol { bits, advance, .. } = table.symbol(self.buffer)?;
            self.take(bits);
            coefficient += advance;
        }
        Some(())
    }
}
