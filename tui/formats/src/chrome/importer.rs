//! Turns trace events into a timeline.

use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap};
use wire::codes::{HoleCause, Level};
use wire::record::Metric;
use wire::{Event, Kind, ProcessId, ThreadId};

use super::cuda;
use super::event::{Id, TraceEvent};
use super::json::Value;
use crate::output::Tally;
use crate::timeline::{Span, Staged, Timeline, short};
use crate::{Error, limits};

/// GPU events that may wait for the call that tells their process.
const UNCLAIMED: usize = 1 << 16;

/// The key of a process that the file does not name.
const NO_PID: i64 = i64::MIN;

#[derive(Default)]
pub struct Importer {
    timeline: Timeline,
    /// GPU work carries no pid, but stands next to its call in the file: these came since `last_call`.
    unclaimed: Vec<Staged>,
    last_call: Option<Staged>,
    first_process: Option<ProcessId>,
    /// The one thread of each process that has made calls, or 0 if several have.
    calling_threads: FxHashMap<ProcessId, u32>,
    /// Ranges that have begun, by thread or by id.
    open: FxHashMap<u64, Vec<Staged>>,
    open_count: usize,
    /// The start of the GPU event that stands last in the file so far.
    last_work: Option<i64>,
    /// Damaged stretches since `last_work`.
    recent_damage: u64,
    /// How many stretches are damaged, and the byte of the first.
    damage: Option<(u64, u64)>,
    left_out: Tally,
    understood: u64,
}

impl Importer {
    pub fn new() -> Self {
        let mut timeline = Timeline::new("PyTorch profiler");
        timeline.advice_if_idle = "PyTorch records it with `activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA]`.";
        Importer { timeline, ..Self::default() }
    }

    /// Takes a member of the top-level object.
    pub fn describe(&mut self, key: &[u8], value: Value) {
        match key {
            b"baseTimeNanoseconds" => self.timeline.epoch_ns = value.integer(),
            b"host_name" => self.timeline.header.host = short(&value.text()),
            b"deviceProperties" => {
                self.timeline.devices.extend(value.items().map(cuda::device).map(|device| (device.id, device)));
            }
            _ => {}
        }
    }

    pub fn damaged(&mut self, byte: u64) {
        self.damage.get_or_insert((0, byte)).0 += 1;
        self.recent_damage += 1;
    }

    pub fn add(&mut self, event: &TraceEvent) -> Result<(), Error> {
        let phase = event.phase.bare();
        self.understood += u64::from(!phase.is_empty());
        match phase {
            // Flows repeat what correlation ids say.
            b"s" | b"t" | b"f" => return Ok(()),
            b"M" => return self.add_names(event),
            _ => {}
        }
        let Some((start, end)) = event.start().and_then(|start| Some((start, start.checked_add(event.duration()?)?)))
        else {
            self.timeline.untimed += 1;
            self.recent_damage += u64::from(gpu_kind(event.category.bare()).is_some());
            return Ok(());
        };
        let staged = Staged { start, end, ..Staged::default() };
        match phase {
            b"X" => self.add_span(event, staged),
            b"B" | b"b" => self.begin_range(event, staged),
            b"E" | b"e" => self.end_range(event, start),
            b"i" | b"I" | b"R" | b"n" => self.add_instant(event, Staged { end: start, ..staged }),
            b"C" => event.args.members().try_for_each(|(series, value)| {
                let name = format!("{}.{}", event.name.text(), String::from_utf8_lossy(series));
                self.add_sample(&name, "", 3, value, start)
            }),
            other => {
                self.left_out.add(&format!("phase \"{}\"", String::from_utf8_lossy(other)), 1);
                Ok(())
            }
        }
    }

    fn add_span(&mut self, event: &TraceEvent, staged: Staged) -> Result<(), Error> {
        if let Some(kind) = gpu_kind(event.category.bare()) {
            let work = cuda::gpu_work(event, Staged { kind, ..staged }, &mut self.timeline.texts)?;
            self.mark_damage(work.start)?;
            self.last_work = Some(work.start);
            return self.add_unowned(work);
        }
        match event.category.bare() {
            b"cuda_runtime" | b"cuda_driver" | b"Runtime" | b"runtime" => self.add_call(event, staged),
            b"overhead" => {
                let op = cuda::overhead(&event.name.text()).0.into();
                self.add_unowned(Staged { kind: Kind::Overhead, op, lane: event.tid.or_zero(), ..staged })
            }
            b"Trace" if matches!(Id::of(event.pid), Id::Text(_)) => {
                self.timeline.cover(Span::between(staged.start, staged.end));
                Ok(())
            }
            // These restate calls and ranges on the GPU's rows.
            b"gpu_user_annotation" | b"cuda_sync" | b"cuda_event" => Ok(()),
            b"cuda_profiler_range" => {
                self.left_out.add("cuda_profiler_range", 1);
                Ok(())
            }
            _ => {
                let range = self.labelled(event, Staged { kind: Kind::Range, ..staged })?;
                self.timeline.push(range)
            }
        }
    }

