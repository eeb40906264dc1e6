//! The latest reading of each of the node's sensors, under Prometheus's names and in its units.

use rustc_hash::FxHashMap;
use wire::codes::Scope;
use wire::metrics::{Role, throttle_reasons};
use wire::record::Metric;
use wire::{Batch, Event, Kind, MetricId};

use super::page::{Family, Label, Page};

/// How long samples may take to get here.
const DELIVERY_NS: u64 = 1_000_000_000;

const THROTTLED: Family = Family::gauge(
    "gpu_throttled",
    "Whether NVML gives this reason for holding the clock down.",
);
const THROTTLE_REASONS: [(&str, u64); 4] = [
    ("heat", throttle_reasons::HEAT),
    ("power_cap", throttle_reasons::POWER_CAP),
    ("power_brake", throttle_reasons::POWER_BRAKE),
    ("hardware", throttle_reasons::HARDWARE_SLOWDOWN),
];
const OVER_CURRENT: Family = Family::counter(
    "overcurrent_alarms_total",
    "How often an over-current alarm went off.",
);

struct Series {
    metric: Metric<String>,
    last: Option<Event>,
    /// The sum of the readings, which has a meaning if they count events.
    sum: i64,
}

/// The metrics that are one series each. Those of a pid or a thread would have no bound.
#[derive(Default)]
pub struct Sensors {
    series: Vec<Series>,
    positions: FxHashMap<MetricId, usize>,
}

impl Sensors {
    pub fn describe(&mut self, metric: &Metric<String>) {
        // Watts get added up, so a card's must be there only once.
        let is_repeated_power = metric.unit == "W" && metric.source == sensors::REPEATED_FOR_MIG;
        if metric.scope != Scope::SINGLE || is_repeated_power {
            return;
        }
        // A sensor that is found again may have a new id, and must not be listed twice.
        let mut known = self.series.iter();
        let position = known.position(|series| series.metric.name == metric.name);
        self.positions
            .insert(metric.id, position.unwrap_or(self.series.len()));
        let metric = metric.clone();
        match position {
            Some(position) => self.series[position].metric = metric,
            None => self.series.push(Series {
                metric,
                last: None,
                sum: 0,
            }),
        }
    }

    pub fn add(&mut self, batch: &Batch) {
        for event in &batch.events {
            if event.kind == Kind::Sample
                && let Some(&position) = self.positions.get(&event.metric())
            {
                let series = &mut self.series[position];
                series.last = Some(*event);
                series.sum = series.sum.saturating_add(event.value.max(0));
            }
        }
    }

    pub fn write_totals(&self, page: &mut Page) {
        for Series { metric, last, sum } in &self.series {
            if metric.info().role == Role::OverCurrent && last.is_some() {
                page.add(&OVER_CURRENT, &[("sensor", &metric.name)], sum);
            }
        }
    }

    /// Adds the readings that still hold. A sensor that is overdue or gave no reading is missing.
    pub fn write_readings(&self, page: &mut Page, now: u64) {
        for Series { metric, last, .. } in &self.series {
            if let Some(sample) = last
                && sample.value != Event::NO_READING
                && now <= sample.start + metric.hold_ns() + DELIVERY_NS
            {
                write_reading(page, metric, sample.value);
            }
        }
    }
}

fn write_reading(page: &mut Page, metric: &Metric<String>, value: i64) {
    let info = metric.info();
    let mut labels: Vec<Label<'_>> = Vec::new();
    if let Some(device) = &info.device {
        labels.push(("gpu", device));
    }

    if info.role == Role::OverCurrent {
        return;
    }
    if info.role == Role::GpuThrottleReasons {
        for (reason, bits) in &THROTTLE_REASONS {
            let labels = [&labels[..], &[("reason", reason)]].concat();
            page.add(&THROTTLED, &labels, &u8::from(value as u64 & bits != 0));
        }
        return;
    }

    let unit = BaseUnit::of(&metric.unit);
    let family = family_of(info.role).unwrap_or_else(|| {
        labels.push(("sensor", &metric.name));
        unit.family
    });
    // Dividing by a power of ten gives the nearest number to the decimal, and multiplying by its
    // inverse does not.
    let divisor = 10f64.powi(metric.decimals.into()) * unit.divisor;
    page.add(&family, &labels, &(value as f64 * unit.factor / divisor));
}

