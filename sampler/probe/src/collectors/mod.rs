//! The collectors, one for each kind of data. Each gets the outbox and its own settings.

mod call_stacks;
mod collector;
pub mod counters;
mod demand;
pub mod gpu;
mod host_samples;
mod memory;
pub mod nvtx;
mod output;
mod stack_sources;
pub mod threads;

use std::sync::Mutex;

use cupti::search::Places;
use wire::probe::{KeptTime, Start};

use self::call_stacks::CallStackCollector;
pub use self::collector::{Collector, Ending};
use self::counters::{CounterCollector, CounterSettings};
use self::demand::Demand;
use self::gpu::{GpuCollector, GpuSettings, Neighbours};
use self::host_samples::HostSampleCollector;
use self::memory::{MemoryCollector, MemorySettings};
use self::nvtx::NvtxCollector;
use self::output::Output;
use self::stack_sources::StackSources;
use self::threads::ThreadCollector;
use crate::outbox::Outbox;
use crate::process::Process;
use crate::system::lock;

/// What was noted as the program started CUDA.
#[derive(Clone)]
pub struct CudaStart {
    /// Where to look for CUPTI. Only a thread of the program may read that from the environment.
    pub places: Places,
    pub since_ns: u64,
}

/// The collectors of one process.
///
/// Each starts as soon as what it needs is there: `nvtx` when the link has made a spool, `threads`
/// when the sampler has answered, and the others in [`start_with_cuda`](Self::start_with_cuda).
pub struct Collectors {
    outbox: &'static Outbox,
    output: &'static Mutex<Output>,
    pub demand: &'static Demand,
    stack_sources: &'static StackSources,
    pub gpu: GpuCollector,
    counters: &'static CounterCollector,
    call_stacks: &'static CallStackCollector,
    host_samples: HostSampleCollector,
    memory: &'static MemoryCollector,
    pub nvtx: &'static NvtxCollector,
    pub threads: &'static ThreadCollector,
}

fn leak<T>(value: T) -> &'static T {
    Box::leak(Box::new(value))
}

impl Collectors {
    pub fn new(outbox: &'static Outbox, process: &'static Process) -> Self {
        let output = leak(Mutex::default());
        let demand = leak(Demand::new(process));
        let stack_sources = leak(StackSources::default());
        let threads = leak(ThreadCollector::new(outbox));
        let counters = leak(CounterCollector::new(outbox, process));
        let nvtx = leak(NvtxCollector::new(outbox, process, threads, demand));
        let call_stacks = leak(CallStackCollector::new(
            outbox,
            process,
            stack_sources,
            nvtx,
        ));
        let memory = leak(MemoryCollector::new(outbox, output, process, call_stacks));
        Collectors {
            outbox,
            output,
            demand,
            stack_sources,
            gpu: GpuCollector::new(Neighbours {
                outbox,
                output,
                process,
                demand,
                counters,
                threads,
                call_stacks,
                memory,
            }),
            counters,
            call_stacks,
            host_samples: HostSampleCollector::new(outbox, output, demand, stack_sources, threads),
            memory,
            nvtx,
            threads,
        }
    }

    /// Every collector, in the order of flushing. Counters, memory and stacks come after the GPU, whose
    /// records they go with.
    fn all(&self) -> [&dyn Collector; 7] {
        let Collectors {
            outbox: _,
            output: _,
            demand: _,
            stack_sources: _,
            gpu,
            counters,
            call_stacks,
            host_samples,
            memory,
            nvtx,
            threads,
        } = self;
        [
            gpu,
            *counters,
            *memory,
            *call_stacks,
            host_samples,
            *nvtx,
            *threads,
        ]
    }

    /// Starts the collectors that need CUDA. It `is_late` if CUDA was running before the recording.
    pub fn start_with_cuda(&'static self, start: &Start, cuda: &CudaStart, is_late: bool) {
        lock(self.output).forget_definitions();
        self.demand.begin_recording(&start.kept_time);
        if let KeptTime::NvtxRanges(pattern) = &start.kept_time {
            self.nvtx.watch_ranges(pattern);
        }
        self.gpu
            .start(GpuSettings::new(start, cuda.places.clone(), is_late));
        if let Some(tracing) = self.gpu.tracing() {
            self.counters.start(CounterSettings {
                tracing,
                policy: start.counters.clone(),
                triggers: start.counter_triggers.clone(),
                stalls: start.stalls,
                is_late,
                will_leave: self.gpu.will_leave(tracing),
            });
            if start.records_stacks {
                self.stack_sources.prepare(self.outbox);
                self.call_stacks.start(tracing);
                self.host_samples.start(());
            }
        }
        self.memory.start(MemorySettings {
            detail: start.memory,
            is_late,
        });
        self.memory.follow(self.gpu.tracing());
    }

    /// Flushes every collector, and returns the time up to which all of them are complete.
    pub fn flush(&self, now: u64) -> u64 {
        self.memory.follow(self.gpu.tracing());
        let mut complete_ns = now;
        for collector in self.all() {
            complete_ns = complete_ns.min(collector.flush(now));
        }
        self.memory.settle(complete_ns, now);
        self.call_stacks.settle(complete_ns);
        complete_ns
    }

    /// Stops every collector, and returns the time up to which all of them are complete.
    pub fn stop(&self, now: u64, ending: Ending) -> u64 {
        let mut complete_ns = now;
        for collector in self.all() {
            complete_ns = complete_ns.min(collector.stop(now, ending));
        }
        complete_ns
    }

    pub fn poll(&self) {
        for collector in self.all() {
            collector.poll();
        }
    }
}
