//! Samplers that listen, and what saved traces say.

use std::process::Command;

use harness::{Finished, Machine, Running, Screen, wait_until};
use serde_json::Value;

/// Runs a command that must refuse to start, and returns its message.
pub fn refusal(command: &mut Command) -> String {
    let finished = Finished::of(command);
    assert!(
        matches!(finished.status.code(), Some(2 | 125)),
        "{:?}: {}",
        finished.status,
        finished.stderr
    );
    finished.stderr
}

/// The kernels in a file that may be growing, or not be there yet.
pub fn kernels_so_far(machine: &Machine, file: &str) -> u64 {
    let text = Finished::of(&mut machine.gptui(&format!("summary {file} --format json"))).stdout;
    serde_json::from_str::<Value>(&text)
        .ok()
        .and_then(|summary| summary["kernels"].as_u64())
        .unwrap_or(0)
}

/// What must be the same in a recording and in its copy from any link.
#[derive(Debug, PartialEq)]
pub struct Totals {
    /// Each kernel's raw name, count and time.
    kernels: Vec<[Value; 3]>,
    busy_ns: u64,
}

pub fn totals(machine: &Machine, file: &str) -> Totals {
    let mut kernels = Vec::new();
    for row in machine.rows(&format!("kernels {file}")) {
        kernels.push(["raw_name", "count", "total_ns"].map(|field| row[field].clone()));
    }
    kernels.sort_by_key(|row| row[0].to_string());
    assert!(!kernels.is_empty(), "{file} has no kernels");
    let busy_ns = machine.summary_of(file)["devices"][0]["busy_ns"]
        .as_u64()
        .unwrap();
    Totals { kernels, busy_ns }
}

/// Waits until a file has more than `count` kernels.
pub fn wait_for_more_kernels(machine: &Machine, file: &str, count: u64) {
    wait_until(file, || kernels_so_far(machine, file) > count);
}

/// The size of a file that may not be there yet.
pub fn bytes_so_far(machine: &Machine, file: &str) -> u64 {
    machine
        .path(file)
        .metadata()
        .map_or(0, |metadata| metadata.len())
}

pub fn has_hole(summary: &Value, cause: &str) -> bool {
    summary["unknown"]
        .as_array()
        .unwrap()
        .iter()
        .any(|hole| hole["cause"].as_str().unwrap().contains(cause))
}

/// Runs the command on a terminal, in its folder and with its variables.
pub fn on_screen(command: &Command) -> Screen {
    Screen::of(command, (140, 30))
}

/// A sampler with `--listen`.
pub struct Listening {
    pub sampler: Running,
    pub address: String,
}

/// Starts a sampler that listens on a free port.
pub fn listening(machine: &Machine, arguments: &str) -> Listening {
    let mut sampler = machine.start_sampler(&format!("--listen 0 {arguments}"));
    let address = sampler.listening_address();
    Listening { sampler, address }
}
