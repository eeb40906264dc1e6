//! Turns trace events into a timeline.

use std::cmp::Reverse;
use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap};
use wire::codes::{Level, Overhead};
use wire::record::Metric;
use wire::{Event, Kind, ProcessId, ThreadId};

use super::cuda;
use super::dialects::{Dialect, Meaning};
use super::event::{RowId, TraceEvent, split_rank};
use super::json::Value;
use super::losses::Losses;
use super::ranks::Ranks;
use crate::import::name_counts::NameCounts;
use crate::import::timeline::python::{self, FunctionRun, Role};
use crate::import::timeline::{SourceSpan, StagedEvent, Timeline, short_name};
use crate::{Error, limits};

/// Counter events keep this many decimals.
const COUNTER_DECIMALS: u8 = 3;

#[derive(Default)]
pub struct Importer {
    timeline: Timeline,
    dialect: Dialect,
    ranks: Ranks,
    losses: Losses,
    /// How many recordings of PyTorch's profiler the file holds.
    recording_count: usize,
    /// Whether a row of a GPU was named only after events of it had been taken for a process's.
    has_late_gpu_name: bool,
    /// The `pid` that first reported the memory of each place.
    memory_reporters: FxHashMap<String, i64>,
    /// The one thread of each process that has made calls, or thread 0 if several have.
    calling_threads: FxHashMap<ProcessId, ThreadId>,
    /// The ranges that have begun and not ended, as a stack for each [`range_key`].
    open_ranges: FxHashMap<u64, Vec<StagedEvent>>,
    open_range_count: usize,
    left_out: NameCounts,
    /// Whether any object had a phase, as every trace event does.
    has_trace_events: bool,
}

impl Importer {
    pub fn new() -> Self {
        let advice =
            "PyTorch records it with `activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA]`.";
        Importer {
            timeline: Timeline::new("PyTorch profiler", advice),
            ..Self::default()
        }
    }

    /// Takes a member of the top-level object, other than the list of events.
    pub fn add_top_level_member(&mut self, key: &[u8], value: Value) {
        match key {
            b"baseTimeNanoseconds" => self.timeline.epoch_ns = value.integer(),
            b"host_name" => self.timeline.header.host = short_name(&value.text()),
            b"distributedInfo" => self.ranks.describe(value),
            b"deviceProperties" => {
                for device in value.items().map(cuda::device) {
                    self.timeline.devices.insert(device.id, device);
                }
            }
            _ => {}
        }
    }

    /// Counts a stretch of the list that could not be read, and begins at this byte.
    pub fn add_damage(&mut self, byte: u64) {
        self.losses.add_damage(byte);
    }

    pub fn add_event(&mut self, event: &TraceEvent) -> Result<(), Error> {
        // XLA closes its list with an empty object.
        if *event == TraceEvent::default() && self.has_trace_events {
            return Ok(());
        }
        let phase = event.phase.unquoted();
        self.has_trace_events |= !phase.is_empty();
        match phase {
            // Flows repeat what correlation ids say.
            b"s" | b"t" | b"f" => return Ok(()),
            b"M" => return self.add_metadata(event),
            _ => {}
        }
        let Some((start, end)) = event.times() else {
            self.timeline.untimed_events += 1;
            if cuda::work_kind(event.category).is_some() {
                self.losses.add_untimed_work();
            }
            return Ok(());
        };
        match phase {
            b"X" => self.add_span(
                event,
                StagedEvent {
                    start,
                    end,
                    ..StagedEvent::default()
                },
            ),
            b"B" | b"b" => self.begin_range(event, start),
            b"E" | b"e" => self.end_range(event, start),
            b"i" | b"I" | b"R" | b"n" => self.add_instant(event, start),
            b"C" => self.add_counters(event, start),
            other => {
                self.left_out
                    .add(&format!("phase \"{}\"", String::from_utf8_lossy(other)), 1);
                Ok(())
            }
        }
    }

    /// Takes an event with a duration. `timed` has only its times.
    fn add_span(&mut self, event: &TraceEvent, timed: StagedEvent) -> Result<(), Error> {
        match self.dialect.meaning(event, &timed) {
            None => self.add_span_by_category(event, timed),
            Some(Meaning::Work(work)) => {
                let work = work.stage(&event.name.text(), timed, &mut self.timeline.texts)?;
                self.add_work(work, Value::default())
            }
            Some(Meaning::Call {
                function,
                correlation,
            }) => self.add_call(
                event,
                &function,
                StagedEvent {
                    correlation,
                    ..timed
                },
            ),
            Some(Meaning::Range(category)) => {
                let mut range = *event;
                range.category.raw = category.as_bytes();
                self.add_span_by_category(&range, timed)
            }
            Some(Meaning::Operator { thread }) => {
                let mut range = *event;
                range.category.raw = b"cpu_op";
                range.pid.raw = b"TensorFlow";
                range.tid.raw = thread.as_bytes();
                self.add_span_by_category(&range, timed)
            }
            Some(Meaning::Restated) => Ok(()),
        }
    }

