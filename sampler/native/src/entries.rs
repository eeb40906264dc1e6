//! Turns calls into stacks of entries, and gives the same calls the same stack.

use rustc_hash::FxHashMap;
use wire::stack::SharedStack;

use crate::modules::Table;
use crate::unwinder::Call;

/// The stacks that have been made from one table of modules.
#[derive(Default)]
pub struct KnownStacks {
    stacks: FxHashMap<Box<[Call]>, SharedStack>,
    /// About how much memory they take.
    pub bytes: usize,
}

impl KnownStacks {
    /// The stack for these calls, of which the innermost comes first. No calls make no stack.
    pub fn stack_of(&mut self, calls: &[Call], table: &Table) -> Option<SharedStack> {
        if calls.is_empty() {
            return None;
        }
        if let Some(stack) = self.stacks.get(calls) {
            return Some(stack.clone());
        }
        let outermost_first = calls.iter().rev();
        let mut entries = outermost_first
            .map(|call| table.modules[call.module].entry_at(call.address))
            .collect();
        wire::stack::shorten(&mut entries);
        let stack = SharedStack::from(entries);
        self.bytes += size_of_val(calls) + size_of_val(&*stack);
        self.stacks.insert(calls.into(), stack.clone());
        Some(stack)
    }
}
