//! Collects the samples of a window, and the work that ran during them.

use std::collections::BTreeMap;

use wire::Event;
use wire::measure::Span;
use wire::{CounterId, DeviceId, ProcessId};

use crate::View;
use crate::blocks::Entry;
use crate::item::Work;

/// More samples hardly change an estimate. Each is an event for every counter.
const MAX_EVENTS: usize = 600_000;
const MAX_WORK: usize = 400_000;

/// Work is taken from a little beyond the samples, since those may be shifted.
const MARGIN_NS: u64 = 1_000_000;

#[derive(Default)]
pub struct Sampled {
    /// In order.
    pub spans: Vec<Span>,
    /// By counter id: for each span the count, or the average times the span's ns.
    pub series: BTreeMap<CounterId, Vec<f64>>,
    /// In order of their starts.
    pub work: Vec<Work>,
}

/// By device. Samples are left out where work may be missing from the trace.
pub fn gather(view: &View, window: Span) -> BTreeMap<DeviceId, Sampled> {
    let Some(window) = view.gpu_span().map(|busy| busy.clip(window)) else { return BTreeMap::new() };
    let blocks = || view.state.blocks.within(window);
    let entries: Vec<&Entry> = blocks().filter(|entry| entry.summary.process == ProcessId::NODE).collect();
    let events: usize = entries.iter().map(|entry| entry.summary.events as usize).sum();
    let work: usize = blocks().map(|entry| entry.summary.gpu_events as usize).sum();
    let stride = events.div_ceil(MAX_EVENTS).max(work.div_ceil(MAX_WORK)).max(1);

    let unknown = view.unknown();
    let mut samples = BTreeMap::<DeviceId, Vec<Event>>::new();
    for entry in entries.into_iter().skip(stride / 2).step_by(stride) {
        for sample in &view.chunk(entry).counter_samples {
            let (span, mut is_known) = (Span::new(sample.start, sample.end), true);
            span.split(&unknown, |_, is_unknown| is_known &= !is_unknown);
            if is_known && span.clip(window) == span {
                samples.entry(DeviceId(sample.lane as u16)).or_default().push(*sample);
            }
        }
    }
    let sampled = |(device, samples)| {
        let mut sampled = tabulate(view, samples);
        sampled.work = work_during(view, device, &sampled.spans);
        (!sampled.work.is_empty()).then_some((device, sampled))
    };
    samples.into_iter().filter_map(sampled).collect()
}

/// Keeps the moments that have every counter, which a block's edge can prevent.
fn tabulate(view: &View, mut samples: Vec<Event>) -> Sampled {
    let counters = &view.facts().counters;
    samples.retain(|sample| counters.contains_key(&sample.counter()) && sample.start < sample.end);
    samples.sort_unstable_by_key(|sample| (sample.start, sample.op));
    samples.dedup_by_key(|sample| (sample.start, sample.op));
    let mut sampled =
        Sampled { series: samples.iter().map(|sample| (sample.counter(), Vec::new())).collect(), ..Sampled::default() };
    for moment in samples.chunk_by(|a, b| a.start == b.start) {
        let span = Span::new(moment[0].start, moment[0].end);
        // Two mappings of the clock can make neighbours overlap by a little.
        let follows = sampled.spans.last().is_none_or(|last| last.end <= span.start + span.duration() / 8);
        if moment.len() == sampled.series.len() && follows {
            sampled.spans.push(span);
            for (sample, (id, values)) in moment.iter().zip(&mut sampled.series) {
                let reading = sample.value as f64 / 10f64.powi(counters[id].decimals.into());
                values.push(if counters[id].adds_up { reading } else { reading * span.duration() as f64 });
            }
        }
    }
    sampled
}

fn work_during(view: &View, device: DeviceId, spans: &[Span]) -> Vec<Work> {
    let stretches =
        Span::union(spans.iter().map(|span| Span::new(span.start.saturating_sub(MARGIN_NS), span.end + MARGIN_NS)));
    let is_sampled = |span: Span| span.meets(&stretches);
    let mut work = Vec::<Work>::new();
    for entry in view.state.blocks.matching(&is_sampled).filter(|entry| entry.gpu_span().is_some_and(is_sampled)) {
        work.extend(view.chunk(entry).all_work().filter(|work| work.device == device && is_sampled(work.span)));
    }
    work.sort_by_key(|work| work.span.start);
    work
}
