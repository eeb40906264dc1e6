//! The real `sampler` and its probe, recording the stand-in program.

mod clock;
mod command;
mod contents;
mod descendants;
mod endings;
mod faults;
mod libraries;
mod moments;
mod nvtx_payloads;
mod nvtx_releases;
mod options;
mod output;
mod releases;
mod signals;
mod terminal;
mod unreported;

use std::process::{Child, Command, Stdio};

use harness::{Finished, Machine};
use recordings::{Decoded, records_of};
use rustix::process::{Pid, Signal};
use wire::Kind;
use wire::codes::HoleCause;

fn trace(machine: &Machine) -> Decoded {
    Decoded::read(machine.path("trace.bin"))
}

fn summary(machine: &Machine) -> serde_json::Value {
    let finished = Finished::of(machine.command("gptui").args(["summary", "trace.bin", "--format", "json"]));
    serde_json::from_str(&finished.stdout).unwrap_or_else(|_| panic!("{}", finished.stderr))
}

fn start(command: &mut Command) -> Child {
    command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

/// Also waits for descendants that still hold the pipes.
fn finish(child: Child) -> Finished {
    child.wait_with_output().unwrap().into()
}

fn send(pid: u32, signal: Signal) {
    rustix::process::kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
}

fn wait_for_kernels(machine: &Machine, count: usize) {
    harness::wait_for("kernels in the trace", || (trace(machine).of_kind(Kind::Kernel).len() >= count).then_some(()));
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in:\n{text}");
}

/// Every event is in the trace or counted in a hole, one of which has `cause`.
fn assert_accounted_for(recorded: &Decoded, events: u64, cause: HoleCause) {
    let holes: Vec<_> =
        records_of!(recorded, Hole).into_iter().filter(|hole| hole.process == wire::ProcessId(1)).collect();
    assert!(holes.iter().any(|hole| hole.cause == cause), "{holes:?}");
    let kept = recorded
        .events
        .iter()
        .filter(|found| found.process == wire::ProcessId(1) && found.event.kind != Kind::Sample)
        .count();
    let counted = kept as u64 + holes.iter().map(|hole| hole.events).sum::<u64>();
    // Samples of the thread's wait for a CPU are lost with the rest.
    assert!((events..events + 300).contains(&counted), "{counted} of {events}");
    assert_eq!((records_of!(recorded, End).len(), recorded.skipped), (1, 0));
}
