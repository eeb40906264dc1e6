//! Varints and bit strings for the inner loops of the block codec.
//!
//! Readers yield zeros past the end instead of failing, and the caller asks once afterwards whether
//! they overran.

/// Maps numbers near zero, of either sign, to small unsigned ones.
pub fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)) as u64
}

pub fn unzigzag(value: u64) -> i64 {
    (value >> 1) as i64 ^ -((value & 1) as i64)
}

pub fn bit_length(value: u64) -> u32 {
    u64::BITS - value.leading_zeros()
}

#[inline]
pub fn push_varint(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

/// Reads bytes and varints.
pub struct ByteReader<'a> {
    bytes: &'a [u8],
    position: usize,
}

impl<'a> ByteReader<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        ByteReader { bytes, position: 0 }
    }

    #[inline(always)]
    pub fn byte(&mut self) -> u8 {
        self.position += 1;
        self.bytes.get(self.position - 1).copied().unwrap_or(0)
    }

    #[inline(always)]
    pub fn varint(&mut self) -> u64 {
        let mut byte = self.byte();
        let mut value = u64::from(byte & 0x7f);
        let mut shift = 7;
        while byte >= 0x80 && shift < 64 {
            byte = self.byte();
            value |= u64::from(byte & 0x7f) << shift;
            shift += 7;
        }
        value
    }

    pub fn overran(&self) -> bool {
        self.position > self.bytes.len()
    }
}

/// Writes a string of bits, least significant first.
#[derive(Default)]
pub struct BitWriter {
    pending: u128,
    count: u32,
}

impl BitWriter {
    /// Writes the low `count` bits of `value`; `count` is below 64.
    #[inline]
    pub fn push(&mut self, out: &mut Vec<u8>, value: u64, count: u32) {
        self.pending |= u128::from(value & ((1 << count) - 1)) << self.count;
        self.count += count;
        if self.count >= 64 {
            out.extend_from_slice(&(self.pending as u64).to_le_bytes());
            self.pending >>= 64;
            self.count -= 64;
        }
    }

    pub fn finish(self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.pending.to_le_bytes()[..self.count.div_ceil(8) as usize]);
    }
}

/// Reads what a [`BitWriter`] wrote.
pub struct BitReader<'a> {
    bytes: &'a [u8],
    position: usize,
}

impl<'a> BitReader<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        BitReader { bytes, position: 0 }
    }

    /// Reads `count` bits; `count` is below 64.
    #[inline(always)]
    pub fn take(&mut self, count: u32) -> u64 {
        let rest = self.bytes.get(self.position / 8..).unwrap_or(&[]);
        let skip = self.position % 8;
        self.position += count as usize;
        let window = match rest.first_chunk() {
            Some(&word) if count <= 56 => u64::from_le_bytes(word) >> skip,
            _ => wide_window(rest, skip),
        };
        window & ((1 << count) - 1)
    }

    pub fn overran(&self) -> bool {
        self.position > self.bytes.len() * 8
    }
}

/// Reads 64 bits where one word of `bytes` is too short for them.
#[cold]
fn wide_window(bytes: &[u8], skip: usize) -> u64 {
    let mut word = [0; 16];
    let length = bytes.len().min(word.len());
    word[..length].copy_from_slice(&bytes[..length]);
    (u128::from_le_bytes(word) >> skip) as u64
}
