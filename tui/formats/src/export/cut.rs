//! Writes a window of a trace as a trace of its own, which reports the same as that window of the
//! whole.

use std::io::Write;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use trace::{Item, NameId, Names, Span, Stack, StackId, View, Window};
use wire::codes::Level;
use wire::kinds::OpField;
use wire::record::{Checkpoint, Cut, End, Header, Output, ProcessEnd, Shape, Subject, Thread};
use wire::stack::Entry;
use wire::{Batch, Catalog, DefinitionId, Event, Kind, Label, LaunchShape, Overrides, ProcessId};

use super::holes::holes_in;
use crate::writer::TraceWriter;
use crate::{Error, Progress};

/// The open blocks are closed after this many samples.
const BLOCK_SAMPLES: usize = 1 << 15;

/// Writes the events that start in `window`, and the few others that explain them, which a reader
/// does not count.
///
/// Times are kept. Definitions are numbered anew, so the recording's id is new too.
pub fn write_cut(
    view: &View,
    window: Window,
    out: &mut dyn Write,
    progress: &Progress,
) -> Result<(), Error> {
    let mut cut = CutWriter::new(view, view.within_cut(window), out);
    cut.write_metadata();
    cut.write_events(progress)?;
    cut.write_memory()?;
    cut.write_reduced()?;
    cut.write_samples()?;
    // Holes come after the events, because only unpacking shows which blocks cannot be read.
    cut.writer.records(holes_in(view, cut.window));
    cut.write_output_and_omissions();
    cut.write_ends();
    cut.writer.flush()
}

struct CutWriter<'a> {
    view: &'a View,
    /// The times that were asked for, which may reach past the trace's own.
    window: Span,
    /// The part of `window` that the trace covers.
    span: Span,
    writer: TraceWriter<'a>,
    catalog: Catalog,
    /// The ids that names and shapes have in the cut. Only shapes have overrides.
    new_ids: FxHashMap<OldDefinition, LaunchShape>,
    /// The ids that stacks have in the cut.
    new_stack_ids: FxHashMap<StackId, DefinitionId>,
}

/// A name or a shape, as the view knows it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct OldDefinition {
    name: NameId,
    /// The `op` of the events that refer to it.
    op: u32,
}

impl<'a> CutWriter<'a> {
    /// Begins the cut with its header and its bounds.
    fn new(view: &'a View, bounds: Window, out: &'a mut dyn Write) -> Self {
        let facts = view.facts();
        let window = bounds.span();
        let span = window.clip(view.span());
        // A cut lacks the files that its trace lacked only if it reaches out to them.
        let lacks_earlier_parts =
            facts.missing_parts.earlier > 0 && window.start < view.span().start;
        let header = Header {
            magic: wire::MAGIC,
            version: wire::VERSION,
            begin_ns: span.start,
            part: if lacks_earlier_parts {
                facts.missing_parts.earlier.saturating_add(1)
            } else {
                0
            },
            ..facts.header.clone()
        };
        let mut writer = TraceWriter::new(header, (view.recording(), bounds.from, bounds.to), out);
        writer.record(Cut {
            from_ns: bounds.from,
            to_ns: bounds.to.filter(|&to| to < wire::limits::TIME_NS),
        });
        CutWriter {
            view,
            window,
            span,
            writer,
            catalog: Catalog::default(),
            new_ids: FxHashMap::default(),
            new_stack_ids: FxHashMap::default(),
        }
    }

    fn write_metadata(&mut self) {
        let facts = self.view.facts();
        self.writer.records(facts.devices.values().cloned());
        self.writer.records(facts.processes.values().cloned());
        for (key, name) in facts.threads.iter() {
            self.writer.record(Thread {
                process: key.process,
                id: key.thread,
                name: name.clone(),
            });
        }
        self.writer.records(facts.metrics.values().cloned());
        self.writer.records(facts.notes.values().cloned());
        self.writer.records(facts.counters.values().cloned());
        self.writer.records(facts.counts.values().cloned());
        self.writer.records(facts.stalls.values().cloned());
        // All triggers are kept or none is, since a reader takes the first for the one that began
        // the snapshot.
        if facts
            .triggers
            .iter()
            .any(|trigger| Span::new(trigger.start_ns, trigger.end_ns).falls_in(self.window))
        {
            self.writer.records(facts.triggers.iter().cloned());
        }
    }

    fn write_events(&mut self, progress: &Progress) -> Result<(), Error> {
        let context = self.view.context(self.window);
        self.write_items(&context.before)?;
        self.view.for_each_event(self.window, |items| {
            if let Some(first) = items.first() {
                progress.set_time(first.event.start, self.span);
            }
            self.write_items(items)
        })?;
        self.write_items(&context.after)
    }

