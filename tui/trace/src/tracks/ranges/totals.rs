//! Sums up the ranges of one name: their durations, the GPU work launched inside them, and the
//! energy used meanwhile.

use std::cmp::Reverse;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use wire::measure::Span;
use wire::{Event, Kind, MetricId, ProcessId};

use crate::ids::{NameId, ThreadKey};
use crate::item::Item;
use crate::store::names::Names;
use crate::sums::distribution::Distribution;
use crate::sums::level::Level;
use crate::sums::merge::Merge;
use crate::sums::packed::{Value, read, write};

const SLOWEST_KEPT: usize = 20;
const EARLIEST_KEPT: usize = 128;

/// Values in order of their ids. There are mostly one or two, for which a tree would take several
/// times the room.
type ById<I, T> = SmallVec<[(I, T); 2]>;

/// The value with this id, which is added if there is none.
fn entry<I: Copy + Ord, T: Default>(values: &mut ById<I, T>, id: I) -> &mut T {
    let index = values.partition_point(|&(other, _)| other < id);
    if values.get(index).is_none_or(|&(other, _)| other != id) {
        values.insert(index, (id, T::default()));
    }
    &mut values[index].1
}

/// One run of a range.
#[derive(Clone, Debug)]
pub struct Instance {
    pub span: Span,
    text: Text,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Text {
    /// The text of a name from the byte `start` on, which leaves out its domain.
    OfName { name: NameId, start: usize },
    /// A text that has no name of its own.
    Own(Arc<str>),
}

impl Instance {
    fn new(range: &Item, names: &Names) -> Self {
        let name = names.raw(range.name);
        let text = range.label.as_ref().map_or(name, |label| &label.text);
        let text = match name.strip_suffix(text) {
            Some(domain) => Text::OfName {
                name: range.name,
                start: domain.len(),
            },
            None => Text::Own(text.into()),
        };
        Instance {
            span: range.span(),
            text,
        }
    }

    /// The instance's own text, which can have numbers that the name of its totals leaves out.
    pub fn text<'a>(&'a self, names: &'a Names) -> &'a str {
        match &self.text {
            Text::OfName { name, start } => &names.raw(*name)[*start..],
            Text::Own(text) => text,
        }
    }
}

/// The sum of the ranges that have one name.
#[derive(Clone, Debug, Default)]
pub struct RangeTotals {
    /// The durations of the instances that start in the window and have ended.
    pub durations: Distribution,
    /// The summed durations of the window's work that was launched inside the instances.
    pub gpu_ns: u64,
    /// Like `gpu_ns`, for the instances whose end is not in the trace, up to when they were last
    /// heard of. They may have launched more.
    pub unfinished_gpu_ns: u64,
    /// The earliest time at which an unfinished instance was last heard of.
    pub unfinished_at: Option<u64>,
    /// The slowest instances, slowest first.
    pub slowest: Vec<Instance>,
    /// The first few instances of each process, in order.
    pub(crate) earliest: ById<ProcessId, Vec<Span>>,
    /// The latest end of an instance.
    pub last_end: u64,
    /// Whether an instance lies within another on the same thread.
    pub(crate) is_recursive: bool,
    /// The thread of the instance that ends at `last_end`, while instances are being added.
    last_thread: Option<ThreadKey>,
    /// What each power metric read while an instance was open.
    power: ById<MetricId, Level>,
}

impl RangeTotals {
    pub(super) fn add(&mut self, range: &Item, names: &Names) {
        let duration = range.event.duration();
        self.durations.add(duration);
        if range.event.end > self.last_end {
            self.last_end = range.event.end;
            self.last_thread = Some(range.thread());
        } else if duration > 0 && range.event.value != Event::UNNESTED {
            self.is_recursive |= self.last_thread == Some(range.thread());
        }
        let earliest = entry(&mut self.earliest, range.process);
        if earliest.len() < EARLIEST_KEPT {
            earliest.push(range.span());
        }
        if self
            .slowest
            .get(SLOWEST_KEPT - 1)
            .is_none_or(|last| duration > last.span.duration())
        {
            self.slowest.push(Instance::new(range, names));
            self.keep_slowest();
        }
    }

