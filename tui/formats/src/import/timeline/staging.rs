//! What an importer fills while it reads a file.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;
use trace::ThreadKey;
use wire::codes::{HoleCause, Level};
use wire::kinds::{CorrelationField, LaneField};
use wire::record::{Device, Header};
use wire::{DeviceId, Kind, ProcessId, ThreadId};

use super::event::{SourceSpan, StagedEvent};
use super::launches::CallStarts;
use super::misplaced::MisplacedWork;
use super::overlong::QueuedKernel;
use super::python::{FunctionRun, Role};
use super::sorter::Sorter;
use super::text_store::TextStore;
use crate::import::metric_table::MetricTable;
use crate::{Error, limits};

/// A time past this (the year 2001) is on the wall clock, whatever the source says of its own.
pub(super) const MIN_WALL_CLOCK_NS: i64 = 1_000_000_000_000_000_000;

/// Threads after this many keep their numbers but get no name.
const MAX_NAMED_THREADS: usize = 8192;

/// More holes than this in one process are joined to the last.
const MAX_HOLES: usize = 256;

/// The name of a host, process, thread or device is cut to this many characters, which no screen
/// could show.
const MAX_NAME_CHARS: usize = 256;

/// All that has been read of another profiler's file.
#[derive(Default)]
pub struct Timeline {
    /// The recording's header. Its `wall_ns` is filled in from `epoch_ns`.
    pub header: Header<String>,
    /// The wall clock when the source's clock read 0, if known.
    pub epoch_ns: Option<i64>,
    /// The source's time that becomes 0, unless an event is earlier. By default it is that of the
    /// earliest event.
    pub zero: Option<i64>,
    /// If the source was cut short, the time after which nothing is known.
    pub cut_at: Option<i64>,
    /// What is known of the devices. Only those that have events are written.
    pub devices: BTreeMap<DeviceId, Device<String>>,
    pub texts: TextStore,
    pub metrics: MetricTable,
    /// How many events were left out for their times.
    pub untimed_events: u64,
    /// What the user should do if the file holds no GPU work.
    pub(super) advice_without_work: &'static str,
    pub(super) notes: Vec<StagedNote>,
    /// A process's id is its index plus 1.
    processes: Vec<StagedProcess>,
    /// The id of each process, by the source's key for it.
    process_ids: FxHashMap<i64, ProcessId>,
    pub(super) thread_names: BTreeMap<ThreadKey, String>,
    pub(super) used_devices: BTreeSet<DeviceId>,
    /// The time that the source covers, without its GPU work, whose times may yet turn out to be
    /// wrong.
    pub(super) span: Option<SourceSpan>,
    /// The end of the last GPU work, if there is any. `queued_kernels` count once they are checked.
    pub(super) last_work_end: Option<i64>,
    pub(super) queued_kernels: Sorter<QueuedKernel>,
    pub call_starts: CallStarts,
    pub(super) events: Sorter<StagedEvent>,
    pub(super) event_count: u64,
    pub(super) function_runs: Sorter<FunctionRun>,
    /// Whether any of those is a Python function, without which there are no stacks.
    pub(super) has_python: bool,
}

/// What is known of one process of the source.
#[derive(Default)]
pub struct StagedProcess {
    pub pid: u32,
    pub name: String,
    pub rank: Option<u32>,
    /// How many ranks its job has, or 0 if that is not known.
    pub rank_count: u32,
    /// The thread of overhead events that name none.
    pub overhead_thread: ThreadId,
    /// The span of its events, if it has any.
    pub(super) span: Option<SourceSpan>,
    /// The start of its first CUDA call, or of the first event that one caused.
    pub(super) cuda_since: Option<i64>,
    pub(super) holes: Vec<StagedHole>,
    pub(super) misplaced_work: MisplacedWork,
    /// Whether any of its GPU work lacks a correlation id.
    pub(super) has_work_without_id: bool,
}

/// A span in which events of a process are missing.
pub(super) struct StagedHole {
    pub span: SourceSpan,
    pub cause: HoleCause,
    pub events: u64,
}

pub(super) struct StagedNote {
    pub level: Level,
    pub text: String,
}

impl Timeline {
    /// `advice_without_work` tells how to make the producer record GPU work, in case the file has
    /// none.
    pub fn new(producer: &str, advice_without_work: &'static str) -> Self {
        let header = Header {
            producer: producer.to_owned(),
            ..Header::new()
        };
        Timeline {
            header,
            advice_without_work,
            ..Self::default()
        }
    }

    /// Replaces what [`new`](Self::new) was given, once the file has shown its producer.
    pub fn set_producer(&mut self, producer: &str, advice_without_work: &'static str) {
        self.header.producer = producer.to_owned();
        self.advice_without_work = advice_without_work;
    }

    /// The id of the process that the source calls `key`. A new one is added, but written only if
    /// it gets an event.
    pub fn process_id(&mut self, key: i64, pid: u32) -> Result<ProcessId, Error> {
        if let Some(id) = self.known_process_id(key) {
            return Ok(id);
        }
        if self.processes.len() == limits::PROCESSES {
            return Err(Error::limit("the number of processes", limits::PROCESSES));
        }
        self.processes.push(StagedProcess {
            pid,
            ..StagedProcess::default()
        });
        let id = ProcessId(self.processes.len() as u32);
        self.process_ids.insert(key, id);
        Ok(id)
    }

