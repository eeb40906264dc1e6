//! What reports make of the steps, ranges and flaws in files of PyTorch's profiler.

use harness::Finished;
use serde_json::{Value, json};

use crate::folder::Folder;

const MAIN_THREAD: i64 = 41;
const BACKWARD_THREAD: i64 = 49;
const MODULE_CALL: &str = "torch/nn/modules/module.py(1700): _call_impl";

/// A file that is being made up. Times are in microseconds.
#[derive(Default)]
struct Profile {
    events: Vec<Value>,
}

impl Profile {
    fn span(&mut self, category: &str, name: &str, thread: i64, start: i64, duration: i64) {
        self.events.push(json!({
            "ph": "X", "cat": category, "name": name, "pid": 41, "tid": thread,
            "ts": 5_000_000_000 + start, "dur": duration, "args": {"correlation": start + 1}
        }));
    }

    /// Adds a launch at `start`, and its kernel 10 µs later.
    fn kernel(&mut self, name: &str, thread: i64, start: i64, duration: i64) {
        self.span("cuda_runtime", "cudaLaunchKernel", thread, start, 5);
        self.events.push(json!({
            "ph": "X", "cat": "kernel", "name": name, "pid": 0, "tid": 7,
            "ts": 5_000_000_010 + start, "dur": duration,
            "args": {"correlation": start + 1, "device": 0, "stream": 7}
        }));
    }

    /// Adds a call of a model whose eight layers take 500 µs each.
    fn model(&mut self, start: i64, kernel_us: i64) {
        self.span("python_function", MODULE_CALL, MAIN_THREAD, start, 4100);
        for layer in 0..8 {
            let start = start + 10 + layer * 500;
            self.span("python_function", MODULE_CALL, MAIN_THREAD, start, 490);
            self.span("cpu_op", "aten::linear", MAIN_THREAD, start + 1, 480);
            self.kernel("gemm", MAIN_THREAD, start + 2, kernel_us);
            self.kernel("gelu", MAIN_THREAD, start + 250, kernel_us);
        }
    }

    /// Makes the profiler's steps, each of which waits for its data and calls the model.
    fn of_steps(count: i64, loading_us: i64, kernel_us: i64) -> Profile {
        let mut profile = Profile::default();
        let period = loading_us + 4500;
        for step in 0..count {
            let name = format!("ProfilerStep#{}", step + 2);
            profile.span(
                "user_annotation",
                &name,
                MAIN_THREAD,
                step * period,
                period - 10,
            );
            profile.model(step * period + loading_us, kernel_us);
        }
        profile
    }

    fn text(&self) -> String {
        json!({"traceEvents": self.events}).to_string()
    }
}

fn report(command: &str, text: &str) -> Value {
    Folder::with("profile.json", text).json(&format!("gptui {command} profile.json"))
}

#[test]
fn three_steps_of_the_profiler_come_before_the_calls_in_them() {
    let fast = Profile::of_steps(3, 1000, 230).text();
    let summary = report("summary", &fast);
    assert_eq!(summary["frames"]["range"], "ProfilerStep##");
    assert_eq!(summary["frames"]["count"], 3);
    assert!(!summary["findings"].to_string().contains("outlier_frames"));

    let folder = Folder::with("a.json", fast);
    std::fs::write(
        folder.path("b.json"),
        Profile::of_steps(3, 3000, 230).text(),
    )
    .unwrap();
    let finished = Finished::of(&mut folder.shell("gptui diff a.json b.json --fail-over 5"));
    let said = finished.stderr;
    assert_eq!(finished.status.code(), Some(1));
    assert!(said.contains("step period is 36.4% slower"), "{said}");
}

#[test]
fn one_call_of_a_model_has_no_steps() {
    let mut unmarked = Profile::default();
    unmarked.model(0, 5);
    for profile in [Profile::of_steps(1, 100, 5), unmarked] {
        assert_eq!(report("summary", &profile.text())["frames"], Value::Null);
    }
}

