//! `--every`: recording in turns.

use std::collections::HashSet;

use harness::{Machine, Running, assert_has, assert_has_all, send_signal, wait_until};
use recordings::{Decoded, records_of};
use rustix::process::Signal;
use serde_json::Value;
use wire::codes::{HoleCause, TriggerKind};
use wire::measure::Span;
use wire::{Event, Kind, ProcessId};

use crate::{files, has_kernels, on_standby, status, wait_for_status};

const SHORT_TURNS: &str = "--every 700ms --duration 300ms";

/// One short turn at the start, and no other for as long as a test lasts.
const ONE_TURN: &str = "--every 1h --duration 300ms";

/// The time between a trace's turns.
fn pauses(trace: &Decoded) -> Vec<Span> {
    let holes = records_of!(trace, Hole)
        .into_iter()
        .filter(|hole| hole.is_pause_in_recording());
    Span::union(holes.map(|hole| Span::new(hole.start_ns, hole.end_ns)))
}

/// The turns that have ended.
fn turns(trace: &Decoded) -> Vec<Span> {
    pauses(trace)
        .windows(2)
        .map(|pair| Span::new(pair[0].end, pair[1].start))
        .collect()
}

/// Counts the turns that have ended and have an event of this name.
fn turns_with(trace: &Decoded, name: &str) -> usize {
    let events = trace.events.iter().filter(|resolved| resolved.name == name);
    let starts: Vec<u64> = events.map(|resolved| resolved.event.start).collect();
    turns(trace)
        .iter()
        .filter(|turn| starts.iter().any(|&start| turn.contains(start)))
        .count()
}

fn wait_for_turns_with(machine: &Machine, name: &str, count: usize) {
    machine.wait_for_trace("trace.bin", |trace| turns_with(trace, name) >= count);
}

fn span_of(event: &Event) -> Span {
    Span::new(event.start, event.end)
}

/// The number that comes before `words` in what `sampler status` prints, or 0.
fn number_in_status(machine: &Machine, words: &str) -> u64 {
    let status = status(machine);
    let Some((before, _)) = status.split_once(words) else {
        return 0;
    };
    before
        .rsplit(' ')
        .next()
        .unwrap()
        .replace(',', "")
        .parse()
        .unwrap_or(0)
}

/// Waits until kernels have come from `count` further turns, where no file shows them.
fn wait_for_further_turns(machine: &Machine, count: usize) {
    for _ in 0..count {
        wait_for_status(machine, "the next is in");
        let kernels = number_in_status(machine, " kernels");
        wait_for_status(machine, "one is under way");
        wait_until("further kernels", || {
            number_in_status(machine, " kernels") > kernels
        });
    }
}

#[track_caller]
fn assert_whole(report: &Value, processes: usize) {
    assert_eq!(report["complete"], true, "{report}");
    assert_eq!(report["lost_events"], 0, "{report}");
    assert_eq!(
        report["processes"].as_array().unwrap().len(),
        processes,
        "{report}"
    );
    assert!(
        report["unknown"]
            .as_array()
            .unwrap()
            .iter()
            .all(|hole| hole["cause"] == "not recorded"),
        "{report}"
    );
}

#[test]
fn a_service_is_one_process_in_every_turn_and_only_the_sensors_go_on_between() {
    let machine = Machine::default();
    let service = on_standby(
        &machine,
        "kernel=work launch=1 touch=up launch-until=end say=unharmed",
    );
    machine.wait_for_touch("up");
    let recorder = machine.start_sampler(&format!("{SHORT_TURNS} --graphs whole --interval 20ms"));
    wait_for_turns_with(&machine, "work", 4);
    assert_has_all(
        &status(&machine),
        &[
            "recording in turns for",
            "turns: 300ms every 700ms;",
            " turns so far, and ",
        ],
    );
    let said = recorder.terminate();
    assert_has_all(&said, &[" turns, out of ", "next: gptui"]);
    assert_eq!(
        said.matches("--graphs whole is ignored").count(),
        1,
        "{said}"
    );

    let trace = machine.trace();
    let pauses = pauses(&trace);
    for kernel in trace.of_kind(Kind::Kernel) {
        let Span { start, end } = span_of(&kernel.event);
        assert!(
            !pauses
                .iter()
                .any(|pause| pause.start <= start && end < pause.end),
            "{kernel:?} in {pauses:?}"
        );
    }
    let samples = trace.of_kind(Kind::Sample);
    assert!(
        samples
            .iter()
            .any(|sample| sample.process == ProcessId::NODE
                && pauses[1].contains(sample.event.start))
    );
    assert!(
        pauses[1..]
            .iter()
            .all(|pause| (pause.start - pauses[1].start).is_multiple_of(700_000_000)),
        "{pauses:?}"
    );
    assert_eq!(
        records_of!(trace, ProcessEnd)
            .iter()
            .map(|end| end.process)
            .collect::<HashSet<_>>()
            .len(),
        1
    );

    let report = machine.summary();
    assert_whole(&report, 1);
    let paused_ns: u64 = pauses.iter().map(|pause| pause.duration()).sum();
    assert_eq!(
        report["recorded_ns"],
        report["duration_ns"].as_u64().unwrap() - paused_ns
    );
    assert!(report["turns"].as_u64().unwrap() >= 4, "{report}");
    assert_has(&said, &format!(" in {} turns,", report["turns"]));
    machine.touch("end");
    assert_eq!(service.finish().stdout, "unharmed\n");
}

