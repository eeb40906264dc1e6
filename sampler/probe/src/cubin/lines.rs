//! The source lines of a module's instructions.
//!
//! They stand in DWARF's line table, to which NVIDIA adds where each function was inlined. CUPTI's
//! own look-up gives one line only, which for `atomicAdd` would be in a header of CUDA's.

use gimli::{
    DebugLine, DebugLineOffset, DwLne, EndianSlice, IncompleteLineProgram, LineInstruction,
    LineProgramHeader, LineRow, LittleEndian, Reader,
};
use object::{Object, ObjectSection, ObjectSymbol, RelocationTarget};

use super::{Elf, address_in};

pub const LINE_SECTION: &str = ".debug_line";

/// NVIDIA's instruction that names the row at which the following ones were inlined. It counts the
/// rows of the sequence from 1, and 0 ends the inlining.
const INLINED_AT: DwLne = DwLne(0x90);

const ADDRESS_BYTES: usize = 8;

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

struct Row {
    address: u64,
    /// The position among the table's files. The row that ends a function has none.
    file: Option<usize>,
    line: u32,
    /// The position of the earlier row at which this one was inlined.
    caller: Option<usize>,
}

#[derive(Default)]
pub struct LineTable {
    files: Vec<String>,
    rows: Vec<Row>,
    /// The positions of the rows, in order of address. Of equals, the innermost comes last.
    by_address: Vec<usize>,
}

/// A line of a source file.
#[derive(Clone, Copy)]
pub struct SourceLine<'a> {
    pub file: &'a str,
    pub line: u32,
    table: &'a LineTable,
    caller: Option<usize>,
}

impl SourceLine<'_> {
    /// The line at which this line's function was inlined.
    pub fn caller(self) -> Option<Self> {
        self.table.line_of_row(self.caller?)
    }
}

impl LineTable {
    pub fn read(elf: &Elf<'_>) -> Self {
        let mut table = LineTable::default();
        let section = relocated_section(elf).unwrap_or_default();
        let programs = DebugLine::new(&section, LittleEndian);
        let mut offset = 0;
        while let Ok(program) =
            programs.program(DebugLineOffset(offset), ADDRESS_BYTES as u8, None, None)
        {
            let header = program.header();
            offset += header.unit_length() + usize::from(header.format().initial_length_size());
            // The rows before a damaged one are still right.
            let _ = table.run(program);
        }
        table.by_address = (0..table.rows.len()).collect();
        table.by_address.sort_unstable_by_key(|&position| {
            let row = &table.rows[position];
            (row.address, row.file.is_some(), position)
        });
        table
    }

    /// Adds the files and the rows of one line program.
    fn run(&mut self, mut program: IncompleteLineProgram<Bytes<'_>>) -> gimli::Result<()> {
        let header = program.header().clone();
        let first_file = self.files.len();
        self.files.extend(paths(&header));
        // Before DWARF 5, files are numbered from 1.
        let first_number = u64::from(header.version() < 5);

        let mut instructions = header.instructions();
        let mut state = LineRow::new(&header);
        let mut sequence_start = self.rows.len();
        let mut caller = None;
        while let Some(instruction) = instructions.next_instruction(&header)? {
            if let LineInstruction::UnknownExtended(INLINED_AT, mut operands) = instruction {
                let number = operands.read_uleb128()? as usize;
                let known = 1..=self.rows.len() - sequence_start;
                caller = known.contains(&number).then(|| sequence_start + number - 1);
            }
            if !state.execute(instruction, &mut program)? {
                continue;
            }

            let file = state.file_index().checked_sub(first_number);
            let file = file.map(|file| first_file.saturating_add(file as usize));
            self.rows.push(Row {
                address: state.address(),
                file: file.filter(|_| !state.end_sequence()),
                line: state.line().map_or(0, |line| line.get() as u32),
                caller,
            });
            if state.end_sequence() {
                sequence_start = self.rows.len();
                caller = None;
            }
            state.reset(&header);
        }
        Ok(())
    }

    /// Finds the innermost line of the instruction at an [`address_in`] its section.
    pub fn find(&self, address: u64) -> Option<SourceLine<'_>> {
        let reached = self
            .by_address
            .partition_point(|&position| self.rows[position].address <= address);
        self.line_of_row(self.by_address[reached.checked_sub(1)?])
    }

    fn line_of_row(&self, position: usize) -> Option<SourceLine<'_>> {
        let row = self.rows.get(position).filter(|row| row.line != 0)?;
        Some(SourceLine {
            file: self.files.get(row.file?)?,
            line: row.line,
            table: self,
            caller: row.caller,
        })
    }
}

/// Copies the section of lines, with the address of each function filled in.
fn relocated_section(elf: &Elf<'_>) -> Option<Vec<u8>> {
    let section = elf.section_by_name(LINE_SECTION)?;
    let mut bytes = section.data().ok()?.to_vec();
    for (offset, relocation) in section.relocations() {
        if let RelocationTarget::Symbol(index) = relocation.target()
            && let Ok(symbol) = elf.symbol_by_index(index)
            && let Some(target) = symbol.section_index()
            && elf
                .section_by_index(target)
                .is_ok_and(|target| is_code(&target))
            && let Some(rest) = bytes.get_mut(offset as usize..)
            && let Some(field) = rest.first_chunk_mut::<ADDRESS_BYTES>()
        {
            let addend = if relocation.has_implicit_addend() {
                i64::from_le_bytes(*field)
            } else {
                relocation.addend()
            };
            let address = address_in(target.0, symbol.address()).wrapping_add_signed(addend);
            *field = address.to_le_bytes();
        }
    }
    Some(bytes)
}

fn is_code<'a>(section: &impl ObjectSection<'a>) -> bool {
    section.name().is_ok_and(|name| name.starts_with(".text"))
}

/// Lists the paths of a line program's files.
fn paths(header: &LineProgramHeader<Bytes<'_>>) -> Vec<String> {
    let text = |value| match value {
        Some(gimli::AttributeValue::String(bytes)) => {
            String::from_utf8_lossy(Bytes::slice(&bytes)).into_owned()
        }
        _ => String::new(),
    };
    let mut paths = Vec::new();
    for file in header.file_names() {
        let folder = text(file.directory(header));
        let name = text(Some(file.path_name()));
        paths.push(if folder.is_empty() || name.starts_with('/') {
            name
        } else {
            format!("{folder}/{name}")
        });
    }
    paths
}
