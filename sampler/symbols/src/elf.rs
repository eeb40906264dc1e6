//! Reads the sections of an ELF file.

use std::fs::File;
use std::os::unix::fs::FileExt;

use object::elf::{self, CompressionHeader64, FileHeader64, SectionHeader64, SectionType};
use object::read::elf::{FileHeader, NoteIterator};
use object::{LittleEndian as LE, Pod, pod};

/// The limit for a section that is read whole, other than debug information.
const MAX_SMALL_SECTION_BYTES: u64 = 1 << 20;

const CHUNK_BYTES: usize = 64 << 10;

pub type Section = SectionHeader64<LE>;

/// A 64-bit, little-endian program or library, or the debug information that was split from one.
pub struct Elf {
    file: File,
    sections: Vec<Section>,
    section_names: Vec<u8>,
}

impl Elf {
    pub fn parse(file: File) -> Option<Self> {
        let header: FileHeader64<LE> = read_struct(&file, 0)?;
        if !header.is_supported() || !header.is_little_endian() {
            return None;
        }
        let mut table = vec![0; usize::from(header.e_shnum.get(LE)) * size_of::<Section>()];
        file.read_exact_at(&mut table, header.e_shoff.get(LE))
            .ok()?;
        let mut elf = Elf {
            file,
            sections: pod::slice_from_all_bytes(&table).ok()?.to_vec(),
            section_names: Vec::new(),
        };
        let names = elf.section_at(header.e_shstrndx.get(LE).0.into())?;
        elf.section_names = elf.read_small(names)?;
        Some(elf)
    }

    pub fn section_at(&self, index: u32) -> Option<&Section> {
        self.sections.get(index as usize)
    }

    pub fn section_of_type(&self, kind: SectionType) -> Option<&Section> {
        let mut sections = self.sections.iter();
        sections.find(|section| section.sh_type.get(LE) == kind)
    }

    /// The section with this name, if its contents are in the file.
    pub fn section_named(&self, name: &str) -> Option<&Section> {
        self.sections.iter().find(|section| {
            let names = self.section_names.get(section.sh_name.get(LE) as usize..);
            section.sh_type.get(LE) != elf::SHT_NOBITS
                && names.map(until_nul) == Some(name.as_bytes())
        })
    }

    pub fn read_small(&self, section: &Section) -> Option<Vec<u8>> {
        let size = section.sh_size.get(LE);
        if size > MAX_SMALL_SECTION_BYTES {
            return None;
        }
        let mut bytes = vec![0; size as usize];
        let length = self.read(section, 0, &mut bytes)?.len();
        (length == bytes.len()).then_some(bytes)
    }

    /// Fills `buffer` from an offset in a section, as far as the section goes.
    pub fn read<'a>(
        &self,
        section: &Section,
        offset: u64,
        buffer: &'a mut [u8],
    ) -> Option<&'a [u8]> {
        let rest = section.sh_size.get(LE).checked_sub(offset)?;
        let length = rest.min(buffer.len() as u64) as usize;
        let start = section.sh_offset.get(LE).checked_add(offset)?;
        self.file.read_exact_at(&mut buffer[..length], start).ok()?;
        Some(&buffer[..length])
    }

    /// The build id in hexadecimal, which is empty if there is none.
    pub fn build_id(&self) -> String {
        const MAX_NOTE_SECTIONS: usize = 64;
        let sections = self.sections.iter();
        let notes = sections.filter(|section| section.sh_type.get(LE) == elf::SHT_NOTE);
        let mut notes = notes.take(MAX_NOTE_SECTIONS);
        let id = notes.find_map(|section| self.build_id_in(section));
        id.unwrap_or_default()
    }

    fn build_id_in(&self, section: &Section) -> Option<String> {
        let bytes = self.read_small(section)?;
        let alignment = section.sh_addralign.get(LE);
        let mut notes = NoteIterator::<FileHeader64<LE>>::new(LE, alignment, &bytes).ok()?;
        loop {
            let note = notes.next().ok()??;
            if note.name() == b"GNU" && note.n_type(LE) == elf::NT_GNU_BUILD_ID {
                return Some(
                    note.desc()
                        .iter()
                        .map(|byte| format!("{byte:02x}"))
                        .collect(),
                );
            }
        }
    }

    /// The checksum by which a debug link tells its file.
    pub fn checksum(&self, max_bytes: u64) -> Option<u32> {
        static CRC: crc::Crc<u32> = crc::Crc::<u32>::new(&crc::CRC_32_ISO_HDLC);
        let mut digest = CRC.digest();
        let mut chunk = vec![0; CHUNK_BYTES];
        let mut offset = 0;
        while offset <= max_bytes {
            match self.file.read_at(&mut chunk, offset).ok()? {
                0 => return Some(digest.finalize()),
                length => {
                    digest.update(&chunk[..length]);
                    offset += length as u64;
                }
            }
        }
        None
    }

    fn compression_of(&self, section: &Section) -> Option<CompressionHeader64<LE>> {
        let is_compressed = section.sh_flags.get(LE).contains(elf::SHF_COMPRESSED);
        is_compressed.then(|| read_struct(&self.file, section.sh_offset.get(LE)))?
    }

    pub fn unpacked_size(&self, section: &Section) -> u64 {
        match self.compression_of(section) {
            Some(compression) => compression.ch_size.get(LE),
            None => section.sh_size.get(LE),
        }
    }

    /// Reads a section that may be compressed. `contents` must have its unpacked size.
    pub fn unpack(&self, section: &Section, contents: &mut [u8]) -> Option<()> {
        let Some(compression) = self.compression_of(section) else {
            return self.read(section, 0, contents).map(|_| ());
        };
        // Tools compress a section only if that makes it smaller.
        let room = section
            .sh_size
            .get(LE)
            .min((contents.len() + CHUNK_BYTES) as u64);
        let mut packed = vec![0; room as usize];
        let packed = self.read(section, size_of_val(&compression) as u64, &mut packed)?;
        let length = match compression.ch_type.get(LE) {
            elf::ELFCOMPRESS_ZLIB => {
                let chunks = std::iter::once(packed);
                miniz_oxide::inflate::decompress_slice_iter_to_slice(contents, chunks, true, false)
                    .ok()?
            }
            elf::ELFCOMPRESS_ZSTD => zstd::bulk::decompress_to_buffer(packed, contents).ok()?,
            _ => return None,
        };
        (length == contents.len()).then_some(())
    }
}

fn read_struct<T: Pod>(file: &File, offset: u64) -> Option<T> {
    let mut bytes = vec![0; size_of::<T>()];
    file.read_exact_at(&mut bytes, offset).ok()?;
    Some(*pod::from_bytes(&bytes).ok()?.0)
}

/// The C string at the start of these bytes.
pub fn until_nul(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or_default()
}
