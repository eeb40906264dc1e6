//! Writes a span of a trace as a trace of its own, which reports the same as that span of the whole.

use std::io::Write;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use trace::{Item, NameId, Names, Span, View, Window};
use wire::codes::Level;
use wire::record::{self, Checkpoint, Cut, End, Header, Hole, ProcessEnd, Shape, Subject, Thread};
use wire::{Batch, Catalog, DefinitionId, Event, Kind, LaunchShape, Overrides};

use crate::output::Output;
use crate::{Error, Progress};

const BLOCK_SAMPLES: usize = 1 << 15;

/// Times are kept. Beside the events that start in `window`, it writes the few others that explain them, which a
/// reader does not count. Definitions are numbered anew, so the recording's id is new too.
pub fn write_cut(view: &View, window: Window, out: &mut dyn Write, progress: &Progress) -> Result<(), Error> {
    let (facts, whole) = (view.facts(), view.span());
    let Window { from: from_ns, to: to_ns } = view.within_cut(window);
    let window = view.within_cut(window).span();
    let span = window.clip(whole);
    // A cut lacks the files that its trace lacked only if it reaches out to them.
    let part = match facts.missing_parts.earlier {
        earlier @ 1.. if window.start < whole.start => earlier.saturating_add(1),
        _ => 0,
    };
    let header =
        Header { magic: wire::MAGIC, version: wire::VERSION, begin_ns: span.start, part, ..facts.header.clone() };
    let mut output = Output::new(header, (view.recording(), from_ns, to_ns), out);
    output.record(Cut { from_ns, to_ns: to_ns.filter(|&to_ns| to_ns < wire::limits::TIME_NS) });
    facts.devices.values().for_each(|device| output.record(device.clone()));
    facts.processes.values().for_each(|process| output.record(process.clone()));
    facts
        .threads
        .iter()
        .for_each(|(key, name)| output.record(Thread { process: key.process, id: key.thread, name: name.clone() }));
    facts.metrics.values().for_each(|metric| output.record(metric.clone()));
    facts.notes.values().for_each(|note| output.record(note.clone()));
    facts.counters.values().for_each(|counter| output.record(counter.clone()));
    facts.counts.values().for_each(|counts| output.record(counts.clone()));
    // All or none, since the first is the one that began the snapshot.
    if facts.triggers.iter().any(|trigger| Span::new(trigger.start_ns, trigger.end_ns).falls_in(window)) {
        facts.triggers.iter().for_each(|trigger| output.record(trigger.clone()));
    }

    let mut writer = Writer { view, output, catalog: Catalog::default(), ids: FxHashMap::default() };
    let trace::Context { before, after } = view.context(window);
    writer.write(&before)?;
    view.for_each_event(window, |items| {
        items.first().inspect(|first| progress.reach(first.event.start, span));
        writer.write(items)
    })?;
    writer.write(&after)?;
    writer.write_reduced(span)?;
    let (mut output, mut count) = (writer.output, 0);
    view.for_each_sample(window, |process, &sample| {
        output.batch(&Batch { events: vec![sample], ..Batch::new(process) });
        count += 1;
        if count % BLOCK_SAMPLES == 0 { output.flush() } else { Ok(()) }
    })?;
    for events in view.counter_samples(window) {
        output.batch(&Batch { events, ..Batch::new(wire::ProcessId::NODE) });
        output.flush()?;
    }

    // Only unpacking shows which blocks cannot be read.
    for (hole, Span { start, end }) in holes_in(view, window) {
        output.record(Hole { start_ns: start, end_ns: end, ..hole });
    }
    write_output_and_omissions(view, span, &mut output);
    for &process in facts.processes.keys() {
        output.record(Checkpoint { process, complete_ns: span.end, ..Checkpoint::default() });
        output.record(ProcessEnd::flushed(process, span.end));
    }
    facts.exit.filter(|exit| window.contains(exit.time_ns)).into_iter().for_each(|exit| output.record(exit));
    if facts.closed || window.end < whole.end {
        output.record(End { time_ns: span.end, continues: facts.missing_parts.later && window.end > whole.end });
    }
    output.flush()
}

