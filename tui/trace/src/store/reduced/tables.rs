//! The node's tables of running totals. The difference of two is what happened between them.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use wire::limits::TOTALS_ENTRIES;
use wire::measure::{Span, Tally};
use wire::record::{BusyTotal, Subject, Totals, WorkTotal};
use wire::{DeviceId, ProcessId};

/// Past this many entries in one series, every second table of its older half goes. That only makes
/// windows coarser.
const MAX_ENTRIES: usize = 1 << 18;

/// No device runs this many events, and sums of such counts cannot overflow.
const MAX_COUNT: u64 = 1 << 40;

/// The tables that have arrived.
#[derive(Clone, Default)]
pub(crate) struct Tables {
    /// The series of tables by their `since_ns`, each in order of `until_ns`.
    series: BTreeMap<u64, Vec<Arc<Totals>>>,
    /// A table whose last records have not come yet.
    arriving: Option<Arc<Totals>>,
}

/// All GPU work that starts in a span, as the node counted it.
pub(crate) struct Difference {
    pub span: Span,
    pub devices: Vec<BusyTotal>,
    pub work: Vec<CountedWork>,
}

/// What a table's entry is about.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct EntryKey {
    pub process: ProcessId,
    pub device: DeviceId,
    pub subject: Subject,
}

impl EntryKey {
    fn of(entry: &WorkTotal) -> EntryKey {
        EntryKey {
            process: entry.process,
            device: entry.device,
            subject: entry.subject,
        }
    }
}

/// The difference of one entry between two tables.
pub(crate) struct CountedWork {
    pub key: EntryKey,
    pub tally: Tally,
    pub bytes: u64,
}

impl Tables {
    /// Adds one record of a table. A table that lacks a record, or contradicts itself, is dropped.
    pub fn push(&mut self, part: Totals) {
        let Some(table) = self.join_to_arriving(part) else {
            return;
        };
        if table.work.len() > table.entries as usize {
            return;
        }
        if table.work.len() < table.entries as usize {
            self.arriving = Some(table);
            return;
        }

        let series = self.series.entry(table.since_ns).or_default();
        if series
            .last()
            .is_none_or(|last| last.until_ns < table.until_ns)
        {
            series.push(table);
            thin_out(series);
        }
    }

    /// The table that `part` begins or continues, as far as it has arrived.
    fn join_to_arriving(&mut self, part: Totals) -> Option<Arc<Totals>> {
        let arriving = self.arriving.take();
        if part.entries as usize > TOTALS_ENTRIES || part.since_ns > part.until_ns {
            return None;
        }
        if part.first_entry == 0 {
            return Some(Arc::new(part));
        }

        let mut table = arriving?;
        let continues = table.since_ns == part.since_ns
            && table.until_ns == part.until_ns
            && table.work.len() == part.first_entry as usize;
        if !continues {
            return None;
        }
        Arc::make_mut(&mut table).work.extend(part.work);
        Some(table)
    }

    /// The whole tables, later by `by_ns`.
    pub fn moved(&self, by_ns: u64) -> Tables {
        let mut moved = Tables::default();
        for table in self.series.values().flatten() {
            let mut table = Totals::clone(table);
            table.since_ns += by_ns;
            table.until_ns += by_ns;
            for device in &mut table.devices {
                device.first_ns += by_ns;
                device.last_ns += by_ns;
            }
            let series = moved.series.entry(table.since_ns).or_default();
            series.push(Arc::new(table));
        }
        moved
    }

    pub fn forget_before(&mut self, time: u64) {
        for series in self.series.values_mut() {
            series.retain(|table| table.until_ns >= time);
        }
        self.series.retain(|_, series| !series.is_empty());
    }

    /// The whole tables that end in `span` or at its end, each series in order.
    pub fn ending_in(&self, span: Span) -> impl Iterator<Item = &Totals> {
        let all = self.series.values().flatten().map(Arc::as_ref);
        all.filter(move |table| (span.start..=span.end).contains(&table.until_ns))
    }

    /// For each series, as much of `window` as lies between two of its tables. No two overlap.
    pub fn within(&self, mut window: Span) -> Vec<Difference> {
        let mut differences = Vec::new();
        for (&since_ns, series) in &self.series {
            if let Some(difference) = difference_in(since_ns, series, window) {
                window.start = difference.span.end;
                differences.push(difference);
            }
        }
        differences
    }
}

