//! Finds the symbols for some addresses, in one pass over a symbol table.
//!
//! PyTorch's tables have hundreds of thousands of symbols, and a recording needs a few hundred. A
//! pass takes milliseconds, while an index would take more memory than the whole sampler.

use object::elf::{self, SectionType, Sym64};
use object::{LittleEndian as LE, pod};

use crate::elf::{Elf, Section, until_nul};

const CHUNK_BYTES: usize = 4096 * size_of::<Sym64<LE>>();
const MAX_TABLE_BYTES: u64 = 1 << 30;
const MAX_NAME_BYTES: usize = 16 << 10;

/// How many of the names of one function are considered.
const MAX_ALIASES: usize = 8;

/// The symbol of the function at each of the sorted `addresses`, or `None` if the file has no table
/// of this kind. An address that lies in no symbol gets none, since the nearest would be wrong.
pub fn look_up(elf: &Elf, kind: SectionType, addresses: &[u32]) -> Option<Vec<Option<String>>> {
    let table = elf.section_of_type(kind)?;
    let strings = elf.section_at(table.sh_link.get(LE))?;
    let mut aliases = vec![Vec::new(); addresses.len()];
    let mut buffer = vec![0; CHUNK_BYTES];

    for offset in (0..table.sh_size.get(LE).min(MAX_TABLE_BYTES)).step_by(CHUNK_BYTES) {
        let chunk = elf.read(table, offset, &mut buffer)?;
        for symbol in pod::slice_from_all_bytes::<Sym64<LE>>(chunk).ok()? {
            if symbol.st_type() != elf::STT_FUNC || symbol.st_shndx.get(LE) == elf::SHN_UNDEF {
                continue;
            }
            let start = symbol.st_value.get(LE);
            let end = start.saturating_add(symbol.st_size.get(LE));
            let first = addresses.partition_point(|&address| u64::from(address) < start);
            let inside = addresses[first..]
                .iter()
                .take_while(|&&address| u64::from(address) < end);
            for names in &mut aliases[first..first + inside.count()] {
                if names.len() < MAX_ALIASES {
                    names.push(symbol.st_name.get(LE));
                }
            }
        }
    }

    let names = aliases.iter().map(|offsets| {
        let names = offsets.iter();
        let names = names.filter_map(|&offset| read_name(elf, strings, offset, &mut buffer));
        // The name that programs use is the plainest: `nanosleep`, and not `__GI___nanosleep`.
        names.min_by_key(|name| (name.starts_with('_'), name.len()))
    });
    Some(names.collect())
}

fn read_name(elf: &Elf, strings: &Section, offset: u32, buffer: &mut [u8]) -> Option<String> {
    let name = until_nul(elf.read(strings, offset.into(), &mut buffer[..MAX_NAME_BYTES])?);
    (!name.is_empty()).then(|| String::from_utf8_lossy(name).into_owned())
}
