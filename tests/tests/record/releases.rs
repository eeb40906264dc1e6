//! The ways in which the CUPTI of each JetPack differs.

use harness::{Finished, Machine};
use recordings::records_of;
use wire::Kind;

use crate::{assert_has, summary, trace};

/// JetPack 4, 5 and 6.0, with a GPU and a driver of each.
const OLD_JETPACKS: [(&str, &str, &str); 3] =
    [("10.2", "5.3", "10020"), ("11.4", "7.2", "11040"), ("12.2", "8.7", "12020")];

fn record_on((release, gpu, driver): (&str, &str, &str), variable: (&str, &str), steps: &str) -> Machine {
    let machine = Machine::with_cupti(release);
    let mut sampler = machine.sampler(&format!("stand-in-program {steps}"));
    sampler.envs([("STAND_IN_NVML_CC", gpu), ("STAND_IN_DRIVER", driver), variable]);
    assert_has(&Finished::of(&mut sampler).stderr, "nothing lost");
    machine
}

#[test]
fn old_and_new_releases_give_each_of_the_runtimes_launches_once() {
    for jetpack in OLD_JETPACKS.into_iter().chain([("13.1", "11.0", "13010")]) {
        for below in ["seen", "unseen"] {
            let machine = record_on(jetpack, ("STAND_IN_RUNTIME", below), "launch=20");
            assert_eq!(trace(&machine).of_kind(Kind::Call).len(), 20, "{jetpack:?} {below}");
            assert_eq!(summary(&machine)["devices"][0]["unknown_ns"], 0);
        }
    }
}

#[test]
fn an_old_releases_stalls_are_those_of_the_launching_thread() {
    for jetpack in OLD_JETPACKS {
        let machine = record_on(jetpack, ("UNUSED", ""), "launch=1 stall=30 launch=1");
        assert!(summary(&machine)["devices"][0]["profiler_ns"].as_u64() >= Some(30_000_000), "{jetpack:?}");
    }
}

#[test]
fn an_old_release_may_read_a_counter_in_place_of_the_wall_clock() {
    let machine = record_on(OLD_JETPACKS[1], ("STAND_IN_CUPTI_COUNTER", "1"), "push=step sleep=5 launch=3 sleep=5 pop");
    let recorded = trace(&machine);
    let (range, kernels) = (recorded.of_kind(Kind::Range)[0].event, recorded.of_kind(Kind::Kernel));
    assert_eq!(kernels.iter().filter(|it| (range.start..range.end).contains(&it.event.start)).count(), 3);
}

#[test]
fn the_first_cupti_13_runs_graphs_and_is_named_for_its_crashes() {
    for (release, is_named) in [("13.0", true), ("13", false)] {
        let machine = Machine::with_cupti(release);
        assert_eq!(machine.record("graph").stderr.contains("before Update 1"), is_named);
        assert_eq!(summary(&machine)["kernels"], 1);
    }
}

#[test]
fn the_next_library_is_tried_when_one_fails_to_start() {
    let machine = Machine::default();
    let second = machine.path("toolkit/lib64/libcupti.so.12");
    std::fs::create_dir_all(second.parent().unwrap()).unwrap();
    std::fs::copy(harness::artifact("libcupti_stand_in.so"), &second).unwrap();
    let broken = |command: &str| {
        let mut sampler = machine.sampler(command);
        sampler.env("STAND_IN_CUPTI_BROKEN", "13");
        sampler
    };
    assert_has(&Finished::of(&mut broken("stand-in-program launch=3")).stderr, "libcupti.so.13 does not start");

    Finished::of(broken("stand-in-program launch=3").env("GPTUI_CUPTI_ROOTS", machine.path("toolkit")));
    assert_eq!(summary(&machine)["kernels"], 3);
    assert!(records_of!(trace(&machine), Process).pop().unwrap().cupti.ends_with("libcupti.so.12"));
}

#[test]
fn the_doctor_tries_a_launch_through_the_runtime() {
    let machine = Machine::with_cupti("12.2");
    let doctor =
        |variable| Finished::of(machine.sampler("doctor").envs([("STAND_IN_RUNTIME", "unseen"), (variable, "1")]));
    assert_has(&doctor("UNUSED").stdout, "no runtime was found to try");
    machine.install("libcuda_stand_in.so", "lib/libcudart.so.12");
    assert_has(&doctor("UNUSED").stdout, "and through CUDA's runtime are recorded");
    let blind = doctor("STAND_IN_CUPTI_NO_RUNTIME");
    assert!(blind.stdout.contains("came without a launch call") && !blind.status.success(), "{}", blind.stdout);
}
