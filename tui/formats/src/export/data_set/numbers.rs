//! A column of whole numbers that differ from row to row, in Parquet's `DELTA_BINARY_PACKED`.
//!
//! The `parquet` crate would take a whole row group's numbers at once. Here they are packed as they
//! come, so that they never leave the processor's cache unpacked.

use parquet::basic::Encoding;
use parquet::file::statistics::Statistics;

use super::chunk::Pages;
use super::hybrid::{Presence, append_varint};

/// The differences in a block share their least, and those in a miniblock their width.
const BLOCK_VALUES: usize = MINIBLOCKS * MINIBLOCK_VALUES;
const MINIBLOCKS: usize = 4;
const MINIBLOCK_VALUES: usize = 64;

pub struct NumberColumn {
    presence: Presence,
    /// The last value of the blocks so far, or the first of all, and then those that follow it.
    pending: [i64; BLOCK_VALUES + 1],
    pending_count: usize,
    blocks: Vec<u8>,
    /// How many differences the blocks have.
    packed_count: usize,
    /// The first value and the extremes, once there is a block.
    first: i64,
    min: i64,
    max: i64,
}

impl Default for NumberColumn {
    fn default() -> Self {
        NumberColumn {
            presence: Presence::default(),
            pending: [0; BLOCK_VALUES + 1],
            pending_count: 0,
            blocks: Vec::new(),
            packed_count: 0,
            first: 0,
            min: i64::MAX,
            max: i64::MIN,
        }
    }
}

impl NumberColumn {
    #[inline(always)]
    pub fn push(&mut self, number: Option<i64>) {
        self.presence.add(number.is_some(), 1);
        if let Some(number) = number {
            self.pending[self.pending_count] = number;
            self.pending_count += 1;
            if self.pending_count == self.pending.len() {
                self.pack_pending();
            }
        }
    }

    /// Makes a block of the pending values, of which there is at least one.
    #[inline(never)]
    fn pack_pending(&mut self) {
        let values = &self.pending[..self.pending_count];
        if self.packed_count == 0 {
            self.first = values[0];
        }
        let count = values.len() - 1;
        let mut differences = [0; BLOCK_VALUES];
        let mut least = i64::MAX;
        let mut min = values[0];
        let mut max = values[0];
        for (difference, pair) in differences.iter_mut().zip(values.windows(2)) {
            *difference = pair[1].wrapping_sub(pair[0]);
            least = least.min(*difference);
            min = min.min(pair[1]);
            max = max.max(pair[1]);
        }
        self.min = self.min.min(min);
        self.max = self.max.max(max);

        if count > 0 {
            // The last miniblock is filled up with what packs to zeros.
            differences[count..].fill(least);
            append_block(&mut self.blocks, &differences, least);
        }
        self.packed_count += count;
        self.pending[0] = self.pending[count];
        self.pending_count = 1;
    }

    /// Gives the page of all `rows` that have been pushed.
    pub fn finish(mut self, rows: usize) -> Pages {
        let has_values = self.pending_count > 0;
        if has_values {
            self.pack_pending();
        }
        let mut pages = Pages {
            rows,
            dictionary: None,
            data: self.presence.finish(),
            encoding: Encoding::PLAIN,
            statistics: None,
        };
        if has_values {
            let count = self.packed_count + 1;
            for size in [BLOCK_VALUES, MINIBLOCKS, count] {
                append_varint(&mut pages.data, size as u64);
            }
            append_varint(&mut pages.data, zigzag(self.first));
            pages.data.extend(self.blocks);
            pages.encoding = Encoding::DELTA_BINARY_PACKED;

            let [min, max] = [self.min, self.max].map(Some);
            let nulls = Some((rows - count) as u64);
            pages.statistics = Some(Statistics::int64(min, max, None, nulls, false));
        }
        pages
    }
}

/// Appends the `least` of the differences, the width of each miniblock, and by how much each
/// difference is more than the least. A miniblock of width 0 takes no bytes, like one that is unused.
fn append_block(out: &mut Vec<u8>, differences: &[i64; BLOCK_VALUES], least: i64) {
    let excesses = differences.map(|difference| difference.wrapping_sub(least) as u64);
    append_varint(out, zigzag(least));
    let widths_at = out.len();
    out.extend([0; MINIBLOCKS]);
    for (index, miniblock) in excesses.chunks_exact(MINIBLOCK_VALUES).enumerate() {
        let all_bits = miniblock.iter().fold(0, |all, excess| all | excess);
        let width = u64::BITS - all_bits.leading_zeros();
        out[widths_at + index] = width as u8;
        if width > 0 {
            append_packed(out, miniblock, width);
        }
    }
}

/// Appends the values of a miniblock, lowest bit first. They fill `width` words.
fn append_packed(out: &mut Vec<u8>, values: &[u64], width: u32) {
    let mut words = [[0; 8]; MINIBLOCK_VALUES];
    let mut filled = 0;
    let mut word = 0;
    let mut bits = 0;
    for &value in values {
        word |= value << bits;
        bits += width;
        if bits >= u64::BITS {
            words[filled] = word.to_le_bytes();
            filled += 1;
            bits -= u64::BITS;
            word = value.checked_shr(width - bits).unwrap_or(0);
        }
    }
    out.extend_from_slice(words[..filled].as_flattened());
}

fn zigzag(number: i64) -> u64 {
    (number << 1 ^ number >> 63) as u64
}

#[cfg(test)]
mod tests {
    use std::io::Seek;

    use analysis::table::Column;
    use parquet::file::reader::{FileReader, SerializedFileReader};
    use parquet::record::RowAccessor;
    use proptest::prelude::*;

    use super::super::row_group::RowGroups;
    use super::super::table_file::TableFile;
    use super::*;

    /// Numbers of one width, or missing ones, in counts around the sizes of blocks.
    fn numbers() -> impl Strategy<Value = Vec<Option<i64>>> {
        let counts = prop_oneof![1..4usize, 63..67usize, 255..260usize, 510..700usize];
        let shares = prop_oneof![Just(0.001), Just(0.5), Just(0.999)];
        (0..64, counts, shares).prop_flat_map(|(shift, count, share_present)| {
            let number = any::<i64>().prop_map(move |number| number >> shift);
            prop::collection::vec(prop::option::weighted(share_present, number), count)
        })
    }

    proptest! {
        #[test]
        fn the_parquet_crate_reads_the_numbers_and_their_bounds(numbers in numbers()) {
            let mut file = tempfile::tempfile().unwrap();
            let columns = ["packed", "listed"].map(|field| Column::id(field, field, |&row| row));
            let table = TableFile::new(file.try_clone().unwrap(), columns.into(), &["packed"]);
            let table = table.unwrap();
            let mut groups = RowGroups::new(&table);
            for &number in &numbers {
                groups.push_alike(number, [number], || number);
            }
            groups.finish();
            table.close().unwrap();

            file.rewind().unwrap();
            let reader = SerializedFileReader::new(file).unwrap();
            for column in 0..2 {
                let rows = reader.get_row_iter(None).unwrap();
                let read: Vec<_> = rows.map(|row| row.unwrap().get_long(column).ok()).collect();
                assert_eq!(read, numbers);
            }
            let present = || numbers.iter().flatten().copied();
            let nulls = Some((numbers.len() - present().count()) as u64);
            let expected = present()
                .min()
                .map(|min| Statistics::int64(Some(min), present().max(), None, nulls, false));
            let chunk = reader.metadata().row_group(0).column(0);
            assert_eq!(chunk.statistics(), expected.as_ref());
        }
    }
}
