//! What a process has mapped.

use std::io;
use std::ops::Range;

use crate::Process;

/// A line of `/proc/PID/maps`.
pub struct Mapping {
    pub range: Range<u64>,
    /// Whether it is private, and can be executed.
    pub is_code: bool,
    pub is_start_of_file: bool,
    /// The last part of its path, or a word such as `[stack]`. It is empty for anonymous memory.
    pub name: String,
}

impl Mapping {
    pub fn parse(line: &str) -> Option<Self> {
        let mut fields = line.splitn(6, ' ');
        let (start, end) = fields.next()?.split_once('-')?;
        let permissions = fields.next()?;
        let offset = hexadecimal(fields.next()?)?;
        let path = fields.nth(2).unwrap_or_default().trim_start();
        // Reading a device's memory could have effects.
        let is_file = path.starts_with('/') && !path.starts_with("/dev/");
        Some(Mapping {
            range: hexadecimal(start)?..hexadecimal(end)?,
            is_code: permissions.ends_with("xp"),
            is_start_of_file: is_file
                && offset == 0
                && permissions.starts_with('r')
                && permissions.ends_with('p'),
            name: path
                .trim_end_matches(" (deleted)")
                .rsplit('/')
                .next()?
                .to_owned(),
        })
    }
}

/// Lists the mappings in the order of their addresses.
pub fn read(process: &Process) -> io::Result<Vec<Mapping>> {
    let bytes = std::fs::read(process.path("maps"))?;
    Ok(String::from_utf8_lossy(&bytes)
        .lines()
        .filter_map(Mapping::parse)
        .collect())
}

pub fn containing(mappings: &[Mapping], address: u64) -> Option<&Mapping> {
    mappings
        .iter()
        .find(|mapping| mapping.range.contains(&address))
}

pub fn hexadecimal(text: &str) -> Option<u64> {
    u64::from_str_radix(text.trim_start_matches("0x"), 16).ok()
}
