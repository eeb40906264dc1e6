//! `--delay` and `--capture-range`.

use recordings::records_of;

use super::*;

/// Two windows with 30 kernels in all, among kernels that must stay out.
fn record_windows(machine: &Machine, range: &str, begin: &str, end: &str) -> Decoded {
    let outside = "kernel=outside sleep=30 launch=50 sleep=30";
    let window =
        |count, pause| format!("{begin} kernel=inside launch={count} sleep={pause} launch={count} sleep=1 {end}");
    let steps = [outside, &window(5, 0), outside, &window(10, 300), outside].join(" ");
    sampler(machine, &format!("--capture-range {range} -- stand-in-program {steps}")).succeed();
    read(machine, "trace.bin")
}

#[test]
fn each_capture_range_is_kept_and_the_time_between_is_unknown() {
    for (range, begin, end) in
        [("cudaProfilerApi", "call=cuProfilerStart", "call=cuProfilerStop"), ("nvtx:step*", "push=step7", "pop")]
    {
        let machine = Machine::default();
        let trace = record_windows(&machine, range, begin, end);
        assert_eq!(names(&trace, Kind::Kernel), ["inside"; 30], "{range}");
        let (holes, report) = (records_of!(trace, Hole), summary(&machine, "trace.bin"));
        let is_in_a_hole = |time| holes.iter().any(|hole| (hole.start_ns..hole.end_ns).contains(&time));
        assert!(trace.of_kind(Kind::Kernel).iter().all(|kernel| !is_in_a_hole(kernel.event.start)));
        let idle = |cause: &str| report["devices"][0][cause].as_u64().unwrap();
        assert!(idle("unknown_ns") >= 60_000_000 && idle("host_ns") >= 300_000_000, "{report}");
        assert_eq!(report["lost_events"], 0);
    }
}

#[test]
fn a_capture_range_that_never_comes_is_explained() {
    let machine = Machine::default();
    let trace = record_windows(&machine, "nvtx:epoch", "push=step", "pop");
    assert!(!has_kernels(&trace));
    assert_has(&trace.notes(), &["none ran within an NVTX range named epoch"]);
    assert_has(&sampler(&machine, "--capture-range step").wait().stderr, &["nvtx:NAME"]);
}

#[test]
fn nothing_before_the_delay_is_kept_or_called_idle() {
    let machine = Machine::default();
    let recorder = sampler(&machine, "--delay 1s -- stand-in-program launch-until=end");
    wait_for_trace(&machine, "trace.bin", has_kernels);
    machine.touch("end");
    recorder.succeed();
    let trace = read(&machine, "trace.bin");
    assert_eq!(records_of!(trace, Header)[0].begin_ns, 1_000_000_000);
    assert!(trace.events.iter().all(|resolved| resolved.event.end >= 1_000_000_000));
    assert_has(&sampler(&machine, "--delay 1h -- stand-in-program launch=5").succeed(), &["within its --delay"]);
}
