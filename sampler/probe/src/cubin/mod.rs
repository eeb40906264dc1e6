//! Reads a cubin, the ELF file of a CUDA module, for what stands at a sampled instruction.

mod instruction;
mod lines;
#[cfg(test)]
mod tests;

use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection, ObjectSymbol, SymbolKind};
use rustc_hash::FxHashMap;
use wire::stalls::{Operation, StallReason};

use self::instruction::{INSTRUCTION_BYTES, Instruction};
pub use self::lines::SourceLine;
use self::lines::{LINE_SECTION, LineTable};

type Elf<'a> = ElfFile64<'a, LittleEndian>;

/// How many instructions are searched for the one that a warp waits for.
const MAX_SEARCHED: usize = 4096;

/// Whether a module was compiled with source lines. This reads only its headers.
pub fn has_lines(image: &[u8]) -> bool {
    Elf::parse(image).is_ok_and(|elf| elf.section_by_name(LINE_SECTION).is_some())
}

/// Every function has a section of its own, which begins at address 0. This tells them apart.
fn address_in(section: usize, offset: u64) -> u64 {
    ((section as u64) << 32).wrapping_add(offset)
}

/// The functions of one module.
#[derive(Default)]
pub struct Cubin {
    functions: FxHashMap<String, Function>,
    lines: LineTable,
}

struct Function {
    /// The [`address_in`] its section.
    address: u64,
    instructions: Vec<Instruction>,
}

impl Cubin {
    /// Reads a module. What is damaged in it is left out.
    pub fn read(image: &[u8]) -> Self {
        let Ok(elf) = Elf::parse(image) else {
            return Cubin::default();
        };
        let mut functions = FxHashMap::default();
        // Symbols may overlap, so the image's own size bounds what is decoded.
        let mut room = 2 * image.len();
        for symbol in elf
            .symbols()
            .filter(|symbol| symbol.kind() == SymbolKind::Text)
        {
            if let Ok(name) = symbol.name()
                && let Some(index) = symbol.section_index()
                && let Ok(section) = elf.section_by_index(index)
                && let Ok(Some(code)) = section.data_range(symbol.address(), symbol.size())
                && code.len() <= room
            {
                room -= code.len();
                let function = Function {
                    address: address_in(index.0, symbol.address()),
                    instructions: Instruction::decode_all(code),
                };
                functions.insert(name.to_owned(), function);
            }
        }
        Cubin {
            functions,
            lines: LineTable::read(&elf),
        }
    }

    /// Finds a function by its mangled name.
    pub fn function(&self, name: &str) -> Option<Code<'_>> {
        Some(Code {
            function: self.functions.get(name)?,
            lines: &self.lines,
        })
    }
}

/// The code of one function. Its instructions are known by their offsets in bytes.
#[derive(Clone, Copy)]
pub struct Code<'a> {
    function: &'a Function,
    lines: &'a LineTable,
}

impl<'a> Code<'a> {
    pub fn has_lines(self) -> bool {
        self.lines.find(self.function.address).is_some()
    }

    pub fn line(self, offset: u64) -> Option<SourceLine<'a>> {
        self.instruction(offset)?;
        self.lines.find(self.function.address.wrapping_add(offset))
    }

    pub fn operation(self, offset: u64) -> Operation {
        self.instruction(offset)
            .map_or(Operation::OTHER, |instruction| instruction.operation)
    }

    /// The most bytes that an instruction of this operation moves for one thread, or 0.
    pub fn widest(self, operation: Operation) -> u8 {
        let instructions = self.function.instructions.iter();
        let of_operation = instructions.filter(|instruction| instruction.operation == operation);
        of_operation
            .map(|instruction| instruction.bytes)
            .max()
            .unwrap_or(0)
    }

    /// Finds the instruction that a warp waits for, if it is stalled at `offset` for this reason.
    ///
    /// That is the nearest one before it that fits. Branches are not followed, but the search goes
    /// on from the function's end, since a loop may load a value for its next turn.
    pub fn awaited(self, offset: u64, reason: StallReason) -> Option<u64> {
        let waiter = self.instruction(offset)?;
        let instructions = &self.function.instructions;
        let position = offset as usize / INSTRUCTION_BYTES;
        let earlier = (0..position).rev();
        let later = (position..instructions.len()).rev();
        let mut candidates = earlier
            .chain(later)
            .take(waiter.reach(reason).min(MAX_SEARCHED));
        let found = candidates.find(|&other| waiter.can_await(&instructions[other], reason))?;
        Some((found * INSTRUCTION_BYTES) as u64)
    }

    fn instruction(self, offset: u64) -> Option<&'a Instruction> {
        self.function
            .instructions
            .get(offset as usize / INSTRUCTION_BYTES)
    }
}
