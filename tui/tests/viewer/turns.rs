//! Reports on a recording in turns, which must say what they would of the turns alone.

use serde_json::{Value, json};
use wire::ProcessId;
use wire::codes::HoleCause;
use wire::record::{Header, Hole};

use crate::TraceFile;
use crate::runs::{MS, Run, US};

const TURNS: u64 = 40;
const STEPS_IN_A_TURN: u64 = 30;
const PAUSE_NS: u64 = 60_000 * MS;
const KERNELS: [&str; 3] = ["resize", "detect", "track"];

fn new_run() -> Run {
    let mut run = Run::new();
    run.record(Header {
        command: "./app".into(),
        every_ns: PAUSE_NS,
        turn_ns: 100 * MS,
        ..Header::new()
    });
    run
}

fn pause(run: &mut Run) {
    let start_ns = run.now.max(run.gpu_free);
    run.now = start_ns + PAUSE_NS;
    run.record(Hole {
        process: ProcessId::NODE,
        start_ns,
        end_ns: run.now,
        cause: HoleCause::NOT_RECORDED,
        events: 0,
    });
}

/// Runs some of a step's kernels, and waits for them.
fn work(run: &mut Run, kernels: &[&str]) {
    for name in kernels {
        run.kernel(name, MS);
    }
    run.wait();
}

fn step(run: &mut Run, has_range: bool) {
    if has_range {
        run.range("step", |run| work(run, &KERNELS));
    } else {
        work(run, &KERNELS);
    }
}

/// A loop that keeps the GPU busy. Each turn starts and ends within a step.
fn busy_in_turns(has_ranges: bool) -> TraceFile {
    let mut run = new_run();
    for turn in 0..TURNS {
        pause(&mut run);
        run.now += 10 * US;
        work(&mut run, &KERNELS[1 + turn as usize % 2..]);
        for _ in 0..STEPS_IN_A_TURN {
            step(&mut run, has_ranges);
        }
        let start = run.now;
        work(&mut run, &KERNELS[..1]);
        if has_ranges {
            run.open_range_since("step", start);
        }
    }
    pause(&mut run);
    run.finish()
}

fn busy_throughout(has_ranges: bool) -> TraceFile {
    let mut run = Run::new();
    for _ in 0..200 {
        step(&mut run, has_ranges);
    }
    run.finish()
}

fn number(value: &Value) -> u64 {
    value.as_u64().unwrap_or_else(|| panic!("{value}"))
}

#[test]
fn shares_are_of_the_recorded_time_and_the_released_fields_still_add_up() {
    let trace = busy_in_turns(true);
    let summary = trace.json("summary");
    assert_eq!(
        [
            &summary["complete"],
            &summary["turns"],
            &summary["lost_events"]
        ],
        [&json!(true), &json!(40), &json!(0)]
    );
    assert_eq!(
        number(&summary["recorded_ns"]),
        number(&summary["duration_ns"]) - (TURNS + 1) * PAUSE_NS
    );
    assert_eq!(summary["findings"], json!([]));

    let gpu = &summary["devices"][0];
    let window_ns = number(&gpu["end_ns"]) - number(&gpu["start_ns"]);
    assert_eq!(number(&gpu["busy_ns"]) + number(&gpu["idle_ns"]), window_ns);
    assert_eq!(number(&gpu["between_turns_ns"]), (TURNS - 1) * PAUSE_NS);
    assert_eq!(
        number(&gpu["recorded_ns"]),
        window_ns - (TURNS - 1) * PAUSE_NS
    );
    assert!(
        number(&gpu["unknown_ns"]) >= (TURNS - 1) * PAUSE_NS,
        "{gpu}"
    );

    let text = trace.text("summary");
    let busy = text
        .lines()
        .find(|line| line.trim_start().starts_with("busy"))
        .unwrap();
    assert!(busy.contains(" 99."), "{text}");
    assert!(
        text.contains("recorded in 40 turns")
            && !text.contains("warning")
            && text.lines().count() < 30,
        "{text}"
    );
    assert!(
        String::from_utf8(trace.run("kernels").stderr)
            .unwrap()
            .contains("recorded in 40 turns")
    );

    let plain = busy_throughout(true).json("summary");
    assert_eq!(
        [&plain["recorded_ns"], &plain["turns"]],
        [&plain["duration_ns"], &Value::Null]
    );
}

