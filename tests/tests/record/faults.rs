//! Whatever happens, the program is unharmed and what is missing is marked.

use harness::{Finished, Machine, Running, assert_has, wait_until};
use recordings::records_of;
use rustix::process::Signal;
use wire::codes::HoleCause;
use wire::{Kind, ProcessId};

use crate::assert_accounted_for;

fn unknown_causes(machine: &Machine) -> Vec<String> {
    machine.summary()["unknown"]
        .as_array()
        .unwrap()
        .iter()
        .map(|span| span["cause"].as_str().unwrap().into())
        .collect()
}

#[test]
fn a_program_that_is_killed_or_skips_its_exit_handlers_leaves_an_unknown_tail() {
    for ending in ["raise=9", "_exit=0"] {
        let machine = Machine::default();
        let sampler = machine.start_sampler(&format!(
            "stand-in-program push=open launch=50 wait=go {ending}"
        ));
        machine.wait_for_events(Kind::Kernel, 50);
        machine.wait_for_events(Kind::OpenRange, 1);
        machine.touch("go");
        assert_has(
            &sampler.finish().stderr,
            "last moments of 1 process are unknown",
        );
        assert_eq!(unknown_causes(&machine), [HoleCause::TAIL.name()]);
    }
}

#[test]
fn the_program_outlives_a_killed_sampler_and_the_trace_opens() {
    let machine = Machine::default();
    // The pause lets the probe find the sampler gone. It then flushes no more, so there is no flush
    // to wait for.
    let steps = "launch-until=go launch=2000 sleep=300 push=a pop launch=2000 say=unharmed";
    let sampler = machine.start_sampler(&format!("stand-in-program {steps}"));
    machine.wait_for_events(Kind::Kernel, 20);
    sampler.signal(Signal::KILL);
    machine.touch("go");
    assert_eq!(sampler.finish().stdout, "unharmed\n");
    let summary = machine.summary();
    assert!(summary["kernels"].as_u64().unwrap() >= 20 && summary["complete"] == false);
}

#[test]
fn a_stopped_sampler_costs_events_that_are_counted_and_never_holds_the_program() {
    let machine = Machine::default();
    let steps = "unsampled-thread launch=1 wait=stopped noise=1200 kernel=new launch=500 flush \
        touch=launched wait=resumed launch=7";
    let sampler = machine.start_sampler(&format!("stand-in-program {steps}"));
    machine.wait_for_events(Kind::Kernel, 1);
    sampler.signal(Signal::STOP);
    machine.touch("stopped");
    machine.wait_for_touch("launched");
    sampler.signal(Signal::CONT);
    // The hole comes last, so nothing is queued any more once it is in the file.
    machine.wait_for_hole(HoleCause::PROBE_QUEUE);
    machine.touch("resumed");
    assert_has(&sampler.finish().stderr, HoleCause::PROBE_QUEUE.name());
    let recorded = machine.trace();
    assert_accounted_for(&recorded, 1200 + 2 * 508, HoleCause::PROBE_QUEUE);
    let last = recorded.of_kind(Kind::Kernel).pop().unwrap();
    assert_eq!(last.name, "new", "a name that was dropped is defined again");
}

#[test]
fn what_the_probe_kept_for_a_stopped_sampler_reaches_the_file_whole() {
    let machine = Machine::default();
    let steps = "launch=1 wait=stopped ranges=400000 launch=1 flush touch=launched wait=resumed";
    let sampler = machine.start_sampler(&format!("stand-in-program {steps}"));
    machine.wait_for_events(Kind::Kernel, 1);
    sampler.signal(Signal::STOP);
    machine.touch("stopped");
    machine.wait_for_touch("launched");
    sampler.signal(Signal::CONT);
    wait_until("the end of the backlog", || {
        let report = machine.summary();
        report["kernels"] == 2 || report["lost_events"] != 0
    });
    machine.touch("resumed");
    let finished = sampler.finish();
    assert_eq!(
        machine.trace().count(Kind::Range),
        400_000,
        "{}",
        finished.stderr
    );
}