    fn add_span_by_category(
        &mut self,
        event: &TraceEvent,
        timed: StagedEvent,
    ) -> Result<(), Error> {
        if let Some(kind) = cuda::work_kind(event.category) {
            let work = cuda::complete_work(
                event,
                StagedEvent { kind, ..timed },
                &mut self.timeline.texts,
            )?;
            return self.add_work(work, event.pid);
        }
        // PyTorch's clock starts long before a run, so these are times that were never filled in.
        if timed.start == 0 && timed.end == 0 && self.dialect.is_kineto() {
            self.timeline.untimed_events += 1;
            return Ok(());
        }
        match event.category.unquoted() {
            b"cuda_runtime" | b"cuda_driver" | b"Runtime" | b"runtime" => {
                let correlation = cuda::correlation_id(event.args.get("correlation"));
                self.add_call(
                    event,
                    &event.name.text(),
                    StagedEvent {
                        correlation,
                        ..timed
                    },
                )
            }
            b"overhead" => {
                let Overhead(code) = cuda::overhead(&event.name.text());
                let lane = event.tid.or_zero();
                let overhead = StagedEvent {
                    kind: Kind::Overhead,
                    op: code.into(),
                    lane,
                    ..timed
                };
                self.ranks.add_unowned(overhead, event.pid)
            }
            // This is the span in which the profiler was recording.
            b"Trace" if RowId::of(event.pid).is_text => {
                // A profiler of counters adds a span of its own to the same recording.
                let is_recording = event.name.unquoted().starts_with(b"PyTorch Profiler");
                self.recording_count += usize::from(is_recording);
                self.timeline
                    .cover(SourceSpan::between(timed.start, timed.end));
                Ok(())
            }
            // These restate calls and ranges on the GPU's rows.
            b"gpu_user_annotation" | b"cuda_sync" | b"cuda_event" => Ok(()),
            b"cuda_profiler_range" => {
                self.left_out.add("cuda_profiler_range", 1);
                Ok(())
            }
            _ => {
                let range = self.with_label_and_thread(
                    event,
                    StagedEvent {
                        kind: Kind::Range,
                        ..timed
                    },
                )?;
                self.add_function_run(event, &range)?;
                self.timeline.push(range)
            }
        }
    }

    /// Keeps a range for the stacks too, if it is a Python function or a step of a backward pass.
    fn add_function_run(&mut self, event: &TraceEvent, range: &StagedEvent) -> Result<(), Error> {
        let name = event.name.unquoted();
        let role = match event.category.unquoted() {
            b"python_function" if python::is_backward_call(name) => Role::BackwardCall,
            b"python_function" => Role::Plain,
            b"cpu_op" if name.starts_with(python::BACKWARD_NODE.as_bytes()) => Role::BackwardNode,
            _ => return Ok(()),
        };
        let mut run = FunctionRun {
            start: range.start,
            end: Reverse(range.end),
            number: u64::MAX,
            process: range.process,
            thread: ThreadId(range.lane),
            role,
            label: range.op,
            call_site: None,
        };
        if role != Role::BackwardNode {
            for (key, value) in event.args.members() {
                match key {
                    b"Python id" => run.number = value.or_zero(),
                    b"CallFrom" => {
                        run.call_site = Some(self.timeline.texts.add_name(&value.text())?);
                    }
                    _ => {}
                }
            }
        }
        self.timeline.push_function_run(run)
    }

    /// Takes GPU work from the row with this `pid`.
    fn add_work(&mut self, work: StagedEvent, pid: Value) -> Result<(), Error> {
        self.losses.add_work(work.start, self.ranks.last_caller());
        self.ranks.add_unowned(work, pid)
    }

    /// Takes a call of `function`. `timed` has only its times and its correlation id.
    fn add_call(
        &mut self,
        event: &TraceEvent,
        function: &str,
        timed: StagedEvent,
    ) -> Result<(), Error> {
        let op = self.timeline.texts.add_name(function)?;
        let call = self.with_thread(
            event,
            StagedEvent {
                kind: Kind::Call,
                op,
                ..timed
            },
        )?;
        let thread = ThreadId(call.lane);
        let only_thread = self.calling_threads.entry(call.process).or_insert(thread);
        if *only_thread != thread {
            *only_thread = ThreadId(0);
        }
        self.ranks.add_call(call)?;
        self.timeline.push(call)
    }

