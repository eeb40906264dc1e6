//! Turns records and batches into one stream of frames.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::batch::BlockBuilder;
use crate::block::Packer;
use crate::frame::{self, Body};
use crate::metadata::{Metadata, MetadataKey};
use crate::record::{Checkpoint, Subject};
use crate::{Batch, DefinitionId, Event, ProcessId, Record, limits};

/// The settings of an [`Encoder`].
#[derive(Clone, Copy, Debug)]
pub struct EncoderOptions {
    /// A block is closed at this many events. Larger blocks compress better, and cost more when
    /// damaged.
    pub block_events: usize,
    /// The share of the stream's bytes spent on repeating the header and the definitions in use.
    pub repeat_percent: u32,
}

impl Default for EncoderOptions {
    fn default() -> Self {
        EncoderOptions {
            block_events: 32_768,
            repeat_percent: 2,
        }
    }
}

/// Encodes all that it is given. Bytes collect in [`output`](Self::output) until the caller takes
/// them.
///
/// Events wait until their block is full or [`flush`](Self::flush) is called, and a checkpoint
/// waits behind them. Names and shapes are written when a block or a table first uses them, so
/// those pushed but never used cost nothing.
pub struct Encoder {
    options: EncoderOptions,
    frames: Frames,
    metadata: Metadata,
    processes: BTreeMap<ProcessId, ProcessOutput>,
    packer: Packer,
    /// The definitions that have been written, and whether a block has used each since it last was.
    written: FxHashMap<DefinitionId, bool>,
    repeat_cursor: Option<MetadataKey>,
    /// The bytes that may go to repetition, in hundredths.
    repeat_credit: i64,
}

/// One process's waiting events, and its next checkpoint.
#[derive(Default)]
struct ProcessOutput {
    waiting: BlockBuilder,
    checkpoint: Checkpoint,
    checkpoint_due: bool,
}

/// Numbers frames, and collects their bytes.
pub struct Frames {
    recording: u32,
    pub sequence: u64,
    pub output: Vec<u8>,
}

impl Frames {
    pub fn new(recording: u32) -> Self {
        Frames {
            recording,
            sequence: 0,
            output: Vec::new(),
        }
    }

    /// Writes one frame, and returns its size. A body too large for a frame leaves a gap in the
    /// sequence for readers to report.
    pub fn write(&mut self, body: &impl Body) -> usize {
        let before = self.output.len();
        let _ = frame::append(self.recording, self.sequence, body, &mut self.output);
        self.sequence += 1;
        self.output.len() - before
    }
}

impl Encoder {
    /// Makes an encoder. The first record pushed should be the header.
    pub fn new(recording: u32, options: EncoderOptions) -> Self {
        Encoder {
            options: EncoderOptions {
                block_events: options.block_events.clamp(1, limits::BLOCK_EVENTS),
                ..options
            },
            frames: Frames::new(recording),
            metadata: Metadata::default(),
            processes: BTreeMap::new(),
            packer: Packer::default(),
            written: FxHashMap::default(),
            repeat_cursor: None,
            repeat_credit: 0,
        }
    }

    /// The whole frames that are ready. The caller drains them.
    pub fn output(&mut self) -> &mut Vec<u8> {
        &mut self.frames.output
    }

    /// Takes a record. Metadata that is known already, unchanged, is not written again.
    pub fn push_record(&mut self, record: &Record) {
        if !self.metadata.absorb(record) {
            return;
        }
        match record {
            Record::Name(_) | Record::Shape(_) | Record::Stack(_) => {
                return self.flush_before_definitions_age();
            }
            Record::Checkpoint(checkpoint) => {
                let output = self.processes.entry(checkpoint.process).or_default();
                output.checkpoint.complete_ns =
                    output.checkpoint.complete_ns.max(checkpoint.complete_ns);
                output.checkpoint_due = true;
                return;
            }
            Record::Hole(hole) => {
                let output = self.processes.entry(hole.process).or_default();
                output.checkpoint.holes += 1;
                output.checkpoint.newest_ns = output.checkpoint.newest_ns.max(hole.end_ns);
                output.checkpoint_due = true;
            }
            Record::ProcessEnd(end) => {
                self.flush_process(end.process);
                self.processes.remove(&end.process);
            }
            Record::Totals(totals) => {
                for entry in &totals.work {
                    self.define_subject(entry.subject);
                }
            }
            Record::Outline(outline) => {
                for gap in &outline.gaps {
                    self.define_subject(gap.before);
                    self.define_subject(gap.after);
                }
            }
            Record::Holdings(holdings) => {
                for stack in holdings.stacks() {
                    self.define_with_names(stack);
                }
            }
            // The end earns no repetition, because a header behind it would open the recording
            // again.
            Record::End(_) => {
                self.flush();
                self.frames.write(record);
                return;
            }
            Record::Header(_)
            | Record::Metric(_)
            | Record::Device(_)
            | Record::Process(_)
            | Record::Thread(_)
            | Record::Note(_)
            | Record::Exit(_)
            | Record::Trigger(_)
            | Record::Cut(_)
            | Record::Output(_)
            | Record::Stalls(_)
            | Record::Counter(_)
            | Record::Counts(_) => {}
        }

        let bytes = self.frames.write(record);
        self.earn_repetition(bytes);
    }

