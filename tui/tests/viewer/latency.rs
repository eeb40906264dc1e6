//! Tests of requests, of the latency of pipelines, and of deadlines.

use serde_json::{Value, json};

use crate::loops::{self, Holdup, PERIOD_NS, TOKENS, at_line, compute, launch};
use crate::runs::{MS, Run, US};
use crate::steps::finding_kinds;

fn column(rows: &Value, field: &str) -> Vec<Value> {
    let rows = rows.as_array().unwrap().iter();
    rows.map(|row| row[field].clone()).collect()
}

/// Gives a time in ms, to one decimal.
fn milliseconds(ns: &Value) -> f64 {
    (ns.as_f64().unwrap() / 1e5).round() / 10.0
}

fn finding<'a>(summary: &'a Value, kind: &str) -> &'a Value {
    let mut findings = summary["findings"].as_array().unwrap().iter();
    let found = findings.find(|finding| finding["kind"] == kind);
    found.unwrap_or_else(|| panic!("no {kind} in {}", summary["findings"]))
}

#[test]
fn a_server_has_requests_and_its_step_is_a_token() {
    let trace = loops::serving(50 * MS, |_, _| ()).finish();
    let summary = trace.json("summary");
    let requests = &summary["requests"];
    assert_eq!(column(&requests["each"], "tokens"), TOKENS);
    assert_eq!(milliseconds(&requests["first_token"]["max_ns"]), 13.0);
    assert_eq!(milliseconds(&requests["token"]["max_ns"]), 1.3);

    let steps = &summary["frames"];
    assert_eq!(steps["count"], TOKENS.iter().sum::<u64>() - 8);
    assert_eq!(milliseconds(&steps["max_ns"]), 1.3);
    assert!(!finding_kinds(&summary).contains(&"slow_request"));
    assert!(
        trace
            .text("summary")
            .contains("Requests  8 with 138 tokens")
    );
}

#[test]
fn one_odd_request_is_named_with_what_it_does() {
    let run = loops::serving(50 * MS, |run, request| {
        if request == 6 {
            at_line(run, 44, "ban");
            for _ in 0..300 {
                run.upload(4);
                run.wait();
            }
        }
    });
    let summary = run.finish().json("summary");
    assert_eq!(column(&summary["requests"]["each"], "tokens"), TOKENS);
    let slow = finding(&summary, "slow_request");
    let text = slow["text"].as_str().unwrap();
    assert!(
        text.contains("1 of 8") && text.contains("\"copy host to device\" 4,800 times"),
        "{text}"
    );
    assert_eq!(slow["location"]["line"], 44);
    assert_eq!(slow["start_ns"], summary["requests"]["each"][6]["start_ns"]);
}

#[test]
fn the_iterations_of_a_solver_are_not_tokens() {
    let mut run = Run::new();
    for iterations in TOKENS {
        launch(&mut run, &["assemble", "precondition"], 100 * US);
        for _ in 0..iterations {
            launch(&mut run, &["multiply", "dot", "update", "norm"], 100 * US);
            run.read_back_blocking();
        }
    }
    assert!(run.finish().json("summary")["requests"].is_null());
}

#[test]
fn work_in_every_eighth_token_begins_no_request() {
    let mut run = Run::new();
    for token in 0..60 {
        if token % 8 == 0 {
            run.kernel("grow_cache", US);
        }
        loops::forward(&mut run, 8, 50 * US);
        run.read_back_blocking();
    }
    let summary = run.finish().json("summary");
    assert_eq!(summary["frames"]["count"], 60);
    assert!(summary["requests"].is_null());
}

#[test]
fn requests_that_run_side_by_side_are_followed_on_their_threads() {
    let mut run = Run::new();
    for (request, tokens) in (0..).zip(TOKENS) {
        run.thread = 100 + request;
        run.stream = run.thread;
        run.now = u64::from(request) * 7 * MS;
        run.gpu_free = 0;
        launch(&mut run, &["tokenise", "make_mask"], US);
        for _ in 0..tokens {
            loops::forward(&mut run, 8, 50 * US);
            run.read_back_blocking();
        }
    }
    let requests = &run.finish().json("summary")["requests"];
    assert_eq!(column(&requests["each"], "tokens"), TOKENS);
    assert_eq!(milliseconds(&requests["token"]["max_ns"]), 1.3);
}

fn holdups(image: u64) -> Option<Holdup> {
    match image {
        20 | 60 => Some(Holdup::Mapper),
        40 => Some(Holdup::Lock),
        _ => None,
    }
}

