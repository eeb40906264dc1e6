//! Goes once through the node's samples, and hands each to whatever judges it.

use std::collections::HashMap;

use trace::Span;
use wire::metrics::Role;
use wire::{Event, MetricId};

use super::gpu::GpuJudge;
use crate::findings::evidence::Evidence;

/// A sample from this long before the window can still hold in it.
const LOOKBACK_NS: u64 = 30_000_000_000;

/// No more GPUs are judged. It is enough for sixteen cards with seven MIG instances each.
const MAX_GPUS: usize = 128;

/// What the samples of a window add up to.
pub struct Sweep {
    pub gpus: Vec<GpuJudge>,
    pub alarms: Alarms,
}

/// A Jetson's over-current events.
#[derive(Default)]
pub struct Alarms {
    pub count: u64,
    /// The sum of the sampling intervals that had any.
    pub ns: u64,
    /// The first such interval.
    pub first: Option<Span>,
}

impl Alarms {
    /// Adds a sample of an alarm counter, which holds the events since the sample before.
    fn add(&mut self, sample: &Event, interval_ns: u64, window: Span) {
        if sample.value <= 0 || sample.start < window.start {
            return;
        }
        self.count = self.count.saturating_add(sample.value as u64);
        self.ns = self.ns.saturating_add(interval_ns);
        let interval = Span::new(sample.start.saturating_sub(interval_ns), sample.start);
        self.first.get_or_insert(interval.clip(window));
    }
}

/// Where the samples of one metric go.
enum Recipient {
    Gpu { index: usize },
    Alarms { interval_ns: u64 },
}

impl Sweep {
    /// Judges the GPUs that the program used, or all of them if the window has no GPU work.
    pub fn new(run: &Evidence) -> Self {
        let used = &run.totals.devices;
        let ids = run
            .facts
            .gpus_with_sensors()
            .into_iter()
            .filter(|id| used.is_empty() || used.contains_key(id));
        let gpus = ids
            .take(MAX_GPUS)
            .map(|id| GpuJudge::new(run, id))
            .collect();
        let mut sweep = Sweep {
            gpus,
            alarms: Alarms::default(),
        };

        let recipients = sweep.recipients(run);
        if !recipients.is_empty() {
            sweep.read_samples(run, &recipients);
        }
        sweep
    }

    fn recipients(&self, run: &Evidence) -> HashMap<MetricId, Recipient> {
        let mut recipients = HashMap::new();
        for metric in run.facts.metrics_with_role(Role::OverCurrent) {
            recipients.insert(
                metric.id,
                Recipient::Alarms {
                    interval_ns: metric.interval_ns,
                },
            );
        }
        for (index, gpu) in self.gpus.iter().enumerate() {
            for metric in gpu.metrics() {
                recipients.insert(metric, Recipient::Gpu { index });
            }
        }
        recipients
    }

    fn read_samples(&mut self, run: &Evidence, recipients: &HashMap<MetricId, Recipient>) {
        let window = run.totals.span;
        // The last sample of a recording lies at its very end.
        let span = Span::new(
            window.start.saturating_sub(LOOKBACK_NS),
            window.end.saturating_add(1),
        );
        run.view
            .for_each_node_sample(span, |sample| match recipients.get(&sample.metric()) {
                Some(&Recipient::Gpu { index }) => {
                    let valid_for = Span::new(sample.start, run.facts.holds_until(sample));
                    self.gpus[index].add_reading(
                        sample.metric(),
                        run.facts.reading(sample),
                        valid_for,
                    );
                }
                Some(&Recipient::Alarms { interval_ns }) => {
                    self.alarms.add(sample, interval_ns, window)
                }
                None => {}
            });

        for gpu in &mut self.gpus {
            gpu.judge_until(window.end);
        }
    }
}
