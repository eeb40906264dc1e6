//! Processes that end without a normal exit, or with one at a bad moment.

use std::time::{Duration, Instant};

use harness::{Machine, Running, assert_has, wait_for};
use recordings::records_of;
use rustix::process::Signal;
use wire::Kind;
use wire::codes::HoleCause;

use crate::assert_accounted_for;

#[test]
fn a_forked_worker_keeps_every_range_when_it_skips_its_exit_handlers() {
    // The worker's first ranges have been flushed when it makes its last ones, and ends.
    for (first, last) in [(0, 1), (100, 100), (0, 100_000)] {
        let machine = Machine::default();
        let worker =
            format!("ranges={first} wait=flushed ranges={last} mark=last push=open _exit=0");
        let sampler =
            machine.start_sampler(&format!("stand-in-program launch=10 fork {worker} join"));
        machine.wait_for_events(Kind::Range, first);
        machine.touch("flushed");
        let said = sampler.succeed();
        assert_has(&said, "nothing lost");
        let recorded = machine.trace();
        assert_eq!(recorded.count(Kind::Range), first + last, "{said}");
        assert_eq!(recorded.count(Kind::Mark), 1);
        assert_eq!(
            recorded
                .of_kind(Kind::OpenRange)
                .iter()
                .filter(|range| range.name == "open")
                .count(),
            1
        );
    }
}

#[test]
fn a_killed_process_leaves_all_it_had_for_a_stopped_sampler_and_counts_the_rest() {
    let machine = Machine::default();
    let script =
        "stand-in-program mark=first wait=stopped noise=1200 raise=9; stand-in-program touch=ended";
    let sampler = Running::start(machine.sampler("sh -c").arg(script));
    machine.wait_for_events(Kind::Mark, 1);
    sampler.signal(Signal::STOP);
    machine.touch("stopped");
    machine.wait_for_touch("ended");
    sampler.signal(Signal::CONT);
    assert_has(&sampler.finish().stderr, "events lost");
    let recorded = machine.trace();
    assert!(recorded.count(Kind::Mark) > 750, "24 MiB hold that many");
    assert_accounted_for(&recorded, 1201, HoleCause::PROBE_QUEUE);
}

#[test]
fn an_end_right_after_cuda_has_started_is_never_called_nothing_lost() {
    let machine = Machine::default();
    for _ in 0..10 {
        let said = machine
            .run_sampler("--force stand-in-program launch=100 _exit=0")
            .stderr;
        assert_has(&said, "the last moments of 1 process are unknown");
        assert!(
            !said.contains("no process started CUDA") && !said.contains("may not know the GPU"),
            "{said}"
        );
    }
}

#[test]
fn exit_from_a_handler_inside_an_nvtx_call_loses_nothing() {
    let machine = Machine::default();
    let said = machine.record("launch=5 ranges=70 exit-inside=nvtx").stderr;
    assert_has(&said, "recorded 5 kernels, 70 ranges");
    assert_has(&said, "nothing lost");
}

#[test]
fn an_exit_whose_last_flush_is_stuck_waits_once_however_many_recordings_came_before() {
    const RECORDINGS: u32 = 8;
    let machine = Machine::default();
    let service =
        machine.start_sampler("standby stand-in-program launch-until=end exit-inside=cuda");
    let mut recorder = machine.start_sampler("");
    machine.wait_for_events(Kind::Kernel, 1);
    for _ in 1..RECORDINGS {
        machine.run_sampler("stop");
        recorder.finish();
        std::fs::remove_file(machine.path("trace.bin")).unwrap();
        recorder = machine.start_sampler("");
        machine.wait_for_events(Kind::Kernel, 1);
    }

    let began = Instant::now();
    machine.touch("end");
    assert!(service.finish().status.success());
    // This limit tells one wait of 0.55 s from nine, and is no speed target.
    assert!(
        began.elapsed() < Duration::from_millis(550) * RECORDINGS,
        "{:?}",
        began.elapsed()
    );
    let end = wait_for("the process's end", || {
        records_of!(machine.trace(), ProcessEnd).pop()
    });
    assert!(!end.flushed, "the flush was not stuck");
    machine.run_sampler("stop");
    recorder.finish();
}

#[test]
fn cancelled_threads_and_rough_forks_run_as_they_do_alone() {
    for step in ["cancel-threads", "fork-inside-nvtx", "raw-fork"] {
        let machine = Machine::default();
        machine.record(&format!("mark=first {step} mark=last"));
        assert_eq!(machine.summary()["exit"]["status"], 0, "{step}");
    }
}
