//! What a probe and a sampler say to each other beyond ordinary records. None of it appears in a
//! trace.
//!
//! The probe speaks first, with [`Hello`]. After [`Start`] it sends records and row blocks in its
//! own numbering: process 0, CUDA's device ordinals, its own name ids, and times on the bare
//! monotonic clock.

pub mod spool;

use serde::{Deserialize, Serialize};

use crate::MetricId;
use crate::frame::Body;
use crate::record::frame_kinds;

/// The variable that names the socket on which a sampler waits for probes.
pub const SOCKET_VARIABLE: &str = "GPTUI_SOCKET";

/// A sleeping probe listens on a socket of its own in a folder, and a sampler wakes it by
/// connecting.
pub mod standby {
    /// The variable that names the folder.
    pub const FOLDER_VARIABLE: &str = "GPTUI_STANDBY";

    /// The variable that names a uid whose sampler may connect, beside the program's own and root.
    pub const USER_VARIABLE: &str = "GPTUI_STANDBY_USER";

    /// The extension of the sockets' names.
    pub const EXTENSION: &str = "probe";

    /// The pid, as the process sees it, that a socket's name has before its extension.
    pub fn pid_in(socket_name: &str) -> Option<u32> {
        let stem = socket_name.strip_suffix(EXTENSION)?.strip_suffix('.')?;
        stem.rsplit_once('-')?.1.parse().ok()
    }

    /// A file in the folder, which samplers keep locked while they watch it.
    pub const PRESENCE_FILE: &str = "present";

    /// The abstract name at which a probe can be reminded to make its socket again. No cleaning of
    /// folders removes it.
    pub fn reminder_name(pid: u32) -> String {
        format!("gptui-standby-{pid}")
    }
}

/// The one metric that a probe samples itself: the ns that a thread has spent waiting for a CPU, in
/// total.
pub const CPU_WAIT_METRIC: MetricId = MetricId(1 << 20);
pub const CPU_WAIT_INTERVAL_NS: u64 = 100_000_000;

/// Whether a call of this name begins a capture range, or else ends one.
pub fn switches_capture(call: &str) -> Option<bool> {
    match call {
        "cuProfilerStart" | "cudaProfilerStart" => Some(true),
        "cuProfilerStop" | "cudaProfilerStop" => Some(false),
        _ => None,
    }
}

pub const HELLO: u32 = 96;
pub const START: u32 = 97;
pub const STOP: u32 = 98;
pub const CUDA_STARTED: u32 = 99;
pub const BUSY: u32 = 100;
pub const JOURNAL_SENT: u32 = 101;
pub const TRACING_RESUMED: u32 = 102;

frame_kinds! {
    HELLO => Hello,
    START => Start,
    STOP => Stop,
    CUDA_STARTED => CudaStarted,
    BUSY => Busy,
    JOURNAL_SENT => JournalSent,
    TRACING_RESUMED => TracingResumed,
}

/// A probe's first message. The descriptor of the probe's [`spool`] comes with it, if the probe
/// could make one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hello {
    pub pid: u32,
    pub name: String,
    /// How many times CUPTI has been taken out of the process. It leaks a little each time.
    pub finalizations: u32,
    /// This and the next two are those of the [`Process`](crate::record::Process) record.
    pub rank: Option<u32>,
    pub rank_count: u32,
    pub job: String,
}

/// The answer, in place of [`Hello`], of a probe that another sampler has.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Busy {
    pub pid: u32,
    pub name: String,
    pub sampler: String,
}

/// Tells a probe to record, and how.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Start {
    /// The library or folder that the user chose, or empty.
    pub cupti: String,
    /// The major and minor version of each kind of GPU on the node, by which unsuitable libraries
    /// are passed over.
    pub compute_capabilities: Vec<[u32; 2]>,
    /// Whether to record ranges and marks only.
    pub no_cupti: bool,
    /// Whether to record each run of a graph as one event, in place of its nodes.
    pub whole_graphs: bool,
    /// The sampler's name, for the probe to tell others.
    pub sampler: String,
    pub counters: crate::counters::Policy,
    /// Whether the sampler has the probe's spool, so that an exit need not wait until everything
    /// has been sent.
    pub has_spool: bool,
    /// Whether to note the status of an `_exit` in the spool, so that it can be told from a crash.
    pub watch_exit: bool,
    /// Whether to record the CUDA events of streams even in a program that has PyTorch.
    pub forces_stream_events: bool,
    pub kept_time: KeptTime,
    /// Whether to record the stacks of calls, and to sample the threads.
    pub records_stacks: bool,
    pub stalls: crate::counters::StallSampling,
    /// What the counters that are not taken for every kernel wait for.
    pub counter_triggers: Vec<crate::counters::CounterTrigger>,
    pub memory: MemoryDetail,
}

/// What is recorded of a process's GPU memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum MemoryDetail {
    #[default]
    Off,
    /// Tables of what each stack holds.
    Totals,
    /// Those tables, and an event for each allocation and release.
    Allocations,
}

/// The time of which the sampler keeps a process's GPU work. In the rest, a probe may suspend
/// tracing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum KeptTime {
    #[default]
    All,
    From(u64),
    /// From each `cudaProfilerStart` to the next `cudaProfilerStop`.
    ProfilerRanges,
    /// The NVTX ranges whose names match this pattern, in which `*` and `?` are wildcards.
    NvtxRanges(String),
}

impl KeptTime {
    pub const MAX_PATTERN_BYTES: usize = 1024;
}

/// Says that a probe which had suspended tracing sees GPU work again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TracingResumed {
    pub traced_ns: u64,
    /// Whether work from before, which is never seen, may still be running.
    pub has_unseen_work: bool,
    /// The time of a `cudaProfilerStart` that has no record, because it ended the suspension.
    pub profiler_start_ns: Option<u64>,
}

/// Says that the ranges and marks in this generation of the spool's journal are now in the stream.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct JournalSent {
    pub generation: u32,
}

/// Tells a probe to hand over what it has, send a `ProcessEnd` and hang up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stop;

/// Says that the process can give work to a GPU.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CudaStarted {
    pub since_ns: u64,
    /// The time from which that work is seen, if there is a `cupti`.
    pub traced_ns: u64,
    /// The version and path of the library in use, or empty.
    pub cupti: String,
}
