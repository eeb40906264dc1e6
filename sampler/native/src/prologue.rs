//! Works out a frame pointer on x86-64 from the size of the function's frame.
//!
//! The kernel tells only the stack pointer of a blocked thread. A function that was built with a
//! frame pointer, as all are with `-O0`, is unwound by `rbp`, and libc's functions may well have left
//! that in its register. But such a function makes its frame like this:
//!
//! ```text
//! push rbp; mov rbp, rsp    the tables say where this ends,
//! push rbx; ...             and how many of these there are
//! sub rsp, SIZE
//! ```
//!
//! Bytes are matched, and not decoded. So anything that looks like another change of `rsp` makes
//! this give up, and the result must lead to an address that follows a call.

use crate::memory::Process;
use crate::module::Image;
use crate::rule::{Cfa, Rule};
use crate::unwinder::{Frame, Thread};

/// The return address and the caller's `rbp` lie between the frame pointer and the CFA.
const FP_TO_CFA: isize = 16;

/// How far after `mov rbp, rsp` the frame is made at the latest.
const PROLOGUE_BYTES: usize = 64;

/// Enough for the instruction after a call, and the start of the next.
const FOLLOWING_BYTES: usize = 9;

const MAX_FUNCTION_BYTES: usize = 64 << 10;

/// The byte after the opcode, which tells these two operations on `rsp` from others.
const SUBTRACT: u8 = 0xec;
const ADD: u8 = 0xc4;

pub fn recover_fp(
    thread: &mut dyn Thread,
    process: Process,
    image: &Image,
    frame: &Frame,
    rule: &Rule,
) -> Option<usize> {
    let body_bytes = (frame.address + 1).checked_sub(rule.prologue.cfa_since)?;
    if rule.cfa != Cfa::FromFp(FP_TO_CFA) || body_bytes > MAX_FUNCTION_BYTES {
        return None;
    }
    let mut code = vec![0; body_bytes + FOLLOWING_BYTES];
    thread.copy(image, rule.prologue.cfa_since, &mut code)?;
    let (before, after) = code.split_at(body_bytes);

    let saved_bytes = usize::try_from(-rule.prologue.lowest_saved - FP_TO_CFA).ok()?;
    let fp = frame
        .sp
        .checked_add(saved_bytes + unsaved_bytes(before, after)?)?;
    // Every frame is aligned, for which LLVM pushes a spare register that the tables leave out.
    let fp = fp.checked_next_multiple_of(16)?;

    let return_address = thread.stack_word(fp + 8)?;
    let mut call = [0; 7];
    process.copy(return_address.checked_sub(call.len())?, &mut call)?;
    ends_with_call(call).then_some(fp)
}

/// How many bytes the function has on the stack below its saved registers, given its code before
/// and after the present address.
fn unsaved_bytes(before: &[u8], after: &[u8]) -> Option<usize> {
    if before.windows(3).any(moves_sp_by_unknown_amount) {
        return None;
    }
    let mut starts = 0..before.len().min(PROLOGUE_BYTES);
    let locals = starts.find_map(|start| Adjustment::parse(&before[start..], SUBTRACT));
    let locals = locals.map_or(0, |adjustment| adjustment.amount);

    // Arguments that were pushed for the call are dropped right after it. So is the whole frame
    // before a return, but then a `pop` follows.
    let Some(dropped) = Adjustment::parse(after, ADD) else {
        return Some(locals);
    };
    match after[dropped.length..] {
        [0x58..=0x5f, ..] | [0x41, 0x58..=0x5f, ..] => Some(dropped.amount),
        _ => Some(locals + dropped.amount),
    }
}

/// Whether this is `sub rsp, REGISTER`, as for `alloca`, or `and rsp, MASK`.
fn moves_sp_by_unknown_amount(code: &[u8]) -> bool {
    match *code {
        [0x48 | 0x4c, 0x29, operands] => operands & 0xc7 == 0xc4,
        [0x48, 0x81 | 0x83, 0xe4] => true,
        _ => false,
    }
}

/// An instruction that moves `rsp` by a constant.
struct Adjustment {
    amount: usize,
    length: usize,
}

impl Adjustment {
    fn parse(code: &[u8], operation: u8) -> Option<Self> {
        let (actual, amount, length) = match *code {
            [0x48, 0x83, actual, byte, ..] => (actual, i32::from(byte as i8), 4),
            [0x48, 0x81, actual, a, b, c, d, ..] => (actual, i32::from_le_bytes([a, b, c, d]), 7),
            _ => return None,
        };
        // Compilers add -128 to subtract 128, since that fits a byte.
        let meant = match actual {
            ADD if amount < 0 => SUBTRACT,
            SUBTRACT if amount < 0 => ADD,
            _ => actual,
        };
        (meant == operation).then_some(Adjustment {
            amount: amount.unsigned_abs() as usize,
            length,
        })
    }
}

/// Whether these bytes end with a direct call, or with an indirect one of any length.
fn ends_with_call(code: [u8; 7]) -> bool {
    let is_indirect = |bytes: &[u8]| bytes[0] == 0xff && bytes[1] & 0x38 == 0x10;
    code[2] == 0xe8 || code.windows(2).any(is_indirect)
}
