//! What a trace's records say about the recording, and what was wrong with its bytes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use wire::measure::Span;
use wire::metrics::Role;
use wire::record::{Counter, Counts, Cut, Device, Exit, Header, Metric, Note, Process, Trigger};
use wire::stalls::Stalls;
use wire::{CounterId, DeviceId, Event, MetricId, ProcessId, Record, Skipped};

use crate::ids::ThreadKey;

const MAX_TRIGGERS: usize = 1024;

/// The latest record on each subject. The maps that can be large are shared between revisions, so
/// that a change copies only the map that it is in.
#[derive(Clone, Debug, Default)]
pub struct Facts {
    pub header: Header<String>,
    pub devices: BTreeMap<DeviceId, Device<String>>,
    pub processes: Arc<BTreeMap<ProcessId, Process<String>>>,
    /// The names of the threads.
    pub threads: Arc<BTreeMap<ThreadKey, String>>,
    pub metrics: BTreeMap<MetricId, Metric<String>>,
    pub notes: BTreeMap<u32, Note<String>>,
    pub counters: BTreeMap<CounterId, Counter<String>>,
    /// The exact counters that were read at each site.
    pub counts: Arc<BTreeMap<SiteKey, Counts>>,
    /// The sampled stalls of each kernel.
    pub stalls: Arc<BTreeMap<KernelKey, Stalls<String>>>,
    pub exit: Option<Exit>,
    /// Why this snapshot was taken, if the trace is one.
    pub triggers: Vec<Trigger<String>>,
    /// The window that the trace was cut to.
    pub cut: Cut,
    /// Whether the stream was closed on purpose.
    pub closed: bool,
    pub missing_parts: MissingParts,
}

/// A place in a process at which exact counters were read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SiteKey {
    pub process: ProcessId,
    pub site: u32,
}

/// A kernel in a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct KernelKey {
    pub process: ProcessId,
    /// The [`name_hash`](wire::counters::name_hash) of the kernel.
    pub kernel: u64,
}

impl KernelKey {
    fn of(stalls: &Stalls<String>) -> Self {
        KernelKey {
            process: stalls.process,
            kernel: stalls.kernel,
        }
    }
}

/// The files of a rotated recording that the stream lacks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MissingParts {
    /// How many files come before the stream's first.
    pub earlier: u32,
    /// How many files lie between those that the stream has.
    pub between: u32,
    /// Whether the recording goes on after the stream's last file.
    pub later: bool,
}

/// The time asked about. For busy and idle time, an open side is each device's first or last work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Window {
    pub from: Option<u64>,
    pub to: Option<u64>,
}

impl Window {
    /// The whole trace.
    pub const ALL: Window = Window {
        from: None,
        to: None,
    };

    /// The window, with its open sides at the ends of the time axis.
    pub fn span(self) -> Span {
        Span::new(self.from.unwrap_or(0), self.to.unwrap_or(u64::MAX))
    }
}

impl From<Span> for Window {
    fn from(span: Span) -> Self {
        Window {
            from: Some(span.start),
            to: Some(span.end),
        }
    }
}

impl Facts {
    /// Whether the stream holds its recording from the first file to a proper end.
    pub fn is_complete(&self) -> bool {
        self.closed && self.missing_parts == MissingParts::default()
    }

    /// Whether the recording was made in turns, with pauses between them.
    pub fn is_in_turns(&self) -> bool {
        self.header.every_ns > 0
    }

    /// The first metric with this role, of this GPU or, for `None`, of the node.
    pub fn metric(&self, role: Role, device: Option<DeviceId>) -> Option<&Metric<String>> {
        self.metrics_with_role(role)
            .find(|metric| metric.info().device == device)
    }

    /// The metrics with this role, of any device, in order of id.
    pub fn metrics_with_role(&self, role: Role) -> impl Iterator<Item = &Metric<String>> {
        self.metrics
            .values()
            .filter(move |metric| metric.info().role == role)
    }

    /// The pid that a process had on its node.
    pub fn pid(&self, process: ProcessId) -> Option<u32> {
        self.processes.get(&process).map(|process| process.pid)
    }

    /// The ranks of the recording's processes. A launcher can have a rank of another kind than its
    /// workers, so only the processes that use CUDA count, if there are any.
    pub fn ranks(&self) -> BTreeSet<u32> {
        let uses_cuda = |process: &&Process<String>| process.cuda_since_ns.is_some();
        let has_cuda = self.processes.values().any(|process| uses_cuda(&process));
        let processes = self.processes.values();
        processes
            .filter(|process| uses_cuda(process) || !has_cuda)
            .filter_map(|process| process.rank)
            .collect()
    }

    /// The recording's rank, if it has just one.
    pub fn rank(&self) -> Option<u32> {
        let mut ranks = self.ranks();
        ranks.pop_first().filter(|_| ranks.is_empty())
    }

    /// The job of the first process that has one.
    pub fn job(&self) -> Option<&str> {
        let mut jobs = self.processes.values().map(|process| process.job.as_str());
        jobs.find(|job| !job.is_empty())
    }

    /// The time up to which a sample holds, unless another one follows sooner.
    pub fn holds_until(&self, sample: &Event) -> u64 {
        sample.start.saturating_add(
            self.metrics
                .get(&sample.metric())
                .map_or(0, Metric::hold_ns),
        )
    }

