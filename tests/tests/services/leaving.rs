//! CUPTI is taken out of a program that runs on. The stand-in aborts if that is done unsafely.
#![cfg(target_arch = "x86_64")]

use harness::{Machine, Running, assert_has, assert_has_all, wait_until};
use wire::Kind;

use crate::has_kernels;

/// Starts a service on standby whose CUPTI counts its finalizations, and waits until CUDA runs.
fn service(machine: &Machine, steps: &str) -> Running {
    service_with(machine, steps, &[])
}

fn service_with(machine: &Machine, steps: &str, variables: &[&str]) -> Running {
    let mut command = machine.sampler(&format!(
        "standby stand-in-program launch=1 touch=up {steps} say=unharmed"
    ));
    command.env("STAND_IN_FINALIZED", machine.path("finalized"));
    command.envs(variables.iter().map(|name| (name, "1")));
    let service = Running::start(&mut command);
    machine.wait_for_touch("up");
    service
}

fn start_recording(machine: &Machine, file: &str) -> Running {
    let recorder = machine.start_sampler(&format!("--out {file}"));
    machine.wait_for_trace(file, has_kernels);
    recorder
}

pub fn finalizations(machine: &Machine) -> usize {
    std::fs::read_to_string(machine.path("finalized")).map_or(0, |log| log.lines().count())
}

pub fn wait_for_finalizations(machine: &Machine, count: usize) {
    wait_until("CUPTI to be finalized", || finalizations(machine) == count);
}

fn end_unharmed(machine: &Machine, service: Running) {
    machine.touch("end");
    assert_eq!(service.finish().stdout, "unharmed\n");
}

/// Records until a sampler says that an attempt to leave has failed for this reason.
fn wait_for_obstacle(machine: &Machine, reason: &str) {
    let words = format!("CUPTI has stayed on since the last recording, because {reason}");
    wait_until(&words, || {
        // A recording that comes before the attempt has failed only starts it anew.
        std::thread::sleep(std::time::Duration::from_millis(500));
        machine
            .start_sampler("--force --duration 300ms")
            .succeed()
            .contains(&words)
    });
    assert_eq!(finalizations(machine), 0);
}

#[test]
fn cupti_starts_and_leaves_in_each_recording_while_threads_come_and_go() {
    for release in ["12", "13"] {
        let machine = Machine::with_cupti(release);
        let service = service_with(&machine, "crowd launch-until=end", &["STAND_IN_SLOW_START"]);
        for round in 1..=5 {
            let file = format!("{round}.bin");
            let said = start_recording(&machine, &file).terminate();
            assert!(!said.contains("CUPTI"), "{said}");
            assert!(machine.trace_in(&file).count(Kind::Call) > 0);
            wait_for_finalizations(&machine, round);
        }
        end_unharmed(&machine, service);
    }
}

#[test]
fn cupti_leaves_an_idle_service_whose_sampler_was_killed() {
    let machine = Machine::default();
    let service = service(&machine, "launch-until=rest touch=idle wait=end launch=1");
    let recorder = start_recording(&machine, "trace.bin");
    machine.touch("rest");
    machine.wait_for_touch("idle");
    recorder.kill();
    wait_for_finalizations(&machine, 1);
    end_unharmed(&machine, service);
}

#[test]
fn cupti_leaves_a_command_that_outlives_its_recording() {
    let machine = Machine::default();
    let mut command = machine.sampler("-- stand-in-program launch-until=end say=unharmed");
    let starter = Running::start(command.env("STAND_IN_FINALIZED", machine.path("finalized")));
    machine.wait_for_trace("trace.bin", has_kernels);
    machine.start_sampler("stop").succeed();
    wait_for_finalizations(&machine, 1);
    end_unharmed(&machine, starter);
}

#[test]
fn an_open_capture_puts_leaving_off_until_it_ends() {
    let machine = Machine::default();
    let steps = "launch-until=go call=cuStreamBeginCapture_v2 touch=open wait=close \
        call=cuStreamEndCapture wait=end";
    let service = service(&machine, steps);
    let recorder = start_recording(&machine, "first.bin");
    machine.touch("go");
    machine.wait_for_touch("open");
    recorder.terminate();
    wait_for_obstacle(&machine, "a graph was being captured");

    machine.touch("close");
    wait_for_finalizations(&machine, 1);
    end_unharmed(&machine, service);
}

#[test]
fn leaving_waits_for_a_long_kernel() {
    let machine = Machine::default();
    let service = service(
        &machine,
        "launch-until=go long=2000 touch=launched launch-until=end",
    );
    let recorder = start_recording(&machine, "trace.bin");
    machine.touch("go");
    machine.wait_for_touch("launched");
    recorder.terminate();
    wait_for_finalizations(&machine, 1);
    end_unharmed(&machine, service);
}