#[test]
fn services_come_and_go_while_the_turns_go_on() {
    let machine = Machine::default();
    let recorder = machine.start_sampler(SHORT_TURNS);
    machine.wait_for_trace("trace.bin", |trace| !turns(trace).is_empty());
    let first = on_standby(&machine, "kernel=first launch-until=leave");
    let _second = on_standby(&machine, "kernel=second launch-until=end");
    wait_for_turns_with(&machine, "first", 2);
    machine.touch("leave");
    first.succeed();
    machine.wait_for_trace("trace.bin", |trace| {
        !records_of!(trace, ProcessEnd).is_empty()
    });
    assert_eq!(
        records_of!(machine.trace(), ProcessEnd)
            .iter()
            .map(|end| end.process)
            .collect::<HashSet<_>>()
            .len(),
        1
    );

    wait_for_turns_with(
        &machine,
        "second",
        turns_with(&machine.trace(), "second") + 2,
    );
    assert_has(&recorder.terminate(), "nothing lost");
    assert_whole(&machine.summary(), 2);
}

#[test]
fn between_turns_nobody_is_woken_and_another_sampler_can_have_the_service() {
    let machine = Machine::default();
    let recorder = machine.start_sampler(&format!("{ONE_TURN} --name turns"));
    wait_for_status(&machine, "the next is in 59m");
    let _service = on_standby(&machine, "launch=1 touch=up launch-until=end");
    let pid = machine.wait_for_touch("up");
    assert!(
        !std::fs::read_to_string(format!("/proc/{pid}/maps"))
            .unwrap()
            .contains("cupti")
    );

    let other = machine.start_sampler("--out other.bin");
    machine.wait_for_trace("other.bin", has_kernels);
    other.terminate();
    recorder.terminate();
    assert!(!has_kernels(&machine.trace()));
    assert_whole(&machine.summary(), 0);
}

#[test]
fn a_command_is_recorded_in_turns_without_other_services_and_passes_its_status_on() {
    let machine = Machine::default();
    let _stranger = on_standby(
        &machine,
        "kernel=stranger launch=1 touch=up launch-until=end",
    );
    let stranger_pid = machine.wait_for_touch("up");
    // The delay makes the program start between turns.
    let steps = "kernel=ours launch-until=leave exit=7";
    let recorder = machine.start_sampler(&format!(
        "--delay 1s {SHORT_TURNS} -- stand-in-program {steps}"
    ));
    wait_for_turns_with(&machine, "ours", 3);
    machine.touch("leave");
    let finished = recorder.finish();
    assert_eq!(finished.status.code(), Some(7));
    assert_has(&finished.stderr, "nothing lost");

    let trace = machine.trace();
    assert!(
        trace
            .of_kind(Kind::Kernel)
            .iter()
            .all(|kernel| kernel.name == "ours" && kernel.event.end > 1_000_000_000)
    );
    assert_eq!(trace.notes(), "");
    assert_whole(&machine.summary(), 1);
    assert!(
        !std::fs::read_to_string(format!("/proc/{stranger_pid}/maps"))
            .unwrap()
            .contains("cupti")
    );
}

#[test]
fn a_child_that_starts_cuda_between_turns_loads_nothing_and_is_not_called_unused() {
    let machine = Machine::default();
    let recorder = machine.start_sampler(&format!(
        "{ONE_TURN} -- stand-in-program wait=go launch=5 touch=up wait=end"
    ));
    wait_for_status(&machine, "the next is in 59m");
    machine.touch("go");
    let pid = machine.wait_for_touch("up");
    assert!(
        !std::fs::read_to_string(format!("/proc/{pid}/maps"))
            .unwrap()
            .contains("cupti")
    );
    assert_eq!(files(&machine, "run/standby", ".probe").len(), 1);
    machine.touch("end");
    assert_has_all(
        &recorder.succeed(),
        &["none ran within a turn", "nothing lost"],
    );
    let findings = machine.summary()["findings"].to_string();
    assert!(!findings.contains("unused_gpu"), "{findings}");
}

