//! Tests of the reports' fields and windows, and of how they treat odd input and output.

use std::io::Read;
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use wire::codes::Level;
use wire::record::{Header, Note, ProcessEnd, Totals, WorkTotal};

use crate::runs::{self, MS, Run, US};
use crate::{GPTUI, TraceFile};

fn sum(rows: &[Value], field: &str) -> u64 {
    rows.iter().map(|row| row[field].as_u64().unwrap()).sum()
}

/// Gives the start of the window that a summary with these options is about.
fn start_ns(trace: &TraceFile, options: &str) -> u64 {
    trace.json(&format!("summary {options}"))["start_ns"]
        .as_u64()
        .unwrap()
}

/// Gives some fields of an object, as an array.
fn fields(object: &Value, names: &[&str]) -> Value {
    names.iter().map(|&name| object[name].clone()).collect()
}

#[test]
fn every_report_has_its_fields_in_json_and_csv() {
    let trace = runs::throttled().finish();
    for (report, fields) in [
        (
            "kernels",
            "name raw_name count total_ns min_ns median_ns p99_ns max_ns",
        ),
        ("gaps", "device start_ns duration_ns cause before after"),
        ("ranges", "name count total_ns median_ns p99_ns gpu_ns"),
        ("metrics", "time_ns name value unit"),
        (
            "events",
            "kind start_ns end_ns name pid device stream thread correlation",
        ),
    ] {
        let rows = trace.rows(report);
        let csv = trace.text(&format!("{report} --format csv"));
        let header: Vec<&str> = csv.lines().next().unwrap().split(',').collect();
        // Only JSON has the stack.
        let keys = rows[0].as_object().unwrap().keys();
        assert_eq!(Vec::from_iter(keys.filter(|&key| key != "stack")), header);
        assert!(
            fields.split(' ').all(|field| header.contains(&field)),
            "{report}"
        );
        assert_eq!(csv.lines().count(), rows.len() + 1);
    }
    let summary = trace.text("summary --format csv");
    assert!(summary.starts_with(
        "complete,duration_ns,kernels,copies,memsets,lost_events,damaged_frames,notes,device,name,busy_ns"
    ));
    assert!(
        summary
            .lines()
            .nth(1)
            .unwrap()
            .contains(",300,0,0,0,0,,0,Card 0,")
    );
}

#[test]
fn reports_agree_with_each_other_and_with_the_recording() {
    let trace = TraceFile::recording("gaps");
    let expected = &recordings::ALL[3];
    let summary = trace.json("summary");
    let device = &summary["devices"][0];
    assert_eq!(summary["kernels"], expected.kernels);
    assert_eq!(device["busy_ns"], expected.busy_ns);
    let kernels = trace.rows("kernels");
    assert_eq!(sum(&kernels, "count"), expected.kernels);
    assert_eq!(sum(&kernels, "total_ns"), expected.kernel_ns);
    let gaps = trace.rows("gaps");
    assert_eq!(
        sum(&gaps, "duration_ns"),
        expected.span_ns - expected.busy_ns
    );
    assert!(gaps.is_sorted_by_key(|gap| std::cmp::Reverse(gap["duration_ns"].as_u64())));
    for cause in ["host_ns", "launch_ns", "profiler_ns", "unknown_ns"] {
        assert_eq!(device[cause], sum(&gaps, cause));
    }
    assert_eq!(trace.rows("gaps --repeating")[0]["count"], 4000);
}

#[test]
fn windows_take_times_marks_and_the_steady_state() {
    let trace = runs::throttled().finish();
    let end = trace.json("summary")["end_ns"].as_u64().unwrap();
    assert_eq!(start_ns(&trace, "--from -30ms"), end - 30 * MS);
    assert_eq!(
        trace.json("summary --from Frame=20 --to Frame=29")["kernels"],
        30
    );
    assert_eq!(
        sum(&trace.rows("kernels --from 0.5ms --to 9ms"), "count"),
        2
    );
    assert!(trace.refusal("kernels --from 5").contains("needs a unit"));
    assert!(
        trace
            .refusal("gaps --from nowhere")
            .contains("no mark or range")
    );
    assert!(
        trace
            .refusal("events --from 1s --to 2ms")
            .contains("must come before")
    );

    let mut marked = Run::steps(5, |_, _| MS);
    let time = marked.now;
    marked.mark("go");
    marked.kernel("after", MS);
    assert_eq!(start_ns(&marked.finish(), "--from go"), time);
    let warming = Run::steps(20, |_, step| if step < 2 { 100 * MS } else { MS }).finish();
    assert_eq!(warming.rows("ranges --from steady")[0]["count"], 18);
}

