//! The calling thread's own stack.
#![allow(unsafe_code)]

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;
use wire::stack::SharedStack;

use crate::cache::{Cache, StackIndex};
use crate::frames::{self, Frame, Link};
use crate::interpreter::Interpreter;
use crate::memory::{Direct, Memory};
use crate::system;
use crate::trail::Trail;

/// The bytes that one thread's cache may take, which is enough for some thousands of stacks.
const CACHE_LIMIT: usize = 8 << 20;

/// How many fingerprints one thread keeps, before it forgets them all.
const MAX_FINGERPRINTS: usize = 7000;

/// Reads the stacks of the thread that calls it. Each thread needs one.
#[derive(Default)]
pub struct OwnStacks {
    /// The quick way to a stack. A launch finds the processor's caches cold, so what counts is how
    /// many places in memory it reads.
    by_fingerprint: FxHashMap<u64, Option<SharedStack>>,
    by_frames: StacksByFrames,
    trail: Trail,
}

/// The way to a stack that works with every release.
#[derive(Default)]
struct StacksByFrames {
    cache: Cache,
    /// The frames of the latest read.
    frames: Vec<Frame>,
    links: Vec<Link>,
    /// Their stack, if that read succeeded.
    latest: Option<StackIndex>,
}

impl OwnStacks {
    /// The calling thread's stack, with or without the GIL. `None` if it has no Python frames, or
    /// the interpreter is shutting down. Equal stacks are the same `Arc` while they are cached.
    #[inline]
    pub fn read(&mut self, interpreter: &Interpreter) -> Option<&SharedStack> {
        // SAFETY: only this thread's state, its frames and what they refer to are read. No other
        // thread changes or frees those, except at shutdown, which is looked out for.
        let mut memory = unsafe { Direct::new() };
        let innermost = innermost_frame(interpreter, &mut memory)?;
        let Some(fingerprint) =
            frames::fingerprint(&interpreter.layout, &mut memory, innermost, &mut self.trail)
        else {
            return self.by_frames.read(interpreter, &mut memory, innermost)?;
        };

        if self.by_fingerprint.len() >= MAX_FINGERPRINTS || self.by_frames.is_full() {
            *self = OwnStacks::default();
        }
        match self.by_fingerprint.entry(fingerprint) {
            Entry::Occupied(known) => known.into_mut().as_ref(),
            Entry::Vacant(place) => {
                let stack = self.by_frames.read(interpreter, &mut memory, innermost)?;
                place.insert(stack.cloned()).as_ref()
            }
        }
    }
}

/// The address of the calling thread's innermost frame, or 0.
///
/// A shutdown first sets its flag, and then frees the states of daemon threads, but leaves the code
/// that they run. So what was read from a state is good if the flag is clear afterwards.
#[inline]
fn innermost_frame(interpreter: &Interpreter, memory: &mut Direct) -> Option<usize> {
    let layout = &interpreter.layout;
    let state = interpreter.own_state()?;
    if interpreter.is_finalizing() {
        return None;
    }
    let pthread = memory.field(state, layout.thread.pthread)?;
    let pointer = memory.field(state, layout.thread.frame)?;
    if interpreter.is_finalizing() || pthread != system::own_pthread() {
        return None;
    }
    frames::innermost(layout, memory, pointer)
}

impl StacksByFrames {
    #[inline]
    fn is_full(&self) -> bool {
        self.cache.is_larger_than(CACHE_LIMIT)
    }

    /// The stack of the chain that begins at `innermost`, which has none if it shows no frame.
    /// `None` if it cannot be read.
    #[inline(never)]
    fn read(
        &mut self,
        interpreter: &Interpreter,
        memory: &mut Direct,
        innermost: usize,
    ) -> Option<Option<&SharedStack>> {
        let layout = &interpreter.layout;
        let mut known = self.latest.take();
        if !frames::is_unchanged(layout, memory, innermost, &self.links) {
            self.links.clear();
            let note = |link| self.links.push(link);
            frames::walk(layout, memory, innermost, &mut self.frames, note)?;
            known = None;
        }
        // Up to 3.8, a shutdown also frees a daemon thread's innermost frame.
        if interpreter.is_finalizing() {
            return None;
        }
        let index = match known.or_else(|| self.cache.find(&self.frames)) {
            Some(index) if self.cache.stack(index).evidence.holds(memory) => index,
            _ => self.learn(interpreter, memory)?,
        };
        self.latest = Some(index);
        Some(self.cache.stack(index).stack.as_ref())
    }

    #[cold]
    fn learn(&mut self, interpreter: &Interpreter, memory: &mut Direct) -> Option<StackIndex> {
        self.cache.trim(CACHE_LIMIT);
        self.cache.renew(interpreter, memory, &self.frames)?;
        self.cache.add(&interpreter.layout, &self.frames)
    }
}
