//! Reads and writes another process's memory.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use crate::Process;

/// The address space that a process had when this was opened. After an `exec`, every access fails.
pub struct Memory(File);

/// A file's offsets are taken for addresses.
impl From<File> for Memory {
    fn from(file: File) -> Self {
        Memory(file)
    }
}

impl Memory {
    /// This takes the same permission as `ptrace`.
    pub fn open(process: &Process) -> io::Result<Self> {
        File::options()
            .read(true)
            .write(true)
            .open(process.path("mem"))
            .map(Memory::from)
    }

    pub fn read(&self, address: u64, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.0.read_exact_at(&mut bytes, address)?;
        Ok(bytes)
    }

    /// Reads a number of up to eight bytes.
    pub fn read_number(&self, address: u64, length: usize) -> io::Result<u64> {
        Ok(number_at(&self.read(address, length)?, 0, length))
    }

    /// Reads a C string, or as much of it as fits in `limit` bytes.
    pub fn read_string(&self, address: u64, limit: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; limit];
        let length = self.0.read_at(&mut bytes, address)?;
        bytes.truncate(
            bytes[..length]
                .iter()
                .position(|&byte| byte == 0)
                .unwrap_or(length),
        );
        Ok(bytes)
    }

    /// Writes even to pages that the process itself may not write to. It gets a copy of those.
    pub fn write(&self, address: u64, bytes: &[u8]) -> io::Result<()> {
        self.0.write_all_at(bytes, address)
    }
}

/// The little-endian number of up to eight bytes at `offset`.
pub fn number_at(bytes: &[u8], offset: usize, length: usize) -> u64 {
    let mut word = [0; 8];
    word[..length].copy_from_slice(&bytes[offset..offset + length]);
    u64::from_le_bytes(word)
}

/// Copies `value` into `bytes` at `offset`.
pub fn put(bytes: &mut [u8], offset: usize, value: &[u8]) {
    bytes[offset..offset + value.len()].copy_from_slice(value);
}

/// Copies a row of words into `bytes` at `offset`.
pub fn put_words(bytes: &mut [u8], offset: usize, words: &[u64]) {
    for (index, word) in words.iter().enumerate() {
        put(bytes, offset + index * 8, &word.to_le_bytes());
    }
}
