//! Tests of what `diff` compares, and of when it fails.

use std::process::Output;

use serde_json::Value;
use wire::Kind;

use crate::TraceFile;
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
    assert_eq!(rows.len(), 6);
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