#[test]
fn energy_is_given_only_where_the_sensor_supports_it() {
    let steps = &runs::throttled().finish().rows("ranges")[0];
    let watts = steps["energy_j"].as_f64().unwrap() / (steps["total_ns"].as_f64().unwrap() / 100e9);
    assert!((watts - 10.0).abs() < 1e-3 && steps["energy_sensor"] == "power.total");

    let mut bursts = Run::new();
    for _ in 0..200 {
        bursts.range("burst", |run| run.now += MS);
        bursts.now += 9 * MS;
    }
    bursts.sensor("power.total", "W", wire::codes::Scope::SINGLE, &[0], |_| 10);
    assert_eq!(bursts.finish().rows("ranges")[0]["energy_j"], Value::Null);
}

#[test]
fn equal_pids_renumbered_devices_and_wrapping_ids_stay_apart() {
    let mut run = Run::new();
    for (device, pause) in [(5, 100 * US), (2, 0)] {
        run.next_process(device);
        for _ in 0..10 {
            run.now += pause;
            run.kernel("same", 50 * US);
        }
    }
    let trace = run.finish();
    let devices = trace.json("summary")["devices"].clone();
    let names = ["name", "busy_ns", "host_ns", "launch_ns", "unknown_ns"];
    assert_eq!(
        fields(&devices[0], &names),
        json!(["Card 2", 500_000, 0, 9_000, 0])
    );
    assert_eq!(
        fields(&devices[1], &names),
        json!(["Card 5", 500_000, 486_000, 9_000, 0])
    );
    assert_eq!(trace.rows("kernels --by process").len(), 2);
}

#[test]
fn the_steady_state_of_many_ranks_starts_when_all_have_warmed_up() {
    let mut run = Run::new();
    for rank in 0..8 {
        run.next_process(rank);
        for step in 0..20 {
            run.range("step", |run| {
                run.now += if step < 4 {
                    50 * MS + u64::from(rank) * MS
                } else {
                    MS * 10
                }
            });
        }
    }
    assert_eq!(
        run.finish().json("summary")["frames"]["steady_start_ns"],
        228 * MS
    );
}

#[test]
fn a_range_that_never_ends_has_no_total() {
    let mut run = Run::new();
    run.kernel("early", MS);
    run.wait();
    run.open_range("epoch");
    run.kernel("late", MS);
    let trace = run.finish();
    let names = ["total_ns", "gpu_ns"];
    assert_eq!(
        fields(&trace.rows("ranges")[0], &names),
        json!([null, null])
    );
    assert_eq!(
        fields(&trace.rows("ranges --to 1ms")[0], &names),
        json!([null, MS])
    );
}

#[test]
fn what_nobody_counted_or_timed_is_not_zero() {
    let mut run = Run::steps(20, |_, _| 3 * MS);
    run.record(ProcessEnd {
        process: wire::ProcessId(1),
        time_ns: run.now,
        flushed: false,
        on_purpose: false,
    });
    assert_eq!(
        run.finish().json("summary")["unknown"][0].get("events"),
        Some(&Value::Null)
    );

    let mut run = Run::new();
    let work = vec![WorkTotal {
        process: wire::ProcessId(1),
        count: 2,
        total_ns: 10,
        extremes: [5, 5],
        ..WorkTotal::default()
    }];
    run.record(Totals {
        until_ns: MS,
        entries: 1,
        work,
        ..Totals::default()
    });
    assert!(
        run.finish()
            .text("show --screen kernels")
            .contains("only its totals")
    );
}

#[test]
fn a_cut_or_damaged_trace_opens_and_says_so() {
    let mut bytes = recordings::load("gaps").encode(Default::default(), 50 * MS);
    let length = bytes.len();
    bytes[length / 4] ^= 1;
    let trace = TraceFile::new(&bytes[..length * 3 / 4]);
    let summary = trace.json("summary");
    let warnings = String::from_utf8(trace.run("kernels").stderr).unwrap();
    assert_eq!(summary["complete"], false);
    assert_eq!(summary["damaged_frames"], 1);
    assert!(
        summary["lost_events"].as_u64() > Some(0)
            && summary["devices"][0]["unknown_ns"].as_u64() >= Some(30 * MS)
    );
    assert!(
        warnings.contains("is cut off inside a frame") && warnings.contains("1 damaged frame"),
        "{warnings}"
    );
    assert!(trace.text("show").contains('░'));
}

