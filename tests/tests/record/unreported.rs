//! GPU work that CUPTI leaves out, or times wrongly, is never shown as idle time.

use harness::{Finished, Machine};
use wire::codes::HoleCause;

use crate::{assert_has, summary};

const MILLISECOND: u64 = 1_000_000;

/// Takes the steps between two kernels. Returns what the sampler said, and the GPU's unknown time.
fn around(machine: &Machine, steps: &str) -> (String, u64) {
    let said = machine.record(&format!("launch=1 {steps} launch=1")).stderr;
    (said, summary(machine)["devices"][0]["unknown_ns"].as_u64().unwrap())
}

#[test]
fn a_launch_without_work_that_is_waited_for_makes_that_time_unknown() {
    // With the pause, it is found while the program runs; without, at its end.
    for pause in ["", "sleep=1500"] {
        let machine = Machine::default();
        let (said, unknown_ns) = around(&machine, &format!("call=cuGraphLaunch block=50 sleep=200 {pause}"));
        assert_has(&said, "launched and waited for, but is not in the trace");
        assert!(!said.contains("nothing lost"), "{said}");
        let report = summary(&machine);
        assert!(unknown_ns >= 50 * MILLISECOND && report["devices"][0]["host_ns"].as_u64() >= Some(200 * MILLISECOND));
        assert_eq!(report["unknown"][0]["cause"], HoleCause::UNREPORTED.name());
    }
}

#[test]
fn launches_that_rightly_have_no_work_change_nothing() {
    let captured = "call=cuStreamBeginCapture_v2 call=cuLaunchKernel call=cuStreamEndCapture block=20";
    let never_waited_for = "call=cuLaunchKernel sleep=20";
    let conditional = "call=cuGraphConditionalHandleCreate graph call=cuStreamSynchronize";
    for steps in [captured, never_waited_for, conditional, "graph block=20", "queued=20"] {
        let machine = Machine::default();
        let (said, unknown_ns) = around(&machine, steps);
        assert!(said.contains("nothing lost") && unknown_ns == 0, "{steps}: {said}");
    }
}

#[test]
fn a_graph_that_is_only_partly_reported_makes_its_time_unknown() {
    for (release, cause) in [("12", "cuGraphConditionalHandleCreate"), ("13", "cuGraphUpload")] {
        let (said, unknown_ns) = around(&Machine::with_cupti(release), &format!("call={cause} graph block=50"));
        assert!(said.contains("is not in the trace") && unknown_ns >= 50 * MILLISECOND, "{cause}: {said}");
    }
}

#[test]
fn a_kernel_that_lies_well_before_its_call_is_counted_as_lost_and_not_drawn() {
    let machine = Machine::default();
    let (said, _) = around(&machine, "sleep=300 early=100 early=2");
    assert_has(&said, "1 event lost (records came without usable times)");
    assert_eq!(summary(&machine)["kernels"], 3);
}

#[test]
fn a_stream_that_waits_for_the_host_or_another_engine_is_not_blamed_on_launching() {
    let cases = [
        ("13.1", "host-function=50"),
        ("12", "call=cuLaunchHostFunc queued=50"),
        ("12", "call=cuWaitExternalSemaphoresAsync queued=50"),
    ];
    for (release, steps) in cases {
        let machine = Machine::with_cupti(release);
        let (said, unknown_ns) = around(&machine, steps);
        assert!(said.contains("nothing lost") && unknown_ns >= 49 * MILLISECOND, "{steps}: {unknown_ns} {said}");
    }
}

#[test]
fn child_kernels_are_recorded() {
    let machine = Machine::with_cupti("10.2");
    let mut sampler = machine.sampler("stand-in-program child-kernel call=cuStreamSynchronize");
    assert_has(&Finished::of(sampler.env("STAND_IN_NVML_CC", "5.3")).stderr, "nothing lost");
    let trace = crate::trace(&machine);
    assert_eq!(Vec::from_iter(trace.of_kind(wire::Kind::Kernel).iter().map(|it| it.name.as_str())), ["odd"]);
}

#[test]
fn a_graph_that_starts_on_the_host_runs_on_a_real_device() {
    let machine = Machine::default();
    let mut sampler = machine.sampler("--graphs whole stand-in-program launch=1 host-graph");
    assert_has(&Finished::of(&mut sampler).stderr, "nothing lost");
    assert_eq!(summary(&machine)["devices"].as_array().unwrap().len(), 1);
    assert_eq!(crate::trace(&machine).of_kind(wire::Kind::Graph).len(), 1);
}
