//! What the node's sensors say about memory: a process's whole share, that of the others, and how
//! much is free.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use trace::{Facts, MemoryHistory, MemoryKey, Series, Span, View};
use wire::metrics::Role;
use wire::{DeviceId, Event};

use super::statement::Statement;

/// How far from a moment a reading is looked for.
const REACH_NS: u64 = 5_000_000_000;

/// A reading explains the allocations if they changed by at most this much while it was taken.
pub(super) const MAX_BLUR_BYTES: u64 = 16 << 20;

/// A sample is taken a little after its time, and the driver frees a little after it is told to.
const READING_NS: u64 = 20_000_000;

/// The compute capabilities of the GPUs that have no memory of their own.
const INTEGRATED_GPUS: [[u32; 2]; 6] = [[5, 3], [6, 2], [7, 2], [8, 7], [11, 0], [12, 1]];

/// One reading of a size.
#[derive(Clone, Copy, Debug)]
pub struct Reading {
    pub time_ns: u64,
    pub bytes: u64,
}

/// Whether a GPU's memory is the machine's RAM, as on a Jetson.
pub fn is_integrated(facts: &Facts, device: DeviceId) -> bool {
    match facts.devices.get(&device) {
        Some(known) => INTEGRATED_GPUS.contains(&known.compute_capability),
        None => facts.header.producer.contains("tegrastats"),
    }
}

/// The readings of a metric in a span, in order, by their lane.
fn readings_by_lane(
    view: &View,
    role: Role,
    device: Option<DeviceId>,
    span: Span,
) -> BTreeMap<u32, Vec<Reading>> {
    let mut lanes = BTreeMap::<u32, Vec<Reading>>::new();
    let Some(metric) = view.facts().metric(role, device) else {
        return lanes;
    };
    view.for_each_node_sample(span, |sample: &Event| {
        if sample.metric() == metric.id
            && let Some(bytes) = view.facts().reading(sample)
        {
            lanes.entry(sample.lane).or_default().push(Reading {
                time_ns: sample.start,
                bytes: bytes as u64,
            });
        }
    });
    lanes
}

/// The readings of a metric that is one series, in order.
pub fn readings(view: &View, role: Role, device: Option<DeviceId>, span: Span) -> Vec<Reading> {
    readings_by_lane(view, role, device, span)
        .remove(&0)
        .unwrap_or_default()
}

/// The last reading of a metric that was taken by a moment, and not long before it.
pub fn reading_at(view: &View, role: Role, device: Option<DeviceId>, time_ns: u64) -> Option<u64> {
    Some(readings(view, role, device, before(time_ns)).last()?.bytes)
}

fn before(time_ns: u64) -> Span {
    Span::new(time_ns.saturating_sub(REACH_NS), time_ns + 1)
}

/// The series of what a process holds on a GPU, if the node has such a sensor. In a container, the
/// driver may know the process by another pid, and the series is then empty.
pub fn process_series(facts: &Facts, key: MemoryKey) -> Option<Series> {
    Some(Series {
        metric: facts.metric(Role::GpuProcessMemory, Some(key.device))?.id,
        lane: facts.processes.get(&key.process)?.node_pid,
    })
}

/// The readings of what a process holds on a GPU, in order.
pub fn process_readings(view: &View, key: MemoryKey, span: Span) -> Vec<Reading> {
    let Some(series) = process_series(view.facts(), key) else {
        return Vec::new();
    };
    let mut lanes = readings_by_lane(view, Role::GpuProcessMemory, Some(key.device), span);
    let mut own = lanes.remove(&series.lane).unwrap_or_default();
    // A process that has left the GPU reads as 0.
    own.retain(|reading| reading.bytes > 0);
    own
}

/// What a process held at its last reading before a moment.
pub fn process_bytes(view: &View, key: MemoryKey, time_ns: u64) -> Option<u64> {
    Some(process_readings(view, key, before(time_ns)).last()?.bytes)
}

pub fn most_process_bytes(view: &View, key: MemoryKey, span: Span) -> Option<u64> {
    let level = view.level(process_series(view.facts(), key)?, span);
    (level.covered_ns > 0).then_some(level.max as u64)
}