    /// Takes a batch's events. Those whose times the format cannot carry are left out, and their
    /// number is returned.
    pub fn push_batch(&mut self, batch: &Batch) -> usize {
        self.push_part(batch, &batch.events)
    }

    /// Like [`Self::push_batch`], for some of the batch's events.
    pub fn push_part(&mut self, batch: &Batch, events: &[Event]) -> usize {
        let mut events = events.iter();
        let mut invalid = 0;
        loop {
            let waiting = &mut self.processes.entry(batch.process).or_default().waiting;
            while !waiting.is_full(self.options.block_events) {
                match events.next() {
                    Some(event) if event.has_valid_times() => waiting.push(*event, batch),
                    Some(_) => invalid += 1,
                    None => return invalid,
                }
            }
            self.flush_process(batch.process);
        }
    }

    /// Writes every waiting event and checkpoint.
    pub fn flush(&mut self) {
        for process in self.processes.keys().copied().collect::<Vec<_>>() {
            self.flush_process(process);
        }
    }

    /// Flushes if the oldest definitions will soon be forgotten, since waiting events may refer to
    /// them.
    fn flush_before_definitions_age(&mut self) {
        if self.metadata.definitions_have_aged() {
            self.flush();
            self.written
                .retain(|&id, _| self.metadata.definition(id).is_some());
        }
    }

    fn flush_process(&mut self, process: ProcessId) {
        let Some(mut output) = self.processes.remove(&process) else {
            return;
        };
        let mut bytes = 0;
        if !output.waiting.batch.events.is_empty() {
            output.waiting.batch.process = process;
            bytes += self.write_block(&output.waiting.batch, &mut output.checkpoint);
            output.waiting.clear();
            output.checkpoint_due = true;
        }
        if output.checkpoint_due {
            output.checkpoint_due = false;
            let newest_ns = output
                .checkpoint
                .newest_ns
                .max(output.checkpoint.complete_ns);
            bytes += self.frames.write(&Checkpoint {
                process,
                newest_ns,
                ..output.checkpoint
            });
        }
        self.processes.insert(process, output);
        self.earn_repetition(bytes);
        self.spend_repetition();
    }

    fn write_block(&mut self, batch: &Batch, checkpoint: &mut Checkpoint) -> usize {
        let mut packer = std::mem::take(&mut self.packer);
        let packed = packer.pack(batch);
        for id in packed.definitions() {
            self.define_with_names(id);
        }

        let block = packed.block;
        checkpoint.events += u64::from(block.summary.events);
        checkpoint.newest_ns = checkpoint.newest_ns.max(block.summary.last_ns);
        let bytes = self.frames.write(&block);
        self.packer = packer;
        bytes
    }

    fn define_with_names(&mut self, id: DefinitionId) {
        for name in self.metadata.names_in(id) {
            self.define(name);
        }
        self.define(id);
    }

    fn define_subject(&mut self, subject: Subject) {
        if subject.kind.is_defined() {
            self.define(DefinitionId(subject.op));
        }
    }

    /// Notes the use of a name or shape, and writes it if this is the first.
    fn define(&mut self, id: DefinitionId) {
        let Some(definition) = self.metadata.definition(id) else {
            return;
        };
        let is_first_use = self.written.insert(id, true).is_none();
        if is_first_use {
            self.frames.write(definition);
        }
    }

    fn earn_repetition(&mut self, bytes: usize) {
        self.repeat_credit += bytes as i64 * i64::from(self.options.repeat_percent);
    }

    /// Repeats metadata, in a cycle, while the credit lasts. Credit is not saved past the end of a
    /// cycle.
    fn spend_repetition(&mut self) {
        while self.repeat_credit > 0 {
            self.repeat_cursor = self.metadata.key_after(self.repeat_cursor);
            let Some(key) = self.repeat_cursor else {
                self.repeat_credit = 0;
                return;
            };
            if let Some(record) = self.metadata.to_repeat(key, &mut self.written) {
                self.repeat_credit -= self.frames.write(record) as i64 * 100;
            }
        }
    }
}
