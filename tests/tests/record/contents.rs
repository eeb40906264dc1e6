//! What a recording holds.

use std::collections::BTreeSet;

use harness::{Finished, Machine, Running, assert_has, have};
use recordings::{Decoded, Resolved, records_of};
use wire::codes::Overhead;
use wire::{DeviceId, Event, Kind, ProcessId};

/// The events that came through CUPTI, with times from the first. Without `has_later_fields`, it
/// leaves out what older releases of CUPTI do not report.
fn activity(decoded: &Decoded, has_later_fields: bool) -> Vec<Resolved> {
    let mut events = decoded.events.clone();
    events.retain(|resolved| resolved.event.kind.code() <= Kind::Overhead.code());
    if !has_later_fields {
        // Before 11.0 a flush names no thread, and is taken for the probe's own.
        events.retain(|resolved| {
            resolved.event.kind != Kind::Overhead || resolved.event.op != Overhead::FLUSH.0
        });
    }

    let zero = events
        .iter()
        .map(|resolved| resolved.event.start)
        .min()
        .unwrap();
    for Resolved { event, .. } in &mut events {
        event.start -= zero;
        event.end -= zero;
        if !has_later_fields {
            clear_later_fields(event);
        }
    }
    events.sort_by_key(|resolved| resolved.event);
    events
}

fn clear_later_fields(event: &mut Event) {
    if event.kind == Kind::Kernel {
        event.value = 0;
    }
    // Older releases name the thread that reports a stall, which in a replay is not the recorded
    // one.
    if event.kind == Kind::Overhead {
        event.correlation = 0;
        event.lane = 0;
    }
}

/// The range or mark of this kind that has this domain and text.
#[track_caller]
fn labelled(recorded: &Decoded, kind: Kind, domain: &str, text: &str) -> Event {
    let found = recorded
        .of_kind(kind)
        .into_iter()
        .find(|found| found.domain == domain && found.name == text);
    found
        .unwrap_or_else(|| {
            panic!(
                "no {kind:?} {domain}:{text} among {:?}",
                recorded.names(kind)
            )
        })
        .event
}

fn count_kernels(recorded: &Decoded, is_wanted: impl Fn(&Resolved) -> bool) -> usize {
    recorded
        .of_kind(Kind::Kernel)
        .into_iter()
        .filter(|kernel| is_wanted(kernel))
        .count()
}

#[test]
fn real_recordings_pass_through_the_probe_to_the_nanosecond() {
    for totals in &recordings::ALL[..3] {
        let machine = Machine::default();
        let finished = machine.record(&format!("replay={}", totals.name));
        let recorded = machine.trace();
        let expected = recordings::load(totals.name).decoded();
        assert!(
            activity(&recorded, true) == activity(&expected, true),
            "{}",
            totals.name
        );
        assert_eq!(recorded.count(Kind::Range), expected.count(Kind::Range));
        assert_has(&finished.stderr, "nothing lost");

        let summary = machine.summary();
        assert_eq!(summary["kernels"], totals.kernels);
        assert_eq!(summary["complete"], true);
        assert_eq!(summary["devices"][0]["busy_ns"], totals.busy_ns);
    }
}

#[test]
fn one_build_reads_every_release_of_cupti() {
    let expected = activity(&recordings::load("graph").decoded(), false);
    for release in ["10.2", "11.4", "11.8", "12.2", "12", "13"] {
        let machine = Machine::with_cupti(release);
        let mut sampler =
            machine.sampler("-- stand-in-program call=cuCtxGetCurrent replay=graph flush");
        let finished = Finished::of(sampler.env("STAND_IN_NVML_CC", "7.5"));
        assert!(finished.status.success(), "{release}: {}", finished.stderr);
        let recorded = machine.trace();
        assert!(activity(&recorded, false) == expected, "{release}");
        assert!(records_of!(recorded, ProcessEnd)[0].flushed, "{release}");
        assert_eq!(recorded.notes(), "", "{release}");
        let expected_in_graph = if release == "10.2" { 0 } else { 20_000 };
        assert_eq!(
            count_kernels(&recorded, |kernel| kernel.event.value != 0),
            expected_in_graph
        );
    }
}

