//! Tests of what `diff` compares, and of when it fails.

use std::process::Output;

use serde_json::Value;
use wire::Kind;
use wire::record::Exit;

use crate::TraceFile;
use crate::loops::{self, Holdup};
use crate::runs::{MS, Run, US};

fn diff(a: &TraceFile, b: &TraceFile, options: &str) -> Output {
    a.run(&format!("diff {} {options}", b.path()))
}

/// Gives the rows of a comparison that must pass.
fn passing(a: &TraceFile, b: &TraceFile) -> Vec<Value> {
    a.rows(&format!("diff {} --fail-over 5", b.path()))
}

fn figures(rows: &[Value], name: &str, fields: [&str; 2]) -> [Option<f64>; 2] {
    let row = rows
        .iter()
        .find(|row| row["name"] == name)
        .unwrap_or_else(|| panic!("no {name} in {rows:?}"));
    fields.map(|field| row[field].as_f64())
}

/// Makes a run whose first step is slow, and whose later kernels take `kernel_ns`.
fn warming_up(step_count: u64, kernel_ns: u64) -> TraceFile {
    Run::steps(
        step_count,
        |_, step| if step == 0 { 90 * MS } else { kernel_ns },
    )
    .finish()
}

#[test]
fn diff_is_fair_to_runs_of_different_length_and_can_fail() {
    let base = warming_up(20, MS);
    let longer = warming_up(200, MS);
    let slower = warming_up(50, 1200 * US);
    assert_eq!(diff(&base, &longer, "--fail-over 1").status.code(), Some(0));
    assert_eq!(
        diff(&base, &slower, "--fail-over 25").status.code(),
        Some(0)
    );
    let failed = diff(&base, &slower, "--fail-over 10 --format json");
    let rows: Vec<Value> = serde_json::from_slice(&failed.stdout).unwrap();
    let rows: Vec<_> = rows
        .iter()
        .filter(|row| !row["name"].as_str().unwrap().starts_with("idle"))
        .collect();
    assert_eq!(failed.status.code(), Some(1));
    assert_eq!(rows.len(), 7);
    assert!(
        rows.iter()
            .all(|row| (row["change_percent"].as_f64().unwrap() - 20.0).abs() < 0.2)
    );
    assert!(
        String::from_utf8(failed.stderr)
            .unwrap()
            .contains("kernel detect is 20.0% slower")
    );
    assert_eq!(
        diff(&base, &Run::new().finish(), "--fail-over 10")
            .status
            .code(),
        Some(2)
    );
}

/// Makes a run of four layers a step. Unless it `reads_back` a result, its host runs ahead.
fn layers(reads_back: bool) -> TraceFile {
    let mut run = Run::new();
    for _ in 0..30 {
        run.range("step", |run| {
            run.now += MS;
            for _ in 0..4 {
                run.kernel("layer", MS);
            }
            if reads_back {
                run.read_back(4);
                run.wait();
            }
        });
    }
    run.finish()
}

/// Gives a row's time in each of the two traces, in whole ms.
fn milliseconds(rows: &[Value], name: &str) -> [f64; 2] {
    figures(rows, name, ["a_ns", "b_ns"]).map(|ns| (ns.unwrap() / 1e6).round())
}

#[test]
fn the_step_is_timed_on_the_gpu_when_the_host_runs_ahead() {
    let before = layers(true);
    let after = layers(false);
    let rows = passing(&before, &after);
    assert_eq!(milliseconds(&rows, "period"), [5.0, 4.0]);
    assert_eq!(milliseconds(&rows, "busy"), [4.0, 4.0]);
    assert_eq!(milliseconds(&rows, "idle: host"), [1.0, 0.0]);
    assert_eq!(milliseconds(&rows, "step"), [5.0, 1.0]);
    assert_eq!(
        figures(&rows, "layer", ["a_per_step", "b_per_step"]),
        [Some(4.0); 2]
    );
    assert_eq!(
        figures(&rows, "copy device to host", ["a_per_step", "b_per_step"]),
        [Some(1.0), Some(0.0)]
    );
    let back = diff(&after, &before, "--fail-over 5");
    assert!(
        String::from_utf8(back.stderr)
            .unwrap()
            .contains("step period is 25")
    );
    assert!(String::from_utf8(back.stdout).unwrap().contains("a step A"));
}

