//! Another profiler's file that lacks GPU work, or has it at wrong times.

use serde_json::{Value, json};

use crate::folder::Folder;

/// Times are in microseconds from here.
const BEGIN: i64 = 5_000_000_000;

fn call(name: &str, start: i64, duration: i64, id: i64) -> Value {
    json!({"ph": "X", "cat": "cuda_runtime", "name": name, "pid": 41, "tid": 41, "ts": BEGIN + start, "dur": duration,
        "args": {"correlation": id}})
}

fn kernel(start: i64, duration: i64, id: i64) -> Value {
    json!({"ph": "X", "cat": "kernel", "name": "work", "pid": 0, "tid": 7, "ts": BEGIN + start, "dur": duration,
        "args": {"correlation": id, "device": 0, "stream": 7}})
}

/// Twenty steps of 10 ms. Each has a small kernel, what `middle` gives for its start and a free id, and a long wait.
fn summary_of(middle: impl Fn(i64, i64) -> Vec<Value>) -> Value {
    let mut events = Vec::new();
    for step in 0..20 {
        let (start, id) = (step * 10_000, 100 + step * 10);
        events.extend([call("cudaLaunchKernel", start, 5, id), kernel(start + 10, 20, id)]);
        events.extend(middle(start, id + 1));
        events.push(call("cudaStreamSynchronize", start + 80, 9_710, id + 8));
        events.extend([call("cudaLaunchKernel", start + 9_800, 5, id + 9), kernel(start + 9_810, 50, id + 9)]);
    }
    Folder::with("trace.json", json!({"traceEvents": events}).to_string()).json("gptui summary trace.json")
}

#[test]
fn graph_launches_without_work_are_unknown_and_get_no_advice_on_waiting() {
    let summary = summary_of(|start, id| {
        let work = (start < 20_000).then(|| kernel(start + 80, 9_700, id));
        [call("cudaGraphLaunch", start + 40, 30, id)].into_iter().chain(work).collect()
    });
    assert_eq!(summary["devices"][0]["unknown_ns"], 18 * 9_720_000);
    assert!(summary["notes"].to_string().contains("launched and waited for"), "{}", summary["notes"]);
    assert!(!summary["findings"].to_string().contains("synchroni"), "{}", summary["findings"]);
}

#[test]
fn launches_that_are_captured_or_run_later_are_not_missing() {
    let captured = summary_of(|start, id| {
        let names = ["cudaStreamBeginCapture", "cudaLaunchKernel", "cudaStreamEndCapture"];
        (0..).zip(names).map(|(index, name)| call(name, start + 40 + index * 10, 5, id + index)).collect()
    });
    let on_another_stream =
        summary_of(|start, id| vec![call("cudaLaunchKernel", start + 40, 5, id), kernel(start + 9_900, 50, id)]);
    let with_inner_call = summary_of(|start, id| {
        let calls = [call("cudaLaunchKernel", start + 40, 20, id), call("cuLaunchKernel", start + 45, 10, id + 1)];
        calls.into_iter().chain([kernel(start + 80, 50, id + start / 10_000 % 2)]).collect()
    });
    for summary in [captured, on_another_stream, with_inner_call] {
        assert_eq!((&summary["unknown"], &summary["notes"]), (&json!([]), &json!([])));
    }
}

#[test]
fn kernels_at_time_zero_or_well_before_their_calls_are_counted_and_not_drawn() {
    let wrong_times: [fn(i64) -> (i64, i64); 3] = [|_| (-BEGIN, 0), |_| (-BEGIN, 900), |start| (start - 300_000, 900)];
    for wrong in wrong_times {
        let summary = summary_of(|start, id| {
            let (work_start, duration) = if start < 100_000 { (start + 80, 9_700) } else { wrong(start) };
            vec![call("cudaLaunchKernel", start + 40, 30, id), kernel(work_start, duration, id)]
        });
        assert_eq!((&summary["kernels"], &summary["lost_events"]), (&json!(50), &json!(10)));
        assert_eq!(summary["duration_ns"], 199_860_000);
        // From each call's return to the next kernel.
        assert_eq!(summary["devices"][0]["unknown_ns"], 10 * 9_740_000);
        assert!(summary["notes"].to_string().contains("no usable times: 10"), "{}", summary["notes"]);
    }
}