#[test]
fn programs_start_and_exit_while_the_sampler_is_stopped() {
    let machine = Machine::default();
    let script =
        "stand-in-program launch=1 wait=stopped noise=400; stand-in-program launch=5 touch=done";
    let sampler = Running::start(machine.sampler("sh -c").arg(script));
    machine.wait_for_events(Kind::Kernel, 1);
    sampler.signal(Signal::STOP);
    machine.touch("stopped");
    machine.wait_for_touch("done");
    sampler.signal(Signal::CONT);
    let finished = sampler.finish();
    assert!(
        finished.status.success() && !finished.stderr.contains("nothing lost"),
        "{}",
        finished.stderr
    );
    assert_has(
        &finished.stderr,
        "started CUDA while the sampler was stopped",
    );
    assert_eq!(
        machine.trace().count(Kind::Mark),
        400,
        "the first program left its backlog behind"
    );
    assert_eq!(unknown_causes(&machine), [HoleCause::NOT_RECORDED.name()]);
}

#[test]
fn a_program_that_execs_is_recorded_on_both_sides_and_the_seam_is_unknown() {
    let machine = Machine::default();
    let sampler =
        machine.start_sampler("stand-in-program launch=3 wait=go exec launch=4 say=unharmed");
    machine.wait_for_events(Kind::Kernel, 3);
    machine.touch("go");
    assert_eq!(sampler.finish().stdout, "unharmed\n");
    let report = machine.summary();
    assert_eq!(report["kernels"], 7);
    assert_eq!(report["processes"].as_array().unwrap().len(), 2);
    assert_eq!(unknown_causes(&machine), [HoleCause::TAIL.name()]);
}

#[test]
fn a_program_may_close_and_reuse_every_descriptor() {
    let machine = Machine::default();
    machine.record("launch=5 reuse-descriptors=mine launch=5 flush launch=5");
    assert_eq!(machine.read("mine"), b"");
    assert_eq!(machine.trace().count(Kind::Kernel), 15);
}

#[test]
fn records_that_cupti_drops_or_cannot_time_are_counted_and_marked() {
    let machine = Machine::default();
    let finished = machine.record("launch=2 dropped=40 untimed launch=2 kernel=stuck hang");
    assert_has(&finished.stderr, "42 events lost");
    assert_has(
        &finished.stderr,
        "the last kernel that CUPTI reported came without times: stuck",
    );
    let summary = machine.summary();
    assert_eq!(summary["kernels"], 4);
    assert_eq!(summary["lost_events"], 42);
}

#[test]
fn time_behind_an_unfinished_kernel_is_never_called_complete() {
    let machine = Machine::with_cupti("12");
    let sampler = machine.start_sampler(
        "stand-in-program launch=1 wait=go hang mark=hung flush flush mark=later wait=end",
    );
    machine.wait_for_events(Kind::Kernel, 1);
    machine.touch("go");
    machine.wait_for_events(Kind::Mark, 2);
    let recorded = machine.trace();
    let hung_ns = recorded.of_kind(Kind::Mark)[0].event.start;
    let checkpoints = records_of!(recorded, Checkpoint);
    let last = checkpoints
        .iter()
        .rfind(|checkpoint| checkpoint.process == ProcessId(1))
        .unwrap();
    assert!(
        last.complete_ns <= hung_ns && recorded.notes().is_empty(),
        "{}",
        recorded.notes()
    );
    machine.touch("end");
    sampler.finish();
}

#[test]
fn a_cleaned_runtime_folder_is_made_again() {
    let machine = Machine::default();
    let script = r#"stand-in-program launch=5; rm -r "$GPTUI_DIR" || exit
        until [ -e "$CUDA_INJECTION64_PATH" ] && sampler status; do sleep 0.01; done; stand-in-program launch=500"#;
    let finished = Finished::of(machine.sampler("sh -c").arg(script));
    assert!(
        finished.status.success() && !finished.stderr.contains("nothing lost"),
        "{}",
        finished.stderr
    );
    assert_has(&finished.stderr, "was cleaned, and has been made again");
    assert_eq!(machine.trace().count(Kind::Kernel), 505);
}

#[test]
fn kernels_that_go_unseen_are_never_called_nothing_lost() {
    let machine = Machine::default();
    let sampler =
        machine.start_sampler("stand-in-program launch=1 flush take-over launch=5 wait=noticed");
    machine.wait_for_note("took CUPTI over");
    machine.touch("noticed");
    assert_has(&sampler.succeed(), "some of it may be missing");

    assert_has(
        &Machine::without_cupti().record("launch=5").stderr,
        "some of it may be missing",
    );
}
