//! Writes a staged timeline as frames.

use std::io::Write;

use rustc_hash::FxHashMap;
use wire::codes::{CallRole, Level, Overhead};
use wire::measure::Unreported;
use wire::record::{Checkpoint, Device, End, Header, Hole, Process, ProcessEnd, Shape, Thread};
use wire::{Batch, Catalog, Event, Kind, LaunchShape, Overrides, ProcessId, ThreadId};

use super::launches::Launches;
use super::sorter::Sorted;
use super::texts::{ENTRY_BYTES, RECENT_BYTES};
use super::{Program, Span, Staged, Texts, Timeline, WALL_CLOCK_NS};
use crate::output::Output;
use crate::{Error, Progress};

/// All processes' blocks are closed after this many events.
const FLUSH_EVENTS: u64 = 1 << 16;

impl Timeline {
    pub fn write(mut self, out: &mut dyn Write, progress: &Progress) -> Result<(), Error> {
        self.call_starts.sort();
        let mut events = std::mem::take(&mut self.events).sorted()?;
        let mut next = self.next_sound_event(&mut events)?;
        if let Some(first) = next {
            self.cover(Span::between(first.start, self.last_work_end.unwrap_or(first.start).max(first.start)));
        }
        let span = self.span.unwrap_or(Span { first: 0, last: 0 });
        if span.first > WALL_CLOCK_NS {
            (self.zero, self.epoch_ns) = (None, Some(0));
        }
        let zero = self.zero.map_or(span.first, |zero| zero.min(span.first));
        if span.last.abs_diff(zero) >= wire::limits::TIME_NS {
            return Err(Error::limit("the time from the first event to the last", "146 years"));
        }
        let since_zero = |time: i64| time.clamp(zero, span.last).abs_diff(zero);
        let wall_ns = self.epoch_ns.map_or(0, |epoch| epoch.saturating_add(zero).max(0) as u64);
        let mut output = Output::new(Header { wall_ns, ..self.header.clone() }, (span, self.count), out);
        let recorded = self.describe(&mut output, since_zero);

        let cut_at = self.cut_at;
        let complete_up_to = |output: &mut Output, time: i64| {
            let complete_ns = since_zero(cut_at.map_or(time, |cut| cut.min(time)));
            for &(process, _) in recorded.iter().filter(|(_, span)| span.first <= time) {
                output.record(Checkpoint { process, complete_ns, ..Checkpoint::default() });
            }
            output.flush()
        };
        let mut translator = Translator { texts: std::mem::take(&mut self.texts), ..Translator::default() };
        let mut written = 0;
        let mut launches = self.watch_launches(since_zero);
        while let Some(staged) = next {
            let mut event = staged.to_event(since_zero(staged.start), since_zero(staged.end));
            match event.kind {
                Kind::OpenRange => event.end = since_zero(span.last),
                Kind::Overhead if event.lane == 0 && event.op != Overhead::FLUSH.0 => {
                    event.lane = self.programs[staged.process.0 as usize - 1].overhead_thread.0;
                }
                _ => {}
            }
            translator.write(&staged, event, &mut output)?;
            launches.add(staged.process, &event, translator.role_of(&staged)?);
            if staged.process != ProcessId::NODE {
                let hole = self.program(staged.process).misplaced.follow(staged.process, &event);
                hole.into_iter().for_each(|hole| output.record(hole));
            }
            written += 1;
            if written % FLUSH_EVENTS == 0 {
                progress.set(written, self.count);
                launches.holes(Some(event.start)).into_iter().for_each(|hole| output.record(hole));
                complete_up_to(&mut output, staged.start)?;
            }
            next = self.next_sound_event(&mut events)?;
        }
        launches.holes(None).into_iter().for_each(|hole| output.record(hole));
        self.write_losses(&mut output, launches.has_found, since_zero(span.last));
        complete_up_to(&mut output, span.last)?;

        let time_ns = since_zero(span.last);
        if self.cut_at.is_none() {
            recorded.iter().for_each(|&(process, _)| output.record(ProcessEnd::flushed(process, time_ns)));
            output.record(End::at(time_ns));
        }
        progress.set(1, 1);
        output.flush()
    }

    /// Passes over, and counts, GPU work that lies well before its own call.
    fn next_sound_event(&mut self, events: &mut Sorted<Staged>) -> Result<Option<Staged>, Error> {
        while let Some(event) = events.next()? {
            if !event.kind.is_gpu_work() || !self.call_starts.is_well_before_its_call(&event) {
                return Ok(Some(event));
            }
            self.untimed += 1;
            self.program(event.process).misplaced.add(event.correlation);
        }
        Ok(None)
    }

    /// A file without any GPU work was recorded without it, and one that is cut short may have lost it.
    fn watch_launches(&self, since_zero: impl Fn(i64) -> u64) -> Launches {
        let can_be_judged = !self.used_devices.is_empty() && self.cut_at.is_none();
        let holes_of = |program: &Program| {
            let spans = program.holes.iter().map(|(span, ..)| (since_zero(span.first), since_zero(span.last)));
            spans.filter(|(start, end)| start < end).map(|(start, end)| wire::measure::Span::new(start, end)).collect()
        };
        let programs =
            (1..).map(ProcessId).zip(&self.programs).filter(|(_, it)| can_be_judged && !it.has_work_without_id);
        Launches::new(programs.map(|(process, program)| (process, holes_of(program))))
    }

