//! Sampled stalls. The stand-in gives each launch 100 samples, and aborts on what would harm a
//! program. Its kernel `total` has real code, whose source is `cubins/sample.cu`.

use harness::{Finished, Machine, Running, assert_has, assert_has_all, wait_until};
use rustix::fs::FlockOperation;
use serde_json::{Value, json};

use crate::{counter, machine, named};

fn record(machine: &Machine, options: &str, steps: &str) -> Vec<Value> {
    let arguments = format!("--force {options} -- stand-in-program {steps}");
    Finished::successfully(&mut machine.sampler(&arguments));
    machine.rows("kernels trace.bin")
}

fn samples(row: &Value) -> u64 {
    let reasons = row["stalls"].as_array().into_iter().flatten();
    reasons
        .map(|reason| reason["samples"].as_u64().unwrap())
        .sum()
}

#[test]
fn every_sample_is_counted_once_and_leads_to_its_line() {
    let machine = machine();
    let kernels = record(
        &machine,
        "--counters stalls",
        "kernel=total launch=2000 kernel=other launch=3",
    );
    let total = named(&kernels, "total");
    assert_eq!(samples(total), 200_000);
    assert_eq!(total["count"], 2000);
    assert_eq!(
        total["stalls"][1],
        json!({"reason": "long_scoreboard", "meaning": "memory loads", "samples": 60_000, "percent": 30.0})
    );

    let lines = total["lines"].as_array().unwrap();
    let at = |number: u32| lines.iter().find(|line| line["line"] == number).unwrap();
    assert_eq!(at(8)["percent"], 30.0);
    assert_eq!(at(8)["caused_percent"], 0.0);
    assert_eq!(
        at(8)["waits_for"]["line"],
        3,
        "the load of the value that it uses"
    );
    assert_eq!(at(9)["caused_percent"], 60.0, "not a line in CUDA's header");
    assert_eq!(total["faults"][0]["kind"], "atomics");
    assert_eq!(
        total["faults"][0]["location"],
        json!({"file": "/src/sample.cu", "line": 9, "function": "total"})
    );
    assert_eq!(
        total["faults"][0]["gain_percent"],
        Value::Null,
        "no counter bounds it"
    );

    let other = named(&kernels, "other");
    assert_eq!(samples(other), 300);
    assert_eq!(other["lines"], Value::Null);
    assert_has(
        &other["unsampled"].to_string(),
        "its code was loaded before",
    );
    assert_eq!(other["unmeasured"], Value::Null);

    machine.gptui_output("save trace.bin cut.bin --from 1ns");
    assert_eq!(
        named(&machine.rows("kernels cut.bin"), "total")["lines"],
        total["lines"]
    );
}

#[test]
fn the_default_set_takes_turns_between_passes_and_samples() {
    let steps = "kernel=total launch=100 kernel=late launch=1 kernel=total launch=100";
    let kernels = record(&machine(), "--counters default --counter-budget 100", steps);
    let total = named(&kernels, "total");
    let late = named(&kernels, "late");
    assert_eq!(counter(total, "dram__bytes_read.sum")["method"], "exact");
    assert!(samples(total) > 100 * 100, "both turns have samples");
    assert_eq!(counter(late, "dram__bytes_read.sum")["value"], 4000.0);
    assert_eq!(late["stalls"], Value::Null);
    assert_has(&late["unsampled"].to_string(), "no sample fell in it");
}

#[test]
fn a_further_set_is_taken_only_where_the_first_passes_point_to_it() {
    let machine = machine();
    let steps = "kernel=calm launch=20 kernel=busy_in_shared_memory launch=40";
    let arguments = format!("--counters default --counter-budget 100 -- stand-in-program {steps}");
    Finished::successfully(
        machine
            .sampler(&arguments)
            .env("STAND_IN_BANK_CONFLICTS", "1"),
    );
    let kernels = machine.rows("kernels trace.bin");
    let has_conflicts = |name| {
        named(&kernels, name)["counters"]
            .to_string()
            .contains("bank_conflicts")
    };
    assert!(has_conflicts("busy_in_shared_memory"));
    assert!(!has_conflicts("calm"));
    assert_eq!(named(&kernels, "calm")["unmeasured"], Value::Null);
}

#[test]
fn sampling_does_not_start_during_a_capture() {
    let capture = "call=cuStreamBeginCapture_v2 kernel=node launch=3 call=cuStreamEndCapture";
    let kernels = record(
        &machine(),
        "--counters stalls",
        &format!("{capture} kernel=after launch=3"),
    );
    assert_eq!(samples(named(&kernels, "node")), 0);
    assert_eq!(samples(named(&kernels, "after")), 300);
}