    pub fn known_process_id(&self, key: i64) -> Option<ProcessId> {
        self.process_ids.get(&key).copied()
    }

    /// The process with an id that [`process_id`](Self::process_id) gave.
    pub fn process_mut(&mut self, id: ProcessId) -> &mut StagedProcess {
        &mut self.processes[id.0 as usize - 1]
    }

    pub(super) fn processes(&self) -> impl Iterator<Item = (ProcessId, &StagedProcess)> {
        (1..).map(ProcessId).zip(&self.processes)
    }

    pub fn name_thread(&mut self, process: ProcessId, thread: ThreadId, name: &str) {
        if self.thread_names.len() < MAX_NAMED_THREADS && !name.is_empty() {
            self.thread_names
                .insert(ThreadKey { process, thread }, short_name(name));
        }
    }

    pub fn has_thread_name(&self, process: ProcessId, thread: ThreadId) -> bool {
        self.thread_names
            .contains_key(&ThreadKey { process, thread })
    }

    pub fn note(&mut self, level: Level, text: impl Into<String>) {
        self.notes.push(StagedNote {
            level,
            text: text.into(),
        });
    }

    /// Warns that the processes which use a GPU's number may each mean another GPU by it.
    pub fn warn_of_shared_number(&mut self, device: DeviceId) {
        let text = format!(
            "Several processes have work on GPU {device}. If they are ranks that each give their \
             own GPU that number, the file cannot tell those apart. Open each rank's own file."
        );
        self.note(Level::WARNING, text);
    }

    /// Says that the source was recording throughout `span`, events or not.
    pub fn cover(&mut self, span: SourceSpan) {
        self.span = Some(self.span.map_or(span, |known| known.join(span)));
    }

    /// Adds an event of any kind. One that ends before it starts is counted as lost, and so is GPU
    /// work whose times CUPTI left at zero.
    pub fn push(&mut self, event: StagedEvent) -> Result<(), Error> {
        let is_work = event.kind.is_gpu_work();
        if is_work && event.start == 0 && (event.end == 0 || event.end > MIN_WALL_CLOCK_NS) {
            self.leave_out_misplaced(&event);
            return Ok(());
        }
        if event.end < event.start {
            self.untimed_events += 1;
            if is_work {
                self.add_hole(
                    event.process,
                    SourceSpan::at(event.start),
                    HoleCause::UNTIMED,
                    1,
                );
            }
            return Ok(());
        }
        if let Some(kernel) = QueuedKernel::of(&event) {
            self.queued_kernels.push(kernel)?;
        } else if is_work {
            self.last_work_end = self.last_work_end.max(Some(event.end));
        } else {
            self.cover(SourceSpan::between(event.start, event.end));
        }
        if event.kind == Kind::Call {
            self.call_starts.add(&event);
        }
        if event.kind.info().lane == LaneField::Stream {
            self.used_devices.insert(event.device);
        }
        if event.process != ProcessId::NODE {
            self.process_mut(event.process).observe(&event);
        }
        self.event_count += 1;
        self.events.push(event)
    }

    /// Adds a run of a function, for the stacks of the calls inside it.
    pub fn push_function_run(&mut self, run: FunctionRun) -> Result<(), Error> {
        if run.end.0 <= run.start {
            return Ok(());
        }
        self.has_python |= run.role != Role::BackwardNode;
        self.function_runs.push(run)
    }

    /// Counts GPU work whose times are wrong. Its call will show when it must really have run.
    pub(super) fn leave_out_misplaced(&mut self, work: &StagedEvent) {
        self.untimed_events += 1;
        self.process_mut(work.process)
            .misplaced_work
            .add(work.correlation);
    }

    /// Marks `span` as lacking this many `events` of the process.
    pub fn add_hole(
        &mut self,
        process: ProcessId,
        span: SourceSpan,
        cause: HoleCause,
        events: u64,
    ) {
        let holes = &mut self.process_mut(process).holes;
        if let Some(last) = holes.get_mut(MAX_HOLES - 1) {
            last.span = last.span.join(span);
            last.events += events;
        } else {
            holes.push(StagedHole {
                span,
                cause,
                events,
            });
        }
    }
}

impl StagedProcess {
    fn observe(&mut self, event: &StagedEvent) {
        let span = SourceSpan::between(event.start, event.end);
        self.span = Some(self.span.map_or(span, |known| known.join(span)));
        self.has_work_without_id |= event.kind.is_gpu_work() && event.correlation == 0;
        if event.kind.info().correlation == CorrelationField::Call {
            self.cuda_since = Some(
                self.cuda_since
                    .map_or(event.start, |since| since.min(event.start)),
            );
        }
    }
}

/// The name of a host, process, thread or device, cut to what a screen could show.
pub fn short_name(name: &str) -> String {
    name.trim().chars().take(MAX_NAME_CHARS).collect()
}
