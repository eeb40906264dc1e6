//! `sampler --pid`: attaching to real processes that were never prepared, with the stand-in driver.
#![cfg(target_os = "linux")]

mod containers;
mod mishaps;
mod recording;
mod refusals;
mod threads;

use std::process::Command;

use harness::{Jetson, Machine, Running, artifact, can, is_root, send_signal, wait_until};
use recordings::{Decoded, records_of};
use rustix::process::Signal;
use wire::Kind;

/// What a program does once it has been released from its `hold` step.
const AFTERWARDS: &str = "launch-until=end say=unharmed";

/// Whether a process may attach to its siblings here. If not, the test should return.
fn may_attach() -> bool {
    let scope = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope")
        .unwrap_or_else(|_| "0".into());
    can(
        "attach with ptrace",
        scope.trim() == "0" || (is_root() && scope.trim() != "3"),
    )
}

/// A machine whose programs every user can run. `None` if the test should return.
fn shared_machine() -> Option<Jetson> {
    let has_namespaces = Command::new("unshare")
        .args(["--user", "--mount", "--net", "true"])
        .status()
        .unwrap()
        .success();
    if !may_attach() || !can("act as root in new namespaces", is_root() && has_namespaces) {
        return None;
    }
    Some(Jetson::new("arm-server", Machine::default()))
}

/// The start of a command line that runs the rest as this user.
fn as_uid(uid: u32) -> String {
    format!("setpriv --reuid {uid} --regid {uid} --clear-groups env -u HOME")
}

/// Starts the stand-in program, without any probe, and waits for its step `touch=up`.
fn start_program(machine: &Machine, steps: &str) -> Running {
    let program = Running::start(
        machine
            .command("stand-in-program")
            .args(steps.split_whitespace()),
    );
    machine.wait_for_touch("up");
    program
}

/// Starts a program that has started CUDA, and waits or works in this way until it is released.
fn start_holding(machine: &Machine, way: &str) -> Running {
    // A thread in `epoll_wait` is never borrowed, but the real driver always has another.
    let threads = if way == "epoll" { "driver-thread" } else { "" };
    let program = start_program(
        machine,
        &format!("launch=1 {threads} touch=up hold={way} {AFTERWARDS}"),
    );
    machine.wait_for_touch("holding");
    if !["compute", "allocate"].contains(&way) {
        wait_until("the program to block", || {
            current_call(program.pid()).is_some()
        });
    }
    program
}

/// The number of the system call in which a process's main thread is blocked.
fn current_call(pid: u32) -> Option<i64> {
    let line = std::fs::read_to_string(format!("/proc/{pid}/syscall")).ok()?;
    let is_asleep = std::fs::read_to_string(format!("/proc/{pid}/status"))
        .ok()?
        .contains("S (sleeping)");
    line.split(' ').next()?.parse().ok().filter(|_| is_asleep)
}

/// Ends the program's `hold` step, which must have lasted until now.
#[track_caller]
fn release(machine: &Machine, program: &mut Running) {
    assert!(
        !program.has_ended() && !machine.path("released").exists(),
        "{}",
        program.said()
    );
    // A signal that comes just before a call does not end it.
    wait_until("the release", || {
        send_signal(program.pid(), Signal::USR1);
        program.has_ended() || machine.path("released").exists()
    });
}

/// Lets the program end, and expects that it has noticed nothing.
#[track_caller]
fn expect_unharmed(machine: &Machine, program: Running) {
    machine.touch("end");
    let finished = program.finish();
    assert_eq!(
        finished.stdout, "unharmed\n",
        "{}: {}",
        finished.status, finished.stderr
    );
    assert!(
        finished.status.success(),
        "{}: {}",
        finished.status,
        finished.stderr
    );
}

/// Waits until `file` is ready, and fails at once if its sampler ends before that.
#[track_caller]
fn wait_for_trace(
    machine: &Machine,
    sampler: &mut Running,
    file: &str,
    is_ready: impl Fn(&Decoded) -> bool,
) {
    wait_until(file, || {
        sampler.has_ended() || is_ready(&machine.trace_in(file))
    });
    assert!(is_ready(&machine.trace_in(file)), "{}", sampler.said());
}

/// Runs a sampler that writes `file` until that has kernels, and returns what it said.
#[track_caller]
fn record_kernels(machine: &Machine, command: &mut Command, file: &str) -> String {
    let mut sampler = Running::start(command);
    wait_for_trace(machine, &mut sampler, file, has_kernels);
    sampler.terminate()
}

/// `sampler` with these arguments, and a mishap at this step, as `tests/stand-ins/mishap` counts.
fn sampler_with_mishap(machine: &Machine, arguments: &str, step: i32) -> Command {
    let mut sampler = machine.sampler(arguments);
    sampler
        .env("LD_PRELOAD", artifact("libmishap_stand_in.so"))
        .env("MISHAP_STEP", step.to_string());
    sampler
}

fn has_kernels(trace: &Decoded) -> bool {
    trace.count(Kind::Kernel) > 0
}

fn is_traced(trace: &Decoded) -> bool {
    records_of!(trace, Process)
        .iter()
        .any(|process| !process.cupti.is_empty())
}

/// The names of a process's threads.
fn thread_names(pid: u32) -> Vec<String> {
    let threads = std::fs::read_dir(format!("/proc/{pid}/task"))
        .unwrap()
        .flatten();
    let names = threads.flat_map(|thread| std::fs::read_to_string(thread.path().join("comm")));
    names.map(|name| name.trim_end().to_owned()).collect()
}

fn count_probes(pid: u32) -> usize {
    thread_names(pid)
        .iter()
        .filter(|name| *name == "gptui-link")
        .count()
}
