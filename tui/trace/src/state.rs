//! All that is known of a trace without unpacking a block.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, OnceLock};

use wire::measure::{Coverage, Span};
use wire::metrics::Role;
use wire::record::{Counter, Counts, Cut, Device, Exit, Header, Metric, Note, Process};
use wire::{CounterId, DeviceId, MetricId, ProcessId, ThreadId};
use wire::{Record, Skipped};

use crate::blocks::{Blocks, Entry};
use crate::plan::Plan;
use crate::reduced::Reduced;

/// How much of the program's output is kept.
const OUTPUT_BYTES: usize = 64 << 10;

/// The latest record on each subject. The maps that can be large are shared, so that a change copies only its own.
#[derive(Clone, Debug, Default)]
pub struct Facts {
    pub header: Header<String>,
    pub devices: BTreeMap<DeviceId, Device<String>>,
    pub processes: Arc<BTreeMap<ProcessId, Process<String>>>,
    /// By process and thread.
    pub threads: Arc<BTreeMap<ThreadKey, String>>,
    pub metrics: BTreeMap<MetricId, Metric<String>>,
    pub notes: BTreeMap<u32, Note<String>>,
    pub counters: BTreeMap<CounterId, Counter<String>>,
    /// By process and site.
    pub counts: Arc<BTreeMap<SiteKey, Counts>>,
    pub exit: Option<Exit>,
    /// Why this snapshot was taken, if it is one.
    pub triggers: Vec<wire::record::Trigger<String>>,
    pub cut: Cut,
    /// Whether the stream was closed on purpose.
    pub closed: bool,
    pub missing_parts: MissingParts,
}

/// A thread of a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ThreadKey {
    pub process: ProcessId,
    pub thread: ThreadId,
}

/// A place in a process at which exact counters were read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SiteKey {
    pub process: ProcessId,
    pub site: u32,
}

/// The files of a rotated recording that the stream lacks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MissingParts {
    /// How many come before its first.
    pub earlier: u32,
    /// How many lie between those that it has.
    pub between: u32,
    /// Whether the recording goes on after its last.
    pub later: bool,
}

impl Facts {
    /// Whether the stream holds its recording from the first file to a proper end.
    pub fn is_complete(&self) -> bool {
        self.closed && self.missing_parts == MissingParts::default()
    }

    fn begin_part(&mut self, header: Header<String>) {
        let skipped = header.part.saturating_sub(self.header.part).saturating_sub(1);
        let missing = &mut self.missing_parts;
        match self.header.part {
            0 => missing.earlier = skipped,
            _ => missing.between = missing.between.saturating_add(skipped),
        }
        missing.later = false;
        self.closed = false;
        self.header = header;
    }

    /// The first metric with this role, of this GPU or, for `None`, of the node.
    pub fn metric(&self, role: Role, device: Option<DeviceId>) -> Option<&Metric<String>> {
        self.metrics_with_role(role).find(|metric| metric.info().device == device)
    }

    /// The metrics with this role, of any device, in order of id.
    pub fn metrics_with_role(&self, role: Role) -> impl Iterator<Item = &Metric<String>> {
        self.metrics.values().filter(move |metric| metric.info().role == role)
    }

    /// The metric with a name that the user typed. Other code asks for a [role](Self::metric).
    pub fn metric_named(&self, name: &str) -> Option<&Metric<String>> {
        self.metrics.values().find(|metric| metric.name == name)
    }

    pub fn pid(&self, process: ProcessId) -> Option<u32> {
        self.processes.get(&process).map(|process| process.pid)
    }

    /// Whether `record` only repeats what is here, as most standing records do.
    fn has(&self, record: &Record) -> bool {
        match record {
            Record::Header(header) => self.header == *header && !self.closed,
            Record::Device(device) => self.devices.get(&device.id) == Some(device),
            Record::Process(process) => self.processes.get(&process.id) == Some(process),
            Record::Thread(thread) => {
                self.threads.get(&ThreadKey { process: thread.process, thread: thread.id }) == Some(&thread.name)
            }
            Record::Metric(metric) => self.metrics.get(&metric.id) == Some(metric),
            Record::Note(note) => self.notes.get(&note.id) == Some(note),
            Record::Counter(counter) => self.counters.get(&counter.id) == Some(counter),
            Record::Counts(counts) => {
                self.counts.get(&SiteKey { process: counts.process, site: counts.site }) == Some(counts)
            }
            _ => false,
        }
    }
}

