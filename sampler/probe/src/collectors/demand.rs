//! Knows whether the sampler keeps the GPU work of this moment, under `--capture-range`. A thread
//! that begins a range while tracing is suspended waits here for it.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use cupti::clock::monotonic_ns;
use cupti::profiler_start::StartListener;
use wire::probe::KeptTime;

use crate::process::Process;
use crate::system::{guarded, without_signals};

/// How long no range must have been open, for a suspension to be worth its two pauses.
const MIN_IDLE_NS: u64 = 3_000_000_000;

/// The longest that the start of a range waits for tracing. It takes a few milliseconds.
const RESUME_TIMEOUT_NS: u64 = 2_000_000_000;

/// How often a waiting thread looks. It takes no lock, since it may be in a signal handler.
const POLL_PERIOD: Duration = Duration::from_micros(100);

type Waker = Box<dyn Fn() + Send + Sync>;

pub struct Demand {
    process: &'static Process,
    /// Whether tracing is suspended, or about to be.
    is_suspended: AtomicBool,
    /// The latest time at which a range is known to have been open.
    range_ns: AtomicU64,
    /// The times of the latest calls that start and stop the profiler.
    profiler_start_ns: AtomicU64,
    profiler_stop_ns: AtomicU64,
    /// Whether those calls mark the ranges.
    follows_profiler: AtomicBool,
    wake_control_thread: OnceLock<Waker>,
}

impl Demand {
    pub fn new(process: &'static Process) -> Self {
        Demand {
            process,
            is_suspended: AtomicBool::new(false),
            range_ns: AtomicU64::new(0),
            profiler_start_ns: AtomicU64::new(0),
            profiler_stop_ns: AtomicU64::new(0),
            follows_profiler: AtomicBool::new(false),
            wake_control_thread: OnceLock::new(),
        }
    }

    pub fn set_waker(&self, waker: Waker) {
        self.wake_control_thread.get_or_init(|| waker);
    }

    /// Begins a recording, whose start counts as the end of a range.
    pub fn begin_recording(&self, kept: &KeptTime) {
        self.range_ns.store(monotonic_ns(), SeqCst);
        self.profiler_start_ns.store(0, SeqCst);
        self.follows_profiler
            .store(*kept == KeptTime::ProfilerRanges, SeqCst);
    }

    /// Whether tracing may be suspended now.
    pub fn is_idle(&self, kept: &KeptTime) -> bool {
        match kept {
            KeptTime::All | KeptTime::From(_) => false,
            KeptTime::ProfilerRanges | KeptTime::NvtxRanges(_) => {
                !self.has_recent_range(monotonic_ns())
            }
        }
    }

    fn has_recent_range(&self, now: u64) -> bool {
        self.open_profiler_range().is_some() || now < self.range_ns.load(SeqCst) + MIN_IDLE_NS
    }

    /// When the profiler was started, if that marks a range and it has not been stopped since.
    pub fn open_profiler_range(&self) -> Option<u64> {
        let start_ns = self.profiler_start_ns.load(SeqCst);
        if start_ns > self.profiler_stop_ns.load(SeqCst) {
            Some(start_ns)
        } else {
            None
        }
    }

    /// Set this before asking [`is_idle`](Self::is_idle) for the last time. A thread notes its range
    /// and then reads this, so it either is noticed or waits.
    pub fn set_suspended(&self, is_suspended: bool) {
        self.is_suspended.store(is_suspended, SeqCst);
    }

    pub fn is_suspended(&self) -> bool {
        self.is_suspended.load(SeqCst)
    }

    pub fn note_open_range(&self, time_ns: u64) {
        self.range_ns.fetch_max(time_ns, SeqCst);
    }

    pub fn note_profiler_call(&self, time_ns: u64, is_start: bool) {
        if !self.follows_profiler.load(SeqCst) {
            return;
        }
        if is_start {
            self.profiler_start_ns.fetch_max(time_ns, SeqCst);
        } else {
            self.profiler_stop_ns.fetch_max(time_ns, SeqCst);
        }
        self.note_open_range(time_ns);
    }

    /// Runs on a thread of the program that has begun a range, and returns once its work is traced.
    pub fn range_begins(&self) {
        let now = monotonic_ns();
        self.note_open_range(now);
        if !self.is_suspended.load(SeqCst) || !self.process.is_current() {
            return;
        }
        if let Some(wake) = self.wake_control_thread.get() {
            without_signals(wake);
        }
        while self.is_suspended.load(SeqCst) && monotonic_ns() < now + RESUME_TIMEOUT_NS {
            std::thread::sleep(POLL_PERIOD);
        }
    }
}

impl StartListener for Demand {
    fn profiler_starts(&self) {
        if self.follows_profiler.load(SeqCst) {
            self.note_profiler_call(monotonic_ns(), true);
            guarded((), || self.range_begins());
        }
    }
}
