//! Reads the stack of a thread that may be running.
//!
//! Its frames are copied twice in one system call, and only what both copies agree on is believed.
//! Their code must have been copied before that, and be found unchanged after it.
//!
//! A loop that turns within a microsecond can tear both copies alike, and so put a function under
//! the wrong line of its caller. That is rare, and only stopping the thread would rule it out.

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
    second_frames: Vec<Frame>,
}

impl StackReader {
    pub fn new(pid: u32) -> StackReader {
        StackReader {
            cache: Cache::default(),
            code_memory: Snapshot::new(pid),
            frames: Vec::new(),
            second_frames: Vec::new(),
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

    /// Sets `frames` to those that lasted from the first copy to the second.
    fn capture(&mut self, layout: &Layout, state: usize, memory: &mut Snapshot) -> Option<()> {
        memory.retake(2);
        walk(layout, &mut memory.view(0), state, &mut self.frames)?;
        walk(layout, &mut memory.view(1), state, &mut self.second_frames)?;
        if !memory.is_whole() {
            return None;
        }
        let lasting = count_lasting(&self.frames, &self.second_frames);
        if lasting == 0 && self.frames != self.second_frames {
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
