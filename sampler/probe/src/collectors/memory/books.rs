//! Enters the changes from PyTorch and from the driver in the order of their times.
//!
//! The driver's come late, so all wait here until the time is complete. A table is then true of one
//! moment in every heap.

use std::collections::{BTreeMap, VecDeque};

use rustc_hash::FxHashMap;
use wire::memory::Heap;
use wire::record::Hole;
use wire::{DeviceId, Event, ThreadId};

use super::changes::{Caller, DriverAction, DriverBlock, DriverChange, TensorChange};
use super::gpu_books::{Entry, GpuBooks};
use super::hook::Action;
use super::ledger::Table;
use super::refusals::{Failure, Refusals};
use super::small::Classes;

/// The most changes of each source that wait. Beyond that, the oldest are entered early.
const MAX_WAITING: usize = 3 << 15;

/// The most allocations and releases that wait to be sent one by one.
const MAX_ENTRIES: usize = 1 << 17;

const MAX_GPUS: usize = 64;

/// Among how many of the next requests the tensor for a new segment is looked for. Other threads may
/// come between.
const SEGMENT_LOOKAHEAD: usize = 256;

/// For so many threads, the last GPU is remembered.
const MAX_THREADS: usize = 4096;

/// How many changes of other calls may lie between a call's own and its record.
const CALL_LOOKBACK: usize = 256;

/// A table is followed by the next after this time for each of its holders, which keeps the tables
/// of a process at about 2 kB a second.
const PERIOD_PER_HOLDER_NS: u64 = 7_000_000;
const MAX_PERIOD_NS: u64 = 1_000_000_000;

/// A time without changes that is this long gets a table of its own, which the next change cannot blur.
const MIN_QUIET_NS: u64 = 500_000_000;

/// What is ready to be sent.
#[derive(Default)]
pub struct Outgoing {
    pub tables: Vec<Table>,
    pub entries: Vec<Entry>,
    /// The entries that found no room.
    pub lost: Option<Hole>,
}

struct Gpu {
    books: GpuBooks,
    /// The least time from the last table to the next.
    period_ns: u64,
    /// Whether the last table had a change in its span, so that its floors are out of date.
    had_changed: bool,
}

#[derive(Default)]
pub struct Books {
    /// Whether the program may have allocated before the recording began.
    is_late: bool,
    lists_entries: bool,
    /// In the order of time.
    tensor_changes: VecDeque<TensorChange>,
    driver_changes: VecDeque<DriverChange>,
    /// The time up to which changes have been entered.
    entered_ns: u64,
    has_tensors: bool,
    gpus: BTreeMap<DeviceId, Gpu>,
    /// The GPU on which each thread has last got memory from the driver.
    last_devices: FxHashMap<ThreadId, DeviceId>,
    refusals: Refusals,
    outgoing: Outgoing,
}

impl Books {
    pub fn new(is_late: bool, lists_entries: bool) -> Self {
        Books {
            is_late,
            lists_entries,
            ..Books::default()
        }
    }

    /// Notes that PyTorch's reports are on their way.
    pub fn expect_tensors(&mut self) {
        self.has_tensors = true;
    }

    pub fn add_tensor_changes(&mut self, changes: &mut Vec<TensorChange>) {
        self.tensor_changes.extend(changes.drain(..));
        if let Some(excess) = self.tensor_changes.len().checked_sub(MAX_WAITING) {
            self.enter_until(self.tensor_changes[excess].time_ns);
        }
    }

    pub fn add_driver_change(&mut self, change: DriverChange) {
        if self.driver_changes.len() >= MAX_WAITING {
            self.sort_driver_changes();
            self.enter_until(self.driver_changes[MAX_WAITING / 2].time_ns);
        }
        self.driver_changes.push_back(change);
    }

    /// Says who made the allocations of the call with this correlation id.
    pub fn name_caller(&mut self, call_id: u32, known: &Caller) {
        let mut others = 0;
        for change in self.driver_changes.iter_mut().rev() {
            match &mut change.action {
                DriverAction::Allocate {
                    correlation,
                    caller,
                    ..
                } if *correlation == call_id => *caller = known.clone(),
                _ if others == CALL_LOOKBACK => return,
                _ => others += 1,
            }
        }
    }

    /// The sizes of tensors that have held too much to be spared their stacks.
    pub fn barred_sizes(&self) -> Classes {
        if self.lists_entries {
            return Classes::MAX;
        }
        let each = self.gpus.values().map(|gpu| gpu.books.spared.barred);
        each.fold(0, |all, own| all | own)
    }

