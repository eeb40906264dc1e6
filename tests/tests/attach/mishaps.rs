//! The sampler is killed, or the program gets a signal, at each step of attaching in turn.

use std::os::unix::process::ExitStatusExt;

use harness::{Finished, Machine, Running, wait_until};

use crate::{
    count_probes, expect_unharmed, is_traced, may_attach, release, sampler_with_mishap,
    start_holding, thread_names, wait_for_trace,
};

/// The steps before the first write to the process, when its thread is blocked in a call.
const EARLY_STEPS: [i32; 5] = [-1, -2, -3, -4, -5];

/// Attaching has at least this many steps from the first write on.
const MIN_STEPS: i32 = 30;

/// Runs a sampler that is killed before this step, and says whether there was such a step.
fn kill_before(machine: &Machine, program: &Running, step: i32) -> bool {
    let finished = Finished::of(&mut sampler_with_mishap(
        machine,
        &format!("--pid {} --duration 1ms", program.pid()),
        step,
    ));
    let was_killed = finished.status.signal() == Some(libc::SIGKILL);
    assert!(
        was_killed || finished.status.success(),
        "step {step}: {}",
        finished.stderr
    );
    was_killed
}

/// Kills a sampler before each step, each time with a fresh program, and then runs `afterwards`.
fn kill_at_each_step(way: &str, afterwards: impl Fn(&Machine, &Running)) {
    if !may_attach() {
        return;
    }
    for step in EARLY_STEPS.into_iter().chain(1..) {
        println!("step {step}");
        let machine = Machine::default();
        let mut program = start_holding(&machine, way);
        if !kill_before(&machine, &program, step) {
            return assert!(step > MIN_STEPS, "there is no step {step}");
        }
        afterwards(&machine, &program);
        release(&machine, &mut program);
        expect_unharmed(&machine, program);
    }
}

#[test]
fn a_sleep_outlives_a_killed_sampler_and_the_next_one_attaches() {
    kill_at_each_step("sleep", |machine, program| {
        let mut sampler = machine.start_sampler(&format!("--pid {}", program.pid()));
        wait_for_trace(machine, &mut sampler, "trace.bin", is_traced);
        assert_eq!(count_probes(program.pid()), 1);
        sampler.kill();
    });
}

#[test]
fn a_read_outlives_a_killed_sampler() {
    kill_at_each_step("read", |_, _| {});
}

#[test]
fn short_sleeps_outlive_a_killed_sampler() {
    kill_at_each_step("naps", |_, _| {});
}

#[test]
fn a_computation_outlives_a_killed_sampler() {
    kill_at_each_step("compute", |_, _| {});
}

#[test]
fn a_killed_sampler_leaves_no_thread_and_no_descriptor_behind() {
    if !may_attach() {
        return;
    }
    let machine = Machine::default();
    let mut program = start_holding(&machine, "sleep");
    let folder = format!("/proc/{}/fd", program.pid());
    let descriptors = std::fs::read_dir(&folder).unwrap().count();

    // By this step the thread has been diverted, so it starts the new one by itself.
    assert!(kill_before(&machine, &program, 5));
    wait_until("the new thread's file", || {
        std::fs::read_dir(&folder).unwrap().count() > descriptors
    });
    wait_until("the new thread to give up", || {
        thread_names(program.pid()).len() == 1
    });
    assert_eq!(std::fs::read_dir(&folder).unwrap().count(), descriptors);
    release(&machine, &mut program);
    expect_unharmed(&machine, program);
}

/// Has a fresh program get a signal just before this step, which must end its wait.
fn signal_before(way: &str, step: i32) {
    let machine = Machine::default();
    let mut program = start_holding(&machine, way);
    let mut sampler = sampler_with_mishap(
        &machine,
        &format!("--pid {} --duration 1ms", program.pid()),
        step,
    );
    Finished::successfully(sampler.env("MISHAP_TARGET", program.pid().to_string()));
    wait_until("the signal", || {
        program.has_ended() || machine.path("released").exists()
    });
    expect_unharmed(&machine, program);
}

#[test]
fn a_signal_at_any_step_arrives_and_ends_the_wait() {
    if !may_attach() {
        return;
    }
    for way in ["sleep", "sleep-until"] {
        for step in EARLY_STEPS.into_iter().chain(1..=MIN_STEPS) {
            println!("{way}, step {step}");
            signal_before(way, step);
        }
    }
}

/// The thread then stops for the signal before the sampler has looked at it.
#[test]
fn a_signal_at_the_very_start_is_never_lost() {
    if !may_attach() {
        return;
    }
    for _ in 0..30 {
        signal_before("sleep-until", -1);
    }
}