/// What all other processes held on the GPU at a moment. It is known only if this one is told apart.
pub fn others_bytes(view: &View, key: MemoryKey, time_ns: u64) -> Option<u64> {
    let series = process_series(view.facts(), key)?;
    let mut lanes = readings_by_lane(
        view,
        Role::GpuProcessMemory,
        Some(key.device),
        before(time_ns),
    );
    let read_ns = lanes.remove(&series.lane)?.last()?.time_ns;
    let latest = lanes.values().filter_map(|readings| readings.last());
    let current = latest.filter(|reading| reading.time_ns >= read_ns);
    Some(
        current
            .map(|reading| reading.bytes)
            .fold(0, u64::saturating_add),
    )
}

/// The least and the most that a process's allocations took of what its sensor counts, around a span.
pub fn explained_bytes(
    history: &MemoryHistory,
    span: Span,
    is_integrated: bool,
) -> Option<RangeInclusive<u64>> {
    let span = span.widen(READING_NS);
    let mut bounds = Vec::new();
    for table in history.tables_in(span) {
        let mut least = *table.taken_bytes().start();
        let mut most = *table.taken_bytes().end();
        if is_integrated {
            for holder in table.holders().iter().filter(|own| !own.heap.is_on_gpu()) {
                least = least.saturating_add(holder.floor_bytes);
            }
            for peak in table
                .heap_peaks()
                .iter()
                .filter(|own| !own.heap.is_on_gpu())
            {
                most = most.saturating_add(peak.used_bytes);
            }
        }
        bounds.extend([least, most]);
    }
    Some(*bounds.iter().min()?..=*bounds.iter().max()?)
}

/// What no allocation explains, from the least and the most that the process's sensor read within
/// `span`. It is not known while the allocations change fast.
pub fn unexplained_of(
    history: &MemoryHistory,
    sensed: RangeInclusive<u64>,
    span: Span,
    is_integrated: bool,
) -> Option<u64> {
    let explained = explained_bytes(history, span, is_integrated)?;
    let at_least = sensed.end().saturating_sub(*explained.end());
    let at_most = sensed.start().checked_sub(*explained.start())?;
    (at_least.abs_diff(at_most) <= MAX_BLUR_BYTES).then(|| at_least.midpoint(at_most))
}

/// The readings of what no allocation explains, in order.
pub fn unexplained_readings(statement: &Statement<'_>, span: Span) -> Vec<Reading> {
    let is_integrated = is_integrated(statement.view.facts(), statement.key.device);
    let readings = process_readings(statement.view, statement.key, span).into_iter();
    let unexplained = readings.filter_map(|Reading { time_ns, bytes }| {
        let moment = Span::new(time_ns, time_ns);
        let bytes = unexplained_of(statement.history, bytes..=bytes, moment, is_integrated)?;
        Some(Reading { time_ns, bytes })
    });
    unexplained.collect()
}

/// What no allocation explains, by the reading nearest to a moment that tells it.
pub fn unexplained_bytes(statement: &Statement<'_>, time_ns: u64) -> Option<u64> {
    let readings = unexplained_readings(statement, Span::new(time_ns, time_ns).widen(REACH_NS));
    let distance = |reading: &&Reading| reading.time_ns.abs_diff(time_ns);
    Some(readings.iter().min_by_key(distance)?.bytes)
}

/// How much memory there is for a GPU, or with `None` for the host.
pub fn capacity_bytes(view: &View, device: Option<DeviceId>, time_ns: u64) -> Option<u64> {
    match device.filter(|&device| !is_integrated(view.facts(), device)) {
        Some(device) => {
            Some(view.facts().devices.get(&device)?.memory_bytes).filter(|&all| all > 0)
        }
        None => reading_at(view, Role::RamTotal, None, time_ns),
    }
}

/// How much of that was free at a moment.
pub fn free_bytes(view: &View, device: Option<DeviceId>, time_ns: u64) -> Option<u64> {
    let used_bytes = match device.filter(|&device| !is_integrated(view.facts(), device)) {
        Some(device) => reading_at(view, Role::GpuMemoryUsed, Some(device), time_ns),
        None => reading_at(view, Role::RamUsed, None, time_ns),
    };
    Some(capacity_bytes(view, device, time_ns)?.saturating_sub(used_bytes?))
}
