//! Whatever happens, the program is unharmed and what is missing is marked.

use harness::{Finished, Machine};
use recordings::records_of;
use rustix::process::Signal;
use wire::Kind;
use wire::codes::HoleCause;

use crate::{assert_accounted_for, assert_has, finish, send, start, summary, trace, wait_for_kernels};

fn unknown_causes(machine: &Machine) -> Vec<String> {
    summary(machine)["unknown"].as_array().unwrap().iter().map(|span| span["cause"].as_str().unwrap().into()).collect()
}

#[test]
fn a_program_that_is_killed_or_skips_its_exit_handlers_leaves_an_unknown_tail() {
    for ending in ["raise=9", "_exit=0"] {
        let machine = Machine::default();
        let sampler = start(&mut machine.sampler(&format!("stand-in-program push=open launch=50 wait=go {ending}")));
        wait_for_kernels(&machine, 50);
        harness::wait_for("the open range", || trace(&machine).of_kind(Kind::OpenRange).pop().cloned());
        machine.touch("go");
        assert_has(&finish(sampler).stderr, "last moments of 1 process are unknown");
        assert_eq!(unknown_causes(&machine), [HoleCause::TAIL.name()]);
    }
}

#[test]
fn the_program_outlives_a_killed_sampler_and_the_trace_opens() {
    let machine = Machine::default();
    let steps = "launch-until=go launch=2000 sleep=300 push=a pop launch=2000 say=unharmed";
    let sampler = start(&mut machine.sampler(&format!("stand-in-program {steps}")));
    wait_for_kernels(&machine, 20);
    send(sampler.id(), Signal::KILL);
    machine.touch("go");
    assert_eq!(finish(sampler).stdout, "unharmed\n");
    let summary = summary(&machine);
    assert!(summary["kernels"].as_u64().unwrap() >= 20 && summary["complete"] == false);
}

#[test]
fn a_stopped_sampler_costs_events_that_are_counted_and_never_holds_the_program() {
    let machine = Machine::default();
    let steps = "launch=1 wait=stopped noise=1200 kernel=new launch=500 sleep=300 touch=launched wait=resumed launch=7";
    let sampler = start(&mut machine.sampler(&format!("stand-in-program {steps}")));
    wait_for_kernels(&machine, 1);
    send(sampler.id(), Signal::STOP);
    machine.touch("stopped");
    machine.wait_for_touch("launched");
    send(sampler.id(), Signal::CONT);
    // It comes last, so nothing is queued any more once it is in the file.
    harness::wait_for("the probe's hole", || {
        records_of!(trace(&machine), Hole).into_iter().find(|hole| hole.cause == HoleCause::PROBE_QUEUE).map(drop)
    });
    machine.touch("resumed");
    assert_has(&finish(sampler).stderr, HoleCause::PROBE_QUEUE.name());
    let recorded = trace(&machine);
    assert_accounted_for(&recorded, 1200 + 2 * 508, HoleCause::PROBE_QUEUE);
    let last = recorded.of_kind(Kind::Kernel).pop().unwrap();
    assert_eq!(last.name, "new", "a name that was dropped is defined again");
}

#[test]
fn what_the_probe_kept_for_a_stopped_sampler_reaches_the_file_whole() {
    let machine = Machine::default();
    let steps = "launch=1 wait=stopped ranges=400000 launch=1 sleep=300 touch=launched wait=resumed";
    let sampler = start(&mut machine.sampler(&format!("stand-in-program {steps}")));
    wait_for_kernels(&machine, 1);
    send(sampler.id(), Signal::STOP);
    machine.touch("stopped");
    machine.wait_for_touch("launched");
    send(sampler.id(), Signal::CONT);
    harness::wait_for("the end of the backlog", || {
        Some(summary(&machine)).filter(|report| report["kernels"] == 2 || report["lost_events"] != 0)
    });
    machine.touch("resumed");
    let finished = finish(sampler);
    assert_eq!(trace(&machine).of_kind(Kind::Range).len(), 400_000, "{}", finished.stderr);
}

