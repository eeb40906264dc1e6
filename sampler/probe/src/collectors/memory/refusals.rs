//! Decides which failed requests mean that the program has run out of memory.
//!
//! An allocator with a cache, such as PyTorch's or CuPy's, empties it when the driver refuses, and
//! asks again. So the driver's refusal counts only if the same code does not go on to get its
//! memory.

use std::sync::Arc;

use wire::memory::{Heap, Refusal};
use wire::stack::{Entry, EntryKind};

use super::changes::Caller;
use super::ledger::Table;

/// How long an allocator may take to ask again. It first waits for the GPU's queued work.
const RETRY_TIMEOUT_NS: u64 = 2_000_000_000;

const MAX_DOUBTFUL: usize = 16;

/// The table of the moment at which a request failed.
pub struct Failure {
    pub table: Table,
    pub heap: Heap,
    pub bytes: u64,
    pub caller: Caller,
}

#[derive(Default)]
pub struct Refusals {
    /// The failures that a second attempt may yet undo, oldest first.
    doubtful: Vec<Failure>,
    /// The first and the latest of those that count, and have not been sent.
    certain: Vec<Table>,
    count: u64,
}

impl Refusals {
    /// Takes a failure that the program gets to see.
    pub fn confirm(&mut self, failure: Failure) {
        let mut table = failure.table;
        self.count += 1;
        let stack = table.add_stack(failure.caller.stack.as_ref());
        table.holdings.refusal = Some(Refusal {
            heap: failure.heap,
            bytes: failure.bytes,
            stack,
            count: self.count,
        });
        self.certain.truncate(1);
        self.certain.push(table);
    }

    /// Takes a failure of the driver's, in a process that `has_tensors` or not.
    pub fn suspect(&mut self, failure: Failure, has_tensors: bool) {
        if !has_tensors && !entries(&failure.caller).iter().any(is_python) {
            return self.confirm(failure);
        }
        self.drop_retried(&failure.caller);
        if self.doubtful.len() >= MAX_DOUBTFUL {
            let oldest = self.doubtful.remove(0);
            self.confirm(oldest);
        }
        self.doubtful.push(failure);
    }

    /// Forgets the failure of which this request is the next attempt, if there is one.
    #[inline]
    pub fn drop_retried(&mut self, caller: &Caller) {
        if self.doubtful.is_empty() {
            return;
        }
        self.doubtful.retain(|failure| {
            let first = &failure.caller;
            first.thread != caller.thread || requester(first).ne(requester(caller))
        });
    }

    /// Takes the tables of the failures that are certain, now that all up to `time_ns` is known.
    pub fn take(&mut self, time_ns: u64) -> Vec<Table> {
        let is_due = |failure: &Failure| {
            time_ns.saturating_sub(failure.table.holdings.time_ns) > RETRY_TIMEOUT_NS
        };
        while self.doubtful.first().is_some_and(is_due) {
            let oldest = self.doubtful.remove(0);
            self.confirm(oldest);
        }
        std::mem::take(&mut self.certain)
    }
}

type StackEntry = Entry<Arc<str>>;

fn entries(caller: &Caller) -> &[StackEntry] {
    caller.stack.as_deref().unwrap_or_default()
}

fn is_python(entry: &StackEntry) -> bool {
    entry.kind == EntryKind::PYTHON
}

/// The part of a stack that two attempts at one request share: its Python, or else all that lies
/// outside PyTorch's allocator.
fn requester(caller: &Caller) -> impl Iterator<Item = &StackEntry> {
    let has_python = entries(caller).iter().any(is_python);
    let outer = entries(caller).iter();
    let outer = outer.take_while(|entry| !entry.file.contains("libc10_cuda"));
    outer.filter(move |entry| is_python(entry) == has_python)
}
