//! The real probe of each release, where `tests/released/install` has built it.

use harness::{Machine, Release, Running, assert_has, wait_until};
use recordings::records_of;
use wire::Kind;

use crate::assert_steps_are_recorded;

/// Starts the stand-in program with the settings that the release's `sampler env` printed.
fn on_standby(machine: &Machine, release: &Release, steps: &str) -> Running {
    assert!(machine.run_sampler("env").status.success());
    Running::start(
        release
            .program(machine, steps)
            .env("GPTUI_STANDBY", machine.path("run/standby")),
    )
}

#[test]
fn a_program_that_starts_during_a_recording_is_recorded_whole() {
    for release in Release::all_built() {
        let machine = Machine::default();
        let sampler = machine.start_sampler("");
        wait_until("the sampler", || {
            machine.run_sampler("status").stdout.contains("file:")
        });
        // The first step waits for the sampler's call, since a probe waits only a second for it.
        let program = on_standby(
            &machine,
            &release,
            &format!("pop wait=called {}", Release::STEPS),
        );
        wait_until("the call", || {
            machine.run_sampler("status").stdout.contains("process:")
        });
        machine.touch("called");
        program.succeed();
        assert_has(&sampler.terminate(), "nothing lost");
        assert_steps_are_recorded(&machine);
    }
}

#[test]
fn a_service_is_recorded_again_and_again_and_refuses_a_second_sampler() {
    for release in Release::all_built() {
        let machine = Machine::default();
        let service = on_standby(
            &machine,
            &release,
            "launch=1 touch=up launch-until=end say=unharmed",
        );
        machine.wait_for_touch("up");
        for file in ["first.bin", "second.bin"] {
            let sampler = machine.start_sampler(&format!("--name night --out {file}"));
            machine.wait_for_trace(file, |trace| trace.count(Kind::Kernel) > 0);
            let refused = machine.start_sampler(&format!("--out refused.{file}"));
            machine.wait_for_trace(&format!("refused.{file}"), |trace| {
                trace.notes().contains("by sampler night")
            });
            refused.terminate();
            sampler.terminate();

            let summary = machine.summary_of(file);
            assert!(
                summary["complete"] == true && summary["lost_events"] == 0,
                "{summary}"
            );
            assert!(records_of!(machine.trace_in(file), ProcessEnd)[0].flushed);
        }
        machine.touch("end");
        assert_eq!(service.finish().stdout, "unharmed\n");
    }
}
