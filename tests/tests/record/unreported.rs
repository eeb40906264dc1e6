//! GPU work that CUPTI leaves out, or times wrongly, is never shown as idle time.

use harness::{Finished, Machine, assert_has};
use wire::Kind;
use wire::codes::HoleCause;

const MILLISECOND: u64 = 1_000_000;

/// What a recording says of the time between two kernels.
struct Outcome {
    /// The sampler's messages.
    said: String,
    /// The GPU's unknown time.
    unknown_ns: u64,
}

impl Outcome {
    fn of(machine: &Machine, said: String) -> Self {
        Outcome {
            said,
            unknown_ns: machine.summary()["devices"][0]["unknown_ns"]
                .as_u64()
                .unwrap(),
        }
    }
}

/// Records the steps between two kernels.
fn around(machine: &Machine, steps: &str) -> Outcome {
    let finished = machine.record(&format!("launch=1 {steps} launch=1"));
    Outcome::of(machine, finished.stderr)
}

#[test]
fn a_launch_without_work_that_is_waited_for_makes_that_time_unknown() {
    for is_found_while_running in [false, true] {
        let machine = Machine::default();
        let steps = "launch=1 call=cuGraphLaunch block=50 sleep=200 wait=end launch=1";
        let sampler = machine.start_sampler(&format!("stand-in-program {steps}"));
        if is_found_while_running {
            machine.wait_for_hole(HoleCause::UNREPORTED);
        }
        machine.touch("end");
        let Outcome { said, unknown_ns } = Outcome::of(&machine, sampler.succeed());
        assert_has(&said, "launched and waited for, but is not in the trace");
        assert!(!said.contains("nothing lost"), "{said}");
        let report = machine.summary();
        assert!(
            unknown_ns >= 50 * MILLISECOND
                && report["devices"][0]["host_ns"].as_u64() >= Some(200 * MILLISECOND)
        );
        assert_eq!(report["unknown"][0]["cause"], HoleCause::UNREPORTED.name());
    }
}

#[test]
fn launches_that_rightly_have_no_work_change_nothing() {
    let captured =
        "call=cuStreamBeginCapture_v2 call=cuLaunchKernel call=cuStreamEndCapture block=20";
    let never_waited_for = "call=cuLaunchKernel sleep=20";
    let conditional = "call=cuGraphConditionalHandleCreate graph call=cuStreamSynchronize";
    for steps in [
        captured,
        never_waited_for,
        conditional,
        "graph block=20",
        "queued=20",
    ] {
        let machine = Machine::default();
        let Outcome { said, unknown_ns } = around(&machine, steps);
        assert!(
            said.contains("nothing lost") && unknown_ns == 0,
            "{steps}: {said}"
        );
    }
}

#[test]
fn a_graph_that_is_only_partly_reported_makes_its_time_unknown() {
    for (release, cause) in [
        ("12", "cuGraphConditionalHandleCreate"),
        ("13", "cuGraphUpload"),
    ] {
        let Outcome { said, unknown_ns } = around(
            &Machine::with_cupti(release),
            &format!("call={cause} graph block=50"),
        );
        assert!(
            said.contains("is not in the trace") && unknown_ns >= 50 * MILLISECOND,
            "{cause}: {said}"
        );
    }
}

#[test]
fn a_kernel_that_lies_well_before_its_call_is_counted_as_lost_and_not_drawn() {
    let machine = Machine::default();
    let said = around(&machine, "sleep=300 early=100 early=2").said;
    assert_has(&said, "1 event lost (records came without usable times)");
    assert_eq!(machine.summary()["kernels"], 3);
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
        let Outcome { said, unknown_ns } = around(&machine, steps);
        assert!(
            said.contains("nothing lost") && unknown_ns >= 49 * MILLISECOND,
            "{steps}: {unknown_ns} {said}"
        );
    }
}

#[test]
fn child_kernels_are_recorded() {
    let machine = Machine::with_cupti("10.2");
    let mut sampler = machine.sampler("stand-in-program child-kernel call=cuStreamSynchronize");
    assert_has(
        &Finished::of(sampler.env("STAND_IN_NVML_CC", "5.3")).stderr,
        "nothing lost",
    );
    assert_eq!(machine.trace().names(Kind::Kernel), ["odd"]);
}

#[test]
fn a_graph_that_starts_on_the_host_runs_on_a_real_device() {
    let machine = Machine::default();
    let mut sampler = machine.sampler("--graphs whole stand-in-program launch=1 host-graph");
    assert_has(&Finished::of(&mut sampler).stderr, "nothing lost");
    assert_eq!(machine.summary()["devices"].as_array().unwrap().len(), 1);
    assert_eq!(machine.trace().count(Kind::Graph), 1);
}