    fn add_call(&mut self, event: &TraceEvent, staged: Staged) -> Result<(), Error> {
        let op = self.timeline.texts.label("", &event.name.text())?;
        let correlation = cuda::wrapped(event.args.get("correlation"));
        let call = self.on_thread(event, Staged { kind: Kind::Call, op, correlation, ..staged })?;
        let thread = self.calling_threads.entry(call.process).or_insert(call.lane);
        *thread = if *thread == call.lane { call.lane } else { 0 };
        self.last_call = Some(call);
        self.claim()?;
        self.timeline.push(call)
    }

    fn add_unowned(&mut self, staged: Staged) -> Result<(), Error> {
        self.unclaimed.push(staged);
        let follows_its_call = self.last_call.is_some_and(|call| call.correlation == staged.correlation);
        if follows_its_call || self.unclaimed.len() == UNCLAIMED { self.claim() } else { Ok(()) }
    }

    fn claim(&mut self) -> Result<(), Error> {
        if !self.unclaimed.is_empty() {
            let process = self.cuda_process()?;
            self.unclaimed.drain(..).try_for_each(|staged| self.timeline.push(Staged { process, ..staged }))?;
        }
        Ok(())
    }

    /// The process that GPU work at this point of the file belongs to.
    fn cuda_process(&mut self) -> Result<ProcessId, Error> {
        let known = self.last_call.map(|call| call.process).or(self.first_process);
        known.map_or_else(|| self.timeline.process(NO_PID, 0), Ok)
    }

    fn add_instant(&mut self, event: &TraceEvent, staged: Staged) -> Result<(), Error> {
        match event.name.bare() {
            b"[memory]" => {
                let place = match event.args.get("Device Id").integer() {
                    Some(device @ 0..) if event.args.get("Device Type").integer() != Some(0) => format!("gpu{device}"),
                    _ => "cpu".to_owned(),
                };
                for (total, name) in [("Total Allocated", "allocated"), ("Total Reserved", "reserved")] {
                    self.add_sample(&format!("torch.{place}.{name}"), "B", 0, event.args.get(total), staged.start)?;
                }
                Ok(())
            }
            name if name == b"Record Window End" || name.starts_with(b"Iteration Start: ") => {
                self.timeline.cover(Span::between(staged.start, staged.start));
                Ok(())
            }
            _ => {
                let mark = self.labelled(event, Staged { kind: Kind::Mark, ..staged })?;
                self.timeline.push(mark)
            }
        }
    }

    fn add_sample(&mut self, name: &str, unit: &str, decimals: u8, value: Value, time: i64) -> Result<(), Error> {
        let Some(value) = value.scaled(decimals) else { return Ok(()) };
        let describe = || Metric { unit: unit.into(), decimals, source: "trace events".into(), ..Metric::default() };
        let op = self.timeline.metrics.id(name, describe)?.0.into();
        self.timeline.push(Staged { start: time, end: time, kind: Kind::Sample, op, value, ..Staged::default() })
    }

    fn begin_range(&mut self, event: &TraceEvent, staged: Staged) -> Result<(), Error> {
        if self.open_count == limits::OPEN_RANGES {
            return Err(Error::limit("the number of ranges that are open at once", limits::OPEN_RANGES));
        }
        let value = if event.phase.bare() == b"b" { Event::UNNESTED } else { 0 };
        let range = self.labelled(event, Staged { kind: Kind::OpenRange, end: staged.start, value, ..staged })?;
        self.open.entry(range_key(event)).or_default().push(range);
        self.open_count += 1;
        Ok(())
    }

    fn end_range(&mut self, event: &TraceEvent, end: i64) -> Result<(), Error> {
        let key = range_key(event);
        let mut stack = self.open.remove(&key).unwrap_or_default();
        let Some(range) = stack.pop() else {
            self.left_out.add("ends of ranges that never began", 1);
            return Ok(());
        };
        self.open_count -= 1;
        self.open.extend((!stack.is_empty()).then_some((key, stack)));
        self.timeline.push(Staged { kind: Kind::Range, end, ..range })
    }

