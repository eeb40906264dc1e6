//! Collects who holds the GPU's memory.
//!
//! ```text
//! PyTorch ─ hook ─ log ──┐
//! CUPTI's records ───────┴─ books: in the order of time ─ a ledger for each GPU ─ tables
//! ```
//!
//! A thread of the program only reads its stack and adds a line to the log. Memory is recorded while
//! the GPU is traced, since the books would otherwise miss the driver's changes.

mod books;
pub mod changes;
mod gpu_books;
mod hook;
mod ledger;
mod paging;
mod refusals;
mod small;

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard};

use cupti::Tracing;
use cupti::clock::monotonic_ns;
use wire::codes::{HoleCause, Level};
use wire::memory::Heap;
use wire::probe::MemoryDetail;
use wire::{DefinitionId, DeviceId, Event, Kind, ThreadId};

use self::books::{Books, Outgoing};
use self::changes::{Caller, DriverAction, DriverChange, TensorChange};
use self::hook::{Action, Allocator, Observer, Report};
use self::paging::PagingWatch;
use self::small::SmallSizes;
use super::call_stacks::CallStackCollector;
use super::collector::{Collector, Ending};
use super::output::Output;
use crate::outbox::Outbox;
use crate::process::Process;
use crate::system::{self, lock, lock_unless};

/// When the log has this many changes, the thread that adds one moves them to the books itself.
const MAX_LOGGED: usize = 1 << 15;

/// How long changes wait for the driver's records, which CUPTI holds while a kernel runs.
const MAX_LAG_NS: u64 = 10_000_000_000;

/// The time between two searches for PyTorch, which a program can load at any time.
const SEARCH_PERIOD_NS: u64 = 1_000_000_000;

const UNKNOWN_ALLOCATOR: &str = "its tensors are not recorded, because its PyTorch is not a build \
    that the probe knows, or another tool has hooked its allocator. What it takes from the driver \
    is recorded";

thread_local! {
    static OWN_THREAD: Cell<Option<ThreadId>> = const { Cell::new(None) };
}

/// How memory is to be recorded.
#[derive(Clone, Copy, Default)]
pub struct MemorySettings {
    pub detail: MemoryDetail,
    /// Whether the program may have allocated before now.
    pub is_late: bool,
}

/// What only the thread that starts and flushes collectors needs.
#[derive(Default)]
struct Control {
    settings: MemorySettings,
    /// The result of the search for PyTorch, once its library has been found.
    allocator: Option<Result<Allocator, hook::Unrecognised>>,
    next_search_ns: u64,
    has_told_of_allocator: bool,
    paging: PagingWatch,
}

/// Locks are taken in this order: the control, the output, the books, the log.
pub struct MemoryCollector {
    outbox: &'static Outbox,
    output: &'static Mutex<Output>,
    process: &'static Process,
    call_stacks: &'static CallStackCollector,
    is_on: AtomicBool,
    has_managed_memory: AtomicBool,
    small_sizes: SmallSizes,
    /// A copy of [`Books::barred_sizes`].
    barred_sizes: AtomicU32,
    control: Mutex<Control>,
    books: Mutex<Books>,
    log: Mutex<Vec<TensorChange>>,
    /// The empty list for which the log is exchanged.
    spare_log: Mutex<Vec<TensorChange>>,
}

impl MemoryCollector {
    pub fn new(
        outbox: &'static Outbox,
        output: &'static Mutex<Output>,
        process: &'static Process,
        call_stacks: &'static CallStackCollector,
    ) -> Self {
        MemoryCollector {
            outbox,
            output,
            process,
            call_stacks,
            is_on: AtomicBool::new(false),
            has_managed_memory: AtomicBool::new(false),
            small_sizes: SmallSizes::default(),
            barred_sizes: AtomicU32::new(0),
            control: Mutex::default(),
            books: Mutex::default(),
            log: Mutex::default(),
            spare_log: Mutex::default(),
        }
    }

