//! NVTX's payload extension, as the stand-in program uses it.

use harness::{Machine, assert_has, mebibytes};
use recordings::Decoded;
use wire::{Event, Kind};

fn events_named(recorded: &Decoded, kind: Kind, name: &str) -> Vec<Event> {
    recorded
        .of_kind(kind)
        .iter()
        .filter(|found| found.name == name)
        .map(|found| found.event)
        .collect()
}

#[track_caller]
pub fn assert_none_stays_open(recorded: &Decoded) {
    let closed = recorded.of_kind(Kind::Range);
    for open in recorded.of_kind(Kind::OpenRange) {
        let mut of_process = closed.iter().filter(|range| range.process == open.process);
        assert!(
            of_process.any(|range| range.event.correlation == open.event.correlation),
            "{open:?}"
        );
    }
}

/// Each range of this name has a sleep of 10 ms, and its pop lies between the marks `before` and
/// `after`. That bounds its end more tightly than a limit on its length could on a busy machine.
#[track_caller]
pub fn assert_three_end_at_their_pops(recorded: &Decoded, name: &str) {
    let ranges = events_named(recorded, Kind::Range, name);
    let before = events_named(recorded, Kind::Mark, "before");
    let after = events_named(recorded, Kind::Mark, "after");
    assert_eq!([ranges.len(), before.len(), after.len()], [3; 3]);
    for (index, range) in ranges.iter().enumerate() {
        assert!(range.duration() >= 10_000_000, "{range:?}");
        assert!(
            (before[index].start..=after[index].start).contains(&range.end),
            "{range:?}"
        );
    }
    assert_none_stays_open(recorded);
}

fn record(steps: &str) -> Decoded {
    let machine = Machine::default();
    machine.record(steps);
    machine.trace()
}

#[test]
fn a_range_pushed_through_the_core_ends_at_its_pop_through_the_extension() {
    assert_three_end_at_their_pops(&record("payloads=nccl"), "ncclCommSplit");
}

#[test]
fn each_call_takes_its_name_from_its_payloads() {
    let recorded = record("payloads=calls");
    let ranges = [
        "pushed",
        "named by its pop",
        "beside attributes",
        "started",
        "named by its end",
    ];
    assert_eq!(recorded.names(Kind::Range), ranges);
    assert_eq!(recorded.names(Kind::Mark), ["last"]);
    assert_none_stays_open(&recorded);
    assert_eq!(recorded.notes().matches("carry their own times").count(), 1);
}

#[test]
fn a_message_is_found_in_every_layout() {
    let expected = [
        "fixed",
        "aligned",
        "behind a string",
        "counted",
        "at its offset",
        "later",
        "utf-16 🚀",
        "utf-32 测试",
        "pointed to",
    ];
    assert_eq!(record("payloads=layouts").names(Kind::Mark), expected);
}

#[test]
fn a_payload_that_does_not_fit_its_schema_costs_only_its_name() {
    let machine = Machine::default();
    let marks = machine
        .record("payloads=wrong")
        .stdout
        .trim()
        .parse()
        .unwrap();
    assert_eq!(machine.trace().names(Kind::Mark), vec![""; marks]);
}

#[test]
fn a_forked_child_uses_its_parents_schemas_and_strings() {
    let recorded = record("payloads=handle fork payloads=handle join");
    assert_eq!(recorded.names(Kind::Mark), ["loader:by handle"; 2]);
    let marks = recorded.of_kind(Kind::Mark);
    assert_ne!(marks[0].process, marks[1].process);
}

#[test]
fn libraries_share_the_ids_of_a_domain_and_no_name_is_guessed_when_they_clash() {
    assert_eq!(
        record("payloads=libraries").names(Kind::Mark),
        ["camera:exposure", "lidar:sweep", "camera:"]
    );
}

#[test]
fn unknown_extensions_are_left_alone_and_an_unknown_version_is_named() {
    let notes = record("payloads=unknown").notes();
    assert_has(
        &notes,
        "NVTX 3 with version 0x0200 of the payload extension",
    );
    assert_has(
        &notes,
        "NVTX 4 with version 0x0104 of the payload extension",
    );
    assert_eq!(notes.lines().count(), 2, "{notes}");
}

#[test]
fn schemas_take_bounded_memory() {
    let machine = Machine::default();
    let steps = "mark=start touch=before wait=go payloads=flood touch=after wait=end";
    let sampler = machine.start_sampler(&format!("-- stand-in-program {steps}"));
    let before = mebibytes(machine.wait_for_touch("before"), "VmRSS");
    machine.touch("go");
    let growth = mebibytes(machine.wait_for_touch("after"), "VmRSS") - before;
    machine.touch("end");
    assert!(sampler.finish().status.success());
    // Keeping them all would take about 200 MiB.
    assert!(growth < 10.0, "{growth} MiB");
    let recorded = machine.trace();
    assert_eq!(recorded.names(Kind::Mark), ["start", "flood", ""]);
    assert_eq!(
        recorded
            .notes()
            .matches("too many NVTX payload schemas")
            .count(),
        1
    );
}

#[test]
fn domains_are_enabled_on_standby_since_a_program_may_ask_only_once() {
    let machine = Machine::default();
    let finished = machine.run_sampler("standby -- stand-in-program payloads=is-enabled");
    assert_eq!(finished.stdout, "true\n", "{}", finished.stderr);
}