#[test]
fn a_refusal_has_its_cause_and_remedy_and_leaves_the_timeline() {
    let old_gpu = Machine::with_cupti("12");
    old_gpu.install("libnvml_stand_in.so", "lib/libnvperf_host.so");
    let old_cupti = Machine::with_cupti("11.4");
    for (machine, variable, value, words) in [
        (&machine(), "STAND_IN_COUNTERS_ERROR", "35", "root"),
        (
            &machine(),
            "STAND_IN_COUNTERS_ERROR",
            "26",
            "dcgmi profile --pause",
        ),
        (&old_gpu, "STAND_IN_NVML_CC", "7.0", "starts at 7.5"),
        (&old_cupti, "STAND_IN_NVML_CC", "8.7", "CUPTI 12.6"),
    ] {
        let mut sampler =
            machine.sampler("--counters stalls -- stand-in-program launch=9 say=unharmed");
        let finished = Finished::successfully(sampler.env(variable, value));
        assert_eq!(finished.stdout, "unharmed\n");
        assert_has_all(&finished.stderr, &["stalls cannot be sampled", words]);
        let kernel = &machine.rows("kernels trace.bin")[0];
        assert_eq!(kernel["count"], 9);
        assert_eq!(kernel["stalls"], Value::Null);
        assert_has(&kernel["unsampled"].to_string(), "no samples were taken");
    }
}

#[test]
fn under_an_untried_driver_stalls_must_be_asked_for_by_name() {
    let machine = machine();
    for (sets, is_sampled) in [("default", false), ("default,stalls", true)] {
        let arguments = format!("--force --counters {sets} -- stand-in-program launch=99");
        let mut sampler = machine.sampler(&arguments);
        Finished::successfully(sampler.env("STAND_IN_DRIVER", "13010"));
        let kernels = machine.rows("kernels trace.bin");
        assert_eq!(samples(&kernels[0]) > 0, is_sampled);
        let summary = machine.gptui_output("summary trace.bin --format json");
        assert_eq!(summary.contains("--counters default,stalls"), !is_sampled);
    }
}

#[test]
fn the_default_set_keeps_the_timeline_while_another_tool_has_the_counters() {
    let machine = machine();
    let mut sampler = machine.sampler("--counters default -- stand-in-program launch=99");
    let finished = Finished::successfully(sampler.env("STAND_IN_COUNTERS_ERROR", "26"));
    assert_has(&finished.stderr, "dcgmi profile --pause");
    assert_eq!(machine.rows("kernels trace.bin")[0]["count"], 99);
}

#[test]
fn the_counters_are_left_alone_while_another_process_is_taking_them() {
    let machine = machine();
    let kernels = record(&machine, "--counters default", "launch=99");
    assert!(samples(&kernels[0]) > 0);
    let entries = std::fs::read_dir(machine.path("run")).unwrap();
    let mut paths = entries.map(|entry| entry.unwrap().path());
    let lock_path = paths.find(|path| path.to_string_lossy().contains("/counters-"));
    let lock_file = std::fs::File::create(lock_path.unwrap()).unwrap();
    rustix::fs::fcntl_lock(&lock_file, FlockOperation::LockExclusive).unwrap();

    for sets in ["default", "stalls"] {
        let arguments = format!("--force --counters {sets} -- stand-in-program launch=99");
        let finished = Finished::successfully(&mut machine.sampler(&arguments));
        assert_has(&finished.stderr, "another process of this program");
        let kernel = &machine.rows("kernels trace.bin")[0];
        assert_eq!(kernel["count"], 99);
        assert_eq!(kernel["stalls"], Value::Null);
        assert_eq!(kernel["limiting_unit"], Value::Null);
    }
}

#[test]
fn a_timeline_that_ends_with_a_refused_start_says_why() {
    let machine = machine();
    let steps = "call=cuMemAlloc_v2 wait=go launch=9 wait=end";
    let mut sampler = machine.sampler(&format!("--counters stalls -- stand-in-program {steps}"));
    let sampler = Running::start(sampler.env("STAND_IN_COUNTERS_TAKEN_AT_START", "1"));
    machine.wait_for_events(wire::Kind::Call, 1);
    machine.touch("go");
    machine.wait_for_note("CUPTI stopped tracing when the sampling of stalls failed to start");
    machine.touch("end");
    assert_has(&sampler.succeed(), "dcgmi profile --pause");
}

#[cfg(target_arch = "x86_64")]
#[test]
fn cupti_leaves_after_an_early_start_and_after_late_ones_which_keep_the_lines() {
    let machine = machine();
    let mut recorder = Some(machine.start_sampler("--counters stalls --out 1.bin"));
    machine.wait_for_trace("1.bin", |_| true);
    let mut command =
        machine.sampler("standby stand-in-program kernel=total launch-until=end say=unharmed");
    let service = Running::start(command.env("STAND_IN_FINALIZED", machine.path("finalized")));

    for round in 1..=3 {
        let file = format!("{round}.bin");
        let start = || machine.start_sampler(&format!("--counters stalls --out {file}"));
        let recorder = recorder.take().unwrap_or_else(start);
        machine.wait_for_trace(&file, |trace| {
            recordings::records_of!(trace, Stalls)
                .iter()
                .any(|stalls| !stalls.places.is_empty())
        });
        let said = recorder.terminate();
        assert!(
            !said.contains("CUPTI") && !said.contains("stalls"),
            "{said}"
        );
        wait_until("CUPTI to be finalized", || {
            std::fs::read_to_string(machine.path("finalized"))
                .is_ok_and(|log| log.lines().count() == round)
        });
    }
    machine.touch("end");
    assert_eq!(service.finish().stdout, "unharmed\n");
}
