//! Collects NVTX ranges and marks. [`crate::nvtx`] has the functions through which they arrive.
//!
//! Each thread records into a buffer of its own, whose lock another thread takes only to flush, or
//! to end a range that this thread started. Each event is also copied to the spool's journal, for a
//! process that ends with `_exit` or is killed. So by the time that a call returns, its event is
//! either in the journal or in the outbox: a call that could not use the journal waits for a flush.

mod event_log;
mod flusher;
mod registry;
mod shared;
#[cfg(test)]
mod tests;
mod thread_buffer;

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, MutexGuard};
use std::time::{Duration, Instant};

use wildmatch::WildMatch;
use wire::ThreadId;

use self::flusher::Flusher;
use self::registry::{AllBuffers, Registry, Slot};
use self::shared::{Shared, TOO_MANY_OPEN};
pub use self::thread_buffer::{CallInfo, RangeHandle, ThreadBuffer};
use super::collector::{Collector, Ending};
use super::demand::Demand;
use super::threads::ThreadCollector;
use crate::outbox::Outbox;
use crate::process::Process;
use crate::spool::Journal;
use crate::system::{self, lock_unless, without_signals};

/// How long a thread waits for a buffer during an exit, before it takes the lock to be held for
/// good: a signal handler may have called `exit` inside an NVTX call.
const EXIT_LOCK_TIMEOUT: Duration = Duration::from_millis(20);

/// The pause between attempts to lock all buffers, in which their threads can go on.
const RETRY_PAUSE: Duration = Duration::from_millis(1);

/// The buffer that a thread was given last.
#[derive(Clone, Copy)]
struct Assignment {
    /// The collector that gave it. A forked child has another, and so asks again.
    collector: *const NvtxCollector,
    thread: ThreadId,
    slot: &'static Slot,
}

thread_local! {
    static ASSIGNMENT: Cell<Option<Assignment>> = const { Cell::new(None) };
    static OWN_CALLS: Cell<u64> = const { Cell::new(0) };
}

pub struct NvtxCollector {
    shared: &'static Shared,
    threads: &'static ThreadCollector,
    demand: &'static Demand,
    registry: Registry,
    flusher: Flusher,
    /// Set in a child that has found this collector to be its parent's, and so can never flush.
    is_inherited: AtomicBool,
}

impl NvtxCollector {
    pub fn new(
        outbox: &'static Outbox,
        process: &'static Process,
        threads: &'static ThreadCollector,
        demand: &'static Demand,
    ) -> Self {
        let shared: &Shared = Box::leak(Box::new(Shared::new(outbox, process)));
        NvtxCollector {
            shared,
            threads,
            demand,
            registry: Registry::new(shared),
            flusher: Flusher::default(),
            is_inherited: AtomicBool::new(false),
        }
    }

    pub fn is_recording(&self) -> bool {
        self.shared.outbox.is_open() && !self.is_inherited.load(Relaxed)
    }

    /// Runs `record` on the calling thread's buffer. The thread must not be inside another call.
    ///
    /// It gives `None` if the buffer cannot be had, as when a signal handler has called `exit` or
    /// `fork` during a call. What had been recorded until then is in the journal.
    #[inline]
    pub fn with_own_buffer<T>(
        &'static self,
        record: impl FnOnce(&mut ThreadBuffer) -> T,
    ) -> Option<T> {
        let buffer = self.lock_own_buffer()?;
        OWN_CALLS.set(OWN_CALLS.get() + 1);
        Some(self.record_in(buffer, record))
    }

    /// Like [`with_own_buffer`](Self::with_own_buffer), for the buffer in which a range was
    /// started.
    pub fn with_buffer_of<T>(
        &'static self,
        range: RangeHandle,
        record: impl FnOnce(&mut ThreadBuffer) -> T,
    ) -> Option<T> {
        let buffer = match range.buffer_index() {
            Some(index) => self.lock(self.registry.slot(index)?)?,
            None => self.lock_own_buffer()?,
        };
        // A buffer without an owner has no ranges, and a flush would not lock it.
        buffer.owner?;
        Some(self.record_in(buffer, record))
    }

    /// How many calls the calling thread has made. While this stays, so does its innermost range.
    #[inline]
    pub fn own_calls() -> u64 {
        OWN_CALLS.get()
    }

    /// The text of the calling thread's innermost range.
    pub fn innermost_range(&self) -> Option<Arc<str>> {
        let assignment = ASSIGNMENT.get()?;
        // The thread itself holds the lock if a signal handler has called CUDA inside an NVTX call.
        let buffer = lock_unless(&assignment.slot.0, |waited| waited > EXIT_LOCK_TIMEOUT)?;
        if buffer.owner != Some(assignment.thread) {
            return None;
        }
        buffer.innermost_range().cloned()
    }

