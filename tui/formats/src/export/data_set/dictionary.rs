//! A column whose rows are positions in a list of its distinct values.
//!
//! The `parquet` crate would hash each row's value to find that position. Here a value is looked up
//! once for each variant of row, which is what makes a table of events quick to write.

use parquet::basic::Encoding;
use parquet::file::statistics::Statistics;
use rustc_hash::FxHashMap;

use super::chunk::{DictionaryPage, Pages};
use super::hybrid::{self, Presence};

/// The position of a missing value.
const NULL: u32 = u32::MAX;

/// A longer text is no bound in the statistics, which every reader loads.
const MAX_BOUND_BYTES: usize = 128;

#[derive(Default)]
pub struct DictionaryColumn {
    /// The position of each value: a text, or the bytes of a number.
    positions: FxHashMap<Vec<u8>, u32>,
    /// The position of each variant's value.
    variants: Vec<u32>,
    has_nulls: bool,
    /// The size of the values.
    pub value_bytes: usize,
}

impl DictionaryColumn {
    /// Gives the next variant its value.
    pub fn push_variant(&mut self, value: Option<&[u8]>) {
        let Some(value) = value else {
            self.has_nulls = true;
            return self.variants.push(NULL);
        };
        let known = self.positions.get(value).copied();
        let position = known.unwrap_or_else(|| {
            let position = self.positions.len() as u32;
            self.positions.insert(value.to_owned(), position);
            self.value_bytes += value.len();
            position
        });
        self.variants.push(position);
    }

    /// Gives the pages for `rows`, each of which is the number of a variant.
    pub fn pages(&self, rows: &[u32], is_text: bool) -> Pages {
        let Data { bytes, nulls } = self.data(rows);
        let mut pages = Pages {
            rows: rows.len(),
            dictionary: None,
            data: bytes,
            encoding: Encoding::PLAIN,
            statistics: is_text.then(|| self.text_statistics(nulls)).flatten(),
        };
        if !self.positions.is_empty() {
            pages.encoding = Encoding::RLE_DICTIONARY;
            pages.dictionary = Some(DictionaryPage {
                value_count: self.positions.len(),
                values: self.values(is_text),
            });
        }
        pages
    }

    /// The contents of the dictionary's page.
    fn values(&self, is_text: bool) -> Vec<u8> {
        let mut in_order = vec![&[][..]; self.positions.len()];
        for (value, &position) in &self.positions {
            in_order[position as usize] = value;
        }
        let mut bytes = Vec::new();
        for value in in_order {
            if is_text {
                bytes.extend((value.len() as u32).to_le_bytes());
            }
            bytes.extend(value);
        }
        bytes
    }

    /// The contents of the data page: which rows have a value, and then their positions.
    fn data(&self, rows: &[u32]) -> Data {
        let mut presence = Presence::default();
        let mut positions = Vec::new();
        let mut nulls = 0;
        let width = hybrid::width_for(self.positions.len().saturating_sub(1) as u32);
        if self.positions.is_empty() {
            nulls = rows.len();
            presence.add(false, rows.len());
        } else if self.positions.len() == 1 && !self.has_nulls {
            presence.add(true, rows.len());
            positions.push(width as u8);
            hybrid::append_run(&mut positions, 0, rows.len(), width);
        } else {
            positions.push(width as u8);
            let mut pending = Vec::new();
            for stretch in rows.chunks(hybrid::STRETCH) {
                nulls += self.look_up(stretch, &mut presence, &mut pending);
                if pending.len() >= hybrid::STRETCH {
                    hybrid::append(&mut positions, &pending[..hybrid::STRETCH], width);
                    pending.drain(..hybrid::STRETCH);
                }
            }
            hybrid::append(&mut positions, &pending, width);
        }

        let mut bytes = presence.finish();
        bytes.extend(positions);
        Data {
            bytes,
            nulls: nulls as u64,
        }
    }

    /// Notes which of some `rows` have a value, and appends their positions. Returns how many have
    /// none.
    fn look_up(&self, rows: &[u32], presence: &mut Presence, positions: &mut Vec<u32>) -> usize {
        let first = positions.len();
        let variants = &self.variants[..];
        positions.extend(rows.iter().map(|&variant| variants[variant as usize]));
        let marks = positions[first..].iter().map(|&at| u32::from(at == NULL));
        let nulls = marks.sum::<u32>() as usize;
        if nulls == 0 {
            presence.add(true, rows.len());
        } else if nulls == rows.len() {
            presence.add(false, rows.len());
            positions.truncate(first);
        } else {
            for run in positions[first..].chunk_by(|a, b| (*a == NULL) == (*b == NULL)) {
                presence.add(run[0] != NULL, run.len());
            }
            positions.retain(|&position| position != NULL);
        }
        nulls
    }

    /// The bounds by which an engine passes over the rows of other hosts, jobs or kinds.
    fn text_statistics(&self, nulls: u64) -> Option<Statistics> {
        let min = self.positions.keys().min()?;
        let max = self.positions.keys().max()?;
        if min.len().max(max.len()) > MAX_BOUND_BYTES {
            return None;
        }
        let [min, max] = [min, max].map(|bound| Some(bound.clone().into()));
        Some(Statistics::byte_array(min, max, None, Some(nulls), false))
    }
}

/// A data page before compression.
struct Data {
    bytes: Vec<u8>,
    nulls: u64,
}
