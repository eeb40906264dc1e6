//! Each table has the rows of its report.

use harness::root;
use serde_json::json;
use wire::codes::HoleCause;
use wire::record::{Header, Hole};
use wire::{Kind, ProcessId};

use super::Fleet;
use crate::TraceFile;
use crate::planted::{self, MODEL_LINE};
use crate::runs::{self, MS, Run};

/// Each table that has a report, with that report's command.
const REPORTS: [(&str, &str); 6] = [
    ("events", "events"),
    ("gaps", "gaps --limit 100000000"),
    ("metrics", "metrics"),
    ("kernels", "kernels --by device"),
    ("lines", "lines"),
    ("summary", "summary"),
];

/// Saves `trace.bin` with these options, and holds every cell against the reports' CSV.
#[track_caller]
fn assert_tables_equal_reports(fleet: &Fleet, options: &str) {
    fleet.save(&format!("trace.bin {options} --force"));
    let mut statements = String::new();
    let mut checks = Vec::new();
    for (table, command) in REPORTS {
        fleet.run(&format!(
            "gptui {command} trace.bin {options} --format csv >{table}.csv"
        ));
        let csv = std::fs::read_to_string(fleet.path(&format!("{table}.csv"))).unwrap();
        let fields = csv.lines().next().unwrap().split(',');
        let fields: Vec<String> = fields.map(|field| format!("\"{field}\"")).collect();
        let fields = fields.join(", ");
        // The CSV is read with the table's own types. It cannot tell an empty text from none.
        statements += &format!(
            "CREATE TABLE saved_{table} AS SELECT {fields} FROM {table};
            CREATE TABLE printed_{table} AS FROM saved_{table} LIMIT 0;
            COPY printed_{table} FROM '{table}.csv' (HEADER, AUTO_DETECT false);
            CREATE VIEW a_{table} AS SELECT nullif(COLUMNS(*)::TEXT, '') FROM saved_{table};
            CREATE VIEW b_{table} AS SELECT nullif(COLUMNS(*)::TEXT, '') FROM printed_{table};"
        );
        for (side, other) in [("a", "b"), ("b", "a")] {
            checks.push(format!(
                "(SELECT 'only in {side}_{table}' AS place, difference::TEXT AS cells
                FROM (FROM {side}_{table} EXCEPT ALL FROM {other}_{table}) difference LIMIT 3)"
            ));
        }
    }
    let differences = fleet.query(&(statements + &checks.join(" UNION ALL ")));
    assert!(differences.is_empty(), "{options}: {differences:#?}");
    assert_steps_and_findings_equal_summary(fleet, options);
}

#[track_caller]
fn assert_steps_and_findings_equal_summary(fleet: &Fleet, options: &str) {
    let summary = fleet.report(&format!("summary trace.bin {options}"));
    let steps = &fleet.query(
        "SELECT count(*) AS count, floor(median(duration_ns))::BIGINT AS median_ns,
        max(duration_ns) AS max_ns, min(range) AS range FROM steps WHERE kind = 'main'",
    )[0];
    if summary["frames"].is_null() {
        assert_eq!(steps["count"], 0);
    } else {
        for field in ["count", "median_ns", "max_ns", "range"] {
            assert_eq!(steps[field], summary["frames"][field], "{field}");
        }
    }

    let findings =
        fleet.query("SELECT kind, text, next_step, start_ns, end_ns, gain_ns FROM findings");
    assert_eq!(
        findings.len(),
        summary["findings"].as_array().unwrap().len()
    );
    for (index, finding) in findings.iter().enumerate() {
        for (field, value) in finding.as_object().unwrap() {
            assert_eq!(*value, summary["findings"][index][field], "{field}");
        }
    }
}

#[test]
fn a_real_run_has_the_rows_of_its_reports_whole_and_in_a_window() {
    let Some(fleet) = Fleet::new() else { return };
    fleet.put("trace.bin", &TraceFile::recording("train"));
    assert_tables_equal_reports(&fleet, "");
    let kernels = &fleet.query(
        "SELECT count(*) AS count, sum(end_ns - start_ns) AS ns FROM events WHERE kind = 'kernel'",
    )[0];
    assert_eq!(*kernels, json!({"count": 38_154, "ns": 978_049_936}));
    assert_tables_equal_reports(&fleet, "--from steady --to -100ms");
}

