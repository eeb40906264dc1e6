//! Another profiler's file that lacks GPU work, or has it at wrong times.

use serde_json::{Value, json};

use crate::folder::Folder;

/// Times are in microseconds from here.
const BEGIN: i64 = 5_000_000_000;

fn call(name: &str, start: i64, duration: i64, id: i64) -> Value {
    json!({
        "ph": "X", "cat": "cuda_runtime", "name": name, "pid": 41, "tid": 41,
        "ts": BEGIN + start, "dur": duration, "args": {"correlation": id}
    })
}

fn kernel(start: i64, duration: i64, id: i64) -> Value {
    json!({
        "ph": "X", "cat": "kernel", "name": "work", "pid": 0, "tid": 7,
        "ts": BEGIN + start, "dur": duration, "args": {"correlation": id, "device": 0, "stream": 7}
    })
}

/// The summary of twenty steps of 10 ms. Each has a small kernel, then the events that `middle`
/// makes from the step's start and a free correlation id, and then a long wait.
fn summary_of(middle: impl Fn(i64, i64) -> Vec<Value>) -> Value {
    let mut events = Vec::new();
    for step in 0..20 {
        let start = step * 10_000;
        let id = 100 + step * 10;
        events.extend([
            call("cudaLaunchKernel", start, 5, id),
            kernel(start + 10, 20, id),
        ]);
        events.extend(middle(start, id + 1));
        events.push(call("cudaStreamSynchronize", start + 80, 9_710, id + 8));
        events.extend([
            call("cudaLaunchKernel", start + 9_800, 5, id + 9),
            kernel(start + 9_810, 50, id + 9),
        ]);
    }
    Folder::with("trace.json", json!({"traceEvents": events}).to_string())
        .json("gptui summary trace.json")
}

#[test]
fn graph_launches_without_work_are_unknown_and_get_no_advice_on_waiting() {
    let summary = summary_of(|start, id| {
        let mut events = vec![call("cudaGraphLaunch", start + 40, 30, id)];
        if start < 20_000 {
            events.push(kernel(start + 80, 9_700, id));
        }
        events
    });
    assert_eq!(summary["devices"][0]["unknown_ns"], 18 * 9_720_000);
    assert!(
        summary["notes"]
            .to_string()
            .contains("launched and waited for"),
        "{}",
        summary["notes"]
    );
    assert!(
        !summary["findings"].to_string().contains("synchroni"),
        "{}",
        summary["findings"]
    );
}

#[test]
fn launches_that_are_captured_or_run_later_are_not_missing() {
    let captured = summary_of(|start, id| {
        vec![
            call("cudaStreamBeginCapture", start + 40, 5, id),
            call("cudaLaunchKernel", start + 50, 5, id + 1),
            call("cudaStreamEndCapture", start + 60, 5, id + 2),
        ]
    });
    let on_another_stream = summary_of(|start, id| {
        vec![
            call("cudaLaunchKernel", start + 40, 5, id),
            kernel(start + 9_900, 50, id),
        ]
    });
    let with_inner_call = summary_of(|start, id| {
        vec![
            call("cudaLaunchKernel", start + 40, 20, id),
            call("cuLaunchKernel", start + 45, 10, id + 1),
            // The kernel has the id of each call in turn.
            kernel(start + 80, 50, id + start / 10_000 % 2),
        ]
    });
    for summary in [captured, on_another_stream, with_inner_call] {
        assert_eq!(summary["unknown"], json!([]));
        assert_eq!(summary["notes"], json!([]));
    }
}

#[test]
fn kernels_at_time_zero_or_well_before_their_calls_are_counted_and_not_drawn() {
    let misplaced_kernels: [fn(i64, i64) -> Value; 3] = [
        |_, id| kernel(-BEGIN, 0, id),
        |_, id| kernel(-BEGIN, 900, id),
        |start, id| kernel(start - 300_000, 900, id),
    ];
    for misplaced_kernel in misplaced_kernels {
        let summary = summary_of(|start, id| {
            let work = if start < 100_000 {
                kernel(start + 80, 9_700, id)
            } else {
                misplaced_kernel(start, id)
            };
            vec![call("cudaLaunchKernel", start + 40, 30, id), work]
        });
        assert_eq!(summary["kernels"], 50);
        assert_eq!(summary["lost_events"], 10);
        assert_eq!(summary["duration_ns"], 199_860_000);
        // The time from each call's return to the next kernel is unknown.
        assert_eq!(summary["devices"][0]["unknown_ns"], 10 * 9_740_000);
        assert!(
            summary["notes"].to_string().contains("no usable times: 10"),
            "{}",
            summary["notes"]
        );
    }
}
