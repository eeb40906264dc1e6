//! Programs that never exit: standby, the control socket, capture ranges, the ring and rotation, on
//! the stand-ins.
#![cfg(target_os = "linux")]

mod capture;
mod containers;
mod control;
mod files;
mod leaving;
mod ring;
mod shapes;
mod standby;
mod suspension;
mod turns;

use harness::{Machine, Running, wait_until};
use recordings::Decoded;
use wire::Kind;

/// Starts the stand-in program with these steps on standby.
fn on_standby(machine: &Machine, steps: &str) -> Running {
    machine.start_sampler(&format!("standby stand-in-program {steps}"))
}

/// What `sampler status` prints.
fn status(machine: &Machine) -> String {
    machine.run_sampler("status").stdout
}

fn wait_for_status(machine: &Machine, text: &str) {
    wait_until(text, || status(machine).contains(text));
}

fn has_kernels(trace: &Decoded) -> bool {
    trace.count(Kind::Kernel) > 0
}

/// The sorted names of the files in `folder` that have `part` in them.
fn files(machine: &Machine, folder: &str, part: &str) -> Vec<String> {
    let entries = machine
        .path(folder)
        .read_dir()
        .into_iter()
        .flatten()
        .flatten();
    let mut names: Vec<_> = entries
        .map(|entry| entry.file_name().into_string().unwrap())
        .collect();
    names.retain(|name| name.contains(part));
    names.sort();
    names
}

/// The number of kernels in a sampler's closing words.
fn recorded_kernels(said: &str) -> u64 {
    let rest = said.split_once("recorded ").unwrap().1;
    let digits = rest.split_once(" kernels").unwrap().0;
    digits.replace(',', "").parse().unwrap()
}
