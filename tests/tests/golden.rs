//! What a release wrote and reported stays true in every later one.
//!
//! `tests/golden` has traces, each `NAME.bin` with its reports in `NAME.json`. None is ever
//! regenerated, so a new type of record or kind of event needs a further trace beside them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use harness::{Finished, Machine};
use recordings::Decoded;
use serde_json::{Value, json};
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
                assert_holds(value, actual, &format!("{place}.{name}"));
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

/// Puts in the judgements that have changed on purpose since a trace's reports were written. Fields
/// stay, and so does every value that is not named here.
fn revise(trace: &str, reports: &mut serde_json::Map<String, Value>) {
    match trace {
        // The stacks tell what the pause is, and when it began.
        "stacks.bin" => {
            let finding = &mut reports["summary"]["findings"][0];
            finding["kind"] = "garbage_collection".into();
            finding["text"] =
                "Garbage collection keeps GPU 0 waiting 67% of the time: 1 pause of 40.0 ms."
                    .into();
            finding["next_step"] = "Call gc.freeze() after start-up, so that Python skips the \
                                    objects which stay, or collect less often."
                .into();
            finding["start_ns"] = 10_000.into();
            finding["end_ns"] = 50_000_000.into();
        }
        // Three turns are enough for steps.
        "stream-events.bin" => {
            reports["summary"]["frames"] = json!({"count": 3, "median_ns": 1_000_000});
            reports["ranges"] = json!([{"name": "(step, found from kernels)", "count": 3}]);
        }
        _ => {}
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
fn one_golden_trace_has_all_that_release_0_2_0_added() {
    let folder = harness::root().join("tests/golden");
    let both = ["version1.bin", "0.2.0.bin"].map(|name| folder.join(name));
    let frame_kinds: BTreeSet<u32> = both.iter().flat_map(|own| frame_kinds_in(own)).collect();
    let events = both.iter().flat_map(|own| Decoded::read(own).events);
    let event_kinds: BTreeSet<Kind> = events.map(|resolved| resolved.event.kind).collect();
    // Later releases add to the format, so these are counts and not its lists.
    assert_eq!([frame_kinds.len(), event_kinds.len()], [24, 18]);
}

#[test]
fn the_reports_keep_their_fields_and_values() {
    let machine = Machine::default();
    for trace in golden_traces() {
        let name = trace.file_name().unwrap().to_str().unwrap();
        let json = std::fs::read(trace.with_extension("json"))
            .expect("each trace has its reports beside it");
        let mut reports: serde_json::Map<String, Value> = serde_json::from_slice(&json).unwrap();
        for report in REPORTS {
            assert!(
                reports.contains_key(report),
                "{name} has no golden {report}"
            );
        }

        revise(name, &mut reports);
        for (report, expected) in &reports {
            // Reports name the file as it is given, so it is given without its folder.
            let mut gptui = machine.gptui(&format!("{report} {name} --format json"));
            let actual = Finished::successfully(gptui.current_dir(trace.parent().unwrap())).json();
            assert_holds(expected, &actual, &format!("{name}: {report}"));
        }
    }
}
