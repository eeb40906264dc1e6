//! Finds this process's interpreter in another process that has loaded the same file on its own.

use std::ops::Range;

use crate::memory::Memory;

/// Where another process has what this one has.
#[derive(Debug)]
pub struct Relocation {
    /// What is to be added to the address of a static variable of the interpreter, with wrapping.
    shift: usize,
    pub mark: ProgramMark,
}

/// A word of the random bytes that the kernel gives each program. A forked child has the same word
/// until it calls `exec`.
#[derive(Clone, Copy, Debug)]
pub struct ProgramMark {
    pub address: usize,
    pub word: usize,
}

impl ProgramMark {
    /// `bytes` is the address of the 16 random bytes, which always hold a whole word.
    pub fn read(bytes: usize, memory: &mut impl Memory) -> Option<Self> {
        let address = bytes.checked_next_multiple_of(size_of::<usize>())?;
        let word = memory.word(address)?;
        Some(ProgramMark { address, word })
    }
}

impl Relocation {
    /// `landmark` is a variable in this process, which is initialised from the interpreter's file.
    /// There is no result if the process has not loaded that file.
    pub fn find(pid: u32, landmark: usize, memory: &mut impl Memory) -> Option<Self> {
        let own_maps = read_maps(std::process::id())?;
        let own = mappings(&own_maps).find(|own| own.addresses.contains(&landmark))?;
        let other_maps = read_maps(pid)?;
        let other = mappings(&other_maps).find(|other| other.contents == own.contents)?;
        Some(Relocation {
            shift: other.addresses.start.wrapping_sub(own.addresses.start),
            mark: ProgramMark::read(random_bytes(pid)?, memory)?,
        })
    }

    pub fn apply(&self, address: usize) -> usize {
        address.wrapping_add(self.shift)
    }
}

/// A line of `/proc/PID/maps`.
struct Mapping<'a> {
    addresses: Range<usize>,
    /// The permissions, the offset in the file, and the file's device and inode.
    contents: [&'a str; 4],
}

fn read_maps(pid: u32) -> Option<String> {
    let bytes = std::fs::read(format!("/proc/{pid}/maps")).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

/// The mappings of files.
fn mappings(maps: &str) -> impl Iterator<Item = Mapping<'_>> {
    maps.lines().filter_map(|line| {
        let mut fields = line.split(' ');
        let (start, end) = fields.next()?.split_once('-')?;
        let start = usize::from_str_radix(start, 16).ok()?;
        let end = usize::from_str_radix(end, 16).ok()?;
        let contents = [
            fields.next()?,
            fields.next()?,
            fields.next()?,
            fields.next()?,
        ];
        (contents[3] != "0").then_some(Mapping {
            addresses: start..end,
            contents,
        })
    })
}

/// The address of a process's random bytes, from its auxiliary vector.
fn random_bytes(pid: u32) -> Option<usize> {
    let vector = std::fs::read(format!("/proc/{pid}/auxv")).ok()?;
    let (words, _) = vector.as_chunks();
    let (pairs, _) = words.as_chunks();
    let key = (libc::AT_RANDOM as usize).to_ne_bytes();
    let [_, value] = pairs.iter().find(|[own_key, _]| *own_key == key)?;
    Some(usize::from_ne_bytes(*value))
}
