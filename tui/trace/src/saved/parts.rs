//! The parts of a saved index's file, each of which is checked before it is believed.
//!
//! ```text
//! length: 8 bytes | checksum: 8 bytes | postcard
//! ```
//!
//! Each checksum is seeded with the one before, and the first with the index's key. So a part passes
//! only at its own place, in the index of its own trace and build.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};

use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use twox_hash::XxHash64;

const WORD_BYTES: usize = size_of::<u64>();

pub(super) struct PartWriter<W> {
    out: W,
    seed: u64,
    bytes: Vec<u8>,
}

impl<W: Write> PartWriter<W> {
    pub fn new(out: W, key: u64) -> Self {
        PartWriter {
            out,
            seed: key,
            bytes: Vec::new(),
        }
    }

    pub fn write(&mut self, value: &impl Serialize) -> io::Result<()> {
        self.bytes.clear();
        let bytes = postcard::to_extend(value, std::mem::take(&mut self.bytes));
        self.bytes = bytes.map_err(io::Error::other)?;
        self.seed = XxHash64::oneshot(self.seed, &self.bytes);
        let head = [self.bytes.len() as u64, self.seed].map(u64::to_le_bytes);
        self.out.write_all(head.as_flattened())?;
        self.out.write_all(&self.bytes)
    }
}

/// Where a part is, and what it must add up to.
pub(super) struct Part {
    offset: u64,
    length: usize,
    seed: u64,
    checksum: u64,
}

/// Finds parts one after the other. They can then be read on any thread.
pub(super) struct PartReader {
    file: Mutex<File>,
    file_length: u64,
    next_offset: u64,
    seed: u64,
}

impl PartReader {
    pub fn new(file: File, key: u64) -> Option<Self> {
        Some(PartReader {
            file_length: file.metadata().ok()?.len(),
            file: Mutex::new(file),
            next_offset: 0,
            seed: key,
        })
    }

    /// Finds the next part, if the file has room for what that claims.
    pub fn next(&mut self) -> Option<Part> {
        let mut head = [[0; WORD_BYTES]; 2];
        self.read_at(self.next_offset, head.as_flattened_mut())?;
        let [length, checksum] = head.map(u64::from_le_bytes);
        let offset = self.next_offset + size_of_val(&head) as u64;
        let end = offset.checked_add(length);
        self.next_offset = end.filter(|&end| end <= self.file_length)?;
        Some(Part {
            offset,
            length: length.try_into().ok()?,
            seed: std::mem::replace(&mut self.seed, checksum),
            checksum,
        })
    }

    /// Reads a part, if it is as it was written.
    pub fn read<T: DeserializeOwned>(&self, part: &Part) -> Option<T> {
        // A damaged length can be more than there is memory for.
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(part.length).ok()?;
        bytes.resize(part.length, 0);
        self.read_at(part.offset, &mut bytes)?;
        if XxHash64::oneshot(part.seed, &bytes) != part.checksum {
            return None;
        }
        postcard::from_bytes(&bytes).ok()
    }

    fn read_at(&self, offset: u64, bytes: &mut [u8]) -> Option<()> {
        let mut file = self.file.lock();
        file.seek(SeekFrom::Start(offset)).ok()?;
        file.read_exact(bytes).ok()
    }
}
