//! Stacks of the traced program, and samples of what its threads do.

use serde::{Deserialize, Serialize};

use crate::DefinitionId;
use crate::list::List;
use crate::open_enum::codes;

/// The most entries that a writer gives a stack. It leaves out the middle of a deeper one.
pub const MAX_ENTRIES: usize = 256;

codes! {
    /// What an entry of a stack stands for.
    EntryKind(u8) {
        PYTHON = 1 "Python",
        /// Compiled code. Without debug information, `file` is the program or library, and `line`
        /// is 0.
        NATIVE = 2 "native",
        /// The NVTX range, named by `function`, under which a graph's node was captured.
        RANGE = 3 "range",
        /// As many entries as `line` says have been left out here.
        OMITTED = 4 "omitted",
        /// Compiled code that the sampler has yet to name, so it never appears in a trace. `file`
        /// is the program or library, `function` its build id in hexadecimal, and `line` the
        /// address within it.
        ADDRESS = 96 "address",
    }
}

/// One entry of a stack. `T` is the id of a name in a record, and text elsewhere.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Entry<T> {
    pub kind: EntryKind,
    pub function: T,
    pub file: T,
    /// The line, from 1. It is 0 if it is not known.
    pub line: u32,
}

impl<T> Entry<T> {
    /// The same entry, with its two texts converted.
    pub fn map<'a, U>(&'a self, mut convert: impl FnMut(&'a T) -> U) -> Entry<U> {
        Entry {
            kind: self.kind,
            function: convert(&self.function),
            file: convert(&self.file),
            line: self.line,
        }
    }
}

/// The definition of a stack. It shares the series of ids of names and shapes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stack {
    pub id: DefinitionId,
    /// The outermost entry comes first. The id 0 stands for an empty text.
    pub entries: List<Entry<DefinitionId>>,
}

/// The entries of a stack with their texts, outermost first, as a reader of stacks hands them out.
#[cfg(feature = "std")]
pub type SharedStack = std::sync::Arc<[Entry<std::sync::Arc<str>>]>;

/// Shortens a stack to [`MAX_ENTRIES`], by leaving out entries from its middle.
#[cfg(feature = "std")]
pub fn shorten<T: Default>(entries: &mut Vec<Entry<T>>) {
    const OUTERMOST_KEPT: usize = 64;
    if entries.len() <= MAX_ENTRIES {
        return;
    }
    let middle = OUTERMOST_KEPT..OUTERMOST_KEPT + entries.len() - MAX_ENTRIES + 1;
    let counts = entries[middle.clone()].iter().map(|entry| {
        if entry.kind == EntryKind::OMITTED {
            entry.line
        } else {
            1
        }
    });
    let omitted = Entry {
        kind: EntryKind::OMITTED,
        line: counts.fold(0, u32::saturating_add),
        ..Entry::default()
    };
    entries.splice(middle, [omitted]);
}

codes! {
    /// Whether a sampled thread runs, or else what it is blocked in.
    ThreadState(u8) {
        /// It is on a CPU, or ready for one.
        RUNNING = 1 "running",
        FILE = 2 "file",
        /// A socket or a pipe, also by way of `poll` and the like.
        SOCKET = 3 "socket",
        /// A mutex, a condition variable or a semaphore.
        LOCK = 4 "lock",
        SLEEP = 5 "sleep",
        /// It waits for Python's global interpreter lock.
        GIL = 6 "GIL",
        /// Anything else, such as a child process or a device.
        BLOCKED = 7 "blocked",
    }
}

/// What a host sample's `op` holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct HostActivity {
    pub state: ThreadState,
    pub holds_gil: bool,
    /// Whether the thread is running Python's garbage collector.
    pub is_collecting: bool,
    /// Whether the thread is that of a forked worker, such as a DataLoader's, of the event's process.
    pub is_in_worker: bool,
}

impl HostActivity {
    pub const fn from_op(op: u32) -> Self {
        HostActivity {
            state: ThreadState(op as u8),
            holds_gil: op >> 8 & 1 == 1,
            is_collecting: op >> 9 & 1 == 1,
            is_in_worker: op >> 10 & 1 == 1,
        }
    }

    pub const fn to_op(self) -> u32 {
        self.state.0 as u32
            | (self.holds_gil as u32) << 8
            | (self.is_collecting as u32) << 9
            | (self.is_in_worker as u32) << 10
    }
}

#[cfg(all(test, feature = "std"))]
mod tests {
    use super::*;

    #[test]
    fn a_deep_stack_keeps_both_ends_and_counts_the_rest() {
        let entry_at = |line| Entry::<u8> {
            line,
            ..Entry::default()
        };
        let mut entries: Vec<_> = (1..=1000).map(entry_at).collect();
        shorten(&mut entries);
        entries.extend((1001..=1100).map(entry_at));
        shorten(&mut entries);

        assert_eq!(entries.len(), MAX_ENTRIES);
        assert_eq!(entries[63].line, 64);
        assert_eq!(entries[64].kind, EntryKind::OMITTED);
        assert_eq!(entries[65].line, 64 + entries[64].line + 1);
        assert_eq!(entries[MAX_ENTRIES - 1].line, 1100);
    }
}
