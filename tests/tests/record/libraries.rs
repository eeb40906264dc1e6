//! Which CUPTI is used, and what is said when none can be.

use std::process::Command;

use harness::{Finished, Machine, assert_has};
use recordings::records_of;
use serde_json::json;
use wire::Kind;

const PROGRAM: &str = "stand-in-program push=step launch=3 pop say=unharmed";

/// The program runs, its ranges are kept, and both the sampler and the trace give every part of the
/// reason.
fn assert_explained(machine: &Machine, sampler: &mut Command, reason: &[&str]) {
    let finished = Finished::of(sampler);
    assert_eq!(finished.status.code(), Some(0), "{}", finished.stderr);
    assert_eq!(finished.stdout, "unharmed\n", "{}", finished.stderr);
    let summary = machine.summary();
    for part in reason {
        assert_has(&finished.stderr, part);
        assert_has(&summary["notes"].to_string(), part);
    }
    assert_eq!(summary["kernels"], 0);
    assert_eq!(machine.trace().count(Kind::Range), 1);
    assert_eq!(
        records_of!(machine.trace(), Note)
            .iter()
            .map(|note| note.id)
            .max(),
        Some(1),
        "one reason, not several"
    );
}

/// The release and the path of the CUPTI that recorded [`PROGRAM`].
fn library_used(machine: &Machine) -> String {
    assert_eq!(machine.trace().count(Kind::Kernel), 3);
    records_of!(machine.trace(), Process).pop().unwrap().cupti
}

#[test]
fn no_cupti() {
    let machine = Machine::without_cupti();
    assert_explained(
        &machine,
        &mut machine.sampler(PROGRAM),
        &[
            "CUPTI was not found",
            "pip install --upgrade nvidia-cuda-cupti",
        ],
    );
}

#[test]
fn a_warning_that_several_processes_have_is_printed_once() {
    let machine = Machine::without_cupti();
    let mut sampler = machine.sampler("sh -c");
    let finished = Finished::of(sampler.arg([PROGRAM; 3].join("; ")));
    assert_eq!(finished.stdout, "unharmed\n".repeat(3));
    let said = finished.stderr;
    assert_eq!(said.matches("CUPTI was not found").count(), 1, "{said}");
}

#[test]
fn a_cupti_too_old_for_the_gpu_is_never_started() {
    for release in ["10.2", "11.4"] {
        let machine = Machine::with_cupti(release);
        assert_explained(
            &machine,
            &mut machine.sampler(PROGRAM),
            &["too old for this GPU", "11.8", "--cupti"],
        );
    }
}

#[test]
fn a_cupti_too_new_for_the_driver() {
    let machine = Machine::default();
    assert_explained(
        &machine,
        machine.sampler(PROGRAM).env("STAND_IN_DRIVER", "12040"),
        &["too new", "cupti-cu12"],
    );
}

#[test]
fn another_tool_is_injected_or_has_subscribed() {
    let machine = Machine::default();
    let mut injected = machine.sampler(PROGRAM);
    assert_explained(
        &machine,
        injected.env("CUDA_INJECTION64_PATH", "/opt/other.so"),
        &["already injected", "/opt/other.so"],
    );
    assert_explained(
        &machine,
        machine
            .sampler(PROGRAM)
            .env("STAND_IN_CUPTI_SUBSCRIBED", "1"),
        &["another profiler"],
    );
}

#[test]
fn the_off_switch_leaves_cupti_alone() {
    let machine = Machine::default();
    assert_explained(
        &machine,
        &mut machine.sampler(&format!("--no-cupti {PROGRAM}")),
        &["--no-cupti"],
    );
}

#[test]
fn a_profiler_inside_the_program_takes_over_and_the_rest_is_unknown() {
    for release in ["12", "13"] {
        let machine = Machine::with_cupti(release);
        // Before 13.0 a running kernel could be holding the only buffer, so flushes go on, and only
        // the exit tells. From 13.0 the probe notices while the program runs, and flushes no more.
        let last_step = if release == "12" {
            "flush"
        } else {
            "wait=noticed"
        };
        let steps = format!("launch=3 wait=go launch=1 take-over launch=9 {last_step}");
        let sampler = machine.start_sampler(&format!("stand-in-program {steps}"));
        machine.wait_for_events(Kind::Kernel, 3);
        machine.touch("go");
        if release == "13" {
            machine.wait_for_note("took CUPTI over");
            machine.touch("noticed");
        }
        assert_has(&sampler.finish().stderr, "torch.profiler");
        assert!(!machine.summary()["unknown"].as_array().unwrap().is_empty());
        assert!(
            records_of!(machine.trace(), ProcessEnd)[0].flushed,
            "or a ring would take it for a crash"
        );
    }
}

#[test]
fn an_idle_program_is_not_taken_for_one_under_another_profiler() {
    for variable in ["UNUSED", "STAND_IN_DRIVER_QUIET"] {
        let machine = Machine::default();
        Finished::of(
            machine
                .sampler("stand-in-program launch=1 sleep=1500 launch=2")
                .env(variable, "1"),
        );
        assert!(library_used(&machine).starts_with("13.0 "));
        assert_eq!(machine.trace().notes(), String::new());
        assert_eq!(machine.summary()["unknown"], json!([]));
    }
}

#[test]
fn an_unsuitable_library_is_passed_over_for_one_in_a_pip_package() {
    let machine = Machine::with_cupti("11.4");
    machine.install("libcupti_stand_in.so", "toolkit/lib64/libcupti.so.10.2");
    machine.install(
        "libcuda_stand_in.so",
        "venv/lib/python3.12/site-packages/nvidia/cu13/lib/libcupti.so.13",
    );
    let pip = "venv/lib/python3.12/site-packages/nvidia/cuda_cupti/lib/libcupti.so.12";
    machine.install_copy("libcupti_stand_in.so", pip);
    let mut sampler = machine.sampler(PROGRAM);
    Finished::of(
        sampler
            .env("CONDA_PREFIX", machine.path("toolkit"))
            .env("GPTUI_CUPTI_ROOTS", machine.path("v*")),
    );
    assert_eq!(
        library_used(&machine),
        format!("12.6 {}", machine.path(pip).display())
    );
}

#[test]
fn a_chosen_library_wins_and_a_wrong_path_fails_before_the_program_starts() {
    let machine = Machine::default();
    machine.install(
        "libcupti_stand_in.so",
        "cuda/extras/CUPTI/lib64/libcupti.so.11.8",
    );
    machine.run_sampler(&format!("--cupti cuda {PROGRAM}"));
    assert!(library_used(&machine).starts_with("11.8 "));

    let refused = machine.run_sampler(&format!("--cupti nowhere {PROGRAM}"));
    assert_eq!(refused.status.code(), Some(125));
    assert_eq!(refused.stdout, "");
    assert_has(&refused.stderr, "no CUPTI is there");
}
