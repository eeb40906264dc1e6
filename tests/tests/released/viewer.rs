//! The real viewer of each release opens what this one writes.

use harness::{Finished, Machine, Release, assert_has};
use serde_json::Value;
use wire::Kind;

/// Each kernel's raw name, count and time, in the order of the names.
fn kernels(report: &Value) -> Vec<[&Value; 3]> {
    let rows = report.as_array().unwrap().iter();
    let mut kernels: Vec<_> = rows
        .map(|row| ["raw_name", "count", "total_ns"].map(|field| &row[field]))
        .collect();
    kernels.sort_by_key(|[name, ..]| name.as_str());
    kernels
}

/// Asserts that each release finds the kernels that this viewer finds, and shows the one `named`.
#[track_caller]
fn assert_releases_open(machine: &Machine, file: &str, named: &str) {
    for release in Release::all_built() {
        let run = |arguments: &str| {
            let mut viewer = machine.command(release.viewer());
            Finished::successfully(viewer.args(arguments.split(' ')).arg(file))
        };
        let expected = machine.report(&format!("kernels {file}"));
        let found = run("kernels --format json").json();
        assert_eq!(kernels(&found), kernels(&expected), "{release:?}");

        let expected = machine.summary_of(file);
        let found = run("summary --format json").json();
        for field in ["kernels", "complete", "lost_events", "damaged_frames"] {
            assert_eq!(found[field], expected[field], "{field} in {release:?}");
        }
        let busy_ns = |summary: &Value| summary["devices"][0]["busy_ns"].as_u64().unwrap();
        assert_eq!(busy_ns(&found), busy_ns(&expected), "{release:?}");

        assert_has(&run("show --screen kernels").stdout, named);
        assert_has(&run("show").stdout, "GPU 0");
    }
}

#[test]
fn a_recording_with_every_collector_has_its_kernels() {
    let machine = Machine::default();
    machine.install("libnvml_stand_in.so", "lib/libnvperf_host.so");
    // Beyond 4,096 shapes, kernels have their grids in columns of their own.
    let steps = "correlation=1000000 context keep=1 sites=10 join-streams=1 flush flush \
        kernel=total vary-grid launch=5000";
    let arguments = format!("--counters stalls --memory allocations -- stand-in-program {steps}");
    Finished::successfully(&mut machine.sampler(&arguments));

    let trace = machine.trace();
    assert_eq!(trace.count(Kind::Kernel), 5020);
    for kind in [Kind::Allocation, Kind::StreamWait, Kind::HostSample] {
        assert!(trace.count(kind) > 0, "{kind:?}");
    }
    assert_releases_open(&machine, "trace.bin", "total");
}

#[test]
fn the_golden_trace_with_every_new_record_has_its_kernels() {
    let machine = Machine::default();
    machine.write("golden.bin", include_bytes!("../../golden/0.2.0.bin"));
    assert_releases_open(&machine, "golden.bin", "ncclDevKernel");
}
