//! Holds a layout against what the running interpreter says about itself.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int};

use crate::layout::{Layout, LineFormat, Place};
use crate::memory::{Direct, Memory, WORD};
use crate::symbols::Symbols;

/// The offsets of `tp_basicsize` and `tp_members` in a type.
const TYPE_SIZE: usize = 32;
const TYPE_MEMBERS: usize = 240;

/// The layout of Python 3.`minor`, if the interpreter agrees with it.
pub fn checked_layout(symbols: &Symbols, minor: u8) -> Option<Layout> {
    let mut layout = Layout::of(minor)?;
    check_types(symbols, &layout)?;
    if minor >= 13 {
        take_published(symbols.address(c"_PyRuntime")?, minor, &mut layout)?;
    }
    Some(layout)
}

fn require(condition: bool) -> Option<()> {
    condition.then_some(())
}

/// Types tell the size of their objects, and the offset of each attribute that is a plain field.
fn check_types(symbols: &Symbols, layout: &Layout) -> Option<()> {
    // SAFETY: only fields of static type objects are read.
    let mut memory = unsafe { Direct::new() };
    // This comes first, since it fails in builds whose objects have a larger header. In those,
    // the members would be looked for in the wrong place.
    let text_type = symbols.address(c"PyUnicode_Type")?;
    require(memory.field(text_type, TYPE_SIZE)? == layout.text.other + WORD)?;

    let code = &layout.code;
    let code_type = symbols.address(c"PyCode_Type")?;
    let code_members = memory.field(code_type, TYPE_MEMBERS)?;
    let line_table = match code.line_format {
        LineFormat::Starts => c"co_lnotab",
        LineFormat::Ranges | LineFormat::Locations => c"co_linetable",
    };
    require(member_offset(code_members, line_table)? == code.line_table)?;
    require(member_offset(code_members, c"co_flags")? == code.flags)?;
    require(member_offset(code_members, c"co_firstlineno")? == code.first_line)?;
    require(member_offset(code_members, c"co_filename")? == code.file)?;
    if let Some(instructions) = code.instructions {
        require(member_offset(code_members, c"co_qualname")? == code.name)?;
        return require(memory.field(code_type, TYPE_SIZE)? == instructions);
    }
    require(member_offset(code_members, c"co_name")? == code.name)?;

    let frame_members = memory.field(symbols.address(c"PyFrame_Type")?, TYPE_MEMBERS)?;
    require(member_offset(frame_members, c"f_back")? == layout.frame.caller)?;
    require(member_offset(frame_members, c"f_code")? == layout.frame.code)?;
    // 3.10 computes this attribute.
    let position = member_offset(frame_members, c"f_lasti");
    require(position.is_none_or(|position| position == layout.frame.position))
}

/// CPython's `PyMemberDef`.
#[repr(C)]
struct Member {
    name: *const c_char,
    kind: c_int,
    offset: usize,
    flags: c_int,
    doc: *const c_char,
}

/// Looks `name` up in a type's `tp_members`.
fn member_offset(members: usize, name: &CStr) -> Option<usize> {
    let mut next = members as *const Member;
    loop {
        // SAFETY: the list is null or static, and ends with a member that has no name.
        let member = unsafe { next.as_ref() }.filter(|member| !member.name.is_null())?;
        // SAFETY: a member's name is a C string.
        if unsafe { CStr::from_ptr(member.name) } == name {
            return Some(member.offset);
        }
        next = next.wrapping_add(1);
    }
}

/// Where things are in `_Py_DebugOffsets`, counted in words.
struct Published {
    threads: usize,
    gc: usize,
    gil: usize,
    collecting_in_gc: usize,
    /// The start of the part about thread states.
    thread: usize,
    /// The start of the part about frames.
    frame: usize,
}

const PUBLISHED_BY_3_13: Published = Published {
    threads: 9,
    gc: 10,
    gil: 15,
    collecting_in_gc: 72,
    thread: 19,
    frame: 28,
};

const PUBLISHED_BY_3_14: Published = Published {
    threads: 9,
    gc: 11,
    gil: 16,
    collecting_in_gc: 82,
    thread: 22,
    frame: 31,
};

/// From 3.13 on, the runtime begins with a table of offsets for debuggers.
fn take_published(runtime: usize, minor: u8, layout: &mut Layout) -> Option<()> {
    let at = match minor {
        13 => PUBLISHED_BY_3_13,
        _ => PUBLISHED_BY_3_14,
    };
    // SAFETY: the runtime is static, and far larger than the table.
    let mut memory = unsafe { Direct::new() };
    let mut published = |index: usize| memory.field(runtime, index * WORD);
    require(published(0)?.to_le_bytes() == *b"xdebugpy")?;

    require(published(at.thread + 2)? == layout.thread.next)?;
    require(published(at.thread + 3)? == layout.thread.interpreter)?;
    require(published(at.thread + 4)? == layout.thread.frame)?;
    require(published(at.thread + 5)? == layout.thread.pthread)?;
    require(published(at.thread + 6) == layout.thread.tid)?;
    require(published(at.frame + 1)? == layout.frame.caller)?;
    require(published(at.frame + 2)? == layout.frame.code)?;
    require(published(at.frame + 3)? == layout.frame.position)?;
    require(published(at.frame + 5) == layout.frame.owner)?;

    let collecting = published(at.gc)? + published(at.collecting_in_gc)?;
    layout.threads = published(at.threads)?;
    layout.gil = Some(Place::Interpreter(published(at.gil)?));
    layout.collecting = Some(Place::Interpreter(collecting));
    Some(())
}
