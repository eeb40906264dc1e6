//! Collects the stack of each recorded call.
//!
//! CUPTI reads our clock on the calling thread as a call begins, so that is where the thread reads
//! its own stack. It needs no subscription, which stays free for a profiler inside the program. The
//! thread notes the time at which its stack has changed, and a call's record finds its stack by its
//! thread and its start.

mod call_starts;
mod history;
mod reader;
mod system_clock;

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};

use cupti::Tracing;
use cupti::clock::monotonic_ns;
use cupti::readings::{self, Observer, Tag};
use cupti::records::call::Call;
use wire::ThreadId;
use wire::codes::Level;
use wire::stack::SharedStack;

use self::call_starts::{CallStarts, SkippedTags};
pub use self::history::Site;
use self::history::{Change, History};
use self::reader::StackReader;
use super::collector::{Collector, Ending};
use super::nvtx::NvtxCollector;
use super::stack_sources::StackSources;
use crate::outbox::Outbox;
use crate::process::Process;
use crate::system::{self, lock, lock_unless, unless_panicking, without_signals};

/// How many living threads get stacks.
const MAX_THREADS: usize = 1024;

/// How many changes a thread may have that have not been collected.
const MAX_WAITING_CHANGES: usize = 1 << 16;

const NO_CLOCK: &str = "its calls have no stacks, because this CUPTI reads a hardware clock. They \
    need CUPTI 11.6 or later here. Its threads are still sampled";

/// What one thread has read. It is never freed, and goes to another thread once its own has ended:
/// nothing runs when a thread ends, since a destructor would take the loader's lock.
type Slot = Mutex<ThreadStacks>;

#[derive(Default)]
struct ThreadStacks {
    reader: StackReader,
    /// Its innermost range, and how many NVTX calls it had made when that was looked up.
    range: Option<Arc<str>>,
    nvtx_calls: u64,
    changes: Vec<Change>,
    /// The site of the last change that has been collected.
    collected_site: Site,
}

impl ThreadStacks {
    /// Exchanges the changes for an empty list, whose memory the thread goes on with.
    fn hand_over(&mut self, empty: &mut Vec<Change>) {
        if let Some(last) = self.changes.last() {
            self.collected_site = last.site.clone();
            std::mem::swap(&mut self.changes, empty);
        }
    }
}

/// What has been collected from all threads.
#[derive(Default)]
struct Collected {
    history: History,
    call_starts: CallStarts,
}

/// The sites of all calls that had begun when this was made.
pub struct Sites<'a> {
    collected: MutexGuard<'a, Collected>,
    skipped: &'a SkippedTags,
}

impl Sites<'_> {
    /// Takes note of how any call began.
    #[inline]
    pub fn learn(&mut self, call: &Call) {
        self.collected.call_starts.learn(call, self.skipped);
    }

    /// Where a call was made, once it has been learnt from.
    #[inline]
    pub fn of_call(&self, call: &Call) -> Option<&Site> {
        if !self.collected.call_starts.has_read(call) {
            return None;
        }
        let thread = ThreadId(call.thread);
        self.collected.history.site_at(thread, call.start)
    }
}

#[derive(Default)]
struct Slots {
    owned: Vec<(ThreadId, &'static Slot)>,
    free: Vec<&'static Slot>,
}

thread_local! {
    static OWN_SLOT: Cell<Option<&'static Slot>> = const { Cell::new(None) };
    /// Whether the thread is reading its stack, as a signal handler that calls CUDA would find.
    static IS_READING: Cell<bool> = const { Cell::new(false) };
}

/// Locks are taken in this order: what has been collected, the list of slots, a slot.
pub struct CallStackCollector {
    outbox: &'static Outbox,
    process: &'static Process,
    sources: &'static StackSources,
    nvtx: &'static NvtxCollector,
    is_on: AtomicBool,
    slots: Mutex<Slots>,
    collected: Mutex<Collected>,
    skipped: SkippedTags,
}

impl CallStackCollector {
    pub fn new(
        outbox: &'static Outbox,
        process: &'static Process,
        sources: &'static StackSources,
        nvtx: &'static NvtxCollector,
    ) -> Self {
        CallStackCollector {
            outbox,
            process,
            sources,
            nvtx,
            is_on: AtomicBool::new(false),
            slots: Mutex::default(),
            collected: Mutex::default(),
            skipped: SkippedTags::default(),
        }
    }

    /// Collects the changes of all threads.
    pub fn sites(&self) -> Sites<'_> {
        let mut collected = lock(&self.collected);
        let mut changes = Vec::new();
        if let Some(slots) = self.lock(&self.slots) {
            for &(thread, slot) in &slots.owned {
                // The thread goes on while its changes are moved.
                if let Some(mut stacks) = self.lock(slot) {
                    stacks.hand_over(&mut changes);
                }
                if !changes.is_empty() {
                    collected.history.extend(thread, changes.drain(..));
                }
            }
        }
        Sites {
            collected,
            skipped: &self.skipped,
        }
    }

