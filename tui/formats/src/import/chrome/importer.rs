//! Turns trace events into a timeline.

use std::cmp::Reverse;
use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap};
use wire::codes::{HoleCause, Level, Overhead};
use wire::record::Metric;
use wire::{Event, Kind, ProcessId, ThreadId};

use super::cuda;
use super::event::{RowId, TraceEvent};
use super::json::Value;
use crate::import::name_counts::NameCounts;
use crate::import::timeline::python::{self, FunctionRun, Role};
use crate::import::timeline::{SourceSpan, StagedEvent, Timeline, short_name};
use crate::{Error, limits};

/// This many GPU events may wait for the call that tells their process.
const MAX_UNOWNED_EVENTS: usize = 1 << 16;

/// The key of a process that the file does not name.
const NO_PID: i64 = i64::MIN;

/// Counter events keep this many decimals.
const COUNTER_DECIMALS: u8 = 3;

#[derive(Default)]
pub struct Importer {
    timeline: Timeline,
    /// The events without a pid that came since `last_call`. GPU work has none, but stands next to
    /// its call in the file.
    unowned: Vec<StagedEvent>,
    last_call: Option<StagedEvent>,
    /// The process of the first event that has a thread.
    first_process: Option<ProcessId>,
    /// The one thread of each process that has made calls, or thread 0 if several have.
    calling_threads: FxHashMap<ProcessId, ThreadId>,
    /// The ranges that have begun and not ended, as a stack for each [`range_key`].
    open_ranges: FxHashMap<u64, Vec<StagedEvent>>,
    open_range_count: usize,
    /// The start of the GPU event that stands last in the file so far.
    last_work_start: Option<i64>,
    /// How many events were lost to damage since the last GPU event.
    lost_since_last_work: u64,
    damage: Option<Damage>,
    left_out: NameCounts,
    /// Whether any object had a phase, as every trace event does.
    has_trace_events: bool,
}

