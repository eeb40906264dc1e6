//! Turns one GPU's counter samples into events: every sample for the estimates, and averages as
//! rows of the timeline.

use wire::counters::{Counter, OF_PEAK};
use wire::measure::Span;
use wire::record::{Device, Metric};
use wire::{Batch, DeviceId, Event, Kind, MetricId, ProcessId};

use super::child::{CounterSample, SampledGpu};
use crate::hub::{Clock, HubState};

/// The least time over which a row is averaged, so that a link's budget and `gptui metrics` can
/// bear it.
const ROW_INTERVAL_NS: u64 = 1_000_000;

/// How far past the present a sample may end.
const MAX_FUTURE_NS: u64 = 1_000_000_000;

/// The first id of a row's metric, which lies above the ids of sensors and probes.
const FIRST_METRIC: u32 = 1 << 21;

/// The name of a counter's row. Some shares of the peak have a short one.
fn row_name(counter: &str) -> &str {
    match counter.strip_suffix(OF_PEAK) {
        Some("sm__cycles_active") => "sm_active",
        Some("sm__inst_executed" | "sm__inst_executed_realtime") => "sm_issue",
        Some("sm__pipe_tensor_cycles_active_realtime") => "tensor_active",
        Some("sm__warps_active_realtime") => "occupancy",
        Some("dram__throughput") => "dram_active",
        Some("lts__t_sectors") => "l2_active",
        _ => counter,
    }
}

pub struct GpuRows {
    device: DeviceId,
    /// The counter for each of a sample's values.
    counters: Vec<Counter<String>>,
    rows: Vec<RowSum>,
    /// The span that the rows have summed.
    summed: Span,
}

struct RowSum {
    metric: MetricId,
    /// The row's position among a sample's values.
    position: usize,
    /// The sum of each value times its duration.
    sum: f64,
}

impl GpuRows {
    /// Publishes the GPU if it is new, and the metrics of its rows. `all_counters` is indexed by
    /// id.
    pub fn announce(
        gpu: &SampledGpu,
        all_counters: &[Counter<String>],
        hub: &mut HubState,
    ) -> Self {
        let device = hub
            .devices
            .number_of(&gpu.uuid)
            .unwrap_or_else(|| add_device(gpu, hub));
        let counters: Vec<_> = gpu
            .counter_ids
            .iter()
            .map(|&id| all_counters[id].clone())
            .collect();
        let has_shares = counters.iter().any(|counter| !counter.adds_up);

        let mut rows = Vec::new();
        for (position, counter) in counters.iter().enumerate() {
            // Totals have a row only where no share of the peak tells the same story.
            if counter.adds_up && has_shares {
                continue;
            }
            let metric = row_metric(counter, device, gpu.interval_ns);
            rows.push(RowSum {
                metric: metric.id,
                position,
                sum: 0.0,
            });
            hub.publish(metric.into());
        }
        GpuRows {
            device,
            counters,
            rows,
            summed: Span::new(0, 0),
        }
    }

    pub fn convert(&mut self, samples: &[CounterSample], clock: &Clock) -> Batch {
        let mut batch = Batch::new(ProcessId::NODE);
        let latest_ns = clock.now() + MAX_FUTURE_NS;
        for sample in samples {
            let span = Span {
                start: clock.since_origin(sample.start_ns),
                end: clock.since_origin(sample.end_ns),
            };
            if span.start == 0 || span.end > latest_ns {
                continue;
            }
            self.push_sample(span, &sample.values, &mut batch);
            self.add_to_rows(span, &sample.values);
            // Samples last a little more or less than their interval.
            if self.summed_ns() >= ROW_INTERVAL_NS - ROW_INTERVAL_NS / 100 {
                self.push_rows(&mut batch);
            }
        }
        batch
    }

    fn summed_ns(&self) -> u64 {
        self.summed.end.saturating_sub(self.summed.start)
    }

    fn push_sample(&self, span: Span, values: &[f64], batch: &mut Batch) {
        for (counter, &value) in self.counters.iter().zip(values) {
            if value.is_finite() {
                batch.events.push(Event {
                    kind: Kind::CounterSample,
                    start: span.start,
                    end: span.end,
                    op: counter.id.0,
                    lane: self.device.0.into(),
                    value: scaled(value, counter).round() as i64,
                    ..Event::default()
                });
            }
        }
    }

    fn add_to_rows(&mut self, span: Span, values: &[f64]) {
        let duration_ns = span.end - span.start;
        let follows_last_sample = span.start.abs_diff(self.summed.end) <= duration_ns / 2;
        if !follows_last_sample {
            self.summed.start = span.start;
            for row in &mut self.rows {
                row.sum = 0.0;
            }
        }
        self.summed.end = span.end;

        for row in &mut self.rows {
            let counter = &self.counters[row.position];
            // A total's row shows it per second.
            let weight = if counter.adds_up {
                1e9
            } else {
                duration_ns as f64
            };
            row.sum += scaled(values[row.position], counter) * weight;
        }
    }

    /// Adds each row's average to the batch, and begins the sums anew.
    fn push_rows(&mut self, batch: &mut Batch) {
        let summed_ns = self.summed_ns();
        for row in &mut self.rows {
            let mean = std::mem::take(&mut row.sum) / summed_ns as f64;
            let value = if mean.is_finite() {
                mean.round() as i64
            } else {
                Event::NO_READING
            };
            // A reading stands until the next, so it is put at the start of the time that it
            // describes.
            batch
                .events
                .push(Event::sample(row.metric, self.summed.start, value));
        }
        self.summed.start = self.summed.end;
    }
}

/// A counter's value as an event holds it, before rounding.
fn scaled(value: f64, counter: &Counter<String>) -> f64 {
    value * 10f64.powi(counter.decimals.into())
}

fn add_device(gpu: &SampledGpu, hub: &mut HubState) -> DeviceId {
    let device = Device {
        uuid: gpu.uuid,
        name: gpu.name.clone(),
        compute_capability: gpu.compute_capability,
        ..Device::default()
    };
    let known = hub.devices.identify(device).cloned().unwrap_or_default();
    let id = known.id;
    hub.publish(known.into());
    id
}

fn row_metric(
    counter: &Counter<String>,
    device: DeviceId,
    sample_interval_ns: u64,
) -> Metric<String> {
    let unit = if counter.adds_up {
        format!("{}/s", counter.unit)
    } else {
        counter.unit.clone()
    };
    Metric {
        id: MetricId(FIRST_METRIC + (u32::from(device.0) << 8) + counter.id.0),
        name: format!("gpu{device}.{}", row_name(&counter.name)),
        unit,
        decimals: counter.decimals,
        interval_ns: ROW_INTERVAL_NS.next_multiple_of(sample_interval_ns),
        source: counter.name.clone(),
        ..Metric::default()
    }
}
