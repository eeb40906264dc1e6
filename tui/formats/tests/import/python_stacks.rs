//! Stacks and host samples from PyTorch's `python_function` events.

use formats::limits::RUNNING_FUNCTIONS;
use wire::Kind;
use wire::stack::MAX_ENTRIES;

use crate::imported::{Imported, data, import};

const RUN_BACKWARD: &str = "<built-in method run_backward of torch._C._EngineBase object at 0x7f>";

/// An event of process 9, from `start` to `end` in µs.
fn event(category: &str, name: &str, thread: u32, start: u64, end: u64, args: &str) -> String {
    format!(
        r#"{{"ph": "X", "cat": "{category}", "name": "{name}", "pid": 9, "tid": {thread},
            "ts": {start}, "dur": {}, "args": {{{args}}}}}"#,
        end - start
    )
}

fn function(name: &str, thread: u32, start: u64, end: u64) -> String {
    event("python_function", name, thread, start, end, "")
}

fn call(thread: u32, start: u64, end: u64) -> String {
    event("cuda_runtime", "cudaLaunchKernel", thread, start, end, "")
}

fn import_events(events: &[String]) -> Imported {
    import(format!("[{}]", events.join(",\n")))
}

/// The stack of each call, with its entries joined by ` > `.
fn call_stacks(imported: &Imported) -> Vec<String> {
    let calls = imported.of(Kind::Call);
    calls.iter().map(|call| call.stack.join(" > ")).collect()
}

#[test]
fn a_real_trace_is_sampled_where_its_program_slept() {
    let imported = import(std::fs::read(data("with-stack.kineto.json.gz")).unwrap());
    let samples = imported.of(Kind::HostSample);
    let longest = samples.iter().max_by_key(|run| run.event.value).unwrap();
    assert_eq!(
        longest.stack,
        [
            "job.py:30 <module> (entered here)",
            "job.py:22 step (entered here)",
            "job.py:17 load (entered here)",
            ":0 sleep"
        ]
    );
    // The file gives the sleep 5,094 µs, and the whole program 8,743.
    assert!((50..=51).contains(&longest.event.value));
    let count: i64 = samples.iter().map(|run| run.event.value).sum();
    assert!((87..=88).contains(&count), "{count}");

    let mut entries = samples.iter().flat_map(|run| &run.stack);
    assert!(entries.clone().all(|entry| !entry.contains("0x")));
    assert!(entries.any(|entry| entry == "site-packages/torch/nn/modules/module.py:0 _call_impl"));
    assert!(imported.says("not the line that ran"));
}

#[test]
fn a_call_has_the_functions_around_it_on_its_own_thread() {
    let imported = import_events(&[
        call(1, 10, 12),
        call(1, 20, 22),
        call(2, 30, 32),
        call(1, 100, 102),
        // A callee may come first in the file, and have its caller's times.
        event(
            "python_function",
            "b.py(2): b",
            1,
            10,
            20,
            r#""Python id": 3"#,
        ),
        event(
            "python_function",
            "a (1).py(5): a",
            1,
            10,
            20,
            r#""Python id": 2"#,
        ),
        function("threading.py(9): run", 1, 0, 100),
        function("<built-in function len>", 1, 20, 21),
    ]);
    let run = "lib/python3/threading.py:0 run";
    assert_eq!(
        call_stacks(&imported),
        [
            &format!("{run} > a (1).py:5 a (entered here) > b.py:2 b (entered here)"),
            run,
            "",
            ""
        ]
    );
    assert_eq!(imported.of(Kind::Range).len(), 4);
}