#[test]
fn no_step_or_gap_spans_a_pause() {
    for has_ranges in [true, false] {
        let trace = busy_in_turns(has_ranges);
        let steps = &trace.json("summary")["frames"];
        assert!(
            number(&steps["count"]) >= TURNS * (STEPS_IN_A_TURN - 1)
                && number(&steps["max_ns"]) < 4 * MS,
            "{steps}"
        );
        for window in ["", "--from 1s --to -1s"] {
            let gaps = trace.rows(format!("gaps {window}").trim_end());
            assert!(
                gaps.iter().all(|gap| number(&gap["duration_ns"]) < MS),
                "{:?}",
                gaps[0]
            );
        }
        assert!(
            trace
                .rows("gaps --repeating")
                .iter()
                .all(|gaps| number(&gaps["max_ns"]) < MS)
        );
    }
}

#[test]
fn a_window_between_turns_has_no_recorded_time_and_a_cut_keeps_its_turns() {
    let trace = busy_in_turns(true);
    let empty = trace.json("summary --from 70s --to 80s");
    assert_eq!(
        [
            &empty["recorded_ns"],
            &empty["turns"],
            &empty["devices"][0]["recorded_ns"]
        ],
        [0, 0, 0]
    );
    assert!(trace.rows("gaps --from 70s --to 80s").is_empty());

    let cut = TraceFile::new(b"");
    std::fs::remove_file(cut.path()).unwrap();
    trace.text(&format!("save {} --from 70s --to 250s", cut.path()));
    let of_cut = cut.json("summary");
    assert_eq!(of_cut["turns"], 3);
    assert_eq!(
        of_cut["recorded_ns"],
        trace.json("summary --from 70s --to 250s")["recorded_ns"]
    );
}

#[test]
fn the_idle_edges_of_turns_have_no_cause_and_are_no_finding() {
    let mut run = new_run();
    for _ in 0..TURNS {
        // The sampler marks the time until a process's first work is seen.
        let start_ns = run.now;
        run.now += 40 * MS;
        run.record(Hole {
            process: ProcessId(1),
            start_ns,
            end_ns: run.now,
            cause: HoleCause::NOT_RECORDED,
            events: 0,
        });
        run.range("request", |run| work(run, &KERNELS));
        run.now += 50 * MS;
        pause(&mut run);
    }
    let trace = run.finish();
    assert_eq!(trace.json("summary")["findings"], json!([]));
    let longest = &trace.rows("gaps")[0];
    assert!(
        (50 * MS..51 * MS).contains(&number(&longest["duration_ns"])),
        "{longest}"
    );
    assert_eq!(
        [&longest["cause"], &longest["before"], &longest["after"]],
        [&json!("unknown"), &json!("track"), &Value::Null]
    );
}

#[test]
fn a_run_in_turns_does_not_differ_from_the_same_run_recorded_throughout() {
    for has_ranges in [true, false] {
        let whole = busy_throughout(has_ranges);
        let rows = busy_in_turns(has_ranges).rows(&format!("diff {} --fail-over 1", whole.path()));
        for name in ["period", "busy", "detect"] {
            let row = rows
                .iter()
                .find(|row| row["name"] == name)
                .unwrap_or_else(|| panic!("no {name} in {rows:?}"));
            assert!(row["change_percent"].as_f64().unwrap().abs() < 0.1, "{row}");
        }
        let detect = rows.iter().find(|row| row["name"] == "detect").unwrap();
        assert!(
            (detect["a_per_step"].as_f64().unwrap() - 1.0).abs() < 0.02,
            "{detect}"
        );
    }
}

#[test]
fn the_timeline_gives_the_busy_share_of_the_turns_and_no_row_to_each_open_range() {
    let screen = busy_in_turns(true).text("show");
    let plain = busy_throughout(true).text("show");
    assert!(
        screen.contains("recorded in 40 turns") && screen.contains(" 99."),
        "{screen}"
    );
    assert!(
        screen.lines().count() <= plain.lines().count() + 1,
        "{screen}\n{plain}"
    );
}