#[test]
fn ids_that_start_again_stay_apart_and_an_open_range_stays_in_its_turn() {
    let machine = Machine::default();
    let steps =
        "correlation=5 kernel=one launch-until=again correlation=5 kernel=two launch-until=end";
    let recorder = machine.start_sampler(&format!(
        "--every 4s --duration 2s -- stand-in-program push=outer {steps} pop"
    ));
    wait_for_turns_with(&machine, "one", 1);
    machine.touch("again");
    machine.wait_for_trace("trace.bin", |trace| {
        trace.names(Kind::Kernel).iter().any(|name| name == "two")
    });
    machine.touch("end");
    recorder.succeed();

    let trace = machine.trace();
    let kernels = trace.of_kind(Kind::Kernel);
    let ids: HashSet<u32> = kernels
        .iter()
        .map(|kernel| kernel.event.correlation)
        .collect();
    assert_eq!(ids.len(), kernels.len());
    assert_eq!(trace.count(Kind::Range), 0);
    assert!(
        trace
            .of_kind(Kind::OpenRange)
            .iter()
            .all(|range| !span_of(&range.event).meets(&pauses(&trace)))
    );
    assert_whole(&machine.summary(), 1);
}

#[test]
fn a_stopped_sampler_skips_turns_and_a_stopped_service_is_unknown_in_them() {
    let machine = Machine::default();
    let _service = on_standby(&machine, "kernel=work launch=1 touch=up launch-until=end");
    let pid = machine.wait_for_touch("up");
    let recorder = machine.start_sampler(SHORT_TURNS);
    wait_for_turns_with(&machine, "work", 1);

    // Another sampler's turns show that time passes.
    recorder.signal(Signal::STOP);
    let elsewhere = Machine::default();
    let clock = elsewhere.start_sampler(SHORT_TURNS);
    elsewhere.wait_for_trace("trace.bin", |trace| turns(trace).len() >= 5);
    clock.terminate();
    recorder.signal(Signal::CONT);
    wait_for_turns_with(&machine, "work", turns_with(&machine.trace(), "work") + 2);

    send_signal(pid, Signal::STOP);
    let before = turns(&machine.trace()).len();
    machine.wait_for_trace("trace.bin", |trace| turns(trace).len() >= before + 3);
    send_signal(pid, Signal::CONT);
    wait_for_turns_with(&machine, "work", turns_with(&machine.trace(), "work") + 2);
    recorder.terminate();

    let trace = machine.trace();
    let turns = turns(&trace);
    assert!(
        turns.iter().all(|turn| turn.duration() <= 300_000_000),
        "{turns:?}"
    );
    assert!(
        turns
            .windows(2)
            .all(|pair| pair[1].end - pair[0].end >= 700_000_000),
        "{turns:?}"
    );
    assert!(
        turns
            .windows(2)
            .any(|pair| pair[1].end - pair[0].end >= 2_100_000_000),
        "{turns:?}"
    );
    let missed = turns[before + 2];
    let mut own_holes = records_of!(trace, Hole);
    own_holes.retain(|hole| hole.process != ProcessId::NODE);
    let unseen = Span::union(
        own_holes
            .iter()
            .map(|hole| Span::new(hole.start_ns, hole.end_ns)),
    );
    assert!(
        unseen.iter().any(|span| span.clip(missed) == missed),
        "{missed:?} {unseen:?}"
    );
    let report = machine.report(&format!(
        "summary trace.bin --from {}ns --to {}ns",
        missed.start, missed.end
    ));
    assert_eq!(
        report["devices"][0]["unknown_ns"],
        missed.duration(),
        "{report}"
    );
    assert_whole(&machine.summary(), 1);
}

#[test]
fn the_pauses_set_no_trigger_off_and_a_snapshot_holds_the_recent_turns() {
    let machine = Machine::default();
    // Each range stays open through a pause, and so is never seen to end.
    let _service = on_standby(&machine, "wait=go push=outer kernel=work launch-until=end");
    let rules = "--trigger gap>1s --trigger period:work>1s --trigger range:outer>1s";
    let recorder = machine.start_sampler(&format!(
        "--every 2s --duration 500ms --ring 1min --after 100ms {rules}"
    ));
    wait_for_status(&machine, "one is under way");
    machine.touch("go");
    wait_for_further_turns(&machine, 4);
    assert!(files(&machine, "", "trace").is_empty());

    machine.run_sampler("snapshot");
    assert_has_all(&recorder.terminate(), &["wrote 1 snapshot", "nothing lost"]);
    let trace = machine.trace_in("trace.snapshot1.bin");
    assert!(
        records_of!(trace, Trigger)
            .iter()
            .all(|trigger| trigger.kind == TriggerKind::REQUEST)
    );
    assert!(turns_with(&trace, "work") >= 3);
    assert_whole(&machine.summary_of("trace.snapshot1.bin"), 1);
}

