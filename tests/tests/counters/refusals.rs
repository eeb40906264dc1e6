//! Each way to get no counters has its cause and remedy, and costs neither the program nor the
//! timeline.

use harness::{Finished, Machine, assert_has, assert_has_all};

use crate::machine;

const PROGRAM: &str = "-- stand-in-program launch=9 say=unharmed";

/// With `variable` set to `value`, the kernels have no counters, and all parts of `reason` are
/// given.
fn assert_explained(machine: &Machine, mode: &str, variable: &str, value: &str, reason: &[&str]) {
    let mut sampler = machine.sampler(&format!(
        "--force --counters default --counter-mode {mode} {PROGRAM}"
    ));
    let finished = Finished::successfully(sampler.env(variable, value));
    assert_eq!(finished.stdout, "unharmed\n");
    assert_has_all(&finished.stderr, reason);
    assert_has_all(
        &machine.gptui_output("summary trace.bin --format json"),
        reason,
    );
    let kernel = &machine.rows("kernels trace.bin")[0];
    assert_eq!(kernel["count"].as_u64(), Some(9));
    assert_eq!(kernel["counters"].as_array().unwrap().len(), 0);
    assert_has(&kernel["unmeasured"].to_string(), "notes");
}

#[test]
fn no_permission_another_tool_and_an_unsupported_gpu() {
    let machine = machine();
    for mode in ["exact", "sampled"] {
        for (code, reason) in [
            ("35", "root"),
            ("26", "dcgmi profile --pause"),
            ("43", "MIG"),
        ] {
            assert_explained(&machine, mode, "STAND_IN_COUNTERS_ERROR", code, &[reason]);
        }
    }
}

#[test]
fn jetpack_4_is_told_what_it_lacks() {
    for mode in ["exact", "sampled"] {
        assert_explained(
            &Machine::with_cupti("10.2"),
            mode,
            "STAND_IN_NVML_CC",
            "5.3",
            &["JetPack 4", "nvprof"],
        );
    }
}

#[test]
fn a_mistake_fails_before_the_program_starts() {
    let machine = machine();
    for (options, remedy) in [
        ("--counters defualt", "Did you mean default?"),
        (
            "--counters dram__byte_read.sum",
            "Did you mean dram__bytes_read.sum?",
        ),
        (
            "--counters l2,dram__bytes_read",
            "Did you mean dram__bytes_read.sum?",
        ),
        (
            "--counters lts__t_sector_hit_rate.pct --counter-mode sampled",
            "--counter-mode exact",
        ),
        ("--counters l2 --counter-kernels (", "--counter-kernels"),
        (
            "--counters l2 --counter-interval 1ms",
            "--counter-mode sampled",
        ),
        ("--counters l2 --no-cupti", "--no-cupti"),
        (
            "--counters stalls --counter-mode sampled",
            "Leave that option out",
        ),
    ] {
        let finished = machine.run_sampler(&format!("{options} {PROGRAM}"));
        assert_eq!(finished.status.code(), Some(125), "{options}");
        assert_eq!(finished.stdout, "", "{options}");
        assert_has(&finished.stderr, remedy);
        assert!(!machine.path("trace.bin").exists());
    }
}

#[test]
fn the_listing_and_the_doctor_say_what_works() {
    let machine = machine();
    assert_has_all(
        &Finished::successfully(&mut machine.sampler("counters")).stdout,
        &["GH100", "pass 2", "lts__t_sectors_lookup_miss.sum"],
    );
    let found = Finished::successfully(&mut machine.sampler("counters bytes")).stdout;
    assert!(
        found.contains("dram__bytes_write.sum") && !found.contains("lts__"),
        "{found}"
    );
    assert_has_all(
        &Finished::successfully(&mut machine.sampler("doctor")).stdout,
        &["ok   counters", "takes 2 launches", "ok   sampling"],
    );
    let held = Finished::successfully(
        machine
            .sampler("doctor")
            .env("STAND_IN_COUNTERS_ERROR", "26"),
    )
    .stdout;
    assert_has_all(&held, &["note counters", "dcgmi profile --pause"]);
}
