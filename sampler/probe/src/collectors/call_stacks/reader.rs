//! Chooses and reads the stack that best explains a thread's call.

use std::sync::Arc;

use python::BackwardCaller;
use rustc_hash::FxHashMap;
use wire::stack::SharedStack;

use crate::collectors::stack_sources::StackSources;

const MAX_JOINED_STACKS: usize = 512;

/// The readers of one thread, with their caches. Equal stacks come as the same `Arc`.
#[derive(Default)]
pub struct StackReader {
    python: python::OwnStacks,
    native: native::OwnStacks,
    backward_caller: BackwardCaller,
    /// By the addresses of their two parts.
    joined: FxHashMap<[usize; 2], JoinedStack>,
}

/// The stack of a thread that waits in `backward()`, followed by that of the autograd thread.
struct JoinedStack {
    whole: SharedStack,
    /// Holding the parts keeps their addresses from going to other stacks.
    _parts: [SharedStack; 2],
}

impl StackReader {
    /// Like [`read`](Self::read), but an autograd thread gets only the stack of the thread that waits
    /// for it. That spares it an unwinding.
    #[inline]
    pub fn read_briefly(&mut self, sources: &StackSources) -> Option<&SharedStack> {
        if let Some(interpreter) = sources.interpreter() {
            if let Some(stack) = self.python.read(interpreter) {
                return Some(stack);
            }
            if let Some(stack) = self.backward_caller.read(interpreter) {
                return Some(stack);
            }
        }
        self.native.read(&sources.modules)
    }

    /// The calling thread's Python stack, or else its native one.
    #[inline]
    pub fn read(&mut self, sources: &StackSources) -> Option<&SharedStack> {
        let Some(interpreter) = sources.interpreter() else {
            return self.native.read(&sources.modules);
        };
        if let Some(stack) = self.python.read(interpreter) {
            return Some(stack);
        }
        let inner = self.native.read(&sources.modules)?;
        let Some(outer) = self.backward_caller.read(interpreter) else {
            return Some(inner);
        };

        if self.joined.len() >= MAX_JOINED_STACKS {
            self.joined.clear();
        }
        let key = [outer, inner].map(|part| Arc::as_ptr(part).addr());
        let joined = self.joined.entry(key).or_insert_with(|| {
            let mut entries = [&outer[..], &inner[..]].concat();
            wire::stack::shorten(&mut entries);
            JoinedStack {
                whole: entries.into(),
                _parts: [outer.clone(), inner.clone()],
            }
        });
        Some(&joined.whole)
    }
}