    /// Forgets the calls up to `complete_ns`, and takes back the slots of threads that have ended.
    pub fn settle(&self, complete_ns: u64) {
        if !self.is_on.load(Relaxed) {
            return;
        }
        let Some(slots) = self.lock(&self.slots) else {
            return;
        };
        let mut ended: Vec<ThreadId> = slots.owned.iter().map(|&(thread, _)| thread).collect();
        drop(slots);
        ended.retain(|&thread| !system::is_alive(thread));

        // Those threads can add nothing more, so this collects the last of their changes.
        let mut sites = self.sites();
        let Some(slots) = &mut self.lock(&self.slots) else {
            return;
        };
        let Slots { owned, free } = &mut **slots;
        for (_, slot) in owned.extract_if(.., |(thread, _)| ended.contains(thread)) {
            if let Some(mut stacks) = self.lock(slot) {
                *stacks = ThreadStacks::default();
                free.push(slot);
            }
        }
        sites.collected.history.prune(complete_ns, |thread| {
            owned.iter().any(|&(owner, _)| owner == thread)
        });
    }

    /// Locks what a thread of the program may hold. It gives `None` if that thread may never let
    /// go, as when a signal handler has called `exit` or `fork`.
    #[inline]
    fn lock<'a, T>(&self, mutex: &'a Mutex<T>) -> Option<MutexGuard<'a, T>> {
        lock_unless(mutex, |waited| self.process.is_lock_abandoned(waited))
    }

    /// Reads the stack of the calling thread, which is allocating a tensor.
    #[inline]
    pub fn own_stack(&'static self) -> Option<SharedStack> {
        if !self.is_on.load(Relaxed) || IS_READING.replace(true) {
            return None;
        }
        let stack = unless_panicking(None, || {
            let slot = OWN_SLOT.get().or_else(|| self.assign_slot())?;
            self.lock(slot)?.reader.read_briefly(self.sources).cloned()
        });
        IS_READING.set(false);
        stack
    }

    /// Notes where the calling thread is. If that has changed, it gives the time of the change.
    #[inline]
    fn note_site(&'static self, now: fn() -> u64) -> Option<u64> {
        let slot = OWN_SLOT.get().or_else(|| self.assign_slot())?;
        let stacks = &mut *self.lock(slot)?;
        let nvtx_calls = NvtxCollector::own_calls();
        if std::mem::replace(&mut stacks.nvtx_calls, nvtx_calls) != nvtx_calls {
            stacks.range = self.nvtx.innermost_range();
        }

        let mut stack = stacks.reader.read(self.sources);
        let mut range = stacks.range.as_ref();
        if stacks.changes.len() >= MAX_WAITING_CHANGES {
            stack = None;
            range = None;
        }
        let last_change = stacks.changes.last();
        let site = last_change.map_or(&stacks.collected_site, |change| &change.site);
        if is_same(stack, site.stack.as_ref()) && is_same(range, site.range.as_ref()) {
            return None;
        }

        let site = Site {
            stack: stack.cloned(),
            range: range.cloned(),
        };
        let time_ns = now();
        stacks.changes.push(Change { time_ns, site });
        Some(time_ns)
    }

    #[cold]
    fn assign_slot(&self) -> Option<&'static Slot> {
        without_signals(|| {
            let mut slots = self.lock(&self.slots)?;
            if slots.owned.len() >= MAX_THREADS {
                return None;
            }
            let slot = slots
                .free
                .pop()
                .unwrap_or_else(|| Box::leak(Box::default()));
            slots.owned.push((system::current_thread(), slot));
            OWN_SLOT.set(Some(slot));
            Some(slot)
        })
    }
}

#[inline]
fn is_same<T: ?Sized>(one: Option<&Arc<T>>, other: Option<&Arc<T>>) -> bool {
    one.map(|one| Arc::as_ptr(one).addr()) == other.map(|other| Arc::as_ptr(other).addr())
}

impl Observer for CallStackCollector {
    fn clock_is_read(&'static self, tag: Tag, now: fn() -> u64) -> Option<u64> {
        let is_needed = self.is_on.load(Relaxed) && !self.skipped.contains(tag);
        if !is_needed || self.process.has_forked() || IS_READING.replace(true) {
            return None;
        }
        let time_ns = unless_panicking(None, || self.note_site(now));
        IS_READING.set(false);
        time_ns
    }
}

impl Collector for CallStackCollector {
    type Settings = &'static Tracing;

    fn start(&'static self, tracing: &'static Tracing) {
        if !tracing.has_own_clock && !system_clock::watch(tracing) {
            return self.outbox.note(Level::INFO, NO_CLOCK);
        }
        readings::observe(self);
        let mut collected = lock(&self.collected);
        let tagged_since_ns = if tracing.has_own_clock {
            monotonic_ns()
        } else {
            u64::MAX
        };
        collected.call_starts = CallStarts::new(tracing.recorded_apis(), tagged_since_ns);
        self.skipped.clear();
        self.is_on.store(true, Relaxed);
    }

    /// Stacks are sent with their calls.
    fn flush(&self, now: u64) -> u64 {
        if self.is_on.load(Relaxed) {
            self.sources.modules.refresh();
        }
        now
    }

    /// Frees the caches, so that a sleeping probe holds little.
    fn stop(&self, now: u64, ending: Ending) -> u64 {
        self.is_on.store(false, Relaxed);
        if ending == Ending::Stop {
            let mut collected = lock(&self.collected);
            for (_, slot) in &lock(&self.slots).owned {
                if let Some(mut stacks) = self.lock(slot) {
                    *stacks = ThreadStacks::default();
                }
            }
            collected.history = History::default();
        }
        now
    }
}
