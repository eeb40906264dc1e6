//! Holds GPU work until all that explains it has arrived, and then hands it on in order.
//!
//! A counter cannot take anything back. So time is only counted once it is **settled**: every
//! process's records have passed it, and a little longer.

use std::collections::BTreeMap;

use loops::{NameId, Owner};
use wire::codes::{HoleCause, Overhead};
use wire::measure::{Coverage, Span};
use wire::{Batch, DeviceId, Event, Kind, Metadata, ProcessId, Record};

use super::gpu_time::{Circumstances, GpuTime};
use super::kernels::{KernelFacts, Kernels};
use super::launches::{Launches, ThreadKey};
use super::page::Page;
use super::step_times::StepTimes;
use super::work::Work;

/// The hole for work that CUPTI never reported comes up to a second behind its checkpoint, and a
/// pageable copy can come late too.
const SETTLING_NS: u64 = 2_000_000_000;

/// With this much work waiting, the older half is settled at once. Gaps in it for which records
/// may still come are unknown, and the sums of the others wait for the usual time.
const MAX_WAITING: usize = 1 << 19;

/// The most holes and stalls that are kept for gaps which have not ended. Beyond that, those gaps
/// are unknown so far.
const MAX_CIRCUMSTANCES: usize = 1 << 14;

/// No machine has more GPUs, even with MIG.
const MAX_GPUS: usize = 256;

#[derive(Default)]
pub struct Timeline {
    coverage: Coverage,
    is_in_turns: bool,
    /// The time of the node's last checkpoint.
    node_ns: u64,
    settled_ns: u64,
    launches: Launches,
    /// The work that starts after the settled time.
    waiting: Vec<Work>,
    /// Whether any of the waiting work may lack its launch call.
    lacks_launches: bool,
    circumstances: Circumstances,
    /// The time in which streams waited for host functions.
    host_functions: Vec<Span>,
    gpus: BTreeMap<DeviceId, GpuTime>,
    steps: StepTimes,
}

impl Timeline {
    pub fn settled_ns(&self) -> u64 {
        self.settled_ns
    }

    pub fn add_record(&mut self, record: &Record) {
        self.coverage.record(record);
        if let Record::Header(header) = record {
            self.is_in_turns = header.every_ns > 0;
        } else if let Record::Checkpoint(checkpoint) = record {
            if checkpoint.process == ProcessId::NODE {
                self.node_ns = checkpoint.complete_ns;
            }
        } else if let Record::ProcessEnd(end) = record {
            self.coverage.forget_process(end.process);
        } else if let Record::Hole(hole) = record
            && hole.cause == HoleCause::UNREPORTED
        {
            for gpu in self.gpus.values_mut() {
                gpu.doubt(Span::new(hole.start_ns, hole.end_ns));
            }
        }
    }

    pub fn add_events(&mut self, batch: &Batch, metadata: &Metadata, kernels: &mut Kernels) {
        let process = batch.process;
        for event in &batch.events {
            if event.kind == Kind::Call && self.launches.add(process, event, metadata) {
                self.steps.add_wait(process, event);
            } else if event.kind == Kind::Overhead {
                self.add_overhead(process, event);
            }
        }
        self.steps.add_ranges(batch);

        for event in batch.events.iter().filter(|event| event.kind.is_gpu_work()) {
            let facts = if event.kind == Kind::Kernel {
                kernels.add(event, metadata)
            } else {
                KernelFacts {
                    name: NameId(event.op ^ u32::from(event.kind.code()) << 24),
                    is_collective: false,
                }
            };
            let launch = self.launches.of(process, event);
            self.lacks_launches |= launch.is_none();
            self.waiting.push(Work {
                event: *event,
                process,
                launch,
                facts,
            });
            if self.waiting.len() >= MAX_WAITING {
                self.arrange();
                self.settle(self.waiting[MAX_WAITING / 2].event.start + 1, kernels);
            }
        }
    }

    fn add_overhead(&mut self, process: ProcessId, event: &Event) {
        let span = Span::new(event.start, event.end);
        let overhead = Overhead(event.op);
        if overhead.is_profiler() {
            let thread = event.thread();
            let stalls = self
                .circumstances
                .stalls
                .entry(ThreadKey { process, thread });
            stalls.or_default().push(span);
        } else if overhead == Overhead::HOST_FUNCTION {
            self.host_functions.push(span);
        }
    }

    /// Counts the time that has become settled.
    pub fn advance(&mut self, kernels: &Kernels) {
        self.arrange();
        self.settle(self.sure_ns(), kernels);
    }

