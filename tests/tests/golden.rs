//! What a release wrote and reported stays true in every later one.
//!
//! `tests/golden` has traces, each `NAME.bin` with its reports in `NAME.json`. None is ever
//! regenerated, so a new type of record or kind of event needs a further trace beside them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use harness::{Finished, Machine};
use recordings::Decoded;
use serde_json::Value;
use wire::{Content, Frame, Kind, Splitter};

/// The reports that each trace's JSON file holds. It may hold others too.
const REPORTS: [&str; 6] = ["summary", "kernels", "gaps", "ranges", "metrics", "events"];

const REMEDY: &str =
    "Add a further trace and its reports to tests/golden, and leave the others as they are";

fn golden_traces() -> Vec<PathBuf> {
    let entries = harness::root().join("tests/golden").read_dir().unwrap();
    let mut traces: Vec<PathBuf> = entries.map(|entry| entry.unwrap().path()).collect();
    traces.retain(|path| path.extension().is_some_and(|extension| extension == "bin"));
    assert!(!traces.is_empty());
    traces
}

/// The kinds of frame that a trace may hold: the block, and each record that `with_records!` lists.
///
/// The parser is made from that list, so it is asked. It parses or refuses a frame of a kind that
/// it knows, and calls any other unknown.
fn known_frame_kinds() -> BTreeSet<u32> {
    let mut kinds = BTreeSet::new();
    for kind in 0..=u32::from(u16::MAX) {
        let frame = Frame {
            kind,
            recording: 0,
            sequence: 0,
            body: &[],
        };
        if !matches!(Content::parse(&frame), Ok(Content::Unknown)) {
            kinds.insert(kind);
        }
    }
    kinds
}

/// The kinds of a trace's frames, each of which must be whole and understood.
fn frame_kinds_in(trace: &Path) -> BTreeSet<u32> {
    let bytes = std::fs::read(trace).unwrap();
    let mut rest = &bytes[..];
    let mut splitter = Splitter::default();
    let mut kinds = BTreeSet::new();
    while let Some(piece) = splitter.next_piece(&mut rest) {
        let frame = piece.frame.unwrap();
        assert_ne!(
            Content::parse(&frame).unwrap(),
            Content::Unknown,
            "kind {} in {trace:?}",
            frame.kind
        );
        kinds.insert(frame.kind);
    }
    kinds
}

/// Asserts that `actual` has all that `expected` has. Objects may have gained fields.
fn assert_holds(expected: &Value, actual: &Value, place: &str) {
    match (expected, actual) {
        (Value::Object(expected), Value::Object(actual)) => {
            for (name, value) in expected {
                let Some(actual) = actual.get(name) else {
                    panic!("{place}.{name} is gone")
                };
                let place = format!("{place}.{name}");
                if name == "findings" {
                    assert_same_fields(value, actual, &place);
                } else {
                    assert_holds(value, actual, &place);
                }
            }
        }
        (Value::Array(expected), Value::Array(actual)) if expected.len() == actual.len() => {
            for (index, item) in expected.iter().enumerate() {
                assert_holds(item, &actual[index], &format!("{place}[{index}]"));
            }
        }
        _ => assert_eq!(expected, actual, "{place}"),
    }
}

/// Takes the steps out of a report. A later release may find some where an earlier one found none.
fn leave_out_steps(report: &str, actual: &mut Value) {
    match (report, actual) {
        ("summary", summary) => summary["frames"] = Value::Null,
        ("ranges", Value::Array(rows)) => {
            rows.retain(|row| row["name"] != "(step, found from kernels)");
        }
        _ => {}
    }
}

/// Findings are judgements, which a later release may make better. So they keep their fields, and a
/// trace that had one still has one.
fn assert_same_fields(expected: &Value, actual: &Value, place: &str) {
    let Some(Value::Object(first)) = expected.get(0) else {
        return;
    };
    for name in first.keys() {
        assert!(actual[0].get(name).is_some(), "{place}[0].{name} is gone");
    }
}

#[test]
fn every_kind_of_frame_is_in_a_golden_trace_and_understood() {
    let mut missing = known_frame_kinds();
    for trace in golden_traces() {
        let present = frame_kinds_in(&trace);
        missing.retain(|kind| !present.contains(kind));
    }
    assert!(
        missing.is_empty(),
        "no golden trace has the frames {missing:?} of `with_records!`. {REMEDY}"
    );
}

#[test]
fn every_kind_of_event_is_in_a_golden_trace() {
    let mut missing = Kind::KNOWN.to_vec();
    for trace in golden_traces() {
        let decoded = Decoded::read(trace);
        missing.retain(|&kind| decoded.count(kind) == 0);
    }
    assert!(
        missing.is_empty(),
        "no golden trace has events of the kinds {missing:?}. {REMEDY}"
    );
}

#[test]
fn the_reports_keep_their_fields_and_values() {
    let machine = Machine::default();
    for trace in golden_traces() {
        let name = trace.file_name().unwrap().to_str().unwrap();
        let json = std::fs::read(trace.with_extension("json"))
            .expect("each trace has its reports beside it");
        let reports: serde_json::Map<String, Value> = serde_json::from_slice(&json).unwrap();
        for report in REPORTS {
            assert!(
                reports.contains_key(report),
                "{name} has no golden {report}"
            );
        }

        for (report, expected) in &reports {
            // Reports name the file as it is given, so it is given without its folder.
            let mut gptui = machine.gptui(&format!("{report} {name} --format json"));
            let finished = Finished::successfully(gptui.current_dir(trace.parent().unwrap()));
            let mut actual = finished.json();
            if reports["summary"]["frames"].is_null() {
                leave_out_steps(report, &mut actual);
            }
            assert_holds(expected, &actual, &format!("{name}: {report}"));
        }
    }
}
