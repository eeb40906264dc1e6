//! `--delay` and `--capture-range`.

use harness::{Machine, assert_has};
use recordings::{Decoded, records_of};
use wire::Kind;

use crate::has_kernels;

/// Records two windows with 30 kernels in all, among kernels that must stay out.
fn record_windows(machine: &Machine, range: &str, begin: &str, end: &str) -> Decoded {
    let outside = "kernel=outside sleep=30 launch=50 sleep=30";
    let first = format!("{begin} kernel=inside launch=5 launch=5 sleep=1 {end}");
    let second = format!("{begin} kernel=inside launch=10 sleep=300 launch=10 sleep=1 {end}");
    let steps = [outside, &first, outside, &second, outside].join(" ");
    machine
        .start_sampler(&format!(
            "--capture-range {range} -- stand-in-program {steps}"
        ))
        .succeed();
    machine.trace()
}

#[test]
fn each_capture_range_is_kept_and_the_time_between_is_unknown() {
    for (range, begin, end) in [
        (
            "cudaProfilerApi",
            "call=cuProfilerStart",
            "call=cuProfilerStop",
        ),
        ("nvtx:step*", "push=step7", "pop"),
    ] {
        let machine = Machine::default();
        let trace = record_windows(&machine, range, begin, end);
        assert_eq!(trace.names(Kind::Kernel), ["inside"; 30], "{range}");
        let holes = records_of!(trace, Hole);
        let report = machine.summary();
        for kernel in trace.of_kind(Kind::Kernel) {
            assert!(
                !holes
                    .iter()
                    .any(|hole| (hole.start_ns..hole.end_ns).contains(&kernel.event.start))
            );
        }
        let gpu = &report["devices"][0];
        assert!(
            gpu["unknown_ns"].as_u64().unwrap() >= 60_000_000,
            "{report}"
        );
        assert!(gpu["host_ns"].as_u64().unwrap() >= 300_000_000, "{report}");
        assert_eq!(report["lost_events"], 0);
    }
}

#[test]
fn a_capture_range_that_never_comes_is_explained() {
    let machine = Machine::default();
    let trace = record_windows(&machine, "nvtx:epoch", "push=step", "pop");
    assert!(!has_kernels(&trace));
    assert_has(&trace.notes(), "none ran within an NVTX range named epoch");
    assert_has(
        &machine.run_sampler("--capture-range step").stderr,
        "nvtx:NAME",
    );
}

#[test]
fn nothing_before_the_delay_is_kept_or_called_idle() {
    let machine = Machine::default();
    let recorder = machine.start_sampler("--delay 1s -- stand-in-program launch-until=end");
    machine.wait_for_trace("trace.bin", has_kernels);
    machine.touch("end");
    recorder.succeed();
    let trace = machine.trace();
    assert_eq!(records_of!(trace, Header)[0].begin_ns, 1_000_000_000);
    assert!(
        trace
            .events
            .iter()
            .all(|resolved| resolved.event.end >= 1_000_000_000)
    );
    assert_has(
        &machine
            .start_sampler("--delay 1h -- stand-in-program launch=5")
            .succeed(),
        "within its --delay",
    );
}