#[test]
fn a_ranges_gpu_time_includes_the_backward_pass() {
    // The second is how a node is named under `emit_nvtx`.
    for (category, node) in [
        ("cpu_op", "autograd::engine::evaluate_function: MmBackward0"),
        ("user_annotation", "MmBackward0"),
    ] {
        let mut profile = Profile::default();
        for start in (0..6).map(|step| step * 4000) {
            profile.span("user_annotation", "step", MAIN_THREAD, start, 3900);
            profile.kernel("forward", MAIN_THREAD, start + 20, 1000);
            profile.span(
                "user_annotation",
                "backward",
                MAIN_THREAD,
                start + 1050,
                2500,
            );
            profile.span(category, node, BACKWARD_THREAD, start + 1100, 80);
            profile.kernel("gradient", BACKWARD_THREAD, start + 1110, 2000);
            // A thread with a range of its own works for nobody else.
            profile.span("user_annotation", "logger", 50, start + 3200, 80);
            profile.kernel("histogram", 50, start + 3210, 100);
        }
        let rows = report("ranges", &profile.text());
        let gpu_us = |name: &str| {
            let mut rows = rows.as_array().unwrap().iter();
            let row = rows.find(|row| row["name"].as_str().unwrap().ends_with(name));
            row.unwrap()["gpu_ns"].as_u64().unwrap() / 1000
        };
        assert_eq!(
            ["step", "backward", "MmBackward0", "logger"].map(gpu_us),
            [18_000, 12_000, 12_000, 600]
        );
    }
}

#[test]
fn a_python_thread_without_a_pid_is_no_process() {
    let mut profile = Profile::of_steps(1, 100, 5);
    profile.span(
        "python_function",
        "threading.py(1000): _bootstrap",
        0,
        0,
        200,
    );
    profile.events.last_mut().unwrap()["pid"] = json!(0);
    let summary = report("summary", &profile.text());
    assert_eq!(summary["processes"].as_array().unwrap().len(), 1);
}

#[test]
fn a_kernel_that_covers_later_ones_of_its_stream_is_left_out_and_its_time_is_unknown() {
    let summary_with = |fifth_us| {
        let mut profile = Profile::default();
        for index in 0..10 {
            let duration = if index == 4 { fifth_us } else { 900 };
            profile.kernel("attention", MAIN_THREAD, index * 1000, duration);
        }
        report("summary", &profile.text())
    };
    let summary = summary_with(1_600_000);
    let notes = summary["notes"].to_string();
    assert!(notes.contains("1.600000 s covers later kernels"), "{notes}");
    assert_eq!(summary["kernels"], 9);
    assert_eq!(summary["lost_events"], 1);
    assert_eq!(summary["duration_ns"], 9_910_000);
    assert_eq!(summary["devices"][0]["busy_ns"], 8_100_000);
    assert_eq!(summary["devices"][0]["unknown_ns"], 1_000_000);

    // A dependent launch may end before the kernel that it follows.
    let overlapping = summary_with(1_950);
    assert_eq!(overlapping["kernels"], 10);
    assert!(!overlapping["notes"].to_string().contains("stream"));
}

#[test]
fn kernels_of_streams_that_a_file_lists_as_one_are_all_kept() {
    let mut profile = Profile::default();
    for index in 0..50 {
        let duration = if index % 5 == 0 { 4900 } else { 900 };
        profile.kernel("attention", MAIN_THREAD, index * 1000, duration);
    }
    let summary = report("summary", &profile.text());
    assert_eq!(summary["kernels"], 50);
    assert!(summary["notes"].to_string().contains("or GPUs as one"));
}

#[test]
fn bytes_after_the_end_of_the_json_get_a_warning() {
    let text = Profile::of_steps(2, 100, 5).text();
    for (tail, is_foreign) in [("tid\": 41, \"ts\": 7}]}", true), (" \n", false)] {
        let notes = report("summary", &format!("{text}{tail}"))["notes"].to_string();
        assert_eq!(
            notes.contains("no part of the trace"),
            is_foreign,
            "{notes}"
        );
    }
}
