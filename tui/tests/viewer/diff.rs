//! What `diff` compares, and when it fails.

use serde_json::Value;
use wire::Kind;

use crate::TraceFile;
use crate::runs::{MS, Run, US};

/// The rows of a comparison that must pass.
fn passing(a: &TraceFile, b: &TraceFile) -> Vec<Value> {
    a.rows(&format!("diff {} --fail-over 5", b.path()))
}

fn figures(rows: &[Value], name: &str, fields: [&str; 2]) -> [Option<f64>; 2] {
    let row = rows.iter().find(|row| row["name"] == name).unwrap_or_else(|| panic!("no {name} in {rows:?}"));
    fields.map(|field| row[field].as_f64())
}

#[test]
fn diff_is_fair_to_runs_of_different_length_and_can_fail() {
    let run = |frames, ns| Run::frames(frames, |_, frame| if frame == 0 { 90 * MS } else { ns }).finish();
    let (base, longer, slower) = (run(20, MS), run(200, MS), run(50, 1200 * US));
    let diff = |other: &TraceFile, options: &str| base.run(&format!("diff {} {options}", other.path()));
    assert_eq!(diff(&longer, "--fail-over 1").status.code(), Some(0));
    assert_eq!(diff(&slower, "--fail-over 25").status.code(), Some(0));
    let failed = diff(&slower, "--fail-over 10 --format json");
    let rows: Vec<Value> = serde_json::from_slice(&failed.stdout).unwrap();
    let rows: Vec<_> = rows.iter().filter(|row| !row["name"].as_str().unwrap().starts_with("idle")).collect();
    assert_eq!((failed.status.code(), rows.len()), (Some(1), 6));
    assert!(rows.iter().all(|row| (row["change_percent"].as_f64().unwrap() - 20.0).abs() < 0.2));
    assert!(String::from_utf8(failed.stderr).unwrap().contains("kernel detect is 20.0% slower"));
    assert_eq!(diff(&Run::new().finish(), "--fail-over 10").status.code(), Some(2));
}

#[test]
fn the_step_is_timed_on_the_gpu_when_the_host_runs_ahead() {
    let run = |reads_back: bool| {
        let mut run = Run::new();
        for _ in 0..30 {
            run.range("step", |run| {
                run.now += MS;
                (0..4).for_each(|_| run.kernel("layer", MS));
                if reads_back {
                    run.read_back(4);
                    run.wait();
                }
            });
        }
        run.finish()
    };
    let (before, after) = (run(true), run(false));
    let rows = passing(&before, &after);
    let ms = |name| figures(&rows, name, ["a_ns", "b_ns"]).map(|ns| (ns.unwrap() / 1e6).round());
    assert_eq!([ms("period"), ms("busy"), ms("idle: host"), ms("step")], [[5., 4.], [4., 4.], [1., 0.], [5., 1.]]);
    assert_eq!(figures(&rows, "layer", ["a_per_step", "b_per_step"]), [Some(4.0); 2]);
    assert_eq!(figures(&rows, "copy device to host", ["a_per_step", "b_per_step"]), [Some(1.0), Some(0.0)]);
    let back = after.run(&format!("diff {} --fail-over 5", before.path()));
    assert!(String::from_utf8(back.stderr).unwrap().contains("step period is 25"));
    assert!(String::from_utf8(back.stdout).unwrap().contains("a step A"));
}

#[test]
fn dropping_small_copies_does_not_make_the_large_one_slower() {
    for frames in [4, 20] {
        let run = |small| {
            let run = Run::frames(frames, |run, _| {
                run.read_back(MS);
                (0..small).for_each(|_| run.read_back(4));
                MS
            });
            run.finish()
        };
        let [a, b] = figures(&passing(&run(3), &run(0)), "copy device to host", ["a_ns", "b_ns"]);
        assert!(b <= a && b.is_some());
    }
}

#[test]
fn whole_graphs_have_a_step_and_a_row() {
    let run = |ns| {
        let mut run = Run::new();
        for _ in 0..20 {
            run.call("cuGraphLaunch", 5 * US, 0);
            run.work(Kind::Graph, 0, 3, ns);
        }
        run.finish()
    };
    assert_eq!(run(MS).json("summary")["frames"]["count"], 20);
    assert_eq!(figures(&passing(&run(2 * MS), &run(MS)), "graph", ["a_ns", "b_ns"]), [Some(2e6), Some(1e6)]);
}

#[cfg(feature = "sqlite")]
#[test]
fn kernels_are_paired_with_those_that_nsight_demangled() {
    let (packed, mut export) = (include_bytes!("../../formats/tests/data/resnet.nsys.sqlite.xz"), Vec::new());
    lzma_rs::xz_decompress(&mut &packed[..], &mut export).unwrap();
    let (ours, theirs) = (TraceFile::recording("resnet"), TraceFile::new(&export));
    let rows = ours.rows(&format!("diff {}", theirs.path()));
    let kernels: Vec<_> = rows.iter().filter(|row| row["kind"] == "kernel").collect();
    let unpaired: Vec<_> = kernels.iter().filter(|row| row["change_percent"].is_null()).collect();
    assert!(kernels.len() > 20 && unpaired.is_empty(), "{unpaired:#?}");
}
