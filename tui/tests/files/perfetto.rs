//! The export, as Perfetto's own trace processor reads it. `tests/perfetto/install` provides that.

use harness::{Finished, have};
use serde_json::Value;

use crate::folder::{Folder, sample};
use crate::save::damaged;

/// Exports the folder's file or folder `trace`, checks that it imports cleanly, and returns the sorted values
/// of each query's one column.
pub fn query<const N: usize>(folder: &Folder, queries: [&str; N]) -> [Vec<String>; N] {
    folder.run("gptui save trace out.PFTRACE");
    let errors = "SELECT name FROM stats WHERE value > 0 AND severity != 'info'";
    let mut processor = std::process::Command::new("perfetto-query");
    processor
        .arg(folder.path("out.PFTRACE"))
        .arg(as_json_array(errors))
        .args(queries.map(as_json_array));
    let finished = Finished::of(&mut processor);
    assert!(finished.status.success(), "{}", finished.stderr);
    let mut results = finished
        .stdout
        .lines()
        .map(|line| sorted(serde_json::from_str(line).unwrap()));
    assert_eq!(results.next(), Some(Vec::new()), "import errors");
    std::array::from_fn(|_| results.next().unwrap())
}

/// A query that gives the one column of `sql` as a JSON array of texts.
fn as_json_array(sql: &str) -> String {
    format!("WITH found(cell) AS ({sql}) SELECT json_group_array('' || cell) FROM found")
}

fn sorted(mut rows: Vec<String>) -> Vec<String> {
    rows.sort();
    rows
}

/// What `describe` makes of each row of `gptui events`, sorted.
fn events(folder: &Folder, describe: fn(&Value) -> Option<String>) -> Vec<String> {
    let events = folder.json("gptui events trace");
    sorted(
        events
            .as_array()
            .unwrap()
            .iter()
            .filter_map(describe)
            .collect(),
    )
}

const SLICES: &str =
    "SELECT category || ' ' || ts || ' ' || (ts + dur) FROM slice WHERE category != 'loss'";

/// An event as [`SLICES`] gives it.
fn times(event: &Value) -> Option<String> {
    Some(format!(
        "{} {} {}",
        event["kind"].as_str()?,
        event["start_ns"],
        event["end_ns"]
    ))
}

fn start_on_a_stream(event: &Value) -> Option<String> {
    if event["stream"].is_u64() {
        Some(event["start_ns"].to_string())
    } else {
        None
    }
}

/// Checks the export of `trace` against `gptui events`, and returns whether any kernels overlap in
/// it.
fn assert_slices_and_flows_arrive(trace: Vec<u8>) -> bool {
    let flows = "SELECT work.ts FROM flow \
        JOIN slice call ON call.id = slice_out JOIN slice work ON work.id = slice_in \
        WHERE call.category = 'call' AND extract_arg(call.arg_set_id, 'debug.correlation') \
        = extract_arg(work.arg_set_id, 'debug.correlation')";
    let overlaps = "SELECT 1 FROM (SELECT ts, lag(ts + dur) OVER (ORDER BY ts) AS before \
        FROM slice WHERE category = 'kernel') WHERE ts < before LIMIT 1";
    let folder = Folder::with("trace", trace);
    let [slices, flows, overlaps] = query(&folder, [SLICES, flows, overlaps]);
    assert!(slices == events(&folder, times));

    let work = events(&folder, start_on_a_stream);
    assert_eq!(flows.len(), work.len());
    assert!(flows == work);
    !overlaps.is_empty()
}

#[test]
fn counts_times_and_flows_are_equal() {
    if !have("perfetto-query") {
        return;
    }
    assert_slices_and_flows_arrive(sample("resnet.kineto.json.gz"));
    // The graph's kernels overlap within one stream, and 200 of them share each launch call.
    let has_overlaps = assert_slices_and_flows_arrive(recordings::load("graph").to_trace());
    assert!(has_overlaps);
}