    /// Enters all that happened up to `time_ns`, and gives what is due to be sent.
    pub fn settle(&mut self, time_ns: u64) -> Outgoing {
        self.enter_until(time_ns);
        let time_ns = self.entered_ns;
        for (&device, gpu) in &mut self.gpus {
            let ledger = &gpu.books.ledger;
            let period_ns = if ledger.has_changed || gpu.had_changed {
                gpu.period_ns
            } else {
                wire::memory::REPEAT_NS
            };
            if time_ns - ledger.since_ns > period_ns {
                self.outgoing.tables.push(gpu.end_span(device, time_ns));
            }
        }
        self.outgoing.tables.extend(self.refusals.take(time_ns));
        std::mem::take(&mut self.outgoing)
    }

    /// Like [`settle`](Self::settle), while there is no room to send tables. Their spans grow
    /// instead, so no peak and no failed request is lost.
    pub fn settle_without_tables(&mut self, time_ns: u64) -> Outgoing {
        self.enter_until(time_ns);
        Outgoing {
            tables: Vec::new(),
            entries: std::mem::take(&mut self.outgoing.entries),
            lost: self.outgoing.lost.take(),
        }
    }

    /// Like [`settle`](Self::settle), for the last time.
    pub fn close(mut self, time_ns: u64) -> Outgoing {
        self.enter_until(time_ns);
        self.outgoing.tables.extend(self.refusals.take(u64::MAX));
        for (&device, gpu) in &mut self.gpus {
            let mut table = gpu.end_span(device, self.entered_ns);
            table.holdings.is_last = true;
            self.outgoing.tables.push(table);
        }
        self.outgoing
    }

    fn sort_driver_changes(&mut self) {
        let changes = self.driver_changes.make_contiguous();
        changes.sort_by_key(|change| change.time_ns);
    }

    fn enter_until(&mut self, time_ns: u64) {
        self.sort_driver_changes();
        while let Some(change) = self.driver_changes.pop_front() {
            if change.time_ns > time_ns {
                self.driver_changes.push_front(change);
                break;
            }
            self.enter_tensors_until(change.time_ns);
            self.enter_driver_change(change);
        }
        self.enter_tensors_until(time_ns);
        self.entered_ns = self.entered_ns.max(time_ns);
    }

    fn enter_tensors_until(&mut self, time_ns: u64) {
        while let Some(change) = self.tensor_changes.pop_front() {
            if change.time_ns > time_ns {
                return self.tensor_changes.push_front(change);
            }
            self.enter_tensor_change(change);
        }
    }

    #[inline]
    fn enter_tensor_change(&mut self, change: TensorChange) {
        let device = change.device();
        let TensorChange {
            time_ns,
            report,
            caller,
        } = change;
        if report.action != Action::Free {
            self.refusals.drop_retried(&caller);
        }
        if report.action != Action::Refuse {
            return self.edit(device, time_ns, |gpu| gpu.enter_tensor(report, caller));
        }

        self.edit(device, time_ns, |gpu| {
            gpu.enter_tensor(report, Caller::default())
        });
        if let Some(failure) = self.failure(device, Heap::TENSORS, report.bytes, caller) {
            self.refusals.confirm(failure);
        }
    }

    fn enter_driver_change(&mut self, change: DriverChange) {
        let DriverChange {
            time_ns,
            device,
            action,
        } = change;
        let is_overtaken = time_ns < self.entered_ns;
        match action {
            DriverAction::Allocate { block, caller, .. } => {
                self.refusals.drop_retried(&caller);
                if block.heap != Heap::PINNED {
                    self.remember_device(caller.thread, device);
                }
                if self.is_segment(device, block, is_overtaken) {
                    self.edit(device, time_ns, |gpu| gpu.add_segment(block));
                } else {
                    self.edit(device, time_ns, |gpu| gpu.allocate(block, caller.stack));
                }
            }
            DriverAction::Free(block) => {
                self.edit(device, time_ns, |gpu| gpu.free(block, is_overtaken));
            }
            DriverAction::ShrinkPool { address, bytes } => {
                self.edit(device, time_ns, |gpu| gpu.shrink_pool(address, bytes));
            }
            DriverAction::Refuse { heap, caller } => {
                // No record says which GPU was asked, but threads mostly keep to one each.
                let device = *self.last_devices.get(&caller.thread).unwrap_or(&device);
                self.edit(device, time_ns, |_| {});
                if let Some(failure) = self.failure(device, heap, 0, caller) {
                    self.refusals.suspect(failure, self.has_tensors);
                }
            }
            DriverAction::Forget => {
                self.is_late = true;
                for device in self.gpus.keys().copied().collect::<Vec<_>>() {
                    self.edit(device, time_ns, GpuBooks::forget_driver);
                }
            }
        }
    }

