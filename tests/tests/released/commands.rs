//! The sampler's commands, as the probe of release 0.1.0 reads them.
//!
//! The numbers and the types here are copies of that release's, and must never change. Its probe
//! ignores any bytes that follow the fields which it knows.

use harness::{Machine, Release};
use rustix::process::Signal;
use serde::Deserialize;

use crate::replay::Connection;

pub const START: u32 = 97;
const STOP: u32 = 98;

#[derive(Debug, PartialEq, Deserialize)]
struct Start {
    cupti: String,
    compute_capabilities: Vec<[u32; 2]>,
    no_cupti: bool,
    whole_graphs: bool,
    sampler: String,
    counters: Policy,
}

#[derive(Debug, PartialEq, Deserialize)]
struct Policy {
    requests: Vec<CounterRequest>,
    kernels: String,
    budget_permille: u32,
}

#[derive(Debug, PartialEq, Deserialize)]
struct CounterRequest {
    name: String,
    unless: Option<usize>,
    only_if_free: bool,
}

/// Starts and ends a sampler with these options, and returns how it told the probe to start.
fn start_command(machine: &Machine, options: &str) -> Start {
    let sampler = machine.start_sampler(options);
    let mut connection = Connection::accept(
        machine,
        &Release {
            version: "0.1.0".into(),
        },
    );
    let start = postcard::from_bytes(&connection.receive(START)).unwrap();

    sampler.signal(Signal::TERM);
    connection.receive(STOP);
    drop(connection);
    sampler.succeed();
    start
}

#[test]
fn a_released_probe_understands_every_setting_and_the_stop() {
    let machine = Machine::default();
    machine.install("libnvml_stand_in.so", "lib/libnvperf_host.so");
    let cupti = machine.path("lib/libcupti.so.13").display().to_string();

    let start = start_command(
        &machine,
        &format!("--cupti {cupti} --graphs whole --name night"),
    );
    assert_eq!(start.cupti, cupti);
    assert_eq!(start.compute_capabilities, [[9, 0]]);
    assert!(start.whole_graphs && !start.no_cupti);
    assert_eq!(start.sampler, "night");

    let start = start_command(&machine, "--no-cupti");
    assert!(start.no_cupti && !start.whole_graphs);

    let options = "--counters dram__bytes_read.sum --counter-kernels gemm --counter-budget 7";
    let request = CounterRequest {
        name: "dram__bytes_read.sum".into(),
        unless: None,
        only_if_free: false,
    };
    let policy = Policy {
        requests: vec![request],
        kernels: "gemm".into(),
        budget_permille: 70,
    };
    assert_eq!(start_command(&machine, options).counters, policy);
}