/// The stretches of the file that could not be read.
struct Damage {
    stretches: u64,
    first_byte: u64,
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
        self.damage
            .get_or_insert(Damage {
                stretches: 0,
                first_byte: byte,
            })
            .stretches += 1;
        self.lost_since_last_work += 1;
    }

    pub fn add_event(&mut self, event: &TraceEvent) -> Result<(), Error> {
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
                self.lost_since_last_work += 1;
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
        if let Some(kind) = cuda::work_kind(event.category) {
            let work = cuda::complete_work(
                event,
                StagedEvent { kind, ..timed },
                &mut self.timeline.texts,
            )?;
            self.mark_damage(work.start)?;
            self.last_work_start = Some(work.start);
            return self.add_unowned(work);
        }
        match event.category.unquoted() {
            b"cuda_runtime" | b"cuda_driver" | b"Runtime" | b"runtime" => {
                self.add_call(event, timed)
            }
            b"overhead" => {
                let Overhead(code) = cuda::overhead(&event.name.text());
                let lane = event.tid.or_zero();
                self.add_unowned(StagedEvent {
                    kind: Kind::Overhead,
                    op: code.into(),
                    lane,
                    ..timed
                })
            }
            // This is the span in which the profiler was recording.
            b"Trace" if RowId::of(event.pid).is_text => {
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

    fn add_call(&mut self, event: &TraceEvent, timed: StagedEvent) -> Result<(), Error> {
        let op = self.timeline.texts.add_name(&event.name.text())?;
        let correlation = cuda::correlation_id(event.args.get("correlation"));
        let call = self.with_thread(
            event,
            StagedEvent {
                kind: Kind::Call,
                op,
                correlation,
                ..timed
            },
        )?;
        let thread = ThreadId(call.lane);
        let only_thread = self.calling_threads.entry(call.process).or_insert(thread);
        if *only_thread != thread {
            *only_thread = ThreadId(0);
        }
        self.last_call = Some(call);
        self.assign_unowned()?;
        self.timeline.push(call)
    }

    /// Takes an event without a pid. It belongs to the call before it if it has that one's id, and
    /// else to the next.
    fn add_unowned(&mut self, event: StagedEvent) -> Result<(), Error> {
        self.unowned.push(event);
        let follows_its_call = self
            .last_call
            .is_some_and(|call| call.correlation == event.correlation);
        if follows_its_call || self.unowned.len() == MAX_UNOWNED_EVENTS {
            self.assign_unowned()?;
        }
        Ok(())
    }

    /// Gives the waiting events to the process of the latest call.
    fn assign_unowned(&mut self) -> Result<(), Error> {
        if self.unowned.is_empty() {
            return Ok(());
        }
        let process = self.cuda_process()?;
        for event in self.unowned.drain(..) {
            self.timeline.push(StagedEvent { process, ..event })?;
        }
        Ok(())
    }

    /// The process that GPU work at this point of the file belongs to.
    fn cuda_process(&mut self) -> Result<ProcessId, Error> {
        match self
            .last_call
            .map(|call| call.process)
            .or(self.first_process)
        {
            Some(process) => Ok(process),
            None => self.timeline.process_id(NO_PID, 0),
        }
    }

    fn add_instant(&mut self, event: &TraceEvent, time: i64) -> Result<(), Error> {
        let name = event.name.unquoted();
        if name == b"[memory]" {
            return self.add_memory_samples(event.args, time);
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
    fn add_memory_samples(&mut self, args: Value, time: i64) -> Result<(), Error> {
        let is_cpu = args.get("Device Type").integer() == Some(0);
        let place = match args.get("Device Id").integer() {
            Some(device @ 0..) if !is_cpu => format!("gpu{device}"),
            _ => "cpu".to_owned(),
        };
        self.add_sample(
            &format!("torch.{place}.allocated"),
            "B",
            0,
            args.get("Total Allocated"),
            time,
        )?;
        self.add_sample(
            &format!("torch.{place}.reserved"),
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
            }
            b"thread_name" => {
                let process = self.process_id(event.pid)?;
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
        let process = match self.first_process {
            // PyTorch gives a Python thread that ran no operator the pid 0, which no process has.
            Some(process) if is_python_without_pid(event) => process,
            _ => self.process_id(event.pid)?,
        };
        self.first_process.get_or_insert(process);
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
        let process = self.timeline.process_id(id.key, pid.or_zero())?;
        if id.is_text {
            self.timeline.process_mut(process).name = short_name(&pid.text());
        }
        Ok(process)
    }

    /// Makes a hole for what was lost, which probably lay between the GPU events on either side of
    /// it in the file.
    fn mark_damage(&mut self, next_work_start: i64) -> Result<(), Error> {
        if self.lost_since_last_work > 0 {
            let process = self.cuda_process()?;
            let span =
                SourceSpan::between(self.last_work_start.unwrap_or(i64::MIN), next_work_start);
            self.timeline
                .add_hole(process, span, HoleCause::DAMAGE, self.lost_since_last_work);
            self.lost_since_last_work = 0;
        }
        Ok(())
    }

    /// Whether the list had items, and none of them was a trace event.
    pub fn has_seen_only_other_json(&self) -> bool {
        let has_unusable_items = self.damage.is_some()
            || self.timeline.untimed_events > 0
            || self.left_out.distinct_names() > 0;
        has_unusable_items && !self.has_trace_events
    }

    /// Completes the timeline. `is_truncated` says that the file ended inside the list of events.
    pub fn finish(mut self, is_truncated: bool) -> Result<Timeline, Error> {
        self.assign_unowned()?;
        self.mark_damage(i64::MAX)?;
        let mut timeline = self.timeline;
        for range in self.open_ranges.into_values().flatten() {
            timeline.push(range)?;
        }
        for (process, thread) in self.calling_threads {
            timeline.process_mut(process).overhead_thread = thread;
        }
        if let Some(Damage {
            stretches,
            first_byte,
        }) = self.damage
        {
            let text = format!(
                "Stretches of damaged JSON that were skipped: {stretches}, \
                 the first at byte {first_byte}."
            );
            timeline.note(Level::WARNING, text);
        }
        if let Some(list) = self.left_out.list() {
            timeline.note(Level::INFO, format!("Not imported: {list}."));
        }
        if is_truncated {
            timeline.cut_at = Some(self.last_work_start.unwrap_or(i64::MIN));
            let text = "The file is cut short: its writer was killed, or its copy is incomplete. \
                Every whole event was read. PyTorch writes operators first and GPU work last, \
                a buffer at a time, so time after the last GPU event is unknown, \
                and earlier work of other threads may be missing too.";
            timeline.note(Level::WARNING, text);
        }
        Ok(timeline)
    }
}

fn is_python_without_pid(event: &TraceEvent) -> bool {
    event.category.unquoted() == b"python_function" && event.pid.integer() == Some(0)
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
