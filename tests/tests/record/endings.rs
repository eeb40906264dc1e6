//! Processes that end without a normal exit, or with one at a bad moment.

use std::time::{Duration, Instant};

use harness::{Finished, Machine, wait_for};
use recordings::records_of;
use rustix::process::Signal;
use wire::Kind;
use wire::codes::HoleCause;

use crate::{assert_accounted_for, assert_has, finish, send, start, trace, wait_for_kernels};

#[test]
fn a_forked_worker_keeps_every_range_when_it_skips_its_exit_handlers() {
    for (worker, ranges) in [("ranges=1", 1), ("ranges=100 sleep=300 ranges=100", 200), ("ranges=100000", 100_000)] {
        let machine = Machine::default();
        let said = machine.record(&format!("launch=10 fork {worker} mark=last push=open _exit=0 join")).stderr;
        assert_has(&said, "nothing lost");
        let recorded = trace(&machine);
        assert_eq!(recorded.of_kind(Kind::Range).len(), ranges, "{said}");
        assert_eq!(recorded.of_kind(Kind::Mark).len(), 1);
        assert_eq!(recorded.of_kind(Kind::OpenRange).iter().filter(|range| range.name == "open").count(), 1);
    }
}

#[test]
fn a_killed_process_leaves_all_it_had_for_a_stopped_sampler_and_counts_the_rest() {
    let machine = Machine::default();
    let script = "stand-in-program mark=first wait=stopped noise=1200 raise=9; stand-in-program touch=ended";
    let sampler = start(machine.sampler("sh -c").arg(script));
    wait_for("the first mark", || trace(&machine).of_kind(Kind::Mark).pop().cloned());
    send(sampler.id(), Signal::STOP);
    machine.touch("stopped");
    machine.wait_for_touch("ended");
    send(sampler.id(), Signal::CONT);
    assert_has(&finish(sampler).stderr, "events lost");
    let recorded = trace(&machine);
    assert!(recorded.of_kind(Kind::Mark).len() > 750, "24 MiB hold that many");
    assert_accounted_for(&recorded, 1201, HoleCause::PROBE_QUEUE);
}

#[test]
fn an_end_right_after_cuda_has_started_is_never_called_nothing_lost() {
    let machine = Machine::default();
    for _ in 0..10 {
        let said = Finished::of(&mut machine.sampler("--force stand-in-program launch=100 _exit=0")).stderr;
        assert_has(&said, "the last moments of 1 process are unknown");
        assert!(!said.contains("no process started CUDA") && !said.contains("may not know the GPU"), "{said}");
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
    let service = start(&mut machine.sampler("standby stand-in-program launch-until=end exit-inside=cuda"));
    let mut recorder = None;
    for _ in 0..RECORDINGS {
        if let Some(earlier) = recorder.take() {
            Finished::of(&mut machine.sampler("stop"));
            finish(earlier);
            std::fs::remove_file(machine.path("trace.bin")).unwrap();
        }
        recorder = Some(start(&mut machine.sampler("")));
        wait_for_kernels(&machine, 1);
    }
    let began = Instant::now();
    machine.touch("end");
    assert!(finish(service).status.success());
    // It tells one wait of 0.55 s from nine, and is no speed target.
    assert!(began.elapsed() < Duration::from_millis(550) * RECORDINGS, "{:?}", began.elapsed());
    let end = wait_for("the process's end", || records_of!(trace(&machine), ProcessEnd).pop());
    assert!(!end.flushed, "the flush was not stuck");
    Finished::of(&mut machine.sampler("stop"));
    recorder.map(finish);
}

#[test]
fn cancelled_threads_and_rough_forks_run_as_they_do_alone() {
    for step in ["cancel-threads", "fork-inside-nvtx", "raw-fork"] {
        let machine = Machine::default();
        machine.record(&format!("mark=first {step} mark=last"));
        assert_eq!(crate::summary(&machine)["exit"]["status"], 0, "{step}");
    }
}
