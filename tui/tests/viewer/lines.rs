//! `gptui lines`, and the locations in other reports, on runs in which the line to change is
//! planted.

use serde_json::{Value, json};
use wire::DefinitionId;
use wire::record::{Stack, Thread};
use wire::stack::{Entry, EntryKind, HostActivity, ThreadState};

use crate::TraceFile;
use crate::runs::{MS, PID, Run, SAMPLE_NS, US};

type Entries = Vec<Entry<&'static str>>;

const TORCH: &str = "/venv/lib/python3.12/site-packages/torch/nn/module.py";
const OTHER_THREAD: u32 = PID + 1;

fn python(file: &'static str, line: u32, function: &'static str) -> Entry<&'static str> {
    Entry {
        kind: EntryKind::PYTHON,
        function,
        file,
        line,
    }
}

fn native(file: &'static str, line: u32, function: &'static str) -> Entry<&'static str> {
    Entry {
        kind: EntryKind::NATIVE,
        ..python(file, line, function)
    }
}

/// A stack in a library, which this line of the user's has called.
fn line(line: u32) -> Entries {
    vec![
        python("/app/train.py", line, "step"),
        python(TORCH, 900, "forward"),
    ]
}

/// Like [`line`], in a function that a framework has called back from line 99.
fn called_back(inner_line: u32) -> Entries {
    [line(99), line(inner_line)].concat()
}

fn state(state: ThreadState) -> HostActivity {
    HostActivity {
        state,
        ..HostActivity::default()
    }
}

fn running() -> HostActivity {
    state(ThreadState::RUNNING)
}

/// A run whose first kernel has just ended, so that the GPU waits from now on.
fn started() -> Run {
    let mut run = Run::new();
    run.at(&line(1));
    run.kernel("first", US);
    run.now = run.gpu_free;
    run
}

/// Ends the present gap from line 1, and gives the rows of `lines`.
fn lines_after(mut run: Run) -> Vec<Value> {
    run.at(&line(1));
    run.kernel("last", US);
    run.finish().rows("lines")
}

fn row_of(rows: &[Value], line: u32) -> &Value {
    let row = rows.iter().find(|row| row["line"] == line);
    row.unwrap_or_else(|| panic!("no line {line} in {rows:?}"))
}

fn idle_ms(row: &Value) -> u64 {
    (row["idle_ns"].as_u64().unwrap() + MS / 2) / MS
}

/// A job in the manner of Lightning, whose garbage collections are planted at line 23. The
/// framework's own idle time, which is all at line 99, is a little more.
fn training() -> TraceFile {
    let mut run = Run::new();
    let collecting = HostActivity {
        is_collecting: true,
        ..running()
    };
    for step in 0..10 {
        run.at(&called_back(21));
        run.spend(running(), 30 * MS);
        run.kernel("forward", 2 * MS);
        run.at(&called_back(22));
        run.read_back(4);
        run.wait();
        if step % 5 == 2 {
            run.at(&called_back(23));
            run.spend(collecting, 200 * MS);
        }
        run.at(&line(99));
        run.spend(running(), 50 * MS);
        run.kernel("backward", 4 * MS);
        run.wait();
    }
    run.finish()
}

#[test]
fn the_line_that_collects_garbage_comes_before_the_one_that_runs_the_framework() {
    let trace = training();
    let rows = trace.rows("lines");
    let top = &rows[0];
    assert_eq!(
        [&top["file"], &top["line"], &top["function"]],
        [&json!("/app/train.py"), &json!(23), &json!("step")]
    );
    assert_eq!(idle_ms(top), 400);
    assert_eq!(top["samples"], 40);
    assert_eq!(top["activity"], "collecting garbage");
    assert_eq!(top["stack"].as_array().unwrap().len(), 4);

    let read_back = row_of(&rows, 22);
    for (field, value) in [("launches", 10), ("waits", 10), ("copied_bytes", 40)] {
        assert_eq!(read_back[field], value, "{field}");
    }
    assert_eq!(row_of(&rows, 21)["gpu_ns"], 20 * MS);
    let idle_ns: u64 = rows
        .iter()
        .map(|row| row["idle_ns"].as_u64().unwrap())
        .sum();
    assert_eq!(trace.json("summary")["devices"][0]["host_ns"], idle_ns);

    assert_eq!(trace.rows("lines --sort idle")[0]["line"], 99);
    let by_gpu_time = trace.rows("lines --sort gpu --limit 2");
    let order: Vec<_> = by_gpu_time.iter().map(|row| &row["line"]).collect();
    assert_eq!(order, [99, 21]);
    let text = trace.text("lines");
    let first_row = text.lines().nth(1).unwrap();
    assert!(first_row.ends_with("train.py:23 in step"), "{text}");
    let csv = trace.text("lines --format csv");
    let fields = "file,line,function,gpu_ns,idle_ns,launches,waits,copied_bytes,";
    assert!(csv.starts_with(fields) && !csv.contains("stack"), "{csv}");
}

