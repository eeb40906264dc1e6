//! What a recording holds.

use std::collections::BTreeSet;

use harness::{Finished, Machine};
use recordings::{Decoded, Resolved, records_of};
use wire::{Event, Kind};

use crate::{assert_has, summary, trace};

/// What came through CUPTI, with times from the first event.
fn activity(decoded: &Decoded, has_later_fields: bool) -> Vec<Resolved> {
    let is_activity = |resolved: &&Resolved| resolved.event.kind.code() <= Kind::Overhead.code();
    let mut events: Vec<Resolved> = decoded.events.iter().filter(is_activity).cloned().collect();
    // Before 11.0 a flush names no thread, and is taken for the probe's own.
    events.retain(|it| {
        has_later_fields || (it.event.kind, it.event.op) != (Kind::Overhead, wire::codes::Overhead::FLUSH.0)
    });
    let zero = events.iter().map(|resolved| resolved.event.start).min().unwrap();
    for Resolved { event, .. } in &mut events {
        (event.start, event.end) = (event.start - zero, event.end - zero);
        match event.kind {
            Kind::Kernel if !has_later_fields => event.value = 0,
            // Older releases name the thread that reports a stall, which in a replay is not the recorded one.
            Kind::Overhead if !has_later_fields => (event.correlation, event.lane) = (0, 0),
            _ => {}
        }
    }
    events.sort_by_key(|resolved| resolved.event);
    events
}

#[test]
fn real_recordings_pass_through_the_probe_to_the_nanosecond() {
    for totals in &recordings::ALL[..3] {
        let machine = Machine::default();
        let finished = machine.record(&format!("replay={}", totals.name));
        let (recorded, expected) = (trace(&machine), recordings::load(totals.name).decoded());
        assert!(activity(&recorded, true) == activity(&expected, true), "{}", totals.name);
        assert_eq!(recorded.of_kind(Kind::Range).len(), expected.of_kind(Kind::Range).len());
        assert_has(&finished.stderr, "nothing lost");

        let summary = summary(&machine);
        assert_eq!((&summary["kernels"], &summary["complete"]), (&totals.kernels.into(), &true.into()));
        assert_eq!(summary["devices"][0]["busy_ns"], totals.busy_ns);
    }
}

#[test]
fn one_build_reads_every_release_of_cupti() {
    let expected = activity(&recordings::load("graph").decoded(), false);
    for release in ["10.2", "11.4", "11.8", "12.2", "12", "13"] {
        let machine = Machine::with_cupti(release);
        let mut sampler = machine.sampler("-- stand-in-program call=cuCtxGetCurrent replay=graph sleep=300");
        let finished = Finished::of(sampler.env("STAND_IN_NVML_CC", "7.5"));
        assert!(finished.status.success(), "{release}: {}", finished.stderr);
        let recorded = trace(&machine);
        assert!(activity(&recorded, false) == expected, "{release}");
        assert!(records_of!(recorded, ProcessEnd)[0].flushed && recorded.notes().is_empty(), "{release}");
        let in_graph = recorded.of_kind(Kind::Kernel).iter().filter(|kernel| kernel.event.value != 0).count();
        assert_eq!(in_graph, if release == "10.2" { 0 } else { 20_000 });
    }
}

#[test]
fn nvtx_ranges_keep_their_text_domain_and_thread() {
    let machine = Machine::default();
    machine.record("nvtx-tour push=unclosed mark=end");
    let recorded = trace(&machine);
    let labels = |kind| -> BTreeSet<(String, String, i64)> {
        recorded
            .of_kind(kind)
            .iter()
            .map(|found| (found.domain.clone(), found.name.clone(), found.event.value))
            .collect()
    };
    let label = |domain: &str, text: &str, value| (domain.to_owned(), text.to_owned(), value);
    let ranges = [label("", "wide 测试", 0), label("vision", "registered", 0), label("", "ascii", Event::UNNESTED)];
    assert_eq!(labels(Kind::Range), ranges.into());
    assert_eq!(labels(Kind::Mark), [label("vision", "ascii", 0), label("", "end", 0)].into());
    assert!(labels(Kind::OpenRange).contains(&label("", "unclosed", 0)));

    let range = |name: &str| recorded.of_kind(Kind::Range).iter().find(|range| range.name == name).unwrap().event;
    assert!(range("wide 测试").end <= range("registered").end, "each domain has its own stack");
    let thread =
        records_of!(recorded, Thread).into_iter().rfind(|thread| thread.id == range("ascii").thread()).unwrap();
    assert_eq!(thread.name, "camera");
}

