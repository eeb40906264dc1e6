//! Parquet's hybrid of run lengths and packed bits, in which a page has its null marks and its
//! positions in a dictionary.

/// Values are packed, or given as one run, this many at a time. It is a multiple of 8.
const STRETCH: usize = 256;

/// The number of bits for values up to `max`. It is a power of two, so that values keep their
/// places in the bytes, and the compression finds what repeats.
pub fn width_for(max: u32) -> u32 {
    (u32::BITS - max.leading_zeros()).next_power_of_two()
}

/// Appends `count` times the same value.
pub fn append_run(out: &mut Vec<u8>, value: u32, count: usize, width: u32) {
    append_varint(out, count << 1);
    out.extend(&value.to_le_bytes()[..width.div_ceil(8) as usize]);
}

/// Appends `values`, which are the last of their page. `width` is one that [`width_for`] gives.
pub fn append(out: &mut Vec<u8>, values: &[u32], width: u32) {
    for stretch in values.chunks(STRETCH) {
        if stretch.iter().all(|&value| value == stretch[0]) {
            append_run(out, stretch[0], stretch.len(), width);
        } else {
            append_packed(out, stretch, width);
        }
    }
}

fn append_packed(out: &mut Vec<u8>, values: &[u32], width: u32) {
    let groups = values.len().div_ceil(8);
    append_varint(out, groups << 1 | 1);
    let end = out.len() + groups * width as usize;
    for word_values in values.chunks((u64::BITS / width) as usize) {
        let highest_first = word_values.iter().rev();
        let word = highest_first.fold(0, |word, &value| word << width | u64::from(value));
        out.extend(word.to_le_bytes());
    }
    // The last group is filled up with zeros, and the last word may reach beyond it.
    out.resize(end, 0);
}

fn append_varint(out: &mut Vec<u8>, mut number: usize) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}