    /// Tells the demand of the ranges whose names match, for the rest of the recording.
    pub fn watch_ranges(&self, pattern: &str) {
        let pattern = Arc::new(WildMatch::new(pattern));
        self.with_all_buffers(|mut buffers| buffers.watch_ranges(&pattern));
    }

    /// Throws away what is left of a recording.
    pub fn forget(&self) {
        self.with_all_buffers(|buffers| buffers.forget());
    }

    #[inline]
    fn record_in<T>(
        &'static self,
        mut buffer: MutexGuard<'_, ThreadBuffer>,
        record: impl FnOnce(&mut ThreadBuffer) -> T,
    ) -> T {
        buffer.was_used = true;
        let result = record(&mut buffer);
        let needs_flush = std::mem::take(&mut buffer.log.needs_flush);
        let has_begun_range = std::mem::take(&mut buffer.has_begun_watched_range);
        drop(buffer);

        if needs_flush {
            self.await_flush();
        }
        if has_begun_range {
            self.demand.range_begins();
        }
        result
    }

    #[cold]
    fn await_flush(&'static self) {
        self.flusher.request(
            || self.with_all_buffers(|mut buffers| buffers.flush()),
            |waited| self.should_give_up(waited),
        );
    }

    #[inline]
    fn lock_own_buffer(&'static self) -> Option<MutexGuard<'static, ThreadBuffer>> {
        loop {
            if let Some(assignment) = ASSIGNMENT.get()
                && std::ptr::eq(assignment.collector, self)
            {
                let buffer = self.lock(assignment.slot)?;
                if buffer.owner == Some(assignment.thread) {
                    return Some(buffer);
                }
            }
            ASSIGNMENT.set(Some(without_signals(|| self.assign_buffer())?));
        }
    }

    #[cold]
    fn assign_buffer(&self) -> Option<Assignment> {
        if !self.is_in_own_process() {
            return None;
        }
        let thread = system::current_thread();
        let Some(slot) = self.registry.assign(thread) else {
            self.shared.warn_once(TOO_MANY_OPEN);
            return None;
        };
        self.threads.saw(thread, false);
        Some(Assignment {
            collector: self,
            thread,
            slot,
        })
    }

    #[inline]
    fn lock(&self, slot: &'static Slot) -> Option<MutexGuard<'static, ThreadBuffer>> {
        lock_unless(&slot.0, |waited| self.should_give_up(waited))
    }

    /// Runs `work` once all buffers can be locked, unless one of them is held for good.
    ///
    /// Signals are blocked during each attempt, or a handler that called `exit` could keep the
    /// outbox locked. They are handled between attempts, since the thread that is in the way may be
    /// in a handler that waits for this thread's, as a garbage collector's does.
    #[cold]
    fn with_all_buffers(&self, work: impl Fn(AllBuffers<'_>)) {
        let began = Instant::now();
        loop {
            let is_done = without_signals(|| {
                self.is_in_own_process() && self.registry.try_lock_all().map(&work).is_some()
            });
            if is_done || self.should_give_up(began.elapsed()) {
                return;
            }
            std::thread::sleep(RETRY_PAUSE);
        }
    }

    /// Whether a lock that has been waited for this long may never be released.
    fn should_give_up(&self, waited: Duration) -> bool {
        !self.is_in_own_process()
            || (self.shared.process.is_exiting() && waited > EXIT_LOCK_TIMEOUT)
    }

    fn is_in_own_process(&self) -> bool {
        let is_current = self.shared.process.is_current();
        if !is_current {
            self.is_inherited.store(true, Relaxed);
        }
        is_current
    }
}

impl Collector for NvtxCollector {
    type Settings = Journal;

    /// Begins to copy events to the journal. Events are kept from the moment that the outbox opens,
    /// so a recording that has no spool works without this call.
    fn start(&'static self, journal: Journal) {
        let journal = Arc::new(journal);
        self.with_all_buffers(|mut buffers| {
            buffers.flush();
            buffers.use_journal(&journal);
        });
    }

    /// If a buffer is held for good, the sampler finds the rest in the journal.
    fn flush(&self, now: u64) -> u64 {
        self.with_all_buffers(|mut buffers| {
            buffers.flush();
            if buffers.has_open_watched_range() {
                self.demand.note_open_range(now);
            }
            buffers.release_unused();
        });
        now
    }

    fn stop(&self, now: u64, _: Ending) -> u64 {
        self.flush(now)
    }
}
