//! What the summary says of the sensors.

use serde::Serialize;
use wire::DeviceId;
use wire::metrics::Role;

use crate::analysis::Analysis;
use crate::{describe, sensors, units};

/// The metrics that are summed up for each GPU.
const OF_A_GPU: [Role; 4] = [
    Role::GpuLoad,
    Role::GpuClock,
    Role::GpuTemperature,
    Role::GpuPower,
];

/// The same metrics in the order of the node's line.
const OF_A_GPU_IN_BRIEF: [Role; 4] = [
    Role::GpuLoad,
    Role::GpuPower,
    Role::GpuClock,
    Role::GpuTemperature,
];

const OF_THE_NODE: [Role; 4] = [
    Role::TotalPower,
    Role::InputVoltage,
    Role::CpuLoad,
    Role::RamUsed,
];

/// The node's line has the sensors of this many GPUs.
const MAX_GPUS_IN_BRIEF: usize = 2;

/// What one sensor read in the window. Its fields are those of the JSON summary.
#[derive(Serialize)]
pub struct SensorLevel<'a> {
    name: &'a str,
    unit: &'a str,
    mean: f64,
    min: f64,
    max: f64,
}

impl SensorLevel<'_> {
    fn describe_mean(&self) -> String {
        format!("{} {}", self.name, units::reading(self.mean, self.unit))
    }

    fn describe_mean_and_range(&self) -> String {
        let lowest = units::reading(self.min, self.unit);
        let highest = units::reading(self.max, self.unit);
        if lowest == highest {
            self.describe_mean()
        } else {
            format!("{} ({lowest} to {highest})", self.describe_mean())
        }
    }
}

/// Lists the metrics with these roles that have readings in the window.
fn levels<'a>(
    analysis: &'a Analysis,
    roles: &[Role],
    device: Option<DeviceId>,
) -> Vec<SensorLevel<'a>> {
    let facts = analysis.view.facts();
    let mut levels = Vec::new();
    for &role in roles {
        if let Some(metric) = facts.metric(role, device)
            && let Some(readings) = sensors::readings(facts, &analysis.totals, role, device)
        {
            let trace::Level { mean, min, max, .. } = readings.level;
            levels.push(SensorLevel {
                name: &metric.name,
                unit: &metric.unit,
                mean,
                min,
                max,
            });
        }
    }
    levels
}

/// Lists the sensors of every GPU, and then the node's.
pub fn all(analysis: &Analysis) -> Vec<SensorLevel<'_>> {
    let gpus = analysis.view.facts().gpus_with_sensors().into_iter();
    let of_gpus = gpus.flat_map(|id| levels(analysis, &OF_A_GPU, Some(id)));
    of_gpus
        .chain(levels(analysis, &OF_THE_NODE, None))
        .collect()
}

/// Gives the means of the first GPUs that have work, and the node's. The text is empty if there are
/// none.
pub fn describe_node(analysis: &Analysis) -> String {
    let gpus = analysis.totals.devices.keys().take(MAX_GPUS_IN_BRIEF);
    let of_gpus = gpus.flat_map(|&id| levels(analysis, &OF_A_GPU_IN_BRIEF, Some(id)));
    let facts = analysis.view.facts();
    let mut roles = OF_THE_NODE.to_vec();
    roles.retain(|&role| {
        let metric = facts.metric(role, None);
        metric.is_some_and(|metric| !sensors::repeats_another(facts, metric))
    });
    join_means(
        of_gpus
            .chain(levels(analysis, &roles, None))
            .map(|level| level.describe_mean())
            .collect(),
    )
}

/// Gives one GPU's means, with the range of what changed. The text is empty if there are none.
pub fn describe_gpu(analysis: &Analysis, id: DeviceId) -> String {
    join_means(
        levels(analysis, &OF_A_GPU, Some(id))
            .iter()
            .map(SensorLevel::describe_mean_and_range)
            .collect(),
    )
}

fn join_means(means: Vec<String>) -> String {
    if means.is_empty() {
        String::new()
    } else {
        format!("mean {}", means.join(", "))
    }
}

/// Says what the lack of a finding means for a window without GPU work. Returns `None` if it says
/// nothing about a GPU.
pub fn verdict(analysis: &Analysis) -> Option<&'static str> {
    let facts = analysis.view.facts();
    let mut gpus = facts.gpus_with_sensors().into_iter();
    let has_clock = gpus
        .any(|id| sensors::readings(facts, &analysis.totals, Role::GpuClock, Some(id)).is_some());
    let is_log = describe::is_tegrastats_log(facts);
    if is_log && has_clock {
        Some(
            "No findings: the GPU's clock does not fall under load. tegrastats shows neither \
             over-current nor a clock that is limited from the start; `sampler` records both.",
        )
    } else if is_log {
        Some(
            "No findings, but the log lacks the GPU's clock, so it cannot show throttling. \
             Run `sudo tegrastats`, or `sampler`.",
        )
    } else if has_clock {
        Some("No findings: the sensors show no throttling.")
    } else {
        None
    }
}