    fn add_instant(&mut self, event: &TraceEvent, time: i64) -> Result<(), Error> {
        let name = event.name.unquoted();
        if name == b"[memory]" {
            return self.add_memory_samples(event, time);
        }
        // These are the profiler's own marks of when it was recording.
        if name == b"Record Window End" || name.starts_with(b"Iteration Start: ") {
            self.timeline.cover(SourceSpan::at(time));
            return Ok(());
        }
        let mark = self.with_label_and_thread(event, StagedEvent::at(Kind::Mark, time))?;
        self.timeline.push(mark)
    }

    /// Takes the totals of PyTorch's allocator.
    fn add_memory_samples(&mut self, event: &TraceEvent, time: i64) -> Result<(), Error> {
        let args = event.args;
        let is_cpu = args.get("Device Type").integer() == Some(0);
        let place = match args.get("Device Id").integer() {
            Some(device @ 0..) if !is_cpu => format!("gpu{device}"),
            _ => "cpu".to_owned(),
        };
        // Each rank has an allocator of its own, whose totals must not join another's curve.
        let pid = RowId::of(event.pid);
        let first_pid = *self
            .memory_reporters
            .entry(place.clone())
            .or_insert(pid.key);
        let rank = if pid.is_text || pid.key != first_pid {
            format!(" of {}", event.pid.text())
        } else {
            String::new()
        };
        self.add_sample(
            &format!("torch.{place}.allocated{rank}"),
            "B",
            0,
            args.get("Total Allocated"),
            time,
        )?;
        self.add_sample(
            &format!("torch.{place}.reserved{rank}"),
            "B",
            0,
            args.get("Total Reserved"),
            time,
        )
    }

    /// Takes a counter event, which has a reading of one series in each argument.
    fn add_counters(&mut self, event: &TraceEvent, time: i64) -> Result<(), Error> {
        for (series, value) in event.args.members() {
            let name = format!("{}.{}", event.name.text(), String::from_utf8_lossy(series));
            self.add_sample(&name, "", COUNTER_DECIMALS, value, time)?;
        }
        Ok(())
    }

    fn add_sample(
        &mut self,
        name: &str,
        unit: &str,
        decimals: u8,
        value: Value,
        time: i64,
    ) -> Result<(), Error> {
        let Some(value) = value.scaled(decimals) else {
            return Ok(());
        };
        let metric = self.timeline.metrics.id(name, || Metric {
            unit: unit.into(),
            decimals,
            source: "trace events".into(),
            ..Metric::default()
        })?;
        self.timeline.push(StagedEvent {
            op: metric.0.into(),
            value,
            ..StagedEvent::at(Kind::Sample, time)
        })
    }

    fn begin_range(&mut self, event: &TraceEvent, start: i64) -> Result<(), Error> {
        if self.open_range_count == limits::OPEN_RANGES {
            return Err(Error::limit(
                "the number of ranges that are open at once",
                limits::OPEN_RANGES,
            ));
        }
        let value = if is_async(event) { Event::UNNESTED } else { 0 };
        let range = self.with_label_and_thread(
            event,
            StagedEvent {
                value,
                ..StagedEvent::at(Kind::OpenRange, start)
            },
        )?;
        self.open_ranges
            .entry(range_key(event))
            .or_default()
            .push(range);
        self.open_range_count += 1;
        Ok(())
    }

    fn end_range(&mut self, event: &TraceEvent, end: i64) -> Result<(), Error> {
        let key = range_key(event);
        let mut stack = self.open_ranges.remove(&key).unwrap_or_default();
        let Some(range) = stack.pop() else {
            self.left_out.add("ends of ranges that never began", 1);
            return Ok(());
        };
        self.open_range_count -= 1;
        if !stack.is_empty() {
            self.open_ranges.insert(key, stack);
        }
        self.timeline.push(StagedEvent {
            kind: Kind::Range,
            end,
            ..range
        })
    }

    /// Takes the name of a process or thread.
    fn add_metadata(&mut self, event: &TraceEvent) -> Result<(), Error> {
        let name = event.args.get("name").text();
        match event.name.unquoted() {
            b"process_name" => {
                let process = self.process_id(event.pid)?;
                self.timeline.process_mut(process).name = short_name(&name);
                let is_gpu = self.dialect.name_process(event, &name);
                self.has_late_gpu_name |= is_gpu && self.ranks.is_host(process);
            }
            b"thread_name" => {
                let process = self.process_id(event.pid)?;
                self.dialect.name_thread(event, &name);
                let name = name_after_thread_number(&name).unwrap_or(&name);
                self.timeline
                    .name_thread(process, RowId::of(event.tid).thread(), name);
            }
            _ => {}
        }
        Ok(())
    }

