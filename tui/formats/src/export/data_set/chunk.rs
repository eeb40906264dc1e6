//! One column of a row group: a data page, after a dictionary if it has one.

use std::io;

use bytes::Bytes;
use parquet::basic::{Compression, Encoding};
use parquet::column::page::{CompressedPage, Page, PageWriteSpec, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::statistics::Statistics;
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;

const COMPRESSION_LEVEL: i32 = 1;

/// The pages of a chunk before compression.
pub struct Pages {
    pub rows: usize,
    pub dictionary: Option<DictionaryPage>,
    /// Which rows have a value, and then the values in this `encoding`.
    pub data: Vec<u8>,
    pub encoding: Encoding,
    pub statistics: Option<Statistics>,
}

pub struct DictionaryPage {
    pub value_count: usize,
    pub values: Vec<u8>,
}

/// A chunk as it goes into its file.
pub struct Chunk {
    pub bytes: Bytes,
    pub description: ColumnCloseResult,
}

impl Chunk {
    pub fn new(pages: Pages, column: ColumnDescPtr) -> io::Result<Chunk> {
        let mut sink = TrackedWrite::new(Vec::new());
        let mut writer = SerializedPageWriter::new(&mut sink);
        let mut metadata = ColumnChunkMetaData::builder(column);
        let mut uncompressed_bytes = 0;

        if let Some(dictionary) = &pages.dictionary {
            let written = write_page(&mut writer, &dictionary.values, |buf| {
                Page::DictionaryPage {
                    buf,
                    num_values: dictionary.value_count as u32,
                    encoding: Encoding::PLAIN,
                    is_sorted: false,
                }
            })?;
            uncompressed_bytes += written.uncompressed_size;
            metadata = metadata.set_dictionary_page_offset(Some(0));
        }
        let written = write_page(&mut writer, &pages.data, |buf| Page::DataPage {
            buf,
            num_values: pages.rows as u32,
            encoding: pages.encoding,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        })?;
        uncompressed_bytes += written.uncompressed_size;
        if let Some(statistics) = pages.statistics {
            metadata = metadata.set_statistics(statistics);
        }

        let bytes = Bytes::from(sink.into_inner()?);
        let metadata = metadata
            .set_compression(Compression::ZSTD(Default::default()))
            .set_encodings(vec![Encoding::PLAIN, Encoding::RLE, pages.encoding])
            .set_num_values(pages.rows as i64)
            .set_data_page_offset(written.offset as i64)
            .set_total_compressed_size(bytes.len() as i64)
            .set_total_uncompressed_size(uncompressed_bytes as i64)
            .build()?;
        let description = ColumnCloseResult {
            bytes_written: bytes.len() as u64,
            rows_written: pages.rows as u64,
            metadata,
            bloom_filter: None,
            column_index: None,
            offset_index: None,
        };
        Ok(Chunk { bytes, description })
    }
}

/// Compresses `contents`, and writes the page that `wrap` makes of the result.
fn write_page(
    writer: &mut impl PageWriter,
    contents: &[u8],
    wrap: impl FnOnce(Bytes) -> Page,
) -> io::Result<PageWriteSpec> {
    let compressed = zstd::bulk::compress(contents, COMPRESSION_LEVEL)?;
    let page = CompressedPage::new(wrap(compressed.into()), contents.len());
    Ok(writer.write_page(page)?)
}
