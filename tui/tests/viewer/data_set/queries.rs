//! The queries that are shipped give the figures of the reports.

use serde_json::{Value, json};
use wire::record::Header;

use super::{Fleet, shipped};
use crate::TraceFile;
use crate::planted::{self, MODEL_LINE};
use crate::runs::{MS, US};

/// Noon of the two days that `regression.sql` is shipped with, in seconds since 1970.
pub const FIRST_DAY: u64 = 1_772_366_400;
const SECOND_DAY: u64 = FIRST_DAY + 7 * 86_400;

const SLOW_LINE: u32 = 20;

const TRACES: &str = "a1.bin b1.bin c1.bin a2.bin";

/// A node's run of 50 steps, in which the kernel `attend` takes this long. The node then waits that
/// much less for the others, in a collective kernel.
pub fn node(host: &str, start_seconds: u64, attend_ns: u64) -> TraceFile {
    let mut run = planted::job(50, |run, _| {
        run.at(&planted::line(MODEL_LINE));
        run.kernel("embed", MS);
        run.kernel("attend", attend_ns);
        run.kernel("project", MS);
        run.kernel("ncclDevKernel_AllReduce", 3 * MS - attend_ns / 2);
        planted::item(run, MODEL_LINE + 1);
        planted::spend(run, &planted::line(SLOW_LINE), planted::running(), 10 * MS);
    });
    run.record(Header {
        host: host.into(),
        command: "python train.py".into(),
        wall_ns: start_seconds * 1000 * MS,
        ..Header::new()
    });
    run.finish()
}

/// Three nodes on the first day, of which `c` is slow, and `a` again with a slower kernel.
fn fleet() -> Option<Fleet> {
    let fleet = Fleet::new()?;
    fleet.put("a1.bin", &node("a", FIRST_DAY, 2 * MS));
    fleet.put("b1.bin", &node("b", FIRST_DAY, 2 * MS));
    fleet.put("c1.bin", &node("c", FIRST_DAY, 4 * MS));
    fleet.put("a2.bin", &node("a", SECOND_DAY, 2 * MS + 400 * US));
    Some(fleet)
}

/// The rows of a report on each of the traces.
fn rows_of_all(fleet: &Fleet, command: &str) -> Vec<Value> {
    let reports = TRACES
        .split(' ')
        .map(|trace| fleet.report(&format!("{command} {trace}")));
    let rows = reports.flat_map(|report| match report {
        Value::Array(rows) => rows,
        summary => summary["devices"].as_array().unwrap().clone(),
    });
    rows.collect()
}

fn sum<'a>(rows: impl IntoIterator<Item = &'a Value>, field: &str) -> u64 {
    let rows = rows.into_iter();
    rows.map(|row| row[field].as_u64().unwrap()).sum()
}

#[test]
fn the_top_kernels_are_the_sums_of_the_reports() {
    let Some(fleet) = fleet() else { return };
    fleet.save(TRACES);
    let reported = rows_of_all(&fleet, "kernels");
    let rows = fleet.query(&shipped("top_kernels"));
    assert_eq!(rows.len(), 4);
    assert_eq!(rows[0]["name"], "attend");
    assert_eq!(rows[0]["hosts"], 3);
    for row in rows {
        let own = reported
            .iter()
            .filter(|own| own["raw_name"] == row["raw_name"]);
        assert_eq!(row["total_ns"], sum(own.clone(), "total_ns"));
        assert_eq!(row["launches"], sum(own, "count"));
    }
}

#[test]
fn idle_time_by_cause_and_line_is_that_of_the_reports() {
    let Some(fleet) = fleet() else { return };
    // A trace without stacks has host time, and no lines.
    fleet.put("a2.bin", &TraceFile::recording("gaps"));
    fleet.save(TRACES);
    let rows = fleet.query(&shipped("idle_time"));
    let devices = rows_of_all(&fleet, "summary");
    for cause in ["host", "launch", "profiler", "unknown"] {
        let own = rows.iter().filter(|row| row["cause"] == cause);
        assert_eq!(
            sum(own, "total_ns"),
            sum(&devices, &format!("{cause}_ns")),
            "{cause}"
        );
    }

    let lines = rows_of_all(&fleet, "lines");
    let slow = lines.iter().filter(|row| row["line"] == SLOW_LINE);
    assert_eq!(rows[0]["line"], SLOW_LINE);
    assert_eq!(rows[0]["total_ns"], sum(slow, "idle_ns"));
}

#[test]
fn the_slowest_node_is_the_one_whose_own_kernels_are_slow() {
    let Some(fleet) = fleet() else { return };
    fleet.save("a1.bin b1.bin c1.bin");
    let rows = fleet.query(&shipped("slowest_nodes"));
    let found: Vec<Value> = rows
        .iter()
        .map(|row| json!([row["host"], row["slower_percent"]]))
        .collect();
    assert_eq!(
        found,
        [json!(["c", 50.0]), json!(["a", 0.0]), json!(["b", 0.0])]
    );

    let kernels = fleet.report("kernels c1.bin");
    let kernels = kernels.as_array().unwrap().iter();
    let own = kernels.filter(|row| row["name"] != "ncclDevKernel_AllReduce");
    assert_eq!(rows[0]["compared_ns"], sum(own, "total_ns"));
}

#[test]
fn a_regression_between_two_days_is_that_of_a_comparison() {
    let Some(fleet) = fleet() else { return };
    fleet.put("other-day.bin", &node("a", FIRST_DAY + 86_400, 5 * MS));
    fleet.save("a1.bin a2.bin other-day.bin");
    let rows = fleet.query(&shipped("regression"));
    let diff = fleet.report("diff a1.bin a2.bin");
    for (row, name) in rows.iter().zip(["period", "attend"]) {
        let mut changes = diff.as_array().unwrap().iter();
        let change = changes.find(|change| change["name"] == name).unwrap();
        assert_eq!(row["kind"], change["kind"]);
        assert_eq!(row["before_ns"], change["a_ns"], "{row}");
        assert_eq!(row["after_ns"], change["b_ns"], "{row}");
    }
    assert_eq!(rows[1]["name"], "attend");
    assert_eq!(rows[1]["change_percent"], 20.0);
}