    /// Writes each event with its stack, and with the label, name or shape that its `op` refers to.
    /// GPU work is given its stack even if that is its call's, as an item does not say whose it is.
    fn write_items(&mut self, items: &[Item]) -> Result<(), Error> {
        let mut names = self.view.names();
        let mut batch = Batch::default();
        let mut label_in_batch: Option<&Arc<Label>> = None;
        for item in items {
            self.make_room();
            batch.overrides.clear();
            let mut event = Event {
                overrides: 0,
                stack: self.new_stack_id(item, &names),
                ..item.event
            };
            match event.kind.info().op {
                OpField::Shape => {
                    let shape = self.new_id(item, item.name, &names);
                    event.op = shape.id.0;
                    event.overrides = batch.add_overrides(&shape.overrides);
                }
                // The index keeps a call's name, but not its `op`.
                OpField::Name if event.kind == Kind::Call => {
                    event.op = self.new_id(item, item.name, &names).id.0
                }
                OpField::Name => {
                    let name = self.view.defined_name(event.definition());
                    // The look-up may have added a name.
                    names = self.view.names();
                    event.op = self.new_id(item, name, &names).id.0;
                }
                OpField::Label => {
                    // Neighbours often share their label, which is then not copied again.
                    if label_in_batch.map(Arc::as_ptr) != item.label.as_ref().map(Arc::as_ptr) {
                        label_in_batch = item.label.as_ref();
                        batch.labels = item.label.as_deref().cloned().into_iter().collect();
                    }
                    event.op = 0;
                }
                OpField::Metric | OpField::Counter | OpField::Code => {}
            }
            batch.process = item.process;
            batch.events.clear();
            batch.events.push(event);
            self.writer.batch(&batch);
        }
        self.writer.flush()
    }

    /// Forgets the ids so far once they may no longer be used.
    fn make_room(&mut self) {
        if self.catalog.make_room() || self.new_ids.len() >= wire::limits::DEFINITIONS {
            self.new_ids.clear();
            self.new_stack_ids.clear();
        }
    }

    /// The id in the cut of the stack of `item`. It is defined when it is first asked for.
    fn new_stack_id(&mut self, item: &Item, names: &Names) -> DefinitionId {
        let Some(stack) = item.stack() else {
            return DefinitionId::NONE;
        };
        if let Some(&known) = self.new_stack_ids.get(&stack) {
            return known;
        }
        let new = self.define_stack(names.stack(stack));
        self.new_stack_ids.insert(stack, new);
        new
    }

    fn define_stack(&mut self, stack: &Stack) -> DefinitionId {
        let entries = stack.entries().iter().map(|entry| Entry {
            kind: entry.kind,
            function: &*entry.function,
            file: &*entry.file,
            line: entry.line,
        });
        let entries: Vec<_> = entries.collect();
        self.catalog
            .stack(&entries, |record| self.writer.record(record))
    }

    /// Writes the tables of memory that the window touches, and the one that holds as it opens.
    fn write_memory(&mut self) -> Result<(), Error> {
        let view = self.view;
        let window = self.window;
        let mut new_ids = FxHashMap::default();
        for (_, history) in view.memory() {
            let opening = history.table_at(window.start);
            let refusals = history
                .refusals
                .iter()
                .filter(|own| window.contains(own.span.end));
            for table in opening
                .into_iter()
                .chain(history.tables_in(window))
                .chain(refusals)
            {
                if self.catalog.make_room() {
                    new_ids.clear();
                }
                let mut record = table.to_record();
                record.renumber_stacks(|old_id| {
                    *new_ids.entry(old_id).or_insert_with(|| {
                        let stack = view.defined_stack(old_id);
                        stack.map_or(DefinitionId::NONE, |stack| self.define_stack(&stack))
                    })
                });
                self.writer.record(record);
                self.writer.flush()?;
            }
        }
        Ok(())
    }

    /// The id in the cut of the name or shape that `item` refers to. It is defined when it is first
    /// asked for.
    fn new_id(&mut self, item: &Item, name: NameId, names: &Names) -> LaunchShape {
        let old = OldDefinition {
            name,
            op: item.event.op,
        };
        if let Some(&known) = self.new_ids.get(&old) {
            return known;
        }
        let new = if item.event.kind.info().op == OpField::Shape {
            self.define_shape(names.raw(name), self.view.shape(item.event.op))
        } else {
            LaunchShape {
                id: self.define_name(names.raw(name)),
                overrides: Overrides::NONE,
            }
        };
        self.new_ids.insert(old, new);
        new
    }

