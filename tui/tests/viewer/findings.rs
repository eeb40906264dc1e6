//! Tests that each finding is made where its cause was planted, and nowhere else.

use wire::codes::Scope;
use wire::record::Exit;

use crate::TraceFile;
use crate::runs::{self, MS, PID, Run, US};

/// The findings of a trace's summary.
struct Findings {
    kinds: Vec<String>,
    /// What they all say, with a line for each.
    text: String,
    advice: Vec<String>,
}

fn findings(trace: &TraceFile) -> Findings {
    let summary = trace.json("summary");
    let advice = of_each_finding(&summary, "next_step");
    assert!(advice.iter().all(|advice| advice.ends_with('.')));
    Findings {
        kinds: of_each_finding(&summary, "kind"),
        text: of_each_finding(&summary, "text").join("\n"),
        advice,
    }
}

fn of_each_finding(summary: &serde_json::Value, field: &str) -> Vec<String> {
    let findings = summary["findings"].as_array().unwrap();
    findings
        .iter()
        .map(|finding| finding[field].as_str().unwrap().to_owned())
        .collect()
}

fn assert_found(run: Run, kinds: &[&str], words: &[&str]) {
    let found = findings(&run.finish());
    assert_eq!(found.kinds, kinds, "{}", found.text);
    for word in words {
        assert!(found.text.contains(word), "no {word} in {}", found.text);
    }
}

#[test]
fn only_the_cpu_bound_recordings_are_called_so() {
    for (name, first) in [
        ("decode", "cpu_bound"),
        ("resnet", "cpu_bound"),
        ("traffic", "dominant_kernel"),
        ("gaps", "pauses"),
        ("train", "cpu_bound"),
    ] {
        let Findings { kinds, text, .. } = findings(&TraceFile::recording(name));
        assert_eq!(kinds[0], first, "{name}");
        assert_eq!(
            kinds.iter().any(|kind| kind == "cpu_bound"),
            first == "cpu_bound",
            "{name}"
        );
        assert_eq!(
            text.contains("before the CPU has launched the next"),
            first == "cpu_bound",
            "{name}"
        );
        assert_eq!(
            kinds.iter().any(|kind| kind == "start_up"),
            ["resnet", "train"].contains(&name),
            "{name}"
        );
    }
}

#[test]
fn a_healthy_run_has_none() {
    let mut run = Run::steps(200, |_, step| 3 * MS + step % 7 * 50 * US);
    run.sensor("gpu0.clock", "MHz", Scope::SINGLE, &[0], |time| {
        1300 - (time / (100 * MS)) as i64 * 20
    });
    // The driver's pids are not ours, as in a container.
    run.sensor("gpu0.process.load", "%", Scope::PER_PID, &[4000], |_| 99);
    assert_found(run, &[], &[]);
}

#[test]
fn a_late_step_and_a_falling_clock_are_named_with_their_causes() {
    let words = [
        "from 1300 to 975 MHz",
        "(thermal limit)",
        "33% slower",
        "\"Frame=70\"",
        "25.0 ms longer for the host (own code",
    ];
    assert_found(
        runs::throttled(),
        &["falling_clock", "throttled", "outlier_frames"],
        &words,
    );
}

#[test]
fn a_late_step_is_found_without_ranges() {
    let mut run = Run::new();
    for step in 0..60 {
        run.kernel("resize", 3 * MS);
        run.kernel("detect", if step == 40 { 50 * MS } else { 3 * MS });
        run.kernel("track", 3 * MS);
    }
    assert_found(
        run,
        &["outlier_frames"],
        &["1 of 60 take over", "\"detect\" ran 47.0 ms longer"],
    );
}

#[test]
fn the_profiler_owns_up_to_its_stalls() {
    let run = Run::steps(50, |run, _| {
        run.stall(9 * MS);
        3 * MS
    });
    assert_found(run, &["profiler"], &["kept GPU 0 waiting 50%"]);
}

#[test]
fn queued_kernels_that_are_no_longer_than_their_gaps_are_called_short() {
    let mut run = Run::new();
    run.gpu_free = 100 * MS;
    for number in 0..9000 {
        run.kernel(["resize", "detect", "track"][number % 3], US);
    }
    assert_found(
        run,
        &["short_kernels", "start_up"],
        &["50% of", "1.00 µs a gap"],
    );
}

