//! Tests of stacks in the viewer: the code screen, selections, the rows of threads, and exports.

use std::collections::HashMap;
use std::io::Read;

use harness::Screen;
use insta::assert_snapshot;
use prost::Message;
use wire::stack::{Entry, EntryKind, HostActivity, ThreadState};

use crate::runs::{MS, PID, Run};
use crate::{TraceFile, press};

const TRAIN_PY: &str = "\
import gc

def step(net, batch, number):
    loss = net(batch)
    loss.backward()
    if number % 5 == 2:
        gc.collect()
    return loss.item()

def main():
    for number, batch in enumerate(loader):
        step(net, batch, number)
";

fn own(line: u32, function: &'static str) -> Entry<&'static str> {
    Entry {
        kind: EntryKind::PYTHON,
        function,
        file: "/node/app/train.py",
        line,
    }
}

fn torch(function: &'static str) -> Entry<&'static str> {
    Entry {
        file: "/node/site-packages/torch/module.py",
        ..own(900, function)
    }
}

fn state(state: ThreadState) -> HostActivity {
    HostActivity {
        state,
        ..HostActivity::default()
    }
}

/// Ten steps, each of which waits 20 ms for its batch. Two of them collect garbage for 300 ms.
fn training() -> TraceFile {
    let main = own(12, "main");
    let collecting = HostActivity {
        is_collecting: true,
        ..state(ThreadState::RUNNING)
    };
    let mut run = Run::new();
    run.kernel("without_a_stack", 10 * MS);
    run.wait();
    for number in 0..10 {
        run.at(&[own(11, "main"), torch("__next__"), torch("_get_data")]);
        run.spend(state(ThreadState::SOCKET), 20 * MS);
        let inside = [torch("_call_impl"), torch("forward"), torch("conv2d")];
        run.at(&[&[main, own(4, "step")][..], &inside].concat());
        run.kernel("convolve", 10 * MS);
        run.at(&[main, own(5, "step"), torch("backward")]);
        run.kernel("gradient", 20 * MS);
        run.at(&[main, own(8, "step")]);
        run.wait();
        if number % 5 == 2 {
            run.at(&[main, own(7, "step")]);
            run.spend(collecting, 300 * MS);
        }
    }
    let trace = run.finish();
    std::fs::write(trace.0.path().join("train.py"), TRAIN_PY).unwrap();
    trace
}

fn view_with_source(trace: &TraceFile, size: (u16, u16)) -> Screen {
    let root = trace.0.path().to_str().unwrap();
    trace.view(size, &["--source-root", root], &[])
}

#[test]
fn the_code_screen_opens_on_the_line_to_change_and_leads_to_its_gap() {
    let trace = training();
    let screen = &mut view_with_source(&trace, (80, 24));
    assert_snapshot!("idle-tree", press(screen, "6", "collecting garbage"));
    assert_snapshot!("idle-flame", press(screen, "v", "[flame]"));
    assert_snapshot!("gap", press(screen, "\r", "gap on GPU 0"));
    assert_snapshot!("gap-stacks", press(screen, "c", "innermost first"));
}

#[test]
fn gpu_time_unfolds_into_libraries_and_leads_to_a_kernel() {
    let trace = training();
    let screen = &mut view_with_source(&trace, (80, 24));
    assert_snapshot!("work-tree", press(screen, "6b", "[GPU time]"));
    press(screen, "/conv2d\r", "nothing here is named like");
    press(screen, "z", "in conv2d");
    assert_snapshot!("libraries", press(screen, "n", "called from train.py:4"));
    let folded = press(screen, "z", "module.py:900 in _call_impl ─");
    assert!(!folded.contains("conv2d"), "{folded}");
    assert_snapshot!("kernel", press(screen, "\r", "kernel convolve, at"));
    press(screen, "\r", "call cudaLaunchKernel");
    press(
        screen,
        "c",
        "/node/site-packages/torch/module.py:900 in forward",
    );
}

#[test]
fn keys_and_clicks_move_through_the_tree_and_the_graph() {
    let trace = training();
    let screen = &mut view_with_source(&trace, (100, 30));
    press(screen, "6b", "train.py:5 in step ─");
    press(screen, "h", "▸train.py:5");
    press(screen, "h", "train.py:12 in main ─");
    assert!(!press(screen, " ", "▸train.py:12").contains("train.py:5 in"));
    press(screen, "ll", "train.py:5 in step ─");
    press(screen, "vl", "train.py:4 in step ─");
    let zoomed = press(screen, "f", "100 ms wide: the 32% under train.py:4");
    assert!(!zoomed.contains("in backward"), "{zoomed}");
    // A selection outside the zoom widens it again.
    press(screen, "h", "300 ms wide");
    press(screen, "j", "in backward ─");
    press(screen, "\x1b[<0;90;5M\x1b[<0;90;5m", "train.py:4 in step ─");
}

#[test]
fn the_tree_is_about_the_marked_span() {
    let trace = training();
    let early = trace.text("show --screen code --to 110ms");
    assert!(early.contains("train.py:11 in main"), "{early}");
    assert!(!early.contains("train.py:7"), "{early}");

    let screen = &mut view_with_source(&trace, (80, 24));
    press(screen, "6\r", "gap on GPU 0");
    press(screen, "m6", "300 ms from 30 samples");
    press(screen, "\x1b", "600 ms from 60 samples");
}

#[test]
fn the_screen_says_what_to_do_without_stacks_or_source_and_fits_any_size() {
    let text = Run::steps(3, |_, _| MS).finish().text("show --screen code");
    assert!(
        text.contains("this trace has no stacks. To get them"),
        "{text}"
    );

    let trace = training();
    let text = trace.text("show --screen code");
    assert!(
        text.contains("Name its folder with --source-root"),
        "{text}"
    );
    for size in ["40x10", "40x14", "41x200", "300x11"] {
        let text = trace.text(&format!("show --screen code --source-root . --size {size}"));
        assert!(text.contains("train.py:7 in step"), "{text}");
    }
    let text = trace.text("show --screen code --source-root . --ascii");
    assert!(
        text.is_ascii() && text.contains("> 7         gc.collect()"),
        "{text}"
    );
    let refusal = trace.run("show --source-root nowhere");
    assert!(String::from_utf8_lossy(&refusal.stderr).contains("no such folder"));
}

#[test]
fn a_sampled_function_has_a_row_and_can_be_selected() {
    let trace = training();
    let screen = &mut view_with_source(&trace, (120, 30));
    assert!(
        screen.text().contains("step: collecting garbage"),
        "{}",
        screen.text()
    );
    let text = press(screen, "g\r", "collecting garbage in 30 samples");
    assert!(
        text.contains("at train.py:7 in step: gc.collect()"),
        "{text}"
    );
    press(screen, "2bbbbbb", "train.py:5 in step");
}

#[test]
fn threads_that_live_for_one_request_share_rows() {
    let mut run = Run::new();
    for request in 0..40 {
        run.now = request * 100 * MS;
        let entries = [own(request as u32 + 1, "serve")];
        let running = state(ThreadState::RUNNING);
        run.beside(PID + 1 + request as u32, &entries, running, 50 * MS);
        if request == 20 {
            run.beside(500, &[own(99, "overlap")], running, 30 * MS);
        }
        run.kernel("answer", MS);
    }
    let trace = run.finish();
    let screen = &mut trace.view((100, 30), &[], &[]);
    let text = screen.text();
    let rows: Vec<&str> = text
        .lines()
        .take_while(|row| !row.contains("idle:"))
        .filter(|row| row.contains(" thread"))
        .collect();
    let shared = rows.iter().find(|row| row.contains("40 threads"));
    let cells = shared.unwrap_or_else(|| panic!("{text}")).chars().skip(16);
    assert!(cells.filter(|&cell| cell != ' ').count() >= 40, "{text}");
    assert_eq!(rows.len(), 2, "{text}");

    press(screen, "/serve\r", "at train.py:1 in serve");
    assert!(press(screen, "..", "at train.py:3 in serve").contains("thread 80"));
    press(screen, ",", "at train.py:2 in serve");
}

/// The parts of pprof's `Profile` that the test reads.
#[derive(Message)]
struct Profile {
    #[prost(message, repeated, tag = "1")]
    sample_types: Vec<Numbers>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<Sample>,
    #[prost(message, repeated, tag = "4")]
    locations: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    functions: Vec<Numbers>,
    #[prost(string, repeated, tag = "6")]
    texts: Vec<String>,
}

/// A `ValueType`, a `Line` or a `Function`, by the numbers of its fields.
#[derive(Message)]
struct Numbers {
    #[prost(uint64, tag = "1")]
    first: u64,
    #[prost(uint64, tag = "2")]
    second: u64,
    #[prost(uint64, tag = "4")]
    fourth: u64,
}

#[derive(Message)]
struct Sample {
    #[prost(uint64, repeated, tag = "1")]
    locations: Vec<u64>,
    #[prost(uint64, repeated, tag = "2")]
    values: Vec<u64>,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(message, repeated, tag = "4")]
    lines: Vec<Numbers>,
}

impl Profile {
    fn text(&self, index: u64) -> &str {
        &self.texts[index as usize]
    }

    fn place(&self, id: u64) -> String {
        let location = self.locations.iter().find(|own| own.id == id);
        let line = &location.unwrap().lines[0];
        let function = self.functions.iter().find(|own| own.first == line.first);
        let function = function.unwrap();
        match self.text(function.fourth) {
            "" => self.text(function.second).to_owned(),
            file => format!("{} ({file}:{})", self.text(function.second), line.second),
        }
    }

    /// The profile as folded stacks.
    fn folded(&self) -> HashMap<String, u64> {
        let mut stacks = HashMap::new();
        for sample in &self.samples {
            let places = sample.locations.iter().rev().map(|&id| self.place(id));
            let stack = places.collect::<Vec<_>>().join(";");
            for (root, &ns) in ["GPU time", "GPU idle"].iter().zip(&sample.values) {
                if ns > 0 {
                    stacks.insert(format!("{root};{stack}"), ns);
                }
            }
        }
        stacks
    }
}

fn save_folded(trace: &TraceFile, window: &str) -> HashMap<String, u64> {
    trace.text(&format!("save stacks.folded --force{window}"));
    let text = std::fs::read_to_string(trace.0.path().join("stacks.folded")).unwrap();
    let lines = text.lines().map(|line| line.rsplit_once(' ').unwrap());
    lines
        .map(|(stack, ns)| (stack.to_owned(), ns.parse().unwrap()))
        .collect()
}

#[test]
fn pprof_and_folded_stacks_hold_all_the_time_of_a_window() {
    const MAIN: &str = "main (/node/app/train.py:12)";
    let trace = training();
    let stacks = save_folded(&trace, "");
    let collecting = format!("GPU idle;{MAIN};step (/node/app/train.py:7)");
    let backward = format!(
        "GPU time;{MAIN};step (/node/app/train.py:5);\
         backward (/node/site-packages/torch/module.py:900)"
    );
    assert_eq!((stacks[&collecting] + MS / 2) / MS, 600);
    assert_eq!(stacks[&backward], 200 * MS);
    assert_eq!(stacks["GPU time;(no stack)"], 10 * MS);
    let idle = stacks
        .iter()
        .filter(|(stack, _)| stack.starts_with("GPU idle;"));
    let gaps = trace.rows("gaps");
    let host_times = gaps.iter().map(|gap| gap["host_ns"].as_u64().unwrap());
    assert_eq!(idle.map(|(_, ns)| ns).sum::<u64>(), host_times.sum::<u64>());

    let early = save_folded(&trace, " --to 110ms");
    assert_eq!(early[&backward], 40 * MS);
    assert!(!early.contains_key(&collecting));

    trace.text("save stacks.pprof");
    let file = std::fs::File::open(trace.0.path().join("stacks.pprof")).unwrap();
    let mut bytes = Vec::new();
    let mut decoder = flate2::read::GzDecoder::new(file);
    decoder.read_to_end(&mut bytes).unwrap();
    let profile = Profile::decode(&bytes[..]).unwrap();
    assert_eq!(profile.text(0), "");
    let types = profile.sample_types.iter();
    let types: Vec<_> = types
        .map(|own| [profile.text(own.first), profile.text(own.second)])
        .collect();
    assert_eq!(types, [["gpu", "nanoseconds"], ["idle", "nanoseconds"]]);
    assert_eq!(profile.folded(), stacks);
}

#[test]
fn names_cannot_break_folded_stacks_and_a_trace_without_stacks_is_refused() {
    let mut run = Run::new();
    run.at(&[own(1, "a;b\nc\x1b")]);
    run.kernel("work", MS);
    let expected = r"GPU time;a,b\nc\u{1b} (/node/app/train.py:1)".to_owned();
    assert_eq!(save_folded(&run.finish(), ""), [(expected, MS)].into());

    let trace = Run::steps(3, |_, _| MS).finish();
    assert!(trace.refusal("save a.pprof").contains("has no stacks"));
    assert!(!trace.0.path().join("a.pprof").exists());
}