    fn remember_device(&mut self, thread: ThreadId, device: DeviceId) {
        if self.last_devices.len() >= MAX_THREADS {
            self.last_devices.clear();
        }
        self.last_devices.insert(thread, device);
    }

    /// Whether PyTorch's allocator has taken a block. It does so only for a tensor, which then lies
    /// in it.
    fn is_segment(&self, device: DeviceId, block: DriverBlock, is_overtaken: bool) -> bool {
        if !self.has_tensors || block.heap == Heap::PINNED {
            return false;
        }
        if is_overtaken {
            let gpu = self.gpus.get(&device);
            return gpu.is_some_and(|gpu| gpu.books.lacks_segment_of(block.bytes));
        }

        let end = block.address.saturating_add(block.bytes);
        let mut next = self.tensor_changes.iter().take(SEGMENT_LOOKAHEAD);
        let tensor = next.find(|change| {
            let report = &change.report;
            report.action == Action::Allocate
                && report.address < end
                && block.address < report.address.saturating_add(report.bytes)
        });
        // The driver may hand the address out again before that tensor is made.
        tensor.is_some_and(|tensor| {
            let between = self.driver_changes.iter();
            let mut between = between.take_while(|change| change.time_ns < tensor.time_ns);
            !between.any(|change| {
                matches!(change.action, DriverAction::Free(freed) if freed.address == block.address)
            })
        })
    }

    /// Makes the changes of one moment to the books of a GPU.
    #[inline]
    fn edit(&mut self, device: DeviceId, time_ns: u64, change: impl FnOnce(&mut GpuBooks)) {
        self.entered_ns = self.entered_ns.max(time_ns);
        if self.gpus.len() >= MAX_GPUS && !self.gpus.contains_key(&device) {
            return;
        }
        let gpu = self.gpus.entry(device).or_insert_with(|| Gpu {
            books: GpuBooks::new(self.entered_ns, self.is_late, self.lists_entries),
            period_ns: 0,
            had_changed: false,
        });
        let ledger = &gpu.books.ledger;
        let was_quiet = !ledger.has_changed && self.entered_ns - ledger.since_ns > MIN_QUIET_NS;
        if was_quiet && self.outgoing.tables.len() < MAX_GPUS {
            let quiet = gpu.end_span(device, self.entered_ns);
            self.outgoing.tables.push(quiet);
        }
        change(&mut gpu.books);
        gpu.books.ledger.settle(self.entered_ns);

        for mut entry in gpu.books.entries.iter_mut().flat_map(|list| list.drain(..)) {
            entry.event = Event {
                device,
                start: time_ns,
                end: time_ns,
                ..entry.event
            };
            self.outgoing.add_entry(entry);
        }
    }

    fn failure(&self, device: DeviceId, heap: Heap, bytes: u64, caller: Caller) -> Option<Failure> {
        Some(Failure {
            table: self.gpus.get(&device)?.table(device, self.entered_ns),
            heap,
            bytes,
            caller,
        })
    }
}

impl Gpu {
    fn table(&self, device: DeviceId, time_ns: u64) -> Table {
        let mut table = self.books.ledger.table(device, time_ns);
        table.holdings.lacks_earlier = self.books.lacks_earlier;
        table
    }

    fn end_span(&mut self, device: DeviceId, time_ns: u64) -> Table {
        let table = self.table(device, time_ns);
        let holders = table.holdings.holders.len() as u64;
        self.period_ns = (holders * PERIOD_PER_HOLDER_NS).min(MAX_PERIOD_NS);
        self.had_changed = self.books.ledger.has_changed;
        self.books.ledger.begin_span(time_ns);
        table
    }
}

impl Outgoing {
    fn add_entry(&mut self, entry: Entry) {
        if self.entries.len() < MAX_ENTRIES {
            return self.entries.push(entry);
        }
        let hole = Hole {
            start_ns: entry.event.start,
            end_ns: entry.event.end,
            events: 1,
            ..Hole::default()
        };
        self.lost = Some(self.lost.map_or(hole, |earlier| earlier.joined(hole)));
    }
}

#[cfg(test)]
mod tests;