/// A view has only the end of the program's output, without times, so that goes with the trace's end.
fn write_output_and_omissions(view: &View, span: Span, output: &mut Output) {
    let mut free_ids = (0..=u32::MAX).rev().filter(|id| !view.facts().notes.contains_key(id));
    let mut note = |output: &mut Output, level, text: &str| output.note(free_ids.next().unwrap_or(0), level, text);
    match view.output() {
        "" => {}
        text if span.end == view.span().end => output.record(record::Output { time_ns: span.end, text: text.into() }),
        _ => note(output, Level::INFO, "The program's output is only in the trace that this was cut from."),
    }
    if let count @ 1.. = view.health().unknown_frames {
        let text = format!(
            "Frames of kinds that the gptui which made this cut did not know were left out: {count}. \
             A newer one can cut the whole trace again."
        );
        note(output, Level::WARNING, &text);
    }
}

/// The holes that reach into `window`, in order, each with its part inside.
pub(crate) fn holes_in(view: &View, window: Span) -> impl Iterator<Item = (Hole, Span)> {
    let spans = view.holes().into_iter().map(|hole| (hole, Span::new(hole.start_ns, hole.end_ns)));
    spans.filter(move |(_, span)| span.falls_in(window)).map(move |(hole, span)| (hole, span.clip(window)))
}

struct Writer<'a> {
    view: &'a View,
    output: Output<'a>,
    catalog: Catalog,
    /// New ids, by an event's name and old `op`. Only kernels have overrides.
    ids: FxHashMap<(NameId, u32), LaunchShape>,
}

impl Writer<'_> {
    fn write(&mut self, items: &[Item]) -> Result<(), Error> {
        let (mut names, mut batch) = (self.view.names(), Batch::default());
        let mut last_label = None;
        for item in items {
            batch.overrides.clear();
            let mut overrides = 0;
            let op = match (&item.label, item.event.kind) {
                (Some(label), _) => {
                    if last_label.replace(label).is_none_or(|last| !Arc::ptr_eq(last, label)) {
                        batch.labels = vec![(**label).clone()];
                    }
                    0
                }
                (None, Kind::Kernel | Kind::Call) => {
                    let shape = self.id(item, item.name, &names);
                    overrides = batch.add_overrides(&shape.overrides);
                    shape.id.0
                }
                (None, kind) if kind.is_defined() => {
                    let name = self.view.defined_name(item.event.definition());
                    names = self.view.names();
                    self.id(item, name, &names).id.0
                }
                (None, _) => item.event.op,
            };
            batch.process = item.process;
            batch.events.clear();
            batch.events.push(Event { op, overrides, ..item.event });
            self.output.batch(&batch);
        }
        self.output.flush()
    }

    fn id(&mut self, item: &Item, name: NameId, names: &Names) -> LaunchShape {
        if self.catalog.make_room() || self.ids.len() >= wire::limits::DEFINITIONS {
            self.ids.clear();
        }
        let only_name = |id| LaunchShape { id, overrides: Overrides::NONE };
        *self.ids.entry((name, item.event.op)).or_insert_with(|| {
            let shape = match item.event.kind {
                Kind::Kernel => self.view.shape(item.event.op),
                _ => return only_name(self.catalog.name(names.raw(name), |name| self.output.record(name))),
            };
            // Without its shape it stays undefined, or the node's totals would count it a second time.
            let Some(shape) = shape else { return only_name(self.catalog.name(names.raw(name), drop)) };
            let name = self.catalog.name(names.raw(name), |name| self.output.record(name));
            self.catalog.launch(Shape { name, ..shape }, |shape| self.output.record(shape))
        })
    }

    /// What a link said in place of the events that it left out. No event may follow.
    fn write_reduced(&mut self, span: Span) -> Result<(), Error> {
        let (view, mut ids) = (self.view, FxHashMap::default());
        for mut table in view.tables_in(span).cloned() {
            table.work.iter_mut().for_each(|entry| self.renumber(&mut entry.subject, &mut ids));
            self.output.record(table);
            self.output.flush()?;
        }
        for mut outline in view.outlines_in(span).cloned() {
            let subjects = outline.gaps.iter_mut().flat_map(|gap| [&mut gap.before, &mut gap.after]);
            subjects.for_each(|subject| self.renumber(subject, &mut ids));
            self.output.record(outline);
            self.output.flush()?;
        }
        Ok(())
    }

    /// Two ids of one text stay two, because tables are subtracted entry by entry.
    fn renumber(&mut self, subject: &mut Subject, ids: &mut FxHashMap<u32, u32>) {
        if subject.kind.is_defined() {
            subject.op = *ids.entry(subject.op).or_insert_with(|| {
                let name = self.view.defined_name(DefinitionId(subject.op));
                self.catalog.clear();
                self.catalog.name(self.view.names().raw(name), |name| self.output.record(name)).0
            });
        }
    }
}
