//! The ways in which the CUPTI of each JetPack differs.

use harness::{Finished, Machine, assert_has};
use recordings::records_of;
use wire::Kind;

/// The CUPTI, the GPU and the driver of one JetPack, as the stand-ins are told them.
#[derive(Clone, Copy, Debug)]
struct JetPack {
    cupti: &'static str,
    compute_capability: &'static str,
    driver: &'static str,
}

const JETPACK_4: JetPack = JetPack {
    cupti: "10.2",
    compute_capability: "5.3",
    driver: "10020",
};
const JETPACK_5: JetPack = JetPack {
    cupti: "11.4",
    compute_capability: "7.2",
    driver: "11040",
};
const JETPACK_6: JetPack = JetPack {
    cupti: "12.2",
    compute_capability: "8.7",
    driver: "12020",
};
const JETPACK_7: JetPack = JetPack {
    cupti: "13.1",
    compute_capability: "11.0",
    driver: "13010",
};

/// Records the stand-in program with these variables, and expects nothing to be lost.
fn record_on(jetpack: JetPack, variables: &[(&str, &str)], steps: &str) -> Machine {
    let machine = Machine::with_cupti(jetpack.cupti);
    let mut sampler = machine.sampler(&format!("stand-in-program {steps}"));
    sampler
        .env("STAND_IN_NVML_CC", jetpack.compute_capability)
        .env("STAND_IN_DRIVER", jetpack.driver);
    assert_has(
        &Finished::of(sampler.envs(variables.iter().copied())).stderr,
        "nothing lost",
    );
    machine
}

#[test]
fn old_and_new_releases_give_each_of_the_runtimes_launches_once() {
    for jetpack in [JETPACK_4, JETPACK_5, JETPACK_6, JETPACK_7] {
        for below in ["seen", "unseen"] {
            let machine = record_on(jetpack, &[("STAND_IN_RUNTIME", below)], "launch=20");
            assert_eq!(machine.trace().count(Kind::Call), 20, "{jetpack:?} {below}");
            assert_eq!(machine.summary()["devices"][0]["unknown_ns"], 0);
        }
    }
}

#[test]
fn an_old_releases_stalls_are_those_of_the_launching_thread() {
    for jetpack in [JETPACK_4, JETPACK_5, JETPACK_6] {
        let machine = record_on(jetpack, &[], "launch=1 stall=30 launch=1");
        assert!(
            machine.summary()["devices"][0]["profiler_ns"].as_u64() >= Some(30_000_000),
            "{jetpack:?}"
        );
    }
}

#[test]
fn an_old_release_may_read_a_counter_in_place_of_the_wall_clock() {
    let machine = record_on(
        JETPACK_5,
        &[("STAND_IN_CUPTI_COUNTER", "1")],
        "push=step sleep=5 launch=3 sleep=5 pop",
    );
    let recorded = machine.trace();
    let range = recorded.of_kind(Kind::Range)[0].event;
    let kernels = recorded.of_kind(Kind::Kernel);
    assert_eq!(
        kernels
            .iter()
            .filter(|kernel| (range.start..range.end).contains(&kernel.event.start))
            .count(),
        3
    );
}

#[test]
fn the_first_cupti_13_runs_graphs_and_is_named_for_its_crashes() {
    for (release, is_named) in [("13.0", true), ("13", false)] {
        let machine = Machine::with_cupti(release);
        assert_eq!(
            machine.record("graph").stderr.contains("before Update 1"),
            is_named
        );
        assert_eq!(machine.summary()["kernels"], 1);
    }
}

#[test]
fn the_next_library_is_tried_when_one_fails_to_start() {
    let machine = Machine::default();
    machine.install_copy("libcupti_stand_in.so", "toolkit/lib64/libcupti.so.12");
    let mut sampler = machine.sampler("stand-in-program launch=3");
    sampler.env("STAND_IN_CUPTI_BROKEN", "13");
    assert_has(
        &Finished::of(&mut sampler).stderr,
        "libcupti.so.13 does not start",
    );

    Finished::of(sampler.env("GPTUI_CUPTI_ROOTS", machine.path("toolkit")));
    assert_eq!(machine.summary()["kernels"], 3);
    assert!(
        records_of!(machine.trace(), Process)
            .pop()
            .unwrap()
            .cupti
            .ends_with("libcupti.so.12")
    );
}

#[test]
fn the_doctor_tries_a_launch_through_the_runtime() {
    let machine = Machine::with_cupti("12.2");
    let mut doctor = machine.sampler("doctor");
    doctor.env("STAND_IN_RUNTIME", "unseen");
    assert_has(
        &Finished::of(&mut doctor).stdout,
        "no runtime was found to try",
    );
    machine.install("libcuda_stand_in.so", "lib/libcudart.so.12");
    assert_has(
        &Finished::of(&mut doctor).stdout,
        "and through CUDA's runtime are recorded",
    );
    let blind = Finished::of(doctor.env("STAND_IN_CUPTI_NO_RUNTIME", "1"));
    assert!(
        blind.stdout.contains("came without a launch call") && !blind.status.success(),
        "{}",
        blind.stdout
    );
}