/// Makes a run whose steps each have one large copy and some small ones.
fn copying(step_count: u64, small_copies: usize) -> TraceFile {
    let run = Run::steps(step_count, |run, _| {
        run.read_back(MS);
        for _ in 0..small_copies {
            run.read_back(4);
        }
        MS
    });
    run.finish()
}

#[test]
fn dropping_small_copies_does_not_make_the_large_one_slower() {
    for step_count in [4, 20] {
        let rows = passing(&copying(step_count, 3), &copying(step_count, 0));
        let [a, b] = figures(&rows, "copy device to host", ["a_ns", "b_ns"]);
        assert!(b <= a && b.is_some());
    }
}

/// Makes a run of graphs that were recorded as a whole.
fn graphs(graph_ns: u64) -> TraceFile {
    let mut run = Run::new();
    for _ in 0..20 {
        run.call("cuGraphLaunch", 5 * US, 0);
        run.work(Kind::Graph, 0, 3, graph_ns);
    }
    run.finish()
}

#[test]
fn whole_graphs_have_a_step_and_a_row() {
    assert_eq!(graphs(MS).json("summary")["frames"]["count"], 20);
    let rows = passing(&graphs(2 * MS), &graphs(MS));
    assert_eq!(
        figures(&rows, "graph", ["a_ns", "b_ns"]),
        [Some(2e6), Some(1e6)]
    );
}

#[cfg(feature = "sqlite")]
#[test]
fn kernels_are_paired_with_those_that_nsight_demangled() {
    let packed = include_bytes!("../../formats/tests/data/resnet.nsys.sqlite.xz");
    let mut export = Vec::new();
    lzma_rs::xz_decompress(&mut &packed[..], &mut export).unwrap();
    let ours = TraceFile::recording("resnet");
    let theirs = TraceFile::new(&export);
    let rows = ours.rows(&format!("diff {}", theirs.path()));
    let kernels: Vec<_> = rows.iter().filter(|row| row["kind"] == "kernel").collect();
    let unpaired: Vec<_> = kernels
        .iter()
        .filter(|row| row["change_percent"].is_null())
        .collect();
    assert!(kernels.len() > 20 && unpaired.is_empty(), "{unpaired:#?}");
}

/// Gives the exit status of a comparison with a limit of 10%, and what it says.
fn verdict(a: &TraceFile, b: &TraceFile) -> (i32, String) {
    let output = diff(a, b, "--fail-over 10");
    let said = String::from_utf8(output.stderr).unwrap();
    (output.status.code().unwrap(), said)
}

/// Makes a training run whose steps each begin with a little noise, and that stops for `pause_ns`
/// in every tenth. Its loader is at `loader_line`.
fn pausing(seed: u64, pause_ns: u64, loader_line: u32) -> TraceFile {
    let run = loops::training(|run, step| {
        loops::at_line(run, loader_line, "load");
        run.kernel("augment", 200 * US + (step * seed) % 7 * US);
        if step % 10 == 5 {
            loops::at_line(run, 4, "collect");
            loops::compute(run, pause_ns);
        }
    });
    run.finish()
}

#[test]
fn rare_pauses_fail_the_limit_and_their_line_is_named() {
    let smooth = pausing(3, 0, 2);
    assert_eq!(verdict(&smooth, &pausing(5, 0, 2)), (0, String::new()));

    let paused = pausing(3, 30 * MS, 3);
    let (status, said) = verdict(&smooth, &paused);
    assert_eq!(status, 1);
    assert!(said.contains("step mean period is 4"), "{said}");
    assert!(said.contains("job.py:4 in collect takes"), "{said}");
    assert!(
        !said.contains("step period") && !said.contains("load"),
        "{said}"
    );

    // The loader has moved by a line, and is still the same.
    let rows = smooth.rows(&format!("diff {}", paused.path()));
    let [a, b] = figures(&rows, "job.py:3 in load", ["a_count", "b_count"]);
    assert!(a == b && a > Some(50.0));
    assert_eq!(verdict(&paused, &smooth).0, 0);
}

#[test]
fn a_server_is_judged_by_its_work_and_not_by_its_clients() {
    let serving = |idle_ns, odd_ns| {
        let run = loops::serving(idle_ns, |run, request| {
            run.now += if request == 6 { odd_ns } else { 0 };
        });
        run.finish()
    };
    let base = serving(10 * MS, 0);
    assert_eq!(verdict(&base, &serving(200 * MS, 0)).0, 0);
    assert_eq!(verdict(&base, &serving(10 * MS, 8 * MS)).0, 1);
}

