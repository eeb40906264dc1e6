//! CUPTI is out for the time that `--delay` and `--capture-range` leave out.
#![cfg(target_arch = "x86_64")]

use harness::{Machine, Running, assert_has};
use recordings::records_of;
use wire::Kind;
use wire::codes::HoleCause;

use crate::has_kernels;
use crate::leaving::{finalizations, wait_for_finalizations};

struct Range {
    option: &'static str,
    begin: &'static str,
    end: &'static str,
}

const PROFILER: Range = Range {
    option: "--capture-range cudaProfilerApi",
    begin: "profiler-start",
    end: "call=cuProfilerStop",
};

const NVTX: Range = Range {
    option: "--capture-range nvtx:step*",
    begin: "push=step7",
    end: "pop",
};

fn record(machine: &Machine, options: &str, steps: &str) -> Running {
    let mut command = machine.sampler(&format!("{options} -- stand-in-program {steps}"));
    command.env("STAND_IN_FINALIZED", machine.path("finalized"));
    command.env("STAND_IN_FINALIZING", machine.path("finalizing"));
    Running::start(&mut command)
}

/// Steps that launch outside any range until the file exists, and then ten kernels inside one.
fn range_after(file: &str, range: &Range) -> String {
    let Range { begin, end, .. } = range;
    format!(
        "kernel=outside launch-until={file} sleep=5 {begin} sleep=50 kernel=inside launch=10 sleep=1 {end} sleep=1"
    )
}

fn assert_ranges_are_whole(machine: &Machine, ranges: usize) {
    let trace = machine.trace();
    assert_eq!(trace.names(Kind::Kernel), vec!["inside"; 10 * ranges]);
    let holes = records_of!(trace, Hole);
    for kernel in trace.of_kind(Kind::Kernel) {
        let known = kernel.event.start..kernel.event.end;
        let is_hidden = holes
            .iter()
            .any(|hole| hole.start_ns < known.end && known.start < hole.end_ns);
        assert!(!is_hidden, "{known:?} in {holes:?}");
    }
    assert_eq!(machine.summary()["lost_events"], 0);
}

fn ranges_far_apart_are_whole(range: &Range) {
    let machine = Machine::default();
    let steps = [range_after("first", range), range_after("second", range)].join(" ");
    let recorder = record(&machine, range.option, &steps);
    for (number, file) in (1..).zip(["first", "second"]) {
        wait_for_finalizations(&machine, number);
        std::thread::sleep(std::time::Duration::from_millis(200));
        machine.touch(file);
    }
    recorder.succeed();
    assert_ranges_are_whole(&machine, 2);
}

#[test]
fn cupti_is_out_between_the_ranges_of_the_profiler_api() {
    ranges_far_apart_are_whole(&PROFILER);
}

#[test]
fn cupti_is_out_between_nvtx_ranges() {
    ranges_far_apart_are_whole(&NVTX);
}

#[test]
fn a_range_that_begins_while_cupti_is_finalized_is_whole() {
    for Range { option, begin, end } in [PROFILER, NVTX] {
        let machine = Machine::default();
        let steps = format!(
            "launch=1 wait=finalizing {begin} sleep=50 kernel=inside launch=10 sleep=1 {end}"
        );
        record(&machine, option, &steps).succeed();
        assert_eq!(finalizations(&machine), 1);
        assert_ranges_are_whole(&machine, 1);
    }
}

#[test]
fn tracing_goes_on_through_a_long_range_that_began_before_cuda() {
    for Range { option, begin, end } in [PROFILER, NVTX] {
        let machine = Machine::default();
        let steps = format!("{begin} context sleep=4000 kernel=inside launch=10 sleep=1 {end}");
        record(&machine, option, &steps).succeed();
        assert_eq!(finalizations(&machine), 0);
        assert_ranges_are_whole(&machine, 1);
    }
}

#[test]
fn work_from_before_a_range_is_not_called_idle() {
    let machine = Machine::default();
    let steps = "launch=1 wait=go long=2000 push=step sleep=300 launch=1 sleep=1 pop";
    let recorder = record(&machine, NVTX.option, steps);
    wait_for_finalizations(&machine, 1);
    machine.touch("go");
    recorder.succeed();
    let gpu = &machine.summary()["devices"][0];
    assert!(gpu["host_ns"].as_u64().unwrap() < 250_000_000, "{gpu}");
}

#[test]
fn cupti_leaves_whole_when_a_recording_ends_between_ranges() {
    let machine = Machine::default();
    let recorder = record(&machine, PROFILER.option, "launch-until=end");
    wait_for_finalizations(&machine, 1);
    machine.start_sampler("stop").succeed();
    wait_for_finalizations(&machine, 2);
    machine.touch("end");
    recorder.succeed();
}

#[test]
fn cupti_starts_only_just_before_the_end_of_a_delay() {
    let machine = Machine::default();
    let steps = "launch=1 say-traced launch-until=end say-traced";
    let recorder = record(&machine, "--delay 12s", steps);
    machine.wait_for_trace("trace.bin", has_kernels);
    machine.touch("end");
    assert_eq!(recorder.finish().stdout, "untraced\ntraced\n");
    let trace = machine.trace();
    assert_eq!(trace.notes(), "");
    assert!(trace.count(Kind::Call) > 0);
    assert_eq!(records_of!(trace, Hole).len(), 0);
}

#[test]
fn a_release_that_must_stay_traces_throughout() {
    let machine = Machine::with_cupti("12.2");
    let steps = "launch=1 sleep=4000 push=step sleep=50 kernel=inside launch=10 sleep=1 pop";
    record(&machine, NVTX.option, steps).succeed();
    assert_eq!(finalizations(&machine), 0);
    assert_ranges_are_whole(&machine, 1);
}

#[test]
fn a_cupti_that_leaks_is_restarted_once_and_the_recording_goes_on() {
    let machine = Machine::default();
    let steps =
        "call=cuGraphInstantiate bare=4000000 launch-until=restarted flush kernel=later launch=10";
    let recorder = record(&machine, "--stacks off", steps);
    wait_for_finalizations(&machine, 1);
    machine.touch("restarted");
    assert_has(&recorder.succeed(), "CUPTI was restarted to end its leak");

    assert_eq!(finalizations(&machine), 1);
    let kernels = machine.rows("kernels trace.bin");
    let later = kernels.iter().find(|kernel| kernel["name"] == "later");
    assert_eq!(later.unwrap()["count"], 10);
    let trace = machine.trace();
    let holes = records_of!(trace, Hole);
    assert!(
        holes
            .iter()
            .any(|hole| hole.cause == HoleCause::NOT_RECORDED)
    );
}