#[test]
fn what_is_no_trace_gets_one_line_and_an_empty_trace_says_why() {
    let mut newer = wire::Encoder::new(1, Default::default());
    newer.push_record(
        &Header {
            version: 99,
            ..Header::new()
        }
        .into(),
    );
    assert!(TraceFile::new(b"").refusal("summary").contains("empty"));
    assert!(
        TraceFile::new(b"Dear diary,\n")
            .refusal("summary")
            .contains("not a")
    );
    assert!(
        TraceFile::new(newer.output())
            .refusal("summary")
            .contains("format version 99")
    );

    assert!(
        Run::new()
            .finish()
            .text("summary")
            .contains("launched none")
    );
    let mut run = Run::new();
    run.record(Note {
        level: Level::WARNING,
        text: "no CUPTI was found".into(),
        ..Note::default()
    });
    let trace = run.finish();
    assert!(
        trace.text("summary").contains("no CUPTI was found")
            && trace.text("show").contains("no CUPTI was found")
    );
    assert_eq!(trace.json("summary")["notes"][0], "no CUPTI was found");
}

/// Lists names that could harm a terminal, a spreadsheet or a layout.
fn odd_names() -> [String; 4] {
    [
        "\x1b[2J\x1b]0;title\x07\u{9b}31m\r\n\u{202e}",
        "=SUM(1,\"2\")",
        "漢字🙂e\u{301}",
        &"long".repeat(2560),
    ]
    .map(String::from)
}

/// Makes a trace that has the [`odd_names`] wherever a trace can hold text.
pub fn trace_with_odd_names() -> TraceFile {
    let names = odd_names();
    let mut run = Run::new();
    for name in names.iter().cycle().take(24) {
        run.range(name, |run| {
            run.mark(name);
            run.kernel(name, MS);
            run.wait();
        });
    }
    run.record(Note {
        level: Level::WARNING,
        text: names[0].clone(),
        ..Note::default()
    });
    run.record(wire::record::Thread {
        process: wire::ProcessId(1),
        id: wire::ThreadId(runs::PID),
        name: names[0].clone(),
    });
    run.record(Header {
        command: names[0].clone(),
        ..Header::new()
    });
    run.finish()
}

#[test]
fn names_stay_inert_text() {
    let trace = trace_with_odd_names();
    let formats = ["summary", "kernels", "gaps", "ranges", "events"]
        .map(|it| ["table", "csv", "json"].map(|format| format!("{it} --format {format}")));
    for command in formats
        .as_flattened()
        .iter()
        .map(String::as_str)
        .chain(["show"])
    {
        let output = trace.run(command);
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(
            !text.contains(
                |letter: char| (letter.is_control() && letter != '\n') || letter == '\u{202e}'
            ),
            "{command}"
        );
        assert!(
            !command.ends_with("table") || text.lines().all(|line| line.len() < 400),
            "{command}"
        );
    }
    assert_eq!(
        trace
            .rows("kernels")
            .iter()
            .map(|row| row["raw_name"].as_str().unwrap())
            .collect::<Vec<_>>(),
        odd_names()
    );
    assert!(
        trace
            .text("kernels --format csv")
            .contains("\n\"'=SUM(1,\"\"2\"\")\",\"'=SUM")
    );
}

#[test]
fn a_reader_that_stops_early_ends_the_report_quietly() {
    let trace = TraceFile::recording("gaps");
    let mut events = Command::new(GPTUI)
        .args(["events", &trace.path()])
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    events
        .stdout
        .take()
        .unwrap()
        .read_exact(&mut [0; 100])
        .unwrap();
    let output = events.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(0));
    assert_eq!(String::from_utf8(output.stderr).unwrap(), "");
}

#[test]
fn without_a_terminal_the_viewer_prints_the_summary() {
    let trace = TraceFile::recording("gaps");
    let output = Command::new(GPTUI)
        .arg("-")
        .stdin(std::fs::File::open(trace.path()).unwrap())
        .output()
        .unwrap();
    assert_eq!(
        String::from_utf8(output.stdout)
            .unwrap()
            .replace("standard input", "trace.bin"),
        trace.text("summary")
    );
}