#[test]
fn gaps_and_events_at_the_edges_of_row_groups_count_once() {
    let Some(fleet) = Fleet::new() else { return };
    let long = recordings::load("resnet").looped(12_000 * MS);
    fleet.put("trace.bin", &TraceFile::new(&long.to_trace()));
    fleet.save("trace.bin");

    let groups = "SELECT max(row_group_id) FROM parquet_metadata('fleet.parquet/events/*')";
    assert!(fleet.value(groups).as_u64() > Some(0));
    assert_eq!(
        fleet.value("SELECT count(*) FROM events"),
        long.batch.events.len()
    );
    let summary = fleet.report("summary trace.bin");
    let gaps = &fleet.query(
        "SELECT sum(duration_ns) AS idle_ns, sum(host_ns) AS host_ns, sum(launch_ns) AS launch_ns,
        sum(profiler_ns) AS profiler_ns, sum(unknown_ns) AS unknown_ns FROM gaps",
    )[0];
    for (field, ns) in gaps.as_object().unwrap() {
        assert_eq!(*ns, summary["devices"][0][field], "{field}");
    }
}

#[test]
fn every_kind_of_event_and_stacks_and_sensors_have_the_rows_of_their_reports() {
    let Some(fleet) = Fleet::new() else { return };
    let golden = root().join("tests/golden").read_dir().unwrap();
    let mut traces = Vec::new();
    for path in golden.map(|entry| entry.unwrap().path()) {
        if path.extension().is_some_and(|extension| extension == "bin") {
            traces.push(TraceFile::new(&std::fs::read(path).unwrap()));
        }
    }
    traces.push(runs::throttled().finish());
    for trace in traces {
        fleet.run("rm -rf fleet.parquet");
        fleet.put("trace.bin", &trace);
        assert_tables_equal_reports(&fleet, "");
    }
}

#[test]
fn turns_and_two_gpus_have_the_rows_of_their_reports() {
    let Some(fleet) = Fleet::new() else { return };
    let mut run = planted::job(90, |run, step| {
        planted::model(run);
        planted::item(run, MODEL_LINE + 1);
        planted::spend(run, &planted::line(20), planted::running(), 15 * MS);
        if step % 30 == 20 {
            let start_ns = run.now;
            run.now += 1000 * MS;
            run.record(Hole {
                process: ProcessId::NODE,
                start_ns,
                end_ns: run.now,
                cause: HoleCause::NOT_RECORDED,
                events: 0,
            });
        }
    });
    run.record(Header {
        every_ns: 2000 * MS,
        ..Header::new()
    });
    let end_ns = run.now;
    run.next_process(1);
    run.kernel("early", MS);
    run.now = end_ns;
    run.work(Kind::Memset, 3, 4096, MS);
    fleet.put("trace.bin", &run.finish());

    assert_tables_equal_reports(&fleet, "");
    assert!(fleet.value("SELECT count(location) FROM gaps").as_u64() > Some(50));
    assert!(fleet.value("SELECT count(location) FROM steps").as_u64() > Some(50));
    assert_tables_equal_reports(&fleet, "--from 500ms --to 3s");
}

#[test]
fn any_text_comes_back_as_it_was_however_many_there_are() {
    const MARKS: u64 = 140_000;
    let Some(fleet) = Fleet::new() else { return };
    let text = "=1+1'); DROP TABLE events; --\n\x1b[2Jобучение";
    let mut run = Run::new();
    run.kernel(text, MS);
    for number in 0..MARKS {
        run.now += 100;
        run.mark(&format!("request {number}"));
    }
    fleet.put("trace.bin", &run.finish());
    fleet.save("trace.bin");

    assert_eq!(
        fleet.value("SELECT raw_name FROM events WHERE kind = 'kernel'"),
        text
    );
    let matching = "SELECT count(DISTINCT name) FROM events WHERE kind = 'mark'
        AND name = 'request ' || (start_ns - (SELECT min(start_ns) FROM events WHERE kind = 'mark')) // 100";
    assert_eq!(fleet.value(matching), MARKS);
}