#[test]
fn programs_start_and_exit_while_the_sampler_is_stopped() {
    let machine = Machine::default();
    let script = "stand-in-program launch=1 wait=stopped noise=400; stand-in-program launch=5 touch=done";
    let sampler = start(machine.sampler("sh -c").arg(script));
    wait_for_kernels(&machine, 1);
    send(sampler.id(), Signal::STOP);
    machine.touch("stopped");
    machine.wait_for_touch("done");
    send(sampler.id(), Signal::CONT);
    let finished = finish(sampler);
    assert!(finished.status.success() && !finished.stderr.contains("nothing lost"), "{}", finished.stderr);
    assert_has(&finished.stderr, "started CUDA while the sampler was stopped");
    assert_eq!(trace(&machine).of_kind(Kind::Mark).len(), 400, "the first program left its backlog behind");
    assert_eq!(unknown_causes(&machine), [HoleCause::NOT_RECORDED.name()]);
}

#[test]
fn a_program_that_execs_is_recorded_on_both_sides_and_the_seam_is_unknown() {
    let machine = Machine::default();
    let sampler = start(&mut machine.sampler("stand-in-program launch=3 wait=go exec launch=4 say=unharmed"));
    wait_for_kernels(&machine, 3);
    machine.touch("go");
    assert_eq!(finish(sampler).stdout, "unharmed\n");
    let report = summary(&machine);
    assert_eq!((&report["kernels"], report["processes"].as_array().unwrap().len()), (&7.into(), 2));
    assert_eq!(unknown_causes(&machine), [HoleCause::TAIL.name()]);
}

#[test]
fn a_program_may_close_and_reuse_every_descriptor() {
    let machine = Machine::default();
    machine.record("launch=5 reuse-descriptors=mine launch=5 sleep=300 launch=5");
    assert_eq!(std::fs::read(machine.path("mine")).unwrap(), b"");
    assert_eq!(trace(&machine).of_kind(Kind::Kernel).len(), 15);
}

#[test]
fn records_that_cupti_drops_or_cannot_time_are_counted_and_marked() {
    let machine = Machine::default();
    let finished = machine.record("launch=2 dropped=40 untimed launch=2 kernel=stuck hang");
    assert_has(&finished.stderr, "42 events lost");
    assert_has(&finished.stderr, "the last kernel that CUPTI reported came without times: stuck");
    let summary = summary(&machine);
    assert_eq!((&summary["kernels"], &summary["lost_events"]), (&4.into(), &42.into()));
}

#[test]
fn time_behind_an_unfinished_kernel_is_never_called_complete() {
    let machine = Machine::with_cupti("12");
    let sampler =
        start(&mut machine.sampler("stand-in-program launch=1 wait=go hang mark=hung sleep=600 mark=later wait=end"));
    wait_for_kernels(&machine, 1);
    machine.touch("go");
    let marks = || trace(&machine).of_kind(Kind::Mark).iter().map(|mark| mark.event.start).collect::<Vec<_>>();
    let hung_ns = harness::wait_for("both marks", || (marks().len() == 2).then(|| marks()[0]));
    let recorded = trace(&machine);
    let last = records_of!(recorded, Checkpoint)
        .into_iter()
        .rfind(|checkpoint| checkpoint.process == wire::ProcessId(1))
        .unwrap();
    assert!(last.complete_ns <= hung_ns && recorded.notes().is_empty(), "{}", recorded.notes());
    machine.touch("end");
    finish(sampler);
}

#[test]
fn a_cleaned_runtime_folder_is_made_again() {
    let machine = Machine::default();
    let script = r#"stand-in-program launch=5; rm -r "$GPTUI_DIR" || exit
        until [ -e "$CUDA_INJECTION64_PATH" ] && sampler status; do sleep 0.01; done; stand-in-program launch=500"#;
    let finished = Finished::of(machine.sampler("sh -c").arg(script));
    assert!(finished.status.success() && !finished.stderr.contains("nothing lost"), "{}", finished.stderr);
    assert_has(&finished.stderr, "was cleaned, and has been made again");
    assert_eq!(trace(&machine).of_kind(Kind::Kernel).len(), 505);
}

#[test]
fn kernels_that_go_unseen_are_never_called_nothing_lost() {
    let takeover = Machine::default().record("launch=1 sleep=400 take-over launch=5 sleep=400");
    for said in [takeover.stderr, Machine::without_cupti().record("launch=5").stderr] {
        assert_has(&said, "some of it may be missing");
    }
}