    /// The time before which nothing more can come.
    fn sure_ns(&self) -> u64 {
        let processes = self
            .coverage
            .unfinished()
            .map(|(_, complete_ns)| complete_ns);
        let complete_ns = processes.fold(self.node_ns, u64::min);
        complete_ns.saturating_sub(SETTLING_NS)
    }

    /// Counts all the rest, when nothing more will come.
    pub fn finish(&mut self, kernels: &Kernels) {
        self.arrange();
        self.count_work_before(wire::limits::TIME_NS);
        for gpu in self.gpus.values_mut() {
            gpu.confirm(u64::MAX);
        }
        let holes = self.coverage.holes();
        self.steps.finish(holes, kernels);
    }

    /// Sorts the waiting work, and gives it the calls that have come after it.
    fn arrange(&mut self) {
        if std::mem::take(&mut self.lacks_launches) {
            for work in self.waiting.iter_mut().filter(|work| work.launch.is_none()) {
                work.launch = self.launches.of(work.process, &work.event);
                self.lacks_launches |= work.launch.is_none();
            }
        }
        self.waiting.sort_unstable_by_key(Work::order);
    }

    fn settle(&mut self, until_ns: u64, kernels: &Kernels) {
        let newly = Span::new(self.settled_ns, until_ns.max(self.settled_ns));
        self.settled_ns = newly.end;
        self.count_work_before(newly.end);

        let unfinished = self.coverage.unfinished();
        let live: Vec<ProcessId> = unfinished.map(|(process, _)| process).collect();
        let sure_ns = self.sure_ns();
        for gpu in self.gpus.values_mut() {
            gpu.confirm(sure_ns);
            gpu.pass(newly, &self.circumstances, &live);
        }
        self.steps
            .settle(newly.end, self.coverage.holes(), &live, kernels);
        self.forget_the_past();
    }

    /// Hands on the waiting work that starts before `until_ns`. It must have been arranged.
    fn count_work_before(&mut self, until_ns: u64) {
        self.update_circumstances();
        let count = self
            .waiting
            .partition_point(|work| work.event.start < until_ns);
        for work in self.waiting.drain(..count) {
            let device = work.event.device;
            if self.gpus.len() >= MAX_GPUS && !self.gpus.contains_key(&device) {
                continue;
            }
            let gpu = self.gpus.entry(device);
            let gpu = gpu.or_insert_with(|| GpuTime::starting_at(work.event.start));
            gpu.add(&work, &self.circumstances);
            let process = work.process;
            self.steps.add_act(Owner { process, device }, work.act());
        }
    }

    fn update_circumstances(&mut self) {
        let mut unknown = self.coverage.unknown();
        unknown.extend(&self.host_functions);
        self.circumstances.unknown = Span::union(unknown);

        let mut pauses = Vec::new();
        for hole in self.coverage.holes() {
            if self.is_in_turns && hole.is_pause_in_recording() {
                pauses.push(Span::new(hole.start_ns, hole.end_ns));
            }
        }
        self.circumstances.pauses = Span::union(pauses);
        for stalls in self.circumstances.stalls.values_mut() {
            *stalls = Span::union(std::mem::take(stalls));
        }
    }

    /// Forgets what can explain no further gap.
    fn forget_the_past(&mut self) {
        let stalls: usize = self.circumstances.stalls.values().map(Vec::len).sum();
        if stalls + self.host_functions.len() + self.coverage.holes().len() > MAX_CIRCUMSTANCES {
            for gpu in self.gpus.values_mut() {
                gpu.give_up_before(self.settled_ns, &self.circumstances);
            }
        }

        let counted = self.gpus.values().map(GpuTime::counted_ns);
        let horizon_ns = counted.fold(self.settled_ns, u64::min);
        self.coverage.forget_before(horizon_ns);
        self.host_functions.retain(|span| span.end > horizon_ns);
        self.circumstances.stalls.retain(|_, stalls| {
            stalls.retain(|span| span.end > horizon_ns);
            !stalls.is_empty()
        });
    }

    pub fn write_totals(&self, page: &mut Page) {
        for (&device, gpu) in &self.gpus {
            gpu.write_totals(device, page);
        }
        self.steps.write(page);
    }

    /// Adds what holds only while the recording goes on.
    pub fn write_present(&self, page: &mut Page) {
        for (&device, gpu) in &self.gpus {
            gpu.write_present(device, page);
        }
    }
}

#[cfg(test)]
mod tests;