/// What was wrong with the bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Health {
    pub damaged_frames: u64,
    /// The offset of the first damaged byte's frame.
    pub first_damage: Option<u64>,
    /// Whether the bytes end inside a frame.
    pub cut: bool,
    /// Frames of kinds from a later release.
    pub unknown_frames: u64,
    /// Blocks packed with a codec from a later release.
    pub newer_blocks: u64,
    /// Blocks left out because one moment held more than [`SLICE_BYTES`](crate::SLICE_BYTES) of events.
    pub crowded_blocks: u64,
    /// Frames of another recording than the first, which are left out.
    pub other_recording_frames: u64,
    /// A byte that became zero breaks one frame into two pieces.
    pub(crate) in_damage: bool,
}

impl Health {
    pub(crate) fn skip(&mut self, why: Skipped, offset: u64) {
        match why {
            Skipped::Text => {}
            Skipped::Cut => self.cut = true,
            Skipped::Damaged => {
                self.damaged_frames += u64::from(!std::mem::replace(&mut self.in_damage, true));
                self.first_damage.get_or_insert(offset);
            }
        }
    }
}

/// Cheap to copy, so that a reader keeps the state that it began with while the trace grows.
#[derive(Clone, Default)]
pub(crate) struct State {
    pub revision: u64,
    pub recording: Option<u32>,
    pub finished: bool,
    pub has_forgotten: bool,
    pub facts: Arc<Facts>,
    pub health: Health,
    pub coverage: Coverage,
    pub blocks: Blocks,
    pub reduced: Reduced,
    pub output: Arc<String>,
    pub secrets: secrets::Secrets,
    pub end_ns: u64,
    /// A definition arrived after events that use it were read, so what was worked out from them is void.
    pub renamed: bool,
    /// How often that has happened.
    pub epoch: u64,
    pub derived: Arc<Derived>,
}

/// The time in which work may be missing, with how many faulty blocks were known then.
type Unknown = (usize, Arc<[Span]>);

/// Worked out at most once for each revision.
#[derive(Default)]
pub(crate) struct Derived {
    pub plan: OnceLock<Plan>,
    pub unknown: Mutex<Option<Unknown>>,
    pub reduced: OnceLock<[Vec<Span>; 3]>,
}

impl State {
    pub fn add_block(&mut self, entry: Entry) {
        self.coverage.block(&entry.summary);
        self.end_ns = self.end_ns.max(entry.summary.last_ns);
        self.blocks.push(entry);
    }

    pub fn add_record(&mut self, mut record: Record) {
        self.secrets.hide_in_record(&mut record);
        self.coverage.record(&record);
        self.end_ns = self.end_ns.max(record.latest_time());
        match record {
            Record::Checkpoint(_) | Record::Hole(_) | Record::ProcessEnd(_) => {}
            Record::Totals(part) => Arc::make_mut(&mut self.reduced.tables).push(part),
            Record::Outline(outline) => self.reduced.add_outline(outline),
            Record::Output(output) => self.add_output(&output.text),
            fact if self.facts.has(&fact) => {}
            fact => self.add_fact(fact),
        }
    }

    fn add_output(&mut self, text: &str) {
        let output = Arc::make_mut(&mut self.output);
        *output += text;
        let start = (output.len().saturating_sub(OUTPUT_BYTES)..).find(|&start| output.is_char_boundary(start));
        output.drain(..start.unwrap_or(0));
    }

    fn add_fact(&mut self, record: Record) {
        let facts = Arc::make_mut(&mut self.facts);
        match record {
            Record::Header(header) => facts.begin_part(header),
            Record::Device(device) => drop(facts.devices.insert(device.id, device)),
            Record::Process(process) => drop(Arc::make_mut(&mut facts.processes).insert(process.id, process)),
            Record::Thread(thread) => drop(
                Arc::make_mut(&mut facts.threads)
                    .insert(ThreadKey { process: thread.process, thread: thread.id }, thread.name),
            ),
            Record::Metric(metric) => {
                let is_new = facts.metrics.insert(metric.id, metric).is_none();
                // Samples precede their description only where frames were lost.
                self.renamed |= is_new && self.coverage.missing_frames() > 0;
            }
            Record::Note(note) => drop(facts.notes.insert(note.id, note)),
            Record::Trigger(trigger) if facts.triggers.len() < 1024 => facts.triggers.push(trigger),
            Record::Counter(counter) => drop(facts.counters.insert(counter.id, counter)),
            Record::Counts(it) => {
                drop(Arc::make_mut(&mut facts.counts).insert(SiteKey { process: it.process, site: it.site }, it))
            }
            Record::Exit(exit) => facts.exit = Some(exit),
            Record::Cut(cut) => facts.cut = cut,
            Record::End(end) => {
                facts.closed = true;
                facts.missing_parts.later = end.continues;
            }
            _ => {}
        }
    }
}
