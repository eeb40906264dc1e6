//! Adding recordings to a data set, so that none is there twice.

use std::os::unix::fs::PermissionsExt;

use harness::assert_has;
use serde_json::json;

use super::Fleet;
use super::queries::{FIRST_DAY, node};
use crate::runs::MS;

const KERNELS: &str = "SELECT count(*) FROM events WHERE kind = 'kernel'";

/// The kernels of one of [`node`]'s recordings.
const KERNELS_OF_A_NODE: u64 = 200;

/// The names of all files in the data set, hidden ones too.
fn files(fleet: &Fleet) -> Vec<String> {
    let listing = fleet.run("find fleet.parquet -type f | sort").stdout;
    listing.lines().map(str::to_owned).collect()
}

#[test]
fn later_recordings_are_added_and_known_ones_are_left_alone() {
    let Some(fleet) = Fleet::new() else { return };
    fleet.run("mkdir traces && echo notes >traces/README");
    fleet.put("traces/rank0.bin", &node("../a*", FIRST_DAY, 2 * MS));
    assert_has(&fleet.save("traces"), "added 1 recording");
    let mode = fleet
        .path("fleet.parquet")
        .metadata()
        .unwrap()
        .permissions()
        .mode();
    assert_eq!(mode & 0o777, 0o700);
    assert_has(
        &files(&fleet)[0],
        "fleet.parquet/events/a--20260301T120000Z-00000001.0-",
    );

    fleet.put("traces/rank1.bin", &node("b", FIRST_DAY, 2 * MS));
    let said = fleet.save("traces");
    assert_has(&said, "added 1 recording");
    assert_has(&said, "has 1 recording of these already");
    assert_eq!(files(&fleet).len(), 2 * 8);
    assert_eq!(fleet.value(KERNELS), 2 * KERNELS_OF_A_NODE);
    assert_eq!(
        fleet
            .query("SELECT DISTINCT host, rank, recorded_at::TEXT AS time FROM gaps ORDER BY rank"),
        [
            json!({"host": "../a*", "rank": 0, "time": "2026-03-01 12:00:00+00"}),
            json!({"host": "b", "rank": 1, "time": "2026-03-01 12:00:00+00"}),
        ]
    );
}

#[test]
fn spans_of_one_recording_never_overlap() {
    let Some(fleet) = Fleet::new() else { return };
    fleet.put("trace.bin", &node("a", FIRST_DAY, 2 * MS));
    fleet.save("trace.bin --to 300ms");
    assert_has(&fleet.save("trace.bin --from 100ms"), "from 0.300000 s on");
    assert_eq!(files(&fleet).len(), 2 * 8);
    assert_eq!(fleet.value(KERNELS), KERNELS_OF_A_NODE);

    assert_has(&fleet.save("trace.bin --from 200ms --to 400ms"), "already");
    // The whole takes the place of its parts.
    fleet.save("trace.bin");
    assert_eq!(files(&fleet).len(), 8);
    assert_eq!(fleet.value(KERNELS), KERNELS_OF_A_NODE);

    fleet.save("trace.bin --to 300ms --force");
    let summary = fleet.report("summary trace.bin --to 300ms");
    assert_eq!(fleet.value(KERNELS), summary["kernels"]);
}

#[test]
fn pipes_and_imports_are_added_and_a_bad_source_keeps_no_other_out() {
    let Some(fleet) = Fleet::new() else { return };
    fleet.put("trace.bin", &node("a", FIRST_DAY, 2 * MS));
    let data = harness::root().join("tui/formats/tests/data");
    std::fs::copy(data.join("made-up.nvidia-smi.csv"), fleet.path("smi.csv")).unwrap();

    let finished = fleet
        .run("echo words >bad.bin; cat trace.bin | gptui save bad.bin - smi.csv fleet.parquet");
    assert_eq!(finished.status.code(), Some(2));
    assert_has(&finished.stderr, "cannot read bad.bin");
    assert_has(&finished.stderr, "added 2 recordings");
    assert_eq!(fleet.value(KERNELS), KERNELS_OF_A_NODE);
    let samples = fleet.report("metrics smi.csv").as_array().unwrap().len();
    assert_eq!(fleet.value("SELECT count(*) FROM metrics"), samples);
}

#[test]
fn a_failure_to_write_leaves_the_data_set_as_it_was() {
    let Some(fleet) = Fleet::new() else { return };
    fleet.put("a.bin", &node("a", FIRST_DAY, 2 * MS));
    fleet.put("b.bin", &node("b", FIRST_DAY, 2 * MS));
    fleet.save("a.bin");
    let before = files(&fleet);

    let finished = fleet.run("ulimit -f 2; gptui save a.bin b.bin fleet.parquet --force");
    assert_eq!(finished.status.code(), Some(2));
    assert_has(
        &finished.stderr,
        "cannot write fleet.parquet: File too large",
    );
    assert_eq!(files(&fleet), before);
    assert_eq!(fleet.value(KERNELS), KERNELS_OF_A_NODE);

    let refused = fleet.run("echo mine >one.parquet; gptui save a.bin one.parquet --force");
    assert_has(&refused.stderr, "it is a file, and a data set is a folder");
    assert_eq!(std::fs::read(fleet.path("one.parquet")).unwrap(), b"mine\n");
    let refused = fleet.run("gptui save a.bin missing/fleet.parquet");
    assert_has(
        &refused.stderr,
        "cannot write missing/fleet.parquet: No such file",
    );
}