    /// Writes what only the events themselves could show.
    fn write_losses(&self, output: &mut Output, has_unreported: bool, end_ns: u64) {
        for (process, program) in (1..).map(ProcessId).zip(&self.programs) {
            program.misplaced.finish(process, end_ns).for_each(|hole| output.record(hole));
        }
        let text = match self.untimed {
            0 if has_unreported => format!("In this file, {}.", Unreported::NOTE),
            0 => return,
            untimed => format!("Events left out because they have no usable times: {untimed}."),
        };
        output.note(self.notes.len() as u32 + 1, Level::WARNING, &text);
    }

    /// Writes all but the events. Returns the processes that have any, with their spans.
    fn describe(&mut self, output: &mut Output, since_zero: impl Fn(i64) -> u64) -> Vec<(ProcessId, Span)> {
        for &id in &self.used_devices {
            let unnamed = || Device { name: format!("GPU {id}"), ..Device::default() };
            output.record(Device { id, ..self.devices.remove(&id).unwrap_or_else(unnamed) });
        }
        let mut recorded = Vec::new();
        for (id, program) in (1..).map(ProcessId).zip(&self.programs) {
            let Some(span) = program.span else { continue };
            recorded.push((id, span));
            output.record(Process {
                id,
                pid: program.pid,
                node_pid: program.pid,
                name: program.name.clone(),
                start_ns: since_zero(span.first),
                cuda_since_ns: program.cuda_since.map(&since_zero),
                ..Process::default()
            });
            for (&(process, id), name) in self.threads.range((id, ThreadId(0))..=(id, ThreadId(u32::MAX))) {
                output.record(Thread { process, id, name: name.clone() });
            }
            for &(span, cause, events) in &program.holes {
                let (start_ns, end_ns) = (since_zero(span.first), since_zero(span.last));
                output.record(Hole { process: id, start_ns, end_ns, cause, events });
            }
        }
        self.metrics.all.drain(..).for_each(|metric| output.record(metric));
        if self.used_devices.is_empty() && self.cut_at.is_none() {
            self.note(Level::WARNING, format!("The file holds no GPU work. {}", self.advice_if_idle));
        }
        (1..).zip(&self.notes).for_each(|(id, (level, text))| output.note(id, *level, text));
        recorded
    }
}

impl Staged {
    fn to_event(self, start: u64, end: u64) -> Event {
        let Staged { kind, op, value, lane, correlation, device, .. } = self;
        Event { start, end, kind, op: op as u32, value, lane, correlation, device, overrides: 0 }
    }
}

/// Turns the offsets of [`Texts`] into ids and labels.
#[derive(Default)]
struct Translator {
    texts: Texts,
    catalog: Catalog,
    /// By offset. A call's name has no overrides.
    ids: FxHashMap<u64, LaunchShape>,
    /// Likewise by offset, for calls.
    roles: FxHashMap<u64, Option<CallRole>>,
    ranges: u32,
    batch: Batch,
}

impl Translator {
    fn role_of(&mut self, staged: &Staged) -> Result<Option<CallRole>, Error> {
        if staged.kind != Kind::Call {
            return Ok(None);
        }
        if let Some(&role) = self.roles.get(&staged.op) {
            return Ok(role);
        }
        if self.roles.len() * ENTRY_BYTES > RECENT_BYTES {
            self.roles.clear();
        }
        let role = CallRole::of(&self.texts.read_label(staged.op)?.text);
        self.roles.insert(staged.op, role);
        Ok(role)
    }

    fn write(&mut self, staged: &Staged, mut event: Event, output: &mut Output) -> Result<(), Error> {
        if matches!(event.kind, Kind::Kernel | Kind::Call) {
            let shape = self.id(staged, output)?;
            event.op = shape.id.0;
            event.overrides = self.batch.add_overrides(&shape.overrides);
        } else if event.kind.is_labelled() {
            if event.kind != Kind::Mark {
                self.ranges = self.ranges.wrapping_add(1);
                event.correlation = self.ranges;
            }
            event.op = 0;
            self.batch.labels.push(self.texts.read_label(staged.op)?);
        }
        self.batch.process = staged.process;
        self.batch.events.clear();
        self.batch.events.push(event);
        output.batch(&self.batch);
        self.batch.labels.clear();
        self.batch.overrides.clear();
        Ok(())
    }

    fn id(&mut self, staged: &Staged, output: &mut Output) -> Result<LaunchShape, Error> {
        if let Some(&id) = self.ids.get(&staged.op) {
            return Ok(id);
        }
        if self.catalog.make_room() || self.ids.len() * ENTRY_BYTES > RECENT_BYTES {
            self.ids.clear();
        }
        let id = if staged.kind == Kind::Kernel {
            let (name, shape) = self.texts.read_kernel(staged.op)?;
            let name = self.catalog.name(&name, |name| output.record(name));
            self.catalog.launch(Shape { name, ..shape }, |shape| output.record(shape))
        } else {
            let id = self.catalog.name(&self.texts.read_label(staged.op)?.text, |name| output.record(name));
            LaunchShape { id, overrides: Overrides::NONE }
        };
        self.ids.insert(staged.op, id);
        Ok(id)
    }
}
