//! Our copy of a code object, and the evidence that shows whether it is still the one at its address.
//!
//! Code objects are freed and their addresses reused, often with their names and line tables at the
//! old addresses too. From 3.12 on, a version tells them apart. Before that, only their contents do.
//!
//! An interpreter that is started anew counts its versions afresh. A thread that outlives the old one
//! would mistake code that has both the address and the version of some old code.

use std::sync::Arc;

use wire::stack::{Entry, EntryKind};

use crate::evidence::{Evidence, Span};
use crate::interpreter::Interpreter;
use crate::layout::{CodeLayout, TextLayout, object};
use crate::lines;
use crate::memory::{Memory, WORD};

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
    /// `None` if it is too large.
    line_table: Option<Span>,
    /// The bytes of code before the first instruction that a program can see.
    prologue: usize,
    /// Whether it is a generator or a coroutine.
    pub is_resumable: bool,
    has_version: bool,
    /// Its version, or else all that was copied but the line table.
    pub evidence: Evidence,
}

/// What a frame stands for.
pub struct Described {
    /// `None` if the frame has yet to begin, in which case Python hides it too.
    pub entry: Option<Entry<Arc<str>>>,
    /// The part of the line table that this rests on, beside the code's evidence.
    pub line_evidence: Option<Span>,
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

        let mut evidence = Evidence::default();
        let first_line = note_int(&mut evidence, memory, address, layout.first_line)?;
        let name = evidence.note(memory, address, layout.name)?;
        let function = read_text(&interpreter.layout.text, &mut evidence, memory, name)?;
        let file = evidence.note(memory, address, layout.file)?;
        let file = read_text(&interpreter.layout.text, &mut evidence, memory, file)?;
        let table = evidence.note(memory, address, layout.line_table)?;
        let table_data = table.wrapping_add(object::BYTES_DATA);
        let line_table = match evidence.note(memory, table, object::LENGTH)? {
            length @ ..=MAX_LINE_TABLE => Some(Span::read(memory, table_data, length)?),
            _ => None,
        };
        Some(Code {
            function,
            file,
            first_line,
            line_table,
            prologue: 2 * first_traceable as usize,
            is_resumable: flags & RESUMABLE_FLAGS != 0,
            has_version: version.is_some(),
            evidence: version.unwrap_or(evidence),
        })
    }

    /// Whether this is still a copy of the live code object at its address.
    pub fn is_current(&self, memory: &mut impl Memory) -> bool {
        let table = self.line_table.as_ref().filter(|_| !self.has_version);
        self.evidence.holds(memory)
            && table.is_none_or(|table| memory.has_bytes(table.address, &table.bytes))
    }

    /// Describes a frame that is `offset` bytes into this code.
    pub fn describe(&self, layout: &CodeLayout, offset: isize) -> Described {
        let mut entry = Entry {
            kind: EntryKind::PYTHON,
            function: self.function.clone(),
            file: self.file.clone(),
            line: 0,
        };
        let mut line_evidence = None;
        if offset < 0 {
            entry.line = self.first_line.max(0) as u32;
        } else if let Some(table) = &self.line_table {
            let format = layout.line_format;
            let line = lines::find(format, &table.bytes, self.first_line, offset as usize);
            entry.line = line.number;
            line_evidence = (!self.has_version).then(|| Span {
                length: line.bytes_used,
                ..table.clone()
            });
        }
        let is_hidden = layout.first_traceable.is_some() && offset < self.prologue as isize;
        Described {
            entry: (!is_hidden).then_some(entry),
            line_evidence,
        }
    }

    /// Roughly the memory that this takes.
    pub fn size(&self) -> usize {
        let spans = self.evidence.spans.iter().chain(&self.line_table);
        let copied: usize = spans.map(|span| span.length).sum();
        size_of::<Code>() + self.function.len() + self.file.len() + copied + self.evidence.size()
    }
}

/// Notes the word that holds a field of 32 bits, and returns the field.
fn note_int(
    evidence: &mut Evidence,
    memory: &mut dyn Memory,
    base: usize,
    offset: usize,
) -> Option<i32> {
    let within = offset % WORD;
    Some((evidence.note(memory, base, offset - within)? >> (8 * within)) as i32)
}

/// The code's version, as evidence. There is none once the interpreter has run out of them.
fn read_version(layout: &CodeLayout, memory: &mut dyn Memory, code: usize) -> Option<Evidence> {
    let mut evidence = Evidence::default();
    let version = note_int(&mut evidence, memory, code, layout.version?)?;
    (version != 0).then_some(evidence)
}

fn read_text(
    layout: &TextLayout,
    evidence: &mut Evidence,
    memory: &mut dyn Memory,
    text: usize,
) -> Option<Arc<str>> {
    const NO_HASH: usize = usize::MAX;
    const IS_COMPACT: usize = 1 << 5;
    const IS_ASCII: usize = 1 << 6;

    // A hash stands for all the rest, and is quicker to check.
    let mut unneeded = Evidence::default();
    let evidence = if memory.field(text, object::TEXT_HASH)? == NO_HASH {
        evidence
    } else {
        evidence.note(memory, text, object::TEXT_HASH)?;
        &mut unneeded
    };
    let length = evidence.note(memory, text, object::LENGTH)?.min(MAX_TEXT);
    let state = evidence.note(memory, text, object::TEXT_STATE)?;
    let width = state >> 2 & 7;
    if !matches!(width, 1 | 2 | 4) {
        return None;
    }
    let data = if state & IS_COMPACT == 0 {
        evidence.note(memory, text, layout.other)?
    } else if state & IS_ASCII == 0 {
        text.wrapping_add(layout.other)
    } else {
        text.wrapping_add(layout.ascii)
    };
    let span = Span::read(memory, data, length * width)?;
    let text: String = span.bytes.chunks(width).map(character).collect();
    evidence.spans.push(span);
    Some(text.into())
}

fn character(bytes: &[u8]) -> char {
    let high_first = bytes.iter().rev();
    let number = high_first.fold(0, |number, &byte| number << 8 | u32::from(byte));
    char::from_u32(number).unwrap_or(char::REPLACEMENT_CHARACTER)
}
