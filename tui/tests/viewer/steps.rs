//! Tests of which steps are found in a run, and of what is no step.

use analysis::Analysis;
use proptest::collection::vec;
use proptest::prelude::*;
use serde_json::{Value, json};
use trace::{Job, TileSize, Trace, Window};
use wire::ProcessId;
use wire::codes::HoleCause;
use wire::record::Hole;

use crate::TraceFile;
use crate::loops::{self, Holdup, at_line, forward, launch, train_step};
use crate::runs::{MS, Run, US};

fn steps_of(run: Run) -> Value {
    run.finish().json("summary")["frames"].clone()
}

/// Gives the name and the count of each kind of step.
fn kinds(steps: &Value) -> Value {
    let kinds = steps["kinds"].as_array().unwrap().iter();
    kinds
        .map(|kind| json!([kind["kind"], kind["count"]]))
        .collect()
}

pub fn finding_kinds(summary: &Value) -> Vec<&str> {
    let findings = summary["findings"].as_array().unwrap().iter();
    findings
        .map(|finding| finding["kind"].as_str().unwrap())
        .collect()
}

#[test]
fn validation_is_a_kind_of_its_own_and_checkpoints_lie_between_steps() {
    let summary = loops::training(|_, _| ()).finish().json("summary");
    let steps = &summary["frames"];
    assert_eq!(kinds(steps), json!([["main", 60], ["other", 18]]));
    assert_eq!(steps["kinds"][1]["location"]["function"], "validate");
    assert!(steps["max_ns"].as_u64().unwrap() < 4 * MS, "{steps}");
    assert_eq!(steps["between_ns"].as_u64().unwrap() / (10 * MS), 20);
    assert!(summary["requests"].is_null() && summary["deadline"].is_null());
}

#[test]
fn a_step_begins_with_its_input_although_its_backward_pass_takes_most_of_it() {
    let mut run = Run::new();
    for _ in 0..20 {
        run.upload(1000);
        forward(&mut run, 4, 10 * US);
        run.thread += 1;
        launch(&mut run, &["loss_back", "gemm_back", "embed_back"], MS);
        run.thread -= 1;
        launch(&mut run, &["clip", "adam"], 10 * US);
        run.wait();
    }
    let steps = steps_of(run);
    assert_eq!(steps["count"], 20);
    assert!(
        steps["steady_start_ns"].as_u64().unwrap() < 10 * US,
        "{steps}"
    );
}

#[test]
fn two_loops_with_no_kernel_in_common_are_two_kinds_and_neither_is_start_up() {
    let mut run = Run::new();
    for _ in 0..40 {
        launch(&mut run, &["decompress", "resize", "crop"], 2 * MS);
        run.wait();
    }
    for _ in 0..100 {
        train_step(&mut run);
    }
    let steps = steps_of(run);
    assert_eq!(kinds(&steps), json!([["main", 100], ["other", 40]]));
    assert!(steps["steady_start_ns"].as_u64().unwrap() < MS, "{steps}");
}

#[test]
fn steps_may_vary_in_length() {
    let mut run = Run::new();
    for step in 0..30 {
        run.upload(1000);
        forward(&mut run, 3 + step * 7 % 11, 100 * US);
        run.wait();
    }
    assert_eq!(kinds(&steps_of(run)), json!([["main", 30]]));
}

#[test]
fn two_or_three_steps_are_enough() {
    for count in [2, 3] {
        let mut run = Run::new();
        for _ in 0..count {
            train_step(&mut run);
        }
        assert_eq!(steps_of(run)["count"], count);
        assert_eq!(steps_of(Run::steps(count, |_, _| MS))["range"], "Frame=#");
    }
}

#[test]
fn layers_and_inner_loops_are_not_steps() {
    let mut model = Run::new();
    let mut solver = Run::new();
    let mut stack = Run::new();
    for _ in 0..12 {
        stack.upload(1000);
        launch(&mut stack, &["gemm", "relu"].repeat(4), MS);
        forward(&mut model, 24, 50 * US);
        launch(&mut solver, &["relax"; 300], 5 * US);
        solver.wait();
    }
    assert_eq!(steps_of(model)["count"], 12);
    assert_eq!(steps_of(stack)["count"], 12);
    assert_eq!(steps_of(solver)["count"], 12);
}