    /// Completes a range or mark.
    fn with_label_and_thread(
        &mut self,
        event: &TraceEvent,
        staged: StagedEvent,
    ) -> Result<StagedEvent, Error> {
        let domain = match event.category.unquoted() {
            // The user's own annotations get no domain, like NVTX's.
            b"user_annotation" => "".into(),
            b"cpu_op" | b"Operator" | b"operator" => "op".into(),
            b"python_function" => "python".into(),
            _ => event.category.text(),
        };
        let op = self.timeline.texts.add_label(&domain, &event.name.text())?;
        self.with_thread(event, StagedEvent { op, ..staged })
    }

    /// Gives `staged` the event's process and thread.
    fn with_thread(
        &mut self,
        event: &TraceEvent,
        staged: StagedEvent,
    ) -> Result<StagedEvent, Error> {
        // PyTorch gives a Python thread that ran no operator the pid 0, which no process has.
        let mut known_process = None;
        if is_python_without_pid(event) {
            known_process = self.ranks.first_host(event.pid);
        }
        let process = match known_process {
            Some(process) => process,
            None => self.process_id(event.pid)?,
        };
        self.ranks.add_host(process, event.pid);
        let tid = RowId::of(event.tid);
        if tid.is_text {
            self.timeline
                .name_thread(process, tid.thread(), &event.tid.text());
        }
        Ok(StagedEvent {
            process,
            lane: tid.thread().0,
            ..staged
        })
    }

    fn process_id(&mut self, pid: Value) -> Result<ProcessId, Error> {
        let id = RowId::of(pid);
        if let Some(process) = self.timeline.known_process_id(id.key) {
            return Ok(process);
        }
        if !id.is_text {
            return self.timeline.process_id(id.key, pid.or_zero());
        }
        let text = pid.text();
        let number = split_rank(&text).number.unwrap_or(0);
        let process = self.timeline.process_id(id.key, number)?;
        self.timeline.process_mut(process).name = short_name(&text);
        Ok(process)
    }

    /// Whether the list had items, and none of them was a trace event.
    pub fn has_seen_only_other_json(&self) -> bool {
        let has_unusable_items = self.losses.has_damage()
            || self.timeline.untimed_events > 0
            || self.left_out.distinct_names() > 0;
        has_unusable_items && !self.has_trace_events
    }

    /// Completes the timeline. `is_truncated` says that the file ended inside the list of events.
    pub fn finish(mut self, is_truncated: bool) -> Result<Timeline, Error> {
        let mut timeline = self.timeline;
        self.dialect.describe(&mut timeline);
        if self.recording_count > self.ranks.host_count().max(1) {
            let text = format!(
                "The file joins {} recordings, but has fewer pids. Ranks that have the same pid \
                 cannot be told apart. Open each rank's own file.",
                self.recording_count
            );
            timeline.note(Level::WARNING, text);
        }
        if self.has_late_gpu_name {
            let text = "The file names a GPU only after some of its work, which is therefore shown \
                as ranges. Open the file as its profiler wrote it.";
            timeline.note(Level::WARNING, text);
        }
        let last_caller = self.ranks.last_caller();
        let owners = self
            .ranks
            .finish(&mut timeline, |work| self.dialect.correct(work))?;
        let last_work_start = self.losses.last_work_start();
        self.losses.add_work(i64::MAX, last_caller);
        self.losses.report(&owners, &mut timeline);
        for range in self.open_ranges.into_values().flatten() {
            timeline.push(range)?;
        }
        for (process, thread) in self.calling_threads {
            timeline.process_mut(process).overhead_thread = thread;
        }
        if let Some(list) = self.left_out.list() {
            timeline.note(Level::INFO, format!("Not imported: {list}."));
        }
        if is_truncated {
            timeline.cut_at = Some(last_work_start);
            let text = "The file is cut short: its writer was killed, or its copy is incomplete. \
                Every whole event was read. Profilers do not write in order of time, \
                so time after the last GPU event is unknown, \
                and earlier work of other threads and streams may be missing too.";
            timeline.note(Level::WARNING, text);
        }
        Ok(timeline)
    }
}

fn is_python_without_pid(event: &TraceEvent) -> bool {
    event.category.unquoted() == b"python_function"
        && split_rank(&event.pid.text()).number == Some(0)
}

/// Whether the event begins or ends a range by its id, and not as the innermost of its thread.
fn is_async(event: &TraceEvent) -> bool {
    matches!(event.phase.unquoted(), b"b" | b"e")
}

/// A hash of what the beginning and the end of a range have in common.
fn range_key(event: &TraceEvent) -> u64 {
    if is_async(event) {
        FxBuildHasher.hash_one((event.pid, event.category, event.id))
    } else {
        FxBuildHasher.hash_one((RowId::of(event.pid).key, RowId::of(event.tid).key))
    }
}

/// The `python` of Kineto's `thread 12 (python)`. The number is shown anyway.
fn name_after_thread_number(name: &str) -> Option<&str> {
    let (_number, rest) = name.strip_prefix("thread ")?.split_once(" (")?;
    rest.strip_suffix(')')
}
