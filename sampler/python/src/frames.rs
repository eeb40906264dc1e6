//! Follows a thread's chain of frames.

use std::hash::{BuildHasher, Hash, Hasher};

use foldhash::quality::FixedState;

use crate::layout::{FrameLayout, Layout, LineFormat};
use crate::memory::Memory;
use crate::trail::Trail;

/// A deeper stack is not read.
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

/// The address of a thread's innermost frame, or 0. `pointer` is what its state has at
/// `layout.thread.frame`.
#[inline]
pub fn innermost(layout: &Layout, memory: &mut impl Memory, pointer: usize) -> Option<usize> {
    match layout.thread.frame_in_cframe {
        Some(offset) if pointer != 0 => memory.field(pointer, offset),
        _ => Some(pointer),
    }
}

/// A frame's address, and the two words in it that say where it is.
#[derive(Clone, Copy)]
pub struct Link {
    address: usize,
    code: usize,
    position: usize,
}

/// Shows `visit` each frame of the chain that begins at `address`, innermost first, and whether it is
/// one of the interpreter's own.
#[inline]
fn follow<M: Memory>(
    layout: &FrameLayout,
    memory: &mut M,
    mut address: usize,
    mut visit: impl FnMut(&mut M, Link, bool) -> Option<()>,
) -> Option<()> {
    for _ in 0..MAX_DEPTH {
        if address == 0 {
            return Some(());
        }
        let link = Link {
            address,
            code: memory.field(address, layout.code)?,
            position: memory.field(address, layout.position)?,
        };
        let is_internal = match layout.owner {
            Some(owner) => memory.narrow_field(address, owner)? as u8 >= FIRST_INTERNAL_OWNER,
            None => false,
        };
        visit(memory, link, is_internal)?;
        address = memory.field(address, layout.caller)?;
    }
    None
}

/// Replaces `frames` by those of the chain that begins at `address`, innermost first. `visit` is
/// also shown the interpreter's own frames.
#[inline]
pub fn walk(
    layout: &Layout,
    memory: &mut impl Memory,
    address: usize,
    frames: &mut Vec<Frame>,
    mut visit: impl FnMut(Link),
) -> Option<()> {
    let position_mask = match layout.code.instructions {
        Some(_) => usize::MAX,
        None => u32::MAX as usize,
    };
    frames.clear();
    // The copy of a running thread's chain may be torn into a loop. That comes back to a landmark
    // which is moved on ever more seldom.
    let mut landmark = 0;
    let mut steps = 0usize;
    follow(&layout.frame, memory, address, |_, link, is_internal| {
        if link.address == landmark {
            return None;
        }
        steps += 1;
        if steps.is_power_of_two() {
            landmark = link.address;
        }

        visit(link);
        if !is_internal {
            frames.push(Frame {
                code: link.code & !TAG_BITS,
                position: link.position & position_mask,
            });
        }
        Some(())
    })
}

/// A hash of 64 bits that stands for the chain's stack, whatever code has been freed since it was
/// last seen. `None` unless all its code has a version, as it does from 3.12 on.
#[inline]
pub fn fingerprint(
    layout: &Layout,
    memory: &mut impl Memory,
    address: usize,
    trail: &mut Trail,
) -> Option<u64> {
    let version_offset = layout.code.version?;
    let mut hasher = FixedState::default().build_hasher();
    trail.begin_walk();
    follow(
        &layout.frame,
        memory,
        address,
        |memory, link, is_internal| {
            trail.note(link.address);
            if is_internal {
                return Some(());
            }
            let code = link.code & !TAG_BITS;
            trail.note(code + version_offset);
            let version = memory.narrow_field(code, version_offset)? as u32;
            // The position is an address within the code.
            hasher.write_u128(u128::from(version) << 64 | link.position as u128);
            (version != 0).then_some(())
        },
    )?;
    Some(hasher.finish())
}

/// Whether the chain that begins at `address` is still `links`. This is quicker than a walk, since
/// no load has to wait for the one before.
#[inline]
pub fn is_unchanged(
    layout: &Layout,
    memory: &mut impl Memory,
    address: usize,
    links: &[Link],
) -> bool {
    let layout = layout.frame;
    let mut next = Some(address);
    for link in links {
        if next != Some(link.address)
            || memory.field(link.address, layout.position) != Some(link.position)
            || memory.field(link.address, layout.code) != Some(link.code)
        {
            return false;
        }
        next = memory.field(link.address, layout.caller);
    }
    next == Some(0)
}