#[test]
fn nvtx_ranges_keep_their_text_domain_and_thread() {
    let machine = Machine::default();
    machine.record("nvtx-tour push=unclosed mark=end");
    let recorded = machine.trace();

    let wide = labelled(&recorded, Kind::Range, "", "wide 测试");
    let registered = labelled(&recorded, Kind::Range, "vision", "registered");
    let unnested = labelled(&recorded, Kind::Range, "", "ascii");
    assert_eq!(recorded.count(Kind::Range), 3);
    assert_eq!(
        [wide.value, registered.value, unnested.value],
        [0, 0, Event::UNNESTED]
    );
    assert!(wide.end <= registered.end, "each domain has its own stack");

    assert_eq!(recorded.names(Kind::Mark), ["vision:ascii", "end"]);
    assert_eq!(labelled(&recorded, Kind::Mark, "vision", "ascii").value, 0);
    assert_eq!(labelled(&recorded, Kind::Mark, "", "end").value, 0);
    assert_eq!(
        labelled(&recorded, Kind::OpenRange, "", "unclosed").value,
        0
    );

    let thread = records_of!(recorded, Thread)
        .into_iter()
        .rfind(|thread| thread.id == unnested.thread());
    assert_eq!(thread.unwrap().name, "camera");
}

#[test]
fn ever_new_range_names_all_arrive() {
    let machine = Machine::default();
    machine.record("ranges=100000");
    let names: BTreeSet<String> = machine
        .trace()
        .of_kind(Kind::Range)
        .iter()
        .map(|range| range.name.clone())
        .collect();
    assert_eq!(names.len(), 100_000);
}

#[test]
fn children_are_recorded_through_fork_and_a_shell() {
    let machine = Machine::default();
    let script = "stand-in-program push=a fork launch=3 pop join launch=5 pop & env \
        stand-in-program launch=7; wait";
    Finished::successfully(machine.sampler("-- sh -c").arg(script));
    let recorded = machine.trace();
    let mut kernels =
        [1, 2, 3].map(|id| count_kernels(&recorded, |kernel| kernel.process == ProcessId(id)));
    kernels.sort();
    assert_eq!(kernels, [3, 5, 7]);
    assert_eq!(
        recorded.count(Kind::Range),
        1,
        "a child does not inherit open ranges"
    );
}

#[test]
fn a_child_forked_after_cuda_started_leaves_cupti_alone() {
    let machine = Machine::default();
    machine.record("launch=2 fork push=loader pop join launch=2");
    let recorded = machine.trace();
    assert_eq!(recorded.count(Kind::Kernel), 4);
    assert_eq!(recorded.count(Kind::Range), 1);
    let flushed: Vec<bool> = records_of!(recorded, ProcessEnd)
        .iter()
        .map(|end| end.flushed)
        .collect();
    assert_eq!(flushed, [true, true]);
}

#[test]
fn a_gpu_is_its_uuid_whatever_each_process_calls_it() {
    let machine = Machine::default();
    let script = "STAND_IN_DEVICES=2 stand-in-program launch=1; \
        STAND_IN_DEVICES=1,2,0 stand-in-program launch=10 device=1 launch=100";
    Finished::successfully(
        machine
            .sampler("-- sh -c")
            .arg(script)
            .env("STAND_IN_NVML_GPUS", "3"),
    );
    let recorded = machine.trace();
    let kernels =
        [0, 1, 2].map(|id| count_kernels(&recorded, |kernel| kernel.event.device == DeviceId(id)));
    assert_eq!(kernels, [0, 10, 101]);
}

#[test]
fn equal_pids_and_wrapping_correlations_stay_apart() {
    if !have("unshare") {
        return;
    }
    let machine = Machine::default();
    let rank = "unshare --map-root-user --pid --fork stand-in-program correlation=4294967294 \
        run=500 run=500 run=500";
    Finished::successfully(machine.sampler("-- sh -c").arg(format!("{rank} && {rank}")));
    let summary = machine.summary();
    let pids: Vec<_> = summary["processes"]
        .as_array()
        .unwrap()
        .iter()
        .map(|process| process["pid"].clone())
        .collect();
    assert_eq!(pids, [1, 1]);
    assert_eq!(summary["kernels"], 6);
    assert_eq!(
        summary["devices"][0]["unknown_ns"], 0,
        "every kernel finds its launch call"
    );
}

#[test]
fn the_trace_holds_the_command_and_the_node_but_never_the_environment() {
    let machine = Machine::default();
    let mut sampler = machine.sampler("-- stand-in-program launch-until=go");
    let sampler = Running::start(sampler.arg("say=two words").env("SECRET", "hunter2"));
    machine.wait_for_samples(&["gpu0.load", "gpu0.temp", "cpu.load", "ram.used"]);
    machine.touch("go");
    assert_eq!(sampler.finish().stdout, "two words\n");
    let header = records_of!(machine.trace(), Header).pop().unwrap();
    assert_eq!(
        shlex::split(&header.command).unwrap(),
        ["stand-in-program", "launch-until=go", "say=two words"]
    );
    assert!(!header.driver.is_empty() && !header.system.is_empty() && header.wall_ns > 0);
    assert!(
        !machine
            .read("trace.bin")
            .windows(7)
            .any(|bytes| bytes == b"hunter2")
    );
}
