//! Writes a staged timeline as frames, in order of time.

use std::io::Write;

use trace::ThreadKey;
use wire::codes::{HoleCause, Level, Overhead};
use wire::measure::{Span, Unreported};
use wire::record::{Checkpoint, Device, End, Header, Hole, Process, ProcessEnd, Thread};
use wire::{Kind, ProcessId, ThreadId};

use super::event::{SourceSpan, StagedEvent};
use super::event_writer::EventWriter;
use super::launches::UnreportedWork;
use super::overlong::OverlongKernels;
use super::python::{self, Replay};
use super::sorter::Sorted;
use super::staging::{MIN_WALL_CLOCK_NS, Timeline};
use crate::writer::TraceWriter;
use crate::{Error, Progress};

/// All processes' blocks are closed after this many events.
const FLUSH_EVENTS: u64 = 1 << 16;

impl Timeline {
    pub fn write(mut self, out: &mut dyn Write, progress: &Progress) -> Result<(), Error> {
        self.call_starts.sort();
        let overlong = self.find_overlong_kernels()?;
        let mut events = std::mem::take(&mut self.events).sorted()?;
        let mut next = self.next_usable_event(&mut events, &overlong)?;
        // Only now is it known where the GPU work with usable times begins.
        if let Some(first) = next {
            let last_work_end = self.last_work_end.unwrap_or(first.start);
            self.cover(SourceSpan::between(
                first.start,
                last_work_end.max(first.start),
            ));
        }
        let mut writer = TimelineWriter::new(self, out)?;
        writer.write_devices();
        writer.write_processes();
        writer.write_metrics_and_notes();
        let mut written = 0;
        while let Some(event) = next {
            writer.write_event(&event)?;
            written += 1;
            if written % FLUSH_EVENTS == 0 {
                progress.set(written, writer.timeline.event_count);
                writer.flush_up_to(event.start)?;
            }
            next = writer.timeline.next_usable_event(&mut events, &overlong)?;
        }
        writer.finish()?;
        progress.set(1, 1);
        Ok(())
    }

    /// Finds the kernels with wrong durations, and marks the time in which they ran as unknown.
    fn find_overlong_kernels(&mut self) -> Result<OverlongKernels, Error> {
        let kernels = std::mem::take(&mut self.queued_kernels);
        let found = OverlongKernels::find(kernels, &self.call_starts)?;
        for (kernel, span) in found.left_out() {
            self.add_hole(kernel.process(), span, HoleCause::UNTIMED, 1);
        }
        self.last_work_end = self.last_work_end.max(found.last_end);
        for warning in found.warnings() {
            self.note(Level::WARNING, warning);
        }
        Ok(found)
    }

    /// Passes over `overlong` kernels, and over GPU work that lies well before its own call, which
    /// it counts.
    fn next_usable_event(
        &mut self,
        events: &mut Sorted<StagedEvent>,
        overlong: &OverlongKernels,
    ) -> Result<Option<StagedEvent>, Error> {
        while let Some(event) = events.next()? {
            if event.kind.is_gpu_work() && self.call_starts.is_well_before_its_call(&event) {
                self.leave_out_misplaced(&event);
            } else if !overlong.is_left_out(&event) {
                return Ok(Some(event));
            }
        }
        Ok(None)
    }
}

/// Turns the source's times into the recording's, which count from 0.
#[derive(Clone, Copy)]
struct TimeBase {
    /// The source's time at the recording's time 0.
    zero: i64,
    /// The source's time at the recording's end.
    last: i64,
    /// The wall clock at time 0, or 0 if it is not known.
    wall_ns: u64,
}

impl TimeBase {
    fn of(timeline: &Timeline) -> Result<Self, Error> {
        let span = timeline.span.unwrap_or_default();
        let is_wall_clock = span.first > MIN_WALL_CLOCK_NS;
        let zero = match timeline.zero {
            Some(zero) if !is_wall_clock => zero.min(span.first),
            _ => span.first,
        };
        if span.last.abs_diff(zero) >= wire::limits::TIME_NS {
            return Err(Error::limit(
                "the time from the first event to the last",
                "146 years",
            ));
        }
        let epoch_ns = if is_wall_clock {
            Some(0)
        } else {
            timeline.epoch_ns
        };
        let wall_ns = epoch_ns.map_or(0, |epoch| epoch.saturating_add(zero).max(0) as u64);
        Ok(TimeBase {
            zero,
            last: span.last,
            wall_ns,
        })
    }

    /// The recording's time for one of the source's. A time outside the recording becomes its start
    /// or its end.
    fn ns(self, source_time: i64) -> u64 {
        source_time.clamp(self.zero, self.last).abs_diff(self.zero)
    }

