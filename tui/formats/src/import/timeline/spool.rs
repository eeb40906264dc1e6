//! Values that are written once and read back later, kept in memory while they are few.

use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};

use serde::Serialize;
use serde::de::DeserializeOwned;
use tempfile::SpooledTempFile;

use crate::Error;

/// The spool moves to a temporary file when it grows past this size.
const MAX_MEMORY_BYTES: usize = 16 << 20;

const WRITE_BUFFER_BYTES: usize = 256 << 10;

/// Each value follows its length, which takes this many bytes.
const LENGTH_BYTES: usize = size_of::<u32>();

const PAGE_BYTES: u64 = 8 << 10;

/// Values are read nearly in the order of writing, or again and again, so a few pages save nearly
/// every system call.
const CACHED_PAGES: usize = 1024;

/// A file of serialized values. All values must be appended before the first is read.
pub struct Spool {
    file: BufWriter<SpooledTempFile>,
    file_bytes: u64,
    /// The bytes of the value that is being written or read.
    scratch: Vec<u8>,
    /// A page can only be cached at the index of its number, modulo [`CACHED_PAGES`].
    pages: Vec<CachedPage>,
}

#[derive(Clone, Default)]
struct CachedPage {
    number: Option<u64>,
    bytes: Vec<u8>,
}

impl Default for Spool {
    fn default() -> Self {
        Spool {
            file: BufWriter::with_capacity(
                WRITE_BUFFER_BYTES,
                SpooledTempFile::new(MAX_MEMORY_BYTES),
            ),
            file_bytes: 0,
            scratch: Vec::new(),
            pages: vec![CachedPage::default(); CACHED_PAGES],
        }
    }
}

impl Spool {
    /// Appends a value, and returns the offset to read it back from.
    pub fn append(&mut self, value: &(impl Serialize + ?Sized)) -> Result<u64, Error> {
        self.scratch.clear();
        postcard::to_io(value, &mut self.scratch).map_err(serialization_error)?;
        let length = self.scratch.len() as u32;
        self.file
            .write_all(&length.to_le_bytes())
            .map_err(Error::Temporary)?;
        self.file
            .write_all(&self.scratch)
            .map_err(Error::Temporary)?;
        let offset = self.file_bytes;
        self.file_bytes += (LENGTH_BYTES + self.scratch.len()) as u64;
        Ok(offset)
    }

    pub fn read<T: DeserializeOwned>(&mut self, offset: u64) -> Result<T, Error> {
        self.fill_scratch(offset, LENGTH_BYTES)
            .map_err(Error::Temporary)?;
        let length = u32::from_le_bytes(std::array::from_fn(|index| self.scratch[index]));
        self.fill_scratch(offset + LENGTH_BYTES as u64, length as usize)
            .map_err(Error::Temporary)?;
        postcard::from_bytes(&self.scratch).map_err(serialization_error)
    }

    /// Puts these bytes of the file into `scratch`.
    fn fill_scratch(&mut self, offset: u64, length: usize) -> io::Result<()> {
        self.scratch.clear();
        while self.scratch.len() < length {
            let position = offset + self.scratch.len() as u64;
            let number = position / PAGE_BYTES;
            let page = &mut self.pages[number as usize % CACHED_PAGES];
            if page.number != Some(number) {
                let page_start = number * PAGE_BYTES;
                page.bytes
                    .resize((self.file_bytes - page_start).min(PAGE_BYTES) as usize, 0);
                self.file.seek(SeekFrom::Start(page_start))?;
                self.file.get_mut().read_exact(&mut page.bytes)?;
                page.number = Some(number);
            }
            let available = &page.bytes[(position % PAGE_BYTES) as usize..];
            let wanted = length - self.scratch.len();
            self.scratch
                .extend_from_slice(&available[..wanted.min(available.len())]);
        }
        Ok(())
    }
}

fn serialization_error(error: postcard::Error) -> Error {
    Error::Temporary(io::Error::other(error))
}
