//! Our copy of a code object, and the facts that show whether it is still the one at its address.
//!
//! Code objects are freed and their addresses reused, often with their names and line tables at the
//! old addresses too. From 3.12 on, a version tells them apart. Before that, only their contents do.

use std::sync::Arc;

use wire::stack::{Entry, EntryKind};

use crate::interpreter::Interpreter;
use crate::layout::{CodeLayout, TextLayout, object};
use crate::lines;
use crate::memory::{Fact, Memory, Noting, WORD, all_hold};

/// Longer names are cut to this many characters.
const MAX_TEXT: usize = 4096;
/// Code with a larger line table has no lines.
const MAX_LINE_TABLE: usize = 1 << 20;
/// `CO_GENERATOR`, `CO_COROUTINE` and `CO_ASYNC_GENERATOR`.
const RESUMABLE_FLAGS: usize = 0x20 | 0x80 | 0x200;

pub struct Code {
    function: Arc<str>,
    file: Arc<str>,
    first_line: i32,
    line_table: Vec<u8>,
    /// The bytes of code before the first instruction that a program can see.
    prologue: usize,
    /// Whether it is a generator or a coroutine.
    pub is_resumable: bool,
    facts: Vec<Fact>,
    /// How many of `facts` come before those that are the line table's words.
    facts_before_table: usize,
}

impl Code {
    /// Copies the code object at `address`. `None` if there is something else.
    pub fn read(
        interpreter: &Interpreter,
        memory: &mut dyn Memory,
        address: usize,
    ) -> Option<Code> {
        let layout = &interpreter.layout.code;
        if memory.field(address, object::TYPE)? != interpreter.code_type {
            return None;
        }
        let version = read_version(layout, memory, address);
        let flags = memory.narrow_field(address, layout.flags)?;
        let first_traceable = match layout.first_traceable {
            Some(offset) => memory.narrow_field(address, offset)? as u32,
            None => 0,
        };

        let mut noting = Noting {
            memory,
            facts: Vec::new(),
        };
        let first_line = noting.narrow_field(address, layout.first_line)? as i32;
        let name = noting.field(address, layout.name)?;
        let function = read_text(&interpreter.layout.text, &mut noting, name)?;
        let file = noting.field(address, layout.file)?;
        let file = read_text(&interpreter.layout.text, &mut noting, file)?;
        let table = noting.field(address, layout.line_table)?;
        let table_length = noting.field(table, object::LENGTH)?;
        let facts_before_table = noting.facts.len();
        let mut code = Code {
            function,
            file,
            first_line: 0,
            line_table: Vec::new(),
            prologue: 2 * first_traceable as usize,
            is_resumable: flags & RESUMABLE_FLAGS != 0,
            facts: Vec::new(),
            facts_before_table,
        };
        if table_length <= MAX_LINE_TABLE {
            let data = table.wrapping_add(object::BYTES_DATA);
            code.line_table = read_bytes(&mut noting, data, table_length)?;
            code.first_line = first_line;
        }
        code.facts = version.map_or(noting.facts, |version| vec![version]);
        Some(code)
    }

    /// Whether this is still a copy of the live code object at its address.
    pub fn is_current(&self, memory: &mut impl Memory) -> bool {
        all_hold(&self.facts, memory)
    }

    /// Describes a frame that is `offset` bytes into this code.
    pub fn describe(&self, layout: &CodeLayout, offset: isize) -> Described<'_> {
        let line = match usize::try_from(offset) {
            Ok(offset) => lines::find(
                layout.line_format,
                &self.line_table,
                self.first_line,
                offset,
            ),
            Err(_) => lines::Line {
                number: self.first_line.max(0) as u32,
                bytes_used: 0,
            },
        };
        let is_hidden = layout.first_traceable.is_some() && offset < self.prologue as isize;
        let entry = Entry {
            kind: EntryKind::PYTHON,
            function: self.function.clone(),
            file: self.file.clone(),
            line: line.number,
        };
        let facts_used = self.facts_before_table + line.bytes_used.div_ceil(WORD);
        Described {
            entry: (!is_hidden).then_some(entry),
            facts: &self.facts[..facts_used.min(self.facts.len())],
        }
    }

    /// Roughly the memory that this takes.
    pub fn size(&self) -> usize {
        let texts = self.function.len() + self.file.len();
        size_of::<Code>() + texts + self.line_table.len() + size_of_val(&*self.facts)
    }
}

/// What a frame stands for, and the facts that this rests on.
pub struct Described<'a> {
    /// `None` if the frame has yet to begin, in which case Python hides it too.
    pub entry: Option<Entry<Arc<str>>>,
    pub facts: &'a [Fact],
}

/// The word that holds the code's version. The version is 0 once the interpreter has run out.
fn read_version(layout: &CodeLayout, memory: &mut dyn Memory, code: usize) -> Option<Fact> {
    let offset = layout.version?;
    let address = code.wrapping_add(offset - offset % WORD);
    let value = memory.word(address)?;
    let version = (value >> (8 * (offset % WORD))) as u32;
    (version != 0).then_some(Fact { address, value })
}

fn read_text(layout: &TextLayout, noting: &mut Noting, text: usize) -> Option<Arc<str>> {
    const NO_HASH: usize = usize::MAX;
    const IS_COMPACT: usize = 1 << 5;
    const IS_ASCII: usize = 1 << 6;

    let length = noting.field(text, object::LENGTH)?.min(MAX_TEXT);
    // A hash stands for all the characters, and is much quicker to check.
    let memory: &mut dyn Memory = if noting.memory.field(text, object::TEXT_HASH)? == NO_HASH {
        noting
    } else {
        noting.field(text, object::TEXT_HASH)?;
        noting.memory
    };
    let state = memory.field(text, object::TEXT_STATE)?;
    let width = state >> 2 & 7;
    if !matches!(width, 1 | 2 | 4) {
        return None;
    }
    let data = if state & IS_COMPACT == 0 {
        memory.field(text, layout.other)?
    } else if state & IS_ASCII == 0 {
        text.wrapping_add(layout.other)
    } else {
        text.wrapping_add(layout.ascii)
    };
    let bytes = read_bytes(memory, data, length * width)?;
    let text: String = bytes.chunks(width).map(character).collect();
    Some(text.into())
}

fn character(bytes: &[u8]) -> char {
    let high_first = bytes.iter().rev();
    let number = high_first.fold(0, |number, &byte| number << 8 | u32::from(byte));
    char::from_u32(number).unwrap_or(char::REPLACEMENT_CHARACTER)
}

/// Reads whole words, of which the last cannot reach into another page.
fn read_bytes(memory: &mut dyn Memory, address: usize, length: usize) -> Option<Vec<u8>> {
    let mut bytes = Vec::with_capacity(length.next_multiple_of(WORD));
    for offset in (0..length).step_by(WORD) {
        bytes.extend(memory.field(address, offset)?.to_le_bytes());
    }
    bytes.truncate(length);
    Some(bytes)
}
