//! How quickly a long trace is added to a Parquet data set, and whether the result is exact.
//!
//! The totals are read back by DuckDB, so `python3` must have that.

use std::fs::{self, File};
use std::io::{Result, Seek, Write};
use std::path::Path;
use std::process::Command;

use harness::Finished;
use serde_json::Value;

use crate::size::{self, Case};

pub const ARGUMENT: &str = "parquet";

/// The events that two cores must write in a second.
const TARGET_RATE: f64 = 5e6;

const RUNS: usize = 3;

const TOTALS: &str = "
    SELECT
        (SELECT count(*) FROM 'events/*') AS events,
        (SELECT count(*) FROM 'events/*' WHERE kind = 'kernel') AS kernels,
        (SELECT sum(end_ns - start_ns) FROM 'events/*' WHERE kind = 'kernel') AS kernel_ns,
        (SELECT count(*) FROM 'steps/*' WHERE kind = 'main') AS steps,
        count(*) AS gaps,
        sum(duration_ns) AS idle_ns,
        sum(host_ns) AS host_ns,
        sum(launch_ns) AS launch_ns
    FROM 'gaps/*'";

/// Prints the figures for traces of two sizes, and says whether all are within the target.
pub fn run(gptui: &Path) -> Result<bool> {
    let mut is_within_target = true;
    for case in ["10x1", "10x8", "40x1"] {
        let trace = Case::parse(case).expect("a case").trace()?;
        println!("Parquet of the trace {case}");
        is_within_target &= measure(gptui, &trace)?;
    }
    Ok(is_within_target)
}

fn measure(gptui: &Path, trace: &Path) -> Result<bool> {
    let scratch = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let folder = scratch.path().join("fleet.parquet");
    let mut runs = Vec::new();
    for _ in 0..RUNS {
        let mut save = Command::new(gptui);
        save.args(["save", "--force"]).arg(trace).arg(&folder);
        runs.push(size::measure_command(&mut save)?);
    }
    let times = size::Times::percentile(&runs, 50);

    let totals = read_totals(&folder)?;
    check_totals(gptui, trace, &totals);
    let events = totals["events"].as_f64().expect("a count");
    // Other load changes the CPU time little, so half of it is what two free cores would take at best.
    let rate = events / times.clock.as_secs_f64();
    let rate_by_cpu = 2.0 * events / times.cpu.as_secs_f64();
    times.print("save, median");
    println!(
        "  rows               {events} events, {} gaps",
        totals["gaps"]
    );
    println!(
        "  million events/s   {:.1} ({:.1} by the CPU time of two cores)",
        rate / 1e6,
        rate_by_cpu / 1e6
    );
    println!(
        "  bytes an event     {:.1}",
        size_of_tables(&folder)? as f64 / events
    );
    println!(
        "  load average       {}",
        fs::read_to_string("/proc/loadavg")?
    );
    Ok(rate >= TARGET_RATE)
}

fn read_totals(folder: &Path) -> Result<Value> {
    let mut query = tempfile::tempfile()?;
    query.write_all(TOTALS.replace("/*'", "/*.parquet'").as_bytes())?;
    query.rewind()?;
    let mut python = Command::new("python3");
    python.arg(harness::root().join("tests/duckdb/query.py"));
    Ok(Finished::successfully(python.current_dir(folder).stdin(query)).json()[0].take())
}

fn check_totals(gptui: &Path, trace: &Path, totals: &Value) {
    let report = |name: &str| {
        let mut command = Command::new(gptui);
        Finished::successfully(command.args([name, "--format", "json"]).arg(trace)).json()
    };
    let summary = report("summary");
    assert_eq!(totals["kernels"], summary["kernels"]);
    assert_eq!(totals["steps"], summary["frames"]["count"]);
    for field in ["idle_ns", "host_ns", "launch_ns"] {
        assert_eq!(totals[field], summary["devices"][0][field], "{field}");
    }
    let kernels = report("kernels");
    let rows = kernels.as_array().expect("rows").iter();
    let kernel_ns: u64 = rows.filter_map(|row| row["total_ns"].as_u64()).sum();
    assert_eq!(totals["kernel_ns"], kernel_ns);
}

fn size_of_tables(folder: &Path) -> Result<u64> {
    let mut bytes = 0;
    for table in folder.read_dir()? {
        for file in table?.path().read_dir()? {
            bytes += File::open(file?.path())?.metadata()?.len();
        }
    }
    Ok(bytes)
}