#[test]
fn events_gaps_and_kernels_have_their_locations() {
    let trace = training();
    let location = |line: u32| json!({"file": "/app/train.py", "line": line, "function": "step"});
    let events = trace.rows("events");
    let first = |kind: &str| events.iter().find(|row| row["kind"] == kind).unwrap();
    for kind in ["kernel", "call", "host sample"] {
        assert_eq!(first(kind)["location"], location(21), "{kind}");
        assert_eq!(first(kind)["stack"][3]["file"], TORCH, "{kind}");
    }
    assert_eq!(first("host sample")["samples"], 3);
    assert_eq!(first("host sample")["activity"], "running");

    let gaps = trace.rows("gaps");
    assert_eq!(gaps[0]["location"], location(23));
    assert_eq!(gaps[2]["location"], location(99));
    assert_eq!(trace.rows("gaps --repeating")[0]["location"], location(23));
    assert_eq!(trace.rows("kernels")[0]["location"], location(99));
    assert_eq!(trace.rows("kernels --copies")[0]["location"], location(22));
    let csv = trace.text("gaps --format csv --limit 1");
    assert!(csv.ends_with(",/app/train.py:23 in step\n"), "{csv}");
}

#[test]
fn a_busy_gpu_is_sorted_by_gpu_time_and_a_kernel_is_divided_by_line() {
    let mut run = Run::new();
    for stack in [line(5), line(6), called_back(6), line(6)] {
        run.at(&stack);
        run.kernel("add", 100 * MS);
    }
    run.wait();
    run.at(&line(7));
    run.spend(running(), 20 * MS);
    run.kernel("other", US);
    let trace = run.finish();

    assert_eq!(trace.rows("lines")[0]["line"], 6);
    assert_eq!(trace.rows("kernels")[0]["location"]["line"], 6);
    let rows = trace.rows("kernels --by line");
    let parts = rows
        .iter()
        .map(|row| json!([row["location"]["line"], row["count"]]));
    assert_eq!(Value::from_iter(parts), json!([[6, 3], [5, 1], [7, 1]]));
}

#[test]
fn gaps_that_are_shorter_than_a_sample_come_out_right_in_sum() {
    let mut run = started();
    for _ in 0..3000 {
        run.at(&line(10));
        run.spend(running(), 900 * US);
        run.at(&line(11));
        run.spend(running(), 300 * US);
        run.at(&line(12));
        run.kernel("step", 5930 * US);
        // Most samples fall in here, while the GPU is busy.
        run.spend(running(), run.gpu_free - run.now);
    }
    let rows = lines_after(run);
    assert!(idle_ms(row_of(&rows, 10)).abs_diff(2700) < 100, "{rows:?}");
    assert!(idle_ms(row_of(&rows, 11)).abs_diff(900) < 100, "{rows:?}");
    assert_eq!(row_of(&rows, 12)["idle_ns"], 3000 * 5 * US);
}

#[test]
fn a_thread_that_waits_for_workers_passes_the_blame_to_those_that_run() {
    let in_worker = |own| HostActivity {
        is_in_worker: true,
        ..state(own)
    };
    let mut run = started();
    for (waiting, worker) in [
        (ThreadState::LOCK, ThreadState::RUNNING),
        (ThreadState::SOCKET, ThreadState::RUNNING),
        (ThreadState::FILE, ThreadState::RUNNING),
        (ThreadState::LOCK, ThreadState::SOCKET),
    ] {
        run.beside(200, &called_back(13), in_worker(worker), 90 * MS);
        run.beside(201, &called_back(13), in_worker(worker), 90 * MS);
        run.beside(202, &called_back(14), in_worker(worker), 90 * MS);
        run.at(&line(99));
        run.spend(state(waiting), 90 * MS);
    }
    let rows = lines_after(run);
    assert_eq!(rows[0]["line"], 13);
    assert_eq!(rows[0]["activity"], "running in a worker");
    let times = [13, 14, 99].map(|line| idle_ms(row_of(&rows, line)));
    assert_eq!(times, [120, 60, 180]);
}

