//! The SQLite export of Nsight Systems. Its times are kept, so that they match what nsys shows.

mod codes;
mod database;
mod events;
mod global_id;
mod machine;

use std::path::Path;

use wire::codes::Level;

use self::database::Database;
use self::events::{EVENT_TABLES, EventReader};
use super::hints::UnreadableFormat;
use super::name_counts::NameCounts;
use super::timeline::Timeline;
use crate::{Error, Progress};

/// Tables of events that say nothing beyond the calls that are imported.
const REDUNDANT_TABLES: [&str; 2] = [
    "CUPTI_ACTIVITY_KIND_SYNCHRONIZATION",
    "CUPTI_ACTIVITY_KIND_CUDA_EVENT",
];

pub fn read(path: &Path, progress: &Progress) -> Result<Timeline, Error> {
    let database = Database::open(path)?;
    check_producer(&database, path)?;

    let advice = "nsys records it with `--trace cuda,nvtx`, if the program exits normally.";
    let mut timeline = Timeline::new("Nsight Systems", advice);
    let mut device_ids = machine::describe_devices(&database, &mut timeline)?;
    EventReader::new(&database, &mut timeline, &mut device_ids, progress)?.read_all()?;
    device_ids.warn_if_ambiguous(&database, &mut timeline)?;
    machine::describe_run(&database, &mut timeline)?;
    note_unread_tables(&database, &mut timeline)?;
    Ok(timeline)
}

/// Refuses a database that Nsight Systems did not write.
fn check_producer(database: &Database, path: &Path) -> Result<(), Error> {
    if database.has_table("StringTable")
        && database
            .tables()
            .any(|table| table.starts_with("CUPTI_ACTIVITY"))
    {
        return Err(UnreadableFormat::Nvprof.error(Some(path)));
    }
    if !database.has_table("StringIds")
        && !EVENT_TABLES.iter().any(|table| database.has_table(table))
    {
        return Err(Error::Unreadable {
            what: "an SQLite database, but not an export of Nsight Systems",
            advice: "Make one with `nsys export --type sqlite REPORT`".to_owned(),
        });
    }
    Ok(())
}

/// Tells the user which tables have rows with times, and were left out.
fn note_unread_tables(database: &Database, timeline: &mut Timeline) -> Result<(), Error> {
    let mut unread = NameCounts::default();
    for table in database.tables() {
        let is_covered = EVENT_TABLES.contains(&table)
            || REDUNDANT_TABLES.contains(&table)
            || table == machine::DIAGNOSTICS;
        let has_times =
            database.has_column(table, "start") || database.has_column(table, "timestamp");
        if is_covered || !has_times {
            continue;
        }
        let rows = database.count_rows(table)?;
        if rows > 0 {
            unread.add(table, rows);
        }
    }
    if let Some(list) = unread.list() {
        timeline.note(
            Level::INFO,
            format!("Tables that were not imported, with their rows: {list}."),
        );
    }
    Ok(())
}