    fn span(self, span: SourceSpan) -> Span {
        Span::new(self.ns(span.first), self.ns(span.last))
    }

    fn end_ns(self) -> u64 {
        self.ns(self.last)
    }
}

struct TimelineWriter<'a> {
    timeline: Timeline,
    time: TimeBase,
    writer: TraceWriter<'a>,
    event_writer: EventWriter,
    unreported_work: UnreportedWork,
    /// The Python functions of the source, if it has any.
    python: Option<Replay>,
}

impl<'a> TimelineWriter<'a> {
    /// Begins the recording with its header.
    fn new(mut timeline: Timeline, out: &'a mut dyn Write) -> Result<Self, Error> {
        let time = TimeBase::of(&timeline)?;
        let header = Header {
            wall_ns: time.wall_ns,
            ..timeline.header.clone()
        };
        let writer = TraceWriter::new(
            header,
            (timeline.span.unwrap_or_default(), timeline.event_count),
            out,
        );
        let event_writer = EventWriter::new(std::mem::take(&mut timeline.texts));
        let unreported_work = watch_launches(&timeline, time);
        let function_runs = std::mem::take(&mut timeline.function_runs);
        let mut python = None;
        if timeline.has_python {
            timeline.note(Level::INFO, python::NOTE);
            python = Some(Replay::new(function_runs.sorted()?)?);
        }
        Ok(TimelineWriter {
            python,
            timeline,
            time,
            writer,
            event_writer,
            unreported_work,
        })
    }

    fn write_devices(&mut self) {
        for &id in &self.timeline.used_devices {
            let device = match self.timeline.devices.remove(&id) {
                Some(device) => Device { id, ..device },
                None => Device {
                    id,
                    name: format!("GPU {id}"),
                    ..Device::default()
                },
            };
            self.writer.record(device);
        }
    }

    /// Writes each process that has events, with its threads and the holes that the file itself
    /// showed.
    fn write_processes(&mut self) {
        for (id, process) in self.timeline.processes() {
            let Some(span) = process.span else { continue };
            self.writer.record(Process {
                id,
                pid: process.pid,
                node_pid: process.pid,
                rank: process.rank,
                rank_count: process.rank_count,
                name: process.name.clone(),
                start_ns: self.time.ns(span.first),
                cuda_since_ns: process.cuda_since.map(|since| self.time.ns(since)),
                ..Process::default()
            });
            let first_thread = ThreadKey {
                process: id,
                thread: ThreadId(0),
            };
            let last_thread = ThreadKey {
                process: id,
                thread: ThreadId(u32::MAX),
            };
            for (key, name) in self.timeline.thread_names.range(first_thread..=last_thread) {
                self.writer.record(Thread {
                    process: id,
                    id: key.thread,
                    name: name.clone(),
                });
            }
            for hole in &process.holes {
                let Span { start, end } = self.time.span(hole.span);
                self.writer.record(Hole {
                    process: id,
                    start_ns: start,
                    end_ns: end,
                    cause: hole.cause,
                    events: hole.events,
                });
            }
        }
    }

    fn write_metrics_and_notes(&mut self) {
        let timeline = &mut self.timeline;
        self.writer.records(timeline.metrics.all().iter().cloned());
        if timeline.last_work_end.is_none() && timeline.cut_at.is_none() {
            timeline.note(
                Level::WARNING,
                format!(
                    "The file holds no GPU work. {}",
                    timeline.advice_without_work
                ),
            );
        }
        for (id, note) in (1..).zip(&timeline.notes) {
            self.writer.note(id, note.level, &note.text);
        }
    }

    fn write_event(&mut self, staged: &StagedEvent) -> Result<(), Error> {
        let mut event = staged.to_event(self.time.ns(staged.start), self.time.ns(staged.end));
        if event.kind == Kind::OpenRange {
            event.end = self.time.end_ns();
        }
        // The profiler flushes on a thread of its own, so a flush holds up none of the program's.
        if event.kind == Kind::Overhead && event.lane == 0 && Overhead(event.op) != Overhead::FLUSH
        {
            event.lane = self.timeline.process_mut(staged.process).overhead_thread.0;
        }
        if let Some(python) = &mut self.python {
            python.advance_to(staged.start)?;
            let mut levels = Vec::new();
            if event.kind == Kind::Call {
                levels = python.stack_of(staged);
            }
            self.write_host_samples()?;
            event.stack = self.event_writer.stack(levels, &mut self.writer)?;
        }
        self.event_writer.write(staged, event, &mut self.writer)?;
        self.unreported_work
            .add(staged.process, &event, self.event_writer.call_role(staged)?);
        if staged.process != ProcessId::NODE {
            let misplaced_work = &mut self.timeline.process_mut(staged.process).misplaced_work;
            if let Some(hole) = misplaced_work.follow(staged.process, &event) {
                self.writer.record(hole);
            }
        }
        Ok(())
    }

