//! The SQLite export of Nsight Systems. Its times are kept, so that they match what nsys shows.

mod database;
mod events;
mod machine;

use std::path::Path;

use wire::ThreadId;
use wire::codes::Level;

use self::database::Database;
use self::events::Events;
use crate::hints::Known;
use crate::output::Tally;
use crate::timeline::Timeline;
use crate::{Error, Progress};

/// Tables of events that say nothing beyond the calls that are imported.
const RESTATED: [&str; 2] = ["CUPTI_ACTIVITY_KIND_SYNCHRONIZATION", "CUPTI_ACTIVITY_KIND_CUDA_EVENT"];

pub fn read(path: &Path, progress: &Progress) -> Result<Timeline, Error> {
    let database = Database::open(path)?;
    if database.has_table("StringTable") && database.tables().any(|table| table.starts_with("CUPTI_ACTIVITY")) {
        return Err(Known::Nvprof.error(Some(path)));
    }
    if !database.has_table("StringIds") && !events::TABLES.iter().any(|table| database.has_table(table)) {
        let advice = "Make one with `nsys export --type sqlite REPORT`".to_owned();
        return Err(Error::Unreadable { what: "an SQLite database, but not an export of Nsight Systems", advice });
    }
    let mut timeline = Timeline::new("Nsight Systems");
    timeline.advice_if_idle = "nsys records it with `--trace cuda,nvtx`, if the program exits normally.";
    let devices = machine::describe_devices(&database, &mut timeline)?;
    Events::new(&database, &mut timeline, devices, progress)?.read_all()?;
    machine::describe_run(&database, &mut timeline)?;

    let mut left_out = Tally::default();
    for table in database.tables().filter(|table| !events::TABLES.contains(table) && !RESTATED.contains(table)) {
        let is_timed = database.has_column(table, "start") || database.has_column(table, "timestamp");
        if is_timed && table != "DIAGNOSTIC_EVENT" {
            database.count(table).map(|rows| (rows > 0).then(|| left_out.add(table, rows)))?;
        }
    }
    if let Some(list) = left_out.list() {
        timeline.note(Level::INFO, format!("Tables that were not imported, with their rows: {list}."));
    }
    Ok(timeline)
}

/// A `globalPid` or `globalTid`: a byte each for the machine and the VM, then 24 bits each of pid and thread.
#[derive(Clone, Copy)]
struct GlobalId(i64);

impl GlobalId {
    fn process_key(self) -> i64 {
        self.0 >> 24
    }

    fn pid(self) -> u32 {
        self.process_key() as u32 & 0xff_ffff
    }

    fn thread(self) -> ThreadId {
        ThreadId(self.0 as u32 & 0xff_ffff)
    }
}