/// The family of a role that a node or a GPU has once. Any other metric goes by its unit.
fn family_of(role: Role) -> Option<Family> {
    let (name, help) = match role {
        Role::GpuLoad => ("gpu_load_ratio", "The GPU's load, as its driver tells it."),
        Role::GpuClock => ("gpu_clock_hertz", "The GPU's clock."),
        Role::GpuClockLimit => ("gpu_clock_limit_hertz", "The highest clock allowed now."),
        Role::GpuClockMax => ("gpu_clock_max_hertz", "The GPU's highest clock."),
        Role::GpuPower => ("gpu_power_watts", "The power that the GPU draws."),
        Role::GpuPowerLimit => ("gpu_power_limit_watts", "The GPU's power cap."),
        Role::GpuTemperature => ("gpu_temperature_celsius", "The GPU's temperature."),
        Role::GpuMemoryUsed => ("gpu_memory_used_bytes", "The GPU's memory in use."),
        Role::TotalPower => ("power_watts", "The power of the board, or of all GPUs."),
        Role::InputVoltage => ("input_voltage_volts", "The board's supply voltage."),
        Role::CpuLoad => ("cpu_load_ratio", "The load of all cores together."),
        Role::RamUsed => ("ram_used_bytes", "The RAM that is not available."),
        Role::RamTotal => ("ram_size_bytes", "All RAM."),
        _ => return None,
    };
    Some(Family::gauge(name, help))
}

/// How readings in one of our units become those of Prometheus.
struct BaseUnit {
    /// The family of the sensors with this unit that have none of their own.
    family: Family,
    factor: f64,
    divisor: f64,
}

impl BaseUnit {
    fn of(symbol: &str) -> BaseUnit {
        let (name, factor, divisor) = match symbol {
            "%" => ("sensor_ratio", 1.0, 100.0),
            "MHz" => ("sensor_hertz", 1e6, 1.0),
            "W" => ("sensor_watts", 1.0, 1.0),
            "V" => ("sensor_volts", 1.0, 1.0),
            "C" => ("sensor_celsius", 1.0, 1.0),
            "B" => ("sensor_bytes", 1.0, 1.0),
            _ => ("sensor_reading", 1.0, 1.0),
        };
        BaseUnit {
            family: Family::gauge(name, "A further sensor, by its name in a trace."),
            factor,
            divisor,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn readings(sensors: &Sensors, now: u64) -> Vec<String> {
        let mut page = Page::default();
        sensors.write_totals(&mut page);
        sensors.write_readings(&mut page, now);
        let text = page.into_text();
        let samples = text.lines().filter(|line| !line.starts_with('#'));
        samples.map(str::to_owned).collect()
    }

    #[test]
    fn readings_are_in_base_units_and_missing_once_they_are_old() {
        let mut sensors = Sensors::default();
        let mut batch = Batch::default();
        let samples = [
            ("gpu1.load", "%", 1, 573),
            ("gpu1.clock", "MHz", 0, 1980),
            ("gpu1.temp", "C", 0, Event::NO_READING),
            ("gpu1.throttle", "", 0, 0x41),
            ("power.VDD_IN", "W", 3, 7300),
            ("throttle.overcurrent1", "events", 0, 2),
        ];
        for (id, (name, unit, decimals, value)) in (0..).zip(samples) {
            sensors.describe(&Metric {
                id: MetricId(id),
                name: name.to_owned(),
                unit: unit.to_owned(),
                decimals,
                ..Metric::default()
            });
            batch.events.push(Event::sample(MetricId(id), 0, value));
        }
        sensors.add(&batch);
        sensors.add(&batch);

        let alarms = r#"gptui_overcurrent_alarms_total{sensor="throttle.overcurrent1"} 4"#;
        assert_eq!(
            readings(&sensors, 0),
            [
                alarms,
                r#"gptui_gpu_load_ratio{gpu="1"} 0.573"#,
                r#"gptui_gpu_clock_hertz{gpu="1"} 1980000000"#,
                r#"gptui_gpu_throttled{gpu="1",reason="heat"} 1"#,
                r#"gptui_gpu_throttled{gpu="1",reason="power_cap"} 0"#,
                r#"gptui_gpu_throttled{gpu="1",reason="power_brake"} 0"#,
                r#"gptui_gpu_throttled{gpu="1",reason="hardware"} 0"#,
                r#"gptui_sensor_watts{sensor="power.VDD_IN"} 7.3"#,
            ]
        );
        assert_eq!(readings(&sensors, 5_000_000_000), [alarms]);
    }
}
