//! What the summary says of the sensors.

use serde_json::{Value as Json, json};
use trace::Level;
use wire::record::Metric;

use crate::analysis::{self, Analysis};
use crate::units;

/// The metrics that are summed up: those of each GPU, without `gpuN.`, and those of the node.
const OF_GPU: [&str; 4] = ["load", "clock", "temp", "power"];
const OF_NODE: [&str; 4] = ["power.total", "voltage.input", "cpu.load", "ram.used"];

/// The metrics with these names that have readings in the window.
fn levels(analysis: &Analysis, names: impl Iterator<Item = String>) -> Vec<(&Metric<String>, Level)> {
    let facts = analysis.view.facts();
    let level =
        |name: String| Some((facts.metric_named(&name)?, analysis::metric(facts, &analysis.totals, &name)?.level));
    names.filter_map(level).collect()
}

fn names_of_gpu(id: wire::DeviceId) -> impl Iterator<Item = String> {
    OF_GPU.into_iter().map(move |name| format!("gpu{id}.{name}"))
}

fn mean(metric: &Metric<String>, level: &Level) -> String {
    format!("{} {}", metric.name, units::reading(level.mean, &metric.unit))
}

fn means(parts: Vec<String>) -> String {
    if parts.is_empty() { String::new() } else { format!("mean {}", parts.join(", ")) }
}

/// The node's means, with those of the first two GPUs that have work.
pub fn node(analysis: &Analysis) -> String {
    let of_gpus = analysis
        .totals
        .devices
        .keys()
        .take(2)
        .flat_map(|id| ["load", "power", "clock", "temp"].map(|name| format!("gpu{id}.{name}")));
    let levels = levels(analysis, of_gpus.chain(OF_NODE.map(String::from)));
    means(levels.iter().map(|(metric, level)| mean(metric, level)).collect())
}

/// For a window without GPU work, each GPU's means, and the range of what changed.
pub fn gpus(analysis: &Analysis) -> Vec<(wire::DeviceId, String)> {
    let mut gpus = Vec::new();
    if !analysis.totals.devices.is_empty() {
        return gpus;
    }
    for id in analysis.view.facts().gpus_with_sensors() {
        let mut parts = Vec::new();
        for (metric, level) in levels(analysis, names_of_gpu(id)) {
            let lowest = units::reading(level.min, &metric.unit);
            let highest = units::reading(level.max, &metric.unit);
            let range = if lowest == highest { String::new() } else { format!(" ({lowest} to {highest})") };
            parts.push(mean(metric, &level) + &range);
        }
        if !parts.is_empty() {
            gpus.push((id, means(parts)));
        }
    }
    gpus
}

/// What the lack of a finding means for a window without GPU work. `None` if it says nothing about a GPU.
pub fn verdict(analysis: &Analysis) -> Option<&'static str> {
    let facts = analysis.view.facts();
    let clocks = facts.gpus_with_sensors().into_iter().map(|id| format!("gpu{id}.clock"));
    let has_clock = !levels(analysis, clocks).is_empty();
    match (facts.header.producer == "tegrastats", has_clock) {
        (true, true) => Some(
            "No findings: the GPU's clock does not fall under load. tegrastats shows neither over-current nor a clock \
             that is limited from the start; `sampler` records both.",
        ),
        (true, false) => Some(
            "No findings, but the log lacks the GPU's clock, so it cannot show throttling. Run `sudo tegrastats`, or \
             `sampler`.",
        ),
        (false, true) => Some("No findings: the sensors show no throttling."),
        (false, false) => None,
    }
}

pub fn json(analysis: &Analysis) -> Json {
    let of_gpus = analysis.view.facts().gpus_with_sensors().into_iter().flat_map(names_of_gpu);
    let levels = levels(analysis, of_gpus.chain(OF_NODE.map(String::from)));
    Json::from_iter(levels.into_iter().map(|(metric, level)| {
        json!({"name": metric.name, "unit": metric.unit, "mean": level.mean, "min": level.min, "max": level.max})
    }))
}
