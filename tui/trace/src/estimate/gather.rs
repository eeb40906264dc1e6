//! Collects the counter samples of a window, and the work that ran during them.

use std::collections::BTreeMap;

use wire::measure::Span;
use wire::record::Counter;
use wire::{CounterId, DeviceId, Event, ProcessId};

use crate::item::Work;
use crate::reader::Reader;
use crate::store::blocks::BlockEntry;

/// About the most events of samples that are read. More hardly change an estimate. A sample has an
/// event for each counter.
const MAX_SAMPLE_EVENTS: usize = 600_000;

/// About the most work that is read.
const MAX_WORK: usize = 400_000;

/// Work is taken from this far beyond the samples, since their times may be shifted.
const MARGIN_NS: u64 = 1_000_000;

/// The samples of one device, and the work that ran during them.
#[derive(Default)]
pub(super) struct Sampled {
    /// The time of each sample, in order.
    pub spans: Vec<Span>,
    /// For each counter and span, the count, or the average times the span's nanoseconds.
    pub series: BTreeMap<CounterId, Vec<f64>>,
    /// The work, in order of start.
    pub work: Vec<Work>,
}

/// What was sampled on each device that worked. Samples are left out where work may be missing from
/// the trace.
pub(super) fn gather(reader: Reader<'_>, window: Span) -> BTreeMap<DeviceId, Sampled> {
    let mut by_device = BTreeMap::new();
    let Some(gpu_span) = reader.state.gpu_span() else {
        return by_device;
    };
    for (device, samples) in samples_by_device(reader, gpu_span.clip(window)) {
        let mut sampled = tabulate(&reader.state.facts.counters, samples);
        sampled.work = work_during(reader, device, &sampled.spans);
        if !sampled.work.is_empty() {
            by_device.insert(device, sampled);
        }
    }
    by_device
}

/// The samples that lie in `window`. Of a long window, only every so many blocks are read.
fn samples_by_device(reader: Reader<'_>, window: Span) -> BTreeMap<DeviceId, Vec<Event>> {
    let blocks = &reader.state.blocks;
    let entries: Vec<&BlockEntry> = blocks
        .within(window)
        .filter(|entry| entry.summary.process == ProcessId::NODE)
        .collect();
    let events: usize = entries
        .iter()
        .map(|entry| entry.summary.events as usize)
        .sum();
    let work: usize = blocks
        .within(window)
        .map(|entry| entry.summary.gpu_events as usize)
        .sum();
    let stride = events
        .div_ceil(MAX_SAMPLE_EVENTS)
        .max(work.div_ceil(MAX_WORK))
        .max(1);

    let unknown = reader.store.unknown(reader.state);
    let mut samples = BTreeMap::<DeviceId, Vec<Event>>::new();
    for entry in entries.into_iter().skip(stride / 2).step_by(stride) {
        for sample in &reader.chunk(entry).tracks.counters.samples {
            let span = Span::new(sample.start, sample.end);
            let mut is_known = true;
            span.split(&unknown, |_, is_unknown| is_known &= !is_unknown);
            if is_known && span.clip(window) == span {
                samples
                    .entry(DeviceId(sample.lane as u16))
                    .or_default()
                    .push(*sample);
            }
        }
    }
    samples
}

/// Arranges samples by counter. Only the moments that have every counter are kept, which the edge
/// of a block can prevent.
fn tabulate(counters: &BTreeMap<CounterId, Counter<String>>, mut samples: Vec<Event>) -> Sampled {
    samples.retain(|sample| counters.contains_key(&sample.counter()) && sample.start < sample.end);
    samples.sort_unstable_by_key(|sample| (sample.start, sample.op));
    samples.dedup_by_key(|sample| (sample.start, sample.op));

    let series = samples
        .iter()
        .map(|sample| (sample.counter(), Vec::new()))
        .collect();
    let mut sampled = Sampled {
        series,
        ..Sampled::default()
    };
    for moment in samples.chunk_by(|a, b| a.start == b.start) {
        let span = Span::new(moment[0].start, moment[0].end);
        // Two mappings of the clock can make neighbours overlap by a little.
        let follows = sampled
            .spans
            .last()
            .is_none_or(|last| last.end <= span.start + span.duration() / 8);
        if moment.len() != sampled.series.len() || !follows {
            continue;
        }

        sampled.spans.push(span);
        for (sample, (id, values)) in moment.iter().zip(&mut sampled.series) {
            let counter = &counters[id];
            let mut value = sample.value as f64 / 10f64.powi(counter.decimals.into());
            if !counter.adds_up {
                value *= span.duration() as f64;
            }
            values.push(value);
        }
    }
    sampled
}

/// The work on `device` in and near `spans`, in order of start.
fn work_during(reader: Reader<'_>, device: DeviceId, spans: &[Span]) -> Vec<Work> {
    let sampled_time = Span::union(spans.iter().map(|span| span.widen(MARGIN_NS)));
    let mut work = Vec::<Work>::new();
    for entry in reader
        .state
        .blocks
        .matching(|span| span.meets(&sampled_time))
    {
        if entry
            .gpu_span()
            .is_some_and(|span| span.meets(&sampled_time))
        {
            let chunk = reader.chunk(entry);
            work.extend(
                chunk
                    .tracks
                    .work
                    .all()
                    .filter(|work| work.device == device && work.span.meets(&sampled_time)),
            );
        }
    }
    work.sort_by_key(|work| work.span.start);
    work
}
