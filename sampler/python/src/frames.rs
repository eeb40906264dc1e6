//! Follows a thread's chain of frames.

use std::hash::{Hash, Hasher};

use crate::layout::{Layout, LineFormat};
use crate::memory::Memory;

/// A deeper stack is not read. The limit also ends a walk along a torn chain that loops.
const MAX_DEPTH: usize = 1 << 15;
/// Frames with this owner or a higher one are the interpreter's own.
const FIRST_INTERNAL_OWNER: u8 = 3;
/// From 3.14 on, the low bits of a frame's reference to its code are a tag.
const TAG_BITS: usize = 3;

/// A place in a code object.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Frame {
    pub code: usize,
    /// The current instruction, in the form that the release has.
    position: usize,
}

impl Frame {
    /// How many bytes into its code the frame is. This is negative before the first instruction.
    pub fn offset(self, layout: &Layout) -> isize {
        match layout.code.instructions {
            Some(start) => self.position.wrapping_sub(self.code).wrapping_sub(start) as isize,
            None if layout.code.line_format == LineFormat::Ranges => {
                2 * self.position as i32 as isize
            }
            None => self.position as i32 as isize,
        }
    }
}

impl Hash for Frame {
    // One word for each frame, as the hash of a stack is on the path of every launch.
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_usize(self.code.rotate_left(24) ^ self.position);
    }
}

/// The address of a thread's innermost frame, or 0. `link` is what its state has at
/// `layout.thread.frame`.
#[inline]
pub fn innermost(layout: &Layout, memory: &mut impl Memory, link: usize) -> Option<usize> {
    match layout.thread.frame_in_cframe {
        Some(offset) if link != 0 => memory.field(link, offset),
        _ => Some(link),
    }
}

/// Replaces `frames` by the chain that begins at `address`, innermost first, and returns whether
/// they differ from what was there. After `None` they mean nothing.
#[inline]
pub fn walk(
    layout: &Layout,
    memory: &mut impl Memory,
    mut address: usize,
    frames: &mut Vec<Frame>,
) -> Option<bool> {
    let position_mask = match layout.code.instructions {
        Some(_) => usize::MAX,
        None => u32::MAX as usize,
    };
    let layout = layout.frame;
    let mut depth = 0;
    let mut has_changed = false;
    for _ in 0..2 * MAX_DEPTH {
        if address == 0 {
            has_changed |= depth != frames.len();
            frames.truncate(depth);
            return (depth <= MAX_DEPTH).then_some(has_changed);
        }
        let is_internal = match layout.owner {
            Some(owner) => memory.narrow_field(address, owner)? as u8 >= FIRST_INTERNAL_OWNER,
            None => false,
        };
        if !is_internal {
            let frame = Frame {
                code: memory.field(address, layout.code)? & !TAG_BITS,
                position: memory.field(address, layout.position)? & position_mask,
            };
            if let Some(known) = frames.get_mut(depth) {
                has_changed |= *known != frame;
                *known = frame;
            } else {
                has_changed = true;
                frames.push(frame);
            }
            depth += 1;
        }
        address = memory.field(address, layout.caller)?;
    }
    None
}
