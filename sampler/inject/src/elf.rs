//! Programs and libraries as they lie in a process's memory.
//!
//! Their files are never read: those may be in another mount namespace, or may have been replaced
//! since. Nothing that is read here is trusted to be well formed.

use std::mem::offset_of;
use std::ops::Range;

use libc::{Elf64_Ehdr, Elf64_Phdr, Elf64_Sym};

use crate::maps::{self, Mapping};
use crate::memory::{Memory, number_at};

/// How a 64-bit, little-endian ELF file begins.
const MAGIC: &[u8] = b"\x7fELF\x02\x01";

const DT_NULL: u64 = 0;
const DT_STRTAB: u64 = 5;
const DT_SYMTAB: u64 = 6;
const DT_GNU_HASH: u64 = 0x6fff_fef5;
const STT_FUNC: u64 = 2;

const MAX_SEGMENTS: u64 = 64;
const MAX_DYNAMIC_BYTES: u64 = 16 << 10;
const MAX_CHAIN_LENGTH: u64 = 1024;

/// A program or library that the loader has loaded.
pub struct Object {
    pub name: String,
    /// The addresses of its executable segments.
    pub code: Vec<Range<u64>>,
    /// What is added to an address in its file to give that in memory.
    bias: u64,
    symbols: u64,
    strings: u64,
    hash_table: u64,
}

impl Object {
    /// Reads the object that begins at `first`, if one does.
    pub fn read(memory: &Memory, first: &Mapping, mappings: &[Mapping]) -> Option<Self> {
        let start = first.range.start;
        let header = memory
            .read(start, size_of::<Elf64_Ehdr>())
            .ok()
            .filter(|header| header.starts_with(MAGIC))?;
        let table = start.wrapping_add(number_at(&header, offset_of!(Elf64_Ehdr, e_phoff), 8));
        let count = number_at(&header, offset_of!(Elf64_Ehdr, e_phnum), 2).min(MAX_SEGMENTS);
        let table = memory
            .read(table, count as usize * size_of::<Elf64_Phdr>())
            .ok()?;
        let segments: Vec<Segment> = table
            .chunks(size_of::<Elf64_Phdr>())
            .map(Segment::parse)
            .collect();

        let lowest = segments
            .iter()
            .find(|segment| segment.kind == libc::PT_LOAD)?;
        let bias = start.wrapping_sub(lowest.address.wrapping_sub(lowest.offset));
        let name = first.name.clone();
        let mut object = Object {
            name,
            code: Vec::new(),
            bias,
            symbols: 0,
            strings: 0,
            hash_table: 0,
        };
        for segment in &segments {
            let address = bias.wrapping_add(segment.address);
            if segment.kind == libc::PT_LOAD && segment.flags & libc::PF_X != 0 {
                // A file that is only mapped as data has its code elsewhere, or not executable.
                maps::containing(mappings, address).filter(|mapping| mapping.is_code)?;
                object
                    .code
                    .push(address..address.checked_add(segment.length)?);
            } else if segment.kind == libc::PT_DYNAMIC {
                let entries = memory
                    .read(address, segment.length.min(MAX_DYNAMIC_BYTES) as usize)
                    .ok()?;
                object.find_tables(&entries, start);
            }
        }
        Some(object)
    }

    fn find_tables(&mut self, dynamic_entries: &[u8], start: u64) {
        for entry in dynamic_entries.chunks_exact(16) {
            // glibc's loader has added the bias, unless the section is read-only.
            let value = number_at(entry, 8, 8);
            let address = if value < start {
                value.wrapping_add(self.bias)
            } else {
                value
            };
            match number_at(entry, 0, 8) {
                DT_NULL => return,
                DT_STRTAB => self.strings = address,
                DT_SYMTAB => self.symbols = address,
                DT_GNU_HASH => self.hash_table = address,
                _ => {}
            }
        }
    }

    pub fn has_code_at(&self, address: u64) -> bool {
        self.code.iter().any(|code| code.contains(&address))
    }

    /// The address of a function that the object exports.
    pub fn function(&self, memory: &Memory, name: &str) -> Option<u64> {
        let header = memory.read(self.hash_table, 16).ok()?;
        let bucket_count = number_at(&header, 0, 4);
        let first_hashed = number_at(&header, 4, 4);
        let buckets = self.hash_table + 16 + 8 * number_at(&header, 8, 4);
        let chains = buckets + 4 * bucket_count;

        let hash = u64::from(gnu_hash(name));
        let first = memory
            .read_number(buckets + 4 * hash.checked_rem(bucket_count)?, 4)
            .ok()?;
        for index in first..first + MAX_CHAIN_LENGTH {
            let chained = memory
                .read_number(chains + 4 * index.checked_sub(first_hashed)?, 4)
                .ok()?;
            if chained | 1 == hash | 1
                && let Some(address) = self.function_at(memory, index, name)
            {
                return Some(address);
            }
            if chained & 1 != 0 {
                break;
            }
        }
        None
    }

    /// The address of the symbol at `index`, if that defines a function of this name.
    fn function_at(&self, memory: &Memory, index: u64, name: &str) -> Option<u64> {
        const SIZE: usize = size_of::<Elf64_Sym>();

        let symbol = memory
            .read(self.symbols.wrapping_add(index * SIZE as u64), SIZE)
            .ok()?;
        let is_function = number_at(&symbol, offset_of!(Elf64_Sym, st_info), 1) & 0xf == STT_FUNC;
        let is_defined = number_at(&symbol, offset_of!(Elf64_Sym, st_shndx), 2) != 0;
        let name_address =
            self.strings
                .wrapping_add(number_at(&symbol, offset_of!(Elf64_Sym, st_name), 4));
        if !is_function
            || !is_defined
            || memory.read_string(name_address, name.len() + 1).ok()? != name.as_bytes()
        {
            return None;
        }
        Some(
            self.bias
                .wrapping_add(number_at(&symbol, offset_of!(Elf64_Sym, st_value), 8)),
        )
    }
}

/// A program header.
struct Segment {
    kind: u32,
    flags: u32,
    offset: u64,
    address: u64,
    length: u64,
}

impl Segment {
    fn parse(bytes: &[u8]) -> Self {
        Segment {
            kind: number_at(bytes, offset_of!(Elf64_Phdr, p_type), 4) as u32,
            flags: number_at(bytes, offset_of!(Elf64_Phdr, p_flags), 4) as u32,
            offset: number_at(bytes, offset_of!(Elf64_Phdr, p_offset), 8),
            address: number_at(bytes, offset_of!(Elf64_Phdr, p_vaddr), 8),
            length: number_at(bytes, offset_of!(Elf64_Phdr, p_memsz), 8),
        }
    }
}

fn gnu_hash(name: &str) -> u32 {
    name.bytes().fold(5381, |hash: u32, byte| {
        hash.wrapping_mul(33).wrapping_add(byte.into())
    })
}