#[test]
fn a_pipeline_that_keeps_its_pace_fails_by_its_latency() {
    let locked = loops::camera(|image| (image % 10 == 5).then_some(Holdup::Lock));
    let (status, said) = verdict(&loops::camera(|_| None).finish(), &locked.finish());
    assert_eq!(status, 1);
    assert!(
        said.contains("mean latency") && !said.contains("period"),
        "{said}"
    );
}

/// Makes a run that ends with this status or signal.
fn ending(status: u8, signal: u8) -> TraceFile {
    let mut run = Run::steps(20, |_, _| MS);
    run.record(Exit {
        time_ns: run.now,
        status,
        signal,
    });
    run.finish()
}

#[test]
fn a_second_run_that_crashed_fails() {
    const SIGSEGV: u8 = 11;
    const SIGTERM: u8 = 15;
    let (status, said) = verdict(&ending(0, 0), &ending(0, SIGSEGV));
    assert!(status == 1 && said.contains("SIGSEGV"), "{said}");
    assert_eq!(verdict(&ending(1, 0), &ending(1, 0)).0, 1);
    assert_eq!(verdict(&warming_up(40, MS), &ending(0, SIGTERM)).0, 1);
    assert_eq!(verdict(&ending(0, 0), &ending(0, SIGTERM)).0, 0);
    assert_eq!(verdict(&ending(0, SIGTERM), &ending(0, SIGTERM)).0, 0);
    assert_eq!(verdict(&ending(1, 0), &ending(0, 0)).0, 0);
}

/// Makes a run of one pass, before whose last kernel the host pauses.
fn one_pass(layers: u64, pause_ns: u64) -> TraceFile {
    let mut run = Run::new();
    loops::forward(&mut run, layers, 100 * US);
    run.now += pause_ns;
    run.kernel("finish", 100 * US);
    run.finish()
}

#[test]
fn runs_without_steps_are_compared_only_if_they_do_the_same_work() {
    let base = one_pass(20, 0);
    assert_eq!(verdict(&base, &one_pass(20, 0)).0, 0);
    let (status, said) = verdict(&base, &one_pass(20, 20 * MS));
    assert!(status == 1 && said.contains("run time is"), "{said}");

    let (status, said) = verdict(&base, &one_pass(30, 0));
    assert!(status == 2 && said.contains("cannot be checked"), "{said}");
    assert_eq!(verdict(&pausing(3, 0, 2), &base).0, 2);
    assert_eq!(verdict(&pausing(3, 0, 2), &warming_up(20, MS)).0, 2);
}

#[test]
fn one_launch_in_place_of_many_shorter_ones_passes() {
    let decaying = |launches, ns| {
        let run = Run::steps(20, |run, _| {
            loops::launch(run, &vec!["decay"; launches], ns);
            MS
        });
        run.finish()
    };
    assert_eq!(verdict(&decaying(50, 20 * US), &decaying(1, 200 * US)).0, 0);
    assert_eq!(verdict(&decaying(5, 20 * US), &decaying(4, 40 * US)).0, 1);
}

#[test]
fn a_small_thing_fails_only_if_it_adds_to_the_whole() {
    let with_small = |ns| {
        let run = Run::steps(20, |run, _| {
            run.kernel("small", ns);
            MS
        });
        run.finish()
    };
    let base = with_small(60 * US);
    assert_eq!(verdict(&base, &with_small(80 * US)).0, 0);
    assert_eq!(verdict(&base, &with_small(120 * US)).0, 1);
}

#[test]
fn a_kernel_that_is_little_of_a_run_which_waits_for_its_host_does_not_fail_it() {
    let waiting = |ns| {
        let run = Run::steps(20, |run, _| {
            run.now += 30 * MS;
            run.kernel("small", ns);
            MS
        });
        run.finish()
    };
    let base = waiting(300 * US);
    assert_eq!(verdict(&base, &waiting(400 * US)).0, 0);
    assert_eq!(verdict(&base, &waiting(900 * US)).0, 1);
}

#[test]
fn a_loader_that_holds_up_every_fourth_step_fails_although_the_median_is_the_same() {
    let loading = |wait_ns| {
        let run = Run::steps(41, |run, step| {
            run.now += if step % 4 == 3 { wait_ns } else { 0 };
            MS
        });
        run.finish()
    };
    let (status, said) = verdict(&loading(0), &loading(15 * MS));
    assert!(status == 1 && said.contains("mean period is 12"), "{said}");
}