#[test]
fn a_thread_that_waits_for_the_gil_passes_the_blame_to_its_holder() {
    let holding = HostActivity {
        holds_gil: true,
        ..running()
    };
    let mut run = started();
    run.beside(OTHER_THREAD, &line(40), holding, 80 * MS);
    run.beside(OTHER_THREAD + 1, &line(41), running(), 100 * MS);
    run.at(&line(2));
    run.spend(state(ThreadState::GIL), 100 * MS);

    let rows = lines_after(run);
    assert_eq!(rows[0]["activity"], "running with the GIL");
    assert_eq!([40, 2].map(|line| idle_ms(row_of(&rows, line))), [80, 20]);
    assert!(rows.iter().all(|row| row["line"] != 41));
}

#[test]
fn a_backward_thread_without_work_passes_the_blame_to_the_thread_that_feeds_it() {
    let pop = native("libtorch_cpu.so", 0, "_ZN5torch8autograd10ReadyQueue3popEv");
    let node = native(
        "libtorch_cpu.so",
        0,
        "torch::autograd::Engine::evaluate_function",
    );
    for (name, waiting) in [("python", vec![pop]), ("pt_autograd_0", Vec::new())] {
        let mut run = started();
        run.record(Thread {
            process: wire::ProcessId(1),
            id: wire::ThreadId(PID),
            name: name.to_owned(),
        });
        let helper = [python(TORCH, 5, "pin")];
        run.beside(OTHER_THREAD + 1, &helper, running(), 130 * MS);
        run.beside(OTHER_THREAD, &line(30), state(ThreadState::FILE), 130 * MS);
        run.at(&waiting);
        run.spend(state(ThreadState::LOCK), 100 * MS);
        run.at(&[line(31), vec![node]].concat());
        run.spend(state(ThreadState::LOCK), 30 * MS);

        let rows = lines_after(run);
        assert_eq!(rows[0]["activity"], "waiting for a file", "{name}");
        assert_eq!([30, 31].map(|line| idle_ms(row_of(&rows, line))), [100, 30]);
    }
}

#[test]
fn a_mutex_comes_before_the_sleep_that_keeps_a_cameras_pace() {
    let own = |line| native("/src/camera.cu", line, "main");
    let header = "/usr/include/c++/13/bits/this_thread_sleep.h";
    let pacing = [own(33), native(header, 99, "std::this_thread::sleep_until")];
    let locking = [own(44), native("/lib/libc.so.6", 0, "pthread_mutex_lock")];
    let stub = "/tmp/tmpxft_01-6_camera.cudafe1.stub.c";
    let launching = [
        own(47),
        native("/src/camera.cu", 19, "backbone"),
        native(stub, 14, "__device_stub__Z8backbonePf"),
    ];
    let mut run = Run::new();
    for frame in 0..60 {
        run.at(&pacing);
        run.spend(state(ThreadState::SLEEP), 23 * MS);
        if frame == 30 {
            run.at(&locking);
            run.spend(state(ThreadState::LOCK), 30 * MS);
        }
        run.at(&launching);
        run.kernel("backbone", 10 * MS);
        run.wait();
    }
    let rows = run.finish().rows("lines");
    assert_eq!(rows[0]["line"], 44);
    assert_eq!(rows[0]["activity"], "waiting for a lock");
    assert_eq!(row_of(&rows, 47)["launches"], 60);
    assert!(idle_ms(row_of(&rows, 33)) > 1300);
}

#[test]
fn a_line_of_the_loop_comes_before_a_longer_one_of_the_start_up() {
    let mut run = started();
    run.at(&line(7));
    run.spend(running(), 2000 * MS);
    for step in 0..50 {
        run.at(&line(11));
        run.spend(running(), if step == 30 { 500 * MS } else { 0 });
        run.kernel("forward", 2 * MS);
        run.kernel("backward", 2 * MS);
        run.wait();
    }
    let trace = run.finish();
    let rows = trace.rows("lines");
    assert_eq!(rows[0]["line"], 11);
    assert_eq!(idle_ms(row_of(&rows, 7)), 2000);
    assert_eq!(trace.rows("lines --sort idle")[0]["line"], 7);
}