    /// Takes something that CUPTI has reported.
    pub fn add_driver_change(&self, change: DriverChange) {
        if let DriverAction::Allocate { block, .. } = &change.action
            && block.heap == Heap::MANAGED
        {
            self.has_managed_memory.store(true, Relaxed);
        }
        if let Some(mut books) = self.open_books() {
            books.add_driver_change(change);
        }
    }

    /// Says who made the allocations of the call with this correlation id.
    pub fn name_caller(&self, correlation: u32, caller: &Caller) {
        if let Some(mut books) = self.open_books() {
            books.name_caller(correlation, caller);
        }
    }

    /// Notes that the driver may have freed blocks without a record.
    pub fn forget_driver_blocks(&self, time_ns: u64) {
        self.add_driver_change(DriverChange {
            time_ns,
            device: DeviceId(0),
            action: DriverAction::Forget,
        });
    }

    /// Goes on or off with the tracing of the GPU, which a recording may suspend.
    pub fn follow(&'static self, tracing: Option<&Tracing>) {
        let mut control = lock(&self.control);
        let now = monotonic_ns();
        let Some(tracing) = tracing.filter(|_| control.settings.detail != MemoryDetail::Off) else {
            control.settings.is_late = true;
            return self.turn_off(&mut control, now);
        };
        if !self.is_on.load(Relaxed) {
            self.turn_on(control.settings);
        }
        self.hook_tensors(&mut control, now);
        if self.has_managed_memory.load(Relaxed) {
            let is_late = control.settings.is_late;
            control.paging.begin(tracing, is_late, self.outbox);
        }
    }

    /// Sends what is due, now that the driver's records are complete up to `complete_ns`.
    pub fn settle(&self, complete_ns: u64, now: u64) {
        let has_room = self.outbox.backlog().admits(Kind::Allocation);
        let Some(mut books) = self.open_books() else {
            return;
        };
        self.empty_log(&mut books);
        let time_ns = complete_ns.max(now.saturating_sub(MAX_LAG_NS));
        let outgoing = if has_room {
            books.settle(time_ns)
        } else {
            books.settle_without_tables(time_ns)
        };
        self.barred_sizes.store(books.barred_sizes(), Relaxed);
        drop(books);
        self.send(outgoing);
    }

    fn turn_on(&self, settings: MemorySettings) {
        let lists_entries = settings.detail == MemoryDetail::Allocations;
        if let Some(mut books) = self.lock(&self.books) {
            // A thread that was inside the hook as the last recording ended may have left a change.
            self.empty_log(&mut books);
            *books = Books::new(settings.is_late, lists_entries);
            self.small_sizes.reset();
            self.barred_sizes.store(books.barred_sizes(), Relaxed);
            self.is_on.store(true, Relaxed);
        }
    }

    /// Sends the last tables, and frees all memory.
    fn turn_off(&self, control: &mut Control, now: u64) {
        if !self.is_on.swap(false, Relaxed) {
            return;
        }
        if let Some(Ok(allocator)) = &control.allocator {
            allocator.unhook();
        }
        let Some(mut books) = self.lock(&self.books) else {
            return;
        };
        self.empty_log(&mut books);
        for list in [&self.log, &self.spare_log] {
            if let Some(mut list) = self.lock(list) {
                *list = Vec::new();
            }
        }
        let outgoing = std::mem::take(&mut *books).close(now);
        drop(books);
        self.send(outgoing);
    }

    fn hook_tensors(&'static self, control: &mut Control, now: u64) {
        if control.allocator.is_none() && now >= control.next_search_ns {
            control.next_search_ns = now + SEARCH_PERIOD_NS;
            control.allocator = Allocator::find(self);
        }
        let Some(allocator) = &control.allocator else {
            return;
        };
        if allocator.as_ref().is_ok_and(Allocator::hook) {
            if let Some(mut books) = self.open_books() {
                books.expect_tensors();
            }
        } else if !std::mem::replace(&mut control.has_told_of_allocator, true) {
            self.outbox.note(Level::INFO, UNKNOWN_ALLOCATOR);
        }
    }

