//! A column whose rows are positions in a list of its distinct values.
//!
//! The `parquet` crate would hash each row's value to find that position. Here a value is looked up
//! once for each variant of row, which is what makes a table of events quick to write.

use std::io;

use bytes::Bytes;
use parquet::basic::{Compression, Encoding, Type};
use parquet::column::page::{CompressedPage, Page, PageWriteSpec, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::statistics::Statistics;
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;
use rustc_hash::FxHashMap;

use super::hybrid;

/// The position of a missing value.
const NULL: u32 = u32::MAX;

/// A longer text is no bound in the statistics, which every reader loads.
const MAX_BOUND_BYTES: usize = 128;

/// One column of a row group, encoded.
pub struct Chunk {
    pub bytes: Bytes,
    pub description: ColumnCloseResult,
}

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

    /// Encodes the column for `rows`, each of which is the number of a variant.
    pub fn encode(&self, rows: &[u32], column: ColumnDescPtr) -> io::Result<Chunk> {
        let mut sink = TrackedWrite::new(Vec::new());
        let mut pages = SerializedPageWriter::new(&mut sink);
        let mut metadata = ColumnChunkMetaData::builder(column.clone());
        let mut uncompressed_bytes = 0;
        let mut encodings = vec![Encoding::PLAIN, Encoding::RLE];
        let mut encoding = Encoding::PLAIN;
        let is_text = column.physical_type() == Type::BYTE_ARRAY;

        if !self.positions.is_empty() {
            let written = write_page(&mut pages, &self.values(is_text), |buf| {
                Page::DictionaryPage {
                    buf,
                    num_values: self.positions.len() as u32,
                    encoding: Encoding::PLAIN,
                    is_sorted: false,
                }
            })?;
            uncompressed_bytes += written.uncompressed_size;
            metadata = metadata.set_dictionary_page_offset(Some(0));
            encoding = Encoding::RLE_DICTIONARY;
            encodings.push(encoding);
        }

        let Data { bytes, nulls } = self.data(rows);
        let written = write_page(&mut pages, &bytes, |buf| Page::DataPage {
            buf,
            num_values: rows.len() as u32,
            encoding,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        })?;
        uncompressed_bytes += written.uncompressed_size;
        if is_text && let Some(statistics) = self.text_statistics(nulls) {
            metadata = metadata.set_statistics(statistics);
        }

        let bytes = Bytes::from(sink.into_inner()?);
        let metadata = metadata
            .set_compression(Compression::ZSTD(Default::default()))
            .set_encodings(encodings)
            .set_num_values(rows.len() as i64)
            .set_data_page_offset(written.offset as i64)
            .set_total_compressed_size(bytes.len() as i64)
            .set_total_uncompressed_size(uncompressed_bytes as i64)
            .build()?;
        let description = ColumnCloseResult {
            bytes_written: bytes.len() as u64,
            rows_written: rows.len() as u64,
            metadata,
            bloom_filter: None,
            column_index: None,
            offset_index: None,
        };
        Ok(Chunk { bytes, description })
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
        let mut levels = Vec::new();
        let mut positions = Vec::new();
        let mut present = rows.len();
        let width = hybrid::width_for(self.positions.len().saturating_sub(1) as u32);
        if self.positions.is_empty() {
            present = 0;
            hybrid::append_run(&mut levels, 0, rows.len(), 1);
        } else if self.positions.len() == 1 && !self.has_nulls {
            hybrid::append_run(&mut levels, 1, rows.len(), 1);
            positions.push(width as u8);
            hybrid::append_run(&mut positions, 0, rows.len(), width);
        } else {
            let of_rows = rows.iter().map(|&variant| self.variants[variant as usize]);
            let mut of_rows: Vec<u32> = of_rows.collect();
            let has_value: Vec<u32> = of_rows.iter().map(|&at| u32::from(at != NULL)).collect();
            hybrid::append(&mut levels, &has_value, 1);
            of_rows.retain(|&position| position != NULL);
            present = of_rows.len();
            positions.push(width as u8);
            hybrid::append(&mut positions, &of_rows, width);
        }

        let length = (levels.len() as u32).to_le_bytes();
        Data {
            bytes: [&length[..], &levels, &positions].concat(),
            nulls: (rows.len() - present) as u64,
        }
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

/// Compresses `contents`, and writes the page that `wrap` makes of the result.
fn write_page(
    pages: &mut impl PageWriter,
    contents: &[u8],
    wrap: impl FnOnce(Bytes) -> Page,
) -> io::Result<PageWriteSpec> {
    let compressed = zstd::bulk::compress(contents, 1)?;
    let page = CompressedPage::new(wrap(compressed.into()), contents.len());
    Ok(pages.write_page(page)?)
}
