//! The node's tables of running totals. The difference of two is what happened between them.

mod excerpt;

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use wire::limits::TOTALS_ENTRIES;
use wire::measure::{Span, Tally};
use wire::record::{BusyTotal, Subject, Totals, WorkTotal};
use wire::{DeviceId, ProcessId};

/// Past this many entries in one series, every second table of its older half goes. Only windows get coarser.
const MAX_ENTRIES: usize = 1 << 18;

#[derive(Clone, Default)]
pub struct Tables {
    /// By `since_ns`, each in order of `until_ns`.
    series: BTreeMap<u64, Vec<Arc<Totals>>>,
    /// A table whose last records have not come yet.
    arriving: Option<Arc<Totals>>,
}

/// All GPU work that starts in a span.
pub struct Difference {
    pub span: Span,
    pub devices: Vec<BusyTotal>,
    /// With its bytes.
    pub work: Vec<(Key, Tally, u64)>,
}

/// Process, device and subject.
pub type Key = (ProcessId, DeviceId, Subject);

fn key(entry: &WorkTotal) -> Key {
    (entry.process, entry.device, entry.subject)
}

fn widen(known: &mut Option<[u64; 2]>, more: Option<[u64; 2]>) {
    *known = known.iter().copied().chain(more).reduce(|a, b| [a[0].min(b[0]), a[1].max(b[1])]);
}

impl Tables {
    pub fn push(&mut self, part: Totals) {
        let continues = |table: &Arc<Totals>| {
            (table.since_ns, table.until_ns, table.work.len())
                == (part.since_ns, part.until_ns, part.first_entry as usize)
        };
        let table = match self.arriving.take().filter(continues) {
            _ if part.entries as usize > TOTALS_ENTRIES || part.since_ns > part.until_ns => return,
            _ if part.first_entry == 0 => Arc::new(part),
            Some(mut table) => {
                Arc::make_mut(&mut table).work.extend(part.work);
                table
            }
            None => return,
        };
        if table.work.len() > table.entries as usize {
            return;
        }
        if table.work.len() < table.entries as usize {
            self.arriving = Some(table);
            return;
        }
        let series = self.series.entry(table.since_ns).or_default();
        if series.last().is_none_or(|last| last.until_ns < table.until_ns) {
            series.push(table);
            thin_out(series);
        }
    }

    pub fn forget_before(&mut self, time: u64) {
        self.series.values_mut().for_each(|series| series.retain(|table| table.until_ns >= time));
        self.series.retain(|_, series| !series.is_empty());
    }

    /// For each series, as much of `window` as lies between two of its tables. No two overlap.
    pub fn within(&self, mut window: Span) -> Vec<Difference> {
        let difference = |(&since_ns, series): (&u64, &Vec<Arc<Totals>>)| {
            let series = &series[..series.partition_point(|table| table.until_ns <= window.end)];
            let (before, inside) = match &series[series.partition_point(|table| table.until_ns < window.start)..] {
                _ if since_ns >= window.start => (None, series),
                [first, rest @ ..] => (Some(first), rest),
                [] => return None,
            };
            let difference = subtract(before.map(Arc::as_ref), inside)?;
            window.start = difference.span.end;
            Some(difference)
        };
        self.series.iter().filter_map(difference).collect()
    }
}

fn subtract(before: Option<&Totals>, inside: &[Arc<Totals>]) -> Option<Difference> {
    let last = inside.last()?;
    let earlier: FxHashMap<Key, &WorkTotal> = before.iter().flat_map(|it| &it.work).map(|it| (key(it), it)).collect();
    let mut extremes = FxHashMap::<Key, Option<[u64; 2]>>::default();
    for entry in inside.iter().filter(|_| before.is_some()).flat_map(|table| &table.work) {
        widen(extremes.entry(key(entry)).or_default(), entry.recent_extremes);
    }
    let work = |entry: &WorkTotal| {
        let earlier = earlier.get(&key(entry)).map_or_else(WorkTotal::default, |&&earlier| earlier);
        let [min_ns, max_ns] = extremes.get(&key(entry)).copied().flatten().unwrap_or(entry.extremes);
        let (count, total_ns) =
            (entry.count.saturating_sub(earlier.count), entry.total_ns.saturating_sub(earlier.total_ns));
        // No device runs this many, and sums of such counts cannot overflow.
        let tally = Tally { count: count.min(1 << 40), total_ns, min_ns, max_ns };
        (key(entry), tally, entry.bytes.saturating_sub(earlier.bytes))
    };
    let span = Span::new(before.map_or(last.since_ns, |before| before.until_ns), last.until_ns);
    let device = |total: &BusyTotal| {
        let earlier = before.iter().flat_map(|it| &it.devices).find(|it| it.device == total.device);
        let busy_ns = total.busy_ns.saturating_sub(earlier.map_or(0, |earlier| earlier.busy_ns));
        BusyTotal { busy_ns: busy_ns.min(span.duration()), ..*total }
    };
    Some(Difference {
        span,
        devices: last.devices.iter().map(device).collect(),
        work: last.work.iter().map(work).collect(),
    })
}

fn thin_out(series: &mut Vec<Arc<Totals>>) {
    if series.len() < 8 || series.iter().map(|table| table.work.len() + 8).sum::<usize>() <= MAX_ENTRIES {
        return;
    }
    let newer = series.split_off(series.len() / 4 * 2);
    let join = |pair: &[Arc<Totals>]| {
        let dropped: FxHashMap<Key, _> = pair[0].work.iter().map(|it| (key(it), it.recent_extremes)).collect();
        let mut kept = Totals::clone(&pair[1]);
        for entry in &mut kept.work {
            let earlier = dropped.get(&key(entry)).copied().flatten();
            widen(&mut entry.recent_extremes, earlier);
        }
        Arc::new(kept)
    };
    *series = series.chunks_exact(2).map(join).chain(newer).collect();
}