#[test]
fn a_steady_pace_implies_a_deadline_across_threads_and_streams() {
    let summary = loops::camera(holdups).finish().json("summary");
    let deadline = &summary["deadline"];
    assert_eq!(deadline["deadline_ns"], PERIOD_NS);
    assert_eq!(
        [&deadline["implied"], &deadline["steps"]],
        [&json!(true), &json!(90)]
    );
    assert_eq!(milliseconds(&deadline["latency"]["median_ns"]), 10.0);
    assert_eq!(
        column(&deadline["late"], "start_ns"),
        [21, 41, 61].map(|periods| periods * PERIOD_NS)
    );

    let late = &deadline["late"];
    let reason = late[0]["reason"].as_str().unwrap();
    assert!(
        reason.starts_with("\"backbone\" waited") && reason.contains("for \"optimise_map\""),
        "{reason}"
    );
    assert_eq!(late[1]["location"]["line"], 52);
    let text = finding(&summary, "missed_deadline")["text"]
        .as_str()
        .unwrap();
    assert!(text.contains("3 of 90"), "{text}");
}

#[test]
fn a_given_deadline_replaces_the_implied_one() {
    let healthy = loops::camera(|_| None).finish();
    let summary = healthy.json("summary");
    assert_eq!(summary["deadline"]["late_steps"], 0);
    assert!(!finding_kinds(&summary).contains(&"missed_deadline"));
    let strict = healthy.json("summary --deadline 9ms");
    assert_eq!(strict["deadline"]["late_steps"], 90);
    assert_eq!(finding_kinds(&strict)[0], "missed_deadline");

    let late = loops::camera(holdups).finish();
    assert_eq!(
        late.json("summary --deadline 50ms")["deadline"]["late"],
        json!([])
    );
    let text = late.text("summary --deadline 20ms");
    assert!(
        text.contains("3 of 90 steps late") && text.contains("at 0.693 s: "),
        "{text}"
    );
    assert_eq!(late.run("summary --deadline 20").status.code(), Some(2));

    let mut once = Run::new();
    once.kernel("alone", MS);
    assert!(
        once.finish()
            .refusal("summary --deadline 1ms")
            .contains("no step")
    );
}

#[test]
fn a_stage_that_falls_several_steps_behind_makes_each_of_them_late() {
    let run = loops::camera(|image| (40..43).contains(&image).then_some(Holdup::Lock));
    let late = &run.finish().json("summary")["deadline"]["late"];
    let ends = column(late, "end_ns").into_iter();
    let latencies = ends.zip(column(late, "start_ns"));
    let latencies: Vec<u64> = latencies
        .map(|(end, start)| (end.as_u64().unwrap() - start.as_u64().unwrap()) / MS)
        .collect();
    assert_eq!(latencies, [40, 47, 54]);
}

/// Makes a loop of 6 ms of work, in whose steps 20 and 40 the work takes 47 ms longer. `rest` ends
/// each step, and is given its start.
fn with_slow_steps(has_ranges: bool, rest: impl Fn(&mut Run, u64)) -> Value {
    let mut run = Run::new();
    for step in 0..60 {
        let start = run.now;
        let work = |run: &mut Run| {
            launch(run, &["extract", "classify", "refine"], 2 * MS);
            if step == 20 || step == 40 {
                at_line(run, 7, "keyframe");
                run.kernel("search", 47 * MS);
                run.at(&[]);
            }
            run.wait();
        };
        if has_ranges {
            run.range("detect", work);
        } else {
            work(&mut run);
        }
        rest(&mut run, start);
    }
    run.finish().json("summary")
}

#[test]
fn a_loop_that_sleeps_until_it_is_due_has_a_deadline_and_one_that_only_pauses_has_none() {
    for has_ranges in [false, true] {
        let paced = with_slow_steps(has_ranges, |run, start| {
            run.now = run.now.max(start + 10 * MS);
        });
        let missed = finding(&paced, "missed_deadline");
        assert_eq!(missed["location"]["line"], 7);
        assert_eq!(missed["gain_ns"].as_u64().unwrap() / MS, 2 * 43);
        assert!(!finding_kinds(&paced).contains(&"outlier_frames"));

        let free = with_slow_steps(has_ranges, |run, _| compute(run, 4 * MS));
        assert!(free["deadline"].is_null(), "{}", free["deadline"]);
    }
}