    fn add_names(&mut self, event: &TraceEvent) -> Result<(), Error> {
        let name = event.args.get("name").text();
        match event.name.bare() {
            b"process_name" => {
                let process = self.process(event.pid)?;
                self.timeline.program(process).name = short(&name);
            }
            b"thread_name" => {
                let process = self.process(event.pid)?;
                // Kineto writes `thread 12 (python)`, and the number is shown anyway.
                let inner = name.strip_prefix("thread ").and_then(|rest| rest.split_once(" (")?.1.strip_suffix(')'));
                self.timeline.name_thread(process, ThreadId(Id::of(event.tid).key() as u32), inner.unwrap_or(&name));
            }
            _ => {}
        }
        Ok(())
    }

    /// The user's own annotations get no domain, like NVTX's.
    fn labelled(&mut self, event: &TraceEvent, staged: Staged) -> Result<Staged, Error> {
        let domain = match event.category.bare() {
            b"user_annotation" => "".into(),
            b"cpu_op" | b"Operator" | b"operator" => "op".into(),
            b"python_function" => "python".into(),
            _ => event.category.text(),
        };
        let op = self.timeline.texts.label(&domain, &event.name.text())?;
        self.on_thread(event, Staged { op, ..staged })
    }

    fn on_thread(&mut self, event: &TraceEvent, staged: Staged) -> Result<Staged, Error> {
        let (process, thread) = (self.process(event.pid)?, Id::of(event.tid));
        self.first_process.get_or_insert(process);
        if let Id::Text(hash) = thread {
            self.timeline.name_thread(process, ThreadId(hash as u32), &event.tid.text());
        }
        Ok(Staged { process, lane: thread.key() as u32, ..staged })
    }

    fn process(&mut self, pid: Value) -> Result<ProcessId, Error> {
        let id = Id::of(pid);
        if let Some(process) = self.timeline.known_process(id.key()) {
            return Ok(process);
        }
        let process = self.timeline.process(id.key(), pid.or_zero())?;
        if let Id::Text(_) = id {
            self.timeline.program(process).name = short(&pid.text());
        }
        Ok(process)
    }

    /// What was damaged probably lay between the GPU events on either side of it in the file.
    fn mark_damage(&mut self, next_work: i64) -> Result<(), Error> {
        if self.recent_damage > 0 {
            let (process, span) = (self.cuda_process()?, Span::between(self.last_work.unwrap_or(i64::MIN), next_work));
            self.timeline.lose(process, span, HoleCause::DAMAGE, std::mem::take(&mut self.recent_damage));
        }
        Ok(())
    }

    /// `whole` says whether the list of events had its end.
    pub fn finish(mut self, whole: bool) -> Result<Timeline, Error> {
        if self.understood == 0 && (self.damage.is_some() || self.timeline.untimed > 0 || self.left_out.names() > 0) {
            return Err(super::not_a_trace("is a JSON list, but not of trace events"));
        }
        self.claim()?;
        self.mark_damage(i64::MAX)?;
        let mut timeline = self.timeline;
        self.open.into_values().flatten().try_for_each(|range| timeline.push(range))?;
        self.calling_threads
            .into_iter()
            .for_each(|(id, thread)| timeline.program(id).overhead_thread = ThreadId(thread));
        if let Some((count, byte)) = self.damage {
            let text = format!("Stretches of damaged JSON that were skipped: {count}, the first at byte {byte}.");
            timeline.note(Level::WARNING, text);
        }
        if let Some(list) = self.left_out.list() {
            timeline.note(Level::INFO, format!("Not imported: {list}."));
        }
        if !whole {
            timeline.cut_at = Some(self.last_work.unwrap_or(i64::MIN));
            let text = "The file is cut short: its writer was killed, or its copy is incomplete. Every whole event \
                        was read. PyTorch writes operators first and GPU work last, a buffer at a time, so time after \
                        the last GPU event is unknown, and earlier work of other threads may be missing too.";
            timeline.note(Level::WARNING, text.to_owned());
        }
        Ok(timeline)
    }
}

/// PyTorch 1.x capitalised its categories.
fn gpu_kind(category: &[u8]) -> Option<Kind> {
    match category {
        b"kernel" | b"Kernel" => Some(Kind::Kernel),
        b"gpu_memcpy" | b"Memcpy" | b"memcpy" => Some(Kind::Copy),
        b"gpu_memset" | b"Memset" | b"memset" => Some(Kind::Memset),
        _ => None,
    }
}

/// What the beginning and the end of a range have in common.
fn range_key(event: &TraceEvent) -> u64 {
    match event.phase.bare() {
        b"B" | b"E" => FxBuildHasher.hash_one((Id::of(event.pid).key(), Id::of(event.tid).key())),
        _ => FxBuildHasher.hash_one((event.pid, event.category, event.id)),
    }
}