#[test]
fn a_kernel_that_never_ends_keeps_cupti_on_and_holds_nothing_up() {
    let machine = Machine::default();
    let service = service(
        &machine,
        "launch-until=go hang touch=stuck launch-until=end",
    );
    let recorder = start_recording(&machine, "first.bin");
    machine.touch("go");
    machine.wait_for_touch("stuck");
    recorder.terminate();
    start_recording(&machine, "second.bin").terminate();
    end_unharmed(&machine, service);
    assert_eq!(finalizations(&machine), 0);
}

#[test]
fn a_thread_that_works_or_sleeps_inside_a_call_puts_leaving_off() {
    for variables in [&[][..], &["STAND_IN_CALLS_SLEEP"]] {
        let machine = Machine::default();
        let steps = "launch-until=go touch=calling busy-call=3000 launch-until=end";
        let service = service_with(&machine, steps, variables);
        let recorder = start_recording(&machine, "trace.bin");
        machine.touch("go");
        machine.wait_for_touch("calling");
        recorder.terminate();
        wait_for_finalizations(&machine, 1);
        end_unharmed(&machine, service);
    }
}

#[test]
fn cupti_is_left_to_a_profiler_that_has_taken_it_over() {
    let machine = Machine::default();
    let steps = "launch-until=go call=cuStreamBeginCapture_v2 touch=open wait=take take-over \
        call=cuStreamEndCapture";
    let service = service(&machine, &format!("{steps} sleep=2000"));
    let recorder = start_recording(&machine, "trace.bin");
    machine.touch("go");
    machine.wait_for_touch("open");
    recorder.terminate();
    machine.touch("take");
    end_unharmed(&machine, service);
    assert_eq!(finalizations(&machine), 0);
}

#[test]
fn a_release_that_has_not_been_tried_stays_and_the_closing_lines_give_the_cost() {
    let machine = Machine::with_cupti("12.2");
    let service = service(&machine, "launch-until=end");
    let said = start_recording(&machine, "trace.bin").terminate();
    assert_has_all(
        &said,
        &[
            "CUPTI stays on after a recording",
            "release 12.2",
            "15 to 30% slower",
        ],
    );
    end_unharmed(&machine, service);
    assert_eq!(finalizations(&machine), 0);
}

#[test]
fn cupti_stays_after_whole_graphs_and_says_so() {
    let machine = Machine::default();
    let starter = machine.start_sampler("--graphs whole -- stand-in-program launch-until=end");
    machine.wait_for_trace("trace.bin", has_kernels);
    machine.start_sampler("stop").succeed();
    machine.touch("end");
    assert_has_all(
        &starter.succeed(),
        &["CUPTI stays on", "after --graphs whole"],
    );
}

#[test]
fn cupti_stays_and_says_so_if_the_driver_cannot_be_guarded_or_finalizing_fails() {
    for (variable, reason) in [
        (
            "STAND_IN_DRIVER_NO_LOOK_UP",
            "threads cannot be kept out of this driver",
        ),
        ("STAND_IN_FINALIZE_FAILS", "it refused to be finalized"),
    ] {
        let machine = Machine::default();
        let service = service_with(&machine, "launch-until=rest wait=end", &[variable]);
        let recorder = start_recording(&machine, "first.bin");
        machine.touch("rest");
        recorder.terminate();
        let said = harness::wait_for("the notice", || {
            std::thread::sleep(std::time::Duration::from_millis(200));
            Some(machine.start_sampler("--force --duration 300ms").succeed())
                .filter(|said| said.contains("CUPTI stays on"))
        });
        assert_has(&said, reason);
        end_unharmed(&machine, service);
        assert_eq!(finalizations(&machine), 0);
    }
}

#[test]
fn cupti_leaves_a_program_that_calls_the_driver_itself_without_a_pause() {
    let machine = Machine::default();
    let service = service_with(&machine, "spin-until=end", &["STAND_IN_DRIVER_DEEP"]);
    start_recording(&machine, "trace.bin").terminate();
    wait_for_finalizations(&machine, 1);
    end_unharmed(&machine, service);
}

#[test]
fn a_late_start_gives_way_to_a_kernel_that_never_ends() {
    let machine = Machine::default();
    let service = service(&machine, "hang touch=stuck launch-until=end");
    machine.wait_for_touch("stuck");
    let recorder = machine.start_sampler("--out trace.bin");
    machine.wait_for_trace("trace.bin", |trace| trace.notes().contains("does not end"));
    assert_has(&recorder.terminate(), "sampler -- COMMAND");
    let gpu = &machine.summary()["devices"][0];
    assert!(gpu["host_ns"].as_u64().unwrap_or(0) == 0, "{gpu}");
    end_unharmed(&machine, service);
}

#[test]
fn a_late_start_tries_again_after_a_long_kernel() {
    let machine = Machine::default();
    let service = service(&machine, "long=3000 touch=busy launch-until=end");
    machine.wait_for_touch("busy");
    start_recording(&machine, "trace.bin").terminate();
    end_unharmed(&machine, service);
}