#[test]
fn a_step_that_copies_twice_is_one_step() {
    let mut run = Run::new();
    for _ in 0..30 {
        for half in [["a", "b", "c", "d"], ["e", "f", "g", "h"]] {
            run.upload(1000);
            launch(&mut run, &["pack", "scale", "add", "cast", "sum"], 50 * US);
            launch(&mut run, &half, 50 * US);
            run.read_back_blocking();
        }
    }
    assert_eq!(kinds(&steps_of(run)), json!([["main", 30]]));
}

#[test]
fn one_pass_has_no_steps_and_no_start_up() {
    for has_ranges in [false, true] {
        let mut run = Run::new();
        run.now = 500 * MS;
        run.kernel("embed", MS);
        for _ in 0..32 {
            let layer = |run: &mut Run| launch(run, &["norm", "attention", "gemm"], 100 * US);
            if has_ranges {
                run.range("layer", layer);
            } else {
                layer(&mut run);
            }
        }
        run.kernel("head", MS);
        let summary = run.finish().json("summary");
        assert!(summary["frames"].is_null(), "{}", summary["frames"]);
        assert!(!finding_kinds(&summary).contains(&"start_up"));
    }
}

#[test]
fn epochs_operators_and_ranges_within_themselves_are_not_steps() {
    let mut run = Run::new();
    for _ in 0..6 {
        run.range("epoch", |run| {
            for _ in 0..10 {
                run.range("aten::linear", |run| {
                    run.range("call", |run| run.range("call", train_step));
                });
            }
        });
    }
    let steps = steps_of(run);
    assert_eq!(
        [&steps["range"], &steps["count"]],
        [&json!(null), &json!(60)]
    );
}

#[test]
fn stacks_tell_apart_the_launches_of_the_same_kernels() {
    for kernels in [&["stencil"][..], &["gemm", "relu"]] {
        let mut run = Run::new();
        for _ in 0..25 {
            for line in [5, 6, 7] {
                at_line(&mut run, line, "sweep");
                launch(&mut run, kernels, 100 * US);
            }
        }
        assert_eq!(steps_of(run)["count"], 25);
    }
}

#[test]
fn time_that_was_not_recorded_is_not_start_up() {
    for is_recorded in [true, false] {
        let mut run = Run::new();
        run.now = 1000 * MS;
        if !is_recorded {
            run.record(Hole {
                process: ProcessId(1),
                start_ns: 0,
                end_ns: 700 * MS,
                cause: HoleCause::NOT_RECORDED,
                events: 0,
            });
        }
        for _ in 0..20 {
            train_step(&mut run);
        }
        let summary = run.finish().json("summary");
        assert_eq!(summary.to_string().contains("Start-up takes"), is_recorded);
    }
}

#[test]
fn slow_steps_are_not_told_beside_their_cause() {
    let run = Run::steps(50, |run, step| {
        at_line(run, 3, "search");
        loops::compute(run, if step % 20 == 10 { 100 * MS } else { 0 });
        at_line(run, 4, "step");
        3 * MS
    });
    let summary = run.finish().json("summary");
    assert_eq!(summary["findings"][0]["location"]["line"], 3);
    assert!(!finding_kinds(&summary).contains(&"outlier_frames"));
}

#[test]
fn a_step_that_the_profiler_held_up_is_not_called_slow() {
    let run = Run::steps(50, |run, step| {
        run.stall(if step == 30 { 30 * MS } else { 0 });
        3 * MS
    });
    assert!(!finding_kinds(&run.finish().json("summary")).contains(&"outlier_frames"));
}

#[test]
fn a_pause_of_the_host_is_slow_only_if_the_gpu_runs_out_of_work() {
    for (queued_steps, is_slow) in [(10, false), (1, true)] {
        let mut run = Run::new();
        for step in 0..100 {
            run.range("step", |run| {
                run.now += if step == 50 { 20 * MS } else { 0 };
                launch(run, &["resize", "detect", "track"], MS);
                // The host waits for the GPU once it is this far ahead.
                run.now = run
                    .now
                    .max(run.gpu_free.saturating_sub(queued_steps * 3 * MS));
            });
        }
        run.wait();
        let summary = run.finish().json("summary");
        let kinds = finding_kinds(&summary);
        assert_eq!(kinds.contains(&"outlier_frames"), is_slow, "{kinds:?}");
    }
}

