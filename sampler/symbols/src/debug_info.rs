//! Finds lines and inlined functions in DWARF.

use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use gimli::{EndianRcSlice, LittleEndian, SectionId};

use crate::elf::{Elf, Section};

/// The most debug information that is in memory at once.
pub const MAX_BYTES: u64 = 512 << 20;

/// The most functions at one address. The innermost beyond that are left out.
const MAX_INLINED: usize = 32;

/// The sections that tell about functions and lines. Those about variables are not read.
const SECTIONS: [SectionId; 10] = [
    SectionId::DebugAbbrev,
    SectionId::DebugAddr,
    SectionId::DebugAranges,
    SectionId::DebugInfo,
    SectionId::DebugLine,
    SectionId::DebugLineStr,
    SectionId::DebugRanges,
    SectionId::DebugRngLists,
    SectionId::DebugStr,
    SectionId::DebugStrOffsets,
];

static RESERVED_BYTES: AtomicU64 = AtomicU64::new(0);

/// A share of [`MAX_BYTES`].
pub struct Reservation(u64);

impl Reservation {
    /// Reserves room for a file's debug information, if there is that much.
    pub fn for_file(elf: &Elf) -> Option<Self> {
        let sections = SECTIONS.iter().filter_map(|&id| section_of(elf, id));
        let sizes = sections.map(|section| elf.unpacked_size(section));
        let bytes = sizes.fold(0, u64::saturating_add);
        let add = |reserved: u64| reserved.checked_add(bytes).filter(|&sum| sum <= MAX_BYTES);
        RESERVED_BYTES.fetch_update(Relaxed, Relaxed, add).ok()?;
        Some(Reservation(bytes))
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        RESERVED_BYTES.fetch_sub(self.0, Relaxed);
    }
}

/// One of the functions at an address, as far as it is known.
#[derive(Default)]
pub struct Function {
    /// It may be mangled.
    pub name: Option<String>,
    pub place: Option<Place>,
}

pub struct Place {
    pub file: String,
    pub line: u32,
}

pub struct DebugInfo {
    context: addr2line::Context<EndianRcSlice<LittleEndian>>,
    _reservation: Reservation,
}

impl DebugInfo {
    pub fn is_in(elf: &Elf) -> bool {
        section_of(elf, SectionId::DebugInfo).is_some()
    }

    pub fn load(elf: &Elf, reservation: Reservation) -> Option<Self> {
        let mut room = reservation.0;
        let dwarf = gimli::Dwarf::load(|id| {
            let contents = match section_of(elf, id) {
                Some(section) => read(elf, section, &mut room).ok_or(())?,
                None => Rc::default(),
            };
            Ok::<_, ()>(EndianRcSlice::new(contents, LittleEndian))
        });
        Some(DebugInfo {
            context: addr2line::Context::from_dwarf(dwarf.ok()?).ok()?,
            _reservation: reservation,
        })
    }

    /// The function that an address lies in, and then those that are inlined there.
    pub fn functions_at(&self, address: u32) -> Option<Vec<Function>> {
        let mut frames = self
            .context
            .find_frames(address.into())
            .skip_all_loads()
            .ok()?;
        let mut functions = Vec::new();
        while let Some(frame) = frames.next().ok()? {
            let name = frame
                .function
                .as_ref()
                .and_then(|name| name.raw_name().ok());
            let place = frame.location.and_then(|location| {
                Some(Place {
                    file: location.file?.to_owned(),
                    line: location.line.filter(|&line| line != 0)?,
                })
            });
            functions.truncate(MAX_INLINED - 1);
            let name = name.map(|name| name.into_owned());
            functions.insert(0, Function { name, place });
        }
        Some(functions)
    }
}

fn section_of(elf: &Elf, id: SectionId) -> Option<&Section> {
    SECTIONS
        .contains(&id)
        .then(|| elf.section_named(id.name()))?
}

/// Reads a section. `room` guards against a file that has changed since it was measured.
fn read(elf: &Elf, section: &Section, room: &mut u64) -> Option<Rc<[u8]>> {
    let size = elf.unpacked_size(section);
    *room = room.checked_sub(size)?;
    let mut contents: Rc<[u8]> = std::iter::repeat_n(0, size as usize).collect();
    elf.unpack(section, Rc::get_mut(&mut contents)?)?;
    Some(contents)
}