    fn define_name(&mut self, text: &str) -> DefinitionId {
        self.catalog.name(text, |name| self.writer.record(name))
    }

    fn define_shape(&mut self, name: &str, shape: Option<Shape>) -> LaunchShape {
        let Some(shape) = shape else {
            // A kernel without its shape stays undefined, or the node's totals would count it a
            // second time.
            return LaunchShape {
                id: self.catalog.name(name, drop),
                overrides: Overrides::NONE,
            };
        };
        let name = self.define_name(name);
        self.catalog
            .launch(Shape { name, ..shape }, |shape| self.writer.record(shape))
    }

    /// Writes the totals and outlines that a link sent in place of the events that it left out.
    ///
    /// It clears the catalog, so no event with a definition may follow.
    fn write_reduced(&mut self) -> Result<(), Error> {
        let mut new_ids = FxHashMap::default();
        for mut table in self.view.tables_in(self.span).cloned() {
            for entry in &mut table.work {
                self.renumber(&mut entry.subject, &mut new_ids);
            }
            self.writer.record(table);
            self.writer.flush()?;
        }
        for mut outline in self.view.outlines_in(self.span).cloned() {
            for gap in &mut outline.gaps {
                self.renumber(&mut gap.before, &mut new_ids);
                self.renumber(&mut gap.after, &mut new_ids);
            }
            self.writer.record(outline);
            self.writer.flush()?;
        }
        Ok(())
    }

    /// Gives the subject of a total the id that its name has in the cut.
    fn renumber(
        &mut self,
        subject: &mut Subject,
        new_ids: &mut FxHashMap<DefinitionId, DefinitionId>,
    ) {
        if !subject.kind.is_defined() {
            return;
        }
        let old_id = DefinitionId(subject.op);
        let new_id = new_ids.entry(old_id).or_insert_with(|| {
            let name = self.view.defined_name(old_id);
            // Two ids of one text must stay two, because tables are subtracted entry by entry.
            self.catalog.clear();
            self.define_name(self.view.names().raw(name))
        });
        subject.op = new_id.0;
    }

    fn write_samples(&mut self) -> Result<(), Error> {
        let mut written = 0;
        self.view.for_each_sample(self.window, |process, &sample| {
            self.writer.batch(&Batch {
                events: vec![sample],
                ..Batch::new(process)
            });
            written += 1;
            if written % BLOCK_SAMPLES == 0 {
                self.writer.flush()
            } else {
                Ok(())
            }
        })?;
        for events in self.view.counter_samples(self.window) {
            self.writer.batch(&Batch {
                events,
                ..Batch::new(ProcessId::NODE)
            });
            self.writer.flush()?;
        }
        Ok(())
    }

    /// Writes the program's output, and a note on each thing that the cut cannot keep.
    fn write_output_and_omissions(&mut self) {
        let view = self.view;
        let mut free_note_ids = (0..=u32::MAX)
            .rev()
            .filter(|id| !view.facts().notes.contains_key(id));
        // A view has only the end of the output, without times, so that goes with the trace's end.
        if !view.output().is_empty() {
            if self.span.end == view.span().end {
                self.writer.record(Output {
                    time_ns: self.span.end,
                    text: view.output().to_owned(),
                });
            } else {
                let text = "The program's output is only in the trace that this was cut from.";
                self.writer
                    .note(free_note_ids.next().unwrap_or(0), Level::INFO, text);
            }
        }
        let unknown_frames = view.health().unknown_frames;
        if unknown_frames > 0 {
            let text = format!(
                "Frames of kinds that the gptui which made this cut did not know were left out: \
                 {unknown_frames}. A newer one can cut the whole trace again."
            );
            self.writer
                .note(free_note_ids.next().unwrap_or(0), Level::WARNING, &text);
        }
    }

    /// Ends each process, and closes the cut unless it runs up to the end of a trace that was not
    /// closed.
    fn write_ends(&mut self) {
        let facts = self.view.facts();
        let end_ns = self.span.end;
        for &process in facts.processes.keys() {
            self.writer.record(Checkpoint {
                process,
                complete_ns: end_ns,
                ..Checkpoint::default()
            });
            self.writer.record(ProcessEnd::flushed(process, end_ns));
        }
        if let Some(exit) = facts.exit
            && self.window.contains(exit.time_ns)
        {
            self.writer.record(exit);
        }
        let trace_end_ns = self.view.span().end;
        if facts.closed || self.window.end < trace_end_ns {
            let continues = facts.missing_parts.later && self.window.end > trace_end_ns;
            self.writer.record(End {
                time_ns: end_ns,
                continues,
            });
        }
    }
}