#[test]
fn a_crash_within_a_turn_is_still_a_crash() {
    let machine = Machine::default();
    let recorder = machine.start_sampler("--every 2h --duration 1h --ring 2h --after 100ms");
    wait_for_status(&machine, "one is under way");
    let service = on_standby(&machine, "launch-until=end");
    wait_until("kernels", || number_in_status(&machine, " kernels") > 0);
    service.kill();
    machine.wait_for_trace("trace.snapshot1.bin", |trace| {
        records_of!(trace, Trigger)
            .iter()
            .any(|trigger| trigger.kind == TriggerKind::CRASH)
    });
    assert_has(
        &recorder.terminate(),
        "the last moments of 1 process are unknown",
    );
}

#[test]
fn rotated_files_and_links_have_the_same_turns_without_a_seam() {
    let machine = Machine::default();
    let _service = on_standby(&machine, "kernel=work launch-until=end");
    let recorder = machine.start_sampler(&format!("{SHORT_TURNS} --rotate 16kB --interval 10ms"));
    wait_for_status(&machine, "turns:");
    let follower = Running::start(&mut machine.shell("sampler attach >linked.bin"));
    wait_until("enough files", || files(&machine, "", ".part").len() >= 2);
    machine.wait_for_trace("linked.bin", |trace| turns_with(trace, "work") >= 3);
    recorder.terminate();
    follower.succeed();

    let whole = machine.summary();
    assert_whole(&whole, 1);
    let linked = machine.summary_of("linked.bin");
    assert_whole(&linked, 1);
    let same_time = machine.report(&format!(
        "summary trace.bin --from {}ns",
        linked["start_ns"]
    ));
    assert_eq!(
        [&same_time["turns"], &same_time["recorded_ns"]],
        [&linked["turns"], &linked["recorded_ns"]]
    );
    assert!(
        !machine
            .trace_in("trace.part1.bin")
            .has_hole(HoleCause::TAIL)
    );
}

#[test]
fn a_link_with_a_budget_keeps_turns_apart_that_are_shorter_than_its_rounds() {
    let machine = Machine::default();
    let _service = on_standby(&machine, "kernel=work launch-until=end");
    let line = "exec sampler --every 400ms --duration 200ms --out - --budget 2kB >trace.bin";
    let recorder = Running::start(&mut machine.shell(line));
    machine.wait_for_trace("trace.bin", |trace| turns(trace).len() >= 8);
    // The stream must not reach beyond its last pause, which would count as one more turn.
    wait_for_status(&machine, "one is under way");
    wait_for_status(&machine, "the next is in");
    let said = recorder.terminate();

    let report = machine.summary();
    assert_has(&said, &format!(" in {} turns,", report["turns"]));
    let gpu = &report["devices"][0];
    assert!(
        gpu["busy_ns"].as_u64().unwrap() < gpu["recorded_ns"].as_u64().unwrap(),
        "{report}"
    );
    assert!(gpu["between_turns_ns"].as_u64().unwrap() > 0, "{report}");
}

#[test]
fn counters_are_sampled_only_in_turns() {
    let machine = Machine::default();
    machine.install("libnvml_stand_in.so", "lib/libnvperf_host.so");
    let counters = "--counters default --counter-mode sampled --counter-interval 5ms";
    let recorder = machine.start_sampler(&format!("--every 2s --duration 300ms {counters}"));
    wait_for_turns_with(&machine, "gpu0.dram_active", 3);
    recorder.terminate();

    let trace = machine.trace();
    let samples = trace.of_kind(Kind::CounterSample);
    let pauses = pauses(&trace);
    let is_sampled = pauses[1..pauses.len() - 1].iter().map(|pause| {
        let middle = Span::new(pause.middle(), pause.middle()).widen(10_000_000);
        samples
            .iter()
            .any(|sample| span_of(&sample.event).falls_in(middle))
    });
    assert!(
        is_sampled.collect::<Vec<_>>().contains(&false),
        "{pauses:?}"
    );
}

#[test]
fn what_makes_no_sense_in_turns_is_refused() {
    let machine = Machine::default();
    for (options, words) in [
        ("--every 1min", "--every needs --duration"),
        ("--every 1s --duration 1s", "must be shorter than --every"),
        ("--every 1s --duration 1ms", "at least 10ms"),
        (
            "--every 1min --duration 1s --capture-range cudaProfilerApi",
            "Choose one",
        ),
        (
            "--every 1min --duration 1s --counters default",
            "Add --counter-mode sampled",
        ),
    ] {
        let finished = machine.run_sampler(options);
        assert_eq!(finished.status.code(), Some(125), "{options}");
        assert_has(&finished.stderr, words);
    }
    assert!(files(&machine, "", "trace").is_empty());
    assert_has(
        &machine
            .start_sampler("--every 1min --duration 1s --ring 30s -- true")
            .succeed(),
        "may hold no turn",
    );
}
