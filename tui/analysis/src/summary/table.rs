//! The summary as a table, for formats that cannot nest.

use super::fields::{DeviceFields, Summary};
use crate::table::{Column, Table};

/// A table with a row for each device, or one row if there is none. Each repeats the fields of the
/// whole run.
pub struct DeviceTable<'a>(pub &'a Summary<'a>);

/// One device, with the fields of the whole run.
pub struct DeviceRow<'a> {
    run: &'a Summary<'a>,
    device: Option<&'a DeviceFields<'a>>,
}

impl<'a> Table for DeviceTable<'a> {
    type Row = DeviceRow<'a>;

    fn columns(&self) -> Vec<Column<DeviceRow<'a>>> {
        vec![
            Column::text("complete", "complete", |row: &DeviceRow| {
                if row.run.complete { "true" } else { "false" }
            }),
            Column::duration("duration_ns", "duration", |row: &DeviceRow| {
                row.run.duration_ns
            }),
            Column::count("kernels", "kernels", |row: &DeviceRow| row.run.kernels),
            Column::count("copies", "copies", |row: &DeviceRow| row.run.copies),
            Column::count("memsets", "memsets", |row: &DeviceRow| row.run.memsets),
            Column::count("lost_events", "lost events", |row: &DeviceRow| {
                row.run.lost_events
            }),
            Column::count("damaged_frames", "damaged frames", |row: &DeviceRow| {
                row.run.damaged_frames
            }),
            Column::optional_text("notes", "notes", |row: &DeviceRow| {
                Some(row.run.notes.join(" | ").into())
            }),
            Column::id("device", "GPU", |row: &DeviceRow| {
                Some(row.device?.device.0)
            }),
            Column::optional_text("name", "name", |row: &DeviceRow| {
                Some(row.device?.name?.into())
            }),
            Column::duration("busy_ns", "busy", |row: &DeviceRow| {
                Some(row.device?.busy_ns)
            }),
            Column::duration("idle_ns", "idle", |row: &DeviceRow| {
                Some(row.device?.idle_ns)
            }),
            Column::duration("host_ns", "host", |row: &DeviceRow| {
                Some(row.device?.host_ns)
            }),
            Column::duration("launch_ns", "launch", |row: &DeviceRow| {
                Some(row.device?.launch_ns)
            }),
            Column::duration("profiler_ns", "profiler", |row: &DeviceRow| {
                Some(row.device?.profiler_ns)
            }),
            Column::duration("unknown_ns", "unknown", |row: &DeviceRow| {
                Some(row.device?.unknown_ns)
            }),
            Column::duration("communication_ns", "communication", |row: &DeviceRow| {
                Some(row.device?.communication_ns)
            }),
            Column::duration("recorded_ns", "recorded", |row: &DeviceRow| {
                row.device
                    .map_or(row.run.recorded_ns, |device| device.recorded_ns)
            }),
            Column::duration("between_turns_ns", "between turns", |row: &DeviceRow| {
                Some(row.device?.between_turns_ns)
            }),
            Column::count("turns", "turns", |row: &DeviceRow| row.run.turns),
        ]
    }

    fn len(&self) -> usize {
        self.0.devices.len().max(1)
    }

    fn row(&self, index: usize) -> DeviceRow<'a> {
        DeviceRow {
            run: self.0,
            device: self.0.devices.get(index),
        }
    }

    fn why_empty(&self) -> String {
        // The table always has a row.
        String::new()
    }
}