#[test]
fn the_enclosing_range_is_the_step_although_the_inner_one_has_the_higher_median() {
    let mut run = Run::new();
    let forward_in_range = |run: &mut Run, ns| {
        run.range("forward", |run| {
            launch(run, &["embed", "attend", "head"], ns);
            run.wait();
        });
    };
    // The slower runs of the warm-up lie outside any turn, and raise the median of the inner range.
    for _ in 0..3 {
        forward_in_range(&mut run, 2 * MS);
    }
    for turn in 0..60 {
        run.range("turn", |run| {
            run.now += US;
            forward_in_range(run, MS + turn * 3 * US);
        });
    }
    assert_eq!(steps_of(run)["range"], "turn");
}

/// Lists the steps of a trace that is divided into tiles of this many events.
fn listed(trace: &TraceFile, tile_events: u64) -> Vec<String> {
    let size = TileSize {
        tile_events,
        section_events: tile_events * 8,
    };
    let bytes = std::fs::read(trace.path()).unwrap();
    let view = Trace::from_bytes(&bytes[..], size).unwrap().view();
    let job = Job::default();
    view.expect_steps(Window::ALL, &job);
    let steps = view.steps(&view.totals(Window::ALL), &job).unwrap();
    let list = steps.list.unwrap();
    let describe =
        |step: &trace::Step| format!("{:?} {:?} {:?}", step.kind, step.span, step.latency);
    list.steps.iter().map(describe).collect()
}

#[test]
fn a_long_trace_that_is_learnt_from_a_sample_gets_the_same_steps() {
    let mut training = Run::new();
    for _ in 0..300 {
        train_step(&mut training);
    }
    let camera = loops::camera(|image| (image == 50).then_some(Holdup::Lock));
    for (run, tile_events, count) in [(training, 400, 300), (camera, 40, 90)] {
        let trace = run.finish();
        let whole = listed(&trace, 1 << 16);
        assert_eq!(whole.len(), count);
        assert_eq!(listed(&trace, tile_events), whole);
    }
}

/// Does one of a few things, which `choice` picks.
fn act(run: &mut Run, choice: u8) {
    match choice {
        0 => run.wait(),
        1 => run.upload(100),
        2 => run.now += 3 * MS,
        3 => run.thread ^= 1,
        4 => run.kernel("argmax", 10 * US),
        _ => run.kernel(&format!("kernel{choice}"), 10 * US),
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(64))]

    #[test]
    fn any_loops_give_steps_in_order_and_within_the_trace(
        loops in vec((vec(0..12u8, 1..8), 1..12usize), 1..5),
        epochs in 1..4,
    ) {
        let mut run = Run::new();
        for _ in 0..epochs {
            for (body, turns) in &loops {
                for choice in body.repeat(*turns) {
                    act(&mut run, choice);
                }
            }
        }
        let bytes = std::fs::read(run.finish().path()).unwrap();
        let view = Trace::from_bytes(&bytes[..], TileSize::default()).unwrap().view();
        let analysis = Analysis::with_deadline(&view, Window::ALL, Some(MS), &Job::default()).unwrap();
        if let Some(list) = analysis.steps.and_then(|steps| steps.list) {
            prop_assert!(list.steps.is_sorted_by_key(|step| step.latency.start));
            for step in list.steps.iter() {
                prop_assert!(step.launches > 0 && step.latency.start <= step.span.start);
                prop_assert!(step.span.start <= step.span.end && step.span.end <= view.span().end);
            }
        }
    }
}

#[test]
fn equal_layers_are_one_step_where_the_gpu_pauses_before_each_pass() {
    let count = |second_line: u32| {
        let mut run = Run::new();
        for _ in 0..30 {
            loops::compute(&mut run, 12 * MS);
            for _ in 0..4 {
                at_line(&mut run, 10, "step");
                run.kernel("gemm", MS);
                at_line(&mut run, second_line, "step");
                run.kernel("relu", 100 * US);
            }
        }
        steps_of(run)["count"].clone()
    };
    assert_eq!(count(10), 30);
    // These are the statements of a loop that pauses in every fourth turn.
    assert_eq!(count(11), 120);
}