    /// Writes the samples of Python's threads that are finished.
    fn write_host_samples(&mut self) -> Result<(), Error> {
        let Some(python) = &mut self.python else {
            return Ok(());
        };
        for run in python.take_samples() {
            // The file does not say whether the thread ran or was blocked, so `op` stays 0.
            let staged = StagedEvent {
                kind: Kind::HostSample,
                process: run.thread.process,
                lane: run.thread.thread.0,
                value: run.count(),
                ..StagedEvent::default()
            };
            let mut event = staged.to_event(self.time.ns(run.start), self.time.ns(run.end));
            event.stack = self.event_writer.stack(run.stack, &mut self.writer)?;
            self.event_writer.write(&staged, event, &mut self.writer)?;
        }
        Ok(())
    }

    /// Writes every sample of Python's threads that was taken before `time`.
    fn finish_host_samples(&mut self, time: i64) -> Result<(), Error> {
        if let Some(python) = &mut self.python {
            python.settle_all(time);
        }
        self.write_host_samples()
    }

    /// Writes out all so far. Every event that starts before `time` must have been written.
    fn flush_up_to(&mut self, time: i64) -> Result<(), Error> {
        self.finish_host_samples(time)?;
        self.writer
            .records(self.unreported_work.holes_before(self.time.ns(time)));
        self.write_checkpoints(time);
        self.writer.flush()
    }

    /// Says of each process that has begun that it is complete up to `time`, or up to where the
    /// source was cut.
    fn write_checkpoints(&mut self, time: i64) {
        let complete_ns = self
            .time
            .ns(self.timeline.cut_at.map_or(time, |cut_at| cut_at.min(time)));
        for (id, process) in self.timeline.processes() {
            if process.span.is_some_and(|span| span.first <= time) {
                self.writer.record(Checkpoint {
                    process: id,
                    complete_ns,
                    ..Checkpoint::default()
                });
            }
        }
    }

    /// Closes the recording, unless the source was cut short.
    fn finish(mut self) -> Result<(), Error> {
        self.finish_host_samples(self.time.last)?;
        if self.python.as_ref().is_some_and(Replay::was_given_up) {
            self.warn(python::GIVEN_UP_WARNING);
        }
        self.write_losses();
        self.write_checkpoints(self.time.last);
        self.writer.flush()?;
        if self.timeline.cut_at.is_none() {
            for (id, process) in self.timeline.processes() {
                if process.span.is_some() {
                    self.writer
                        .record(ProcessEnd::flushed(id, self.time.end_ns()));
                }
            }
            self.writer.record(End::at(self.time.end_ns()));
        }
        self.writer.flush()
    }

    /// Writes the holes and the warning that only the events themselves could show.
    fn write_losses(&mut self) {
        self.writer.records(self.unreported_work.remaining_holes());
        for (id, process) in self.timeline.processes() {
            self.writer.records(
                process
                    .misplaced_work
                    .remaining_holes(id, self.time.end_ns()),
            );
        }
        let text = match self.timeline.untimed_events {
            0 if self.unreported_work.was_found() => format!("In this file, {}.", Unreported::NOTE),
            0 => return,
            count => format!("Events left out because they have no usable times: {count}."),
        };
        self.warn(&text);
    }

    /// Writes a warning after the notes that the recording began with.
    fn warn(&mut self, text: &str) {
        self.timeline.note(Level::WARNING, text);
        let id = self.timeline.notes.len() as u32;
        self.writer.note(id, Level::WARNING, text);
    }
}

/// Prepares the search for launches without work, in the processes in which one would mean
/// something.
fn watch_launches(timeline: &Timeline, time: TimeBase) -> UnreportedWork {
    let mut unreported_work = UnreportedWork::default();
    // A file without any GPU work was recorded without it, and one that is cut short may have lost
    // it.
    if timeline.last_work_end.is_none() || timeline.cut_at.is_some() {
        return unreported_work;
    }
    for (id, process) in timeline.processes() {
        if !process.has_work_without_id {
            let holes = process.holes.iter().map(|hole| time.span(hole.span));
            unreported_work.watch(id, holes.filter(|span| span.start < span.end));
        }
    }
    unreported_work
}
