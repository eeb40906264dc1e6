//! Gathers another profiler's events, in any order and on its own clock, and writes them as a recording.
//!
//! Such files are grouped by kind, and their earliest time may come last. So all is staged first, and then written in
//! order of time, which puts launch calls beside their work and keeps each block short.

mod launches;
mod misplaced;
mod sorter;
mod spool;
mod texts;
mod write;

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use wire::codes::{HoleCause, Level};
use wire::record::{Device, Header};
use wire::{DeviceId, Kind, ProcessId, ThreadId};

use self::launches::CallStarts;
use self::misplaced::Misplaced;
use self::sorter::Sorter;
pub use self::texts::Texts;
use crate::output::Metrics;
use crate::{Error, limits};

/// A time past this (the year 2001) is on the wall clock, whatever the source says of its own.
const WALL_CLOCK_NS: i64 = 1_000_000_000_000_000_000;

/// Later threads keep their numbers but get no name.
const NAMED_THREADS: usize = 8192;

/// More holes than this in one process are joined to the last.
const HOLES: usize = 256;

/// A [`wire::Event`] on the source's clock. The order is that of time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Staged {
    pub start: i64,
    pub end: i64,
    pub process: ProcessId,
    pub kind: Kind,
    /// For kernels, calls and labelled events, what [`Texts`] gave.
    pub op: u64,
    pub value: i64,
    pub lane: u32,
    pub correlation: u32,
    pub device: DeviceId,
}

/// A stretch of the source's clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Span {
    pub first: i64,
    pub last: i64,
}

impl Span {
    pub fn between(one: i64, other: i64) -> Self {
        Span { first: one.min(other), last: one.max(other) }
    }

    fn join(self, other: Option<Span>) -> Span {
        other.map_or(self, |other| Span { first: self.first.min(other.first), last: self.last.max(other.last) })
    }
}

#[derive(Default)]
pub struct Program {
    pub pid: u32,
    pub name: String,
    /// The thread of overhead events that name none.
    pub overhead_thread: ThreadId,
    span: Option<Span>,
    cuda_since: Option<i64>,
    holes: Vec<(Span, HoleCause, u64)>,
    misplaced: Misplaced,
    has_work_without_id: bool,
}

#[derive(Default)]
pub struct Timeline {
    /// `wall_ns` is filled in from `epoch_ns`.
    pub header: Header<String>,
    /// The wall clock when the source's clock read 0, if known.
    pub epoch_ns: Option<i64>,
    /// Time 0 of the result, unless an event is earlier. By default it is the earliest event.
    pub zero: Option<i64>,
    /// The source was cut short, and what followed this time is unknown.
    pub cut_at: Option<i64>,
    /// What is known of the devices. Only those that did work are written.
    pub devices: BTreeMap<DeviceId, Device<String>>,
    pub texts: Texts,
    pub metrics: Metrics,
    /// What to do if there is no GPU work.
    pub advice_if_idle: &'static str,
    /// Events that were left out for their times.
    pub untimed: u64,
    notes: Vec<(Level, String)>,
    /// A process's id is its index plus 1.
    programs: Vec<Program>,
    program_ids: FxHashMap<i64, ProcessId>,
    threads: BTreeMap<(ProcessId, ThreadId), String>,
    used_devices: BTreeSet<DeviceId>,
    /// Without the starts of GPU work, which may yet turn out to be wrong.
    span: Option<Span>,
    last_work_end: Option<i64>,
    call_starts: CallStarts,
    events: Sorter<Staged>,
    count: u64,
}

impl Timeline {
    pub fn new(producer: &str) -> Self {
        Timeline { header: Header { producer: producer.to_owned(), ..Header::new() }, ..Self::default() }
    }

    /// The id of the process that the source calls `key`. It is written only if it gets an event.
    pub fn process(&mut self, key: i64, pid: u32) -> Result<ProcessId, Error> {
        if let Some(&id) = self.program_ids.get(&key) {
            return Ok(id);
        }
        if self.programs.len() == limits::PROCESSES {
            return Err(Error::limit("the number of processes", limits::PROCESSES));
        }
        self.programs.push(Program { pid, ..Program::default() });
        self.program_ids.insert(key, ProcessId(self.programs.len() as u32));
        Ok(ProcessId(self.programs.len() as u32))
    }

    pub fn known_process(&self, key: i64) -> Option<ProcessId> {
        self.program_ids.get(&key).copied()
    }

    pub fn program(&mut self, process: ProcessId) -> &mut Program {
        &mut self.programs[process.0 as usize - 1]
    }

    pub fn name_thread(&mut self, process: ProcessId, thread: ThreadId, name: &str) {
        if self.threads.len() < NAMED_THREADS && !name.is_empty() {
            self.threads.insert((process, thread), short(name));
        }
    }

    pub fn has_thread_name(&self, process: ProcessId, thread: ThreadId) -> bool {
        self.threads.contains_key(&(process, thread))
    }

    pub fn note(&mut self, level: Level, text: String) {
        self.notes.push((level, text));
    }

    /// Says that the source was recording throughout `span`, events or not.
    pub fn cover(&mut self, span: Span) {
        self.span = Some(span.join(self.span));
    }

    /// An event that ends before it starts is counted as lost, and so is GPU work whose times CUPTI left at zero.
    pub fn push(&mut self, event: Staged) -> Result<(), Error> {
        let is_work = event.kind.is_gpu_work();
        if is_work && event.start == 0 && (event.end == 0 || event.end > WALL_CLOCK_NS) {
            self.untimed += 1;
            self.program(event.process).misplaced.add(event.correlation);
            return Ok(());
        }
        if event.end < event.start {
            self.untimed += 1;
            if event.kind.is_gpu_work() {
                self.lose(event.process, Span::between(event.start, event.start), HoleCause::UNTIMED, 1);
            }
            return Ok(());
        }
        let span = Span { first: event.start, last: event.end };
        if is_work {
            self.last_work_end = self.last_work_end.max(Some(event.end));
        } else {
            self.cover(span);
        }
        if event.kind == Kind::Call {
            self.call_starts.add(&event);
        }
        if event.process != ProcessId::NODE {
            let program = self.program(event.process);
            program.span = Some(span.join(program.span));
            program.has_work_without_id |= is_work && event.correlation == 0;
            if event.kind.is_gpu_work() || event.kind == Kind::Call {
                program.cuda_since = Some(program.cuda_since.map_or(event.start, |since| since.min(event.start)));
            }
        }
        if event.kind.is_gpu_work() {
            self.used_devices.insert(event.device);
        }
        self.count += 1;
        self.events.push(event)
    }

    /// Marks `span` as lacking `events` of the process.
    pub fn lose(&mut self, process: ProcessId, span: Span, cause: HoleCause, events: u64) {
        let holes = &mut self.program(process).holes;
        match holes.get_mut(HOLES - 1) {
            Some((last, _, count)) => (*last, *count) = (span.join(Some(*last)), *count + events),
            None => holes.push((span, cause, events)),
        }
    }
}

/// The name of a host, process, thread or device, cut to what a screen could show.
pub fn short(name: &str) -> String {
    name.trim().chars().take(256).collect()
}
