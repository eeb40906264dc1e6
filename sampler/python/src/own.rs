//! The calling thread's own stack.
#![allow(unsafe_code)]

use wire::stack::SharedStack;

use crate::cache::{Cache, StackIndex};
use crate::frames::{self, Frame, Link};
use crate::interpreter::Interpreter;
use crate::memory::{Direct, Memory};
use crate::system;

/// The bytes that one thread's cache may take, which is enough for some thousands of stacks.
const CACHE_LIMIT: usize = 8 << 20;

/// Reads the stacks of the thread that calls it. Each thread needs one.
#[derive(Default)]
pub struct OwnStacks {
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
    pub fn read(&mut self, interpreter: &Interpreter) -> Option<&SharedStack> {
        // SAFETY: only this thread's state, its frames and what they refer to are read. No other
        // thread changes or frees those, except at shutdown, for which `walk` looks out.
        let mut memory = unsafe { Direct::new() };
        let latest = self.latest.take();
        let has_changed = self.walk(interpreter, &mut memory)?;
        let known = latest
            .filter(|_| !has_changed)
            .or_else(|| self.cache.find(&self.frames));
        let index = match known {
            Some(index) if self.cache.stack(index).evidence.holds(&mut memory) => index,
            _ => self.learn(interpreter, &mut memory)?,
        };
        self.latest = Some(index);
        self.cache.stack(index).stack.as_ref()
    }

    /// Reads the frames, and returns whether they have changed.
    ///
    /// A shutdown first sets its flag, and then frees the states of daemon threads, but leaves the
    /// code that they run. So what was read from a state is good if the flag is clear afterwards.
    #[inline]
    fn walk(&mut self, interpreter: &Interpreter, memory: &mut Direct) -> Option<bool> {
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
        let innermost = frames::innermost(layout, memory, pointer)?;
        let has_changed = !frames::is_unchanged(layout, memory, innermost, &self.links);
        if has_changed {
            self.links.clear();
            let note = |link| self.links.push(link);
            frames::walk(layout, memory, innermost, &mut self.frames, note)?;
        }
        // Up to 3.8, a shutdown also frees a daemon thread's innermost frame.
        (!interpreter.is_finalizing()).then_some(has_changed)
    }

    #[cold]
    fn learn(&mut self, interpreter: &Interpreter, memory: &mut Direct) -> Option<StackIndex> {
        self.cache.trim(CACHE_LIMIT);
        self.cache.renew(interpreter, memory, &self.frames)?;
        self.cache.add(&interpreter.layout, &self.frames)
    }
}