/// The longest difference that a series has inside `window`.
fn difference_in(since_ns: u64, series: &[Arc<Totals>], window: Span) -> Option<Difference> {
    let series = &series[..series.partition_point(|table| table.until_ns <= window.end)];
    if since_ns >= window.start {
        return subtract(None, series);
    }
    let inside = &series[series.partition_point(|table| table.until_ns < window.start)..];
    let (first, rest) = inside.split_first()?;
    subtract(Some(first), rest)
}

/// What the last of `later` has counted since `base`, or since its series began.
fn subtract(base: Option<&Totals>, later: &[Arc<Totals>]) -> Option<Difference> {
    let last = later.last()?;
    let span = Span::new(
        base.map_or(last.since_ns, |base| base.until_ns),
        last.until_ns,
    );

    let mut base_entries = FxHashMap::<EntryKey, WorkTotal>::default();
    let mut extremes = FxHashMap::<EntryKey, Option<[u64; 2]>>::default();
    if let Some(base) = base {
        base_entries.extend(base.work.iter().map(|entry| (EntryKey::of(entry), *entry)));
        for entry in later.iter().flat_map(|table| &table.work) {
            widen(
                extremes.entry(EntryKey::of(entry)).or_default(),
                entry.recent_extremes,
            );
        }
    }

    let mut work = Vec::with_capacity(last.work.len());
    for entry in &last.work {
        let key = EntryKey::of(entry);
        let earlier = base_entries.get(&key).copied().unwrap_or_default();
        let [min_ns, max_ns] = extremes
            .get(&key)
            .copied()
            .flatten()
            .unwrap_or(entry.extremes);
        let count = entry.count.saturating_sub(earlier.count).min(MAX_COUNT);
        let total_ns = entry.total_ns.saturating_sub(earlier.total_ns);
        let bytes = entry.bytes.saturating_sub(earlier.bytes);
        work.push(CountedWork {
            key,
            tally: Tally {
                count,
                total_ns,
                min_ns,
                max_ns,
            },
            bytes,
        });
    }

    let devices = last
        .devices
        .iter()
        .map(|total| subtract_busy(total, base, span))
        .collect();
    Some(Difference {
        span,
        devices,
        work,
    })
}

fn subtract_busy(total: &BusyTotal, base: Option<&Totals>, span: Span) -> BusyTotal {
    let earlier = base.and_then(|base| {
        base.devices
            .iter()
            .find(|earlier| earlier.device == total.device)
    });
    let busy_ns = total
        .busy_ns
        .saturating_sub(earlier.map_or(0, |earlier| earlier.busy_ns));
    BusyTotal {
        busy_ns: busy_ns.min(span.duration()),
        ..*total
    }
}

/// Makes the `known` minimum and maximum include `more`.
fn widen(known: &mut Option<[u64; 2]>, more: Option<[u64; 2]>) {
    let Some([min, max]) = more else { return };
    let [known_min, known_max] = known.unwrap_or([min, max]);
    *known = Some([known_min.min(min), known_max.max(max)]);
}

/// Drops every second table of the older half of a series that has grown too large.
fn thin_out(series: &mut Vec<Arc<Totals>>) {
    if series.len() < 8
        || series
            .iter()
            .map(|table| table.work.len() + 8)
            .sum::<usize>()
            <= MAX_ENTRIES
    {
        return;
    }
    let newer = series.split_off(series.len() / 4 * 2);
    *series = series
        .chunks_exact(2)
        .map(|pair| join(&pair[0], &pair[1]))
        .chain(newer)
        .collect();
}

/// The table `kept`, with the extremes of the one before it, which is `dropped`.
fn join(dropped: &Totals, kept: &Totals) -> Arc<Totals> {
    let dropped_extremes: FxHashMap<EntryKey, _> = dropped
        .work
        .iter()
        .map(|entry| (EntryKey::of(entry), entry.recent_extremes))
        .collect();
    let mut kept = kept.clone();
    for entry in &mut kept.work {
        let earlier = dropped_extremes
            .get(&EntryKey::of(entry))
            .copied()
            .flatten();
        widen(&mut entry.recent_extremes, earlier);
    }
    Arc::new(kept)
}
