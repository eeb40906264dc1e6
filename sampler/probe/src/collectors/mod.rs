//! The collectors, one for each kind of data. Each gets the outbox and its own settings.

mod collector;
pub mod counters;
mod demand;
pub mod gpu;
pub mod nvtx;
mod output;
pub mod threads;

use std::sync::Mutex;

use cupti::search::Places;
use wire::probe::{KeptTime, Start};

pub use self::collector::{Collector, Ending};
use self::counters::{CounterCollector, CounterSettings};
use self::demand::Demand;
use self::gpu::{GpuCollector, GpuSettings};
use self::nvtx::NvtxCollector;
use self::output::Output;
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
    pub demand: &'static Demand,
    output: &'static Mutex<Output>,
    pub gpu: GpuCollector,
    counters: &'static CounterCollector,
    pub nvtx: NvtxCollector,
    pub threads: &'static ThreadCollector,
}

impl Collectors {
    pub fn new(outbox: &'static Outbox, process: &'static Process) -> Self {
        let threads: &ThreadCollector = Box::leak(Box::new(ThreadCollector::new(outbox)));
        let counters: &CounterCollector =
            Box::leak(Box::new(CounterCollector::new(outbox, process)));
        let demand: &Demand = Box::leak(Box::new(Demand::new(process)));
        let output: &Mutex<Output> = Box::leak(Box::default());
        Collectors {
            demand,
            output,
            gpu: GpuCollector::new(outbox, process, counters, threads, demand, output),
            counters,
            nvtx: NvtxCollector::new(outbox, process, threads, demand),
            threads,
        }
    }

    /// Every collector, in the order of flushing. Counters come after the GPU, whose records tell
    /// them which kernels have run.
    fn all(&self) -> [&dyn Collector; 4] {
        let Collectors {
            demand: _,
            output: _,
            gpu,
            counters,
            nvtx,
            threads,
        } = self;
        [gpu, *counters, nvtx, *threads]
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
                is_late,
            });
        }
    }

    /// Flushes every collector, and returns the time up to which all of them are complete.
    pub fn flush(&self, now: u64) -> u64 {
        let mut complete_ns = now;
        for collector in self.all() {
            complete_ns = complete_ns.min(collector.flush(now));
        }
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
