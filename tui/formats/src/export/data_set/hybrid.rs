//! Parquet's hybrid of run lengths and packed bits, in which a page has its null marks and its
//! positions in a dictionary.

/// Values are packed, or given as one run, this many at a time. It is a multiple of 8.
pub const STRETCH: usize = 256;

/// The number of bits for values up to `max`. It is a power of two, so that values keep their
/// places in the bytes, and the compression finds what repeats.
pub fn width_for(max: u32) -> u32 {
    (u32::BITS - max.leading_zeros()).next_power_of_two()
}

/// Appends `count` times the same value.
pub fn append_run(out: &mut Vec<u8>, value: u32, count: usize, width: u32) {
    append_varint(out, (count as u64) << 1);
    out.extend(&value.to_le_bytes()[..width.div_ceil(8) as usize]);
}

/// Appends `values`, which are whole stretches or else the last of their page. `width` is one that
/// [`width_for`] gives.
pub fn append(out: &mut Vec<u8>, values: &[u32], width: u32) {
    for stretch in values.chunks(STRETCH) {
        // Without an early end, the compiler compares many values at once.
        let differences = stretch.iter().map(|value| value ^ stretch[0]);
        if differences.fold(0, |all, bits| all | bits) == 0 {
            append_run(out, stretch[0], stretch.len(), width);
        } else {
            append_packed(out, stretch, width);
        }
    }
}

fn append_packed(out: &mut Vec<u8>, values: &[u32], width: u32) {
    let groups = values.len().div_ceil(8);
    append_varint(out, (groups as u64) << 1 | 1);
    let end = out.len() + groups * width as usize;
    if width == u8::BITS {
        out.extend(values.iter().map(|&value| value as u8));
    } else {
        for word_values in values.chunks((u64::BITS / width) as usize) {
            let highest_first = word_values.iter().rev();
            let word = highest_first.fold(0, |word, &value| word << width | u64::from(value));
            out.extend(word.to_le_bytes());
        }
    }
    // The last group is filled up with zeros, and the last word may reach beyond it.
    out.resize(end, 0);
}

pub fn append_varint(out: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

/// Which rows of a page have a value. Like rows follow each other, so this is only runs.
#[derive(Default)]
pub struct Presence {
    runs: Vec<u8>,
    /// The last run, which is not in `runs` yet.
    is_present: bool,
    length: usize,
}

impl Presence {
    #[inline(always)]
    pub fn add(&mut self, is_present: bool, rows: usize) {
        if is_present != self.is_present {
            self.end_run();
            self.is_present = is_present;
        }
        self.length += rows;
    }

    #[inline(never)]
    fn end_run(&mut self) {
        if self.length > 0 {
            append_run(&mut self.runs, self.is_present.into(), self.length, 1);
        }
        self.length = 0;
    }

    /// Gives the bytes that a data page begins with.
    pub fn finish(mut self) -> Vec<u8> {
        self.end_run();
        let length = (self.runs.len() as u32).to_le_bytes();
        [&length[..], &self.runs].concat()
    }
}