#[test]
fn people_read_the_runtimes_name_of_a_call_and_programs_the_recorded_one() {
    let mut run = started();
    run.at(&line(5));
    run.call("cuMemAlloc_v2", 50 * MS, 0);
    run.at(&line(1));
    run.kernel("last", US);
    let trace = run.finish();
    for command in ["lines", "events"] {
        let text = trace.text(command);
        assert!(
            text.contains("cudaMalloc") && !text.contains("cuMem"),
            "{text}"
        );
        let csv = trace.text(&format!("{command} --format csv"));
        assert!(
            csv.contains("cuMemAlloc_v2") && !csv.contains("cudaMalloc"),
            "{csv}"
        );
    }
}

#[test]
fn time_without_samples_is_unattributed_and_the_profilers_is_no_lines() {
    let mut run = started();
    run.at(&line(2));
    run.spend(running(), 5 * SAMPLE_NS);
    run.now += 70 * MS;
    run.beside(PID, &line(3), running(), 40 * MS);
    run.stall(40 * MS);
    run.at(&[]);
    run.kernel("bare", 3 * MS);
    let trace = run.finish();

    let rows = trace.rows("lines");
    assert_eq!(idle_ms(&rows[0]), 50);
    assert!(rows.iter().all(|row| row["line"] != 3));
    let last = rows.last().unwrap();
    assert!(last["file"].is_null() && last["waits"].is_null());
    assert_eq!((idle_ms(last), &last["gpu_ns"]), (70, &json!(3 * MS)));
    assert!(trace.text("lines --limit 1").ends_with("(unattributed)\n"));
    assert!(trace.rows("gaps")[0]["location"].is_null());
}

#[test]
fn a_trace_without_stacks_says_how_to_get_them() {
    let trace = Run::steps(5, |_, _| MS).finish();
    for command in ["lines", "kernels --by line"] {
        let output = trace.run(command);
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.success());
        assert!(message.contains("no stacks") && message.contains("--stacks"));
    }
    assert!(trace.rows("lines").is_empty());
    assert!(trace.rows("gaps")[0]["location"].is_null());
    assert!(!trace.text("gaps").contains("line"));
}

#[test]
fn a_cut_has_the_lines_of_its_window() {
    let trace = training();
    let window = "--from 300ms --to 1000ms";
    trace.text(&format!("save cut.bin {window}"));
    let cut = TraceFile::new(&std::fs::read(trace.0.path().join("cut.bin")).unwrap());
    for report in ["lines", "events", "gaps", "kernels --by line"] {
        let expected = trace.rows(&format!("{report} {window}"));
        assert!(expected[0]["stack"].is_array(), "{report}");
        assert_eq!(cut.rows(report), expected, "{report}");
    }
}

#[test]
fn hostile_stacks_are_shortened_left_out_or_made_inert() {
    let mut run = started();
    run.at(&[python("=a\x1b[2J.py", 2, "b\x07\u{9b}\n")]);
    run.spend(running(), 50 * MS);
    run.kernel("escapes", MS);

    let mut deep = vec![python(TORCH, 1, "recurse"); wire::limits::LIST_ITEMS - 1];
    deep.push(python("deep.py", u32::MAX, "leaf"));
    run.at(&deep);
    run.kernel("deep", MS);

    let undefined = DefinitionId(u32::MAX);
    let nameless = vec![python("", 1, "").map(|_| undefined)];
    for (id, entries) in [(9000, Vec::new()), (9001, nameless)] {
        run.stack = DefinitionId(id);
        run.record(Stack {
            id: run.stack,
            entries,
        });
        run.kernel("broken", MS);
    }
    run.stack = undefined;
    run.kernel("broken", MS);
    let trace = run.finish();

    let rows = trace.rows("lines");
    let stack = row_of(&rows, u32::MAX)["stack"].as_array().unwrap();
    assert_eq!(stack.len(), wire::stack::MAX_ENTRIES);
    assert_eq!(stack[64]["omitted"], deep.len() - stack.len() + 1);
    assert_eq!(rows.last().unwrap()["launches"], 3);
    assert!(
        trace
            .text("lines --format csv")
            .contains("\n'=a\\u{1b}[2J.py,2,")
    );
    for report in ["lines", "events", "gaps", "kernels --by line"] {
        for format in ["table", "csv", "json"] {
            let text = trace.text(&format!("{report} --format {format}"));
            assert!(text.contains("[2J.py"), "{text}");
            assert!(!text.contains(['\x1b', '\x07', '\u{9b}']), "{text}");
        }
    }
}

/// The library's own answers, which the screens show.
mod library {
    use analysis::code::{CallTree, Costs, GapTime, Libraries, Measure, words};
    use trace::{Job, TileSize, Trace, View, Window};
    use wire::DeviceId;

    use super::*;