#[test]
fn waiting_and_allocating_in_the_loop_are_found_without_stacks() {
    let idle_after_wait = Run::steps(100, |run, _| {
        run.now += 2 * MS;
        MS
    });
    // A host that did not wait would hide its code behind the GPU's work.
    assert_found(
        idle_after_wait,
        &["synchronisation"],
        &[
            "cuStreamSynchronize (the runtime's cudaStreamSynchronize)",
            "\"track\"",
            "(1 a step)",
        ],
    );
    let allocating = Run::steps(100, |run, _| {
        run.call("cuMemAlloc_v2", 500 * US, 0);
        3 * MS
    });
    assert_found(allocating, &["allocation"], &["100 calls", "cuMemAlloc_v2"]);
}

#[test]
fn collective_kernels_are_told_apart_from_work() {
    let run = Run::steps(50, |run, _| {
        run.kernel("ncclDevKernel_AllReduce_Sum_f32_RING_LL", 2 * MS);
        MS
    });
    assert_found(run, &["communication"], &["40% of"]);
}

/// Makes a run that spends most of its time in one kernel.
fn dominated_by(kernel: &str) -> TraceFile {
    let run = Run::steps(50, |run, _| {
        run.kernel(kernel, 20 * MS);
        MS
    });
    run.finish()
}

#[test]
fn a_collective_that_is_not_nccls_is_communication_and_gets_no_tuning_advice() {
    let ordinary = findings(&dominated_by("reduce_1stage"));
    assert_eq!(ordinary.kinds, ["dominant_kernel"]);
    assert!(ordinary.advice[0].contains("Tune this kernel"));

    for name in [
        "cross_device_reduce_1stage",
        "_ZN4vllm26cross_device_reduce_1stageI6__halfLi2EEEvPNS_8RankDataENS_11RankSignalsEPNS_6SignalEPT_ii",
    ] {
        let collective = findings(&dominated_by(name));
        assert_eq!(collective.kinds, ["communication"], "{}", collective.text);
        assert!(!collective.advice[0].contains("Tune"));
    }
}

#[test]
fn rivals_for_the_gpu_and_the_cpu_are_named() {
    let mut shared = Run::steps(50, |_, _| 3 * MS);
    shared.sensor(
        "gpu0.process.load",
        "%",
        Scope::PER_PID,
        &[PID, 4000],
        |_| 45,
    );
    assert_found(shared, &["untraced_process"], &["process 4000", "45%"]);

    let mut starved = Run::steps(50, |run, _| {
        run.now += 6 * MS;
        MS
    });
    starved.sensor("thread.cpu_wait", "ns", Scope::PER_THREAD, &[PID], |time| {
        time as i64 * 6 / 10
    });
    assert_found(
        starved,
        &["cpu_contention", "pauses", "synchronisation"],
        &["no core 60% of the time"],
    );
}

#[test]
fn a_failed_program_gets_its_signal_first_failing_call_and_last_kernel() {
    let mut run = Run::steps(3, |_, _| MS);
    run.call("cuEventQuery", US, 600);
    run.kernel("_Z7overrunPf", US);
    run.call("cuCtxSynchronize", US, 700);
    run.call("cuMemFree_v2", US, 700);
    run.record(Exit {
        time_ns: run.now,
        status: 0,
        signal: 6,
    });
    let trace = run.finish();
    let Findings { kinds, text, .. } = findings(&trace);
    assert_eq!(kinds[0], "failure");
    assert_eq!(
        trace.json("summary")["exit"],
        serde_json::json!({"status": null, "signal": 6})
    );
    for words in [
        "signal 6 (SIGABRT)",
        "was cuCtxSynchronize at",
        "CUDA_ERROR_ILLEGAL_ADDRESS",
        "last recorded kernel was \"overrun\"",
    ] {
        assert!(text.contains(words), "{text}");
    }
}

#[test]
fn a_pytorch_loop_is_blamed_for_its_pageable_copy_and_not_for_a_read_back_that_hides_little() {
    let Findings { kinds, text, .. } = findings(&TraceFile::recording("train"));
    assert_eq!(kinds, ["cpu_bound", "pageable_copies", "start_up"]);
    let words = "Pageable copies: 40 copies to GPU 0 (1 a step) take 15%";
    assert!(text.contains(words), "{text}");
}

#[test]
fn a_run_without_launch_calls_is_not_called_well() {
    let mut run = Run::new();
    for _ in 0..20 {
        run.range("step", |run| {
            run.work(wire::Kind::Memset, 0, 4, MS);
            run.now += 10 * MS;
        });
    }
    let trace = run.finish();
    assert_eq!(findings(&trace).kinds, ["unexplained"]);
    assert!(
        trace.json("summary")["notes"][0]
            .as_str()
            .unwrap()
            .contains("no launch calls")
    );
    assert!(trace.rows("ranges")[0]["gpu_ns"].is_null());
}
