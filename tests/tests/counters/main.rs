//! Hardware counters, from the stand-in CUPTI or real recordings through to `gptui`.

mod estimates;
mod exact;
mod refusals;
mod stalls;

use std::collections::HashMap;

use harness::Machine;
use serde_json::Value;

/// A machine whose CUPTI can measure counters. Any library will do for the one that it needs beside
/// it.
fn machine() -> Machine {
    let machine = Machine::default();
    machine.install("libnvml_stand_in.so", "lib/libnvperf_host.so");
    machine
}

#[track_caller]
fn named<'a>(list: impl IntoIterator<Item = &'a Value>, name: &str) -> &'a Value {
    list.into_iter()
        .find(|item| item["name"] == name)
        .unwrap_or_else(|| panic!("no {name}"))
}

#[track_caller]
fn counter<'a>(row: &'a Value, name: &str) -> &'a Value {
    named(row["counters"].as_array().unwrap(), name)
}

/// Each kernel's mean over one step of `train`, by its raw name.
fn nsight_compute(metric: &str) -> HashMap<String, f64> {
    let table = recordings::table("train.ncu");
    let column = table[0].iter().position(|title| title == metric).unwrap();
    let mut launches = HashMap::<String, Vec<f64>>::new();
    for row in &table[1..] {
        launches
            .entry(row[1].clone())
            .or_default()
            .push(row[column].parse().unwrap());
    }
    launches
        .into_iter()
        .map(|(name, values)| (name, values.iter().sum::<f64>() / values.len() as f64))
        .collect()
}

/// A kernel's total time, from its row.
fn total_ns(row: &Value) -> f64 {
    row["total_ns"].as_f64().unwrap()
}