/// A range in Chrome's JSON. `pid` is JSON too.
fn range(name: &str, pid: &str, start: u32, duration: u32) -> String {
    format!(r#"{{"ph":"X","name":"{name}","pid":{pid},"ts":{start},"dur":{duration}}}"#)
}

#[test]
fn slices_that_cross_and_pids_that_clash_all_arrive() {
    if !have("perfetto-query") {
        return;
    }
    let mut ranges = vec![
        range("r", r#""a""#, 0, 10),
        range("r", r#""a""#, 5, 10),
        range("r", r#""a""#, 10, 0),
        range("r", r#""a""#, 10, 5),
        range("r", r#""a""#, 10, 5),
        range("r", r#""b""#, 0, 10),
    ];
    for depth in 0..600 {
        ranges.push(range("r", r#""a""#, 100 + depth, 2000 - 2 * depth));
    }
    let folder = Folder::with("trace", format!("[{}]", ranges.join(",")));

    let range_slices = SLICES.replace("!= 'loss'", "= 'range'");
    let [slices, processes] = query(
        &folder,
        [&range_slices, "SELECT name FROM process WHERE pid > 0"],
    );
    assert_eq!(slices, events(&folder, times));
    assert_eq!(processes, ["a (0)", "b (0)"]);
}

#[test]
fn counters_and_loss_are_marked() {
    if !have("perfetto-query") {
        return;
    }
    let loss = "SELECT name || ': ' || ifnull(extract_arg(arg_set_id, 'debug.lost_events'), ts) \
        FROM slice WHERE category = 'loss'";
    let folder = Folder::with("trace", "RAM 1/4MB gpu@40.5C\nRAM 2/4MB\n");
    let counters = "SELECT ts || ' ' || name || ' ' || value || ' ' || unit FROM counter \
        JOIN counter_track ON counter_track.id = track_id WHERE name IN ('ram.used', 'gpu0.temp')";
    let [counters, stops] = query(&folder, [counters, loss]);
    assert_eq!(
        counters,
        [
            "0 gpu0.temp 40.5 C",
            "0 ram.used 1048576.0 B",
            "1000000000 ram.used 2097152.0 B"
        ]
    );
    assert_eq!(stops[0], "no reading of gpu0.temp from here: 1000000000");

    let folder = Folder::with("trace", damaged());
    let lost = &folder.json("gptui summary trace")["lost_events"];
    assert_eq!(
        query(&folder, [loss]),
        [[format!("unknown: frames are damaged or missing: {lost}")]]
    );
}

#[test]
fn a_long_text_on_many_ranges_is_written_once() {
    let text = "x".repeat(30_000);
    let ranges: Vec<_> = (0..100).map(|start| range(&text, "1", start, 1)).collect();
    let folder = Folder::with("trace", format!("[{}]", ranges.join(",")));
    folder.run("gptui save trace out.pftrace");
    assert!(folder.read("out.pftrace").len() < 2 * text.len());
}

#[test]
fn host_samples_have_a_track_of_their_own() {
    if !have("perfetto-query") {
        return;
    }
    let folder = Folder::with("trace", sample("with-stack.kineto.json.gz"));
    let [slices, tracks] = query(
        &folder,
        [
            &format!("{SLICES} AND category NOT IN ('note', 'warning')"),
            "SELECT DISTINCT track.name FROM slice JOIN track ON track.id = track_id \
             WHERE category = 'host sample'",
        ],
    );
    assert_eq!(slices, events(&folder, times));
    assert_eq!(tracks, ["Thread 7403 sampled"]);
}

#[test]
fn several_recordings_keep_their_slices_flows_and_processes_apart() {
    if !have("perfetto-query") {
        return;
    }
    let folder = Folder::with("a.json.gz", sample("resnet.kineto.json.gz"));
    folder
        .run("mkdir trace && cp a.json.gz trace/rank0.json.gz && cp a.json.gz trace/rank1.json.gz");
    let flows = "SELECT count(*) FROM flow JOIN slice ON slice.id = slice_in \
        JOIN process_track ON process_track.id = track_id GROUP BY upid";
    let names = "SELECT name FROM process WHERE name LIKE '%rank _: %'";
    let [slices, flows, names] = query(&folder, [SLICES, flows, names]);
    assert_eq!(slices, events(&folder, times));
    assert!(flows.len() == 2 && flows[0] == flows[1], "{flows:?}");
    assert!(
        names.len() == 2 && names[1].contains("rank 1: "),
        "{names:?}"
    );
}