    fn open_books(&self) -> Option<MutexGuard<'_, Books>> {
        if !self.is_on.load(Relaxed) {
            return None;
        }
        self.lock(&self.books)
    }

    /// Moves the log to the books. The program's threads go on meanwhile.
    fn empty_log(&self, books: &mut Books) {
        let Some(mut spare) = self.lock(&self.spare_log) else {
            return;
        };
        if let Some(mut log) = self.lock(&self.log) {
            std::mem::swap(&mut *log, &mut *spare);
        }
        books.add_tensor_changes(&mut spare);
    }

    fn send(&self, outgoing: Outgoing) {
        if let Some(lost) = outgoing.lost {
            let span = lost.start_ns..lost.end_ns;
            self.outbox
                .mark_hole(span, HoleCause::NO_ALLOCATIONS, lost.events);
        }
        if outgoing.tables.is_empty() && outgoing.entries.is_empty() {
            return;
        }

        let mut output = lock(self.output);
        output.begin_message(self.outbox);
        for entry in outgoing.entries {
            let stack = entry
                .stack
                .map_or(DefinitionId::NONE, |stack| output.stack(&stack));
            output.push(&Event {
                stack,
                ..entry.event
            });
        }
        for mut table in outgoing.tables {
            let stacks = &table.stacks;
            table
                .holdings
                .renumber_stacks(|position| output.stack(&stacks[position.0 as usize - 1]));
            output.add_unrepeatable(&table.holdings);
        }
        output.send(self.outbox);
    }

    /// Locks what a thread of the program may hold. It gives `None` if that thread may never let
    /// go, as when a signal handler has called `exit`.
    #[inline]
    fn lock<'a, T>(&self, mutex: &'a Mutex<T>) -> Option<MutexGuard<'a, T>> {
        lock_unless(mutex, |waited| self.process.is_lock_abandoned(waited))
    }
}

impl Observer for MemoryCollector {
    fn see(&'static self, report: Report) {
        if !self.is_on.load(Relaxed) {
            return;
        }
        let barred = self.barred_sizes.load(Relaxed);
        let is_spared = self.small_sizes.spares(&report, barred);
        let mut caller = Caller {
            is_spared,
            ..Caller::default()
        };
        if report.action != Action::Free && !is_spared {
            caller.stack = self.call_stacks.own_stack();
            caller.thread = OWN_THREAD.get().unwrap_or_else(system::current_thread);
            OWN_THREAD.set(Some(caller.thread));
        }

        let Some(mut log) = self.lock(&self.log) else {
            return;
        };
        // A small tensor takes the time of the change before it, which is at most one flush old. It
        // must not come before a segment that was taken for it.
        let before = log
            .last()
            .filter(|before| is_spared && before.report.reserved_bytes == report.reserved_bytes);
        // Reading the clock under the lock keeps the log in order.
        let time_ns = before.map_or_else(monotonic_ns, |before| before.time_ns);
        log.push(TensorChange {
            time_ns,
            report,
            caller,
        });
        // The books' thread has had this memory last, and the next change would wait for it.
        system::prefetch_for_writing(log.as_ptr().wrapping_add(log.len() + 1));
        let is_full = log.len() >= MAX_LOGGED;
        drop(log);
        if is_full && let Some(mut books) = self.open_books() {
            self.empty_log(&mut books);
        }
    }
}

impl Collector for MemoryCollector {
    type Settings = MemorySettings;

    /// Recording begins with the next call of [`follow`](Self::follow).
    fn start(&'static self, settings: MemorySettings) {
        let mut control = lock(&self.control);
        control.settings = settings;
        control.next_search_ns = 0;
        control.has_told_of_allocator = false;
        control.paging.begin_recording();
    }

    /// Tables are sent by [`settle`](Self::settle), once the other collectors have said how far they
    /// are complete.
    fn flush(&self, now: u64) -> u64 {
        now
    }

    fn stop(&self, now: u64, _ending: Ending) -> u64 {
        let mut control = lock(&self.control);
        self.turn_off(&mut control, now);
        control.settings = MemorySettings::default();
        now
    }
}
