//! Reads the stack of a thread that may be running.
//!
//! Its frames are copied twice in each of several system calls, and only what all copies agree on is
//! believed.
//! Their code must have been copied before that, and be found unchanged after it.
//!
//! A loop that turns about as fast as a copy is made tears the copies of one call alike, and so puts
//! a function under the wrong line of its caller. The next call copies in the opposite order, and
//! so tears the other way, which makes this rare. Only stopping the thread would rule it out.

use wire::stack::SharedStack;

use crate::cache::Cache;
use crate::frames::{self, Frame};
use crate::interpreter::Interpreter;
use crate::layout::Layout;
use crate::memory::Memory;
use crate::snapshot::Snapshot;

/// The bytes that the cache of one process may take.
const CACHE_LIMIT: usize = 2 << 20;
/// A thread that stands still takes three at first: to find its frames, to copy its code, and to
/// confirm both. Later it takes one.
const ATTEMPTS: usize = 8;

/// No attempt gave a stack that could be trusted.
pub struct Torn;

pub struct StackReader {
    cache: Cache,
    code_memory: Snapshot,
    frames: Vec<Frame>,
    later_frames: Vec<Frame>,
}

impl StackReader {
    pub fn new(pid: u32) -> StackReader {
        StackReader {
            cache: Cache::default(),
            code_memory: Snapshot::new(pid),
            frames: Vec::new(),
            later_frames: Vec::new(),
        }
    }

    /// The stack of the thread whose state is at `state`. `memory` is kept for that thread.
    pub fn read(
        &mut self,
        interpreter: &Interpreter,
        state: usize,
        memory: &mut Snapshot,
    ) -> Result<Option<SharedStack>, Torn> {
        self.cache.trim(CACHE_LIMIT);
        for _ in 0..ATTEMPTS {
            if self.capture(&interpreter.layout, state, memory).is_none() {
                continue;
            }
            if let Ok(stack) = self.name(interpreter) {
                return Ok(stack);
            }
        }
        Err(Torn)
    }

    /// Sets `frames` to those that lasted from the first copy to the last.
    fn capture(&mut self, layout: &Layout, state: usize, memory: &mut Snapshot) -> Option<()> {
        memory.retake(2);
        walk(layout, &mut memory.view(0), state, &mut self.frames)?;
        self.keep_lasting(layout, state, memory, 1)?;

        // Before 3.11 each frame is an object of its own, and copies of scattered frames tear more.
        let has_scattered_frames = layout.code.instructions.is_none();
        let needed_copies = if has_scattered_frames { 8 } else { 2 };
        let mut copies = 0;
        for call in 0..needed_copies {
            if call % 2 == 0 {
                memory.retake_backwards(2);
            } else {
                memory.retake(2);
            }
            // A copy that is torn beyond reading says nothing against the others.
            for copy in 0..2 {
                copies += u32::from(self.keep_lasting(layout, state, memory, copy).is_some());
            }
            if copies >= needed_copies {
                return Some(());
            }
        }
        None
    }

    /// Leaves in `frames` those that a later copy has too.
    fn keep_lasting(
        &mut self,
        layout: &Layout,
        state: usize,
        memory: &mut Snapshot,
        copy: usize,
    ) -> Option<()> {
        walk(
            layout,
            &mut memory.view(copy),
            state,
            &mut self.later_frames,
        )?;
        if !memory.is_whole() {
            return None;
        }
        let lasting = count_lasting(&self.frames, &self.later_frames);
        if lasting == 0 && self.frames != self.later_frames {
            return None;
        }
        self.frames.drain(..self.frames.len() - lasting);
        Some(())
    }

    /// The stack of `frames`. If their code is not known, this copies it for the next attempt.
    fn name(&mut self, interpreter: &Interpreter) -> Result<Option<SharedStack>, Torn> {
        let Some(&outermost) = self.frames.last() else {
            return Ok(None);
        };
        // A generator that yields loses its caller, so the chain has ended too early.
        let is_cut_off = self
            .cache
            .code(outermost)
            .is_some_and(|code| code.is_resumable);
        let index = self.cache.find(&self.frames);
        match index.or_else(|| self.cache.add(&interpreter.layout, &self.frames)) {
            Some(index) => {
                let known = self.cache.stack(index);
                self.code_memory.take(&mut known.evidence.ranges());
                if known.evidence.holds(&mut self.code_memory.view(0)) {
                    return if is_cut_off {
                        Err(Torn)
                    } else {
                        Ok(known.stack.clone())
                    };
                }
            }
            None => {
                let codes = self.frames.iter().map(|frame| frame.code);
                self.code_memory
                    .take(&mut codes.map(|code| code..code.saturating_add(1)));
            }
        }
        let mut memory = self.code_memory.view(0);
        self.cache.renew(interpreter, &mut memory, &self.frames);
        Err(Torn)
    }
}

fn walk(
    layout: &Layout,
    memory: &mut impl Memory,
    state: usize,
    frames: &mut Vec<Frame>,
) -> Option<()> {
    let pointer = memory.field(state, layout.thread.frame)?;
    let innermost = frames::innermost(layout, memory, pointer)?;
    frames::walk(layout, memory, innermost, frames, drop)
}

/// How many of the outermost frames are in both chains. The last of them may have moved on within
/// its code, and then whatever it called is not the same call.
fn count_lasting(first: &[Frame], second: &[Frame]) -> usize {
    let mut count = 0;
    for (before, after) in first.iter().rev().zip(second.iter().rev()) {
        count += usize::from(before.code == after.code);
        if before != after {
            break;
        }
    }
    count
}
