//! Goes once through the node's samples, and hands each to whatever judges it.

use std::collections::{HashMap, HashSet};

use trace::Span;

use super::gpu::Gpu;
use crate::analysis::Analysis;

/// A sample from this long before the window can still hold in it.
const LOOKBACK_NS: u64 = 30_000_000_000;

/// Enough for sixteen cards with seven MIG instances each.
const MAX_GPUS: usize = 128;

/// A Jetson's over-current events.
#[derive(Default)]
pub struct Alarms {
    pub count: u64,
    /// The sum of the sampling intervals that had any.
    pub ns: u64,
    /// The first such interval.
    pub first: Option<Span>,
}

/// Judges the GPUs that the program used, or all of them if the window has no GPU work.
pub fn run(analysis: &Analysis) -> (Vec<Gpu>, Alarms) {
    let facts = analysis.view.facts();
    let window = analysis.totals.span;
    let used = &analysis.totals.devices;
    let ids = facts.gpus_with_sensors().into_iter().filter(|id| used.is_empty() || used.contains_key(id));
    let mut gpus: Vec<Gpu> = ids.take(MAX_GPUS).map(|id| Gpu::new(analysis, id)).collect();
    let mut gpu_of_metric = HashMap::new();
    for (index, gpu) in gpus.iter().enumerate() {
        gpu_of_metric.extend(gpu.metrics().map(|metric| (metric, index)));
    }
    let counters = facts.metrics.values().filter(|metric| metric.name.starts_with("throttle.overcurrent"));
    let counters: HashSet<wire::MetricId> = counters.map(|metric| metric.id).collect();

    let mut alarms = Alarms::default();
    if gpu_of_metric.is_empty() && counters.is_empty() {
        return (gpus, alarms);
    }
    // The last sample of a recording lies at its very end.
    let read = Span::new(window.start.saturating_sub(LOOKBACK_NS), window.end.saturating_add(1));
    analysis.view.for_each_node_sample(read, |sample| {
        if let Some(&index) = gpu_of_metric.get(&sample.metric()) {
            gpus[index].take(
                sample.metric(),
                facts.reading(sample),
                Span::new(sample.start, facts.holds_until(sample)),
            );
        } else if counters.contains(&sample.metric()) && sample.value > 0 && sample.start >= window.start {
            // A counter's sample holds the events since the one before.
            let interval_ns = facts.metrics[&sample.metric()].interval_ns;
            alarms.count = alarms.count.saturating_add(sample.value as u64);
            alarms.ns = alarms.ns.saturating_add(interval_ns);
            alarms.first.get_or_insert(Span::new(sample.start.saturating_sub(interval_ns), sample.start).clip(window));
        }
    });
    for gpu in &mut gpus {
        gpu.judge_until(window.end);
    }
    (gpus, alarms)
}