    /// The longest time for which a sample of any metric holds.
    pub(crate) fn longest_hold_ns(&self) -> u64 {
        self.metrics
            .values()
            .map(Metric::hold_ns)
            .max()
            .unwrap_or(0)
    }

    /// The GPUs that have sensors. A tegrastats log has a GPU's metrics, but no record of the GPU.
    pub fn gpus_with_sensors(&self) -> BTreeSet<DeviceId> {
        self.metrics
            .values()
            .filter_map(|metric| metric.info().device)
            .collect()
    }

    /// A sample's value in its metric's unit, or `None` if the sensor gave no reading.
    pub fn reading(&self, sample: &Event) -> Option<f64> {
        if sample.value == Event::NO_READING {
            return None;
        }
        let decimals = self
            .metrics
            .get(&sample.metric())
            .map_or(0, |metric| metric.decimals);
        Some(sample.value as f64 / 10f64.powi(decimals.into()))
    }

    /// `window`, narrowed to the one that the trace was cut to.
    pub(crate) fn within_cut(&self, window: Window) -> Window {
        let Cut { from_ns, to_ns } = self.cut;
        Window {
            from: window.from.max(from_ns),
            to: window.to.into_iter().chain(to_ns).min(),
        }
    }

    /// Whether `record` only repeats what is known, as most metadata does.
    pub(super) fn has(&self, record: &Record) -> bool {
        match record {
            Record::Header(header) => self.header == *header && !self.closed,
            Record::Device(device) => self.devices.get(&device.id) == Some(device),
            Record::Process(process) => self.processes.get(&process.id) == Some(process),
            Record::Thread(thread) => {
                self.threads.get(&ThreadKey {
                    process: thread.process,
                    thread: thread.id,
                }) == Some(&thread.name)
            }
            Record::Metric(metric) => self.metrics.get(&metric.id) == Some(metric),
            Record::Note(note) => self.notes.get(&note.id) == Some(note),
            Record::Stalls(stalls) => self.stalls.get(&KernelKey::of(stalls)) == Some(stalls),
            Record::Counter(counter) => self.counters.get(&counter.id) == Some(counter),
            Record::Counts(counts) => {
                self.counts.get(&SiteKey {
                    process: counts.process,
                    site: counts.site,
                }) == Some(counts)
            }
            _ => false,
        }
    }

    /// Takes in a record, which replaces any earlier one on its subject.
    pub(super) fn add(&mut self, record: Record) {
        match record {
            Record::Header(header) => self.begin_part(header),
            Record::Device(device) => {
                self.devices.insert(device.id, device);
            }
            Record::Process(process) => {
                Arc::make_mut(&mut self.processes).insert(process.id, process);
            }
            Record::Thread(thread) => {
                let key = ThreadKey {
                    process: thread.process,
                    thread: thread.id,
                };
                Arc::make_mut(&mut self.threads).insert(key, thread.name);
            }
            Record::Metric(metric) => {
                self.metrics.insert(metric.id, metric);
            }
            Record::Note(note) => {
                self.notes.insert(note.id, note);
            }
            Record::Trigger(trigger) if self.triggers.len() < MAX_TRIGGERS => {
                self.triggers.push(trigger)
            }
            Record::Counter(counter) => {
                self.counters.insert(counter.id, counter);
            }
            Record::Counts(counts) => {
                let key = SiteKey {
                    process: counts.process,
                    site: counts.site,
                };
                Arc::make_mut(&mut self.counts).insert(key, counts);
            }
            Record::Stalls(stalls) => {
                Arc::make_mut(&mut self.stalls).insert(KernelKey::of(&stalls), stalls);
            }
            Record::Exit(exit) => self.exit = Some(exit),
            Record::Cut(cut) => self.cut = cut,
            Record::End(end) => {
                self.closed = true;
                self.missing_parts.later = end.continues;
            }
            _ => {}
        }
    }

    fn begin_part(&mut self, header: Header<String>) {
        let skipped = header
            .part
            .saturating_sub(self.header.part)
            .saturating_sub(1);
        let missing = &mut self.missing_parts;
        if self.header.part == 0 {
            missing.earlier = skipped;
        } else {
            missing.between = missing.between.saturating_add(skipped);
        }
        missing.later = false;
        self.closed = false;
        self.header = header;
    }
}

/// What was wrong with a trace's bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Health {
    pub damaged_frames: u64,
    /// The offset of the first damaged frame.
    pub first_damage: Option<u64>,
    /// Whether the bytes end inside a frame.
    pub cut: bool,
    /// How many frames are of kinds from a later release.
    pub unknown_frames: u64,
    /// How many blocks are packed with a codec from a later release.
    pub newer_blocks: u64,
    /// How many blocks were left out because one moment held more than
    /// [`SLICE_BYTES`](crate::SLICE_BYTES) of events.
    pub crowded_blocks: u64,
    /// How many frames were left out because they are of another recording than the first.
    pub other_recording_frames: u64,
    /// Whether the last piece was damaged. A byte that became zero breaks one frame into two
    /// pieces, which count once.
    pub(super) in_damage: bool,
}

impl Health {
    /// Counts a piece of the stream at `offset` that is not a frame.
    pub(super) fn skip(&mut self, why: Skipped, offset: u64) {
        match why {
            Skipped::Text => {}
            Skipped::Cut => self.cut = true,
            Skipped::Damaged => {
                if !self.in_damage {
                    self.damaged_frames += 1;
                }
                self.in_damage = true;
                self.first_damage.get_or_insert(offset);
            }
        }
    }
}
