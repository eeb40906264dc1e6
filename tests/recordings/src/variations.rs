//! Recordings made longer, slower or busier, for testing links.

use wire::record::Metric;
use wire::{Batch, Event, Kind, MetricId, ProcessId, Record};

use crate::Recording;

/// About as many series as a Jetson AGX Orin has, at the default interval.
const SERIES: u32 = 40;
pub const SAMPLE_INTERVAL_NS: u64 = 100_000_000;

/// A random number generator that gives the same numbers on every run. It holds its state.
pub struct Dice(pub u64);

impl Dice {
    pub fn below(&mut self, limit: u64) -> u64 {
        self.0 = self
            .0
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 24) % limit
    }
}

impl Recording {
    /// The run after its warm-up, which is its first tenth of kernels, again and again for
    /// `duration_ns`.
    pub fn looped(mut self, duration_ns: u64) -> Self {
        let kernels = self
            .batch
            .events
            .iter()
            .filter(|event| event.kind == Kind::Kernel);
        let mut starts: Vec<u64> = kernels.map(|kernel| kernel.start).collect();
        starts.sort_unstable();
        let from = starts[starts.len() / 10];
        let end = self.end_ns();
        let mut lap = std::mem::take(&mut self.batch.events);
        lap.retain(|event| event.start >= from);
        let ids = lap.iter().map(|event| event.correlation).max().unwrap_or(0) + 1;
        for turn in 0..duration_ns.div_ceil(end - from) {
            let moved = lap.iter().map(|event| Event {
                start: event.start - from + turn * (end - from),
                end: event.end - from + turn * (end - from),
                correlation: event.correlation + turn as u32 * ids,
                ..*event
            });
            self.batch
                .events
                .extend(moved.filter(|event| event.end < duration_ns));
        }
        self
    }

    /// For each period, the events that ended in it and the time up to which GPU work is then
    /// complete.
    pub fn handovers(&self, period_ns: u64) -> Vec<(Batch, u64)> {
        let batch = Batch {
            events: Vec::new(),
            ..self.batch.clone()
        };
        let mut handovers: Vec<_> = (1..=self.end_ns() / period_ns + 1)
            .map(|period| (batch.clone(), period * period_ns))
            .collect();
        for event in &self.batch.events {
            let first = (event.start / period_ns) as usize;
            let last = (event.end / period_ns) as usize;
            handovers[last].0.events.push(*event);
            if event.kind.is_gpu_work() {
                for (_, complete_ns) in &mut handovers[first..last] {
                    *complete_ns = event.start.min(*complete_ns);
                }
            }
        }
        handovers
    }

    /// Adds a second stream with the same work, of which some overlaps the first's and some fills
    /// its gaps.
    pub fn overlapped(mut self) -> Self {
        let work = self
            .batch
            .events
            .iter()
            .filter(|event| event.kind.is_gpu_work());
        let later: Vec<Event> = work
            .map(|event| Event {
                start: event.start + 1_500,
                end: event.end + 1_500,
                lane: 99,
                ..*event
            })
            .collect();
        self.batch.events.extend(later);
        self
    }

    /// Its kernels alone, each as long as it was, evenly paced but each up to a tenth of the pace
    /// late.
    pub fn stretched(mut self, kernels_a_second: u64) -> Self {
        let pace = 1_000_000_000 / kernels_a_second;
        let mut dice = Dice(1);
        self.batch.events.retain(|event| event.kind == Kind::Kernel);
        self.batch.events.sort_by_key(|event| event.start);
        for (index, kernel) in (0..).zip(&mut self.batch.events) {
            let start = index * pace + dice.below(pace / 10);
            kernel.end = start + kernel.duration();
            kernel.start = start;
        }
        self
    }
}

/// The definitions of a large board's metrics.
pub fn metrics() -> impl Iterator<Item = Record> {
    (1..=SERIES).map(|id| {
        let name = format!("sensor{id}.level");
        let source = format!("/sys/class/hwmon/hwmon{id}/in1_input");
        Metric {
            id: MetricId(id),
            name,
            unit: "W".into(),
            interval_ns: SAMPLE_INTERVAL_NS,
            source,
            ..Metric::default()
        }
        .into()
    })
}

/// A reading of each of [`metrics`]. Half hold still, as clocks and limits do, and half are noisy.
pub fn samples(time_ns: u64, dice: &mut Dice) -> Batch {
    let time_ns = time_ns + dice.below(100_000);
    let mut batch = Batch::new(ProcessId::NODE);
    for id in 1..=SERIES {
        let noise = if id.is_multiple_of(2) {
            dice.below(200)
        } else {
            0
        };
        batch.events.push(Event::sample(
            MetricId(id),
            time_ns,
            (u64::from(id) * 1000 + noise) as i64,
        ));
    }
    batch
}
