//! Groups the holders in tables of memory by their lines.

use std::collections::HashMap;
use std::sync::Arc;

use trace::{LocationId, Stack, View};
use wire::DefinitionId;
use wire::memory::{Heap, Holder, Owner};

use crate::code::words;

/// What tells one line's memory from another's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Identity {
    pub heap: Heap,
    pub owner: Owner,
    pub location: Option<LocationId>,
}

/// Looks up the stacks of holders, each once.
pub(super) struct Resolver<'a> {
    view: &'a View,
    stacks: HashMap<DefinitionId, Option<Arc<Stack>>>,
}

impl<'a> Resolver<'a> {
    pub fn new(view: &'a View) -> Self {
        Resolver {
            view,
            stacks: HashMap::new(),
        }
    }

    pub fn stack(&mut self, holder: &Holder) -> Option<&Arc<Stack>> {
        let stack = self.stacks.entry(holder.stack);
        stack
            .or_insert_with(|| self.view.defined_stack(holder.stack))
            .as_ref()
    }

    pub fn identity(&mut self, holder: &Holder) -> Identity {
        Identity {
            heap: holder.heap,
            owner: holder.owner,
            location: self.stack(holder).map(|stack| stack.location_id()),
        }
    }
}

/// What one line, or an owner that is no line, has of one heap.
#[derive(Clone)]
pub struct Holding {
    pub identity: Identity,
    /// The line's stack that holds most.
    pub stack: Option<Arc<Stack>>,
    pub live_bytes: u64,
    /// What it held when the most memory was in use.
    pub peak_bytes: u64,
    /// By how much the least that it holds has risen. That takes two tables to tell.
    pub growth_bytes: Option<i64>,
    pub allocations: u64,
    /// The most that `stack` was seen to hold.
    stack_bytes: u64,
}

impl Holding {
    pub(super) fn new(identity: Identity) -> Self {
        Holding {
            identity,
            stack: None,
            live_bytes: 0,
            peak_bytes: 0,
            growth_bytes: None,
            allocations: 0,
            stack_bytes: 0,
        }
    }

    /// Lets `stack` stand for the line if it holds more than those so far.
    pub(super) fn consider(&mut self, stack: Option<&Arc<Stack>>, bytes: u64) {
        if self.stack.is_none() || bytes > self.stack_bytes {
            self.stack = stack.cloned();
            self.stack_bytes = bytes;
        }
    }

    /// Names the holder for people, such as `train.py:23 in step` or `(allocated earlier)`.
    pub fn label(&self) -> String {
        match &self.stack {
            Some(stack) => words::entry(stack.location()),
            None => format!("({})", self.identity.owner.name()),
        }
    }
}