    /// The time from the start of the first instance to the end of the last.
    pub fn span(&self) -> Option<Span> {
        let first = self
            .earliest
            .iter()
            .filter_map(|(_, spans)| spans.first())
            .min()?;
        Some(Span::new(first.start, self.last_end))
    }

    /// What each power metric read while an instance was open, by the metric's id.
    pub fn power(&self) -> &[(MetricId, Level)] {
        &self.power
    }

    pub(super) fn add_power(&mut self, metric: MetricId, level: &Level) {
        entry(&mut self.power, metric).merge(level);
    }

    /// Adds GPU time that was launched inside `range`.
    pub(super) fn charge(&mut self, range: &Item, ns: u64) {
        if range.event.kind == Kind::OpenRange {
            self.unfinished_gpu_ns = self.unfinished_gpu_ns.saturating_add(ns);
            self.unfinished_at = self
                .unfinished_at
                .into_iter()
                .chain([range.event.end])
                .min();
        } else {
            self.gpu_ns = self.gpu_ns.saturating_add(ns);
        }
    }

    /// Counts the unfinished instances as whole if they are known to be open until the window's
    /// `end`, since they then lack none of its work.
    pub(super) fn close(&mut self, end: u64) {
        if self.unfinished_at >= Some(end) {
            self.gpu_ns = self
                .gpu_ns
                .saturating_add(std::mem::take(&mut self.unfinished_gpu_ns));
        }
    }

    /// Whether an instance starts in the window, or launched some of its work.
    pub(super) fn has_part_in_window(&self) -> bool {
        self.durations.count() > 0 || self.gpu_ns > 0 || self.unfinished_gpu_ns > 0
    }

    fn keep_slowest(&mut self) {
        self.slowest
            .sort_by_key(|instance| (Reverse(instance.span.duration()), instance.span.start));
        self.slowest.truncate(SLOWEST_KEPT);
    }
}

/// How a packed sum gives one of its slowest instances.
#[derive(Serialize, Deserialize)]
enum PackedSpan {
    /// The position among the earliest instances, which are all that a rare name has.
    Earliest(usize),
    Other {
        start: u64,
        duration: u64,
    },
}

/// How a packed sum gives the text of one of its slowest instances.
#[derive(Serialize, Deserialize)]
enum PackedText<'a> {
    AsBefore,
    OfName { name: u32, start: usize },
    Own(&'a str),
}

/// Packing and unpacking. Each pair of methods writes and reads one field.
impl RangeTotals {
    fn pack_earliest(&self, out: &mut Vec<u8>) {
        write(out, &self.earliest.len());
        for (process, spans) in &self.earliest {
            write(out, &(process, spans.len()));
            let mut previous_start = 0;
            for span in spans {
                write(
                    out,
                    &(span.start.wrapping_sub(previous_start), span.duration()),
                );
                previous_start = span.start;
            }
        }
    }

    fn unpack_earliest(&mut self, bytes: &mut &[u8]) {
        for _ in 0..read::<usize>(bytes) {
            let spans = entry(&mut self.earliest, read(bytes));
            let mut start = 0u64;
            for _ in 0..read::<usize>(bytes) {
                start = start.wrapping_add(read(bytes));
                spans.push(Span::new(start, start + read::<u64>(bytes)));
            }
        }
    }

    /// The first few of the earliest instances. Searching all could take long where there are many
    /// processes.
    fn first_earliest(&self) -> impl Iterator<Item = Span> {
        self.earliest
            .iter()
            .flat_map(|(_, spans)| spans)
            .copied()
            .take(EARLIEST_KEPT)
    }

    fn pack_slowest(&self, out: &mut Vec<u8>) {
        write(out, &self.slowest.len());
        let mut previous_text = None;
        for Instance { span, text } in &self.slowest {
            let packed_span = match self.first_earliest().position(|early| early == *span) {
                Some(position) => PackedSpan::Earliest(position),
                None => PackedSpan::Other {
                    start: span.start,
                    duration: span.duration(),
                },
            };
            let packed_text = match text {
                _ if previous_text == Some(text) => PackedText::AsBefore,
                Text::OfName { name, start } => PackedText::OfName {
                    name: name.0,
                    start: *start,
                },
                Text::Own(text) => PackedText::Own(text),
            };
            write(out, &(packed_span, packed_text));
            previous_text = Some(text);
        }
    }