#[test]
fn a_line_is_exact_only_where_the_callee_says_where_it_was_called_from() {
    let item = "<built-in method item of Tensor object at 0x7fca48d2c140>";
    let imported = import_events(&[
        function("train.py(3): main", 1, 0, 100),
        event(
            "python_function",
            "net.py(7): step",
            1,
            10,
            90,
            r#""CallFrom": "train.py:12""#,
        ),
        event(
            "python_function",
            item,
            1,
            20,
            30,
            r#""CallFrom": "net.py:9""#,
        ),
        event(
            "python_function",
            item,
            1,
            40,
            50,
            r#""CallFrom": "other.py:1""#,
        ),
        call(1, 21, 29),
        call(1, 41, 49),
        call(1, 60, 62),
    ]);
    assert_eq!(
        call_stacks(&imported),
        [
            "train.py:12 main > net.py:9 step > :0 Tensor.item",
            "train.py:12 main > net.py:7 step (entered here) > :0 Tensor.item",
            "train.py:12 main > net.py:7 step (entered here)",
        ]
    );
}

#[test]
fn a_backward_kernel_leads_to_the_one_thread_that_waits_for_it() {
    let node = "autograd::engine::evaluate_function: MmBackward0";
    let imported = import_events(&[
        function("train.py(3): main", 1, 0, 100),
        function(RUN_BACKWARD, 1, 10, 60),
        function(RUN_BACKWARD, 3, 40, 60),
        event("cpu_op", node, 2, 20, 30, ""),
        call(2, 22, 24),
        event("cpu_op", node, 2, 45, 55, ""),
        call(2, 47, 49),
    ]);
    assert_eq!(
        call_stacks(&imported),
        [
            "train.py:3 main (entered here) > :0 torch._C._EngineBase.run_backward > \
             :0 MmBackward0",
            ":0 MmBackward0"
        ]
    );
}

#[test]
fn a_trace_without_python_gets_no_stacks() {
    let imported = import(std::fs::read(data("resnet.kineto.json.gz")).unwrap());
    assert!(imported.events.iter().all(|named| named.stack.is_empty()));
    assert!(imported.of(Kind::HostSample).is_empty());

    let node = "autograd::engine::evaluate_function: MmBackward0";
    let imported = import_events(&[event("cpu_op", node, 2, 0, 900, ""), call(2, 22, 24)]);
    assert_eq!(call_stacks(&imported), [""]);
    assert!(imported.of(Kind::HostSample).is_empty() && !imported.says("Stacks"));
}

#[test]
fn samples_that_are_alike_are_one_event_and_time_outside_python_has_none() {
    let imported = import_events(&[
        function("a.py(1): a", 1, 0, 1000),
        function("a.py(5): missed", 1, 210, 290),
        function("a.py(7): seen", 1, 450, 750),
        function("a.py(9): later", 1, 5000, 5200),
    ]);
    let mut runs = Vec::new();
    for run in imported.of(Kind::HostSample) {
        let span = run.event.start / 1000..run.event.end / 1000;
        let function = run.stack.last().unwrap().split(' ').nth(1).unwrap();
        runs.push(format!("{span:?} {} {function}", run.event.value));
    }
    assert_eq!(
        runs,
        [
            "0..400 4 a",
            "400..700 3 seen",
            "700..1000 3 a",
            "5000..5200 2 later"
        ]
    );
}

/// A recursion with a call at its bottom, after one at its top.
fn recursion(depth: u64) -> Imported {
    let mut events = vec![call(1, 0, 1), call(1, 10, 11)];
    events.push(function("a.py(1): f", 1, 0, 50));
    for level in 2..=depth {
        let args = format!(r#""Python id": {level}"#);
        events.push(event(
            "python_function",
            &format!("a.py({level}): f"),
            1,
            5,
            40,
            &args,
        ));
    }
    import_events(&events)
}

#[test]
fn a_deep_stack_keeps_its_ends_and_one_past_the_limit_is_left_out_with_a_warning() {
    let imported = recursion(1000);
    let stack = &imported.of(Kind::Call)[1].stack;
    assert_eq!(stack.len(), MAX_ENTRIES);
    assert_eq!(
        stack[63..66],
        [
            "a.py:64 f (entered here)",
            ":745 ",
            "a.py:810 f (entered here)"
        ]
    );
    assert!(!imported.says("Too many"));

    let imported = recursion(2 * RUNNING_FUNCTIONS as u64);
    assert_eq!(call_stacks(&imported), ["a.py:1 f (entered here)", ""]);
    assert!(imported.says("Too many Python functions"));
}
