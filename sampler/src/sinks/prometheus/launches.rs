//! The recent calls of every process, in which GPU work finds the one that launched it.

use rustc_hash::{FxHashMap, FxHashSet};
use wire::codes::CallRole;
use wire::limits::CLOCK_SKEW_NS;
use wire::measure::Span;
use wire::{DefinitionId, Event, Metadata, ProcessId, Record, ThreadId};

/// At least this many of the latest calls are kept. CUDA queues about a thousand launches. The gap
/// before work whose call has been forgotten is unknown.
const KEPT_CALLS: usize = 100_000;

/// The limit for the names of calls, and for the threads that have just held a stream.
const MAX_REMEMBERED: usize = 4096;

/// A thread of a process.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ThreadKey {
    pub process: ProcessId,
    pub thread: ThreadId,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct CallKey {
    process: ProcessId,
    correlation: u32,
}

/// A call that may have launched work.
#[derive(Clone, Copy)]
pub struct Launch {
    pub span: Span,
    pub thread: ThreadId,
    pub stack: DefinitionId,
    /// Whether the thread's call before it made a stream wait for something outside the GPU.
    pub is_held_back: bool,
}

#[derive(Default)]
pub struct Launches {
    newer: FxHashMap<CallKey, Launch>,
    older: FxHashMap<CallKey, Launch>,
    roles: FxHashMap<DefinitionId, Option<CallRole>>,
    /// The threads whose last call held a stream.
    holders: FxHashSet<ThreadKey>,
}

impl Launches {
    /// Takes a call, and says whether it waited for the GPU.
    pub fn add(&mut self, process: ProcessId, call: &Event, metadata: &Metadata) -> bool {
        let role = self.role_of(call.definition(), metadata);
        let thread = call.thread();
        let thread_key = ThreadKey { process, thread };
        let is_held_back = self.holders.remove(&thread_key);
        if role == Some(CallRole::HoldStream) {
            if self.holders.len() >= MAX_REMEMBERED {
                self.holders.clear();
            }
            self.holders.insert(thread_key);
        }

        if self.newer.len() >= KEPT_CALLS {
            std::mem::swap(&mut self.newer, &mut self.older);
            self.newer.clear();
        }
        // Calls whose id is not known all have 0.
        if call.correlation != 0 {
            let correlation = call.correlation;
            let launch = Launch {
                span: Span::new(call.start, call.end),
                thread,
                stack: call.stack,
                is_held_back,
            };
            self.newer.insert(
                CallKey {
                    process,
                    correlation,
                },
                launch,
            );
        }
        matches!(role, Some(CallRole::Wait | CallRole::BlockingCopy))
    }

    fn role_of(&mut self, name: DefinitionId, metadata: &Metadata) -> Option<CallRole> {
        if self.roles.len() >= MAX_REMEMBERED {
            self.roles.clear();
        }
        *self.roles.entry(name).or_insert_with(|| {
            let Record::Name(name) = metadata.definition(name)? else {
                return None;
            };
            CallRole::of(&name.text)
        })
    }

    /// The call that launched `work`, if it has arrived.
    pub fn of(&self, process: ProcessId, work: &Event) -> Option<Launch> {
        let correlation = work.correlation;
        let key = CallKey {
            process,
            correlation,
        };
        let launch = self.newer.get(&key).or_else(|| self.older.get(&key))?;
        (launch.span.start <= work.start + CLOCK_SKEW_NS).then_some(*launch)
    }
}
