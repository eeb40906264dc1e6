//! The probe of an earlier release works with this sampler, and its viewer with this sampler's
//! traces. `tests/released/README.md` has the method.
#![cfg(target_os = "linux")]

mod commands;
mod real;
mod replay;
mod viewer;

use harness::Machine;
use recordings::records_of;
use wire::Kind;

/// Asserts that `trace.bin` has all that the program did in [`harness::Release::STEPS`].
#[track_caller]
fn assert_steps_are_recorded(machine: &Machine) {
    let trace = machine.trace();
    assert_eq!(
        trace.names(Kind::Kernel),
        [
            "_Z4slowv",
            "_Z4slowv",
            "_Z5quickv",
            "_Z5quickv",
            "_Z5quickv"
        ]
    );
    assert_eq!(trace.names(Kind::Mark), ["begin"]);
    assert_eq!(trace.names(Kind::Range), ["step"]);
    let launch = "cuLaunchKernel";
    let wait = "cuStreamSynchronize";
    assert_eq!(
        trace.names(Kind::Call),
        [launch, wait, launch, wait, launch, launch, launch, wait]
    );

    let range = trace.of_kind(Kind::Range)[0].event;
    let mut durations = Vec::new();
    for kernel in trace.of_kind(Kind::Kernel) {
        let shape = kernel.shape.unwrap();
        assert_eq!([shape.grid, shape.block], [[4, 1, 1], [32, 1, 1]]);
        assert_eq!(shape.registers, 16);
        assert_eq!(kernel.event.lane, 7);
        assert!(
            range.start < kernel.event.start && kernel.event.end < range.end,
            "{kernel:?} {range:?}"
        );
        durations.push(kernel.event.duration());
    }
    durations.sort();
    assert_eq!(durations, [20, 20, 20, 2_000_000, 3_000_000]);

    let process = records_of!(trace, Process).pop().unwrap();
    assert_eq!(process.name, "stand-in-progra");
    assert!(process.cupti.starts_with("13.0 "), "{process:?}");
    assert_eq!(
        records_of!(trace, Thread).pop().unwrap().name,
        "stand-in-progra"
    );
    assert_eq!(records_of!(trace, Device).pop().unwrap().sm_count, 132);
    assert!(records_of!(trace, ProcessEnd)[0].flushed);
    assert!(
        trace
            .events
            .iter()
            .any(|sample| sample.name == "thread.cpu_wait")
    );
    assert_eq!(trace.notes(), "");

    let summary = machine.summary();
    assert_eq!(summary["complete"], true, "{summary}");
    assert_eq!(summary["lost_events"], 0, "{summary}");
    assert_eq!(summary["unknown"], serde_json::json!([]), "{summary}");
    assert_eq!(summary["first_failing_call"]["status"], 700, "{summary}");
}
