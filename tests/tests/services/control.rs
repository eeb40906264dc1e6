//! `--detach`, `status`, `stop` and `mark`, and signals from a scheduler.

use std::os::unix::fs::PermissionsExt;

use harness::{Finished, Machine, Running, assert_has, assert_has_all};
use recordings::records_of;
use rustix::process::Signal;

use crate::{has_kernels, status, wait_for_status};

/// Stops a detached sampler, whatever becomes of the test.
struct Detached<'a> {
    machine: &'a Machine,
    name: &'a str,
}

impl Drop for Detached<'_> {
    fn drop(&mut self) {
        self.machine
            .run_sampler(&format!("stop --name {}", self.name));
    }
}

#[test]
fn a_detached_sampler_is_seen_marked_and_stopped() {
    let machine = Machine::default();
    let _guard = Detached {
        machine: &machine,
        name: "job",
    };
    let said = machine
        .start_sampler("--detach --name job -- stand-in-program say=hello launch-until=end")
        .succeed();
    assert_has_all(&said, &["in the background", "trace.bin.log"]);
    wait_for_status(&machine, "process: stand-in-progra");
    machine.wait_for_trace("trace.bin", has_kernels);
    assert_has_all(
        &status(&machine),
        &["job\n", "command: stand-in-program", "trace.bin"],
    );
    assert_eq!(
        machine
            .path("run/job.ctl.sock")
            .metadata()
            .unwrap()
            .permissions()
            .mode()
            & 0o777,
        0o600
    );
    Finished::successfully(machine.sampler("mark").arg("new model"));
    assert_has_all(
        &machine.start_sampler("stop").succeed(),
        &["kernels", "nothing lost"],
    );
    machine.touch("end");
    assert_eq!(machine.summary()["complete"], true);
    assert_has(
        &machine.gptui_output("events trace.bin --format csv"),
        "new model",
    );
    assert_has(&machine.read_text("trace.bin.log"), "hello\n");
    assert_eq!(machine.run_sampler("status").status.code(), Some(3));
}

#[test]
fn a_detached_sampler_that_cannot_start_says_so_in_the_foreground() {
    let failed = Machine::default()
        .start_sampler("--detach --out no/such/folder")
        .finish();
    assert_eq!(failed.status.code(), Some(125));
    assert_has(&failed.stderr, "cannot write no/such/folder");
}

#[test]
fn names_tell_samplers_apart_and_that_of_a_killed_one_is_free_again() {
    let machine = Machine::default();
    let left = machine.start_sampler("--name left --out l.bin");
    let right = machine.start_sampler("--name right --out r.bin");
    wait_for_status(&machine, "l.bin");
    wait_for_status(&machine, "r.bin");
    assert_has(
        &machine.run_sampler("stop").stderr,
        "several samplers are running (left, right)",
    );
    assert_has(
        &machine.run_sampler("--name left").stderr,
        "a sampler named left is running",
    );
    assert_has(
        &machine.run_sampler("--name ../x").stderr,
        "letters, digits",
    );
    machine.start_sampler("stop --name right").succeed();
    right.succeed();
    left.kill();
    assert_has(&machine.run_sampler("stop").stderr, "no sampler is running");
    machine
        .start_sampler("--name left --duration 1ms")
        .succeed();
}

#[test]
fn sigterm_closes_the_trace_even_if_the_command_takes_its_time() {
    let machine = Machine::default();
    let recorder = Running::start(
        machine
            .sampler("-- sh -c")
            .arg("trap '' TERM; stand-in-program launch-until=end"),
    );
    machine.wait_for_trace("trace.bin", has_kernels);
    recorder.signal(Signal::TERM);
    machine.wait_for_trace("trace.bin", |trace| !records_of!(trace, End).is_empty());
    machine.touch("end");
    assert_has(&recorder.succeed(), "waiting for the command to end");
}