#[test]
fn ever_new_range_names_all_arrive() {
    let machine = Machine::default();
    machine.record("ranges=100000");
    let names: BTreeSet<String> = trace(&machine).of_kind(Kind::Range).iter().map(|range| range.name.clone()).collect();
    assert_eq!(names.len(), 100_000);
}

#[test]
fn children_are_recorded_through_fork_and_a_shell() {
    let machine = Machine::default();
    let script = "stand-in-program push=a fork launch=3 pop join launch=5 pop & env stand-in-program launch=7; wait";
    assert!(Finished::of(machine.sampler("-- sh -c").arg(script)).status.success());
    let recorded = trace(&machine);
    let kernels_of = |process| recorded.of_kind(Kind::Kernel).iter().filter(|kernel| kernel.process == process).count();
    assert_eq!((1..=3).map(wire::ProcessId).map(kernels_of).collect::<BTreeSet<_>>(), [3, 5, 7].into());
    assert_eq!(recorded.of_kind(Kind::Range).len(), 1, "a child does not inherit open ranges");
}

#[test]
fn a_child_forked_after_cuda_started_leaves_cupti_alone() {
    let machine = Machine::default();
    machine.record("launch=2 fork push=loader pop join launch=2");
    let recorded = trace(&machine);
    assert_eq!((recorded.of_kind(Kind::Kernel).len(), recorded.of_kind(Kind::Range).len()), (4, 1));
    assert!(records_of!(recorded, ProcessEnd).iter().all(|end| end.flushed));
}

#[test]
fn a_gpu_is_its_uuid_whatever_each_process_calls_it() {
    let machine = Machine::default();
    let script = "STAND_IN_DEVICES=2 stand-in-program launch=1; STAND_IN_DEVICES=1,2,0 stand-in-program launch=10 device=1 launch=100";
    assert!(Finished::of(machine.sampler("-- sh -c").arg(script).env("STAND_IN_NVML_GPUS", "3")).status.success());
    let recorded = trace(&machine);
    let kernels_on =
        |device| recorded.of_kind(Kind::Kernel).iter().filter(|kernel| kernel.event.device == device).count();
    assert_eq!([0, 1, 2].map(wire::DeviceId).map(kernels_on), [0, 10, 101]);
}

#[test]
fn equal_pids_and_wrapping_correlations_stay_apart() {
    if !harness::have("unshare") {
        return;
    }
    let machine = Machine::default();
    let rank = "unshare --map-root-user --pid --fork stand-in-program correlation=4294967294 run=500 run=500 run=500";
    let finished = Finished::of(machine.sampler("-- sh -c").arg(format!("{rank} && {rank}")));
    assert!(finished.status.success(), "{}", finished.stderr);
    let summary = summary(&machine);
    let pids: Vec<_> = summary["processes"].as_array().unwrap().iter().map(|process| process["pid"].clone()).collect();
    assert_eq!((pids, &summary["kernels"]), (vec![1.into(), 1.into()], &6.into()));
    assert_eq!(summary["devices"][0]["unknown_ns"], 0, "every kernel finds its launch call");
}

#[test]
fn the_trace_holds_the_command_and_the_node_but_never_the_environment() {
    let machine = Machine::default();
    let mut sampler = machine.sampler("-- stand-in-program launch-until=go");
    let sampler = crate::start(sampler.arg("say=two words").env("SECRET", "hunter2"));
    let wanted = ["gpu0.load", "gpu0.temp", "cpu.load", "ram.used"];
    harness::wait_for("samples", || {
        let names: BTreeSet<String> = trace(&machine).events.into_iter().map(|resolved| resolved.name).collect();
        wanted.iter().all(|name| names.contains(*name)).then_some(())
    });
    machine.touch("go");
    assert_eq!(crate::finish(sampler).stdout, "two words\n");
    let header = records_of!(trace(&machine), Header).pop().unwrap();
    assert_eq!(shlex::split(&header.command).unwrap(), ["stand-in-program", "launch-until=go", "say=two words"]);
    assert!(!header.driver.is_empty() && !header.system.is_empty() && header.wall_ns > 0);
    assert!(!std::fs::read(machine.path("trace.bin")).unwrap().windows(7).any(|bytes| bytes == b"hunter2"));
}