    fn unpack_slowest(&mut self, bytes: &mut &[u8]) {
        for index in 0..read::<usize>(bytes) {
            let span = match read(bytes) {
                PackedSpan::Earliest(position) => {
                    self.first_earliest().nth(position).unwrap_or_default()
                }
                PackedSpan::Other { start, duration } => Span::new(start, start + duration),
            };
            let text = match read(bytes) {
                PackedText::AsBefore => self.slowest[index - 1].text.clone(),
                PackedText::OfName { name, start } => Text::OfName {
                    name: NameId(name),
                    start,
                },
                PackedText::Own(text) => Text::Own(text.into()),
            };
            self.slowest.push(Instance { span, text });
        }
    }

    /// Leaves out extremes that equal the mean, as they do where a short range sees one reading.
    fn pack_power(&self, out: &mut Vec<u8>) {
        for (metric, level) in &self.power {
            let is_steady = level.min == level.mean && level.max == level.mean;
            let extremes = if is_steady {
                None
            } else {
                Some([level.min, level.max])
            };
            write(out, &(metric, level.covered_ns, level.mean, extremes));
        }
    }

    fn unpack_power(&mut self, bytes: &mut &[u8]) {
        while !bytes.is_empty() {
            let metric = read(bytes);
            let covered_ns = read(bytes);
            let mean = read(bytes);
            let [min, max] = read::<Option<_>>(bytes).unwrap_or([mean; 2]);
            self.power.push((
                metric,
                Level {
                    covered_ns,
                    mean,
                    min,
                    max,
                },
            ));
        }
    }
}

impl Value for RangeTotals {
    const MAX_UNPACKED: usize = 7_000;

    fn pack(&self, out: &mut Vec<u8>) {
        self.durations.pack(out);
        write(
            out,
            &(
                self.gpu_ns,
                self.unfinished_gpu_ns,
                self.unfinished_at,
                self.last_end,
                self.is_recursive,
            ),
        );
        self.pack_earliest(out);
        self.pack_slowest(out);
        self.pack_power(out);
    }

    fn unpack(mut bytes: &[u8]) -> Self {
        let mut totals = RangeTotals {
            durations: Distribution::unpack(&mut bytes),
            gpu_ns: read(&mut bytes),
            unfinished_gpu_ns: read(&mut bytes),
            unfinished_at: read(&mut bytes),
            last_end: read(&mut bytes),
            is_recursive: read(&mut bytes),
            ..Self::default()
        };
        totals.unpack_earliest(&mut bytes);
        totals.unpack_slowest(&mut bytes);
        totals.unpack_power(&mut bytes);
        totals
    }
}

impl Merge for RangeTotals {
    fn merge(&mut self, later: &RangeTotals) {
        let RangeTotals {
            durations,
            gpu_ns,
            unfinished_gpu_ns,
            unfinished_at,
            slowest,
            earliest,
            last_end,
            is_recursive,
            last_thread: _,
            power,
        } = later;
        self.is_recursive |= is_recursive;
        self.durations.merge_unsorted(durations);
        self.gpu_ns = self.gpu_ns.saturating_add(*gpu_ns);
        self.unfinished_gpu_ns = self.unfinished_gpu_ns.saturating_add(*unfinished_gpu_ns);
        self.unfinished_at = self.unfinished_at.into_iter().chain(*unfinished_at).min();
        self.last_end = self.last_end.max(*last_end);

        self.slowest.extend_from_slice(slowest);
        self.keep_slowest();
        for (process, spans) in earliest {
            let own = entry(&mut self.earliest, *process);
            own.extend_from_slice(spans);
            own.sort_unstable();
            own.truncate(EARLIEST_KEPT);
        }
        for (metric, level) in power {
            self.add_power(*metric, level);
        }
    }

    fn seal(&mut self) {
        self.durations.seal();
    }
}