    fn open(trace: &TraceFile) -> View {
        let bytes = std::fs::read(trace.path()).unwrap();
        Trace::from_bytes(&bytes, TileSize::default())
            .unwrap()
            .view()
    }

    /// The lines of the nodes below `index`, each with its time in ms and its children.
    fn outline(tree: &CallTree, index: usize) -> Value {
        let children = tree.nodes[index].children.iter().map(|&child| {
            let node = &tree.nodes[child];
            let ms = (node.total.ns(tree.measure) + MS / 2) / MS;
            json!([node.entry.as_ref().unwrap().line, ms, outline(tree, child)])
        });
        children.collect()
    }

    #[test]
    fn a_call_tree_sums_from_the_outside_in_and_folds_libraries() {
        let mut run = Run::new();
        let deeper = vec![python(TORCH, 901, "conv")];
        let stacks = [
            (line(99), 3 * MS),
            ([deeper.clone(), called_back(21), deeper].concat(), 2 * MS),
        ];
        for (stack, ns) in stacks {
            run.at(&stack);
            run.kernel("work", ns);
        }
        let view = open(&run.finish());
        let costs = Costs::new(&view, &view.totals(Window::ALL));

        let folded = CallTree::new(&costs, Measure::GpuTime, Libraries::Folded);
        assert_eq!(
            outline(&folded, CallTree::ROOT),
            json!([[99, 5, [[900, 5, [[21, 2, [[900, 2, []]]]]]]]])
        );
        assert_eq!(folded.nodes[2].own.gpu_ns, 3 * MS);
        assert_eq!(folded.stacks_under(1).len(), 2);
        let whole = CallTree::new(&costs, Measure::GpuTime, Libraries::Shown);
        assert_eq!(whole.nodes.len(), 1 + 2 + 6);
        let idle = CallTree::new(&costs, Measure::IdleTime, Libraries::Shown);
        assert_eq!(idle.nodes.len(), 1);
    }

    #[test]
    fn a_gap_says_where_its_time_went() {
        let view = open(&training());
        let gpu = DeviceId(0);
        let gap = view.totals(Window::ALL).devices[&gpu].longest[0];
        let time = GapTime::new(&view, gpu, gap.span, &Job::default()).unwrap();

        let names = view.names();
        let shares = time.shares.iter().map(|share| {
            let line = share.stack.as_ref().unwrap().location().line;
            let doing = words::doing(share.doing, share.role, share.stack.as_deref(), &names);
            json!([line, doing, share.ns / US, share.samples])
        });
        assert_eq!(
            Value::from_iter(shares),
            json!([
                [23, "collecting garbage", 200_000, 20],
                [99, "running", 50_000, 5],
                [99, "in cudaLaunchKernel", 5, 0],
                [22, "in cudaStreamSynchronize", 2, 0],
            ])
        );
        assert_eq!(time.unattributed_ns, 0);
    }
}

#[test]
fn a_program_that_is_installed_has_own_code_and_a_librarys_thread_has_none() {
    let script = python("/venv/bin/serve", 1, "<module>");
    let runpy = python("/usr/lib/python3.12/runpy.py", 2, "_run_module_as_main");
    let thread = python("/usr/lib/python3.12/threading.py", 3, "Thread._bootstrap");
    let server = python("/venv/lib/site-packages/uvicorn/main.py", 4, "run");
    let program = python("/venv/lib/site-packages/detector/net.py", 5, "infer");
    let uncommon = python("/venv/lib/site-packages/rare/ops.py", 6, "pool");
    let torch = python("/venv/lib/site-packages/torch/functional.py", 7, "conv");
    let own_script = python("/app/bin/train", 8, "<module>");
    let system_script = python("/usr/local/lib/robot/main.py", 9, "<module>");
    let beside_it = python("/usr/local/lib/robot/eyes.py", 10, "look");
    for (stack, expected_line) in [
        (vec![system_script, beside_it, uncommon, torch], 10),
        (vec![script, program, torch], 5),
        (vec![script, server, program, uncommon, torch], 5),
        (vec![runpy, program, uncommon], 5),
        (vec![thread, program, torch], 5),
        (vec![thread, program, uncommon], 6),
        (vec![script, server, torch], 7),
        (vec![own_script, uncommon, torch], 8),
    ] {
        let mut run = Run::new();
        run.at(&stack);
        run.kernel("conv", MS);
        let rows = run.finish().rows("kernels");
        assert_eq!(rows[0]["location"]["line"], expected_line, "{stack:?}");
    }
}
